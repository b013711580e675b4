"""From sequences or series to what a network over windows of them is to learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from brisknet.api.inputs.forecasts import Forecasts, announced, ordinary
from brisknet.api.inputs.sources import DataFile
from brisknet.api.inputs.windows import WindowExamples, as_quantities, every_label
from brisknet.api.problems.explaining import explain, explain_windows
from brisknet.api.problems.tables import TableReader, TrainingProblem
from brisknet.config.choices import FOR_COUNTS
from brisknet.config.settings import MLPSettings, takes_signals
from brisknet.data.arrays import Norms
from brisknet.data.column_source import Source
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.encoding import ByColumn
from brisknet.data.messages import counted, first_few
from brisknet.data.primitives import Standardised
from brisknet.data.schema import EncoderOptions, Roles, SchemaInference
from brisknet.data.sequences.defaults import framing_of_clips, schedule_for
from brisknet.data.sequences.framing import Framing
from brisknet.data.sequences.series import Series
from brisknet.data.sequences.series_tables import ForecastSpec, learn_series
from brisknet.data.sequences.source import IS_A_CLOCK, SequenceSource, rows_source, table_source
from brisknet.data.sequences.windows import Framed, learn_windows
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table
from brisknet.data.timing.finding import timeline_of
from brisknet.data.timing.timeline import Timing
from brisknet.errors import BrisknetError
from brisknet.events import inform, remark
from brisknet.formats.quicknet import read_norms
from brisknet.training.job import TrainingJob
from brisknet.training.perceptron import classes_for

_FEWEST_STEPS = 16


@dataclass(frozen=True)
class Windowing:
    """How sequences are cut into windows and standardised, as the options say."""

    framing: Framing
    bands: int | None = None
    norms: Path | None = None
    test: DataFile | None = None
    """Its files are not trained on, even if they lie among the others."""
    is_paced: bool = False
    """The batch size and the epochs follow from the number of windows."""
    time: Sequence[str] = ()
    has_own_window: bool = True
    """The user has chosen its length."""

    def problem(self, reader: TableReader) -> TrainingProblem:
        if self.norms and self.framing.normalisation != "file":
            raise BrisknetError("--norms takes the place of --normalise, so give only one")
        holds_sequences = reader.data.holds_sequences(stacked=True)
        framed, decoding, roles = (self._of_files if holds_sequences else self._of_table)(reader)
        if takes_signals(reader.settings):
            framed = framed.as_clips(self.has_own_window)
            if isinstance(decoding, Regression):
                raise BrisknetError(
                    "A convolutional network sorts signals into classes, and these labels are "
                    "quantities. Give --task classification, or use --model mlp."
                )
        explain_windows(str(reader.data.path), framed, decoding)
        job = TrainingJob(framed.encoding, decoding, framed.dataset(decoding))
        settings = reader.completed(decoding, roles)
        if self.is_paced and isinstance(settings, MLPSettings):
            size, epochs = schedule_for(len(job.data), int(settings.batch_size), settings.max_iter)
            settings = replace(settings, batch_size=size, max_iter=epochs)
        return TrainingProblem(settings, job, WindowExamples(framed, framed.samples))

    def _of_files(self, reader: TableReader) -> tuple[Framed, Decoding, Roles]:
        reader.refuse(("drop", "categorical", "numeric"), f"{reader.data.path} holds sequences")
        if self.time:
            raise BrisknetError(f"--time is for tables, and {reader.data.path} holds sequences")
        if len(reader.group) > 1:
            raise BrisknetError(f"{reader.data.path} holds sequences, which take a single --group")
        group = next(iter(reader.group), None)
        tested = self.test.sequence_files() if self.test else ()
        source = reader.data.read_sequences(reader.targets, group, self.bands, tested)
        framed = self._framed(source, reader, read_norms(self.norms) if self.norms else None)
        framed, decoding = _decoded(framed, reader)
        return framed, replace(decoding, names=tuple(reader.targets)), Roles()

    def _of_table(self, reader: TableReader) -> tuple[Framed, Decoding, Roles]:
        if self.bands or self.norms:
            flag = "--bands" if self.bands else "--norms"
            raise BrisknetError(f"{flag} is not for tables, and {reader.data.path} is one")
        table = reader.table(reader.group)
        if isinstance(table, SparseTable):
            raise BrisknetError(f"{table.source} is sparse, and windows take ordinary columns")
        answers, roles, decoding = reader.goal(table)
        labels = every_label(answers, decoding)
        if takes_signals(reader.settings) and not (
            self.has_own_window or reader.group or self.time
        ):
            return self._of_rows(table, labels, decoding, roles, reader), decoding, roles
        classifies = not isinstance(decoding, Regression)
        timing, clocks = self._timing(table, reader.group, roles)
        without_clocks = replace(roles, drop=[*roles.drop, *clocks])
        understanding = SchemaInference(
            decoding.encode(labels), classifies, EncoderOptions(), without_clocks
        )
        columns = understanding.columns_of(table, named=True)
        sources = (
            replace(each, note=IS_A_CLOCK) if each.name in clocks else each
            for each in columns.sources
        )
        explain(table, columns := replace(columns, sources=tuple(sources)), decoding)
        source = table_source(table, columns.encode(table), timing, labels)
        framed = self._framed(source, reader, Norms.neutral(columns.width))
        encoding = replace(framed.encoding, table=columns, timing=timing)
        return replace(framed, encoding=encoding), decoding, roles

    def _of_rows(
        self,
        table: Table,
        labels: NDArray[Any],
        decoding: Decoding,
        roles: Roles,
        reader: TableReader,
    ) -> Framed:
        """Take each row for a whole series, whose steps are its columns of numbers."""
        inference = SchemaInference(
            decoding.encode(labels), True, EncoderOptions(keeps_constants=True), roles
        )
        sources = tuple(
            each if each.holds == "numeric" else Source(each.name, "ignored", each.note)
            for each in inference.columns_of(table, named=True).sources
        )
        names = [each.name for each in sources if each.holds == "numeric"]
        if len(names) < _FEWEST_STEPS:
            raise BrisknetError(
                f"{table.source} has too few columns of numbers for each row to be a series. If "
                "its rows are the steps, give --window 64, or name each series with --group."
            )
        others = [repr(each.name) for each in sources if each.holds == "ignored"]
        inform(
            f"{table.source}: each row is taken for a series, from {names[0]!r} to {names[-1]!r}"
            + f", without {first_few(others)}" * bool(others)
            + ". If the rows are the steps, give --window or --group."
        )
        steps = ByColumn(sources, tuple(Standardised(name, 0, 1) for name in names))
        framed = self._framed(rows_source(table, steps, labels), reader, None)
        return replace(framed, encoding=replace(framed.encoding, steps=steps))

    def _framed(self, source: SequenceSource, reader: TableReader, norms: Norms | None) -> Framed:
        framing, as_clips = self.framing, takes_signals(reader.settings)
        if as_clips and not self.has_own_window:
            framing = framing_of_clips(framing, source)
        return learn_windows(source, framing, norms, expects_short=as_clips)

    def _timing(self, table: Table, group: list[str], roles: Roles) -> tuple[Timing, list[str]]:
        """Find what orders a table's rows, and the clocks that are to be no inputs.

        A network would learn when each class was recorded. One that the user names is kept.
        """
        told = roles.by_name(table)
        taken = [*table.targets, *(name for name, kind in told.items() if kind == "ignored")]
        inputs = [name for name in table.columns if name not in taken]
        keys, time = table.names_in(group), table.names_in(self.time)
        timeline = timeline_of(table, keys, time, taken + inputs * (len(inputs) == 1), told)
        clocks = [name for name in timeline.clock_columns() if name not in told]
        for each in timeline.remarks if not timeline.clock else ():
            remark(f"{table.source}: {each}")
        return timeline.timing, clocks if len(clocks) < len(inputs) else []


def _decoded(framed: Framed, reader: TableReader) -> tuple[Framed, Decoding]:
    assert framed.labels is not None
    labels, source = framed.distinct_labels(), str(reader.data.labels or reader.data.path)
    if reader.task == "regression" or (reader.task == "auto" and labels.dtype.kind == "f"):
        framed = replace(framed, labels=(values := as_quantities(framed.labels, source)))
        return framed, reader.quantities(values.reshape(len(values), -1))
    if len(labels) < 2:
        raise BrisknetError(
            f"{source}: every label is {labels.item()!r}, so there is nothing to learn"
        )
    return framed, classes_for(reader.settings, framed.classes())


def forecast_problem(reader: TableReader, spec: ForecastSpec) -> TrainingProblem:
    """Read a table's series, for a network that forecasts them."""
    if reader.categorical or reader.task == "classification" or reader.data.labels:
        raise BrisknetError(
            "--lags forecasts numbers from their own past, so it takes no --categorical, --labels "
            "or --task classification. To classify a signal, use --window."
        )
    table = ordinary(reader.table(reader.group))
    series = learn_series(table, spec, reader.targets, reader.numeric, reader.group, reader.drop)
    if not reader.targets and series.encoding.forecast > 1:
        raise BrisknetError(f"name the column to forecast with --target: {table.listing()}")
    _explain(announced(series))
    decoding = series.decoding(are_rates=reader.loss in FOR_COUNTS)
    settings = reader.completed(decoding, Roles())
    if isinstance(settings, MLPSettings):  # a few late rows judge noisily, and a cosine gains last
        settings = replace(settings, n_iter_no_change=max(10, settings.max_iter // 2), tol=0)
    job = TrainingJob(series.encoding, decoding, series.dataset(decoding))
    return TrainingProblem(settings, job, Forecasts(series, job.data.samples))


def _explain(series: Series) -> None:
    encoding = series.encoding
    names = [repr(each.name) for each in encoding.sources]
    among = f" in {len(series.names):,} series" * (len(series.names) > 1)
    timed = encoding.timing.in_words()
    inform(
        f"{series.source}: {counted(len(series.values), 'step')}{timed}{among}. Forecasting the "
        f"next {encoding.horizon:,} of {', '.join(names[: encoding.forecast])} from the latest "
        f"{encoding.lags:,} of {', '.join(names)}."
    )
    if encoding.always_rescales:
        inform("The series differ in size, so each is taken on the scale of its own latest steps.")
    if encoding.differenced:
        inform("The network learns changes and not levels. To overrule that: --difference no.")
