"""Pointing out labels that are not among a model's classes, in a table or of images."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.cli.output import count_of_rows, remark
from brisknet.data.decoding import Classes
from brisknet.errors import BrisknetError

Locate: TypeAlias = Callable[[NDArray[np.bool_], str], BrisknetError]
"""Puts the place of the first marked row before a problem."""


def point_out_respelt(label: str, known: object, rows: NDArray[np.bool_], locate: Locate) -> None:
    problem = f"the label {label!r} matches no class, and is read as {known!r}"
    remark(f"{locate(rows, problem)} ({count_of_rows(rows.sum())})")


def point_out_unknown(
    labels: NDArray[Any], unknown: NDArray[np.bool_], classes: Classes, locate: Locate
) -> None:
    if not unknown.any():
        return
    label, known = labels[unknown].tolist()[0], classes.labels[:10].tolist()
    problem = f"the label {label!r} is not one of the model's classes, such as {known}"
    if unknown.mean() > 0.5:
        raise locate(unknown, problem)
    remark(f"{locate(unknown, problem)}, and counts as wrong ({count_of_rows(unknown.sum())})")
