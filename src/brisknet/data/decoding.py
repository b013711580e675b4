"""How targets become what a network is trained on, and how its outputs become predictions.

There is a `Decoding` for each task: `Classes`, `MultiLabel` and `Regression`. It is learnt at fit
and saved with the model. The weights of samples and of classes are checked here too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.config.shared import ClassWeight
from brisknet.data.arrays import as_float32, mean_and_scale, require_finite
from brisknet.data.cells import bare
from brisknet.data.column_source import Source
from brisknet.data.dataset import Dataset
from brisknet.data.table import distinct
from brisknet.data.wild_targets import plausible_range
from brisknet.errors import BrisknetError
from brisknet.expressions import Expression, Tensor

Reals: TypeAlias = NDArray[np.floating[Any]]
_OUT_OF_REACH = 100
"""Targets whose mean is so many standard deviations above zero need no floor."""
_POSITIVE_WORDS = {"1", "1.0", "+1", "true", "t", "yes", "y", "positive", "pos"}
_RARE = 0.4


@dataclass(frozen=True)
class Decision:
    """The one of two classes that is to be found, and when to predict it."""

    positive: int
    """The number of that class."""
    threshold: float | None = None
    """It is predicted where its probability is above this. None stands for the likelier class."""
    costs: tuple[float, ...] = ()
    """What it costs to get a row of each class wrong, if the threshold was chosen by that."""


@dataclass(frozen=True)
class OwnLoss:
    """What a regression was trained to lower, if not squared error. Its scores include it."""

    name: str
    formula: Expression
    """Of (predictions, targets) in their own units."""
    guesses: tuple[float, ...]
    """For each target, the constant that suited training's rows best."""


