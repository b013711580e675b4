"""Search for the styles of tabular members on the tuning tables, and order them as a portfolio.

An evolution breeds styles that do well on some of the tables, alone and beside the others. Each in
the portfolio is then the one that most lowers the ensemble's error, for the time that it adds.
"""

import argparse
import json
import math
import time
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import brisknet
from benchmarks import table_sets
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import predictor_of
from brisknet.data.dataset import Dataset
from brisknet.data.encoding import line_of
from brisknet.estimators import inputs
from brisknet.model.model import BagHistory, TrainingState
from brisknet.training.driver import Observer
from brisknet.training.tabular import portfolio
from brisknet.training.tabular.objective import one_hot
from brisknet.training.tabular.pool import Pool
from brisknet.training.tabular.recipe import recipe_for
from brisknet.training.tabular.runs import MemberRuns, MemberTask, prepared

RANGES = {
    "epochs": (4, 40),
    "batch": (32, 256),
    "rate": (0.001, 0.05),
    "weight_decay": (0.005, 1.5),
    "spread": (0.15, 4),
    "frequency": (0.02, 4),
    "ramp_height": (0.01, 1),
    "factor_rate": (2, 100),
    "mix_rate": (0.3, 15),
    "frequency_rate": (0.2, 15),
}
CHOICES = {
    "activation": ["relu", "relu", "silu", "silu", "elu", "gelu", "tanh"],
    "direct": [False, True],
    "beta_2": [0.9, 0.95, 0.99],
    "dropout": [0, 0, 0, 0.05, 0.1, 0.2, 0.35],
    "smoothing": [0, 0, 0.01, 0.02, 0.05, 0.1],
    "depth": [1, 2, 2, 4],
    "waves": [2, 4, 8, 16],
    "ramps": [2, 4, 12, 24, 48, 64],
    "narrowing": [0, 0.12, 0.25, 0.35],
    "lengthening": [0.2, 0.3, 0.4, 0.5],
}
WIDTHS = [32, 48, 64, 96, 128, 192, 256]
PRICES_OF_TIME = [0.022] * 4 + [0.008] * 8
"""For each place, the fall in the error's logarithm that must pay for a rise of 1 in the time's."""
FLOOR = 0.02
"""It is added to a log-loss, whose ratios would be mostly luck near zero."""


class Task(NamedTuple):
    runs: MemberRuns
    test: Dataset
    classifies: bool


class Trial(NamedTuple):
    """A style's member on one task, with its outputs for the test rows as terms of a mean."""

    member: object
    terms: np.ndarray
    seconds: float


def task_of(split):
    kind = brisknet.TabularClassifier if split.classifies else brisknet.TabularRegressor
    settings = kind(n_jobs=1)
    job = settings._job(inputs.FitArguments(split.X, split.y, None, None), continues=False)
    job, objective = prepared(settings, job)
    features = inputs.validation_features(split.X_test[:2000], job.encoding)
    targets, line = job.decoding.encode(split.y_test[:2000].to_numpy()), line_of(job.encoding)
    test = Dataset.whole(features, targets - line.at(features) if line else targets)
    runs = MemberRuns(settings, job, objective, TrainingState(0), BagHistory(), Observer())
    return Task(runs, test, split.classifies)


