"""Lowering the parts of an embedding, and their gradients, for the GPU."""

from collections.abc import Iterator
from functools import partial

from brisknet.backends.cuda.context import CudaContext
from brisknet.backends.cuda.dense import Work, deposit
from brisknet.expressions import Tensor
from brisknet.kernels.cuda.builder import CudaTask, CudaValue
from brisknet.kernels.cuda.reductions import CudaEpilogue, Term, storing, summed
from brisknet.model.embedding import (
    Curves,
    Lookup,
    Rescaling,
    parameter,
    ramp,
    wave,
    wave_derivative,
)
from brisknet.model.step import Embed, EmbeddingGradient


def tasks_for_part(
    context: CudaContext, operation: Embed | EmbeddingGradient
) -> "_RescalingTasks | _CurvesTasks | _LookupTasks":
    match operation.part:
        case Rescaling():
            return _RescalingTasks(context, operation)
        case Curves():
            return _CurvesTasks(context, operation, operation.part)
        case Lookup():
            return _LookupTasks(context, operation)


class _PartTasks:
    """Makes one part's tasks. Its `units` are values going forwards, and gradients going back."""

    def __init__(self, context: CudaContext, operation: Embed | EmbeddingGradient) -> None:
        self._context, self._part = context, (part := operation.part)
        self.inputs = context.buffer(operation.input).columns(part.first_input, part.inputs)
        self.units = context.buffer(operation.units).columns(operation.first_unit, part.units)
        self.given = {role: context.state(parameter(part, role)) for role in part.shapes()}

    def _over_rows(self, role: str, term: Term) -> Iterator[Work]:
        name, shape = parameter(self._part, role), self.given[role].shape
        sums, epilogue = yield from deposit(self._context, name, shape)
        yield from summed(sums, self.inputs.shape[0], term, epilogue or storing(sums))


class _RescalingTasks(_PartTasks):
    def forward(self) -> CudaTask:
        code = CudaTask(self.units.shape)
        row, unit = code.indices
        code[self.units, row, unit] = (
            code[self.inputs, row, unit] * code[self.given["factor"], unit]
        )
        return code

    def gradients(self) -> Iterator[Work]:
        def term(code: CudaTask, row: CudaValue, unit: CudaValue) -> CudaValue:
            return code[self.inputs, row, unit] * code[self.units, row, unit]

        return self._over_rows("factor", term)


class _LookupTasks(_PartTasks):
    def forward(self) -> CudaTask:
        code = CudaTask(self.units.shape)
        row, unit = code.indices
        code[self.units, row, unit] = code[self.given["table"], self._entry(code, row), unit]
        return code

    def gradients(self) -> Iterator[Work]:
        def term(code: CudaTask, row: CudaValue, entry: CudaValue, unit: CudaValue) -> Tensor:
            return code.if_inside(self._entry(code, row).equals(entry), self.units, row, unit)

        return self._over_rows("table", term)

    def _entry(self, code: CudaTask, row: CudaValue) -> CudaValue:
        number = code.call("fmaxf", code[self.inputs, row, 0], 0.0)  # which makes 0 of NaN
        last = code.real(self.given["table"].shape[0] - 1)
        return code.call("unsigned", code.call("fminf", number, last))


class _CurvesTasks(_PartTasks):
    def __init__(
        self, context: CudaContext, operation: Embed | EmbeddingGradient, part: Curves
    ) -> None:
        super().__init__(context, operation)
        self._curves, self._by_term = part, (-1, part.depth, part.inputs)
        self._mix = self.given["mix"].reshaped(*self._by_term)
        self._kinds = ((self._wave, 0, part.waves), (self._ramp, part.waves, part.ramps))

    def forward(self) -> CudaTask:
        code = CudaTask((self.inputs.shape[0], *self._mix.shape[1:]))
        (row, level, column), total = code.indices, code.variable(0.0)
        for function, first, count in self._kinds:
            with code.loop(0, code.whole(count)) as term:
                coefficient = code[self._mix.rows(first, count), term, level, column]
                code.assign(total, total + coefficient * function(code, row, term, column))
        code[self.units, row, self._unit(code, level, column)] = total
        return code

    def gradients(self) -> Iterator[Work]:
        mix = parameter(self._part, "mix")
        sums, epilogue = yield from deposit(self._context, mix, self._mix.shape)
        for function, first, count in self._kinds:
            own, term = sums.rows(first, count), partial(self._at_mix, function)
            finish = _from_row(first, epilogue) if epilogue else storing(own)
            yield from summed(own, self.inputs.shape[0], term, finish)
        yield from self._over_rows("phase", self._at_turns)
        yield from self._over_rows("frequency", self._at_frequency)

    def _at_mix(
        self,
        function: Term,
        code: CudaTask,
        row: CudaValue,
        term: CudaValue,
        level: CudaValue,
        column: CudaValue,
    ) -> Tensor:
        grad = code[self.units, row, self._unit(code, level, column)]
        return grad * function(code, row, term, column)

    def _at_turns(
        self, code: CudaTask, row: CudaValue, term: CudaValue, column: CudaValue
    ) -> Tensor:
        total = code.variable(0.0)
        with code.loop(0, code.whole(self._curves.depth)) as level:
            grad = code[self.units, row, self._unit(code, level, column)]
            code.assign(total, total + grad * code[self._mix, term, level, column])
        return total * wave_derivative(code.math, self._turns(code, row, term, column))

    def _at_frequency(
        self, code: CudaTask, row: CudaValue, term: CudaValue, column: CudaValue
    ) -> Tensor:
        return self._at_turns(code, row, term, column) * code[self.inputs, row, column]

    def _turns(
        self, code: CudaTask, row: CudaValue, term: CudaValue, column: CudaValue
    ) -> CudaValue:
        frequency, phase = (code[self.given[role], term, column] for role in ("frequency", "phase"))
        return code[self.inputs, row, column] * frequency + phase

    def _wave(self, code: CudaTask, row: CudaValue, term: CudaValue, column: CudaValue) -> Tensor:
        return wave(code.math, self._turns(code, row, term, column))

    def _ramp(self, code: CudaTask, row: CudaValue, term: CudaValue, column: CudaValue) -> Tensor:
        middle, steepness = (
            code[self.given[role], term, column] for role in ("middle", "steepness")
        )
        top = code.real(self._curves.height)
        return ramp(code.math, code[self.inputs, row, column], middle, steepness, top)

    def _unit(self, code: CudaTask, level: CudaValue, column: CudaValue) -> CudaValue:
        return level * code.whole(self._curves.inputs) + column


def _from_row(first: int, epilogue: CudaEpilogue) -> CudaEpilogue:
    """Adapt an epilogue to sums that are for its rows from `first` on."""
    return lambda code, total, row, *rest: epilogue(code, total, row + code.whole(first), *rest)
