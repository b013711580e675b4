"""Files that would take far more than they seem to are refused, and large sound ones are read.

`benchmarks/hostile_files.py` shows the time and the memory that whole commands take for such files.
"""

import gzip
import re
import struct
import threading
import zipfile
import zlib
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
import polars
import pytest
import xlsxwriter
from PIL import Image
from scipy import sparse

import brisknet
from brisknet import BrisknetError, ModelFileError, memory
from brisknet.data.images import pictures
from brisknet.data.images.reading import read_images
from brisknet.data.readers import opening, parquet, read_table
from brisknet.data.sequences.wav import open_recording
from brisknet.formats.quicknet import read_norms

SHEET, STRINGS = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "total_bytes", lambda: 10**9)


@pytest.fixture
def little_unpacked(monkeypatch):
    monkeypatch.setattr(opening, "_FREELY_UNPACKED_BYTES", 10**6)


def write(name, text):
    content = text.encode()
    Path(name).write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
    return Path(name)


def refusal(path, read=read_table):
    with pytest.raises(BrisknetError) as caught:
        read(Path(path))
    return str(caught.value)


@contextmanager
def workbook():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet("Data")
        for number, row in enumerate([("a", "b", "y"), *([(1.5, 2, 3)] * 100)]):
            sheet.write_row(number, 0, row)
        yield book, sheet


def altered(part, pattern, replacement):
    with zipfile.ZipFile("a.xlsx") as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[part], count = re.subn(pattern, replacement, parts[part])
    assert count
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


def add_cell(cell, content="><v>1</v></c", part=SHEET):
    """xlsxwriter would go through a million rows to get there."""
    row = cell.lstrip("XFDZA")
    altered(part, "(?=</sheetData>)", f'<row r="{row}"><c r="{cell}"{content}></row>')


@pytest.mark.parametrize("cell", ["XFD1048576", "Z1048576", "A1048576", "XFD200", "XFD2"])
@pytest.mark.parametrize("dimension", ["", '<dimension ref="A1:C101"/>'])
def test_a_stray_cell_is_named(cell, dimension):
    with workbook():
        pass
    add_cell(cell)
    altered(SHEET, "<dimension [^>]*>", dimension)
    assert re.search(f"'Data': the cell {cell} .* limit of 500,000 cells", refusal("a.xlsx"))


def test_a_stray_cell_is_found_however_the_sheet_is_written():
    with workbook():
        pass
    add_cell("A1048576", ' t="inlineStr"><is><t>x</t></is></c')
    altered(SHEET, r'<c r="\w+"', "<c")
    altered(SHEET, r"<(/?)(?=\w)", r"<\1x:")
    altered(SHEET, "xmlns=", "xmlns:x=")
    assert "the cell A1048576 " in refusal("a.xlsx")


def test_far_cells_that_do_no_harm():
    with workbook() as (book, _):
        hidden, other = book.add_worksheet(), book.add_worksheet()
        for each in (hidden, other):
            each.write("A1", "x")
        hidden.hide()
    add_cell("XFD1048576", ' s="0"/')
    for number in "23":
        add_cell("XFD1048576", part=SHEET.replace("1", number))
    altered("xl/workbook.xml", "(<sheet [^>]*>)(<sheet [^>]*>)", r"\2\1")
    altered(SHEET, "<dimension [^>]*>", '<dimension ref="A1:XFD1048576"/>')
    table = read_table(Path("a.xlsx"))
    assert (len(table), list(table.columns)) == (100, ["a", "b", "y"])


@pytest.mark.parametrize(
    ("part", "pattern", "replacement", "message"),
    [
        (SHEET, "(?=</sheetData>)", "<row/>" * 200_000, "sheet1.xml unpacks .* 100 times"),
        (STRINGS, "(?=</sst>)", "<si/>" * 250_000, "Strings.xml unpacks .* 100 times"),
        (STRINGS, 'uniqueCount="3"', 'uniqueCount="4000000000000"', "claims 4,000,000,000,000"),
        (SHEET, "(?=<worksheet)", "<!DOCTYPE a [<!ENTITY b 'c'>]>", "document type"),
    ],
    ids=range(4),
)
def test_a_swollen_part_of_a_workbook(little_unpacked, part, pattern, replacement, message):
    with workbook():
        pass
    altered(part, pattern, replacement)
    assert re.search(message, refusal("a.xlsx"))


