"""The interface of every back end, and the checks on the arrays that its kernels are given.

The checks are the last line of defence: past them, a wrong array would be a wild pointer.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features, RawRows
from brisknet.data.sparse import SparseRows
from brisknet.model import step as steps
from brisknet.model.network import Arrays, Structure
from brisknet.model.propagation import prediction_step
from brisknet.model.step import Batches, Step

DataArrays: TypeAlias = Mapping[str, Any]
"""The data set's NumPy arrays, by name. The features may instead be `SparseRows` or `RawRows`."""


class Backend(ABC):
    """Runs steps on one network, whose parameters, gradients and moments it holds in any layout."""

    updates_made: ClassVar[int] = 0
    """The connection updates of all back ends in this process, from which a live MCUPS is read."""
    work_between_pauses: ClassVar[float] = 3e9
    """Multiply-adds times rows: about a tenth of a second, after which Python can see Ctrl-C."""

    def __init__(self, topology: Structure) -> None:
        self.topology, self.multiply_adds = topology, topology.multiply_adds()
        self._shapes = topology.shapes()

    @abstractmethod
    def read(self, name: str) -> NDArray[np.float32]:
        """Copy out a parameter, gradient or moment in the canonical layout; zeros if unwritten."""

    @abstractmethod
    def write(self, name: str, values: NDArray[np.float32]) -> None: ...

    @abstractmethod
    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        """Take the step with each batch in turn, and return the accumulated loss."""

    def prepared(self, step: Step, arrays: DataArrays, batches: Batches) -> Callable[[], float]:
        """Plan a `run` once, and return a function that repeats it."""
        return partial(self.run, step, arrays, batches)

    def take_threads(self, threads: int) -> None:  # noqa: B027
        """Go on with so many threads, if that changes no result."""

    def forget_arrays(self, arrays: DataArrays) -> None:  # noqa: B027
        """Drop any copies of some arrays that will not be run on again."""

    def forget_data(self) -> None:  # noqa: B027
        """Drop any copies that it kept of the arrays that it was run on."""

    def predict(self, features: Features, outputs: NDArray[np.float32]) -> bool:
        """Fill `outputs`, and return False if a feature was not finite, which spoils them."""
        batches = Batches(np.arange(len(features), dtype=np.int64), len(features))
        step = self._sparse_prediction if isinstance(features, SparseRows) else self._prediction
        return self.run(step, {FEATURES: features, OUTPUTS: outputs}, batches) == 0

    def parameters(self) -> Arrays:
        return {name: self.read(name) for name in self._shapes}

    def load(self, arrays: Arrays) -> None:
        for name, values in arrays.items():
            self.write(name, values)

    def own_rows(self, features: Features) -> range | None:
        """Return the rows that this process reads, if other processes read the rest."""
        return None

    def share_of(self, name: str, whole: NDArray[np.float32]) -> NDArray[np.float32]:
        """Cut from a whole array the shard that `write` takes and `read` gives.

        That is all of it, unless other processes hold the rest.
        """
        return whole

    def whole_of(self, name: str, share: NDArray[np.float32]) -> NDArray[np.float32]:
        """Put an array together from the processes' shards."""
        return share

    def load_whole(self, arrays: Arrays) -> None:
        for name, values in arrays.items():
            self.write(name, self.share_of(name, values))

    def last_parameters(self) -> Arrays:
        """Return the whole parameters at the end of training.

        A back end that held a shard gives up its memory for them, and is then of no more use.
        """
        return self.parameters()

    @cached_property
    def _prediction(self) -> Step:
        return prediction_step(self.topology)

    @cached_property
    def _sparse_prediction(self) -> Step:
        return prediction_step(self.topology, sparse=True)


class ArrayRequirements:
    """What a step's kernels take for granted of the arrays that they are given."""

    def __init__(self, step: Step) -> None:
        self._widths, self._most_samples = step.widths, min(step.kept.values(), default=math.inf)
        self.arrays = {
            each.array: each
            for each in step.operations
            if isinstance(
                each, steps.Gather | steps.GatherImages | steps.GatherOneHot | steps.WriteOutputs
            )
        } | {each.input: each for each in step.operations if isinstance(each, steps.SparseForward)}

    def check(self, arrays: DataArrays, batches: Batches) -> None:
        """Raise `ValueError` unless the kernels can safely read these batches from the arrays."""
        samples, widths = batches.own_samples, self._widths
        require(samples, np.int64, (len(samples),))
        if len(samples) > self._most_samples:
            raise ValueError(f"the step keeps {self._most_samples} rows, not {len(samples)}")
        unsigned = samples.view(np.uint64)  # a negative number reads as a huge one
        rows_read = int(unsigned.max()) + 1 if len(samples) else 0
        for name, operation in self.arrays.items():
            array, rows = arrays[name], max(rows_read, len(arrays[name]))
            match operation:
                case steps.Gather():
                    require(array, np.float32, (rows, widths[operation.output]))
                case steps.GatherImages():
                    require(array, pixel_type(array), (rows, operation.stage.source.size))
                case steps.SparseForward():
                    if not isinstance(array, SparseRows) or array.shape != (rows, widths[name]):
                        raise ValueError(f"kernels need compressed rows of {rows, widths[name]}")
                case steps.GatherOneHot():
                    require(array, np.int32, (rows,))
                case steps.WriteOutputs():
                    require(array, np.float32, (len(samples), widths[operation.logits]))


def pixel_type(images: NDArray[np.generic] | RawRows) -> type:
    """Return the type that the kernels will read these images as."""
    assert not isinstance(images, RawRows)
    return np.uint8 if images.dtype == np.uint8 else np.float32


def require(array: NDArray[np.generic] | RawRows, dtype: type, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` unless the array is C-ordered, aligned, and of this type and shape."""
    if isinstance(array, RawRows):
        if not (array.is_readable and array.shape == shape and dtype is np.float32):
            raise ValueError(f"kernels cannot read these raw rows as {shape}")
        return
    flags = array.flags
    if not (array.dtype == dtype and array.shape == shape and flags.c_contiguous and flags.aligned):
        raise ValueError(
            f"kernels need a C-ordered {dtype.__name__} array of {shape}, "
            f"not {array.dtype} of {array.shape}"
        )
