"""A forecaster's time and peak memory on ever more daily series, and its error with promotions."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import timing
from brisknet import Forecaster

DAYS, COUNTS, HORIZON = 1095, (300, 3000, 30_000), 28
WEEK = np.array([0, -0.1, -0.05, 0, 0.1, 0.3, 0.15])


def write_series(path, count):
    """One series at a time: a child's peak memory is counted from that of its parent."""
    random, days = np.random.default_rng(0), np.arange(DAYS)
    dates = (np.datetime64("2022-01-03") + days).astype(str).tolist()
    with path.open("w") as file:
        file.write("unique_id,ds,y\n")
        for number in range(count):
            year = 0.2 * np.sin(2 * np.pi * days / 365.25 + random.normal(0, 0.5))
            level = np.exp(random.uniform(0, 6) + random.normal(0, 0.01, DAYS).cumsum())
            sales = random.poisson(level * (1 + WEEK[days % 7] + year)).tolist()
            file.writelines(f"item{number},{date},{sold}\n" for date, sold in zip(dates, sales))


def train(path):
    """What the command printed, its seconds, and its peak in bytes."""
    command = [sys.executable, "-m", "brisknet", "train", path, "--horizon", str(HORIZON)]
    command += ["--seed", "0", "--json", "-o", path.with_suffix(".model")]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        report, usage = json.load(child.stdout), os.wait4(child.pid, 0)[2]
    return report, time.perf_counter() - started, usage.ru_maxrss * 1024


def with_promotions(count, multiplies, days=730, horizon=14, origins=6):
    """The RMSE of rolling forecasts as a multiple of the noise, with the known inputs and not."""
    random, steps = np.random.default_rng(7), np.arange(days + origins * horizon)
    shape, level = (count, len(steps)), np.exp(random.uniform(3, 8, (count, 1)))
    promotion, price = random.random(shape) < 0.12, 1 + 0.08 * random.standard_normal(shape)
    lift, usual = random.uniform(0.3, 0.7, (count, 1)) * promotion, 1 + WEEK[steps % 7]
    mean = usual * (1 + lift) / price if multiplies else usual + lift + 1 - price
    sales, noise = level * (mean + 0.05 * random.standard_normal(shape)), 0.05 * level
    table = pd.DataFrame(
        {
            "unique_id": np.arange(count).repeat(len(steps)),
            "ds": np.tile(np.datetime64("2022-01-03") + steps, count),
            "y": sales.ravel(),
            "promotion": promotion.ravel(),
            "price": (price * random.uniform(1, 30, (count, 1))).ravel(),
        }
    )
    step, ratios = np.tile(steps, count), []
    for known in (["promotion", "price"], None):
        model = Forecaster(horizon, known=known, random_state=0).fit(table[step < days])
        ahead = [
            model.predict(table[step < end], table if known else None)["forecast"].to_numpy()
            for end in range(days, len(steps), horizon)
        ]
        errors = np.hstack([each.reshape(count, -1) for each in ahead]) - sales[:, days:]
        ratios.append(np.sqrt(np.mean((errors / noise) ** 2)))
    return ratios


def main():
    timing.print_header("series", "rows", "time", "of which training", "peak", "MASE", "naive")
    with tempfile.TemporaryDirectory() as folder:
        for count in COUNTS:
            write_series(path := Path(folder) / "series.csv", count)
            report, seconds, peak = train(path)
            assert report["series"] == count
            scores = report["validation"]
            timing.print_row(
                *(f"{each:,}" for each in (count, count * DAYS)),
                *(f"{each:.0f} s" for each in (seconds, report["seconds"])),
                f"{peak / 1e9:.2f} GB",
                *(f"{each['mase']:.3f}" for each in (scores, scores["baseline"])),
            )
    timing.print_header("series", "effects", "with --known", "without")
    for count in 1, 50:
        for multiplies in True, False:
            ratios = (f"{each:.2f}" for each in with_promotions(count, multiplies))
            timing.print_row(count, "multiply" if multiplies else "add", *ratios)


if __name__ == "__main__":
    main()
