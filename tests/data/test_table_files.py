"""Workbooks, ARFF, LIBSVM and NumPy's files."""

import gzip
import json
import subprocess
import sys
from datetime import date, time, timedelta
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest
import xlsxwriter
from scipy import sparse
from table_contents import contents

from brisknet import BrisknetError
from brisknet.data.frames import column_names, table_from
from brisknet.data.large_tables import PiecedTable
from brisknet.data.readers import Dialect, read_table


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, text=None, as_text=(), **dialect):
    if text is not None:
        Path(name).write_text(text, "utf-8")
    return read_table(Path(name), as_text, Dialect(**dialect))


def write_book(**sheets):
    with xlsxwriter.Workbook("a.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)


def test_a_workbook_with_a_cover_and_a_title():
    rows = [["x", "zip", "at"], [1e-12, "007", time(10, 30)], [], [1 / 3, 12, time(0, 1)]]
    write_book(Cover=[["Hello"]], Data=[[], ["Report"], [], *rows], Other=[["y"], [5]])
    assert contents(read("a.xlsx")) == contents(read("a.xlsx", skip_rows=3))
    table = read("a.xlsx", as_text=["zip"], skip_rows=3)
    assert table["x"].numbers().tolist() == [1e-12, 1 / 3]
    assert table["zip"].words[0] == ["007", "12"]
    assert table["at"].numbers().tolist() == [37800, 60]
    assert "the sheet 'Data', one of 3" in table.remarks[0]
    assert table.remarks[1] == "1 empty row was left out"
    for sheet in ("other", "3"):
        assert contents(read("a.xlsx", sheet=sheet)) == {"y": [5]}
    with pytest.raises(BrisknetError, match=r"no sheet 'x'.*'Cover', 'Data', 'Other'"):
        read("a.xlsx", sheet="x")


def test_a_notation_applies_only_to_a_workbooks_text_cells():
    write_book(Data=[["x", "day"], [1.234, date(1970, 1, 2)], ["1.234", None], ["2,5", None]])
    assert contents(read("a.xlsx", thousands=".")) == {
        "x": [1.234, 1234, 2.5],
        "day": [86400, None, None],
    }


def test_a_workbooks_text_cells_show_their_decimal_mark():
    write_book(Data=[["x", "y"], [1.234, "1.500"], ["2,5", "12.000"], [3, None]])
    assert contents(read("a.xlsx")) == {"x": [1.234, 2.5, 3], "y": [1500, 12000, None]}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_is_seconds_in_every_file(unit):
    waits = [timedelta(seconds=90), None, timedelta(days=5, seconds=1)]
    frame = polars.DataFrame({"n": [1, 2, 3], "wait": waits})
    if unit == "s":
        write_book(Data=[["n", "wait"], [1, "PT1M30S"], [2, None], [3, "120:00:01"]])
    else:
        frame.cast({"wait": polars.Duration(unit)}).write_parquet("a.parquet")
    table = read("a.xlsx" if unit == "s" else "a.parquet")
    assert contents(table) == {"n": [1, 2, 3], "wait": [90, None, 432_001]}


RECORDS = [
    {"size": 1.234, "zip": "007", "owner": {"age": 33}},
    {"size": None, "zip": "Total", "new": "yes"},
    {"size": 850, "owner": {"age": 4}, "zip": "x"},
]
FLAT = pandas.json_normalize(RECORDS)
JSON_FILES = {
    "a.jsonl": "\ufeff" + "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 3, "results": RECORDS}),
    **{f"{each}.json": FLAT.to_json(orient=each) for each in ("columns", "index", "split")},
}
OF_RECORDS = {
    "size": [1.234, None, 850],
    "zip": ["007", "Total", "x"],
    "owner.age": [33, None, 4],
    "new": [None, "yes", None],
}


@pytest.mark.parametrize("name", JSON_FILES)
def test_json(name, monkeypatch):
    assert contents(read(name, JSON_FILES[name])) == OF_RECORDS
    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.00001")
    assert contents(PiecedTable.if_large(Path(name), (), Dialect()).piece(slice(3))) == OF_RECORDS


def test_jsons_text_may_have_decimal_commas_and_its_numbers_have_none():
    table = read("a.jsonl", '{"x": 1.234, "y": "1.234", "z": "0,5"}')
    assert contents(table) == {"x": [1.234], "y": [1234], "z": [0.5]}


def test_records_and_lazy_frames_in_python():
    lazy = polars.LazyFrame(OF_RECORDS)
    for given in (RECORDS, lazy):
        assert contents(table_from(given, "X")) == OF_RECORDS
        assert column_names(given) == tuple(OF_RECORDS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"x": 1}\n{"x": \n', "line 2 cannot be read as JSON"),
        ('{"x": 1}\n[1]\n', "line 2: a row must be an object"),
        ('[{"x": 1}, 2]', "record 2: a row must be an object"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "no data rows"),
    ],
    ids=range(5),
)
def test_a_fault_in_json_is_named(text, message):
    with pytest.raises(BrisknetError, match=message):
        read("a.json", text)


