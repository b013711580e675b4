"""How a run's events reach a caller in Python."""

from contextlib import AbstractContextManager, nullcontext

from brisknet.events import Bar, Warner
from brisknet.terminal import Terminal


class Caller(Warner, Terminal):
    """Warns of remarks, and shows as much else as `verbose` asks for."""

    def __init__(self, verbose: bool | None) -> None:
        self._verbose = verbose

    def inform(self, text: str) -> None:
        if self._verbose:
            super().inform(text)

    def progress(self, title: str, total: float) -> AbstractContextManager[Bar]:
        is_shown = self._verbose is None or self._verbose
        return super().progress(title, total) if is_shown else nullcontext(Bar(title, total))
