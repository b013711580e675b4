"""A network that stays loaded: the same tests here and on a server, and then the server's own."""

import io
import itertools
import pickle
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from serving import SCHEMATHESIS, serving, until

import brisknet
from brisknet import BrisknetError, Network
from brisknet.training.driver import Observer

LIMITS = "--workers", 0, "--max-upload", 1, "--max-weights", 10_000
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
SOLVERS = {
    "adam": {"dropout": 0.2, "batch_size": 32, "learning_rate": "cosine", "max_iter": 12},
    "sgd": {"batch_size": 32, "learning_rate": "adaptive", "tol": 1.0, "n_iter_no_change": 2},
    "quickprop": {"learning_rate_init": 0.5, "restart_after": 5},
    "rprop": {"learning_rate_init": 0.1},
}
KINDS = {name: {"solver": name, "hidden_layer_sizes": 6, **more} for name, more in SOLVERS.items()}
KINDS["cascade"] = {"model": "cascade", "pool_size": 4, "max_iter": 10}
X = np.random.default_rng(0).normal(size=(150, 4)).astype(np.float32)
CLASSES = (X[:, 0] * X[:, 1] > 0).astype(int) + (X[:, 2] > 0.5)
QUANTITIES = np.column_stack([X[:, 0] * X[:, 1], np.sin(X[:, 2]), X[:, 3]])
NAMES = (f"net-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server") / "store", *LIMITS) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


@pytest.fixture
def remote(server):
    yield lambda *sizes, **settings: server.client.network(next(NAMES), *sizes, **settings)
    for name in server.client.networks():
        server.client.delete_network(name)


@pytest.fixture(params=["local", "remote"])
def new(request):
    return Network if request.param == "local" else request.getfixturevalue("remote")


def ready(new, y=CLASSES, **settings):
    network = new(4, 3, **{"random_state": 1, "n_jobs": 1} | settings)
    network.set_data(X, y)
    network.set_ranges(training=(0, 120), test=range(120, 150))
    return network


def everything(network):
    parts = "topology", "parameters", "weights", "data", "ranges"
    return [getattr(network, f"get_{each}")() for each in parts]


def softmax(sums):
    return np.exp(sums) / np.exp(sums).sum(axis=1, keepdims=True)


def test_unit_values_and_errors_are_those_of_a_plain_forward_pass(new):
    network = ready(new, hidden_layer_sizes=(5, 2), activation="tanh")
    network.set_weights({"output.bias": [1, 0, -1]})
    weights = network.get_weights()
    assert_array_equal(weights["output.bias"], [1, 0, -1])
    values, below = {}, X[120:]
    for name, activation in ("hidden1", np.tanh), ("hidden2", np.tanh), ("output", softmax):
        below = activation(below @ weights[f"{name}.weights"] + weights[f"{name}.bias"])
        values[name] = below
    found = network.unit_values((120, 150))
    assert list(found) == list(values)
    for name in values:
        assert_allclose(found[name], values[name], atol=1e-5)
    assert network.unit_values()["output"].shape == (150, 3)
    misses = below - np.eye(3)[truth := CLASSES[120:]]
    expected = {
        "rows": 30,
        "loss": -np.log(below[np.arange(30), truth]).mean(),
        "rmse": np.sqrt(np.square(misses).mean()),
        "worst_error": np.abs(misses).max(),
        "accuracy": np.mean(below.argmax(axis=1) == truth),
    }
    assert network.test() == pytest.approx(expected, rel=1e-5)


def test_an_epoch_is_a_gradient_step_on_the_training_range_at_the_present_rate(new):
    plain = {"solver": "sgd", "momentum": 0, "alpha": 0, "hidden_layer_sizes": ()}
    network = ready(new, QUANTITIES, task="regression", **plain)
    network.set_ranges(training=(10, 50))
    weights, bias = network.get_weights().values()
    for rate in 0.1, 0.3:
        network.set_parameters(learning_rate_init=rate)
        misses = X[10:50] @ weights + bias - QUANTITIES[10:50]
        weights, bias = weights - rate * X[10:50].T @ misses / 40, bias - rate * misses.mean(0)
        report = network.train(1)
        assert report["loss_curve"] == pytest.approx([np.square(misses).mean() / 2], rel=1e-5)
        assert_allclose(network.get_weights()["output.weights"], weights, atol=1e-5)
    after = np.square(X[10:50] @ weights + bias - QUANTITIES[10:50]).mean() / 2
    assert (report["rows"], report["loss"]) == (40, pytest.approx(after, rel=1e-4))


