"""A graph's inputs, and the nodes that make the network's inputs of them."""

from collections.abc import Collection, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.primitives import Coded, OneHot
from brisknet.formats.onnx.graph import Graph
from brisknet.formats.portable.inputs import Categories, Inputs, utf8
from brisknet.formats.portable.tracing import Variable

_MATRIX = "X"

_Piece: TypeAlias = tuple[str, NDArray[np.int64]]
"""A tensor, and the positions of its columns among the network's inputs."""


def input_names(inputs: Inputs, outputs: Collection[str]) -> list[str]:
    """A column keeps its name, unless that is empty or an output's."""
    if _is_matrix(inputs):
        return [_MATRIX]
    names = [utf8(each.name).decode() for each in inputs.columns]
    for place, name in enumerate(names):
        if not name or name in outputs:
            while name in names or name in outputs:
                name += "_"
            names[place] = name
    return names


def number_type(inputs: Inputs) -> type:
    return np.float64 if inputs.are_encoded else np.float32


def encoded(graph: Graph, inputs: Inputs, names: list[str]) -> str:
    numbers, texts = _declare(graph, inputs, names)
    if not inputs.are_encoded:
        return graph.side_by_side(numbers)
    pieces = list(_of_numbers(graph, inputs, numbers))
    for kind, make in ((OneHot, _indicators), (Coded, _coded)):
        if chosen := [each for each in inputs.categories if isinstance(each.primitive, kind)]:
            codes = [graph.codes(texts[each.column], each.codes()) for each in chosen]
            pieces.append(make(graph, graph.side_by_side(codes), chosen))
    joined = graph.side_by_side([graph.cast(tensor, np.float32) for tensor, _ in pieces])
    order = np.concatenate([positions for _, positions in pieces]).argsort()
    return graph.columns(joined, inputs.width, order)


def _is_matrix(inputs: Inputs) -> bool:
    return all(each.holds == "numeric" for each in inputs.columns)


def _declare(graph: Graph, inputs: Inputs, names: list[str]) -> tuple[list[str], list[str]]:
    """The tensors of numbers, and those of text."""
    if _is_matrix(inputs):
        shape = inputs.image or (inputs.number_count,)
        return [graph.input(_MATRIX, number_type(inputs), *shape)], []
    numbers, texts = [], []
    for source, name in zip(inputs.columns, names):
        if source.holds == "categorical":
            texts.append(graph.input(name, object, 1))
        else:
            numbers.append(graph.input(name, np.float64, 1))
    return numbers, texts


def _of_numbers(graph: Graph, inputs: Inputs, numbers: list[str]) -> Iterator[_Piece]:
    for block in inputs.blocks:
        values = graph.columns(graph.side_by_side(numbers), inputs.number_count, block.columns)
        traced = block.traced(Variable(values), graph.stored)
        yield graph.formula(traced, np.float64), block.positions


def _indicators(graph: Graph, codes: str, chosen: list[Categories]) -> _Piece:
    """Each input compares its column's code with its own."""
    widths = [each.primitive.width for each in chosen]
    columns = np.repeat(np.arange(len(chosen)), widths)
    places = np.concatenate([np.arange(width) for width in widths])
    repeated = graph.columns(codes, len(chosen), columns)
    positions = np.array([each.position for each in chosen])[columns] + places
    return graph.node("Equal", repeated, graph.constant(places + 1, np.int64)), positions


def _coded(graph: Graph, codes: str, chosen: list[Categories]) -> _Piece:
    return codes, np.array([each.position for each in chosen])
