"""The rows that a model is scored on, and that it must not have learnt from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding
from brisknet.errors import BrisknetError
from brisknet.training.holdout import hold_out

_LEAST_SHARE, _MOST_SHARE, _LATEST_PART = 0.1, 0.25, 0.15
_ENOUGH, _PLENTY = 250, 3000
"""The share of a small set rises to hold out `_ENOUGH`, and that of a large one falls."""


@dataclass(frozen=True)
class HoldOut:
    """A share of the rows, chosen by a seed that is not the model's.

    Its rows follow from the targets and groups alone, so all models of the same data share them.
    """

    share: float | None = None
    """None is the share that suits the number of rows."""
    seed: int = 0

    def split(self, data: Dataset, decoding: Decoding) -> tuple[Dataset, Dataset]:
        """Give the rows to train on, and those that are held out."""
        classifies, share = isinstance(decoding, Classes), self.share or _share_of(data)
        try:
            if classifies and _is_one_sequence(data):
                return _latest_of_each_class(data, share)
            return hold_out(data, share, self.seed, classifies)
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
        """Hide the held-out targets, if any can be held out.

        The held-out rows borrow other rows' targets at random. An encoding picks words and sparse
        columns by the targets, and the true ones would flatter the scores.
        """
        data = replace(Dataset.whole(targets, targets), groups=groups)
        try:
            training, held = self.split(data, decoding)
        except BrisknetError:
            return targets
        disguised = targets.copy()
        disguised[held.samples] = targets[
            np.random.default_rng(0).choice(training.samples, len(held))
        ]
        return disguised


def _share_of(data: Dataset) -> float:
    """Choose the share. Windows overlap, so it is their sequences that count."""
    if data.spans and data.spans.in_time:
        return _LATEST_PART
    count = len(data.spans) if data.spans and data.spans.labels is not None else len(data)
    share = min(max(_ENOUGH / count, _LEAST_SHARE), _MOST_SHARE)
    return share if data.spans or data.groups is not None else min(share, _PLENTY / count)


def _is_one_sequence(data: Dataset) -> bool:
    return bool(data.spans and len(data.spans) == 1 and not data.mapped)


def _latest_of_each_class(data: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """Hold out each class's last windows, since a recording may go through its classes in turn."""
    assert data.spans
    labels, is_held = data.targets[data.samples].ravel(), np.zeros(len(data), bool)
    for label in np.unique(labels):
        (own,) = np.nonzero(labels == label)
        is_held[own[len(own) - int(share * len(own)) :]] = True
    held, overlap = data.samples[is_held], data.spans.overlap
    nearby = held.searchsorted(data.samples + overlap, "right") - held.searchsorted(
        data.samples - overlap
    )
    if not len(held) or nearby.all():
        raise BrisknetError("the sequence is too short")
    return data.select(data.samples[nearby == 0]), data.select(held)


def copy_of(data: Dataset) -> Dataset:
    """Copy the selected rows, so that the others can be neither seen nor paid for."""
    if data.spans or data.mapped:  # a copy could be too large
        return data
    rows = data.samples
    whole = Dataset.whole(data.features[rows], data.targets[rows], data.chosen_weights())
    return replace(whole, groups=None if data.groups is None else data.groups[rows])
