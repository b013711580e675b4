"""The settings of each family of models, which are also the estimators' parameters.

`declaring` says how to read a declaration. Those that several families share stand first.
"""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, get_args

from brisknet import layers
from brisknet.activations import A_FUNCTION, ActivationName, Function, with_function_traced
from brisknet.allowed import (
    COUNT,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    WHOLE,
    Allowed,
    listed,
    number,
    one_of,
    whole,
)
from brisknet.config.declaring import Setting, declared_in
from brisknet.config.support import reason_against, require_support
from brisknet.errors import BrisknetError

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
_EITHER_SOLVER = " or ".join(BY_BATCHES)
_FUSED = ("relu", "tanh", "logistic", "identity")
"""The activations that always run within a layer's products, which is all that `split` divides."""

# The sections of --help.
DATA, MODEL, TRAINING = "What to learn", "The model", "Training"
CASCADES, IMAGES, FORECASTS, PLACE = "Cascades", "Images", "Forecasts", "Where to compute"

SIGNALS = "Speech and signals"
DEVICE = Setting("Where to compute: cuda is an NVIDIA GPU.", section=PLACE)
PARALLEL = Setting(
    "A plan for several processes. Under mpiexec: replicas, ring or split. On a Dask cluster: "
    "trials, ensemble or chips. With auto, the planner picks.",
    section=PLACE,
    metavar="PLAN",
)
CLUSTER = Setting(
    "local:N, or a Dask scheduler's address.", section=PLACE, metavar="ADDRESS", is_local=True
)
TRIALS = Setting(
    "The starts that the plan trials makes.",
    whole(1, 1000),
    section=PLACE,
    shown_default="one a worker, and 4 or more",
)
_MEMBERS = Setting(
    "The networks that a tabular model, a forecaster or an ensemble averages.", whole(1, 1000)
)
THREADS = Setting(
    "The most threads to use.",
    number("a whole number other than 0", bool, Integral),
    option="threads",
    section=PLACE,
    shown_default="one a performance core",
    option_allowed=COUNT,
)
_SEEDS = whole(0, 2**32 - 1)
_SEED = Setting(
    "The seed, which makes a run repeatable.",
    one_of(None) | _SEEDS | Allowed("a RandomState", lambda value: hasattr(value, "randint")),
    option="seed",
    section=TRAINING,
    option_allowed=_SEEDS,
)
_HIDDEN = Setting(
    "The units in each hidden layer, such as 256,256.",
    COUNT,
    option="hidden",
    section=MODEL,
    metavar="SIZES",
    is_list=True,
)
_ACTIVATION = Setting(
    f"The activation of hidden units. An mlp takes one of {', '.join(HIDDEN_ACTIVATIONS)}, and a "
    f"cascade one or several of {', '.join(get_args(UnitActivation))}.",
    A_FUNCTION,
    option="activation",
    section=MODEL,
    metavar="NAME",
    is_list=True,
)
_OUTPUT_ACTIVATION = Setting(
    "The outputs' activation; auto follows the loss and the task.",
    option="output_activation",
    section=MODEL,
)
LOSS = Setting(
    "What training lowers.",
    A_FUNCTION,
    option="loss",
    section=TRAINING,
    shown_default="follows the task",
)
_SOLVER = Setting("The rule that updates the weights.", option="solver", section=TRAINING)
_EPOCHS = Setting(
    "The most passes over the data, for each network or each unit of a cascade.",
    COUNT,
    option="epochs",
    section=TRAINING,
)
_BATCH_SIZE = Setting(
    "The rows or images in each update.", COUNT, option="batch_size", section=TRAINING
)
_RATE = Setting(
    "The learning rate at the start.", POSITIVE, option="learning_rate", section=TRAINING
)
_SCHEDULE = Setting(
    "How the learning rate changes. cosine warms up and then falls to zero, and newbob halves it "
    "as held-out rows stop gaining.",
    option="schedule",
    section=TRAINING,
    shown_default="constant for an mlp on rows, and otherwise cosine",
)
_MOMENTUM = Setting(
    "The share of its last step that the solver sgd repeats.",
    number("from 0 to 1", lambda value: 0 <= value <= 1)._replace(least=0, most=1),
    option="momentum",
    section=TRAINING,
)
_ALPHA = Setting("The penalty on weights.", NOT_NEGATIVE, option="alpha", section=TRAINING)
_WEIGHT_DECAY = Setting(
    "Each step shrinks the weights by this times the learning rate, as in AdamW.",
    NOT_NEGATIVE,
    option="weight_decay",
    section=TRAINING,
)
_DROPOUT = Setting(
    "The share of hidden units that is dropped in training.",
    FRACTION,
    option="dropout",
    section=TRAINING,
)
_VALIDATION = Setting(
    "The share of rows to hold out, on which the best epoch or size is chosen.",
    FRACTION,
    option="validation",
    section=TRAINING,
    shown_default="0.1 for tabular; 0.15 for cascade; otherwise 0",
)
_SUCCESS_ERROR = Setting(
    "Stop once every output is within this of its target.",
    POSITIVE,
    option="success_error",
    section=TRAINING,
)
_EARLY_STOPPING = Setting(
    "Hold out `validation_fraction` of the rows, and keep what suits them best."
)
_PATIENCE = Setting(
    "The epochs without a gain after which training stops.", COUNT | one_of(math.inf)
)
_SHUFFLE = Setting("Take the rows in a new order in each epoch.")
_WARM_START = Setting("Let `fit` go on from the present weights.")
_VERBOSE = Setting("Print a line for each epoch.", COUNT)
_COLUMN = Allowed("a column's name or number", lambda value: isinstance(value, str | Integral))
DROP = Setting("Columns to leave out.", _COLUMN, section=DATA, metavar="COLUMNS")
CATEGORICAL = replace(DROP, help="Columns to read as categories.")
NUMERIC = replace(DROP, help="Columns to read as numbers.")
_PRECISION = Setting(
    "mixed rounds the operands of training's larger dense products to 16 bits, which is quicker on "
    "x86 processors. Weights, the solver and predictions stay float32.",
    option="precision",
    section=TRAINING,
)
CLASS_WEIGHT = Setting(
    "How much each class counts: balanced, or a weight for each label that is named.",
    Allowed("a mapping from labels to weights", lambda value: isinstance(value, Mapping)),
    section=DATA,
    metavar="LABEL=WEIGHT",
    menu=("balanced",),
)
ClassWeight: TypeAlias = Annotated[Mapping[Any, float] | Literal["balanced"] | None, CLASS_WEIGHT]


