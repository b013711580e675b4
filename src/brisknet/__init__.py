"""Train small and medium neural networks fast, on the CPU that you already have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from brisknet.errors import BrisknetError, BrisknetWarning, DivergenceError, ModelFileError

if TYPE_CHECKING:
    from brisknet import layers, math, ops
    from brisknet.data.readers.fann import read_fann_data
    from brisknet.estimators.convnet import ConvNetClassifier
    from brisknet.estimators.forecaster import Forecaster
    from brisknet.estimators.functions import evaluate, explain, prune, sweep, train
    from brisknet.estimators.lags import Lags
    from brisknet.estimators.loading import load
    from brisknet.estimators.mlp import MLPClassifier, MLPRegressor
    from brisknet.estimators.net import NetClassifier, NetRegressor
    from brisknet.estimators.tables import CascadeClassifier, CascadeRegressor
    from brisknet.estimators.tabular import TabularClassifier, TabularRegressor
    from brisknet.estimators.windows import Windows
    from brisknet.loaded.network import Network
    from brisknet.remote.client import Client

__version__ = "0.1.0"

__all__ = [
    "BrisknetError",
    "BrisknetWarning",
    "CascadeClassifier",
    "CascadeRegressor",
    "Client",
    "ConvNetClassifier",
    "DivergenceError",
    "Forecaster",
    "Lags",
    "MLPClassifier",
    "MLPRegressor",
    "ModelFileError",
    "NetClassifier",
    "NetRegressor",
    "Network",
    "TabularClassifier",
    "TabularRegressor",
    "Windows",
    "evaluate",
    "explain",
    "layers",
    "load",
    "math",
    "ops",
    "prune",
    "read_fann_data",
    "sweep",
    "train",
]

# Imported on first use: scikit-learn takes most of a second, which the command line never needs.
_HOMES = {
    "CascadeClassifier": "brisknet.estimators.tables",
    "CascadeRegressor": "brisknet.estimators.tables",
    "Client": "brisknet.remote.client",
    "ConvNetClassifier": "brisknet.estimators.convnet",
    "Forecaster": "brisknet.estimators.forecaster",
    "Lags": "brisknet.estimators.lags",
    "MLPClassifier": "brisknet.estimators.mlp",
    "MLPRegressor": "brisknet.estimators.mlp",
    "NetClassifier": "brisknet.estimators.net",
    "NetRegressor": "brisknet.estimators.net",
    "Network": "brisknet.loaded.network",
    "TabularClassifier": "brisknet.estimators.tabular",
    "TabularRegressor": "brisknet.estimators.tabular",
    "Windows": "brisknet.estimators.windows",
    "load": "brisknet.estimators.loading",
    **dict.fromkeys(
        ("evaluate", "explain", "prune", "sweep", "train"), "brisknet.estimators.functions"
    ),
    "read_fann_data": "brisknet.data.readers.fann",
}


def __getattr__(name: str) -> Any:
    if name in ("layers", "math", "ops"):
        return import_module(f"brisknet.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'brisknet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
