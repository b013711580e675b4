"""A step as data: the operations done with each batch, over named buffers, knowing no back end.

There are three kinds of name. An *array* of the data set has a row for every sample. A *buffer*
has a row, or a row for each step or pixel, for every sample of the batch. A *parameter*, its
gradient and its solver's moments last from step to step.

A field `grad` names the buffer with the gradient of the loss at an operation's result. A back
end runs a `Step` on `Batches`, and returns the sum of the losses, its *loss accumulator*.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.expressions import IDENTITY, Expression, Tensor
from brisknet.model.embedding import Part, parameter
from brisknet.model.formulas import UNCHANGED_GRAD, Loss
from brisknet.model.randomness import Augmentation, DropoutSpec
from brisknet.model.stages import Convolution, InputNormalisation, Pooling
from brisknet.model.views import Shape, View

Exchange: TypeAlias = Callable[..., None]
"""Changes in place the flat arrays that it is given, whose layout is the back end's own."""
Slices: TypeAlias = Literal["first", "each", "last"]

BATCH_SCALARS = ("scale", "loss_weight", "rate", "solver_rate", "epsilon_scale")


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
class Apply:
    """Compute outputs = formula(math, *inputs), element by element.

    Equal formulas share a kernel. An input may be a bias, which is repeated down the rows, or a
    buffer of one column, which is repeated along them.
    """

    formula: Callable[..., tuple[Tensor, ...]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Result(NamedTuple):
    """One formula of a `Loop`, and where its values go."""

    formula: Expression
    view: View
    """It has the loop's shape, or 1 for the last axis if the formula has one value for a row."""
    combines: Literal["sum", "max"] | None = None
    """Values that meet in one place, where the view's strides are zero, are combined. So are the
    samples, if the buffer is unbatched. A sum into a gradient joins those of other operations."""


@dataclass(frozen=True)
class Loop:
    """Compute some formulas in one pass over a shape, for each sample or else once.

    They may reduce along the last axis. Their variables are the `inputs`: views of that shape, or
    dropout's mask as 1 and 0. A loop that stores into a parameter has no other results.
    """

    shape: Shape
    batched: bool
    inputs: tuple[View | DropoutSpec, ...]
    results: tuple[Result, ...]


@dataclass(frozen=True)
class Total:
    """Add up the parts of a sum over the batch, which threads and processes made."""

    input: str
    output: str


@dataclass(frozen=True)
class MatrixProducts:
    """Compute output = left @ right for stacks of matrices, whose leading axes are alike.

    The last axis of `right` and `output` is contiguous. Products that meet in one place of the
    output, because its stride is zero or it is unbatched, are added up.
    """

    left: View
    right: View
    output: View


@dataclass(frozen=True)
class Scan:
    """Repeat some operations for each step of time, which is the first axis of their tensors.

    A buffer that a product names stands for its rows at that step. A loop's views are one step
    long, and move on by their first stride.
    """

    steps: int
    backwards: bool
    start: tuple[Loop, ...]
    """What the first step begins with."""
    carry: tuple[Loop, ...]
    """What each later step begins with."""
    body: tuple["Operation", ...]

    def unrolled(self) -> Iterator[tuple[int, "Operation"]]:
        """Yield every step of time with each of its operations, in the order that they run."""
        for count, time in enumerate(range(self.steps)[:: -1 if self.backwards else 1]):
            yield from (
                (time, each) for each in (*(self.carry if count else self.start), *self.body)
            )


@dataclass(frozen=True)
class Forward:
    """Compute output = dropout(activation(input @ weights + bias)).

    The input may have more columns than the weights have rows.
    """

    input: str
    weights: str
    bias: str | None
    output: str
    activation: Expression = IDENTITY
    dropout: DropoutSpec | None = None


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
    """Copy the batch's images, of bytes or floats, and normalise them as the stage says."""

    stage: InputNormalisation
    array: str
    augmentation: Augmentation
    output: str


@dataclass(frozen=True)
class Convolve:
    """Compute output = the layer's activation(convolution of the input + bias)."""

    layer: Convolution
    input: str
    weights: str
    bias: str | None
    output: str


@dataclass(frozen=True)
class ConvolveBackward:
    """Take a gradient back through a convolution: to its weights if it `learns`, and to `output`.

    The latter is then `derivative(input, that gradient)`.
    """

    layer: Convolution
    input: str
    weights: str
    grad: str
    learns: bool
    output: str | None
    derivative: Expression = UNCHANGED_GRAD


@dataclass(frozen=True)
class Pool:
    """Take the maximum or the mean of each window."""

    layer: Pooling
    input: str
    output: str


@dataclass(frozen=True)
class PoolBackward:
    """Compute output = derivative(input, the gradient taken back through a pooling)."""

    layer: Pooling
    input: str
    pooled: str
    grad: str
    output: str
    derivative: Expression = UNCHANGED_GRAD


@dataclass(frozen=True)
class ComputeLoss:
    """Accumulate the batch's loss, and leave its gradient at the logits in `grad`."""

    logits: str
    targets: str
    sample_weights: str | None
    grad: str
    formula: Loss
    loss_factor: float = 1.0
    """Scales the loss that is reported, and not its gradient."""
    smoothing: tuple[float, float] = (1.0, 0.0)
    """Label smoothing: the targets are multiplied by the first number, and raised by the second."""


@dataclass(frozen=True)
class Backward:
    """Compute output = dropout(derivative(values, grad @ weights.T)).

    With dropout, the formula may read the scalar "keep".
    """

    grad: str
    weights: str
    values: str
    output: str
    derivative: Expression = UNCHANGED_GRAD
    dropout: DropoutSpec | None = None
    adds: bool = False
    """The product is added to what the output holds, before it goes through them."""


@dataclass(frozen=True)
class Gradient:
    """Compute a parameter's gradient, `input.T @ grad`. A bias has no input."""

    input: str | None
    grad: str
    parameter: str
    is_partial: bool = False
    """Other operations may add to the gradient, or read the parameter, after this one."""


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
class ClipGradients:
    """Scale these parameters' gradients down together, if their joint norm is above the limit."""

    parameters: tuple[str, ...]
    limit: float


@dataclass(frozen=True)
class WriteOutputs:
    """Write activation(logits) to an array, in the order that the samples are presented."""

    logits: str
    array: str
    activation: Expression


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


Operation: TypeAlias = (
    Gather
    | GatherOneHot
    | GatherImages
    | Apply
    | Loop
    | Total
    | MatrixProducts
    | Scan
    | Forward
    | Activate
    | Backward
    | Gradient
    | Convolve
    | ConvolveBackward
    | Pool
    | PoolBackward
    | Embed
    | EmbeddingGradient
    | ComputeLoss
    | ClipGradients
    | Update
    | WriteOutputs
    | Collective
)


class Columns(NamedTuple):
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
    positions: Mapping[str, int] = field(default_factory=dict)
    """The rows that a buffer has for each sample, if not one."""
    unbatched: frozenset[str] = frozenset()
    """Buffers that have their rows once, and not for each sample."""
    reuses: Mapping[str, str] = field(default_factory=dict)
    """Buffers that may take the memory of an earlier one, which is of no more use by then."""
    columns: Mapping[str, Columns] = field(default_factory=dict)
    """Buffers that are some columns of another."""
    all_reduce: Exchange | None = None
    """Completes each `Total`, if other processes have some of the batch."""
    is_mixed: bool = False
    """A back end may round the matrices of `Forward`, `Backward` and `Gradient` to 16 bits."""

    @cached_property
    def differentiated(self) -> list[str]:
        """The parameters whose gradients it computes."""
        names = (name for each in self.operations for name in gradients_made_by(each, self))
        return list(dict.fromkeys(names))

    @cached_property
    def penalises(self) -> bool:
        """Whether any update has an L2 penalty."""
        return any(it.constants["alpha"] for it in self.operations if isinstance(it, Update))

    @property
    def learns(self) -> bool:
        return bool(self.differentiated) or any(isinstance(it, Update) for it in self.operations)


def gradients_made_by(operation: Operation, step: Step) -> list[str]:
    """Name the parameters whose gradients an operation computes, or adds to."""
    match operation:
        case Gradient():
            return [operation.parameter]
        case ConvolveBackward(learns=True):
            return [operation.weights]
        case EmbeddingGradient(part):
            return [parameter(part, role) for role in part.learnt()]
        case Loop():
            sums = (each.view.buffer for each in operation.results if each.combines)
            return [name.rpartition(".")[0] for name in sums if name not in step.widths]
    return []


def names_in(operation: Operation) -> list[str]:
    """List every name in an operation, of which some are its buffers."""
    if isinstance(operation, Scan):
        inner = (*operation.start, *operation.carry, *operation.body)
        return [name for each in inner for name in names_in(each)]
    given: Iterable[object] = vars(operation).values()
    if isinstance(operation, Loop):
        given = (*operation.inputs, *(each.view for each in operation.results))
    elif isinstance(operation, Apply):
        given = (*operation.inputs, *operation.outputs)
    elif isinstance(operation, (ClipGradients, Collective)):
        given = operation.names if isinstance(operation, Collective) else operation.parameters
    return [it if isinstance(it, str) else it.buffer for it in given if isinstance(it, (str, View))]


def gradient_of(name: str) -> str:
    """Name the gradient of the loss at a parameter or a buffer."""
    return f"{name}.gradient"


def moment_of(name: str, moment: str) -> str:
    """Name one of the solver's moments for a parameter."""
    return f"{name}.{moment}"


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
    epsilon_scale: Tensor = 1.0
    """Multiplies Adam's epsilon."""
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
