"""A runner that is kept ready, since a small job takes less than its imports."""

import threading
from contextlib import suppress
from pathlib import Path

from brisknet.server.work.runner import Runner

_SECONDS_KEPT = 3600
"""So that an idle machine gets its memory back."""


class Spare:
    def __init__(self, within: Path) -> None:
        self.within, self._lock = within, threading.Lock()
        self._kept: tuple[Runner, threading.Timer] | None = None

    def prepare(self) -> None:
        with self._lock, suppress(OSError):  # whoever takes one will meet the same error
            self._kept = self._kept or self._expiring(Runner(self.within))

    def take(self) -> Runner:
        """A new one, if none is ready."""
        if (runner := self._released()) and runner.is_alive:
            return runner
        if runner:
            runner.end()
        return Runner(self.within)

    def take_back(self, runner: Runner) -> None:
        with self._lock:
            if runner.is_alive and not self._kept:
                self._kept = self._expiring(runner)
                return
        runner.end()
        self.prepare()

    def discard(self) -> None:
        if runner := self._released():
            runner.end()

    def _expiring(self, runner: Runner) -> tuple[Runner, threading.Timer]:
        timer = threading.Timer(_SECONDS_KEPT, self.discard)
        timer.daemon = True
        timer.start()
        return runner, timer

    def _released(self) -> Runner | None:
        with self._lock:
            kept, self._kept = self._kept, None
        if not kept:
            return None
        runner, expiry = kept
        expiry.cancel()
        return runner