def _between(low: int, high: int) -> Allowed:
    rule = number(f"above {low} and below {high}", lambda value: low < value < high)
    return rule._replace(least=low, most=high)


PROBABILITY = _between(0, 1)
PERCENT = number("from 1 to 99.9 percent", lambda value: 1 <= value <= 99.9)._replace(
    least=1, most=99.9
)
HORIZON = Setting(
    "The steps to forecast. Without --lags, this trains a forecaster.",
    whole(1, 10_000),
    option="horizon",
    section=FORECASTS,
    shown_default="a season; 1 with --lags",
)
LAGS = Setting(
    "The latest steps to forecast from. Without --model forecaster, this trains a plain model.",
    COUNT,
    option="lags",
    section=FORECASTS,
    shown_default="for a forecaster, several seasons and horizons",
)
KNOWN = Setting(
    "The columns whose future values are known, such as a price or a holiday.",
    section=FORECASTS,
    metavar="COLUMNS",
)
LEVELS = Setting(
    "The percentage of outcomes that each interval is to hold.",
    PERCENT,
    option="levels",
    section=FORECASTS,
    metavar="PERCENTS",
    is_list=True,
)
_QUANTILE = Setting(
    "The quantile that the loss quantile predicts.",
    PROBABILITY,
    option="quantile",
    section=TRAINING,
)
_TWEEDIE_POWER = Setting(
    "The power of the loss tweedie: near 1 it is Poisson's, and near 2 the gamma's.",
    _between(1, 2),
    option="tweedie_power",
    section=TRAINING,
)