def test_a_long_text_that_recurs(little_unpacked):
    texts = ["ab" * 15_000] * 1000
    with workbook() as (_, sheet):
        sheet.write_column("A2", texts)
    polars.DataFrame({"x": texts}).write_parquet("a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        assert re.search("recurring text unpacks .* to 30,000,00", refusal(name))


def test_huge_cells_in_parquet(little_unpacked, monkeypatch):
    polars.DataFrame({"x": ["a" * 2_000_000]}).write_parquet("a.parquet", statistics=False)
    assert "column 'x', unpacks from" in refusal("a.parquet")
    polars.DataFrame({"x": [np.zeros(1_000_001, np.int8)]}).write_parquet("a.parquet")
    assert "limit of 1,000,000 values" in refusal("a.parquet")
    monkeypatch.setattr(parquet, "LONGEST_LINE", 1000)
    polars.DataFrame({"x": ["a", "a" * 1001]}).write_parquet("a.parquet")
    assert "column 'x': a cell is over the limit of 1,000 bytes" in refusal("a.parquet")


ARFF = "@relation r\n@attribute x real\n@data\n"


@pytest.mark.parametrize(
    ("name", "start", "read", "limit"),
    [
        ("a.csv", "x,y\n1,2\n", read_table, 4_000_000),
        ("a.csv.gz", "", read_table, 4_000_000),
        ("a.arff.gz", ARFF, read_table, 16_000_000),
        ("a.libsvm", "1 1:1\n", read_table, 16_000_000),
        ("a.train", "1 1 1\n", read_table, 16_000_000),
        ("a.net", "FANN_FLO_2.1\n", brisknet.load, 16_000_000),
        ("a.weights", "weigvec 1\n", brisknet.load, 16_000_000),
        ("a.norms", "vec 1\n", read_norms, 16_000_000),
    ],
)
def test_an_endless_line(name, start, read, limit):
    with pytest.raises(BrisknetError if read is read_table else ModelFileError) as caught:
        read(write(name, start + "1" * (limit + 1)))
    line = start.count("\n") + 1
    assert f"line {line}: the line is longer than the limit of {limit:,}" in str(caught.value)


@pytest.mark.parametrize("size", range(1, 9))
def test_lines_are_the_same_wherever_a_block_ends(monkeypatch, size):
    monkeypatch.setattr(opening, "_BLOCK_CHARACTERS", size)
    path = write("a.txt", "ab\r\n\n\n,,\rc\x0cd\u2028e\n12345678\n\n \n12345678")
    with opening.open_lines(path, longest=8) as lines, path.open(encoding="utf-8") as file:
        assert list(lines) == list(file)


def test_long_lines_that_are_sound():
    names, values = (",".join(form.format(n) for n in range(10_000)) for form in ("c{}", "{:.18e}"))
    assert read_table(write("a.csv", f"{names}\n{values}\n"))["c9999"].cells.tolist() == [9999]
    row = "1 " + " ".join(f"{n}:0.123456789" for n in range(300_000))
    assert read_table(write("a.libsvm", row)).matrix.nnz == 300_000


def test_a_fann_network_may_have_a_line_as_long_as_its_connections_need():
    X = np.eye(600, dtype=np.float32)
    model = brisknet.MLPRegressor(hidden_layer_sizes=2, activation="tanh", max_iter=1)
    model.fit(X, X[0]).export("a.net")
    text = Path("a.net").read_text("utf-8")
    start = text.index("connections (")
    spaces = " " * (opening.LONGEST_LINE + 1000 - len(text[start:]))
    loaded = brisknet.load(write("a.net", text.rstrip() + spaces))
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=1e-5)
    assert "limit of 1,000 lines" in refusal(write("a.net", text + "a=1\n" * 1000), brisknet.load)


def test_a_quote_that_is_never_closed():
    message = refusal(write("a.csv", 'x,y\n1,"' + "1,2\n" * 40_000))
    assert "line 2: a quote is not closed" in message and "131,072" in message
    message = refusal(write("a.csv", "x,y\n" + '"a\n",' * 900_000))
    assert "line 2: a quote is not closed" in message and "4,000,000" in message


def test_endless_blanks(monkeypatch):
    start = "x,y\n1,2\n"
    assert "limit is 2,000,000 lines" in refusal(write("a.csv.gz", start + "\n" * 2_200_000))
    monkeypatch.setattr(opening, "_MOST_BLANK_CHARACTERS", 200_000)
    separators = ("," * 999 + "\n") * 150
    assert "200,000 characters" in refusal(write("a.csv.gz", start + separators * 2))
    assert len(read_table(write("a.csv.gz", start + f"{separators}3,4\n" * 3))) == 4


def test_a_row_far_too_wide_is_refused_before_more_are_read():
    row, broken = "a," * 20_000 + "\n", '"a"b\n'
    assert "line 2, has 20,000 columns" in refusal(write("a.csv", f"x,y\n{row}{broken}"))
    start = "x,y\n" + "1,2\n" * 200
    assert "line 202 " in refusal(write("a.csv", start + row[:1000] + f"\n{broken}"))
    assert len(read_table(write("a.csv", start + "3,4" + "," * 20_000))) == 201


