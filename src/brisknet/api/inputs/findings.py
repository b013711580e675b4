"""Remarks on some of a table's rows, which are made once however many pieces it is read in."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.decoding import Classes
from brisknet.data.messages import counted
from brisknet.errors import BrisknetError
from brisknet.events import remark

Locate: TypeAlias = Callable[[NDArray[np.bool_], str], BrisknetError]
"""Puts the place of the first marked row before a problem."""


class Finding(NamedTuple):
    """What to say of the first row that has some problem, and when to refuse the file for it."""

    said: BrisknetError
    refusal: BrisknetError | None = None
    least_sound: float = 0
    """The refusal is for when the other rows are a lesser share than this, or none."""


class Findings:
    """Counts the rows with each kind of problem, and then makes one remark for each kind."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Finding] = {}
        self._marked, self._checked = Counter[Hashable](), Counter[Hashable]()

    def add(self, kind: Hashable, rows: NDArray[np.bool_], describe: Callable[[], Finding]) -> None:
        self._checked[kind] += len(rows)
        self._marked[kind] += int(np.count_nonzero(rows))
        if self._marked[kind] and kind not in self._first:
            self._first[kind] = describe()

    def refuse(self) -> None:
        for kind, each in self._first.items():
            sound = self._checked[kind] - self._marked[kind]
            if each.refusal and sound < max(1, each.least_sound * self._checked[kind]):
                raise each.refusal

    def tell(self) -> None:
        self.refuse()
        for kind, each in self._first.items():
            remark(f"{each.said} ({counted(self._marked[kind], 'row')})")


class _AtOnce(Findings):
    """Remarks at once, for a table that is read whole."""

    def add(self, kind: Hashable, rows: NDArray[np.bool_], describe: Callable[[], Finding]) -> None:
        (findings := Findings()).add(kind, rows, describe)
        findings.tell()


AT_ONCE: Findings = _AtOnce()
"""For rows that are all there are."""


def point_out_respelt(
    label: str, known: object, rows: NDArray[np.bool_], locate: Locate, findings: Findings = AT_ONCE
) -> None:
    problem = f"the label {label!r} matches no class, and is read as {known!r}"
    findings.add(problem, rows, lambda: Finding(locate(rows, problem)))


def point_out_unknown(
    labels: NDArray[Any],
    unknown: NDArray[np.bool_],
    classes: Classes,
    locate: Locate,
    findings: Findings = AT_ONCE,
) -> None:
    def describe() -> Finding:
        label, known = labels[unknown].tolist()[0], classes.labels[:10].tolist()
        problem = f"the label {label!r} is not one of the model's classes, such as {known}"
        said = locate(unknown, f"{problem}, and counts as wrong")
        return Finding(said, locate(unknown, problem), least_sound=0.5)

    findings.add("unknown label", unknown, describe)
