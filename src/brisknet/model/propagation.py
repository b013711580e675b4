"""Back-propagation: the steps of prediction, evaluation and training, derived from a graph.

graph -> the loss and its gradient -> `autodiff` -> `fusion` -> the updates -> `Step`
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from brisknet.data.dataset import FEATURES, OUTPUTS, SAMPLE_WEIGHTS, TARGETS
from brisknet.expressions import IDENTITY
from brisknet.model import graph as g
from brisknet.model.autodiff import Backpropagation
from brisknet.model.formulas import ACTIVATIONS, WITH_PRIME_OFFSET, Formula, is_averaged, loss_of
from brisknet.model.fusion import Ending, Purpose, fused
from brisknet.model.graph import Graph, Node
from brisknet.model.network import Structure
from brisknet.model.randomness import Augmentation, DropoutSpec
from brisknet.model.solvers import keeping_zeros
from brisknet.model.step import (
    ClipGradients,
    ComputeLoss,
    Gather,
    GatherOneHot,
    Operation,
    Step,
    Update,
    WriteOutputs,
    gradient_of,
)
from brisknet.model.tensors import GraphBuilder

_SQUARED = ("squared_error", "atanh_error")


@dataclass(frozen=True)
class Objective:
    """What a step minimises, and the form that its data comes in."""

    loss: Formula
    class_numbers: bool = False
    """The targets are one class number for each sample, not a value for each output."""
    weighted: bool = False
    dropout: Mapping[str, DropoutSpec] = field(default_factory=dict)
    """The dropout of each node's values, by its name. A topology's layers are such nodes."""
    prime_offset: bool = False
    """The derivatives of sigmoids are raised, so the gradient is no longer the loss's own."""
    smoothing: float = 0.0
    """In training, this fraction of each label is spread evenly over all that it might have
    been."""
    sparse: bool = False
    """The features are compressed rows."""
    augmentation: Augmentation = field(default_factory=Augmentation)
    clip_norm: float | None = None
    """The greatest norm that all the gradients may have together."""
    is_mixed: bool = False
    """Training may multiply in 16 bits."""


def prediction_step(structure: Structure, sparse: bool = False) -> Step:
    """Build the step that only writes the outputs."""
    return replace(_forward_step(structure, sparse))  # a copy, which a back end's plan ends with


def evaluation_step(structure: Structure, objective: Objective) -> Step:
    """Build the step that predicts and sums the loss, without dropout or smoothing."""
    graph, step = structure.graph, _forward_step(structure, objective.sparse)
    *forward, last = step.operations
    assert isinstance(last, WriteOutputs)
    grad = gradient_of(last.logits)
    loss = _loss_operations(graph, replace(objective, smoothing=0), last.logits, grad)
    return replace(
        step, operations=(*forward, *loss, last), widths={**step.widths, grad: graph.outputs}
    )


def gradient_step(structure: Structure, objective: Objective) -> Step:
    """Build the step that sums the loss and leaves the gradient of each learnt parameter."""
    graph = structure.graph
    builder = GraphBuilder(_in_training(graph, objective), trusting=True)
    assigned = {
        builder.add(g.Map(IDENTITY), [builder[source]], graph.named[name].shape).name: name
        for name, source in graph.running
    }
    forward, logits = set(builder.nodes), builder[graph.logits]
    loss = Ending(partial(_loss_operations, graph, objective))
    grad = builder.add(loss, [logits], logits.shape, name=gradient_of(logits.name))
    back = Backpropagation(builder, logits.name, grad)
    roots = [grad.name, *assigned, *back.roots]
    purpose = Purpose(
        roots, forward, back.deposits, assigned, objective.sparse, objective.augmentation
    )
    return replace(_finished(graph, builder, purpose), is_mixed=objective.is_mixed)


