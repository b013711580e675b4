"""Real servers and lent workers, as processes on loopback."""

import ctypes
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests

import brisknet

ENDLESS = {"target": "kind", "model": "mlp", "epochs": 10**8, "schedule": "cosine"}
PATIENCE = 300
"""Seconds after which something has hung. On a busy machine, a job gets a tenth of a core."""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's signals")

SCHEMATHESIS = (
    sys.executable,
    "-X",
    "utf8",
    "-c",
    "from schemathesis.cli import schemathesis as s; s()",
)

AS_MODULE = "-m", "brisknet"


def without_warming(change=""):
    """The program, whose server starts a process for previews only when it is asked for one."""
    cold = "from brisknet.server import sandbox; sandbox.WarmProcess.prepare = lambda self: None"
    return "-c", f"{cold}\n{change}\nfrom brisknet.__main__ import main; main()"


def not_on_wine(reason):
    is_wine = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
    return pytest.mark.skipif(is_wine, reason=f"a gap in Wine: {reason}")


def until(condition, seconds=PATIENCE):
    """Gives its first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return value


def worker_of(job):
    """On Linux a runner stands between them, of which the job is a fork."""
    return job.parent().parent() if sys.platform == "linux" else job.parent()


def jobs_among(processes):
    found = []
    for each in processes:
        with suppress(psutil.Error):
            found += [each] if each.cwd().endswith("inputs") else []  # a runner is not there
    return found


@contextmanager
def running(*arguments, program=AS_MODULE, **options):
    command = [sys.executable, *program, *map(str, arguments)]
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            family = []
            with suppress(psutil.Error):
                family = psutil.Process(process.pid).children(recursive=True)
            for each in (process, *family):
                with suppress(psutil.Error):
                    each.kill()


class Server:
    def __init__(self, process, folder, log):
        self.process, self.folder, self.log = process, folder, log
        self.link = process.stdout.readline().strip()
        assert self.link, log.read_text()
        self.url, self.token = self.link.partition("&")[0].split("/#token=")
        self.port = self.url.rpartition(":")[2]
        self.client = brisknet.Client(self.link)

    @property
    def invitation(self):
        return re.search(r"tls://\S+", self.log.read_text())[0]

    def ask(self, method, route, **more):
        headers = {"Authorization": f"Bearer {self.token}"} | more.pop("headers", {})
        return requests.request(method, f"{self.url}/api{route}", headers=headers, **more)

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def job_processes(self):
        return jobs_among(self.family())


@contextmanager
def serving(folder, *arguments, is_warm=False, **options):
    options.setdefault("program", AS_MODULE if is_warm else without_warming())
    port = [] if "--port" in arguments else ["--port", 0]
    with (log := folder.with_name(f"{folder.name}.log")).open("w") as errors:
        command = "serve", "--folder", folder, *port, *arguments
        with running(*command, stdout=subprocess.PIPE, stderr=errors, **options) as process:
            yield Server(process, folder, log)
