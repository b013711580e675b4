"""Back-propagation: the steps of prediction, evaluation and training, derived from a topology.

Each function lists the operations of `model.step`: the forward pass, the loss, the backward pass,
the parameters' gradients and the updates, as far as its kind of step goes.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise

from brisknet.data.dataset import FEATURES, OUTPUTS, SAMPLE_WEIGHTS, TARGETS
from brisknet.model.embedding import parameter
from brisknet.model.formulas import WITH_PRIME_OFFSET
from brisknet.model.network import INPUT, DenseLayer, Topology
from brisknet.model.randomness import Augmentation
from brisknet.model.solvers import keeping_zeros
from brisknet.model.stages import Extent, InputNormalisation, Stage
from brisknet.model.step import (
    Backward,
    ComputeLoss,
    Concat,
    DropoutSpec,
    Embed,
    EmbeddingGradient,
    Flatten,
    Forward,
    Gather,
    GatherImages,
    GatherOneHot,
    Gradient,
    ImageDropout,
    ImageDropoutBackward,
    Operation,
    SparseForward,
    SparseGradient,
    StageBackward,
    StageForward,
    Step,
    Unflatten,
    Update,
    WriteOutputs,
    gradient_of,
)

_RAW, _INPUT_GRAD = "raw input", gradient_of(INPUT)
_SQUARED = ("squared_error", "atanh_error")


@dataclass(frozen=True)
class Objective:
    """What a step minimises, and the form that its data comes in."""

    loss: str
    class_numbers: bool = False
    """The targets are one class number for each sample, not a value for each output."""
    weighted: bool = False
    dropout: Mapping[str, DropoutSpec] = field(default_factory=dict)
    """The dropout after each hidden layer or stage, by name."""
    prime_offset: bool = False
    """The derivatives of sigmoids are raised, so the gradient is no longer the loss's own."""
    smoothing: float = 0.0
    """In training, this fraction of each label is spread evenly over all that it might have
    been."""
    sparse: bool = False
    """The features are compressed rows."""
    augmentation: Augmentation = field(default_factory=Augmentation)

    def with_offset(self, activation: str) -> str:
        """Name the activation whose derivative the backward pass uses in this one's place."""
        return WITH_PRIME_OFFSET.get(activation, activation) if self.prime_offset else activation


def prediction_step(topology: Topology, sparse: bool = False) -> Step:
    """Build the step that only writes the outputs."""
    return _step(topology, [*_forward(topology, sparse), _write_outputs(topology)])


def evaluation_step(topology: Topology, objective: Objective) -> Step:
    """Build the step that predicts and sums the loss, without dropout or smoothing."""
    comparison = _loss_operations(topology, replace(objective, smoothing=0))
    return _step(
        topology, [*_forward(topology, objective.sparse), *comparison, _write_outputs(topology)]
    )


def gradient_step(topology: Topology, objective: Objective) -> Step:
    """Build the step that sums the loss and leaves every gradient. The topology must be a chain."""
    operations = _forward(topology, objective.sparse, objective)
    operations += _loss_operations(topology, objective)
    for lower, upper in reversed(list(pairwise(topology.layers))):
        activation = objective.with_offset(lower.activation)
        dropout = objective.dropout.get(lower.name)
        operations.append(
            Backward(_grad(upper), upper.weights, lower.name, _grad(lower), activation, dropout)
        )
    operations += _below_the_layers(topology, objective)
    for layer in topology.layers:
        (source,) = layer.sources
        if objective.sparse and source == INPUT:
            operations.append(SparseGradient(FEATURES, _grad(layer), layer.weights))
        else:
            operations.append(Gradient(source, _grad(layer), layer.weights))
        operations.append(Gradient(None, _grad(layer), layer.bias))
    return _step(topology, operations)


