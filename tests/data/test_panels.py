"""Long tables as panels: their times, inputs, seasons and calendar. No network is trained."""

import numpy as np
import pandas as pd
import pytest
from series_tables import WEEK, last_steps, long_table, months, shops

from brisknet.api.forecasts import tables
from brisknet.api.forecasts.tables import SeriesTable
from brisknet.data.forecasts.calendar import effect_at
from brisknet.data.forecasts.encoding import ABSENT, Windows
from brisknet.data.forecasts.learning import encoding_for
from brisknet.data.forecasts.marks import without_marks
from brisknet.data.forecasts.reading import NamedColumns
from brisknet.errors import BrisknetError, BrisknetWarning

RANDOM = np.random.default_rng


def read(source, horizon=3, **named):
    return SeriesTable.of(source).learnt(NamedColumns(**named), horizon)


def next_times(source, count=3, **named):
    panel = read(source, **named)
    return panel.timetable.texts(panel.times(np.arange(1, count + 1))[0]).tolist()


@pytest.mark.parametrize(
    "freq",
    [
        "D",
        "B",
        "W-TUE",
        "2W",
        "MS",
        "ME",
        "BME",
        "BMS",
        "QS",
        "QE-NOV",
        "YS",
        "YE",
        "h",
        "15min",
        "bh",
    ],
)
@pytest.mark.parametrize("count", [61, 62, 64])
def test_the_future_is_dated_as_pandas_dates_it(freq, count):
    times = pd.date_range(
        "1995-01-02", periods=(count := count * (1 + 3 * (freq == "bh"))) + 20, freq=freq
    )
    panel = read(pd.DataFrame({"when": times[:count], "y": RANDOM(0).random(count)}))
    steps = np.arange(1 - count, 21)
    np.testing.assert_array_equal(panel.timetable.cells(panel.times(steps)[0]), times.to_numpy())
    between = panel.timetable.steps_between(panel.origins.repeat(len(steps)), panel.times(steps)[0])
    np.testing.assert_array_equal(between, steps)


PERIODS = pd.period_range("2021-01", periods=27, freq="M")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("ds", list(range(5, 32))),
        ("t", list(range(0, 270, 10))),
        ("day", list(range(1, 28))),
        ("month", list(range(1, 28))),
        ("year", list(range(1998, 2025))),
        ("year", [2000 + each / 4 for each in range(27)]),
        ("timestamp", list(range(1_700_000_000, 1_700_000_000 + 27 * 3600, 3600))),
        ("date", [int(f"{each:%Y%m%d}") for each in pd.date_range("2024-02-06", periods=27)]),
        ("month", [int(each.strftime("%Y%m")) for each in PERIODS]),
        ("month", PERIODS.astype(str).tolist()),
        ("quarter", pd.period_range("2018Q1", periods=27, freq="Q").astype(str).tolist()),
        ("at", [f"2024-03-{day:02} 00:00:00+01:00" for day in range(1, 28)]),
    ],
)
def test_the_future_is_spelt_as_the_file_spells_its_times(name, cells, tmp_path):
    table = pd.DataFrame({name: cells[:24], "y": RANDOM(0).random(24)})
    table.to_csv(path := tmp_path / "series.csv", index=False)
    assert next_times(path) == cells[24:]


def test_other_spellings_give_iso_dates_and_no_time_gives_steps():
    values = RANDOM(0).random(24)
    parts = pd.DataFrame({"year": PERIODS.year[:24], "month": PERIODS.month[:24], "y": values})
    named = pd.DataFrame({"when": PERIODS.strftime("%b-%y")[:24], "y": values})
    assert next_times(parts, 1) == next_times(named, 1) == ["2023-01-01"]
    assert next_times(values) == next_times(pd.Series(values)) == [25, 26, 27]
    assert next_times(pd.Series(values, PERIODS[:24], name="sales"), 1) == ["2023-01-01"]


@pytest.mark.filterwarnings("ignore:.*put the rows in the order")
def test_the_order_of_the_rows_and_the_size_of_the_parts_change_nothing(monkeypatch):
    table = shops(12, 30)[0].drop(index=[5, 40, 41])
    whole = read(table, known=["promotion", "feast"])
    shuffled = read(table.sample(frac=1, random_state=0), known=["promotion", "feast"])
    monkeypatch.setattr(tables, "_ROWS_IN_A_PART", 200)
    in_parts = read(table.sort_values("ds"), known=["promotion", "feast"])
    assert whole.keys.tolist() == [f"s{number}" for number in range(12)]
    assert np.isnan(whole.windows(30)[[0, 1, 1], [5, 10, 11]]).sum(axis=1).tolist() == [5, 5, 5]
    for other in shuffled, in_parts:
        assert other.keys.tolist() == whole.keys.tolist()
        np.testing.assert_array_equal(other.windows(31, 1), whole.windows(31, 1))
        np.testing.assert_array_equal(other.origins, whole.origins)


