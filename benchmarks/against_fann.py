"""Cascade training against libfann's, on one core: the same work, and then each side's defaults."""

import argparse
import math
import os
import time
from ctypes import c_uint
from pathlib import Path

import numpy as np

from benchmarks import libfann, timing
from brisknet import CascadeClassifier, CascadeRegressor, read_fann_data

SETS = ("thyroid", "gene", "building", "parity13")
UNITS, EPOCHS = 20, 150
FEWEST = 50  # epochs that libfann gives its outputs by default; brisknet solves for them
FIXED = {
    "max_iter": EPOCHS,
    "patience": 0,
    "early_stopping": False,
    "n_iter_no_change": math.inf,
    "random_state": 0,
}
FANN_UNITS = 30  # libfann has no default
LINEAR, TANH = 0, 5


def fann_cascade(path, units, pool=None, output_epochs=None):
    """With a pool, every phase has a fixed length and the units are like ours."""
    x, y = read_fann_data(path)
    data = libfann.call("read_train_from_file", path)
    network = libfann.call("create_shortcut", 2, x.shape[1], y.shape[1])
    if pool:
        fixed = {
            "activation_function_output": [LINEAR],
            "train_error_function": [LINEAR],
            "cascade_activation_functions": [np.int32([TANH]), 1],
            "cascade_activation_steepnesses": [np.float32([1]), 1],
            "cascade_num_candidate_groups": [pool],
        }
        for end in ("min", "max"):
            fixed[f"cascade_{end}_cand_epochs"] = [EPOCHS]
            fixed[f"cascade_{end}_out_epochs"] = [output_epochs]
        for name, values in fixed.items():
            libfann.call(f"set_{name}", network, *values)
    libfann.call("cascadetrain_on_data", network, data, units, 0, 0.0)
    assert not pool or libfann.call("get_num_layers", network, result=c_uint) == units + 2
    return network


def same_work(path, pool, rounds):
    x, y = read_fann_data(path)

    def ours(algorithm):
        model = CascadeRegressor(algorithm=algorithm, pool_size=pool, max_units=UNITS, **FIXED)
        seconds = timing.seconds(lambda: model.fit(x, y.squeeze()))
        assert model.n_iter_ >= model.n_units_ * EPOCHS
        return seconds * UNITS * EPOCHS / model.n_iter_  # parity may be solved a unit early

    def theirs(output_epochs):
        return timing.seconds(lambda: fann_cascade(path, UNITS, pool, output_epochs))

    ours("cascade2"), ours("cascor")  # to compile
    laps = [
        (ours("cascade2"), ours("cascor"), theirs(EPOCHS), theirs(FEWEST)) for _ in range(rounds)
    ]
    second, first, *fann = np.median(laps, axis=0)
    leads = (f"{fann[0] / each:.0f}x ({fann[1] / each:.0f}x)" for each in (second, first))
    return f"{fann[0]:.1f} s ({fann[1]:.1f} s)", *leads


def labels(outputs):
    return outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0.5


def defaults(path, seeds):
    (x, y), (new_x, new_y) = read_fann_data(path), read_fann_data(path.with_suffix(".test"))
    classifies = len(np.unique(y)) == 2

    def error(predicted):
        if classifies:
            return 100 * np.mean(predicted != labels(new_y))
        return np.sqrt(np.mean((predicted - new_y) ** 2))

    def ours(seed):
        estimator = CascadeClassifier if classifies else CascadeRegressor
        return estimator(random_state=seed).fit(x, labels(y) if classifies else y).predict(new_x)

    def theirs(seed):  # libfann seeds itself
        outputs = libfann.run(fann_cascade(path, FANN_UNITS), new_x)
        return labels(outputs) if classifies else outputs

    def summary(side):
        start = time.perf_counter()
        errors = [error(side(seed)) for seed in range(seeds)]
        seconds = (time.perf_counter() - start) / seeds
        return f"{np.mean(errors):.3g}{'%' * classifies}", f"{seconds:.1f} s"

    return *summary(ours), *summary(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with FANN's thyroid.train, gene.test and so on")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=1, help="for the defaults; 0 leaves them out")
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) > 1:
        passed = [options.folder, "--rounds", options.rounds, "--seeds", options.seeds]
        return timing.run_on_cores(1, __spec__.name, *passed)
    paths = {name: options.folder / f"{name}.train" for name in SETS}
    timing.print_header(
        "data", "pool", f"libfann (with {FEWEST} output epochs)", "cascade2", "cascor"
    )
    for name, path in paths.items():
        for pool in (8, 16):
            timing.print_row(name, pool, *same_work(path, pool, options.rounds))
    if options.seeds:
        timing.print_header("data", "test error: brisknet", "time", "libfann", "time")
        for name, path in paths.items():
            timing.print_row(name, *defaults(path, options.seeds))
    return None


if __name__ == "__main__":
    main()
