"""Choosing the device. No test here needs a GPU, or would use one."""

import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import run_python
from serving import serving

import brisknet
from brisknet import BrisknetError
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.config.settings import check
from brisknet.training.descent import Descent

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NO_GPU = "there is no GPU in this test"
THE_GPU = "brisknet.backends.cuda.gpu.the_gpu"
CUDA_BACKEND = "brisknet.backends.cuda.backend.CudaBackend"
LAYERS = [brisknet.layers.Conv2D(4), brisknet.layers.MaxPool2D()]
MODELS = {
    "adam": (brisknet.MLPClassifier, {"max_iter": 2, "early_stopping": True}),
    "rprop": (brisknet.MLPRegressor, {"max_iter": 2, "solver": "rprop"}),
    "tabular": (brisknet.TabularClassifier, {"max_iter": 2, "n_members": 2}),
    "cascade": (brisknet.CascadeClassifier, {"max_units": 1, "max_iter": 5}),
    "no units": (brisknet.CascadeRegressor, {"max_units": 0}),
    "convnet": (brisknet.ConvNetClassifier, {"architecture": LAYERS, "max_iter": 1}),
}
TRAIN = "train flowers.csv --target kind --model mlp --epochs 3 --seed 0"
SWEEP = "sweep flowers.csv --target kind --model mlp --epochs 3 --seed 0 --vary hidden=4/8"
COMMANDS = {
    "train": f"{TRAIN} --test flowers.csv -o other.model",
    "forecast": "train flowers.csv --target size --lags 3 --epochs 2 --validation 0.2 -o 2.model",
    "windows": f"{TRAIN} --window 3 -o other.model",
    "sweep": SWEEP,
    "predict": "predict flowers.model flowers.csv",
    "evaluate": "evaluate flowers.model flowers.csv",
    "prune": "prune flowers.model flowers.csv --densities 0.5 --epochs 1",
}


def refuse(*arguments):
    raise BrisknetError(NO_GPU)


def remove_gpu(monkeypatch):
    monkeypatch.setattr(CUDA_BACKEND, refuse)
    monkeypatch.setattr(THE_GPU, refuse)


@pytest.fixture
def no_gpu(monkeypatch):
    remove_gpu(monkeypatch)


@pytest.fixture
def built(monkeypatch):
    """The back ends made on each device, with the CPU's standing in for the GPU's."""
    record = SimpleNamespace(cpu=[], cuda=[])

    class StandIn(CpuBackend):
        holds_data = False

        def run(self, *arguments):
            self.holds_data = True
            return super().run(*arguments)

        def forget_data(self):
            self.holds_data = False

    def recording(self, *arguments, plain=CpuBackend.__init__, **keywords):
        plain(self, *arguments, **keywords)
        (record.cuda if isinstance(self, StandIn) else record.cpu).append(self)

    monkeypatch.setattr(CpuBackend, "__init__", recording)
    monkeypatch.setattr(CUDA_BACKEND, StandIn)
    monkeypatch.setattr(THE_GPU, lambda: object())
    return record


@pytest.fixture
def table(cli, flowers):
    Path("flowers.csv").write_bytes(flowers.read_bytes())


def model_and_data(name, digits, **changes):
    (kind, settings), (X, y) = MODELS[name], (each[:200] for each in digits)
    X = X.reshape(-1, 8, 8) if kind is brisknet.ConvNetClassifier else X
    return kind(**settings, **changes, random_state=0), X, y


