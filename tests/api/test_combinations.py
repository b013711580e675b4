"""docs/combinations.md says which pairs work, and these hold it to that.

Fits on ranks, on workers, on a server and on the GPU are tested with those.
"""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stored.common import counting_work

import brisknet
from brisknet import BrisknetError
from brisknet.config import choices
from brisknet.config.models import settings_for
from brisknet.config.settings import objection

TESTS = Path(__file__).parents[1]
TABLE, LAYERS = "table.csv --target kind", "--hidden 4 --epochs 3"
RUNS = {
    "tabular": (TABLE, f"--members 2 {LAYERS}"),
    "mlp": (TABLE, f"--model mlp {LAYERS}"),
    "cascade": (TABLE, "--model cascade --max-units 2 --pool-size 4 --epochs 3 --validation 0"),
    "convnet": ("images.npy --labels labels.npy", f"--filters 2 --filter-sizes 3 {LAYERS}"),
    "windows": (TABLE, f"--window 3 {LAYERS}"),
    "lags": ("series.csv", f"--lags 4 {LAYERS}"),
    "large files": ("large.npy --labels many.npy", f"--model mlp {LAYERS}"),
}
ENSEMBLE = TESTS / "stored/1/models/ensemble.model"


def documented():
    """Whether it works, by feature and then by model."""
    text = (TESTS.parent / "docs/combinations.md").read_text()
    table = re.sub(r"\[|\]\(.*?\)", "", re.search(r"(?m)(^\|.*\n)+", text)[0])
    (_, *models), _, *rows = (re.split(r"\s*\|\s*", line)[1:-1] for line in table.splitlines())
    answers = {"yes": True, "no": False}
    return {
        feature.split("`")[1]: {model: answers[cell] for model, cell in zip(models, cells)}
        for feature, *cells in rows
    }


WORKS = documented()


@pytest.fixture(autouse=True)
def files(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # plots would take most of the time
    monkeypatch.setenv("BRISKNET_HOLD_MB", "1")
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(80, 2)), columns=["a", "b"])
    table.assign(kind=table["a"] * table["b"] > 0).to_csv("table.csv", index=False)
    table[["a"]].to_csv("series.csv", index=False)
    np.save("images.npy", random.integers(0, 256, (40, 8, 8, 1), np.uint8))
    np.save("labels.npy", np.arange(40) % 2)
    np.save("large.npy", random.standard_normal((9000, 32), np.float32))
    np.save("many.npy", np.arange(9000) % 2)


def examples_for(model):
    if model == "convnet":
        return np.load("images.npy"), np.load("labels.npy")
    if model == "large files":
        return np.load("large.npy", mmap_mode="r"), np.load("many.npy")
    if model == "lags":
        return pd.read_csv("series.csv"), None
    return (table := pd.read_csv("table.csv")), table.pop("kind")


def refusal(cli, command):
    with counting_work() as work:
        reason = cli(command, status=2).err.splitlines()[-1]
    assert not work
    assert reason.startswith("brisknet: ")
    return reason


def test_the_table_has_every_model_and_plan():
    assert all(list(row) == list(RUNS) for row in WORKS.values())
    assert {*choices.ON_MPI, *choices.ON_DASK, "auto"} <= WORKS.keys()


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("model", RUNS)
def test_a_column(cli, model):
    """In one test, since each step needs the model that the first has trained."""
    data, options = RUNS[model]
    train = f"train {data} {options} --seed 0 -o a.model"
    with counting_work(interrupted_after=2):
        cli(train, status=130)
    commands = {
        "--resume": (f"{train} --resume", "a.model"),
        "sweep": (f"sweep {data} {options} --vary seed=1/2 --best best.model", "best.model"),
        "prune": (f"prune a.model {data} --densities 0.5 --epochs 1", "a-pruned.model"),
        **{each: (f"export a.model a{each}", f"a{each}") for each in (".onnx", ".h", ".net")},
        "--int8": (f"export a.model b.h --int8 {data.replace(' --target kind', '')}", "b.h"),
    }
    for feature, (command, result) in commands.items():
        said = cli(command).err if WORKS[feature][model] else refusal(cli, command)
        assert Path(result).exists() == WORKS[feature][model]
        assert ("Resuming from" in said) == (feature == "--resume")
    trained = brisknet.load("a.model")
    epochs = len(trained.history_["loss"])
    assert WORKS["partial_fit"][model]
    assert len(trained.partial_fit(*examples_for(model)).history_["loss"]) > epochs
    assert trained.score(*examples_for(model)) != 0


@pytest.mark.parametrize("plan", [*choices.ON_MPI, *choices.ON_DASK, "auto"])
@pytest.mark.parametrize("model", RUNS)
def test_a_plan_is_let_through_or_not(plan, model):
    name = {"tabular": "tabular", "cascade": "cascade", "convnet": "lenet5"}.get(model, "mlp")
    assert (objection(settings_for({"model": name}), plan) is None) == WORKS[plan][model]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (f"train {TABLE} --device cuda --parallel chips", "among CPUs"),
        (f"train {TABLE} --server LINK --parallel ring", "needs MPI's ranks"),
        (f"train {TABLE} --server LINK --cluster local:2", "has its own"),
        (f"sweep {TABLE} --vary seed=1/2 --parallel ensemble", "takes no other plan"),
        (f"train {TABLE} --parallel chips --solver rprop", "adam or sgd"),
        (f"train {TABLE} --parallel chips --model cascade", "is for perceptrons"),
        (f"train {TABLE} --window 3 --lags 3", "does not go with windows"),
        (f"prune ensemble.model {TABLE}", "is an ensemble"),
        ("export ensemble.model a.net", "averages 2 networks"),
    ],
)
def test_other_pairs_are_refused_at_once(cli, command, reason):
    shutil.copy(ENSEMBLE, ".")
    assert reason in refusal(cli, command)


def test_an_ensemble_exports_but_is_not_trained_on(cli):
    shutil.copy(ENSEMBLE, ".")
    cli("export ensemble.model a.h")
    X, y = np.zeros((40, 4)), ["up", "down"] * 20
    with pytest.raises(BrisknetError, match="only pruned if it is tabular"):
        brisknet.prune(brisknet.load(ENSEMBLE), X, y)
    with pytest.raises(BrisknetError, match="an ensemble cannot be trained on"):
        brisknet.load(ENSEMBLE).partial_fit(X, y)
