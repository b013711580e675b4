"""Exporting a model as a FANN .net file that predicts from raw inputs, with `fann_run` alone."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import as_float32, is_finite
from brisknet.data.decoding import Regression
from brisknet.data.encoding import ByColumn, Selected
from brisknet.data.primitives import Missing, Standardised
from brisknet.errors import BrisknetError
from brisknet.formats.fann import CLIP, FUNCTIONS, NUMBERS, SATURATING
from brisknet.model.model import Model
from brisknet.model.network import INPUT, DenseLayer, Net, Topology

_NEVER_CLIPPED = 2.0**-40
"""A steepness so slight that FANN's clipping is out of reach. The weights make up for it."""
_RELU_RANGE = 2.0**30
"""Released FANNs have no ReLU, but their ramp is one while the sums are scaled down by this."""
_MOST_SCALES = 2**12
"""So many scales from zero, float32 rounds a number by a ten-thousandth of its range."""

_TRAINING_DEFAULTS = """\
learning_momentum=0
training_algorithm=2
train_error_function=1
train_stop_function=0
cascade_output_change_fraction=0.01
quickprop_decay=-0.0001
quickprop_mu=1.75
rprop_increase_factor=1.2
rprop_decrease_factor=0.5
rprop_delta_min=0
rprop_delta_max=50
rprop_delta_zero=0.1
cascade_output_stagnation_epochs=12
cascade_candidate_change_fraction=0.01
cascade_candidate_stagnation_epochs=12
cascade_max_out_epochs=150
cascade_min_out_epochs=50
cascade_max_cand_epochs=150
cascade_min_cand_epochs=50
cascade_num_candidate_groups=2
bit_fail_limit=0.35
cascade_candidate_limit=1000
cascade_weight_multiplier=0.4
cascade_activation_functions_count=10
cascade_activation_functions=3 5 7 8 10 11 14 15 16 17
cascade_activation_steepnesses_count=4
cascade_activation_steepnesses=0.25 0.5 0.75 1"""
"""FANN's reader insists on all of these, in this order."""


Scaling: TypeAlias = tuple[NDArray[np.float64], NDArray[np.float64]]


class _FannLayer(NamedTuple):
    """A layer in FANN's terms."""

    weights: NDArray[np.float32]
    """A row for each neuron that it can see, in FANN's order, with the bias among them."""
    function: int
    steepness: float


def to_bytes(model: Model) -> bytes:
    network, scaling = _on_raw_columns(_only_network(model), model)
    network = _with_target_scaling(network, model)
    topology, layers = network.layered, _FannTranslator(network, scaling).layers()
    biases = int(topology.is_chain)  # a shortcut network has only the inputs' one
    neurons, connections, first = [(0, 0, 0.0)] * (topology.inputs + 1), [], 0
    for weights, function, steepness in layers:
        connections += [pair for column in weights.T.tolist() for pair in enumerate(column, first)]
        first = len(neurons) if topology.is_chain else 0
        neurons += [(len(weights), function, steepness)] * weights.shape[1] + [(0, 0, 0.0)] * biases
    sizes = [topology.inputs + 1, *(layer.units + biases for layer in topology.layers)]
    lines = [
        "FANN_FLO_2.1",
        f"num_layers={len(sizes)}\nlearning_rate=0.7\nconnection_rate=1\nnetwork_type={1 - biases}",
        _TRAINING_DEFAULTS,
        "layer_sizes=" + "".join(f"{size} " for size in sizes),
        "scale_included=0",
        "neurons (num_inputs, activation_function, activation_steepness)="
        + "".join(f"({count}, {code}, {steepness:.9e}) " for count, code, steepness in neurons),
        "connections (connected_to_neuron, weight)="
        + "".join(f"({source}, {weight:.9e}) " for source, weight in connections),
    ]
    return "\n".join([*lines, ""]).encode()


def _only_network(model: Model) -> Net:
    if len(model.members) > 1:
        raise _refusal(
            f"it averages {len(model.members)} networks, and a file holds one. "
            "Train a single cascade or mlp instead"
        )
    if model.members[0].layered.embedding:
        raise _refusal("FANN has no embeddings. Train a cascade or a plain perceptron instead")
    for layer in model.members[0].layered.layers:
        if layer.activation == "softmax":
            raise _refusal(
                "FANN has no softmax. Train with logistic outputs instead: "
                'output_activation="logistic", or --output-activation logistic'
            )
        if layer.activation not in NUMBERS:
            raise _refusal(f"FANN has no {layer.activation} activation")
    return model.members[0]


def _on_raw_columns(network: Net, model: Model) -> tuple[Net, Scaling]:
    """Rewire the network to take every raw column, and give the scaling of each.

    Even an ignored column gets an input. No value is ever missing.
    """
    encoding, topology = model.encoding, network.layered
    rows, scales, offsets = np.full(encoding.columns, -1), *np.zeros((2, encoding.columns))
    if isinstance(encoding, Selected):
        rows[encoding.kept], scales[encoding.kept] = range(encoding.width), 1 / encoding.scales
    elif isinstance(encoding, ByColumn):
        places = {each.name: place for place, each in enumerate(encoding.sources)}
        for row, each in _linear_inputs(encoding):
            _require_digits(f"the column {each.name!r}", each.mean, each.scale)
            place = places[each.name]
            rows[place], scales[place], offsets[place] = (
                row,
                1 / each.scale,
                -each.mean / each.scale,
            )
    else:
        return network, (scales + 1, offsets)
    parameters = dict(network.parameters)
    for layer in (each for each in topology.layers if each.sources[0] == INPUT):
        own, others = np.split(parameters[layer.weights], [topology.inputs])
        parameters[layer.weights] = np.vstack([own[rows] * (rows >= 0)[:, None], others])
    return Net(Topology(encoding.columns, topology.layers), parameters), (scales, offsets)


