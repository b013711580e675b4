"""Quickprop, Rprop and L-BFGS, against scalar statements of the rules and against scikit-learn."""

import math
import pickle

import numpy as np
import pytest
from helpers import CPUS, random_arrays, random_parameters
from scipy.special import expit
from sklearn import neural_network
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import published, puzzles
from brisknet import BrisknetError, MLPClassifier, MLPRegressor, load
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.model.network import perceptron
from brisknet.model.propagation import Objective, gradient_step
from brisknet.model.step import Batches, Step, Update, gradient_of, moment_of

SOLVERS = ["quickprop", "rprop", "lbfgs"]


def quickprop_steps(slopes, epsilon, growth):
    last_step = last_slope = 0.0
    for slope in slopes:
        if last_step == 0:
            step = -epsilon * slope
        else:
            capped = math.copysign(1, last_step) * (slope - growth / (1 + growth) * last_slope) <= 0
            step = growth * last_step if capped else last_step * slope / (last_slope - slope)
            step -= epsilon * slope if slope * last_step < 0 else 0
        last_step, last_slope = step, slope
        yield step


def rprop_steps(slopes, size):
    last_slope = 0.0
    for slope in slopes:
        if slope * last_slope > 0:
            size *= 1.2
        elif slope * last_slope < 0:
            size, slope = size / 2, 0.0
        last_slope = slope
        yield -size * np.sign(slope)


def moved(rule, slopes, cpu=CPUS["avx2"], start=0.0, penalty=0.0):
    """Each weight after its column of slopes."""
    backend = CpuBackend(perceptron([1, slopes.shape[1]], "identity", "identity"), cpu=cpu)
    constants = {"alpha": 0, "weight_decay": 0, "max_growth": 1.75, "fan_in": 4}
    step, name = Step((Update("output.bias", rule, constants),), {}), "output.bias"
    backend.write(name, np.full(slopes.shape[1], start, np.float32))
    backend.write(moment_of(name, "penalty"), np.full(slopes.shape[1], penalty, np.float32))
    for row in slopes:
        backend.write(gradient_of(name), row)
        backend.run(step, {}, Batches(np.arange(1), 1, solver_rate=0.02))
    return backend.read(name)


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_the_rules_as_published(cpu):
    slopes = np.random.default_rng(0).normal(0.3, 1, (8, 50)).astype(np.float32)
    expected = [sum(quickprop_steps(each, 0.02 / 4, 1.75)) for each in slopes.T.tolist()]
    np.testing.assert_allclose(moved("quickprop", slopes, cpu), expected, rtol=1e-3, atol=1e-6)
    expected = [sum(rprop_steps(each, 0.02)) for each in slopes.T.tolist()]
    np.testing.assert_allclose(moved("rprop", slopes, cpu), expected, atol=1e-6)


@pytest.mark.parametrize("rule", ["quickprop", "rprop"])
def test_a_weight_without_a_slope_stays_still(rule):
    slopes = np.zeros((500, 1), np.float32)
    slopes[0] = 1
    assert moved(rule, slopes) == moved(rule, slopes[:1])


@pytest.mark.parametrize("rule", ["sparse_quickprop", "sparse_rprop"])
def test_a_penalty_leaves_exact_zeros_where_it_beats_the_slope(rule):
    slopes = np.tile(np.float32([0.5, -0.5, 0, 2, -2]), (30, 1))
    weights = moved(rule, slopes, start=0.1, penalty=1)
    assert np.sign(weights).tolist() == [0, 0, 0, -1, 1]


def test_the_prime_offset_and_atanh_error_in_a_worked_gradient():
    topology = perceptron([3, 4, 2], "logistic", "logistic")
    objective = Objective("atanh_error", prime_offset=True)
    given, arrays = random_parameters(topology), random_arrays(topology, 6, objective)
    backend = CpuBackend(topology)
    backend.load(given)
    backend.run(gradient_step(topology, objective), arrays, Batches(np.arange(6), 6))
    hidden = expit(arrays["features"] @ given["hidden1.weights"] + given["hidden1.bias"])
    output = expit(hidden @ given["output.weights"] + given["output.bias"])
    error = 2 * np.arctanh(output - arrays["targets"]) * (output * (1 - output) + 0.1)
    error = error @ given["output.weights"].T * (hidden * (1 - hidden) + 0.1)
    gradient = backend.read(gradient_of("hidden1.weights"))
    np.testing.assert_allclose(gradient, arrays["features"].T @ error, atol=1e-5)


