"""What the processes of jobs and of loaded networks have in common."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from brisknet.memory import total_bytes
from brisknet.parallel.mpi.session import LAUNCHER_VARIABLES

SECONDS_BETWEEN_WEIGHINGS = 0.1
_OF_THE_MEMORY = 0.8
_NICENESS = 10


def start_module(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """With pipes to and from it, and out of the reach of Ctrl-C.

    Not in a session of its own, since Linux gives each an equal share, however nice it is.
    """
    command = [sys.executable, "-P", "-m", module, *arguments]
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["process_group"] = 0
    # A worker that srun or mpiexec has started may be one of many, but its job is not.
    env = {name: each for name, each in os.environ.items() if name not in LAUNCHER_VARIABLES}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, **options
    )


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    """One from `start_module`, and its forks. Once it has been waited for, its number is free."""
    if sys.platform == "linux" and process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def own_bytes(pid: int) -> int:
    """Mapped files do not count, since the system can take their pages back."""
    with suppress(psutil.Error):
        memory = psutil.Process(pid).memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def shortage(used_bytes: int, most_bytes: int | None) -> str | None:
    if used_bytes > (most := most_bytes or int(_OF_THE_MEMORY * total_bytes())):
        return f"it ran out of memory: the server's --max-memory allows {most / 1e6:,.0f} MB"
    return None


def give_way() -> None:
    """To the server for the cores, and to everything when the system must free memory."""
    with suppress(AttributeError, OSError):  # each is only on some systems
        os.nice(_NICENESS)
        Path("/proc/self/oom_score_adj").write_text("1000")


def private_input() -> int:
    """Move the pipe from the parent to a descriptor of its own, and give that.

    On Windows, a library such as SciPy's cannot load while a thread waits on standard input.
    """
    private = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return private


def private_output() -> int:
    """A descriptor for the pipe to the parent, to which no library can then print."""
    private = os.dup(1)
    os.dup2(2, 1)
    return private
