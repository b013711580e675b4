"""The values that settings choose among, such as the names of losses, solvers and plans."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from brisknet.activations import ActivationName

OutputActivation = Literal["auto", "identity", "logistic", "tanh", "softmax", "exp"]
RateLoss = Literal["poisson", "tweedie", "gamma"]
TabularLoss = Literal[
    "log_loss", "squared_error", "atanh_error", RateLoss, "absolute_error", "quantile"
]
LossName = Literal[TabularLoss, "huber", "focal"]
FOR_COUNTS = get_args(RateLoss)
"""The losses whose targets are at least 0, and whose predictions are exponentials."""
FOR_REGRESSION = (*FOR_COUNTS, "absolute_error", "huber", "quantile")
FOR_CLASSES = ("log_loss", "focal")
BatchSolver = Literal["adam", "sgd"]
CandidateSolver = Literal["quickprop", "rprop"]
FullBatchSolver = Literal[CandidateSolver, "lbfgs"]
Solver = Literal[BatchSolver, FullBatchSolver]
Schedule = Literal["constant", "invscaling", "adaptive", "cosine", "newbob"]

Algorithm = Literal["cascade2", "cascor"]
UnitActivation = Literal["tanh", "logistic", "gaussian", "sin", "relu"]

Preset = Literal["fast", "best"]
BEST_OF = ("f1", "accuracy", "balanced_accuracy", "mcc")
AT_LEAST = ("precision", "recall")
"""What a threshold is chosen for: the highest of a score, or a least value of one."""
Columns: TypeAlias = str | int | Sequence[str | int] | None
"""Names or numbers."""
Names: TypeAlias = str | Sequence[str] | None

ImageArchitecture = Literal["lenet5", "small_vgg", "vgg16", "resnet8"]
SignalArchitecture = Literal["conv1d", "dscnn"]
Architecture = Literal[ImageArchitecture, SignalArchitecture]
Auto: TypeAlias = Literal["auto"]
Counts: TypeAlias = int | Sequence[int] | Auto

Domain = Literal["spatial", "winograd"]

ParallelPlan = Literal["replicas", "ring", "split", "trials", "ensemble", "chips", "auto"]
ON_MPI, ON_DASK, SHARDED = (
    ("replicas", "ring", "split"),
    ("trials", "ensemble", "chips"),
    ("ring", "split"),
)
Device = Literal["cpu", "cuda"]
Precision = Literal["float32", "mixed"]
SPREADING = ("parallel", "cluster")
PLACES = (*SPREADING, "device")
"""The settings that say where a model is trained, and so are no part of it."""

DENSITIES, TOLERANCE = (0.5, 0.3, 0.2, 0.1, 0.05), 0.01
"""Pruning's defaults: the shares of weights to keep in turn, and the fall in score to accept."""
AUTO_BATCH, MOST_LAGS = 200, 5000
HIDDEN_ACTIVATIONS = get_args(ActivationName)
BY_BATCHES, FULL_BATCH = get_args(BatchSolver), get_args(FullBatchSolver)
