"""Trials, ensemble and chips on a real cluster of processes."""

import json
import os
import pickle
import signal
import ssl
import stat
import sys
import time
from pathlib import Path

import dask.config
import numpy as np
import onnxruntime
import psutil
import pytest
import requests
from distributed import Client
from distributed.comm import connect
from sklearn.base import clone

import brisknet
from brisknet import layers
from brisknet import math as bm
from brisknet.backends.cpu.team import allowed_threads
from brisknet.data.features import RawRows
from brisknet.parallel.on_dask import chips, workers
from brisknet.parallel.on_dask.chips import Merger, TrainedCopy
from brisknet.parallel.on_dask.cluster import connected, credentials_of
from brisknet.parallel.on_dask.hosting import security_from

pytestmark = pytest.mark.sampled(every=3)

MLP = brisknet.MLPClassifier(30, max_iter=12, learning_rate_init=0.01, random_state=5, n_jobs=1)


@pytest.fixture(scope="module")
def client():
    """The tests join it by its address, for which they need its secret."""
    with connected("local:2") as cluster, dask.config.set(credentials_of(cluster.client.security)):
        yield cluster.client


@pytest.fixture
def on(client):
    """Gives a copy of a model that trains there. No job may leave its data behind."""
    yield lambda model, plan, **more: clone(model).set_params(
        parallel=plan, cluster=client.scheduler.address, **more
    )
    assert not deliveries(client)


def deliveries(client):
    names = client.run(lambda dask_worker: list(dask_worker.plugins), on_error="ignore")
    return [name for each in names.values() for name in each if name.startswith("brisknet")]


def alone(model, number, *data, **more):
    return clone(model).set_params(random_state=model.random_state + number).fit(*data, **more)


def test_a_network_of_layers_with_lambdas_trains_under_every_plan(on, digits, tmp_path):
    X, y = digits[0].reshape(-1, 8, 8), digits[1]
    network = [layers.Conv1D(12, activation=lambda x: x * bm.sigmoid(x)), layers.BatchNorm()]
    settings = {"max_iter": 4, "batch_size": 50, "learning_rate_init": 0.02, "random_state": 5}
    model = brisknet.NetClassifier(network, loss=lambda p, t: -t * bm.log(p), n_jobs=1, **settings)
    on(model, "ensemble", n_members=2).fit(X, y).save(tmp_path / "a.model")
    members = [alone(model, number, X, y).predict_proba(X) for number in range(2)]
    found = brisknet.load(tmp_path / "a.model").predict_proba(X)
    np.testing.assert_allclose(found, np.mean(members, axis=0), atol=1e-5)
    for plan in "trials", "chips", "auto":
        assert on(model, plan, n_trials=2).fit(X, y).score(X, y) > 0.9


def test_workers_need_no_pytorch_to_train_a_module(on, client, digits):
    torch = pytest.importorskip("torch")
    model = brisknet.NetClassifier(torch.nn.Linear(64, 10), max_iter=9, learning_rate_init=0.05)
    for plan in "trials", "chips":
        module = on(model, plan, n_trials=2).fit(*digits).to_torch()
        assert (module(torch.tensor(digits[0])).argmax(1).numpy() == digits[1]).mean() > 0.9
    assert not any(client.run(lambda: "torch" in sys.modules).values())


def test_trials_of_a_quantile_are_ranked_by_their_loss(on):
    X, y = np.ones((400, 1)), np.random.default_rng(0).normal(size=400)
    model = brisknet.NetRegressor([], loss="quantile", quantile=0.99, max_iter=1, random_state=0)
    rows = {"X_val": X, "y_val": y}
    starts = [alone(model, number, X, y, **rows).predict(X[:1])[0] for number in range(6)]
    best = on(model, "trials", n_trials=6).fit(X, y, **rows)
    assert best.predict(X[:1])[0] == pytest.approx(max(starts))
    assert max(starts) != min(starts, key=abs)


