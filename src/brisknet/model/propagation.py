"""The steps of bunch-mode back-propagation, derived from a topology."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from brisknet.data.dataset import CASE_WEIGHTS, FEATURES, OUTPUTS, TARGETS
from brisknet.model.activations import WITH_PRIME_OFFSET
from brisknet.model.network import INPUT, Dense, Topology
from brisknet.model.step import (
    Backward,
    Compare,
    Dropout,
    Emit,
    Forward,
    Gather,
    Gradient,
    Join,
    OneHot,
    Operation,
    Step,
    Update,
)

_SQUARED = ("squared_error", "atanh_error")


@dataclass(frozen=True)
class Objective:
    """What a step minimises, and the form that its data comes in."""

    loss: str
    class_numbers: bool = False
    """The targets are one class number for each case, not a value for each output."""
    weighted: bool = False
    dropout: Mapping[str, Dropout] = field(default_factory=dict)
    """By hidden layer."""
    prime_offset: bool = False
    """Slopes of sigmoids are raised, so the gradient is no longer the loss's own."""

    def sloped(self, activation: str) -> str:
        return WITH_PRIME_OFFSET.get(activation, activation) if self.prime_offset else activation


def prediction_step(topology: Topology) -> Step:
    return _step(topology, [*_forward(topology, {}), _emit(topology)])


def evaluation_step(topology: Topology, objective: Objective) -> Step:
    """Predicts and tallies the loss, without dropout."""
    return _step(
        topology, [*_forward(topology, {}), *_compare(topology, objective), _emit(topology)]
    )


def gradient_step(topology: Topology, objective: Objective) -> Step:
    """Tallies the loss and leaves every gradient. The topology must be a chain."""
    operations = _forward(topology, objective.dropout) + _compare(topology, objective)
    for lower, upper in reversed(list(pairwise(topology.layers))):
        activation, dropout = objective.sloped(lower.activation), objective.dropout.get(lower.name)
        operations.append(
            Backward(_error(upper), upper.weights, lower.name, _error(lower), activation, dropout)
        )
    for layer in topology.layers:
        (source,) = layer.sources
        operations.append(Gradient(source, _error(layer), layer.weights))
        operations.append(Gradient(None, _error(layer), layer.bias))
    return _step(topology, operations)


def training_step(
    topology: Topology, objective: Objective, rule: str, constants: Mapping[str, float]
) -> Step:
    """The gradient step and then every update. Biases are neither penalised nor decayed."""
    operations, shapes = list(gradient_step(topology, objective).operations), topology.shapes()
    for layer in topology.layers:
        own = {"fan_in": shapes[layer.weights][0] + 1, **constants}
        operations.append(Update(layer.weights, rule, own))
        operations.append(Update(layer.bias, rule, {**own, "alpha": 0, "weight_decay": 0}))
    return _step(topology, operations)


def _forward(topology: Topology, dropout: Mapping[str, Dropout]) -> list[Operation]:
    """Leaves the output layer as sums, which is what losses start from."""
    operations: list[Operation] = [Gather(FEATURES, INPUT)]
    for layer, (source, join) in zip(topology.layers, _inputs(topology)):
        activation = "identity" if layer is topology.output else layer.activation
        parameters, drop = (layer.weights, layer.bias), dropout.get(layer.name)
        operations += [join] if join else []
        operations.append(Forward(source, *parameters, layer.name, activation, drop, layer.limit))
    return operations


def _inputs(topology: Topology) -> Iterator[tuple[str, Join | None]]:
    """The buffer that each layer reads, and what must be added to it first.

    In a cascade each layer's sources extend those of the one before, so one buffer serves all.
    """
    widths, buffer = topology.widths(), ""
    joined: tuple[str, ...] = ()
    for layer in topology.layers:
        if len(layer.sources) == 1:
            yield layer.sources[0], None
            continue
        if not joined or layer.sources[: len(joined)] != joined:
            buffer, joined = f"{layer.name}.input", ()
        new, first_column = layer.sources[len(joined) :], sum(widths[each] for each in joined)
        yield buffer, Join(new, buffer, first_column) if new else None
        joined = layer.sources


def _compare(topology: Topology, objective: Objective) -> list[Operation]:
    output = topology.output
    fetch = OneHot if objective.class_numbers else Gather
    weights = CASE_WEIGHTS if objective.weighted else None
    # Scikit-learn reports squared error as a mean over the outputs, yet descends on their sum.
    factor = 1 / output.units if objective.loss in _SQUARED else 1.0
    activation = output.activation
    if objective.loss in _SQUARED:  # the other losses have no flat spot at the output
        activation = objective.sloped(activation)
    return [
        fetch(TARGETS, TARGETS),
        *([Gather(weights, weights)] if weights else []),
        Compare(output.name, TARGETS, weights, _error(output), objective.loss, activation, factor),
    ]


def _emit(topology: Topology) -> Emit:
    return Emit(topology.output.name, OUTPUTS, topology.output.activation)


def _step(topology: Topology, operations: list[Operation]) -> Step:
    widths = topology.widths() | {TARGETS: topology.output.units, CASE_WEIGHTS: 1}
    widths |= {_error(layer): layer.units for layer in topology.layers}
    for join in (each for each in operations if isinstance(each, Join)):
        widths[join.output] = join.first_column + sum(widths[each] for each in join.inputs)
    return Step(tuple(operations), widths)


def _error(layer: Dense) -> str:
    return f"{layer.name}.error"
