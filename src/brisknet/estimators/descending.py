"""What perceptrons and users' own networks share: the record of a descent, and its warnings."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from brisknet.activations import with_function_traced
from brisknet.config.choices import FULL_BATCH
from brisknet.config.settings import DescentSettings
from brisknet.estimators.base import Estimator
from brisknet.estimators.fitted import Assignable
from brisknet.training.driver import StopReason
from brisknet.training.job import TrainingJob


class DescendingEstimator(DescentSettings, Estimator):
    """An estimator of one network, with the attributes that scikit-learn's MLP has of its fit."""

    def __getstate__(self) -> dict[str, Any]:
        """Give what is pickled, with a user's functions as expressions, since lambdas cannot be."""
        state = super().__getstate__()
        return {name: with_function_traced(name, value) for name, value in state.items()}

    @Assignable
    def loss_curve_(self) -> list[float]:
        """The training loss of each epoch."""
        return list(self._fitted.history.loss)

    @Assignable
    def loss_(self) -> float:
        """The training loss of the latest epoch."""
        return (self._fitted.history.loss or [np.nan])[-1]

    @Assignable
    def best_loss_(self) -> float | None:
        """The lowest training loss, or None with early stopping."""
        return None if self._stops_early else min(self._fitted.history.loss, default=np.nan)

    @Assignable
    def validation_scores_(self) -> list[float] | None:
        """Each epoch's accuracy or R squared on the validation rows, or None without any."""
        return list(self._fitted.history.validation_score) or None

    @Assignable
    def best_validation_score_(self) -> float | None:
        """The highest validation score, or None."""
        return max(self._fitted.history.validation_score, default=None)

    @Assignable
    def t_(self) -> int:
        """The rows that the solver has seen, over all epochs."""
        return self._fitted.state.samples_seen

    @property
    def _stops_early(self) -> bool:
        return bool(self._fitted.history.validation_score and self.early_stopping)

    def _warn_of(self, ending: StopReason, job: TrainingJob) -> None:
        takes_batches = self.solver not in FULL_BATCH
        if takes_batches and self.batch_size != "auto" and self.batch_size > len(job.data):
            warnings.warn("batch_size is larger than the data, and is clipped to it.", stacklevel=3)
        if ending is StopReason.EPOCH_LIMIT and self.learning_rate != "cosine":
            message = (
                f"Maximum iterations ({self.max_iter}) reached "
                "and the optimization hasn't converged yet."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
