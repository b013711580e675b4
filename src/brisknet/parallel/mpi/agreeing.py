"""What ranks would each decide by their own clock or signals, and so must decide together."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from brisknet.parallel.mpi.world import World
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Divide, Snapshot
from brisknet.training.driver import Evaluation, Observer


class _CommonObserver(Observer):
    def __init__(self, own: Observer, world: World) -> None:
        self._own, self._world, self.is_interrupted = own, world, False

    def expects(self, epochs: int) -> None:
        self._own.expects(epochs)

    def advanced(self, epochs: float) -> None:
        self._own.advanced(epochs)
        if self._world.total(self.is_interrupted):
            self.is_interrupted = False
            raise KeyboardInterrupt

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self._own.finished_epoch(epoch, loss, validation)

    def wants_stop(self) -> bool:
        return bool(self._world.total(self._own.wants_stop()))


@contextmanager
def common_observer(own: Observer, world: World) -> Iterator[Observer]:
    """Ctrl-C is only noted, and all ranks stop at the next report of progress."""
    observer = _CommonObserver(own, world)
    if threading.current_thread() is not threading.main_thread():
        yield observer
        return
    usual = signal.signal(signal.SIGINT, lambda *_: setattr(observer, "is_interrupted", True))
    try:
        yield observer
    finally:
        signal.signal(signal.SIGINT, usual)


def common_checkpoint(own: Checkpoint, world: World) -> Checkpoint:
    """The first rank's. No other needs to see its file."""
    return NO_CHECKPOINT if world.told(own is NO_CHECKPOINT) else _CommonCheckpoint(own, world)


class _CommonCheckpoint(Checkpoint):
    def __init__(self, own: Checkpoint, world: World) -> None:
        self._own, self._world = NO_CHECKPOINT if world.rank else own, world

    def recall(self, key: str) -> Snapshot | None:
        return self.recall_share(key, lambda name, whole: whole)

    def recall_share(self, key: str, share_of: Divide) -> Snapshot | None:
        note, world, shares = self._own.recall(key), self._world, {}
        if not world.told(note is not None):
            return None
        facts, arrays = note or (None, {})
        facts, shapes = world.told((facts, {name: each.shape for name, each in arrays.items()}))
        for name, shape in shapes.items():
            world.fill(whole := arrays[name] if note else np.empty(shape, np.float32))
            shares[name] = share_of(name, whole)
        return Snapshot(facts, shares)

    def keep(self, key: str, note: Snapshot) -> None:
        self._own.keep(key, note)

    def offer(self, key: str, make: Callable[[], Snapshot]) -> None:
        if not self._world.total(self._own.is_due()):
            return
        if self._world.rank:
            for _, array in sorted(make().arrays.items()):
                np.asarray(array)  # which gives the first rank this share, as it writes that array
        self._own.offer(key, make)
        self._own.forget(key)  # or a later save would ask for the shares again

    def forget(self, key: str) -> None:
        self._own.forget(key)
