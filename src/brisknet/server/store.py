"""Users' uploads, and the `Store` that opens them with all else that a server keeps."""

import hashlib
import os
import re
import tempfile
import time
import zipfile
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from brisknet.errors import BrisknetError
from brisknet.files import sync_folder
from brisknet.loaded.arrays import TooManyMembersError, opened_archive
from brisknet.server.database import Database
from brisknet.server.folder import Folder
from brisknet.server.jobs import Jobs
from brisknet.server.limits import MOST_ARCHIVE_FILES, Limits, RefusalError, require_room
from brisknet.server.networks import Networks
from brisknet.server.sandbox import is_archive

_LONGEST_NAME = 50
"""In letters, which may take four bytes each."""


class UploadedFile(BaseModel):
    """A file that the server has. `created` is in seconds since 1970."""

    id: str
    name: str
    bytes: int
    created: float


class Uploads:
    """Users' files. Each is stored under a hash, and its own name is only ever shown."""

    def __init__(self, database: Database, folder: Folder, limits: Limits) -> None:
        self._database, self._folder, self._limits = database, folder, limits

    def all(self) -> list[UploadedFile]:
        return [
            UploadedFile(**row)
            for row in self._database.rows("SELECT * FROM files ORDER BY created")
        ]

    def get(self, file: str) -> UploadedFile:
        for row in self._database.rows("SELECT * FROM files WHERE id = ?", file):
            return UploadedFile(**row)
        raise RefusalError(404, f"there is no uploaded file with the id {file!r}")

    def path_of(self, file: UploadedFile) -> Path:
        return self._folder.files / file.id

    async def add(
        self, name: str, expected_bytes: int, content: AsyncIterator[bytes]
    ) -> UploadedFile:
        """Store a file as it arrives. The same name and content give the same id, and one copy."""
        require_room(self._folder.root, expected_bytes)
        digest = hashlib.sha256(name.encode() + b"\0")
        with tempfile.TemporaryDirectory(dir=self._folder.scratch) as scratch:
            with Path(scratch, "draft").open("wb") as draft:
                async for chunk in content:
                    digest.update(chunk)
                    await run_in_threadpool(draft.write, chunk)
                size, created = draft.tell(), time.time()
                file = UploadedFile(
                    id=digest.hexdigest()[:32], name=name, bytes=size, created=created
                )
                await run_in_threadpool(self._check, draft, file)
            Path(draft.name).replace(self.path_of(file))
        await run_in_threadpool(sync_folder, self._folder.files)
        values = file.model_dump().values()
        self._database.change("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)", *values)
        return self.get(file.id)

    def remove(self, file: UploadedFile) -> None:
        """Delete a file. Its content goes first, since a full disk's database cannot change."""
        self.path_of(file).unlink(missing_ok=True)
        sync_folder(self._folder.files)
        self._database.erase("DELETE FROM files WHERE id = ?", file.id)

    def _check(self, draft: IO[bytes], file: UploadedFile) -> None:
        if not file.bytes:
            raise BrisknetError(f"{file.name} is empty")
        draft.flush()
        os.fsync(draft.fileno())
        if is_archive(file.name):
            _check_archive(Path(draft.name), file.name, self._limits.upload_bytes)


@dataclass(frozen=True)
class Store:
    """A server's folder, with its uploads, jobs and networks."""

    folder: Folder
    limits: Limits
    uploads: Uploads
    jobs: Jobs
    networks: Networks

    def inputs(self, files: dict[str, str]) -> tuple[dict[str, str], dict[str, Path]]:
        """Name the copies of a job's uploads, given the id for each argument.

        This gives the name for each argument, and the stored file for each name.
        """
        names: dict[str, str] = {}
        sources: dict[str, Path] = {}
        for argument, each in files.items():
            file = self.uploads.get(each)
            name, source = safe_name(file.name), self.uploads.path_of(file)
            while sources.setdefault(name, source) != source:
                name = f"{argument}-{name}"
            names[argument] = name
        return names, sources


@contextmanager
def opened_store(root: Path, limits: Limits) -> Iterator[Store]:
    """Lock a server's folder, and open all that is in it."""
    with (folder := Folder(root)).opened(), closing(Database(folder.database)) as database:
        parts = database, folder, limits
        with closing(Networks(folder, limits)) as networks:
            yield Store(folder, limits, Uploads(*parts), Jobs(*parts), networks)


def safe_name(name: str) -> str:
    """Make a name that is no path, pattern or option. Its end is kept, since readers go by that."""
    return re.sub(r"^[-.]|[^\w.,+()= -]", "_", name[-_LONGEST_NAME:]) or "_"


def _check_archive(path: Path, name: str, most_bytes: int) -> None:
    """Refuse an archive that would unpack to too many bytes, or too many files and folders."""
    try:
        with path.open("rb") as file, opened_archive(file, MOST_ARCHIVE_FILES) as archive:
            members = archive.infolist()
    except TooManyMembersError as error:
        raise RefusalError(413, f"{name} is refused, since {error}") from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BrisknetError(f"{name} is not a zip archive that can be read: {error}") from None
    size = sum(each.file_size for each in members)
    folders = {each.filename.rpartition("/")[0] for each in members}
    count = len(members) + sum(1 + each.count("/") for each in folders)
    if size > most_bytes or count > MOST_ARCHIVE_FILES:
        raise RefusalError(
            413,
            f"{name} unpacks to {size:,} bytes in up to {count:,} files and folders, and the "
            f"limits are {most_bytes:,} and {MOST_ARCHIVE_FILES:,}",
        )
