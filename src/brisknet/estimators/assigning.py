"""Fitted attributes that may be assigned, as scikit-learn's plain attributes may.

Ours are views of one model. An assignment that bears on predictions gives the estimator a changed
model, and any other is remembered until the next fit.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from brisknet.data.decoding import Classes
from brisknet.data.encoding import ByColumn, Unchanged
from brisknet.errors import BrisknetError
from brisknet.model.model import Model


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


CHANGES: dict[str, Callable[[Model, Any], Model]] = {
    "feature_names_in_": with_feature_names,
    "classes_": with_classes,
}
FIXED = ("n_features_in_", "n_layers_", "n_outputs_", "out_activation_")
"""These follow from the network, so they can only be assigned what they are."""
