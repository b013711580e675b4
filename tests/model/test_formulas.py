"""Both back ends share the formulas, so these are checked against oracles that do not."""

import numpy as np
import pytest
from helpers import random_arrays, random_parameters
from scipy import special, stats

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.reference import ReferenceBackend
from brisknet.expressions import NUMPY
from brisknet.model import solvers
from brisknet.model.formulas import ACTIVATIONS, LOSSES, derivative_of
from brisknet.model.network import perceptron
from brisknet.model.propagation import Objective, gradient_step
from brisknet.model.randomness import DropoutSpec, dropout_threshold, is_kept, sample_key
from brisknet.model.step import Batches, gradient_of

SUMS = np.random.default_rng(0).normal(0, 3, (20, 5))
PAIRS = [(loss, activation) for loss in LOSSES for activation in LOSSES[loss]]
TRUE_SLOPES = [pair for pair in PAIRS if pair[0] != "atanh_error" and "offset" not in pair[1]]


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("identity", lambda sums: sums),
        ("logistic", special.expit),
        ("tanh", lambda sums: np.sinh(sums) / np.cosh(sums)),
        ("relu", lambda sums: sums.clip(0)),
        ("exp", lambda sums: np.e**sums),
        ("softmax", lambda sums: special.softmax(sums, axis=1)),
        ("gaussian", lambda sums: stats.norm.pdf(sums) / stats.norm.pdf(0)),
        ("gelu", lambda sums: sums * stats.norm.cdf(sums)),
        ("silu", lambda sums: sums * special.expit(sums)),
        ("elu", lambda sums: np.where(sums > 0, sums, np.expm1(sums))),
        ("leaky_relu", lambda sums: np.maximum(sums, sums / 100)),
        ("softplus", lambda sums: np.logaddexp(0, sums)),
    ],
)
def test_activations(name, oracle):
    np.testing.assert_allclose(ACTIVATIONS[name](NUMPY, SUMS), oracle(SUMS), 1e-6, 3e-7)


@pytest.mark.parametrize(
    "name", [it for it in ACTIVATIONS if it != "softmax" and "offset" not in it]
)
def test_derivatives_match_finite_differences(name):
    activation = ACTIVATIONS[name]
    above, below, here = (activation(NUMPY, SUMS + step) for step in (1e-6, -1e-6, 0))
    np.testing.assert_allclose(
        derivative_of(activation)(NUMPY, SUMS, here), (above - below) / 2e-6, rtol=1e-6, atol=1e-5
    )


def test_losses_match_their_definitions():
    targets = np.eye(5)[np.arange(20) % 5]
    outputs, counts = special.expit(SUMS), np.arange(100.0).reshape(20, 5) % 4
    binary = -special.xlogy(targets, outputs) - special.xlogy(1 - targets, 1 - outputs)
    for formula, given, expected in [
        (LOSSES["squared_error"]["logistic"], targets, (outputs - targets) ** 2 / 2),
        (LOSSES["log_loss"]["softmax"], targets, -targets * special.log_softmax(SUMS, axis=1)),
        (LOSSES["log_loss"]["logistic"], targets, binary),
        (LOSSES["poisson"]["exp"], counts, special.kl_div(counts, np.exp(SUMS))),
    ]:
        np.testing.assert_allclose(formula(NUMPY, SUMS, given)[0], expected, atol=1e-10)


@pytest.mark.parametrize("activation", ["softmax", "logistic"])
def test_cross_entropy_is_finite_at_any_logit(activation):
    sums, targets = np.array([[1e30, -1e30]]), np.array([[0.0, 1.0]])
    loss, slope = LOSSES["log_loss"][activation](NUMPY, sums, targets)
    assert loss.sum() == 2e30
    assert slope.tolist() == [[1, -1]]


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("hidden", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize(("loss", "output"), TRUE_SLOPES)
def test_kernel_gradients_match_finite_differences(hidden, loss, output):
    topology = perceptron([3, 5, 4, 3], hidden, output)
    drops = {"hidden1": DropoutSpec(0.3, seed=5)}
    objective = Objective(loss, output == "softmax", weighted=True, dropout=drops)
    step, arrays = gradient_step(topology, objective), random_arrays(topology, 9, objective)
    batches, parameters = Batches(np.arange(9), 9), random_parameters(topology)
    kernels, reference = CpuBackend(topology), ReferenceBackend(topology)
    kernels.load(parameters)
    kernels.run(step, arrays, batches)

    def loss_after(name, change):
        reference.load(parameters | {name: parameters[name] + change})
        return reference.run(step, arrays, batches) * (3 if loss == "squared_error" else 1)

    for name, values in parameters.items():
        nudges = 1e-6 * np.eye(values.size).reshape(-1, *values.shape)
        slopes = [(loss_after(name, each) - loss_after(name, -each)) / 2e-6 for each in nudges]
        np.testing.assert_allclose(kernels.read(gradient_of(name)).ravel(), slopes, 1e-4, 1e-4)


def test_weight_decay_bypasses_the_solver_and_the_penalty_does_not():
    constants = {"alpha": 0.4, "weight_decay": 0.5, "momentum": 0.5, "rate_multiplier": 1}
    batch = {"scale": 0.25, "rate": 0.1, "solver_rate": 0.1}
    weight, (velocity,) = solvers.update(
        NUMPY, solvers.RULES["momentum"], 2.0, 3.0, [1.0], constants, batch
    )
    assert velocity == pytest.approx(0.5 * 1.0 - 0.1 * (3.0 + 0.4 * 0.25 * 2.0))
    assert weight == pytest.approx(2.0 * (1 - 0.1 * 0.5) + velocity)


def test_dropout_masks_have_the_right_rate_and_are_independent():
    def mask(seed, step):
        samples, units = np.arange(500, dtype=np.uint32), np.arange(400, dtype=np.uint32)
        keys = sample_key(np.uint32([seed]), np.uint32([step]), samples)
        return is_kept(keys[:, None], units, dropout_threshold(0.3))

    first = mask(1, 1)
    assert first.mean() == pytest.approx(0.7, abs=0.005)
    for other in (mask(2, 1), mask(1, 2), np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
