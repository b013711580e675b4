"""Users' labels and names, on a terminal, in a redirected output and in a plot."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.core

RED, CITY = "\x1b[31mred\x07", "Łódź"
QUICK = "--model mlp --hidden 8 --epochs 30 --learning-rate 0.1 --threads 1 --seed 0"


@pytest.fixture
def labelled(cli):
    pd.DataFrame({"x": [0, 1] * 20, "y\x1b[2J": [RED, CITY] * 20}).to_csv("a.csv", index=False)
    assert "\x1b" not in "".join(vars(cli(f"train a.csv --target y\x1b[2J {QUICK}")).values())


def test_a_terminal_gets_no_escape_codes(cli, labelled, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = cli("predict a.model a.csv --probabilities").out
    assert r"\x1b[31mred\x07" in shown and CITY in shown
    assert all(line.isprintable() for line in shown.splitlines())


def test_redirected_predictions_are_exact_and_utf_8_under_any_code_page(labelled):
    command = [sys.executable, "-m", "brisknet", "predict", "a.model", "a.csv"]
    written = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert written.decode().splitlines()[1:3] == [RED, CITY]


def test_an_error_gets_no_escape_codes(cli):
    assert r"\x1b[2Jgone.csv" in cli("train \x1b[2Jgone.csv --target y", status=2).err


def test_patterns_reach_brisknet_as_typed_on_windows(cli, monkeypatch):
    given = {}
    monkeypatch.setattr(typer.core.TyperGroup, "main", lambda _, **it: sys.exit(given.update(it)))
    cli("predict a.model *.wav", status=None)
    assert given["windows_expand_args"] is False


@pytest.mark.parametrize("name", ["deals_$5_to_$10", "a$^{$b", "売上"])
def test_any_name_can_stand_in_a_plot(cli, name):
    columns = [f"{name}1", f"{name}2", name]
    table = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=columns)
    table[name] = np.where(table[name] > 0.5, f"_{name}", name)
    table.to_csv(f"{name}.csv", index=False)
    cli(f"sweep {name}.csv --target {name} --vary alpha=0/1 --best a.model {QUICK}")
    cli(f"inspect a.model --plot a.png --data {name}.csv")
    assert Path(f"{name}-sweep.png").stat().st_size and Path("a.png").stat().st_size
