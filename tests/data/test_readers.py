"""CSV files as people save them."""

import gzip
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from table_contents import contents

from brisknet import BrisknetError
from brisknet.config.requests import Request
from brisknet.data.large_tables import PiecedTable
from brisknet.data.readers import Dialect, read_table

CLEAN = 'size,colour,count\n1.5,red,3\n,"a, b",1400\n-2.25,grün,5\n4,red,6\n'
TABLE = {
    "size": [1.5, None, -2.25, 4],
    "colour": ["red", "a, b", "grün", "red"],
    "count": [3, 1400, 5, 6],
}
HEADER, ROWS = CLEAN.split("\n", 1)


def separated(separator):
    return re.sub(",(?! b)", separator, CLEAN)


@pytest.fixture
def read(tmp_path):
    def read(text, as_text=(), name="a[1].csv", **dialect):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / name, as_text, Dialect(**dialect))

    return read


SAME = {
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "spaces after commas": separated(", "),
    "byte-order mark": "\ufeff" + CLEAN.replace("size", '"size"'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "NA": CLEAN.replace("\n,", "\nNA,"),
    "question mark": CLEAN.replace("\n,", "\n ?,"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": HEADER + "\n" + ROWS.replace("\n", ",\n"),
    "stated separator": "sep=:\n" + separated(":"),
    "no last line end": CLEAN.strip(),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_the_same_table(read, text):
    table = read(text)
    assert (contents(table), table.remarks) == (TABLE, [])


def test_gzip_and_a_suffix_in_capitals(read):
    packed = gzip.compress(separated("\t").encode())
    assert contents(read(packed, name="A.TSV.GZ")) == TABLE
    with pytest.raises(BrisknetError, match="damaged"):
        read(packed[:-12], name="a.csv.gz")


LEFT_OUT = {
    "empty rows": ("\n" + CLEAN.replace("3\n", "3\n , ,\n  \n"), "3 empty rows were left out"),
    "units": (f"{HEADER}\ncm,,pieces\n{ROWS}", "line 2 ('cm, pieces') was left out as units"),
    "total": (CLEAN + "3.25,Total,1414\n", "line 6 ('3.25, Total, 1414') was left out as a footer"),
    "rule": (f"{HEADER}\n---+---\n{ROWS}", "line 2 ('---+---') was left out as units"),
    "sums": (CLEAN + "3.25,All,1414\n", "line 6 ('3.25, All, 1414') was left out as a footer"),
    "note": (CLEAN + "Source: us\n", "line 6 ('Source: us') was left out as a footer"),
    "padded note": (CLEAN + "Made by us,,\n", "line 6 ('Made by us') was left out as a footer"),
    "joined files": (CLEAN.replace("3\n", f"3\n{HEADER}\n"), "1 extra header was left out"),
}


@pytest.mark.parametrize(("text", "remark"), LEFT_OUT.values(), ids=LEFT_OUT)
def test_what_is_not_data_is_left_out_and_said(read, text, remark):
    table = read(text)
    assert (contents(table), table.remarks) == (TABLE, [remark])


COMMAS = separated(";").replace(".", ",")
NOTATIONS = {
    "decimal commas": COMMAS,
    "thousands": CLEAN.replace("1400", '"1,400"'),
    "points": COMMAS.replace("1400", "1.400"),
    "narrow spaces": CLEAN.replace("1400", "1\u202f400"),
    "accounts": CLEAN.replace("-2.25", "($2.25)").replace("1.5", "$1.50").replace("\n4", "\n$4"),
    "spaces and tabs": separated("  ").replace("\n ", "\n? ").replace("n  ", "n\t"),
}


@pytest.mark.parametrize("text", NOTATIONS.values(), ids=NOTATIONS)
def test_a_notation_needs_no_option(read, text):
    assert contents(read(text)) == TABLE


ABOVE = {
    "title": "Report\n\n",
    "title with a comma": "Report, 2024\n",
    "title with many": "Sales, by town, by day, by colour, 2024\n",
    "padded title": "Report,,\n,,\n",
    "details": "Exported,2024-01-31,\nRows,4,\n,,\n",
    "comments": "# one\n# two\n# three\n# four\n# five\n# six\n# seven\n",
    "groups": "Looks,,Stock\n",
    "repeated groups": "Looks,Looks,Stock\n",
}


@pytest.mark.parametrize("above", ABOVE.values(), ids=ABOVE)
def test_what_stands_above_the_header_is_left_out_and_said(read, above):
    table = read(above + CLEAN)
    assert contents(table) == TABLE
    assert f"starts at line {above.count(chr(10)) + 1}, below" in table.remarks[0]
    assert contents(read(above + CLEAN, skip_rows=above.count("\n"))) == TABLE
    assert len(read(above + HEADER + "\n1,red,2\n")) == 1


@pytest.mark.parametrize(
    "below",
    [
        "Start,How old are you?,Rate us\n{start},{age},{rate}\n",
        ",Open-Ended Response,\n",
        "Ticker,AAPL,AAPL\nDate,,\n",
    ],
    ids=["Qualtrics", "SurveyMonkey", "pandas"],
)
def test_rows_of_a_header_below_its_names_are_left_out(read, below):
    table = read("day,a,b\n" + below + "".join(f"1970-01-0{n},{n},{n}\n" for n in range(1, 7)))
    assert table["a"].numbers().tolist() == [1, 2, 3, 4, 5, 6]


def test_a_header_of_two_rows_tells_twins_apart_and_lends_names(read):
    table = read("id,Spring,,Autumn,,town\n,sold,cost,sold,left,\n1,2,3,4,5,a\n2,3,4,5,6,b\n")
    assert list(table.columns) == ["id", "Spring sold", "cost", "Autumn sold", "left", "town"]
    assert table["autumn_sold"].numbers().tolist() == [4, 5]


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ('1.5   6  "a b"\n2.5   8\t"c"\n', [[1.5, 2.5], [6, 8], ["a b", "c"]]),
        ('1.5   6\t"a b"\n2.5   8\t"c"\n', [[1.5, 2.5], [6, 8], ["a b", "c"]]),
        ("1,5 2,5\n3,5 4,25\n", [[1.5, 3.5], [2.5, 4.25]]),
        ("# made today\n1 2\n3 4\n5 6\n", [[1, 3, 5], [2, 4, 6]]),
        ("#fff,1\nred,2\n", [["#fff", "red"], [1, 2]]),
        ("class 1\nclass 2\n", [["class 1", "class 2"]]),
        ("1 234\n12 345\n", [[1234, 12345]]),
        ("2 Jan 1970\n3 Jan 1970\n", [[86400, 172800]]),
        ("1 2 3,a\n4 5 6,b\n", [["1 2 3", "4 5 6"], ["a", "b"]]),
    ],
)
def test_whether_spaces_part_the_fields(read, text, table):
    assert list(contents(read(text, header=False)).values()) == table


def test_a_last_row_that_only_sounds_like_a_total_is_data(read):
    rows = "film,year,score\nAlien,1979,8\nHeat,1995,8\nUp,2009,9\nJaws,1975,8\n"
    assert len(read(rows + "Total Recall,1990,7\n")) == 5
    assert len(read(rows + ",7958,40\n")) == 5
    assert len(read(rows + ",7958,33\n")) == 4
    assert len(read(rows + "\nTotal of all films,,33\n")) == 4


@pytest.mark.parametrize("is_large", [False, True], ids=["held", "large"])
def test_rows_of_empty_cells_stay_when_predicting(tmp_path, monkeypatch, is_large):
    def column(text, **dialect):
        (path := tmp_path / "a.csv").write_text(text)
        table = (PiecedTable.if_large if is_large else read_table)(path, (), Dialect(**dialect))
        return contents(table.piece(slice(None)) if is_large else table)["x"]

    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.000001")
    text = "Title,\n,\nx,y\n1,a\n,\n\n,\n2,b\n,\nTotal,3\n,\n"
    assert column(text) == [1, 2]
    assert column(text, keeps_empty_rows=True) == [1, None, None, 2]
    assert column("x\n1\n\n2\n\n", keeps_empty_rows=True) == [1, None, 2]


MENDED = {
    "cp1252": (CLEAN.encode("cp1252"), "-2.25,gr.* --encoding cp1252", {"encoding": "cp1252"}),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
    "a word": (CLEAN.replace("\n,", "\nx,"), "data row 2: 'x' .* --missing", {"missing": ("x",)}),
}


@pytest.mark.parametrize(("text", "message", "options"), MENDED.values(), ids=MENDED)
def test_the_option_that_a_message_names_mends_the_file(read, text, message, options):
    with pytest.raises(BrisknetError, match=message):
        contents(read(text))
    assert contents(read(text, **options)) == TABLE


def test_options_that_no_message_can_ask_for(read):
    assert contents(read(CLEAN.replace("\n,", "\n-999.0,"), missing=("-999",))) == TABLE
    assert contents(read(separated("   ").replace("\n   ", "\n? "), sep="space")) == TABLE
    assert contents(read(separated("\t"), sep="\\t")) == TABLE


@pytest.mark.parametrize("text", [ROWS, "5,3,4\n1,2,2\n", "a,x\nb,y\na,x\nb,x\n"])
def test_a_file_without_a_header_keeps_its_first_row(read, text):
    with pytest.raises(BrisknetError, match=r"line 1 .* --no-header"):
        read(text)
    table = read(text, header=False)
    assert (len(table), list(table.columns)[:2]) == (text.count("\n"), ["column0", "column1"])


def test_years_may_name_columns(read):
    table = read("land,2019,2020\nx,1,2\ny,3,4\n")
    assert table["2020"].numbers().tolist() == [2, 4]
    assert "--no-header" in table.remarks[0]


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("Weight, kg;Height, cm\n1;2\n", {"Weight, kg": [1], "Height, cm": [2]}),
        (",x\n0,5\n1,6\n", {"column0": [0, 1], "x": [5, 6]}),
        ("a,,c\nu,v,w\nx,y,z\n", {"a": ["u", "x"], "column1": ["v", "y"], "c": ["w", "z"]}),
        ("x,X\n1,2\nNA,NA\n", {"x": [1, None], "X": [2, None]}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("x,y\n1,5,6\n2,7,8\n3,9,9\n", {"column0": [1, 2, 3], "x": [5, 7, 9], "y": [6, 8, 9]}),
        ("x y\nu 5 6\nv 7 8\nw 9 9\n", {"column0": list("uvw"), "x": [5, 7, 9], "y": [6, 8, 9]}),
        ("x,y,z\nu,-,-\nv,1,2\nw,3,4\n", {"x": list("uvw"), "y": [None, 1, 3], "z": [None, 2, 4]}),
        ("# x y\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("x\n1\nNA\n5\n", {"x": [1, None, 5]}),
        ("x,y\n1,a\n2,\n", {"x": [1, 2], "y": ["a", None]}),
        ("x,y\na,1\nb,2\nc d,\n", {"x": ["a", "b", "c d"], "y": [1, 2, None]}),
        ("x,y\n1.234,2020_01\n2.500,2020_02\n", {"x": [1.234, 2.5], "y": ["2020_01", "2020_02"]}),
        ('x,y\n1,\'t Hooft\n2,"a ""b""\nc"\n', {"x": [1, 2], "y": ["'t Hooft", 'a "b"\nc']}),
    ],
)
def test_odd_but_sound_files(read, text, table):
    assert contents(read(text)) == table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no data rows"),
        (HEADER, "no data rows"),
        ("x,y,y\n1,2,2\n", "names 'y' twice"),
        (CLEAN + "1,2\n", "line 6 .* too few or too many fields, 2 where line 1 has 3"),
        (CLEAN.replace("1400", "1,400"), "line 3 .* 4 where line 1 has 3"),
        (CLEAN.replace("1400", "1,400").replace("\n", ",\n"), "line 3 .* too many"),
        (CLEAN.replace(",5", ',"5'), "line 4: a quote is not closed"),
        (",".join(f"x{n}" for n in range(10_001)), "10,001 columns, more than the 10,000"),
    ],
    ids=range(8),
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(BrisknetError, match=message):
        read(text)


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";;"},
        {"decimal": ";"},
        {"thousands": "x"},
        {"decimal": ",", "thousands": ","},
        {"skip_rows": -1},
        {"encoding": "hex"},
        {"date_order": "ymd"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(BrisknetError, match="--" + next(iter(options)).replace("_", "-")):
        Dialect.of(Request.of(options))


def test_codes_stay_as_written(read):
    text = "Zip,id\n01234,9007199254740993\n1234,9007199254740992\n"
    table = read(text, as_text=["zip"])
    assert table["zip"].words[0] == ["01234", "1234"]
    assert table["id"].words[0] == ["9007199254740993", "9007199254740992"]


def test_measurements_with_many_stray_marks_do_not_become_categories(read):
    table = read("x,z\n" + "".join(f"{row / 7 if row % 4 else 'x'},1\n" for row in range(1, 200)))
    assert table["x"].holds_numbers()
    with pytest.raises(BrisknetError, match=r"row 4: 'x' is not a number.*--missing.*--categ"):
        table["x"].numbers()


ODD_LINES = {
    "7,w,1": ["7", "w", "1"],
    " ?, w,NA": [None, "w", None],
    "": "1 empty row was left out",
    ",,": "1 empty row was left out",
    "x,word,z": "1 extra header was left out",
    "007,w,x": ["7", "w", "x"],
    "7,w,1_0": ["7", "w", "1_0"],
    '7, "w",1': ["7", "w", "1"],
    '7,"a\nb",1': ["7", "a\nb", "1"],
    '7,5" disc,1': ["7", '5" disc', "1"],
    "7,w,1,": ["7", "w", "1"],
    "7,w,1,NA": "line 4501 .* too many fields",
    "7,w": "line 4501 .* too many fields",
    '7,"w,1': "line 4501: a quote is not closed",
    "7,w,1.5": ["7", "w", "1.5"],
    "7,w,0x1F": ["7", "w", "0x1F"],
    "7,w,9007199254740993": ["7", "w", "9007199254740993"],
}


@pytest.mark.parametrize("is_large", [False, True], ids=["held", "large"])
@pytest.mark.parametrize(
    ("odd", "dialect"),
    [*((line, {}) for line in ODD_LINES), ("7,w,1.5", {"sep": "|", "decimal": ","})],
)
def test_an_odd_line_far_down_a_file(tmp_path, monkeypatch, is_large, odd, dialect):
    lines = ["x,word,z", *(f"{row / 8},w{row % 3},{row}" for row in range(7000)), "Total,,1"]
    if dialect:
        lines = [line.replace(",", "|").replace(".", ",") for line in lines]
    lines.insert(4500, odd.replace(",", dialect.get("sep", ",")))
    (path := tmp_path / "a.csv").write_text("\n".join(lines))
    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.02")
    reader, expected = PiecedTable.if_large if is_large else read_table, ODD_LINES[odd]
    if isinstance(expected, str) and expected.startswith("line"):
        with pytest.raises(BrisknetError, match=expected):
            reader(path, (), Dialect(**dialect))
        return
    table = reader(path, (), Dialect(**dialect))
    table = table.piece(slice(None)) if is_large else table
    rows = [[f"{row / 8:.10g}", f"w{row % 3}", str(row)] for row in range(7000)]
    remarks = [f"line {7003 + odd.count(chr(10))} ('Total, 1') was left out as a footer"]
    if isinstance(expected, str):
        remarks.append(expected)
    else:
        rows.insert(4499, expected)
    assert list(map(list, zip(*contents(table, as_words=True).values()))) == rows
    assert table.remarks == remarks


def test_numbers_are_the_nearest_floats(read):
    values = np.random.default_rng(0).integers(2**63 - 2**52, size=2000).view(np.float64)
    texts = [form.format(each) for each in values[values < 1e15] for form in ("{}", "{:.25e}")]
    assert read("x\n" + "\n".join(texts))["x"].cells.tolist() == list(map(float, texts))


def test_text_far_down_a_column_leaves_the_numbers_above_as_written(read):
    column = read("x,y\n" + "01,1\n" * 6000 + "k,2\n3,3\n")["x"]
    assert column.words[0] == ["01", "k", "3"]
    np.testing.assert_array_equal(np.bincount(column.words[1]), [6000, 1, 1])


def test_categories_do_not_depend_on_the_other_rows_or_on_how_accents_are_stored(cli):
    codes = {"1.10": "a", "1.1": "b", "+5": "c", "X": "d", "Zürich": "e"}
    rows = "".join(f"{code},{label}\n" for code, label in codes.items())
    Path("a.csv").write_text("code,y\n" + rows * 20, "utf-8")
    cli("train a.csv --target y --model mlp --learning-rate 0.05 --seed 0")
    Path("b.csv").write_text("code\n1.10\n1.1\n+5\n")
    assert cli("predict a.model b.csv").out.split() == ["y", "a", "b", "c"]
    Path("b.csv").write_text(unicodedata.normalize("NFD", "code\nZürich\nBern\n"), "utf-8")
    result = cli("predict a.model b.csv")
    assert result.out.split()[1] == "e"
    assert "data row 2: a category that the model does not know" in result.err
