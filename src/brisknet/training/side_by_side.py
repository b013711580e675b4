"""Fits that run side by side on threads, and seem to their observer to run one after another.

The first runs on the caller's thread. What each of the others tells is kept until its turn. So an
observer hears the same on any number of threads, and on the thread that it expects.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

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

    result: Future[Result]

    def __init__(self, abandoned: threading.Event) -> None:
        self._abandoned, self.epochs_heard = abandoned, 0
        self._told: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()

    def advanced(self, epochs: float) -> None:
        if self._abandoned.is_set():
            raise _AbandonedError
        self._told.put((epochs,))

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self._told.put((epoch, loss, validation))

    def ended(self, _: object) -> None:
        self._told.put(None)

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


@contextmanager
def side_by_side(
    others: Sequence[Callable[[Observer, Cores], Result]], threads: int
) -> Iterator[tuple[Cores, Iterator[Lane[Result]]]]:
    """Start some fits beside one that the caller runs, and abandon any that are left at the end.

    It gives the cores and the lanes. The caller's own thread is free once it asks for a lane.
    """
    cores, abandoned, is_free = (
        Cores(threads, 1 + len(others)),
        threading.Event(),
        threading.Event(),
    )
    lanes = [Lane[Result](abandoned) for _ in others]

    def run(number: int) -> Result:
        try:
            with own_team():
                return others[number](lanes[number], cores)
        finally:
            cores.finished(1 + number)

    def in_turn() -> Iterator[Lane[Result]]:
        cores.finished(0)
        is_free.set()
        yield from lanes

    pool = ThreadPoolExecutor(threads, "brisknet-fit")
    try:
        if others:
            pool.submit(is_free.wait)  # it holds a place for the caller's own fit
        for number, lane in enumerate(lanes):
            lane.result = pool.submit(copy_context().run, run, number)
            lane.result.add_done_callback(lane.ended)
        yield cores, in_turn()
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
        is_free.set()
        pool.shutdown()


class _AbandonedError(Exception):
    """Ends a fit whose result nobody will take."""
