"""Starting MPI jobs that stay on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCHER = Path(sys.executable).with_name("mpiexec.gforker")
SHARED_MEMORY = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
KEEPING_PIPES_OPEN = "sh", "-c", 'while kill -0 $$ 2>&-; do sleep 0.1; done & exec "$@"', "rank"
"""If the pipes close before it has reaped the last rank, the launcher spins for two seconds."""
needs_mpi = pytest.mark.skipif(not LAUNCHER.exists(), reason="needs the mpich wheel's launcher")


def start(ranks, *arguments):
    """The arguments are Python's."""
    python = sys.executable, "-W", "ignore", *map(str, arguments)
    command = [LAUNCHER, "-n", str(ranks), *KEEPING_PIPES_OPEN, *python]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, env=os.environ | SHARED_MEMORY, text=True, **pipes)


def finish(job, seconds=300):
    """A job that hangs fails the test."""
    try:
        out, err = job.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        job.terminate()
        pytest.fail(f"the job hung: {job.communicate()}")
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def run(ranks, *arguments):
    return finish(start(ranks, *arguments))