def test_a_local_cluster_serves_only_those_who_hold_its_secret(client):
    scheduler, crew = client.cluster.scheduler, client.scheduler_info()["workers"]
    addresses = [scheduler.address, *crew, *(each["nanny"] for each in crew.values())]
    assert {each.rpartition(":")[0] for each in addresses} == {"tls://127.0.0.1"}
    stranger = security_from("another secret").get_connection_args("client")
    stranger["ssl_context"].verify_mode = ssl.CERT_NONE  # it would take the cluster on trust
    for address in addresses:
        with pytest.raises(OSError):
            client.sync(connect, address, timeout=0.3, **stranger)
    pages = [scheduler.service_ports, *(each["services"] for each in crew.values())]
    with requests.Session() as session:
        session.trust_env = False
        for port in (each["dashboard"] for each in pages):
            listed = session.get(f"http://127.0.0.1:{port}/sitemap.json").json()["paths"]
            assert listed == ["/sitemap.json"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's modes, and a list of sockets")
def test_a_local_cluster_keeps_to_loopback_and_to_a_private_folder():
    before = list(sys.path)
    with connected("local:1") as cluster:
        ((pid, folder),) = cluster.client.run(
            lambda dask_worker: (os.getpid(), dask_worker.local_directory)
        ).values()
        sockets = psutil.Process(pid).net_connections() + psutil.Process().net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        scratch = Path(folder).parents[1]
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
        assert all(Path(each).is_relative_to(scratch) for each in set(sys.path) - set(before))
    assert not scratch.exists() and sys.path == before


def test_trials_keep_the_best_on_validation(on, digits):
    X, y = digits
    data, held = (X[:300], y[:300]), {"X_val": X[300:], "y_val": y[300:]}
    best = max(
        (alone(MLP, each, *data) for each in range(5)), key=lambda each: each.score(*held.values())
    )
    reports = []
    kept = on(MLP, "trials", n_trials=5).fit(*data, **held, callbacks=reports.append)
    np.testing.assert_array_equal(kept.coefs_[0], best.coefs_[0])
    assert [each["epoch"] for each in reports] == [1, 2, 3, 4, 5]


def test_trials_on_too_few_rows_to_hold_out(on):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = brisknet.MLPClassifier(2, solver="lbfgs", random_state=0)
    assert min(alone(model, each, X, y).score(X, y) for each in range(12)) < 1
    assert on(model, "trials", n_trials=12).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("plan", ["trials", "ensemble", "chips"])
def test_divergence(on, digits, plan):
    with pytest.raises(brisknet.DivergenceError, match="Lower the learning rate"):
        on(brisknet.MLPRegressor(solver="sgd", learning_rate_init=1e6), plan).fit(*digits)


@pytest.mark.parametrize(
    "model", [MLP, brisknet.CascadeClassifier(max_units=2, random_state=1, n_jobs=1)]
)
def test_an_ensemble_is_the_mean_of_its_members_also_saved_and_exported(
    on, digits, model, tmp_path
):
    X, y = digits[0][:400], digits[1][:400]
    expected = np.mean([alone(model, each, X, y).predict_proba(X) for each in range(3)], axis=0)
    (ensemble := on(model, "ensemble", n_members=3).fit(X, y)).save(tmp_path / "m.model")
    loaded = brisknet.load(tmp_path / "m.model")
    np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-5)
    assert (loaded.parallel, loaded.cluster) == (None, None)
    loaded.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (inputs,) = session.get_inputs()
    outputs = session.run(
        ["probabilities"], {inputs.name: X.astype(float if "double" in inputs.type else np.float32)}
    )
    np.testing.assert_allclose(outputs[0], expected, atol=1e-4)
    with pytest.raises(brisknet.BrisknetError, match="warm_start=False"):
        ensemble.set_params(parallel=None, cluster=None).partial_fit(X, y)


def test_a_tabular_models_own_members_are_spread(on, digits):
    X, y = digits
    model = on(brisknet.TabularClassifier(n_members=5, max_iter=6, random_state=0), "ensemble")
    assert model.fit(X[::2], y[::2]).n_members_ == 5 and model.score(X[1::2], y[1::2]) > 0.9
    np.testing.assert_array_equal(
        clone(model).fit(X[::2], y[::2]).predict_proba(X), model.predict_proba(X)
    )


def test_a_callback_ends_an_ensemble_with_what_there_is(on, digits):
    assert len(on(MLP, "ensemble", n_members=9).fit(*digits, callbacks=bool).history_["loss"]) == 12


@pytest.mark.parametrize("kind", ["mlp", "convnet"])
def test_chips_learn_rows_that_are_sorted_by_class(on, digits, kind):
    (X, y), model = digits, clone(MLP).set_params(batch_size=32)
    if kind == "convnet":
        architecture = [
            brisknet.layers.Conv2D(8),
            brisknet.layers.BatchNorm(),
            brisknet.layers.Dense(20),
        ]
        X, model = (
            X.reshape(-1, 8, 8),
            brisknet.ConvNetClassifier(architecture, max_iter=12, batch_size=16, random_state=0),
        )
    order = 2 * np.argsort(y[::2])
    expected = clone(model).fit(X[order], y[order]).score(X[1::2], y[1::2])
    chipped = on(model, "chips").fit(X[order], y[order], X_val=X[1::2], y_val=y[1::2])
    assert chipped.history_["validation_score"][-1] == pytest.approx(
        chipped.score(X[1::2], y[1::2])
    )
    assert chipped.score(X[1::2], y[1::2]) > expected - 0.03