@contextmanager
def cluster_in_threads():
    """Its workers see what is patched here."""
    distributed = pytest.importorskip("distributed")
    addresses = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    addresses["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    sizes = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    with distributed.LocalCluster(**sizes, **addresses) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("name", MODELS)
def test_every_family_trains_and_predicts_there(name, digits, built):
    model, X, y = model_and_data(name, digits, device="cuda")
    model.fit(X, y).partial_fit(X, y)
    in_training = len(built.cuda)
    model.score(X, y)
    assert len(built.cuda) > in_training >= (name != "no units")
    assert not built.cpu


@pytest.mark.parametrize("arranged", ["windows", "lags"])
def test_so_do_sequences(arranged, digits, built):
    X, y = (each[:200] for each in digits)
    given = (brisknet.Windows([X], 3), [y]) if arranged == "windows" else (brisknet.Lags(y / 9, 3),)
    kind = brisknet.MLPClassifier if arranged == "windows" else brisknet.MLPRegressor
    model = kind(max_iter=1, device="cuda").fit(*given)
    model.score(*given)
    model.predict(given[0])
    assert built.cuda and not built.cpu


@pytest.mark.filterwarnings("ignore:Every density")
@pytest.mark.parametrize("name", ["adam", "tabular", "convnet"])
def test_so_does_pruning(name, digits, built):
    model, X, y = model_and_data(name, digits, device="cuda")
    pruned = brisknet.prune(model.fit(X, y), X, y, densities=0.5, max_iter=1).model
    assert pruned.device == "cuda" and not built.cpu


@pytest.mark.parametrize("name", COMMANDS)
def test_so_does_every_command(name, cli, table, built):
    cli(TRAIN)
    assert not built.cuda
    built.cpu.clear()
    cli(f"{COMMANDS[name]} --device cuda")
    assert built.cuda and not built.cpu


@pytest.mark.parametrize(
    ("name", "plan"), [("adam", "trials"), ("cascade", "ensemble"), ("tabular", "ensemble")]
)
def test_so_does_each_start_of_a_plan(name, plan, digits, built):
    with cluster_in_threads() as address:
        model, X, y = model_and_data(name, digits, device="cuda", parallel=plan, cluster=address)
        model.set_params(n_trials=2, n_members=2).fit(X, y)
    assert len(built.cuda) >= 2 and not built.cpu


def test_a_model_moves_between_devices(digits, built):
    model, X, y = model_and_data("adam", digits)
    before = model.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.set_params(device="cuda").predict_proba(X), before, 1e-5)
    model.predict(X[:1])
    assert len(built.cuda) == 1
    model.partial_fit(X, y)
    model.set_params(device="cpu").partial_fit(X, y).predict(X)
    assert len(built.cuda) == 2


def test_data_is_forgotten_however_a_call_ends(digits, built):
    model, X, y = model_and_data("adam", digits, device="cuda")
    model.partial_fit(X, y, classes=range(10))
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y, callbacks=lambda report: 1 / 0)
    with pytest.raises(brisknet.DivergenceError):
        brisknet.MLPRegressor(solver="sgd", learning_rate_init=1e9, device="cuda").fit(X, y)
    assert len(built.cuda) == 3 and not any(each.holds_data for each in built.cuda)


@pytest.mark.parametrize("name", MODELS)
def test_without_a_gpu_nothing_runs_and_nothing_is_lost(name, digits, no_gpu, tmp_path):
    model, X, y = model_and_data(name, digits)
    model.fit(X, y).save(tmp_path / "before.model")
    for warm_start in (False, True):
        model.set_params(device="cuda", warm_start=warm_start)
        for call in (model.fit, model.partial_fit, model.score):
            with pytest.raises(BrisknetError, match=NO_GPU):
                call(X, y)
    model.set_params(warm_start=False).save(tmp_path / "after.model")
    assert (tmp_path / "after.model").read_bytes() == (tmp_path / "before.model").read_bytes()
    assert brisknet.load(tmp_path / "after.model").device == "cpu"


@pytest.mark.parametrize("command", [*COMMANDS.values(), f"{TRAIN} --parallel trials"])
def test_a_command_says_so_before_it_reads(command, cli, no_gpu):
    Path("flowers.csv").touch()
    assert cli(f"{command} --device cuda", status=2).err == f"brisknet: {NO_GPU}\n"
    assert [each.name for each in Path().iterdir()] == ["flowers.csv"]


