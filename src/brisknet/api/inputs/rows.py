"""A table's rows or some images, as the inputs of a model that exists."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.examples import RowExamples
from brisknet.api.inputs.findings import Findings
from brisknet.api.inputs.images import gathered, targets_for
from brisknet.api.inputs.sources import DataFile
from brisknet.api.inputs.targets import TargetColumns, mark_targets, targets_in
from brisknet.api.prediction_columns import RowPredictor
from brisknet.api.prediction_files import Predictions
from brisknet.api.progress import into_scratch, with_progress
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.column_checks import ColumnChecks, check_columns
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding, Pixels
from brisknet.data.features import Features, dense
from brisknet.data.groups import groups_in
from brisknet.data.large_tables import PiecedTable, encoded, in_place, require_encodable
from brisknet.data.scratch import Spool, in_pieces
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Column, Table
from brisknet.data.targets import NumberedLabels
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.memory import most_bytes_held
from brisknet.model.model import Model
from brisknet.training.job import TrainingJob

_MOST_INPUTS_HELD, _FIRST_ROWS = 1 << 24, 10_000


def examples_for(file: DataFile, terms: Model | TrainingJob, names: Sequence[str]) -> RowExamples:
    """Read rows or images with their targets, as a model or a new job encodes them."""
    encoding, decoding, source = terms.encoding, terms.decoding, str(file.path)
    if isinstance(encoding, Pixels):
        if names:
            raise BrisknetError("--target is for tables, and the model takes images. Use --labels.")
        images = file.images_for(encoding)
        answers = targets_for(images, str(file.labels or source), decoding)
        pixels = gathered(images, file.path).pixels
        return RowExamples(encoding.rows(pixels, source), answers)
    if (large := file.if_large_for(encoding, decoding)) is not None:
        return _large_examples(file, large, terms, names)
    return _examples(file, file.read_for(encoding, decoding), terms, names)


def with_any_targets(
    file: DataFile, model: Model, names: Sequence[str]
) -> tuple[Features, RowExamples | None]:
    """Read a table's rows, and their targets if it has any. Of a large one without, its start."""
    encoding, decoding = model.encoding, model.decoding
    large = file.if_large_for(encoding, decoding)
    table = large.piece(slice(0, _FIRST_ROWS)) if large else file.read_for(encoding, decoding)
    if not (names or table.targets or (decoding.names and all(map(table.has, decoding.names)))):
        return encoding.encode(table), None
    if large:
        examples = _large_examples(file, large, model, names)
    else:
        examples = _examples(file, table, model, names)
    return examples.features, examples


def _examples(
    file: DataFile, table: Table, terms: Model | TrainingJob, names: Sequence[str]
) -> RowExamples:
    known = targets_in(file, table, terms.decoding, names)
    _check_by_place(terms.encoding, table)
    return known.of(terms.encoding.encode(table), terms.decoding)


def _large_examples(
    file: DataFile, large: PiecedTable, terms: Model | TrainingJob, names: Sequence[str]
) -> RowExamples:
    head, checks = large.piece(slice(0, 1)), ColumnChecks(terms.encoding)
    targets = [each.name for each in mark_targets(file, head, terms.decoding, names)]
    layout = LargeTableEncoder(large, terms.encoding, terms.decoding, head.targets)
    examples = layout.rows(targets, checks.add, is_known=False)
    checks.conclude()
    return examples


def predictions(rows: RowPredictor, data: DataFile) -> Iterator[Predictions]:
    """Predict for rows or images, a piece at a time."""
    encoding, decoding = rows.predictor.model.encoding, rows.predictor.model.decoding
    if isinstance(encoding, Pixels):
        yield from _of_images(rows.predictor, encoding, data, rows.hardware)
        return
    data = data.with_empty_rows()
    if (large := data.if_large_for(encoding, decoding, rows.kept)) is not None:
        yield from _of_large_table(rows, large)
        return
    _check_by_place(encoding, table := data.read_for(encoding, decoding, rows.kept))
    for first, features in _encoded_parts(encoding, table):
        for piece in in_pieces(len(features), rows.predictor.rows_held_at_once):
            yield rows.of(table, slice(first + piece.start, first + piece.stop), features[piece])


def _check_by_place(encoding: Encoding, table: Table) -> None:
    """Check the columns for a model without names, which `read_for` could not find."""
    if not encoding.names:
        check_columns(encoding, table)


