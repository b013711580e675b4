"""The container of models and checkpoints: safetensors, with JSON and a checksum as metadata."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
from numpy.typing import NDArray

from brisknet.errors import ModelFileError
from brisknet.files import replacing
from brisknet.model.network import Arrays

Content = TypeVar("Content")

_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 100_000_000
"""safetensors opens no file with more."""
_DESCRIPTION = "description"
_TYPES = {"float32": "F32", "float64": "F64", "int64": "I64", "uint8": "U8"}
SIGNS_OF_DAMAGE = (
    safetensors.SafetensorError,
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Deferred:
    """A tensor that is only made when it is wanted."""

    shape: tuple[int, ...]
    make: Callable[[], NDArray[np.float32]]
    dtype = np.dtype(np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float32]:
        return self.make()


@dataclass(frozen=True)
class Format:
    """One kind of checksummed file: its mark in the metadata, its noun and its version."""

    mark: str
    noun: str
    version: int

    def write(self, path: Path, description: str, tensors: Mapping[str, Any]) -> None:
        """Write a file so that the same content always gives the same bytes.

        safetensors' own writer does not, nor can it take `Deferred` tensors, which are made one at
        a time, in the order of their names.
        """
        metadata = {"format": self.mark, "version": str(self.version), _DESCRIPTION: description}
        if not _has_room(metadata, tensors):  # as with a million categories
            tensors = {**tensors, _DESCRIPTION: np.frombuffer(description.encode(), np.uint8)}
            description = metadata[_DESCRIPTION] = ""
            if not _has_room(metadata, tensors):
                raise ModelFileError(
                    f"{path} was not written: its {len(tensors):,} arrays are more than a "
                    f"{self.noun} file can list"
                )
        with replacing(path) as draft, draft.open("wb") as file:
            if not file.seekable():
                file.write(_header(metadata, tensors, _checksum(description, tensors)))
                file.writelines(_bytes_of(tensors[name]) for name in sorted(tensors))
                return
            file.write(_header(metadata, tensors, _checksum("", {})))
            checksum = _checksum(description, tensors, file.write)
            file.seek(0)
            file.write(_header(metadata, tensors, checksum))

    def read(self, path: Path, assemble: Callable[[Any, Arrays], Content]) -> Content:
        """Verify a file, and give its description and tensors to `assemble`.

        Whatever that raises among `SIGNS_OF_DAMAGE` is reported as a damaged file.
        """
        path.open("rb").close()  # a missing file is the system's error, not a damaged one
        with self._reporting_damage(path):
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                self._check_version(path, metadata)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if metadata["sha256"] != _checksum(metadata[_DESCRIPTION], tensors):
                raise ValueError("its checksum does not match")
            description = metadata[_DESCRIPTION] or tensors.pop(_DESCRIPTION).tobytes()
            return assemble(json.loads(description), tensors)

    def _check_version(self, path: Path, metadata: dict[str, str]) -> None:
        if metadata.get("format") != self.mark:
            raise ModelFileError(f"{path} is a safetensors file, but not a brisknet {self.noun}")
        if int(metadata["version"]) > self.version:
            raise ModelFileError(
                f"{path} was written by a newer brisknet, in format {metadata['version']}. This "
                f"one reads formats up to {self.version}: upgrade brisknet to open it."
            )

    @contextmanager
    def _reporting_damage(self, path: Path) -> Iterator[None]:
        try:
            yield
        except ModelFileError:
            raise
        except SIGNS_OF_DAMAGE as error:
            message = f"{path} is damaged, or is not a brisknet {self.noun} ({error})"
            raise ModelFileError(message) from error


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """Put a prefix on each array's name, and convert it to float32 unless it holds bytes."""

    def stored(array: Any) -> Any:
        if isinstance(array, Deferred):
            return array
        return np.ascontiguousarray(array, None if array.dtype == np.uint8 else np.float32)

    return {prefix + name: stored(each) for name, each in arrays.items()}


def under(prefix: str, tensors: Arrays) -> Arrays:
    """Select the tensors whose names have a prefix, and take that off."""
    return {
        name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)
    }


def _has_room(metadata: dict[str, str], tensors: Mapping[str, Any]) -> bool:
    return len(_header(metadata, tensors, _checksum("", {}))) <= _MOST_HEADER_BYTES


def _header(metadata: dict[str, str], tensors: Mapping[str, Any], checksum: str) -> bytes:
    entries: dict[str, Any] = {"__metadata__": metadata | {"sha256": checksum}}
    end = 0
    for name, tensor in sorted(tensors.items()):
        start, end = end, end + math.prod(tensor.shape) * tensor.dtype.itemsize
        kind = _TYPES[tensor.dtype.name]
        entries[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, sort_keys=True, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def _checksum(
    description: str, tensors: Mapping[str, Any], also: Callable[[memoryview], object] = len
) -> str:
    """Hash a file's content. Each tensor's bytes are also passed to `also`, in order."""
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}".encode())
        digest.update(content := _bytes_of(tensor))
        also(content)
        del content  # before the next is made
    return digest.hexdigest()


def _bytes_of(tensor: Any) -> memoryview:
    return np.ascontiguousarray(tensor).data