def with_few_rows(split):
    y = split.y.sample(portfolio.FEW_ROWS * 2 // 3, random_state=0)
    known = split.y_test.isin(y) | (not split.classifies)
    return split._replace(
        X=split.X.loc[y.index], y=y, X_test=split.X_test[known], y_test=split.y_test[known]
    )


def trial_of(style, task):
    runs, started = task.runs, time.thread_time()
    (member,) = runs.train_all([MemberTask(recipe_for(style, runs.settings, runs.job), 0)])
    seconds = time.thread_time() - started
    outputs = predictor_of(member.network).outputs(task.test.features, Hardware(1))
    slim = member._replace(network=None)
    return Trial(slim, runs.objective.terms(outputs), seconds)


def merit(trials, task, price):
    """Give the logarithm of the test error of a pool of trials, plus the price of their time."""
    objective, terms = task.runs.objective, {id(it.member): it.terms for it in trials}
    (pool := Pool(objective, compares=True)).add(each.member for each in trials)
    mean = sum(share * terms[id(member)] for member, share in pool.chosen(len(trials)))
    outputs, targets = objective.outputs(mean), one_hot(task.test, mean.shape[1])
    if not task.classifies:
        error = np.sqrt(np.square(outputs - targets).mean())
    else:
        own = (outputs * targets).sum(axis=1) + (1 - outputs[:, 0]) * (1 - targets.sum(axis=1))
        error = FLOOR - np.log(own.clip(1e-7)).mean()
    return math.log(error) + price * math.log(sum(each.seconds for each in trials))


def mutated(style, random, chance=0.3):
    changes = {}
    for name, (low, high) in RANGES.items():
        if random.random() < chance:
            value = getattr(style, name) * random.lognormal(0, math.log(high / low) / 5)
            changes[name] = float(f"{np.clip(value, low, high):.2g}")
    for name, values in CHOICES.items():
        if random.random() < 0.6 * chance:
            changes[name] = values[random.integers(len(values))]
    if random.random() < chance:
        widths = random.choice(WIDTHS, random.choice([1, 2, 2, 3])).tolist()
        changes["hidden"] = tuple(sorted(widths, reverse=True))
    style = replace(style, **changes)
    return replace(style, epochs=round(style.epochs), batch=round(style.batch))


def evolved(styles, tasks, count, random):
    """Give the trials of some styles and of so many more, whose parents lead on a few tables."""
    trials, merits = {}, {}
    for number in range(len(styles) + count):
        if number < len(styles):
            style = styles[number]
        else:
            judges = random.choice(len(tasks), random.choice([4, len(tasks)]), replace=False)
            ranked = sorted(merits, key=lambda each: merits[each][judges].sum())
            style = mutated(ranked[min(random.geometric(0.3), len(ranked)) - 1], random)
        try:
            trials[style] = own = [trial_of(style, task) for task in tasks]
        except brisknet.DivergenceError:
            continue
        firsts = trials[styles[0]]
        merits[style] = np.array(
            [
                0.3 * merit([it], task, 0.01) + 0.9 * merit([first, it], task, 0.01)
                for it, first, task in zip(own, firsts, tasks)
            ]
        )
    return trials


def ordered(trials, tasks, count):
    """Choose styles greedily. No one table counts for more than a tenth of its error."""
    chosen = []
    for price in PRICES_OF_TIME[:count]:
        left = [each for each in trials if each not in chosen]
        merits = np.array(
            [
                [
                    merit([trials[it][at] for it in (*chosen, new)], task, price)
                    for at, task in enumerate(tasks)
                ]
                for new in left
            ]
        )
        chosen.append(
            left[(merits - np.median(merits, axis=0)).clip(-0.1, 0.1).sum(axis=1).argmin()]
        )
    return chosen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the files that table_sets.py names")
    parser.add_argument("output", type=Path, help="a file in the form of portfolio.json")
    parser.add_argument("--styles", type=int, default=250, help="new ones, for each list")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    splits = [next(table_sets.splits_of(name, arguments.folder)) for name in table_sets.TUNING]
    random, found = np.random.default_rng(0), {}
    for name, own, count in [
        ("classes", [each for each in splits if each.classifies], len(PRICES_OF_TIME)),
        ("quantities", [each for each in splits if not each.classifies], len(PRICES_OF_TIME)),
        ("few_rows", list(map(with_few_rows, splits)), 4),
    ]:
        tasks = list(map(task_of, own))
        trials = evolved(portfolio.styles_for(tasks[0].runs.job), tasks, arguments.styles, random)
        found[name] = list(map(asdict, ordered(trials, tasks, count)))
    arguments.output.write_text(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
