"""Showing a run's events to a person: as text and a bar on standard error, or in a notebook."""

import html
import io
import math
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from brisknet.events import Bar, Listener

if TYPE_CHECKING:
    from rich.progress import Progress


class Terminal(Listener):
    """Prints remarks and descriptions, and draws progress."""

    def remark(self, text: str) -> None:
        tell(text)

    def inform(self, text: str) -> None:
        tell(text)

    def progress(self, title: str, total: float) -> AbstractContextManager[Bar]:
        return self._bar(title, total)

    @contextmanager
    def _bar(self, title: str, total: float) -> Iterator[Bar]:
        from rich.console import Console  # it is slow to import, and most commands have no bar
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        console = Console(stderr=True)
        if console.is_jupyter:
            with _NotebookBar(title, total).shown() as bar:
                yield bar
        elif console.is_terminal:
            name, status = (
                TextColumn(it, markup=False)
                for it in ("{task.fields[title]}", "{task.description}")
            )
            columns = name, BarColumn(), TimeElapsedColumn(), status
            with Progress(*columns, console=console, auto_refresh=False) as display:
                yield _TerminalBar(display, title, total)
        else:
            yield _LoggedBar(self, title, total)


def tell(text: str) -> None:
    """Print a line on standard error."""
    print(printable(text), file=sys.stderr)


def write_any_text() -> None:
    """Let standard output take any label. Redirected, it is UTF-8, as the files of -o are."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def printable(text: str) -> str:
    """Escape control characters, since names and labels from files must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class _PacedBar(Bar):
    """Draws when it hears of progress, since a thread for it would take a core from training."""

    _seconds_apart = 0.1
    _shown_at = -math.inf

    def _is_due(self) -> bool:
        due = time.monotonic() - self._shown_at >= self._seconds_apart
        if due:
            self._shown_at = time.monotonic()
        return due


class _TerminalBar(_PacedBar):
    def __init__(self, display: "Progress", title: str, total: float) -> None:
        super().__init__(title, total)
        self._display, self._task = (
            display,
            display.add_task("", total=total, title=printable(title)),
        )

    def update(self, completed: float, status: str | None = None) -> None:
        text = status and printable(status)
        self._display.update(self._task, total=self.total, completed=completed, description=text)
        if self._is_due():
            self._display.refresh()


class _LoggedBar(_PacedBar):
    """Gives a line every few seconds, where standard error is a file."""

    _seconds_apart = 5

    def __init__(self, listener: Listener, title: str, total: float) -> None:
        super().__init__(title, total)
        self._listener = listener

    def update(self, completed: float, status: str | None = None) -> None:
        if status and self._is_due():
            self._listener.inform(status)


class _NotebookBar(_PacedBar):
    """An HTML element in the cell's output, which needs no widgets."""

    _completed, _status = 0.0, ""

    @contextmanager
    def shown(self) -> Iterator[Bar]:
        from IPython.display import display

        self._output = display(self, display_id=True)
        try:
            yield self
        finally:
            self._output.update(self)

    def update(self, completed: float, status: str | None = None) -> None:
        self._completed, self._status = completed, self._status if status is None else status
        if self._is_due():
            self._output.update(self)

    def __repr__(self) -> str:
        return f"{self.title}  {self._status}"

    def _repr_html_(self) -> str:
        element = f'<progress value="{self._completed:g}" max="{self.total:g}"></progress>'
        return f"{html.escape(self.title)} {element} {html.escape(self._status)}"
