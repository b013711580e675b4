"""The native loop that replays a program over many batches, on one thread or a team.

A *program* is a list of phases. A phase has a *partition* for each thread, which is a list of
kernel calls. No phase starts before every partition of the one before is done.

Thread n normally runs partition n, which keeps its data in its own cache. But any thread takes over
a partition that nobody has started, so a helper that is asleep, descheduled or lost in a fork only
costs its own part of the speed. Who runs a partition never changes the result.

Layouts, in 8-byte words:

    job       batch records, their count, partitions, progress words
    program   phases, then for each phase and partition the offset of its calls
    calls     (kernel, count, that many arguments) ..., then 0
    progress  for each partition, the phases that were claimed and those that are done
    board     the open job, the number of jobs posted, the number of helpers inside the job

`relocate` points a planned program at other arrays, which is far quicker than planning it again.
The arrays come as Python objects, and it compares them with those that the plan was made for: in
Python, reading their shapes and addresses would take longer than a small product does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from brisknet.kernels.builder import BATCH_RECORD, Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.values import ADDRESS, BITS, BOOL, INDEX, Index, Pointer, Value

PROGRESS_WORDS = 32
_CLAIMED, _DONE = 0, 16
"""Two cache lines apart, since processors fetch them in pairs. Waiting threads read only the
second, so a thread claims its own partition without a line having to come back to it."""
BOARD_WORDS = 3
_JOB, _POSTED, _INSIDE = range(BOARD_WORDS)
_FREE, _CLOSING = 0, 1

_WAITS_BEFORE_TAKING_OVER = 200
_WAITS_BEFORE_YIELDING = 1000
_WAITS_BEFORE_SLEEPING = 2000

_ARRAYS = 3
"""A relocated program has two inputs and an output, in the first slots."""

# Words of an array object, after Python's header, as NumPy's C interface has them.
_HEADER = object.__basicsize__ // 8
_TYPE = _HEADER - 1
_DATA, _RANK, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 7)
_ALIGNED, _WRITEABLE = 0x100, 0x400
_FLOAT32 = np.dtype(np.float32)


@kernel
def lead(code: Builder) -> None:
    """Post the job on the board, work on it, and return once no helper can touch it again."""
    board, job = code.pointer("board", INDEX), code.pointer("job", INDEX)
    for partition in code.range(0, job[2]):
        _progress(job, partition)[_CLAIMED] = _progress(job, partition)[_DONE] = 0
    posted = code.variable(0, BOOL)
    with code.when(job[2] > 1):
        posted.value = (board + _JOB).to(ADDRESS).exchange_if(_address(code, _FREE), job.address)
        (board + _POSTED).add_atomic(1)
    _work(code, job, 0)
    with code.when(posted.value):
        (board + _JOB).store_atomic(_CLOSING)
        waits = code.variable(0, INDEX)
        with code.repeat_while(lambda: (board + _INSIDE).load_atomic() > 0):
            waits.value = _wait(code, waits.value)
        (board + _JOB).store_atomic(_FREE)


@kernel
def assist(code: Builder) -> None:
    """Join each job that is posted, and return when none has come for a while."""
    board, thread = code.pointer("board", INDEX), code.integer("thread")
    seen, waits = code.variable(-1, INDEX), code.variable(0, INDEX)
    with code.repeat_while(lambda: waits.value < _WAITS_BEFORE_SLEEPING):
        waits.value = _wait(code, waits.value)
        posted = (board + _POSTED).load_atomic()
        with code.when(posted.differs(seen.value)):
            seen.value = posted
            (board + _INSIDE).add_atomic(1)
            job = Pointer((board + _JOB).to(ADDRESS).load_atomic(), INDEX)
            with code.when(job.address > _address(code, _CLOSING)), code.when(thread < job[2]):
                _work(code, job, thread)
                waits.value = 0
            (board + _INSIDE).add_atomic(-1)


class MatrixSignature(NamedTuple):
    """The shape and strides that a float32 matrix must have to take another's place."""

    rows: int
    columns: int
    row_stride: int
    column_stride: int
    lowest: int
    """With `highest`, the bounds of its bytes, counted from its first element."""
    highest: int

    @classmethod
    def of(cls, matrix: NDArray[Any]) -> "MatrixSignature":
        bounds = (each - matrix.ctypes.data for each in byte_bounds(matrix))
        return cls(*matrix.shape, *matrix.strides, *bounds)


def identities() -> dict[str, int]:
    """Return the arguments of `relocate` that differ from process to process."""
    return {"ndarray": id(np.ndarray), "float32": id(_FLOAT32)}


@kernel
def relocate(code: Builder) -> None:
    """Set program[word] = slots[slot] + offset, for each (word, slot, offset) in `table`.

    If the arrays do not fit their signatures, the program is left with no phases.
    """
    table, slots, program = (code.pointer(name, INDEX) for name in ("table", "slots", "program"))
    program[0] = _open_arrays(code, slots).choose(code.constant(INDEX, 1), 0)
    for entry in code.range(0, code.integer("entries") * 3, 3):
        program[table[entry]] = slots[table[entry + 1]] + table[entry + 2]


