"""A raw table in, a first-rate model out."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from brisknet.config.declaring import documented
from brisknet.config.settings import ClassWeight, TabularSettings
from brisknet.data.decoding import Decoding
from brisknet.estimators.raw_tables import TableEstimator, standardising
from brisknet.estimators.tasks import Classifier, Regressor


class _Tabular(TabularSettings, TableEstimator):
    @property
    def n_members_(self) -> int:
        """The networks whose outputs are averaged."""
        return len(self._fitted.model.members)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class TabularClassifier(Classifier, _Tabular):
    """A classifier for raw tables: a calibrated average of small networks, sized from the data.

    X may be a data frame, an array or a sparse matrix, with numbers, text, categories, dates and
    missing values. y is a label for each row, or a column of 0 and 1 for each of several labels.
    The parameters that are "auto" follow the preset and the data.

    Examples
    --------
    >>> from brisknet import TabularClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = TabularClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    class_weight: ClassWeight = None


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class TabularRegressor(Regressor, _Tabular):
    """A regressor for raw tables: an average of small networks, sized from the data.

    X is as for `TabularClassifier`. y is one or several numeric targets, of any scale.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import TabularRegressor
    >>> X = np.linspace(-3, 3, 400)[:, None]
    >>> model = TabularRegressor(random_state=0).fit(X[::2], np.sin(X[::2, 0]))
    >>> model.score(X[1::2], np.sin(X[1::2, 0])) > 0.9
    True
    """

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        return standardising(y)
