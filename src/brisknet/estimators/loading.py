"""From a model file to a fitted estimator."""

import os
from pathlib import Path
from typing import TypeAlias, get_args

from brisknet.errors import ModelFileError
from brisknet.estimators.cascade import CascadeClassifier, CascadeRegressor
from brisknet.estimators.convnet import ConvNetClassifier
from brisknet.estimators.mlp import MLPClassifier, MLPRegressor
from brisknet.estimators.tabular import TabularClassifier, TabularRegressor
from brisknet.formats import stored_settings
from brisknet.formats.opening import open_model

AnyEstimator: TypeAlias = (
    MLPClassifier
    | MLPRegressor
    | CascadeClassifier
    | CascadeRegressor
    | TabularClassifier
    | TabularRegressor
    | ConvNetClassifier
)

_ESTIMATORS: dict[str, type[AnyEstimator]] = {
    each.__name__: each for each in get_args(AnyEstimator)
}


def load(path: str | os.PathLike[str]) -> AnyEstimator:
    """Open a file written by `save`, by `brisknet train` or by FANN, to predict or to train on."""
    content = open_model(Path(path))
    if content.estimator not in _ESTIMATORS:
        raise ModelFileError(f"{path} holds a {content.estimator}, which needs a newer brisknet")
    estimator = _ESTIMATORS[content.estimator](**stored_settings.from_plain(content.settings))
    estimator._trainer = estimator._holder(content.model, content.state, content.history)
    return estimator
