"""A job in a folder and a process of its own: what it is told, and what it gives back.

Queued jobs run so on a worker, and inline tasks on the server's own machine.
"""

import math
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from brisknet.server.children import Child, ChildError, Message

MODEL, REVIEW, TABLE, PLOT = "trained.model", "review.json", "sweep.csv", "sweep.png"
CHECKPOINTS = {"train": f"{MODEL}.checkpoint", "sweep": f"{TABLE}.checkpoint"}
RESULTS = {"train": (MODEL, REVIEW), "sweep": (MODEL, TABLE, PLOT)}
INPUTS = "inputs"
"""The folder in which the process runs, so that messages name a file as its user does."""
_SECONDS_KEPT = 3600
"""So that an idle machine gets its memory back."""


@dataclass(frozen=True)
class JobSpec:
    """What a job's process is to do: train, sweep, columns, preview, predict or export."""

    command: str
    paths: dict[str, str]
    """The file for each argument or option that takes one."""
    options: dict[str, Any] = field(default_factory=dict)
    threads: int = 1
    most_weights: int = 0
    most_bytes: int | None = None
    dask_config: dict[str, Any] = field(default_factory=dict)


class JobResult(NamedTuple):
    """How a job has ended: with its report and printed output, with an error, or with both."""

    report: Any = None
    output: str = ""
    error: str | None = None
    was_killed: bool = False
    """It was killed from outside, so it may do better another time."""


def beside_inputs(name: str) -> str:
    """Give the path by which a job's process reaches a file at the top of its folder."""
    return f"../{name}"


def is_archive(name: str) -> bool:
    """Tell whether an upload is a zip archive, which stands for a folder."""
    return name.lower().endswith(".zip")


def for_users(text: str) -> str:
    """Replace the path of a job's checkpoint, which means nothing outside its folder."""
    for name in CHECKPOINTS.values():
        text = text.replace(str(Path(beside_inputs(name))), "checkpoint on the server")
    return text


class WarmProcess:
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
        return Child("brisknet.server.job_process", within=self.within)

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


class Sandbox:
    """A folder and a process for one job, so that it can fail or be ended alone."""

    def __init__(self, warm: WarmProcess) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=warm.within, prefix="job-"))
        (self.folder / INPUTS).mkdir()
        self.result: JobResult | None = None
        self.has_ended = threading.Event()
        self._events: list[Message] = []
        self._warm, self._child = warm, warm.take()
        self._has_started = self._is_released = False

    def start(self, spec: JobSpec, most_seconds: float = math.inf) -> None:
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

    def _run(self, spec: JobSpec, most_seconds: float) -> None:
        request = str(self.folder), asdict(spec)
        try:
            self._child.ask(request, spec.most_bytes, most_seconds, self._hear)
        except ChildError as error:  # a child that cannot fork ends when it has told the result
            failure = JobResult(error=str(error), was_killed=error.cause == "killed")
            self.result = self.result or failure
        finally:
            self.has_ended.set()

    def _hear(self, event: Message) -> None:
        if event["kind"] == "result":
            self.result = JobResult(*event["result"])
        else:
            self._events.append(event)
