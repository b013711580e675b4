"""What a header will take of a microcontroller, as gcc -Os builds it for a Cortex-M4 with an FPU.

Its data is counted exactly. Its code is estimated from the operators that it has.
"""

import re
from typing import NamedTuple

from brisknet.formats.c.source import CHeader
from brisknet.model.graph import reached

_OPERATOR = re.compile(r"[-+*/<>=?&|\[,]+")
_BYTES_FOR_AN_OPERATOR = 3.0
_LIBRARY = {
    "expf(": 650,
    "logf(": 650,
    "tanhf(": 900,
    "erff(": 1500,
    "sinf(": 4000,
    "cosf(": 4000,
    "sqrtf(": 100,
    "rintf(": 190,
    "fmaxf(": 130,
    "fmodf(": 350,
    "memmove(": 250,
    "exp(": 1200,
    "log(": 1200,
    "sin(": 4800,
    "sqrt(": 550,
    "rint(": 300,
    "fmod(": 650,
    "double": 2300,
    "strncmp(": 400,
    "/ (int64_t)": 850,
}
"""The bytes that a piece of code brings in from newlib, or from the compiler's own library."""
_ERRNO_BYTES = 104


class Footprint(NamedTuple):
    """What a program needs to call one function of a header, and to name its class."""

    function: str
    flash: int
    ram: int
    """Static memory. Some hundreds of bytes of stack come on top."""
    multiply_adds: int


def footprint_of(header: CHeader, function: str, memory: int, multiply_adds: int) -> Footprint:
    """Count the bytes of a function and of all that it uses, given those of the static memory."""
    code = {name: it.text for name, it in header.definitions.items() if it.data_bytes is None}
    words = {name: re.findall(r"[a-z]\w+", text) for name, text in code.items()}
    used = reached([function, f"{header.prefix}_label"], words)
    text = "".join(code[name] for name in used & code.keys())
    flash = sum(it.data_bytes or 0 for name, it in header.definitions.items() if name in used)
    flash += round(_BYTES_FOR_AN_OPERATOR * len(_OPERATOR.findall(text)))
    flash += sum(size for piece, size in _LIBRARY.items() if piece in text)
    sets_errno = not used.isdisjoint(["expf", "logf", "tanhf", "sqrtf", "exp", "log", "sqrt"])
    return Footprint(function, flash, memory + _ERRNO_BYTES * sets_errno, multiply_adds)
