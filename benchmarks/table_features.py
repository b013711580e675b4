"""Measure what a tabular model offers beside its error: time limits, distilling and explanations.

The errors are of the first split of each table in the test part, over that of the preset fast.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import brisknet
from benchmarks import table_sets, timing
from benchmarks.tables import THREADS, error_of
from brisknet.training.tabular.distilling import kilobytes

LIMITS = (1, 4)
SETTINGS = {
    "fast": {},
    **{f"time_limit={each}": {"time_limit": each} for each in LIMITS},
    "n_members=1": {"n_members": 1},
    "max_size=50": {"max_size": 50},
}


def fitted(split, **settings):
    """Give the model, and the seconds that it took."""
    kind = brisknet.TabularClassifier if split.classifies else brisknet.TabularRegressor
    model = kind(random_state=0, n_jobs=THREADS, **settings)
    return model, timing.seconds(partial(model.fit, split.X, split.y))


def figures_of(split, settings):
    model, seconds = fitted(split, **settings)
    own = model._fitted.model
    return (
        error_of(model, split),
        seconds,
        kilobytes(own.encoding, [it.topology for it in own.members]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the files that table_sets.py names")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    splits = [next(table_sets.splits_of(name, folder)) for name in table_sets.TEST]
    for split in splits:  # so that little is compiled on the clock
        fitted(split, preset="best", max_iter=1)
    results = np.array([[figures_of(it, own) for own in SETTINGS.values()] for it in splits])
    timing.print_header("Setting", "Error", "Least seconds", "Most seconds", "Median kB", "Most kB")
    for name, (errors, seconds, sizes) in zip(SETTINGS, results.transpose(1, 2, 0)):
        error = f"{timing.geometric_mean(errors / results[:, 0, 0]):.3f}"
        times = (f"{each:.2f}" for each in (seconds.min(), seconds.max()))
        timing.print_row(name, error, *times, f"{np.median(sizes):.0f}", f"{sizes.max():.0f}")
    adult = next(table_sets.splits_of("adult", folder))
    rounds = [
        timing.seconds(partial(fitted(adult)[0].explain, adult.X_test[:1000])) for _ in range(3)
    ]
    print(f"\nA first explanation of 1,000 rows of adult takes {np.median(rounds):.2f} s.")


if __name__ == "__main__":
    main()