def test_merging_drops_the_unfit_leads_on_and_falls_back_after_a_setback():
    def net(weight):
        return {"weight": np.float32([weight]), "variance": np.float32([weight])}

    merger = Merger(["weight"], "sgd")
    copies = [
        TrainedCopy(net(1), 30, 1.0),
        TrainedCopy(net(5), 10, 1.5),
        TrainedCopy(net(99), 9, np.inf),
    ]
    assert merger.merge(net(0), copies, lambda each: 1) == net(2)
    assert merger.start_from(net(2)) == {"weight": pytest.approx([2 + 0.7 * 2]), "variance": 2}
    assert merger.merge(net(0), copies, lambda each: 1 + each["weight"][0]) == net(1)
    assert merger.start_from(net(1)) == net(1)


def test_only_adam_takes_longer_steps_and_only_with_several_workers():
    adam, sgd = Merger([], "adam"), Merger([], "sgd")
    assert (
        adam.rate_multiplier(1)
        == sgd.rate_multiplier(8)
        == 1
        < adam.rate_multiplier(2)
        < adam.rate_multiplier(8)
        == 2
    )


def test_chips_are_in_proportion_to_speed():
    assert chips.chips_of(range(10, 110), {"a": 1, "idle": 1e-9, "b": 3}) == {
        "a": range(10, 35),
        "b": range(35, 110),
    }


@pytest.mark.slow
@pytest.mark.parametrize("plan", ["chips", "ensemble"])
def test_a_killed_worker_costs_only_time_and_its_successor_joins(
    on, client, digits, plan, monkeypatch
):
    client.wait_for_workers(2)
    victims, served = client.run(os.getpid), set()
    record = chips._WorkerSpeeds.record
    monkeypatch.setattr(
        chips._WorkerSpeeds, "record", lambda *given: served.add(given[1].worker) or record(*given)
    )

    def kill_and_await_another(report):
        if report["epoch"] == 2:
            psutil.Process(min(victims.values())).kill()
        deadline = time.monotonic() + 60
        while report["epoch"] == 4 and client.nthreads().keys() <= victims.keys():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        time.sleep(0.3 * (report["epoch"] > 4 and plan == "chips" and len(served) < 3))

    model = on(MLP, plan, n_members=8, max_iter=40, n_iter_no_change=40).fit(
        *digits, callbacks=kill_and_await_another
    )
    assert model.score(*digits) > 0.98
    assert len(served) == 3 if plan == "chips" else len(model.history_["loss"]) == 8 * 40


def test_a_chip_waits_for_a_successor_when_the_last_worker_dies():
    def die_once(context, doomed):
        return os.getpid() if os.getpid() != doomed else psutil.Process(doomed).kill()

    impatient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"})
    with impatient, connected("local:1") as cluster, cluster.broadcast(None):
        ((address, doomed),) = cluster.client.run(os.getpid).items()
        successor = cluster.assign(address, die_once, doomed).result(60)
        assert [successor] == list(cluster.client.run(os.getpid).values())


def test_the_data_of_a_client_that_vanishes_is_dropped(client):
    with Client(client.scheduler.address, set_as_default=False) as other:
        (broadcast := workers.Cluster(other).broadcast("rows")).__enter__()
        assert deliveries(client)
    deadline = time.monotonic() + 30
    while deliveries(client):
        assert time.monotonic() < deadline
    broadcast.__exit__(None, None, None)


def test_windows_travel_as_frames():
    frames = np.random.default_rng(0).random((1000, 7), np.float32)
    rows = RawRows.windows(frames, 9, np.zeros(7), np.ones(7))
    sent = pickle.dumps(rows)
    assert len(sent) < 1.2 * frames.nbytes
    np.testing.assert_array_equal(pickle.loads(sent).dense(), rows.dense())


@pytest.fixture
def table(cli, digits):
    np.savetxt(
        "d.csv",
        np.column_stack(digits)[:600],
        "%g",
        ",",
        header=",".join(f"c{n}" for n in range(65)),
        comments="",
    )
    return "d.csv --target c64 --task classification --seed 0 --epochs 10 --json"


