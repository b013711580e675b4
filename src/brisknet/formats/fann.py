"""Reading the .net files of FANN, the Fast Artificial Neural Network library.

The model gives the outputs that libfann gives. FANN describes single neurons, each with its own
activation and steepness, so runs of like neurons are gathered into dense layers. docs/fann.md has
the rules, and `fann_export` writes such files.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.config.choices import HIDDEN_ACTIVATIONS
from brisknet.data.arrays import as_float32
from brisknet.data.decoding import Regression
from brisknet.data.encoding import ByColumn, Encoding, Unchanged
from brisknet.data.primitives import Standardised
from brisknet.data.readers.opening import Lines, open_lines
from brisknet.errors import BrisknetError, ModelFileError
from brisknet.formats.model_file import ModelFile
from brisknet.model.model import GrowthHistory, History, Model, TrainingState
from brisknet.model.network import INPUT, Arrays, DenseLayer, Net, Topology

CLIP = 150.0
"""FANN clips z, which is steepness times the sum, to this over the steepness."""
SATURATING = ("logistic", "tanh", "gaussian", "step", "hard_tanh", "ramp", "stepwise_tanh")
SATURATED = 20.0
"""Past such a sum, those functions no longer change."""
_MOST_WEIGHTS = 200_000_000  # a sparse network is filled out with zeros
_READABLE = ("FANN_FLO_2.0", "FANN_FLO_2.1")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")  # FANN prints numbers in the user's locale
_PUNCTUATION = str.maketrans("(),", "   ")
_MOST_KEYS = 1000
_COUNTS_AHEAD = {"layer_sizes": re.compile(r"(\d{1,10})"), "neurons": re.compile(r"\((\d{1,10})")}
"""All the neurons are in one line and all the connections in another. These lines count them."""
_CHARACTERS_FOR_EACH = 50


class FannActivation(NamedTuple):
    """One of FANN's activations in terms of ours: scale * activation(stretch * z) + offset"""

    activation: str
    stretch: float = 1.0
    scale: float = 1.0
    offset: float = 0.0


FUNCTIONS = {
    0: FannActivation("identity"),
    1: FannActivation("step"),
    2: FannActivation("step", scale=2, offset=-1),
    3: FannActivation("logistic", 2),
    4: FannActivation("stepwise_tanh", scale=0.5, offset=0.5),
    5: FannActivation("tanh"),
    6: FannActivation("stepwise_tanh"),
    7: FannActivation("gaussian", math.sqrt(2)),
    8: FannActivation("gaussian", math.sqrt(2), scale=2, offset=-1),
    9: FannActivation("step", stretch=0, offset=-1),  # FANN never wrote this one, and gives zero
    10: FannActivation("softsign", scale=0.5, offset=0.5),
    11: FannActivation("softsign"),
    12: FannActivation("ramp"),
    13: FannActivation("hard_tanh"),
    14: FannActivation("sin"),
    15: FannActivation("cos"),
    16: FannActivation("sin", scale=0.5, offset=0.5),
    17: FannActivation("cos", scale=0.5, offset=0.5),
    18: FannActivation("relu"),
    19: FannActivation("leaky_relu"),
}
NUMBERS = {each.activation: number for number, each in FUNCTIONS.items() if not each.offset}
"""FANN's number for each of our activations that it has without scale or offset."""


@contextmanager
def model_lines(path: Path) -> Iterator[Lines]:
    """Open a text file, in which a line beyond the limits counts as damage to a model."""
    try:
        with open_lines(path, "utf-8-sig", "replace") as lines:
            yield lines
    except BrisknetError as error:
        raise ModelFileError(str(error)) from None


