"""Exporting a model as an ONNX graph that predicts from raw columns, or from arrays such as images.

The graph encodes its inputs, runs each member's network, and decodes the members' mean. This
module needs the `onnx` package, so it is imported on demand.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from brisknet import math as bm
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import line_of
from brisknet.data.primitives import Coded, OneHot
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError
from brisknet.expressions import Traced
from brisknet.formats.onnx_categories import category_codes
from brisknet.formats.onnx_graph import OnnxGraph
from brisknet.formats.onnx_network import outputs_of
from brisknet.formats.portable import (
    THRESHOLD,
    CategoricalInput,
    ExportInputs,
    Symbol,
    inputs_for,
    plain_labels,
    predictions,
    probabilities_of,
    quantiles,
    shares_one_output,
    utf8,
)
from brisknet.formats.portable_series import Measures, SeriesFormulas, series_of
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.integers import Rounded
from brisknet.model.model import Model

_MOST_BYTES = 2**31 - 1
"""Protocol Buffers hold no more."""
_LABEL, _PROBABILITIES, _PREDICTION = "label", "probabilities", "prediction"
_QUANTILES, _MATRIX = "quantiles", "X"
_LATEST = slice(-1, None)
_Piece: TypeAlias = tuple[str, NDArray[np.int64]]
"""A tensor, and the positions of its columns among the network's inputs."""


def to_bytes(model: Model, levels: Sequence[float] = (), rounded: Sequence[Rounded] = ()) -> bytes:
    """Write the graph. With any `levels`, it has their quantiles as a further output.

    Any networks that are `rounded` to int8 take the members' places.
    """
    check_size(4 * sum(member.topology.connections() for member in model.members))
    inputs, decoding = inputs_for(model.encoding), model.decoding
    results = [_PREDICTION] if isinstance(decoding, Regression) else [_LABEL, _PROBABILITIES]
    results += [_QUANTILES] if levels else []
    names = _input_names(inputs, results)
    graph = OnnxGraph({*names, *results}, takes_text=bool(inputs.categories))
    mean = mean_of(graph, model, encoded := _encoded(graph, inputs, names), rounded)
    if inputs.lagged and isinstance(decoding, Regression):
        _predictions(graph, _forecasts(graph, inputs.lagged, decoding, mean), decoding, np.float64)
    elif isinstance(decoding, Regression):
        _regression(graph, decoding, mean, _number_type(inputs))
    elif isinstance(decoding, MultiLabel):
        _multilabel(graph, decoding, mean)
    else:
        _classes(graph, decoding, mean)
    if levels:
        _quantiles(graph, model, levels, encoded, mean)
    return serialised(graph, _metadata(inputs, decoding, levels))


def serialised(graph: OnnxGraph, metadata: dict[str, str]) -> bytes:
    """Give the bytes of a finished graph's file."""
    file = graph.model
    file.producer_name = file.graph.name = "brisknet"
    helper.set_model_props(file, metadata)
    check_size(sum(each.ByteSize() for each in (*file.graph.initializer, *file.graph.node)))
    content: bytes = file.SerializeToString()
    return content


def check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise BrisknetError(
            f"the model takes {size / 2**30:.1f} GB, and an ONNX file holds 2 GB at most. "
            "Train it with smaller layers or fewer members."
        )


def mean_of(graph: OnnxGraph, model: Model, inputs: str, rounded: Sequence[Rounded] = ()) -> Symbol:
    terms, activation = model.terms()
    members = [
        (outputs_of(graph, network, inputs, own), share)
        for (network, share), own in zip_longest(terms, rounded)
    ]
    mean = members[0][0]
    if len(members) > 1:
        total = Symbol(graph.node("Sum", *(graph.formula(Symbol(it) * by) for it, by in members)))
        mean = graph.formula(Traced(ACTIVATIONS[activation].of(total.expression)))
    if line := line_of(model.encoding):
        own = graph.columns(inputs, model.encoding.width, line.inputs)
        mean = graph.node("Gemm", own, graph.constant(line.slopes), mean)
    return Symbol(mean)


def _regression(graph: OnnxGraph, decoding: Regression, mean: Symbol, dtype: type) -> None:
    values = mean.name
    if decoding.rescales or decoding.non_negative or dtype is np.float64:
        widened = Symbol(graph.cast(values, np.float64))
        values = graph.formula(predictions(decoding, widened, graph.stored), np.float64)
        values = values if dtype is np.float64 else graph.cast(values, dtype)
    _predictions(graph, values, decoding, dtype)