@pytest.mark.parametrize("solver", SOLVERS)
def test_it_learns_as_the_estimator_does(solver):
    report = ready(Network, **KINDS[solver]).train(12)
    settings = KINDS[solver] | {"max_iter": 12, "random_state": 1, "n_jobs": 1}
    estimator = brisknet.MLPClassifier(**settings).fit(X[:120], CLASSES[:120])
    assert report["loss_curve"] == estimator.loss_curve_


@pytest.mark.parametrize("kind", KINDS)
def test_calls_may_divide_training_anywhere_with_the_bits_of_one_local_call(new, kind):
    whole, divided = ready(Network, **KINDS[kind]), ready(new, **KINDS[kind])
    expected, reports = whole.train(12), [divided.train(each) for each in (5, 1, 6)]
    assert (expected["epochs"], expected["ending"]) == (12, "epochs")
    assert [loss for each in reports for loss in each["loss_curve"]] == expected["loss_curve"]
    assert_equal(everything(divided), everything(whole))
    assert_equal(divided.unit_values(), whole.unit_values())
    assert divided.test() == whole.test()


@pytest.mark.parametrize("kind", [{"solver": "quickprop"}, {"model": "cascade"}])
def test_training_until_success(new, kind):
    if "solver" in kind:
        kind = kind | {"hidden_layer_sizes": 4, "activation": "tanh", "learning_rate_init": 0.5}
    network = new(2, 1, random_state=0, **kind)
    network.set_data(*XOR)
    report = network.train(500, success_error=0.3)
    assert report["ending"] == "success" and report["accuracy"] == 1
    assert np.abs(network.unit_values()["output"][:, 0] - XOR[1]).max() < 0.3
    network.initialise()
    if report["epochs"] > 1:
        assert network.train(report["epochs"] - 1)["worst_error"] >= 0.3


def test_a_stall_ends_nothing(new):
    assert ready(new, tol=100.0, n_iter_no_change=1).train(9)["epochs"] == 9


def test_a_cascade_grows_frozen_units_and_can_be_copied(new):
    network = ready(new, QUANTITIES, task="regression", max_units=3, **KINDS["cascade"])
    first, frozen = network.train(1), network.get_weights()["unit1.weights"]
    last, weights = network.train(10), network.get_weights()
    assert (last["epochs"], last["ending"]) == (2, "max_units") and last["r2"] > first["r2"]
    assert last["loss_curve"][-1] == pytest.approx(last["loss"], rel=1e-4)
    assert_array_equal(weights["unit1.weights"], frozen)
    below = X
    for name in "unit1", "unit2", "unit3":
        unit = np.tanh(below @ weights[f"{name}.weights"] + weights[f"{name}.bias"])
        below = np.hstack([below, unit])
    copy = ready(new, model="cascade")
    copy.set_topology(**network.get_topology(), **network.get_parameters())
    copy.set_weights(weights)
    outputs = below @ weights["output.weights"] + weights["output.bias"]
    assert_allclose(copy.unit_values()["output"], outputs, atol=1e-4)
    copy.initialise()
    assert copy.get_topology()["units"] == []


def test_initialising_and_a_new_topology_keep_the_data(new):
    network = ready(new, **KINDS["adam"])
    start, first = everything(network), network.train(3)
    network.initialise()
    assert_equal(everything(network), start)
    assert network.train(3)["loss_curve"] == first["loss_curve"]
    network.initialise(2)
    assert network.train(3)["loss_curve"] != first["loss_curve"]
    network.set_topology(model="cascade")
    assert network.train(1)["rows"] == 120
    network.set_topology(model="mlp", task="regression", inputs=2)
    assert network.get_parameters()["loss"] == "squared_error"
    with pytest.raises(BrisknetError, match=r"needs \(rows, 2\)"):
        network.train(1)


def test_another_solver_goes_on_from_the_weights(new):
    network, fresh = ready(new, **KINDS["quickprop"]), ready(Network, hidden_layer_sizes=6)
    network.train(3)
    fresh.set_weights(network.get_weights())
    for each in network, fresh:
        each.set_parameters(solver="rprop", restart_after=None, learning_rate_init=0.1)
    assert network.train(3)["loss_curve"] == fresh.train(3)["loss_curve"]


