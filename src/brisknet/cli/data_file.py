"""Reading the table that a command is given, and saying what was odd in it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from brisknet.cli.output import count_of_rows, remark
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.dialect import PLAIN, Dialect
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.label_files import add_answers, read_labels
from brisknet.data.primitives import Coded, OneHot, unseen_in
from brisknet.data.readers import read_table
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Column, Table


@dataclass(frozen=True)
class DataFile:
    path: Path
    dialect: Dialect = PLAIN
    labels: Path | None = None
    """A second file, whose columns are the answers."""

    def read(self, as_text: Collection[str] = ()) -> Table:
        table = _announced(read_table(self.path, as_text, self.dialect))
        if self.labels:
            add_answers(table, _announced(read_labels(self.labels, table, as_text, self.dialect)))
        return table

    def read_for(self, encoding: Encoding, decoding: Decoding) -> Table:
        """What was text in training is text here, and categories that are new are pointed out."""
        sources = encoding.sources if isinstance(encoding, ByColumn) else ()
        texts = [each.name for each in sources if each.holds in ("categorical", "text")]
        if isinstance(decoding, Classes) and decoding.labels.dtype.kind in "OU":
            texts += decoding.names
        table = self.read(texts)
        _compare_width(table, encoding)
        if isinstance(encoding, ByColumn) and encoding.named and not isinstance(table, SparseTable):
            for each in encoding.primitives:
                if isinstance(each, OneHot | Coded):
                    _point_out_unseen(each.categories, table[each.name])
        return table


def _announced(table: Table) -> Table:
    for each in table.remarks:
        remark(f"{table.source}: {each}")
    return table


def _point_out_unseen(categories: tuple[str, ...], column: Column) -> None:
    if (unseen := unseen_in(column, categories)).any():
        problem = "a category that the model does not know counts as missing"
        remark(f"{column.error(unseen, problem)} ({count_of_rows(unseen.sum())})")


def _compare_width(table: Table, encoding: Encoding) -> None:
    """FANN's and LIBSVM's files do not name their columns, so another problem's can seem to fit."""
    if isinstance(table, SparseTable):
        inputs = table.matrix.shape[1] if table.open_ended else 0
    else:
        inputs = len(table.columns) - len(table.answers) if table.answers and encoding.names else 0
    if inputs > encoding.columns:
        remark(
            f"{table.source} has {inputs:,} inputs, and the model uses only {encoding.columns:,}."
        )
