"""Importing a module as a graph with its weights, and giving it trained weights back."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from brisknet.backends.reference import ReferenceBackend
from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.lowering import Lowering
from brisknet.formats.pytorch.modes import are_alike, check_prediction, counter_of
from brisknet.formats.pytorch.operations import RESHAPES
from brisknet.formats.pytorch.stored import OverlapError, Source, Store
from brisknet.formats.pytorch.tracing import Call, Trace, Tracer, arrays_of, copied
from brisknet.formats.pytorch.values import Part, Value, length
from brisknet.model import graph as g
from brisknet.model.graph import Graph
from brisknet.model.graph_checks import check_graph
from brisknet.model.network import Arrays
from brisknet.model.tensors import GraphBuilder, Tensor, switch
from brisknet.model.views import Shape

_ENDINGS = ("softmax", "log_softmax", "sigmoid")
_TOLERANCE = 1e-3
"""Of the greatest output. It is to find another computation, and not rounding."""


@dataclass(frozen=True)
class Imported:
    """A module's graph and its present weights. Rows are flattened in the module's own order."""

    graph: Graph
    parameters: Arrays
    output_shape: Shape
    ending: str | None
    """The last thing that the module does, if that is "softmax", "log_softmax" or "sigmoid"."""
    _shorter: Graph = field(repr=False)

    def without_ending(self) -> Graph:
        """Give the graph that stops before the `ending`, with the same parameters."""
        return self._shorter


def imported(module: Any, sample: NDArray[Any]) -> Imported:
    """Turn a `torch.nn.Module` into a graph, and check that on a few rows of its input."""
    conversion = _Conversion(module, sample)
    result, rows = conversion.imported, conversion.tracer.rows
    backend, outputs = (
        ReferenceBackend(result.graph),
        np.zeros((len(rows), result.graph.outputs), "f"),
    )
    backend.load(result.parameters)
    backend.predict(np.ascontiguousarray(rows.reshape(len(rows), -1), np.float32), outputs)
    expected, actual = conversion.expected.ravel(), outputs.ravel()
    known = np.isfinite(expected)
    allowed = _TOLERANCE * np.abs(expected[known]).max(initial=0.01)
    if actual.shape != expected.shape or not (abs(actual - expected)[known] <= allowed).all():
        raise BrisknetError(
            "The module's trace does not predict what the module does. Its forward may use the "
            "size of the batch as a number, or keep something from one call to the next."
        )
    return result


def with_parameters(
    module: Any, sample: NDArray[Any], parameters: Mapping[str, NDArray[Any]], steps: int
) -> Any:
    """Copy a module, with the weights and running statistics of its graph after so many steps."""
    conversion = _Conversion(module, sample)
    own = {name: each.shape for name, each in conversion.imported.parameters.items()}
    given = {name: each.shape for name, each in parameters.items()}
    for name in (each for each in {**own, **given} if own.get(each) != given.get(each)):
        here, there = (f"the shape {it[name]}" if name in it else "nothing" for it in (own, given))
        raise BrisknetError(
            f"This module is not like the one that was trained: for {name} it has {here}, "
            f"where the model has {there}."
        )
    for name in own.keys() - conversion.store.pieces.keys():
        if not np.allclose(parameters[name], conversion.imported.parameters[name]):
            raise BrisknetError(
                "This module is not like the one that was trained: it has other constants. "
                "Only parameters and buffers of floats are written back."
            )
    trained = copied(module)
    arrays = arrays_of(trained)
    with torch.no_grad():
        for name, (source, places) in conversion.store.pieces.items():
            if name in own:
                values = arrays[source].detach().cpu().numpy().flatten()
                values[places] = parameters[name]
                arrays[source].copy_(torch.from_numpy(values).reshape(arrays[source].shape))
        for name, uses in conversion.counters.items():
            arrays[name] += steps * uses
    return trained


class _Conversion:
    """Traces a module in both modes, and lowers the traces into one graph."""

    def __init__(self, module: Any, sample: NDArray[Any]) -> None:
        self.tracer = tracer = Tracer(module, np.asarray(sample))
        self.expected = tracer.outputs(training=False)
        tracer.outputs(training=True)
        training, prediction = tracer.trace(training=True), tracer.trace(training=False)
        check_prediction(prediction)
        self.counters = Counter(filter(None, map(counter_of, training.calls)))
        traces = [training] if are_alike(training, prediction) else [training, prediction]
        self._sources = _sources_of(tracer.module, traces)
        kept_whole: set[str] = set()
        while True:
            self.store = Store(self._sources, kept_whole, tracer.batch)
            try:
                self.imported = self._lowered(traces)
                return
            except OverlapError as error:
                kept_whole.add(error.source)

    def _lowered(self, traces: list[Trace]) -> Imported:
        store, batch, shape = self.store, self.tracer.batch, self.tracer.rows.shape[1:]
        x = Value.plain(store.input(shape or (1,)), (batch, *shape), Part(0, 1, batch))
        modes = [(each, Lowering(each, store, x, self._sources)) for each in traces]
        outputs = [lowering.value(trace.output) for trace, lowering in modes]
        logits = _either(outputs)
        output_shape = _sample_shape(outputs[-1])
        endings = [_ending_of(trace, logits.node.size) for trace in traces]
        shorter = _either(
            [
                lowering.value(ending.first).reshaped(output.shape) if ending else output
                for (_, lowering), ending, output in zip(modes, endings, outputs)
            ]
        )
        ending = next((each.name for each in reversed(endings) if each), None)
        roots = [logits.name, shorter.name, *store.running, *store.running.values()]
        needed = g.needed_for(store.nodes, roots)
        labels = self._labels(*modes[-1], needed)
        graphs = [self._finished(each, needed, labels) for each in (logits, shorter)]
        parameters = {name: store.arrays[name] for name in graphs[0].parameters}
        return Imported(graphs[0], parameters, output_shape, ending, graphs[1])

    def _labels(
        self, trace: Trace, lowering: Lowering, needed: Mapping[str, Any]
    ) -> dict[str, str]:
        """Find each submodule's values, as views that no step computes unless it is asked to."""
        labels = {}
        for label, call in trace.labels.items():
            with suppress(BrisknetError):
                value = lowering.value(call)
                if value.batch and isinstance(value.source, Tensor) and value.source.name in needed:
                    dims = (it for it in range(value.rank) if value.shape[it] != value.batch.size)
                    labels[label] = value.for_each_sample([value.whole(it) for it in dims]).name
        return labels

    def _finished(self, logits: Tensor, needed: Mapping[str, Any], labels: dict[str, str]) -> Graph:
        store = self.store
        kept = (it for it in store.nodes.values() if it.name in needed or it.primitive == g.Input())
        builder = GraphBuilder(kept)
        builder.dropout, builder.running = store.dropout, store.running
        graph = builder.finish(builder[logits.name])
        views = g.needed_for(store.nodes, labels.values())
        extra = {name: node for name, node in views.items() if name not in graph.named}
        graph = replace(graph, nodes=(*graph.nodes, *extra.values()), labels=tuple(labels.items()))
        check_graph(graph)
        return graph


