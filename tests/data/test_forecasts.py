"""Forecasts, from Python and from the command line."""

import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import brisknet
from brisknet import BrisknetError, CascadeRegressor, Lags, MLPClassifier, MLPRegressor
from brisknet.api.inputs.forecasts import Forecasts
from brisknet.backends.hardware import Hardware
from brisknet.data.sequences.forecast_errors import ForecastErrors
from brisknet.estimators.inputs import FitArguments
from brisknet.estimators.lags import laid_out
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
        ("--horizon 2 --model mlp", "say with --lags"),
        ("--lags 400", "past.csv has 400 rows, fewer than the 401"),
        ("--lags 4 --window 3", "does not go with windows"),
        ("--lags 4 --target sale", "Did you mean 'sales'"),
        ("--lags 4 --task classification", "use --window"),
        ("--target sales --time day", "for --horizon, --lags, --window or --cv"),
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


WEEKLY = np.array([0, -10, -5, 0, 25, 60, 30])[DAYS.day_of_week]
NOISE = np.random.default_rng(0).standard_normal(500)


def series_of(given, lags=14, horizon=1, encoding=None, **options):
    with warnings.catch_warnings(action="ignore"):
        lags = Lags(given, lags, horizon, **options)
        return laid_out(lags, encoding, with_targets=encoding is None)


def shops(**sizes):
    parts = (
        pd.DataFrame({"shop": name, "day": DAYS, "sold": size * (1 + WEEKLY / 100 + NOISE / 100)})
        for name, size in sizes.items()
    )
    return pd.concat(each[:150] for each in parts)


def test_the_time_and_several_keys_are_options(cli):
    table = shops(a=10, b=20).assign(n=np.tile(STEPS[:150], 2)).drop(columns="day")
    both = pd.concat([table.assign(item=1), table.assign(item=2, sold=table.sold * 3)])
    both[::-1].to_csv("past.csv", index=False)
    command = "train past.csv --target sold --group shop --group item --lags 7 --epochs 10 --seed 0"
    assert "give --time n" in " ".join(cli(command, 2).err.split())
    cli(f"{command} --time n")
    last = predicted(cli, "past.csv").groupby(["shop", "item"]).last()
    assert last.after_n.tolist() == [149] * 4
    np.testing.assert_allclose(
        last["sold+1"], np.array([10, 30, 20, 60]) * (1 + WEEKLY[150] / 100), 0.05
    )


def test_a_column_that_was_dropped_never_orders_the_rows(cli):
    pd.DataFrame({"left": STEPS[:60][::-1], "sales": WAVE[:60]}).to_csv("past.csv", index=False)
    cli("train past.csv --drop left --lags 8 --epochs 2 --seed 0")
    assert predicted(cli, "past.csv").after_row.tolist() == list(range(8, 61))


def test_an_index_may_hold_the_series_and_the_time():
    table = shops(a=10, b=20)
    series = series_of(table[::-1].set_index(["shop", "day"]), group="shop")
    assert series.names == ["b", "a"]
    assert series.values[150:, 0].tolist() == table.sold[:150].tolist()
    yearly = pd.Series(WAVE[:50], pd.Index(range(1950, 2000), name="year"))
    assert series_of(yearly[::-1]).values[:, 0].tolist() == WAVE[:50].tolist()


@pytest.mark.filterwarnings("ignore:X. the time skips")
def test_absent_days_keep_the_week_in_step():
    table = pd.DataFrame({"day": DAYS, "sales": 200 + WEEKLY + NOISE})
    holed = table[np.random.default_rng(1).random(500) > 0.08]
    model = quick(max_iter=30).fit(Lags(holed[holed.index < 380], 14, 3))
    later = holed[holed.index >= 380]
    ahead = later.index[later.index >= later.index[0] + 13].to_numpy()[:, None] + [1, 2, 3]
    expected = 200 + WEEKLY[ahead % 7]
    assert np.sqrt(np.mean((model.predict(later) - expected) ** 2)) < 1.5


@pytest.mark.parametrize(("blanks", "last"), [([490], 499), ([499], 499), (range(480, 500), 479)])
def test_the_future_follows_the_latest_rows(blanks, last):
    encoding = series_of(sales := 200.0 + WEEKLY).encoding
    series = series_of(np.where(np.isin(STEPS, blanks), np.nan, sales), encoding=encoding)
    assert series.table_rows[series.samples(with_targets=False)[-1] + 13] == last
    np.testing.assert_allclose(series.values[:, 0], sales[: last + 1], 0, 0.1)


def test_a_gap_is_estimated_from_its_past_alone_and_is_not_scored():
    encoding, holed = series_of(NOISE).encoding, np.where(STEPS == 100, np.nan, NOISE)
    one, other = (series_of(holed + (STEPS > 100) * by, encoding=encoding) for by in (0, 1))
    assert one.values[100] == other.values[100]
    series = series_of(holed, horizon=4)
    assert np.isnan(series.targets(series.samples(with_targets=True))).sum() == 4


