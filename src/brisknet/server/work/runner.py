"""The process that runs jobs, as the worker sees it. It does their imports once, and each job is a
fork of it. Whatever ends a job early ends the runner too, so only a sound one is used again."""

import json
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from brisknet.server.children import kill_group, own_bytes, start_module
from brisknet.server.work.order import Order, Verdict

_KILLED_ON_WINDOWS = 1, 9, 15, 0xFFFFFFFF, 0xC000013A
"""The statuses from taskkill or Task Manager, Python, PowerShell, and a console that is closed."""


class Runner:
    def __init__(self, within: Path) -> None:
        self._log = tempfile.TemporaryFile(dir=within)  # noqa: SIM115 - `end` closes it
        # Not among the uploads, where Python might look for modules.
        self._process = start_module("brisknet.server.work.inside", cwd=within, stderr=self._log)
        self._job: int | None = None
        self._is_killed = False

    @property
    def is_alive(self) -> bool:
        return not self._is_killed and self._process.poll() is None

    def events(self, order: Order, folder: Path) -> Iterator[dict[str, Any]]:
        """Starts the job. They stop when its process has ended."""
        orders, lines = self._process.stdin, self._process.stdout
        assert orders and lines
        with suppress(OSError):  # it has died, and its post mortem says how
            orders.write(json.dumps([str(folder), asdict(order)]).encode() + b"\n")
            orders.flush()  # and left open: the job ends itself when that closes
        while (line := lines.readline()).endswith(b"\n"):
            event = json.loads(line, parse_constant=lambda not_finite: None)
            if event["kind"] == "ready":
                self._job = None
                return
            if event["kind"] == "process":
                self._job = event["pid"]
            else:
                yield event
        self._job = None
        self._process.wait()

    def job_bytes(self) -> int:
        return own_bytes(job) if (job := self._job) else 0

    def post_mortem(self) -> Verdict:
        status = self._process.wait()
        self._log.seek(0)
        return verdict_on_death(status, self._log.read().decode(errors="replace"))

    def kill(self) -> None:
        """By way of its job if that has spoken, so that the job leaves no zombie."""
        self._is_killed = True
        if job := self._job:
            with suppress(psutil.Error):
                psutil.Process(job).kill()
        else:
            kill_group(self._process)

    def end(self) -> None:
        """Nothing may still be reading its events."""
        self.kill()
        with suppress(OSError), self._log, self._process:
            pass


def verdict_on_death(status: int, log: str) -> Verdict:
    """Tell a process that was killed from one that crashed, by its status and its last words."""
    if sys.platform == "win32":  # which has no signals: whoever kills it chooses the status
        was_killed = status in _KILLED_ON_WINDOWS and "Traceback" not in log
        cause = f"the status {status:#x}" if status > 255 else f"the status {status}"
    else:
        was_killed = -status in (signal.SIGKILL, signal.SIGTERM)
        is_signal = -status in set(signal.Signals)
        cause = signal.Signals(-status).name if is_signal else f"the status {status}"
    if was_killed:
        reason = "its process was killed, as happens when a machine runs out of memory"
        return Verdict(error=reason, was_killed=True)
    return Verdict(error=": ".join([f"its process crashed with {cause}", *log.splitlines()[-1:]]))
