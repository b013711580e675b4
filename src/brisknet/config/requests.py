"""What can be asked of `api`: a class for each command, with a field for each of its options.

Python's keywords, the command line's flags and a job's JSON all become one of these through
`Request.of`, so they have the same names, defaults and checks.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from brisknet.allowed import COUNT, FRACTION, NOT_NEGATIVE, POSITIVE, WHOLE, whole
from brisknet.config import shared
from brisknet.config.choices import DENSITIES, TOLERANCE, Device, Domain, ParallelPlan
from brisknet.config.declaring import Option, Setting, dashed, declared_in
from brisknet.config.models import MODEL_OPTIONS, PAD, option_for
from brisknet.config.shared import DATA, PERCENT, SIGNALS
from brisknet.errors import BrisknetError

DateOrder: TypeAlias = Literal["dmy", "mdy"]
Metric: TypeAlias = Literal[
    "log_loss", "accuracy", "auc", "average_precision", "rmse", "mae", "r2", "mase"
]
DataSource: TypeAlias = Path | Any
"""A path, or in Python a data frame."""

FILES, STAND_INS = "How a table's file is written", "In place of data or measurements"
HOLD_OUT = 0.2

_LABELS = Setting("A file of the targets, if DATA lacks them.", section=DATA)
_TEST_LABELS = replace(_LABELS, help="A file of the targets, if --test lacks them.")
_KNOWN_TARGET = Setting(
    "The column of targets.", section=DATA, metavar="COLUMN", shown_default="as in training"
)
FORCE = Setting("Replace a file even if it is no earlier result.", is_local=True)
_RESUME = Setting("Go on from an unfinished run.")


def _output(help: str, shown_default: str | None = None) -> Setting:
    return Setting(help, shown_default=shown_default, short="-o", is_local=True)


_TABLE = _output("A CSV or Parquet file.", "standard output")
_FUTURE = Setting(
    "For a forecaster, a table of what is known of the next steps.",
    section=shared.FORECASTS,
    takes_frame=True,
)
ORIGINS = Setting("The forecasts to make of each series.", whole(1, 1000))
EVERY = Setting("The steps from one origin to the next.", COUNT, shown_default="the horizon")


def _plot(help: str, shown_default: str) -> Setting:
    return Setting(help, shown_default=shown_default, is_local=True)


def _of_files(help: str, metavar: str | None = None, *menu: str) -> Setting:
    return Setting(help, WHOLE, section=FILES, metavar=metavar, menu=menu)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that say how a table's file is written. Every request that reads one has them."""

    sep: Annotated[
        str | None, _of_files("The mark between fields, such as ';', tab or space.", "MARK")
    ] = None
    decimal: Annotated[str | None, _of_files("The decimal mark: '.' or ','.", "MARK", ",", ".")] = (
        None
    )
    thousands: Annotated[
        str | None, _of_files("The mark between thousands.", "MARK", ",", ".", "'", "space")
    ] = None
    skip_rows: Annotated[int, _of_files("Lines above the header, such as a title.")] = 0
    no_header: Annotated[bool, _of_files("The first row is data.")] = False
    encoding: Annotated[
        str | None, _of_files("For text that is not UTF-8, such as cp1252.", "NAME")
    ] = None
    sheet: Annotated[
        str | None, _of_files("A workbook's sheet, by name or number from 1.", "NAME")
    ] = None
    missing: Annotated[
        list[str], _of_files("Another mark for no value; may be repeated.", "MARK")
    ] = field(default_factory=list)
    date_order: Annotated[
        DateOrder | None, _of_files("Whether day or month comes first in 01/02/2024.")
    ] = None

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        """Give all the options that the request takes, by name."""
        return {name: Option.of(name, {"": each}) for name, each in declared_in(cls).items()}

    @classmethod
    def of(cls, options: Mapping[str, Any], **arguments: Any) -> Self:
        """Check the options, and build the request."""
        return cls._built(cls.checked(options), arguments)

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Bring each option to its one form. None and False stand for an option left out."""
        known, given = cls.options(), {}
        for name, value in options.items():
            if name not in known:
                raise BrisknetError(f"there is no option {name}{_hint(name, known)}")
            if value is not None and (value is not False or known[name].type is not bool):
                given[name] = known[name].checked(value)
        return given

    @classmethod
    def _built(cls, given: dict[str, Any], arguments: dict[str, Any]) -> Self:
        return cls(**given, **arguments)

    def given(self) -> dict[str, Any]:
        """Give the options that differ from their defaults."""
        values = ((each, getattr(self, name)) for name, each in declared_in(type(self)).items())
        return {each.name: value for each, value in values if _differs(value, each.default)}


@dataclass(frozen=True, kw_only=True)
class LearningRequest(Request):
    """What to learn, and with which model: the options of `train`, `sweep` and `plan`."""

    data: DataSource
    target: Annotated[
        list[str],
        Setting("The column to predict; may be repeated.", section=DATA, metavar="COLUMN"),
    ] = field(default_factory=list)
    labels: Annotated[Path | None, _LABELS] = None
    task: Annotated[
        Literal["auto", "classification", "regression"],
        Setting("What the target holds.", section=DATA),
    ] = "auto"
    drop: Annotated[list[str], shared.DROP] = field(default_factory=list)
    categorical: Annotated[list[str], shared.CATEGORICAL] = field(default_factory=list)
    numeric: Annotated[list[str], shared.NUMERIC] = field(default_factory=list)
    group: Annotated[
        list[str],
        Setting(
            "Rows that share its value are one series, or are held out together; may be repeated.",
            section=DATA,
            metavar="COLUMN",
        ),
    ] = field(default_factory=list)
    time: Annotated[
        list[str],
        Setting(
            "The column that orders the rows of a forecast, --window or --cv; may be repeated.",
            section=DATA,
            metavar="COLUMN",
            shown_default="found by itself",
        ),
    ] = field(default_factory=list)
    known: Annotated[list[str], shared.KNOWN] = field(default_factory=list)
    sample_weight: Annotated[
        str | None,
        Setting(
            "A column that says how much each row counts in training.",
            section=DATA,
            metavar="COLUMN",
        ),
    ] = None
    class_weight: Annotated[list[str], shared.CLASS_WEIGHT] = field(default_factory=list)
    test: Annotated[
        DataSource | None,
        Setting("Unseen rows or images to score on.", section=DATA, takes_frame=True),
    ] = None
    test_labels: Annotated[Path | None, _TEST_LABELS] = None
    test_format: Annotated[
        list[str],
        Setting(
            "How --test is written, where that differs from DATA, such as skip-rows=1; may be "
            "repeated. With no value, an option of DATA's does not apply.",
            section=FILES,
            metavar="NAME=VALUE",
        ),
    ] = field(default_factory=list)
    norms: Annotated[
        Path | None, Setting("QuickNet's norm file, to standardise by.", section=SIGNALS)
    ] = None
    device: Annotated[Device, shared.DEVICE] = "cpu"
    parallel: Annotated[ParallelPlan | None, shared.PARALLEL] = None
    cluster: Annotated[str | None, shared.CLUSTER] = None
    trials: Annotated[int | None, shared.TRIALS] = None
    force: Annotated[bool, FORCE] = False
    model_options: Mapping[str, Any] = field(default_factory=dict)
    """Those of `MODEL_OPTIONS` that were given. Their defaults depend on the model."""
    names_outputs: bool = False
    """A model, plot or checkpoint that the user does not name gets DATA's name, as in a command."""

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        return MODEL_OPTIONS | super().options()

    @classmethod
    def _built(cls, given: dict[str, Any], arguments: dict[str, Any]) -> Self:
        of_model = {name: given.pop(name) for name in MODEL_OPTIONS if name in given}
        return cls(**given, **arguments, model_options=of_model)

    def for_test_file(self) -> Request:
        """Give the options that say how the test file is written: DATA's, with `test_format`."""
        own: dict[str, Any] = {}
        for each in self.test_format:
            typed, _, value = each.partition("=")
            if (name := typed.removeprefix("--").replace("-", "_")) not in Request.options():
                names = ", ".join(map(dashed, Request.options()))
                raise BrisknetError(f"--test-format takes NAME=VALUE for {names}, not {each!r}")
            if Request.options()[name].type is bool and "=" not in each:
                value = "yes"
            is_repeated = value and Request.options()[name].type == list[str]
            own[name] = [*(own.get(name) or []), value] if is_repeated else value or None
        return Request.of({name: getattr(self, name) for name in Request.options()} | own)

    @property
    def files(self) -> list[Path]:
        """The paths that are read."""
        read = self.data, self.labels, self.test, self.test_labels, self.norms
        return [each for each in read if isinstance(each, Path)]


