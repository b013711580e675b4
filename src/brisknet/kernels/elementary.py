"""The elementary functions on whole vectors: exp, log, tanh, sin and cos.

They are good to a few units in the last place. LLVM's own would call the C library for each lane.
"""

import math
from collections.abc import Callable, Sequence

from brisknet.kernels.values import BITS, FLOAT, Operand, Value

ROUNDER = 1.5 * 2**23  # adding it rounds a float to a whole number, left in the low bits
_LN2_HIGH = 355 / 512  # few enough bits that a product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_PARTS = (201 / 64, 127 / 2**17, math.pi - 201 / 64 - 127 / 2**17)  # the same, for half turns
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_ONE_BITS, _ROOT_HALF_BITS = 0x3F800000, 0x3F3504F3


class VectorArithmetic:
    """The `Arithmetic` that formulas are given in a CPU kernel."""

    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        return condition.choose(chosen, otherwise)

    def sqrt(self, value: Value) -> Value:
        return value.intrinsic("sqrt")

    def round(self, value: Value) -> Value:
        """Round a value below 2**22. LLVM's own would call the C library on plain SSE."""
        rounded: Value = value + ROUNDER - ROUNDER
        return rounded

    def exp(self, value: Value) -> Value:
        """Compute exp, which here is zero below -87.7 and infinite above 88.3."""
        power, excess = _split_exponential(value.at_least(-88).at_most(89))
        return power * (1 + excess)

    def tanh(self, value: Value) -> Value:
        """Compute tanh from exp(2x) - 1, without the cancellation that would spoil small x."""
        power, excess = _split_exponential(2 * value.at_least(-10).at_most(10))
        grown = power * excess + (power - 1)
        return grown / (grown + 2)

    def sin(self, value: Value) -> Value:
        """Compute a sine that is good to 3e-7 up to 10,000, and between -1 and 1 everywhere."""
        return _sine(value, 0)

    def cos(self, value: Value) -> Value:
        return _sine(value, 0.5)

    def log(self, value: Value) -> Value:
        """Compute the logarithm of a positive, normal number. Infinity and NaN give NaN."""
        # Split into 2**exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
        bits = value.reinterpret(BITS) + (_ONE_BITS - _ROOT_HALF_BITS)
        exponent = (bits >> _MANTISSA_BITS).convert(FLOAT) - _EXPONENT_BIAS
        mantissa = ((bits & (2**_MANTISSA_BITS - 1)) + _ROOT_HALF_BITS).reinterpret(FLOAT)
        ratio = (mantissa - 1) / (mantissa + 1)
        twice_atanh = ratio * _polynomial(ratio * ratio, [2 / odd for odd in (1, 3, 5, 7, 9)])
        logarithm: Value = exponent * math.log(2) + twice_atanh + value * 0
        return logarithm

    def row_max(self, value: Value) -> Value:
        raise TypeError("a formula that looks along a row cannot end a tile")

    row_sum = row_max


def across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine all the lanes pairwise, leaving the result in each of them."""
    lanes = vector.type.lanes
    for level in range(lanes.bit_length() - 1):
        vector = combine(vector, vector.shuffle(vector, [i ^ (1 << level) for i in range(lanes)]))
    return vector


def _split_exponential(value: Value) -> tuple[Value, Value]:
    """Split exp(value) into power * (1 + excess), the power being one of two."""
    rounded = value * (1 / math.log(2)) + ROUNDER
    exponent = rounded - ROUNDER
    rest = value - exponent * _LN2_HIGH - exponent * _LN2_LOW
    power = ((rounded.reinterpret(BITS) + _EXPONENT_BIAS) << _MANTISSA_BITS).reinterpret(FLOAT)
    # |rest| <= ln(2)/2, where Taylor's series to the seventh power is good to 2e-8.
    return power, rest * _polynomial(rest, [1 / math.factorial(order) for order in range(1, 8)])


def _sine(value: Value, half_turns_ahead: float) -> Value:
    rounded = value * (1 / math.pi) + half_turns_ahead + ROUNDER
    half_turns = rounded - ROUNDER - half_turns_ahead
    for part in _PI_PARTS:
        value = value - half_turns * part
    rest = value.at_least(-1.6).at_most(1.6)
    series = [(-1) ** term / math.factorial(2 * term + 1) for term in range(6)]
    sine = rest * _polynomial(rest * rest, series)
    flipped: Value = sine.reinterpret(BITS) ^ (rounded.reinterpret(BITS) << 31)  # in odd turns
    return flipped.reinterpret(FLOAT)


def _polynomial(value: Value, coefficients: Sequence[float]) -> Value:
    total = value * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * value + coefficient
    return total
