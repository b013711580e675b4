"""Losses. Each starts from the output layer's sums (logits), so saturation cannot give NaN."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from brisknet.model.activations import ACTIVATIONS, WITH_PRIME_OFFSET, Activation
from brisknet.model.arithmetic import Arithmetic, Tensor, clip

Loss: TypeAlias = Callable[[Arithmetic, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From sums and targets: each output's share of the loss, and the loss's slope at its sum."""


def _squared_error(
    activation: Activation, math: Arithmetic, sums: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    outputs = activation.forward(math, sums)
    error = outputs - targets
    return 0.5 * error * error, activation.backward(math, outputs, error)


def _atanh_error(
    activation: Activation, math: Arithmetic, sums: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Fahlman's: reported as squared error, but an output that is far off pulls much harder."""
    outputs = activation.forward(math, sums)
    error = clip(math, outputs - targets, 0.9999999)
    pull = math.log((1 + error) / (1 - error))
    return 0.5 * error * error, activation.backward(math, outputs, pull)


def _softmax_entropy(math: Arithmetic, sums: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    shifted = sums - math.row_max(sums)
    powers = math.exp(shifted)
    total = math.row_sum(powers)
    return targets * (math.log(total) - shifted), powers / total - targets


def _logistic_entropy(math: Arithmetic, sums: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    negative = sums < 0
    small = math.exp(math.where(negative, sums, -sums))
    loss = math.where(negative, 0, sums) - sums * targets + math.log(1 + small)
    return loss, math.where(negative, small, 1) / (1 + small) - targets


def _poisson_deviance(math: Arithmetic, sums: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    error = math.exp(sums) - targets
    log_targets = math.log(math.where(targets > 0, targets, 1))
    return targets * (log_targets - sums) + error, error


def _for_each(loss: Callable[..., tuple[Tensor, Tensor]], *activations: str) -> dict[str, Loss]:
    names = [*activations, *(WITH_PRIME_OFFSET.get(each, each) for each in activations)]
    return {name: partial(loss, ACTIVATIONS[name]) for name in names}


LOSSES: dict[str, dict[str, Loss]] = {
    "squared_error": _for_each(_squared_error, "identity", "logistic", "tanh", "exp", "softmax"),
    "atanh_error": _for_each(_atanh_error, "logistic"),
    "log_loss": {"softmax": _softmax_entropy, "logistic": _logistic_entropy},
    "poisson": {"exp": _poisson_deviance},
}
"""By the name of the loss, then of the output activation."""
