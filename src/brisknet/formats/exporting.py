"""Exporting a model to ONNX, a C header or FANN's format, as the file's suffix says.

A model of windows is first unrolled into a plain one, whose input row is the frames side by side.
A forecast takes such a row of steps too, through the formulas in `portable_series`.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from brisknet.config.support import USES, reason_against
from brisknet.data.encoding import ByColumn, Pixels, Windowed, columns_of
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError, missing_extra
from brisknet.expressions import Expression
from brisknet.files import replacing
from brisknet.formats import fann_export
from brisknet.formats.c import export as c_export
from brisknet.formats.c.footprint import Footprint
from brisknet.formats.destinations import check_export_name
from brisknet.formats.portable import at_step, frame_of, refuse_free_text
from brisknet.model.integers import Rounded
from brisknet.model.model import Model
from brisknet.model.network import Topology


def check(path: Path, model: Model, levels: Sequence[float] = (), int8: bool = False) -> None:
    """Refuse an export that cannot be made, before any work is spent on it."""
    check_export_name(path)
    features = _features_of(model)
    features += ["quantiles"] * bool(levels and (model.calibration or model.known_intervals()))
    suffix = path.suffix.lower()
    for use in [suffix, *["int8"] * int8]:
        if reason := reason_against(use, features + ["int8"] * int8):
            raise BrisknetError(f"{path}: {USES[use]} {reason}")
    if suffix == ".onnx" and not find_spec("onnx"):
        raise missing_extra(f"writing {path}", "onnx")
    if columns := columns_of(model.encoding):
        refuse_free_text(columns)


def write(
    path: Path, model: Model, levels: Sequence[float] = (), rounded: Sequence[Rounded] = ()
) -> Footprint | None:
    """Write an export, and give what it takes of a microcontroller if it is C.

    It also gives the quantiles at any `levels`. Any networks that are `rounded` to int8 take the
    members' places.
    """
    check(path, model, levels, bool(rounded))
    plain, footprint = _unrolled(model), None
    match path.suffix.lower():
        case ".h":
            windows = model.encoding if isinstance(model.encoding, Windowed) else None
            content, footprint = c_export.to_bytes(plain, path.stem, levels, rounded, windows)
        case ".onnx":
            content = _onnx(plain, levels, rounded)
        case _:
            content = fann_export.to_bytes(plain)
    with replacing(path) as draft:
        draft.write_bytes(content)
    return footprint


def _onnx(model: Model, levels: Sequence[float], rounded: Sequence[Rounded]) -> bytes:
    from brisknet.formats import onnx_export, onnx_forecaster

    if model.calibration:  # each quantile is an end of one of its intervals
        percents = sorted({round(100 * abs(1 - 2 * each), 6) for each in levels} - {0})
        return onnx_forecaster.to_bytes(model, percents or None)
    return onnx_export.to_bytes(model, levels, rounded)


def _features_of(model: Model) -> list[str]:
    """Name what the model has among `support.FEATURES`."""
    if model.calibration:
        return ["forecaster"]
    if not isinstance(structure := model.members[0].topology, Topology):
        return ["convnet" if isinstance(model.encoding, Pixels | Windowed) else "net"]
    is_own = any(isinstance(layer.activation, Expression) for layer in structure.layers)
    has = {
        "convnet": structure.takes_pixels,
        "winograd": any(each.domain for each in structure.convolutions),
        "forecast": isinstance(model.encoding, Lagged),
        "own activation": is_own,
    }
    return [feature for feature, is_there in has.items() if is_there]


def _unrolled(model: Model) -> Model:
    if isinstance(model.encoding, Windowed):
        return replace(model, encoding=_window(model.encoding))
    if isinstance(model.encoding, Lagged):
        return _with_named_steps(model, model.encoding)
    return model


def _window(encoding: Windowed) -> ByColumn:
    first = -encoding.framing.label_offset
    return _repeated(frame_of(encoding), range(first, first + encoding.framing.length))


def _repeated(row: ByColumn, steps: range) -> ByColumn:
    """Repeat one step's encoding for each step, naming the columns as in `x[t-1]`."""
    sources = (
        replace(each, name=at_step(each.name, step)) for step in steps for each in row.sources
    )
    primitives = (
        replace(each, name=at_step(each.name, step)) for step in steps for each in row.primitives
    )
    return ByColumn(tuple(sources), tuple(primitives), row.named)


def _with_named_steps(model: Model, lagged: Lagged) -> Model:
    """Name a forecast's outputs as in `x[t+1]`."""
    steps, own = range(1, lagged.horizon + 1), lagged.sources[: lagged.forecast]
    names = tuple(at_step(each.name, step) for step in steps for each in own)
    return replace(model, decoding=replace(model.decoding, names=names if lagged.named else ()))
