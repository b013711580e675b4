"""What a tabular model's members lower, and how their outputs are averaged and judged by it."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from brisknet import math as bm
from brisknet.activations import with_function_traced
from brisknet.config.choices import FOR_COUNTS
from brisknet.config.settings import TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, OwnLoss, Regression
from brisknet.data.primitives import subsample
from brisknet.errors import BrisknetError
from brisknet.expressions import NUMPY, SYMBOLIC, Expression, traced
from brisknet.model.formulas import ACTIVATIONS, Formula, loss_of
from brisknet.training.job import TrainingJob
from brisknet.training.losses import check_targets, formula_of, loss_for, output_activation

Floats = NDArray[np.float32]

_SCORES = {
    "poisson": ("poisson_deviance", 2),
    "tweedie": ("tweedie_deviance", 2),
    "gamma": ("gamma_deviance", 2),
    "absolute_error": ("mae", 1),
    "quantile": ("pinball_loss", 1),
}
"""The name under which each loss is reported, and its factor there."""
_SAMPLE, _GUESSES, _TINY = 5000, 41, 1e-30


def is_for_rates(loss: Any) -> bool:
    """Tell whether a loss takes only positive predictions, as a function with a logarithm does."""
    if not callable(loss):
        return loss in FOR_COUNTS
    formula = with_function_traced("loss", loss)
    with np.errstate(all="ignore"):
        return bool(np.isnan(formula(NUMPY, -np.ones((1, 1)), np.ones((1, 1)))).any())


def activation_for(settings: TabularSettings, decoding: Decoding) -> str:
    """Give the members' output activation, or refuse a loss that does not suit the task."""
    if not callable(loss := settings.loss):
        return output_activation(loss_for(loss, decoding), decoding)
    if not isinstance(decoding, Regression):
        raise BrisknetError(
            "a TabularClassifier calibrates its log-loss, so it takes no function as its loss. "
            "An MLPClassifier does."
        )
    return "exp" if is_for_rates(loss) else "identity"


@dataclass(frozen=True)
class Objective:
    """The members' loss, of their outputs and the encoded targets."""

    loss: Formula
    activation: str
    own: OwnLoss | None = None
    """The same in the targets' units, for a regression that is not judged by squared error."""

    @classmethod
    def of(cls, settings: TabularSettings, job: TrainingJob) -> Self:
        decoding, activation = job.decoding, activation_for(settings, job.decoding)
        check_targets(settings.loss, job.data)
        loss = formula_of(settings, activation) or loss_for(None, decoding)
        if not (callable(settings.loss) or settings.loss in _SCORES):
            return cls(loss, activation)
        assert isinstance(decoding, Regression)
        targets = job.data.targets[subsample(job.data.samples, _SAMPLE)]
        if callable(settings.loss):
            assert isinstance(loss, Expression)
            own = _with_guesses("loss", loss, decoding.unscaled(targets))
            return cls(_of_encoded(loss, decoding, targets, activation), activation, own)
        name, factor = _SCORES[settings.loss]
        formula = _POISSON if isinstance(loss, str) else loss
        scaled = traced(lambda *given: factor * formula(SYMBOLIC, *given), 2)
        return cls(loss, activation, _with_guesses(name, scaled, decoding.unscaled(targets)))

    @property
    def combination(self) -> Literal["mean", "logits"]:
        """A mean of probabilities is less sure than its members, and one of logits is not."""
        return "logits" if self.loss == "log_loss" else "mean"

    def for_a_student(self) -> "Objective":
        """Give the loss for targets that are another model's outputs, and best met exactly."""
        if not self.own:
            return self
        return replace(self, loss="poisson" if self.activation == "exp" else "squared_error")

    def terms(self, outputs: Floats) -> Floats:
        """Give what is averaged of a member's outputs."""
        if self.combination == "mean":
            return outputs
        logarithms = np.log(outputs.clip(_TINY))
        if self.activation == "softmax":
            return np.asarray(logarithms)
        return np.asarray(logarithms - np.log((1 - outputs).clip(np.finfo(np.float32).epsneg)))

    def outputs(self, mean: Floats) -> Floats:
        """Turn a mean of `terms` into the model's outputs."""
        if self.combination == "mean":
            return mean
        with np.errstate(over="ignore"):
            return np.asarray(ACTIVATIONS[self.activation](NUMPY, mean), np.float32)

    def row_losses(self, outputs: Floats, data: Dataset) -> NDArray[np.float64]:
        """Give each sample's loss, by which members are compared."""
        targets = one_hot(data, outputs.shape[1])
        if self.own:
            logits = np.log(outputs.clip(_TINY)) if self.activation == "exp" else outputs
            with np.errstate(all="ignore"):
                terms = loss_of(self.loss, self.activation)(NUMPY, logits.astype(float), targets)[0]
        else:
            terms = np.square(outputs - targets)
        return np.asarray(terms.sum(axis=1), float)


def one_hot(data: Dataset, outputs: int) -> Floats:
    """Give the samples' targets, with a column for each output."""
    targets = data.targets[data.samples]
    return targets if targets.ndim == 2 else np.asarray(targets[:, None] == np.arange(outputs), "f")


def _poisson(predicted: Any, target: Any) -> Any:
    return target * (bm.log(bm.maximum(target, _TINY)) - bm.log(predicted)) + predicted - target


_POISSON = traced(_poisson, 2)


def _with_guesses(name: str, formula: Expression, values: NDArray[np.float64]) -> OwnLoss:
    """Find the best constant for each target, among its mean and some of its quantiles."""
    tried = np.vstack(
        [values.mean(axis=0), np.quantile(values, np.linspace(0, 1, _GUESSES), axis=0)]
    )
    with np.errstate(all="ignore"):
        terms = (formula(NUMPY, np.broadcast_to(each, values.shape), values) for each in tried)
        losses = np.array([np.broadcast_to(each, values.shape).mean(axis=0) for each in terms])
    if not np.isfinite(losses).any(axis=0).all():
        raise BrisknetError("the loss is not finite for some of the targets, whatever is predicted")
    best = np.where(np.isfinite(losses), losses, np.inf).argmin(axis=0)
    return OwnLoss(name, formula, tuple(tried[best, np.arange(len(best))].tolist()))


def _of_encoded(
    loss: Expression, decoding: Regression, targets: Floats, activation: str
) -> Formula:
    """Let a user's function see the targets' own units, and scale it to a slope of about 1."""
    means, scales = np.unique(decoding.mean), np.unique(decoding.scale)
    if len(means) > 1 or len(scales) > 1:
        raise BrisknetError("a function as the loss takes one target. Fit a model to each.")
    mean, scale = float(means[0]), float(scales[0])

    def own(predicted: Any, target: Any) -> Any:
        return loss(SYMBOLIC, predicted * scale + mean, target * scale + mean)

    formula, start = traced(own, 2), np.full(targets.shape, float(activation == "exp"))
    with np.errstate(all="ignore"):
        slope = np.abs(formula(NUMPY, start + 0.1, targets) - formula(NUMPY, start, targets)).mean()
    size = 2.0 ** round(np.log2(10 * slope)) if 0 < slope < np.inf else 1.0
    return traced(lambda *given: own(*given) / size, 2)
