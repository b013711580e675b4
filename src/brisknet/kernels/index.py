"""An index from a kernel's variant to its name in the cache, which saves writing its IR again.

An entry holds only for the very source files that made it, and for the same LLVM.
"""

import hashlib
import io
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from brisknet.kernels import cache
from brisknet.kernels.cpus import Cpu, host

_FOLDER = "kernel-index"
_KNOWN_PACKAGES = ("brisknet", "builtins", "copyreg", "fractions")


class Entry(NamedTuple):
    """A kernel's name in the cache, and its arguments as `Kernel` takes them."""

    symbol: str
    arguments: dict[str, str]


def key_of(emit: Callable[..., None], cpu: Cpu, *variant: object) -> str | None:
    """Give a variant's key, or None if its IR may depend on code from outside the package."""
    if not (_GENERATOR and _is_known(emit) and cpu.triple == host().triple):
        return None
    processor, pickled = (cpu.family.name, cpu.name, cpu.features), io.BytesIO()
    try:
        _OwnPickler(pickled).dump((emit.__module__, emit.__qualname__, processor, variant))
    except (pickle.PicklingError, AttributeError):  # the second is a local function's
        return None
    return hashlib.sha256(pickled.getvalue()).hexdigest()[:32]


def read(key: str | None) -> Entry | None:
    if not (stored := key and cache.read(key, _FOLDER)):
        return None
    generator, *entry = json.loads(stored)
    return Entry(*entry) if generator == _GENERATOR else None


def write(key: str | None, entry: Entry) -> None:
    if key:
        cache.write(key, json.dumps([_GENERATOR, *entry]).encode(), _FOLDER)


class _OwnPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and not _is_known(value):
            raise pickle.PicklingError
        return NotImplemented


def _is_known(code: Any) -> bool:
    return code.__module__.partition(".")[0] in _KNOWN_PACKAGES


def _fingerprint() -> str | None:
    """Hash the package's source, if it has any. That is done on import, before it can change."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    texts = [str(llvm.llvm_version_info).encode(), *(each.read_bytes() for each in files)]
    return hashlib.sha256(b"\0".join(texts)).hexdigest() if files else None


_GENERATOR = _fingerprint()
