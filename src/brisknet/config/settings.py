"""The settings of each family of models, which are also the estimators' parameters.

`declaring` says how to read a declaration. `shared` has those that several families use.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, get_args

from brisknet import layers
from brisknet.activations import ActivationName, Function, with_function_traced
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
from brisknet.config.choices import (
    AT_LEAST,
    AUTO_BATCH,
    BEST_OF,
    BY_BATCHES,
    FULL_BATCH,
    MOST_LAGS,
    ON_DASK,
    Algorithm,
    Architecture,
    Auto,
    BatchSolver,
    CandidateSolver,
    Columns,
    Counts,
    Device,
    ImageArchitecture,
    LossName,
    Names,
    OutputActivation,
    ParallelPlan,
    Precision,
    Preset,
    Schedule,
    SignalArchitecture,
    Solver,
    TabularLoss,
    UnitActivation,
)
from brisknet.config.declaring import Setting, declared_in
from brisknet.config.shared import (
    ACTIVATION,
    ALPHA,
    BATCH_SIZE,
    CASCADES,
    CATEGORICAL,
    CLUSTER,
    DEVICE,
    DROP,
    DROPOUT,
    EARLY_STOPPING,
    EPOCHS,
    HIDDEN,
    HORIZON,
    IMAGES,
    KNOWN,
    LAGS,
    LEVELS,
    LOSS,
    MEMBERS,
    MODEL,
    MOMENTUM,
    NUMERIC,
    OUTPUT_ACTIVATION,
    PARALLEL,
    PATIENCE,
    PRECISION,
    QUANTILE,
    RATE,
    SCHEDULE,
    SEED,
    SHUFFLE,
    SIGNALS,
    SOLVER,
    SUCCESS_ERROR,
    THREADS,
    TRAINING,
    TRIALS,
    TWEEDIE_POWER,
    VALIDATION,
    VERBOSE,
    WARM_START,
    WEIGHT_DECAY,
)
from brisknet.config.support import reason_against, require_support
from brisknet.errors import BrisknetError

_EITHER_SOLVER = " or ".join(BY_BATCHES)
_FUSED = ("relu", "tanh", "logistic", "identity")
"""The activations that always run within a layer's products, which is all that `split` divides."""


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
    n_members: Annotated[int | Auto, MEMBERS] = "auto"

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
    quantile: Annotated[float, QUANTILE] = 0.5
    tweedie_power: Annotated[float, TWEEDIE_POWER] = 1.5
    focal_gamma: Annotated[
        float,
        Setting(
            "How strongly the loss focal discounts the rows that are easy.",
            NOT_NEGATIVE,
            option="focal_gamma",
            section=TRAINING,
        ),
    ] = 2.0
    solver: Annotated[Solver, SOLVER] = "adam"
    alpha: Annotated[float, ALPHA] = 0.0001
    batch_size: Annotated[int | Auto, BATCH_SIZE] = "auto"
    learning_rate: Annotated[Schedule, SCHEDULE] = "constant"
    learning_rate_init: Annotated[float, RATE] = 0.001
    power_t: Annotated[float, Setting("The exponent of the schedule invscaling.", NOT_NEGATIVE)] = (
        0.5
    )
    max_iter: Annotated[int, EPOCHS] = 200
    shuffle: Annotated[bool, SHUFFLE] = True
    random_state: Annotated[Any, SEED] = None
    tol: Annotated[float, Setting("The least gain that counts as one.", NOT_NEGATIVE)] = 0.0001
    verbose: Annotated[bool | int, VERBOSE] = False
    warm_start: Annotated[bool, WARM_START] = False
    momentum: Annotated[float, MOMENTUM] = 0.9
    nesterovs_momentum: Annotated[bool, Setting("Use Nesterov's form of momentum.")] = True
    early_stopping: Annotated[bool, EARLY_STOPPING] = False
    validation_fraction: Annotated[float, VALIDATION] = 0.1
    beta_1: Annotated[float, Setting("The decay of Adam's mean gradient.", FRACTION)] = 0.9
    beta_2: Annotated[float, Setting("The decay of Adam's mean square.", FRACTION)] = 0.999
    epsilon: Annotated[float, Setting("What Adam adds before it divides.", POSITIVE)] = 1e-8
    n_iter_no_change: Annotated[float, PATIENCE] = 10
    output_activation: Annotated[OutputActivation, OUTPUT_ACTIVATION] = "auto"
    weight_decay: Annotated[float, WEIGHT_DECAY] = 0.0
    max_grad_norm: Annotated[
        float | None,
        Setting(
            "Scale each step's gradient down to this norm, if it is greater.",
            POSITIVE,
            option="max_grad_norm",
            section=TRAINING,
        ),
    ] = None
    precision: Annotated[Precision, PRECISION] = "float32"
    n_jobs: Annotated[int | None, THREADS] = None


