"""A raw table in, a first-rate model out."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from brisknet.data.decoding import Decoding
from brisknet.estimators.raw_tables import TableEstimator, standardising
from brisknet.estimators.tasks import Classifier, ClassWeight, Regressor
from brisknet.settings import TabularSettings


class _Tabular(TabularSettings, TableEstimator):
    @property
    def n_members_(self) -> int:
        """The networks whose outputs are averaged."""
        return len(self._fitted.model.members)


@dataclass(eq=False, repr=False, kw_only=True)
class TabularClassifier(Classifier, _Tabular):
    """Networks with learnt embeddings of each column, sized from the data and calibrated.

    X may be a data frame, an array or a sparse matrix, with numbers, text, categories, dates and
    missing values. y is a label for each row, or a column of 0 and 1 for each of several labels.

    preset : "fast", or "best", which takes several times as long
    hidden_layer_sizes, batch_size, learning_rate_init, dropout, weight_decay : "auto", or as in
        `MLPClassifier`
    max_iter : "auto", or the epochs of each network
    n_members : "auto", or how many networks to average
    early_stopping, validation_fraction : hold out rows, to choose the epochs and to calibrate
    drop, categorical, numeric : names or numbers of columns, to overrule how they are understood
    warm_start : `fit` trains the present networks on
    class_weight : None, "balanced", or a weight by label
    parallel, cluster, n_trials : as in `MLPClassifier`
    n_jobs : the most threads to use; None means one a performance core, and -1 all CPUs
    device : "cpu", or "cuda" to train and predict on an NVIDIA GPU; see docs/gpu.md
    """

    class_weight: ClassWeight = None


@dataclass(eq=False, repr=False, kw_only=True)
class TabularRegressor(Regressor, _Tabular):
    """A tabular model for one or several numeric targets of any scale. See `TabularClassifier`."""

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        return standardising(y)
