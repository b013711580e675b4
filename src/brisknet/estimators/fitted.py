"""What a fitted estimator offers: saving, exporting, and scikit-learn's fitted attributes.

The attributes are views of one trained model, so they are never half new. They can be assigned, as
scikit-learn's can. An assignment that bears on predictions gives the estimator a changed model, and
any other is remembered until the next fit.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Finish
from brisknet.config.choices import Device
from brisknet.config.shared import PROBABILITY
from brisknet.data.decoding import Classes, Decision
from brisknet.data.encoding import ByColumn, Encoding, Pixels, Selected, Unchanged
from brisknet.data.features import Features
from brisknet.data.sparse import SparseRows
from brisknet.errors import BrisknetError
from brisknet.estimators import arranged, inputs
from brisknet.formats import model_file, stored_settings
from brisknet.formats.destinations import EXPORT, check_export_name, check_saving
from brisknet.model.intervals import checked_levels
from brisknet.model.model import Model
from brisknet.training.job import Trained

if TYPE_CHECKING:
    from brisknet.api.int8 import Cases


class Assignable(property):
    """A property whose assignments go to the estimator's `_assign`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is not None and self._name in estimator._assigned:
            return estimator._assigned[self._name]
        return super().__get__(estimator, owner)

    def __set__(self, estimator: Any, value: Any) -> None:
        estimator._assign(self._name, value)

    def __delete__(self, estimator: Any) -> None:
        estimator._assign(self._name, None)


def with_feature_names(model: Model, given: Any) -> Model:
    """Rename the model's columns. With None, it takes them by their places."""
    encoding, names = model.encoding, None if given is None else tuple(map(str, given))
    if names == encoding.names:
        return model
    if not isinstance(encoding, Unchanged | ByColumn):
        raise BrisknetError("feature_names_in_ can only be assigned for a model of a dense table")
    if names is not None and not len(names) == len(set(names)) == encoding.columns:
        raise BrisknetError(f"feature_names_in_ must be {encoding.columns:,} different names")
    if isinstance(encoding, Unchanged):
        return replace(model, encoding=replace(encoding, names=names))
    if names is None:
        return replace(model, encoding=replace(encoding, named=False))
    new = {source.name: name for source, name in zip(encoding.sources, names)}
    sources = tuple(replace(each, name=new[each.name]) for each in encoding.sources)
    primitives = tuple(replace(each, name=new[each.name]) for each in encoding.primitives)
    return replace(model, encoding=ByColumn(sources, primitives))


def with_classes(model: Model, given: Any) -> Model:
    """Give the model's classes other labels."""
    decoding, labels = model.decoding, np.asarray(given)
    if not isinstance(decoding, Classes):
        if np.array_equal(labels, np.arange(decoding.width)):
            return model
        raise BrisknetError(
            "with several labels for a row, classes_ are the numbers of y's columns"
        )
    if labels.shape != decoding.labels.shape or not np.array_equal(labels, np.unique(labels)):
        raise BrisknetError(f"classes_ must be {len(decoding.labels):,} different labels, sorted")
    return replace(model, decoding=replace(decoding, labels=labels))


def with_threshold(model: Model, given: Any) -> Model:
    """Give a model of two classes another threshold."""
    classes = model.decoding
    if not (isinstance(classes, Classes) and classes.width < len(classes.labels)):
        raise BrisknetError("a threshold is for a model of two classes")
    PROBABILITY.check("threshold_", given)
    decision = replace(classes.decision or Decision(1), threshold=float(given))
    return replace(model, decoding=replace(classes, decision=decision))


CHANGES: dict[str, Callable[[Model, Any], Model]] = {
    "feature_names_in_": with_feature_names,
    "classes_": with_classes,
    "threshold_": with_threshold,
}
FIXED = ("n_features_in_", "n_layers_", "n_outputs_", "out_activation_")
"""These follow from the network, so they can only be assigned what they are."""