@dataclass(eq=False, repr=False)
class MLPSettings(DescentSettings):
    """A perceptron's settings."""

    family = "mlp"

    hidden_layer_sizes: Annotated[int | Sequence[int], HIDDEN] = (100,)
    activation: Annotated[ActivationName | Function, ACTIVATION] = "relu"
    _: KW_ONLY
    dropout: Annotated[float | Sequence[float], DROPOUT] = 0.0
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
    success_error: Annotated[float | None, SUCCESS_ERROR] = None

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
        replace(ACTIVATION, help="The candidates' activation. Several share the pool."),
    ] = "tanh"
    solver: Annotated[
        CandidateSolver, replace(SOLVER, help="The rule that trains the candidates.")
    ] = "rprop"
    max_iter: Annotated[int, replace(EPOCHS, help="The most epochs for each pool.")] = 150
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
            ALPHA,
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
    early_stopping: Annotated[bool, EARLY_STOPPING] = True
    validation_fraction: Annotated[float, VALIDATION] = 0.15
    n_iter_no_change: Annotated[
        float, replace(PATIENCE, help="The units to add without a gain before giving up.")
    ] = 12
    success_error: Annotated[
        float | Auto | None,
        replace(SUCCESS_ERROR, help=f"{SUCCESS_ERROR.help} auto is 0.4 for classes."),
    ] = "auto"
    output_activation: Annotated[
        Literal["auto", "logistic"],
        replace(
            OUTPUT_ACTIVATION,
            help="logistic gives each class an output of its own, as FANN's files need. A "
            "regressor's targets must then lie between 0 and 1.",
        ),
    ] = "auto"
    warm_start: Annotated[
        bool, replace(WARM_START, help="Let `fit` keep the units, and grow more on the new rows.")
    ] = False
    random_state: Annotated[Any, SEED] = None
    verbose: Annotated[bool | int, replace(VERBOSE, help="Print a line for each unit.")] = False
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
            MEMBERS,
            help=f"{MEMBERS.help} A tabular model of 1 is distilled from several.",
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
    quantile: Annotated[float, QUANTILE] = 0.5
    tweedie_power: Annotated[float, TWEEDIE_POWER] = 1.5
    hidden_layer_sizes: Annotated[Counts, HIDDEN] = "auto"
    max_iter: Annotated[int | Auto, EPOCHS] = "auto"
    batch_size: Annotated[int | Auto, BATCH_SIZE] = "auto"
    learning_rate_init: Annotated[float | Auto, RATE] = "auto"
    dropout: Annotated[float | Auto, DROPOUT] = "auto"
    weight_decay: Annotated[float | Auto, WEIGHT_DECAY] = "auto"
    early_stopping: Annotated[
        bool, replace(EARLY_STOPPING, help="Hold out rows, to choose the epochs and to calibrate.")
    ] = True
    validation_fraction: Annotated[float, VALIDATION] = 0.1
    precision: Annotated[Precision, PRECISION] = "mixed"
    warm_start: Annotated[bool, WARM_START] = False
    random_state: Annotated[Any, SEED] = None
    verbose: Annotated[bool | int, VERBOSE] = False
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
    hidden_layer_sizes: Annotated[Counts, HIDDEN] = "auto"
    dropout: Annotated[float | Auto, DROPOUT] = "auto"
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
    solver: Annotated[BatchSolver, SOLVER] = "adam"
    max_iter: Annotated[
        int | Auto,
        replace(
            EPOCHS, help="The epochs. auto is 15 for images and 30 for signals, or more for few."
        ),
    ] = "auto"
    batch_size: Annotated[int | Auto, BATCH_SIZE] = "auto"
    learning_rate: Annotated[
        Literal["cosine", "constant"],
        replace(
            SCHEDULE, help="How the learning rate changes. cosine warms up and then falls to zero."
        ),
    ] = "cosine"
    learning_rate_init: Annotated[float | Auto, RATE] = "auto"
    momentum: Annotated[float, MOMENTUM] = 0.9
    weight_decay: Annotated[float | Auto, WEIGHT_DECAY] = "auto"
    shuffle: Annotated[bool, SHUFFLE] = True
    early_stopping: Annotated[bool, EARLY_STOPPING] = False
    validation_fraction: Annotated[float, VALIDATION] = 0.1
    n_iter_no_change: Annotated[float, PATIENCE] = 10
    precision: Annotated[Precision, PRECISION] = "float32"
    warm_start: Annotated[bool, WARM_START] = False
    random_state: Annotated[Any, SEED] = None
    verbose: Annotated[bool | int, VERBOSE] = False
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
    solver: Annotated[BatchSolver, SOLVER] = "adam"
    alpha: Annotated[float, ALPHA] = 0.0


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
    n_members: Annotated[int | Auto, replace(MEMBERS, option="members", section=MODEL)] = "auto"
    hidden_layer_sizes: Annotated[Counts, HIDDEN] = "auto"
    max_iter: Annotated[
        int | Auto, replace(EPOCHS, help="The epochs of each network, of 12,800 windows each.")
    ] = "auto"
    random_state: Annotated[Any, SEED] = None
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
