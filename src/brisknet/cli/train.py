"""brisknet train"""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from brisknet import settings
from brisknet.cli.evaluate import Examples, examples_in, scores
from brisknet.cli.inspect import describe_columns, layer_sizes
from brisknet.cli.output import check_destination, remark, show
from brisknet.cli.progress import progress_bar
from brisknet.data import targets
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Quantities
from brisknet.data.encoding import ByColumn, mean_and_scale
from brisknet.data.readers import read_csv
from brisknet.data.table import SINGLE_COLUMN_HINT, Column, Table
from brisknet.errors import BrisknetError
from brisknet.formats import model_file, stored_settings
from brisknet.settings import LossName, Settings
from brisknet.training.driver import Ending
from brisknet.training.perceptron import classes_for
from brisknet.training.trainer import Trainer


def parse_sizes(text: str) -> tuple[int, ...]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise BrisknetError(f"--hidden takes whole numbers above 0, such as 256,256, not {text!r}")
    return tuple(map(int, words))


@dataclass
class TrainingJob:
    data: Path
    target: str | None
    dropped: list[str]
    task: str
    loss: LossName | None
    settings: Settings
    test: Path | None
    output: Path

    def run(self, as_json: bool) -> None:
        settings.check(self.settings)
        check_destination(self.output, self.data, self.test)
        trainer, examples = self._start()
        model = trainer.model
        test = examples_in(read_csv(self.test), model) if self.test else None
        data = Dataset.whole(examples.features, model.decoding.encode(examples.answers))
        started = time.perf_counter()
        with progress_bar(self.settings.max_iter) as observer:
            ending = trainer.fit(self.settings, data, None, observer)
        seconds = time.perf_counter() - started
        if ending is Ending.INTERRUPTED:
            remark(f"Interrupted; {self.output} was not written.")
            raise typer.Exit(130)
        self._save(trainer)
        show(
            self._summary(trainer, examples, test) | {"ending": ending.value, "seconds": seconds},
            as_json,
        )

    def _start(self) -> tuple[Trainer, Examples]:
        """The table is dropped on return, which leaves the data in memory once."""
        table = read_csv(self.data)
        target, inputs = self._columns(table)
        encoding, decoding = ByColumn.learn(inputs), self._decoding(target)
        classifies = isinstance(decoding, Classes)
        default: LossName = "log_loss" if classifies else "squared_error"
        self.settings = replace(self.settings, loss=self.loss or default)
        trainer = Trainer.start(self.settings, encoding, decoding)
        goal = f"{len(decoding.labels)} classes" if isinstance(decoding, Classes) else "a quantity"
        remark(f"{self.data}: {len(table):,} rows. Target {target.name!r}: {goal}.")
        for kind, names in describe_columns(encoding).items():
            remark(f"{kind.capitalize()} inputs: {len(names)} ({_some(names)})")
        return trainer, examples_in(table, trainer.model)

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

    def _save(self, trainer: Trainer) -> None:
        """Without the solver's moments, which would triple a file that is meant for use."""
        classifies = isinstance(trainer.model.decoding, Classes)
        content = model_file.ModelFile(
            trainer.model,
            "MLPClassifier" if classifies else "MLPRegressor",
            stored_settings.to_plain(asdict(self.settings)),
            trainer.history,
            trainer.state.without_solver(),
        )
        model_file.write(self.output, content)

    def _summary(
        self, trainer: Trainer, examples: Examples, test: Examples | None
    ) -> dict[str, Any]:
        history, topology, threads = (
            trainer.history,
            trainer.model.members[0].topology,
            self.settings.n_jobs,
        )
        cases = trainer.state.cases_seen / len(history.seconds)
        return {
            "model": str(self.output),
            "network": "-".join(map(str, layer_sizes(topology))),
            "training": scores(trainer.predictor, examples, threads),
            "validation_score": max(history.val_score, default=None),
            "test": scores(trainer.predictor, test, threads) if test else None,
            "epochs": len(history.loss),
            # The median leaves out the first epoch's compiling.
            "mcups": cases * topology.connections() / float(np.median(history.seconds)) / 1e6,
        }


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
