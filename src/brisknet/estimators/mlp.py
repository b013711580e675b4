"""Multi-layer perceptrons that take the place of scikit-learn's."""

import warnings
from dataclasses import dataclass, field
from typing import Annotated, Any

from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from brisknet.config.declaring import documented
from brisknet.config.settings import (
    FULL_BATCH,
    LOSS,
    ClassWeight,
    LossName,
    MLPSettings,
    batch_size_of,
)
from brisknet.data.encoding import Encoding, Unchanged
from brisknet.data.features import Features
from brisknet.data.frames import column_names
from brisknet.estimators import inputs
from brisknet.estimators.base import Estimator
from brisknet.estimators.perceptron_attributes import PerceptronAttributes
from brisknet.estimators.tasks import Classifier, Regressor
from brisknet.training.driver import StopReason
from brisknet.training.trained import TrainingJob
from brisknet.training.trainer import Trainer


class _Perceptron(MLPSettings, Estimator, PerceptronAttributes):
    _holder = Trainer

    def _few_rows(self) -> int:
        """Beyond one batch, the order and the weights decide which rows meet."""
        return batch_size_of(self, super()._few_rows())

    def _read(self, X: Any) -> Features:
        return inputs.numeric_matrix(X)

    def _learn_encoding(
        self, rows: inputs.Rows, given: Features, targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        return Unchanged(given.shape[1], column_names(rows.X)), given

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

    def _can_fit_more(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit takes one step, which the solver lbfgs cannot")
        return True


@documented
@dataclass(eq=False, repr=False)
class MLPClassifier(Classifier, _Perceptron):
    """A multi-layer perceptron for binary, multi-class and multi-label classification.

    It takes the place of `sklearn.neural_network.MLPClassifier`, and has all of its parameters and
    defaults. Like that one, it takes numbers that are already scaled.

    Examples
    --------
    >>> from brisknet import MLPClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MLPClassifier(solver="lbfgs", random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    class_weight: ClassWeight = field(default=None, kw_only=True)


@documented
@dataclass(eq=False, repr=False)
class MLPRegressor(Regressor, _Perceptron):
    """A multi-layer perceptron for one or several numeric targets.

    It takes the place of `sklearn.neural_network.MLPRegressor`, and has all of its parameters and
    defaults. Like that one, it takes numbers that are already scaled.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import MLPRegressor
    >>> X = np.linspace(-3, 3, 400)[:, None]
    >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit(X[::2], np.sin(X[::2, 0]))
    >>> model.score(X[1::2], np.sin(X[1::2, 0])) > 0.9
    True
    """

    loss: Annotated[LossName, LOSS] = "squared_error"