def _work(code: Builder, job: Pointer, thread: Index) -> None:
    """Take part in every phase of every batch of a job."""
    records, partitions = Pointer(job.to(ADDRESS)[0], ADDRESS), job[2]
    turn = code.variable(0, INDEX)
    with _subnormals_flushed(code):
        for number in code.range(0, job[1]):
            batch = records + number * (BATCH_RECORD.itemsize // 8)
            program = Pointer(batch[0], INDEX)
            for phase in code.range(0, program[0]):
                for partition in _claimed_partitions(code, job, thread, turn.value):
                    _make_calls(code, program + program[1 + phase * partitions + partition], batch)
                turn.value += 1


def _claimed_partitions(code: Builder, job: Pointer, thread: Index, turn: Value) -> Iterator[Value]:
    """Loop over the partitions of one phase that fall to this thread, until all are done."""
    partitions, pending, waits = job[2], code.variable(1, BOOL), code.variable(0, INDEX)
    with code.repeat_while(lambda: pending.value):
        pending.value = 0
        for offset in code.range(0, partitions):
            partition = (offset + thread >= partitions).choose(
                offset + thread - partitions, offset + thread
            )
            claimed, done = (_progress(job, partition) + word for word in (_CLAIMED, _DONE))
            with (
                code.when(offset.equals(0) | (waits.value >= _WAITS_BEFORE_TAKING_OVER)),
                code.when(claimed.load_atomic().equals(turn)),
                code.when(claimed.exchange_if(turn, turn + 1)),
            ):
                yield partition
                done.store_atomic(turn + 1, "release")
            pending.value |= done.load_atomic() <= turn
        with code.when(pending.value):
            waits.value = _wait(code, waits.value)


def _make_calls(code: Builder, calls: Pointer, batch: Pointer) -> None:
    offset = code.variable(0, INDEX)
    with code.repeat_while(lambda: calls[offset.value].differs(0)):
        call = calls + offset.value
        code.call(None, call.to(ADDRESS)[0].text, (call + 2).address, batch.address)
        offset.value += call[1] + 2


def _progress(job: Pointer, partition: Value) -> Pointer:
    return Pointer(job.to(ADDRESS)[3], INDEX) + partition * PROGRESS_WORDS


def _address(code: Builder, number: int) -> Value:
    return Value(code, ADDRESS, f"inttoptr (i64 {number} to ptr)")


def _wait(code: Builder, waits: Value) -> Value:
    """Spin at first; later give the core away, since the awaited thread may need it."""
    if code.cpu.is_x86:
        code.call(None, "@llvm.x86.sse2.pause")
    else:
        code.call(None, "@llvm.aarch64.isb", code.constant(BITS, 15))
    with code.when(waits >= _WAITS_BEFORE_YIELDING):
        code.call(None, code.pointer("yield").address.text)
    return waits + 1


@contextmanager
def _subnormals_flushed(code: Builder) -> Iterator[None]:
    """Flush subnormal numbers to zero within the block.

    Solver moments decay into them, and some processors take 100 times longer over them.
    """
    if code.cpu.is_x86:
        saved, flushing = code.variable(0, BITS), code.variable(0, BITS)
        code.call(None, "@llvm.x86.sse.stmxcsr", saved.slot.address)
        flushing.value = saved.value | 0x8040
        code.call(None, "@llvm.x86.sse.ldmxcsr", flushing.slot.address)
        yield
        code.call(None, "@llvm.x86.sse.ldmxcsr", saved.slot.address)
    else:
        mode = code.call(INDEX, "@llvm.aarch64.get.fpcr")
        code.call(None, "@llvm.aarch64.set.fpcr", mode | 1 << 24)
        yield
        code.call(None, "@llvm.aarch64.set.fpcr", mode)


def _open_arrays(code: Builder, slots: Pointer) -> Value:
    """Replace each object by the address of its data. True if all fit and the output is apart."""
    fitting, bounds = code.variable(0, INDEX), []
    for slot in range(_ARRAYS):
        array = Pointer(slots.to(ADDRESS)[slot], INDEX)
        signature = code.pointer("signatures", INDEX) + slot * len(MatrixSignature._fields)
        flags = _ALIGNED | _WRITEABLE if slot == _ARRAYS - 1 else _ALIGNED
        with (
            code.when(array[_TYPE].equals(code.integer("ndarray"))),
            code.when((array + _RANK).to(BITS)[0].equals(2)),
            code.when(_fits(code, array, signature, flags)),
        ):
            slots[slot] = array[_DATA]
            fitting.value += 1
        bounds.append((slots[slot] + signature[4], slots[slot] + signature[5]))
    fits: Value = fitting.value.equals(_ARRAYS)
    *inputs, (start, stop) = bounds
    for lowest, highest in inputs:
        fits &= (highest <= start) | (stop <= lowest)
    return fits


def _fits(code: Builder, array: Pointer, signature: Pointer, flags: int) -> Value:
    fits: Value = array[_DTYPE].equals(code.integer("float32"))
    fits &= ((array + _FLAGS).to(BITS)[0] & flags).equals(flags)
    shape, strides = (Pointer(array.to(ADDRESS)[word], INDEX) for word in (_SHAPE, _STRIDES))
    for place, size in enumerate([shape[0], shape[1], strides[0], strides[1]]):
        fits &= size.equals(signature[place])
    return fits
