"""What classifiers, regressors and transformers do differently: their targets and results."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from brisknet.backends.hardware import Hardware
from brisknet.config.shared import ClassWeight
from brisknet.data.decoding import (
    Classes,
    Decoding,
    MultiLabel,
    Regression,
    checked_weights,
    require_classes,
    weights_by_class,
)
from brisknet.data.targets import plain_dates
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.estimators.base import Estimator
from brisknet.estimators.fitted import Assignable
from brisknet.training.perceptron import classes_for

_if_possible = available_if(lambda estimator: estimator._can_fit_more())


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """The targets, predictions and score of every classifier."""

    class_weight: ClassWeight
    _numeric_targets = False

    @_if_possible  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """Go on training, with one pass over these rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The first call fixes the columns and their scales.
        classes : array, default=None
            All the labels that will ever occur. The first call needs them.
        """
        if self.class_weight == "balanced":
            raise BrisknetError(
                "partial_fit sees too little to balance classes: give class_weight by label"
            )
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise BrisknetError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise BrisknetError(f"classes={classes!r} differs from the earlier {self.classes_!r}")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> Any:
        """Predict the likeliest class of each row. With several labels, give a 0 or 1 for each."""
        predictor = self._fitted.predictor
        if windows := self._arranged(X):
            return self._finished(windows, predictor.model.decoding.decode)
        return predictor.outputs(
            self._matrix(X), Hardware.of(self), predictor.model.decoding.decode
        )

    def predict_proba(self, X: Any) -> Any:
        """Predict a probability for each row and each of `classes_`.

        They are float32 if X is that or windows, and otherwise float64.
        """
        if windows := self._arranged(X):
            return self._finished(windows, self._labelling.probabilities)
        matrix, predictor, decoding = self._matrix(X), self._fitted.predictor, self._labelling
        dtype = self._result_type(matrix)
        if (
            dtype == np.float32
            and predictor.model.members[0].topology.output_activation == "softmax"
        ):
            return predictor.outputs(matrix, Hardware.of(self))
        return predictor.outputs(
            matrix, Hardware.of(self), lambda outputs: decoding.probabilities(outputs.astype(dtype))
        )

    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithm of each probability."""
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            for each in probabilities if isinstance(probabilities, list) else [probabilities]:
                np.log(each, out=each)
        return probabilities

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give the share of rows, frames or sequences that are predicted right."""
        model = self._fitted.model
        if windows := self._arranged(X):
            answers, predicted, weights = self._outcomes(windows, y, sample_weight)
            answers = inputs.in_learnt_spelling(answers, model.encoding, model.decoding)
            return float(accuracy_score(answers, predicted, sample_weight=weights))
        y = inputs.in_learnt_spelling(y, model.encoding, model.decoding)
        if self.classes_.dtype.kind == "M":
            y = plain_dates(np.asarray(y))
        return float(super().score(X, y, sample_weight))

    @Assignable
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted. With several labels for a row, the numbers of their columns."""
        decoding = self._labelling
        return decoding.labels if isinstance(decoding, Classes) else np.arange(decoding.width)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _labelling(self) -> Classes | MultiLabel:
        decoding = self._fitted.model.decoding
        assert not isinstance(decoding, Regression)
        return decoding

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        check_classification_targets(y)
        if y.ndim == 2 and not np.isin(y, (0, 1)).all():
            raise BrisknetError(
                "Several targets must each be 0 or 1. For other classes fit one model to each, "
                "as sklearn.multioutput.MultiOutputClassifier does."
            )
        if y.ndim == 2:
            return MultiLabel(y.shape[1])
        return classes_for(self, unique_labels(y if classes is None else classes))

    def _sample_weights(
        self, y: NDArray[Any], decoding: Decoding, sample_weight: Any
    ) -> NDArray[np.float32] | None:
        weights = super()._sample_weights(y, decoding, sample_weight)
        if (of_classes := self._class_weights(y, decoding, sample_weight)) is None:
            return weights
        by_class = of_classes[require_classes(decoding).numbers(y)]
        return checked_weights(by_class if weights is None else by_class * weights, len(y))

    def _class_weights(
        self, y: NDArray[Any], decoding: Decoding, sample_weight: Any
    ) -> NDArray[np.float64] | None:
        if self.class_weight is None:
            return None
        classes, weights = (
            require_classes(decoding),
            super()._sample_weights(y, decoding, sample_weight),
        )
        return weights_by_class(self.class_weight, classes, classes.numbers(y), weights)


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """The targets, predictions and score of every regressor."""

    _numeric_targets = True

    @_if_possible  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on training, with one pass over these rows. The first call fixes the scaling of X."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        """Predict in the targets' own units: as float32 if X is that, and otherwise as float64."""
        if sequences := self._arranged(X):
            return self._finished(sequences, self._fitted.model.decoding.decode)
        matrix, predictor = self._matrix(X), self._fitted.predictor
        widen = (
            None if self._result_type(matrix) is np.float32 else partial(np.asarray, dtype=float)
        )
        return predictor.model.decoding.decode(predictor.outputs(matrix, Hardware.of(self), widen))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give R squared of the predictions, averaged over the targets."""
        if sequences := self._arranged(X):
            answers, predicted, weights = self._outcomes(sequences, y, sample_weight)
            return float(r2_score(answers, predicted, sample_weight=weights))
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        return Regression(y.size // len(y))


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):  # type: ignore[misc]
    """What a pipeline asks of an estimator that has `transform`, such as its outputs' names."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags
