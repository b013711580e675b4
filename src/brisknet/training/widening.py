"""Giving a trained model room for the inputs and codes that its encoding has gained.

New inputs start with weights of zero, and a new code with the row of an unseen category. So no
prediction changes until training goes on, and the solver's moments carry over.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.data.encoding import ByColumn, Encoding, Windowed, columns_of
from brisknet.data.primitives import Coded
from brisknet.model.embedding import Lookup, Part, Rescaling, parameter
from brisknet.model.model import BagHistory
from brisknet.model.network import INPUT, Net, Topology
from brisknet.training.job import Trained

_NOT_PRUNED = 1e-6
"""In a pruned layer, a weight of zero would stay so."""

Places = NDArray[np.intp]


def widened(trained: Trained, columns: ByColumn) -> Trained:
    """Give a copy of the model that reads its table by `columns`, which must extend its own."""
    model, own = trained.model, columns_of(trained.model.encoding)
    assert own
    if columns == own:
        return trained
    state, places = trained.whole_state(), _places(own, columns)
    encoding: Encoding = columns
    if isinstance(windows := model.encoding, Windowed):
        mean, scale = np.zeros(columns.width), np.ones(columns.width)
        mean[places], scale[places] = windows.mean, windows.scale
        encoding = replace(windows, mean=mean, scale=scale, table=columns)
        places = np.add.outer(np.arange(0, encoding.width, columns.width), places).ravel()
    moments, are_numbered = dict(state.moments), isinstance(trained.history, BagHistory)

    def wider(member: Net, prefix: str) -> Net:
        topology = _topology(member.layered, encoding, places)
        parameters, shapes = dict(member.parameters), topology.shapes()
        for name, rows, start in _grown_parameters(member, topology, places):
            parameters[name] = _spread(parameters[name], shapes[name], rows, start)
            for key in (each for each in state.moments if each.rpartition(".")[0] == prefix + name):
                moments[key] = _spread(moments[key], shapes[name], rows, moments[key].mean(axis=0))
        return Net(topology, parameters)

    members = tuple(wider(it, f"{at}/" * are_numbered) for at, it in enumerate(model.members))
    intervals, typical = model.intervals, model.typical
    if intervals and intervals.spread:
        intervals = replace(intervals, spread=wider(intervals.spread, "spread/"))
    if typical is not None:
        typical = _spread(typical.T, (encoding.width, len(typical)), places, 0).T.copy()
    model = replace(model, encoding=encoding, members=members, intervals=intervals, typical=typical)
    return type(trained)(model, replace(state, moments=moments), trained.history)


def _places(old: ByColumn, new: ByColumn) -> Places:
    """Find where each of the old inputs lies among the new."""
    remaining, places = iter(new.places), list[int]()
    for each in old.primitives:
        own = next(at for it, at in remaining if (type(it), it.name) == (type(each), each.name))
        places += range(own.start, own.start + each.width)
    return np.array(places, np.intp)


def _topology(old: Topology, encoding: Encoding, places: Places) -> Topology:
    if not isinstance(encoding, ByColumn):
        return replace(old, inputs=encoding.width)
    coded = [each for each in encoding.primitives if isinstance(each, Coded)]
    uncoded, parts = encoding.width - len(coded), list[Part]()
    for part in old.embedding:
        if isinstance(part, Lookup):
            first = int(places[part.first_input])
            rows = len(coded[first - uncoded].categories) + 1
            part = replace(part, first_input=first, rows=rows)
        parts.append(replace(part, inputs=uncoded) if isinstance(part, Rescaling) else part)
    return replace(old, inputs=encoding.width, embedding=tuple(parts))


def _grown_parameters(
    member: Net, new: Topology, places: Places
) -> Iterator[tuple[str, Places, float | NDArray[np.float32]]]:
    """Name each parameter that may gain rows, with its old rows' places and a new row's value."""
    old, units = member.layered, places
    for part in old.embedding:
        if isinstance(part, Lookup):
            name = parameter(part, "table")
            yield name, np.arange(part.rows), member.parameters[name][0]
        elif isinstance(part, Rescaling):
            yield parameter(part, "factor"), places[: part.inputs], 1.0
    added = new.inputs - old.inputs
    if old.embedding:  # the rescaled inputs come first, and then what the other parts make
        units = places[: sum(each.inputs for each in old.embedding if isinstance(each, Rescaling))]
    for layer in (each for each in old.layers if each.sources[0] == INPUT):
        others = np.arange(len(units), len(member.parameters[layer.weights])) + added
        yield layer.weights, np.concatenate([units, others]), _NOT_PRUNED * layer.pruned


def _spread(
    values: NDArray[np.float32],
    shape: tuple[int, ...],
    rows: Places,
    others: float | NDArray[np.float32],
) -> NDArray[np.float32]:
    spread = np.full(shape, others, np.float32)
    spread[rows] = values
    return spread
