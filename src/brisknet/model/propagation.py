"""The steps of bunch-mode back-propagation, derived from a topology."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from brisknet.data.dataset import CASE_WEIGHTS, FEATURES, OUTPUTS, TARGETS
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


@dataclass(frozen=True)
class Objective:
    """What a step minimises, and the form that its data comes in."""

    loss: str
    class_numbers: bool = False
    """The targets are one class number for each case, not a value for each output."""
    weighted: bool = False
    dropout: Mapping[str, Dropout] = field(default_factory=dict)
    """By hidden layer."""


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
        dropout = objective.dropout.get(lower.name)
        operations.append(
            Backward(
                _error(upper), upper.weights, lower.name, _error(lower), lower.activation, dropout
            )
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
    operations = list(gradient_step(topology, objective).operations)
    for layer in topology.layers:
        operations.append(Update(layer.weights, rule, constants))
        operations.append(Update(layer.bias, rule, {**constants, "alpha": 0, "weight_decay": 0}))
    return _step(topology, operations)


def _forward(topology: Topology, dropout: Mapping[str, Dropout]) -> list[Operation]:
    """Leaves the output layer as sums, which is what losses start from."""
    operations: list[Operation] = [Gather(FEATURES, INPUT)]
    for layer in topology.layers:
        source = layer.sources[0]
        if len(layer.sources) > 1:
            source = _joined(layer)
            operations.append(Join(layer.sources, source))
        activation = "identity" if layer is topology.output else layer.activation
        operations.append(
            Forward(
                source, layer.weights, layer.bias, layer.name, activation, dropout.get(layer.name)
            )
        )
    return operations


def _compare(topology: Topology, objective: Objective) -> list[Operation]:
    output = topology.output
    fetch = OneHot if objective.class_numbers else Gather
    weights = CASE_WEIGHTS if objective.weighted else None
    # Scikit-learn reports squared error as a mean over the outputs, yet descends on their sum.
    factor = 1 / output.units if objective.loss == "squared_error" else 1.0
    return [
        fetch(TARGETS, TARGETS),
        *([Gather(weights, weights)] if weights else []),
        Compare(
            output.name, TARGETS, weights, _error(output), objective.loss, output.activation, factor
        ),
    ]


def _emit(topology: Topology) -> Emit:
    return Emit(topology.output.name, OUTPUTS, topology.output.activation)


def _step(topology: Topology, operations: list[Operation]) -> Step:
    widths = topology.widths() | {TARGETS: topology.output.units, CASE_WEIGHTS: 1}
    for layer in topology.layers:
        widths[_error(layer)] = layer.units
        widths[_joined(layer)] = sum(widths[source] for source in layer.sources)
    return Step(tuple(operations), widths)


def _error(layer: Dense) -> str:
    return f"{layer.name}.error"


def _joined(layer: Dense) -> str:
    return f"{layer.name}.input"
