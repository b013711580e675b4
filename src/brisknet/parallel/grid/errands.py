"""Networks that train apart: one task each, and a note in the checkpoint as each comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from brisknet.parallel.grid.workers import Cluster, result_of
from brisknet.training.checkpoint import Checkpoint, Snapshot
from brisknet.training.driver import Evaluation, Observer, StopReason

Errand: TypeAlias = tuple[Callable[..., Snapshot], *tuple[Any, ...]]
"""A task and its arguments. The note's facts have the network's `history`."""


@dataclass
class Errands:
    """To the observer, each network is an epoch."""

    cluster: Cluster
    observer: Observer
    checkpoint: Checkpoint
    ending: StopReason | None = None
    """If it was forced."""
    _done: int = 0

    def run(self, errands: dict[str, Errand]) -> dict[str, Snapshot]:
        """In the order given. Some are missing if the end was forced, but never all."""
        notes = {key: note for key in errands if (note := self.checkpoint.recall(key))}
        self._done += len(notes)
        keys = {self.cluster.submit(*errands[key]): key for key in errands if key not in notes}
        try:
            for future in self.cluster.in_order_of_ending(keys):
                notes[keys[future]] = note = result_of(future)
                self.checkpoint.keep(keys[future], note)
                if not self._goes_on_after(note.facts["history"]):
                    self.ending = StopReason.STOPPED
                    break
        except KeyboardInterrupt:
            if not self._done:
                raise
            self.ending = StopReason.INTERRUPTED
        finally:
            self.cluster.client.cancel(list(keys))
        return {key: notes[key] for key in errands if key in notes}

    def _goes_on_after(self, history: dict[str, list[float]]) -> bool:
        self._done += 1
        if history["loss"]:
            scores = history["validation_loss"][-1:] + history["validation_score"][-1:]
            validation = Evaluation(*scores) if scores else None
            self.observer.finished_epoch(self._done, history["loss"][-1], validation)
        return not self.observer.wants_stop()
