"""The declarations that several families of models, or a family and a request, have in common."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Annotated, Any, Literal, TypeAlias, get_args

from brisknet.activations import A_FUNCTION
from brisknet.allowed import (
    COUNT,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Allowed,
    number,
    one_of,
    whole,
)
from brisknet.config.choices import (
    HIDDEN_ACTIVATIONS,
    UnitActivation,
)
from brisknet.config.declaring import Setting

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
MEMBERS = Setting(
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
SEED = Setting(
    "The seed, which makes a run repeatable.",
    one_of(None) | _SEEDS | Allowed("a RandomState", lambda value: hasattr(value, "randint")),
    option="seed",
    section=TRAINING,
    option_allowed=_SEEDS,
)
HIDDEN = Setting(
    "The units in each hidden layer, such as 256,256.",
    COUNT,
    option="hidden",
    section=MODEL,
    metavar="SIZES",
    is_list=True,
)
ACTIVATION = Setting(
    f"The activation of hidden units. An mlp takes one of {', '.join(HIDDEN_ACTIVATIONS)}, and a "
    f"cascade one or several of {', '.join(get_args(UnitActivation))}.",
    A_FUNCTION,
    option="activation",
    section=MODEL,
    metavar="NAME",
    is_list=True,
)
OUTPUT_ACTIVATION = Setting(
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
SOLVER = Setting("The rule that updates the weights.", option="solver", section=TRAINING)
EPOCHS = Setting(
    "The most passes over the data, for each network or each unit of a cascade.",
    COUNT,
    option="epochs",
    section=TRAINING,
)
BATCH_SIZE = Setting(
    "The rows or images in each update.", COUNT, option="batch_size", section=TRAINING
)
RATE = Setting(
    "The learning rate at the start.", POSITIVE, option="learning_rate", section=TRAINING
)
SCHEDULE = Setting(
    "How the learning rate changes. cosine warms up and then falls to zero, and newbob halves it "
    "as held-out rows stop gaining.",
    option="schedule",
    section=TRAINING,
    shown_default="constant for an mlp on rows, and otherwise cosine",
)
MOMENTUM = Setting(
    "The share of its last step that the solver sgd repeats.",
    number("from 0 to 1", lambda value: 0 <= value <= 1)._replace(least=0, most=1),
    option="momentum",
    section=TRAINING,
)
ALPHA = Setting("The penalty on weights.", NOT_NEGATIVE, option="alpha", section=TRAINING)
WEIGHT_DECAY = Setting(
    "Each step shrinks the weights by this times the learning rate, as in AdamW.",
    NOT_NEGATIVE,
    option="weight_decay",
    section=TRAINING,
)
DROPOUT = Setting(
    "The share of hidden units that is dropped in training.",
    FRACTION,
    option="dropout",
    section=TRAINING,
)
VALIDATION = Setting(
    "The share of rows to hold out, on which the best epoch or size is chosen.",
    FRACTION,
    option="validation",
    section=TRAINING,
    shown_default="0.1 for tabular; 0.15 for cascade; otherwise 0",
)
SUCCESS_ERROR = Setting(
    "Stop once every output is within this of its target.",
    POSITIVE,
    option="success_error",
    section=TRAINING,
)
EARLY_STOPPING = Setting(
    "Hold out `validation_fraction` of the rows, and keep what suits them best."
)
PATIENCE = Setting(
    "The epochs without a gain after which training stops.", COUNT | one_of(math.inf)
)
SHUFFLE = Setting("Take the rows in a new order in each epoch.")
WARM_START = Setting("Let `fit` go on from the present weights.")
VERBOSE = Setting("Print a line for each epoch.", COUNT)
_COLUMN = Allowed("a column's name or number", lambda value: isinstance(value, str | Integral))
DROP = Setting("Columns to leave out.", _COLUMN, section=DATA, metavar="COLUMNS")
CATEGORICAL = replace(DROP, help="Columns to read as categories.")
NUMERIC = replace(DROP, help="Columns to read as numbers.")
PRECISION = Setting(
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
QUANTILE = Setting(
    "The quantile that the loss quantile predicts.",
    PROBABILITY,
    option="quantile",
    section=TRAINING,
)
TWEEDIE_POWER = Setting(
    "The power of the loss tweedie: near 1 it is Poisson's, and near 2 the gamma's.",
    _between(1, 2),
    option="tweedie_power",
    section=TRAINING,
)
