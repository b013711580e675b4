"""Compiled objects on disk. The cache only saves time: any trouble with it means compiling."""

import hashlib
from contextlib import suppress
from pathlib import Path

from brisknet.files import cache_folder, replacing

_SEAL_BYTES = hashlib.sha256().digest_size


def read(key: str) -> bytes | None:
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
    code = entry[_SEAL_BYTES:]
    return code if entry[:_SEAL_BYTES] == _seal(key, code) else None


def write(key: str, code: bytes) -> None:
    with suppress(OSError):
        _path(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(_path(key)) as draft:
            draft.write_bytes(_seal(key, code) + code)


def _path(key: str) -> Path:
    return cache_folder() / "kernels" / key


def _seal(key: str, code: bytes) -> bytes:
    """Covers the key too, so that a sound entry under the wrong name is not run."""
    return hashlib.sha256(key.encode() + code).digest()
