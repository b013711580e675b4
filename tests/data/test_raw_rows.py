"""Rows that the kernels read in place and scale, against the same rows written out by NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import CPUS, EVERYTHING, assert_trains_like_reference, predictions, random_parameters

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.data.features import RawRows
from brisknet.data.primitives import Squashed, Standardised
from brisknet.model.network import perceptron


def windows_of(features, length, place=np.array):
    """As many windows as there are rows."""
    width = features.shape[1] // length
    frames = np.random.default_rng(0).normal(5, 3, (len(features) + length - 1, width))
    scale = np.linspace(2, 4, width)
    return RawRows.windows(place(frames.astype(np.float32)), length, np.full(width, 5.0), scale)


def test_a_window_is_its_frames_in_order_and_takes_no_memory():
    frames = np.arange(12, dtype=np.float32).reshape(6, 2)
    rows = RawRows.windows(frames, 3, np.array([0.0, 1]), np.array([2.0, 4]))
    expected = [((frames[first : first + 3] - [0, 1]) / [2, 4]).ravel() for first in range(4)]
    np.testing.assert_array_equal(rows.dense(), expected)
    assert np.shares_memory(rows.raw, frames)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("length", "width"), [(1, 1), (9, 1), (3, 7), (9, 17)])
def test_windows_train_as_their_matrix_does(guarded, cpu, length, width):
    topology = perceptron([length * width, 20, 11, 5], "tanh", "softmax")
    backend = CpuBackend(topology, 23, 2, CPUS[cpu])
    assert_trains_like_reference(
        backend, 100, 23, EVERYTHING, recast=lambda rows: windows_of(rows, length, guarded)
    )


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_are_scaled_as_their_primitives_say(guarded, cpu, dtype):
    raw = np.random.default_rng(0).standard_t(2, (50, 12)).astype(dtype)
    raw += 1e9 if dtype is np.float64 else 0  # which float32 would have no digits left for
    centre = float(np.median(raw))
    raw[3, 2], raw[4, 3], raw[5, 4] = np.nan, np.inf, -np.inf
    primitives = [
        Squashed(str(each), centre, 0.5) if each % 2 else Standardised(str(each), centre, 2, 3)
        for each in range(11)
    ]
    rows = RawRows.columns(guarded(raw)[:, 1:], primitives)
    scaled = np.nan_to_num(raw[:, 1:].astype(float) - centre, posinf=1e9, neginf=-1e9)
    expected = (scaled / 2).clip(-3, 3)
    expected[:, 1::2] = 2 * scaled[:, 1::2] / np.sqrt(1 + (2 * scaled[:, 1::2] / 3) ** 2)
    topology = perceptron([11, 11], "tanh", "identity")
    backend, parameters = CpuBackend(topology, cpu=CPUS[cpu]), random_parameters(topology)
    backend.load(
        {name: np.eye(11) if each.ndim == 2 else 0 * each for name, each in parameters.items()}
    )
    np.testing.assert_allclose(predictions(backend, rows), expected, 1e-5, 1e-6)
    np.testing.assert_allclose(rows.dense(), expected, 1e-5, 1e-6)


def test_rows_that_the_kernels_cannot_read_say_so():
    rows = RawRows.columns(np.zeros((4, 2)), [Standardised("a", 0, 1)] * 2)
    assert rows.is_readable
    assert not replace(rows, raw=np.zeros((4, 2), order="F")).is_readable
    assert not replace(rows, raw=np.zeros((4, 2), ">f8")).is_readable
