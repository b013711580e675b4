"""The record of jobs: the queue, what each has reported, and how it ended."""

import asyncio
import json
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from brisknet.files import sync_folder
from brisknet.server.database import Database
from brisknet.server.folder import Folder, link_or_copy
from brisknet.server.limits import Limits, RefusalError, require_room
from brisknet.server.options import JobRequest, files_in, given_in
from brisknet.server.sandbox import CHECKPOINTS

State = Literal["queued", "running", "finished", "failed", "cancelled"]
_UNFINISHED = "state IN ('queued', 'running')"
_SUMMARY_COLUMNS = (
    "id, state, name, request, created, started, ended, worker, setbacks, kills, error"
)
_EVENTS_AT_ONCE = 2000
_WAITING_PER_STORING = 10
"""However slowly the disk syncs, events keep the database for about a tenth of the time."""


class JobProgress(BaseModel):
    """The state of a running job's progress bar."""

    title: str
    completed: float
    total: float
    status: str | None


class JobSummary(BaseModel):
    """A job, as it is listed."""

    id: int
    state: State
    name: str = Field(description="The name of its data.")
    test_name: str | None = Field(None, description="The name of its test file.")
    kind: Literal["train", "sweep"]
    data: str
    options: dict[str, Any]
    workers: int | None
    created: float = Field(description="In seconds since 1970, like the other times.")
    started: float | None
    ended: float | None
    worker: str | None
    setbacks: int = Field(description="How often it has lost its worker or been killed.")
    kills: int = Field(description="How many of those times it was killed.")
    error: str | None
    progress: JobProgress | None

    @property
    def is_over(self) -> bool:
        return self.state not in ("queued", "running")


class JobStatus(JobSummary):
    """A job, with its result once it has finished."""

    result: dict[str, Any] | None = Field(description="What the command prints with --json.")
    output: str | None = Field(description="What it prints without.")


class JobEvent(BaseModel):
    """Something that a job has told. Its other keys depend on its kind."""

    model_config = ConfigDict(extra="allow")

    number: int
    kind: Literal["started", "remark", "outline", "epoch"]


