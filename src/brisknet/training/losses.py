"""The losses that settings can name, and the output activation that goes with each."""

from collections.abc import Callable
from typing import Any, get_args

from brisknet import math as bm
from brisknet.activations import Function, with_function_traced
from brisknet.config.choices import (
    FOR_CLASSES,
    FOR_COUNTS,
    FOR_REGRESSION,
    LossName,
    OutputActivation,
)
from brisknet.config.settings import DescentSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.expressions import traced
from brisknet.model.formulas import LOSSES, Formula

_ALMOST_CERTAIN = 1e-7
"""Less than this is left to a wrong class only by rounding."""
_LEAST_TARGET = 1e-30


def _huber(predicted: Any, target: Any, settings: DescentSettings) -> Any:
    error, delta = abs(predicted - target), settings.huber_delta
    return bm.where(error <= delta, 0.5 * error**2, delta * (error - 0.5 * delta))


def _quantile(predicted: Any, target: Any, settings: DescentSettings) -> Any:
    return (target - predicted) * (settings.quantile - (target < predicted))


def _tweedie(predicted: Any, target: Any, settings: DescentSettings) -> Any:
    """Give half of the deviance, as for the loss poisson."""
    low, high, logarithm = 1 - settings.tweedie_power, 2 - settings.tweedie_power, bm.log(predicted)
    own = bm.exp(high * logarithm) / high - target * bm.exp(low * logarithm) / low
    return target**high / (low * high) + own


def _gamma(predicted: Any, target: Any, settings: DescentSettings) -> Any:
    """Give half of the deviance."""
    logarithm = bm.log(bm.maximum(target, _LEAST_TARGET)) - bm.log(predicted)
    return bm.exp(logarithm) - logarithm - 1


def _focal(predicted: Any, target: Any, settings: DescentSettings) -> Any:
    doubt = bm.maximum(1 - predicted, _ALMOST_CERTAIN)
    return -target * doubt**settings.focal_gamma * bm.log(predicted)


def _binary_focal(predicted: Any, target: Any, settings: DescentSettings) -> Any:
    return _focal(predicted, target, settings) + _focal(1 - predicted, 1 - target, settings)


_FORMULAS: dict[str, dict[str, Callable[[Any, Any, DescentSettings], Any]]] = {
    "absolute_error": {"identity": lambda predicted, target, settings: abs(predicted - target)},
    "huber": {"identity": _huber},
    "quantile": {"identity": _quantile},
    "tweedie": {"exp": _tweedie},
    "gamma": {"exp": _gamma},
    "focal": {"softmax": _focal, "logistic": _binary_focal},
}
"""The losses that are written as a user's would be, by name and then by output activation."""


def formula_of(settings: Any, activation: str) -> Formula:
    """Give the settings' loss, for outputs with this activation."""
    loss: Formula = with_function_traced("loss", settings.loss)
    if not (isinstance(loss, str) and loss in _FORMULAS):
        return loss
    function = _FORMULAS[loss][activation]
    return traced(lambda predicted, target: function(predicted, target, settings), 2)


def is_judged_by_loss(settings: Any, decoding: Decoding) -> bool:
    """Tell whether held-out rows rank a model by its loss, since R squared is for a mean."""
    loss = getattr(settings, "loss", None)
    return isinstance(decoding, Regression) and (callable(loss) or loss in _FORMULAS)


def check_targets(loss: object, data: Dataset) -> None:
    """Refuse targets that the loss has no value for."""
    if loss not in FOR_COUNTS:
        return
    least = min(data.targets[data.samples[each]].min() for each in in_pieces(len(data)))
    if loss == "gamma" and least <= 0:
        raise BrisknetError("the gamma loss needs targets above 0. For some of 0, use tweedie.")
    if least < 0:
        raise BrisknetError(f"the {str(loss).title()} loss needs targets of at least 0")


def loss_for(loss: LossName | None, decoding: Decoding) -> LossName:
    """Give the loss that was asked for, or else the task's usual one."""
    return loss or ("squared_error" if isinstance(decoding, Regression) else "log_loss")


def output_activation(loss: LossName | Function, decoding: Decoding, chosen: str = "auto") -> str:
    """Choose the output activation that suits the loss and the task, or check the user's."""
    regression = isinstance(decoding, Regression)
    if loss in (FOR_CLASSES if regression else FOR_REGRESSION):
        task = "regression" if regression else "classification"
        raise BrisknetError(f"the loss {loss!r} is not for {task}")
    if chosen == "auto":
        chosen = _usual_activation(loss, decoding)
    if isinstance(loss, str) and chosen not in (known := {**LOSSES, **_FORMULAS}[loss]):
        allowed = " or ".join(repr(each) for each in get_args(OutputActivation) if each in known)
        raise BrisknetError(
            f"the loss {loss!r} needs the output_activation {allowed}, not {chosen!r}"
        )
    if chosen == "softmax" and (
        isinstance(decoding, MultiLabel) or (regression and decoding.width == 1)
    ):
        raise BrisknetError("softmax makes the outputs sum to one, which these targets do not")
    return chosen


def default_activation(decoding: Decoding) -> str:
    """Give the output activation that goes with the task's usual loss."""
    return _usual_activation(loss_for(None, decoding), decoding)


def _usual_activation(loss: LossName | Function, decoding: Decoding) -> str:
    if loss in FOR_COUNTS:
        return "exp"
    if isinstance(decoding, Regression) and loss != "atanh_error":
        return "identity"
    exclusive = isinstance(decoding, Classes) and decoding.width == len(decoding.labels)
    return "softmax" if exclusive and (loss in FOR_CLASSES or callable(loss)) else "logistic"