@pytest.mark.parametrize(("split", "fan_in"), [(True, 3), (False, 1)])
def test_epsilon_is_for_the_summed_slope_and_is_split_by_fan_in(split, fan_in):
    x, y = puzzles.exclusive_or()[0] + 0.5, np.array([1.0, 2, 0, 4])
    model = MLPRegressor(
        hidden_layer_sizes=(), solver="quickprop", alpha=0, split_epsilon=split, random_state=0
    )
    before = MLPRegressor(
        hidden_layer_sizes=(), learning_rate_init=1e-30, random_state=0
    ).partial_fit(x, y)
    step = model.partial_fit(x, y).coefs_[0] - before.coefs_[0]
    np.testing.assert_allclose(step[:, 0], -0.001 / fan_in * x.T @ (before.predict(x) - y), 1e-3)


def test_xor_in_about_twenty_epochs():
    settings = {"solver": "quickprop", "loss": "atanh_error", "learning_rate_init": 4}
    epochs = [published.exclusive_or(seed, restart_after=40, **settings) for seed in range(30)]
    assert np.median(epochs) <= 25
    assert 40 < max(epochs) < np.inf  # some needed a restart, and all got there


def test_restarts_end_with_the_best_attempt(digits):
    settings = {"solver": "rprop", "learning_rate_init": 0.01, "alpha": 0, "random_state": 0}
    model = MLPClassifier(20, restart_after=30, max_iter=63, **settings).fit(*digits)
    assert model.loss_curve_[30] > 2 > 10 * model.loss_curve_[29]
    assert model.loss_ > 1.5
    assert model.score(*digits) > 0.95


@pytest.mark.parametrize("rate", [0.001, 1, 1000])
def test_quickprop_finds_its_own_rate(digits, rate):
    model = MLPClassifier(30, solver="quickprop", learning_rate_init=rate, random_state=0)
    assert model.fit(*digits).score(*digits) > 0.99


@pytest.mark.parametrize("solver", SOLVERS)
def test_they_learn_with_weights_validation_and_two_threads(digits, solver):
    x, y = digits
    spoilt, weights = np.where(np.arange(len(y)) % 3, y, 0), np.arange(len(y)) % 3 > 0
    model = MLPClassifier(50, solver=solver, early_stopping=True, n_jobs=2, random_state=0)
    model.fit(x, spoilt, weights)
    assert model.score(x[::3], y[::3]) > 0.93
    assert len(model.validation_scores_) == model.n_iter_ < 200


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_lbfgs_follows_scikit_learn(digits, name):
    x, y = digits[0][:500].astype(float), digits[1][:500]
    settings = {"hidden_layer_sizes": 9, "activation": "tanh", "solver": "lbfgs", "alpha": 0.5}
    settings |= {"max_iter": 12, "random_state": 3}
    ours = {"MLPClassifier": MLPClassifier, "MLPRegressor": MLPRegressor}[name](**settings).fit(
        x, y
    )
    theirs = getattr(neural_network, name)(**settings).fit(x, y)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-3)
    np.testing.assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=5e-3)
    assert not hasattr(ours, "partial_fit")


def test_lbfgs_obeys_max_fun_and_gives_blas_its_threads_back(digits):
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        assert MLPClassifier(solver="lbfgs", max_fun=5).fit(*digits).n_iter_ <= 6
        assert all(each in threadpool_info() for each in before)


@pytest.mark.parametrize("solver", ["quickprop", "rprop"])
def test_a_saved_solver_goes_on_where_it_was(digits, solver, tmp_path):
    model = MLPClassifier(10, solver=solver, random_state=0)
    for _ in range(4):
        model.partial_fit(*digits, classes=range(10))
    model.save(tmp_path / "a.model")
    copies = [load(tmp_path / "a.model"), pickle.loads(pickle.dumps(model)), model]
    results = [each.partial_fit(*digits).coefs_[0].tobytes() for each in copies]
    assert len(set(results)) == 1


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_feature_that_is_not_finite_is_named(solver):
    x = np.ones((5000, 3))
    x[7, 2] = np.nan
    with pytest.raises(BrisknetError, match="NaN, first at row 7"):
        MLPRegressor(hidden_layer_sizes=2, solver=solver).fit(x, x[:, 0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "rprop", "dropout": 0.1}, "dropout"),
        ({"solver": "lbfgs", "loss": "atanh_error"}, "true gradient"),
        ({"restart_after": 5}, "quickprop and rprop"),
        ({"loss": "atanh_error", "output_activation": "tanh"}, "output_activation 'logistic',"),
    ],
)
def test_settings_that_do_not_go_together(digits, settings, message):
    with pytest.raises(BrisknetError, match=message):
        MLPClassifier(**settings).fit(*digits)