def test_data_and_ranges(new):
    network = new(4, 3, random_state=0)
    assert network.get_data() == (None, None)
    with pytest.raises(BrisknetError, match="no X yet"):
        network.train(1)
    network.set_data(mine := X.copy())
    mine[:] = network.get_data()[0][:] = 0
    with pytest.raises(BrisknetError, match="no y yet"):
        network.train(1)
    network.set_data(y=CLASSES)
    assert_equal(network.get_data(), (X, CLASSES))
    with pytest.raises(BrisknetError, match="no test range"):
        network.test()
    network.set_ranges(test=(100, 150))
    by_number = network.test()
    network.set_data(y=np.eye(3)[CLASSES])
    assert network.test() == by_number
    network.set_data(X[:9], CLASSES[:9])
    assert network.get_ranges() == {"training": [0, 9], "test": None}


@pytest.mark.parametrize("kind", ["adam", "cascade"])
@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_it_is_saved_as_an_ordinary_model(new, kind, task, tmp_path):
    y = {"classification": CLASSES, "multilabel": QUANTITIES > 0, "regression": QUANTITIES}[task]
    network = ready(new, y, task=task, **KINDS[kind])
    network.train(2)
    network.save(tmp_path / "net.model")
    for model in brisknet.load(tmp_path / "net.model"), network.model():
        outputs = model.predict(X) if task == "regression" else model.predict_proba(X)
        assert_allclose(outputs, network.unit_values()["output"], atol=1e-5)
    model.export(tmp_path / "net.h")
    model.set_params(**{"max_units": 3} if kind == "cascade" else {}).partial_fit(X, y)


MISTAKES = [
    ("inputs must be", lambda net: net.set_topology(inputs=0)),
    ("inputs cannot be True", lambda net: net.set_topology(inputs=True)),
    ("model must be", lambda net: net.set_topology(model=["mlp"])),
    ("no setting 'colour'", lambda net: net.set_topology(colour=1)),
    ("each of the units", lambda net: net.set_topology(model="cascade", units=["step"])),
    ("the limit is", lambda net: net.set_topology(hidden_layer_sizes=10**12)),
    ("part of the topology", lambda net: net.set_parameters(activation="tanh")),
    ("no setting 'cluster'", lambda net: net.set_parameters(cluster="local:2")),
    ("alpha must be", lambda net: net.set_parameters(momentum=0.5, alpha=-1)),
    ("finite number", lambda net: net.set_parameters(alpha=10**400)),
    ("finite number", lambda net: net.set_parameters(random_state=np.random.RandomState())),
    ("cannot pause", lambda net: net.set_parameters(solver="lbfgs")),
    ("newbob", lambda net: net.set_parameters(learning_rate="newbob")),
    ("has no 'bias'", lambda net: net.set_weights({"output.bias": [0, 0, 0], "bias": [0]})),
    (r"the shape \(3,\)", lambda net: net.set_weights({"output.bias": [0, 0]})),
    ("by name", lambda net: net.set_weights([[0]])),
    ("NaN", lambda net: net.set_data(X * np.nan)),
    ("too large", lambda net: net.set_data(X * np.float64(1e300))),
    ("of numbers", lambda net: net.set_data(y=["a"] * 150)),
    ("one length", lambda net: net.set_data([[1], [1, 2]])),
    ("X, y or both", lambda net: net.set_data()),
    ("9 rows, and y 150", lambda net: net.set_data(X[:9])),
    (r"needs \(rows, 4\)", lambda net: net.set_data(X[:, :2])),
    ("class numbers from 0 to 2", lambda net: net.set_data(y=CLASSES + 1)),
    ("stop <= 150", lambda net: net.set_ranges(training=(0, 9), test=(100, 151))),
    ("follow each other", lambda net: net.set_ranges(test=range(0, 9, 2))),
    ("stop <= 150", lambda net: net.unit_values((5, 5))),
    ("rows must be", lambda net: net.unit_values(5)),
    ("random_state must be", lambda net: net.initialise(-1)),
    ("epochs must be", lambda net: net.train(0)),
    ("epochs", lambda net: net.train(1.5)),
    ("success_error must be", lambda net: net.train(1, success_error=0)),
]