def _sources_of(module: Any, traces: list[Trace]) -> dict[str, Source]:
    """Give the arrays that become parameters. The others, such as masks, are constants."""
    lookups = (it for trace in traces for it in trace.calls if it.name == "embedding")
    tables = {each.first.first for each in lookups if each.first.name == "array"}
    sources = {}
    for name, array in arrays_of(module).items():
        if array.is_floating_point() and array.numel() and array.isfinite().all():
            sources[name] = Source(
                array.detach().float().numpy(), array.requires_grad, name in tables
            )
        elif array.requires_grad and array.numel():
            raise BrisknetError(f"The module's parameter {name} must hold finite real numbers.")
    return sources


def _either(outputs: list[Value]) -> Tensor:
    """Give each sample's row of outputs, from those of training and perhaps of prediction."""
    if len({_sample_shape(each) for each in outputs}) > 1:
        raise BrisknetError("The module's output must have one shape in training and prediction.")
    rows = [it.laid([[part for dim in range(it.rank) for part in it.whole(dim)]]) for it in outputs]
    if not all(each.batched for each in rows):
        raise BrisknetError("The module's output does not depend on its input.")
    return switch(*rows) if rows[1:] else rows[0]


def _sample_shape(output: Value) -> Shape:
    batch = output.batch
    if not batch or batch.dim or batch.step * batch.size != output.shape[0]:
        raise BrisknetError("The module's output must have the samples along its first axis.")
    return (length(output.whole(0)),) * (batch.step > 1) + output.shape[1:]


def _ending_of(trace: Trace, outputs: int) -> Call | None:
    """Find a last sigmoid, or a last softmax over all of a sample's outputs."""
    call = trace.output
    while call.name in RESHAPES:
        call = call.first
    is_overwritten = any(each.is_in_place for each in trace.calls[trace.calls.index(call) :])
    if call.name not in _ENDINGS or is_overwritten:
        return None
    is_whole = call.name == "sigmoid" or call.result.shape[call.arguments["dim"]] == outputs
    return call if is_whole else None