def _quantiles(
    graph: OnnxGraph, model: Model, levels: Sequence[float], inputs: str, mean: Symbol
) -> None:
    decoding, network = model.decoding, model.known_intervals().spread
    assert isinstance(decoding, Regression)
    predicted = predictions(decoding, Symbol(graph.cast(mean.name, np.float64)), graph.stored)
    spreads = Symbol(graph.cast(outputs_of(graph, network, inputs), float)) if network else None
    width, parts = decoding.width, []
    for target in range(width):
        prediction, spread = (
            Symbol(graph.columns(graph.formula(it, np.float64), width, [target]))
            if it is not None
            else 1.0
            for it in (predicted, spreads)
        )
        traced = quantiles(model, levels, target, (prediction, spread), graph.stored)
        parts.append(graph.formula(traced, np.float64))
    shape = [width, len(levels)][width == 1 :]
    graph.output(_QUANTILES, graph.reshaped(graph.side_by_side(parts), *shape), np.float64, shape)


def _predictions(graph: OnnxGraph, values: str, decoding: Regression, dtype: type) -> None:
    if decoding.shape:
        graph.output(_PREDICTION, graph.reshaped(values, *decoding.shape), dtype, decoding.shape)
    elif decoding.width == 1:
        graph.output(_PREDICTION, graph.columns(values, 1, 0), dtype, [])
    else:
        graph.output(_PREDICTION, values, dtype, [decoding.width])


def _multilabel(graph: OnnxGraph, decoding: MultiLabel, mean: Symbol) -> None:
    probabilities = graph.formula(probabilities_of(decoding, mean))
    graph.output(
        _LABEL, graph.cast(graph.formula(mean > THRESHOLD), np.int64), np.int64, [decoding.width]
    )
    graph.output(_PROBABILITIES, probabilities, np.float32, [decoding.width])


def _classes(graph: OnnxGraph, decoding: Classes, mean: Symbol) -> None:
    shares, labels = probabilities_of(decoding, mean), plain_labels(decoding)
    if shares_one_output(decoding):
        winners = graph.columns(graph.cast(graph.formula(decoding.is_second(mean)), np.int64), 1, 0)
        probabilities = graph.side_by_side([graph.formula(1 - shares), graph.formula(shares)])
    else:
        winners = graph.node("ArgMax", mean.name, axis=1, keepdims=0)
        probabilities = graph.formula(shares)
    if labels.dtype == object:
        labels = np.array([utf8(each) for each in labels], object)
    graph.output(_LABEL, graph.node("Gather", graph.constant(labels), winners), labels.dtype, [])
    graph.output(_PROBABILITIES, probabilities, np.float32, [len(labels)])


def _metadata(inputs: ExportInputs, decoding: Decoding, levels: Sequence[float]) -> dict[str, str]:
    """List the names of columns, classes and targets, which the tensors' shapes cannot say."""
    lists = {
        "columns": [each.name for each in inputs.columns],
        "classes": plain_labels(decoding).tolist() if isinstance(decoding, Classes) else [],
        "targets": list(decoding.names),
        "quantiles": list(levels),
    }
    return {key: json.dumps(values) for key, values in lists.items() if values}


def _input_names(inputs: ExportInputs, outputs: Collection[str]) -> list[str]:
    """Name the graph's inputs. A column keeps its name, unless it is empty or an output's."""
    if _is_matrix(inputs):
        return [_MATRIX]
    names = [utf8(each.name).decode() for each in inputs.columns]
    for place, name in enumerate(names):
        if not name or name in outputs:
            while name in names or name in outputs:
                name += "_"
            names[place] = name
    return names


def _number_type(inputs: ExportInputs) -> type:
    return np.float64 if inputs.are_encoded else np.float32