def test_a_mistake_in_a_later_part_names_its_row(monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_IN_A_PART", 50)
    table = months(6).astype({"y": object})
    table.loc[200, "y"] = "twelve"
    with pytest.raises(BrisknetError, match="'y', data row 201: 'twelve' is not a number"):
        read(table)


def test_each_column_finds_its_kind():
    table, _, _ = shops(6, 200)
    table["herald"] = table.groupby("unique_id")["y"].shift(-2)
    table["owner"] = table["unique_id"] + " and sons"
    encoding = encoding_for(read(table, known=["promotion", "price", "feast"]), 3, None)
    assert {each.name: each.role for each in encoding.variables} == {
        **dict.fromkeys(["promotion", "price", "feast"], "known"),
        "y": "target",
        "region": "static",
        "herald": "past",
    }
    assert "visits" in encoding_for(read(table, numeric=["visits"]), 3, None).named("past")
    assert "herald" not in encoding_for(read(table, drop=["herald"]), 3, None).names


def test_beyond_the_origin_only_known_inputs_can_be_read():
    panel = read(shops()[0], known=["promotion"], numeric=["visits"]).moved(-5)
    ahead = dict(zip((it.name for it in panel.variables), np.moveaxis(panel.windows(0, 5), 2, 0)))
    assert np.isnan([ahead["y"], ahead["visits"]]).all()
    assert not np.isnan([ahead["promotion"], panel.outcomes(5)]).any()


def test_blank_rows_at_the_end_are_gaps_only_where_other_series_have_readings():
    table = months(3, 30)
    table.loc[29, "y"] = np.nan
    assert read(table).lengths.tolist() == [30, 30, 30]
    table.loc[[59, 89], "y"] = np.nan
    with pytest.warns(BrisknetWarning, match="3 steps after a series' last value had none"):
        assert read(table).lengths.tolist() == [29, 29, 29]


def test_a_mark_is_a_gap_and_an_empty_series_is_left_out():
    table = months(3, 30)
    table.loc[7, "y"], table.loc[60:, "y"] = -9999, np.nan
    with pytest.warns(BrisknetWarning) as said:
        panel = without_marks(read(table), learns=True)
    assert np.isnan(panel.windows(30)[0, 7, 0]) and panel.keys.tolist() == ["s0", "s1"]
    assert "no value at all: 's2'" in str(said[0].message)
    assert "-9999 in 'y'" in str(said[1].message) and "'s0', ds 2020-08-01" in str(said[1].message)


def test_what_lies_beyond_the_origin_makes_no_mark_of_an_earlier_value():
    table = months(1, 60)
    table.loc[[50, 52, 55], "y"] = -9999
    assert without_marks(read(table).moved(-12), learns=True).variables[0].marks == ()


def test_a_series_that_ended_long_ago_is_not_forecast_from_its_blank_rows():
    table = months(3, 60)
    table.loc[20:59, "y"] = np.nan
    with pytest.warns(BrisknetWarning, match="40 steps after a series' last value"):
        assert read(table, horizon=None).lengths.tolist() == [20, 60, 60]


def test_a_known_number_that_is_mostly_blank_is_zero_there():
    table = shops(2, 60)[0]
    table["discount"] = table["promotion"].replace(0, np.nan) * 0.2
    panel = read(table, known=["discount"])
    column = [each.name for each in panel.variables].index("discount")
    np.testing.assert_array_equal(panel.values[:, column], table["promotion"] * 0.2)
    with pytest.raises(BrisknetError, match="missing, as it is in every row"):
        read(table.assign(discount=np.nan), known=["discount"])


def test_a_series_of_another_step_and_a_table_without_its_zeros_are_pointed_out():
    table = long_table(RANDOM(0).poisson(1, (4, 140)), freq="D")
    with pytest.raises(BrisknetError, match="'s3' has a row every 7 of those"):
        read(table[(table["unique_id"] != "s3") | (table.index % 7 == 0)])
    with pytest.warns(BrisknetWarning, match="many steps have no row, and no value is 0"):
        read(table[table["y"] > 0])


@pytest.mark.parametrize("day", [1, 15, 30])
def test_months_keep_their_day_though_the_latest_is_a_weekday(day):
    times = [each + pd.DateOffset(day=day) for each in PERIODS.to_timestamp()]
    for count in range(3, 24, 4):
        table = pd.DataFrame({"ds": times[:count], "y": RANDOM(0).random(count)})
        assert next_times(table) == [f"{each:%Y-%m-%d}" for each in times[count : count + 3]]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"target": ["y", "price"]}, "takes one target"),
        ({"target": ["region"]}, "only numbers can be forecast"),
        ({"known": ["prize"]}, "Did you mean 'price'"),
        ({"known": ["y"], "target": ["y"]}, "named for target and known"),
        ({"drop": ["unique_id"]}, "the time occurs twice"),
    ],
)
def test_columns_that_cannot_be_what_they_are_called(named, message):
    with pytest.raises(BrisknetError, match=message):
        read(shops(2, 20)[0], **named)


