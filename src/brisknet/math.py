"""The functions that an activation or a loss of your own is written with.

They take NumPy arrays and numbers too, so you can try your function before you train with it.
Python's operators all work: `+ - * / **`, `abs`, comparisons, and `& | ~` on comparisons.
"""

from typing import Any

__all__ = [
    "abs",
    "clip",
    "cos",
    "erf",
    "exp",
    "log",
    "log1p",
    "max",
    "maximum",
    "mean",
    "minimum",
    "relu",
    "round",
    "sigmoid",
    "sign",
    "sin",
    "softplus",
    "sqrt",
    "square",
    "stop_gradient",
    "sum",
    "tanh",
    "where",
]


def apply(name: str, *operands: Any) -> Any:
    from brisknet import expressions  # it needs NumPy, which the command's help does without

    return expressions.apply(name, *operands)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Take `chosen` where the condition holds, and `otherwise` elsewhere.

    Both are computed everywhere, so both must have a finite derivative everywhere.
    """
    return apply("where", condition, chosen, otherwise)


def abs(x: Any) -> Any:
    """Take the absolute value."""
    return apply("abs", x)


def sign(x: Any) -> Any:
    """Give -1, 0 or 1."""
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def maximum(a: Any, b: Any) -> Any:
    """Take the greater of two values. Of equal ones, the first takes the gradient."""
    return where(a < b, b, a)


def minimum(a: Any, b: Any) -> Any:
    """Take the lesser of two values. Of equal ones, the first takes the gradient."""
    return where(a > b, b, a)


def clip(x: Any, low: Any = None, high: Any = None) -> Any:
    """Keep a value between two bounds, of which either may be None."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def square(x: Any) -> Any:
    """Multiply a value by itself."""
    return apply("square", x)


def sqrt(x: Any) -> Any:
    """Take the square root."""
    return apply("sqrt", x)


def exp(x: Any) -> Any:
    """Raise e to a power."""
    return apply("exp", x)


def log(x: Any) -> Any:
    """Take the natural logarithm of a positive value."""
    return apply("log", x)


def log1p(x: Any) -> Any:
    """Take the logarithm of 1 + x, to full precision also where x is small."""
    small = clip(x, -0.01, 0.01)
    return where(
        abs(x) < 0.01, small * (1 - small * (1 / 2 - small * (1 / 3 - small / 4))), log(1 + x)
    )


def sin(x: Any) -> Any:
    """Take the sine of an angle in radians."""
    return apply("sin", x)


def cos(x: Any) -> Any:
    """Take the cosine of an angle in radians."""
    return apply("cos", x)


def tanh(x: Any) -> Any:
    """Take the hyperbolic tangent."""
    return apply("tanh", x)


def erf(x: Any) -> Any:
    """Take the error function, to within 2e-7."""
    return apply("erf", x)


def sigmoid(x: Any) -> Any:
    """Take the logistic function, 1 / (1 + exp(-x))."""
    return apply("logistic", x)


def relu(x: Any) -> Any:
    """Make negative values zero."""
    return apply("relu", x)


def softplus(x: Any) -> Any:
    """Take log(1 + exp(x)), without overflow."""
    return where(x < 0, 0.0, x) + log1p(exp(where(x < 0, x, -x)))


def round(x: Any) -> Any:
    """Round a value below 4 million to a whole number. Its gradient is zero."""
    return apply("round", x)


def stop_gradient(x: Any) -> Any:
    """Give the same value, through which no gradient goes back."""
    return apply("stop_gradient", x)


def sum(x: Any) -> Any:
    """Add up each row's values: all the outputs of a sample, or all the units of a layer."""
    return apply("row_sum", x)


def mean(x: Any) -> Any:
    """Average each row's values."""
    return sum(x) / sum(apply("spread", 1.0, stop_gradient(x)))


def max(x: Any) -> Any:
    """Take the greatest of each row's values."""
    return apply("row_max", x)