@pytest.mark.parametrize(
    ("options", "members"),
    [
        ("trials --trials 2 --members 2", 2),
        ("ensemble --model mlp --members 3", 3),
        ("ensemble --model cascade --max-units 1", 4),
        ("chips --learning-rate 0.02", None),
        ("auto --learning-rate 0.02", None),
    ],
)
def test_train_on_a_cluster(cli, client, table, options, members):
    run = cli(f"train {table} --parallel {options} --cluster {client.scheduler.address}")
    summary = json.loads(run.out)
    assert summary.get("members") == members and summary["training"]["accuracy"] > 0.7
    assert ("One process is predicted to be faster" in run.err) == options.startswith("auto")
    cli("inspect d.model --plot d.png")
    cli("export d.model d.h")


@pytest.mark.parametrize(("model", "status"), [("mlp", 2), ("tabular", 0)])
def test_only_a_tabular_ensemble_is_pruned(cli, client, table, model, status):
    plan = f"--parallel ensemble --members 2 --cluster {client.scheduler.address}"
    cli(f"train {table} --model {model} {plan}")
    run = cli("prune d.model d.csv --densities 0.5 --epochs 1", status)
    assert ("is an ensemble" in run.err) == bool(status)


def test_an_ensemble_resumes_with_the_members_that_were_done(cli, client, table, monkeypatch):
    command = f"train {table} --model mlp --parallel ensemble --cluster {client.scheduler.address}"
    cli(f"{command} -o whole.model")
    submit, calls = workers.Cluster.submit, []
    monkeypatch.setattr(workers.Cluster, "submit", lambda *given: calls.append(1) or submit(*given))
    with monkeypatch.context() as patch:
        patch.setattr("brisknet.training.checkpoint.CheckpointFile.is_due", lambda self: True)
        patch.setattr(
            "brisknet.api.progress._Rounds.wants_stop",
            lambda self: signal.raise_signal(signal.SIGINT),
        )
        cli(command, 130)
    cli(f"{command} --resume")
    assert len(calls) == 4 + 3
    assert Path("d.model").read_bytes() == Path("whole.model").read_bytes()


def test_a_sweep_on_a_cluster_has_the_same_scores(cli, client, table):
    command = (
        f"sweep {table} --vary model=mlp/tabular --vary hidden=5/20 --threads 1 --best b.model"
    )
    here, there = (
        json.loads(cli(f"{command} {each}").out)
        for each in ("", f"--cluster {client.scheduler.address}")
    )
    assert [each["accuracy"] for each in there["trials"]] == [
        each["accuracy"] for each in here["trials"]
    ]


def test_only_the_workers_of_a_local_cluster_are_held_to_one_thread(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with connected("local:1") as cluster:
        assert list(cluster.client.run(allowed_threads, None).values()) == [1]
        assert "OMP_NUM_THREADS" not in os.environ


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a copy shared")
def test_workers_on_this_machine_share_one_copy_and_others_are_sent_theirs(client, monkeypatch):
    def look(context):
        rows, maps = context.payload["rows"], Path("/proc/self/maps").read_text().splitlines()
        shared = [each.split()[0].split("-") for each in maps if each.endswith("(deleted)")]
        return rows.sum(), any(int(a, 16) <= rows.ctypes.data < int(b, 16) for a, b in shared)

    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda's Python
    cluster, payload = workers.Cluster(client), {"none": np.zeros(0), "rows": np.arange(1000)}
    with monkeypatch.context() as patch:
        patch.setattr("brisknet.parallel.on_dask.workers.identity_of", lambda path: "elsewhere")
        with cluster.broadcast(payload):
            assert cluster.submit(look).result() == (499_500, False)
    with cluster.broadcast(payload):
        assert cluster.submit(look).result() == (499_500, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--parallel trials --cluster local:many", "local:N takes from 1"),
        ("--parallel trials --cluster carrier://pigeon:1", "cannot reach a Dask scheduler"),
        ("--parallel trials --cluster 127.0.0.1", "a scheduler's tcp://HOST:PORT"),
        ("--parallel trials --cluster tls://127.0.0.1:1", "needs certificates"),
        ("--cluster local:2", "a cluster is for the parallel plans"),
        ("--trials 3", "--trials belongs with --parallel trials"),
        ("--parallel chips --model mlp --solver rprop", "with the solver adam or sgd"),
    ],
)
def test_mistakes(cli, table, options, message):
    with dask.config.set({"distributed.comm.tls.ca-file": None}):
        assert message in cli(f"train {table} {options}", 2).err