class Jobs:
    """The jobs in the database, and the folders of their checkpoints and results."""

    def __init__(self, database: Database, folder: Folder, limits: Limits) -> None:
        self._database, self._folder, self._limits = database, folder, limits
        self._progress: dict[int, JobProgress] = {}
        """The progress of running jobs, which is not worth storing."""
        self.notifier = Notifier()
        self._numbers = count(1 + self._highest_number())
        self._unstored: list[tuple[str, int]] = []
        """The content and the job of each event that waits for the next transaction."""
        self._storing, self._storing_due = threading.Lock(), 0.0

    def _highest_number(self) -> int:
        """Find the highest number that a job has had, even if only its folder tells of it."""
        recorded = self._database.rows("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'")
        folders = [int(each.name) for each in self._folder.jobs.iterdir() if each.name.isdecimal()]
        return max([0, *(row["seq"] for row in recorded), *folders])

    def add(self, request: JobRequest, name: str, test_name: str | None = None) -> JobStatus:
        """Put a job in the queue. `name` is that of its data."""
        require_room(self._folder.root)
        resumes = (options := given_in(request.options)).pop("resume", False)
        stored = json.dumps(request.model_dump() | {"options": options, "test_name": test_name})
        with self._database.changing() as connection:
            if self.counts().get("queued", 0) >= (most := self._limits.queued_jobs):
                raise RefusalError(429, f"the queue is full: it takes {most:,} jobs. Try later.")
            connection.execute(
                "INSERT INTO jobs (id, state, name, request, created) VALUES (?, ?, ?, ?, ?)",
                (number := next(self._numbers), "queued", name, stored, time.time()),
            )
            job = self.get(number)
            if resumes:
                self._inherit_checkpoint(job)
        return job

    def _inherit_checkpoint(self, job: JobSummary) -> None:
        """Give a job the checkpoint of the latest cancelled one that asked for the same, if any."""
        for earlier in self._summaries("state = 'cancelled' ORDER BY id DESC"):
            is_same = (earlier.data, earlier.options) == (job.data, job.options)
            if (
                is_same
                and (checkpoint := self.folder_of(earlier.id) / CHECKPOINTS[job.kind]).exists()
            ):
                self.folder_of(job.id).mkdir(exist_ok=True)
                link_or_copy(checkpoint, self.folder_of(job.id) / checkpoint.name)
                return

    def get(self, job: int) -> JobStatus:
        for row in self._database.rows("SELECT * FROM jobs WHERE id = ?", job):
            return JobStatus(**self._facts(row) | {"result": json.loads(row["result"] or "null")})
        raise RefusalError(404, f"there is no job {job}")

    def state_of(self, job: int) -> State | None:
        rows = self._database.rows("SELECT state FROM jobs WHERE id = ?", job)
        return rows[0]["state"] if rows else None

    def latest(self, most: int, before: int, state: State | None) -> list[JobSummary]:
        where = "id < ? AND (? IS NULL OR state = ?) ORDER BY id DESC LIMIT ?"
        return self._summaries(where, before, state, state, most)

    def next_in_line(self, most: int) -> list[JobSummary]:
        return self._summaries("state = 'queued' ORDER BY id LIMIT ?", most)

    def counts(self) -> dict[str, int]:
        return dict(map(tuple, self._database.rows("SELECT state, COUNT(*) FROM jobs GROUP BY 1")))

    def needing(self, file: str) -> list[int]:
        """List the unfinished jobs that read an upload."""
        unfinished = self._summaries(_UNFINISHED)
        return [job.id for job in unfinished if file in files_in(job.data, job.options).values()]

    def folder_of(self, job: int) -> Path:
        return self._folder.jobs / str(job)

    def start(self, job: int, worker: str) -> bool:
        """Mark a job as running. Give False if it has been cancelled meanwhile."""
        changes = "state = 'running', worker = ?, started = COALESCE(started, ?)"
        return self._move(job, changes, worker, time.time())

    def requeue(self, job: int, was_killed: bool) -> None:
        """Put a job back in the queue, and count the setback."""
        changes = "state = 'queued', worker = NULL, setbacks = setbacks + 1, kills = kills + ?"
        self._move(job, changes, was_killed)

    def requeue_all(self) -> None:
        """Put back the jobs that were running when the server last stopped."""
        self._database.change(
            "UPDATE jobs SET state = 'queued', worker = NULL WHERE state = 'running'"
        )

    def finish(self, job: int, result: object, output: str) -> None:
        changes = "state = 'finished', ended = ?, result = ?, output = ?"
        self._move(job, changes, time.time(), json.dumps(result), output)

    def abandon(
        self,
        job: int,
        state: State,
        error: str | None = None,
        result: object = None,
        output: str | None = None,
    ) -> None:
        """Mark a job as failed or cancelled. If cancelled, it keeps its checkpoint for resuming.

        A sweep in which no trial has finished fails with a result, which lists the trials.
        """
        changes = "state = ?, ended = ?, error = ?, result = ?, output = ?"
        has_moved = self._move(job, changes, state, time.time(), error, json.dumps(result), output)
        if has_moved and state == "failed":
            shutil.rmtree(self.folder_of(job), ignore_errors=True)

    def remove(self, job: int) -> None:
        """Delete a job. Its files go first, since on a full disk the database cannot change."""
        shutil.rmtree(folder := self.folder_of(job), ignore_errors=True)
        if folder.exists() and self.state_of(job) == "finished":  # Windows keeps open files
            raise RefusalError(409, f"a file of job {job} is in use. Delete the job again later.")
        sync_folder(folder.parent)
        self._database.erase("DELETE FROM jobs WHERE id = ?", job)

    def set_progress(self, job: int, progress: JobProgress | None) -> None:
        if progress:
            self._progress[job] = progress
        else:
            self._progress.pop(job, None)
        self.notifier.notify(job)

    def add_events(self, job: int, events: Iterable[dict[str, Any]]) -> None:
        """Add events to those that wait, and store them all if it is time."""
        with self._storing:
            self._unstored += [(json.dumps(each), job) for each in events]
            is_due = time.monotonic() >= self._storing_due
        if is_due:
            self.store_events()

    def store_events(self) -> None:
        """Store the waiting events of all jobs in one transaction, since each costs syncs."""
        with self._storing:
            rows, self._unstored, started = self._unstored, [], time.monotonic()
            if not rows:
                return
            # A full disk only leaves a gap in the curves.
            with suppress(sqlite3.OperationalError), self._database.changing() as connection:
                connection.executemany(
                    "INSERT INTO events (job, content) SELECT id, ? FROM jobs WHERE id = ?", rows
                )
            now = time.monotonic()
            self._storing_due = now + _WAITING_PER_STORING * (now - started)
        for job in {job for _, job in rows}:
            self.notifier.notify(job)

    def events(self, job: int, after: int) -> list[JobEvent]:
        """Give a job's next events, which follow the one numbered `after`."""
        query = "SELECT number, content FROM events WHERE job = ? AND number > ? ORDER BY 1 LIMIT ?"
        rows = self._database.rows(query, job, after, _EVENTS_AT_ONCE)
        return [JobEvent(number=number, **json.loads(content)) for number, content in rows]

    def _move(self, job: int, changes: str, *values: object) -> bool:
        """Change an unfinished job's state, and tell whether it was unfinished."""
        self.store_events()  # whoever hears that it is over must find all of its events
        statement = f"UPDATE jobs SET {changes} WHERE id = ? AND {_UNFINISHED}"
        has_moved = self._database.change(statement, *values, job).rowcount > 0
        self.notifier.notify(job)
        return has_moved

    def _summaries(self, where: str, *values: object) -> list[JobSummary]:
        rows = self._database.rows(f"SELECT {_SUMMARY_COLUMNS} FROM jobs WHERE {where}", *values)
        return [JobSummary(**self._facts(row)) for row in rows]

    def _facts(self, row: sqlite3.Row) -> dict[str, Any]:
        progress = self._progress.get(row["id"]) if row["state"] == "running" else None
        return {**row, **json.loads(row["request"]), "progress": progress}


class Notifier:
    """Wakes the requests that wait for news of a job."""

    def __init__(self) -> None:
        self._listeners: dict[asyncio.Event, tuple[int, asyncio.AbstractEventLoop]] = {}

    @contextmanager
    def listening(self, job: int) -> Iterator[asyncio.Event]:
        """Give an event that is set whenever the job has news."""
        self._listeners[woken := asyncio.Event()] = job, asyncio.get_running_loop()
        try:
            yield woken
        finally:
            del self._listeners[woken]

    def notify(self, job: int) -> None:
        """Wake those that wait for a job. Any thread may call this."""
        for woken, (wanted, loop) in self._listeners.copy().items():
            if wanted == job:
                with suppress(RuntimeError):  # the server has just stopped
                    loop.call_soon_threadsafe(woken.set)