def aim_of(threshold: Any) -> tuple[str, float | None] | None:
    """Read a threshold as a score's name or none, and a value or none. None means it is unsound."""
    name, _, value = str(threshold).lower().replace(" ", "").rpartition("=")
    if not name and value.replace("-", "_") in BEST_OF:
        return value.replace("-", "_"), None
    with suppress(ValueError):
        if name in ("", *AT_LEAST) and 0 < float(value) < 1:
            return name, float(value)
    return None


@dataclass(eq=False, repr=False, kw_only=True)
class ParallelSettings:
    """Where a fit runs, and how it is spread over processes. Every family has these."""

    family: ClassVar[str]
    """The family's name in options, reports and checkpoints."""

    device: Annotated[Device, DEVICE] = "cpu"
    parallel: Annotated[ParallelPlan | None, PARALLEL] = None
    cluster: Annotated[str | None, CLUSTER] = None
    n_trials: Annotated[int | Auto, TRIALS] = "auto"
    n_members: Annotated[int | Auto, _MEMBERS] = "auto"

    def _check_combination(self) -> None:
        """Refuse values that are each allowed, and do not go together."""


@dataclass(eq=False, repr=False, kw_only=True)
class DescentSettings(ParallelSettings):
    """How one network descends on its loss. These follow scikit-learn's MLP, where it has them."""

    loss: Annotated[LossName | Function, LOSS] = "log_loss"
    huber_delta: Annotated[
        float,
        Setting(
            "The error at which the loss huber turns from squared to absolute.",
            POSITIVE,
            option="huber_delta",
            section=TRAINING,
        ),
    ] = 1.0
    quantile: Annotated[float, _QUANTILE] = 0.5
    tweedie_power: Annotated[float, _TWEEDIE_POWER] = 1.5
    focal_gamma: Annotated[
        float,
        Setting(
            "How strongly the loss focal discounts the rows that are easy.",
            NOT_NEGATIVE,
            option="focal_gamma",
            section=TRAINING,
        ),
    ] = 2.0
    solver: Annotated[Solver, _SOLVER] = "adam"
    alpha: Annotated[float, _ALPHA] = 0.0001
    batch_size: Annotated[int | Auto, _BATCH_SIZE] = "auto"
    learning_rate: Annotated[Schedule, _SCHEDULE] = "constant"
    learning_rate_init: Annotated[float, _RATE] = 0.001
    power_t: Annotated[float, Setting("The exponent of the schedule invscaling.", NOT_NEGATIVE)] = (
        0.5
    )
    max_iter: Annotated[int, _EPOCHS] = 200
    shuffle: Annotated[bool, _SHUFFLE] = True
    random_state: Annotated[Any, _SEED] = None
    tol: Annotated[float, Setting("The least gain that counts as one.", NOT_NEGATIVE)] = 0.0001
    verbose: Annotated[bool | int, _VERBOSE] = False
    warm_start: Annotated[bool, _WARM_START] = False
    momentum: Annotated[float, _MOMENTUM] = 0.9
    nesterovs_momentum: Annotated[bool, Setting("Use Nesterov's form of momentum.")] = True
    early_stopping: Annotated[bool, _EARLY_STOPPING] = False
    validation_fraction: Annotated[float, _VALIDATION] = 0.1
    beta_1: Annotated[float, Setting("The decay of Adam's mean gradient.", FRACTION)] = 0.9
    beta_2: Annotated[float, Setting("The decay of Adam's mean square.", FRACTION)] = 0.999
    epsilon: Annotated[float, Setting("What Adam adds before it divides.", POSITIVE)] = 1e-8
    n_iter_no_change: Annotated[float, _PATIENCE] = 10
    output_activation: Annotated[OutputActivation, _OUTPUT_ACTIVATION] = "auto"
    weight_decay: Annotated[float, _WEIGHT_DECAY] = 0.0
    max_grad_norm: Annotated[
        float | None,
        Setting(
            "Scale each step's gradient down to this norm, if it is greater.",
            POSITIVE,
            option="max_grad_norm",
            section=TRAINING,
        ),
    ] = None
    precision: Annotated[Precision, _PRECISION] = "float32"
    n_jobs: Annotated[int | None, THREADS] = None


