"""Images on their way in, and the stages that have no filters."""

from collections.abc import Iterator

from brisknet.backends.cuda.site import Site, is_kept, sample_key
from brisknet.kernels.cuda.arrays import Array
from brisknet.kernels.cuda.sums import Ending, storing, summed
from brisknet.kernels.cuda.task import Task
from brisknet.kernels.cuda.values import Value
from brisknet.kernels.cuda.windows import added_up, taps_inside
from brisknet.model import augmentation, dropout, normalising
from brisknet.model import step as steps
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import Tensor
from brisknet.model.stages import Normalisation, Pooling
from brisknet.model.step import gradient_of


def gather(site: Site, operation: steps.GatherImages) -> Task:
    stage, moves, output = (
        operation.stage,
        operation.augmentation,
        site.buffer(operation.stage.name),
    )
    code = Task(output.shape)
    (row, y, x, channel), (_, height, width, channels) = code.indices, code.sizes
    shift, key = code.whole(moves.shift), sample_key(code, moves.seed, row)
    flip, top, left = augmentation.moves(key, code.whole(moves.flips), shift)

    def within(padded: Value, length: Value) -> Value:
        return code.call("min", code.call("max", padded, shift) - shift, length - 1)

    across = within(code.choose(flip, width - 1 - x, x) + left, width)
    place = (within(y + top, height) * width + across) * channels + channel
    pixel = code.call(
        "float", code.datum(operation.array, site.pixels, stage.source.size, row, place)
    )
    site.flag_if_not_finite(code, pixel, operation)
    mean, scale = (code[site.state(stage.parameter(role)), channel] for role in ("mean", "scale"))
    code[output, *code.indices] = (pixel - mean) / scale
    return code


def drop(site: Site, operation: steps.Drop) -> Task:
    def rows_of(name: str) -> Array:
        return site.buffer(name).reshaped(site.rows, -1)

    code = Task(rows_of(operation.input).shape)
    value = code[rows_of(operation.input), *code.indices]
    if isinstance(operation, steps.DropBackward):
        output = code[rows_of(operation.values), *code.indices]
        value = ACTIVATIONS[operation.activation].backward(code.math, output, value)
    kept, rate = is_kept(code, operation.dropout, *code.indices), code.real(operation.dropout.rate)
    code[rows_of(operation.output), *code.indices] = dropout.forward(code.math, value, kept, rate)
    return code


def passing_back(site: Site, operation: steps.Retrace) -> Ending:
    """Stores an error of the stage's input, through the activation that made that."""
    assert operation.output
    values, output = site.buffer(operation.input), site.buffer(operation.output)
    activation = ACTIVATIONS[operation.activation]

    def store(code: Task, error: Value, *place: Value) -> None:
        code[output, *place] = activation.backward(code.math, code[values, *place], error)

    return store


class Pool:
    """It notes for the way back which tap was greatest, or how many lay inside the image."""

    def __init__(self, site: Site, stage: Pooling, source: str) -> None:
        self._site, self._stage, self._images = site, stage, site.buffer(source)
        self._notes = Array.of(f"{stage.name} notes", site.buffer(stage.name).shape)

    def advance(self, training: bool) -> Iterator[Task]:
        code, takes_max = Task(self._notes.shape), self._stage.takes == "max"
        result, note = code.variable(-float("inf") if takes_max else 0.0), code.variable(0.0)
        with taps_inside(code, self._images, self._stage.window) as (tap, value):
            if takes_max:
                code.assign(note, code.math.where(value > result, tap, note))
                code.assign(result, code.call("fmaxf", result, value))
            else:
                code.assign(note, note + 1)
                code.assign(result, result + value)
        output = self._site.buffer(self._stage.name)
        code[output, *code.indices] = result if takes_max else result / note
        if training:
            code[self._notes, *code.indices] = note
        yield code

    def retrace(self, operation: steps.Retrace) -> Iterator[Task]:
        errors = self._site.buffer(operation.error)

        def share(code: Task, tap: Value, *place: Value) -> Tensor:
            error, note = code[errors, *place], code[self._notes, *place]
            if self._stage.takes == "max":
                return code.math.where(note.equals(tap), error, 0)
            return error / note

        ending = passing_back(self._site, operation)
        yield added_up(self._stage.source, self._site.rows, self._stage.window, share, ending)


