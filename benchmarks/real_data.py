"""The time to a given test error on real data, whose zeros are not those of noise.

FOLDER holds the folders mnist, tabular (with letter.csv) and speech. Every library trains the same
net from the same weights, as in `benchmarks.training`. A time is that of the epochs up to the goal,
the last in part, and leaves out compiling and testing. Then brisknet's two precisions run on, and
their test errors are compared.
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import image_sets, timing
from benchmarks.image_sets import Split
from benchmarks.trainers import NARROW, TRAINERS
from brisknet.data.sequences.reading import open_sequences

SIDES = {name: make for name, make in (TRAINERS | NARROW).items() if name != "scikit-learn"}
OURS = ("brisknet", "mixed")
EPOCHS, WINDOW = 30, 9


class Task(NamedTuple):
    data: Split
    hidden: tuple
    batch: int
    goal: float

    @property
    def sizes(self):
        return self.data.X.shape[1], *self.hidden, int(self.data.y.max()) + 1

    def trainer(self, make, seed):
        """Give an epoch over the whole batches, and what gives the test error."""
        X, y, X_test, y_test = self.data
        rows = len(X) // self.batch * self.batch
        epoch, predict = make(self.sizes, self.batch, X[:rows], y[:rows], seed=seed)
        return epoch, lambda: np.mean(predict(X_test).argmax(axis=1) != y_test)


def mnist(folder):
    X, y, X_test, y_test = image_sets.idx_set(folder)
    X, X_test = (each.reshape(len(each), -1) / np.float32(255) for each in (X, X_test))
    return Split(X, y, X_test, y_test)


def letter(path):
    table = pd.read_csv(path)
    y = np.unique(table.pop("letter"), return_inverse=True)[1]
    return standardised(table.to_numpy(), y, np.arange(len(y)) >= 16_000)


def speech_frames(folder):
    """Windows of the spoken digits' frames. Takes 0 to 4 are the test part."""
    recordings = list(open_sequences(folder, None).read())
    parts = [sliding_window_view(each.frames, WINDOW, axis=0) for each in recordings]
    names = np.repeat([Path(each.name).stem for each in recordings], list(map(len, parts)))
    digits, takes = (np.array([int(each.split("_")[at]) for each in names]) for at in (0, 2))
    return standardised(np.concatenate(parts).reshape(len(names), -1), digits, takes < 5)


def standardised(X, y, is_test):
    X = ((X - X[~is_test].mean(axis=0)) / X[~is_test].std(axis=0)).astype(np.float32, order="C")
    return Split(X[~is_test], y[~is_test], X[is_test], y[is_test])


def seconds_to_goal(task, seed):
    """Time every side, with epochs in turn. The error is taken to fall evenly within an epoch."""
    going = {name: task.trainer(make, seed) for name, make in SIDES.items()}
    seconds, errors = dict.fromkeys(SIDES, 0.0), dict.fromkeys(SIDES, 1.0)
    for _ in range(EPOCHS):
        for name, (epoch, test) in list(going.items()):
            taken, error = timing.seconds(epoch, settle=True), test()
            if error <= task.goal:
                taken *= (errors[name] - task.goal) / (errors[name] - error)
                del going[name]
            seconds[name], errors[name] = seconds[name] + taken, error
    return [np.inf if name in going else each for name, each in seconds.items()]


def last_error(task, side, seed):
    """Give the mean test error of the last third of the epochs."""
    (epoch, test), errors = task.trainer(SIDES[side], seed), []
    for _ in range(EPOCHS):
        epoch()
        errors.append(test())
    return np.mean(errors[-EPOCHS // 3 :])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    folder, seeds = options.folder, range(options.seeds)
    tasks = {
        "MNIST": Task(mnist(folder / "mnist"), (256,), 128, 0.025),
        "letter": Task(letter(folder / "tabular/letter.csv"), (256, 256), 128, 0.07),
        "speech frames": Task(speech_frames(folder / "speech"), (512,), 256, 0.15),
    }
    errors = {  # first, so that no kernel is compiled on the clock
        name: [[100 * last_error(task, side, seed) for seed in seeds] for side in OURS]
        for name, task in tasks.items()
    }
    print(f"\nSeconds to the goal: median of {len(seeds)} seeds")
    timing.print_header("data", "net", "goal", *SIDES, "float32's lead", "mixed's lead")
    for name, task in tasks.items():
        times = dict(zip(SIDES, np.median([seconds_to_goal(task, seed) for seed in seeds], axis=0)))
        exact = min(times[each] for each in ("PyTorch", "JAX")) / times["brisknet"]
        narrow = min(times[each] for each in SIDES if each not in OURS) / times["mixed"]
        shape, cells = "-".join(map(str, task.sizes)), (f"{each:.2f}" for each in times.values())
        timing.print_row(name, shape, f"{task.goal:.1%}", *cells, f"{exact:.1f}x", f"{narrow:.1f}x")
    print(f"\nTest error in % after {EPOCHS} epochs: mean and standard deviation over the seeds")
    timing.print_header("data", "float32", "mixed")
    for name, both in errors.items():
        timing.print_row(name, *(f"{np.mean(it):.2f} ± {np.std(it, ddof=1):.2f}" for it in both))


if __name__ == "__main__":
    main()
