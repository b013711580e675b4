"""Lowering the operations on images for the GPU: gathering, dropout and the stages.

Convolutions are matrix products: of windows laid out in rows (im2col), or of Winograd's stacks.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from brisknet.backends.cuda.context import CudaContext, keeps_unit, key_of_row
from brisknet.backends.cuda.dense import (
    LibraryProduct,
    Work,
    bias_gradient,
    product,
    weight_gradient,
)
from brisknet.expressions import Tensor
from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue
from brisknet.kernels.cuda.reductions import CudaEpilogue, storing, summed
from brisknet.kernels.cuda.windows import (
    col2im,
    im2col,
    taps_inside,
    to_images,
    to_stack,
    to_windows,
    transform_filters,
)
from brisknet.model import step as steps
from brisknet.model.formulas import (
    ACTIVATIONS,
    BatchNormBackward,
    BatchNormForward,
    batch_norm_gradients,
    inverse_std_of,
    running_average,
)
from brisknet.model.randomness import augmentation_moves, dropout_forward
from brisknet.model.stages import Convolution, Normalisation, Pooling, Window
from brisknet.model.step import StageBackward, gradient_of
from brisknet.model.winograd import Winograd, transposed
from brisknet.tuning.convolutions import patch_count, positions, variants

FEWEST_CHANNELS = 16
"""With fewer channels or filters, the transforms outweigh the products that they save."""


def lower_gather_images(context: CudaContext, operation: steps.GatherImages) -> CudaTask:
    """Return the task that copies the batch's images, normalised, flipped and shifted."""
    stage = operation.stage
    moves = operation.augmentation
    output = context.buffer(operation.stage.name)
    code = CudaTask(output.shape)
    (row, y, x, channel), (_, height, width, channels) = code.indices, code.sizes
    shift, key = code.whole(moves.shift), key_of_row(code, moves.seed, row)
    flip, top, left = augmentation_moves(key, code.whole(moves.flips), shift)

    def within(padded: CudaValue, length: CudaValue) -> CudaValue:
        return code.call("min", code.call("max", padded, shift) - shift, length - 1)

    across = within(code.choose(flip, width - 1 - x, x) + left, width)
    place = (within(y + top, height) * width + across) * channels + channel
    pixel = code.call(
        "float", code.datum(operation.array, context.pixels, stage.source.size, row, place)
    )
    context.flag_if_not_finite(code, pixel, operation)
    mean, scale = (
        code[context.state(stage.parameter(role)), channel] for role in ("mean", "scale")
    )
    code[output, *code.indices] = (pixel - mean) / scale
    return code


def lower_image_dropout(context: CudaContext, operation: steps.ImageDropout) -> CudaTask:
    def rows_of(name: str) -> Array:
        return context.buffer(name).reshaped(context.rows, -1)

    code = CudaTask(rows_of(operation.input).shape)
    value = code[rows_of(operation.input), *code.indices]
    if isinstance(operation, steps.ImageDropoutBackward):
        output = code[rows_of(operation.values), *code.indices]
        value = ACTIVATIONS[operation.activation].backward(code.math, output, value)
    kept = keeps_unit(code, operation.dropout, *code.indices)
    rate = code.real(operation.dropout.rate)
    code[rows_of(operation.output), *code.indices] = dropout_forward(code.math, value, kept, rate)
    return code


