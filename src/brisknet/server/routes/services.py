"""What the routes work with: the store, the dispatcher, and tasks that are answered at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import Depends, Request
from pydantic import BaseModel

from brisknet.errors import BrisknetError
from brisknet.server.dispatcher import Dispatcher
from brisknet.server.folder import link_or_copy
from brisknet.server.limits import MOST_CALL_SECONDS
from brisknet.server.sandbox import INPUTS, JobSpec, Sandbox, WarmProcess
from brisknet.server.store import Store

_AT_ONCE = 2
_SECONDS_TO_START = 2
"""About what a new process takes for its imports."""


class Refused(BaseModel):
    """The body of every refusal."""

    detail: str


class InlineTasks:
    """Runs previews, predictions and exports on the server's own machine, without a queue."""

    def __init__(self, store: Store) -> None:
        self._store, self._turns = store, anyio.CapacityLimiter(_AT_ONCE)
        self._warm = WarmProcess(store.folder.scratch)
        self._warm.prepare()
        self._warm_is_taken = threading.Lock()

    async def run(self, spec: JobSpec, sources: dict[str, Path]) -> Sandbox:
        """Run a task on these files. The caller takes its results, and closes the sandbox."""
        return await anyio.to_thread.run_sync(self._run, spec, sources, limiter=self._turns)

    async def report_of(self, spec: JobSpec, sources: dict[str, Path]) -> Any:
        """Run a task that makes no file, and give its report."""
        (sandbox := await self.run(spec, sources)).close()
        assert sandbox.result
        return sandbox.result.report

    @contextmanager
    def _after_a_quick_task(self) -> Iterator[None]:
        """Wait for the warm process, unless starting another would be sooner."""
        is_ours = self._warm_is_taken.acquire(timeout=_SECONDS_TO_START)
        try:
            yield
        finally:
            if is_ours:
                self._warm_is_taken.release()

    def _run(self, spec: JobSpec, sources: dict[str, Path]) -> Sandbox:
        with self._after_a_quick_task():
            return self._run_now(spec, sources)

    def _run_now(self, spec: JobSpec, sources: dict[str, Path]) -> Sandbox:
        sandbox = Sandbox(self._warm)
        try:
            for name, source in sources.items():
                link_or_copy(source, sandbox.folder / INPUTS / name)
            sandbox.start(replace(spec, most_bytes=self._store.limits.job_bytes), MOST_CALL_SECONDS)
            sandbox.has_ended.wait()
            assert sandbox.result
            if sandbox.result.error:
                raise BrisknetError(sandbox.result.error)
        except BaseException:
            sandbox.close()
            raise
        sandbox.release()
        return sandbox


@dataclass(frozen=True)
class Services:
    """The parts of a running server. A route gets them by a parameter of the type `Server`."""

    store: Store
    dispatcher: Dispatcher
    inline_tasks: InlineTasks


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Server = Annotated[Services, Depends(_services)]
