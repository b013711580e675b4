"""Time in a table: its columns, order, step, gaps, repeats and keys."""

import numpy as np
import pandas as pd
import pytest

from brisknet import BrisknetError, MLPClassifier, Windows
from brisknet.data.frames import table_from
from brisknet.data.timing.finding import timeline_for, timeline_of

N = 120
COUNT = np.arange(N)
DAYS = pd.date_range("2023-11-20", periods=N)
HOURS = pd.date_range("2023-12-29", periods=N, freq="h")
MONTHS = pd.date_range("1995-03-01", periods=N, freq="MS")
QUARTERS = pd.period_range("1990Q2", periods=N, freq="Q")
WEEKS = pd.date_range("2019-12-02", periods=N, freq="7D")
UNIX = (DAYS - pd.Timestamp(0)) // pd.Timedelta(seconds=1)
SHUFFLED = np.random.default_rng(0).permutation(N)


def digits(times, layout):
    return times.strftime(layout).astype(int)


def calendar(frame, group=(), time=()):
    table = table_from(frame, "X")
    return timeline_of(table, group, time, ["y"]).on_calendar(table["y"].numbers()[:, None])


def frame_of(columns):
    frame = pd.DataFrame({name: np.asarray(each) for name, each in columns.items()})
    return frame.assign(y=np.arange(len(frame), dtype=float))


CLOCKS = {
    "1 day": [
        {"when": DAYS},
        {"trade_date": digits(DAYS, "%Y%m%d")},
        {"d": digits(DAYS, "%Y%m%d")},
        {"date": digits(DAYS, "%y%m%d")},
        {"date": digits(DAYS, "%d%m%Y")},
        {"created": UNIX},
        {"ts": UNIX * 1000},
        {"timestamp": UNIX * 10**9},
        {"date": COUNT + 45250},
        {"day": COUNT + 1},
        {"Day": [f"Day {each}" for each in COUNT]},
        {"day": DAYS.day, "month": DAYS.month, "year": DAYS.year},
        {"Year": DAYS.year, "DayOfYear": DAYS.day_of_year},
        {"month": DAYS.strftime("%Y-%m"), "day": DAYS.day},
        {"exported": ["2024-06-01"] * N, "date": DAYS, "weekday": DAYS.day_of_week},
        {"lead_time": COUNT * 7 % 11, "date": DAYS},
    ],
    "1 hour": [
        {"date": HOURS.strftime("%Y-%m-%d"), "time": HOURS.strftime("%H:%M")},
        {"Time": HOURS.strftime("%H.%M.%S"), "Date": HOURS.strftime("%d/%m/%Y")},
        {"day": HOURS.strftime("%m/%d/%Y"), "at": HOURS.strftime("%I:%M %p")},
        {"date": HOURS.normalize(), "clock": HOURS.time},
        {"date": HOURS.normalize(), "time": HOURS - HOURS.normalize()},
        {"date": digits(HOURS, "%Y%m%d"), "time": digits(HOURS, "%H%M")},
        {"dteday": HOURS.date, "mnth": HOURS.month, "hr": HOURS.hour + 1},
        {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
        {"stamp": digits(HOURS, "%Y%m%d%H")},
    ],
    "1 week": [
        {"w": WEEKS.strftime("%G-W%V")},
        {"week": digits(WEEKS, "%G%V")},
        {"week": WEEKS.strftime("%G-%V")},
        {"week": WEEKS},
        {"year": digits(WEEKS, "%G"), "week": digits(WEEKS, "%V")},
    ],
    "1 month": [
        *({"Month": MONTHS.strftime(each)} for each in ("%Y-%m", "%m/%Y", "%YM%m", "%b-%y")),
        {"Month": MONTHS.strftime("%B %Y")},
        {"date": MONTHS.strftime("%d/%m/%Y")},
        {"date": MONTHS + pd.offsets.MonthEnd()},
        {"date": MONTHS + pd.offsets.BMonthEnd()},
        {"period": digits(MONTHS, "%Y%m")},
        {"year": MONTHS.year, "month": MONTHS.month},
        {"order_year": MONTHS.year, "order_month": MONTHS.strftime("%B")},
        {"time": (MONTHS.year + (MONTHS.month - 1) / 12).values.round(3)},
    ],
    "3 months": [
        *({"q": QUARTERS.strftime(each)} for each in ("%YQ%q", "%Y-Q%q", "Q%q %Y", "%qQ%y")),
        {"year": QUARTERS.year, "quarter": QUARTERS.quarter},
        {"year": QUARTERS.year, "qtr": QUARTERS.strftime("Q%q")},
    ],
    "1 year": [
        {"year": COUNT + 1900},
        {"vintage": COUNT + 1900},
        {"season": [f"{each}/{(each + 1) % 100:02}" for each in COUNT + 1900]},
    ],
    "20": [{"t": COUNT * 20}, {"elapsed_ms": COUNT * 20}],
}


@pytest.mark.parametrize(
    ("step", "columns"),
    [
        pytest.param(step, each, id=" ".join(f"{name}={it[0]}" for name, it in each.items()))
        for step, forms in CLOCKS.items()
        for each in forms
    ],
)
def test_rows_are_ordered_and_placed_by_their_time(step, columns):
    frame = frame_of(columns).drop([50, 51])
    for rows in frame, frame[::-1], frame.sample(frac=1, random_state=0):
        found = calendar(rows)
        assert found.values.ravel().tolist() == frame.y.tolist()
        assert (found.strides.cumsum() - 1).tolist() == frame.y.tolist()
        assert str(found.timing.step) == step


@pytest.mark.parametrize(
    "columns",
    [
        {"month": [10, 11, 12, 1, 2, 3]},
        {"month": MONTHS.strftime("%b")},
        {"day": DAYS.day},
        {"day": DAYS.strftime("%A")},
        {"time": HOURS.strftime("%H:%M")},
        {"year": MONTHS.year + (MONTHS.month >= 7), "month": MONTHS.month},
    ],
    ids=["months", "names", "days", "weekdays", "times of day", "a fiscal year"],
)
def test_a_clock_that_comes_round_tells_which_way_the_rows_run(columns):
    for rows in (frame := frame_of(columns)), frame[::-1]:
        found = calendar(rows)
        assert found.values.ravel().tolist() == frame.y.tolist()
        assert found.strides.max() == 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"n": COUNT[::-1]}, "'n' counts them in another order. If it is the time, give time='n'"),
        ({"n": SHUFFLED}, "time='n'"),
        ({"Monat": [f"Zeitraum {each}/b" for each in COUNT[::-1]]}, "'Monat' looks like a time"),
        ({"when": [f"{each % 12}. Mond {1990 + each // 12}" for each in COUNT]}, "looks like a"),
        ({"year": MONTHS.year[::-1]}, "the time occurs twice"),
        ({"date": DAYS[np.sort(SHUFFLED**2 % 37)]}, "Combine them into one row for each time"),
        (
            {
                "ordered": DAYS[0] + pd.to_timedelta(COUNT**2, "D"),
                "paid": DAYS[0] + pd.to_timedelta(SHUFFLED**2, "D"),
            },
            "'ordered' and 'paid' put the rows in different orders",
        ),
    ],
)
def test_a_doubtful_order_stops(columns, message):
    with pytest.raises(BrisknetError, match=message):
        calendar(frame_of(columns))


