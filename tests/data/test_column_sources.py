"""How a column is written, and how training's column settles a later one."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_contents import contents

import brisknet
from brisknet import BrisknetError
from brisknet.data import dates, targets
from brisknet.data.column_source import Source
from brisknet.data.frames import table_from
from brisknet.data.large_tables import PiecedTable
from brisknet.data.readers import Dialect, read_table
from brisknet.data.table import Column, Table

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(cells, name="x", sep="\t", beside="w"):
    cells = cells.split("|") if isinstance(cells, str) else cells
    beside = [beside] * len(cells) if isinstance(beside, str) else beside
    pd.DataFrame({name: cells, "other": beside}).to_csv("a.csv", sep=sep, index=False)
    return Path("a.csv")


def column(cells, name="x", sep="\t", beside="w", as_text=(), **dialect):
    return read_table(write(cells, name, sep, beside), as_text, Dialect(**dialect))[name]


def later(source, cells, **options):
    as_text = [source.name] * source.needs_spelling
    return source.numbers(column(cells, source.name, as_text=as_text, **options)).tolist()


def days(seconds):
    return [str(np.datetime64(int(each), "s"))[:10] for each in seconds]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("$125,410|$80,972", [125_410, 80_972]),
        ("$3.459|-$1.5|$(2)|USD 7", [3.459, -1.5, -2, 7]),
        ("1.234,56 €|12 €|3,50- €", [1234.56, 12, -3.5]),
        ("€1.5M|€565K|€0", [1_500_000, 565_000, 0]),
        ("950|1.2K|3M", [950, 1200, 3_000_000]),
        ("8.2%|-0.5 %|(3%)|0", [0.082, -0.005, -0.03, 0]),
        ("8,2%|12|10%", [0.082, 0.12, 0.1]),
        ("8|12|10%", [8, 12, 10]),
        ("$   1,200.00|$ -|$ (5.00)", [1200, 0, -5]),
        ("4,651.63|1,234", [4651.63, 1234]),
        ("1,5|1,234", [1.5, 1.234]),
        ("1,234,567|1,234", [1_234_567, 1234]),
        ("1.234.567|1.000", [1_234_567, 1000]),
        ("850|1,234", [850, 1234]),
        ("850|1.230", [850, 1230]),
        ("2|1.125|3.375", [2, 1.125, 3.375]),
        ("1'234.5|12,34,567|1 234", [1234.5, 1_234_567, 1234]),
        ("(1,200.50)|5-|\u22127", [-1200.5, -5, -7]),
        ("1,5E+03|2", [1500, 2]),
        ("12.5 kg|7kg|3 kg|NA", [12.5, 7, 3, np.nan]),
        ("1 year|2 years|30 years", [1, 2, 30]),
        ("1,200.50 CR|7.25 DR|3.00", [1200.5, -7.25, 3]),
        ("59:30|1:02:03", [3570, 3723]),
        ("08:30|08:30:15", [30_600, 30_615]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    for given in (column(cells), table_from(pd.DataFrame({"x": cells.split("|")}), "X")["x"]):
        assert given.holds_numbers()
        np.testing.assert_array_equal(given.numbers(), numbers)


@pytest.mark.parametrize("mark", ["0", "-999", "100"])
def test_one_whole_number_does_not_make_thousands_of_three_decimals(mark):
    cells = [mark, *(f"{each / 4:.3f}" for each in range(5, 40))]
    assert column(cells, sep=",").numbers().tolist() == list(map(float, cells))


@pytest.mark.parametrize("mark", ["-", "None", "n.a.", "..", "\u2014", "(null)"])
def test_a_placeholder_is_a_gap_among_measurements_and_a_category_among_levels(mark):
    sizes = column([mark] * 30 + [str(each / 2) for each in range(20)])
    assert sizes.holds_numbers()
    np.testing.assert_array_equal(sizes.numbers(), [np.nan] * 30 + list(np.arange(20) / 2))
    assert targets.to_learn(sizes, False).gaps().sum() == 30
    born = column([mark, mark, "1970-01-02"])
    assert dates.holds_dates(born)
    np.testing.assert_array_equal(dates.seconds(born), [np.nan, np.nan, 86_400])
    levels = column([mark, "1", "2"] * 9)
    assert (levels.holds_numbers(), levels.words[0]) == (False, [mark, "1", "2"])


def test_only_what_nothing_settles_asks_for_an_option():
    with pytest.raises(BrisknetError, match=r"row 1: '1,234' may be 1234 or 1\.234.*--decimal"):
        column("1,234|12,345").numbers()
    with pytest.raises(BrisknetError, match=r"'1\.234' may be 1\.234 or 1234"):
        column("1.234|12.345", sep=";").numbers()
    assert column("1,234|12,345", decimal=".").numbers().tolist() == [1234, 12345]
    assert column("1,234|12,345", beside="0.5").numbers().tolist() == [1234, 12345]
    assert column("1,234|12,345", beside="0,5").numbers().tolist() == [1.234, 12.345]
    assert column("1.234|12.000", beside="0,5").numbers().tolist() == [1234, 12000]


@pytest.mark.parametrize(
    ("cells", "beside", "first", "last"),
    [
        (["1,234"] * 3000, ["1"] * 2500 + ["0.5"] * 500, 1234, 1234),
        (["1,234"] * 2999 + ["1,5"], "w", 1.234, 1.5),
        (["850"] * 2500 + ["1.200"] * 500, "w", 850, 1200),
        (["1.200"] * 2500 + ["850"] * 500, "w", 1200, 850),
        (["01/02/1970"] * 2500 + ["13/02/1970"] * 500, "w", 31 * 86400, 43 * 86400),
    ],
    ids=range(5),
)
def test_the_far_end_of_a_file_settles_its_first_piece(monkeypatch, cells, beside, first, last):
    held = contents(read_table(write(cells, beside=beside)))["x"]
    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.01")
    pieces = [
        contents(it)["x"] for it in PiecedTable.if_large(Path("a.csv"), (), Dialect()).pieces()
    ]
    assert len(pieces) > 2
    assert (held[0], held[-1]) == (pieces[0][0], pieces[-1][-1]) == (first, last)


def test_codes_that_mix_digits_and_letters_are_no_measurements():
    digits = [str(each) for each in RANDOM.integers(10_000, 999_999, 200)]
    assert not column([*digits, *(f"PC {each}" for each in digits[:60]), "LINE"]).holds_numbers()
    assert not column([*digits, *(f"C{each}" for each in digits[:5])]).holds_numbers()
    assert not column([*digits, "A/5 21171"], "Ticket").holds_numbers()
    assert not column(["4", "6", "8"] * 60 + ["rotary"] * 2).holds_numbers()
    assert not column([*digits, "12a", "7b"], "house_number").holds_numbers()
    assert not column([f"{it} min" for it in digits] + ["2 seasons"] * 60).holds_numbers()
    assert not column([*(f"1.{it}" for it in range(40)), "1.2.1"], "version").holds_numbers()
    for strays in (
        ["unknown"] * 9,
        ["1O5"],
        ["3 days"],
        [f"about {it}" for it in range(9)],
        ["5 lb", "7 lb"],
    ):
        given = column([*digits, *strays])
        assert given.holds_numbers()
        with pytest.raises(BrisknetError, match=f"row 201: '{strays[0]}' is not a number"):
            given.numbers()


def test_training_settles_a_later_column_of_thousands():
    points = Source.of(column("12.973|1.500|180.000", thousands="."))
    assert later(points, "12.973|2.000") == later(points, "12,973|2,000") == [12_973, 2000]
    assert later(points, "12973.5|2000") == later(points, "12,973.5|2,000") == [12_973.5, 2000]
    assert later(Source.of(column("0|90000")), "12,973") == [12_973]
    fractions = Source.of(column("0,5|17,25"))
    assert later(fractions, "12,973") == later(fractions, "12.973") == [12.973]


def test_training_settles_percentages():
    signed, plain, shares = (Source.of(column(it)) for it in ("0%|40%", "0|40.5", "0|0.4"))
    for cells in ("8.2%|25%", "8.2|25", "0.082|0.25"):
        assert later(signed, cells) == pytest.approx([0.082, 0.25])
    assert later(signed, "0.45") == [0.45]
    assert later(plain, "8.2%") == pytest.approx([8.2])
    assert later(shares, "8.2%") == [0.082]


def test_training_settles_minutes():
    assert later(Source.of(column("45:00|1:10:00")), "50:10") == [3010]
    assert later(Source.of(column("06:00|23:00")), "00:10") == [600]


def test_a_later_column_in_another_unit_is_refused():
    source = Source.of(column("1 kg|2 kg|30 kg"))
    assert later(source, "5 kg") == later(source, "5") == [5]
    with pytest.raises(BrisknetError, match=r"'5 lb' is not a number like training's.*'kg'"):
        later(source, "5 lb")


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("date", "20240131|20240201", ["2024-01-31", "2024-02-01"]),
        ("OrderDate", "31012024|01022024", ["2024-01-31", "2024-02-01"]),
        ("month", "202401|202402", ["2024-01-01", "2024-02-01"]),
        ("timestamp", "20240131235900", ["2024-01-31"]),
        ("sale_date", "45322|45323.5", ["2024-01-31", "2024-02-01"]),
        ("x", "Dec-99|Jan-00", ["1999-12-01", "2000-01-01"]),
        ("born", "1/31/40|1/31/99|1/31/15", ["1940-01-31", "1999-01-31", "2015-01-31"]),
        ("x", "1/31/60|1/31/75", ["1960-01-31", "1975-01-31"]),
        ("x", "1/31/24|1/31/39", ["2024-01-31", "2039-01-31"]),
        ("x", "31JAN2024|01FEB2024:10:30:00", ["2024-01-31", "2024-02-01"]),
        ("x", "31-JAN-24 11.30.45.000000 PM", ["2024-01-31"]),
        ("price_at_date", "45322|45323", None),
        ("price", "45322|45323", None),
        ("price", "20240131|20240201", None),
        ("sales_to_date", "45322|45323", None),
        ("month", "1|12", None),
        ("x", "Jan-01|Jan-02|Jan-03|Jan-04", None),
    ],
)
def test_compact_dates_and_short_years(name, cells, expected):
    given = column(cells, name)
    assert (days(dates.seconds(given)) if dates.holds_dates(given) else None) == expected


def test_many_valid_compact_dates_need_no_name():
    numbers = pd.date_range("2024-01-20", periods=30).strftime("%Y%m%d").astype(int).to_numpy()
    assert dates.holds_dates(Column("t", "x", numbers))
    assert not dates.holds_dates(Column("t", "x", numbers[0] + np.arange(30)))


@pytest.mark.parametrize("form", ["%y%m%d", "%d%m%y", "%m%d%y"])
def test_dates_of_six_digits_are_not_taken_for_numbers(form):
    cells = list(pd.date_range("2023-12-20", periods=30).strftime(form))
    with pytest.raises(BrisknetError, match="may have the year first or last"):
        dates.refuse_six_digits(column(cells, "date"))
    dates.refuse_six_digits(column(cells, "price"))


def test_training_settles_later_dates():
    source = Source.of(column("01/31/1890|12/31/1950"), "date")
    assert days(later(source, "02/03/95|02/03/10")) == ["1895-02-03", "1910-02-03"]
    assert days(later(source, "19400203")) == days(later(source, "14644")) == ["1940-02-03"]
    with pytest.raises(BrisknetError, match="'1940' is not a date"):
        later(source, "1940")
    assert days(later(Source("x", "date", date_order="mdy"), "02/03/40")) == ["2040-02-03"]


def test_na_is_a_value_among_codes_and_stays_one():
    assert "NA" in (regions := column("EU|NA|APAC")).words[0]
    assert "NA" in column("Europe|NA|Asia", "region").words[0]
    for cells in ("yes|NA|no", "YES|NA|NO", "M|NA|F", "1|NA|2"):
        assert column(cells).gaps().tolist() == [False, True, False]
    assert Source.of(regions, "categorical").as_learnt(column("NA", as_text="x")).words[0] == ["NA"]
    assert Source.of(column("EU|US"), "categorical").as_learnt(regions).gaps().sum() == 1


@pytest.mark.parametrize("name", ["Order Date", "OrderDate", "order-date", "ORDER.DATE "])
def test_a_name_in_other_words(name):
    cells = dict.fromkeys([name, "x_1_1", "x_11", "price %"], np.zeros(1))
    table = Table("t", cells)
    assert (table["order_date"].name, table["X 1_1"].name) == (name, "x_1_1")
    assert not table.has("price")


BELL = RANDOM.binomial(40, 0.3, 800)
NUMBERED = RANDOM.integers(40, size=800)


@pytest.mark.parametrize(
    ("name", "values", "are_classes"),
    [
        ("age", NUMBERED % 25, False),
        ("num_visits", NUMBERED % 6, False),
        ("y", BELL, False),
        ("y", NUMBERED, False),
        ("label", BELL + 60 * (NUMBERED % 2), False),
        ("class_size", NUMBERED % 20, False),
        ("group_score", BELL + 60, False),
        ("kg_per_family", NUMBERED, False),
        ("age_at_death", NUMBERED % 9 + 60, False),
        ("price_usd", NUMBERED % 25, False),
        ("sales_channel", NUMBERED % 3, True),
        ("income", NUMBERED % 3 + 1, True),
        ("delivery", np.array(["1 day", "2 days", "5 days"], object)[NUMBERED % 3], True),
        ("class_no", NUMBERED, True),
        ("class", NUMBERED, True),
        ("label", NUMBERED, True),
        ("target", np.arange(800) % 40, True),
        ("age_group", NUMBERED % 5, True),
        ("y", NUMBERED % 26, True),
        ("quality", BELL // 3, True),
        ("sold", NUMBERED % 2, True),
    ],
    ids=range(21),
)
def test_whole_numbers_as_classes_or_a_quantity(name, values, are_classes):
    assert targets.holds_classes(Column("t", name, values)) == are_classes


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("001|002|010", ""),
        ("1.1|1.10|1.2", ""),
        ("1.10|1.20|2.10", "--task classification"),
        ("APAC|EU|NA", ""),
        ("Europe|NA|None", "--categorical y"),
        ("false|true", ""),
        ("01/02/2024|13/02/2024", ""),
    ],
)
def test_labels_come_back_as_given(cli, labels, options):
    labels = labels.split("|")
    numbers = np.arange(90) % len(labels)
    pd.DataFrame({"x": numbers, "y": np.array(labels)[numbers]}).to_csv("a.csv", index=False)
    cli(f"train a.csv --target y --model mlp --learning-rate 0.05 --epochs 60 --seed 0 {options}")
    assert cli("predict a.model a.csv").out.split()[1 : len(labels) + 1] == labels
    assert '"rows": 90' in cli("evaluate a.model a.csv --json").out


def test_times_with_a_zone_are_labels_in_utc():
    times = pd.to_datetime(["2024-01-01", "2024-06-01"] * 20).tz_localize("Europe/Paris")
    frame = pd.DataFrame({"x": [0, 1] * 20, "y": times})
    model = brisknet.train(frame, "y", model="mlp", learning_rate=0.05, epochs=60, seed=0)
    assert model.predict(frame[:1]) == np.datetime64("2023-12-31T23:00")
    assert model.score(frame, frame.y) == 1


def test_a_frames_dates_stay_dates_as_labels():
    given = [date(2024, 1, 31), date(2024, 2, 1)]
    classes = targets.classes_among(table_from(pd.DataFrame({"y": given}), "data")["y"])
    assert (
        classes.tolist() == targets.labels(column("31.1.2024|1.2.2024"), classes).tolist() == given
    )


def test_a_later_file_is_predicted_and_scored_as_training_was_read(cli):
    km = RANDOM.integers(1000, 200_000, 100)
    table = pd.DataFrame({"km": km, "zone": ["EU", "NA"] * 50, "price": 30_000 - km // 10})
    table.to_csv("plain.csv", index=False)
    table[["km", "price"]] = table[["km", "price"]].map(lambda it: f"{it:,}".replace(",", "."))
    table.to_csv("a.csv", index=False)
    cli("train a.csv --target price --thousands . --model mlp --epochs 3 --seed 0")
    assert cli("evaluate a.model a.csv").out == cli("evaluate a.model plain.csv").out
    Path("b.csv").write_text(f"Zone,KM\nNA,{table.km[1]}\n,\nNA,{table.km[3]}\n")
    predicted, expected = (cli(f"predict a.model {it}.csv").out.split() for it in ("b", "plain"))
    assert len(predicted) == 4
    assert np.array(predicted[1::2], float) == pytest.approx(np.array(expected[2:5:2], float))
