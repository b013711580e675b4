"""What a command takes to refuse a file of a hostile size, or to read a sound one that is large.

    python -m benchmarks.hostile_files [PART OF A CASE'S NAME...]

A command is ended if it passes 60 s or 3 GB.
"""

import gzip
import multiprocessing
import os
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import psutil

from benchmarks import timing

_MOST_SECONDS, _MOST_BYTES = 60, 3e9
_MB = 10**6
_QUICKLY = "--model mlp --hidden 4 --epochs 1 --threads 1"
_TABLE = f"train {{}} --target y {_QUICKLY}"
_ARFF = b"@relation r\n@attribute x real\n@attribute y real\n@data\n"


def endless(start, unit, name):
    """A gigabyte of `unit`. Gzipped members can be laid end to end."""
    pack = gzip.compress if name.endswith(".gz") else bytes
    piece = pack(unit * (10 * _MB // len(unit)))
    with Path(name).open("wb") as file:
        file.writelines([pack(start), *[piece] * 100])


def written(content, name):
    Path(name).write_bytes(content)


def workbook(cell, name, value="x", hidden=False):
    import xlsxwriter

    with xlsxwriter.Workbook(name) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("a", "b", "y"), *((n, n % 7, n / 3) for n in range(100))]):
            sheet.write_row(row, 0, cells)
        if hidden:
            (sheet := book.add_worksheet()).hide()
            sheet.write("A1", "x")
        sheet.write(cell, value, book.add_format({"bold": True}))


