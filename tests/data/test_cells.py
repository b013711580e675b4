"""What cells mean, whichever container they come in."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_contents import contents

from brisknet import BrisknetError
from brisknet.data import dates
from brisknet.data.frames import table_from
from brisknet.data.readers import Dialect, read_table
from brisknet.data.table import Column

CELLS = {
    "count": [3, None, 4],
    "size": [0.1, 2.0, None],
    "word": [None, "a", "b"],
    "flag": [True, None, False],
    "day": [date(1970, 1, 2), None, date(1970, 1, 14)],
}
POLARS, PANDAS = pl.DataFrame(CELLS), pd.DataFrame(CELLS)


def column(*cells, **dialect):
    return Column("t", "x", np.fromiter(cells, object), dialect=Dialect(**dialect))


def saved(name, write):
    def read(folder):
        write(folder / name)
        return read_table(folder / name, as_text=["count"])

    return read


CONTAINERS = {
    "pandas": PANDAS,
    "nullable": PANDAS.convert_dtypes().assign(day=pd.to_datetime(PANDAS["day"])),
    "category": PANDAS.astype("category"),
    "objects": PANDAS.convert_dtypes().astype(object),
    "array": PANDAS.convert_dtypes().to_numpy(),
    "polars": POLARS,
    "polars types": POLARS.cast({"word": pl.Categorical, "size": pl.Decimal(9, 2), "count": float}),
    "pandas csv": saved("a.csv", lambda path: PANDAS.to_csv(path, index=False)),
    "polars csv": saved("a.csv", POLARS.write_csv),
    "parquet": saved("a[1].PARQUET", POLARS.write_parquet),
    "xlsx": saved("a.xlsx", POLARS.write_excel),
}


@pytest.mark.parametrize("given", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_table(given, tmp_path):
    table = given(tmp_path) if callable(given) else table_from(given, "X")
    assert list(contents(table, as_words=True).values()) == [
        ["3", None, "4"],
        ["0.1", "2", None],
        [None, "a", "b"],
        ["True", None, "False"],
        ["1970-01-02", None, "1970-01-14"],
    ]
    count, size, _, flag, day = columns = table.columns.values()
    assert [each.holds_booleans() for each in columns] == [0, 0, 0, 1, 0]
    assert [dates.holds_dates(each) for each in columns] == [0, 0, 0, 0, 1]
    np.testing.assert_array_equal(
        [count.numbers(), size.numbers(), flag.numbers(), dates.seconds(day) / 86400],
        [[3, np.nan, 4], [0.1, 2, np.nan], [1, np.nan, 0], [1, np.nan, 13]],
    )


def test_zones_durations_and_times_of_day(tmp_path):
    frame = pl.DataFrame(
        {
            "at": [datetime(1970, 1, 1, 10, tzinfo=ZoneInfo("Asia/Tokyo")), None],
            "for": [timedelta(days=1, seconds=1.5), None],
            "clock": [time(1, 2), None],
        }
    )
    frame.write_parquet(tmp_path / "a.parquet")
    other = pd.DataFrame(frame.to_dict(as_series=False))
    other.to_csv(tmp_path / "a.csv", index=False, na_rep="NA")
    tables = [table_from(each, "X") for each in (frame, other, other.astype(object))]
    for table in (*tables, read_table(tmp_path / "a.parquet"), read_table(tmp_path / "a.csv")):
        assert contents(table) == {
            "at": [3600, None],
            "for": [86401.5, None],
            "clock": [3720, None],
        }


def test_one_value_has_one_word():
    words, codes = column(3, 3.0, "3", " 3.00", Decimal("3.0"), pd.NA, pd.NaT, np.nan, "03").words
    assert (words, codes.tolist()) == (["3", None, "03"], [0, 0, 0, 0, 0, 1, 1, 1, 2])
    long_codes = pd.DataFrame({"x": pd.array([2**53 + 1, None], "Int64")})
    assert table_from(long_codes, "X")["x"].words[0] == ["9007199254740993", None]


def test_declared_categories():
    frames = (
        pd.DataFrame({"a": pd.Categorical([1, 2]), "b": [1, 2]}),
        pl.DataFrame({"a": pl.Series(["1", "2"], dtype=pl.Enum(["1", "2"])), "b": ["1", "2"]}),
    )
    for table in (table_from(frame, "X") for frame in frames):
        assert (table["a"].declared_categorical, table["b"].declared_categorical) == (True, False)


def test_true_and_false_are_not_called_numbers():
    assert not column("TRUE", "false").holds_numbers()
    assert not column("true", "maybe").holds_booleans()


def test_infinity():
    with pytest.raises(BrisknetError, match="data row 2: the value is infinite"):
        column(1, "-inf").numbers()
    assert column(1, "-inf").numbers(allow_infinite=True).tolist() == [1, -np.inf]


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"x": [[1], [2]]}),
        pl.DataFrame({"x": [{"a": 1}]}),
        pd.DataFrame({"x": [np.zeros(2), np.zeros(2)]}),
        pd.DataFrame({"x": [1j]}),
    ],
)
def test_a_cell_that_is_not_one_value_is_refused_when_it_is_used(frame):
    table = table_from(frame, "X")
    with pytest.raises(BrisknetError, match="'x', data row 1: a cell must be text, a real number"):
        table["x"].holds_numbers()


def test_a_repeated_name_is_refused():
    with pytest.raises(BrisknetError, match="X names 'a' twice"):
        table_from(pd.DataFrame([[1, 2]], columns=["a", "a"]), "X")


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2024-01-15", "2024-01-15"),
        ("2024/1/15 7:05", "2024-01-15T07:05"),
        ("2024-01-15T10:00:00.5+01:00", "2024-01-15T09:00:00.5"),
        ("2024-01-15 10:00:00 -0530", "2024-01-15T15:30"),
        ("2024-01-15T10:00:00.123456789Z", "2024-01-15T10:00:00.123456789"),
        ("20240115T100000Z", "2024-01-15T10:00"),
        ("15/01/2024", "2024-01-15"),
        ("1/15/24 12:05 AM", "2024-01-15T00:05"),
        ("1/15/99 1:05:09 pm", "1999-01-15T13:05:09"),
        ("15.1.2024, 23:59", "2024-01-15T23:59"),
        ("5 Jan 2024", "2024-01-05"),
        ("Jan 5, 2024", "2024-01-05"),
        ("05-Jan-24", "2024-01-05"),
        ("Monday, August 5th, 2024", "2024-08-05"),
        ("Sat, 05 Oct 2024 10:00:00 GMT", "2024-10-05T10:00"),
        ("March 1950", "1950-03-01"),
        ("2024 Aug 1st 10:00", "2024-08-01T10:00"),
        ("Sept. 5, 98 at 12:30 PM GMT+0200", "1998-09-05T10:30"),
        ("2024-01-15 10:00 PST", "2024-01-15T18:00"),
        ("2024-07-15 10:00:00 CEST", "2024-07-15T08:00"),
        ("2024-07-15 10:00 Europe/Paris", "2024-07-15T08:00"),
        ("2024-01-15T10:00+01:00[Europe/Paris]", "2024-01-15T09:00"),
        ("Wed Jan 31 10:00:00 EST 2024", "2024-01-31T15:00"),
        ("31/Jan/2024:10:00:00 +0000", "2024-01-31T10:00"),
        ("1/15/2024 3:00 p.m.", "2024-01-15T15:00"),
        ("20240131 10:00", "2024-01-31T10:00"),
        ("2024年1月31日", "2024-01-31"),
        ("Jan-24", "2024-01-01"),
        ("2024-03", "2024-03-01"),
        ("03/2024", "2024-03-01"),
        ("2024Q2", "2024-04-01"),
        ("2024-W05", "2024-01-29"),
    ],
)
def test_spellings_of_dates(text, moment):
    given = column(text, "NA")
    assert dates.holds_dates(given)
    assert not given.holds_numbers()
    expected = (np.datetime64(moment) - np.datetime64("1970-01-01")) / np.timedelta64(1, "s")
    np.testing.assert_allclose(dates.seconds(given), [expected, np.nan], rtol=0, atol=1e-5)


def test_a_column_may_mix_spellings_and_a_zone_holds_only_for_its_own_cell():
    given = column("2 Jan 1970 10:00 +0100", "2 Jan 1970 9:00", "1970-01-02T09:00", "19700102")
    assert (dates.seconds(given) / 3600).tolist() == [33, 33, 33, 24]


@pytest.mark.parametrize(
    "text",
    ["1.2.10", "May", "Mark 12", "Marketing 2024", "10-20", "2024", "10.12.13.14", "2010-11", None],
)
def test_what_is_no_date(text):
    assert not dates.holds_dates(column(text))


def test_the_order_of_day_and_month():
    def first_day(*cells, learnt=None, **dialect):
        return dates.seconds(column(*cells, **dialect), learnt)[0] / 86400

    assert dates.order_in(column("1970-01-02")) is None
    assert dates.order_in(column("01/02/1970", "13/02/1970")) == "dmy"
    assert first_day("01/02/1970", "01/13/1970", learnt="dmy") == 1
    assert first_day("01/02/1970", learnt="dmy", date_order="mdy") == 1
    assert first_day("01/02/1970", learnt="dmy") == 31
    assert first_day("1970-01-02", learnt="dmy") == 1
    with pytest.raises(BrisknetError, match=r"row 2: '01/02/1970' may .* --date-order dmy"):
        first_day("01/01/1970", "01/02/1970")
    with pytest.raises(BrisknetError, match="row 2: '01/13/1970' and the earlier '13/01/1970'"):
        first_day("13/01/1970", "01/13/1970")


@pytest.mark.parametrize("stray", ["soon", "2024-02-30", "2024-01-05 10:00 XYZ", "Jan 24", "inf"])
def test_a_stray_cell_among_dates_is_named(stray):
    given = column("2024-01-05", "2024-01-06", stray)
    assert dates.holds_dates(given)
    with pytest.raises(BrisknetError, match=f"data row 3: '{stray}' is not a date"):
        dates.seconds(given)