@dataclass(frozen=True, eq=False)
class Classes:
    """Classification, with one class for each sample.

    Two classes may share one output, which stands for the second.
    """

    labels: NDArray[Any]
    """The classes, sorted."""
    width: int
    names: tuple[str, ...] = ()
    """The names of the columns that held the targets, if any. Every decoding has them."""
    decision: Decision | None = None

    def numbers(self, labels: NDArray[Any]) -> NDArray[np.int32]:
        """Give each label's place among the known ones, or -1."""
        known = {label: place for place, label in enumerate(self.labels.tolist())}
        if labels.dtype == object:  # NumPy would sort a string for each row
            found, codes = distinct(labels.ravel().tolist())
        else:
            unique, codes = np.unique(self.worded(labels), return_inverse=True)
            found = unique.tolist()
        places = np.array([known.get(label, -1) for label in found], np.int32)
        return places[codes].reshape(labels.shape)

    def plain_labels(self) -> list[str | int | float]:
        """Give the classes as values that JSON can hold."""
        return [it if isinstance(it, str | int | float) else str(it) for it in self.labels.tolist()]

    def worded(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Spell booleans as the classes are: a file's true and false are text, unlike pandas's."""
        if labels.dtype.kind != "b" or self.labels.dtype.kind not in "OU":
            return labels
        words = {str(each).lower(): str(each) for each in self.labels.tolist()}
        return np.where(labels, words.get("true", "True"), words.get("false", "False"))

    def respellings(self, labels: NDArray[Any]) -> dict[str, str]:
        """Map each unknown label to the one class from which it differs only in spelling."""
        alike: dict[str, list[str]] = {}
        for known in self.labels.tolist():
            alike.setdefault(bare(str(known)), []).append(known)
        unknown = sorted(set(labels.tolist()) - set(self.labels.tolist()))
        matches = {label: alike.get(bare(label), []) for label in unknown}
        return {label: own[0] for label, own in matches.items() if len(own) == 1}

    def encode(self, labels: NDArray[Any]) -> NDArray[Any]:
        if labels.ndim != 1:
            raise BrisknetError(f"y must have one label for each row, not the shape {labels.shape}")
        numbers = self.numbers(labels)
        if (numbers < 0).any():
            unknown = np.unique(labels[numbers < 0])
            raise BrisknetError(
                f"The labels {unknown} are not among the classes {self.labels}. A model's classes "
                "are those of the y that it is fitted to, or those listed in its first partial_fit."
            )
        return numbers if self.width == len(self.labels) else as_float32(numbers[:, None])

    def decode(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        return self.labels[self.winners(outputs)]

    def probabilities(self, outputs: Reals) -> Reals:
        """Give each class's probability, from outputs that need not sum to one."""
        shares = outputs.clip(0, 1)
        if self.width < len(self.labels):
            return np.hstack([1 - shares, shares])
        shares[~shares.any(axis=1)] = 1
        shares /= shares.sum(axis=1, keepdims=True)
        return shares

    def score(self, outputs: NDArray[np.float32], targets: NDArray[Any], weights: Any) -> float:
        return float(np.average(self.winners(outputs) == targets.ravel(), weights=weights))

    def winners(self, outputs: NDArray[np.float32]) -> NDArray[np.intp]:
        """Give the number of each row's predicted class."""
        if self.width < len(self.labels):
            return self.is_second(outputs[:, 0]).astype(np.intp)  # type: ignore[no-any-return]
        winners: NDArray[np.intp] = outputs.argmax(axis=1)
        return winners

    @property
    def threshold(self) -> float | None:
        return self.decision.threshold if self.decision else None

    def is_second(self, shared_output: Tensor) -> Tensor:
        """Compute or trace whether the second of two classes is predicted."""
        if (decision := self.decision) is None or decision.threshold is None:
            return shared_output > 0.5
        if decision.positive:
            return shared_output > decision.threshold
        return 1 - shared_output <= decision.threshold

    def positive(self, sizes: NDArray[Any]) -> int:
        """Choose the class of two that is to be found: one such as yes, a rare one, or the second.

        `sizes` count their rows.
        """
        if self.decision:
            return self.decision.positive
        is_named = str(self.labels.tolist()[1]).casefold() in _POSITIVE_WORDS
        return int(is_named or sizes[0] >= _RARE * sizes.sum())


@dataclass(frozen=True)
class MultiLabel:
    """Classification with any number of labels for each sample, and an output for each label."""

    width: int
    names: tuple[str, ...] = ()

    def encode(self, flags: NDArray[Any]) -> NDArray[np.float32]:
        if flags.shape[1:] != (self.width,) or not np.isin(flags, (0, 1)).all():
            raise BrisknetError(f"y must be {self.width} columns of 0 and 1, one for each label")
        return as_float32(flags)

    def decode(self, outputs: NDArray[np.float32]) -> NDArray[np.int64]:
        return (outputs > 0.5).astype(np.int64)

    def probabilities(self, outputs: Reals) -> Reals:
        return outputs.clip(0, 1)

    def score(self, outputs: NDArray[np.float32], targets: NDArray[Any], weights: Any) -> float:
        return float(np.average((self.decode(outputs) == targets).all(axis=1), weights=weights))


@dataclass(frozen=True)
class Regression:
    """Real targets, each predicted as output * scale + mean.

    The mean and the scale are each one number for all the outputs, or one for each.
    """

    width: int
    mean: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 1.0
    names: tuple[str, ...] = ()
    non_negative: tuple[bool, ...] = ()
    """For each output, if for any, whether a prediction below zero is raised to zero."""
    sources: tuple[Source, ...] = ()
    """How the targets were written, if they were a table's columns."""
    shape: tuple[int, ...] = ()
    """The shape of a sample's targets, if they were an array whose shape predictions keep."""
    loss: OwnLoss | None = None

    @classmethod
    def standardising(cls, values: NDArray[Any], names: tuple[str, ...] = ()) -> "Regression":
        """Make the decoding under which these targets have a mean of 0 and a variance of 1."""
        columns = values.reshape(len(values), -1).T
        means, scales = zip(*map(mean_and_scale, columns))
        return cls(len(columns), means, scales, names)

    @classmethod
    def for_recipe(
        cls, values: NDArray[Any], names: tuple[str, ...] = (), are_rates: bool = False
    ) -> "Regression":
        """Scale the targets, unswayed by wild ones, and predict none negative where none is.

        Rates, whose predictions are exponentials, are only divided by their mean.
        """
        values = values.reshape(len(values), -1).astype(float)
        low, high = np.transpose([plausible_range(each) for each in values.T])
        usual = values[((values >= low) & (values <= high)).all(axis=1)]
        if are_rates:
            if usual.min() < 0:
                raise BrisknetError(f"this loss needs targets of at least 0, not {usual.min():g}")
            return cls(values.shape[1], 0.0, (1.0,) * values.shape[1], names).rescaled_for(usual)
        own = cls.standardising(usual, names)
        is_near_zero = np.array(own.mean) < _OUT_OF_REACH * np.array(own.scale)
        floors = (usual.min(axis=0) >= 0) & is_near_zero
        return replace(own, non_negative=tuple(floors.tolist()) if floors.any() else ())

    def rescaled_for(self, values: NDArray[np.float64]) -> "Regression":
        """Take the mean and the scale from other targets. Rates stay uncentred."""
        if self.mean == 0:
            return replace(self, scale=tuple(each or 1.0 for each in values.mean(axis=0).tolist()))
        own = self.standardising(values)
        return replace(self, mean=own.mean, scale=own.scale)

    def encode(self, values: NDArray[Any]) -> NDArray[np.float32]:
        values = values.reshape(len(values), -1)
        if values.shape[1] != self.width:
            raise BrisknetError(f"y has {values.shape[1]} columns, but the model has {self.width}")
        if self.rescales:
            values = (values.astype(np.float64) - self.mean) / self.scale
        return require_finite(as_float32(values), "y")

    def decode(self, outputs: Reals) -> Reals:
        values = outputs[:, 0] if self.width == 1 else outputs
        values = self.unscaled(values) if self.rescales else values
        if self.non_negative:
            return np.where((values < 0) & self.non_negative, 0, values)
        return values

    def unscaled(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Undo `encode`."""
        return values.astype(np.float64) * self.scale + self.mean

    def score(self, outputs: NDArray[np.float32], targets: NDArray[Any], weights: Any) -> float:
        return r_squared(outputs, targets, weights)

    @property
    def rescales(self) -> bool:
        return self.mean not in (0, (0,) * self.width) or self.scale not in (1, (1,) * self.width)


Decoding: TypeAlias = Classes | MultiLabel | Regression


def lenient_targets(decoding: Decoding, targets: NDArray[Any]) -> NDArray[Any]:
    """Encode targets for scoring. A class that the model lacks is -1, which is never predicted."""
    if not isinstance(decoding, Classes):
        return decoding.encode(targets)
    numbers = decoding.numbers(targets)
    return numbers if decoding.width == len(decoding.labels) else as_float32(numbers[:, None])


def worst_error(decoding: Decoding, outputs: NDArray[np.float32], data: Dataset) -> float:
    """Find the largest error of any sample that has weight. A regression's is in its own units."""
    errors = np.abs(outputs - data.dense_targets(decoding.width)[data.samples])
    if (weights := data.chosen_weights()) is not None:
        errors = errors[weights > 0]
    return float((errors * (decoding.scale if isinstance(decoding, Regression) else 1)).max())


def r_squared(predicted: NDArray[Any], actual: NDArray[Any], weights: Any = None) -> float:
    """Average R² over the outputs. One whose target is constant counts as 0."""
    actual = actual.astype(np.float64)
    error = np.average((actual - predicted) ** 2, axis=0, weights=weights)
    centre = np.average(actual, axis=0, weights=weights)
    spread = np.average((actual - centre) ** 2, axis=0, weights=weights)
    return float(np.mean(np.where(spread > 0, 1 - error / np.where(spread > 0, spread, 1), 0)))


def checked_weights(given: Any, rows: int) -> NDArray[np.float32]:
    """Check a weight for each row, or one for all."""
    given = np.asarray(given, np.float64)
    weights = as_float32(given if given.ndim else np.full(rows, given))
    if weights.shape != (rows,):
        raise BrisknetError(f"sample_weight has the shape {weights.shape}, expected {(rows,)}")
    if require_finite(weights, "sample_weight").min() < 0:
        raise BrisknetError("sample_weight must not be negative")
    if not weights.any():
        raise BrisknetError("Sample weights must contain at least one non-zero number.")
    return weights


def require_classes(decoding: Decoding) -> Classes:
    if not isinstance(decoding, Classes):
        raise BrisknetError("class_weight needs one class for each row: use sample_weight")
    return decoding


def weights_by_class(
    class_weight: ClassWeight,
    classes: Classes,
    numbers: NDArray[np.integer[Any]],
    weights: NDArray[np.float32] | None,
) -> NDArray[np.float64]:
    """Give each class its weight. `numbers` are the rows' classes, and `weights` their own weights.

    Balanced weights make all the classes that occur count alike, and keep the rows' total.
    """
    labels = classes.labels.tolist()
    if class_weight == "balanced":
        totals = np.bincount(numbers, weights, len(labels))
        occurring = np.count_nonzero(np.bincount(numbers))
        return np.asarray(totals.sum() / occurring / np.where(totals > 0, totals, 1))
    if not isinstance(class_weight, Mapping):
        raise BrisknetError(f"class_weight must be 'balanced' or a mapping, not {class_weight!r}")
    lacking = [each for each in labels if each not in class_weight]
    if lacking and (unknown := [each for each in class_weight if each not in labels]):
        raise BrisknetError(
            f"{unknown[0]!r} is not a class, and the class {lacking[0]!r} is not in class_weight"
        )
    return np.array([class_weight.get(each, 1) for each in labels], np.float64)
