"""x"""

import threading
from contextlib import suppress
from pathlib import Path

from brisknet.server.children import Child

_SECONDS_KEPT = 3600
"""So that an idle machine gets its memory back."""


class Spare:
    """Keeps a child ready to run a job, since a small job takes less time than its imports.

    Whatever ends a job early ends its child too, so only a sound one is used again.
    """

    def __init__(self, within: Path) -> None:
        self.within, self._lock = within, threading.Lock()
        self._kept: tuple[Child, threading.Timer] | None = None

    def prepare(self) -> None:
        """Start a child, unless one is kept."""
        with self._lock, suppress(OSError):  # whoever takes one will meet the same error
            self._kept = self._kept or self._expiring(self._started())

    def take(self) -> Child:
        """Give the child that is kept, or else a new one."""
        if (child := self._released()) and child.is_alive:
            return child
        if child:
            child.end()
        return self._started()

    def take_back(self, child: Child) -> None:
        """Keep a child whose job is over, or end it if it is unsound or another is kept."""
        with self._lock:
            if child.is_alive and not self._kept:
                self._kept = self._expiring(child)
                return
        child.end()
        self.prepare()

    def discard(self) -> None:
        """End the child that is kept."""
        if child := self._released():
            child.end()

    def _started(self) -> Child:
        return Child("brisknet.server.work.inside", within=self.within)

    def _expiring(self, child: Child) -> tuple[Child, threading.Timer]:
        timer = threading.Timer(_SECONDS_KEPT, self.discard)
        timer.daemon = True
        timer.start()
        return child, timer

    def _released(self) -> Child | None:
        with self._lock:
            kept, self._kept = self._kept, None
        if not kept:
            return None
        child, expiry = kept
        expiry.cancel()
        return child