@dataclass(eq=False, repr=False)
class MLPSettings(DescentSettings):
    """A perceptron's settings."""

    family = "mlp"

    hidden_layer_sizes: Annotated[int | Sequence[int], _HIDDEN] = (100,)
    activation: Annotated[ActivationName | Function, _ACTIVATION] = "relu"
    _: KW_ONLY
    dropout: Annotated[float | Sequence[float], _DROPOUT] = 0.0
    max_fun: Annotated[int, Setting("The most losses that lbfgs computes.", COUNT)] = 15000
    max_growth: Annotated[
        float, Setting("Quickprop's step is at most this many times its last.", POSITIVE)
    ] = 1.75
    sigmoid_prime_offset: Annotated[
        bool,
        Setting(
            "Let Quickprop add 0.1 to a sigmoid's derivative, so that a saturated unit learns."
        ),
    ] = True
    split_epsilon: Annotated[
        bool, Setting("Let Quickprop divide its rate by each unit's count of inputs.")
    ] = True
    restart_after: Annotated[
        int | None,
        Setting(
            "The epochs before quickprop or rprop draws new weights.",
            COUNT,
            option="restart_after",
            section=TRAINING,
        ),
    ] = None
    success_error: Annotated[float | None, _SUCCESS_ERROR] = None

    def _check_combination(self) -> None:
        rates, solver = dropout_rates(self), self.solver
        if len(rates) != (count := len(hidden_sizes(self))):
            raise BrisknetError(f"dropout has {len(rates)} rates for {count} hidden layers")
        if solver in FULL_BATCH and (any(rates) or self.weight_decay):
            raise BrisknetError(
                f"{solver} compares one gradient with the next, which dropout and weight_decay "
                f"would upset. Use alpha, or the solver {_EITHER_SOLVER}."
            )
        if solver == "lbfgs" and self.loss == "atanh_error":
            raise BrisknetError("lbfgs needs a loss's true gradient, and atanh_error gives another")
        if solver in FULL_BATCH and self.precision == "mixed":
            raise BrisknetError(
                f"{solver} compares one gradient with the next, which rounding would upset. "
                f"The precision mixed is for the solver {_EITHER_SOLVER}."
            )
        if solver in FULL_BATCH and self.max_grad_norm:
            raise BrisknetError(f"max_grad_norm is for the solver {_EITHER_SOLVER}")
        if solver in FULL_BATCH and self.learning_rate == "newbob":
            raise BrisknetError("the newbob schedule is for the solvers sgd and adam")
        if self.restart_after and solver not in ("quickprop", "rprop"):
            raise BrisknetError("restart_after is for the solvers quickprop and rprop")


@dataclass(eq=False, repr=False, kw_only=True)
class ColumnSettings:
    """The settings that overrule how a raw table is understood."""

    drop: Annotated[Columns, DROP] = None
    categorical: Annotated[Columns, CATEGORICAL] = None
    numeric: Annotated[Columns, NUMERIC] = None


