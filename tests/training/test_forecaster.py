"""What a forecaster learns. The fits are far briefer than its defaults, as the bounds allow."""

import numpy as np
import pandas as pd
import pytest
from series_tables import BRIEF, last_steps, long_table, months, shops

from brisknet import Forecaster

SHORT = BRIEF | {"max_iter": 8, "hidden_layer_sizes": (32, 32)}
BANDS = ["lo_95", "lo_80", "forecast", "hi_80", "hi_95"]


def by_series(ahead, column="forecast"):
    return ahead[column].to_numpy().reshape(ahead["unique_id"].nunique(), -1)


@pytest.fixture(scope="module")
def monthly():
    past, following = last_steps(months(150, 60), 12)
    return Forecaster(12, **SHORT).fit(past), past, following


def test_series_of_every_size_are_forecast_to_near_their_noise_and_intervals_hold(monthly):
    model, _, following = monthly
    ahead = model.predict().merge(following, validate="1:1")
    sizes = 10.0 ** (np.arange(150)[:, None] % 5)
    errors = (by_series(ahead) - by_series(ahead, "y")) / (0.02 * sizes)
    assert len(ahead) == 150 * 12
    assert np.sqrt(np.square(errors).reshape(30, 5, 12).mean(axis=(0, 2))).max() < 1.35
    assert (np.diff(ahead[BANDS]) > 0).all()
    for level, room in (80, 8), (95, 4):
        inside = ahead["y"].between(ahead[f"lo_{level}"], ahead[f"hi_{level}"])
        assert 100 * inside.mean() == pytest.approx(level, abs=room)


@pytest.mark.parametrize("factor", [1e-20, 1e25])
def test_a_forecast_follows_the_unit_of_its_series(monthly, factor):
    model, past, _ = monthly
    scaled = model.predict(past.assign(y=past["y"] * factor))
    np.testing.assert_allclose(scaled[BANDS] / factor, model.predict()[BANDS], rtol=1e-4)


def test_a_small_change_in_a_great_level_is_not_lost(monthly):
    model, past, following = monthly
    ahead = model.predict(past[:48].assign(y=past["y"][:48] + 5e11))
    assert np.abs(ahead["forecast"] - 5e11 - following["y"][:12].to_numpy()).mean() < 0.05


def test_gaps_and_short_histories_are_masked(monthly):
    model, past, following = monthly
    actual = by_series(following, "y")

    def error(table):
        return np.mean(np.abs(by_series(model.predict(table)) / actual - 1))

    is_kept = (np.random.default_rng(0).random(len(past)) > 0.15) | (past["ds"] == past["ds"].max())
    assert error(past[is_kept]) < 1.4 * error(past)
    assert error(last_steps(past, 26)[1]) < 2 * error(past)
    for steps in 1, 2, 3:
        ahead = model.predict(last_steps(past, steps)[1])
        assert np.abs(by_series(ahead) / actual - 1).mean() < 0.3
        assert (ahead["hi_80"] > ahead["lo_80"]).all()


@pytest.mark.parametrize(("back", "factor"), [(1, 8), (2, 8), (1, 0), (12, 8)])
def test_an_outlier_near_the_end_moves_the_forecast_little(monthly, back, factor):
    model, past, _ = monthly
    is_odd = past.groupby("unique_id").cumcount(ascending=False) == back - 1
    odd = model.predict(past.assign(y=past["y"].mask(is_odd, factor * past["y"])))
    assert (odd["forecast"] / model.predict()["forecast"] - 1).abs().median() < 0.1


def test_flat_series_stay_and_none_turns_negative_unless_it_has_been(monthly):
    falling = np.linspace(100, 1, 40) + np.random.default_rng(0).random(40)
    ahead = monthly[0].predict(long_table([0 * falling, 0 * falling + 7.25, falling, falling - 30]))
    forecasts, lows = by_series(ahead), by_series(ahead, "lo_95")
    assert forecasts[:2].tolist() == lows[:2].tolist() == [[0] * 12, [7.25] * 12]
    assert lows[2].min() == 0 and forecasts[3].max() < -20


def test_intermittent_series_are_forecast_at_their_rates():
    random = np.random.default_rng(0)
    rates = np.exp(random.uniform(-2, 0, (150, 1)))
    past, following = last_steps(long_table(random.poisson(rates, (150, 60))), 12)
    ahead = Forecaster(12, **SHORT).fit(past).predict().merge(following)
    forecasts = by_series(ahead).mean(axis=1)
    assert forecasts.sum() == pytest.approx(rates.sum(), rel=0.15)  # most medians are 0
    assert np.corrcoef(forecasts, rates[:, 0])[0, 1] > 0.85
    assert ahead["y"].between(ahead["lo_80"], ahead["hi_80"]).mean() > 0.78


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("steps", [2, 5, 30])
def test_a_lone_short_series_is_carried_on(steps):
    def line(times):
        return 50 + 0.5 * times + 10 * np.sin(np.pi * times / 6) * (steps > 24)

    values = line(np.arange(steps)) + np.random.default_rng(0).normal(0, 0.3, steps)
    ahead = Forecaster(12, **SHORT).fit(long_table([values])).predict()
    assert np.abs(ahead["forecast"] - line(steps + np.arange(12))).mean() < (2 if steps > 24 else 6)


@pytest.mark.slow
def test_known_inputs_bring_the_error_near_the_noise():
    table, mean, noise = shops(12, 147)
    past, following = last_steps(table, 7)
    model = Forecaster(7, known=["promotion", "price", "feast"], **SHORT).fit(past)
    errors = by_series(model.predict(future=following.drop(columns="y"))) - mean[:, -7:]
    assert np.sqrt(1 + np.mean((errors / noise) ** 2)) < 1.15
    assert np.sqrt(np.mean((mean.std(axis=1, keepdims=True) / noise) ** 2)) > 4


def test_an_input_that_leads_the_target_is_used_unasked():
    random = np.random.default_rng(0)
    orders = random.normal(size=(10, 306))
    table = long_table(
        50 + 5 * orders[:, :-3] + random.normal(size=(10, 303)), freq=None, orders=orders[:, 3:]
    )
    past, following = last_steps(table, 3)
    ahead = Forecaster(3, lags=32, **SHORT).fit(past).predict().merge(following)
    assert np.std(ahead["forecast"] - ahead["y"]) < 2  # without it, the deviation is 5


def test_a_static_input_tells_what_a_short_history_cannot():
    random, grows = np.random.default_rng(0), np.arange(300)[:, None] % 2
    values = 100 * np.exp(0.05 * (2 * grows - 1) * np.arange(12) + random.normal(0, 0.1, (300, 12)))
    table = long_table(values, freq=None, kind=np.where(grows, "new", "old"))
    model = Forecaster(3, **SHORT).fit(table)
    start = pd.DataFrame({"unique_id": [*"aaabbb"], "ds": [0, 1, 2] * 2, "y": [100, 103, 100] * 2})
    new, old = by_series(model.predict(start.assign(kind=["new"] * 3 + ["old"] * 3)))
    assert new[-1] > 1.05 * old[-1]
