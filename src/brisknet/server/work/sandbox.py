"""x"""

import math
import shutil
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path

from brisknet.server.children import ChildError, Message
from brisknet.server.work.order import INPUTS, Order, Verdict
from brisknet.server.work.spare import Spare


class Sandbox:
    """A folder and a process for one job, so that it can fail or be ended alone."""

    def __init__(self, warm: Spare) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=warm.within, prefix="job-"))
        (self.folder / INPUTS).mkdir()
        self.result: Verdict | None = None
        self.has_ended = threading.Event()
        self._events: list[Message] = []
        self._warm, self._child = warm, warm.take()
        self._has_started = self._is_released = False

    def start(self, spec: Order, most_seconds: float = math.inf) -> None:
        """Start the job, whose inputs must be in the folder, and return at once."""
        self._has_started = True
        threading.Thread(target=self._run, args=[spec, most_seconds], daemon=True).start()

    def take_events(self) -> list[Message]:
        """Give the events that have come since the last call."""
        taken = self._events[:]
        del self._events[: len(taken)]
        return taken

    def release(self) -> None:
        """End the job, and let others have its process. The folder stays."""
        if self._has_started and not self.has_ended.is_set():
            self._child.kill()
            self.has_ended.wait()
        if not self._is_released:
            self._is_released = True
            self._warm.take_back(self._child)

    def close(self) -> None:
        """End the job, and delete the folder."""
        self.release()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self, spec: Order, most_seconds: float) -> None:
        request = str(self.folder), asdict(spec)
        try:
            self._child.ask(request, spec.most_bytes, most_seconds, self._hear)
        except ChildError as error:  # a child that cannot fork ends when it has told the result
            failure = Verdict(error=str(error), was_killed=error.cause == "killed")
            self.result = self.result or failure
        finally:
            self.has_ended.set()

    def _hear(self, event: Message) -> None:
        if event["kind"] == "result":
            self.result = Verdict(*event["result"])
        else:
            self._events.append(event)
