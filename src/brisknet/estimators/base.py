"""What fitting looks like from outside, whatever is fitted."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from brisknet import settings
from brisknet.data.arrays import require_finite
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.frames import column_names
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.estimators.fitted import FittedEstimator
from brisknet.training.driver import Ending
from brisknet.training.trained import Trained


class Estimator(FittedEstimator):
    warm_start: bool
    _numeric_targets: bool

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train from new weights, or with `warm_start` from those that there are.

        `X_val` and `y_val` are scored as training goes, into `history_`. With `early_stopping`
        they take the place of the held-out rows. Ctrl-C ends training and keeps the model so far.
        """
        trained, data = self._prepare(X, y, sample_weight, continues=self.warm_start)
        self._trainer, ending = self._fit(trained, data, self._validation(trained, X_val, y_val))
        if ending is Ending.INTERRUPTED:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        self._warn_of(ending)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        trained, data = self._prepare(X, y, sample_weight, continues=True, classes=classes)
        self._trainer, ending = self._fit_more(trained, data)
        if ending is Ending.INTERRUPTED:
            raise KeyboardInterrupt  # it is meant for the caller's loop
        return self

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, continues: bool, classes: Any = None
    ) -> tuple[Trained, Dataset]:
        settings.check(self)
        continues = continues and self.__sklearn_is_fitted__()
        if continues:
            encoding, features = (
                self._trainer.model.encoding,
                inputs.numeric_matrix(self._matrix(X)),
            )
        else:
            encoding, features = self._learn_encoding(X)
        y = inputs.target_array(y, len(features), self._numeric_targets)
        trained = self._trainer if continues else self._start(encoding, self._decoding(y, classes))
        targets = trained.model.decoding.encode(y)
        return trained, Dataset.whole(features, targets, self._case_weights(y, sample_weight))

    def _validation(self, trained: Trained, X_val: Any, y_val: Any) -> Dataset | None:
        if X_val is None and y_val is None:
            return None
        if X_val is None or y_val is None:
            raise BrisknetError("X_val and y_val must be given together")
        features = _validation_features(trained.model.encoding, X_val)
        y = inputs.target_array(y_val, len(features), self._numeric_targets)
        targets = trained.model.decoding.encode(y)
        return Dataset.whole(features, targets, self._case_weights(y, None))

    def _case_weights(self, y: NDArray[Any], sample_weight: Any) -> NDArray[np.float32] | None:
        return None if sample_weight is None else inputs.case_weights(sample_weight, len(y))

    def _learn_encoding(self, X: Any) -> tuple[Encoding, NDArray[np.float32]]:
        """The encoding, and X in it."""
        raise NotImplementedError

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        raise NotImplementedError

    def _start(self, encoding: Encoding, decoding: Decoding) -> Trained:
        raise NotImplementedError

    def _fit(
        self, trained: Trained, data: Dataset, validation: Dataset | None
    ) -> tuple[Trained, Ending]:
        raise NotImplementedError

    def _fit_more(self, trained: Trained, data: Dataset) -> tuple[Trained, Ending]:
        return self._fit(trained, data, None)

    def _warn_of(self, ending: Ending) -> None:
        pass

    def _can_fit_more(self) -> bool:
        return True


def _validation_features(encoding: Encoding, X_val: Any) -> NDArray[np.float32]:
    if isinstance(encoding, ByColumn):
        return inputs.encoded(X_val, encoding, "X_val", "the model")
    features, names = inputs.numeric_matrix(X_val, "X_val"), column_names(X_val)
    if features.shape[1] != encoding.width or (
        names and encoding.names and names != encoding.names
    ):
        raise BrisknetError("X_val must have the same columns as X, in the same order")
    return require_finite(features, "X_val")
