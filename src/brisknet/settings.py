"""Every training setting with its default and its allowed values, for estimators and the CLI."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from brisknet.errors import BrisknetError

HiddenActivation = Literal["identity", "logistic", "tanh", "relu"]
OutputActivation = Literal["auto", "identity", "logistic", "tanh", "softmax", "exp"]
LossName = Literal["log_loss", "squared_error", "atanh_error", "poisson"]
Solver = Literal["adam", "sgd", "quickprop", "rprop", "lbfgs"]
Schedule = Literal["constant", "invscaling", "adaptive", "cosine"]

Algorithm = Literal["cascade2", "cascor"]
UnitActivation = Literal["tanh", "logistic", "gaussian", "sin", "relu"]

Preset = Literal["fast", "best"]
Columns: TypeAlias = str | int | Sequence[str | int] | None
"""Names or numbers."""

AUTO_BUNCH = 200
HIDDEN_ACTIVATIONS = get_args(HiddenActivation)
FULL_BATCH = ("quickprop", "rprop", "lbfgs")


@dataclass(eq=False, repr=False)
class Settings:
    """Names, order, defaults and meanings are those of scikit-learn's MLP, where it has them."""

    loss: LossName = field(default="log_loss", kw_only=True)
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: HiddenActivation = "relu"
    _: KW_ONLY
    solver: Solver = "adam"
    alpha: float = 0.0001
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: Schedule = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 0.0001
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    output_activation: OutputActivation = "auto"
    dropout: float | Sequence[float] = 0.0
    weight_decay: float = 0.0
    max_growth: float = 1.75
    sigmoid_prime_offset: bool = True
    split_epsilon: bool = True
    restart_after: int | None = None
    success_error: float | None = None
    n_jobs: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class ColumnSettings:
    """What overrules the reading of a raw table."""

    drop: Columns = None
    categorical: Columns = None
    numeric: Columns = None


@dataclass(eq=False, repr=False, kw_only=True)
class CascadeSettings(ColumnSettings):
    algorithm: Algorithm = "cascade2"
    max_units: int = 100
    pool_size: int = 16
    activation: UnitActivation | Sequence[UnitActivation] = "tanh"
    solver: Literal["rprop", "quickprop"] = "rprop"
    max_iter: int = 150
    patience: int = 15
    tol: float = 0.01
    alpha: float | Literal["auto"] = "auto"
    siblings: bool = False
    early_stopping: bool = True
    validation_fraction: float = 0.15
    n_iter_no_change: float = 12
    success_error: float | Literal["auto"] | None = "auto"
    output_activation: Literal["auto", "logistic"] = "auto"
    warm_start: bool = False
    random_state: Any = None
    verbose: bool | int = False
    n_jobs: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class TabularSettings(ColumnSettings):
    """What is "auto" follows the preset and the data."""

    preset: Preset = "fast"
    hidden_layer_sizes: int | Sequence[int] | Literal["auto"] = "auto"
    max_iter: int | Literal["auto"] = "auto"
    batch_size: int | Literal["auto"] = "auto"
    learning_rate_init: float | Literal["auto"] = "auto"
    dropout: float | Literal["auto"] = "auto"
    weight_decay: float | Literal["auto"] = "auto"
    n_members: int | Literal["auto"] = "auto"
    early_stopping: bool = True
    validation_fraction: float = 0.1
    warm_start: bool = False
    random_state: Any = None
    verbose: bool | int = False
    n_jobs: int | None = None


AnySettings: TypeAlias = Settings | CascadeSettings | TabularSettings


def check(settings: AnySettings) -> None:
    if isinstance(settings, TabularSettings):
        for each in fields(TabularSettings):
            check_one(each.name, getattr(settings, each.name), _ALLOWED_IN_TABULAR)
        return
    if isinstance(settings, CascadeSettings):
        for each in fields(CascadeSettings):
            check_one(each.name, getattr(settings, each.name), _ALLOWED_IN_CASCADES)
        if not 0 < len(pool_activations(settings)) <= settings.pool_size:
            raise BrisknetError("activation must name from one to pool_size activations")
        return
    for each in fields(Settings):
        check_one(each.name, getattr(settings, each.name))
    _check_combination(settings)


def check_one(name: str, value: Any, table: "Mapping[str, _Allowed] | None" = None) -> None:
    allowed = (table or _ALLOWED)[name]
    if not allowed.accepts(value):
        raise BrisknetError(f"{name} must be {allowed.description}, not {value!r}")


def _check_combination(settings: Settings) -> None:
    rates, solver = dropout_rates(settings), settings.solver
    if len(rates) != (layers := len(hidden_sizes(settings))):
        raise BrisknetError(f"dropout has {len(rates)} rates for {layers} hidden layers")
    if solver in FULL_BATCH and (any(rates) or settings.weight_decay):
        raise BrisknetError(
            f"{solver} compares one gradient with the next, which dropout and weight_decay would "
            "upset. Use alpha, or the solver adam or sgd."
        )
    if solver == "lbfgs" and settings.loss == "atanh_error":
        raise BrisknetError("lbfgs needs a loss's true gradient, and atanh_error gives another")
    if settings.restart_after and solver not in ("quickprop", "rprop"):
        raise BrisknetError("restart_after is for the solvers quickprop and rprop")


