"""The container of models and checkpoints: safetensors, with JSON and a checksum as metadata."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from brisknet.errors import ModelFileError
from brisknet.files import replacing
from brisknet.model.network import Arrays

Content = TypeVar("Content")

_LENGTH_BYTES = 8
_SIGNS_OF_DAMAGE = (
    safetensors.SafetensorError,
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Format:
    mark: str
    noun: str
    version: int

    def write(self, path: Path, description: str, tensors: Arrays) -> None:
        """The same content gives the same bytes."""
        metadata = {
            "format": self.mark,
            "version": str(self.version),
            "description": description,
            "sha256": _checksum(description, tensors),
        }
        content = memoryview(safetensors.numpy.save(tensors, metadata))
        end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
        header = json.loads(bytes(content[_LENGTH_BYTES:end]))  # its keys come in any order
        ordered = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
        ordered += b" " * (-len(ordered) % _LENGTH_BYTES)
        with replacing(path) as draft, draft.open("wb") as file:
            file.writelines(
                [len(ordered).to_bytes(_LENGTH_BYTES, "little"), ordered, content[end:]]
            )

    def read(self, path: Path, assemble: Callable[[Any, Arrays], Content]) -> Content:
        path.open("rb").close()  # a missing file is the system's error, not a damaged one
        with self._reporting_damage(path):
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                self._check_version(path, metadata)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if metadata["sha256"] != _checksum(metadata["description"], tensors):
                raise ValueError("its checksum does not match")
            return assemble(json.loads(metadata["description"]), tensors)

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
        except _SIGNS_OF_DAMAGE as error:
            message = f"{path} is damaged, or is not a brisknet {self.noun} ({error})"
            raise ModelFileError(message) from error


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """As float32, unless they are bytes."""
    return {
        prefix + name: np.ascontiguousarray(each, None if each.dtype == np.uint8 else np.float32)
        for name, each in arrays.items()
    }


def under(prefix: str, tensors: Arrays) -> Arrays:
    return {
        name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)
    }


def _checksum(description: str, tensors: Arrays) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}".encode())
        digest.update(tensor.data)
    return digest.hexdigest()
