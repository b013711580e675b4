"""A step as data: the operations done with each batch, over named buffers, knowing no back end.

There are three kinds of name. An *array* of the data set has a row for every sample. A *buffer*
has a row for every sample of the batch, unless the step keeps it. A *parameter*, its gradient and
its solver's moments last from step to step.

A field `grad` names the buffer with the gradient of the loss at a layer's pre-activations. A back
end runs a `Step` on `Batches`, and returns the sum of the losses, its *loss accumulator*.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.model.embedding import Part
from brisknet.model.formulas import Tensor
from brisknet.model.randomness import Augmentation
from brisknet.model.stages import Convolution, Extent, InputNormalisation, Normalisation, Pooling

Exchange: TypeAlias = Callable[..., None]
"""Changes in place the flat arrays that it is given, whose layout is the back end's own."""
Slices: TypeAlias = Literal["first", "each", "last"]

BATCH_SCALARS = ("scale", "loss_weight", "rate", "solver_rate")


@dataclass(frozen=True)
class Gather:
    """Copy the batch's rows of an array. A value that is not finite makes the loss NaN."""

    array: str
    output: str


@dataclass(frozen=True)
class GatherOneHot:
    """Turn the batch's class numbers into rows of zeros with a single one."""

    array: str
    output: str


@dataclass(frozen=True)
class Concat:
    """Concatenate buffers, after the columns that the output already has."""

    inputs: tuple[str, ...]
    output: str
    first_column: int = 0