@dataclass(eq=False, repr=False, kw_only=True)
class CascadeSettings(ParallelSettings, ColumnSettings):
    """A cascade's settings."""

    family = "cascade"

    algorithm: Annotated[
        Algorithm,
        Setting(
            "How a cascade scores a candidate: cascade2 by the error that it removes, and cascor "
            "by its covariance with the error.",
            option="algorithm",
            section=CASCADES,
        ),
    ] = "cascade2"
    max_units: Annotated[
        int,
        Setting("The most hidden units in a cascade.", WHOLE, option="max_units", section=CASCADES),
    ] = 100
    pool_size: Annotated[
        int,
        Setting(
            "The candidates that compete for each place.",
            COUNT,
            option="pool_size",
            section=CASCADES,
        ),
    ] = 16
    activation: Annotated[
        UnitActivation | Sequence[UnitActivation],
        replace(_ACTIVATION, help="The candidates' activation. Several share the pool."),
    ] = "tanh"
    solver: Annotated[
        CandidateSolver, replace(_SOLVER, help="The rule that trains the candidates.")
    ] = "rprop"
    max_iter: Annotated[int, replace(_EPOCHS, help="The most epochs for each pool.")] = 150
    patience: Annotated[
        int,
        Setting(
            "A pool stops when its best score has moved by less than `tol` in so many epochs. "
            "With 0 it never does.",
            WHOLE,
        ),
    ] = 15
    tol: Annotated[
        float, Setting("The share by which a pool's best score must move.", NOT_NEGATIVE)
    ] = 0.01
    alpha: Annotated[
        float | Auto,
        replace(
            _ALPHA,
            help="The penalty on weights, which drops the connections that do not matter. It is "
            "relaxed when no candidate can pay it. auto is 1 with early stopping, and otherwise 0.",
        ),
    ] = "auto"
    siblings: Annotated[
        bool,
        Setting(
            "Keep half of the pool beside the top layer, for a shallower cascade.",
            option="siblings",
            section=CASCADES,
        ),
    ] = False
    early_stopping: Annotated[bool, _EARLY_STOPPING] = True
    validation_fraction: Annotated[float, _VALIDATION] = 0.15
    n_iter_no_change: Annotated[
        float, replace(_PATIENCE, help="The units to add without a gain before giving up.")
    ] = 12
    success_error: Annotated[
        float | Auto | None,
        replace(_SUCCESS_ERROR, help=f"{_SUCCESS_ERROR.help} auto is 0.4 for classes."),
    ] = "auto"
    output_activation: Annotated[
        Literal["auto", "logistic"],
        replace(
            _OUTPUT_ACTIVATION,
            help="logistic gives each class an output of its own, as FANN's files need. A "
            "regressor's targets must then lie between 0 and 1.",
        ),
    ] = "auto"
    warm_start: Annotated[
        bool, replace(_WARM_START, help="Let `fit` keep the units, and grow more on the new rows.")
    ] = False
    random_state: Annotated[Any, _SEED] = None
    verbose: Annotated[bool | int, replace(_VERBOSE, help="Print a line for each unit.")] = False
    n_jobs: Annotated[int | None, THREADS] = None

    def _check_combination(self) -> None:
        if not 0 < len(pool_activations(self)) <= self.pool_size:
            raise BrisknetError("activation must name from one to pool_size activations")


