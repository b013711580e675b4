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

    def arrays(self) -> dict[str, NDArray[Any]]:
        """By the names that steps use."""
        arrays = {FEATURES: self.features, TARGETS: self.targets}
        if self.case_weights is not None:
            arrays[CASE_WEIGHTS] = self.case_weights.reshape(-1, 1)
        return arrays
