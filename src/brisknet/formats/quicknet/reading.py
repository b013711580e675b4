"""From QuickNet's weights, and what they leave unsaid, to a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import numpy as np

from brisknet.allowed import one_of
from brisknet.config.models import Normalisation
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import Encoding, Unchanged, Windowed
from brisknet.data.norms import Norms
from brisknet.data.sequences.framing import Framing
from brisknet.errors import BrisknetError
from brisknet.formats.model_file import ModelFile
from brisknet.formats.quicknet.norms import read_norms
from brisknet.formats.quicknet.weights import Layer, read_layers
from brisknet.model.model import History, Model, TrainingState
from brisknet.model.network import Arrays, Net, perceptron

Outputs: TypeAlias = Literal["softmax", "logistic", "identity"]


@dataclass(frozen=True)
class Recipe:
    """What qnsfwd is told beside the weights. What is None takes its default."""

    norms: Path | None = None
    window: int | None = None
    normalise: Normalisation | None = None
    output_activation: Outputs | None = None


def read(path: Path, recipe: Recipe) -> ModelFile:
    _check(recipe)
    layers = read_layers(path)
    sizes = [len(layers[0].weights), *(len(each.bias) for each in layers)]
    activation = recipe.output_activation or ("softmax" if sizes[-1] > 1 else "logistic")
    network = _network(layers, sizes, activation)
    encoding, decoding = _encoding(path, sizes[0], recipe), _decoding(path, sizes[-1], activation)
    estimator = "MLPRegressor" if activation == "identity" else "MLPClassifier"
    settings = {
        "hidden_layer_sizes": sizes[1:-1],
        "activation": "logistic",
        "output_activation": activation,
    }
    model = Model(encoding, (network,), decoding)
    return ModelFile(model, estimator, settings, History(), TrainingState(0))


def _check(recipe: Recipe) -> None:
    one_of(None, *get_args(Outputs)).check("output_activation", recipe.output_activation)
    Framing.checked(recipe.window, normalisation=recipe.normalise)
    if recipe.norms and recipe.normalise not in (None, "file"):
        raise BrisknetError(
            f"{recipe.norms} is for normalising by 'file', and not by {recipe.normalise!r}"
        )
    if not recipe.norms and recipe.normalise == "file":
        raise BrisknetError("normalising by 'file' needs the norms: name QuickNet's norm file")
    if recipe.normalise == "utterance" and not recipe.window:
        raise BrisknetError("normalising by 'utterance' needs the window, which the weights lack")


def _network(layers: list[Layer], sizes: list[int], activation: Outputs) -> Net:
    topology = perceptron(sizes, "logistic", activation)
    parameters: Arrays = {}
    for dense, layer in zip(topology.layers, layers):
        parameters |= {dense.weights: layer.weights, dense.bias: layer.bias}
    return Net(topology, parameters)


def _encoding(path: Path, inputs: int, recipe: Recipe) -> Encoding:
    if recipe.norms:
        norms = read_norms(recipe.norms)
        features = len(norms.mean)
        window = recipe.window or inputs // features
        if window * features != inputs:
            raise BrisknetError(
                f"{path} has {inputs:,} inputs, which are not {recipe.window or 'whole'} frames "
                f"of the {features:,} features in {recipe.norms}"
            )
        return Windowed(Framing.checked(window), *norms)
    if not recipe.window:
        return Unchanged(inputs)
    if inputs % recipe.window:
        raise BrisknetError(
            f"{path} has {inputs:,} inputs, which do not divide into {recipe.window:,} frames"
        )
    framing = Framing.checked(recipe.window, normalisation=recipe.normalise or "none")
    return Windowed(framing, *Norms.neutral(inputs // framing.length))


def _decoding(path: Path, outputs: int, activation: Outputs) -> Decoding:
    if activation == "identity":
        return Regression(outputs)
    if activation == "softmax" and outputs == 1:
        raise BrisknetError(
            f"{path} has one output, which softmax would always make 1. "
            "Choose the output activation logistic or identity."
        )
    return Classes(np.arange(max(2, outputs)), outputs)
