"""The published Quickprop and Cascade experiments, run again from the seeds 0, 1, 2, ..."""

import argparse
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks import puzzles, timing
from brisknet import CascadeClassifier, CascadeRegressor, MLPClassifier

ALGORITHMS = ("cascor", "cascade2")


def exclusive_or(seed, **solver):
    """Epochs to Fahlman's 40-20-40 criterion, those before a restart included."""
    model = MLPClassifier(
        2, "tanh", success_error=0.4, max_iter=20_000, random_state=seed, **solver
    )
    x, y = puzzles.exclusive_or()
    solved = np.abs(model.fit(x, y).predict_proba(x)[:, 1] - y).max() < 0.4
    return model.n_iter_ if solved else np.inf


def spirals(seed, algorithm):
    x, y = puzzles.two_spirals()
    model = CascadeClassifier(algorithm=algorithm, early_stopping=False, random_state=seed).fit(
        x, y
    )
    return np.abs(model.predict_proba(x)[:, 1] - y).max() < 0.4, model.n_units_, model.n_iter_


def parity(seed, algorithm):
    x, y, *unseen = puzzles.parity(10, 256, seed)
    model = CascadeClassifier(algorithm=algorithm, early_stopping=False, random_state=seed)
    return 1 - model.fit(x, y).score(*unseen)


def mackey_glass(seed, algorithm):
    """The squared error over the targets' variance. Its root is the error index."""
    x, y, *unseen = puzzles.mackey_glass()
    model = CascadeRegressor(
        algorithm=algorithm, early_stopping=False, max_units=20, random_state=seed
    )
    return 1 - model.fit(x, y).score(*unseen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds, row = range(parser.parse_args().seeds), timing.print_row
    warnings.simplefilter("ignore", ConvergenceWarning)  # the table counts the unsolved runs
    timing.print_header("experiment", "measured")
    quickprop = {
        "solver": "quickprop",
        "loss": "atanh_error",
        "learning_rate_init": 4,
        "restart_after": 40,
    }
    backprop = {
        "solver": "sgd",
        "loss": "squared_error",
        "learning_rate_init": 1,
        "n_iter_no_change": np.inf,
    }
    for name, solver in (("Quickprop", quickprop), ("back-propagation", backprop)):
        epochs = [exclusive_or(seed, **solver) for seed in seeds]
        row(
            f"XOR, {name}",
            f"median {np.median(epochs):g} epochs; {np.isfinite(epochs).sum()} solved",
        )
    for algorithm in ALGORITHMS:
        solved, units, epochs = np.transpose([spirals(seed, algorithm) for seed in seeds])
        sizes = f"mean {units.mean():.1f} units, median {np.median(units):g}"
        row(
            f"Two spirals, {algorithm}",
            f"{solved.sum()} solved; {sizes}; {epochs.mean():.0f} epochs",
        )
    for algorithm in ALGORITHMS:
        errors = [parity(seed, algorithm) for seed in seeds]
        row(f"Parity, {algorithm}", f"mean test error {np.mean(errors):.1%}")
    squares = {each: [mackey_glass(seed, each) for seed in seeds] for each in ALGORITHMS}
    for algorithm, errors in squares.items():
        row(f"Mackey-Glass, {algorithm}", f"mean error index {np.sqrt(errors).mean():.4f}")
    ratio = np.mean(squares["cascor"]) / np.mean(squares["cascade2"])
    row("Mackey-Glass", f"cascade2 has {ratio:.1f} times less squared error")


if __name__ == "__main__":
    main()
