"""What fusion makes of the usual patterns, and the views that it rests on."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from brisknet import math as bm
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.model import blocks
from brisknet.model import step as steps
from brisknet.model.network import perceptron
from brisknet.model.propagation import Objective, gradient_step, prediction_step
from brisknet.model.randomness import DropoutSpec
from brisknet.model.stages import Window
from brisknet.model.step import Batches
from brisknet.model.tensors import GraphBuilder, linear
from brisknet.model.views import View

SQUARED = Objective("squared_error")


def new(x, *shape, learnt=True):
    return x.builder.parameter(f"p{len(x.builder.nodes)}", shape, learnt)


def normalised(x, momentum=0.1):
    learnt, running = ([new(x, x.shape[-1], learnt=does) for _ in "ab"] for does in (True, False))
    return blocks.batch_norm(x, learnt, running, momentum, 1e-5)


def kinds(operations):
    return Counter(type(each).__name__ for each in operations)


def passes(step):
    return [each for each in step.operations if isinstance(each, steps.Loop) and each.batched]


def test_a_perceptron_is_products_alone():
    objective = Objective("log_loss", dropout={"hidden1": DropoutSpec(0.5, 1)})
    step = gradient_step(perceptron([5, 7, 6, 3], "tanh", "softmax"), objective)
    expected = {"Gather": 2, "Forward": 3, "ComputeLoss": 1, "Backward": 2, "Gradient": 6}
    assert kinds(step.operations) == expected


def test_layer_normalisation_and_its_neighbours_are_one_pass_each_way():
    x = GraphBuilder().input((8,))
    x = linear(x, new(x, 8, 8))
    x = bm.tanh(blocks.layer_norm(x + linear(x, new(x, 8, 8)), 1e-5) * new(x, 8) + new(x, 8))
    graph = x.builder.finish(x)
    assert len(passes(prediction_step(graph))) == 1
    assert len(passes(gradient_step(graph, SQUARED))) == 3  # the third joins the two branches


def test_a_deep_network_keeps_one_image_a_layer_and_few_gradients():
    x = GraphBuilder().input((6, 6, 16))
    for _ in range(10):
        window = Window((3, 3), before=(1, 1), after=(1, 1))
        x = bm.relu(normalised(blocks.convolution(x, new(x, 3, 3, 16, 16), None, window)))
    graph = x.builder.finish(x.mean(0, 1))
    for step, most in ((gradient_step(graph, SQUARED), 14), (prediction_step(graph), 2)):
        assert len(step.positions.keys() - step.reuses.keys()) <= most


def test_only_a_recurrence_is_taken_step_by_step():
    x = GraphBuilder().input((1000, 4))
    (states,) = blocks.gru(linear(x, new(x, 4, 24)), new(x, 8, 24), new(x, 24))
    step = gradient_step(x.builder.finish(states.mean(0)), SQUARED)
    forward, backward = (each for each in step.operations if isinstance(each, steps.Scan))
    assert kinds(forward.body) == {"Forward": 1, "Loop": 1}
    assert kinds(backward.body) == {"Loop": 2, "Backward": 1}


def test_nothing_goes_back_to_frozen_layers():
    x = GraphBuilder().input((8,))
    x = bm.relu(linear(x, new(x, 8, 8, learnt=False)))
    step = gradient_step(x.builder.finish(linear(x, last := new(x, 8, 2))), SQUARED)
    assert step.differentiated == [last.name]
    assert "Backward" not in kinds(step.operations)


def test_batch_normalisation_is_exact_far_from_zero_and_in_a_larger_batch_than_planned():
    builder = GraphBuilder()
    graph = builder.finish(normalised(builder.input((50, 2)), momentum=1).mean(0))
    X = np.random.default_rng(0).normal(101_325, 5, (64, 100)).astype(np.float32)
    backend, arrays = CpuBackend(graph, 40), {FEATURES: X, TARGETS: np.zeros((64, 2), np.float32)}
    backend.run(gradient_step(graph, SQUARED), arrays, Batches(np.arange(64), 64))
    variance = backend.read(graph.running[1][0])
    np.testing.assert_allclose(variance, X.reshape(-1, 2).var(0, float, ddof=1), rtol=1e-3)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_views_find_the_values_that_numpy_does(shape, random):
    padded = np.arange(np.prod(shape[:-1], dtype=int) * 7).reshape(*shape[:-1], 7)
    view, values = View.of("", tuple(shape)), padded[..., : shape[-1]]
    for _ in range(3):
        order = tuple(random.sample(range(values.ndim), values.ndim))
        start = random.randrange(values.shape[order[0]])
        view = view.transposed(order).sliced(0, start, values.shape[order[0]] - start)
        values = values.transpose(order)[start:]
        rows = random.choice([each for each in range(1, 9) if values.size % each == 0])
        if reshaped := view.reshaped((rows, values.size // rows)):
            view, values = reshaped, values.reshape(rows, -1)
        offset, strides = view.resolved(7)
        np.testing.assert_array_equal(
            offset + np.tensordot(strides, np.indices(view.shape), 1), values
        )
