"""Both ends of the calls by which the server runs a job on a worker.

They travel through Dask, so the two need share no folder. Workers import this module, and so it
needs none of the packages that serve HTTP.
"""

import asyncio
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from brisknet.errors import BrisknetError
from brisknet.files import identity_of, replacing
from brisknet.parallel.on_dask.cluster import credentials_of
from brisknet.server.children import memory_breach, private_bytes
from brisknet.server.sandbox import JobResult, JobSpec, Sandbox, WarmProcess

_SECONDS_TO_ANSWER = 25
_SECONDS_TO_MEASURE = 2
_CHUNK_BYTES = 1 << 22
_SECONDS_BETWEEN_REPORTS = 0.5
"""Each report takes some milliseconds from the training. The end is told at once."""
_LEASE_SECONDS = 30
"""A job that nobody has asked after for so long has lost its server."""


class ClusterWorker(NamedTuple):
    """A worker, as the scheduler lists it."""

    alias: Any
    """Dask's name for it, which may be a number. Unlike its address, it outlasts a restart."""
    address: str
    host: str
    threads: int

    @property
    def name(self) -> str:
        return str(self.alias)


def workers_of(client: Any) -> list[ClusterWorker]:
    """List the workers that a cluster has just now."""
    known = client.scheduler_info(n_workers=-1).get("workers", {})
    return [
        ClusterWorker(each["name"], address, each["host"], each["nthreads"])
        for address, each in known.items()
    ]


class WorkerLostError(Exception):
    """A job's worker has died, or does not answer in time."""


class AgentClient:
    """The server's handle on a `WorkerAgent`, which lives as long as the `with` block."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address, self._key = client, address, uuid.uuid4().hex

    def __enter__(self) -> Self:
        self._run(_open_agent)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not WorkerLostError:  # if it lives after all, the agent's lease runs out
            with suppress(WorkerLostError):
                self._run(_close_agent)

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of `WorkerAgent` on the worker, and give its result."""
        return self._run(_call_agent, method.__name__, *arguments)

    def send(self, source: Path, name: str) -> None:
        """Put a file in the job's folder: by a hard link if it can be, or else in chunks."""
        if self.call(WorkerAgent.link, name, source, identity_of(source)):
            return
        with source.open("rb") as file:
            for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
                self.call(WorkerAgent.append, name, chunk)

    def fetch(self, name: str, destination: Path) -> None:
        """Copy a file from the job's folder, if it is there."""
        if (chunk := self.call(WorkerAgent.first_chunk, name)) is None:
            return
        with replacing(destination) as draft, draft.open("wb") as file:
            while file.write(chunk) == _CHUNK_BYTES:
                chunk = self.call(WorkerAgent.next_chunk)

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        async def in_time() -> Any:
            call = self._client.run(function, self._key, *arguments, workers=[self._address])
            return await asyncio.wait_for(call, _SECONDS_TO_ANSWER)

        try:
            return self._client.sync(in_time)[self._address]
        except (OSError, KeyError, RuntimeError, asyncio.CancelledError) as error:
            raise WorkerLostError from error


class AgentReport(NamedTuple):
    """What has happened in a job since the last report."""

    events: list[dict[str, Any]]
    checkpoint: tuple[int, ...] | None
    """The checkpoint's identity, which changes when the file does."""
    result: JobResult | None


