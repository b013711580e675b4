"""Skipping zeros and swapping give the bits of plain tiles, and int16 gives nearly their values."""

from dataclasses import replace

import numpy as np
import pytest
from guard_pages import at_alternate_edges
from helpers import (
    CONSTANTS,
    CPUS,
    EVERYTHING,
    PLAIN,
    random_arrays,
    random_parameters,
    schedules_for,
    shuffled_batches,
)

from brisknet import BrisknetError, MLPClassifier, MLPRegressor
from brisknet.backends.cpu import methods, plan
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.kernels.cpus import host
from brisknet.kernels.microkernels import INT16
from brisknet.model.network import perceptron
from brisknet.model.propagation import gradient_step, training_step
from brisknet.model.step import Batches, gradient_of
from brisknet.tuning import products as costs
from brisknet.tuning.products import TILES, Method

OTHERS = {"skips": Method(True), "swaps": Method(False, True), "both": Method(True, True)}
needs_int16 = pytest.mark.skipif(INT16.cost(host()) is None, reason="needs an x86 processor")


@pytest.fixture
def used(monkeypatch):
    """Gives the set of (method, is it of int16) that products have been lowered by."""
    found, calls_by = set(), methods.calls_by

    def noting(method, cpu, scratch, product):
        found.add((method, product.micro is INT16))
        return calls_by(method, cpu, scratch, product)

    monkeypatch.setattr(methods, "calls_by", noting)
    return found


def always_round(patch):
    patch.setattr(costs, "int16_pays", lambda shape: INT16.cost(shape.cpu) is not None)


def trained_by(method, make_backend, objective, rows, size, place=np.asarray):
    """The loss and the parameters after some steps whose products take this method if they can."""

    def chosen(self, name, product, scratch):
        shape = self._shape(product)
        can = not method.swaps or (shape.can_swap and (shape.transposed or not method.skips))
        return methods.calls_by(method if can else TILES, self._cpu, scratch, product)

    topology = (backend := make_backend()).topology
    arrays = random_arrays(topology, rows, objective)
    arrays[FEATURES] *= arrays[FEATURES] > 0.5
    backend.load(random_parameters(topology))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(methods.Methods, "_by_method", chosen)
        always_round(patch)
        step = training_step(topology, objective, "adam", CONSTANTS)
        placed = {name: place(each) for name, each in arrays.items()}
        return backend.run(step, placed, shuffled_batches(rows, size)), backend.parameters()


def assert_all_alike(make_backend, *arguments):
    expected = trained_by(TILES, make_backend, *arguments)
    for method in OTHERS.values():
        np.testing.assert_equal(trained_by(method, make_backend, *arguments), expected)


@at_alternate_edges(cpu={name: CPUS[name] for name in ("avx512", "avx2", "sse")})
def test_every_method_has_the_same_bits(cpu, guarded, used):
    lanes = cpu.family.lanes
    topology = perceptron([131, 9 * lanes + 1, 2 * lanes - 1, 3], "relu", "identity")
    assert_all_alike(lambda: CpuBackend(topology, 67, cpu=cpu), PLAIN, 135, 67, guarded)
    assert used == {(each, False) for each in (TILES, *OTHERS.values())}


@pytest.mark.sampled(every=2)
@at_alternate_edges(is_mixed=[False, True])
def test_they_have_in_every_division_and_block(is_mixed, guarded):
    topology = perceptron([75, 70, 83, 5], "relu", "softmax")
    objective = replace(EVERYTHING, is_mixed=is_mixed)
    plain, blocked = (list(schedules_for(host(), 2, depth_block=each)) for each in (1024, 32))
    for schedule in (*plain[::7], *blocked[3::9]):
        for size in (23, 97):  # whole, and in slices

            def make():
                return CpuBackend(topology, size, 2, schedule=schedule)  # noqa: B023

            assert_all_alike(make, objective, size + 1, size, guarded)


def test_they_have_in_products_of_several_strips():
    topology = perceptron([300, 600, 2], "relu", "identity")
    for objective in (PLAIN, replace(PLAIN, is_mixed=True)):
        assert_all_alike(lambda: CpuBackend(topology, 290), objective, 290, 290)


def small_regressor():
    shape = {"hidden_layer_sizes": 128, "activation": "tanh", "batch_size": 128}
    return MLPRegressor(**shape, random_state=0, n_jobs=1)


def fitted_on(density, epochs=12):
    random = np.random.default_rng(0)
    X = random.random((1024, 256), np.float32) * (random.random((1024, 256)) < density)
    model = small_regressor()
    for _ in range(epochs):
        model.partial_fit(X, X[:, 0])
    return model.loss_curve_, model.coefs_


