"""The limit of memory for a job's Dask tasks, which run in the workers' own processes."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from brisknet.errors import BrisknetError
from brisknet.server.children import memory_breach, private_bytes
from brisknet.server.workers import workers_of

_SECONDS_TO_ANSWER = 2


@dataclass
class Scales:
    client: Any
    aliases: list[Any]
    """Of the workers that take its tasks."""
    most_bytes: int | None
    _before: dict[str, int] = field(default_factory=dict)
    """What each held when it was first weighed, which is not the job's."""

    def check(self) -> None:
        for address, (before, reason) in self._weighed().items():
            self._before[address] = before
            if reason:
                raise BrisknetError(reason)

    def _weighed(self) -> dict[str, tuple[int, str | None]]:
        """None of those that are lost, which is noticed elsewhere."""
        with suppress(OSError, RuntimeError):
            present = workers_of(self.client) if self.aliases else []
            if addresses := [each.address for each in present if each.alias in self.aliases]:
                return dict(
                    self.client.sync(self._ask, addresses, callback_timeout=_SECONDS_TO_ANSWER)
                )
        return {}

    async def _ask(self, addresses: list[str]) -> Any:
        given = self._before, self.most_bytes
        return await self.client.run(_weigh, *given, workers=addresses, on_error="ignore")


def _weigh(before: dict[str, int], most: int | None, dask_worker: Any) -> tuple[int, str | None]:
    now = private_bytes(os.getpid())
    return (first := before.get(dask_worker.address, now)), memory_breach(now - first, most)
