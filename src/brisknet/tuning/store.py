"""The store of what `brisknet tune` found on this machine: one small JSON file for each winner."""

import hashlib
import json
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import llvmlite

from brisknet.files import cache_folder, replacing
from brisknet.kernels.cpus import Cpu, Tile
from brisknet.tuning.schedules import KernelSchedule, LayerSplit, Tiling

GENERATOR_VERSION = 2
"""Raise it when kernels or their planning change enough to make old winners doubtful."""


def folder(cpu: Cpu) -> Path:
    """Return the folder for this processor, this LLVM and this version of the generator."""
    identity = f"{cpu.triple} {cpu.family.name} {cpu.features} {llvmlite.__version__}"
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return cache_folder() / "tuning" / f"{cpu.name}-{digest}-generator{GENERATOR_VERSION}"


def read(cpu: Cpu, shape_class: str, threads: int) -> KernelSchedule | None:
    """Return the stored winner, or None. A damaged file is ignored with a warning."""
    path = _path(cpu, shape_class, threads)
    try:
        entry = json.loads(path.read_bytes())
        if entry["sha256"] != _checksum(path, entry["schedule"]):
            raise ValueError("its checksum does not match")
        return _schedule(**entry["schedule"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError) as error:
        message = (
            f"Ignoring the damaged tuning result {path} ({error}). `brisknet tune` makes it anew."
        )
        warnings.warn(message, stacklevel=1)
        return None


def most_threads(cpu: Cpu, shape_class: str) -> int:
    """Return the most threads that a class has a winner for, or 0."""
    counts = (each.stem.rpartition("threads")[2] for each in folder(cpu).glob(f"{shape_class}-*"))
    return max((int(each) for each in counts if each.isdecimal()), default=0)


def write(cpu: Cpu, shape_class: str, threads: int, schedule: KernelSchedule) -> None:
    path, plain = _path(cpu, shape_class, threads), asdict(schedule)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(
            json.dumps({"schedule": plain, "sha256": _checksum(path, plain)}, indent=1)
        )


def forget(cpu: Cpu, shape_class: str, threads: int) -> None:
    with suppress(FileNotFoundError):
        _path(cpu, shape_class, threads).unlink()


def _path(cpu: Cpu, shape_class: str, threads: int) -> Path:
    if len(shape_class) > 100:  # a very deep network
        shape_class = hashlib.sha256(shape_class.encode()).hexdigest()
    return folder(cpu) / f"{shape_class}-threads{threads}.json"


def _checksum(path: Path, plain: Any) -> str:
    """Hash a winner with its path.

    A wrong tile could abort LLVM, so nothing that was changed or renamed is trusted.
    """
    return hashlib.sha256(json.dumps([path.parent.name, path.name, plain]).encode()).hexdigest()


def _schedule(**fields: Any) -> KernelSchedule:
    for name in ("layers", "convolutions"):
        fields[name] = tuple(_tiling(**each) for each in fields[name])
    return KernelSchedule(**fields)


def _tiling(tile: dict[str, int], split: str, **rest: Any) -> Tiling:
    return Tiling(Tile(**tile), LayerSplit(split), **rest)
