"""The cache of compiled kernels on disk. It only saves time: any trouble with it means compiling.

An entry is machine code, so it is run only if nobody but this user can have written it.
"""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

from brisknet.files import cache_folder, replacing

_SEAL_BYTES = hashlib.sha256().digest_size


def read(key: str, folder: str = "kernels") -> bytes | None:
    """Return what is stored under a key, or None if it is missing or not to be trusted."""
    path = cache_folder() / folder / key
    try:
        if not _is_own_folder(path.parent):
            return None
        with path.open("rb") as file:
            if not _is_own(os.fstat(file.fileno())):  # the open file, which cannot be swapped
                return None
            entry = file.read()
    except OSError:
        return None
    code = entry[_SEAL_BYTES:]
    return code if entry[:_SEAL_BYTES] == _seal(key, code) else None


def write(key: str, code: bytes, folder: str = "kernels") -> None:
    path = cache_folder() / folder / key
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_own_folder(path.parent):
            path.unlink(missing_ok=True)  # or the new entry would get its owner and mode
            with replacing(path) as draft:
                draft.touch(mode=0o600)
                draft.write_bytes(_seal(key, code) + code)


def _is_own_folder(folder: Path) -> bool:
    if sys.platform == "win32":  # it has no modes, but keeps others out of a user's profile
        profile = Path.home(), platformdirs.user_cache_path("brisknet")
        return any(folder.resolve().is_relative_to(each.resolve()) for each in profile)
    return _is_own(folder.stat())


def _is_own(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _seal(key: str, code: bytes) -> bytes:
    """Hash the code with its key, so that a sound entry under the wrong name is not run."""
    return hashlib.sha256(key.encode() + code).digest()