def test_sparse_files_that_claim_much(little_memory):
    header = "".join(f"@attribute a{n} real\n" for n in range(1000))
    path = write("a.arff", f"@relation r\n{header}@data\n" + "{}\n" * 90_000)
    assert "rows of 1,000 columns or more, which would take 1.0 GB" in refusal(path)
    for index in (2**31 - 1, 2**31, 2**70):
        assert "limit of 2,147,483,646" in refusal(write("a.libsvm", f"1 {index}:1\n"))
    sparse.save_npz("a.npz", sparse.coo_array(([1.0], ([0], [0])), (20_000_000, 2)))
    assert "claims 20,000,000 rows for 1 " in refusal("a.npz")


def npy(array):
    np.save(content := BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize("read", [read_table, read_images])
@pytest.mark.parametrize(
    ("content", "packing", "message"),
    [
        (b"\x93NUMPY\2\0\0\0\0\x40", zipfile.ZIP_DEFLATED, "1,073,741,824 bytes long"),
        (npy(np.ones((2, 2, 2))), zipfile.ZIP_BZIP2, "not compressed as NumPy does it"),
        (npy(np.ones(2)).replace(b"<f8", b"<U0"), zipfile.ZIP_STORED, "holds nothing"),
    ],
    ids=range(3),
)
def test_arrays_that_claim_much(read, content, packing, message):
    with zipfile.ZipFile("a.npz", "w", packing) as archive:
        archive.writestr("X.npy", content)
    assert message in refusal("a.npz", read)


def test_what_is_no_array_stays_packed():
    np.savez("a.npz", X=np.ones((2, 2)))
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("y", b"anything")
    assert list(read_table(Path("a.npz")).columns) == ["0", "1"]


def test_a_wav_header_before_nothing_but_zeros():
    Path("a.wav").write_bytes(b"RIFF\0\0\0\0WAVE" + bytes(10_000))
    assert "over 1,000 chunks" in refusal("a.wav", open_recording)


def png_claiming(width, height):
    Image.new("RGB", (1, 1)).save(content := BytesIO(), "png")
    old = content.getvalue()
    header = old[12:16] + struct.pack(">2I", width, height) + old[24:29]
    return old[:12] + header + struct.pack(">I", zlib.crc32(header)) + old[33:]


@pytest.mark.parametrize("size", [None, (8, 8)])
@pytest.mark.parametrize(
    ("width", "height", "cause"),
    [
        (13_000, 13_000, "it is 13,000 by 13,000 pixels"),
        (1, 1_000_000, "it is 1 by 1,000,000 pixels"),
        (50_000, 50_000, "it has over 178 megapixels"),
    ],
)
def test_a_huge_picture_among_small_ones(size, width, height, cause):
    Image.new("RGB", (8, 8)).save("small.png")
    Path("huge.png").write_bytes(png_claiming(width, height))
    message = refusal(".", lambda path: read_images(path, size=size))
    assert f"huge.png ({cause}; the limit is 64 megapixels, and 65,535 pixels a side)" in message


def test_a_jpeg_counts_at_the_size_that_it_is_decoded_at(monkeypatch):
    monkeypatch.setattr(pictures, "_MOST_PIXELS", 100 * 100)
    Image.new("L", (400, 400), 77).save("plain.jpg")
    Image.new("L", (400, 400), 77).save("progressive.jpg", progressive=True)
    assert (read_images(Path("plain.jpg"), size=(8, 8)).pixels == 77).all()
    assert "400 by 400" in refusal("plain.jpg", lambda path: read_images(path, size=(300, 300)))
    assert "400 by 400" in refusal("progressive.jpg", lambda path: read_images(path, size=(8, 8)))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "1", "I;16"])
def test_strips_give_the_pixels_that_the_whole_picture_does(monkeypatch, mode):
    noise = np.random.default_rng(0).bytes(4 * 90 * 70)
    picture = Image.frombytes(mode, (90, 70), noise)
    if mode == "P":
        picture.putpalette(noise[:768])
    picture.save("a.png", **({"transparency": 7} if mode in ("P", "I;16") else {}))
    whole = pictures._decode(Path("a.png"), (16, 24), 3)
    monkeypatch.setattr(pictures, "_STRIP_PIXELS", 90 * 8)
    np.testing.assert_array_equal(pictures._decode(Path("a.png"), (16, 24), 3), whole)


def test_a_picture_waits_while_others_have_all_the_memory():
    Image.new("L", (8, 8)).save("a.png")
    thread = threading.Thread(target=pictures._decode, args=(Path("a.png"), (4, 4), 1))
    with pictures._DECODING.spent(pictures._MOST_PIXELS - 63):
        thread.start()
        thread.join(0.1)
        assert thread.is_alive()
    thread.join()