class _NetFile:
    """The lines of a .net file, as numbers by key.

    Keys may come in any order, and those that only steer FANN's training may be missing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, tuple[int, str]] = {}
        with model_lines(path) as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
            self._check_version(next(lines, (0, ""))[1].strip())
            for count, (number, line) in enumerate(lines, 1):
                if count > _MOST_KEYS:
                    raise ModelFileError(
                        f"{path} is damaged: it has more than the limit of {_MOST_KEYS:,} lines"
                    )
                start, _, text = line.partition("=")
                key = "".join(start.split(maxsplit=1)[:1]).lower()
                self._lines[key] = number, text
                if counts := _COUNTS_AHEAD.get(key):
                    coming = sum(int(each[1]) for each in counts.finditer(text))
                    file.longest += _CHARACTERS_FOR_EACH * coming

    def __contains__(self, key: str) -> bool:
        return key in self._lines

    def numbers(self, key: str, count: int | None = None) -> NDArray[np.float64]:
        if key not in self._lines:
            raise ModelFileError(f"{self.path} is cut short or damaged: it has no {key} line")
        if self._lines[key][1].count("(") != self._lines[key][1].count(")"):
            raise self.error(key, "it is cut short")
        words = _DECIMAL_COMMA.sub(".", self._lines[key][1]).translate(_PUNCTUATION).split()
        try:
            numbers = np.array(words, np.float64)
        except ValueError as error:
            raise self.error(key, str(error)) from None
        if not (np.abs(numbers) <= np.finfo(np.float32).max).all():
            raise self.error(key, "a number is NaN or infinite")
        if count is not None and len(numbers) != count:
            raise self.error(key, f"it has {len(numbers):,} numbers where {count:,} are needed")
        return numbers

    def counts(self, key: str, numbers: NDArray[np.float64]) -> NDArray[np.int64]:
        if ((numbers < 0) | (numbers >= 2**31) | (numbers % 1 != 0)).any():
            raise self.error(key, "a count or a neuron's number is not a whole number from 0")
        return numbers.astype(np.int64)

    def error(self, key: str, problem: str) -> ModelFileError:
        return ModelFileError(f"{self.path}, line {self._lines[key][0]} ({key}): {problem}")

    def _check_version(self, version: str) -> None:
        if version.startswith("FANN_FIX"):
            raise ModelFileError(
                f"{self.path} is a fixed-point FANN file ({version[:20]}), which brisknet does not "
                "read. Save the network with fann_save rather than fann_save_to_fixed."
            )
        if version not in _READABLE:
            raise ModelFileError(
                f"{self.path} is in the FANN format {version[:20]!r}, and brisknet reads "
                f"{' and '.join(_READABLE)}. FANN 2 can load it and save it again."
            )


class _Neuron(NamedTuple):
    """One of FANN's neurons. One without sources is an input or a bias."""

    number: int
    sources: NDArray[np.int64]
    weights: NDArray[np.float64]
    function: FannActivation
    steepness: float

    @property
    def kind(self) -> tuple[str, float | None]:
        """The activation and the limit of the dense layer that it belongs in."""
        activation, stretch = self.function[:2]
        if not stretch * self.steepness:
            return activation, None
        limit = stretch * CLIP / self.steepness
        return activation, None if activation in SATURATING and limit >= SATURATED else limit


def read(path: Path) -> ModelFile:
    fields = _NetFile(path)
    layers = _layers(fields)
    is_shortcut = bool(len(layers[-1][-1].sources))  # a layered network's ends with a bias
    outputs = [each for each in layers[-1] if len(each.sources)]
    if len(outputs) != len(layers[-1]) - (not is_shortcut) or not outputs:
        raise fields.error("neurons", "an output has no connections")
    network = _NetAssembler(fields, layers, is_shortcut).network()
    model = Model(_encoding(fields, len(layers[0]) - 1), (network,), _decoding(fields, outputs))
    if is_shortcut:
        settings = _cascade_settings(network.layered)
        return ModelFile(model, "CascadeRegressor", settings, GrowthHistory(), TrainingState(0))
    return ModelFile(model, "MLPRegressor", _settings(network.layered), History(), TrainingState(0))


def _layers(fields: _NetFile) -> list[list[_Neuron]]:
    sizes = fields.counts("layer_sizes", fields.numbers("layer_sizes"))
    if len(sizes) < 2 or sizes[0] < 2 or not sizes.all():
        raise fields.error("layer_sizes", "a network needs inputs, outputs and no empty layer")
    rows = fields.numbers("neurons", 3 * int(sizes.sum())).reshape(-1, 3)
    counts, codes = fields.counts("neurons", rows[:, :2]).T
    if not np.isin(codes, list(FUNCTIONS)).all() or (rows[:, 2] < 0).any():
        raise fields.error("neurons", "an activation is unknown, or a steepness is negative")
    links = fields.numbers("connections", 2 * int(counts.sum())).reshape(-1, 2)
    sources, ends = fields.counts("connections", links[:, 0]), np.cumsum(counts)[:-1]
    parts = zip(np.split(sources, ends), np.split(links[:, 1], ends), codes, rows[:, 2].tolist())
    neurons = [
        _Neuron(number, own_sources, weights, FUNCTIONS[code], steepness)
        for number, (own_sources, weights, code, steepness) in enumerate(parts)
    ]
    return [neurons[start:stop] for start, stop in pairwise([0, *np.cumsum(sizes)])]


