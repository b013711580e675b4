"""The memory that planned calls point into. It is allocated while planning and never moves."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import RowMajor, address_of, aligned_zeros, row_stride
from brisknet.backends.cpu.parameters import PackedArray, ParameterLayout
from brisknet.kernels.cpus import Cpu
from brisknet.model.step import parameter_of

_TALLY_DOUBLES = 32
_ONE = np.ones(1, np.float32)


class Memory:
    """What lasts from step to step."""

    ones = RowMajor(address_of(_ONE), 0)
    """The input of a bias."""

    def __init__(self, cpu: Cpu, layouts: Mapping[str, ParameterLayout], threads: int) -> None:
        self.cpu, self.layouts = cpu, layouts
        self.tallies = aligned_zeros(threads * _TALLY_DOUBLES, np.float64)
        self._tallies_address = address_of(self.tallies)
        self._states: dict[str, PackedArray] = {}
        self.array_words: dict[str, NDArray[np.int64]] = {}

    def state(self, name: str) -> PackedArray:
        """A parameter, gradient or moment."""
        if name not in self._states:
            self._states[name] = PackedArray(self.layouts[parameter_of(name, self.layouts)])
        return self._states[name]

    def tally(self, share: int) -> int:
        return self._tallies_address + share * _TALLY_DOUBLES * 8

    def array_word(self, name: str) -> int:
        """Where kernels find the address of one of the data set's arrays."""
        return address_of(self.array_words.setdefault(name, np.zeros(1, np.int64)))


class Workspace:
    """One step's buffers, for up to `rows` cases at a time."""

    def __init__(self, widths: Mapping[str, int], rows: int) -> None:
        self.widths, self.rows = widths, rows
        self._buffers: dict[str, RowMajor] = {}
        self._scratch: dict[int, tuple[int, int]] = {}
        self._owned: list[NDArray[np.float32]] = []

    def buffer(self, name: str) -> RowMajor:
        if name not in self._buffers:
            stride = row_stride(self.widths[name])
            self._buffers[name] = RowMajor(self._allocate(self.rows * stride), stride)
        return self._buffers[name]

    def scratch(self, share: int, floats: int) -> int:
        """Room for packed panels. A share reuses it from call to call, which keeps it in cache."""
        size, address = self._scratch.get(share, (0, 0))
        if size < floats:
            size, address = self._scratch[share] = floats, self._allocate(floats)
        return address

    def _allocate(self, floats: int) -> int:
        self._owned.append(aligned_zeros(floats))
        return address_of(self._owned[-1])
