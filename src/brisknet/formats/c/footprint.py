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
    "expf": 900,
    "logf": 900,
    "tanhf": 900,
    "erff": 2900,
    "sinf": 4400,
    "cosf": 4400,
    "sqrtf": 200,
    "rintf": 150,
    "fmaxf": 130,
    "fmodf": 350,
    "memset": 20,
    "memmove": 60,
    "exp": 1200,
    "log": 1200,
    "sin": 4800,
    "sqrt": 550,
    "rint": 300,
    "fmod": 650,
    "fmax": 150,
    "double": 2300,
    "strncmp": 200,
}
"""The bytes that a word brings in from newlib, or from the compiler's own library."""


class Footprint(NamedTuple):
    """What a program needs to call one function of a header, and to name its class."""

    function: str
    flash: int
    ram: int
    """Static memory. Some hundreds of bytes of stack come on top."""
    multiply_adds: int


def flash_bytes(header: CHeader, *functions: str) -> int:
    """Count the bytes of some functions, and of all that they use."""
    code = {name: it.text for name, it in header.definitions.items() if it.data_bytes is None}
    used = reached(functions, {name: re.findall(r"[a-z]\w+", text) for name, text in code.items()})
    operators = sum(len(_OPERATOR.findall(code[name])) for name in used & code.keys())
    data = sum(it.data_bytes or 0 for name, it in header.definitions.items() if name in used)
    library = sum(size for word, size in _LIBRARY.items() if word in used)
    return round(_BYTES_FOR_AN_OPERATOR * operators) + data + library