def test_a_workbooks_durations_of_over_a_day():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": "[h]:mm:ss"})
        sheet.write_column(0, 0, ["wait", 0.25, 1, 70.5], style)
    assert contents(read("a.xlsx")) == {"wait": [21_600, 86_400, 70.5 * 86_400]}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with pytest.raises(BrisknetError, match=r'pip install "\.\[excel\]" in your clone'):
        read("a.xlsx", "")


ARFF = """% a comment
@RELATION r
@ATTRIBUTE\t'the size'\tINTEGER
@attribute day date "yyyy-MM-dd"
@attribute grade {1,2}
@attribute class {no,yes}
@data
1.5,1970-01-02,2,yes
?,?,?,no
{1 1970-01-03, 3 yes}
"""


def test_arff():
    table = read("a.ARFF", "\ufeff" + ARFF)
    assert contents(table) == {
        "the size": [1.5, None, 0],
        "day": [86400, None, 172800],
        "grade": [2, None, 1],
        "class": ["yes", "no", "yes"],
    }
    assert table.targets == ("class",)
    assert [each.declared_categorical for each in table.columns.values()] == [0, 0, 1, 1]
    with pytest.raises(BrisknetError, match="line 11"):
        read("a.arff", ARFF + "1,?,3,no\n")


QUOTED_ARFF = """@relation 'a b'
@attribute x real
@attribute note string
@attribute "the kind" { 'x y' , "z,w", q }
@data
"""


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (r"1, 'it\'s \\ \t\101\u00e9\%' , 'x y'", [1, "it's \\ \tAé%", "x y"]),
        ('2,"{a}, \'b\'","z,w"', [2, "{a}, 'b'", "z,w"]),
        ("?,'?',", [None, "?", None]),
        ("% a comment\n\n3,a%b,q", [3, "a%b", "q"]),
        ("{ 0 3 , 1 'a, b', 2 q }", [3, "a, b", "q"]),
        ("{1 ?}", [0, None, "x y"]),
    ],
)
def test_arffs_quotes_and_sparse_rows(row, cells):
    table = read("a.arff", f"{QUOTED_ARFF}{row}\n")
    found = [each.cells.tolist()[0] for each in table.columns.values()]
    assert [each if each == each else None for each in found] == cells
    assert table.targets == ("the kind",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (f"{QUOTED_ARFF}1,a,q\n%\n{row}\n2,b,q\n", f"line 8: {message}")
            for row, message in {
                "1,a": "the row does not have one value for each of 3",
                "1, a, q, 4": "the row does not have one value for each of 3",
                "x,a,q": "could not convert .* 'x'",
                "1,a,r": "'r' is not among the values declared for 'the kind'",
                "1,a b,q": "no value can be read at 'a b",
                "1,'a,q": "no value can be read",
                "1,a,q,{2}": "no value .* weight",
                "{3 1}": "the index 3 is beyond",
            }.items()
        ),
        (QUOTED_ARFF.replace("string", "relational"), "line 3: the type 'relational'"),
        (QUOTED_ARFF.replace("note", "x"), "line 3: .*'x' is declared twice"),
        (QUOTED_ARFF.replace("@data", ""), "line 4: .*@data"),
    ],
    ids=range(11),
)
def test_a_fault_in_arff_is_named_with_its_line(text, message):
    with pytest.raises(BrisknetError, match=message):
        read("a.arff", text)


def test_parquet_columns_keep_names_that_differ_only_in_case_or_are_empty():
    columns = {
        "t": [1, 2],
        "pair": [{"T": 0, "b": [1]}] * 2,
        "T": [3, 4],
        "": [5, 6],
        "T_1": [7, 8],
    }
    polars.DataFrame(columns).write_parquet("a.parquet")
    piece = PiecedTable.of_file(Path("a.parquet"), Dialect()).piece(slice(1, 2))
    for table, rows in ((read("a.parquet"), slice(2)), (piece, slice(1, 2))):
        assert list(table.columns) == list(columns)
        for name in ("t", "T", "", "T_1"):
            assert table[name].cells.tolist() == columns[name][rows]


