"""What a checkpoint knows its data by. Stored checkpoints hold these, so the recipe cannot change.

Encoding rounds differently on another processor, log-mel frames above all. So whole numbers have a
digest, and floats have a few randomly weighted sums, which need only be near.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.sparse import SparseRows

_SAMPLED_FLOATS = 1 << 22
_PIECE, _SUMS = 1 << 13, 4
_ROUNDING, _ROUNDING_OF_FRAMES = 1e-5, 1e-3
"""The faint bands of a clean sound are little more than rounding."""


class Fingerprint(TypedDict):
    digest: str
    sums: list[list[float]]
    """For each array of floats, in units of its norm, and then the logarithm of that."""
    tolerance: float


def fingerprint_of(parts: Sequence[Dataset]) -> Fingerprint:
    digest, sums = hashlib.sha256(), []
    for array in (each for data in parts for each in _arrays(data) if each is not None):
        digest.update(str(list(array.shape)).encode())
        if array.dtype.kind == "f":
            sums.append(_sums(array))
        else:
            for piece in _pieces(array, "<i8"):
                digest.update(piece.data)
    tolerance = _ROUNDING_OF_FRAMES if parts[0].spans else _ROUNDING
    return {"digest": digest.hexdigest(), "sums": sums, "tolerance": tolerance}


def are_alike(one: Fingerprint, other: Fingerprint) -> bool:
    return one["digest"] == other["digest"] and np.allclose(
        one["sums"], other["sums"], rtol=0, atol=one["tolerance"]
    )


def _arrays(data: Dataset) -> list[NDArray[Any] | None]:
    """Of windows, or of rows too many to hold, only some, at even steps."""
    features = data.features
    if isinstance(features, SparseRows):
        inputs: list[Any] = [features.starts, features.columns, features.values]
    elif data.spans or data.mapped:
        inputs = [data.matrix(data.samples[:: features.size // _SAMPLED_FLOATS + 1])]
    else:
        inputs = [data.matrix()]
    groups = data.spans.groups if data.spans else data.groups
    return [*inputs, data.targets, data.samples, groups, data.sample_weights]


def _sums(array: NDArray[Any]) -> list[float]:
    random = np.random.RandomState(0)  # unlike a Generator's, its stream is promised to stay
    weights, sums, squares = random.standard_normal((_SUMS, _PIECE)), np.zeros(_SUMS), 1.0
    for piece in _pieces(array, "f8"):
        # BLAS would leave its threads spinning on the cores that are about to train.
        sums += np.einsum("sp,p", weights[:, : len(piece)], piece) * random.standard_normal(_SUMS)
        squares += np.einsum("p,p", piece, piece)
    return [*map(float, sums / np.sqrt(squares)), float(np.log(squares)) / 2]


def _pieces(array: NDArray[Any], dtype: str) -> Iterator[NDArray[Any]]:
    flat = array.reshape(-1)
    return (flat[first : first + _PIECE].astype(dtype) for first in range(0, len(flat), _PIECE))