def _encoded(graph: OnnxGraph, inputs: ExportInputs, names: list[str]) -> str:
    """Declare the graph's inputs, and add the nodes that make the network's inputs of them."""
    numbers, texts = _declare(graph, inputs, names)
    if not inputs.are_encoded:
        return graph.side_by_side(numbers)
    pieces = list(_of_numbers(graph, inputs, numbers))
    pieces += _of_series(graph, inputs.lagged) if inputs.lagged else []
    for kind, make in ((OneHot, _indicators), (Coded, _coded)):
        if chosen := [each for each in inputs.categories if isinstance(each.primitive, kind)]:
            codes = [category_codes(graph, texts[each.column], each) for each in chosen]
            pieces.append(make(graph, graph.side_by_side(codes), chosen))
    joined = graph.side_by_side([graph.cast(tensor, np.float32) for tensor, _ in pieces])
    order = np.concatenate([positions for _, positions in pieces]).argsort()
    return graph.columns(joined, inputs.width, order)


def _is_matrix(inputs: ExportInputs) -> bool:
    return all(each.holds == "numeric" for each in inputs.columns)


def _declare(
    graph: OnnxGraph, inputs: ExportInputs, names: list[str]
) -> tuple[list[str], list[str]]:
    """Declare the graph's inputs, and return the tensors of numbers and those of text."""
    if _is_matrix(inputs):
        shape = inputs.shape or (inputs.number_count,)
        return [graph.input(_MATRIX, _number_type(inputs), *shape)], []
    numbers, texts = [], []
    for source, name in zip(inputs.columns, names):
        if source.holds == "categorical":
            texts.append(graph.input(name, object, 1))
        else:
            numbers.append(graph.input(name, np.float64, 1))
    return numbers, texts


def _of_numbers(graph: OnnxGraph, inputs: ExportInputs, numbers: list[str]) -> Iterator[_Piece]:
    for block in inputs.blocks:
        values = graph.columns(graph.side_by_side(numbers), inputs.number_count, block.columns)
        traced = block.traced(Symbol(values), graph.stored)
        yield graph.formula(traced, np.float64), block.positions


def _steps(graph: OnnxGraph, series: SeriesFormulas, steps: slice = slice(None)) -> Symbol:
    """Select some of one series' steps from the caller's row."""
    count = series.lagged.lags * series.lagged.columns
    own = np.arange(series.column, count, series.lagged.columns)
    return Symbol(graph.columns(_MATRIX, count, own[steps]))


def _measures(graph: OnnxGraph, series: SeriesFormulas) -> Measures:
    return series.measures(_steps(graph, series), _steps(graph, series, _LATEST))


def _of_series(graph: OnnxGraph, lagged: Lagged) -> Iterator[_Piece]:
    for series in series_of(lagged):
        values = _steps(graph, series, slice(int(lagged.differenced), None))
        earlier = _steps(graph, series, slice(-1)) if lagged.differenced else None
        traced = series.input(values, earlier, _measures(graph, series))
        positions = np.arange(series.column, lagged.width, lagged.columns)
        yield graph.formula(traced, np.float64), positions


def _forecasts(graph: OnnxGraph, lagged: Lagged, decoding: Regression, mean: Symbol) -> str:
    """Give the forecasts in the series' own units, or NaN where a window lacks a reading."""
    every, outputs, parts = series_of(lagged), graph.cast(mean.name, np.float64), []
    gaps = sum(bm.sum(each.reading(_steps(graph, each)) * 0) for each in every)
    places = np.arange(decoding.width).reshape(lagged.horizon, -1).T
    for series, own in zip(every, places):
        ahead = Symbol(graph.columns(outputs, decoding.width, own))
        latest = _steps(graph, series, _LATEST)
        traced = series.forecast(ahead, latest, _measures(graph, series), decoding, graph.stored)
        parts.append(graph.formula(traced + gaps, np.float64))
    return graph.columns(graph.side_by_side(parts), decoding.width, places.ravel().argsort())


def _indicators(graph: OnnxGraph, codes: str, chosen: list[CategoricalInput]) -> _Piece:
    """Encode categories as one-hot, by comparing each column's code with each input's own."""
    widths = [each.primitive.width for each in chosen]
    columns = np.repeat(np.arange(len(chosen)), widths)
    places = np.concatenate([np.arange(width) for width in widths])
    repeated = graph.columns(codes, len(chosen), columns)
    positions = np.array([each.position for each in chosen])[columns] + places
    return graph.node("Equal", repeated, graph.constant(places + 1, np.int64)), positions


def _coded(graph: OnnxGraph, codes: str, chosen: list[CategoricalInput]) -> _Piece:
    return codes, np.array([each.position for each in chosen])
