"""Both engines and the server in network namespaces, where they may listen beyond loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture(autouse=True)
def namespaces():
    if not (shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("needs Linux's ip and unshare")
    if subprocess.run([*UNSHARE, "ip", "link", "add", "type", "veth"]).returncode:
        pytest.skip("needs the right to make namespaces")


def test_a_server_on_a_network_speaks_https_and_looks_up_no_route(flowers, tmp_path):
    if not Path("/proc/net/if_inet6").exists():
        pytest.skip("needs IPv6")
    script = Path(__file__).parents[1] / "serves_a_network.py"
    env = {name: each for name, each in os.environ.items() if not name.lower().endswith("_proxy")}
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), env.get("PYTHONPATH", "")])
    command = [*UNSHARE, "--uts", sys.executable, script, flowers]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("run", ["mpi replicas ring split", "dask trials ensemble chips"])
def test_every_plan_works_between_machines(run, digits, tmp_path):
    np.save(tmp_path / "x.npy", digits[0])
    np.save(tmp_path / "y.npy", digits[1])
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    command = [*UNSHARE, Path(__file__).parents[1] / "namespaces.sh", *run.split()]
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 200}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, **options)
    assert done.returncode == 0, done.stderr
    *summaries, ports = map(json.loads, done.stdout.splitlines())
    assert [each["training"]["accuracy"] > 0.95 for each in summaries] == [True] * 3
    assert [each["stats64"]["rx"]["bytes"] > 100_000 for each in ports if each] == [True] * 2
    assert not list((tmp_path / "private").iterdir())