@dataclass(eq=False, repr=False, kw_only=True)
class TabularSettings(ParallelSettings, ColumnSettings):
    """A tabular model's settings. Those that are "auto" follow the preset and the data."""

    family = "tabular"

    n_members: Annotated[
        int | Auto,
        replace(
            _MEMBERS,
            help=f"{_MEMBERS.help} A tabular model of 1 is distilled from several.",
            option="members",
            section=MODEL,
        ),
    ] = "auto"
    preset: Annotated[
        Preset,
        Setting(
            "A tabular model's effort: best takes several times as long.",
            option="preset",
            section=MODEL,
        ),
    ] = "fast"
    time_limit: Annotated[
        float | None,
        Setting(
            "Spend so many seconds on a tabular model, in place of a preset's effort.",
            POSITIVE,
            option="time_limit",
            section=MODEL,
            metavar="SECONDS",
        ),
    ] = None
    max_size: Annotated[
        float | None,
        Setting(
            "The kilobytes that a tabular model may take as compiled C. A larger one is distilled "
            "into one network.",
            POSITIVE,
            option="max_size",
            section=MODEL,
            metavar="KB",
        ),
    ] = None
    threshold: Annotated[
        str | float | None,
        Setting(
            "Of two classes, the probability above which the positive one is predicted. Or what to "
            f"choose it for, on held-out rows: {', '.join(BEST_OF)}, or such as recall=0.8 or "
            "precision=0.5.",
            Allowed(
                f"a probability, {', '.join(BEST_OF)}, recall=SHARE or precision=SHARE",
                lambda value: bool(aim_of(value)),
            ),
            option="threshold",
            section=MODEL,
            metavar="AIM",
        ),
    ] = None
    costs: Annotated[
        str | Mapping[Any, float] | None,
        Setting(
            "Choose the threshold by what it costs to get a row of each class wrong, such as "
            "yes=10,no=1.",
            Allowed("a mapping from labels to costs", lambda it: isinstance(it, Mapping | str)),
            option="costs",
            section=MODEL,
            metavar="LABEL=COST",
        ),
    ] = None
    loss: Annotated[TabularLoss | Function | None, LOSS] = None
    quantile: Annotated[float, _QUANTILE] = 0.5
    tweedie_power: Annotated[float, _TWEEDIE_POWER] = 1.5
    hidden_layer_sizes: Annotated[Counts, _HIDDEN] = "auto"
    max_iter: Annotated[int | Auto, _EPOCHS] = "auto"
    batch_size: Annotated[int | Auto, _BATCH_SIZE] = "auto"
    learning_rate_init: Annotated[float | Auto, _RATE] = "auto"
    dropout: Annotated[float | Auto, _DROPOUT] = "auto"
    weight_decay: Annotated[float | Auto, _WEIGHT_DECAY] = "auto"
    early_stopping: Annotated[
        bool, replace(_EARLY_STOPPING, help="Hold out rows, to choose the epochs and to calibrate.")
    ] = True
    validation_fraction: Annotated[float, _VALIDATION] = 0.1
    precision: Annotated[Precision, _PRECISION] = "mixed"
    warm_start: Annotated[bool, _WARM_START] = False
    random_state: Annotated[Any, _SEED] = None
    verbose: Annotated[bool | int, _VERBOSE] = False
    n_jobs: Annotated[int | None, THREADS] = None

    def _check_combination(self) -> None:
        if self.threshold is not None and self.costs is not None:
            raise BrisknetError("costs choose the threshold, so give only one of the two")
        for name, loss in ("quantile", "quantile"), ("tweedie_power", "tweedie"):
            if self.loss is None and getattr(self, name) != getattr(TabularSettings, name):
                raise BrisknetError(
                    f"{name} is a setting of the loss {loss}, so name that loss too"
                )
        if self.max_size and self.n_members not in ("auto", 1):
            raise BrisknetError("max_size chooses the number of members, so give only one of them")


_SHARE = number("from 0 to 1", lambda value: 0 <= value <= 1)
_LAYERS = Allowed(
    "a list of brisknet.layers",
    lambda value: (
        isinstance(value, list | tuple) and all(isinstance(each, layers.Layer) for each in value)
    ),
)


