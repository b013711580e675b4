"""Text for the terminal: remarks and progress bars, on standard error."""

import io
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

bars_go_to: ContextVar[Callable[[str, float, float, str | None], None] | None] = ContextVar(
    "bars_go_to", default=None
)
"""In place of the terminal. It hears the title, how much is done, of how much, and the status."""


def remark(text: str) -> None:
    print(printable(text), file=sys.stderr)


def write_any_text() -> None:
    """Let standard output take any label. Redirected, it is UTF-8, as the files of -o are."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def printable(text: str) -> str:
    """Names and labels come from users' files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class Bar:
    """Draws when it is told of progress, since a refresh thread would take a core from the kernels.

    Where standard error is a file, it writes a line every few seconds instead.
    """

    def __init__(self, display: "Progress", title: str, total: float) -> None:
        self._display, self._task = display, display.add_task("", total=total)
        self.title, self.total, self._shown_at = title, total, -math.inf

    def resize(self, total: float) -> None:
        self.total = total
        self._display.update(self._task, total=total)

    def update(self, completed: float, status: str | None = None) -> None:
        if relay := bars_go_to.get():
            relay(self.title, completed, self.total, status)
            return
        self._display.update(
            self._task, completed=completed, description=status and printable(status)
        )
        if not self._display.disable and self._is_due(0.1):
            self._display.refresh()
        elif self._display.disable and status and self._is_due(5):
            remark(status)

    def _is_due(self, interval: float) -> bool:
        due = time.monotonic() - self._shown_at >= interval
        if due:
            self._shown_at = time.monotonic()
        return due


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Bar]:
    from rich.console import Console  # it is slow to import, and most commands have no bar
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    name, status = (TextColumn(each, markup=False) for each in (title, "{task.description}"))
    columns = name, BarColumn(), TimeElapsedColumn(), status
    hidden = not console.is_terminal
    with Progress(*columns, console=console, auto_refresh=False, disable=hidden) as display:
        yield Bar(display, title, total)