def training_step(
    structure: Structure,
    objective: Objective,
    rule: str,
    constants: Mapping[str, float],
    rate_multipliers: Mapping[str, float] | None = None,
    decays: Mapping[str, float] | None = None,
) -> Step:
    """Build the gradient step followed by an update of every parameter that has a gradient.

    `rate_multipliers` scale the learning rates of parameters, by the last part of their names.
    `decays` give some their own weight decay, in the same way.
    """
    graph, step = structure.graph, gradient_step(structure, objective)
    fan_ins = {
        name: math.prod(graph.named[node.inputs[1]].shape[:-1]) + 1
        for node in graph.nodes
        if isinstance(node.primitive, g.MatMul | g.Convolve)
        for name in node.inputs[1:]
    }
    operations: list[Operation] = list(step.operations)
    if objective.clip_norm:
        operations.append(ClipGradients(tuple(step.differentiated), objective.clip_norm))
    for name in (each for each in graph.learnt() if each in step.differentiated):
        kind, own = graph.parameters[name], {"fan_in": fan_ins.get(name, 1), **constants}
        own |= {} if kind.penalised else {"alpha": 0, "weight_decay": 0}
        role = name.rpartition(".")[2]
        own |= {"weight_decay": decays[role]} if decays and role in decays else {}
        multiplier = (rate_multipliers or {}).get(role, 1)
        operations.append(
            Update(name, keeping_zeros(rule) if kind.pruned else rule, own, multiplier)
        )
    return replace(step, operations=tuple(operations))


@lru_cache(maxsize=16)
def _forward_step(structure: Structure, sparse: bool) -> Step:
    """Build the forward pass, which a fit needs for every network both to score and to predict."""
    graph = structure.graph
    activation = ACTIVATIONS[graph.output_activation]
    builder = GraphBuilder(g.switched(graph, training=False).values(), trusting=True)
    ending = Ending(lambda logits, _: [WriteOutputs(logits, OUTPUTS, activation)])
    last = builder.add(ending, [builder[graph.logits]], (graph.outputs,))
    purpose = Purpose([last.name], builder.nodes, {}, {}, sparse, Augmentation())
    return _finished(graph, builder, purpose)


def _finished(graph: Graph, builder: GraphBuilder, purpose: Purpose) -> Step:
    if purpose.sparse and not graph.takes_sparse:
        raise ValueError("only a product that alone reads the input takes compressed rows")
    step = fused(builder.nodes, purpose)
    widths = {FEATURES: graph.inputs, TARGETS: graph.outputs, SAMPLE_WEIGHTS: 1}
    return replace(step, widths={**step.widths, **widths})


def _in_training(graph: Graph, objective: Objective) -> Iterator[Node]:
    """Yield the nodes as training sees them, with their dropout."""
    offsets = {ACTIVATIONS[name]: ACTIVATIONS[other] for name, other in WITH_PRIME_OFFSET.items()}
    for node in g.switched(graph, training=True).values():
        primitive, dropout = node.primitive, objective.dropout.get(node.name)
        if isinstance(primitive, g.Map) and (dropout or objective.prime_offset):
            formula = primitive.formula
            formula = offsets.get(formula, formula) if objective.prime_offset else formula
            node = replace(node, primitive=g.Map(formula, dropout))
        elif dropout:
            yield replace(node, name=(whole := f"{node.name} undropped"))
            node = replace(node, primitive=g.Map(IDENTITY, dropout), inputs=(whole,))
        yield node


def _loss_operations(graph: Graph, objective: Objective, logits: str, grad: str) -> list[Operation]:
    fetch = GatherOneHot if objective.class_numbers else Gather
    weights = SAMPLE_WEIGHTS if objective.weighted else None
    activation = graph.output_activation
    factor = 1 / graph.outputs if is_averaged(objective.loss, activation) else 1.0
    if objective.loss in _SQUARED and objective.prime_offset:  # the others have no flat spot
        activation = WITH_PRIME_OFFSET.get(activation, activation)
    choices = graph.outputs if graph.output_activation == "softmax" else 2
    smoothing = 1 - objective.smoothing, objective.smoothing / choices
    formula = loss_of(objective.loss, activation)
    return [
        fetch(TARGETS, TARGETS),
        *([Gather(weights, weights)] if weights else []),
        ComputeLoss(logits, TARGETS, weights, grad, formula, factor, smoothing),
    ]
