"""Numbers and text, spelt so that C and C++ read back exactly the same."""

import math
from typing import Literal, TypeAlias

import numpy as np

from brisknet.errors import BrisknetError

Real: TypeAlias = Literal["float", "double"]

LONGEST_STRING = 4095
"""In bytes. C99 promises no longer literal."""

# Two question marks may start a trigraph, and a star may open or close a comment. An octal escape
# ends after three digits, whereas a hexadecimal one would swallow the letters that follow it.
_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256), ord("*"))}
_ESCAPES |= {ord(each): f"\\{each}" for each in '"\\?'}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def real(value: float, kind: Real) -> str:
    if math.isnan(value):
        return "NAN"
    if math.isinf(value) or (kind == "float" and abs(value) > _LARGEST_FLOAT):
        return "INFINITY" if value > 0 else "-INFINITY"
    if kind == "double":
        return repr(float(value))
    digits = f"{np.float32(value):.9g}"
    return f"{digits}.0f" if digits.lstrip("-").isdigit() else f"{digits}f"


def integer(value: int) -> str:
    """The lowest has no literal, since the minus is an operator."""
    return f"({value + 1}LL - 1)" if value == -(2**63) else f"{value}LL"


def string(text: bytes) -> str:
    """It is also safe inside a comment."""
    return f'"{text.decode("latin-1").translate(_ESCAPES)}"'


def characters(text: bytes) -> list[str]:
    return [f"'\\{byte:03o}'" for byte in text + b"\0"]


def require_no_nul(text: bytes) -> None:
    if b"\0" in text:
        raise BrisknetError(
            f"{text.decode()[:60]!r} holds a NUL character, which would end a string in C. "
            "Take it out of the data and train again, or export to ONNX."
        )