def _linear_inputs(encoding: ByColumn) -> list[tuple[int, Standardised]]:
    for source in encoding.sources:
        if source.holds not in ("numeric", "ignored"):
            cells = "dates" if source.holds == "date" else "text"
            raise _refusal(f"FANN takes only numbers, and the column {source.name!r} holds {cells}")
    for each in encoding.primitives:
        if not isinstance(each, Standardised | Missing) or getattr(each, "limit", None):
            raise _refusal(f"FANN cannot tame the outliers of the column {each.name!r}")
    numbered = enumerate(encoding.primitives)
    return [(row, each) for row, each in numbered if isinstance(each, Standardised)]


def _with_target_scaling(network: Net, model: Model) -> Net:
    """Fold the targets' scaling into a linear output layer, adding one if needed."""
    decoding, topology = model.decoding, network.layered
    if not (isinstance(decoding, Regression) and decoding.rescales):
        return network
    names = [f"the target {each!r}" for each in decoding.names] or ["a target"] * decoding.width
    for name, mean, scale in np.broadcast(np.array(names, object), decoding.mean, decoding.scale):
        _require_digits(name, mean, scale)
    if any(decoding.non_negative):
        return _with_floor(network, decoding)
    output, parameters = topology.output, dict(network.parameters)
    if output.activation != "identity" or output.limit:
        output = DenseLayer("scaled output", (output.name,), output.units, "identity")
        topology = Topology(topology.inputs, (*topology.layers, output))
        parameters[output.weights] = np.eye(output.units, dtype=np.float32)
        parameters[output.bias] = np.zeros(output.units, np.float32)
    scale = np.array(decoding.scale)
    parameters[output.weights] = as_float32(parameters[output.weights] * scale)
    parameters[output.bias] = as_float32(parameters[output.bias] * scale + decoding.mean)
    return Net(topology, parameters)


def _with_floor(network: Net, decoding: Regression) -> Net:
    """Split each output into its parts above and below zero, and scale those that are kept."""
    topology, width = network.layered, decoding.width
    parts = DenseLayer("parts", (topology.output.name,), 2 * width, "relu")
    output = DenseLayer("scaled output", (parts.name,), width, "identity")
    signs, scale = np.hstack([np.eye(width), -np.eye(width)]), np.array(decoding.scale)
    is_kept = np.append(np.ones(width), np.logical_not(decoding.non_negative))
    added = {
        parts.weights: signs,
        parts.bias: (np.ones(width) * decoding.mean / scale) @ signs,
        output.weights: (signs * is_kept).T * scale,
        output.bias: np.zeros(width),
    }
    parameters = network.parameters | {name: as_float32(each) for name, each in added.items()}
    return Net(Topology(topology.inputs, (*topology.layers, parts, output)), parameters)


@dataclass
class _FannTranslator:
    """Converts layers to FANN's activations and steepnesses.

    For each layer's values, ours = FANN's * scale + offset. The layers above fold that in.
    """

    network: Net
    input_scaling: Scaling

    def layers(self) -> list[_FannLayer]:
        self._scalings = {INPUT: self.input_scaling}
        layers = [self._translated(layer) for layer in self.network.layered.layers]
        if not all(is_finite(layer.weights) for layer in layers):
            raise _refusal("with the scaling folded in, its weights are too large for float32")
        return layers

    def _translated(self, layer: DenseLayer) -> _FannLayer:
        number, steepness, shrinking = self._function(layer)
        rows = self._incoming(layer) / (FUNCTIONS[number].stretch * steepness * shrinking)
        self._scalings[layer.name] = np.full(layer.units, shrinking), np.zeros(layer.units)
        return _FannLayer(as_float32(rows), number, steepness)

    def _function(self, layer: DenseLayer) -> tuple[int, float, float]:
        """Give FANN's function and steepness, and how much smaller its values are."""
        number = NUMBERS[str(layer.activation)]
        stretch = FUNCTIONS[number].stretch
        if layer.limit:
            return number, stretch * CLIP / layer.limit, 1.0
        if layer.activation == "relu" and layer is not self.network.layered.output:
            return NUMBERS["ramp"], 1 / _RELU_RANGE, _RELU_RANGE
        return number, 1 / stretch if layer.activation in SATURATING else _NEVER_CLIPPED, 1.0

    def _incoming(self, layer: DenseLayer) -> NDArray[np.float64]:
        topology, parameters = self.network.layered, self.network.parameters
        ends = np.cumsum([len(self._scalings[name][0]) for name in layer.sources])
        own = dict(zip(layer.sources, np.split(parameters[layer.weights], ends[:-1])))
        bias, blocks = parameters[layer.bias].astype(float), []
        for name in layer.sources if topology.is_chain else self._scalings:
            scale, offset = self._scalings[name]
            weights = own.get(name, np.zeros((len(scale), layer.units)))
            blocks.append(weights * scale[:, None])
            bias += offset @ weights
        return np.vstack([blocks[0], bias, *blocks[1:]])


def _require_digits(what: str, centre: float, scale: float) -> None:
    """Refuse numbers that vary so little beside their size that float32 would blur them."""
    if abs(centre) > _MOST_SCALES * abs(scale):
        raise _refusal(
            f"FANN's numbers have 7 digits, and {what} varies by about {scale:.3g} around "
            f"{centre:.10g}. Export to ONNX or C, or subtract that offset before training"
        )


def _refusal(reason: str) -> BrisknetError:
    return BrisknetError(f"this model does not fit FANN's format: {reason}")
