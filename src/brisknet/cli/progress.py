"""The progress bar of a training run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from brisknet.cli.output import remark
from brisknet.training.driver import Evaluation, Observer


@contextmanager
def progress_bar(epochs: int) -> Iterator[Observer]:
    console = Console(stderr=True)
    columns = (
        TextColumn("training"),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    with Progress(
        *columns, console=console, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        yield _Display(bar, epochs)


class _Display(Observer):
    """Draws between native calls, since a refresh thread would take a core from the kernels.

    Where standard error is a file, it writes a line every few seconds instead.
    """

    def __init__(self, bar: Progress, epochs: int) -> None:
        self._bar, self._epochs = bar, epochs
        self._task = bar.add_task("", total=epochs)
        self._shown_at = -float("inf")

    def advanced(self, epochs: float) -> None:
        self._bar.update(self._task, completed=epochs)
        if not self._bar.disable and self._is_due(0.1):
            self._bar.refresh()

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        status = f"epoch {epoch}/{self._epochs}  loss {loss:.4g}"
        if validation:
            status += f"  validation score {validation.score:.4f}"
        self._bar.update(self._task, description=status)
        if self._bar.disable and self._is_due(5):
            remark(status)

    def _is_due(self, interval: float) -> bool:
        due = time.monotonic() - self._shown_at >= interval
        if due:
            self._shown_at = time.monotonic()
        return due