@dataclass(frozen=True)
class Apply:
    """Compute outputs = formula(math, *inputs), element by element.

    Equal formulas share a kernel. An input may be a bias, which is repeated down the rows, or a
    buffer of one column, which is repeated along them.
    """

    formula: Callable[..., tuple[Tensor, ...]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class DropoutSpec:
    """The rate and the seed of one layer's dropout."""

    rate: float
    seed: int
    first_unit: int = 0
    """Where these units start in the layer, if they are only some of its units."""


@dataclass(frozen=True)
class Forward:
    """Compute output = dropout(activation(input @ weights + bias))."""

    input: str
    weights: str
    bias: str | None
    output: str
    activation: str
    dropout: DropoutSpec | None = None
    limit: float | None = None


@dataclass(frozen=True)
class SparseForward(Forward):
    """A `Forward` whose input is not a buffer, but an array of compressed rows."""


@dataclass(frozen=True)
class Activate:
    """Apply a layer's bias, activation and dropout, in place, to a product in its output."""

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
    """Compute the gradients of a part's parameters, from the gradient in its block of `units`."""

    part: Part
    input: str
    units: str
    first_unit: int


@dataclass(frozen=True)
class GatherImages:
    """Fill the buffer named after the stage. The array's rows are images, of bytes or floats."""

    stage: InputNormalisation
    array: str
    augmentation: Augmentation


@dataclass(frozen=True)
class StageForward:
    """Take images through a stage, into the buffer named after it."""

    stage: Convolution | Pooling | Normalisation
    input: str
    training: bool


@dataclass(frozen=True)
class StageBackward:
    """Compute a stage's backward pass, from the gradient at its pre-activations.

    It leaves the gradients of the stage's parameters, and in `output` the gradient at its input,
    taken back through the `activation` that made that.
    """

    stage: Convolution | Pooling | Normalisation
    input: str
    grad: str
    output: str | None
    activation: str


@dataclass(frozen=True)
class ImageDropout:
    """Apply dropout to images."""

    input: str
    output: str
    dropout: DropoutSpec


@dataclass(frozen=True)
class ImageDropoutBackward(ImageDropout):
    """Take a gradient back through dropout, and through the activation that made `values`."""

    values: str
    activation: str


@dataclass(frozen=True)
class Flatten:
    """Make a row of each image."""

    images: str
    rows: str


@dataclass(frozen=True)
class Unflatten:
    """Make an image of each row."""

    rows: str
    images: str


@dataclass(frozen=True)
class ComputeLoss:
    """Accumulate the batch's loss, and leave its gradient at the logits in `grad`."""

    logits: str
    targets: str
    sample_weights: str | None
    grad: str
    loss: str
    activation: str
    loss_factor: float = 1.0
    """Scales the loss that is reported, and not its gradient."""
    smoothing: tuple[float, float] = (1.0, 0.0)
    """Label smoothing: the targets are multiplied by the first number, and raised by the second."""


@dataclass(frozen=True)
class Backward:
    """Take `grad @ weights.T` back through the activation and dropout that made `values`."""

    grad: str
    weights: str
    values: str
    output: str
    activation: str
    dropout: DropoutSpec | None = None
    adds: bool = False
    """The product is added to what the output holds, before it goes through them."""


@dataclass(frozen=True)
class Gradient:
    """Compute a parameter's gradient, `input.T @ grad`. A bias has no input."""

    input: str | None
    grad: str
    parameter: str


@dataclass(frozen=True)
class SparseGradient(Gradient):
    """A `Gradient` whose input is not a buffer, but an array of compressed rows."""


@dataclass(frozen=True)
class Update:
    """Move a parameter along its gradient, and add its L2 penalty to the loss accumulator."""

    parameter: str
    rule: str
    constants: Mapping[str, float]
    rate_multiplier: float = 1.0
    """Multiplies the learning rate."""
    loss_factor: float = 1.0

    @property
    def scalars(self) -> dict[str, float]:
        return {
            **self.constants,
            "rate_multiplier": self.rate_multiplier,
            "loss_factor": self.loss_factor,
        }


@dataclass(frozen=True)
class WriteOutputs:
    """Write activation(logits) to an array, in the order that the samples are presented."""

    logits: str
    array: str
    activation: str


@dataclass(frozen=True)
class Collective:
    """Hand buffers, parameters or gradients to Python, to exchange with other processes.

    All the operations before it are done by then.
    """

    names: tuple[str, ...]
    exchange: Exchange
    when: Slices = "each"
    """In which slices, if the batch is taken in several. A gradient that is handed over in each is
    that slice's alone."""


ImageOperation: TypeAlias = (
    GatherImages | StageForward | StageBackward | ImageDropout | Flatten | Unflatten
)
Operation: TypeAlias = (
    ImageOperation
    | Gather
    | GatherOneHot
    | Concat
    | Apply
    | Forward
    | Activate
    | Embed
    | ComputeLoss
    | Backward
    | Gradient
    | EmbeddingGradient
    | Update
    | WriteOutputs
    | Collective
)


class View(NamedTuple):
    """Where a buffer lies within another."""

    buffer: str
    first_column: int


@dataclass(frozen=True, eq=False)
class Step:
    """The operations done with each batch. Back ends cache their translation of it by identity."""

    operations: tuple[Operation, ...]
    widths: Mapping[str, int]
    """The columns of every buffer."""
    kept: Mapping[str, int] = field(default_factory=dict)
    """Buffers that last from step to step, and their rows: one for each sample, in the order that
    the samples are presented. `Gather` and `Apply` fill them; `Apply` reads them, and so do
    `Forward` and `Gradient` as their input."""
    extents: Mapping[str, Extent] = field(default_factory=dict)
    """The shapes of the buffers that hold an image for each sample, and so have no columns."""
    views: Mapping[str, View] = field(default_factory=dict)
    """Buffers that are some columns of another."""
    all_reduce: Exchange | None = None
    """Adds up batch normalisation's sums, if other processes have some of the batch."""


def gradient_of(name: str) -> str:
    """Name the gradient of the loss at a parameter or a buffer."""
    return f"{name}.gradient"


def moment_of(parameter: str, moment: str) -> str:
    """Name one of the solver's moments for a parameter."""
    return f"{parameter}.{moment}"


def parameter_of(name: str, parameters: Container[str]) -> str:
    """Name the parameter that a gradient or moment belongs to, and is shaped like."""
    return name if name in parameters else name.rpartition(".")[0]


@dataclass(frozen=True)
class Batches:
    """Consecutive batches of `size` samples, the last maybe short, and what varies between them.

    Each scalar is one number for all the batches or an array with one for each.
    """

    samples: NDArray[np.int64]
    size: int
    first_step: int = 0
    """The first batch's number in the whole run. It keys dropout."""
    scale: Tensor = 1.0
    """Multiplies gradients and the L2 penalty: one over the batch's total weight gives a mean."""
    loss_weight: Tensor = 1.0
    """Multiplies the batch's loss and penalty as they are accumulated."""
    rate: Tensor = 0.0
    solver_rate: Tensor = 0.0
    """The learning rate times the solver's own factor."""
    owned: range | None = None
    """The samples that this process takes, if others take the rest."""

    @cached_property
    def is_own(self) -> NDArray[Any]:
        assert self.owned is not None
        return (self.samples >= self.owned.start) & (self.samples < self.owned.stop)

    @cached_property
    def own_samples(self) -> NDArray[np.int64]:
        return self.samples if self.owned is None else self.samples[self.is_own]

    def __len__(self) -> int:
        return -(-len(self.samples) // self.size)

    def some(self, first: int, count: int) -> "Batches":
        """Return `count` of the batches, from the `first` on."""
        own = slice(first, first + count)
        scalars = {
            name: np.broadcast_to(getattr(self, name), len(self))[own] for name in BATCH_SCALARS
        }
        samples = self.samples[own.start * self.size : own.stop * self.size]
        return Batches(samples, self.size, self.first_step + first, **scalars, owned=self.owned)

    def __getitem__(self, index: int) -> "Batches":
        if index >= len(self):
            raise IndexError(index)
        samples = self.samples[index * self.size : (index + 1) * self.size]
        scalars = {
            name: float(np.broadcast_to(getattr(self, name), len(self))[index])
            for name in BATCH_SCALARS
        }
        return Batches(samples, self.size, self.first_step + index, **scalars, owned=None)