@dataclass(eq=False, repr=False)
class ConvNetSettings(ParallelSettings):
    """A convolutional network's settings. Those that are "auto" follow the architecture."""

    family = "convnet"

    architecture: Annotated[
        Architecture | Sequence[layers.Layer],
        Setting("A named architecture, or layers of your own.", _LAYERS),
    ] = "lenet5"
    _: KW_ONLY
    filters: Annotated[
        Counts,
        Setting(
            "The filters in each block of convolutions, such as 6,16.",
            COUNT,
            option="filters",
            section=IMAGES,
            metavar="COUNTS",
            is_list=True,
        ),
    ] = "auto"
    filter_sizes: Annotated[
        Counts,
        Setting(
            "The filters' side: one for all blocks, or one for each.",
            COUNT,
            option="filter_sizes",
            section=IMAGES,
            metavar="SIZES",
            is_list=True,
        ),
    ] = "auto"
    hidden_layer_sizes: Annotated[Counts, _HIDDEN] = "auto"
    dropout: Annotated[float | Auto, _DROPOUT] = "auto"
    flip: Annotated[
        bool,
        Setting(
            "Mirror half of the training images, left to right.", option="flip", section=IMAGES
        ),
    ] = False
    crop: Annotated[
        int,
        Setting(
            "Shift each training image by up to so many pixels.",
            whole(0, 1000),
            option="crop",
            section=IMAGES,
        ),
    ] = 0
    shift: Annotated[
        float | Auto,
        Setting(
            "Move and stretch each training signal by up to this share of a window. auto is 0.1, "
            "or 0.25 for sound.",
            _SHARE,
            option="shift",
            section=SIGNALS,
        ),
    ] = "auto"
    noise: Annotated[
        float | Auto,
        Setting(
            "The noise that each training signal gets, as a share of its usual change. auto is "
            "0.5, or 0.1 for sound.",
            _SHARE,
            option="noise",
            section=SIGNALS,
        ),
    ] = "auto"
    solver: Annotated[BatchSolver, _SOLVER] = "adam"
    max_iter: Annotated[
        int | Auto,
        replace(
            _EPOCHS, help="The epochs. auto is 15 for images and 30 for signals, or more for few."
        ),
    ] = "auto"
    batch_size: Annotated[int | Auto, _BATCH_SIZE] = "auto"
    learning_rate: Annotated[
        Literal["cosine", "constant"],
        replace(
            _SCHEDULE, help="How the learning rate changes. cosine warms up and then falls to zero."
        ),
    ] = "cosine"
    learning_rate_init: Annotated[float | Auto, _RATE] = "auto"
    momentum: Annotated[float, _MOMENTUM] = 0.9
    weight_decay: Annotated[float | Auto, _WEIGHT_DECAY] = "auto"
    shuffle: Annotated[bool, _SHUFFLE] = True
    early_stopping: Annotated[bool, _EARLY_STOPPING] = False
    validation_fraction: Annotated[float, _VALIDATION] = 0.1
    n_iter_no_change: Annotated[float, _PATIENCE] = 10
    precision: Annotated[Precision, _PRECISION] = "float32"
    warm_start: Annotated[bool, _WARM_START] = False
    random_state: Annotated[Any, _SEED] = None
    verbose: Annotated[bool | int, _VERBOSE] = False
    n_jobs: Annotated[int | None, THREADS] = None

    def _check_combination(self) -> None:
        super()._check_combination()
        if takes_signals(self) and (self.flip or self.crop):
            raise BrisknetError("flip and crop are for images. A signal has shift and noise.")
        if self.architecture in get_args(ImageArchitecture) and {self.shift, self.noise} != {
            "auto"
        }:
            raise BrisknetError("shift and noise are for signals. An image has flip and crop.")


def takes_signals(settings: "AnySettings") -> bool:
    """Tell whether the settings name a convolutional network of signals."""
    return getattr(settings, "architecture", None) in get_args(SignalArchitecture)


def is_torch_module(value: Any) -> bool:
    """Tell whether something is a PyTorch module, without importing PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


@dataclass(eq=False, repr=False)
class NetSettings(DescentSettings):
    """The settings of a network that the user lays out."""

    family = "net"

    network: Annotated[
        Any,
        Setting(
            "The hidden layers, or a whole module with its present weights, which `fit` does not "
            "change. With None, only a model that is fitted can be trained on.",
            _LAYERS | Allowed("a torch.nn.Module", is_torch_module) | one_of(None),
        ),
    ] = None
    _: KW_ONLY
    solver: Annotated[BatchSolver, _SOLVER] = "adam"
    alpha: Annotated[float, _ALPHA] = 0.0


@dataclass(eq=False, repr=False)
class ForecastSettings(ParallelSettings, ColumnSettings):
    """A forecaster's settings. What is not given follows from the series."""

    family = "forecaster"

    horizon: Annotated[int | None, HORIZON] = None
    _: KW_ONLY
    target: Annotated[
        Names, Setting("The column to forecast; by default y, or the only one of numbers.")
    ] = None
    time: Annotated[
        Names, Setting("The columns that tell the time; by default ds, or they are found.")
    ] = None
    group: Annotated[
        Names, Setting("The columns that tell the series apart; by default unique_id, if any.")
    ] = None
    known: Annotated[Names, KNOWN] = None
    levels: Annotated[float | Sequence[float], LEVELS] = (80, 95)
    lags: Annotated[int | None, LAGS] = None
    n_members: Annotated[int | Auto, replace(_MEMBERS, option="members", section=MODEL)] = "auto"
    hidden_layer_sizes: Annotated[Counts, _HIDDEN] = "auto"
    max_iter: Annotated[
        int | Auto, replace(_EPOCHS, help="The epochs of each network, of 12,800 windows each.")
    ] = "auto"
    random_state: Annotated[Any, _SEED] = None
    verbose: Annotated[bool, Setting("Print how the table was understood, and show progress.")] = (
        False
    )
    n_jobs: Annotated[int | None, THREADS] = None

    def _check_combination(self) -> None:
        if self.lags and self.lags > MOST_LAGS:
            raise BrisknetError(f"a forecaster looks back over {MOST_LAGS:,} steps at most")


