"""What every platform must do. The scripts in platforms/ run this on other Pythons."""

import json
import os
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import use_every_thread
from onnx.reference import ReferenceEvaluator
from serving import serving

import brisknet
from brisknet import layers
from brisknet.backends import hardware
from brisknet.parallel.on_dask.hosting import security_from

IS_ELSEWHERE = "BRISKNET_TEST_PLATFORM" in os.environ
elsewhere_only = pytest.mark.skipif(not IS_ELSEWHERE, reason="other modules cover it here")


@pytest.fixture
def orders(tmp_path):
    """A table with numbers, gaps and categories, whose label follows from two columns."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "weight": random.normal(20, 5, 400).round(2),
            "town": random.choice(["Łódź", "Kyōto", "Leeds"], 400),
            "noise": np.where(random.random(400) < 0.1, np.nan, random.random(400)),
        }
    )
    table["speed"] = np.where(table.weight + 8 * (table.town == "Łódź") > 22, "slow", "fast")
    table[:300].to_csv(tmp_path / "seen.csv", index=False)
    table[300:].to_csv(tmp_path / "unseen.csv", index=False)
    return table[300:]


def accuracy(model, table):
    return np.mean(model.predict(table.drop(columns="speed")) == table.speed)


def test_train_evaluate_predict_export_and_load(cli, orders):
    cli("train seen.csv --target speed --members 2 --seed 0 -o it.model")
    score = json.loads(cli("evaluate it.model unseen.csv --json").out)["accuracy"]
    assert score > 0.9
    cli("predict it.model unseen.csv -o answers.csv")
    answers = pd.read_csv("answers.csv").iloc[:, 0].to_numpy()
    assert np.mean(answers == orders.speed) == pytest.approx(score)

    model, columns = brisknet.load("it.model"), orders.drop(columns="speed")
    assert list(model.predict(columns)) == list(answers)
    cli("export it.model it.onnx")
    runtime = ReferenceEvaluator("it.onnx")  # ONNX Runtime crashes on import under qemu
    inputs = {name: columns[[name]].to_numpy() for name in runtime.input_names}
    with np.errstate(all="ignore"):  # OpenBLAS can raise false alarms on ARM with SME
        _, probabilities = runtime.run(None, inputs)
    np.testing.assert_allclose(probabilities, model.predict_proba(columns), atol=1e-4)


def test_two_threads_learn_what_one_does(digits, monkeypatch):
    monkeypatch.setattr(hardware, "allowed_threads", lambda n_jobs: n_jobs)
    use_every_thread(monkeypatch.setattr)
    one, two = (
        brisknet.MLPClassifier(48, "tanh", max_iter=4, random_state=0, n_jobs=threads)
        .set_params(learning_rate_init=0.02)
        .fit(*digits)
        for threads in (1, 2)
    )
    assert two.score(*digits) > 0.85
    np.testing.assert_allclose(two.loss_curve_, one.loss_curve_, rtol=1e-3)


def test_a_convolutional_network_tells_rows_from_columns():
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 60, (128, 8, 8), np.uint8), np.arange(128) % 2
    images[labels == 0, 3, :] = images[labels == 1, :, 3] = 250
    stack = [layers.Conv2D(8), layers.BatchNorm(), layers.Conv2D(8), layers.MaxPool2D()]
    model = brisknet.ConvNetClassifier(stack, max_iter=8, batch_size=16, random_state=0)
    assert model.fit(images[:96], labels[:96]).score(images[96:], labels[96:]) == 1


@elsewhere_only
def test_the_command_starts_in_a_process_of_its_own():
    command = [sys.executable, "-m", "brisknet", "train", "--help"]
    assert b"--target" in subprocess.run(command, capture_output=True, check=True).stdout


def cluster_connection():
    """Both ends of a connection as a cluster makes them, past the greeting."""
    security = security_from("a secret")
    accepting = security.get_listen_args("scheduler")["ssl_context"]
    joining = security.get_connection_args("worker")["ssl_context"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        far = pool.submit(lambda: accepting.wrap_socket(listener.accept()[0], server_side=True))
        near = joining.wrap_socket(socket.create_connection(listener.getsockname()))
    far.result().send(b"a")
    assert near.recv(1) == b"a"
    return near, far.result()


@pytest.mark.parametrize("end", [0, 1])
def test_a_dask_connection_that_is_reset_leaves_the_others_working(end):
    healthy, doomed = cluster_connection(), cluster_connection()
    with healthy[0], healthy[1], doomed[end]:
        doomed[1 - end].close()
        with pytest.raises((ConnectionError, ssl.SSLEOFError)):
            for _ in range(1000):
                doomed[end].send(b"b")
                time.sleep(0.01)
        healthy[end].setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy[end].recv(1)


@elsewhere_only
def test_a_dask_plan(cli, orders):
    plan = "--parallel ensemble --members 2 --cluster local:1"
    cli(f"train seen.csv --target speed --seed 0 {plan} -o it.model")
    assert accuracy(brisknet.load("it.model"), orders) > 0.9


@elsewhere_only
@pytest.mark.parametrize("plan", [{}, {"parallel": "ensemble", "members": 2}], ids=str)
def test_a_server_job(orders, tmp_path, plan):
    with serving(tmp_path / "server", "--workers", 1, is_warm=True) as server:
        job = server.client.train(tmp_path / "seen.csv", target="speed", seed=0, **plan)
        job.wait()
        assert accuracy(job.model(), orders) > 0.9