def _encoded_parts(encoding: Encoding, table: Table) -> Iterator[tuple[int, Features]]:
    """Encode a table, and give each part with the number of its first row.

    A column of categories can become hundreds of inputs, so long tables go a part at a time.
    """
    if isinstance(table, SparseTable) or len(table) * encoding.width <= _MOST_INPUTS_HELD:
        yield 0, encoding.encode(table)
        return
    for rows in in_pieces(len(table), max(1, _MOST_INPUTS_HELD // encoding.width)):
        yield rows.start, encoding.encode(table.part(rows))


def _of_images(
    predictor: Predictor, encoding: Pixels, data: DataFile, hardware: Hardware
) -> Iterator[Predictions]:
    images, done = data.images_for(encoding), 0
    for batch in images.source.batches():
        pixels = encoding.rows(batch, str(data.path))
        for outputs in predictor.parts_at(pixels, np.arange(len(batch)), hardware):
            files = images.files[done : (done := done + len(outputs))]
            yield Predictions(outputs, {"file": np.array(files, object)} if files else {})


def _of_large_table(rows: RowPredictor, table: PiecedTable) -> Iterator[Predictions]:
    checks = ColumnChecks(encoding := rows.predictor.model.encoding)
    for piece in table.pieces(max(encoding.width, rows.predictor.model.decoding.width)):
        checks.add(piece)
        if (raw := in_place(encoding, piece)) is not None:
            require_encodable(encoding, piece)
        yield rows.of(piece, slice(None), encoded(encoding, piece) if raw is None else raw)
    checks.conclude()


class LargeTableEncoder:
    """Encodes a large table. Rows without a target keep their numbers, and are no samples."""

    def __init__(
        self, table: PiecedTable, encoding: Encoding, decoding: Decoding, answers: tuple[str, ...]
    ) -> None:
        """`answers` are the columns that are not inputs."""
        self._table, self._encoding, self._decoding = table, encoding, decoding
        self._not_inputs = answers
        self._raw = None
        if table.is_mapped:
            self._raw = in_place(encoding, self._marked(table.read(slice(0, len(table)))))
        self.findings = Findings()
        self._answers, self._samples = Spool.for_labels(), Spool.for_labels()
        self._stranger: NDArray[Any] | None = None
        self._rows_seen = 0

    def rows(
        self, targets: list[str], look: Callable[[Table], None], is_known: bool
    ) -> RowExamples:
        """Encode all the rows, and read their targets.

        `look` sees each piece. If the encoding `is_known` to fit them, they are not checked.
        """
        features = self._features(self._pieces(targets, look), is_known)
        self.findings.tell()
        answers, samples = self._answers.array(), self._samples.array()
        if isinstance(self._decoding, Classes):
            labels = self._decoding.labels
            labels = labels if self._stranger is None else np.append(labels, self._stranger)
            answers = cast(NDArray[Any], NumberedLabels(labels, answers))
        return RowExamples(features, answers, samples if len(samples) < len(answers) else None)

    def _marked(self, table: Table) -> Table:
        table.targets = self._not_inputs
        return table

    def _pieces(self, targets: list[str], look: Callable[[Table], None]) -> Iterator[Table]:
        pieces = self._table.pieces(max(self._encoding.width, self._decoding.width))
        for piece in with_progress(map(self._marked, pieces), "encoding", len(self._table)):
            look(piece)
            self._add_targets([piece[name] for name in targets])
            yield piece

    def _features(self, pieces: Iterable[Table], is_known: bool) -> Features:
        if self._raw is None:
            return self._spooled(pieces)
        for piece in pieces:
            if not is_known:
                require_encodable(self._encoding, piece)
        return self._raw

    def _spooled(self, pieces: Iterable[Table]) -> Features:
        size = 4 * len(self._table) * self._encoding.width
        if size > most_bytes_held():
            inform(f"{self._table.source}: its rows are encoded once, {into_scratch(size)}.")
        spool = Spool.for_features(size)
        for piece in pieces:
            spool.add(dense(encoded(self._encoding, piece)))
        return spool.array()

    def _add_targets(self, columns: list[Column]) -> None:
        decoding = self._decoding
        answers = TargetColumns.known(columns, decoding, self.findings)
        length, width = len(columns[0].cells), decoding.width
        if isinstance(decoding, Classes):
            values: NDArray[Any] = np.zeros(length, np.int32)
        else:
            values = np.zeros((length, width) if width > 1 else length)
        if len(samples := np.arange(length)[answers.rows]):
            values[answers.rows] = self._numbers(answers.values(decoding, self.findings))
        self._answers.add(values)
        self._samples.add(samples + self._rows_seen)
        self._rows_seen += length

    def _numbers(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn labels into class numbers.

        One unknown label stands for them all, as the last, since each is just as wrong.
        """
        if not isinstance(self._decoding, Classes):
            return values
        numbers = self._decoding.numbers(values)
        if self._stranger is None and numbers.min() < 0:
            self._stranger = values[[numbers.argmin()]]
        return numbers


class Groups:
    """Numbers the combinations of some columns' values as they come."""

    def __init__(self, names: list[str]) -> None:
        self._names, self._spool = names, Spool.for_labels()
        self._known: dict[tuple[str | None, ...], int] = defaultdict(count().__next__)

    def add(self, piece: Table) -> None:
        if self._names:
            keys, numbers = groups_in(piece, self._names)
            self._spool.add(np.array([self._known[each] for each in keys], np.intp)[numbers])

    def array(self) -> NDArray[np.intp] | None:
        return self._spool.array() if self._names else None