AnySettings: TypeAlias = (
    MLPSettings
    | CascadeSettings
    | TabularSettings
    | ConvNetSettings
    | NetSettings
    | ForecastSettings
)
SETTINGS: dict[str, type[AnySettings]] = {each.family: each for each in get_args(AnySettings)}
"""The class of each family's settings. An estimator inherits from one of them."""


def check(settings: AnySettings) -> None:
    """Refuse a value that is out of its range, or that does not go with the others."""
    for name, each in declared_in(SETTINGS[settings.family]).items():
        if (value := getattr(settings, name)) is not each.default:
            each.rule.check(name, value)
    settings._check_combination()
    if settings.cluster and settings.parallel not in (*ON_DASK, "auto"):
        raise BrisknetError(
            "a cluster is for the parallel plans trials, ensemble and chips. "
            "Name one of those, or auto, with --parallel (in Python, parallel=)."
        )
    if settings.parallel:
        require_support(settings.parallel, features_of(settings))


def check_one(name: str, value: Any) -> None:
    """Refuse a value that a perceptron's setting of that name may not have."""
    declared_in(MLPSettings)[name].rule.check(name, value)


def objection(settings: AnySettings, plan: str) -> str | None:
    """Say why the parallel plan cannot train such a model, or give None if it can."""
    return reason_against(plan, features_of(settings))


def features_of(settings: AnySettings) -> list[str]:
    """Name what the settings have among `support.FEATURES`."""
    solver = getattr(settings, "solver", None)
    has = {
        settings.family: True,
        "linear": settings.family == "mlp" and not hidden_sizes(settings),
        "other activation": isinstance(settings, MLPSettings) and settings.activation not in _FUSED,
        "lbfgs": solver == "lbfgs",
        "full batch": solver in get_args(CandidateSolver),
        "max_grad_norm": getattr(settings, "max_grad_norm", None),
        "warm_start": getattr(settings, "warm_start", False),
        "cuda": settings.device == "cuda",
        "time_limit": getattr(settings, "time_limit", None),
    }
    return [feature for feature, is_there in has.items() if is_there]


def alone(settings: AnySettings, **changes: Any) -> AnySettings:
    """Copy the settings out of an estimator as data, with any changes."""
    family = SETTINGS[settings.family]
    given = {each.name: getattr(settings, each.name) for each in fields(family)}
    return family(**as_data(given | changes))


def as_data(values: Mapping[str, Any]) -> dict[str, Any]:
    """Give settings that any process can read: functions as expressions, and no PyTorch module.

    A module's graph travels with the job, or is in the model.
    """
    return {
        name: None
        if name == "network" and is_torch_module(value)
        else with_function_traced(name, value)
        for name, value in values.items()
    }


def keeps_best_epoch(settings: DescentSettings) -> bool:
    """Tell whether a perceptron validates each epoch, and goes back to its best."""
    return bool(settings.early_stopping) or settings.learning_rate == "newbob"


def validation_share(settings: AnySettings) -> float:
    return 0 if isinstance(settings, ForecastSettings) else settings.validation_fraction


def pool_activations(settings: CascadeSettings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, listed(settings.activation))))


def columns_in(columns: Columns) -> list[str | int]:
    return [] if columns is None else listed(columns)


def hidden_sizes(settings: Any) -> list[int]:
    return [int(size) for size in listed(settings.hidden_layer_sizes)]


def dropout_rates(settings: MLPSettings) -> list[float]:
    """Give the rate of dropout for each hidden layer."""
    repeats = 1 if isinstance(settings.dropout, Iterable) else len(hidden_sizes(settings))
    return [float(rate) for rate in listed(settings.dropout)] * repeats


def batch_size_of(settings: DescentSettings, samples: int) -> int:
    if settings.solver in FULL_BATCH:
        return samples
    return min(samples, AUTO_BATCH if settings.batch_size == "auto" else int(settings.batch_size))
