"""What a model file may put in the fields of image stages. Kernels take their sizes on trust."""

import re
from dataclasses import is_dataclass
from typing import get_args

from brisknet.allowed import POSITIVE, Allowed, number, one_of
from brisknet.layers import Activation

_FRACTION = re.compile(r"-?[0-9]{1,9}(/[0-9]{1,9})?")
_ALLOWED = {
    "activation": one_of(*get_args(Activation)),
    "momentum": number("from 0 to 1", lambda value: 0 <= value <= 1),
    "epsilon": POSITIVE,
    "points": Allowed("plain fractions", lambda value: all(map(_FRACTION.fullmatch, value))),
}


def check_fields(stage: object) -> None:
    """And those of its extent, window and domain."""
    for name, value in vars(stage).items():
        if name in _ALLOWED:
            _ALLOWED[name].check(f"a stage's {name}", value)
        elif is_dataclass(value):
            check_fields(value)
