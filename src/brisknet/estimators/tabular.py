"""The tabular estimators, with their quantiles, thresholds and explanations."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import predictor_of
from brisknet.config.declaring import documented
from brisknet.config.settings import TabularSettings
from brisknet.config.shared import ClassWeight
from brisknet.data.decoding import Classes, Decision, Decoding
from brisknet.errors import BrisknetError
from brisknet.estimators.fitted import Assignable
from brisknet.estimators.tables import TableEstimator, standardising
from brisknet.estimators.tasks import Classifier, Regressor, Transformer
from brisknet.experiments.explanations import Explainer, Explanation
from brisknet.expressions import NUMPY
from brisknet.model.formulas import activation_of
from brisknet.model.intervals import checked_levels
from brisknet.model.network import Net
from brisknet.training.job import Trained
from brisknet.training.tabular.objective import is_for_rates

_EXPLAINERS = WeakKeyDictionary[Trained, Explainer]()
"""They are kept apart from the estimators, which predicting must not change."""


class _Tabular(TabularSettings, Transformer, TableEstimator):
    @property
    def n_members_(self) -> int:
        """The networks whose outputs are averaged."""
        return len(self._fitted.model.members)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the contributions that `explain` gives to typical rows."""
        if self._fitted.model.typical is None:
            raise AttributeError("feature_importances_ needs a model that `explain` takes")
        return self._explainer.importances.copy()

    def explain(self, X: Any) -> Explanation:
        """Give what each column of X adds to each prediction, as Shapley values.

        The result has `contributions` of (rows, columns), a `base` and the `columns`' names. A
        row's contributions and the base add up to its prediction, or to the probability of the
        second of two classes. More classes or targets add a last axis.
        """
        return self._explainer.explanation(self._matrix(X))

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Give each row's learnt features: the last hidden layer of the leading member."""
        network = self._fitted.model.members[0]
        if not (hidden := network.layered.layers[:-1]):
            raise BrisknetError("the model has no hidden layer")
        *below, last = hidden
        bare = replace(network.layered, layers=(*below, replace(last, activation="identity")))
        part = Net(bare, {name: network.parameters[name] for name in bare.shapes()})
        sums = predictor_of(part).outputs(self._matrix(X), Hardware.of(self))
        return np.asarray(activation_of(last.activation)(NUMPY, sums), np.float32)

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.members[0].layered.layers[:-1][-1].units

    @property
    def _explainer(self) -> Explainer:
        """The model's explainer, which is kept for as long as its predictor."""
        predictor, hardware = self._fitted.predictor, Hardware.of(self)
        if (explainer := _EXPLAINERS.get(self._fitted)) is None or (
            explainer.predictor is not predictor
        ):
            explainer = _EXPLAINERS[self._fitted] = Explainer(predictor, hardware)
        explainer.hardware = hardware
        return explainer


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

    @Assignable
    def threshold_(self) -> float:
        """The probability above which `positive_class_` is predicted. It can be assigned."""
        return self._decision.threshold or 0.5

    @property
    def positive_class_(self) -> Any:
        """The one of two classes that `threshold_` is for."""
        return self.classes_[self._decision.positive]

    @property
    def _decision(self) -> Decision:
        classes = self._labelling
        if not (isinstance(classes, Classes) and len(classes.labels) == 2):
            raise AttributeError("a threshold is for a model of two classes")
        return classes.decision or Decision(1)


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

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.95)) -> NDArray[np.float64]:
        """Predict quantiles of the target, which follow from the errors on held-out rows.

        The result is of (rows, quantiles), or with several targets of (rows, targets, quantiles).
        A higher quantile is never lower. Those at 0.05 and 0.95 are the ends of a 90% interval.
        """
        levels, predictor = checked_levels(quantiles), self._fitted.predictor
        predictor.model.known_intervals()
        result = predictor.quantiles(self._matrix(X), Hardware.of(self), levels)
        return result[:, 0] if result.shape[1] == 1 else result

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        return standardising(y, are_rates=is_for_rates(self.loss))
