"""Processes that Slurm or mpiexec has started must not each write the same files."""

import os
import subprocess
import sys

import launching
import pytest

from brisknet.parallel.mpi import session
from brisknet.server.children import start_module

OPTIONS = "--target kind --model mlp --epochs 1"
SRUN = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "1"}


def launch(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        (SRUN, 4),
        ({"PMIX_RANK": "1"}, 2),
        ({"PMI_RANK": "0", "PMI_SIZE": "2", **SRUN}, 2),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, 1),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "1"}, 1),
    ],
    ids=["srun", "no size", "mpiexec by way of srun", "a batch script", "srun -n 1"],
)
def test_several_tasks_need_a_plan(cli, flowers, monkeypatch, variables, ranks):
    launch(monkeypatch, variables)
    if ranks == 1:
        assert "no ranks" in cli(f"train {flowers} {OPTIONS} --parallel auto").err
        return
    for command in "train", "sweep --vary hidden=2/3":
        assert f"each of {ranks} ranks" in cli(f"{command} {flowers} {OPTIONS}", 2).err


@launching.needs_mpi
def test_tasks_that_mpi_has_not_joined_are_refused(flowers, tmp_path):
    command = [sys.executable, "-m", "brisknet", "train", flowers, *OPTIONS.split()]
    env = os.environ | launching.SHARED_MEMORY | SRUN
    done = subprocess.run(
        [*command, "--parallel", "auto"], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2 and "4 processes were started, but MPI has joined" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_job_on_a_lent_worker_is_no_rank(monkeypatch, tmp_path):
    launch(monkeypatch, SRUN | {"PMI_RANK": "1", "PYTHONPATH": str(tmp_path)})
    (tmp_path / "names.py").write_text("import os; print(*os.environ)")
    names = start_module("names").communicate()[0].decode().split()
    assert "SLURM_NTASKS" in names and not {"SLURM_STEP_NUM_TASKS", "PMI_RANK"} & set(names)


def test_windows_is_told_where_to_get_mpi(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="Microsoft MPI"):
        patch.setitem(sys.modules, "mpi4py", None)
        patch.setattr(sys, "platform", "win32")
        session._started.__wrapped__()


CTRL_C = """
import ctypes, os, signal, sys, time
from brisknet.server.children import start_module

signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.platform == "win32":
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # its own parent may ignore Ctrl-C
(job := start_module("echoes")).stdout.readline()
try:
    os.kill(0, getattr(signal, "CTRL_C_EVENT", signal.SIGINT))
    time.sleep(60)
except KeyboardInterrupt:
    print(job.communicate(b"alive")[0].decode())
"""
"""Presses Ctrl-C for all that share its console or its process group."""


def test_ctrl_c_does_not_reach_a_job(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "echoes.py").write_text("print(flush=True); print(input())")
    apart = {"start_new_session": True, "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0)}
    done = subprocess.run([sys.executable, "-c", CTRL_C], capture_output=True, text=True, **apart)
    assert done.stdout.strip() == "alive", done.stderr
