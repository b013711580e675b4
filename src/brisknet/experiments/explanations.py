"""What each column of a table adds to a model's predictions: its Shapley values, by sampling.

A path leads from a typical row to the row that is explained, by changing one column at a time in a
random order. A column is credited with the change in the prediction at its step, averaged over some
paths. So the contributions add up exactly, and those of an additive model are the true ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.decoding import Classes, Regression
from brisknet.data.features import Features, dense
from brisknet.data.scratch import in_pieces
from brisknet.data.typical import MOST_EXPLAINED, inputs_by_column, shuffled_quantiles
from brisknet.errors import BrisknetError
from brisknet.model.model import Model

Floats = NDArray[np.float64]

_PATHS = 16
_FLOATS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Explanation:
    """What each column adds to each prediction. NumPy takes it for its `contributions`.

    A row's contributions and the base add up to its prediction: a quantity in its own units, or a
    probability. Of two classes that is the second's. With several targets or more classes, both
    have a last axis for those.
    """

    contributions: Floats
    """A row for each row of X, and a column for each of its columns."""
    base: float | Floats
    """The mean prediction for typical rows."""
    columns: list[str]
    """The columns' names, or their numbers if they had none."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.contributions, dtype, copy=copy)


def explained_columns(model: Model) -> dict[int, NDArray[np.intp]]:
    """Give the inputs of each column that a model uses, or say why it cannot be explained."""
    if (columns := inputs_by_column(model.encoding)) is None:
        raise BrisknetError(
            "explanations are by column, and the model does not take a table's rows as columns"
        )
    if model.encoding.width > MOST_EXPLAINED:
        raise BrisknetError(
            f"the model has {model.encoding.width:,} inputs, and explanations take "
            f"{MOST_EXPLAINED:,} at most"
        )
    return columns


class Explainer:
    """Explains a model's predictions, from its typical rows or from those that are given."""

    def __init__(
        self, predictor: Predictor, hardware: Hardware, typical: NDArray[np.float32] | None = None
    ) -> None:
        self.predictor, self.hardware, model = predictor, hardware, predictor.model
        self.columns = explained_columns(model)
        if (typical := model.typical if typical is None else typical) is None:
            raise BrisknetError(
                "The model has no typical rows to start an explanation from. A tabular model gets "
                "them when it is next trained, and the command `brisknet explain` needs none."
            )
        self._typical, count = typical, len(self.columns)
        random, owners = np.random.default_rng(0), np.empty(model.encoding.width, np.intp)
        for number, inputs in enumerate(self.columns.values()):
            owners[inputs] = number
        turns = np.array([random.permutation(count) for _ in range(_PATHS // 2)])
        self._turns = np.vstack([turns, count - 1 - turns])  # each start, in both directions
        self._is_changed = self._turns[:, None, owners] < np.arange(1, count)[:, None]
        starts = shuffled_quantiles(typical, self.columns.values(), _PATHS // 2, random)
        self._starts = np.tile(starts, (2, 1))
        self._at_starts = self.predictions(self._starts)

    @property
    def names(self) -> list[str]:
        encoding = self.predictor.model.encoding
        return list(encoding.names or map(str, range(encoding.columns)))

    @property
    def multiply_adds(self) -> int:
        """The work of explaining one row."""
        members = self.predictor.model.members
        return _PATHS * len(self.columns) * sum(each.topology.multiply_adds() for each in members)

    def predictions(self, features: Features) -> Floats:
        """Give the numbers that are explained, by row and output."""
        decoding = self.predictor.model.decoding
        outputs = self.predictor.outputs(features, self.hardware).astype(float)
        if isinstance(decoding, Regression):
            return np.reshape(decoding.decode(outputs), (len(outputs), decoding.width))
        return np.asarray(decoding.probabilities(outputs)[:, -decoding.width :])

    def contributions(self, features: Features) -> Floats:
        """Give them by row, used column and output. Over the typical rows their mean is zero."""
        return np.asarray(self._along_paths(features) - self._of_typical.mean(axis=0))

    def explanation(self, features: Features) -> Explanation:
        own, base = self.contributions(features), self.base
        every = np.zeros((len(own), len(self.names), len(base)))
        every[:, list(self.columns)] = own
        if len(base) == 1:
            return Explanation(every[..., 0], float(base[0]), self.names)
        return Explanation(every, base, self.names)

    @cached_property
    def base(self) -> Floats:
        return np.asarray(self.predictions(self._typical).mean(axis=0))

    @cached_property
    def importances(self) -> Floats:
        """Each column's share of the contributions to the typical rows."""
        every = np.zeros(len(self.names))
        every[list(self.columns)] = self.shares(self._of_typical - self._of_typical.mean(axis=0))
        return every

    def shares(self, contributions: Floats) -> Floats:
        """Give each used column's share of some contributions' size. Targets count alike."""
        sizes = np.abs(contributions).mean(axis=0)
        if not isinstance(self.predictor.model.decoding, Classes):
            sizes = sizes / sizes.sum(axis=0).clip(1e-300)
        return np.asarray(sizes.sum(axis=1) / max(sizes.sum(), 1e-300))

    @cached_property
    def _of_typical(self) -> Floats:
        return self._along_paths(self._typical)

    def _along_paths(self, features: Features) -> Floats:
        count, outputs = len(self.columns), self._at_starts.shape[1]
        result = np.empty((len(features), count, outputs))
        row_floats = _PATHS * count * max(features.shape[1], outputs)
        for piece in in_pieces(len(features), max(1, _FLOATS_AT_ONCE // row_floats)):
            rows = dense(features[piece])
            values = np.empty((len(rows), _PATHS, count + 1, outputs))
            values[:, :, 0], values[:, :, -1] = self._at_starts, self.predictions(rows)[:, None]
            if count > 1:
                between = np.where(self._is_changed, rows[:, None, None], self._starts[:, None])
                at_steps = self.predictions(between.reshape(-1, rows.shape[1]))
                values[:, :, 1:-1] = at_steps.reshape(len(rows), _PATHS, count - 1, outputs)
            changes = np.diff(values, axis=2)[:, np.arange(_PATHS)[:, None], self._turns]
            result[piece] = changes.mean(axis=1)
        return result