@dataclass(frozen=True, kw_only=True)
class TrainRequest(LearningRequest):
    """Train a model, and save it if there is an `output`."""

    output: Annotated[Path | None, _output("Where to save the model.", "NAME.model")] = None
    hold_out: Annotated[
        float | None,
        Setting(
            "The share of rows to score on, without --test; 0 for no such score.",
            FRACTION,
            section=DATA,
            shown_default="a quarter to a tenth",
        ),
    ] = None
    cv: Annotated[
        int | None,
        Setting(
            "Score a table's model by so many folds of cross-validation, which keep any --group "
            "together, or follow --time.",
            whole(2, 100),
            section=DATA,
            metavar="K",
        ),
    ] = None
    resume: Annotated[bool, _RESUME] = False


@dataclass(frozen=True, kw_only=True)
class SweepRequest(LearningRequest):
    """Train a model for each of several settings, and compare them."""

    vary: Annotated[
        list[str],
        Setting(
            "A model option and its values, such as hidden=64/128,128, or a range, such as "
            "learning-rate=0.0001..0.1; may be repeated.",
            metavar="NAME=VALUES",
        ),
    ] = field(default_factory=list)
    random: Annotated[
        int | None, Setting("Draw so many trials, in place of the whole grid.", COUNT)
    ] = None
    hold_out: Annotated[
        float | None,
        Setting(
            "The share of rows to score on, without --test.", FRACTION, shown_default=str(HOLD_OUT)
        ),
    ] = None
    metric: Annotated[
        Metric | None,
        Setting(
            "The score that ranks the trials.",
            shown_default="log_loss, rmse, or mase with --lags",
        ),
    ] = None
    output: Annotated[Path | None, _output("A CSV file for the table.")] = None
    plot: Annotated[Path | None, _plot("Where to draw score against time.", "NAME-sweep.png")] = (
        None
    )
    best: Annotated[
        Path | None, Setting("Where to save the best model.", metavar="MODEL", is_local=True)
    ] = None
    resume: Annotated[bool, _RESUME] = False


