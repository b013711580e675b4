"""Predictions are made and written a part at a time, and come out as they would at once."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brisknet
from brisknet.api.inputs import rows
from brisknet.backends.predictor import Predictor
from brisknet.data.decoding import Classes
from brisknet.data.sequences.windows import pooled

QUICK = "--model mlp --hidden 4 --epochs 1 --threads 1"


@pytest.fixture
def small_parts(monkeypatch):
    """Gives a function that makes parts 7 rows long, and a list of the rows of each call."""
    lengths, outputs = [], Predictor.outputs

    def counting(self, features, *more):
        lengths.append(len(features))
        return outputs(self, features, *more)

    def start():
        monkeypatch.setattr(Predictor, "rows_held_at_once", 7)
        monkeypatch.setattr(Predictor, "outputs", counting)
        monkeypatch.setattr(rows, "_MOST_INPUTS_HELD", 100)
        return lengths

    return start


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 20))
def test_pooling_over_any_cuts(counts, step):
    outputs = np.random.default_rng(0).dirichlet([1, 1, 1], sum(counts)).astype(np.float32)
    parts = (outputs[first : first + step] for first in range(0, len(outputs), step))
    actual = np.concatenate(list(pooled(Classes(np.arange(3), 3), parts, np.array(counts))))
    sequences = np.split(outputs, np.cumsum(counts)[:-1])
    means = np.array([each.prod(axis=0, dtype=float) ** (1 / len(each)) for each in sequences])
    np.testing.assert_allclose(actual, means / means.sum(axis=1, keepdims=True), 1e-4)


def test_many_classes_make_parts_short():
    model = brisknet.MLPClassifier((2,), max_iter=1)
    model.partial_fit([[0.0]], [0], classes=np.arange(5000))
    assert model._fitted.predictor.rows_held_at_once * 5000 * 4 < 10e6


def test_a_table(cli, small_parts):
    random = np.random.default_rng(0)
    table = {"x": random.random(90), "c": random.choice(list("abc"), 90), "y": list("pqr") * 30}
    pd.DataFrame(table).to_csv("a.csv", index=False)
    cli(f"train a.csv --target y {QUICK}")
    whole = cli(command := "predict a.model a.csv --probabilities").out
    lengths = small_parts()
    assert cli(command).out == whole
    assert max(lengths) == 7


def test_sequences(cli, small_parts):
    random, lengths = np.random.default_rng(0), [3, 30, 4, 9, 11]
    table = pd.DataFrame({"x": random.random(57), "take": np.repeat(list("abcde"), lengths)})
    table.assign(y=random.choice(list("pqr"), 57)).to_csv("a.csv", index=False)
    cli(f"train a.csv --target y --window 3 --group take {QUICK}")

    def results(folder):
        cli(f"predict a.model a.csv -o {folder}/*.npy")
        cli(f"predict a.model a.csv -o {folder}.htk")
        files = [*sorted(Path(folder).iterdir()), Path(f"{folder}.htk")]
        printed = [cli(f"predict a.model a.csv --per {it}").out for it in ("frame", "sequence")]
        return [each.read_bytes() for each in files], printed, cli("evaluate a.model a.csv").out

    whole, calls = results("whole"), small_parts()
    assert results("parts") == whole and len(whole[0]) == 6
    assert max(calls) < 1.5 * 7