def test_a_fit_takes_to_skipping_when_it_meets_zeros_and_no_bit_changes(used, monkeypatch):
    def skipped():
        return any(method.skips for method, _ in used)

    fitted_on(1, epochs=30)
    assert not skipped()
    fitted_on(0.1, epochs=2)
    assert not skipped()  # too short to repay it
    changed = fitted_on(0.1)
    assert skipped()
    monkeypatch.setattr(plan, "_FIRST_REVISION", np.inf)
    np.testing.assert_equal(changed, fitted_on(0.1))


def test_it_gives_skipping_up_when_the_zeros_go(used):
    X = np.random.default_rng(0).random((1024, 256), np.float32)
    model = small_regressor()
    for rows, skips in ((X * (X < 0.1), True), (X, False)):
        used.clear()
        for _ in range(20):
            model.partial_fit(rows, X[:, 0])
        assert used and any(method.skips for method, _ in used) == skips


def gradients(backend, given, arrays, is_mixed):
    backend.load(given)
    rows = len(arrays[FEATURES])
    step = gradient_step(backend.topology, replace(PLAIN, is_mixed=is_mixed))
    loss = backend.run(step, arrays, Batches(np.arange(rows), rows))
    return loss, {name: backend.read(gradient_of(name)) for name in given}


def outlying(arrays, given):
    arrays[FEATURES][3, 5] = 1e6
    arrays[TARGETS][9] = 1e6


def of_unlike_scales(arrays, given):
    arrays[FEATURES] *= np.logspace(-6, 6, 70, dtype=np.float32)[:, None]


def dead(arrays, given):
    arrays[FEATURES][::3] = arrays[FEATURES][:, ::2] = 0
    given["hidden1.weights"][:, :20] = 0


def tiny(arrays, given):
    given["output.weights"] *= 1e-6
    given["output.bias"][:] = 0
    arrays[TARGETS] *= 1e-6


def all_alike(arrays, given):
    """Every row is then parallel to every column, which makes the greatest sums."""
    for each in (arrays[FEATURES], arrays[TARGETS], *given.values()):
        each[...] = 0.37


def all_in_one_term(arrays, given):
    arrays[FEATURES][:, 1:] = given["hidden1.weights"][1:] = 0


@needs_int16
@pytest.mark.parametrize("cpu", [host(), CPUS["sse"]], ids=["widest", "4 lanes"])
@pytest.mark.parametrize(
    "change", [None, outlying, of_unlike_scales, dead, tiny, all_alike, all_in_one_term]
)
def test_int16_gradients_are_near_the_true_ones(cpu, change, monkeypatch, used):
    always_round(monkeypatch)
    topology = perceptron([1101, 45, 33], "identity", "identity")
    given, arrays = random_parameters(topology), random_arrays(topology, 70, PLAIN)
    if change:
        change(arrays, given)
    loss, found = gradients(CpuBackend(topology, 70, cpu=cpu), given, arrays, True)
    true_loss, true = gradients(ReferenceBackend(topology), given, arrays, False)
    assert used == {(TILES, True)}
    assert loss == pytest.approx(true_loss, rel=2e-3, abs=0)
    for name in true:
        assert np.linalg.norm(found[name] - true[name]) < 2e-3 * np.linalg.norm(true[name]), name
        assert not found[name][true[name] == 0].any()


@needs_int16
def test_only_mixed_rounds_and_only_where_it_pays(digits, used):
    def rounds(hidden, precision, **more):
        used.clear()
        MLPClassifier(hidden, max_iter=1, precision=precision, **more).fit(*digits)
        return any(is_narrow for _, is_narrow in used)

    assert rounds((256,), "mixed")
    assert not rounds((256,), "float32")
    assert not rounds((256,), "mixed", batch_size=2)


def test_mixed_learns_as_well(digits):
    X, y = digits
    exact, mixed = (
        MLPClassifier((256, 128), max_iter=15, random_state=0, precision=each).fit(X[::2], y[::2])
        for each in ("float32", "mixed")
    )
    np.testing.assert_allclose(mixed.loss_curve_, exact.loss_curve_, rtol=0.02)
    assert mixed.score(X[1::2], y[1::2]) > exact.score(X[1::2], y[1::2]) - 0.01


def test_mixed_still_notices_what_is_not_finite(digits):
    X, y = digits[0].copy(), digits[1]
    with pytest.raises(BrisknetError, match="diverged"):
        MLPRegressor(solver="sgd", learning_rate_init=1e4, precision="mixed").fit(X, y)
    X[77, 3] = np.nan
    with pytest.raises(BrisknetError, match="NaN, first at row 77"):
        MLPClassifier((256,), precision="mixed").fit(X, y)


@pytest.mark.parametrize("solver", ["lbfgs", "rprop"])
def test_solvers_that_compare_gradients_refuse_mixed(solver, digits):
    with pytest.raises(BrisknetError, match="mixed is for the solver adam or sgd"):
        MLPClassifier(solver=solver, precision="mixed").fit(*digits)