@dataclass(frozen=True, kw_only=True)
class PlanRequest(LearningRequest):
    """Predict what each parallel plan would cost. `data` may be None."""

    net: Annotated[
        str | None,
        Setting(
            "In place of DATA, a perceptron such as 784,256,10.", section=STAND_INS, metavar="SIZES"
        ),
    ] = None
    rows: Annotated[
        int | None, Setting("The rows that --net learns from.", COUNT, section=STAND_INS)
    ] = None
    workers: Annotated[
        int | None,
        Setting(
            "How many workers to plan for.",
            whole(2, 1 << 20),
            section=STAND_INS,
            shown_default="the job's, the cluster's, or 2",
        ),
    ] = None
    mcups: Annotated[
        float | None,
        Setting(
            "A worker's millions of connection updates a second.",
            POSITIVE,
            section=STAND_INS,
            shown_default="measured",
        ),
    ] = None
    latency: Annotated[
        float | None,
        Setting(
            "Between workers, in microseconds.",
            NOT_NEGATIVE,
            section=STAND_INS,
            shown_default="measured",
        ),
    ] = None
    bandwidth: Annotated[
        float | None,
        Setting(
            "Between workers, in Gbit/s.", POSITIVE, section=STAND_INS, shown_default="measured"
        ),
    ] = None
    memory: Annotated[
        float | None,
        Setting(
            "A worker's memory.",
            POSITIVE,
            section=STAND_INS,
            metavar="MB",
            shown_default="this machine's",
        ),
    ] = None
    plot: Annotated[Path | None, _plot("Where to draw the scaling.", "NAME-plan.png")] = None


@dataclass(frozen=True, kw_only=True)
class ExportRequest(Request):
    """Write a saved model for another program."""

    model: Path
    file: Path
    int8: Annotated[
        Path | None,
        Setting("Round the networks to int8. DATA calibrates and checks that.", metavar="DATA"),
    ] = None
    labels: Annotated[Path | None, Setting("The answers for DATA, if it has none of its own.")] = (
        None
    )
    interval: Annotated[
        float | None,
        Setting(
            "Also give the ends of an interval of so many percent.", PERCENT, metavar="PERCENT"
        ),
    ] = None
    force: Annotated[bool, FORCE] = False

    def __post_init__(self) -> None:
        if self.labels and not self.int8:
            raise BrisknetError(
                "--labels gives the answers for the data of --int8, so it needs that"
            )


@dataclass(frozen=True, kw_only=True)
class ModelRequest(Request):
    """The options of a command that runs a trained model on some data."""

    model: Any
    """A path, or a `Model` in memory."""
    data: DataSource
    threads: Annotated[int | None, shared.THREADS] = None
    device: Annotated[Device, shared.DEVICE] = "cpu"


