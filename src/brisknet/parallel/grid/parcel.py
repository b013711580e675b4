"""Data that workers on this machine read where it lies: one copy in all, and nothing to send."""

import mmap
import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from brisknet.files import identity_of

_ALIGNMENT = 64


@dataclass(frozen=True)
class Parcel:
    """Small itself. Its arrays are in a nameless file, which lasts no longer than the sender."""

    path: Path
    identity: tuple[int, ...] | None
    outline: bytes
    spans: list[slice]

    def is_in_reach(self) -> bool:
        return self.identity is not None and identity_of(self.path) == self.identity

    def content(self) -> Any:
        with self.path.open("rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self.outline, buffers=[whole[each] for each in self.spans])


@contextmanager
def packed(cargo: object) -> Iterator[Parcel]:
    """Write the cargo's arrays to a file that only this account can reach, in Linux's /proc."""
    buffers: list[pickle.PickleBuffer] = []
    outline, spans = cloudpickle.dumps(cargo, 5, buffers.append), []
    with tempfile.TemporaryFile() as file:
        for each in buffers:
            start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
            spans.append(slice(start, start + file.write(each.raw())))
        file.write(b"\0")  # an empty file cannot be mapped
        file.flush()
        path = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        yield Parcel(path, identity_of(path), outline, spans)