def test_a_slip_in_a_year_makes_no_endless_gap():
    minutes = pd.date_range("2024-01-01", periods=500, freq="min").strftime("%Y-%m-%d %X").tolist()
    minutes[0] = "1924-01-01 00:00:00"
    assert len(series_of(pd.DataFrame({"at": minutes, "y": WAVE})).values) < 2000


SOME = np.isin(STEPS, [17, 18, 90, 211, 260, 430])
TEMPERATURES = (10 + 15 * WAVE + NOISE).round(1)


@pytest.mark.parametrize(
    ("readings", "where", "mark"),
    [
        (2 + WAVE, SOME, -200),
        (2 + WAVE, STEPS % 7 == 0, -999),
        (2 + WAVE, STEPS == 90, 9999),
        (2 + WAVE, STEPS == 90, 5432.1),
        (TEMPERATURES, SOME, -99.9),
        (TEMPERATURES, SOME, -200),
        (1000 + 400 * WAVE, SOME, -200),
        (60 + 10 * WAVE, SOME, -1),
    ],
)
def test_a_mark_is_no_reading(readings, where, mark):
    series = series_of(marked := np.where(where, mark, readings))
    assert series.table_rows[series.known[:, 0]].tolist() == STEPS[~where].tolist()
    for encoding in series.encoding, series_of(readings).encoding:
        later = series_of(marked, encoding=encoding)
        assert abs(later.values[:, 0] - readings[later.table_rows]).max() < np.ptp(readings)


def test_a_learnt_mark_is_known_in_a_few_rows():
    encoding = series_of(np.where(SOME, -200, TEMPERATURES)).encoding
    latest = series_of(np.append(TEMPERATURES[:14], -200), encoding=encoding)
    assert abs(latest.values[-1, 0] - TEMPERATURES[14]) < 4


@pytest.mark.parametrize(
    "readings",
    [
        10 + NOISE + SOME * 5000,
        np.where(STEPS % 30 == 0, 5000, 10 + NOISE),
        np.where(SOME, 500, 10 + NOISE),
        np.where(STEPS % 30 == 0, -900, 50 + NOISE),
        np.where(SOME, 0, 5000 + NOISE),
        np.exp(2 * NOISE),
        np.where(SOME, -1, (4 + 2 * NOISE).round().clip(0)),
    ],
    ids=["spikes", "even ones", "orders", "rent", "closed days", "a long tail", "returns"],
)
def test_true_spikes_stay(readings):
    assert (series := series_of(readings)).known.all()
    assert series_of(readings[80:130], encoding=series.encoding).known.all()


@pytest.mark.parametrize("difference", [False, True])
@pytest.mark.parametrize(
    "sizes", [{"a": 10, "b": 1e3, "c": 1e5}, {"a": 100}], ids=["unlike", "one"]
)
def test_each_series_has_its_own_scale(sizes, difference):
    model = quick(max_iter=25).fit(Lags(shops(**sizes), 7, group="shop", difference=difference))
    for size in (*sizes.values(), 0.01, 1e7):
        forecasts = model.predict(shops(new=size))[-7:]
        np.testing.assert_allclose(forecasts, size * (1 + WEEKLY[144:151] / 100), 0.05)


def test_a_series_that_was_never_negative_is_not_forecast_so():
    sold = np.maximum(WEEKLY + NOISE, 0)
    table = pd.DataFrame({"of": np.repeat(["sold", "profit"], 500), "y": [*sold, *WEEKLY - 20]})
    forecasts = quick(max_iter=10).fit(Lags(table, 7, group="of")).predict(table).reshape(2, -1)
    assert forecasts[0].min() == 0
    assert forecasts[1].min() < -25


def test_scores_are_by_series_beside_seasonal_naive():
    table = shops(small=10, large=1e5)
    series = series_of(table, 7, group="shop")
    errors = ForecastErrors(series, samples := series.samples(with_targets=True))
    sold = table.sold.to_numpy().reshape(2, -1)
    actual, weekly = sold[:, 7:], sold[:, :-7]
    forecasts = np.array([np.full(143, actual[0].mean()), actual[1]]).reshape(-1, 1)
    figures = errors.figures(forecasts)
    mase = abs(actual[0] - actual[0].mean()).mean() / abs(actual - weekly)[0].mean() / 2
    assert (figures["r2"], figures["mase"]) == pytest.approx((0.5, mase))
    assert r2_score(*errors.standardised(forecasts)) == pytest.approx(0.5)
    assert (figures["beats_baseline"], figures["series_beating_baseline"]) == (False, 1)
    assert [each["series"] for each in figures["by_series"]] == ["small", "large"]
    expected = {"season": 7, "mase": 1, "rmse": np.sqrt(np.mean((actual - weekly) ** 2))}
    assert {key: figures["baseline"][key] for key in expected} == pytest.approx(expected)
    assert errors.figures(series.targets(samples))["beats_baseline"]


