"""Multi-layer perceptrons that take the place of scikit-learn's."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding
from brisknet.data.encoding import Encoding, Unchanged
from brisknet.data.frames import column_names
from brisknet.estimators import inputs
from brisknet.estimators.base import Estimator
from brisknet.estimators.perceptron_attributes import PerceptronAttributes
from brisknet.estimators.tasks import Classifier, ClassWeight, Regressor
from brisknet.settings import FULL_BATCH, LossName, Settings
from brisknet.training.driver import Ending, Evaluation, Observer
from brisknet.training.trained import Trained
from brisknet.training.trainer import Trainer


class _Perceptron(Settings, Estimator, PerceptronAttributes):
    _holder = Trainer

    def _learn_encoding(self, X: Any) -> tuple[Encoding, NDArray[np.float32]]:
        features = inputs.numeric_matrix(X)
        return Unchanged(features.shape[1], column_names(X)), features

    def _start(self, encoding: Encoding, decoding: Decoding) -> Trained:
        return Trainer.start(self, encoding, decoding)

    def _fit(
        self, trained: Trained, data: Dataset, validation: Dataset | None
    ) -> tuple[Trained, Ending]:
        assert isinstance(trained, Trainer)
        if (
            self.solver not in FULL_BATCH
            and self.batch_size != "auto"
            and self.batch_size > len(data)
        ):
            warnings.warn("batch_size is larger than the data, and is clipped to it.", stacklevel=3)
        return trained, trained.fit(self, data, validation, self._observer())

    def _fit_more(self, trained: Trained, data: Dataset) -> tuple[Trained, Ending]:
        assert isinstance(trained, Trainer)
        return trained, trained.one_more_epoch(self, data, self._observer())

    def _warn_of(self, ending: Ending) -> None:
        if ending is Ending.EPOCH_LIMIT and self.learning_rate != "cosine":
            message = (
                f"Maximum iterations ({self.max_iter}) reached "
                "and the optimization hasn't converged yet."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _can_fit_more(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit takes one step, which the solver lbfgs cannot")
        return True

    def _observer(self) -> Observer:
        return _Printer() if self.verbose else Observer()


@dataclass(eq=False, repr=False)
class MLPClassifier(Classifier, _Perceptron):
    """A multi-layer perceptron for binary, multi-class and multi-label classification.

    It has the parameters, defaults and meanings of `sklearn.neural_network.MLPClassifier`, and:

    loss : "log_loss", "squared_error" or "atanh_error"
    output_activation : "auto" follows the loss and the labels; or "softmax", "logistic", ...
    dropout : the share of hidden units dropped, as one number or one for each hidden layer
    weight_decay : each step shrinks weights by this times the learning rate, as in AdamW
    class_weight : None, "balanced", or a weight by label
    learning_rate : also "cosine": a short warm-up, then down to zero at `max_iter`
    solver : also "quickprop" and "rprop", which take one step an epoch
    max_growth, sigmoid_prime_offset, split_epsilon : Quickprop's, as Fahlman defines them
    restart_after : with those two solvers, the epochs after which new weights are drawn
    success_error : stop once every output of every row is within this of its target
    n_jobs : the most threads to use; None means all that the process is allowed
    """

    class_weight: ClassWeight = field(default=None, kw_only=True)


@dataclass(eq=False, repr=False)
class MLPRegressor(Regressor, _Perceptron):
    """A multi-layer perceptron for one or several numeric targets.

    It has the parameters, defaults and meanings of `sklearn.neural_network.MLPRegressor`, and the
    additions that `MLPClassifier` describes, apart from `class_weight`.
    """

    loss: LossName = "squared_error"


class _Printer(Observer):
    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        print(f"Iteration {epoch}, loss = {loss:.8f}")
        if validation:
            print(f"Validation score: {validation.score:f}")
