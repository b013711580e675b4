"""Whole fits on the device cuda, beside the same fits on the reference back end or the CPU."""

import json
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from host_gpu.cupy import CUDARuntimeError, HostCupy
from sklearn.base import clone

import brisknet
from brisknet import (
    BrisknetError,
    CascadeRegressor,
    ConvNetClassifier,
    DivergenceError,
    MLPClassifier,
    MLPRegressor,
    NetClassifier,
    TabularRegressor,
    layers,
)
from brisknet import math as bm
from brisknet.backends.cuda import backend as cuda
from brisknet.backends.cuda.gpu import library, the_gpu
from brisknet.backends.hardware import Hardware
from brisknet.backends.reference import ReferenceBackend
from brisknet.layers import Conv2D, MaxPool2D

pytestmark = pytest.mark.sampled(every=3)

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((90, 5), np.float32)
Y = np.column_stack([np.sin(X[:, 0]) * X[:, 1], X[:, 2], np.abs(X[:, 3])])
LABELS = Y.argmax(axis=1)


def on_gpu(model):
    return clone(model).set_params(device="cuda")


def on_reference(model, *examples):
    """Its `predict` is the CPU's again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hardware, "backend", lambda _, topology, *rest: ReferenceBackend(topology))
        return clone(model).fit(*examples)


def small(**settings):
    usual = {"hidden_layer_sizes": 7, "max_iter": 3, "batch_size": 4, "random_state": 0}
    return MLPRegressor(**usual | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "adam", "early_stopping": True, "learning_rate": "cosine"},
        {"solver": "sgd", "learning_rate_init": 0.01},
        {"solver": "quickprop", "learning_rate_init": 0.002},
        {"solver": "rprop"},
        {"solver": "lbfgs"},
    ],
    ids=lambda each: each["solver"],
)
def test_a_perceptron_by_every_solver(gpu, settings):
    model = small(max_iter=8, **settings)
    actual, expected = on_gpu(model).fit(X, Y), on_reference(model, X, Y)
    assert actual.loss_curve_[-1] < actual.loss_curve_[0]
    np.testing.assert_allclose(actual.loss_curve_, expected.loss_curve_, 1e-4)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-3)


def test_a_cascade(gpu):
    model = CascadeRegressor(max_units=2, pool_size=4, max_iter=6, early_stopping=False)
    model.set_params(random_state=0, alpha=0)
    actual, expected = on_gpu(model).fit(X, Y), on_reference(model, X, Y)
    assert actual.n_units_ == 2
    np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-3)


def test_a_convolutional_network(gpu):
    images = np.random.default_rng(0).integers(0, 256, (12, 9, 11, 3), np.uint8)
    stages = [Conv2D(7, padding=1), Conv2D(5), MaxPool2D()]
    model = ConvNetClassifier(stages, solver="sgd", max_iter=3, batch_size=4, random_state=0)
    model.set_params(flip=True, crop=1)
    actual, expected = (
        on_gpu(model).fit(images, LABELS[:12]),
        on_reference(model, images, LABELS[:12]),
    )
    np.testing.assert_allclose(actual.predict_proba(images), expected.predict_proba(images), 1e-3)


def test_a_network_with_an_activation_and_a_loss_of_the_users_own(gpu):
    def distance(outputs, targets):
        return bm.sqrt(bm.sum(bm.square(outputs - targets)) + 0.1)

    tokens = np.random.default_rng(0).integers(0, 9, (12, 5))
    own = [
        layers.Embedding(9, 4),
        layers.GRU(3),
        layers.Dense(4, activation=lambda x: x * bm.cos(x)),
    ]
    model = NetClassifier(own, loss=distance, max_iter=3, batch_size=4, random_state=0)
    actual, expected = on_gpu(model).fit(tokens, LABELS[:12]), model.fit(tokens, LABELS[:12])
    np.testing.assert_allclose(actual.loss_curve_, expected.loss_curve_, 1e-4)
    np.testing.assert_allclose(actual.predict_proba(tokens), expected.predict_proba(tokens), 1e-3)


def test_a_raw_table(gpu):
    table = pd.DataFrame(X[:, :3]).assign(
        kind=np.array(list("abcdefghijklmnopqr"))[np.arange(90) % 18]
    )
    table.columns = table.columns.astype(str)
    model = TabularRegressor(hidden_layer_sizes=8, max_iter=2, random_state=0)
    actual, expected = on_gpu(model).fit(table, Y[:, 0]), clone(model).fit(table, Y[:, 0])
    np.testing.assert_allclose(actual.predict(table), expected.predict(table), atol=2e-3)


def test_a_model_goes_from_either_device_to_the_other(gpu, tmp_path):
    for trained, other in (("cuda", "cpu"), ("cpu", "cuda")):
        model = small(device=trained).fit(X, Y)
        model.save(tmp_path / "it.model")
        loaded = brisknet.load(tmp_path / "it.model").set_params(device=other)
        np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=1e-5)
        for each in (loaded, model):
            each.partial_fit(X, Y)
        np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=1e-4)


def test_a_fit_repeats_to_the_bit_in_threads_and_survives_pickling(gpu):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: small(device="cuda").fit(X, Y), range(2))
    np.testing.assert_array_equal(first.predict(X), pickle.loads(pickle.dumps(second)).predict(X))


def test_rows_that_are_changed_in_place_are_sent_again(gpu):
    results = []
    for device in ("cuda", "cpu"):
        model, rows = small(device=device), X.copy()
        model.partial_fit(rows, Y).predict(rows)
        rows *= -1
        results.append(model.partial_fit(rows, Y).predict(rows))
    np.testing.assert_allclose(*results, atol=1e-4)


def test_bad_rows_and_divergence_get_their_messages(gpu):
    rows = X.copy()
    rows[41, 2] = np.nan
    with pytest.raises(BrisknetError, match="NaN"):
        small(device="cuda").fit(X, Y).predict(rows)
    with pytest.raises(DivergenceError):
        small(device="cuda", solver="sgd", learning_rate_init=1e6).fit(X, Y)


def test_the_command_line(gpu, cli, flowers):
    cli(f"train {flowers} --target kind --model mlp --epochs 30 --seed 0 --device cuda -o it.model")
    there, here = (
        json.loads(cli(f"evaluate it.model {flowers} --json --device {device}").out)
        for device in ("cuda", "cpu")
    )
    assert there["accuracy"] == here["accuracy"] > 0.8


def test_the_data_is_sent_once_for_a_whole_fit(host_gpu):
    rows = np.tile(X, 40)
    MLPClassifier((), max_iter=6, batch_size=30, device="cuda").fit(rows, LABELS)
    assert rows.nbytes < host_gpu.cupy.bytes_uploaded < 1.3 * rows.nbytes


@pytest.mark.parametrize("bound", ["memory", "limit"])
def test_data_larger_than_the_device_or_the_pools_limit_is_streamed(host_gpu, monkeypatch, bound):
    monkeypatch.setattr(cuda, "PIECE_BYTES", 10_000)
    rows = np.tile(X, 80)
    setattr(host_gpu.cupy.pool if bound == "limit" else host_gpu.cupy, bound, rows.nbytes * 3 // 4)
    model = small(max_iter=1, batch_size=6)
    fitted = on_gpu(model).fit(rows, Y)
    np.testing.assert_allclose(fitted.coefs_[0], model.fit(rows, Y).coefs_[0], atol=1e-4)


@pytest.fixture
def thrifty_pool(host_gpu, monkeypatch):
    """Nothing is kept for later, so that small data shows what large data would."""
    monkeypatch.setattr("brisknet.backends.cuda.backend.MOST_IDLE_BYTES", 0)
    monkeypatch.setattr("brisknet.backends.cuda.gpu.MOST_CACHED_BYTES", 0)
    return host_gpu.cupy.pool


@pytest.mark.parametrize("solver", ["adam", "rprop", "lbfgs"])
def test_a_fitted_model_holds_neither_data_nor_buffers(thrifty_pool, solver):
    rows, targets = np.tile(X, (40, 1)), np.tile(Y, (40, 1))
    model = small(solver=solver, batch_size=90, warm_start=True)
    there, here = (each.fit(rows, targets).fit(rows, targets) for each in (on_gpu(model), model))
    assert thrifty_pool.total_bytes() < rows.nbytes / 4
    np.testing.assert_allclose(there.predict(X), here.predict(X), atol=1e-3)


def test_every_call_gives_its_memory_back_and_a_deleted_model_the_rest(thrifty_pool):
    rows, targets = np.tile(X, (40, 1)), np.tile(Y, (40, 1))
    model = small(device="cuda", batch_size=900)
    for call in (model.partial_fit, model.partial_fit, model.fit, model.score):
        call(rows, targets)
        assert 0 < thrifty_pool.total_bytes() < rows.nbytes / 4
    del model, call
    assert thrifty_pool.total_bytes() == 0


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (CascadeRegressor(max_units=1, pool_size=4, max_iter=2, early_stopping=False), (-1, 45)),
        (ConvNetClassifier([MaxPool2D()], max_iter=1, batch_size=900), (-1, 3, 3, 5)),
    ],
    ids=["cascade", "convnet"],
)
def test_so_do_the_other_kinds_of_model(thrifty_pool, model, shape):
    rows = np.tile(X, (20, 9)).reshape(shape)
    fitted = on_gpu(model).fit(rows, np.tile(LABELS, 20))
    fitted.predict(rows)
    assert 0 < thrifty_pool.total_bytes() < rows.nbytes / 16


def test_small_calls_are_served_from_the_pool(host_gpu):
    model, pool = small(device="cuda").fit(X, Y), host_gpu.cupy.pool
    model.predict(X)
    before = pool.calls_of_the_driver
    model.predict(X)
    assert pool.calls_of_the_driver == before


def test_a_small_block_does_not_hold_on_to_a_large_one(thrifty_pool):
    with (gpu := the_gpu()).turn():
        gpu.allocate(100_000)
        lasting = gpu.allocate(512)
    assert lasting.ptr and thrifty_pool.total_bytes() == 512


def test_a_block_that_is_dropped_during_a_capture_is_freed_after_it(thrifty_pool):
    with (gpu := the_gpu()).turn():
        gpu.captured([gpu.allocate(512)].clear)
    assert thrifty_pool.total_bytes() == 0


def test_the_refusal_counts_the_pools_limit(host_gpu):
    host_gpu.cupy.pool.limit = 3_000_000
    with pytest.raises(BrisknetError, match="5 MB more are needed, and 3 MB"), the_gpu().turn():
        the_gpu().allocate(5_000_000)


def test_without_cublas_the_message_has_the_command(monkeypatch):
    pathfinder = pytest.importorskip("cuda.pathfinder")

    def find_nothing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", find_nothing)
    with pytest.raises(BrisknetError, match="needs cuBLAS: pip install"):
        library()


def test_too_little_memory_is_one_message_and_loses_nothing(host_gpu):
    model = small().fit(X, Y)
    before, host_gpu.cupy.memory = model.predict(X), 1000
    with pytest.raises(BrisknetError, match=r"too little memory.*batch size"):
        model.set_params(device="cuda").partial_fit(X, Y)
    np.testing.assert_array_equal(model.set_params(device="cpu").predict(X), before)


@pytest.mark.gpu
def test_a_real_device_refuses_what_it_cannot_hold(device_gpu):
    gpu = the_gpu()
    with pytest.raises(BrisknetError, match="too little memory"), gpu.turn():
        gpu.allocate(1 << 42)


@pytest.mark.parametrize(("status", "words"), [(35, "580"), (100, "finds none"), (999, "999")])
def test_each_lack_is_named(host_gpu, status, words):
    def fail():
        raise CUDARuntimeError(status)

    host_gpu.cupy.cuda.runtime.getDeviceCount = fail
    with pytest.raises(BrisknetError, match=words):
        small(device="cuda").fit(X, Y)


def test_without_cupy_the_message_has_the_command(host_gpu):
    sys.modules["cupy"] = None  # the fixture puts the real one back
    with pytest.raises(BrisknetError, match=r'pip install "\.\[cuda\]" in your clone'):
        small(device="cuda").fit(X, Y)


def test_a_forked_process_is_refused(host_gpu, monkeypatch):
    model = small(device="cuda").fit(X, Y)
    monkeypatch.setattr(os, "getpid", os.getppid)
    with pytest.raises(BrisknetError, match="spawn"):
        model.predict(X)


def test_the_real_cupy_has_all_that_its_stand_in_has(host_compiler):
    def check(stand_in, real):
        for name, value in vars(stand_in).items():
            if type(value) is type(stand_in):
                check(value, getattr(real, name))
            elif isinstance(value, int):
                assert getattr(real, name) == value
            else:
                assert callable(getattr(real, name))

    check(HostCupy(host_compiler).cuda, pytest.importorskip("cupy").cuda)


def test_varied_signals_train_as_on_the_cpu_and_do_not_stay_on_the_device(gpu, monkeypatch):
    held, copy_of = [], cuda.ResidentArrays.copy_of
    monkeypatch.setattr(
        cuda.ResidentArrays,
        "copy_of",
        lambda it, array: held.append(len(it._copies)) or copy_of(it, array),
    )
    signals, labels = np.random.default_rng(0).normal(size=(6, 12)), [0, 1, 2] * 2
    model = ConvNetClassifier(
        "conv1d", filters=2, filter_sizes=3, solver="sgd", max_iter=5, random_state=0
    )
    here, there = (
        it.fit(signals, labels).predict_proba(signals)
        for it in (model, clone(model).set_params(device="cuda"))
    )
    np.testing.assert_allclose(there, here, atol=1e-4)
    assert len(held) >= 10 and max(held) <= 2


@pytest.mark.slow
def test_a_forecaster_predicts_as_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr("brisknet.training.forecasts.sampling.WINDOWS_AN_EPOCH", 128)
    table = pd.DataFrame({"y": 10 + np.resize([0, 3, 1, 2], 40) + X[:40, 0] / 5})
    model = brisknet.Forecaster(2, hidden_layer_sizes=4, n_members=1, max_iter=2, random_state=0)
    here, there = (each.fit(table).predict()["forecast"] for each in (model, on_gpu(model)))
    np.testing.assert_allclose(there, here, rtol=0.01)
