"""A large table's rows, as the examples that a model learns from or is scored on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.answers import Answers
from brisknet.api.inputs.examples import Rows
from brisknet.api.inputs.findings import Findings
from brisknet.api.progress import into_scratch, with_progress
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding
from brisknet.data.features import Features, dense
from brisknet.data.large_tables.encoding import encoded, in_place, require_encodable
from brisknet.data.large_tables.labels import NumberedLabels, class_numbers
from brisknet.data.large_tables.pieces import PiecedTable
from brisknet.data.scratch import Spool
from brisknet.data.table import Column, Table
from brisknet.events import inform
from brisknet.memory import most_bytes_held


class Layout:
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

    def rows(self, targets: list[str], look: Callable[[Table], None], is_known: bool) -> Rows:
        """`look` sees each piece. If the encoding `is_known` to fit them, they are not checked."""
        features = self._features(self._pieces(targets, look), is_known)
        self.findings.tell()
        answers, samples = self._answers.array(), self._samples.array()
        if isinstance(self._decoding, Classes):
            labels = self._decoding.labels
            labels = labels if self._stranger is None else np.append(labels, self._stranger)
            answers = cast(NDArray[Any], NumberedLabels(labels, answers))
        return Rows(features, answers, samples if len(samples) < len(answers) else None)

    def _marked(self, table: Table) -> Table:
        table.answers = self._not_inputs
        return table

    def _pieces(self, targets: list[str], look: Callable[[Table], None]) -> Iterator[Table]:
        pieces = self._table.pieces(max(self._encoding.width, self._decoding.width))
        for piece in with_progress(map(self._marked, pieces), "encoding", len(self._table)):
            look(piece)
            self._add_answers([piece[name] for name in targets])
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

    def _add_answers(self, columns: list[Column]) -> None:
        answers, decoding = Answers.present(columns, self.findings), self._decoding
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
        """One unknown label stands for them all, as the last, since each is just as wrong."""
        if not isinstance(self._decoding, Classes):
            return values
        numbers = class_numbers(self._decoding, values)
        if self._stranger is None and numbers.min() < 0:
            self._stranger = values[[numbers.argmin()]]
        return numbers


class Groups:
    """Numbers a column's values as they come."""

    def __init__(self, name: str | None) -> None:
        self._name, self._spool = name, Spool.for_labels()
        self._known: dict[str | None, int] = defaultdict(count().__next__)

    def add(self, piece: Table) -> None:
        if self._name:
            words, codes = piece[self._name].words
            self._spool.add(np.array([self._known[each] for each in words], np.intp)[codes])

    def array(self) -> NDArray[np.intp] | None:
        return self._spool.array() if self._name else None
