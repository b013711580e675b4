"""The points of a job's live curves."""

import time
from collections.abc import Callable
from typing import Any

from brisknet.backends.base import Backend
from brisknet.config.settings import AnySettings
from brisknet.data.decoding import Regression
from brisknet.training.driver import Evaluation, Observer
from brisknet.training.families import family_of
from brisknet.training.job import TrainingJob

_POINTS_TO_A_DOUBLING = 400
"""Every epoch is told at first, and then ever fewer, so that a long job's record stays small."""


def outline_of(settings: AnySettings, job: TrainingJob) -> dict[str, Any]:
    step = "unit" if family_of(settings).grows else "epoch"
    return {
        "model": settings.family,
        "step": "network" if settings.parallel in ("trials", "ensemble") else step,
        "score": "r2" if isinstance(job.decoding, Regression) else "accuracy",
        "rows": len(job.data),
        "inputs": job.encoding.width,
        "outputs": job.decoding.width,
    }


class Curves(Observer):
    def __init__(self, own: Observer, tell: Callable[..., None]) -> None:
        self._own, self._tell = own, tell
        self._started = self._told = time.perf_counter()
        self._updates = Backend.updates_made

    def expects(self, epochs: int) -> None:
        self._own.expects(epochs)

    def advanced(self, epochs: float) -> None:
        self._own.advanced(epochs)

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self._own.finished_epoch(epoch, loss, validation)
        if epoch % (1 << (epoch // _POINTS_TO_A_DOUBLING).bit_length()):
            return
        now, updates = time.perf_counter(), Backend.updates_made
        self._tell(
            "epoch",
            epoch=epoch,
            seconds=now - self._started,
            loss=loss,
            validation_loss=validation and validation.loss,
            validation_score=validation and validation.score,
            mcups=(updates - self._updates) / (now - self._told) / 1e6 or None,
        )
        self._told, self._updates = now, updates