@pytest.mark.parametrize(
    "columns",
    [
        {"n": COUNT},
        {"T": (20 + 3 * np.sin(COUNT / 4)).round(1)},
        {"year": MONTHS.year},
        {"wait_time": np.random.default_rng(0).random(N)},
        {"min": SHUFFLED % 30, "day_rate": SHUFFLED % 9, "year": [2024] * N},
    ],
)
def test_without_a_clock_the_rows_stay_as_they_come(columns):
    assert calendar(frame_of(columns)).values.ravel().tolist() == COUNT.tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"n": COUNT},
        {"date": DAYS[COUNT // 3], "shift": COUNT % 3},
        {"A": MONTHS.year, "B": MONTHS.month},
    ],
)
def test_the_time_can_be_named(columns):
    found = calendar(frame_of(columns).iloc[SHUFFLED], time=list(columns))
    assert (found.values.ravel().tolist(), found.strides.max()) == (COUNT.tolist(), 1)


def opening_hours(*hours):
    times = pd.date_range("2024-01-01", periods=24 * 28, freq="h")
    return times[times.hour.isin(hours) & (times.day_of_week < 5)]


@pytest.mark.parametrize(
    ("times", "step", "seasons"),
    [
        (pd.date_range("2024-01-01", periods=N, freq="10s"), "10 seconds", (360, 8640)),
        (pd.date_range("2024-01-01", periods=N, freq="15min"), "15 minutes", (96, 672)),
        (HOURS + pd.to_timedelta(SHUFFLED, "s"), "1 hour", (24, 168)),
        (opening_hours(9, 10, 11, 14, 15), "1 hour on 5 days a week", (5, 25)),
        (DAYS, "1 day", (7, 365)),
        (pd.bdate_range("2024-01-01", periods=N), "1 day on 5 days a week", (5, 261)),
        (
            pd.bdate_range("2024-01-01", periods=N, tz="Europe/London"),
            "1 day on 5 days a week",
            (5, 261),
        ),
        (DAYS[DAYS.day_of_week < 6], "1 day on 6 days a week", (6, 313)),
        (DAYS[DAYS.day_of_week.isin([0, 2, 4])], "1 day on 3 days a week", (3, 157)),
        (WEEKS, "1 week", (52,)),
        (WEEKS[::4], "4 weeks", (13,)),
        (MONTHS, "1 month", (12,)),
        (MONTHS[::12], "1 year", ()),
    ],
)
def test_the_step_its_seasons_and_its_gaps(times, step, seasons):
    found = calendar(pd.DataFrame({"at": times, "y": 1.0}).drop(7))
    assert (str(found.timing.step), found.timing.step.seasons) == (step, seasons)
    assert found.strides.tolist() == [1] * 7 + [2] + [1] * (len(times) - 9)


