"""From a table and the options that describe it to what a network is to learn."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from brisknet import settings
from brisknet.cli.evaluate import Examples, examples_in
from brisknet.cli.inspect import describe_columns
from brisknet.cli.output import remark
from brisknet.data import targets
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Quantities
from brisknet.data.encoding import ByColumn, mean_and_scale
from brisknet.data.readers import read_csv
from brisknet.data.table import SINGLE_COLUMN_HINT, Column, Table
from brisknet.errors import BrisknetError
from brisknet.settings import LossName, Settings
from brisknet.training.perceptron import classes_for


class Lesson(NamedTuple):
    settings: Settings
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
    settings: Settings

    def read(self) -> Lesson:
        """The table is dropped on return, which leaves the data in memory once."""
        settings.check(self.settings)
        table = read_csv(self.data)
        target, inputs = self._columns(table)
        encoding, decoding = ByColumn.learn(inputs), self._decoding(target)
        goal = f"{len(decoding.labels)} classes" if isinstance(decoding, Classes) else "a quantity"
        remark(f"{self.data}: {len(table):,} rows. Target {target.name!r}: {goal}.")
        for kind, names in describe_columns(encoding).items():
            remark(f"{kind.capitalize()} inputs: {len(names)} ({_some(names)})")
        default: LossName = "log_loss" if isinstance(decoding, Classes) else "squared_error"
        chosen = replace(self.settings, loss=self.loss or default)
        return Lesson(chosen, encoding, decoding, examples_in(table, encoding, decoding))

    def _columns(self, table: Table) -> tuple[Column, list[Column]]:
        if len(table.columns) == 1:
            raise BrisknetError(f"{self.data} has no inputs to learn from. {SINGLE_COLUMN_HINT}")
        if self.target is None:
            raise BrisknetError(f"name the column to predict with --target: {table.listing()}")
        target = table[self.target]
        unused = {target.name, *(table[name].name for name in self.dropped)}
        inputs = [column for name, column in table.columns.items() if name not in unused]
        if not inputs:
            raise BrisknetError(f"--drop leaves {self.data} with no inputs to learn from")
        return target, inputs

    def _decoding(self, target: Column) -> Decoding:
        guessed = self.task == "auto" and self.loss != "poisson"
        if self.task == "classification" or (guessed and targets.holds_classes(target)):
            return classes_for(self.settings, targets.classes_among(target), target.name)
        if self.loss == "poisson" or self.settings.output_activation not in ("auto", "identity"):
            return Quantities(1, name=target.name)  # such outputs have a range of their own
        return Quantities(1, *mean_and_scale(target), name=target.name)


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