@dataclass
class _NetAssembler:
    """Builds a network in which each run of like neurons is a layer.

    The scale and offset of a neuron's activation go into the weights that leave it. A bias is a
    neuron with a scale of zero and an offset of one.
    """

    fields: _NetFile
    layers: list[list[_Neuron]]
    is_shortcut: bool

    def network(self) -> Net:
        inputs = len(self.layers[0]) - 1
        self._prepare(inputs)
        visible = {INPUT: list(range(inputs))}
        for below, layer in pairwise(self.layers):
            made = self._add_layer(layer, visible, 0 if self.is_shortcut else below[0].number)
            visible = visible | made if self.is_shortcut else made
        if len(made) > 1:
            self._gather_outputs(visible, [each for run in made.values() for each in run])
        *hidden, last = self._dense
        output = DenseLayer("output", last.sources, last.units, last.activation, last.limit)
        self._parameters[output.weights] = self._parameters.pop(last.weights)
        self._parameters[output.bias] = self._parameters.pop(last.bias)
        return Net(Topology(inputs, (*hidden, output)), self._parameters)

    def _prepare(self, inputs: int) -> None:
        neurons = [each for layer in self.layers for each in layer]
        ends = [each.function[2:] if len(each.sources) else (0, 1) for each in neurons]
        self._scales, self._offsets = np.array([(1, 0)] * inputs + ends[inputs:], float).T
        self._dense: list[DenseLayer] = []
        self._parameters: Arrays = {}
        self._weights = 0

    def _add_layer(
        self, layer: list[_Neuron], visible: dict[str, list[int]], first_source: int
    ) -> dict[str, list[int]]:
        made, connected = {}, (each for each in layer if len(each.sources))
        for (activation, limit), group in groupby(connected, lambda each: each.kind):
            run, name = list(group), f"hidden{len(self._dense) + 1}"
            incoming = self._incoming(run, range(first_source, layer[0].number))
            rows = np.concatenate(list(visible.values())) - first_source
            bias = self._offsets[first_source : layer[0].number] @ incoming
            weights = incoming[rows] * self._scales[rows + first_source, None]
            self._append(
                DenseLayer(name, tuple(visible), len(run), activation, limit), weights, bias
            )
            made[name] = [each.number for each in run]
        if not made:
            raise self.fields.error("neurons", "a layer has no connections")
        return made

    def _incoming(self, run: list[_Neuron], allowed: range) -> NDArray[np.float64]:
        self._weights += len(allowed) * len(run)
        if self._weights > _MOST_WEIGHTS:
            raise self.fields.error(
                "layer_sizes", f"it has room for over {_MOST_WEIGHTS:,} weights"
            )
        incoming = np.zeros((len(allowed), len(run)))
        for column, neuron in zip(incoming.T, run):
            places = neuron.sources - allowed.start
            if places.min() < 0 or places.max() >= len(allowed):
                problem = f"neuron {neuron.number} is fed from outside the layers below it"
                raise self.fields.error("connections", problem)
            np.add.at(column, places, neuron.weights * neuron.steepness * neuron.function.stretch)
        return incoming

    def _gather_outputs(self, visible: dict[str, list[int]], outputs: list[int]) -> None:
        """Join outputs of several kinds, which are several layers, into one."""
        choice = np.equal.outer(np.concatenate(list(visible.values())), outputs)
        layer = DenseLayer("outputs", tuple(visible), len(outputs), "identity")
        self._append(layer, choice, np.zeros(len(outputs)))

    def _append(self, layer: DenseLayer, weights: NDArray[Any], bias: NDArray[Any]) -> None:
        self._dense.append(layer)
        self._parameters |= {layer.weights: as_float32(weights), layer.bias: as_float32(bias)}


def _scaling(fields: _NetFile, side: str, count: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Read the scaling of the inputs or outputs, as the terms of (value - mean) / scale."""
    if "scale_included" not in fields or not fields.numbers("scale_included", 1)[0]:
        return None
    mean, deviation, lowest, factor = (
        fields.numbers(f"scale_{name}_{side}", count)
        for name in ("mean", "deviation", "new_min", "factor")
    )
    if not factor.all():
        raise fields.error(f"scale_factor_{side}", "a factor is zero")
    scale = np.where(deviation == 0, 1, deviation / factor)
    return np.where(deviation == 0, 0, mean - (factor + lowest) * scale), scale


def _encoding(fields: _NetFile, inputs: int) -> Encoding:
    if not (scaling := _scaling(fields, "in", inputs)):
        return Unchanged(inputs)
    pairs = enumerate(np.column_stack(scaling).tolist())
    return ByColumn.scaling(tuple(Standardised(str(place), *pair) for place, pair in pairs))


def _decoding(fields: _NetFile, outputs: list[_Neuron]) -> Regression:
    scale, offset = np.array([each.function[2:] for each in outputs], float).T
    mean, spread = _scaling(fields, "out", len(outputs)) or (0, 1)
    means, scales = (offset * spread + mean).tolist(), (scale * spread).tolist()
    return Regression(len(outputs), tuple(means), tuple(scales))


def _cascade_settings(topology: Topology) -> dict[str, Any]:
    return {
        "max_units": topology.hidden_units() + 100,
        "output_activation": "logistic" if topology.output.activation == "logistic" else "auto",
    }


def _settings(topology: Topology) -> dict[str, Any]:
    """Give the settings under which training can go on, if brisknet trains such networks."""
    *hidden, output = topology.layers
    settings: dict[str, Any] = {"hidden_layer_sizes": [layer.units for layer in hidden]}
    if hidden and hidden[0].activation in HIDDEN_ACTIVATIONS:
        settings["activation"] = hidden[0].activation
    if output.activation in ("logistic", "tanh"):
        settings["output_activation"] = output.activation
    return settings