@pytest.mark.parametrize(
    ("count", "period"), [(1, 7), (1, 12), (1, 24), (40, 4), (40, 12), (1, 0), (40, 0)]
)
def test_a_season_is_found_without_a_calendar(count, period):
    random, steps = RANDOM(period), np.arange(200 if count == 1 else 50)
    profiles = random.normal(0, 2, (count, period or 1))
    values = profiles[:, steps % (period or 1)] + random.normal(size=(count, len(steps))).cumsum(1)
    seasons = encoding_for(read(long_table(values, freq=None)), None, None).seasons
    assert seasons == (period,) * bool(period)


def test_a_smooth_season_is_found_amid_noise():
    values = 3 * np.sin(2 * np.pi * np.arange(400) / 30) + RANDOM(0).normal(size=400)
    assert encoding_for(read(values), 5, None).seasons == (30,)


def test_the_calendar_gives_the_seasons_and_the_horizon():
    hours = encoding_for(read(long_table(RANDOM(0).random((1, 700)), freq="h")), None, None)
    assert (hours.seasons, hours.horizon, hours.lags % 168) == ((24, 168), 24, 0)
    assert encoding_for(read(months()), None, 20).seasons == ()  # two must fit into the lags


def test_the_calendar_has_the_effects_that_series_share_and_no_others():
    days, random = pd.date_range("2021-01-01", periods=1200), RANDOM(0)
    christmas = (days.month == 12) & (days.day == 25)
    effect = WEEK[days.day_of_week] + 0.2 * (days.day == 1) - 0.6 * christmas
    effect += 0.2 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365.25)
    noise = random.normal(0, 0.05, (8, len(days)))
    panel = read(long_table(100 * np.exp(effect + noise), days[0], "D"))
    times = panel.times(np.arange(-1199, 1))[0]
    found = effect_at(encoding_for(panel, 7, None).cycles, times, lambda it, at: it[at.astype(int)])
    assert np.std(found - effect) < 0.025 < 0.15 < np.std(effect)
    assert (found - effect)[christmas].mean() == pytest.approx((found - effect).mean(), abs=0.1)
    assert not encoding_for(read(long_table(100 * np.exp(noise), days[0], "D")), 7, None).cycles


def test_training_reads_its_windows_in_place_and_they_are_those_of_a_forecast():
    past, _ = last_steps(shops()[0], 7)
    panel = read(past, known=["promotion", "feast"])
    encoding = encoding_for(panel, 7, None)
    panel = panel.with_variables(encoding.variables)
    rows, latest = Windows.of(encoding, panel, np.empty((0, 0)))
    assert rows.raw.strides[0] == 4 * encoding.channels < 4 * rows.shape[1] / 100
    trained, asked = (
        each.reshape(len(panel), -1, encoding.channels)
        for each in (rows.raw[latest - 9], encoding.latest(panel.moved(-9))[0])
    )
    np.testing.assert_array_equal(trained[..., 1:], asked[..., 1:])
    assert (asked[:, -7:, 0] == np.float32(ABSENT)).all() and (trained[:, -7:, 0] <= 1).all()
    ratios = trained[:, :-7, 0] / asked[:, :-7, 0]  # only the unit differs
    np.testing.assert_allclose(ratios, ratios[:, :1] + 0 * ratios, rtol=1e-6)
