"""Reading QuickNet's weights and norms as a model.

Weights come as RAP3 text, which is vectors that each have a word, a count and the numbers, or as
Matlab's level 4 matrices. Neither says how the inputs were windowed and normalised, or what the
output's activation is, so `QuickNetOptions` supplies that.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from brisknet.allowed import one_of
from brisknet.config.models import Normalisation
from brisknet.data.arrays import Norms, as_float32, is_finite
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import Encoding, Unchanged, Windowed
from brisknet.data.readers.opening import Lines
from brisknet.data.sequences.framing import Framing
from brisknet.errors import BrisknetError, ModelFileError
from brisknet.formats.fann import model_lines
from brisknet.formats.model_file import ModelFile
from brisknet.model.model import History, Model, TrainingState
from brisknet.model.network import Arrays, Net, perceptron

Outputs: TypeAlias = Literal["softmax", "logistic", "identity"]
START_BYTES = 256
"""How much of a file is enough to tell its format."""
_RAP3 = re.compile(rb"(\xef\xbb\xbf)?\s*weigvec\s")
_LATER_MATLAB = re.compile(rb"MATLAB \d\.\d MAT-file")
_OF_A_LAYER = re.compile(r"(weights|bias)\d+")
_HEADER_BYTES = 20
_LONGEST_NAME = 256
_TYPES = {
    thousands + 10 * precision + is_text: np.dtype(order + kind)
    for thousands, order in ((0, "<"), (1000, ">"))
    for precision, kind in enumerate(("f8", "f4", "i4", "i2", "u2", "u1"))
    for is_text in (0, 1)
}
_LONGEST_COUNT = 15
_LARGEST = float(np.finfo(np.float32).max) * (1 + 2**-26)
"""The largest float32, with room for the rounding of its digits."""
_Words: TypeAlias = Iterator[tuple[int, str]]
"""The words of a text file, each with the number of its line."""


@dataclass(frozen=True)
class QuickNetOptions:
    """What qnsfwd is told beside the weights. An option that is None takes its default."""

    norms: Path | None = None
    window: int | None = None
    normalise: Normalisation | None = None
    output_activation: Outputs | None = None


def read(path: Path, options: QuickNetOptions) -> ModelFile:
    _check(options)
    layers = _read_layers(path)
    sizes = [len(layers[0].weights), *(len(each.bias) for each in layers)]
    activation = options.output_activation or ("softmax" if sizes[-1] > 1 else "logistic")
    network = _network(layers, sizes, activation)
    encoding, decoding = _encoding(path, sizes[0], options), _decoding(path, sizes[-1], activation)
    estimator = "MLPRegressor" if activation == "identity" else "MLPClassifier"
    settings = {
        "hidden_layer_sizes": sizes[1:-1],
        "activation": "logistic",
        "output_activation": activation,
    }
    model = Model(encoding, (network,), decoding)
    return ModelFile(model, estimator, settings, History(), TrainingState(0))


def read_norms(path: Path) -> Norms:
    """Read a norm file: `vec F`, the means, `vec F`, and the reciprocals of the deviations."""
    means, reciprocals = _read_vectors(path, ("vec", "vec"))
    if len(means) != len(reciprocals):
        raise ModelFileError(
            f"{path} has {len(means):,} means and {len(reciprocals):,} reciprocal deviations"
        )
    if (unusable := np.flatnonzero(reciprocals < np.finfo(np.float32).tiny)).size:
        raise ModelFileError(
            f"{path}: the reciprocal deviation of feature {unusable[0]} (counting from 0) is "
            f"{reciprocals[unusable[0]]:g}, and must be clearly above 0"
        )
    return Norms(means, 1 / reciprocals)


def recognises(start: bytes) -> bool:
    """Tell from a file's first bytes whether it holds QuickNet's weights."""
    return bool(_RAP3.match(start) or _LATER_MATLAB.match(start) or _header(start))


class _LayerWeights(NamedTuple):
    weights: NDArray[np.float32]
    """(inputs, units)"""
    bias: NDArray[np.float32]


def _check(options: QuickNetOptions) -> None:
    one_of(None, *get_args(Outputs)).check("output_activation", options.output_activation)
    Framing.checked(options.window, normalisation=options.normalise)
    if options.norms and options.normalise not in (None, "file"):
        raise BrisknetError(
            f"{options.norms} is for normalising by 'file', and not by {options.normalise!r}"
        )
    if not options.norms and options.normalise == "file":
        raise BrisknetError("normalising by 'file' needs the norms: name QuickNet's norm file")
    if options.normalise == "utterance" and not options.window:
        raise BrisknetError("normalising by 'utterance' needs the window, which the weights lack")


def _network(layers: list[_LayerWeights], sizes: list[int], activation: Outputs) -> Net:
    topology = perceptron(sizes, "logistic", activation)
    parameters: Arrays = {}
    for dense, layer in zip(topology.layers, layers):
        parameters |= {dense.weights: layer.weights, dense.bias: layer.bias}
    return Net(topology, parameters)


def _encoding(path: Path, inputs: int, options: QuickNetOptions) -> Encoding:
    if options.norms:
        norms = read_norms(options.norms)
        features = len(norms.mean)
        window = options.window or inputs // features
        if window * features != inputs:
            raise BrisknetError(
                f"{path} has {inputs:,} inputs, which are not {options.window or 'whole'} frames "
                f"of the {features:,} features in {options.norms}"
            )
        return Windowed(Framing.checked(window), *norms)
    if not options.window:
        return Unchanged(inputs)
    if inputs % options.window:
        raise BrisknetError(
            f"{path} has {inputs:,} inputs, which do not divide into {options.window:,} frames"
        )
    framing = Framing.checked(options.window, normalisation=options.normalise or "none")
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


def _read_layers(path: Path) -> list[_LayerWeights]:
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if not recognises(start):
        raise ModelFileError(
            f"{path} does not start as QuickNet's weights do, in the RAP3 or the Matlab format. "
            "FANN's networks and brisknet's models need no import."
        )
    if _LATER_MATLAB.match(start):
        raise ModelFileError(
            f"{path} is in a later Matlab format than QuickNet's. Save it again with -v4."
        )
    return _of_rap3(path) if _RAP3.match(start) else _of_matlab(path)


def _of_rap3(path: Path) -> list[_LayerWeights]:
    lower, upper, hidden, output = _read_vectors(path, ("weigvec", "weigvec", "biasvec", "biasvec"))
    if len(lower) % len(hidden) or len(upper) != len(hidden) * len(output):
        raise ModelFileError(
            f"{path}: {len(lower):,} and {len(upper):,} weights do not fit "
            f"{len(hidden):,} hidden units and {len(output):,} outputs"
        )
    return [
        _LayerWeights(as_float32(weights.reshape(len(bias), -1).T), as_float32(bias))
        for weights, bias in ((lower, hidden), (upper, output))
    ]


def _of_matlab(path: Path) -> list[_LayerWeights]:
    """Read layers from a Matlab file, ignoring whatever else was in the workspace."""
    matrices = _read_matrices(path)
    count = max(2, (sum(bool(_OF_A_LAYER.fullmatch(name)) for name in matrices) + 1) // 2)
    layers = [_matlab_layer(path, matrices, number) for number in range(2, count + 2)]
    for number, (below, above) in enumerate(pairwise(layers), 2):
        if len(below.bias) != len(above.weights):
            raise ModelFileError(
                f"{path}: layer {number} has {len(below.bias):,} units, "
                f"and weights{number}{number + 1} has columns for {len(above.weights):,}"
            )
    return layers


def _matlab_layer(path: Path, matrices: dict[str, NDArray[Any]], number: int) -> _LayerWeights:
    names = f"weights{number - 1}{number}", f"bias{number}"
    weights, bias = (_transposed(path, matrices, name) for name in names)
    units = weights.shape[1]
    if bias.shape not in ((1, units), (units, 1)):
        raise ModelFileError(
            f"{path}: {names[0]} has rows for {units:,} units, "
            f"and {names[1]} is {bias.shape[1]:,} by {bias.shape[0]:,}"
        )
    return _LayerWeights(weights, bias.ravel())


def _transposed(path: Path, matrices: dict[str, NDArray[Any]], name: str) -> NDArray[np.float32]:
    if name not in matrices or not matrices[name].size:
        raise ModelFileError(f"{path} is cut short, or is not QuickNet's: it has no {name}")
    with np.errstate(invalid="ignore"):
        values = as_float32(matrices[name].T).copy()  # those of the file cannot be written to
    if not is_finite(values):
        raise ModelFileError(f"{path}: {name} holds NaN, infinity or a value too large for float32")
    return values


class _MatrixHeader(NamedTuple):
    dtype: np.dtype[Any]
    rows: int
    columns: int
    name_bytes: int


def _read_matrices(path: Path) -> dict[str, NDArray[Any]]:
    matrices, size = {}, path.stat().st_size
    with path.open("rb") as file:
        while file.tell() < size:
            name, values = _matrix(path, file, size)
            if name in matrices:
                raise ModelFileError(f"{path} has two matrices named {name!r}")
            matrices[name] = values
    return matrices


def _header(start: bytes) -> _MatrixHeader | None:
    if len(start) < _HEADER_BYTES:
        return None
    for order, codes in (("<", range(1000)), (">", range(1000, 2000))):
        code, rows, columns, imaginary, name_bytes = struct.unpack_from(f"{order}5I", start)
        if code in codes and code in _TYPES and not imaginary and 0 < name_bytes <= _LONGEST_NAME:
            return _MatrixHeader(_TYPES[code], rows, columns, name_bytes)
    return None


def _matrix(path: Path, file: BinaryIO, size: int) -> tuple[str, NDArray[Any]]:
    """Read the next matrix: a header, a name, and the values column by column."""
    place = file.tell()
    if not (header := _header(file.read(_HEADER_BYTES))):
        raise ModelFileError(
            f"{path} is cut short or damaged: no matrix of real numbers starts at byte {place:,}"
        )
    dtype, rows, columns, name_bytes = header
    name = file.read(name_bytes).partition(b"\0")[0].decode("latin-1")
    needed = rows * columns * dtype.itemsize
    if place + _HEADER_BYTES + name_bytes + needed > size:
        raise ModelFileError(
            f"{path} is cut short or damaged: {name!r} is {rows:,} by {columns:,}, which takes "
            f"{needed:,} bytes, and {size - file.tell():,} are left"
        )
    return name, np.frombuffer(file.read(needed), dtype).reshape(columns, rows).T


def _read_vectors(path: Path, headings: Sequence[str]) -> list[NDArray[np.float64]]:
    with model_lines(path) as file:
        words = _words(path, file)
        vectors = [_vector(path, words, heading) for heading in headings]
        if surplus := next(words, None):
            raise _unexpected(path, *surplus, "the end of the file")
    return vectors


def _words(path: Path, file: Lines) -> _Words:
    for number, line in enumerate(file, 1):
        for word in line.split():
            yield number, word
        if not line[-1].isspace():  # the start of a number is a number too
            raise ModelFileError(
                f"{path} seems to be cut short in line {number}. "
                "If it is whole, end that line with a line break."
            )


def _vector(path: Path, words: _Words, heading: str) -> NDArray[np.float64]:
    """Read the next vector. It grows with the numbers that are there, whatever its count says."""
    count = _count(path, words, heading)
    values = np.fromiter((_number(path, *each) for each in islice(words, count)), np.float64)
    if len(values) < count:
        raise ModelFileError(
            f"{path} is cut short: '{heading} {count}' is followed by {len(values):,} numbers"
        )
    return values


def _count(path: Path, words: _Words, heading: str) -> int:
    found = list(islice(words, 2))
    if found and found[0][1] != heading:
        raise _unexpected(path, *found[0], repr(heading))
    if len(found) < 2:
        raise ModelFileError(f"{path} is cut short: it ends where '{heading} COUNT' should be")
    line, word = found[1]
    if not (word.isdecimal() and len(word) <= _LONGEST_COUNT and int(word)):
        raise _unexpected(path, line, word, "a count of at least 1")
    return int(word)


def _number(path: Path, line: int, word: str) -> float:
    try:
        value = float(word)
    except ValueError:
        raise _unexpected(path, line, word, "a number") from None
    if not abs(value) <= _LARGEST:
        raise _unexpected(path, line, word, "a finite number within float32's range")
    return value


def _unexpected(path: Path, line: int, word: str, wanted: str) -> ModelFileError:
    return ModelFileError(f"{path}, line {line}: found {word[:20]!r} where {wanted} should be")
