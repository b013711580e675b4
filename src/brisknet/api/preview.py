"""What can be said before training: what a file holds, and what a job would make of it.

A job's preview is the job itself, stopped at its first step. So the two cannot disagree.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.api.inputs.sources import DataFile
from brisknet.api.reports import explanation
from brisknet.api.training import train
from brisknet.config.requests import Request, TrainRequest
from brisknet.config.settings import AnySettings
from brisknet.data.cells import Dialect
from brisknet.data.column_source import Source
from brisknet.data.contents import contents_of
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import ByColumn, Encoding, Windowed
from brisknet.data.forecasts.panel import Panel
from brisknet.data.images import holds_images
from brisknet.data.scratch import in_pieces
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.table import Column
from brisknet.errors import BrisknetError
from brisknet.events import Listener, listening, remark
from brisknet.training.driver import Observer
from brisknet.training.job import TrainingJob

_MOST_ROWS = 100_000
_ROLES = {"past": "past only", "known": "known ahead", "static": "fixed for a series"}
_EXAMPLES, _LONGEST_EXAMPLE = 4, 60


def contents(path: Path, request: Request) -> dict[str, Any]:
    """Say what a file holds, as far as that is known without a target."""
    with listening(Listener()) as remarks:
        return _contents(DataFile(path, Dialect.of(request))) | {"remarks": remarks}


def preview(request: TrainRequest, listener: Listener) -> dict[str, Any]:
    """Run a job up to its first step, and say how it understands its data, or why it must fail.

    `listener` is only asked to admit the model. Nothing is saved. A job for a cluster or a GPU
    stops just before that step, since this machine need not have either.
    """
    dry_run = _DryRun(listener, takes_a_step=request.device == "cpu" and not request.parallel)
    try:
        train(replace(request, device="cpu", output=None, resume=False), dry_run)
    except _StartedError:
        pass
    except (BrisknetError, OSError) as error:
        dry_run.found["refusal"] = explanation(error)
    return dry_run.found


def _contents(file: DataFile) -> dict[str, Any]:
    if file.holds_images or file.holds_sequences():
        return _listing(file)
    large = file.if_large()
    table = file.read() if large is None else large.piece(slice(0, _MOST_ROWS))
    return {
        "holds": "table",
        "rows": len(table if large is None else large),
        "rows_counted": len(table),
        "targets": list(table.targets),
        "columns": [_counted(each) for each in table.columns.values()],
    }


def _listing(file: DataFile) -> dict[str, Any]:
    """List images or sequences. What is a problem here may be none with a file of labels."""
    holds = "images" if file.holds_images else "sequences"
    try:
        found = contents_of(file.path, dialect=file.dialect)
    except BrisknetError as error:
        if holds == "images" and not holds_images(file.path):  # such as a folder of tables
            raise
        return {"holds": holds, "problems": [explanation(error)]}
    for each in found.remarks:
        remark(f"{file.path}: {each}")
    parts = {"training": found.training, "test": found.test}
    return {"holds": holds, "problems": list(found.problems)} | {
        name: {"count": part.count, "classes": _class_counts(part.classes.items())}
        for name, part in parts.items()
        if part
    }


def _class_counts(counts: Iterable[tuple[object, int]]) -> list[dict[str, Any]]:
    return [{"name": str(label), "count": count} for label, count in counts]


def _counted(column: Column) -> dict[str, Any]:
    try:
        words = [each for each in column.words[0] if each is not None]
    except BrisknetError:  # cells such as lists, which a job refuses only if it uses them
        return {"name": column.name, "missing": None, "distinct": None, "examples": []}
    return {
        "name": column.name,
        "missing": int(column.gaps().sum()),
        "distinct": len(words),
        "examples": [each[:_LONGEST_EXAMPLE] for each in words[:_EXAMPLES]],
    }


class _StartedError(Exception):
    """Ends a job that has got as far as training."""


class _DryRun(Listener, Observer):
    """Notes what a job tells of its data, and ends the job when its training has begun."""

    def __init__(self, judge: Listener, takes_a_step: bool) -> None:
        self._judge, self._takes_a_step = judge, takes_a_step
        self.found: dict[str, Any] = {"refusal": None, "remarks": [], "log": []}

    def remark(self, text: str) -> None:
        self.found["remarks"].append(text)

    def inform(self, text: str) -> None:
        self.found["log"].append(text)

    def admit(self, settings: AnySettings, job: TrainingJob) -> None:
        self.found |= _problem_of(job)
        self._judge.admit(settings, job)

    def observe(self, settings: AnySettings, job: TrainingJob, own: Observer) -> Observer:
        if not self._takes_a_step:
            raise _StartedError
        return self

    def advanced(self, epochs: float) -> None:
        raise _StartedError


def _problem_of(job: TrainingJob) -> dict[str, Any]:
    decoding = job.decoding
    if job.panel:
        return _forecast_of(job.panel)
    return {
        "task": "regression" if isinstance(decoding, Regression) else "classification",
        "targets": list(decoding.names),
        "classes": _classes_of(job, decoding) if isinstance(decoding, Classes) else [],
        "samples": len(job.data),
        "columns": [
            {"name": each.name, "holds": each.holds, "note": each.note}
            for each in _sources_of(job.encoding)
        ],
    }


def _forecast_of(panel: Panel) -> dict[str, Any]:
    target, *inputs = panel.variables
    columns = [(each.name, each.holds, "the time") for each in panel.timing.clock]
    columns += [(name, "categorical", "names the series") for name in panel.timing.group]
    columns += [(each.name, each.source.holds, _ROLES[each.role]) for each in inputs]
    return {
        "task": "forecast",
        "targets": [target.name],
        "classes": [],
        "samples": int(panel.lengths.sum()),
        "columns": [dict(zip(("name", "holds", "note"), each)) for each in columns],
    }


def _classes_of(job: TrainingJob, classes: Classes) -> list[dict[str, Any]]:
    data, counts = job.data, np.zeros(len(classes.labels), np.int64)
    for piece in in_pieces(len(data)):
        numbers = data.targets[data.samples[piece]].ravel().astype(np.intp)
        counts += np.bincount(numbers, minlength=len(counts))
    return _class_counts(zip(classes.labels.tolist(), counts.tolist()))


def _sources_of(encoding: Encoding) -> tuple[Source, ...]:
    """Give the columns that an encoding was made from. Images, sound and sparse rows have none."""
    own = encoding.table if isinstance(encoding, Windowed) else encoding
    return own.sources if isinstance(own, ByColumn | Lagged) else ()
