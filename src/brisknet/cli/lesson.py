"""From a table and the options that describe it to what a network is to learn."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brisknet import settings
from brisknet.cli.evaluate import Examples, examples_in
from brisknet.cli.inspect import describe_columns
from brisknet.cli.output import remark
from brisknet.data import targets
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Quantities
from brisknet.data.encoding import ByColumn
from brisknet.data.readers import read_table
from brisknet.data.table import SINGLE_COLUMN_HINT, Column, Table
from brisknet.errors import BrisknetError
from brisknet.settings import CascadeSettings, LossName, Settings
from brisknet.training.perceptron import classes_for


class Lesson(NamedTuple):
    settings: Settings | CascadeSettings
    encoding: ByColumn
    decoding: Decoding
    examples: Examples

    def dataset(self) -> Dataset:
        return Dataset.whole(self.examples.features, self.decoding.encode(self.examples.answers))


@dataclass(frozen=True)
class Request:
    data: Path
    target: str | None
    dropped: list[str]
    task: str
    loss: LossName | None
    settings: Settings | CascadeSettings

    def read(self) -> Lesson:
        """The table is dropped on return, which leaves the data in memory once."""
        settings.check(self.settings)
        table = read_table(self.data)
        answers, inputs = self._columns(table)
        encoding, decoding = ByColumn.learn(inputs), self._decoding(answers)
        named = ", ".join(repr(each.name) for each in answers[:4]) + ", ..." * (len(answers) > 4)
        remark(f"{self.data}: {len(table):,} rows. Target {named}: {_goal(decoding)}.")
        for kind, names in describe_columns(encoding).items():
            remark(f"{kind.capitalize()} inputs: {len(names)} ({_some(names)})")
        chosen = self.settings
        if isinstance(chosen, Settings):
            default: LossName = "log_loss" if isinstance(decoding, Classes) else "squared_error"
            chosen = replace(chosen, loss=self.loss or default)
        return Lesson(chosen, encoding, decoding, examples_in(table, encoding, decoding))

    def _columns(self, table: Table) -> tuple[list[Column], list[Column]]:
        if len(table.columns) == 1:
            raise BrisknetError(f"{self.data} has no inputs to learn from. {SINGLE_COLUMN_HINT}")
        if not (answers := targets.answer_columns(table, self.target)):
            raise BrisknetError(f"name the column to predict with --target: {table.listing()}")
        unused = {*table.answers, answers[0].name, *(table[name].name for name in self.dropped)}
        inputs = [column for name, column in table.columns.items() if name not in unused]
        if not inputs:
            raise BrisknetError(f"--drop leaves {self.data} with no inputs to learn from")
        return answers, inputs

    def _decoding(self, answers: list[Column]) -> Decoding:
        name = answers[0].name if len(answers) == 1 else None
        if self.task == "classification" or (self.task == "auto" and self._are_classes(answers)):
            labels = targets.classes_among(targets.label_column(answers))
            return classes_for(self.settings, labels, name)
        has_own_range = self.settings.output_activation not in ("auto", "identity")
        if has_own_range or self.loss in ("poisson", "atanh_error"):
            return Quantities(len(answers), name=name)
        return Quantities.standardising(np.column_stack([*map(targets.quantities, answers)]), name)

    def _are_classes(self, answers: list[Column]) -> bool:
        if self.loss == "poisson":
            return False
        return (
            targets.holds_classes(answers[0]) if len(answers) == 1 else targets.are_one_hot(answers)
        )


def _goal(decoding: Decoding) -> str:
    if isinstance(decoding, Classes):
        return f"{len(decoding.labels)} classes"
    return "a quantity" if decoding.width == 1 else f"{decoding.width} quantities"


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
