"""Multi-layer perceptrons that take the place of scikit-learn's."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from brisknet import settings
from brisknet.data.arrays import require_finite
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Flags, Quantities
from brisknet.data.encoding import ByColumn, Encoding, Unchanged
from brisknet.data.frames import column_names, table_from
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.estimators.perceptron_attributes import PerceptronAttributes
from brisknet.settings import LossName, Settings
from brisknet.training.driver import Ending, Evaluation, Observer
from brisknet.training.perceptron import classes_for
from brisknet.training.trainer import Trainer


class _Perceptron(Settings, PerceptronAttributes):
    _numeric_targets: bool

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train for up to `max_iter` epochs.

        `X_val` and `y_val` are scored after each epoch, into `history_`. With `early_stopping`
        they take the place of the held-out rows. Ctrl-C ends training and keeps the model so far.
        """
        trainer, data = self._prepare(X, y, sample_weight, continues=self.warm_start)
        validation = self._validation(trainer, X_val, y_val)
        if self.batch_size != "auto" and self.batch_size > len(data):
            warnings.warn("batch_size is larger than the data, and is clipped to it.", stacklevel=2)
        ending = trainer.fit(self, data, validation, _Printer() if self.verbose else Observer())
        self._trainer = trainer
        if ending is Ending.INTERRUPTED:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        elif ending is Ending.EPOCH_LIMIT and self.learning_rate != "cosine":
            message = (
                f"Maximum iterations ({self.max_iter}) reached "
                "and the optimization hasn't converged yet."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _one_more_epoch(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        trainer, data = self._prepare(X, y, sample_weight, continues=True, classes=classes)
        ending = trainer.one_more_epoch(self, data, _Printer() if self.verbose else Observer())
        self._trainer = trainer
        if ending is Ending.INTERRUPTED:
            raise KeyboardInterrupt  # it is meant for the caller's loop
        return self

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, continues: bool, classes: Any = None
    ) -> tuple[Trainer, Dataset]:
        settings.check(self)
        continues = continues and self.__sklearn_is_fitted__()
        features = inputs.numeric_matrix(self._matrix(X) if continues else X)
        y = inputs.target_array(y, len(features), self._numeric_targets)
        if continues:
            trainer = self._trainer
        else:
            encoding = Unchanged(features.shape[1], column_names(X))
            trainer = Trainer.start(self, encoding, self._decoding(y, classes))
        targets = trainer.model.decoding.encode(y)
        return trainer, Dataset.whole(features, targets, self._case_weights(y, sample_weight))

    def _validation(self, trainer: Trainer, X_val: Any, y_val: Any) -> Dataset | None:
        if X_val is None and y_val is None:
            return None
        if X_val is None or y_val is None:
            raise BrisknetError("X_val and y_val must be given together")
        features = _validation_features(trainer.model.encoding, X_val)
        y = inputs.target_array(y_val, len(features), self._numeric_targets)
        return Dataset.whole(
            features, trainer.model.decoding.encode(y), self._case_weights(y, None)
        )

    def _case_weights(self, y: NDArray[Any], sample_weight: Any) -> NDArray[np.float32] | None:
        return None if sample_weight is None else inputs.case_weights(sample_weight, len(y))

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, _Perceptron):  # type: ignore[misc]
    """A multi-layer perceptron for binary, multi-class and multi-label classification.

    It has the parameters, defaults and meanings of `sklearn.neural_network.MLPClassifier`, and:

    loss : "log_loss" or "squared_error"
    output_activation : "auto" follows the loss and the labels; or "softmax", "logistic", ...
    dropout : the share of hidden units dropped, as one number or one for each hidden layer
    weight_decay : each step shrinks weights by this times the learning rate, as in AdamW
    class_weight : None, "balanced", or a weight by label
    learning_rate : also "cosine": a short warm-up, then down to zero at `max_iter`
    n_jobs : the most threads to use; None means all that the process is allowed
    """

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = field(
        default=None, kw_only=True
    )
    _numeric_targets = False

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one more epoch on these rows. The first call must list all the `classes`."""
        if self.class_weight == "balanced":
            raise BrisknetError(
                "partial_fit sees too little to balance classes: give class_weight by label"
            )
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise BrisknetError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise BrisknetError(f"classes={classes!r} differs from the earlier {self.classes_!r}")
        return self._one_more_epoch(X, y, sample_weight, classes)

    def predict(self, X: Any) -> NDArray[Any]:
        predictor = self._fitted.predictor
        return predictor.outputs(self._matrix(X), self.n_jobs, predictor.model.decoding.decode)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """A column for each of `classes_`; float32 if X is, and otherwise float64."""
        matrix, predictor, decoding = self._matrix(X), self._fitted.predictor, self._labelling
        dtype = _result_type(matrix)
        if dtype == np.float32 and self.out_activation_ == "softmax":
            return predictor.outputs(matrix, self.n_jobs)
        return predictor.outputs(
            matrix, self.n_jobs, lambda outputs: decoding.probabilities(outputs.astype(dtype))
        )

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            np.log(probabilities, out=probabilities)
        return probabilities

    @property
    def classes_(self) -> NDArray[Any]:
        decoding = self._labelling
        return decoding.labels if isinstance(decoding, Classes) else np.arange(decoding.width)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _labelling(self) -> Classes | Flags:
        decoding = self._fitted.model.decoding
        assert not isinstance(decoding, Quantities)
        return decoding

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        check_classification_targets(y)
        if y.ndim == 2:
            return Flags(y.shape[1])
        return classes_for(self, unique_labels(y if classes is None else classes))

    def _case_weights(self, y: NDArray[Any], sample_weight: Any) -> NDArray[np.float32] | None:
        weights = super()._case_weights(y, sample_weight)
        if self.class_weight is None:
            return weights
        if y.ndim == 2:
            raise BrisknetError("class_weight needs one label for each row: use sample_weight")
        by_class = compute_sample_weight(self.class_weight, y)
        return inputs.case_weights(by_class if weights is None else by_class * weights, len(y))


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, _Perceptron):  # type: ignore[misc]
    """A multi-layer perceptron for one or several numeric targets.

    It has the parameters, defaults and meanings of `sklearn.neural_network.MLPRegressor`, and
    `output_activation`, `dropout`, `weight_decay`, `n_jobs` and the "cosine" learning rate as
    `MLPClassifier` describes them.
    """

    loss: LossName = "squared_error"
    _numeric_targets = True

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows."""
        return self._one_more_epoch(X, y, sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        """float32 if X is, and otherwise float64."""
        matrix, predictor = self._matrix(X), self._fitted.predictor
        widen = None if _result_type(matrix) is np.float32 else partial(np.asarray, dtype=float)
        return predictor.model.decoding.decode(predictor.outputs(matrix, self.n_jobs, widen))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        return Quantities(y.size // len(y))


class _Printer(Observer):
    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        print(f"Iteration {epoch}, loss = {loss:.8f}")
        if validation:
            print(f"Validation score: {validation.score:f}")


def _result_type(matrix: NDArray[Any]) -> type[np.floating[Any]]:
    return np.float32 if matrix.dtype == np.float32 else np.float64


def _validation_features(encoding: Encoding, X_val: Any) -> NDArray[np.float32]:
    if isinstance(encoding, ByColumn):
        return encoding.encode(table_from(X_val, list(encoding.names)))
    features, names = inputs.numeric_matrix(X_val, "X_val"), column_names(X_val)
    if features.shape[1] != encoding.width or (
        names and encoding.names and names != encoding.names
    ):
        raise BrisknetError("X_val must have the same columns as X, in the same order")
    return require_finite(features, "X_val")
