"""The native loop that replays a program over many batches, on one thread or a team.

A *program* is a list of phases. A phase has a *share* for each thread, and a share is a list of
kernel calls. No phase starts before every share of the one before is done.

Thread n normally runs share n, which keeps its data in its own cache. But any thread takes over a
share that nobody has started, so a helper that is asleep, descheduled or lost in a fork only costs
its own part of the speed. Who runs a share never changes the result.

Layouts, in 8-byte words:

    job       batch records, their count, shares, progress words
    program   phases, then for each phase and share the offset of its calls
    calls     (kernel, count, that many arguments) ..., then 0
    progress  for each share, on a cache line of its own: 2 * phases done, plus 1 while one runs
    board     the open job, the number of jobs posted, the number of helpers inside the job
"""

from collections.abc import Iterator
from contextlib import contextmanager

from brisknet.kernels.builder import BATCH_RECORD, Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.values import ADDRESS, BITS, BOOL, INDEX, Index, Pointer, Value

PROGRESS_WORDS = 16  # two cache lines, since processors fetch them in pairs
BOARD_WORDS = 3
_JOB, _POSTED, _INSIDE = range(BOARD_WORDS)
_FREE, _CLOSING = 0, 1

_WAITS_BEFORE_TAKING_OVER = 200
_WAITS_BEFORE_YIELDING = 1000
_WAITS_BEFORE_SLEEPING = 2000


@kernel
def lead(code: Builder) -> None:
    """Post the job on the board, work on it, and return once no helper can touch it again."""
    board, job = code.pointer("board", INDEX), code.pointer("job", INDEX)
    for share in code.range(0, job[2]):
        _progress(job, share)[0] = 0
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


def _work(code: Builder, job: Pointer, thread: Index) -> None:
    records, shares = Pointer(job.to(ADDRESS)[0], ADDRESS), job[2]
    turn = code.variable(0, INDEX)
    with _subnormals_flushed(code):
        for number in code.range(0, job[1]):
            batch = records + number * (BATCH_RECORD.itemsize // 8)
            program = Pointer(batch[0], INDEX)
            for phase in code.range(0, program[0]):
                for share in _claimed_shares(code, job, thread, turn.value):
                    _make_calls(code, program + program[1 + phase * shares + share], batch)
                turn.value += 2


def _claimed_shares(code: Builder, job: Pointer, thread: Index, turn: Value) -> Iterator[Value]:
    """A loop over the shares of one phase that fall to this thread. It ends when all are done."""
    shares, pending, waits = job[2], code.variable(1, BOOL), code.variable(0, INDEX)
    with code.repeat_while(lambda: pending.value):
        pending.value = 0
        for offset in code.range(0, shares):
            share = (offset + thread >= shares).choose(offset + thread - shares, offset + thread)
            progress = _progress(job, share)
            may_take = offset.equals(0) | (waits.value >= _WAITS_BEFORE_TAKING_OVER)
            is_free = progress.load_atomic().equals(turn)
            with code.when(may_take & is_free), code.when(progress.exchange_if(turn, turn + 1)):
                yield share
                progress.store_atomic(turn + 2, "release")
            pending.value |= progress.load_atomic() < turn + 2
        with code.when(pending.value):
            waits.value = _wait(code, waits.value)


def _make_calls(code: Builder, calls: Pointer, batch: Pointer) -> None:
    offset = code.variable(0, INDEX)
    with code.repeat_while(lambda: calls[offset.value].differs(0)):
        call = calls + offset.value
        code.call(None, call.to(ADDRESS)[0].text, (call + 2).address, batch.address)
        offset.value += call[1] + 2


def _progress(job: Pointer, share: Value) -> Pointer:
    return Pointer(job.to(ADDRESS)[3], INDEX) + share * PROGRESS_WORDS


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
    """Solver moments decay into subnormals, which some processors take 100 times longer over."""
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
