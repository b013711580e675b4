"""Whether the fields that a model file gives a class are of the types that the class declares."""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

_KERNELS_SIZES, _COUNTERS = range(2**31), range(2**63)


def check_part(part: Any) -> None:
    """Check a part of a model, whose whole numbers are sizes and whose others are finite."""
    _check(part, _KERNELS_SIZES, is_finite=True)


def check_record(record: Any) -> None:
    """Check a record of training, in which a loss or a score may be infinite or NaN."""
    _check(record, _COUNTERS, is_finite=False)


def _check(part: Any, wholes: range, is_finite: bool) -> None:
    def fits(value: Any, hint: Any) -> bool:
        origin, options = get_origin(hint) or hint, get_args(hint)
        if aliased := getattr(origin, "__value__", None):  # as NDArray is from NumPy 2.5 on
            return fits(value, aliased[options] if options else aliased)
        if origin in (Union, UnionType):
            return any(fits(value, each) for each in options)
        if origin is Literal:
            return isinstance(value, str) and value in options
        if origin is int:
            return type(value) is int and value in wholes
        if origin is float:
            return type(value) in (int, float) and (math.isfinite(value) or not is_finite)
        if not isinstance(value, origin):
            return False
        if origin is np.ndarray:
            (kind,) = get_args(options[1])
            return bool(
                value.ndim == 1 and (kind is Any or value.dtype.kind == np.dtype(kind).kind)
            )
        if origin is list or (origin is tuple and options[-1] is ...):
            return all(fits(each, options[0]) for each in value)
        return origin is not tuple or (
            len(value) == len(options) and all(map(fits, value, options))
        )

    kind: type = type(part)
    for name, hint in _hints(kind).items():
        if not fits(value := getattr(part, name), hint):
            owner = kind.__name__.lower()
            raise ValueError(f"the field {name} of its {owner} cannot be {value!r:.40}")


@cache
def _hints(kind: type) -> dict[str, Any]:
    assert is_dataclass(kind)
    hints = get_type_hints(kind)
    return {each.name: hints[each.name] for each in fields(kind)}
