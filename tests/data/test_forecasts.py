"""Forecasts, from Python and from the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import brisknet
from brisknet import BrisknetError, CascadeRegressor, Lags, MLPClassifier, MLPRegressor
from brisknet.estimators.inputs import FitArguments
from brisknet.training.holdout import hold_out

STEPS = np.arange(500)
WAVE = np.sin(STEPS / 3)
SALES = 1e6 + 2 * STEPS + 20 * np.sin(STEPS * 2 * np.pi / 7)
DAYS = pd.date_range("2020-01-01", periods=500)
QUICK = "--lags 8 --horizon 2 --epochs 40 --seed 0"


def quick(**settings):
    usual = {"max_iter": 60, "learning_rate_init": 0.01, "learning_rate": "cosine"}
    return MLPRegressor(hidden_layer_sizes=16, batch_size=16, random_state=0, **usual | settings)


@pytest.fixture
def sales(cli):
    table = pd.DataFrame({"day": DAYS, "sales": SALES})
    table[:400].to_csv("past.csv", index=False)
    table[400:].to_csv("later.csv", index=False)
    return table[:400]


def predicted(cli, name, model="past.model"):
    return pd.read_csv(io.StringIO(cli(f"predict {model} {name}").out))


@pytest.mark.parametrize("model", [quick(), CascadeRegressor(max_units=2, random_state=0)])
@pytest.mark.parametrize(("series", "error"), [(WAVE, 0.03), (SALES, 0.7)], ids=["wave", "trend"])
def test_the_last_row_is_the_future(model, series, error, tmp_path):
    model.fit(Lags(series[:400], 8, 3)).save(tmp_path / "a.model")
    forecasts = brisknet.load(tmp_path / "a.model").predict(series[400:497])
    expected = [series[at : at + 3] for at in range(408, 498)]
    np.testing.assert_allclose(forecasts, expected, 0, error)
    assert model.score(series[400:]) > 0.999


def test_validation_is_the_latest_part_and_its_answers_are_never_trained_on():
    table = pd.DataFrame({"shop": ["a", "b"] * 110, "sales": np.arange(220.0) // 2})
    lags = Lags(table, 8, 3, group="shop", difference=False)
    job = quick()._arranged_job(FitArguments(lags, None, None, None), False)
    for seed in range(3):
        training, held = hold_out(job.data, 0.2, seed, stratify=False)
        early, late = (
            job.decoding.decode(job.data.targets[each.samples]) for each in (training, held)
        )
        assert (len(late), early.max().round(), late.min().round()) == (40, 87, 88)


def test_noise_cannot_be_forecast():
    noise = np.random.default_rng(0).standard_normal(2000)
    assert quick(max_iter=5).fit(Lags(noise[:1000], 8)).score(noise[1000:]) < 0.02


def test_another_columns_past_helps():
    cause = np.random.default_rng(0).standard_normal(500)
    table = pd.DataFrame({"cause": cause, "effect": np.roll(cause, 2)})
    model = quick().fit(Lags(table[:400], 3, target="effect", inputs="cause"))
    assert model.score(table[400:][["effect", "cause"]]) > 0.99


def test_a_gap_costs_no_forecast():
    holed = np.where(STEPS == 100, np.nan, WAVE)
    with pytest.warns(UserWarning, match="missing in 1 row"):
        forecasts = quick().fit(Lags(holed, 8)).predict(holed)
    np.testing.assert_allclose(forecasts, np.sin(np.arange(8, 501) / 3), 0, 0.03)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: quick().fit(Lags(WAVE)), "how many steps"),
        (lambda: quick().fit(Lags(WAVE, 8), WAVE), "holds its own answers"),
        (lambda: quick().fit(Lags(WAVE[:9], 8, 2)), "9 rows, fewer than the 10"),
        (lambda: quick().fit(Lags(WAVE, 8, 0)), "horizon must be"),
        (lambda: quick().fit(Lags(WAVE, 1, difference=True)), "at least 2 lags"),
        (lambda: quick().fit(Lags(np.r_[WAVE, np.inf], 8)), "row 501: the value is infinite"),
        (lambda: MLPClassifier().fit(Lags(WAVE, 8)), "for regressors"),
        (lambda: quick().fit(Lags(WAVE, 8)).predict(Lags(WAVE, 9)), "lags=8, not 9"),
    ],
)
def test_mistakes(fit, message):
    with pytest.raises(BrisknetError, match=message):
        fit()


@pytest.mark.parametrize("model", ["mlp", "cascade --max-units 2"])
def test_the_command_line(cli, sales, model):
    command = f"train past.csv --target sales {QUICK} --model {model} --test later.csv --json"
    test = json.loads(cli(command).out)["test"]
    errors = [SALES[at + ahead] - SALES[at] for at in range(407, 498) for ahead in (1, 2)]
    assert test["naive_rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert (test["rows"], test["rmse"] < 0.5) == (91, True)
    assert json.loads(cli("evaluate past.model later.csv --json").out).items() >= test.items()
    last = predicted(cli, "past.csv").iloc[-1]
    assert (last["after_day"], last["after_row"]) == ("2021-02-03", 400)
    np.testing.assert_allclose(last[["sales+1", "sales+2"]].astype(float), SALES[400:402], 0, 1)
    in_python = brisknet.load("past.model").predict(sales)[-1]
    np.testing.assert_allclose(in_python, last[:2].astype(float), 1e-12)


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table[::-1].to_csv("odd.csv", index=False),
        lambda table: table.sample(frac=1, random_state=0).to_csv("odd.csv", index=False),
        lambda table: table.to_csv("odd.csv", sep=";", date_format="%d.%m.%Y"),
    ],
    ids=["newest first", "shuffled", "European"],
)
def test_dates_put_rows_in_order(cli, sales, save):
    save(sales)
    for name in "past", "odd":
        cli(f"train {name}.csv --target SALES {QUICK}")
    ours, theirs = (predicted(cli, f"{name}.csv", f"{name}.model") for name in ("past", "odd"))
    np.testing.assert_allclose(ours["sales+1"], theirs["sales+1"], 1e-9)


def test_several_series_in_one_table(cli, sales):
    other = sales.assign(sales=sales.sales - 5e5, shop="south")
    pd.concat([sales.assign(shop="north"), other]).to_csv("shops.csv", index=False)
    assert "--group" in cli(f"train shops.csv --target sales {QUICK}", 2).err
    cli(f"train shops.csv --target sales --group shop {QUICK}")
    last = predicted(cli, "shops.csv", "shops.model").groupby("shop")["sales+1"].last()
    np.testing.assert_allclose(last, SALES[400] - np.array([0, 5e5]), 0, 1)


def test_the_other_commands_take_forecasts(cli, sales):
    options = "past.csv --target sales --horizon 2 --epochs 20 --seed 0"
    cli(f"sweep {options} --vary lags=2,8 --best past.model")
    assert json.loads(cli("inspect past.model --json").out)["inputs"]["lags"] == 8
    cli("inspect past.model --plot net.png")
    cli("prune past.model past.csv --densities 0.5 -o small.model")
    assert json.loads(cli("evaluate small.model later.csv --target sales --json").out)["r2"] > 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--horizon 2", "needs --lags"),
        ("--lags 400", "past.csv has 400 rows, fewer than the 401"),
        ("--lags 4 --window 3", "does not go with windows"),
        ("--lags 4 --target sale", "Did you mean 'sales'"),
        ("--lags 4 --task classification", "use --window"),
    ],
)
def test_mistaken_commands(cli, sales, options, message):
    assert message in " ".join(cli(f"train past.csv {options}", 2).err.split())


MONTHS = pd.period_range("2010-03", periods=120, freq="M")


@pytest.mark.parametrize("index", [DAYS[:120], DAYS[:120].tz_localize("UTC").rename("day"), MONTHS])
@pytest.mark.parametrize("name", ["sales", None])
def test_an_index_of_dates_puts_rows_in_order(index, name, tmp_path):
    series = pd.Series(SALES[:120], index, name=name)
    expected = quick().fit(Lags(SALES[:120], 8)).predict(series)
    with pytest.warns(UserWarning, match="put the rows in the order"):
        quick().fit(Lags(series[::-1], 8)).save(tmp_path / "a.model")
        forecasts = brisknet.load(tmp_path / "a.model").predict(series[::-1].rename(None))
    np.testing.assert_array_equal(forecasts, expected)
    np.testing.assert_array_equal(
        brisknet.load(tmp_path / "a.model").predict(SALES[:120]), expected
    )


def test_a_path_is_no_series():
    with pytest.raises(BrisknetError, match=r"read past\.csv into one"):
        quick().fit(Lags("past.csv", 8))
