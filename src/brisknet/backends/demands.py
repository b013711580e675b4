"""The last line of defence: past it, a wrong array would be a wild pointer."""

import math

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import DataArrays
from brisknet.data.raw_rows import RawRows
from brisknet.data.sparse import SparseRows
from brisknet.model import step as steps
from brisknet.model.batches import Batches
from brisknet.model.step import Step


class Demands:
    """What a step's kernels take for granted of the arrays that they are given."""

    def __init__(self, step: Step) -> None:
        self._widths, self._most_samples = step.widths, min(step.kept.values(), default=math.inf)
        self.arrays = {
            each.array: each
            for each in step.operations
            if isinstance(each, steps.Gather | steps.GatherImages | steps.OneHot | steps.Emit)
        } | {each.input: each for each in step.operations if isinstance(each, steps.SparseForward)}

    def check(self, arrays: DataArrays, batches: Batches) -> None:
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
                case steps.OneHot():
                    require(array, np.int32, (rows,))
                case steps.Emit():
                    require(array, np.float32, (len(samples), widths[operation.sums]))


def pixel_type(images: NDArray[np.generic] | RawRows) -> type:
    assert not isinstance(images, RawRows)
    return np.uint8 if images.dtype == np.uint8 else np.float32


def require(array: NDArray[np.generic] | RawRows, dtype: type, shape: tuple[int, ...]) -> None:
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
