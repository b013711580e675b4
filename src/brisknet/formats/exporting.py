"""Exporting a model to ONNX, a C header or FANN's format, as the file's suffix says.

A model of windows or lags is first unrolled into a plain one, whose input row is the frames or
steps side by side. So no exporter needs to know about sequences.
"""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import as_float32, is_finite
from brisknet.data.column_source import Source
from brisknet.data.decoding import Regression
from brisknet.data.encoding import ByColumn, Pixels, Unchanged, Windowed
from brisknet.data.primitives import Standardised
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError, missing_extra
from brisknet.files import replacing
from brisknet.formats import c_export, fann_export
from brisknet.formats.portable import refuse_free_text
from brisknet.model.model import Model
from brisknet.model.network import INPUT, DenseLayer, Net, Topology


def _onnx(model: Model, path: Path) -> bytes:
    if not find_spec("onnx"):
        raise missing_extra(f"writing {path}", "onnx")
    from brisknet.formats.onnx_export import to_bytes

    return to_bytes(model)


_WRITERS: dict[str, Callable[[Model, Path], bytes]] = {
    ".net": lambda model, path: fann_export.to_bytes(model),
    ".onnx": _onnx,
    ".h": lambda model, path: c_export.to_bytes(model, path.stem),
}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise BrisknetError(f"{path}: an export's name must end in {' or '.join(_WRITERS)}")


def write(path: Path, model: Model) -> None:
    check_name(path)
    if isinstance(model.encoding, Pixels) and path.suffix.lower() != ".onnx":
        raise BrisknetError(
            f"{path}: a model of images cannot be exported to C or FANN. "
            f"Export it to {path.with_suffix('.onnx')}."
        )
    content = _WRITERS[path.suffix.lower()](_unrolled(model), path)
    with replacing(path) as draft:
        draft.write_bytes(content)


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
        return _standardising(sources, encoding, named=False)
    is_neutral = not encoding.mean.any() and (encoding.scale == 1).all()
    if encoding.framing.normalisation == "utterance" or not is_neutral:
        raise BrisknetError(
            "this model normalises each sequence after it has encoded the table's columns, and "
            "an export sees only one window. Train it without --normalise utterance."
        )
    refuse_free_text(encoding.table)  # while the columns have the names that the user knows
    return encoding.table


def _standardising(sources: tuple[Source, ...], norms: Windowed | Lagged, named: bool) -> ByColumn:
    names = (each.name for each in sources)
    primitives = map(Standardised, names, norms.mean.tolist(), norms.scale.tolist())
    return ByColumn(sources, tuple(primitives), named)


def _repeated(row: ByColumn, steps: range) -> ByColumn:
    """Repeat one step's encoding for each step, naming the columns as in `x[t-1]`."""
    sources = (replace(each, name=_at(each.name, step)) for step in steps for each in row.sources)
    primitives = (
        replace(each, name=_at(each.name, step)) for step in steps for each in row.primitives
    )
    return ByColumn(tuple(sources), tuple(primitives), row.named)


def _at(name: str, step: int) -> str:
    return f"{name}[t{step:+}]" if step else f"{name}[t]"


def _names(lagged: Lagged, sources: tuple[Source, ...], steps: range) -> tuple[str, ...]:
    names = tuple(_at(each.name, step) for step in steps for each in sources)
    return names if lagged.named else ()


def _forecaster(model: Model, lagged: Lagged) -> Model:
    """Unroll a model of lags. One trained on differences is rewritten to take levels."""
    assert isinstance(model.decoding, Regression)
    past, future = range(1 - lagged.lags, 1), range(1, lagged.horizon + 1)
    decoding = replace(
        model.decoding, names=_names(lagged, lagged.sources[: lagged.forecast], future)
    )
    if not lagged.differenced:
        step = _standardising(lagged.sources, lagged, lagged.named)
        return replace(model, encoding=_repeated(step, past), decoding=decoding)
    encoding = Unchanged(lagged.lags * lagged.columns, _names(lagged, lagged.sources, past) or None)
    members = tuple(
        _adding_latest(_on_levels(each, lagged), lagged, decoding) for each in model.members
    )
    if not all(is_finite(each) for member in members for each in member.parameters.values()):
        raise BrisknetError("the series' scales are beyond float32, in which this export computes")
    return Model(encoding, members, Regression(decoding.width, names=decoding.names))


def _on_levels(network: Net, lagged: Lagged) -> Net:
    """Fold differencing into the first weights, so that the network takes the levels.

    A step's weight is that of the change into it, less that of the change out of it.
    """
    topology, parameters = network.topology, dict(network.parameters)
    if topology.embedding:
        raise BrisknetError("a network with an embedding of a series' changes cannot be exported")
    mean, scale = (np.tile(each, lagged.lags - 1) for each in (lagged.mean, lagged.scale))
    widths = topology.widths()
    for layer in (each for each in topology.layers if INPUT in each.sources):
        place = layer.sources.index(INPUT)
        ends = np.cumsum([widths[each] for each in layer.sources])
        blocks = np.split(parameters[layer.weights], ends[:-1])
        changes, gap = blocks[place] / scale[:, None], np.zeros((lagged.columns, layer.units))
        blocks[place] = np.vstack([gap, changes]) - np.vstack([changes, gap])
        parameters[layer.weights] = as_float32(np.vstack(blocks))
        parameters[layer.bias] = as_float32(parameters[layer.bias] - mean @ changes)
    return Net(Topology(lagged.lags * lagged.columns, topology.layers), parameters)


def _adding_latest(network: Net, lagged: Lagged, decoding: Regression) -> Net:
    """Add a layer that adds the latest level to each predicted change.

    It is a layer of its own, so that the change is complete before the level rounds it.
    """
    topology, width = network.topology, decoding.width
    layer = DenseLayer("forecast", (topology.output.name, INPUT), width, "identity")
    weights = np.vstack([np.eye(width) * decoding.scale, _latest(lagged)])
    bias = np.full(width, decoding.mean)
    added = {layer.weights: as_float32(weights), layer.bias: as_float32(bias)}
    return Net(replace(topology, layers=(*topology.layers, layer)), network.parameters | added)


def _latest(lagged: Lagged) -> NDArray[np.float64]:
    """Make weights that pick, for each output, the last step of its own series."""
    earlier = (lagged.lags - 1) * lagged.columns
    one_step = np.eye(earlier + lagged.columns, lagged.forecast, -earlier)
    return np.tile(one_step, lagged.horizon)
