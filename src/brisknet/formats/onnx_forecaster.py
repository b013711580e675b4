"""Exporting a forecaster to ONNX, from raw windows to forecasts and intervals in their own units.

This module needs the `onnx` package, so it is imported on demand.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Variable
from brisknet.data.forecasts.units import Units, or_else
from brisknet.formats.onnx_categories import category_codes
from brisknet.formats.onnx_export import check_size, mean_of, serialised
from brisknet.formats.onnx_graph import OnnxGraph
from brisknet.formats.portable import CategoricalInput, Symbol, missing_numbers, unless_marked, utf8
from brisknet.model.bands import FORECAST, bands, ends_of
from brisknet.model.model import Model

TIME = "time"


def to_bytes(model: Model, levels: Sequence[float] | None) -> bytes:
    """Write the graph, with the intervals of some percentages or else the model's own."""
    encoding = model.encoding
    assert isinstance(encoding, PanelEncoding) and model.calibration
    check_size(4 * sum(member.topology.connections() for member in model.members))
    factors, horizon = model.calibration.for_levels(levels), encoding.horizon
    taken = [FORECAST, *(name for each in factors for name in ends_of(each))]
    taken += [TIME] * bool(encoding.cycles)
    names = [_free(utf8(name).decode(), taken) for name in encoding.names]
    graph = OnnxGraph(set(taken), takes_text=any(it.categories for it in encoding.variables))
    steps = encoding.lags + horizon
    values = [_declared(graph, encoding, *each) for each in zip(encoding.variables, names)]
    times = Symbol(graph.input(TIME, np.float64, steps)) if encoding.cycles else None

    def take(table: Any, places: Any) -> Symbol:
        numbers = graph.cast(graph.formula(places, np.float64), np.int64)
        return Symbol(graph.node("Gather", graph.constant(table), numbers))

    units = [
        Units.of(own) if variable.ends_at_the_origin else None
        for variable, own in zip(encoding.variables, values)
    ]
    channels = (graph.formula(it, np.float64) for it in encoding.frames(values, units, times, take))
    frames = graph.side_by_side([graph.reshaped(each, steps, 1) for each in channels], axis=2)
    mean = mean_of(graph, model, graph.cast(graph.reshaped(frames, encoding.width), np.float32))
    outputs = [
        Symbol(graph.columns(graph.cast(mean.name, np.float64), 3 * horizon, each))
        for each in np.arange(3 * horizon).reshape(3, -1)
    ]
    stored = {level: graph.stored(each) for level, each in factors.items()}
    for name, band in bands(outputs, values[0], stored).items():
        graph.output(name, graph.formula(band, np.float64), np.float64, [horizon])
    roles = {name: each.role for name, each in zip(names, encoding.variables)}
    return serialised(graph, {"roles": json.dumps(roles)})


def _free(name: str, taken: list[str]) -> str:
    """Give a column's name, with underscores if it is empty or taken, and take it."""
    while not name or name in taken:
        name += "_"
    taken.append(name)
    return name


def _declared(graph: OnnxGraph, encoding: PanelEncoding, variable: Variable, name: str) -> Any:
    """Declare a variable's input, and give its number at each step of the window and horizon."""
    steps = encoding.lags + encoding.horizon
    length = {"known": steps, "static": 1}.get(variable.role, encoding.lags)
    if variable.categories:
        texts = graph.reshaped(graph.input(name, object, length), 1)
        codes = category_codes(
            graph, texts, CategoricalInput(variable.categories, 0, 0, variable.source.missing)
        )
        given = graph.cast(graph.reshaped(codes, length), np.float64)
    else:
        given = graph.input(name, np.float64, length)
    if variable.role == "static":
        given = graph.columns(given, 1, [0] * steps)
    elif length < steps:
        pads = graph.constant([0, 0, 0, encoding.horizon], np.int64)
        given = graph.node("Pad", given, pads, graph.constant(np.nan, np.float64))
    values = unless_marked(Symbol(given), (*variable.marks, *missing_numbers(variable.source)))
    return or_else(values, 0.0) if variable.blank_is_zero else values