@pytest.mark.parametrize("name", ["a.libsvm", "a.txt", "a", "a9a.t"])
def test_a_libsvm_index_is_always_the_same_column(name):
    table = read(name, "# made here\n+1 2:0.5\n-1 1:3 3:1\n")
    assert table.matrix.toarray().tolist() == [[0, 0, 0.5, 0], [0, 3, 0, 1]]
    assert (contents(table), table.targets) == ({"label": [1, -1]}, ("label",))
    assert table.open_ended
    assert read(name, "1 0:7 2:0.5\n").matrix.toarray().tolist() == [[7, 0, 0.5]]


def test_gzipped_libsvm():
    Path("a.gz").write_bytes(gzip.compress(b"2 1:4\n"))
    assert read("a.gz").matrix.toarray().tolist() == [[0, 4]]


def test_numpy_files():
    X, y = np.array([[1, 2], [3, 4]]), np.array(["a", "b"])
    np.save("a.npy", X)
    assert contents(read("a.npy")) == {"0": [1, 3], "1": [2, 4]}
    np.save("a.npy", np.array([(1.5, b"u")], [("size", "f4"), ("kind", "S1")]))
    assert contents(read("a.npy")) == {"size": [1.5], "kind": ["u"]}
    np.savez("a.npz", x=X, Y=y, notes=[1])
    table = read("a.npz")
    assert contents(table) == {"0": [1, 3], "1": [2, 4], "Y": ["a", "b"]}
    assert (table.targets, table.remarks) == (("Y",), ["the array 'notes' was left out"])
    np.savez("a.npz", X=X, y=X)
    assert read("a.npz").targets == ("y0", "y1")
    np.savez("a.npz", size=X[0], kind=y)
    assert contents(read("a.npz")) == {"size": [1, 2], "kind": ["a", "b"]}


def test_scipys_sparse_files():
    sparse.save_npz("a.npz", sparse.csc_array([[0, 2], [3, 0]]))
    assert read("a.npz").matrix.toarray().tolist() == [[0, 2], [3, 0]]
    with np.load("a.npz") as parts:
        np.savez("b.npz", **parts, y=[5, 6])
    assert contents(read("b.npz")) == {"y": [5, 6]}


@pytest.mark.parametrize("keys", [("data", "target"), ("X", "labels"), ("arr_0", "arr_1")])
def test_an_archive_may_name_its_arrays_as_one_of_images_does(keys):
    np.savez("a.npz", **dict(zip(keys, (np.eye(2), [5, 6]))))
    assert contents(read("a.npz")) == {"0": [1, 0], "1": [0, 1], keys[1]: [5, 6]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.array([[{}]])}, "Python objects"),
        ({"X": np.zeros((2, 2, 2))}, r"shape \(2, 2, 2\)"),
        ({"X": np.zeros((2, 2)), "y": np.zeros(3)}, "'y' has 3 rows, and not 2"),
        ({"a": np.zeros((2, 2)), "b": np.zeros(2)}, "X=inputs, y=targets"),
        ({"X": np.zeros((1, 10_001))}, "10,001 columns"),
        ({}, "no data rows"),
    ],
)
def test_arrays_that_are_no_table(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(BrisknetError, match=message):
        read("a.npz")


@pytest.mark.parametrize("text", ["", "not, what it says\n"])
@pytest.mark.parametrize("suffix", ["xlsx", "xls", "parquet", "npy", "npz", "arff", "svm", "gz"])
def test_a_wrong_file_gets_one_line(suffix, text):
    with pytest.raises(BrisknetError, match=rf"^a\.{suffix}.*$"):
        read(f"a.{suffix}", text)


def test_a_small_csv_file_imports_nothing_heavy():
    Path("a.csv").write_text("x,y\n1,2\n")
    script = (
        "import sys, pathlib; from brisknet.data.readers import read_table;"
        "read_table(pathlib.Path('a.csv'));"
        "print({'duckdb', 'polars', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("name", "rows", "answer"),
    [
        ("iris.arff", 150, "class"),
        ("labor.arff", 57, "class"),
        ("vote.arff", 435, "Class"),
        ("heart_scale.libsvm", 270, "label"),
    ],
)
def test_published_files(shared_data, name, rows, answer):
    table = read_table(shared_data / "formats" / name)
    assert (len(table), table.targets) == (rows, (answer,))
