"""The builder of one CPU kernel: its arguments, variables and control flow.

Every kernel has the signature `void (arguments*, batch*)`. Both point at 8-byte words: the first
at values bound when a step is planned, the second at the record of the current batch.

A kernel takes a matrix as an address and strides, under names derived from the matrix's own. The
functions at the end read those arguments.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from brisknet.kernels.cpus import Cpu
from brisknet.kernels.values import (
    ADDRESS,
    BITS,
    BOOL,
    DOUBLE,
    FLOAT,
    INDEX,
    Index,
    IrListing,
    Operand,
    Pointer,
    Type,
    Value,
)
from brisknet.model.step import BATCH_SCALARS

BATCH_RECORD = np.dtype(
    [
        ("program", np.int64),  # the address of the calls to make
        ("samples", np.int64),  # the address of the batch's sample numbers
        ("next_samples", np.int64),  # the same for the record after this one
        ("next_rows", np.int64),  # how many of those it is safe to read
        ("position", np.int64),  # how many samples came before it
        ("step", np.int64),
        ("size", np.float64),  # the samples of the whole batch, in all slices and processes
        *((name, np.float64) for name in BATCH_SCALARS),
    ]
)


class LocalVariable:
    """A value that changes as the kernel runs. LLVM keeps it in a register."""

    def __init__(self, slot: Pointer) -> None:
        self.slot = slot

    @property
    def value(self) -> Value:
        return self.slot[0]

    @value.setter
    def value(self, new: Operand) -> None:
        self.slot[0] = new


class Builder(IrListing):
    """Collects the LLVM IR of one kernel. Asking for an argument by name declares it."""

    def __init__(self, cpu: Cpu) -> None:
        super().__init__()
        self.cpu = cpu
        self.lanes = cpu.family.lanes
        self.vector = FLOAT.times(self.lanes)
        self.arguments: dict[str, Value] = {}
        """In the order of their words, which is the order of first use."""
        self._entry: list[str] = []

    def integer(self, name: str) -> Value:
        return self._argument(name, INDEX)

    def real(self, name: str) -> Value:
        return self._argument(name, DOUBLE)

    def pointer(self, name: str, kind: Type | None = None) -> Pointer:
        """Return an argument that points at vectors of floats, or at `kind`."""
        return Pointer(self._argument(name, ADDRESS), kind or self.vector)

    def batch(self, field: str, kind: Type = DOUBLE) -> Value:
        """Return a field of the current batch's record."""
        assert BATCH_RECORD.names
        return self._word("%batch", BATCH_RECORD.names.index(field), kind)

    def batch_samples(self) -> Pointer:
        """Point at the sample numbers of this call's rows, which may start inside the batch."""
        return Pointer(self.batch("samples", ADDRESS), INDEX) + self.integer("first_row")

    def variable(self, initial: Operand, kind: Type) -> LocalVariable:
        with self._at_entry():
            variable = LocalVariable(Pointer(self.compute(ADDRESS, f"alloca {kind}"), kind))
        variable.value = initial
        return variable

    def lane_numbers(self, first: Index = 0, lanes: int | None = None) -> Value:
        """Return the vector first, first + 1, and so on."""
        kind = BITS.times(lanes or self.lanes)
        numbers = ", ".join(f"i32 {lane}" for lane in range(kind.lanes))
        return Value(self, kind, f"<{numbers}>") + self.lift(first, INDEX).convert(BITS)

    def first_lanes(self, count: Value, lanes: int | None = None) -> Value:
        """Mask the lanes below `count`, which may be negative or more than there are."""
        return self.lane_numbers(lanes=lanes) < count.at_least(0).at_most(self.lanes).convert(BITS)

    def settle(self, values: Iterable[Value]) -> None:
        """Force these values to be computed here.

        Otherwise LLVM starts an unrolled loop's later loads early, runs out of registers, and
        spills.
        """
        self.declarations["declare void @llvm.fake.use(...)"] = None
        self.lines += [f"call void (...) @llvm.fake.use({value})" for value in values]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Emit the body of the `with` as an `if` in the kernel."""
        body, after = self.fresh_name(), self.fresh_name()
        self.lines.append(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.lines.append(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        head = self.fresh_name()
        self.lines.append(f"br label %{head}\n{head}:")
        with self.when(condition()):
            yield
            self.lines.append(f"br label %{head}\n{self.fresh_name()}:")

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """Emit a loop in the kernel. The body of the Python `for` runs once, to emit it."""
        counter = self.variable(start, INDEX)
        with self.repeat_while(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step

    def take_lowest_bit(self, mask: LocalVariable) -> Value:
        """Clear the lowest bit of a mask that is not zero, and return its place."""
        bits = mask.value
        mask.value = bits & self.compute(INDEX, f"sub {bits}, 1")  # which may wrap
        return bits.intrinsic("cttz", self.constant(BOOL, 1))

    def source(self, symbol: str) -> str:
        """Return the finished function as LLVM IR."""
        # Without the width attribute, LLVM halves 512-bit vectors on Intel's processors.
        attributes = f'nounwind "prefer-vector-width"="{32 * self.lanes}"'
        if not self.cpu.is_x86:
            attributes += f' "tune-cpu"="{self.cpu.name}"'
        head = f"define void @{symbol}(ptr %arguments, ptr %batch) {attributes} {{"
        return "\n".join([*self.declarations, head, *self._entry, *self.lines, "ret void\n}"])

    def _argument(self, name: str, kind: Type) -> Value:
        if name not in self.arguments:
            self.arguments[name] = self._word("%arguments", len(self.arguments), kind)
        return self.arguments[name]

    def _word(self, record: str, number: int, kind: Type) -> Value:
        with self._at_entry():
            return Pointer(Value(self, ADDRESS, record), kind)[number]

    @contextmanager
    def _at_entry(self) -> Iterator[None]:
        body, self.lines = self.lines, self._entry
        yield
        self.lines = body


def sweep(
    code: Builder, length: Value, vectors: int, limit: Value | None = None
) -> Iterator[tuple[int, Value, Value | None]]:
    """Loop along a row, giving a vector's place in its group, its offset, and a mask at the end.

    The mask ends at the `limit`, if that comes before the `length`.
    """
    step, limit = vectors * code.lanes, length if limit is None else limit
    whole = limit // step * step
    for first in code.range(0, whole, step):
        for number in range(vectors):
            yield number, first + number * code.lanes, None
    for at in code.range(whole, length, code.lanes):
        yield 0, at, code.first_lanes(limit - at)


def row_of(code: Builder, matrix: str, row: Index) -> Pointer:
    return code.pointer(matrix) + code.integer(f"{matrix}_row_stride") * row


def start_of(code: Builder, buffer: str) -> Pointer:
    """Point at the batch's first row, in a buffer that may be kept for all the samples."""
    return code.pointer(buffer) + code.integer(f"{buffer}_advance") * code.batch("position", INDEX)


def batch_row(code: Builder, buffer: str, row: Index) -> Pointer:
    return start_of(code, buffer) + code.integer(f"{buffer}_row_stride") * row


def panel_of(code: Builder, matrix: str, panel: Value) -> Pointer:
    """Point at the start of a panel, which is a strip of columns as wide as a tile."""
    return code.pointer(matrix) + code.integer(f"{matrix}_panel_stride") * panel


def panel_row(code: Builder, matrix: str, panel: Value, row: Index) -> Pointer:
    return panel_of(code, matrix, panel) + code.integer(f"{matrix}_row_stride") * row
