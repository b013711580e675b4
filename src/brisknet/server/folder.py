"""The one folder that holds all that a server knows."""

import os
import secrets
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from brisknet.errors import BrisknetError
from brisknet.files import replacing

TOKEN, WORKER_KEY, WORKER_PORT = "token", "worker-key", "worker-port"
CERTIFICATE, CERTIFICATE_KEY = "https-certificate.pem", "https-key.pem"
_SMALL_FILES = TOKEN, WORKER_KEY, WORKER_PORT, CERTIFICATE, CERTIFICATE_KEY


class Folder:
    """The paths in a server's folder, and its small files, such as the token."""

    def __init__(self, root: Path) -> None:
        self.root = root = root.resolve()
        self.database, self._lock = root / "brisknet.sqlite", root / "brisknet.lock"
        self.files, self.jobs, self.networks = root / "files", root / "jobs", root / "networks"
        self.scratch = root / "scratch"
        """It is emptied at each start."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Make the folder if need be, lock it, and close it to other accounts."""
        parts = self.files, self.jobs, self.networks, self.scratch
        if not (self.database.exists() or self._lock.exists()):
            for taken in filter(Path.exists, (*parts, self.root / TOKEN)):
                raise BrisknetError(f"{taken} is not a server's. Name another --folder.")
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked():
            shutil.rmtree(self.scratch, ignore_errors=True)
            for each in parts:
                each.mkdir(mode=0o700, exist_ok=True)
            self._make_private(parts)
            yield

    def _make_private(self, parts: tuple[Path, ...]) -> None:
        """Close all that is the server's to other accounts, and leave the user's other files be."""
        if not self.root.stat().st_mode & stat.S_ISVTX:  # or they could swap its files for theirs
            _withdraw(self.root, stat.S_IWGRP | stat.S_IWOTH)
        own = [self._lock, *self.root.glob(f"{self.database.name}*"), *parts]
        own += filter(Path.exists, (self.root / name for name in _SMALL_FILES))
        own += (each for part in parts for each in part.rglob("*") if not each.is_symlink())
        for each in own:
            _withdraw(each, stat.S_IRWXG | stat.S_IRWXO)

    def secret(self, name: str) -> str:
        """Give a secret, which is made when it is first asked for."""
        return self.recalled(name) or self.remembered(name, secrets.token_hex(24))

    def recalled(self, name: str) -> str:
        """Read a small file, or give "" if it is not there."""
        return path.read_text().strip() if (path := self.root / name).exists() else ""

    def remembered(self, name: str, text: str) -> str:
        """Write a small file, and give its text back."""
        if text != self.recalled(name):
            with replacing(self.root / name) as draft:
                draft.touch(mode=0o600)
                draft.write_text(text + "\n")
        return text

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold a lock by SQLite, which works on every system and goes with a killed process."""
        with closing(sqlite3.connect(self._lock, timeout=0)) as lock:
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                raise BrisknetError(f"another server is using {self.root}: {error}") from None
            yield


def link_or_copy(source: Path, destination: Path) -> None:
    """Give a file a second name, or copy it on a file system that has no hard links."""
    try:
        os.link(source, destination)
    except OSError:
        with source.open("rb") as file, replacing(destination) as draft, draft.open("wb") as copy:
            shutil.copyfileobj(file, copy)


def _withdraw(path: Path, rights: int) -> None:
    try:
        if (mode := stat.S_IMODE(path.stat().st_mode)) & rights:
            path.chmod(mode & ~rights)
    except OSError as error:
        raise BrisknetError(
            f"{path} cannot be closed to other accounts: {error.strerror}. "
            "Name a --folder of your own."
        ) from None
