"""The samples that a network trains on, and the fingerprint by which a checkpoint knows them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from brisknet.data.features import Features, MappedRows, dense, require_finite_rows
from brisknet.data.scratch import in_pieces, joined
from brisknet.data.sparse import SparseRows

FEATURES, TARGETS, SAMPLE_WEIGHTS, OUTPUTS = "features", "targets", "sample_weights", "outputs"
_SAMPLED_FLOATS = 1 << 22
_PIECE, _SUMS = 1 << 13, 4
_ROUNDING, _ROUNDING_OF_FRAMES = 1e-5, 1e-3
"""The faint bands of a clean sound are little more than rounding."""


@dataclass(frozen=True, eq=False)
class Spans:
    """The run of windows that each sequence has among a data set's rows.

    The rows between one sequence's windows and the next's would cross an end, and are no samples.
    """

    starts: NDArray[np.int64]
    """The row of each sequence's first window."""
    counts: NDArray[np.int64]
    overlap: int
    """So many windows are left out before the latest part, as they would give its targets away."""
    groups: NDArray[np.intp] | None = None
    """A number for each sequence. Those that share one are held out together."""
    labels: NDArray[Any] | None = None
    """Each sequence's class number, if it has a single one."""
    in_time: bool = False
    """The latest part of every sequence is held out, and not some whole sequences."""

    def __len__(self) -> int:
        return len(self.starts)

    def owners(self, rows: NDArray[np.int64]) -> NDArray[np.intp]:
        """Find the sequence that each row belongs to."""
        return self.starts.searchsorted(rows, side="right") - 1

    def samples(self) -> NDArray[np.int64]:
        return joined(map(self._samples_among, in_pieces(int(self.starts[-1] + self.counts[-1]))))

    def bounds(self, samples: NDArray[np.int64]) -> NDArray[np.intp]:
        """Find where each sequence begins among sorted samples, and where the last ends."""
        return np.append(samples.searchsorted(self.starts), len(samples))

    def _samples_among(self, piece: slice) -> NDArray[np.int64]:
        rows = np.arange(piece.start, piece.stop)
        owners = self.owners(rows)
        return rows[rows - self.starts[owners] < self.counts[owners]]


@dataclass(frozen=True)
class Dataset:
    """Features, targets and weights, and the rows among them that are the samples.

    The samples are row numbers in order, so that a hold-out copies nothing.
    """

    features: Features
    targets: NDArray[Any]
    """float32 of (samples, outputs), or int32 class numbers of (samples,)."""
    sample_weights: NDArray[np.float32] | None
    samples: NDArray[np.int64]
    groups: NDArray[np.intp] | None = None
    """A number for every row. Rows that share one are held out together or not at all."""
    spans: Spans | None = None
    """Where each sequence lies, if the rows are windows of sequences."""

    @classmethod
    def whole(
        cls,
        features: Features,
        targets: NDArray[Any],
        sample_weights: NDArray[np.float32] | None = None,
    ) -> "Dataset":
        """Make a dataset in which every row is a sample."""
        if not MappedRows.if_large(features):
            return cls(features, targets, sample_weights, np.arange(len(features), dtype=np.int64))
        samples = joined(np.arange(each.start, each.stop) for each in in_pieces(len(features)))
        return cls(features, targets, sample_weights, samples)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.features, SparseRows)

    @property
    def mapped(self) -> MappedRows | None:
        """The mapped file behind the features, if they are too large to hold."""
        return MappedRows.if_large(self.features)

    def matrix(self, rows: Any = slice(None)) -> NDArray[np.float32]:
        """Give the features of some rows, or of all, as an ordinary array."""
        return dense(self.features[rows])

    def require_finite(self, name: str = "X") -> None:
        require_finite_rows(self.features, name)

    def select(self, samples: NDArray[np.int64]) -> "Dataset":
        return replace(self, samples=samples)

    def in_order_of_content(self) -> "Dataset":
        """Sort the rows by their bytes, so that the order in which they came does not matter.

        Every row must be a sample.
        """
        self.require_finite()  # while a row has the number that the user knows it by
        keys = [(self._content(row), self.targets[row].tobytes()) for row in range(len(self))]
        order = np.array(sorted(range(len(self)), key=keys.__getitem__))
        weights, groups = (
            None if each is None else each[order] for each in (self.sample_weights, self.groups)
        )
        return Dataset(self.features[order], self.targets[order], weights, self.samples, groups)

    def _content(self, row: int) -> bytes:
        features = self.features
        if not isinstance(features, SparseRows):
            return self.matrix([row]).tobytes()
        own = slice(features.starts[row], features.starts[row + 1])
        return features.columns[own].tobytes() + features.values[own].tobytes()

    def joined_with(self, other: "Dataset") -> tuple["Dataset", "Dataset"]:
        """Give the two datasets again, as selections from one copy of both."""
        parts, weights = (self, other), None
        if any(each.sample_weights is not None for each in parts):
            weights = np.concatenate([each._weights_or_ones() for each in parts])
        features = np.concatenate([self.matrix(), other.matrix()])
        targets = np.concatenate([self.targets, other.targets])
        both = Dataset(features, targets, weights, self.samples)
        return both, both.select(other.samples + len(self.features))

    def chosen_weights(self) -> NDArray[np.float32] | None:
        return None if self.sample_weights is None else self.sample_weights[self.samples]

    def total_weight(self) -> float:
        weights = self.chosen_weights()
        return len(self) if weights is None else float(weights.sum(dtype=np.float64))

    def dense_targets(self, outputs: int) -> NDArray[np.float32]:
        """Give the targets of every row, with class numbers as one-hot rows."""
        if self.targets.ndim == 2:
            return self.targets
        return np.asarray(self.targets[:, None] == np.arange(outputs), np.float32)

    def _weights_or_ones(self) -> NDArray[np.float32]:
        if self.sample_weights is None:
            return np.ones(len(self.features), np.float32)
        return self.sample_weights

    def arrays(self) -> dict[str, Any]:
        """Give the arrays by the names that a step's buffers have."""
        arrays: dict[str, Any] = {FEATURES: self.features, TARGETS: self.targets}
        if self.sample_weights is not None:
            arrays[SAMPLE_WEIGHTS] = self.sample_weights.reshape(-1, 1)
        return arrays


class Fingerprint(TypedDict):
    """What a checkpoint knows its data by. Stored ones hold these, so the recipe cannot change.

    Encoding rounds differently on another processor, log-mel frames above all. So whole numbers
    have a digest, and floats have a few randomly weighted sums, which need only be near.
    """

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


def exact_fingerprint(digest: str) -> Fingerprint:
    """Give the fingerprint of data that is only read and not computed, and so has no rounding."""
    return {"digest": digest, "sums": [], "tolerance": 0.0}


def are_alike(one: Fingerprint, other: Fingerprint) -> bool:
    """Tell whether two fingerprints are of the same data, but for rounding."""
    return one["digest"] == other["digest"] and np.allclose(
        one["sums"], other["sums"], rtol=0, atol=one["tolerance"]
    )


def _arrays(data: Dataset) -> list[NDArray[Any] | None]:
    """List the arrays to fingerprint. Of windows, or of rows too many to hold, only some count."""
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
