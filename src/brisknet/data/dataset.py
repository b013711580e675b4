"""Samples in the form that back ends read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.features import Features, dense, require_finite_rows
from brisknet.data.mapped import MappedRows
from brisknet.data.scratch import in_pieces, joined
from brisknet.data.sparse import SparseRows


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


FEATURES, TARGETS, SAMPLE_WEIGHTS, OUTPUTS = "features", "targets", "sample_weights", "outputs"


@dataclass(frozen=True)
class Dataset:
    """Arrays and a selection of their rows, in order, so that a hold-out copies nothing."""

    features: Features
    targets: NDArray[Any]
    """float32 of (samples, outputs), or int32 class numbers of (samples,)."""
    sample_weights: NDArray[np.float32] | None
    samples: NDArray[np.int64]
    groups: NDArray[np.intp] | None = None
    """A number for every row. Rows that share one are held out together or not at all."""
    spans: Spans | None = None
    """If the rows are windows of sequences."""

    @classmethod
    def whole(
        cls,
        features: Features,
        targets: NDArray[Any],
        sample_weights: NDArray[np.float32] | None = None,
    ) -> "Dataset":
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
        """If the features are too large to hold."""
        return MappedRows.if_large(self.features)

    def matrix(self, rows: Any = slice(None)) -> NDArray[np.float32]:
        """Some features, or all, as an ordinary array."""
        return dense(self.features[rows])

    def require_finite(self, name: str = "X") -> None:
        require_finite_rows(self.features, name)

    def select(self, samples: NDArray[np.int64]) -> "Dataset":
        return replace(self, samples=samples)

    def in_order_of_content(self) -> "Dataset":
        """Of a whole one."""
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
        """The two again, as selections from one copy of both."""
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
        """Of every row, with class numbers spelt out."""
        if self.targets.ndim == 2:
            return self.targets
        return np.asarray(self.targets[:, None] == np.arange(outputs), np.float32)

    def _weights_or_ones(self) -> NDArray[np.float32]:
        if self.sample_weights is None:
            return np.ones(len(self.features), np.float32)
        return self.sample_weights

    def arrays(self) -> dict[str, Any]:
        """By the names that steps use."""
        arrays: dict[str, Any] = {FEATURES: self.features, TARGETS: self.targets}
        if self.sample_weights is not None:
            arrays[SAMPLE_WEIGHTS] = self.sample_weights.reshape(-1, 1)
        return arrays