class WorkerAgent:
    """Runs one job on a worker, and moves files in and out of its sandbox."""

    def __init__(self, worker: Any) -> None:
        self._worker, self._sandbox = worker, Sandbox(_warm_process_in(worker.local_directory))
        self._reading: IO[bytes] | None = None
        self.asked_at = time.monotonic()

    def link(self, name: str, source: Path, identity: tuple[int, ...] | None) -> bool:
        """Link to the server's own file, and give False if that is out of reach."""
        with suppress(OSError):
            if identity_of(source) == identity:
                os.link(source, self._sandbox.folder / name)
                return True
        return False

    def append(self, name: str, chunk: bytes) -> None:
        with (self._sandbox.folder / name).open("ab") as file:
            file.write(chunk)

    def start(self, spec: JobSpec, workers: list[Any]) -> None:
        """Start the job. A plan may use `workers`, whose cluster it joins as this one has."""
        if workers:
            config = {"brisknet.workers": workers, **credentials_of(self._worker.security)}
            options = spec.options | {"cluster": self._worker.scheduler.address}
            spec = replace(spec, options=options, dask_config=config)
        self._sandbox.start(spec)

    def report(self, checkpoint: str) -> AgentReport:
        """Wait a moment, or until the job ends, and say what is new."""
        has_ended = self._sandbox.has_ended.wait(_SECONDS_BETWEEN_REPORTS)
        result = self._sandbox.result if has_ended else None
        stamp = identity_of(self._sandbox.folder / checkpoint)
        return AgentReport(self._sandbox.take_events(), stamp, result)

    def first_chunk(self, name: str) -> bytes | None:
        """Start to read a file, or give None if it is not there.

        Later chunks are of the same file, even if the job replaces it meanwhile.
        """
        self._stop_reading()
        path = self._sandbox.folder / name
        if sys.platform == "win32" and not self._sandbox.has_ended.is_set():
            try:  # there the job could not replace the file while it is open
                path = shutil.copyfile(path, path.with_name(f"copy-of-{path.name}"))
            except OSError:  # the job is at it just now, and a later checkpoint will do
                return None
        try:
            self._reading = path.open("rb")
        except FileNotFoundError:
            return None
        return self.next_chunk()

    def next_chunk(self) -> bytes:
        assert self._reading
        chunk = self._reading.read(_CHUNK_BYTES)
        if len(chunk) < _CHUNK_BYTES:
            self._stop_reading()
        return chunk

    def close(self) -> None:
        self._stop_reading()
        self._sandbox.close()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading.close()


def get_ready(dask_worker: Any) -> None:
    """Start a worker's warm process, before its first job."""
    _warm_process_in(dask_worker.local_directory).prepare()


_agents: dict[str, WorkerAgent] = {}
_leases: set["asyncio.Task[None]"] = set()


@cache
def _warm_process_in(folder: str) -> WarmProcess:
    return WarmProcess(Path(folder))


async def _open_agent(key: str, dask_worker: Any) -> None:
    _agents[key] = await _explained(WorkerAgent, dask_worker)
    _leases.add(lease := asyncio.create_task(_close_when_forgotten(key)))
    lease.add_done_callback(_leases.discard)


async def _call_agent(key: str, method: str, *arguments: Any) -> Any:
    if (agent := _agents.get(key)) is None:
        raise ConnectionError("the worker has dropped the job")
    agent.asked_at = time.monotonic()
    return await _explained(getattr(agent, method), *arguments)


async def _close_agent(key: str) -> None:
    if agent := _agents.pop(key, None):
        await asyncio.to_thread(agent.close)


async def _close_when_forgotten(key: str) -> None:
    """End a job whose server has stopped asking after it."""
    while key in _agents and time.monotonic() - _agents[key].asked_at < _LEASE_SECONDS:
        await asyncio.sleep(1)
    await _close_agent(key)


async def _explained(work: Any, *arguments: Any) -> Any:
    """Do some work in a thread. Its OSError must not read to the server as a lost worker."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        raise BrisknetError(f"the worker could not go on: {error.strerror}") from None


@dataclass
class TaskMemoryLimit:
    """The limit of memory for a job's Dask tasks, which run in the workers' own processes."""

    client: Any
    aliases: list[Any]
    """The workers that take its tasks."""
    most_bytes: int | None
    _before: dict[str, int] = field(default_factory=dict)
    """What each held when it was first measured, which is not the job's."""

    def check(self) -> None:
        """Raise `BrisknetError` if a worker has grown by more than the limit since the start."""
        for address, (before, reason) in self._measured().items():
            self._before[address] = before
            if reason:
                raise BrisknetError(reason)

    def _measured(self) -> dict[str, tuple[int, str | None]]:
        """Measure each worker, but for those that are lost, which is noticed elsewhere."""
        with suppress(OSError, RuntimeError):
            present = workers_of(self.client) if self.aliases else []
            if addresses := [each.address for each in present if each.alias in self.aliases]:
                return dict(
                    self.client.sync(self._ask, addresses, callback_timeout=_SECONDS_TO_MEASURE)
                )
        return {}

    async def _ask(self, addresses: list[str]) -> Any:
        given = self._before, self.most_bytes
        return await self.client.run(_measure, *given, workers=addresses, on_error="ignore")


def _measure(before: dict[str, int], most: int | None, dask_worker: Any) -> tuple[int, str | None]:
    now = private_bytes(os.getpid())
    return (first := before.get(dask_worker.address, now)), memory_breach(now - first, most)
