"""Cases in the form that back ends read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

FEATURES, TARGETS, CASE_WEIGHTS, OUTPUTS = "features", "targets", "case_weights", "outputs"


@dataclass(frozen=True)
class Dataset:
    """C-ordered arrays and a selection of their rows, so that a hold-out copies nothing."""

    features: NDArray[np.float32]
    targets: NDArray[Any]
    """float32 of (cases, outputs), or int32 class numbers of (cases,)."""
    case_weights: NDArray[np.float32] | None
    cases: NDArray[np.int64]

    @classmethod
    def whole(
        cls,
        features: NDArray[np.float32],
        targets: NDArray[Any],
        case_weights: NDArray[np.float32] | None = None,
    ) -> "Dataset":
        return cls(features, targets, case_weights, np.arange(len(features), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.cases)

    def select(self, cases: NDArray[np.int64]) -> "Dataset":
        return replace(self, cases=cases)

    def joined_with(self, other: "Dataset") -> tuple["Dataset", "Dataset"]:
        """The two again, as selections from one copy of both."""
        parts, weights = (self, other), None
        if any(each.case_weights is not None for each in parts):
            weights = np.concatenate([each._weights_or_ones() for each in parts])
        features, targets = (
            np.concatenate([self.features, other.features]),
            np.concatenate([self.targets, other.targets]),
        )
        both = Dataset(features, targets, weights, self.cases)
        return both, both.select(other.cases + len(self.features))

    def chosen_weights(self) -> NDArray[np.float32] | None:
        return None if self.case_weights is None else self.case_weights[self.cases]

    def total_weight(self) -> float:
        weights = self.chosen_weights()
        return len(self) if weights is None else float(weights.sum(dtype=np.float64))

    def dense_targets(self, outputs: int) -> NDArray[np.float32]:
        """Of every row, with class numbers spelt out."""
        if self.targets.ndim == 2:
            return self.targets
        return np.asarray(self.targets[:, None] == np.arange(outputs), np.float32)

    def _weights_or_ones(self) -> NDArray[np.float32]:
        if self.case_weights is None:
            return np.ones(len(self.features), np.float32)
        return self.case_weights

    def arrays(self) -> dict[str, NDArray[Any]]:
        """By the names that steps use."""
        arrays = {FEATURES: self.features, TARGETS: self.targets}
        if self.case_weights is not None:
            arrays[CASE_WEIGHTS] = self.case_weights.reshape(-1, 1)
        return arrays