def swollen_workbook(part, before, unit, name):
    workbook("A1", "sound.xlsx", "a")
    with zipfile.ZipFile("sound.xlsx") as old, zipfile.ZipFile(name, "w", 8, True, 1) as new:
        for each in old.namelist():
            start, mark, rest = old.read(each).partition(before)
            with new.open(each, "w") as member:
                swelling = [unit * (10 * _MB // len(unit))] * (150 if part in each else 0)
                member.writelines([start, *swelling, mark, rest])


def pictures(mode, size, suffix, count, name, **options):
    from PIL import Image

    for label in ("a", "b"):
        Path(name, label).mkdir(parents=True)
        for number in range(20):
            Image.new("RGB", (32, 32), (number, 0, 0)).save(f"{name}/{label}/{number}.png")
    Image.new(mode, size, "red").save(first := Path(name, f"large.{suffix}"), **options)
    for number in range(count):  # each has a thread's share of the folder to itself
        Path(name, "ab"[number % 2], f"{number // 2 * 19}_large.{suffix}").hardlink_to(first)
    first.unlink()


def parquet(columns, rows, name):
    import duckdb

    duckdb.sql(
        f"COPY (SELECT {columns}, range % 2 AS y FROM range({rows})) TO '{name}' "
        "(COMPRESSION zstd, STRING_DICTIONARY_PAGE_SIZE_LIMIT 100_000_000)"
    )


def swollen_arrays(start, name):
    with zipfile.ZipFile(name, "w", 8, True, 1) as archive, archive.open("X.npy", "w") as member:
        member.writelines([start, *[bytes(10 * _MB)] * 100])


def empty_matrix(name):
    from scipy import sparse

    sparse.save_npz(name, sparse.coo_array(([1.0], ([0], [0])), (2**31 - 1, 2)))


def many_classes(name):
    def rows(count):
        return "a,y\n" + "".join(f"{n * 7 % 1000 / 1000},k{n % 5000}\n" for n in range(count))

    Path("few.csv").write_text(rows(10_000))
    Path(name).write_text(rows(200_000))
    assert not run(f"train few.csv --target y {_QUICKLY}")[0]


def cases():
    """Each file's name, what makes it, and the command."""
    for cell in ("XFD1048576", "Z1048576", "A1048576", "XFD200"):
        yield f"stray-{cell}.xlsx", partial(workbook, cell), _TABLE
    yield "sound-formatted-cell.xlsx", partial(workbook, "XFD1048576", value=None), _TABLE
    yield "sound-hidden-sheet.xlsx", partial(workbook, "XFD1048576", hidden=True), _TABLE
    for name, *swelling in (
        ("swollen-sheet.xlsx", "sheet1", b"</sheetData>", b"<row><c><v>1</v></c></row>"),
        ("swollen-strings.xlsx", "sharedStrings", b"</sst>", b"<si><t>a</t></si>"),
    ):
        yield name, partial(swollen_workbook, *swelling), _TABLE
    wide = b"@relation r\n" + b"".join(b"@attribute a%d real\n" % n for n in range(9999))
    for name, start, unit in (
        ("line.csv", b"x,y\n", b"1"),
        ("line.csv.gz", b"x,y\n", b"1,"),
        ("open-quote.csv.gz", b'x,y\n1,"', b"1,2\n"),
        ("quoted-line-ends.csv.gz", b"x,y\n", b'"a\n",'),
        ("blank-lines.csv.gz", b"x,y\n1,2\n", b"\n"),
        ("separators.csv.gz", b"x,y\n1,2\n", b"," * 999 + b"\n"),
        ("wide-rows.csv.gz", b"x,y\n", b"ab," * _MB + b"\n"),
        ("late-wide-rows.csv.gz", b"x,y\n" + b"1,2\n" * 500, b"ab," * 9000 + b"\n"),
        ("line.arff.gz", _ARFF, b"1"),
        ("sparse.arff.gz", wide + b"@attribute y real\n@data\n", b"{}\n"),
        ("line.libsvm.gz", b"1 ", b"1:1 "),
        ("line.train", b"2 1 1\n", b"1 "),
    ):
        yield name, partial(endless, start, unit), _TABLE
    for name, start in (("line.net", b"FANN_FLO_2.1\nconnections="), ("line.wts", b"weigvec 9\n")):
        yield name, partial(endless, start, b"1 "), "inspect {}"
    yield "lines.net", partial(endless, b"FANN_FLO_2.1\n", b"a=1\n"), "inspect {}"
    untargeted = f"train {{}} {_QUICKLY}"
    yield "zeros.wav", partial(endless, b"RIFF\0\0\0\0WAVE", b"\0"), untargeted
    idx = gzip.compress(struct.pack(">4I", 0x803, 2**20, 2**10, 2**10))
    for name, content in (
        ("index.libsvm", b"1 2147483648:1\n0 1:1\n"),
        ("sound-last-index.libsvm", b"1 2147483646:1\n0 1:1\n" * 20),
        ("counts.train", b"999999999999 999999999999 1\n1 2\n"),
        ("claim-ubyte.gz", idx),
    ):
        yield name, partial(written, content), untargeted
    yield "header.npz", partial(swollen_arrays, b"\x93NUMPY\2\0\0\0\0\x38"), untargeted
    yield "no-array.npz", partial(swollen_arrays, b""), untargeted
    yield "empty-rows.npz", empty_matrix, untargeted
    yield "cell.parquet", partial(parquet, "repeat('a', 400_000_000) AS x", 1), _TABLE
    yield "recurring.parquet", partial(parquet, "repeat('a', 100_000) AS x", 20_000), _TABLE
    small = "train {} --epochs 1 --threads 1"
    huge = (13_000, 13_000)
    yield "169-Mpx-png", partial(pictures, "RGB", huge, "png", 1), small
    yield "169-Mpx-png-resized", partial(pictures, "RGB", huge, "png", 1), f"{small} --image-size 8"
    yield "400-Mpx-gif", partial(pictures, "P", (20_000, 20_000), "gif", 1), small
    yield "169-Mpx-progressive", partial(pictures, "L", huge, "jpg", 1, progressive=True), small
    yield "thin-png", partial(pictures, "L", (1, 50 * _MB), "png", 1), small
    yield "sound-169-Mpx-jpegs", partial(pictures, "RGB", huge, "jpg", 4), small
    yield "sound-50-Mpx-pngs", partial(pictures, "RGBA", (8160, 6120), "png", 4), small
    yield "sound-5000-classes.csv", many_classes, "predict few.model {} -o out.csv --threads 1"


def run(command):
    """Give the exit status, the seconds, the use of resources, and the last line of errors."""
    words, started = [sys.executable, "-m", "brisknet", *command.split()], time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        child = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=errors)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            is_late = time.perf_counter() - started > _MOST_SECONDS
            if is_late or child.memory_info().rss > _MOST_BYTES:
                child.kill()
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        errors.seek(0)
        last = b"".join(errors.read().splitlines()[-1:]).decode()
    return os.waitstatus_to_exitcode(ended[1]), seconds, ended[2], last


def main(wanted):
    timing.print_header("file", "exit status", "time", "processor", "peak", "message")
    for name, make, command in cases():
        if wanted and not any(each in name for each in wanted):
            continue
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            # A child's peak memory is counted from that of its parent, which must stay small.
            (maker := multiprocessing.Process(target=make, args=(name,))).start()
            maker.join()
            status, seconds, usage, message = run(command.format(name))
        times = (f"{each:.1f} s" for each in (seconds, usage.ru_utime + usage.ru_stime))
        peak = f"{usage.ru_maxrss * 1024 / _MB:.0f} MB"
        timing.print_row(name, status, *times, peak, message[:200] if status else "")


if __name__ == "__main__":
    main(sys.argv[1:])
