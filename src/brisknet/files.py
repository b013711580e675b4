"""Writing files so that a crash or a full disk never leaves half of one."""

import errno
import os
import shutil
import stat
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

_SECONDS_FOR_READERS = 5


def cache_folder() -> Path:
    """Give the folder of compiled kernels, tuning results and receipts."""
    return Path(os.environ.get("BRISKNET_CACHE_DIR") or platformdirs.user_cache_dir("brisknet"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write to, which takes the place of `path` only once it is whole.

    The new file has the permissions of the one that it replaces, and a read-only file is refused,
    as if it had been written in place.
    """
    if is_stream(path):
        yield path
        return
    path = path.resolve()
    draft = path.with_name(_draft_name(path, uuid.uuid4().hex))
    try:
        if is_read_only(path):
            raise PermissionError(errno.EACCES, "the file is read-only")
        if path.exists():
            _create_like(draft, path)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        _move(draft, path)
        sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Tell whether `path` must be written to and not replaced: a pipe, a device or a descriptor."""
    is_descriptor = path.parent.as_posix() in ("/dev/fd", "/proc/self/fd")
    return is_descriptor or is_standard_output(path) or (path.exists() and not path.is_file())


def is_standard_output(path: Path) -> bool:
    return path.as_posix() in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def is_read_only(path: Path) -> bool:
    """Tell whether `path` is a write-protected file. The mode binds root here too."""
    writable = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    return path.is_file() and not (path.stat().st_mode & writable and os.access(path, os.W_OK))


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut, where the system can."""
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_drafts(path: Path) -> None:
    """Delete the drafts of this file that a killed process left behind."""
    path = path.resolve()
    for draft in path.parent.glob(_draft_name(path, "*")):
        draft.unlink(missing_ok=True)


def identity_of(path: Path) -> tuple[int, ...] | None:
    """Give what tells whether a path leads to the same file as before, or as on another machine."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


def _create_like(draft: Path, path: Path) -> None:
    """Create an empty draft that nobody may read who may not read `path`."""
    draft.touch(mode=0o600)
    earlier = path.stat()
    with suppress(OSError):  # the draft stays private if its group or mode cannot be set
        if sys.platform != "win32":
            os.chown(draft, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)
        shutil.copystat(path, draft)  # with any access control list


def _move(draft: Path, path: Path) -> None:
    """Rename the draft. Windows refuses while a reader, such as a virus scanner, has the file."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _draft_name(path: Path, unique: str) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-{unique}.draft"
