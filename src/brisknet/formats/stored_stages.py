"""What a model file may put in the fields of image stages. Kernels take their sizes on trust."""

from dataclasses import is_dataclass
from typing import Any, get_args

from brisknet.allowed import POSITIVE, Allowed, number, one_of
from brisknet.layers import Activation


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


_SIZE = Allowed("a whole number", _is_size)
_PAIR = Allowed(
    "two whole numbers",
    lambda value: isinstance(value, tuple) and len(value) == 2 and all(map(_is_size, value)),
)
_ALLOWED = {
    **dict.fromkeys(("height", "width", "channels", "filters", "outputs", "taps"), _SIZE),
    **dict.fromkeys(("size", "stride", "before", "after"), _PAIR),
    "activation": one_of(*get_args(Activation)),
    "takes": one_of("max", "mean"),
    "momentum": number("from 0 to 1", lambda value: 0 <= value <= 1),
    "epsilon": POSITIVE,
}


def check_fields(stage: object) -> None:
    """And those of its extent, window and domain."""
    for name, value in vars(stage).items():
        if name in _ALLOWED:
            _ALLOWED[name].check(f"a stage's {name}", value)
        elif is_dataclass(value):
            check_fields(value)
