"""What newcomers get wrong, and what they are told."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest

import brisknet
from brisknet import BrisknetError
from brisknet.data.sequences.framing import LogMel

TRAIN = "train flowers.csv --target kind --model mlp --epochs 2 --seed 0"


@pytest.fixture
def table(cli, flowers):
    (table := pd.read_csv(flowers)).to_csv("flowers.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"{TRAIN} -o it.ONNX", "export it to it.ONNX"),
        (f"{TRAIN} -o it.net", "own format"),
        ("prune flowers.model flowers.csv -o it.h", "own format"),
        ("import flowers.csv -o it.onnx", "own format"),
        ("sweep flowers.csv --target kind --vary hidden=2/3 --best it.onnx", "own format"),
        ("sweep flowers.csv --target kind --vary hidden=2/3 -o it.xlsx", "Name it it.csv"),
        ("predict flowers.model flowers.csv -o it.xlsx", "Name it it.csv"),
        ("predict flowers.csv flowers.model", "the model comes before"),
        (f"{TRAIN} --validation 20", "--validation must be"),
        (f"{TRAIN} --cluster local:2", "with --parallel"),
    ],
)
def test_a_slip_is_refused_with_its_remedy_and_writes_nothing(cli, table, command, words):
    cli(TRAIN)
    before = sorted(Path().iterdir())
    assert words in cli(command, status=2).err
    assert sorted(Path().iterdir()) == before


def test_an_export_is_no_model(cli, table):
    cli(TRAIN)
    cli("export flowers.model flowers.h")
    assert "An export cannot be opened" in cli("inspect flowers.h", status=2).err
    for model in (brisknet.load("flowers.model"), brisknet.Network(2, 1)):
        with pytest.raises(BrisknetError, match="own format"):
            model.save("it.onnx")


def test_ranks_need_a_plan(cli, table, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    for options in "", " --horizon 3":
        assert "each of 2 ranks" in cli(TRAIN + options, status=2).err


@pytest.mark.parametrize(("suffix", "is_large"), [("csv", False), ("csv", True), ("parquet", True)])
def test_labels_in_any_letter_case_give_the_model_of_clean_ones(
    cli, table, suffix, is_large, monkeypatch
):
    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.001" if is_large else "100")
    kinds, models = table["kind"], []
    messy = kinds.mask(table.index % 4 == 0, kinds.str.upper())
    for each in (kinds, messy.mask(table.index % 7 == 0, kinds.str.title())):
        frame = polars.DataFrame(table.assign(kind=each).to_dict("list"))
        getattr(frame, f"write_{suffix}")(f"it.{suffix}")
        remarks = cli(TRAIN.replace("flowers.csv", f"it.{suffix}")).err
        models.append(Path("it.model").read_bytes())
    assert models[0] == models[1]
    assert remarks.count("'SETOSA' matches no class") == 1
    assert ("is large" in remarks) == is_large


def test_single_letters_stay_apart(cli, table):
    table.assign(kind=np.array(list("aAb"))[table.index % 3]).to_csv("flowers.csv", index=False)
    assert "'A' and 'a' count as two classes" in cli(TRAIN).err


def test_an_estimator_keeps_its_labels_and_warns(table):
    labels = table.pop("kind").mask(table.index == 0, "Setosa")
    with pytest.warns(UserWarning, match="'Setosa' and 'setosa' count as two classes"):
        assert len(brisknet.CascadeClassifier(max_units=0).fit(table, labels).classes_) == 4
    with pytest.raises(BrisknetError, match=r"frame\['size'\]"):
        brisknet.TabularRegressor().fit(table, "size")


def test_a_category_in_another_letter_case_is_the_same(cli, table):
    cli(TRAIN.replace("--target kind", "--target size"))
    table.assign(kind=table["kind"].str.title()).to_csv("new.csv", index=False)
    assert cli("predict flowers.model new.csv") == cli("predict flowers.model flowers.csv")


@pytest.mark.parametrize("rate", [8000, 44100])
def test_the_manuals_recipe_gives_the_frames_of_sound(rate):
    page, names = Path(__file__).parents[2] / "docs" / "sequence-files.md", {}
    exec(
        re.search(r"```python\n(import numpy[^`]*def log_mel[^`]*)```", page.read_text())[1], names
    )
    samples = np.random.default_rng(0).uniform(-1, 1, rate // 5).astype(np.float32)
    np.testing.assert_allclose(
        names["log_mel"](samples, rate), LogMel(rate, 17).frames(samples), 0, 1e-3
    )
