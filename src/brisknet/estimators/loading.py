"""From a model file to a fitted estimator."""

import os
from pathlib import Path

from brisknet.errors import ModelFileError
from brisknet.estimators.mlp import MLPClassifier, MLPRegressor
from brisknet.formats import model_file, stored_settings
from brisknet.training.trainer import Trainer

_ESTIMATORS: dict[str, type[MLPClassifier | MLPRegressor]] = {
    "MLPClassifier": MLPClassifier,
    "MLPRegressor": MLPRegressor,
}


def load(path: str | os.PathLike[str]) -> MLPClassifier | MLPRegressor:
    """Open a file written by `save` or by `brisknet train`, ready to predict or to train on."""
    content = model_file.read(Path(path))
    if content.estimator not in _ESTIMATORS:
        raise ModelFileError(f"{path} holds a {content.estimator}, which needs a newer brisknet")
    estimator = _ESTIMATORS[content.estimator](**stored_settings.from_plain(content.settings))
    estimator._trainer = Trainer(content.model, content.state, content.history)
    return estimator
