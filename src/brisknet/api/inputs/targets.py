"""A table's target columns, as the classes or quantities of a model."""

from collections.abc import Collection, Sequence
from itertools import starmap, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.examples import RowExamples
from brisknet.api.inputs.findings import (
    AT_ONCE,
    Finding,
    Findings,
    point_out_respelt,
    point_out_unknown,
)
from brisknet.api.inputs.sources import DataFile
from brisknet.data import targets
from brisknet.data.column_source import Source
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.features import Features
from brisknet.data.table import Column, Table, folded
from brisknet.errors import BrisknetError


class TargetColumns(NamedTuple):
    """The target columns, cut down to the rows that have all of them."""

    columns: list[Column]
    rows: NDArray[np.intp] | slice

    @classmethod
    def among(
        cls, columns: list[Column], findings: Findings = AT_ONCE, categorical: Collection[Any] = ()
    ) -> "TargetColumns":
        """Take the training rows that have every target. Some may be named as `categorical`."""
        told = {folded(str(each)) for each in categorical}
        prepared = [targets.to_learn(each, folded(each.name) in told) for each in columns]
        return cls.present(prepared, findings)

    @classmethod
    def known(
        cls, columns: list[Column], decoding: Decoding, findings: Findings = AT_ONCE
    ) -> "TargetColumns":
        """Take the rows that have every target of a model that exists."""
        return cls.present([targets.to_score(each, decoding) for each in columns], findings)

    @classmethod
    def present(cls, columns: list[Column], findings: Findings) -> "TargetColumns":
        gaps = np.any([each.gaps() for each in columns], axis=0)
        findings.add("missing target", gaps, lambda: _lack_of_target(columns, gaps))
        if not gaps.any():
            return cls(columns, slice(None))
        rows = np.flatnonzero(~gaps)
        return cls([each.part(rows) for each in columns], rows)

    def values(self, decoding: Decoding, findings: Findings = AT_ONCE) -> NDArray[Any]:
        """Give the labels, spelt as the model has them, or the numbers."""
        if isinstance(decoding, Classes):
            return _known_labels(targets.label_column(self.columns), decoding, findings)
        if len(self.columns) != decoding.width:
            source, count = self.columns[0].source, len(self.columns)
            raise BrisknetError(f"the model has {decoding.width} outputs, and {source} has {count}")
        sources = decoding.sources if isinstance(decoding, Regression) else ()
        values = np.column_stack([*starmap(_numbers, zip_longest(self.columns, sources))])
        return values if decoding.width > 1 else values[:, 0]

    def of(
        self, features: Features, decoding: Decoding, findings: Findings = AT_ONCE
    ) -> RowExamples:
        """Pair the targets with their rows' features."""
        kept = features if isinstance(self.rows, slice) else features[self.rows]
        return RowExamples(kept, self.values(decoding, findings))

    def for_every_row(self, encoded: NDArray[Any], count: int) -> NDArray[Any]:
        """Fill in targets for the rows that lack one.

        They borrow other rows' at random, which favours no word or column when inputs are chosen.
        """
        if isinstance(self.rows, slice):
            return encoded
        filled = np.random.default_rng(0).choice(encoded, count)
        filled[self.rows] = encoded
        return filled


def targets_in(
    file: DataFile, table: Table, decoding: Decoding, names: Sequence[str]
) -> TargetColumns:
    return TargetColumns.known(mark_targets(file, table, decoding, names), decoding)


def mark_targets(
    file: DataFile, table: Table, decoding: Decoding, names: Sequence[str]
) -> list[Column]:
    """Find a model's target columns in a table, and mark them so that they are not inputs."""
    advice = "Name the answers with --target, or give a file of them with --labels."
    if file.purpose == "test":
        advice = "If the answers are in another file, give it with --test-labels."
    present = set(map(folded, table.columns))
    if not names and present.issuperset(map(folded, decoding.names)):
        names = decoding.names
    if decoding.names and not (names or table.targets):
        lacking = next(each for each in decoding.names if folded(each) not in present)
        raise BrisknetError(f"{table.lack_of(lacking)} {advice}")
    if not (columns := targets.target_columns(table, names)):
        raise BrisknetError("the model does not know its target's name: give it with --target")
    table.targets = tuple(each.name for each in columns)
    return columns


def _numbers(column: Column, source: Source | None) -> NDArray[np.float64]:
    """Read a target's numbers, as training's were written if the model knows that."""
    return source.finite_numbers(column) if source else column.numbers()


def _lack_of_target(columns: list[Column], gaps: NDArray[np.bool_]) -> Finding:
    first = next(each for each in columns if each.gaps()[gaps.argmax()])
    return Finding(
        first.error(gaps, "the target is missing, so the row is left out"),
        first.error(gaps, "the target is missing, here and in every other row"),
    )


def _known_labels(column: Column, classes: Classes, findings: Findings) -> NDArray[Any]:
    labels = targets.labels(column, like=classes.labels)
    if labels.dtype == object:
        for label, known in classes.respellings(labels).items():
            rows = labels == label
            point_out_respelt(label, known, rows, column.error, findings)
            labels[rows] = known
    point_out_unknown(labels, classes.numbers(labels) < 0, classes, column.error, findings)
    return labels