@dataclass(frozen=True, kw_only=True)
class PredictRequest(ModelRequest):
    """Write a model's predictions."""

    output: Annotated[
        Path | None,
        _output(
            "A CSV or Parquet file; or .npy or .htk for posteriors, with a * for a file for each "
            "sequence.",
            "standard output",
        ),
    ] = None
    force: Annotated[bool, FORCE] = False
    probabilities: Annotated[bool, Setting("Add a column for each class.")] = False
    interval: Annotated[
        float | None,
        Setting(
            "Add the ends of an interval that holds so many percent of a quantity's values.",
            PERCENT,
            metavar="PERCENT",
        ),
    ] = None
    contributions: Annotated[
        bool, Setting("Add what each of a table's columns adds to a tabular model's prediction.")
    ] = False
    keep: Annotated[
        list[str], Setting("Columns of a table to carry through.", metavar="COLUMNS")
    ] = field(default_factory=list)
    per: Annotated[
        Literal["frame", "sequence"] | None,
        Setting(
            "Give a row for each of these.",
            section=SIGNALS,
            shown_default="as labelled in training; frame for posteriors",
        ),
    ] = None
    pad: Annotated[bool, PAD] = False
    future: Annotated[DataSource | None, _FUTURE] = None


@dataclass(frozen=True, kw_only=True)
class ForecastRequest(ModelRequest):
    """Write the next steps of each series. `data` may be None, for the series of training."""

    future: Annotated[DataSource | None, _FUTURE] = None
    levels: Annotated[
        str | None, replace(shared.LEVELS, shown_default="as in training", option=None)
    ] = None
    output: Annotated[Path | None, _TABLE] = None
    plot: Annotated[Path | None, Setting("Where to draw some of the series.", is_local=True)] = None
    series: Annotated[
        list[str],
        Setting(
            "A series to draw; may be repeated.", metavar="NAME", shown_default="the largest six"
        ),
    ] = field(default_factory=list)
    force: Annotated[bool, FORCE] = False


@dataclass(frozen=True, kw_only=True)
class BacktestRequest(ModelRequest):
    """Train a forecaster anew without the latest steps, and score it on those."""

    origins: Annotated[int, ORIGINS] = 3
    every: Annotated[int | None, EVERY] = None
    output: Annotated[Path | None, _output("A CSV or Parquet file for each series' scores.")] = None
    force: Annotated[bool, FORCE] = False


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest(ModelRequest):
    """Score a model on data whose targets are known."""

    target: Annotated[list[str], _KNOWN_TARGET] = field(default_factory=list)
    labels: Annotated[Path | None, _LABELS] = None


@dataclass(frozen=True, kw_only=True)
class ExplainRequest(EvaluateRequest):
    """Say what a model makes of each of a table's columns, and where it goes wrong."""

    rows: Annotated[int, Setting("The most rows to explain.", COUNT)] = 1000
    plot: Annotated[Path | None, _plot("Where to draw it.", "NAME-explained.png")] = None
    force: Annotated[bool, FORCE] = False
    names_outputs: bool = False
    """A plot that the user does not name gets the model's name, as in a command."""


@dataclass(frozen=True, kw_only=True)
class PruneRequest(EvaluateRequest):
    """Zero a saved model's smallest weights, retrain it on the data, and save the result."""

    test: Annotated[
        Path | None,
        Setting("Rows or images to score on.", section=DATA, shown_default="a tenth of DATA"),
    ] = None
    test_labels: Annotated[Path | None, _TEST_LABELS] = None
    densities: Annotated[
        str, Setting("The shares of weights to keep, one after another.", metavar="SHARES")
    ] = ",".join(map(str, DENSITIES))
    domain: Annotated[
        Domain, Setting("Prune filters as they are, or after Winograd's transform.")
    ] = "spatial"
    epochs: Annotated[
        int | None,
        Setting("The epochs of retraining at each density.", COUNT, shown_default="auto"),
    ] = None
    tolerance: Annotated[
        float, Setting("The fall in accuracy or R squared to accept.", NOT_NEGATIVE)
    ] = TOLERANCE
    output: Annotated[Path | None, _output("Where to save the model.", "NAME-pruned.model")] = None
    plot: Annotated[Path | None, _plot("Where to draw the table.", "beside the model")] = None
    force: Annotated[bool, FORCE] = False


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else bool(value != default)


def _hint(name: str, known: Mapping[str, Option]) -> str:
    if (option := option_for(name)) in known:
        return f". This takes the command line's names, and that one is {option}"
    return "".join(f". Did you mean {it}?" for it in difflib.get_close_matches(name, known, n=1))
