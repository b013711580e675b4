"""The rows that no trial of a sweep trains on, and that all are scored on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding
from brisknet.errors import BrisknetError
from brisknet.training.holdout import hold_out


@dataclass(frozen=True)
class HoldOut:
    """A share of the rows, chosen by a seed.

    Its rows follow from the targets and groups alone, so models of any encoding share them.
    """

    share: float
    seed: int

    def split(self, data: Dataset, decoding: Decoding) -> tuple[Dataset, Dataset]:
        """Give the rows to train on, and those that are held out."""
        try:
            return hold_out(data, self.share, self.seed, isinstance(decoding, Classes))
        except BrisknetError as error:
            few, remedy = "rows", "raise --hold-out"
            if data.groups is not None:
                few, remedy = "groups", "choose another --group"
            raise BrisknetError(
                f"there are too few {few} to hold some out for scoring: {remedy}, or give --test"
            ) from error

    def disguise(
        self, targets: NDArray[Any], groups: NDArray[np.intp] | None, decoding: Decoding
    ) -> NDArray[Any]:
        """Hide the held-out targets.

        The held-out rows borrow other rows' targets at random. An encoding picks words and sparse
        columns by the targets, and the true ones would flatter the scores.
        """
        data = replace(Dataset.whole(targets, targets), groups=groups)
        training, held = self.split(data, decoding)
        disguised = targets.copy()
        disguised[held.samples] = targets[
            np.random.default_rng(0).choice(training.samples, len(held))
        ]
        return disguised


def copy_of(data: Dataset) -> Dataset:
    """Copy the selected rows, so that the others can be neither seen nor paid for."""
    if data.spans or data.mapped:  # a copy could be too large
        return data
    rows = data.samples
    whole = Dataset.whole(data.features[rows], data.targets[rows], data.chosen_weights())
    return replace(whole, groups=None if data.groups is None else data.groups[rows])
