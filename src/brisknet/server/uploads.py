"""Users' files. A file's own name is only ever shown; it is stored under a hash."""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from brisknet.errors import BrisknetError
from brisknet.files import sync_folder
from brisknet.server.archives import check_archive
from brisknet.server.database import Database
from brisknet.server.folder import Folder
from brisknet.server.limits import Limits, RefusalError, require_room
from brisknet.server.work.order import is_archive

_LONGEST_NAME = 50
"""In letters, which may take four bytes each."""


class File(BaseModel):
    id: str
    name: str
    bytes: int
    created: float


def harmless(name: str) -> str:
    """A name to give a copy, which is no path, pattern or option. Readers go by its end."""
    return re.sub(r"^[-.]|[^\w.,+()= -]", "_", name[-_LONGEST_NAME:]) or "_"


class Uploads:
    def __init__(self, database: Database, folder: Folder, limits: Limits) -> None:
        self._database, self._folder, self._limits = database, folder, limits

    def all(self) -> list[File]:
        return [File(**row) for row in self._database.rows("SELECT * FROM files ORDER BY created")]

    def get(self, file: str) -> File:
        for row in self._database.rows("SELECT * FROM files WHERE id = ?", file):
            return File(**row)
        raise RefusalError(404, f"there is no uploaded file with the id {file!r}")

    def path_of(self, file: File) -> Path:
        return self._folder.files / file.id

    async def add(self, name: str, expected_bytes: int, content: AsyncIterator[bytes]) -> File:
        """The same name and content give the same id, and take no more room."""
        require_room(self._folder.root, expected_bytes)
        digest = hashlib.sha256(name.encode() + b"\0")
        with tempfile.TemporaryDirectory(dir=self._folder.scratch) as scratch:
            with Path(scratch, "draft").open("wb") as draft:
                async for piece in content:
                    digest.update(piece)
                    await run_in_threadpool(draft.write, piece)
                size, created = draft.tell(), time.time()
                file = File(id=digest.hexdigest()[:32], name=name, bytes=size, created=created)
                await run_in_threadpool(self._check, draft, file)
            Path(draft.name).replace(self.path_of(file))
        await run_in_threadpool(sync_folder, self._folder.files)
        values = file.model_dump().values()
        self._database.change("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)", *values)
        return self.get(file.id)

    def remove(self, file: File) -> None:
        """Its content goes first, since on a full disk the database cannot change."""
        self.path_of(file).unlink(missing_ok=True)
        sync_folder(self._folder.files)
        self._database.erase("DELETE FROM files WHERE id = ?", file.id)

    def _check(self, draft: IO[bytes], file: File) -> None:
        if not file.bytes:
            raise BrisknetError(f"{file.name} is empty")
        draft.flush()
        os.fsync(draft.fileno())
        if is_archive(file.name):
            check_archive(Path(draft.name), file.name, self._limits.upload_bytes)
