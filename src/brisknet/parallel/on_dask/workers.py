"""Giving Dask's workers a fit's data once, and then tasks that use it.

Workers on this machine map the data where it lies: one copy in all, and nothing to send.
"""

import asyncio
import concurrent.futures
import mmap
import os
import pickle
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import cloudpickle
from distributed import (
    Future,
    KilledWorker,
    SchedulerPlugin,
    WorkerPlugin,
    as_completed,
    get_worker,
)
from distributed.client import FutureCancelledError

from brisknet.errors import BrisknetError
from brisknet.files import identity_of
from brisknet.hosts import is_loopback
from brisknet.training.driver import Observer

_ALIGNMENT = 64
Payload = TypeVar("Payload")
_SECONDS_BETWEEN_CHECKS = 0.5


@dataclass(frozen=True)
class _SharedPayload:
    """A small handle to a payload whose arrays are in a nameless file on this machine.

    The file lasts no longer than the sender.
    """

    path: Path
    identity: tuple[int, ...] | None
    pickled: bytes
    spans: list[slice]

    def is_in_reach(self) -> bool:
        return self.identity is not None and identity_of(self.path) == self.identity

    def content(self) -> Any:
        with self.path.open("rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self.pickled, buffers=[whole[each] for each in self.spans])


@contextmanager
def _shared_payload(payload: object) -> Iterator[_SharedPayload]:
    """Write the payload's arrays to a file that only this account can reach, in Linux's /proc."""
    buffers: list[pickle.PickleBuffer] = []
    pickled, spans = cloudpickle.dumps(payload, 5, buffers.append), []
    with tempfile.TemporaryFile() as file:
        for each in buffers:
            start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
            spans.append(slice(start, start + file.write(each.raw())))
        file.write(b"\0")  # an empty file cannot be mapped
        file.flush()
        path = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        yield _SharedPayload(path, identity_of(path), pickled, spans)


class WorkerContext(WorkerPlugin, Observer, Generic[Payload]):
    """What each task gets on a worker: the broadcast payload, and the worker's own details.

    It is a plugin, so the scheduler gives it to every worker that joins or starts again. A task may
    use it as its observer, and then stops when nobody waits for it any more.
    """

    def __init__(self, sent: Payload | _SharedPayload) -> None:
        self._sent = sent

    @cached_property
    def payload(self) -> Payload:
        """The data, opened at its first use.

        Set-up is too soon: it must not fail for a worker that joins just as the sender leaves.
        """
        return (
            cast(Payload, self._sent.content())
            if isinstance(self._sent, _SharedPayload)
            else self._sent
        )

    def setup(self, worker: Any) -> None:
        self.address, self.threads = worker.address, worker.state.nthreads
        self.lock, self._is_wanted = threading.Lock(), True

    def teardown(self, worker: Any) -> None:
        self._is_wanted = False

    def advanced(self, epochs: float) -> None:
        if not self._is_wanted:
            raise BrisknetError("the job was ended")


class Cluster:
    """A Dask client, with the few things that the plans ask of it."""

    def __init__(self, client: Any, only: list[Any] | None = None) -> None:
        """`only` names the workers that a server has set aside for this job."""
        self.client, self._only, self._context_name = client, only, ""

    def workers(self) -> dict[str, int]:
        """Give each worker's threads, by its address."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {
            address: each["nthreads"]
            for address, each in workers.items()
            if not self._only or each["name"] in self._only
        }

    @contextmanager
    def broadcast(self, payload: object) -> Iterator[None]:
        """Keep a payload on every worker, for the tasks that are submitted within the block."""
        name = self._context_name = f"brisknet-{uuid.uuid4().hex}"
        with ExitStack() as stack:
            sent = (
                stack.enter_context(_shared_payload(payload)) if self.shares_memory() else payload
            )
            stack.callback(self._unregister, name)
            self.client.register_plugin(_Cleaner(name, self.client.id))
            with suppress(OSError):  # from a worker that has just died: the others have it
                self.client.register_plugin(WorkerContext(sent), name)
            yield

    def shares_memory(self) -> bool:
        """Tell whether all workers can map this process's files, and no others can join."""
        if sys.platform != "linux" or not is_loopback(self.client.run_on_scheduler(_listens_on)):
            return False
        with _shared_payload(None) as trial:  # it fails through a tunnel, or for another user
            replies = self.client.run(trial.is_in_reach, on_error="ignore")
        return bool(replies) and all(replies.values())

    def _unregister(self, name: str) -> None:
        with suppress(OSError, ValueError, RuntimeError):
            self.client.unregister_worker_plugin(name)
            self.client.unregister_scheduler_plugin(name)

    def submit(
        self,
        task: Callable[..., Any],
        *arguments: Any,
        worker: str | None = None,
        priority: int = 0,
    ) -> Any:
        """Run a task on any worker, or on one. Its first argument is the `WorkerContext`."""
        call, key = _TaskCall(self._context_name, task, arguments), f"brisknet-{uuid.uuid4().hex}"
        return self.client.submit(call, key=key, priority=priority, workers=worker or self._only)

    def assign(
        self, worker: str, task: Callable[..., Any], *arguments: Any
    ) -> concurrent.futures.Future[Any]:
        """Run a task on that worker, or on any other if it is lost. The result is fetched at once.

        Dask's `allow_other_workers` would leave the task waiting for ever after the last is lost.
        """
        work = self._run_with_failover(worker, task, *arguments)
        return asyncio.run_coroutine_threadsafe(work, self.client.loop.asyncio_loop)

    async def _run_with_failover(self, worker: str, *call: Any) -> Any:
        future = self.submit(*call, worker=worker)
        result = asyncio.ensure_future(self.client.gather(future))
        while not (await asyncio.wait([result], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
            if worker not in await self.client.nthreads():
                await self.client.cancel(future)
                break
        with suppress(FutureCancelledError):
            return await result
        return await self.client.gather(self.submit(*call))

    def as_completed(self, futures: Iterable["Future[Any]"]) -> Iterator[Any]:
        return as_completed(futures, loop=self.client.loop)  # type: ignore[no-untyped-call]


def result_of(future: Any) -> Any:
    """Wait for a task's result, and explain a failure of the cluster in the user's terms."""
    try:
        return future.result()
    except KilledWorker:
        raise BrisknetError(
            "one task has killed several workers in turn. They may have too little memory."
        ) from None
    except FutureCancelledError as error:
        raise BrisknetError(f"the cluster has dropped the job: {error.reason}") from None


class _Cleaner(SchedulerPlugin):
    """Takes a payload off the workers when its sender is gone without a word."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


def _listens_on(dask_scheduler: Any) -> str:
    return str(dask_scheduler.ip)


class _TaskCall:
    """Hides a task's arguments from Dask, which would take text among them for tasks' names."""

    def __init__(self, context: str, task: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._context_name, self._task, self._arguments = context, task, arguments

    def __call__(self) -> Any:
        return self._task(get_worker().plugins[self._context_name], *self._arguments)
