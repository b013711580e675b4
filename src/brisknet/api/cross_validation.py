"""Scores with their spread, from fits that each leave out one fold of a table's rows.

Each fold is a run of its own, from how its columns are read to its threshold. So nothing of the
rows that it is scored on reaches its model.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.assessment import Refit
from brisknet.api.inputs.targets import targets_in
from brisknet.api.problems.reading import ProblemReader
from brisknet.api.progress import step_progress
from brisknet.api.scores import Figures
from brisknet.backends.hardware import Hardware
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.groups import group_numbers
from brisknet.data.messages import counted
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table
from brisknet.data.timing.clocks import named_clock
from brisknet.errors import BrisknetError
from brisknet.events import Listener, listening, progress
from brisknet.training.families import family_of

Rows = NDArray[np.intp]

_NO_SCORES = ("rows", "positive", "beats_baseline")


@dataclass(frozen=True)
class CrossValidation:
    """A table, and for each fold the rows that it trains on and those that it is scored on."""

    reader: ProblemReader
    table: Table
    folds: list[tuple[Rows, Rows]]
    order: str

    @classmethod
    def of(
        cls, reader: ProblemReader, decoding: Decoding, count: int, time: list[str]
    ) -> "CrossValidation":
        """Plan so many folds, for the task that the whole table has."""
        if reader.forecast or reader.windowing or family_of(reader.settings).is_convolutional:
            raise BrisknetError(
                "--cv is for a table's rows, not images, signals or lags. Use --hold-out or --test."
            )
        task = "regression" if isinstance(decoding, Regression) else "classification"
        with listening(Listener()):  # what is odd has been said
            table = None if reader.data.if_large() else reader.table()
            if table is None or isinstance(table, SparseTable):
                raise BrisknetError(
                    f"--cv takes a dense table that fits in memory, which {reader.data.path} is "
                    "not. Use --hold-out or --test."
                )
            answers = reader.goal(table)[0]
            rows, values = np.arange(len(table))[answers.rows], answers.values(decoding)
        keys = table.names_in(reader.group)
        groups = group_numbers(table, keys)[rows] if keys else None
        if time:
            order, folds = "in time order", _in_time(table, time, rows, groups, count)
        else:
            classes = decoding.numbers(values) if isinstance(decoding, Classes) else 0 * rows
            places = _at_random(classes, count) if groups is None else _by_groups(groups, count)
            order = "at random" if groups is None else "by groups"
            folds = [(rows[places != each], rows[places == each]) for each in range(count)]
        if not all(len(part) for fold in folds for part in fold):
            few = "times" if time else "rows" if groups is None else "groups"
            hint = ", or no group begins after the first rows" if time and keys else ""
            raise BrisknetError(f"there are too few {few} for {count} folds{hint}: lower --cv")
        return cls(replace(reader, task=task, hold_out=None), table, folds, order)

    def scores(self, fit: Refit, hardware: Hardware) -> Figures:
        """Fit and score each fold, and give every score's mean and standard deviation."""
        by_fold = list(self._scores_by_fold(fit, hardware))
        names = (name for each in by_fold for name in each if name not in _NO_SCORES)
        scores = {
            name: {
                "mean": float(np.mean(values)),
                "std": float(np.std(values, ddof=1)) if len(values) > 1 else None,
                "baseline": _mean([each["baseline"].get(name) for each in by_fold]),
                "by_fold": [each.get(name) for each in by_fold],
            }
            for name in dict.fromkeys(names)
            if (values := [it[name] for it in by_fold if isinstance(it.get(name), float)])
        }
        rows = sum(each["rows"] for each in by_fold)
        return {"folds": len(by_fold), "order": self.order, "rows": rows, "scores": scores}

    def _scores_by_fold(self, fit: Refit, hardware: Hardware) -> Iterator[Figures]:
        with progress("cross-validating", len(self.folds)) as bar:
            for number, (training, held) in enumerate(self.folds):
                title = f"fold {number + 1}/{len(self.folds)}"
                try:
                    with listening(Listener()):
                        problem = self.reader.read(self.table.part(training))
                        trained = fit(
                            problem.job, step_progress(bar, number, title, problem.settings)
                        )
                        model, rest = trained.model, self.table.part(held)
                        known = targets_in(self.reader.data, rest, model.decoding, ())
                        examples = known.of(model.encoding.encode(rest), model.decoding)
                except BrisknetError as error:
                    rows = counted(len(training), "row")
                    raise BrisknetError(
                        f"{title} of --cv failed, with {rows} to learn from. A lower --cv gives it "
                        f"more. The cause: {error}"
                    ) from None
                yield examples.scores(trained.predictor, hardware)


def _mean(values: list[Any]) -> float | None:
    known = [each for each in values if each is not None]
    return float(np.mean(known)) if known else None


def _at_random(classes: NDArray[Any], count: int) -> Rows:
    """Deal the rows out to the folds, one class after another."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    return np.argsort(shuffled[np.argsort(classes[shuffled], kind="stable")]) % count


def _by_groups(groups: Rows, count: int) -> Rows:
    """Give each group, from the largest down, to the fold that has the fewest rows."""
    sizes, totals = np.bincount(groups), np.zeros(count)
    places, shuffled = np.zeros_like(sizes), np.random.default_rng(0).permutation(len(sizes))
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        places[group] = totals.argmin()
        totals[places[group]] += sizes[group]
    return places[groups]


def _in_time(
    table: Table, names: list[str], rows: Rows, groups: Rows | None, count: int
) -> list[tuple[Rows, Rows]]:
    """Cut time into one stretch more than there are folds. Each learns from all before its own.

    Rows of one time stay together. A group that a fold has learnt from is not scored by it.
    """
    clock = named_clock(table, table.names_in(names))
    if (gaps := np.isnan(times := clock.times[rows])).any():
        where = np.isin(np.arange(len(table)), rows[gaps])
        raise table[clock.sources[0].name].error(where, "the time is missing, which --cv needs")
    _, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    stretches = ((sizes.cumsum() - sizes / 2) * (count + 1) // len(rows)).astype(int)
    if len(np.unique(stretches)) <= count:  # a few times have most of the rows
        stretches = np.arange(len(sizes)) * (count + 1) // len(sizes)
    folds = []
    for stretch in range(1, count + 1):
        is_before, is_scored = stretches[places] < stretch, stretches[places] == stretch
        if groups is not None:
            is_scored &= ~np.isin(groups, groups[is_before])
        folds.append((rows[is_before], rows[is_scored]))
    return folds
