"""conv1d with its defaults beside MiniRocket, on the UCR and UEA sets in aeon's wheel.

    pip install numba deprecated packaging pandas && pip install --no-deps aeon==1.6.0
    python -m benchmarks.whole_series [--tuning] [SET ...]

aeon asks for a Numba whose llvmlite is older than brisknet's, but runs with the latest.
Each set has its given split. With --tuning, three folds of the training part stand in for that.
MiniRocket takes series of one length, so shorter ones are padded with their last values for it.
"""

import argparse
import time
from importlib.resources import files

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from aeon.datasets import load_from_ts_file
from sklearn.model_selection import StratifiedKFold

from benchmarks import timing
from brisknet import ConvNetClassifier

SETS = [
    "ACSF1",
    "ArrowHead",
    "BasicMotions",
    "GunPoint",
    "ItalyPowerDemand",
    "JapaneseVowels",
    "OSULeaf",
    "PickupGestureWiimoteZ",
]


def part(name, which):
    """A list of series of (steps, channels), and their labels."""
    series, labels = load_from_ts_file(
        str(files("aeon.datasets") / "data" / name / f"{name}_{which}.ts")
    )
    return [each.T for each in series], labels


def splits(name, tuning):
    series, labels = training = part(name, "TRAIN")
    if not tuning:
        return [(training, part(name, "TEST"))]
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(series, labels)
    return [[([series[at] for at in own], labels[own]) for own in fold] for fold in folds]


def conv1d(training, test):
    return ConvNetClassifier("conv1d", random_state=0).fit(*training).score(*test)


def minirocket(training, test):
    length = max(map(len, training[0] + test[0]))

    def padded(series, labels):
        return np.array(
            [np.pad(it, ((0, length - len(it)), (0, 0)), "edge").T for it in series]
        ), labels

    return (
        MiniRocketClassifier(n_jobs=-1, random_state=0)
        .fit(*padded(*training))
        .score(*padded(*test))
    )


def measured(method, pairs):
    started = time.perf_counter()
    return np.mean([method(*each) for each in pairs]), time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET")
    parser.add_argument("--tuning", action="store_true")
    given, results = parser.parse_args(), []
    for name in "ItalyPowerDemand", "BasicMotions":  # Numba compiles for one channel and for many
        minirocket(*splits(name, True)[0])
    timing.print_header("set", "conv1d", "seconds", "MiniRocket", "seconds")
    for name in given.sets:
        results.append(
            [measured(each, splits(name, given.tuning)) for each in (conv1d, minirocket)]
        )
        timing.print_row(
            name,
            *(it for score, seconds in results[-1] for it in (f"{score:.1%}", f"{seconds:.1f}")),
        )
    timing.print_row(
        "mean",
        *(
            it
            for score, seconds in np.mean(results, 0)
            for it in (f"{score:.1%}", f"{seconds:.1f}")
        ),
    )


if __name__ == "__main__":
    main()