def test_irregular_times_are_a_step_each():
    waits = np.random.default_rng(0).exponential(1000, N).cumsum().round()
    found = calendar(frame_of({"at": DAYS[0] + pd.to_timedelta(waits, "s")})[::-1])
    assert (found.timing.step, found.strides.max(), found.values[0, 0]) == (None, 1, 0)


@pytest.mark.parametrize(("times", "step"), [(HOURS, "1 hour"), (WEEKS, "1 week")])
def test_a_later_table_must_have_the_same_step(times, step):
    timing, table = (
        calendar(frame_of({"at": DAYS})).timing,
        table_from(frame_of({"at": times}), "X"),
    )
    with pytest.raises(
        BrisknetError, match=f"is {step}, and the model was trained on a step of 1 day"
    ):
        timeline_for(table, timing, ["y"]).on_calendar(np.zeros((N, 1)))


PANEL = frame_of({"day": DAYS[COUNT // 4], "shop": COUNT // 2 % 2, "item": ["a", "b"] * 60})


def test_several_keys_tell_series_apart():
    found = calendar(PANEL, ["shop", "item"])
    assert found.names == ["0/a", "0/b", "1/a", "1/b"]
    assert found.values.ravel().tolist() == COUNT.reshape(-1, 4).T.ravel().tolist()


@pytest.mark.parametrize(
    ("frame", "group", "message"),
    [
        (PANEL, [], r"'shop' and 'item' tell those rows apart.*group=\['shop', 'item'\]"),
        (PANEL, ["item"], r"'shop' tells those rows apart.*group=\['item', 'shop'\]"),
        (PANEL.assign(t=COUNT, price=SHUFFLED / 7, n=SHUFFLED), ["shop"], "'item' tells"),
        (frame_of({"year": 1980 + COUNT // 3, "area": list("nsw") * 40}), [], "group='area'"),
        (frame_of({"month": COUNT % 40, "area": np.repeat(list("nsw"), 40)}), [], "group='area'"),
    ],
)
def test_repeated_times_name_the_columns_that_tell_them_apart(frame, group, message):
    with pytest.raises(BrisknetError, match=message):
        calendar(frame, group)


@pytest.mark.parametrize("again", [10, N])
def test_rows_that_come_twice_count_once(again):
    frame = frame_of({"day": DAYS})
    found = calendar(pd.concat([frame, frame[:again]]).assign(row=range(N + again)))
    assert found.values.ravel().tolist() == COUNT.tolist()
    assert found.remarks == [f"left out {again} rows whose time and values came before"]


def test_the_hour_that_summer_time_repeats_is_a_gap():
    found = calendar(frame_of({"at": HOURS.insert(30, HOURS[30])}))
    assert np.flatnonzero(np.isnan(found.values)).tolist() == [30]
    assert len(found.values) == N


@pytest.mark.parametrize(("column", "what"), [("item", "group"), ("day", "time")])
def test_a_row_without_a_place_is_left_out(column, what):
    frame = PANEL[PANEL.shop == 0].reset_index(drop=True)
    frame.loc[4, column] = None
    found = calendar(frame, ["item"])
    assert (found.names, len(found.rows), found.strides[:4].tolist()) == (
        ["a", "b"],
        59,
        [1, 1, 2, 1],
    )
    assert found.remarks == [f"left out 1 row with no {what} in {column!r}, first at data row 5"]


def test_groups_that_are_written_only_once_stop():
    frame = frame_of({"day": DAYS[COUNT % 60], "shop": ["a", *[None] * 59, "b", *[None] * 59]})
    with pytest.raises(BrisknetError, match="row 2: the group is missing, as it is in most rows"):
        calendar(frame, ["shop"])


def recorded(frame):
    timeline = timeline_of(table_from(frame, "X"), taken=["y"])
    return frame.y.to_numpy()[timeline.as_recorded()[0][""]].tolist(), timeline.clock_columns()


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": COUNT * 20 + SHUFFLED % 3},
        {"sample": COUNT},
        {"at": HOURS, "seq": COUNT, "n": COUNT + 1000},
        {"time": HOURS[COUNT // 10]},
        {"t": COUNT % 40},
    ],
    ids=["jitter", "a counter", "three clocks", "coarse", "restarts"],
)
def test_a_recording_keeps_every_row_and_names_its_clocks(columns):
    frame = frame_of(columns | {"x": np.sin(COUNT), "sawtooth": COUNT % 30 / 7})
    for rows in frame, frame[::-1]:
        assert recorded(rows) == (COUNT.tolist(), list(columns))


@pytest.mark.filterwarnings("ignore:Maximum iterations")
def test_windows_of_data_frames_do_not_see_the_time():
    slow, fast = (
        pd.DataFrame({"timestamp": start + 20 * COUNT, "x": np.sin(COUNT * rate)})
        for start, rate in ((0, 0.2), (10_000, 1.5))
    )
    model = MLPClassifier(16, learning_rate_init=0.03, max_iter=40, random_state=0)
    model.fit(Windows([slow, fast]), ["slow", "fast"])
    assert model.predict([slow.assign(x=fast.x), fast.assign(x=slow.x)]).tolist() == [
        "fast",
        "slow",
    ]
    with pytest.raises(BrisknetError, match="sequence 1 of X is not in the order of 'timestamp'"):
        model.fit(Windows([slow, fast[::-1]]), ["slow", "fast"])


def test_recordings_that_are_interleaved_stop():
    with pytest.raises(BrisknetError, match="group='device'"):
        recorded(frame_of({"t": COUNT // 2, "device": ["a", "b"] * 60}))


MEASURED = np.random.default_rng(0).normal(40, 8, N)


@pytest.mark.parametrize(
    "columns",
    [
        {"time": MEASURED},
        {"elapsed": MEASURED.round(1)},
        {"step_count": (MEASURED * 200).round()},
        {"T": MEASURED.round()},
        {"hr": MEASURED.round() + 30},
    ],
)
def test_a_measurement_named_for_time_orders_nothing(columns):
    found = calendar(frame := frame_of(columns))
    assert found.rows.tolist() == COUNT.tolist()
    assert "does not run as a clock does" in found.remarks[0]
    assert recorded(frame) == (COUNT.tolist(), [])


@pytest.mark.parametrize("columns", [{"t": COUNT}, {"timestamp": COUNT**2}])
def test_a_shuffled_clock_is_no_measurement(columns):
    assert calendar(frame_of(columns).iloc[SHUFFLED]).values.ravel().tolist() == COUNT.tolist()


def test_an_unreadable_time_whose_numbers_rise_runs_forwards():
    months = [f"{each // 12 + 1}-{each % 12 + 1:02}" for each in range(36)]
    assert calendar(frame_of({"Month": months})).rows.tolist() == list(range(36))


def test_a_market_s_hours_have_no_gaps_over_summer_time():
    hours = pd.date_range("2023-01-02", "2023-05-31", freq="h", tz="America/New_York")
    hours = hours[(hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 16)]
    found = calendar(frame_of({"at": hours.astype(str)}))
    assert (set(found.strides), found.timing.step.seasons) == ({1}, (7, 35))


def test_a_short_table_may_run_through_the_end_of_summer_time():
    times = pd.date_range("2023-10-29", periods=40, freq="15min", tz="Europe/Berlin")
    values = calendar(frame_of({"at": times.tz_localize(None)})).values.ravel()
    np.testing.assert_array_equal(values, [*range(8), *[np.nan] * 4, *range(16, 40)])


@pytest.mark.parametrize("step", ["D", "B", "W", "MS"])
def test_six_digits_are_a_time_only_with_the_year_first(step):
    days = pd.date_range("2013-11-01", periods=N, freq=step)
    frame = frame_of({"date": days.strftime("%y%m%d").astype(int)})
    assert calendar(frame[::-1]).values.ravel().tolist() == COUNT.tolist()
    for form in ("%d%m%y", "%m%d%y"):
        with pytest.raises(BrisknetError, match="end in a year of two digits"):
            calendar(frame_of({"date": days.strftime(form).astype(int)}))
