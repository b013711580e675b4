"""Sequences or images of a fixed shape, as the inputs of a `NetClassifier` or a `NetRegressor`."""

from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.examples import RowExamples
from brisknet.api.inputs.images import targets_for
from brisknet.api.inputs.sources import DataFile
from brisknet.api.inputs.targets import TargetColumns
from brisknet.api.prediction_files import Predictions
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.arrays import require_finite
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding, Pixels, Shaped
from brisknet.data.images import ImageSet
from brisknet.data.label_files import InputCount, read_labels
from brisknet.data.messages import counted
from brisknet.data.readers.numpy_files import NumpyFile, is_numpy, mapped_array
from brisknet.data.table import Column
from brisknet.errors import BrisknetError


def takes_arrays(encoding: Encoding) -> TypeGuard[Shaped]:
    """Tell whether a model's samples have more axes than a table's rows."""
    return isinstance(encoding, Shaped) and len(encoding.shape) > 1


def examples_for(file: DataFile, encoding: Shaped, decoding: Decoding) -> RowExamples:
    source = str(file.path)
    if not is_numpy(file.path):
        images = _pictures(file, encoding)
        answers = targets_for(images, str(file.labels or source), decoding)
        return RowExamples(images.pixels.reshape(len(images), -1), answers)
    rows, key = _rows(file, encoding)
    count = InputCount(source, len(rows), "sample")
    if file.labels and not is_numpy(file.labels):
        columns = list(read_labels(file.labels, count, (), file.dialect).columns.values())
        return TargetColumns.known(columns, decoding).of(rows, decoding)
    if not (file.labels or key):
        raise BrisknetError(f"{source} has no answers. Give a file of them with --labels.")
    answers = (
        NumpyFile(file.labels).labels() if file.labels else NumpyFile(file.path).load(key)[key]
    )
    count.require(name := str(file.labels or source), len(np.atleast_1d(answers)))
    return RowExamples(rows, _answers(answers.reshape(len(rows), -1), name, decoding))


def predictions(
    predictor: Predictor, encoding: Shaped, file: DataFile, hardware: Hardware
) -> Iterator[Predictions]:
    images = None if is_numpy(file.path) else _pictures(file, encoding)
    batches = [_rows(file, encoding)[0]] if images is None else images.source.batches()
    done, files = 0, () if images is None else images.files
    for rows in (each.reshape(len(each), -1) for each in batches):
        for outputs in predictor.parts_at(rows, np.arange(len(rows)), hardware):
            own = files[done : (done := done + len(outputs))]
            yield Predictions(outputs, {"file": np.array(own, object)} if own else {})


def samples_in(file: DataFile, encoding: Shaped) -> NDArray[Any]:
    if is_numpy(file.path):
        return _rows(file, encoding)[0]
    return _pictures(file, encoding).pixels.reshape(-1, encoding.width)


def _rows(file: DataFile, encoding: Shaped) -> tuple[NDArray[Any], str]:
    """Give the samples of a NumPy file as rows, and the key of their answers if it has those."""
    arrays = NumpyFile(file.path)
    key, answers = arrays.image_keys(prefer_test=True)
    samples = arrays.load(key)[key] if (mapped := mapped_array(file.path)) is None else mapped
    if samples.dtype.kind not in "biuf" or not samples.size:
        raise BrisknetError(f"{file.path} must hold one or more samples of real numbers")
    return encoding.rows(np.atleast_1d(samples), str(file.path)), answers or ""


def _pictures(file: DataFile, encoding: Shaped) -> ImageSet:
    """Open pictures, for a model that learnt from their bytes and so needs no scaling of them."""
    height, width, channels, *more = *encoding.shape, *[1] * (len(encoding.shape) == 2)
    if not file.holds_images or encoding.holds != "bytes" or more or channels > 4:
        raise BrisknetError(
            f"the model takes samples of the shape {encoding.shape}, scaled as in its training. "
            f"Give them as a .npy or .npz file, which {file.path} is not."
        )
    images = file.images_for(Pixels(height, width, channels))
    if images.source.dtype != np.uint8:
        raise BrisknetError(f"the model learnt from bytes, and {file.path} has deeper pixels")
    return images


def _answers(answers: NDArray[Any], source: str, decoding: Decoding) -> NDArray[Any]:
    """Check the answers, which have a row for each sample."""
    width = 1 if isinstance(decoding, Classes) else decoding.width
    if answers.shape[1] != width:
        needed, given = counted(width, "answer"), answers.shape[1]
        raise BrisknetError(f"the model needs {needed} for a sample, and {source} has {given:,}")
    if isinstance(decoding, Classes):
        column = Column(source, "answer", answers[:, 0])
        return TargetColumns([column], slice(None)).values(decoding)
    if answers.dtype.kind not in "biuf":
        raise BrisknetError(f"the answers in {source} must be numbers")
    values = require_finite(answers.astype(np.float32), source)
    return values if width > 1 else values[:, 0]
