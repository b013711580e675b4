"""Graphs of every primitive on the CUDA back end, against the reference."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import CONSTANTS
from random_graphs import SAMPLES, Grower, random_problem

from brisknet import BrisknetError
from brisknet import math as bm
from brisknet.backends.cuda import dense, images
from brisknet.backends.cuda.backend import CudaBackend
from brisknet.backends.cuda.context import CudaContext
from brisknet.backends.cuda.lowering import lowered
from brisknet.backends.cuda.program import scheduled
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.kernels.cuda import reductions
from brisknet.model import blocks
from brisknet.model import graph as g
from brisknet.model.embedding import Curves, parameter
from brisknet.model.propagation import Objective, prediction_step, training_step
from brisknet.model.stages import Window
from brisknet.model.step import Batches, moment_of
from brisknet.model.tensors import concat, elementwise

pytestmark = pytest.mark.slow

ON_THE_HOST = (58, 83, 97, 131, 149, 174)
"""Each takes seconds to compile there, so these are a few that were chosen for their variety."""


def assert_trains_like_reference(graph, parameters, arrays, objective):
    """After two batches, the second short, the velocities are a sum of both gradients."""
    step = training_step(graph, objective, "momentum", CONSTANTS)
    batches = Batches(np.arange(2 * SAMPLES - 1)[::-1].copy(), SAMPLES, 3, 0.1, solver_rate=1e-4)
    losses, results = [], []
    for backend in (CudaBackend(graph), ReferenceBackend(graph)):
        backend.load(parameters)
        losses.append(backend.run(step, arrays, batches))
        outputs = np.empty((2 * SAMPLES, graph.outputs), np.float32)
        assert backend.predict(arrays[FEATURES], outputs)
        moments = [backend.read(moment_of(name, "velocity")) for name in graph.learnt()]
        groups = [outputs], moments, backend.parameters().values()
        results.append([np.concatenate([each.ravel() for each in group]) for group in groups])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    for actual, expected, tolerance in zip(*results, (2e-4, 2e-4, 1e-5)):
        np.testing.assert_allclose(actual, expected, 0, tolerance * abs(expected).max())


def assert_random_graph_trains(seed, monkeypatch):
    """Some seeds take the ways of large networks: cuBLAS, Winograd, and sums in parts."""
    if seed % 2:
        monkeypatch.setattr(dense, "MOST_OWN_MULTIPLY_ADDS", 0)
        monkeypatch.setattr(images, "FEWEST_CHANNELS", 1)
    if seed % 5 == 3:
        monkeypatch.setattr(reductions, "MOST_TERMS", 8)
    problem = random_problem(seed)
    objective = replace(problem.objective, clip_norm=0.5 if seed % 3 == 0 else None)
    assert_trains_like_reference(problem.graph, problem.parameters, problem.arrays, objective)


@pytest.mark.parametrize("seed", ON_THE_HOST)
def test_a_random_graph(host_gpu, seed, monkeypatch):
    assert_random_graph_trains(seed, monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(60))
def test_many_random_graphs_on_a_real_device(device_gpu, seed, monkeypatch):
    assert_random_graph_trains(seed, monkeypatch)


def assert_built_trains(build, shape):
    """`build` is given a grower, whose `new` makes parameters, and the input."""
    grower, random = Grower(0), np.random.default_rng(0)
    graph = grower.builder.finish(build(grower, grower.builder.input(shape)))
    parameters = {name: random.normal(0, 0.3, each) for name, each in graph.shapes().items()}
    arrays = {
        name: random.standard_normal((2 * SAMPLES, width), np.float32)
        for name, width in ((FEATURES, graph.inputs), (TARGETS, graph.outputs))
    }
    assert_trains_like_reference(graph, parameters, arrays, Objective("squared_error"))


@pytest.mark.parametrize(
    ("shape", "dilations"),
    [((3, 3, 16, 16), (1, 1)), ((3, 3, 16, 16), (2, 3)), ((3, 3, 16), (1, 2))],
    ids=["winograd", "direct", "depthwise"],
)
def test_filters_that_are_shared(gpu, shape, dilations):
    def build(grower, x):
        filters = grower.new(*shape, learnt=True)
        for apart in dilations:
            window = Window((3, 3), (1, 1), *[(apart, apart)] * 3)
            x = bm.tanh(blocks.convolution(x, filters, None, window) / 4)
        return x

    assert_built_trains(build, (4, 5, 16))


def test_curves_that_are_shared_along_a_sequence(gpu):
    def build(grower, x):
        part, add = Curves("curves", 0, 3, 2, 2, 3), grower.builder.add
        given = [
            grower.builder.parameter(parameter(part, role), shape, role in part.learnt())
            for role, shape in part.shapes().items()
        ]
        first, second = (add(g.Embed((part,)), [it, *given], (4, 6)) for it in (x, x * x))
        return first * second

    assert_built_trains(build, (4, 3))


def test_running_figures_are_read_before_any_is_overwritten(gpu):
    def build(grower, x):
        first, second = (grower.new(3, 3, learnt=False) for _ in range(2))
        grower.builder.running[first.name] = (first.transpose() + second).name
        grower.builder.running[second.name] = (first - second).name
        return x * first * grower.new(3, learnt=True)

    assert_built_trains(build, (3, 3))


def test_more_results_than_one_kernel_can_be_given(gpu):
    def build(grower, x):
        return concat(x.split(130)[::-1]) * grower.new(260, learnt=True)

    assert_built_trains(build, (260,))


def launches_of(build, shape):
    grower = Grower(0)
    graph = grower.builder.finish(build(grower, grower.builder.input(shape)))
    context = CudaContext(prediction_step(graph), graph.shapes(), SAMPLES, np.dtype("f"))
    return len(list(scheduled(lowered(context))))


def test_a_formula_of_too_many_tensors_is_refused():
    with pytest.raises(BrisknetError, match=r"reads 300 tensors.*device cpu"):
        launches_of(lambda _, x: elementwise(lambda *it: sum(it), *x.split(300)), (600,))


def test_a_layer_norm_is_one_launch():
    assert launches_of(lambda _, x: blocks.layer_norm(x, 0.1), (20,)) == 3  # gather, it, outputs


def test_flattening_takes_no_launch():
    def build(grower, x):
        return grower.dense(grower.dense(x.reshape(1, 6), 8).reshape(4, 2), 3)

    assert launches_of(build, (6,)) == 4  # gather, two products, outputs


def test_both_directions_of_a_recurrence_share_three_launches_a_step():
    def build(grower, x):
        return concat([blocks.lstm(x, grower.new(2, 8), None, (), it)[0] for it in (False, True)])

    assert launches_of(build, (9, 8)) - launches_of(build, (4, 8)) == 5 * 3
