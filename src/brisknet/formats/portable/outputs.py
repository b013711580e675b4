"""From the members' mean outputs to what the caller of an exported model gets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.decoding import Classes, MultiLabel, Regression
from brisknet.formats.portable.blocks import Store, constant
from brisknet.formats.portable.tracing import TRACING, between
from brisknet.model.arithmetic import Tensor

THRESHOLD = 0.5
"""Above it a flag is on, and an output that two classes share stands for the second."""


def shares_one_output(decoding: Classes) -> bool:
    return decoding.width < len(decoding.labels)


def probabilities(decoding: Classes | MultiLabel, outputs: Tensor) -> Tensor:
    """One for each output."""
    shares = between(0, outputs, 1)
    if isinstance(decoding, MultiLabel) or shares_one_output(decoding):
        return shares
    shares = TRACING.where(TRACING.equal(TRACING.row_sum(shares), 0), 1, shares)
    return shares / TRACING.row_sum(shares)


def quantities(decoding: Regression, outputs: Tensor, store: Store) -> Tensor:
    if not decoding.rescales:
        return outputs
    return outputs * constant(decoding.scale, store) + constant(decoding.mean, store)


def plain_labels(decoding: Classes) -> NDArray[Any]:
    """As bool, int64 or float64, or else as Python's strings."""
    labels = decoding.labels
    if labels.dtype.kind in "iu" and int(labels.max()) < 2**63:
        return labels.astype(np.int64)
    if labels.dtype.kind in "bf":
        return labels.astype(bool if labels.dtype.kind == "b" else np.float64)
    return np.array([str(each) for each in labels], object)
