"""A table's columns as they are understood, before any is the target."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.api.inputs.sources import DataFile
from brisknet.api.problems.explaining import point_out_twins
from brisknet.config.requests import Request
from brisknet.data.cells import Dialect
from brisknet.data.schema import EncoderOptions, SchemaInference
from brisknet.data.table import Column
from brisknet.data.targets import holds_classes
from brisknet.errors import BrisknetError
from brisknet.events import Listener, listening

_MOST_COLUMNS, _MOST_ROWS = 2000, 100_000
_EXAMPLES, _LONGEST_EXAMPLE = 4, 60


def preview(path: Path, request: Request, listener: Listener) -> dict[str, Any]:
    """Say what a file holds, and for a table what each column is taken for."""
    with listening(listener):
        return _preview(DataFile(path, Dialect.of(request)))


def _preview(file: DataFile) -> dict[str, Any]:
    if file.holds_images or file.holds_sequences():
        return {"holds": "images" if file.holds_images else "sequences", "columns": []}
    large = file.if_large()
    table = file.read() if large is None else large.piece(slice(0, _MOST_ROWS))
    understanding = SchemaInference(
        np.zeros(len(table), np.int32), True, EncoderOptions(embeds=True)
    )
    columns = islice(table.columns.values(), _MOST_COLUMNS)
    return {
        "holds": "table",
        "rows": len(table if large is None else large),
        "targets": list(table.targets),
        "columns": [_described(each, understanding) for each in columns],
    }


def _described(column: Column, understanding: SchemaInference) -> dict[str, Any]:
    words = [each for each in column.words[0] if each is not None]
    try:
        source, task = understanding.source_of(column), _task(column)
        meaning = {"holds": source.holds, "note": source.note, "task": task}
        if source.holds == "categorical":
            point_out_twins(words, f"categories of {column.name!r}")
    except BrisknetError as error:  # which only matters if the column is used
        meaning = {"holds": "unreadable", "note": str(error), "task": None}
    return meaning | {
        "name": column.name,
        "missing": int(column.gaps().sum()),
        "distinct": len(words),
        "examples": [each[:_LONGEST_EXAMPLE] for each in words[:_EXAMPLES]],
    }


def _task(column: Column) -> str | None:
    """Say what the task would be if the column were the target."""
    try:
        return "classification" if holds_classes(column) else "regression"
    except BrisknetError:
        return None
