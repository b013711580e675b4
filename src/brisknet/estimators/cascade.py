"""Networks that find their own size: Cascade-Correlation and Cascade 2."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, Quantities
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.frames import column_names
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.estimators.base import Estimator
from brisknet.estimators.tasks import Classifier, ClassWeight, Regressor
from brisknet.settings import CascadeSettings
from brisknet.training.cascade import lessons
from brisknet.training.driver import Ending, Evaluation, Observer
from brisknet.training.trained import Trained


class _Cascade(CascadeSettings, Estimator):
    @property
    def n_units_(self) -> int:
        """The hidden units that were kept."""
        return self._fitted.model.members[0].topology.hidden_units()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, continues: bool, classes: Any = None
    ) -> tuple[Trained, Dataset]:
        """Rows without weight are left out first, or they would still set the scaling."""
        if sample_weight is not None:
            X, y, sample_weight = inputs.rows_with_weight(X, y, sample_weight)
        return super()._prepare(X, y, sample_weight, continues, classes)

    def _learn_encoding(self, X: Any) -> tuple[Encoding, NDArray[np.float32]]:
        table = inputs.table(X, "X")
        encoding = ByColumn.learn(list(table.columns.values()), named=bool(column_names(X)))
        lessons.check_size(self, encoding.width)
        return encoding, encoding.encode(table)

    def _start(self, encoding: Encoding, decoding: Decoding) -> Trained:
        return lessons.start(self, encoding, decoding)

    def _fit(
        self, trained: Trained, data: Dataset, validation: Dataset | None
    ) -> tuple[Trained, Ending]:
        return lessons.grow(
            self, trained, data, validation, _Printer() if self.verbose else Observer()
        )

    def _result_type(self, matrix: NDArray[Any]) -> type[np.floating[Any]]:
        return np.float64


@dataclass(eq=False, repr=False, kw_only=True)
class CascadeClassifier(Classifier, _Cascade):
    """Starts with no hidden units, and adds frozen ones while they help on held-out rows.

    X may be a raw table: numbers are standardised, text becomes categories, and values may be
    missing. With `warm_start` or `partial_fit` the units are kept, and more grow on the new rows.

    algorithm : "cascade2" scores a candidate by the error it removes; "cascor" by its covariance
    max_units : the most hidden units, those of earlier lessons included
    pool_size : how many candidates compete for each place
    activation : "tanh", "logistic", "gaussian", "sin" or "relu"; or several, which share the pool
    solver : "rprop" or "quickprop", for the candidates
    max_iter : the most epochs for each pool
    patience, tol : a pool stops when its best score moves by less than the share `tol` in
        `patience` epochs; a patience of 0 never stops it
    alpha : the penalty on weights, which drops the connections that do not matter. It is relaxed
        when no candidate can pay it. "auto" is 1 with early stopping, and otherwise 0.
    siblings : half of the pool is kept beside the top layer, which makes the network shallower
    early_stopping, validation_fraction : hold out rows, and go back to the size that suits them
    n_iter_no_change : the units to add without gain before giving up
    success_error : stop once every output is within this of its target; "auto" is 0.4 for classes
    output_activation : "logistic" gives each class an output of its own, as FANN's files need;
        a regressor's targets must then lie between 0 and 1
    class_weight : None, "balanced", or a weight by label
    n_jobs : the most threads to use; None means all that the process is allowed
    """

    class_weight: ClassWeight = None


@dataclass(eq=False, repr=False, kw_only=True)
class CascadeRegressor(Regressor, _Cascade):
    """A cascade for one or several numeric targets of any scale. See `CascadeClassifier`."""

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        if not np.isfinite(y).all():
            raise BrisknetError("Input y contains NaN or infinity")
        if self.output_activation == "logistic":
            return super()._decoding(y, classes)
        return Quantities.standardising(y)


class _Printer(Observer):
    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        held_out = f", validation loss = {validation.loss:.8f}" if validation else ""
        print(f"Units: {epoch}, loss = {loss:.8f}{held_out}")
