"""A step as data: operations over named buffers, knowing no back end.

There are three kinds of name. An *array* of the data set has a row for every sample. A *buffer*
has a row for every case of the batch, unless the step keeps it. A *parameter*, its gradient and its
solver's moments last from step to step.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from brisknet.model.arithmetic import Tensor
from brisknet.model.augmentation import Augmentation
from brisknet.model.embedding import Part
from brisknet.model.stages import Convolution, Extent, Intake, Normalisation, Pooling


@dataclass(frozen=True)
class Gather:
    """Copy the batch's rows of an array. A value that is not finite makes the tally NaN."""

    array: str
    output: str


@dataclass(frozen=True)
class OneHot:
    """Turn the batch's class numbers into rows of zeros with a single one."""

    array: str
    output: str


@dataclass(frozen=True)
class Join:
    """Set buffers side by side, after the columns that the output already has."""

    inputs: tuple[str, ...]
    output: str
    first_column: int = 0


@dataclass(frozen=True)
class Apply:
    """outputs = formula(math, *inputs), element by element. Equal formulas share a kernel.

    An input may be a bias, which is repeated down the rows, or a buffer of one column, which is
    repeated along them.
    """

    formula: Callable[..., tuple[Tensor, ...]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Dropout:
    rate: float
    seed: int
    first_unit: int = 0
    """Of the layer, if these are only some of its units."""


@dataclass(frozen=True)
class Forward:
    """output = dropout(activation(input @ weights + bias))"""

    input: str
    weights: str
    bias: str | None
    output: str
    activation: str
    dropout: Dropout | None = None
    limit: float | None = None


@dataclass(frozen=True)
class SparseForward(Forward):
    """Its input is not a buffer, but an array of compressed rows."""


@dataclass(frozen=True)
class Activate:
    """What a layer does after its product, in place, to sums that are already in its output."""

    layer: Forward


@dataclass(frozen=True)
class Embed:
    """Fill a block of the buffer `units` with what one part of an embedding makes of the input."""

    part: Part
    input: str
    units: str
    first_unit: int


@dataclass(frozen=True)
class EmbeddingGradient:
    """The gradients of all that the part learns, from the errors in its block of `units`."""

    part: Part
    input: str
    units: str
    first_unit: int


@dataclass(frozen=True)
class GatherImages:
    """Fill the buffer named after the stage. The array's rows are images, of bytes or floats."""

    stage: Intake
    array: str
    augmentation: Augmentation


@dataclass(frozen=True)
class Advance:
    """Take images through a stage, into the buffer named after it."""

    stage: Convolution | Pooling | Normalisation
    input: str
    training: bool


@dataclass(frozen=True)
class Retrace:
    """From the errors at a stage's sums: its gradients, and in `output` the errors at its input,
    taken back through the activation that made that."""

    stage: Convolution | Pooling | Normalisation
    input: str
    error: str
    output: str | None
    activation: str


@dataclass(frozen=True)
class Drop:
    """Dropout on images."""

    input: str
    output: str
    dropout: Dropout


@dataclass(frozen=True)
class DropBackward(Drop):
    """On their errors, which then go back through the activation that made `values`."""

    values: str
    activation: str


@dataclass(frozen=True)
class Flatten:
    """Make a row of each image."""

    images: str
    rows: str


@dataclass(frozen=True)
class Unflatten:
    rows: str
    images: str


@dataclass(frozen=True)
class Compare:
    """Add the batch's loss to the tally, and leave its slope at the output sums in `error`."""

    sums: str
    targets: str
    sample_weights: str | None
    error: str
    loss: str
    activation: str
    tally_factor: float = 1.0
    """Scales the loss that is reported, and not its slope."""
    smoothing: tuple[float, float] = (1.0, 0.0)
    """The targets are first multiplied by the one, and raised by the other."""


@dataclass(frozen=True)
class Backward:
    """output = (error @ weights.T) through the activation and dropout that made `values`."""

    error: str
    weights: str
    values: str
    output: str
    activation: str
    dropout: Dropout | None = None
    adds: bool = False
    """The product is added to what the output holds, before it goes through them."""


@dataclass(frozen=True)
class Gradient:
    """The parameter's gradient = input.T @ error. A bias has no input."""

    input: str | None
    error: str
    parameter: str


@dataclass(frozen=True)
class SparseGradient(Gradient):
    """Its input is not a buffer, but an array of compressed rows."""


@dataclass(frozen=True)
class Update:
    """Move a parameter along its gradient, and add its L2 penalty to the tally."""

    parameter: str
    rule: str
    constants: Mapping[str, float]
    pace: float = 1.0
    """Multiplies the length of its steps."""
    tally_factor: float = 1.0

    @property
    def scalars(self) -> dict[str, float]:
        return {**self.constants, "pace": self.pace, "tally_factor": self.tally_factor}


@dataclass(frozen=True)
class Emit:
    """Write activation(sums) to an array, in the order that the samples are presented."""

    sums: str
    array: str
    activation: str


Exchange: TypeAlias = Callable[..., None]
"""It changes the flat arrays that it is given, whose layout is the back end's own."""
Slices: TypeAlias = Literal["first", "each", "last"]


@dataclass(frozen=True)
class Collective:
    """Once all before it is done, hand some buffers, parameters or gradients to the host."""

    names: tuple[str, ...]
    exchange: Exchange
    when: Slices = "each"
    """For a batch that is taken in slices. A gradient that is handed over in each is that slice's
    alone."""


ImageOperation: TypeAlias = GatherImages | Advance | Retrace | Drop | Flatten | Unflatten
Operation: TypeAlias = (
    ImageOperation
    | Gather
    | OneHot
    | Join
    | Apply
    | Forward
    | Activate
    | Embed
    | Compare
    | Backward
    | Gradient
    | EmbeddingGradient
    | Update
    | Emit
    | Collective
)


class View(NamedTuple):
    buffer: str
    first_column: int


@dataclass(frozen=True, eq=False)
class Step:
    """What is done with each batch. Back ends remember their translation of it by identity."""

    operations: tuple[Operation, ...]
    widths: Mapping[str, int]
    """The columns of every buffer."""
    kept: Mapping[str, int] = field(default_factory=dict)
    """Buffers that last from step to step, and their rows: one for each sample, in the order that
    the samples are presented. `Gather` and `Apply` fill them; `Apply` reads them, and so do
    `Forward` and `Gradient` as their input."""
    extents: Mapping[str, Extent] = field(default_factory=dict)
    """Of the buffers that hold an image for each sample, and so have no columns."""
    views: Mapping[str, View] = field(default_factory=dict)
    """Buffers that are some columns of another."""
    pooling: Exchange | None = None
    """Adds up batch normalisation's sums, if other processes have some of the batch."""


def error_of(buffer: str) -> str:
    return f"{buffer}.error"


def gradient_of(parameter: str) -> str:
    return f"{parameter}.gradient"


def moment_of(parameter: str, moment: str) -> str:
    return f"{parameter}.{moment}"


def parameter_of(name: str, parameters: Container[str]) -> str:
    """The parameter that a gradient or moment belongs to, and is shaped like."""
    return name if name in parameters else name.rpartition(".")[0]