class SavedEstimator(BaseEstimator):  # type: ignore[misc]
    """What every estimator has once it is fitted, a forecaster too."""

    n_jobs: int | None
    device: Device
    report_: dict[str, Any]
    """What the command would print with --json, if `brisknet.train` made the model."""
    _trainer: Trained

    def __sklearn_is_fitted__(self) -> bool:
        return "_trainer" in self.__dict__

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `brisknet.load` and the command line open. It holds no pickle."""
        check_saving(Path(path))
        trainer = self._fitted
        kind = next(filter(_is_ours, type(self).__mro__))
        known = kind().get_params()  # a subclass's own parameters would make `load` refuse the file
        given = {name: each for name, each in self.get_params(deep=False).items() if name in known}
        settings = stored_settings.to_plain(given)
        content = (trainer.model, kind.__name__, settings, trainer.history, trainer.whole_state())
        model_file.write(Path(path), model_file.ModelFile(*content))

    def export(
        self,
        path: str | os.PathLike[str],
        quantiles: Any = None,
        *,
        int8: Any = None,
        y: Any = None,
    ) -> dict[str, Any]:
        """Write the model for another program: `.onnx`, `.h` for C, or `.net` for FANN.

        For C it returns the `flash` and `ram` in bytes that a `function` needs, and the
        `multiply_adds`. Under `int8` it returns how the rounded model compares with this one.

        Parameters
        ----------
        path : path
            The file to write.
        quantiles : list of floats, default=None
            A `TabularRegressor`'s export also gives these, as `predict_quantiles` would. A
            `Forecaster`'s gives the intervals that end at them, in place of its own.
        int8 : X, or the path of a data file, default=None
            Export the networks in int8. These inputs calibrate that, and check the result.
        y : array, default=None
            Their answers, with which the accuracy is measured too.
        """
        levels = () if quantiles is None else checked_levels(quantiles)
        if not EXPORT.may_replace(path := Path(path)):
            check_export_name(path)
            raise EXPORT.refusal(path, None)
        if isinstance(int8, bool) or (int8 is None and y is not None):
            raise BrisknetError("int8 takes data to calibrate on, and y its answers: int8=X, y=y")
        from brisknet.api import conversion  # it brings every reader of files

        cases = None if int8 is None else partial(self._cases, int8, y)
        return conversion.write(path, self._fitted.model, levels, cases, Hardware.of(self))

    def _cases(self, X: Any, y: Any) -> "Cases":
        raise NotImplementedError

    @property
    def history_(self) -> dict[str, list[float]]:
        """`loss`, `seconds`, `learning_rate`, `validation_loss` and `validation_score`, by epoch.

        A cascade's are over the sizes that it tried, and it adds `units`, `epochs` and `validated`.
        A tabular model's run through all its networks, and `member` says whose each epoch is.
        """
        return asdict(self._fitted.history)

    @property
    def _fitted(self) -> Trained:
        try:
            return self._trainer
        except AttributeError:
            message = f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            raise NotFittedError(message) from None


class FittedEstimator(SavedEstimator):
    """The further members of an estimator that predicts for each row."""

    _assigned: Mapping[str, Any] = {}
    """The fitted attributes that the user has set, and that the model does not hold."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @Assignable
    def n_features_in_(self) -> int:
        """The columns that the model takes."""
        return self._fitted.model.encoding.columns

    @Assignable
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of those columns, if they had names in training."""
        names = self._fitted.model.encoding.names
        if names is None:
            raise AttributeError("feature_names_in_ is only set by columns with names")
        return np.array(names, object)

    @Assignable
    def n_iter_(self) -> int:
        """The epochs of the latest fit, over all of a model's networks or pools."""
        return self._fitted.state.latest_epochs

    def _take(self, trainer: Trained) -> None:
        """Become fitted with a new model."""
        self._trainer = trainer
        for outdated in "_assigned", "report_":
            self.__dict__.pop(outdated, None)

    def _assign(self, name: str, value: Any) -> None:
        trainer = vars(self).get("_trainer")
        if trainer and name in CHANGES:
            model = CHANGES[name](trainer.model, value)
            self._trainer = type(trainer)(model, trainer.whole_state(), trainer.history)
        elif trainer and name in FIXED:
            if value != (own := getattr(self, name)):
                raise BrisknetError(f"the network has {name} = {own!r}, not {value!r}")
        else:
            self._assigned = {**self._assigned, name: value}

    def _matrix(self, X: Any, checks: bool = True) -> NDArray[Any] | Features:
        """Convert X to numbers of the right width.

        Whether dense ones are finite is not yet known.
        """
        encoding = self._fitted.model.encoding
        if isinstance(encoding, ByColumn | Selected | Pixels):
            return inputs.encoded(X, encoding, "X", type(self).__name__, checks)
        if encoding.names or not inputs.is_plain_matrix(X) or X.shape[1] != encoding.width:
            inputs.refuse_path(X, "X")
            rules = {"dtype": inputs.REALS, "ensure_all_finite": False, "accept_sparse": "csr"}
            X = validate_data(self, X, reset=False, **rules)
            return SparseRows(X) if issparse(X) else np.asarray(X)
        matrix: NDArray[Any] = X
        return matrix

    def _arranged(self, X: Any) -> arranged.Arranged | None:
        return self._arrangement(X, self._fitted.model.encoding)

    def _arrangement(self, X: Any, encoding: Encoding | None) -> arranged.Arranged | None:
        """Give X as windows or lags, if it is to be taken so. A first fit has no encoding."""
        return arranged.arranged(X, encoding)

    def _finished(self, X: arranged.Arranged, finish: Finish) -> Any:
        """Predict for windows or lags: an array, or a list with one for each sequence."""
        return arranged.outputs(X, self._fitted.predictor, Hardware.of(self), finish)

    def _outcomes(self, X: arranged.Arranged, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        rows = inputs.FitArguments(X, y, sample_weight, None)
        return arranged.outcomes(X, rows, self._fitted.predictor, Hardware.of(self))

    def _result_type(self, matrix: Any) -> type[np.floating[Any]]:
        return np.float32 if matrix.dtype == np.float32 else np.float64


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("brisknet.")