def training_step(
    topology: Topology,
    objective: Objective,
    rule: str,
    constants: Mapping[str, float],
    rate_multipliers: Mapping[str, float] | None = None,
) -> Step:
    """Build the gradient step followed by an update of every parameter.

    Only the layers' weights are penalised and decayed. `rate_multipliers` scale the learning rates
    of an embedding's parameters, by their roles.
    """
    operations, shapes = list(gradient_step(topology, objective).operations), topology.shapes()
    free = {"fan_in": 1, **constants, "alpha": 0, "weight_decay": 0}
    for part in topology.embedding:
        for role in part.learnt():
            operations.append(
                Update(parameter(part, role), rule, free, (rate_multipliers or {}).get(role, 1))
            )
    for stage in (each for each in topology.stages if each not in topology.convolutions):
        operations += [Update(stage.parameter(role), rule, free) for role in stage.learnt()]
    for layer in topology.weighted:
        own = {"fan_in": math.prod(shapes[layer.weights][:-1]) + 1, **constants}
        operations.append(Update(layer.weights, keeping_zeros(rule) if layer.pruned else rule, own))
        operations.append(Update(layer.bias, rule, free | {"fan_in": own["fan_in"]}))
    return _step(topology, operations)


def extents(stages: tuple[Stage, ...]) -> dict[str, Extent]:
    """Return the extent of every buffer of images, and of its gradient."""
    values = {name: stage.result for stage in stages for name in (stage.name, _dropped(stage))}
    return values | {gradient_of(name): extent for name, extent in values.items()}


@dataclass(frozen=True)
class _ImagePath:
    """Lists the operations that take a batch through the image stages, and its gradient back."""

    stages: tuple[Stage, ...]
    training: bool = False
    dropout: Mapping[str, DropoutSpec] = field(default_factory=dict)
    """The dropout after each stage, by name."""
    augmentation: Augmentation = field(default_factory=Augmentation)

    def forward(self) -> Iterator[Operation]:
        source = ""
        for stage in self.stages:
            if isinstance(stage, InputNormalisation):
                yield GatherImages(stage, FEATURES, self.augmentation)
            else:
                yield StageForward(stage, source, self.training)
            source, _ = self._passed_on(stage)
            if source != stage.name:
                yield ImageDropout(stage.name, source, self.dropout[stage.name])
        yield Flatten(source, INPUT)

    @property
    def learns(self) -> bool:
        return any(stage.learnt() for stage in self.stages)

    @property
    def last_activation(self) -> str:
        """The activation that made the values which the dense layers read."""
        return self._passed_on(self.stages[-1])[1]

    def backward(self) -> Iterator[Operation]:
        """Go from the gradient of the flattened features down to the lowest stage that learns."""
        lowest = next(number for number, stage in enumerate(self.stages) if stage.learnt())
        yield Unflatten(gradient_of(INPUT), gradient_of(self._passed_on(self.stages[-1])[0]))
        for number in reversed(range(lowest, len(self.stages))):
            stage = self.stages[number]
            assert not isinstance(stage, InputNormalisation)
            if dropout := self.dropout.get(stage.name):
                grads = gradient_of(self._passed_on(stage)[0]), gradient_of(stage.name)
                yield ImageDropoutBackward(*grads, dropout, stage.name, stage.activation)
            source, activation = self._passed_on(self.stages[number - 1])
            output = gradient_of(source) if number > lowest else None
            yield StageBackward(stage, source, gradient_of(stage.name), output, activation)

    def _passed_on(self, stage: Stage) -> tuple[str, str]:
        """Name the buffer that is read next, and the activation that its gradient goes through."""
        if stage.name in self.dropout:
            return _dropped(stage), "identity"
        return stage.name, stage.activation


def _below_the_layers(topology: Topology, objective: Objective) -> list[Operation]:
    """List the backward pass through the embedding or the stages, if they learn."""
    first, path = topology.layers[0], _image_path(topology, objective)
    backward = partial(Backward, _grad(first), first.weights, INPUT, _INPUT_GRAD)
    if topology.embedding:
        return [backward("identity"), *_by_part(topology, EmbeddingGradient, _INPUT_GRAD)]
    return [backward(path.last_activation), *path.backward()] if path.learns else []


