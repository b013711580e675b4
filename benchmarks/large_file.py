"""The peak memory and the time of `brisknet train`, with its defaults, on ever longer CSV files."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import timing

COLUMNS, ROWS, _BLOCK = 50, (125_000, 250_000, 500_000, 1_000_000), 5000


def write_table(path, rows):
    """In blocks: a child's peak memory is counted from that of its parent."""
    random = np.random.default_rng(0)
    with path.open("w") as file:
        print(*(f"x{number}" for number in range(COLUMNS)), "y", sep=",", file=file)
        for _ in range(rows // _BLOCK):
            x = random.standard_normal((_BLOCK, COLUMNS))
            y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3:].sum(axis=1) / 7 > 0
            np.savetxt(file, np.column_stack([x, y]), "%.6g", ",")


def train(path):
    """What the command printed, its seconds, and its peak in bytes."""
    command = [sys.executable, "-m", "brisknet", "train", path, "--target", "y", "--seed", "0"]
    command += ["--json", "-o", path.with_suffix(".model")]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        summary, usage = json.load(child.stdout), os.wait4(child.pid, 0)[2]
    return summary, time.perf_counter() - started, usage.ru_maxrss * 1024


def main():
    timing.print_header("rows", "float32 data", "peak", "time", "of which training", "validation")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for rows in ROWS:
            write_table(path, rows)
            summary, seconds, peak = train(path)
            assert summary["training"]["rows"] == rows
            timing.print_row(
                f"{rows:,}",
                *(f"{size / 1e6:.0f} MB" for size in (4 * rows * COLUMNS, peak)),
                *(f"{each:.1f} s" for each in (seconds, summary["seconds"])),
                f"{summary['validation_score']:.2%}",
            )


if __name__ == "__main__":
    main()
