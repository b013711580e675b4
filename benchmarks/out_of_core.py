"""`brisknet train` and `predict` on files of 4 GB, against the same files held in memory.

    python -m benchmarks.out_of_core FOLDER [KIND ...] [--gigabytes 4] [--quick]

FOLDER needs 10 GB of room, and holding a file takes up to 18 GB of memory. With --quick, each
file is only trained on once, from disk. It runs on Linux.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from benchmarks import timing

CLASSES, ROUNDS, EPOCHS = 10, 2, 3
_BLOCK, _SENTENCE = 50_000, 500
_ALL_IN_MEMORY = {"BRISKNET_HOLD_MB": "1e6"}


def blocks(size, width, row_bytes):
    """Rows and their classes."""
    random = np.random.default_rng(0)
    teacher = random.standard_normal((width, CLASSES), np.float32)
    for _ in range(round(size / row_bytes / _BLOCK)):
        rows = random.standard_normal((_BLOCK, width), np.float32)
        yield rows, (rows @ teacher).argmax(axis=1)


def write_npy(path, size, width=153):
    """The last column is the class."""
    shape = round(size / (4 * width + 4) / _BLOCK) * _BLOCK, width + 1
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for rows, labels in blocks(size, width, 4 * width + 4):
            np.column_stack([rows, labels]).astype("<f4").tofile(file)
    return ["--target", str(width), "--task", "classification"]


def write_csv(path, size, width=153):
    """One block of rows, over and over, since formatting numbers is slow."""
    rows, labels = next(blocks(_BLOCK, width, 1))
    np.savetxt(block := io.BytesIO(), np.column_stack([rows, labels]), "%.6g", ",")
    with path.open("wb") as file:
        file.write(",".join([*(f"x{each}" for each in range(width)), "y\n"]).encode())
        while file.tell() < size:
            file.write(block.getvalue())
    return ["--target", "y"]


def write_parquet(path, size, width=153):
    columns = ", ".join(f"(random() - 0.5)::FLOAT AS x{each}" for each in range(width))
    rows = f"SELECT {columns} FROM range({int(size / 4 / width)})"
    label = f"floor((x0 + x1 + 1) * {CLASSES / 2})::INT AS y"
    with duckdb.connect() as database:
        database.sql(f"SELECT *, {label} FROM ({rows})").write_parquet(str(path))
    return ["--target", "y"]


def write_pfile(path, size, width=153):
    count = 0
    with path.open("wb") as file:
        file.seek(32768)
        for rows, labels in blocks(size, width, 4 * width + 12):
            numbers = np.divmod(count + np.arange(_BLOCK), _SENTENCE)
            np.column_stack([*numbers, rows.view(np.int32), labels]).astype(">i4").tofile(file)
            count += _BLOCK
        np.arange(0, count + 1, _SENTENCE, ">i4").tofile(file)
        file.seek(0)
        file.write(_pfile_header(count, width).encode())
    return ["--window", "3"]


def _pfile_header(frames, width):
    size, sentences = frames * (width + 3), frames // _SENTENCE
    return (
        f"-pfile_header version 0 size 32768\n-num_sentences {sentences}\n-num_frames {frames}\n"
        f"-first_feature_column 2\n-num_features {width}\n-first_label_column {width + 2}\n"
        f"-num_labels 1\n-format dd{'f' * width}d\n"
        f"-data size {size} offset 0 ndim 2 nrow {frames} ncol {width + 3}\n"
        f"-sent_table_data size {sentences + 1} offset {size} ndim 1\n-end\n"
    )


class Run(NamedTuple):
    output: bytes
    seconds: float
    own_bytes: int
    resident_bytes: int
    """With the pages of mapped files, which the system takes back when it needs them."""


def run(*arguments, environment=None):
    command = [sys.executable, "-m", "brisknet", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    started, peaks = time.perf_counter(), {"RssAnon:": 0, "VmHWM:": 0}
    with subprocess.Popen(command, env=os.environ | (environment or {}), **options) as child:
        while child.poll() is None:
            for name, *values in map(
                str.split, Path(f"/proc/{child.pid}/status").read_text().splitlines()
            ):
                if name in peaks:
                    peaks[name] = max(peaks[name], 1024 * int(values[0]))
            time.sleep(0.05)
        assert child.returncode == 0, command
        return Run(child.stdout.read(), time.perf_counter() - started, *peaks.values())


def train(path, options, environment):
    """The run, and the MCUPS of its median epoch."""
    model = path.with_suffix(".model")
    options = [*options, "--model", "mlp", "--hidden", 200, "--batch-size", 256, "--epochs", EPOCHS]
    done = run("train", path, *options, "--seed", 0, "--json", "-o", model, environment=environment)
    summary = json.loads(done.output)
    assert summary["training"]["accuracy"] > 0.9
    return done, summary["mcups"]


def measure_quickly(path, options):
    done, speed = train(path, options, {})
    timing.print_row(
        f"{path.suffix}, {path.stat().st_size / 1e9:.1f} GB",
        *(f"{size / 1e6:,.0f} MB" for size in (done.own_bytes, done.resident_bytes)),
        f"{speed:,.0f}",
        f"{done.seconds:.0f} s",
    )


def measure(path, options):
    os.sync()
    rounds = [[train(path, options, each) for each in (_ALL_IN_MEMORY, {})] for _ in range(ROUNDS)]
    (held, held_speeds), (mapped, speeds) = (zip(*each) for each in zip(*rounds))
    predicting = run("predict", path.with_suffix(".model"), path, "-o", path.with_name("out.npy"))
    timing.print_row(
        f"{path.suffix}, {path.stat().st_size / 1e9:.1f} GB",
        *(f"{max(each.own_bytes for each in runs) / 1e6:,.0f} MB" for runs in (held, mapped)),
        f"{max(each.resident_bytes for each in mapped) / 1e6:,.0f} MB",
        f"{np.median(speeds) / np.median(held_speeds):.0%}",
        *(f"{np.median([each.seconds for each in runs]):.0f} s" for runs in (held, mapped)),
        f"{predicting.own_bytes / 1e6:,.0f} MB, {predicting.seconds:.0f} s",
    )


def main():
    writers = {"npy": write_npy, "pfile": write_pfile, "parquet": write_parquet, "csv": write_csv}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("kinds", nargs="*", help=", ".join(writers))
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args()
    if given.quick:
        timing.print_header("file", "own memory", "resident", "MCUPS", "command")
    else:
        memory = "own memory, held", "from disk", "resident"
        timing.print_header("file", *memory, "speed", "command, held", "from disk", "predict")
    for kind in given.kinds or writers:
        with tempfile.TemporaryDirectory(dir=given.folder) as folder:
            path = Path(folder) / f"large.{kind}"
            options = writers[kind](path, 1e9 * given.gigabytes)
            (measure_quickly if given.quick else measure)(path, options)


if __name__ == "__main__":
    main()
