"""The graph of a `Topology`: its image stages or its embedding, and then its dense layers."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from brisknet.expressions import SYMBOLIC, traced
from brisknet.model import blocks
from brisknet.model import graph as g
from brisknet.model.embedding import parameter
from brisknet.model.formulas import Formula, activation_of, clip
from brisknet.model.stages import Convolution, InputNormalisation, Normalisation, Pooling, Stage
from brisknet.model.tensors import INPUT, GraphBuilder, Tensor, concat, linear

if TYPE_CHECKING:
    from brisknet.model.network import Topology


@lru_cache(maxsize=16)  # the members of an ensemble are often alike
def graph_of(topology: "Topology") -> g.Graph:
    """Build a graph in which the values of each stage and layer have its name."""
    builder, shapes, learnt = GraphBuilder(trusting=True), topology.shapes(), set(topology.learnt())
    first, *stages = topology.stages or [None]
    x = (
        builder.pixels(first)
        if isinstance(first, InputNormalisation)
        else builder.input((topology.inputs,))
    )
    pruned = {layer.weights: layer.pruned for layer in topology.weighted}
    for name, shape in shapes.items():
        kind = g.Parameter(name in learnt, name in pruned, pruned.get(name, False))
        builder.add(kind, (), shape, False, name)
    for stage in stages:
        assert stage
        x = _finished(_through(stage, x), stage.activation, stage.name)
    if parts := topology.embedding:
        given = [builder[parameter(part, role)] for part in parts for role in part.shapes()]
        x = builder.add(g.Embed(parts), [x, *given], (sum(part.units for part in parts),))
    values = {INPUT: x.flatten()}
    for layer in topology.layers:
        source = concat([values[each] for each in layer.sources])
        x = linear(source, builder[layer.weights], builder[layer.bias])
        formula = activation_of("identity" if layer is topology.output else layer.activation)
        if (limit := layer.limit) is not None:
            formula = formula.of(traced(lambda x, limit=limit: clip(SYMBOLIC, x, limit)))
        x = values[layer.name] = _finished(x, formula, layer.name)
    activation, running = topology.output.activation, tuple(builder.running.items())
    assert isinstance(activation, str)
    return g.Graph(tuple(builder.nodes.values()), x.name, activation, running=running)


def _through(stage: Stage, x: Tensor) -> Tensor:
    given = [x.builder[stage.parameter(role)] for role in stage.shapes()]
    if isinstance(stage, Normalisation):
        scale, shift, mean, variance = given
        return blocks.batch_norm(x, (scale, shift), (mean, variance), stage.momentum, stage.epsilon)
    if isinstance(stage, Pooling):
        return x.builder.add(g.Pool(stage), [x], stage.result.shape)
    assert isinstance(stage, Convolution)
    layer = replace(stage, activation="identity")
    return x.builder.add(g.Convolve(layer), [x, *given], stage.result.shape)


def _finished(x: Tensor, activation: Formula, name: str) -> Tensor:
    """Apply an activation, and give the result, which is the latest node, a layer's name."""
    node = x.builder.nodes.pop(blocks.activated(x, activation).name)
    x.builder.nodes[name] = replace(node, name=name)
    return x.builder[name]
