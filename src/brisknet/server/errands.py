"""Short commands that are answered at once, on the server's own machine, and not queued."""

from dataclasses import replace
from pathlib import Path

import anyio

from brisknet.errors import BrisknetError
from brisknet.server.folder import link_or_copy
from brisknet.server.limits import MOST_CALL_SECONDS
from brisknet.server.store import Store
from brisknet.server.work.order import INPUTS, Order
from brisknet.server.work.sandbox import Sandbox
from brisknet.server.work.spare import Spare

_AT_ONCE = 2


class Errands:
    def __init__(self, store: Store) -> None:
        self._store, self._turns = store, anyio.CapacityLimiter(_AT_ONCE)
        self._spare = Spare(store.folder.scratch)
        self._spare.prepare()

    async def run(self, order: Order, sources: dict[str, Path]) -> Sandbox:
        """For the caller to close, when it has taken the results."""
        return await anyio.to_thread.run_sync(self._run, order, sources, limiter=self._turns)

    def _run(self, order: Order, sources: dict[str, Path]) -> Sandbox:
        sandbox = Sandbox(self._spare)
        try:
            for name, source in sources.items():
                link_or_copy(source, sandbox.folder / INPUTS / name)
            sandbox.start(
                replace(order, most_bytes=self._store.limits.job_bytes), MOST_CALL_SECONDS
            )
            sandbox.has_ended.wait()
            assert sandbox.result
            if sandbox.result.error:
                raise BrisknetError(sandbox.result.error)
        except BaseException:
            sandbox.close()
            raise
        sandbox.release()
        return sandbox
