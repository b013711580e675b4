"""Graphs of every primitive in ONNX Runtime and in C, against the reference back end."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from c_programs import HAS_GCC, ROWS, Program
from helpers import predictions
from random_graphs import Grower, random_problem

from brisknet import BrisknetError
from brisknet import math as bm
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.decoding import Regression
from brisknet.data.encoding import Unchanged
from brisknet.formats import exporting
from brisknet.formats.onnx_export import to_bytes
from brisknet.model import blocks
from brisknet.model.model import Model
from brisknet.model.network import Net
from brisknet.model.stages import Window
from brisknet.model.tensors import concat

LEVELS = onnxruntime.GraphOptimizationLevel


def checked_export(graph, parameters, in_c=True):
    """Export a graph, and run it with and without the runtime's rewriting."""
    model = Model(Unchanged(graph.inputs), (Net(graph, parameters),), Regression(graph.outputs))
    content, reference = to_bytes(model), ReferenceBackend(graph)
    onnx.checker.check_model(content, full_check=True)
    reference.load(parameters)
    rows = np.random.default_rng(0).standard_normal((5, graph.inputs), np.float32)
    expected = predictions(reference, rows)
    assert np.isfinite(expected).all()
    for level in (LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.graph_optimization_level = 1, level
        runtime = onnxruntime.InferenceSession(content, options)
        for count in (5, 1):
            (actual,) = runtime.run(None, {"X": rows[:count]})
            np.testing.assert_allclose(actual, expected[:count], atol=3e-5 * abs(expected).max())
    if in_c and HAS_GCC:
        with tempfile.TemporaryDirectory() as folder:
            exporting.write(Path(folder) / "net.h", model)
            actual = Program(Path(folder), ROWS, "sanitised")(rows).reshape(expected.shape)
        np.testing.assert_allclose(actual, expected, atol=3e-5 * abs(expected).max())
    return onnx.load_from_string(content)


def exported(shape, network):
    """Check the export of a function of (a `Grower`, the input), with random parameters."""
    grower = Grower(0)
    graph = grower.builder.finish(network(grower, grower.builder.input(shape)))
    parameters = {
        name: grower.random.uniform(0 if name.endswith("variance") else -0.5, 0.5, own).astype("f")
        for name, own in graph.shapes().items()
    }
    return checked_export(graph, parameters)


def operators(file):
    return Counter(node.op_type for node in file.graph.node)


@pytest.mark.sampled(every=11)
@pytest.mark.parametrize("seed", range(120))
def test_a_random_graph_predicts_as_the_reference_does(seed):
    problem = random_problem(seed)
    checked_export(problem.graph, problem.parameters, in_c=seed < 40)


@pytest.mark.parametrize("shape", [(2, 6, 8), (2, 8)], ids=["images", "sequences"])
def test_a_separable_network_needs_no_transposes_and_no_normalisation(shape):
    def network(grower, x):
        x = x.transpose(*range(1, len(shape)), 0)  # from PyTorch's layout
        window = Window((len(shape) - 1, 3), before=(len(shape) - 2, 1), after=(0, 1))
        x = grower.any_batch_norm(
            blocks.convolution(x, grower.new(*window.size, 2, 4), None, window)
        )
        y = grower.any_batch_norm(blocks.convolution(x, grower.new(*window.size, 4), None, window))
        return blocks.global_pooling(x + grower.any_batch_norm(grower.dense(y, 4)), "mean")

    counts = operators(exported(shape, network))
    assert (counts["Conv"], counts["Relu"], counts["Add"], counts["Mul"]) == (3, 3, 1, 1)
    assert not counts.keys() & {"Transpose", "Sub", "Where"}


def test_a_shift_that_differs_between_steps_stays_out_of_the_bias():
    exported((4, 4), lambda grower, x: grower.dense(x, 4) * grower.new(4, 1) + grower.new(4, 4))


@pytest.mark.parametrize("backwards", [False, True])
def test_a_long_sequence_makes_no_larger_file(backwards):
    def network(grower, x):
        starts = [grower.new(4), grower.new(4)]
        states = blocks.lstm(grower.dense(x, 16), grower.new(4, 16), None, starts, backwards)
        return concat(states).mean(0)

    short, long = (exported((steps, 2), network) for steps in (4, 400))
    assert operators(long)["Scan"] == 1
    assert long.ByteSize() < short.ByteSize() + 200


@pytest.mark.parametrize(
    "cell",
    [
        lambda grower, x, old: x,
        lambda grower, x, old: bm.tanh(old + x.mean(0) + grower.new(3)),
        lambda grower, x, old: bm.tanh(grower.dense(concat([old, grower.new(*x.shape), x]), 3)),
        lambda grower, x, old: blocks.layer_norm(old + x, 0.1) - old.max(-1),
    ],
    ids=["no cycle", "no sequence", "concatenation", "reductions"],
)
@pytest.mark.parametrize("steps", [1, 3])
def test_recurrences_of_other_kinds(cell, steps):
    def network(grower, x):
        old = grower.builder.previous(x.shape)
        grower.builder.close(old, new := cell(grower, x, old))
        return concat([old, new])

    exported((steps, 3), network)


def test_predicting_from_a_batchs_own_statistics_is_refused():
    with pytest.raises(BrisknetError, match="statistics of a whole batch"):
        exported((3,), lambda grower, x: x - x.batch_mean())
