"""CSV files as people save them."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest

from brisknet import BrisknetError
from brisknet.data.encoding import ByColumn
from brisknet.data.readers import read_csv


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "a.csv").write_bytes(text.encode())
        return read_csv(tmp_path / "a.csv")

    return read


def test_an_apostrophe_is_no_quote(read):
    table = read('x,name\n1,\'t Hooft\n2,bob\n3,James\'\n4,"a, ""b"""\n')
    assert table["name"].cells.tolist() == ["'t Hooft", "bob", "James'", 'a, "b"']


def test_a_row_of_missing_marks_stays_and_an_empty_row_goes(read):
    np.testing.assert_array_equal(
        read("x,z\n1,2\n,\n\nNA,NA\n , \n5,6\n")["x"].numbers(), [1, np.nan, 5]
    )
    np.testing.assert_array_equal(read("x\n1\nNA\n5\n\n")["x"].numbers(), [1, np.nan, 5])


def test_a_separator_at_the_end_of_each_line_makes_no_column(read):
    assert list(read("x,X,\n1,2,\n3,4,\n").columns) == ["x", "X"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x,y,y\n1,2,2\n", "names 'y' twice"), ("x,z\r\n1,2\n5,6\r\n", "line ends")],
)
def test_refusals_name_the_cause(read, text, cause):
    with pytest.raises(BrisknetError, match=cause):
        read(text)


def test_measurements_with_many_stray_marks_do_not_become_categories(read):
    table = read("x,z\n" + "".join(f"{row / 7 if row % 4 else '-'},1\n" for row in range(200)))
    with pytest.raises(BrisknetError, match="data row 1: '-' is not a number"):
        ByColumn.learn([table["x"]])


def test_categories_do_not_depend_on_the_other_rows_or_on_how_accents_are_stored(cli):
    codes = {"1.10": "a", "1.1": "b", "+5": "c", "X": "d", "Zürich": "e"}
    rows = "".join(f"{code},{label}\n" for code, label in codes.items())
    Path("a.csv").write_text("code,y\n" + rows * 20, "utf-8")
    cli("train a.csv --target y --learning-rate 0.05 --seed 0")
    Path("b.csv").write_text("code\n1.10\n1.1\n+5\n")
    assert cli("predict a.model b.csv").out.split() == ["y", "a", "b", "c"]
    Path("b.csv").write_text(unicodedata.normalize("NFD", "code\nZürich\nBern\n"), "utf-8")
    result = cli("predict a.model b.csv")
    assert result.out.split()[1] == "e"
    assert "data row 2: a category that training never saw" in result.err
