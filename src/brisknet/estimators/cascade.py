"""Networks that find their own size: Cascade-Correlation and Cascade 2."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from brisknet.config.declaring import documented
from brisknet.config.settings import CascadeSettings, ClassWeight
from brisknet.data.decoding import Decoding, Regression
from brisknet.estimators.raw_tables import TableEstimator, standardising
from brisknet.estimators.tasks import Classifier, Regressor


class _Cascade(CascadeSettings, TableEstimator):
    _progress_line = "Units: {epoch}, loss = {loss:.8f}"

    @property
    def n_units_(self) -> int:
        """The hidden units that were kept."""
        return self._fitted.model.members[0].topology.hidden_units()


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class CascadeClassifier(Classifier, _Cascade):
    """A classifier that finds its own size, by adding frozen units while they help.

    X may be a raw table, as for `TabularClassifier`. With `warm_start` or `partial_fit` the units
    are kept, and more grow on the new rows.

    Examples
    --------
    >>> from brisknet import CascadeClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CascadeClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    class_weight: ClassWeight = None


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class CascadeRegressor(Regressor, _Cascade):
    """A regressor that finds its own size, by adding frozen units while they help.

    X may be a raw table, as for `TabularClassifier`. y is one or several targets of any scale.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import CascadeRegressor
    >>> X = np.linspace(-3, 3, 400)[:, None]
    >>> model = CascadeRegressor(random_state=0).fit(X[::2], np.sin(X[::2, 0]))
    >>> model.score(X[1::2], np.sin(X[1::2, 0])) > 0.9
    True
    """

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        scaled = standardising(y)
        return Regression(scaled.width) if self.output_activation == "logistic" else scaled