def test_a_mistake_is_explained_and_changes_nothing(new):
    network, spared = (ready(each, hidden_layer_sizes=6) for each in (new, Network))
    for each in network, spared:
        each.train(2)
    for reason, mistake in MISTAKES:
        with pytest.raises(BrisknetError, match=reason):
            mistake(network)
    network.set_parameters(learning_rate_init=1e30)
    with pytest.raises(brisknet.DivergenceError, match="diverged"):
        network.train(5)
    network.set_parameters(learning_rate_init=0.001)
    assert network.train(2)["loss_curve"] == spared.train(2)["loss_curve"]
    assert_equal(everything(network), everything(spared))


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("scale", [1e10, 1e37])
def test_a_cascade_asks_for_data_of_a_sane_size(new, task, scale):
    network = ready(new, np.eye(3)[CLASSES], task=task, **KINDS["cascade"])
    network.set_data(X[:, [0, 0, 0, 0]] * scale)
    with pytest.raises(brisknet.DivergenceError, match="Scale the inputs"):
        network.train(2)


def test_calls_from_several_threads_take_turns(new):
    shared, alone = ready(new, **KINDS["adam"]), ready(Network, **KINDS["adam"])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: (shared.train(2), shared.test()), range(8)))
    alone.train(16)
    assert_equal(shared.get_weights(), alone.get_weights())


@pytest.mark.parametrize("kind", ["quickprop", "cascade"])
def test_an_interrupt_keeps_what_was_learnt(kind, monkeypatch):
    def interrupt(*_):
        if next(calls) == 4:
            raise KeyboardInterrupt

    network, calls = ready(Network, **KINDS[kind]), itertools.count()
    untrained = network.test()
    monkeypatch.setattr(Observer, "finished_epoch", interrupt)
    with pytest.raises(KeyboardInterrupt):
        network.train(100)
    assert network.test() != untrained and network.train(1)["epochs"] == 1


@pytest.mark.parametrize("kind", ["sgd", "cascade"])
def test_the_client_joins_the_calls_of_a_long_training(remote, kind, monkeypatch):
    monkeypatch.setattr("brisknet.remote.network._SHORTEST_CALL", 0)
    monkeypatch.setattr("brisknet.remote.network._LONGEST_CALL", 0)
    there, here = (ready(each, **KINDS[kind]).train(8) for each in (remote, Network))
    assert there | {"seconds": 0} == here | {"seconds": 0}


def test_networks_by_name(server, remote):
    client = server.client
    ready(lambda *sizes, **more: client.network("Team.v1", *sizes, **more))
    opened = client.network("Team.v1")
    assert client.networks() == ["Team.v1"] and type(opened) is Network
    with pytest.raises(BrisknetError, match="there is a network named"):
        client.network("Team.v1", 1, 1)
    assert opened.test()["rows"] == 30
    client.delete_network("Team.v1")
    for attempt in opened.test, lambda: client.network("Team.v1"):
        with pytest.raises(BrisknetError, match="no network named"):
            attempt()
    for name in "", "..", "../token", "a b", "a" * 65, 7:
        with pytest.raises(BrisknetError, match="name"):
            client.network(name, 1, 1)
    assert not list((server.folder / "networks").iterdir())


def test_more_networks_than_stay_in_memory(remote):
    networks = [ready(remote, **kind) for kind in KINDS.values()]
    for network in networks * 2:
        network.train(3)
    for network, kind in zip(networks, KINDS.values()):
        (local := ready(Network, **kind)).train(6)
        assert_equal(everything(network), everything(local))


def test_limits(server, remote):
    for settings in {"hidden_layer_sizes": 5000}, {"model": "cascade", "max_units": 200}:
        with pytest.raises(BrisknetError, match="the limit here is 10,000"):
            remote(4, 3, **settings)
    network = remote(1, 1, task="regression", hidden_layer_sizes=3)
    network.set_data(column := np.zeros((200_000, 1)))
    for too_much in (
        lambda: network.set_data(np.zeros((2_000_000, 1))),
        lambda: network.set_data(y=column),
        network.unit_values,
    ):
        with pytest.raises(BrisknetError, match="the limit here is 1,000,000"):
            too_much()
    for _ in range(99):
        remote(1, 1)
    with pytest.raises(BrisknetError, match="100 networks, which is its limit"):
        remote(1, 1)