class Normaliser:
    def __init__(self, site: Site, stage: Normalisation, source: str) -> None:
        self._site, self._stage, channels = site, stage, (stage.source.channels,)
        self._values = self._pixels(source)
        self._count = self._values.shape[0]
        self._given = {role: site.state(stage.parameter(role)) for role in stage.shapes()}
        self._mean = Array.of(f"{stage.name} mean", channels)
        self._sharpness = Array.of(f"{stage.name} sharpness", channels)

    def advance(self, training: bool) -> Iterator[Task]:
        if training:
            yield from summed(self._mean, self._count, self._value, self._keep_mean)
            yield from summed(self._sharpness, self._count, self._square, self._keep_variance)
        code = Task(self._values.shape)
        _, channel = code.indices
        own = self._own(code, channel) if training else self._running(code, channel)
        learnt = (code[self._given[role], channel] for role in self._stage.learnt())
        formula = normalising.Normalise(self._stage.activation)
        (result,) = formula(code.math, self._value(code, *code.indices), *own, *learnt)
        code[self._pixels(self._stage.name), *code.indices] = result
        yield code

    def retrace(self, operation: steps.Retrace) -> Iterator[Task]:
        errors, stage = self._pixels(operation.error), self._stage
        gradients = [
            self._site.state(gradient_of(stage.parameter(each))) for each in stage.learnt()
        ]

        def at(code: Task, pixel: Value, channel: Value) -> tuple[Value, ...]:
            here = self._value(code, pixel, channel), code[errors, pixel, channel]
            return *here, *self._own(code, channel)

        for number, gradient in enumerate(gradients):

            def slope(code: Task, *place: Value, number: int = number) -> Tensor:
                return normalising.slopes(code.math, *at(code, *place))[number]

            yield from summed(gradient, self._count, slope, storing(gradient))
        if operation.output:
            code = Task(errors.shape)
            (_, channel), formula = code.indices, normalising.Denormalise(operation.activation)
            means = (code[each, channel] / code.real(self._count) for each in gradients)
            scale = code[self._given["scale"], channel]
            (error,) = formula(code.math, *at(code, *code.indices), scale, *means)
            code[self._pixels(operation.output), *code.indices] = error
            yield code

    def _pixels(self, name: str) -> Array:
        return self._site.buffer(name).reshaped(-1, self._stage.source.channels)

    def _value(self, code: Task, pixel: Value, channel: Value) -> Value:
        return code[self._values, pixel, channel]

    def _square(self, code: Task, pixel: Value, channel: Value) -> Value:
        distance = self._value(code, pixel, channel) - code[self._mean, channel]
        return distance * distance

    def _own(self, code: Task, channel: Value) -> tuple[Value, Value]:
        return code[self._mean, channel], code[self._sharpness, channel]

    def _running(self, code: Task, channel: Value) -> tuple[Value, Value]:
        variance = code[self._given["variance"], channel]
        return code[self._given["mean"], channel], self._sharpness_of(code, variance)

    def _sharpness_of(self, code: Task, variance: Value) -> Tensor:
        return normalising.sharpness(code.math, variance, code.real(self._stage.epsilon))

    def _keep_mean(self, code: Task, total: Value, channel: Value) -> None:
        code[self._mean, channel] = total / code.real(self._count)

    def _keep_variance(self, code: Task, squares: Value, channel: Value) -> None:
        count = code.real(self._count)
        code[self._sharpness, channel] = self._sharpness_of(code, squares / count)
        step, momentum = code.call("float", code.of_batch("step")), code.real(self._stage.momentum)
        figures = {"mean": code[self._mean, channel], "variance": squares / (count - 1)}
        with code.when(count > 1):
            for role, new in figures.items():
                place = self._given[role], channel
                code[place] = normalising.running(code[place], new, momentum, step, code.math)
