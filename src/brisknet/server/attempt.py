"""One run of a job on a worker: from its latest checkpoint, to its end or that of the worker."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from brisknet.errors import BrisknetError
from brisknet.files import sync_folder
from brisknet.server.job_options import files_in
from brisknet.server.jobs import BriefJob, Progress
from brisknet.server.link import Link, WorkerLostError
from brisknet.server.scales import Scales
from brisknet.server.store import Store
from brisknet.server.work import order as names
from brisknet.server.work.order import Order, Verdict, beside_inputs
from brisknet.server.work.station import Station
from brisknet.server.workers import Worker

_MOST_KILLS, _MOST_LOSSES = 2, 20
"""Lent machines come and go, but a job that is killed again and again has itself to blame."""
_RUNNING_PER_FETCHING = 50
_MOST_AT_RISK, _MOST_SECONDS_AT_RISK = 0.1, 10
"""Of the training so far. Fetching checkpoints more often would only slow it."""
_SECONDS_TO_MISS_A_WORKER = 1
"""Until the scheduler has, the job would be sent straight back to the dead one."""
_OUTPUTS = {
    "train": {"output": names.MODEL},
    "sweep": {"output": names.TABLE, "best": names.MODEL, "plot": names.PLOT},
}
_log = logging.getLogger(__name__)


@dataclass
class Attempt:
    job: BriefJob
    crew: list[Worker]
    """The job's own process is on the first."""
    threads: int
    store: Store
    client: Any
    is_unwanted: threading.Event = field(default_factory=threading.Event)
    """It is cancelled, or the server is stopping."""

    def __post_init__(self) -> None:
        self._folder = self.store.jobs.folder_of(self.job.id)
        self._checkpoint = self._folder / names.CHECKPOINTS[self.job.kind]
        spreads = "parallel" in self.job.options or len(self.crew) > 1
        aliases = [each.alias for each in self.crew] if spreads else []
        self._scales = Scales(self.client, aliases, self.store.limits.job_bytes)

    def run(self) -> None:
        try:
            with Link(self.client, self.crew[0].address) as link:
                self._start(link)
                if verdict := self._follow(link):
                    self._conclude(link, verdict)
        except WorkerLostError:
            self.is_unwanted.wait(_SECONDS_TO_MISS_A_WORKER)
            self._set_back("it lost its worker again and again, perhaps for want of memory")
        except BrisknetError as error:
            self._fail(str(error))
        except OSError as error:
            self._fail(f"the server could not store its files: {error.strerror}")
        except Exception as error:  # whatever it is, the job must not seem to run for ever
            _log.exception("job %s could not be run", self.job.id)
            self._fail(f"it could not be run: {error!r}")
        finally:
            self.store.jobs.store_events()
            self.store.jobs.show(self.job.id, None)

    def _start(self, link: Link) -> None:
        job, limits, resumes = self.job, self.store.limits, self._checkpoint.exists()
        self._folder.mkdir(exist_ok=True)
        sync_folder(self._folder.parent)
        paths, sources = self.store.inputs(files_in(job.data, job.options))
        for name, source in sources.items():
            link.send(source, f"{names.INPUTS}/{name}")
        if resumes:
            link.send(self._checkpoint, self._checkpoint.name)
        paths |= {option: beside_inputs(name) for option, name in _OUTPUTS[job.kind].items()}
        options = job.options | {"resume": resumes}
        order = Order(job.kind, paths, options, self.threads, limits.weights, limits.job_bytes)
        self._scales.check()
        link.call(Station.start, order, self._scales.aliases)
        workers = [each.name for each in self.crew]
        self._note([{"kind": "started", "workers": workers, "resumed": resumes}])

    def _follow(self, link: Link) -> Verdict | None:
        fetched, due, begun = None, 0.0, time.monotonic()
        while not self.is_unwanted.is_set():
            events, checkpoint, verdict = link.call(Station.news, self._checkpoint.name)
            self._note(events)
            if verdict:
                return Verdict(*verdict)
            self._scales.check()
            if checkpoint != fetched and (started := time.monotonic()) >= due:
                with suppress(OSError):  # on a full disk, the earlier one must do
                    link.fetch(self._checkpoint.name, self._checkpoint)
                fetched, now = checkpoint, time.monotonic()
                at_risk = min(_MOST_AT_RISK * (now - begun), _MOST_SECONDS_AT_RISK)
                due = now + max(at_risk, _RUNNING_PER_FETCHING * (now - started))
        return None

    def _note(self, events: list[dict[str, Any]]) -> None:
        self.store.jobs.note(self.job.id, [each for each in events if each["kind"] != "bar"])
        if bars := [each for each in events if each["kind"] == "bar"]:
            self.store.jobs.show(self.job.id, Progress(**bars[-1]))

    def _conclude(self, link: Link, verdict: Verdict) -> None:
        if verdict.error and verdict.was_killed:
            self._set_back(verdict.error, was_killed=True)
        elif verdict.error:
            self._fail(verdict.error)
        else:
            for name in names.RESULTS[self.job.kind]:
                link.fetch(name, self._folder / name)
            self._record(self.store.jobs.finish, verdict.report, verdict.output)
            if not self.is_unwanted.is_set():
                self._checkpoint.unlink(missing_ok=True)

    def _set_back(self, reason: str, was_killed: bool = False) -> None:
        kills, losses = self.job.kills, self.job.setbacks - self.job.kills
        if kills < _MOST_KILLS if was_killed else losses < _MOST_LOSSES:
            self._record(self.store.jobs.put_back, was_killed)
        else:
            self._fail(reason)

    def _fail(self, reason: str) -> None:
        if not self.is_unwanted.is_set():
            self._checkpoint.unlink(missing_ok=True)  # which may make the room to say so
        self._record(self.store.jobs.abandon, "failed", reason)

    def _record(self, change: Callable[..., object], *details: Any) -> None:
        """On a full disk, it waits for room."""
        while not self.is_unwanted.is_set():
            try:
                change(self.job.id, *details)
                return
            except sqlite3.OperationalError as error:
                waiting = partial(Progress, title="waiting", completed=0, total=1)
                self.store.jobs.show(self.job.id, waiting(status=f"the server's {error}"))
                self.is_unwanted.wait(1)