class PoolingTasks:
    """Makes a pooling stage's tasks.

    For the backward pass it saves which tap was greatest, or how many lay inside the image.
    """

    def __init__(self, context: CudaContext, stage: Pooling, source: str) -> None:
        self._context, self._stage, self._images = context, stage, context.buffer(source)
        self._saved = Array.of(f"{stage.name} saved", context.buffer(stage.name).shape)

    def forward(self, training: bool) -> Iterator[CudaTask]:
        code, takes_max = CudaTask(self._saved.shape), self._stage.takes == "max"
        result, saved = code.variable(-float("inf") if takes_max else 0.0), code.variable(0.0)
        with taps_inside(code, self._images, self._stage.window) as (tap, value):
            if takes_max:
                code.assign(saved, code.math.where(value > result, tap, saved))
                code.assign(result, code.call("fmaxf", result, value))
            else:
                code.assign(saved, saved + 1)
                code.assign(result, result + value)
        output = self._context.buffer(self._stage.name)
        code[output, *code.indices] = result if takes_max else result / saved
        if training:
            code[self._saved, *code.indices] = saved
        yield code

    def backward(self, operation: steps.StageBackward) -> Iterator[CudaTask]:
        grads = self._context.buffer(operation.grad)

        def contribution(code: CudaTask, tap: CudaValue, *place: CudaValue) -> Tensor:
            grad, saved = code[grads, *place], code[self._saved, *place]
            if self._stage.takes == "max":
                return code.math.where(saved.equals(tap), grad, 0)
            return grad / saved

        epilogue = _input_grad_epilogue(self._context, operation)
        yield col2im(
            self._stage.source, self._context.rows, self._stage.window, contribution, epilogue
        )


class BatchNormTasks:
    """Makes a batch normalisation stage's tasks."""

    def __init__(self, context: CudaContext, stage: Normalisation, source: str) -> None:
        self._context, self._stage, channels = context, stage, (stage.source.channels,)
        self._values = self._pixels(source)
        self._count = self._values.shape[0]
        self._given = {role: context.state(stage.parameter(role)) for role in stage.shapes()}
        self._mean = Array.of(f"{stage.name} mean", channels)
        self._inverse_std = Array.of(f"{stage.name} inverse_std", channels)

    def forward(self, training: bool) -> Iterator[CudaTask]:
        if training:
            yield from summed(self._mean, self._count, self._value, self._keep_mean)
            yield from summed(self._inverse_std, self._count, self._square, self._keep_variance)
        code = CudaTask(self._values.shape)
        _, channel = code.indices
        own = self._own(code, channel) if training else self._running(code, channel)
        learnt = (code[self._given[role], channel] for role in self._stage.learnt())
        formula = BatchNormForward(self._stage.activation)
        (result,) = formula(code.math, self._value(code, *code.indices), *own, *learnt)
        code[self._pixels(self._stage.name), *code.indices] = result
        yield code

    def backward(self, operation: steps.StageBackward) -> Iterator[CudaTask]:
        grads, stage = self._pixels(operation.grad), self._stage
        gradients = [
            self._context.state(gradient_of(stage.parameter(each))) for each in stage.learnt()
        ]

        def at(code: CudaTask, pixel: CudaValue, channel: CudaValue) -> tuple[CudaValue, ...]:
            here = self._value(code, pixel, channel), code[grads, pixel, channel]
            return *here, *self._own(code, channel)

        for number, gradient in enumerate(gradients):

            def term(code: CudaTask, *place: CudaValue, number: int = number) -> Tensor:
                return batch_norm_gradients(code.math, *at(code, *place))[number]

            yield from summed(gradient, self._count, term, storing(gradient))
        if operation.output:
            code = CudaTask(grads.shape)
            (_, channel) = code.indices
            formula = BatchNormBackward(operation.activation)
            means = (code[each, channel] / code.real(self._count) for each in gradients)
            scale = code[self._given["scale"], channel]
            (grad,) = formula(code.math, *at(code, *code.indices), scale, *means)
            code[self._pixels(operation.output), *code.indices] = grad
            yield code

    def _pixels(self, name: str) -> Array:
        return self._context.buffer(name).reshaped(-1, self._stage.source.channels)

    def _value(self, code: CudaTask, pixel: CudaValue, channel: CudaValue) -> CudaValue:
        return code[self._values, pixel, channel]

    def _square(self, code: CudaTask, pixel: CudaValue, channel: CudaValue) -> CudaValue:
        distance = self._value(code, pixel, channel) - code[self._mean, channel]
        return distance * distance

    def _own(self, code: CudaTask, channel: CudaValue) -> tuple[CudaValue, CudaValue]:
        return code[self._mean, channel], code[self._inverse_std, channel]

    def _running(self, code: CudaTask, channel: CudaValue) -> tuple[CudaValue, CudaValue]:
        variance = code[self._given["variance"], channel]
        return code[self._given["mean"], channel], self._inverse_std_of(code, variance)

    def _inverse_std_of(self, code: CudaTask, variance: CudaValue) -> Tensor:
        return inverse_std_of(code.math, variance, code.real(self._stage.epsilon))

    def _keep_mean(self, code: CudaTask, total: CudaValue, channel: CudaValue) -> None:
        code[self._mean, channel] = total / code.real(self._count)

    def _keep_variance(self, code: CudaTask, squares: CudaValue, channel: CudaValue) -> None:
        count = code.real(self._count)
        code[self._inverse_std, channel] = self._inverse_std_of(code, squares / count)
        step, momentum = code.call("float", code.of_batch("step")), code.real(self._stage.momentum)
        figures = {"mean": code[self._mean, channel], "variance": squares / (count - 1)}
        with code.when(count > 1):
            for role, new in figures.items():
                place = self._given[role], channel
                code[place] = running_average(code[place], new, momentum, step, code.math)


