"""The worker's end of a job. The server calls these methods through Dask, and shares no folder."""

import asyncio
import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from brisknet.errors import BrisknetError
from brisknet.files import identity_of
from brisknet.parallel.on_dask.cluster import credentials_of
from brisknet.server.work.order import Order, Verdict
from brisknet.server.work.sandbox import Sandbox
from brisknet.server.work.spare import Spare

PIECE_BYTES = 1 << 22
_SECONDS_BETWEEN_NEWS = 0.5
"""Each report takes some milliseconds from the training. The end is told at once."""
_LEASE_SECONDS = 30
"""A job that nobody has asked after for so long has lost its server."""


class News(NamedTuple):
    events: list[dict[str, Any]]
    checkpoint: tuple[int, ...] | None
    """It changes when the file does."""
    verdict: Verdict | None


class Station:
    def __init__(self, worker: Any) -> None:
        self._worker, self._sandbox = worker, Sandbox(_spare_in(worker.local_directory))
        self._reading: IO[bytes] | None = None
        self.asked_at = time.monotonic()

    def link(self, name: str, source: Path, identity: tuple[int, ...] | None) -> bool:
        """False unless the server's own file is within reach."""
        with suppress(OSError):
            if identity_of(source) == identity:
                os.link(source, self._sandbox.folder / name)
                return True
        return False

    def append(self, name: str, piece: bytes) -> None:
        with (self._sandbox.folder / name).open("ab") as file:
            file.write(piece)

    def start(self, order: Order, crew: list[Any]) -> None:
        """`crew` names the workers that a plan may use. It joins them as this one has joined."""
        if crew:
            config = {"brisknet.workers": crew, **credentials_of(self._worker.security)}
            options = order.options | {"cluster": self._worker.scheduler.address}
            order = replace(order, options=options, dask_config=config)
        self._sandbox.start(order)

    def news(self, checkpoint: str) -> News:
        has_ended = self._sandbox.has_ended.wait(_SECONDS_BETWEEN_NEWS)
        verdict = self._sandbox.result if has_ended else None
        stamp = identity_of(self._sandbox.folder / checkpoint)
        return News(self._sandbox.take_events(), stamp, verdict)

    def first_piece(self, name: str) -> bytes | None:
        """None if there is no such file. The rest are of the same one, even if it is replaced."""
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
        return self.next_piece()

    def next_piece(self) -> bytes:
        assert self._reading
        piece = self._reading.read(PIECE_BYTES)
        if len(piece) < PIECE_BYTES:
            self._stop_reading()
        return piece

    def close(self) -> None:
        self._stop_reading()
        self._sandbox.close()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading.close()


_stations: dict[str, Station] = {}
_leases: set["asyncio.Task[None]"] = set()


@cache
def _spare_in(folder: str) -> Spare:
    return Spare(Path(folder))


def get_ready(dask_worker: Any) -> None:
    _spare_in(dask_worker.local_directory).prepare()


async def open_station(key: str, dask_worker: Any) -> None:
    _stations[key] = await _explained(Station, dask_worker)
    _leases.add(lease := asyncio.create_task(_close_when_forgotten(key)))
    lease.add_done_callback(_leases.discard)


async def call_station(key: str, method: str, *arguments: Any) -> Any:
    if (station := _stations.get(key)) is None:
        raise ConnectionError("the worker has dropped the job")
    station.asked_at = time.monotonic()
    return await _explained(getattr(station, method), *arguments)


async def close_station(key: str) -> None:
    if station := _stations.pop(key, None):
        await asyncio.to_thread(station.close)


async def _close_when_forgotten(key: str) -> None:
    while key in _stations and time.monotonic() - _stations[key].asked_at < _LEASE_SECONDS:
        await asyncio.sleep(1)
    await close_station(key)


async def _explained(work: Any, *arguments: Any) -> Any:
    """To the server, an OSError means that the worker is gone."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        raise BrisknetError(f"the worker could not go on: {error.strerror}") from None
