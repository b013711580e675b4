"""From a model file to a fitted estimator."""

import os
from pathlib import Path
from typing import TypeAlias, get_args

from brisknet.config.models import Normalisation
from brisknet.errors import ModelFileError
from brisknet.estimators.convnet import ConvNetClassifier
from brisknet.estimators.forecaster import Forecaster
from brisknet.estimators.mlp import MLPClassifier, MLPRegressor
from brisknet.estimators.net import NetClassifier, NetRegressor
from brisknet.estimators.tables import CascadeClassifier, CascadeRegressor
from brisknet.estimators.tabular import TabularClassifier, TabularRegressor
from brisknet.formats import stored_settings
from brisknet.formats.model_file import ModelFile
from brisknet.formats.opening import open_model
from brisknet.formats.quicknet import Outputs, QuickNetOptions
from brisknet.training.families import family_of

AnyEstimator: TypeAlias = (
    MLPClassifier
    | MLPRegressor
    | CascadeClassifier
    | CascadeRegressor
    | TabularClassifier
    | TabularRegressor
    | ConvNetClassifier
    | NetClassifier
    | NetRegressor
    | Forecaster
)

_ESTIMATORS: dict[str, type[AnyEstimator]] = {
    each.__name__: each for each in get_args(AnyEstimator)
}


def load(
    path: str | os.PathLike[str],
    *,
    norms: str | os.PathLike[str] | None = None,
    window: int | None = None,
    normalise: Normalisation | None = None,
    output_activation: Outputs | None = None,
) -> AnyEstimator:
    """Open a file written by `save`, `brisknet train`, FANN or QuickNet, to predict or to train on.

    The keywords are only for QuickNet's weights, and say what those do not.

    Parameters
    ----------
    path : path
        The model's file. Nothing in it is run as code.
    norms : path, default=None
        The norm file.
    window : int, default=None
        The frames in the network's input; by default, as many as the norm file implies.
    normalise : "file", "utterance" or "none", default=None
        How the inputs were standardised; by default "file" with norms, and "none" without.
    output_activation : "softmax", "logistic" or "identity", default=None
        By default "softmax" for several outputs.

    Examples
    --------
    >>> import brisknet
    >>> from sklearn.datasets import load_iris
    >>> brisknet.TabularClassifier().fit(*load_iris(return_X_y=True)).save("iris.model")
    >>> brisknet.load("iris.model").classes_.tolist()
    [0, 1, 2]
    """
    recipe = QuickNetOptions(
        None if norms is None else Path(norms), window, normalise, output_activation
    )
    return estimator_of(open_model(Path(path), recipe), str(path))


def estimator_of(content: ModelFile, source: str) -> AnyEstimator:
    """Give the fitted estimator that holds a model. `source` is what messages call that."""
    if content.estimator not in _ESTIMATORS:
        raise ModelFileError(f"{source} holds a {content.estimator}, which needs a newer brisknet")
    kind = _ESTIMATORS[content.estimator]
    if newer := sorted(content.settings.keys() - kind().get_params().keys()):
        raise ModelFileError(f"{source} has the setting {newer[0]}, which needs a newer brisknet")
    estimator = kind(**stored_settings.from_plain(content.settings))
    estimator._trainer = family_of(estimator).holder(content.model, content.state, content.history)
    return estimator