def convolution_tasks(context: CudaContext, layer: Convolution, source: str) -> "ConvolutionTasks":
    """Return the maker of a convolution's tasks, by im2col or by Winograd's method."""
    variant = variant_for(layer)
    return (
        _WinogradTasks(context, layer, source, variant)
        if variant
        else _DirectTasks(context, layer, source)
    )


def variant_for(layer: Convolution) -> int:
    """Choose the method with the fewest multiplications: 0, or the outputs along a patch."""
    is_narrow = min(layer.source.channels, layer.filters) < FEWEST_CHANNELS
    return variants(layer)[0] if is_narrow else min(variants(layer), key=partial(_products, layer))


def working_floats(layer: Convolution) -> int:
    """Count the floats that one image's forward pass needs: its windows, or its two stacks."""
    variant = variant_for(layer)
    return _products(layer, variant) * (layer.source.channels + (layer.filters if variant else 0))


class _ConvTasks:
    """What both methods of convolution have in common."""

    def __init__(self, context: CudaContext, layer: Convolution, source: str) -> None:
        self._context, self._layer, self._images = context, layer, context.buffer(source)
        self._weights, self._output = context.state(layer.weights), context.buffer(layer.name)

    def _lasting(self, what: str, *shape: int) -> Array:
        """Name an array that the backward pass reads.

        Without one, all layers use the same memory.
        """
        return Array.of(f"{self._layer.name if self._context.learns else 'spare'} {what}", shape)

    def _windows(self, window: Window, name: str | None = None) -> Array:
        places = window.places(self._layer.source)
        shape = self._context.rows, *places, *window.size, self._layer.source.channels
        return Array.of(name, shape) if name else self._lasting("windows", *shape)

    def _activated(self, code: CudaTask, sums: CudaValue, number: CudaValue) -> CudaValue:
        sums += code[self._context.state(self._layer.bias), number]
        value: CudaValue = ACTIVATIONS[self._layer.activation](code.math, sums)
        return value

    def _pixels(self, images: Array) -> Array:
        return images.reshaped(-1, self._layer.filters)

    def _passed_back(self, operation: StageBackward, window: Window, windows: Array) -> CudaTask:
        """Add the windows' gradients up into the gradient at the input."""
        by_tap = windows.reshaped(*windows.shape[:3], window.taps, -1)

        def contribution(
            code: CudaTask,
            tap: CudaValue,
            row: CudaValue,
            y: CudaValue,
            x: CudaValue,
            channel: CudaValue,
        ) -> CudaValue:
            return code[by_tap, row, y, x, tap, channel]

        epilogue = _input_grad_epilogue(self._context, operation)
        return col2im(self._layer.source, self._context.rows, window, contribution, epilogue)


class _DirectTasks(_ConvTasks):
    """Convolves by im2col and one product."""

    def forward(self, training: bool) -> Iterator[Work]:
        windows, output = self._windows(self._layer.window), self._pixels(self._output)

        def activate(code: CudaTask, sums: CudaValue, pixel: CudaValue, number: CudaValue) -> None:
            code[output, pixel, number] = self._activated(code, sums, number)

        yield im2col(self._images, self._layer.window, windows)
        yield from product(self._rows(windows), self._pixels(self._weights), output, activate)

    def backward(self, operation: StageBackward) -> Iterator[Work]:
        context, layer = self._context, self._layer
        grads = self._pixels(context.buffer(operation.grad))
        if operation.output:
            below = self._windows(layer.window, "window grads")
            yield from product(grads, self._pixels(self._weights).transposed(), self._rows(below))
            yield self._passed_back(operation, layer.window, below)
        inputs = self._rows(self._windows(layer.window))
        yield from weight_gradient(context, layer.weights, inputs, grads)
        yield from bias_gradient(context, layer.bias, grads)

    def _rows(self, windows: Array) -> Array:
        return windows.reshaped(self._context.rows * self._layer.result.pixels, -1)


class _WinogradTasks(_ConvTasks):
    """Convolves by Winograd's method.

    A stack has a matrix for each position in a patch, so one batched product does them all.
    """

    def __init__(self, context: CudaContext, layer: Convolution, source: str, variant: int) -> None:
        super().__init__(context, layer, source)
        self._scheme = layer.domain or Winograd.of(variant, layer.window.size[0])
        self._patches = replace(layer, domain=self._scheme).patches
        count, channels = positions(layer, variant), layer.source.channels
        rows = context.rows * patch_count(layer, variant)
        self._inputs = self._lasting("inputs", count, rows, channels)
        self._products = Array.of("products", (count, rows, layer.filters))
        self._filters = self._lasting("filters", count, channels, layer.filters)
        if layer.domain:
            self._filters = self._weights.reshaped(*self._filters.shape)

    def forward(self, training: bool) -> Iterator[Work]:
        scheme = self._scheme
        if not self._layer.domain:
            yield transform_filters(scheme.of_filters, self._weights, self._square_filters)
        yield to_stack(scheme.of_inputs, self._images, self._patches, self._inputs)
        yield LibraryProduct(self._inputs, self._filters, self._products)
        yield to_images(scheme.from_products, self._products, self._output, self._activated)

    def backward(self, operation: StageBackward) -> Iterator[Work]:
        grads, step = self._context.buffer(operation.grad), self._patches.stride
        tiles = Window(step, step, after=(step[0] - 1, step[1] - 1))
        yield to_stack(transposed(self._scheme.from_products), grads, tiles, self._products)
        if operation.output:
            stack = Array.of("input grads", self._inputs.shape)
            below = self._windows(self._patches, "window grads")
            yield LibraryProduct(self._products, self._filters.transposed(), stack)
            yield to_windows(transposed(self._scheme.of_inputs), stack, below)
            yield self._passed_back(operation, self._patches, below)
        yield from self._filter_gradient()
        yield from bias_gradient(self._context, self._layer.bias, self._pixels(grads))

    @property
    def _square_filters(self) -> Array:
        return self._filters.reshaped(
            self._scheme.side, self._scheme.side, *self._filters.shape[1:]
        )

    def _filter_gradient(self) -> Iterator[Work]:
        context, name = self._context, self._layer.weights
        gradient = context.state(gradient_of(name))
        sums = (
            gradient if self._layer.domain else Array.of("filter sums", self._square_filters.shape)
        )
        output = sums.reshaped(*self._filters.shape)
        yield LibraryProduct(self._inputs.transposed(), self._products, output)
        if not self._layer.domain:
            yield transform_filters(transposed(self._scheme.of_filters), sums, gradient)


ConvolutionTasks: TypeAlias = _DirectTasks | _WinogradTasks


def _input_grad_epilogue(context: CudaContext, operation: steps.StageBackward) -> CudaEpilogue:
    """Return the epilogue that stores the gradient at a stage's input, through its activation."""
    assert operation.output
    values, output = context.buffer(operation.input), context.buffer(operation.output)
    activation = ACTIVATIONS[operation.activation]

    def store(code: CudaTask, grad: CudaValue, *place: CudaValue) -> None:
        code[output, *place] = activation.backward(code.math, code[values, *place], grad)

    return store


def _products(layer: Convolution, variant: int) -> int:
    """Count a method's multiplications for one image, channel and filter."""
    if variant:
        return positions(layer, variant) * patch_count(layer, variant)
    return layer.window.taps * layer.result.pixels