def archive(content, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as packed:
        packed.writestr("X.npy", content)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_arrays_over_http(server, remote):
    server.client.network("raw", 2, 1)
    route, data = "/networks/raw/data", dict(zip("Xy", XOR))
    np.savez_compressed(packed := io.BytesIO(), X=np.asfortranarray(XOR[0], ">i2"))
    assert server.ask("PUT", route, json=data).ok
    assert server.ask("PUT", route, data=packed.getvalue()).ok
    claim = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 2)}
    np.lib.format.write_array_header_1_0(boast := io.BytesIO(), claim)
    for reason, body in (
        ("has the type object", archive(npy(np.array([None, 1])))),
        ("too short", archive(boast.getvalue())),
        ("the limit here", archive(npy(np.zeros((200_000, 2), np.uint8)))),
        ("not compressed by", archive(npy(np.zeros((4, 2))), zipfile.ZIP_BZIP2)),
        ("not an .npz", archive(b"text")),
        ("not an .npz", packed.getvalue()[:-30]),
        ("must be an .npz", pickle.dumps(data)),
        ("must be an .npz", b"[" * 100_000),
    ):
        answer = server.ask("PUT", route, data=body)
        assert answer.status_code == 422 and reason in answer.json()["detail"]
    assert server.ask("GET", route, params={"format": "json"}).json() == data
    assert_equal(dict(np.load(io.BytesIO(server.ask("GET", route).content))), data)


def hosts(server):
    return [each for each in server.family() if "brisknet.server.network_process" in each.cmdline()]


def endless_call(server, threads, name):
    """Gives it once it is under way."""

    def work():
        return sum(each.cpu_times().user for each in hosts(server))

    before, body = work(), {"epochs": 10**9}
    call = threads.submit(server.ask, "POST", f"/networks/{name}/train", json=body)
    until(lambda: work() > before + 0.1)
    return call


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prlimit")
def test_failures_leave_a_network_as_it_was(tmp_path):
    import resource

    (local := ready(Network, **KINDS["quickprop"])).train(3)
    with ThreadPoolExecutor(1) as threads, serving(tmp_path / "store", *LIMITS) as server:
        name = "kept"
        kept = ready(
            lambda *a, **more: server.client.network(name, *a, **more), **KINDS["quickprop"]
        )
        kept.train(3)

        (host,) = hosts(server)
        resource.prlimit(host.pid, resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
        for change in lambda: kept.train(1), lambda: kept.set_data(X + 1):
            with pytest.raises(BrisknetError, match="could not write to its disk"):
                change()
        assert_equal(everything(kept), everything(local))
        assert len(list(server.folder.glob("networks/*/*"))) == 2
        resource.prlimit(host.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

        call = endless_call(server, threads, name)
        assert server.client.networks() == [name] and not call.done()
        host.kill()
        assert call.result().status_code == 503
        assert kept.test() == local.test()

        (host,) = hosts(server)
        endless_call(server, threads, name)
        server.process.kill()
        until(lambda: is_gone(host))

    with ThreadPoolExecutor(1) as threads, serving(tmp_path / "store", *LIMITS) as server:
        kept = server.client.network(name)
        assert kept.train(4)["loss_curve"] == local.train(4)["loss_curve"]
        assert_equal(everything(kept), everything(local))

        (host,), call = hosts(server), endless_call(server, threads, name)
        server.process.send_signal(signal.SIGTERM)
        assert call.result().json() == {"detail": "the server is stopping"}
        assert server.process.wait(25) == 0 and is_gone(host)
        assert "Traceback" not in server.log.read_text()


@pytest.mark.slow
def test_it_needs_no_extra_and_jobs_need_no_numpy():
    script = """
import sys, brisknet
brisknet.Client
assert "numpy" not in sys.modules
brisknet.Network(2, 1).get_weights()
assert not {"fastapi", "pydantic", "distributed", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(server, remote, tmp_path):
    ready(lambda *sizes, **more: server.client.network("fuzzed", *sizes, **more))
    fixed = '[parameters]\n"path.name" = "fuzzed"\n"body.seconds" = 0.01\n'
    (tmp_path / "schemathesis.toml").write_text(fixed)
    options = """--checks not_a_server_error --max-examples 5 --seed 1 --phases fuzzing
        --include-tag networks --exclude-operation-id delete_network"""
    token = "--header", f"Authorization: Bearer {server.token}"
    command = [*SCHEMATHESIS, "run", f"{server.url}/openapi.json", *token, *options.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout
