"""From a table and the options that describe it to what a network is to learn."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.examples import Examples, RowExamples
from brisknet.api.inputs.findings import Findings
from brisknet.api.inputs.rows import Groups, LargeTableEncoder
from brisknet.api.inputs.sources import DataFile
from brisknet.api.inputs.targets import TargetColumns
from brisknet.api.problems.explaining import explain
from brisknet.api.problems.hold_out import HoldOut
from brisknet.api.problems.weighting import marking_weights, weights_in
from brisknet.api.progress import with_progress
from brisknet.config.choices import FOR_COUNTS, FOR_REGRESSION, LossName
from brisknet.config.declaring import dashed
from brisknet.config.settings import AnySettings, alone
from brisknet.config.shared import ClassWeight
from brisknet.data import targets
from brisknet.data.column_source import Source
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, MultiLabel, Regression, checked_weights
from brisknet.data.encoding import Encoding
from brisknet.data.forecasts.reading import USUAL_GROUP, USUAL_TARGET, USUAL_TIME
from brisknet.data.groups import group_numbers
from brisknet.data.large_tables import PiecedTable, survey
from brisknet.data.messages import counted
from brisknet.data.primitives import subsample
from brisknet.data.schema import Roles, SchemaInference
from brisknet.data.scratch import Spool, in_pieces, joined
from brisknet.data.sparse import SparseTable
from brisknet.data.table import SINGLE_COLUMN_HINT, Column, Table, folded
from brisknet.data.targets import NumberedLabels
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.training.families import family_of
from brisknet.training.job import TrainingJob
from brisknet.training.losses import loss_for
from brisknet.training.perceptron import classes_for


class SeriesTableError(BrisknetError):
    """No target was named, of a table whose columns say that it holds series to forecast."""


class TrainingProblem(NamedTuple):
    """Data that has been read and understood, ready to be learnt."""

    settings: AnySettings
    """Those that were asked for, and those that follow from the data."""
    job: TrainingJob
    examples: Examples
    """The same rows, to score a model on."""
    class_weight: ClassWeight = None


@dataclass(frozen=True)
class TableReader:
    """Reads a table as a `TrainingProblem`, as its options say."""

    data: DataFile
    settings: AnySettings
    targets: list[str]
    task: str = "auto"
    loss: LossName | None = None
    drop: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    group: list[str] = field(default_factory=list)
    sample_weight: str | None = None
    hold_out: HoldOut | None = None
    """Rows that will be scored on. They are read like the rest, but sway no choice of inputs."""

    def refuse(self, flags: Collection[str], reason: str) -> None:
        """Refuse any of the named options that was given, since the data is no plain table."""
        given = vars(self) | {"target": self.targets, "task regression": self.task == "regression"}
        if flag := next((each for each in flags if given[each]), None):
            raise BrisknetError(f"--{dashed(flag)} is for tables, and {reason}")

    def table(self, as_text: Collection[str] = ()) -> Table:
        return self.data.read([*self._texts(), *as_text])

    def _texts(self) -> list[str]:
        names = [*self.categorical, *(self.targets if self.task == "classification" else ())]
        return [*names, *(each for name in names for each in name.split(","))]

    def goal(self, table: Table) -> tuple[TargetColumns, Roles, Decoding]:
        columns, roles = self.target_columns(table), self.roles(table)
        answers = TargetColumns.among(columns, categorical=roles.categorical)
        return answers, roles, self.decoding(answers.columns, roles)

    def table_problem(self) -> TrainingProblem:
        if (large := self.data.if_large(self._texts())) is None:
            return self.problem_of(self.table)
        job, examples, roles = large_job(self, large)
        return TrainingProblem(self.completed(job.decoding, roles), job, examples)

    def problem_of(self, read: Callable[[], Table]) -> TrainingProblem:
        """Understand a table in memory. It is read here, so that it can be let go of early."""
        answers, roles, decoding = self.goal(table := read())
        encoded = decoding.encode(answers.values(decoding))
        keys = table.names_in(self.group)
        groups = group_numbers(table, keys)[answers.rows] if keys else None
        known = self.hold_out.disguise(encoded, groups, decoding) if self.hold_out else encoded
        encoding = self._encoding(table, decoding, roles, answers.for_every_row(known, len(table)))
        encoding = marking_weights(encoding, table, self.sample_weight)
        explain(table, encoding, decoding)
        features, weights = encoding.encode(table), None
        if self.sample_weight:
            given = weights_in(table[self.sample_weight].part(answers.rows))
            weights = checked_weights(given, len(encoded))
        del table  # before rows without a target are left out, which copies the others
        examples = answers.of(features, decoding, Findings())  # they have been said
        data = replace(Dataset.whole(examples.features, encoded, weights), groups=groups)
        return TrainingProblem(
            self.completed(decoding, roles), TrainingJob(encoding, decoding, data), examples
        )

    def target_columns(self, table: Table) -> list[Column]:
        """Find the target columns and mark them. FANN's other outputs are not inputs either."""
        if len(table.columns) == 1 and not isinstance(table, SparseTable):
            raise BrisknetError(f"{table.source} has no inputs to learn from. {SINGLE_COLUMN_HINT}")
        if not (columns := targets.target_columns(table, table.names_in(self.targets))):
            are_series = all(map(table.has, (USUAL_GROUP, USUAL_TIME, USUAL_TARGET)))
            mistake = SeriesTableError if are_series else BrisknetError
            raise mistake(f"name the column to predict with --target: {table.listing()}")
        if self.sample_weight and table[self.sample_weight].name in (it.name for it in columns):
            raise BrisknetError(
                "--sample-weight names the target. To weight it, use --class-weight."
            )
        marked = table.targets if len(table.targets) > 1 else ()
        table.targets = tuple(dict.fromkeys([*(each.name for each in columns), *marked]))
        return columns

    def roles(self, table: Table) -> Roles:
        dropped = [*self.drop, *self.group, *filter(None, [self.sample_weight])]
        return Roles(*map(table.names_in, (dropped, self.categorical, self.numeric)))

    def _encoding(
        self, table: Table, decoding: Decoding, roles: Roles, encoded: NDArray[Any]
    ) -> Encoding:
        classifies, encoder_options = (
            not isinstance(decoding, Regression),
            family_of(self.settings).encoder_options,
        )
        return SchemaInference(encoded, classifies, encoder_options, roles).encoding_of(
            table, named=True
        )

    def decoding(self, answers: list[Column], roles: Roles) -> Decoding:
        """Decide the task from the target columns, and how they are encoded for training."""
        names = tuple(each.name for each in answers)
        if self.task == "classification" or (
            self.task == "auto" and self._are_classes(answers, roles)
        ):
            if len(answers) > 1 and targets.are_flags(answers) and not self._are_one_hot(answers):
                return MultiLabel(len(answers), names)
            column = targets.label_column(answers)
            as_spelt = column.declared_categorical or _is_among(column, roles.categorical)
            labels = targets.classes_among(column, as_spelt)
            return classes_for(self.settings, labels, names)
        quantities = self.quantities(np.column_stack([each.numbers() for each in answers]), names)
        return replace(quantities, sources=tuple(map(Source.of, answers)))

    def quantities(self, columns: NDArray[Any], names: tuple[str, ...] = ()) -> Regression:
        activation = getattr(self.settings, "output_activation", "auto")
        if activation not in ("auto", "identity") or self.loss == "atanh_error":
            return Regression(columns.shape[1], names=names)
        return Regression.for_recipe(columns, names, are_rates=self.loss in FOR_COUNTS)

    def _are_classes(self, answers: list[Column], roles: Roles) -> bool:
        if self.loss in FOR_REGRESSION:
            return False
        if any(_is_among(each, roles.numeric) for each in answers):
            return False
        if len(answers) == 1:
            return _is_among(answers[0], roles.categorical) or targets.holds_classes(answers[0])
        return targets.are_flags(answers) or self._are_one_hot(answers)

    def _are_one_hot(self, answers: list[Column]) -> bool:
        """Tell whether the targets are one class in several columns.

        Columns that the user names are each predicted under their own name.
        """
        return not self.targets and targets.are_one_hot(answers)

    def completed(self, decoding: Decoding, roles: Roles) -> AnySettings:
        """Add the settings that follow from the data: the loss, or the columns' roles."""
        if family_of(self.settings).takes_column_roles:
            told: dict[str, Any] = {name: each or None for name, each in vars(roles).items()}
            return replace(self.settings, **told)
        if family_of(self.settings).is_convolutional:
            return self.settings
        return alone(self.settings, loss=loss_for(self.loss, decoding))


def _is_among(column: Column, names: Collection[str | int]) -> bool:
    return folded(column.name) in (folded(str(name)) for name in names)


def large_job(reader: TableReader, table: PiecedTable) -> tuple[TrainingJob, RowExamples, Roles]:
    """Understand a table that is too large to hold from a sample, and encode it in pieces."""
    head = table.piece(slice(0, 1))
    targets, roles = [each.name for each in reader.target_columns(head)], reader.roles(head)
    roles.by_name(head)  # a slip in a name shows before the long pass
    sample, columns = survey(table, with_progress(table.pieces(), "reading", len(table)), targets)
    sample.targets = head.targets
    encoding, decoding = _terms(reader, sample, columns, roles)
    encoding = marking_weights(encoding, sample, reader.sample_weight)
    inform(f"{table.source} is large, so its columns are judged by {counted(len(sample), 'row')}.")
    explain(_Outline(table, columns), encoding, decoding)
    del sample
    groups, weights = Groups(head.names_in(reader.group)), Spool.for_labels()

    def look(piece: Table) -> None:
        groups.add(piece)
        if reader.sample_weight:
            own = np.zeros(len(piece), np.float32)  # a row without a target needs no weight
            rows = TargetColumns.known([piece[it] for it in targets], decoding, Findings()).rows
            own[rows] = weights_in(piece[reader.sample_weight].part(rows))
            weights.add(own)

    rows = LargeTableEncoder(table, encoding, decoding, head.targets).rows(
        targets, look, is_known=True
    )
    if isinstance(decoding, Regression):
        scaled = reader.quantities(_some_targets(rows), decoding.names)
        decoding = replace(scaled, sources=decoding.sources)
    data = replace(_dataset(rows, decoding), groups=groups.array())
    if reader.sample_weight:
        data = replace(data, sample_weights=checked_weights(weights.array(), len(table)))
    return TrainingJob(encoding, decoding, data), rows, roles