@pytest.mark.parametrize("command", [f"{TRAIN} --parallel trials --trials 2", SWEEP])
def test_of_a_cluster_only_the_workers_need_one(command, cli, table, built, monkeypatch):
    def only_on_workers():
        assert threading.current_thread() is not threading.main_thread()
        return object()

    monkeypatch.setattr(THE_GPU, only_on_workers)
    with cluster_in_threads() as address:
        cli(command := f"{command} --cluster {address} --device cuda")
        assert len(built.cuda) >= 2
        remove_gpu(monkeypatch)
        assert cli(command, status=2).err.endswith(f"brisknet: {NO_GPU}\n")


@pytest.mark.slow
def test_of_a_server_only_the_worker_needs_one(cli, table, no_gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    message = run_python("""
        from brisknet import BrisknetError
        from brisknet.backends.cuda.gpu import the_gpu
        try:
            the_gpu()
        except BrisknetError as error:
            print(error)
    """)
    with serving(tmp_path / "store", "--workers", 1) as server:
        for command in (TRAIN, SWEEP):
            told = cli(f"{command} --device cuda --server {server.link}", status=2).err
            assert message and message in told and NO_GPU not in told


def test_the_cpu_imports_nothing_of_cuda():
    script = """
        import sys, brisknet, brisknet.cli.app, brisknet.api.training
        brisknet.MLPRegressor(max_iter=1).fit([[0.0], [1.0]], [0, 1]).predict([[0.5]])
        print([name for name in sys.modules if name.startswith(("cupy", "brisknet.backends.cuda"))])
    """
    assert run_python(script) == "[]"


@pytest.mark.parametrize("name", MODELS)
def test_an_unknown_device_is_refused(name, digits):
    model, X, y = model_and_data(name, digits)
    model.fit(X, y).predict(X)
    for call in (model.set_params(device="gpu").fit, model.score):
        with pytest.raises(BrisknetError, match="device must be 'cpu' or 'cuda', not 'gpu'"):
            call(X, y)


@pytest.mark.parametrize("plan", ["replicas", "ring", "split", "chips", "auto"])
def test_plans_for_cpus_are_refused(plan):
    with pytest.raises(BrisknetError, match=f"plan {plan} .* does not go with the device cuda"):
        check(brisknet.MLPClassifier(parallel=plan, device="cuda"))


def test_what_is_only_for_the_cpu_refuses(cli, table, no_gpu):
    assert "does not go with" in cli(f"{TRAIN} --parallel chips --device cuda", status=2).err
    assert "leave out --device" in cli("plan --net 4,4 --rows 9 --device cuda", status=2).err
    assert "--device" in cli("tune --device cuda", status=2).err
    assert "not an option of a model" in cli(f"{SWEEP} --vary device=cpu/cuda", status=2).err
    with pytest.raises(BrisknetError, match="no setting 'device'"):
        brisknet.Network(2, 1, device="cuda")
    with pytest.raises(BrisknetError, match="no setting 'device'"):
        brisknet.Network(2, 1, model="cascade").set_parameters(device="cuda")


def test_it_is_not_stored_by_train(cli, table, built):
    cli(f"{TRAIN} --device cuda")
    assert brisknet.load("flowers.model").device == "cpu"
    assert "cuda" not in cli("inspect flowers.model --json").out


@pytest.mark.parametrize("command", [TRAIN, SWEEP])
def test_it_may_differ_on_resuming(command, cli, table, built, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Descent, "train_on", interrupt)
        cli(command, status=130)
    with monkeypatch.context() as patch:
        remove_gpu(patch)
        cli(f"{command} --resume --device cuda", status=2)
    assert "Resuming from" in cli(f"{command} --resume --device cuda").err
    assert built.cuda


def test_a_sweeps_best_command_keeps_it(cli, table, built):
    assert "--device cuda" in cli(f"{SWEEP} --device cuda --json").out
