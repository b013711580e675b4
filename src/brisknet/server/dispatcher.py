"""The queue's manager, which gives jobs to workers and sees each through to its end.

It is first come, first served, and a worker has one job at a time.
"""

import logging
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from brisknet.errors import BrisknetError
from brisknet.files import sync_folder
from brisknet.server import sandbox
from brisknet.server.agent import (
    AgentClient,
    ClusterWorker,
    TaskMemoryLimit,
    WorkerAgent,
    WorkerLostError,
    get_ready,
    workers_of,
)
from brisknet.server.jobs import JobProgress, JobSummary
from brisknet.server.options import files_in
from brisknet.server.sandbox import JobResult, JobSpec, beside_inputs
from brisknet.server.store import Store

_SECONDS_BETWEEN_ROUNDS = 1
"""The queue is also looked at when nothing wakes it, since nobody tells of a worker that joins."""
_SECONDS_TO_STOP, _SECONDS_TO_REJOIN = 5, 15
_log = logging.getLogger(__name__)
_MOST_KILLS, _MOST_LOSSES = 2, 20
"""Lent machines come and go, but a job that is killed again and again has itself to blame."""
_RUNNING_PER_FETCHING = 50
_MOST_AT_RISK, _MOST_SECONDS_AT_RISK = 0.1, 10
"""How much of the training so far may be lost. Fetching checkpoints sooner would slow it."""
_SECONDS_TO_MISS_A_WORKER = 1
"""Until the scheduler has missed it, the job would be sent straight back to the dead one."""
_OUTPUTS = {
    "train": {"output": sandbox.MODEL},
    "sweep": {"output": sandbox.TABLE, "best": sandbox.MODEL, "plot": sandbox.PLOT},
}