def test_a_high_r2_on_a_walk_does_not_beat_the_baseline():
    walk = pd.DataFrame({"day": DAYS, "price": (NOISE + 0.3).cumsum()})
    series = series_of(walk)
    samples = series.samples(with_targets=True)
    figures = ForecastErrors(series, samples).figures(series.naive(samples) - 1)
    assert (figures["r2"] > 0.99, figures["baseline"]["season"]) == (True, 1)
    assert (figures["skill"] < 0, figures["beats_baseline"]) == (True, False)


def test_residuals_are_of_levels():
    model = quick(max_iter=5).fit(Lags(SALES, 8, 2))
    series = series_of(SALES, 8, 2)
    examples = Forecasts(series, series.samples(with_targets=True))
    actual, forecasts = examples.actual_and_predicted(model._fitted.predictor, Hardware.of(model))
    assert actual[:4, 0].tolist() == SALES[[8, 9, 9, 10]].tolist()
    np.testing.assert_allclose(forecasts.reshape(-1, 2), model.predict(SALES)[:-2], 1e-9)


def test_a_measurement_is_no_clock_in_a_few_later_rows():
    encoding = series_of(pd.DataFrame({"time": NOISE, "y": WAVE}), 6, target="y").encoding
    later = pd.DataFrame({"time": [6, 5, 4, 3, 2, 1], "y": WAVE[:6]})
    assert series_of(later, 6, encoding=encoding).values[:, 0].tolist() == WAVE[:6].tolist()


def test_a_mark_among_few_values_and_a_true_99():
    assert series_of(np.where(SOME, -999, STEPS % 3)).known[:, 0].tolist() == (~SOME).tolist()
    assert series_of(np.where(SOME, 99, (50 + 3 * NOISE).round())).known.all()


def test_a_walk_that_returns_is_learnt_by_its_changes():
    walk = NOISE.cumsum()
    assert series_of(np.append(walk, walk[::-1])).encoding.differenced
    assert not series_of(WAVE + NOISE).encoding.differenced


@pytest.mark.parametrize(("horizon", "count"), [(14, 1), (1, 8)])
def test_a_lucky_drift_seldom_beats_the_baseline(horizon, count):
    """Errors of one horizon move together, and so do those of shares in one market."""
    wins = 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        walks = (random.normal(size=60) + random.normal(0, 0.1, (count, 60))).cumsum(axis=1)
        table = pd.DataFrame({"of": np.repeat(range(count), 60), "y": walks.ravel()})
        series = series_of(table, 2, horizon, group="of")
        naive = series.naive(samples := series.samples(with_targets=True))
        drift = (series.targets(samples) - naive).mean(axis=0)
        wins += ForecastErrors(series, samples).figures(naive + drift)["beats_baseline"]
    assert wins <= 3


def test_a_clearly_better_forecast_of_a_short_series_beats_the_baseline():
    series = series_of(pd.DataFrame({"day": DAYS, "y": STEPS + WEEKLY + NOISE})[:40], 7, 7)
    samples = series.samples(with_targets=True)[-4:]
    forecasts = (STEPS + WEEKLY)[samples[:, None] + 7 + np.arange(7)]
    assert ForecastErrors(series, samples).figures(forecasts)["beats_baseline"]


def test_one_lag_suits_series_of_unlike_sizes():
    growth = 1.02 ** STEPS[:60]
    table = pd.DataFrame({"of": np.repeat([*"abc"], 60), "y": np.kron([1, 1e3, 1e6], growth)})
    forecasts = quick(max_iter=15).fit(Lags(table, 1, group="of")).predict(table)
    np.testing.assert_allclose(forecasts, 1.02 * table.y, 0.002)


def test_a_noisy_small_series_does_not_blur_a_large_one():
    means = np.outer([10, 1e3, 1e5], 1 + WEEKLY[:151] / 100)
    sold = np.random.default_rng(0).poisson(means[:, :150])
    table = pd.DataFrame({"of": np.repeat([*"abc"], 150), "y": sold.ravel()})
    forecasts = quick(max_iter=30).fit(Lags(table, 7, group="of")).predict(table)
    assert np.sqrt(np.mean((forecasts[-144:] / means[2, 7:] - 1) ** 2)) < 0.006


@pytest.mark.parametrize("difference", [False, True])
def test_the_poisson_loss_forecasts_the_mean_count(difference):
    means = 100 + WEEKLY
    counts = np.random.default_rng(0).poisson(means)
    model = quick(loss="poisson").fit(Lags(counts, 14, difference=difference))
    errors = model.predict(counts)[:-1] - means[14:]
    assert (abs(errors.mean()) < 1, errors.std() < 7) == (True, True)
    with pytest.raises(BrisknetError, match="values of at least 0"):
        model.fit(Lags(WAVE, 14))
