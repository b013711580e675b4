"""Exporting a model to ONNX, a C header or FANN's format, as the file's suffix says.

A model of windows is first unrolled into a plain one, whose input row is the frames side by side.
A forecast takes such a row of steps too, through the formulas in `portable_series`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from brisknet.config.support import USES, reason_against
from brisknet.data.column_source import Source
from brisknet.data.encoding import ByColumn, Windowed
from brisknet.data.primitives import Standardised
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError, missing_extra
from brisknet.expressions import Expression
from brisknet.files import replacing
from brisknet.formats import c_export, fann_export
from brisknet.formats.portable import at_step, refuse_free_text
from brisknet.model.model import Model
from brisknet.model.network import Topology


def _onnx(model: Model, path: Path, levels: Sequence[float]) -> bytes:
    if not find_spec("onnx"):
        raise missing_extra(f"writing {path}", "onnx")
    from brisknet.formats import onnx_export, onnx_forecaster

    if model.calibration:  # each quantile is an end of one of its intervals
        percents = sorted({round(100 * abs(1 - 2 * each), 6) for each in levels} - {0})
        return onnx_forecaster.to_bytes(model, percents or None)
    return onnx_export.to_bytes(model, levels)


_WRITERS: dict[str, Callable[[Model, Path, Sequence[float]], bytes]] = {
    ".net": lambda model, path, levels: fann_export.to_bytes(model),
    ".onnx": _onnx,
    ".h": lambda model, path, levels: c_export.to_bytes(model, path.stem, levels),
}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise BrisknetError(f"{path}: an export's name must end in {' or '.join(_WRITERS)}")


def write(path: Path, model: Model, levels: Sequence[float] = ()) -> None:
    """Write an export, which also gives the quantiles at any `levels`."""
    check_name(path)
    features = _features_of(model)
    features += ["quantiles"] * bool(levels and (model.calibration or model.known_intervals()))
    if reason := reason_against(suffix := path.suffix.lower(), features):
        raise BrisknetError(f"{path}: {USES[suffix]} {reason}")
    content = _WRITERS[path.suffix.lower()](_unrolled(model), path, levels)
    with replacing(path) as draft:
        draft.write_bytes(content)


def _features_of(model: Model) -> list[str]:
    """Name what the model has among `support.FEATURES`."""
    if not isinstance(structure := model.members[0].topology, Topology):
        return ["forecaster" if model.calibration else "net"]
    is_own = any(isinstance(layer.activation, Expression) for layer in structure.layers)
    has = {
        "convnet": structure.takes_pixels,
        "forecast": isinstance(model.encoding, Lagged),
        "own activation": is_own,
    }
    return [feature for feature, is_there in has.items() if is_there]


def _unrolled(model: Model) -> Model:
    if isinstance(model.encoding, Windowed):
        return replace(model, encoding=_window(model.encoding))
    if isinstance(model.encoding, Lagged):
        return _forecaster(model, model.encoding)
    return model


def _window(encoding: Windowed) -> ByColumn:
    first = -encoding.framing.label_offset
    return _repeated(_frame(encoding), range(first, first + encoding.framing.length))


def _frame(encoding: Windowed) -> ByColumn:
    """Give the encoding of one frame of a window."""
    if not encoding.table:
        sources = tuple(Source(str(place)) for place in range(encoding.columns))
        names = (each.name for each in sources)
        primitives = map(Standardised, names, encoding.mean.tolist(), encoding.scale.tolist())
        return ByColumn(sources, tuple(primitives), named=False)
    is_neutral = not encoding.mean.any() and (encoding.scale == 1).all()
    if encoding.framing.normalisation == "utterance" or not is_neutral:
        raise BrisknetError(
            "this model normalises each sequence after it has encoded the table's columns, and "
            "an export sees only one window. Train it without --normalise utterance."
        )
    refuse_free_text(encoding.table)  # while the columns have the names that the user knows
    return encoding.table


def _repeated(row: ByColumn, steps: range) -> ByColumn:
    """Repeat one step's encoding for each step, naming the columns as in `x[t-1]`."""
    sources = (
        replace(each, name=at_step(each.name, step)) for step in steps for each in row.sources
    )
    primitives = (
        replace(each, name=at_step(each.name, step)) for step in steps for each in row.primitives
    )
    return ByColumn(tuple(sources), tuple(primitives), row.named)


def _forecaster(model: Model, lagged: Lagged) -> Model:
    """Name a forecast's outputs as in `x[t+1]`."""
    steps, own = range(1, lagged.horizon + 1), lagged.sources[: lagged.forecast]
    names = tuple(at_step(each.name, step) for step in steps for each in own)
    return replace(model, decoding=replace(model.decoding, names=names if lagged.named else ()))
