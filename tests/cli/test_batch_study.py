import json
import math
from pathlib import Path

import pandas as pd
import pytest

from brisknet.experiments import figures
from brisknet.experiments.batch_study import BatchStudy, Curve

COMPARE = "tune digits.csv --target digit --hidden 20 --epochs 8 --learning-rate 0.003"


@pytest.fixture(autouse=True)
def table(tmp_path, digits):
    pd.DataFrame(digits[0]).assign(digit=digits[1]).to_csv(tmp_path / "digits.csv", index=False)


def test_epochs_to_an_error_follow_the_lowest_so_far():
    curve = Curve(4, [0.9, 0.5, 0.7, 0.3], epoch_seconds=2.0, mcups=1.0)
    assert [curve.epochs_to(each) for each in (1.0, 0.7, 0.5, 0.4)] == pytest.approx(
        [1, 1.5, 2, 3.5]
    )
    assert curve.seconds_to(0.4) == pytest.approx(7)
    assert math.isnan(curve.epochs_to(0.2))


def test_the_recommendation_weighs_epochs_against_speed():
    curves = [
        Curve(1, [0.2], 10.0, 1),
        Curve(16, [0.5, 0.3, 0.2], 1.0, 10),
        Curve(256, [0.9] * 20 + [0.2], 0.5, 20),
        Curve(1024, [0.9], 0.1, 100),
        Curve(4096, [], math.nan, math.nan),
    ]
    assert BatchStudy(curves, 0.2).recommended.batch == 16
    assert BatchStudy(curves, 0.1).recommended is None


def test_the_command_measures_recommends_and_draws(cli):
    result = json.loads(cli(f"{COMPARE} --batch-sizes 16,256,4,9999 --error 0.3 --json").out)
    rows = {row["batch_size"]: row for row in result["results"]}
    assert list(rows) == [4, 16, 256, 1617]
    assert rows[4]["epochs_to_error"] < rows[16]["epochs_to_error"]
    assert rows[1617]["epochs_to_error"] is None
    times = {size: row["seconds_to_error"] or math.inf for size, row in rows.items()}
    assert result["recommended"] == min(times, key=times.get)
    assert Path("digits-batch-sizes.png").read_bytes().startswith(b"\x89PNG")


def test_an_error_out_of_reach_is_said_to_be(cli):
    assert (
        "No batch size reached" in cli(f"{COMPARE} --batch-sizes 64 --error 1e-9 --plot a.svg").out
    )


def test_sizes_that_diverge_are_named_and_the_rest_are_drawn(cli):
    command = "tune digits.csv --target digit --task regression --solver sgd --epochs 3 --seed 0"
    result = cli(f"{command} --learning-rate 0.05 --batch-sizes 1,1024")
    assert "Batch size 1 diverged" in result.err
    assert "Recommended: --batch-size 1024" in result.out
    absurd = "tune digits.csv --target digit --solver sgd --epochs 2 --learning-rate 1e4"
    assert "diverged with every" in cli(f"{absurd} --batch-sizes 1024", status=2).err


@pytest.mark.parametrize("error", ["0", "inf", "nan"])
def test_an_error_must_be_a_positive_number(cli, error):
    assert "above 0" in cli(f"{COMPARE} --error {error}", status=2).err


def test_without_matplotlib(cli, monkeypatch):
    monkeypatch.setattr(figures, "find_spec", lambda name: None)
    assert '".[plots]"' in cli(f"{COMPARE} --plot a.png", status=2).err
    result = cli(f"{COMPARE} --batch-sizes 64")
    assert '".[plots]"' in result.err
    assert "Recommended: --batch-size 64" in result.out
