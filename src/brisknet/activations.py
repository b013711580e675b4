"""The activations that layers and perceptrons know by name. A new one is one line here."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from brisknet import math as bm
from brisknet.allowed import Allowed

Function: TypeAlias = Callable[..., Any]
"""A user's activation or loss, written with `brisknet.math`, or the expression traced from it."""

FUNCTIONS: dict[str, Function] = {
    "identity": lambda x: x,
    "logistic": bm.sigmoid,
    "tanh": bm.tanh,
    "relu": bm.relu,
    "leaky_relu": lambda x: bm.where(x > 0, x, 0.01 * x),
    "elu": lambda x: bm.where(x > 0, x, bm.exp(bm.minimum(x, 0)) - 1),
    "gelu": lambda x: x * (0.5 + 0.5 * bm.erf(x * 0.5**0.5)),
    "silu": lambda x: x * bm.sigmoid(x),
    "softplus": bm.softplus,
}
_ARGUMENTS = {"activation": ["values"], "loss": ["predictions", "targets"]}
A_FUNCTION = Allowed("a function written with brisknet.math", callable)

if TYPE_CHECKING:
    ActivationName: TypeAlias = str
else:
    ActivationName = Literal[tuple(FUNCTIONS)]


def with_function_traced(name: str, value: Any) -> Any:
    """Give an argument's value, or its expression if it is a user's loss or activation."""
    if not (name in _ARGUMENTS and callable(value)):
        return value
    from brisknet.expressions import users_formula  # it needs NumPy, which is slow to import

    return users_formula(value, _ARGUMENTS[name], name)
