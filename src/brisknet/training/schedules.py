"""Learning-rate schedules."""

import numpy as np

from brisknet.config.settings import MLPSettings
from brisknet.model.arithmetic import Tensor
from brisknet.model.model import TrainingState

_WARM_UP = 0.05
_ADAPTIVE_CUT = 5
_LOWEST_ADAPTIVE_RATE = 1e-6
_NEWBOB_GAIN = 0.005 - 1e-12
"""Half a point of accuracy. A gain of just that must not fall short by rounding."""


def learning_rate(settings: MLPSettings, state: TrainingState, into_epoch: Tensor) -> Tensor:
    """For batches whose middles lie these fractions of the way through the current epoch."""
    initial = float(settings.learning_rate_init)
    match _schedule(settings):
        case "invscaling" if state.solver_epochs:
            return initial / (state.samples_seen + 1) ** float(settings.power_t)
        case "adaptive":
            return initial / _ADAPTIVE_CUT**state.rate_cuts
        case "newbob":
            return initial / 2**state.rate_cuts
        case "cosine":
            done = (state.solver_epochs % settings.max_iter + into_epoch) / settings.max_iter
            decay = (1 + np.cos(np.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2
            return initial * np.where(done < _WARM_UP, done / _WARM_UP, decay)
    return initial


def recover_from_stall(settings: MLPSettings, state: TrainingState) -> bool:
    """The adaptive schedule cuts the rate. The cosine runs its course, as its gains come last."""
    if (
        _schedule(settings) == "adaptive"
        and learning_rate(settings, state, 0) > _LOWEST_ADAPTIVE_RATE
    ):
        state.rate_cuts += 1
        return True
    return _schedule(settings) == "cosine" and not settings.early_stopping


def newbob_goes_on(state: TrainingState, gain: float) -> bool:
    """After the first epoch that gains too little, the rate is halved until a second one does."""
    is_ramping, stalled = state.rate_cuts > 0, gain < _NEWBOB_GAIN
    if is_ramping and stalled:
        return False
    state.rate_cuts += is_ramping or stalled
    return True


def _schedule(settings: MLPSettings) -> str:
    """As in scikit-learn, its own schedules apply to SGD alone."""
    applies = settings.solver == "sgd" or settings.learning_rate in ("cosine", "newbob")
    return settings.learning_rate if applies else "constant"