class _Outline(Table):
    """A stand-in for a large table, with its length and some of its targets."""

    def __init__(self, table: PiecedTable, columns: list[Column]) -> None:
        super().__init__(table.source, {})
        self.columns, self._length = {each.name: each for each in columns}, len(table)

    def __len__(self) -> int:
        return self._length


def _terms(
    reader: TableReader, sample: Table, columns: list[Column], roles: Roles
) -> tuple[Encoding, Decoding]:
    unsaid = Findings()  # they are said once all are counted
    answers = TargetColumns.among(columns, unsaid, roles.categorical)
    unsaid.refuse()
    decoding = reader.decoding(answers.columns, roles)
    encoded = decoding.encode(answers.values(decoding, unsaid))
    known = answers.for_every_row(encoded, len(columns[0].cells))
    encoder_options = replace(family_of(reader.settings).encoder_options, keeps_constants=True)
    classifies = not isinstance(decoding, Regression)
    understanding = SchemaInference(known[: len(sample)], classifies, encoder_options, roles)
    return understanding.columns_of(sample, named=True), decoding


def _some_targets(rows: RowExamples) -> NDArray[Any]:
    """Draw targets evenly from all the rows, to standardise by."""
    samples = None if rows.samples is None else subsample(rows.samples)
    values = subsample(rows.answers) if samples is None else rows.answers[samples]
    return np.reshape(values, (len(values), -1))


def _dataset(rows: RowExamples, decoding: Decoding) -> Dataset:
    labels: object = rows.answers
    if not isinstance(labels, NumberedLabels):
        return rows.dataset(decoding)
    of_class = decoding.encode(labels.labels)
    targets = joined(of_class[labels.numbers[each]] for each in in_pieces(len(labels)))
    whole = Dataset.whole(rows.features, targets)
    return whole if rows.samples is None else whole.select(rows.samples)
