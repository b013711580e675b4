"""Reading a table for a model that is already fitted."""

from pathlib import Path

from brisknet.cli.output import remark
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import ByColumn, Categorical, Encoding
from brisknet.data.readers import read_table
from brisknet.data.table import Table


def read_for(path: Path, encoding: Encoding, decoding: Decoding) -> Table:
    """What was text in training is text here, and categories that are new are pointed out."""
    columns = encoding.columns if isinstance(encoding, ByColumn) else ()
    categorical = [each for each in columns if isinstance(each, Categorical)]
    texts = [each.name for each in categorical]
    if isinstance(decoding, Classes) and decoding.name and decoding.labels.dtype.kind in "OU":
        texts.append(decoding.name)
    table = read_table(path, texts)
    if table.answers and encoding.names:
        _compare_inputs(table, encoding.names)
    for each in categorical:
        if encoding.names and (unseen := each.unseen(table[each.name])).any():
            problem = (
                f"a category that training never saw counts as missing ({unseen.sum():,} rows)"
            )
            remark(str(table[each.name].error(unseen, problem)))
    return table


def _compare_inputs(table: Table, names: tuple[str, ...]) -> None:
    """All FANN files name their columns alike, so one for another problem can seem to fit."""
    if (inputs := len(table.columns) - len(table.answers)) > len(names):
        remark(f"{table.source} has {inputs:,} inputs, and the model uses only {len(names):,}.")
