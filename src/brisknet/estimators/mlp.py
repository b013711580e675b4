"""Multi-layer perceptrons that take the place of scikit-learn's."""

import warnings
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from brisknet.data.encoding import Encoding, Unchanged
from brisknet.data.features import Features
from brisknet.data.frames import column_names
from brisknet.estimators import inputs
from brisknet.estimators.base import Estimator
from brisknet.estimators.perceptron_attributes import PerceptronAttributes
from brisknet.estimators.tasks import Classifier, ClassWeight, Regressor
from brisknet.settings import FULL_BATCH, LossName, Settings, bunch_size
from brisknet.training.driver import Ending
from brisknet.training.trained import Job
from brisknet.training.trainer import Trainer


class _Perceptron(Settings, Estimator, PerceptronAttributes):
    _holder = Trainer

    def _few_rows(self) -> int:
        """Beyond one bunch, the order and the weights decide which rows meet."""
        return bunch_size(self, super()._few_rows())

    def _read(self, X: Any) -> Features:
        return inputs.numeric_matrix(X)

    def _learn_encoding(
        self, rows: inputs.Rows, given: Features, targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        return Unchanged(given.shape[1], column_names(rows.X)), given

    def _warn_of(self, ending: Ending, job: Job) -> None:
        takes_bunches = self.solver not in FULL_BATCH
        if takes_bunches and self.batch_size != "auto" and self.batch_size > len(job.data):
            warnings.warn("batch_size is larger than the data, and is clipped to it.", stacklevel=3)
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


@dataclass(eq=False, repr=False)
class MLPClassifier(Classifier, _Perceptron):
    """A multi-layer perceptron for binary, multi-class and multi-label classification.

    It has the parameters, defaults and meanings of `sklearn.neural_network.MLPClassifier`, and:

    loss : "log_loss", "squared_error" or "atanh_error"
    output_activation : "auto" follows the loss and the labels; or "softmax", "logistic", ...
    dropout : the share of hidden units dropped, as one number or one for each hidden layer
    weight_decay : each step shrinks weights by this times the learning rate, as in AdamW
    class_weight : None, "balanced", or a weight by label
    learning_rate : also "cosine": a short warm-up, then down to zero at `max_iter`; and
        "newbob", QuickNet's halving of the rate as held-out rows stop gaining
    solver : also "quickprop" and "rprop", which take one step an epoch
    max_growth, sigmoid_prime_offset, split_epsilon : Quickprop's, as Fahlman defines them
    restart_after : with those two solvers, the epochs after which new weights are drawn
    success_error : stop once every output of every row is within this of its target
    parallel, cluster, n_trials, n_members : a plan for several processes; see docs/scaling-out.md
    n_jobs : the most threads to use; None means one a performance core, and -1 all CPUs
    device : "cpu", or "cuda" to train and predict on an NVIDIA GPU; see docs/gpu.md
    """

    class_weight: ClassWeight = field(default=None, kw_only=True)


@dataclass(eq=False, repr=False)
class MLPRegressor(Regressor, _Perceptron):
    """A multi-layer perceptron for one or several numeric targets.

    It has the parameters, defaults and meanings of `sklearn.neural_network.MLPRegressor`, and the
    additions that `MLPClassifier` describes, apart from `class_weight`.
    """

    loss: LossName = "squared_error"
