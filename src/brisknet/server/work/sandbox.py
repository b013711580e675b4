"""A command in a process and a folder of its own, so that it can fail or be ended alone."""

import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

from brisknet.server.children import SECONDS_BETWEEN_WEIGHINGS, shortage
from brisknet.server.work.order import INPUTS, Order, Verdict
from brisknet.server.work.spare import Spare


class Sandbox:
    def __init__(self, spare: Spare) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=spare.within, prefix="job-"))
        (self.folder / INPUTS).mkdir()
        self.verdict: Verdict | None = None
        self.has_ended = threading.Event()
        self._events: list[dict[str, Any]] = []
        self._spare, self._runner = spare, spare.take()
        self._has_started = self._is_released = False

    def start(self, order: Order) -> None:
        self._has_started = True
        threading.Thread(target=self._listen, args=[order], daemon=True).start()
        threading.Thread(target=self._weigh, args=[order.most_bytes], daemon=True).start()

    def take_events(self) -> list[dict[str, Any]]:
        taken = self._events[:]
        del self._events[: len(taken)]
        return taken

    def release(self) -> None:
        """Ends the command, and lets others have its runner. The folder stays."""
        if self._has_started and not self.has_ended.is_set():
            self._runner.kill()
            self.has_ended.wait()
        if not self._is_released:
            self._is_released = True
            self._spare.take_back(self._runner)

    def close(self) -> None:
        self.release()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _listen(self, order: Order) -> None:
        try:
            for event in self._runner.events(order, self.folder):
                if event["kind"] == "verdict":
                    self.verdict = Verdict(*event["verdict"])
                else:
                    self._events.append(event)
            self.verdict = self.verdict or self._runner.post_mortem()
        finally:
            self.has_ended.set()

    def _weigh(self, most_bytes: int | None) -> None:
        while not self.has_ended.wait(SECONDS_BETWEEN_WEIGHINGS):
            if reason := shortage(self._runner.job_bytes(), most_bytes):
                self.verdict = Verdict(error=reason)
                self._runner.kill()