def pool_activations(settings: CascadeSettings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, _listed(settings.activation))))


def columns_in(columns: Columns) -> list[str | int]:
    return [] if columns is None else _listed(columns)


def hidden_sizes(settings: Settings | TabularSettings) -> list[int]:
    return [int(size) for size in _listed(settings.hidden_layer_sizes)]


def dropout_rates(settings: Settings) -> list[float]:
    """One for each hidden layer."""
    repeats = 1 if isinstance(settings.dropout, Iterable) else len(hidden_sizes(settings))
    return [float(rate) for rate in _listed(settings.dropout)] * repeats


def bunch_size(settings: Settings, cases: int) -> int:
    if settings.solver in FULL_BATCH:
        return cases
    return min(cases, AUTO_BUNCH if settings.batch_size == "auto" else int(settings.batch_size))


class _Allowed(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "_Allowed") -> "_Allowed":
        return _Allowed(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def or_several(self) -> "_Allowed":
        return _Allowed(
            f"{self.description}, or a sequence of such",
            lambda value: all(map(self.accepts, _listed(value))),
        )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _one_of(*options: Any) -> _Allowed:
    return _Allowed(
        " or ".join(map(repr, options)),
        lambda value: isinstance(value, Hashable) and value in options,
    )


def _number(description: str, test: Callable[[Any], bool], kind: type = Real) -> _Allowed:
    return _Allowed(description, lambda value: isinstance(value, kind) and bool(test(value)))


_COUNT = _number("a whole number of at least 1", lambda value: value >= 1, Integral)
_WHOLE = _number("a whole number of at least 0", lambda value: value >= 0, Integral)
_POSITIVE = _number("a number above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = _number("a number of at least 0", lambda value: 0 <= value < math.inf)
_FRACTION = _number("at least 0 and below 1", lambda value: 0 <= value < 1)
_SWITCH = _one_of(True, False)

_ALLOWED = {
    "loss": _one_of(*get_args(LossName)),
    "hidden_layer_sizes": _COUNT.or_several(),
    "activation": _one_of(*get_args(HiddenActivation)),
    "solver": _one_of(*get_args(Solver)),
    "alpha": _NOT_NEGATIVE,
    "batch_size": _one_of("auto") | _COUNT,
    "learning_rate": _one_of(*get_args(Schedule)),
    "learning_rate_init": _POSITIVE,
    "power_t": _NOT_NEGATIVE,
    "max_iter": _COUNT,
    "shuffle": _SWITCH,
    "random_state": _one_of(None)
    | _number("a whole number from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32, Integral)
    | _Allowed("a RandomState", lambda value: hasattr(value, "randint")),
    "tol": _NOT_NEGATIVE,
    "verbose": _SWITCH | _COUNT,
    "warm_start": _SWITCH,
    "momentum": _number("from 0 to 1", lambda value: 0 <= value <= 1),
    "nesterovs_momentum": _SWITCH,
    "early_stopping": _SWITCH,
    "validation_fraction": _FRACTION,
    "beta_1": _FRACTION,
    "beta_2": _FRACTION,
    "epsilon": _POSITIVE,
    "n_iter_no_change": _COUNT | _one_of(math.inf),
    "max_fun": _COUNT,
    "output_activation": _one_of(*get_args(OutputActivation)),
    "dropout": _FRACTION.or_several(),
    "weight_decay": _NOT_NEGATIVE,
    "max_growth": _POSITIVE,
    "sigmoid_prime_offset": _SWITCH,
    "split_epsilon": _SWITCH,
    "restart_after": _one_of(None) | _COUNT,
    "success_error": _one_of(None) | _POSITIVE,
    "n_jobs": _one_of(None) | _number("a whole number other than 0", bool, Integral),
}
_COLUMN = _Allowed("a column's name or number", lambda value: isinstance(value, str | Integral))
_ALLOWED |= dict.fromkeys(("drop", "categorical", "numeric"), _one_of(None) | _COLUMN.or_several())
_AUTOMATIC = ("hidden_layer_sizes", "max_iter", "learning_rate_init", "weight_decay")
_ALLOWED_IN_TABULAR = _ALLOWED | {
    **{name: _one_of("auto") | _ALLOWED[name] for name in _AUTOMATIC},
    "preset": _one_of(*get_args(Preset)),
    "dropout": _one_of("auto") | _FRACTION,
    "n_members": _one_of("auto")
    | _number("a whole number from 1 to 1000", lambda value: 1 <= value <= 1000, Integral),
}
_ALLOWED_IN_CASCADES = _ALLOWED | {
    "algorithm": _one_of(*get_args(Algorithm)),
    "max_units": _WHOLE,
    "pool_size": _COUNT,
    "activation": _one_of(*get_args(UnitActivation)).or_several(),
    "solver": _one_of("rprop", "quickprop"),
    "patience": _WHOLE,
    "alpha": _one_of("auto") | _NOT_NEGATIVE,
    "siblings": _SWITCH,
    "success_error": _one_of("auto", None) | _POSITIVE,
    "output_activation": _one_of("auto", "logistic"),
}
