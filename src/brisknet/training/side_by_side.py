"""Fits that run side by side on threads, and seem to their observer to run one after another.

The first runs on the caller's thread. What each of the others tells is kept until its turn. So an
observer hears the same on any number of threads, and on the thread that it expects.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar

from brisknet.backends.cpu.team import own_team
from brisknet.training.driver import Evaluation, Observer, StopReason

Result = TypeVar("Result")

_PATIENCE = 0.1
"""Seconds. On Windows, Ctrl-C does not end a wait."""


class Cores:
    """Shares threads among fits. As the last ones end, the others get their threads."""

    def __init__(self, threads: int, fits: int = 1) -> None:
        self._threads, self._unfinished = threads, set(range(fits))

    def share(self) -> int:
        return max(1, self._threads // max(1, len(self._unfinished)))

    def finished(self, fit: int) -> None:
        self._unfinished.discard(fit)


class Lane(Observer, Generic[Result]):
    """One fit on another thread, with what it has told that its turn has yet to pass on."""

    def __init__(self, abandoned: threading.Event) -> None:
        self._abandoned, self.epochs_heard = abandoned, 0
        self._told: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()
        self.result: Future[Result] = Future()
        self.result.add_done_callback(lambda _: self._told.put(None))

    def advanced(self, epochs: float) -> None:
        if self._abandoned.is_set():
            raise _AbandonedError
        self._told.put((epochs,))

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self._told.put((epoch, loss, validation))

    def relay(self, observer: Observer) -> StopReason | None:
        """Tell the observer all until the fit ends, or else say how the user ended that."""
        try:
            for told in iter(self._next, None):
                match told:
                    case (epochs,):
                        observer.advanced(epochs)
                    case (epoch, loss, validation):
                        self.epochs_heard = epoch
                        observer.finished_epoch(epoch, loss, validation)
                        if observer.wants_stop():
                            return StopReason.STOPPED
        except KeyboardInterrupt:
            return StopReason.INTERRUPTED
        return None

    def _next(self) -> tuple[Any, ...] | None:
        while True:
            with suppress(Empty):
                return self._told.get(timeout=_PATIENCE)


class SideBySide(Generic[Result]):
    """Runs some fits beside the caller's own, and abandons any that are left at its exit."""

    def __init__(self, others: Sequence[Callable[[Observer, Cores], Result]], threads: int) -> None:
        self.cores, self._abandoned = Cores(threads, 1 + len(others)), threading.Event()
        self.lanes = [Lane[Result](self._abandoned) for _ in others]
        self._waiting, self._spare = deque(enumerate(others)), threads - 1
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        for _ in range(min(self._spare, len(self._waiting))):
            self._hire()
        return self

    def __exit__(self, *_: object) -> None:
        self._waiting.clear()
        self._abandoned.set()
        for each in self._threads:
            each.join()

    def take_callers_place(self) -> None:
        """Hear that the caller's own fit is over, so that its core is free for another."""
        self.cores.finished(0)
        self._hire()

    def _hire(self) -> None:
        """Start a thread. One of a pool could not be started once the main thread has ended."""
        if self._waiting:
            work = partial(copy_context().run, self._work)
            (thread := threading.Thread(target=work, name="brisknet-fit", daemon=True)).start()
            self._threads.append(thread)

    def _work(self) -> None:
        with own_team(), suppress(IndexError):  # when none is waiting
            while True:
                number, fit = self._waiting.popleft()
                try:
                    self.lanes[number].result.set_result(fit(self.lanes[number], self.cores))
                except BaseException as error:
                    self.lanes[number].result.set_exception(error)
                self.cores.finished(1 + number)


class _AbandonedError(Exception):
    """Ends a fit whose result nobody will take."""
