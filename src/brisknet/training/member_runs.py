"""Running an ensemble's members side by side, under one history, progress bar and checkpoint."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.formats.stored_keys import from_record, to_record
from brisknet.model.model import BagHistory, History, TrainingState
from brisknet.training.checkpoint import Checkpoint, SharedCheckpoint, Snapshot
from brisknet.training.driver import Evaluation, Observer, StopReason
from brisknet.training.job import SINGLE_PROCESS, TrainingJob
from brisknet.training.side_by_side import Cores, Lane, SideBySide

Task = TypeVar("Task")


@dataclass(frozen=True)
class Run(Generic[Task]):
    """A member's task and what came of it, which may have been cut short."""

    task: Task
    snapshot: Snapshot
    is_whole: bool


class Surroundings(NamedTuple):
    """What a member's run reports to, saves in and runs on."""

    observer: Observer
    checkpoint: Checkpoint
    cores: Cores
    history: History


class Runs(Observer, ABC, Generic[Task]):
    """Trains members, and passes on what it observes with the epochs counted through all of them.

    The members are the same, and are heard of in the same order, on any number of threads.
    """

    def __init__(
        self,
        hardware: Hardware,
        job: TrainingJob,
        state: TrainingState,
        history: BagHistory,
        observer: Observer,
        checkpoint: Checkpoint,
    ) -> None:
        self.job, self.state, self.history = job, state, history
        self.observer, self.checkpoint = observer, checkpoint
        self.stop_reason, self.count = StopReason.EPOCH_LIMIT, 0
        self._hardware, self._earlier_epochs, self._expected = hardware, state.epochs, 0
        self._ahead: list[History] = []
        """Of the members whose turn to be heard has not come. They count as progress."""

    @abstractmethod
    def run(self, place: int, task: Task, around: Surroundings) -> tuple[Snapshot, StopReason]:
        """Train one member, on any thread. The snapshot's facts are its history."""

    def expects(self, epochs: int) -> None:
        """Hear that at least so many more epochs will come."""
        self._expected = max(self._expected, self.state.latest_epochs + epochs)
        self.observer.expects(self._expected)

    def advanced(self, epochs: float) -> None:
        ahead = sum(len(each.loss) for each in self._ahead)
        self.observer.advanced(self.state.latest_epochs + epochs + ahead)

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self.observer.finished_epoch(self.state.latest_epochs + epoch, loss, validation)

    def wants_stop(self) -> bool:
        return self.observer.wants_stop()

    def seed_of(self, place: int) -> int:
        """Give the seed of the member that has this place in the call."""
        random = np.random.default_rng([self.state.seed, self._earlier_epochs + place])
        return int(random.integers(2**32))

    def record(self, history: dict[str, Any], samples: int) -> None:
        epochs = len(history["loss"])
        self.history.add(self.count, from_record(History, history))
        self.count += 1
        self.state.epochs += epochs
        self.state.latest_epochs += epochs
        self.state.samples_seen += epochs * samples

    def runs(self, tasks: dict[int, Task]) -> Iterator[Run[Task]]:
        """Yield each member's run in turn.

        After Ctrl-C or the time limit, those follow that had finished out of turn.
        """
        threads, lock = self._hardware.threads, threading.Lock()
        histories = {each: History() for each in tasks}
        done = {place: self.checkpoint.recall(f"member{place}") for place in tasks}
        fresh = [place for place in tasks if done[place] is None]
        beside = fresh[1:] if threads > 1 and self._can_share_out() else []

        def train(place: int, observer: Observer, cores: Cores) -> tuple[Snapshot, StopReason]:
            name = f"member{place}"
            own = SharedCheckpoint(self.checkpoint, name, lock, place == fresh[0], bool(beside))
            around = Surroundings(observer, own, cores, histories[place])
            snapshot, stop_reason = self.run(place, tasks[place], around)
            if not stop_reason.is_forced:
                own.finish(snapshot)
                done[place] = snapshot
            return snapshot, stop_reason

        def finished(place: int) -> Run[Task] | None:
            whole = self.stop_reason is not StopReason.STOPPED and done[place]
            return Run(tasks[place], whole, True) if whole else None

        with SideBySide([partial(train, each) for each in beside], threads) as others:
            lanes = dict(zip(beside, others.lanes))
            for place in tasks:
                self._ahead = [histories[each] for each in beside if each > place]
                if place in lanes:
                    snapshot, stop_reason = self._awaited(lanes[place], histories[place])
                elif recalled := done[place]:
                    snapshot, stop_reason = recalled, self.stop_reason
                else:
                    snapshot, stop_reason = train(place, self, others.cores)
                    others.take_callers_place()
                self.stop_reason = stop_reason if stop_reason.is_forced else self.stop_reason
                yield finished(place) or Run(tasks[place], snapshot, False)
                if self.stop_reason.is_forced:
                    break
        yield from filter(None, (finished(each) for each in tasks if each > place))

    def _awaited(
        self, lane: Lane[tuple[Snapshot, StopReason]], history: History
    ) -> tuple[Snapshot, StopReason]:
        """Hear of a member on another thread. If the user stops it, give its history till then."""
        if (stop_reason := lane.relay(self)) is None:
            return lane.result.result()
        heard = {name: values[: lane.epochs_heard] for name, values in to_record(history).items()}
        return Snapshot(heard, {}), stop_reason

    def _can_share_out(self) -> bool:
        """Tell whether members can have threads of their own.

        Not where other processes or a GPU take part, nor where each would hold blocks of a file.
        """
        is_here = self.job.processes is SINGLE_PROCESS and self._hardware.device == "cpu"
        return is_here and not self.job.data.mapped