class Dispatcher:
    """Starts queued jobs from a thread of its own. `connect` gives a Dask client."""

    def __init__(self, store: Store, connect: Callable[[], Any]) -> None:
        self._store, self._connect, self._client = store, connect, connect()
        self._attempts: dict[int, tuple[_JobAttempt, threading.Thread]] = {}
        self._woken, self._is_open = threading.Event(), True
        self.workers = workers_of(self._client)
        self._is_complete_at = time.monotonic() + _SECONDS_TO_REJOIN

    @contextmanager
    def running(self) -> Iterator[None]:
        """Manage the queue within the block. Unfinished jobs go on after the next start."""
        self._store.jobs.requeue_all()
        (manager := threading.Thread(target=self._manage, daemon=True)).start()
        try:
            yield
        finally:
            self._is_open = False
            self.wake()
            manager.join(_SECONDS_TO_STOP)
            for attempt, _ in (unfinished := list(self._attempts.values())):
                attempt.is_stopped.set()
            for _, thread in unfinished:
                thread.join(_SECONDS_TO_STOP)

    def wake(self) -> None:
        """Have the queue looked at now."""
        self._woken.set()

    def cancel(self, job: int) -> None:
        self._store.jobs.abandon(job, "cancelled")
        if running := self._attempts.get(job):
            running[0].is_stopped.set()
        self.wake()

    def jobs_by_worker(self) -> dict[str, int]:
        """Give the job of each worker that has one, by the worker's name."""
        attempts = [attempt for attempt, _ in list(self._attempts.values())]
        return {worker.name: each.job.id for each in attempts for worker in each.workers}

    def _manage(self) -> None:
        if first := [each.address for each in self._roomiest_first(self.workers)[:1]]:
            self._client.run(get_ready, workers=first, on_error="ignore")
        while self._is_open:
            self._woken.clear()
            try:
                self._client = self._connect()
                self.workers = workers_of(self._client)
                self._dispatch()
            except sqlite3.OperationalError as error:
                _log.debug("the queue waits for the disk: %s", error)
            except (OSError, RuntimeError, BrisknetError) as error:
                self.workers = []
                _log.debug("the queue waits for the cluster: %s", error)
            self._woken.wait(_SECONDS_BETWEEN_ROUNDS)

    def _dispatch(self) -> None:
        busy = self.jobs_by_worker()
        free = self._roomiest_first([each for each in self.workers if each.name not in busy])
        starting = []
        for job in self._store.jobs.next_in_line(len(free)):
            if (count := self._workers_for(job)) > len(free) or job.id in self._attempts:
                break
            starting.append((job, free[:count]))
            free = free[count:]
        for job, workers in starting:
            self._start(job, workers, self._threads_on(workers[0].host, free))

    def _workers_for(self, job: JobSummary) -> int:
        """Count the workers to give a job.

        It makes do with fewer than it wants, but after a restart lent machines get time to come
        back.
        """
        wanted = job.workers or (sys.maxsize if "parallel" in job.options else 1)
        is_early = job.started and time.monotonic() < self._is_complete_at
        return wanted if is_early else min(wanted, len(self.workers))

    def _roomiest_first(self, free: list[ClusterWorker]) -> list[ClusterWorker]:
        """Order free workers so that jobs spread over the machines before any two share one."""

        def room(place: int) -> int:
            return sum(each.threads for each in free[place:] if each.host == free[place].host)

        return [free[place] for place in sorted(range(len(free)), key=room, reverse=True)]

    def _threads_on(self, host: str, idle: list[ClusterWorker]) -> int:
        """Count a job's threads, which include its share of the idle ones on its machine."""
        there = [each for each in self.workers if each.host == host]
        occupied = sum(each not in idle for each in there)
        return max(1, sum(each.threads for each in there) // occupied)

    def _start(self, job: JobSummary, workers: list[ClusterWorker], threads: int) -> None:
        attempt = _JobAttempt(job, workers, threads, self._store, self._client)
        thread = threading.Thread(target=self._run_attempt, args=[attempt], daemon=True)
        self._attempts[job.id] = attempt, thread  # first, so that no cancellation is missed
        try:
            if self._store.jobs.start(job.id, workers[0].name):
                thread.start()
        finally:
            if not thread.ident:
                del self._attempts[job.id]

    def _run_attempt(self, attempt: "_JobAttempt") -> None:
        try:
            attempt.run()
            with suppress(sqlite3.Error):
                self._tidy(attempt.job.id)
        finally:
            del self._attempts[attempt.job.id]
            self.wake()

    def _tidy(self, job: int) -> None:
        """Delete a checkpoint that came in just as its job was deleted."""
        if self._store.jobs.state_of(job) is None:
            shutil.rmtree(self._store.jobs.folder_of(job), ignore_errors=True)


@dataclass
class _JobAttempt:
    """One run of a job on a worker: from its latest checkpoint, to its end or the worker's."""

    job: JobSummary
    workers: list[ClusterWorker]
    """The job's own process is on the first."""
    threads: int
    store: Store
    client: Any
    is_stopped: threading.Event = field(default_factory=threading.Event)
    """It is cancelled, or the server is stopping."""

    def __post_init__(self) -> None:
        self._folder = self.store.jobs.folder_of(self.job.id)
        self._checkpoint = self._folder / sandbox.CHECKPOINTS[self.job.kind]
        spreads = "parallel" in self.job.options or len(self.workers) > 1
        aliases = [each.alias for each in self.workers] if spreads else []
        self._task_memory = TaskMemoryLimit(self.client, aliases, self.store.limits.job_bytes)

    def run(self) -> None:
        """Run the job, and record that it has finished, failed or gone back to the queue."""
        try:
            with AgentClient(self.client, self.workers[0].address) as agent:
                self._start(agent)
                if result := self._follow(agent):
                    self._conclude(agent, result)
        except WorkerLostError:
            self.is_stopped.wait(_SECONDS_TO_MISS_A_WORKER)
            self._retry_or_fail("it lost its worker again and again, perhaps for want of memory")
        except BrisknetError as error:
            self._fail(str(error))
        except OSError as error:
            self._fail(f"the server could not store its files: {error.strerror}")
        except Exception as error:  # whatever it is, the job must not seem to run for ever
            _log.exception("job %s could not be run", self.job.id)
            self._fail(f"it could not be run: {error!r}")
        finally:
            self.store.jobs.store_events()
            self.store.jobs.set_progress(self.job.id, None)

    def _start(self, agent: AgentClient) -> None:
        job, limits, resumes = self.job, self.store.limits, self._checkpoint.exists()
        self._folder.mkdir(exist_ok=True)
        sync_folder(self._folder.parent)
        paths, sources = self.store.inputs(files_in(job.data, job.options))
        for name, source in sources.items():
            agent.send(source, f"{sandbox.INPUTS}/{name}")
        if resumes:
            agent.send(self._checkpoint, self._checkpoint.name)
        paths |= {option: beside_inputs(name) for option, name in _OUTPUTS[job.kind].items()}
        options = job.options | {"resume": resumes}
        spec = JobSpec(job.kind, paths, options, self.threads, limits.weights, limits.job_bytes)
        self._task_memory.check()
        agent.call(WorkerAgent.start, spec, self._task_memory.aliases)
        chosen = [each.name for each in self.workers]
        self._relay([{"kind": "started", "workers": chosen, "resumed": resumes}])

    def _follow(self, agent: AgentClient) -> JobResult | None:
        """Relay events and fetch checkpoints until the job ends. Give None if it is stopped."""
        fetched, due, begun = None, 0.0, time.monotonic()
        while not self.is_stopped.is_set():
            events, checkpoint, result = agent.call(WorkerAgent.report, self._checkpoint.name)
            self._relay(events)
            if result:
                return JobResult(*result)
            self._task_memory.check()
            if checkpoint != fetched and (started := time.monotonic()) >= due:
                with suppress(OSError):  # on a full disk, the earlier one must do
                    agent.fetch(self._checkpoint.name, self._checkpoint)
                fetched, now = checkpoint, time.monotonic()
                at_risk = min(_MOST_AT_RISK * (now - begun), _MOST_SECONDS_AT_RISK)
                due = now + max(at_risk, _RUNNING_PER_FETCHING * (now - started))
        return None

    def _relay(self, events: list[dict[str, Any]]) -> None:
        self.store.jobs.add_events(self.job.id, [each for each in events if each["kind"] != "bar"])
        if bars := [each for each in events if each["kind"] == "bar"]:
            self.store.jobs.set_progress(self.job.id, JobProgress(**bars[-1]))

    def _conclude(self, agent: AgentClient, result: JobResult) -> None:
        if result.error and result.was_killed:
            self._retry_or_fail(result.error, was_killed=True)
        elif result.error:
            self._fail(result.error, result.report, result.output or None)
        else:
            for name in sandbox.RESULTS[self.job.kind]:
                agent.fetch(name, self._folder / name)
            self._record(self.store.jobs.finish, result.report, result.output)
            if not self.is_stopped.is_set():
                self._checkpoint.unlink(missing_ok=True)

    def _retry_or_fail(self, reason: str, was_killed: bool = False) -> None:
        kills, losses = self.job.kills, self.job.setbacks - self.job.kills
        if kills < _MOST_KILLS if was_killed else losses < _MOST_LOSSES:
            self._record(self.store.jobs.requeue, was_killed)
        else:
            self._fail(reason)

    def _fail(self, reason: str, report: object = None, output: str | None = None) -> None:
        if not self.is_stopped.is_set():
            self._checkpoint.unlink(missing_ok=True)  # which may make the room to say so
        self._record(self.store.jobs.abandon, "failed", reason, report, output)

    def _record(self, change: Callable[..., object], *details: Any) -> None:
        """Change the job's record, waiting for room if the disk is full."""
        while not self.is_stopped.is_set():
            try:
                change(self.job.id, *details)
                return
            except sqlite3.OperationalError as error:
                waiting = partial(JobProgress, title="waiting", completed=0, total=1)
                self.store.jobs.set_progress(self.job.id, waiting(status=f"the server's {error}"))
                self.is_stopped.wait(1)
