"""Measure test error, log-loss and fit time on public tables, with defaults on every side.

The tabular recipe was tuned on these tables, so publish only the times. unseen_tables.py measures
accuracy fairly.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import metrics, neural_network

import brisknet
from benchmarks import table_sets, timing


class Result(NamedTuple):
    error: float
    """Percent of labels, or the root of the mean square."""
    log_loss: float
    seconds: float


def tabular(preset, classifies, seed):
    kind = brisknet.TabularClassifier if classifies else brisknet.TabularRegressor
    return kind(preset=preset, random_state=seed)


SIDES = {
    "scikit-learn's MLP": partial(table_sets.perceptron, neural_network),
    "Boosting": table_sets.boosting,
    "brisknet's MLP": partial(table_sets.perceptron, brisknet),
    "fast": partial(tabular, "fast"),
    "best": partial(tabular, "best"),
}


def result_of(model, split):
    seconds = timing.seconds(partial(model.fit, split.X, split.y), settle=True)
    predicted = model.predict(split.X_test)
    if not split.classifies:
        return Result(metrics.root_mean_squared_error(split.y_test, predicted), np.nan, seconds)
    loss = metrics.log_loss(split.y_test, model.predict_proba(split.X_test), labels=model.classes_)
    return Result(100 * np.mean(predicted != split.y_test), loss, seconds)


def measure(splits, seeds):
    """For each side, a result whose fields are arrays of (tables, seeds)."""
    for split in splits:  # so that nothing is loaded or compiled on the clock
        for side in SIDES.values():
            side(split.classifies, 0).fit(split.X[:300], split.y[:300])
    results = np.array(
        [
            [result_of(side(split.classifies, seed), split) for side in SIDES.values()]
            for split in splits
            for seed in range(seeds)
        ]
    ).reshape(len(splits), seeds, len(SIDES), -1)
    return {name: Result(*own) for name, own in zip(SIDES, results.transpose(2, 3, 0, 1))}


def print_tables(names, results):
    for field in Result._fields:
        timing.print_header(field, *results)
        for place, name in enumerate(names):
            values = [getattr(result, field)[place] for result in results.values()]
            if not np.isnan(values).any():
                timing.print_row(name, *(f"{v.mean():.5g} ± {np.ptp(v) / 2:.2g}" for v in values))


def print_ratios(results):
    for rival in list(results)[:2]:
        timing.print_header(f"over {rival}", "error", "worst error", "log-loss", "total time")
        for name, own in results.items():
            errors, losses = (own[at].mean(1) / results[rival][at].mean(1) for at in (0, 1))
            ratios = (
                timing.geometric_mean(errors),
                errors.max(),
                timing.geometric_mean(losses[~np.isnan(losses)]),
                own.seconds.sum() / results[rival].seconds.sum(),
            )
            timing.print_row(name, *(f"{each:.3f}" for each in ratios))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the files that table_sets.py names")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--proben", action="store_true", help="four other tables, in FANN's files")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    read = table_sets.proben_tables if arguments.proben else table_sets.eight_tables
    splits = read(arguments.folder)
    results = measure(splits.values(), arguments.seeds)
    print_tables(splits, results)
    print_ratios(results)


if __name__ == "__main__":
    main()
