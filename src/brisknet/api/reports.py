"""Results as data and as lines of text, and mistakes as sentences."""

import errno
import os
import re
from collections.abc import Mapping
from heapq import nlargest
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from brisknet.config.declaring import dashed
from brisknet.config.models import option_for
from brisknet.errors import BrisknetError

if TYPE_CHECKING:
    from brisknet.formats.model_file import ModelFile

MISTAKES = BrisknetError, OSError, MemoryError
"""What a user can cause, and so is told in one line with no traceback."""

_SETTING = re.compile(r"^\w+(?= must be )")
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?![-+]\d*\.?\d*(?:[eE][-+]?\d+)?$)(?=\s*[-+=@])")
"""A spreadsheet that expects semicolons or tabs starts a cell within what is one field here."""
_SHARES = ("accuracy", "error", "frame_accuracy", "precision", "recall")
_NOT_PRINTED = ("inputs", "remarks", "headline", "scored_on", "training", "cv")
_NO_LINE = ("baseline", "confusion", "by_series")
_OF_TRAINING = ("rows", "sampled", "accuracy", "error", "log_loss", "rmse", "mae", "r2")
_WIDEST_MATRIX, _LONGEST_HEADINGS, _MOST_MISTAKES = 12, 60, 8


class Result(NamedTuple):
    """What a request gives."""

    report: dict[str, Any]
    """Plain values, as --json prints them."""
    lines: list[str]
    """The same for a person to read."""
    model: "ModelFile | None" = None


class UnfinishedError(BrisknetError):
    """The work failed or was interrupted, and has a part of its result to show."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result


def explanation(error: BaseException) -> str:
    """Put one of `MISTAKES` into words, with a flag in place of a parameter's name."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {_reason(error)}"
    if isinstance(error, MemoryError):
        return "there is not enough memory for this data and network"
    return _SETTING.sub(_as_flag, str(error))


def report_lines(report: Mapping[str, Any]) -> list[str]:
    """Give a line for each value that is not None, with its name before it."""
    values = _flattened(report)
    width = max(map(len, values), default=0)
    return [f"{name:{width}}  {value}" for name, value in values.items()]


def training_lines(report: Mapping[str, Any]) -> list[str]:
    """Give the headline's scores, and then the model with its scores on the training rows."""
    part, training = report.get("headline"), report.get("training", {})
    rest = {name: each for name, each in report.items() if name not in _NOT_PRINTED}
    rest["training"] = {name: each for name, each in training.items() if name in _OF_TRAINING}
    lines = [*_fold_lines(**report["cv"]), ""] if report.get("cv") else []
    if part or lines:
        rest.pop("validation_score", None)
    if part:
        lines += [*score_lines(rest.pop(part), f"{part} "), ""]
    return lines + report_lines(rest)


def _fold_lines(folds: int, order: str, rows: int, scores: Mapping[str, Any]) -> list[str]:
    def shown(name: str, value: float | None) -> str | None:
        return None if value is None else _flattened({name: value})[_heading(name)]

    parts = "mean", "std", "baseline"
    table = [
        {"score": _heading(name)}
        | {part: shown(name, own[part]) for part in parts}
        | {
            "": f"of {known} folds only"
            if (known := folds - own["by_fold"].count(None)) < folds
            else ""
        }
        for name, own in scores.items()
    ]
    return [f"Cross-validation on {rows:,} rows, in {folds} folds {order}:", *table_lines(table)]


def score_lines(scores: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Give a line for each score, with its baseline's beside it, and any confusion matrix."""
    baseline = scores["baseline"]
    own = {name: each for name, each in scores.items() if name not in _NO_LINE}
    values, theirs = _flattened(own, prefix), _flattened(baseline, prefix)
    width = max(len(values[name]) for name in theirs if name in values)
    for name in theirs.keys() & values.keys():
        values[name] = f"{values[name]:{width}}  ({baseline['name']}: {theirs[name]})"
    names = max(map(len, values))
    lines = [f"{name:{names}}  {value}" for name, value in values.items()]
    return (
        [*lines, "", *_confusion_lines(**scores["confusion"])] if "confusion" in scores else lines
    )


def _confusion_lines(classes: list[str], matrix: list[list[int]]) -> list[str]:
    """Lay out a confusion matrix with numbered columns, or a large one's commonest mistakes."""
    if len(classes) <= _WIDEST_MATRIX:
        is_brief = sum(map(len, classes)) <= _LONGEST_HEADINGS
        tops = classes if is_brief else [f"({at})" for at in range(1, len(classes) + 1)]
        sides = classes if is_brief else [f"{name} {top}" for name, top in zip(classes, tops)]
        rows = ([side, *(f"{each:,}" for each in row)] for side, row in zip(sides, matrix))
        return aligned([["actual \\ predicted", *tops], *rows])
    mistakes = [
        {"actual": classes[one], "predicted": classes[other], "rows": count}
        for one, row in enumerate(matrix)
        for other, count in enumerate(row)
        if count and one != other
    ]
    commonest = nlargest(_MOST_MISTAKES, mistakes, key=itemgetter("rows"))
    return table_lines(commonest) if commonest else []


def table_lines(rows: list[dict[str, Any]], title: str | None = None) -> list[str]:
    """Lay out a table whose headings are the keys, with any `title` in place of the first.

    What is None is shown as a dash.
    """
    cells = [[_heading(key) for key in rows[0]]]
    cells[0][0] = title or cells[0][0]
    cells += [["-" if each is None else _text(each) for each in row.values()] for row in rows]
    return aligned(cells)


def aligned(cells: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(map(str.rjust, line, widths)).rstrip() for line in cells]


def inert(cell: object) -> str:
    """Give a cell's text, with an apostrophe where a spreadsheet would run it as a formula."""
    text = str(cell).encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return _FORMULA_START.sub("'", text)


def _reason(error: OSError) -> str:
    """Word the system's error. Windows has its own for a missing file, and for opening a folder."""
    if isinstance(error, FileNotFoundError) and getattr(error, "winerror", None):
        return os.strerror(errno.ENOENT)
    is_from_open = os.name == "nt" and not getattr(error, "winerror", None)
    if is_from_open and isinstance(error, PermissionError) and Path(error.filename).is_dir():
        return os.strerror(errno.EISDIR)
    return str(error.strerror)


def _as_flag(setting: re.Match[str]) -> str:
    option = option_for(setting[0])
    return f"--{dashed(option)}" if option else setting[0]


def _flattened(result: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    lines: dict[str, str] = {}
    for key, value in result.items():
        name = prefix + _heading(key)
        if isinstance(value, Mapping):
            lines |= _flattened(value, f"{name} ")
        elif value is not None:
            lines[name] = f"{value:.2%}" if key in _SHARES else _text(value)
    return lines


def _heading(key: str) -> str:
    return "MCUPS" if key == "mcups" else key.replace("_", " ")


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = f" and {len(value) - 30:,} more" if len(value) > 30 else ""
        return ", ".join(map(str, value[:30])) + more
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