def _image_path(topology: Topology, training: Objective | None) -> _ImagePath:
    if not training:
        return _ImagePath(topology.stages)
    return _ImagePath(topology.stages, True, training.dropout, training.augmentation)


def _forward(
    topology: Topology, sparse: bool, training: Objective | None = None
) -> list[Operation]:
    """List the forward pass as far as the logits, which losses start from."""
    if sparse and not topology.takes_sparse:
        raise ValueError("only a chain of dense layers takes compressed rows")
    operations: list[Operation] = []
    dropout = training.dropout if training else {}
    if topology.stages:
        operations += _image_path(topology, training).forward()
    elif not sparse:
        operations.append(Gather(FEATURES, _RAW if topology.embedding else INPUT))
    operations += _by_part(topology, Embed, INPUT)
    for layer, (source, join) in zip(topology.layers, _inputs(topology)):
        activation = "identity" if layer is topology.output else layer.activation
        parameters, drop = (layer.weights, layer.bias), dropout.get(layer.name)
        kind, source = (
            (SparseForward, FEATURES) if sparse and source == INPUT else (Forward, source)
        )
        operations += [join] if join else []
        operations.append(kind(source, *parameters, layer.name, activation, drop, layer.limit))
    return operations


def _by_part(
    topology: Topology, kind: type[Embed | EmbeddingGradient], units: str
) -> list[Operation]:
    """List one operation for each part of the embedding."""
    firsts = accumulate((part.units for part in topology.embedding), initial=0)
    return [kind(part, _RAW, units, first) for part, first in zip(topology.embedding, firsts)]


def _inputs(topology: Topology) -> Iterator[tuple[str, Concat | None]]:
    """Yield the buffer that each layer reads, and what must be appended to it first.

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
        yield buffer, Concat(new, buffer, first_column) if new else None
        joined = layer.sources


def _loss_operations(topology: Topology, objective: Objective) -> list[Operation]:
    output = topology.output
    fetch = GatherOneHot if objective.class_numbers else Gather
    weights = SAMPLE_WEIGHTS if objective.weighted else None
    # Scikit-learn reports squared gradient as a mean over the outputs, yet descends on their sum.
    factor = 1 / output.units if objective.loss in _SQUARED else 1.0
    activation = output.activation
    if objective.loss in _SQUARED:  # the other losses have no flat spot at the output
        activation = objective.with_offset(activation)
    choices = output.units if output.activation == "softmax" else 2
    smoothing = 1 - objective.smoothing, objective.smoothing / choices
    buffers = output.name, TARGETS, weights, _grad(output)
    return [
        fetch(TARGETS, TARGETS),
        *([Gather(weights, weights)] if weights else []),
        ComputeLoss(*buffers, objective.loss, activation, factor, smoothing),
    ]


def _write_outputs(topology: Topology) -> WriteOutputs:
    return WriteOutputs(topology.output.name, OUTPUTS, topology.output.activation)


def _step(topology: Topology, operations: list[Operation]) -> Step:
    """Wrap operations in a step that knows the width of every buffer."""
    widths = topology.widths() | {TARGETS: topology.output.units, SAMPLE_WEIGHTS: 1}
    widths |= {_grad(layer): layer.units for layer in topology.layers}
    widths |= {FEATURES: topology.inputs, _RAW: topology.inputs, _INPUT_GRAD: widths[INPUT]}
    for join in (each for each in operations if isinstance(each, Concat)):
        widths[join.output] = join.first_column + sum(widths[each] for each in join.inputs)
    return Step(tuple(operations), widths, extents=extents(topology.stages))


def _grad(layer: DenseLayer) -> str:
    return gradient_of(layer.name)


def _dropped(stage: Stage) -> str:
    return f"{stage.name}.dropped"
