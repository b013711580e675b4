"""Networks that find their own size: Cascade-Correlation and Cascade 2."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from brisknet.data.decoding import Decoding, Quantities
from brisknet.estimators.raw_tables import TableEstimator, standardising
from brisknet.estimators.tasks import Classifier, ClassWeight, Regressor
from brisknet.settings import CascadeSettings


class _Cascade(CascadeSettings, TableEstimator):
    _progress_line = "Units: {epoch}, loss = {loss:.8f}"

    @property
    def n_units_(self) -> int:
        """The hidden units that were kept."""
        return self._fitted.model.members[0].topology.hidden_units()


@dataclass(eq=False, repr=False, kw_only=True)
class CascadeClassifier(Classifier, _Cascade):
    """Starts with no hidden units, and adds frozen ones while they help on held-out rows.

    X may be a raw table, as for `TabularClassifier`. With `warm_start` or `partial_fit` the units
    are kept, and more grow on the new rows.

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
    drop, categorical, numeric : names or numbers of columns, to overrule how they are understood
    class_weight : None, "balanced", or a weight by label
    parallel, cluster, n_trials, n_members : as in `MLPClassifier`
    n_jobs : the most threads to use; None means one a performance core, and -1 all CPUs
    device : "cpu", or "cuda" to train and predict on an NVIDIA GPU; see docs/gpu.md
    """

    class_weight: ClassWeight = None


@dataclass(eq=False, repr=False, kw_only=True)
class CascadeRegressor(Regressor, _Cascade):
    """A cascade for one or several numeric targets of any scale. See `CascadeClassifier`."""

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        scaled = standardising(y)
        return Quantities(scaled.width) if self.output_activation == "logistic" else scaled
