"""What a model file may say of windows and lags. Kernels take their sizes on trust."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from brisknet.allowed import Allowed, number, one_of
from brisknet.config.models import Normalisation
from brisknet.data.arrays import as_float32, is_finite
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.encoding import ByColumn, Encoding, Lagged, Source, Windowed
from brisknet.data.sequences.framing import LONGEST, Framing
from brisknet.data.sequences.log_mel import LogMel
from brisknet.data.sequences.source import Per


def _whole(least: int, most: int = 2**31 - 1) -> Allowed:
    text = f"a whole number from {least:,} to {most:,}"
    return Allowed(text, lambda value: type(value) is int and least <= value <= most)


def _a(kind: type) -> Allowed:
    return Allowed(f"a {kind.__name__}", lambda value: isinstance(value, kind))


_NOTHING = Allowed("null", lambda value: value is None)
_SECONDS = number("from 0.001 to 0.1", lambda value: 0.001 <= value <= 0.1)
_SERIES = Allowed(
    "some sources of numbers",
    lambda value: (
        isinstance(value, tuple)
        and all(isinstance(each, Source) and each.holds in ("numeric", "date") for each in value)
    ),
)
_ALLOWED: dict[type, Mapping[str, Allowed]] = {
    Windowed: {
        "framing": _a(Framing),
        "labelled": one_of(*get_args(Per)),
        "sound": _NOTHING | _a(LogMel),
        "table": _NOTHING | _a(ByColumn),
        "group": _NOTHING | _a(str),
    },
    Framing: {
        "length": _whole(1, LONGEST),
        "label_offset": _whole(0),
        "normalisation": one_of(*get_args(Normalisation)),
        "pad": _a(bool),
    },
    LogMel: {
        "rate": _whole(1_000, 768_000),
        "bands": _whole(1, 256),
        "frame_seconds": _SECONDS,
        "hop_seconds": _SECONDS,
        "pre_emphasis": number("from 0 to 1", lambda value: 0 <= value <= 1),
    },
    Lagged: {
        **dict.fromkeys(("lags", "horizon", "forecast"), _whole(1)),
        **dict.fromkeys(("differenced", "named"), _a(bool)),
        "sources": _SERIES,
        "clock": _NOTHING | _a(Source),
        "group": _NOTHING | _a(str),
    },
}


def check(encoding: Encoding, decoding: Decoding) -> None:
    _check_fields(encoding)
    if isinstance(encoding, Windowed):
        _check_windows(encoding)
    elif isinstance(encoding, Lagged):
        _check_lags(encoding, decoding)


def _check_fields(part: object) -> None:
    for name, allowed in _ALLOWED.get(type(part), {}).items():
        allowed.check(name, getattr(part, name))
        _check_fields(getattr(part, name))


@np.errstate(over="ignore")
def _check_windows(encoding: Windowed) -> None:
    framing, sound, table = encoding.framing, encoding.sound, encoding.table
    if framing.label_offset >= framing.length:
        raise ValueError("the label's offset is outside the window")
    if sound and table:
        raise ValueError("its frames are both of sound and of a table")
    if table and not {each.name for each in table.primitives} <= set(_used(table)):
        raise ValueError("its frames are made of columns that it does not read")
    features = sound.bands if sound else table.width if table else len(encoding.mean)
    _check_scaling(encoding.mean, encoding.scale, features)
    if not is_finite(as_float32(np.array([encoding.mean, 1 / encoding.scale]))):
        raise ValueError("its norms are beyond float32's range")


def _used(table: ByColumn) -> list[str]:
    return [each.name for each in table.sources if each.holds != "ignored"]


def _check_lags(encoding: Lagged, decoding: Decoding) -> None:
    width = encoding.horizon * encoding.forecast
    if encoding.forecast > encoding.columns or encoding.lags <= encoding.differenced:
        raise ValueError("it has too few series or lags")
    if not (isinstance(decoding, Regression) and decoding.width == width):
        raise ValueError("its outputs are not the steps that it forecasts")
    _check_scaling(encoding.mean, encoding.scale, encoding.columns)
    mean, scale = np.array(decoding.mean, float), np.array(decoding.scale, float)
    if not {mean.shape, scale.shape} <= {(), (1,), (width,)}:
        raise ValueError("its outputs do not have a mean and a scale each")
    _check_values(mean, scale)


def _check_scaling(mean: Any, scale: Any, count: int) -> None:
    if not all(
        isinstance(each, np.ndarray) and each.dtype.kind == "f" and each.shape == (count,)
        for each in (mean, scale)
    ):
        raise ValueError("its features do not have a mean and a scale each")
    _check_values(mean, scale)


def _check_values(mean: Any, scale: Any) -> None:
    if not (np.isfinite(mean).all() and np.isfinite(scale).all() and (scale > 0).all()):
        raise ValueError("a mean or a scale is not finite, or a scale is not above 0")
