"""Lowering the operations on images for the GPU: gathering, pooling and convolution.

Convolutions are matrix products: of windows laid out in rows (im2col), or of Winograd's stacks.
A depthwise one is a loop over its taps.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from brisknet.backends.cuda.context import CudaContext, key_of_row
from brisknet.backends.cuda.dense import (
    LibraryProduct,
    Work,
    deposit,
    epilogue_task,
    going_back,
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
    times_tap,
    to_images,
    to_stack,
    to_windows,
    transform_filters,
)
from brisknet.model import step as steps
from brisknet.model.formulas import activation_of
from brisknet.model.randomness import augmentation_moves
from brisknet.model.recomputing import AGAIN
from brisknet.model.stages import Convolution, Window
from brisknet.model.step import Convolve, ConvolveBackward
from brisknet.model.winograd import Winograd, transposed
from brisknet.tuning.convolutions import patch_count, positions, variants

FEWEST_CHANNELS = 16
"""With fewer channels or filters, the transforms outweigh the products that they save."""


def lower_gather_images(context: CudaContext, operation: steps.GatherImages) -> CudaTask:
    """Return the task that copies the batch's images, normalised, flipped and shifted."""
    stage = operation.stage
    moves = operation.augmentation
    output = context.images(operation.output, stage.source)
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


def lower_pool(context: CudaContext, operation: steps.Pool) -> CudaTask:
    """Return a pooling's task.

    For the backward pass it saves which tap was greatest, or how many lay inside the image.
    """
    layer = operation.layer
    output, takes_max = context.images(operation.output, layer.result), layer.takes == "max"
    code, images = CudaTask(output.shape), context.images(operation.input, layer.source)
    result, saved = code.variable(-float("inf") if takes_max else 0.0), code.variable(0.0)
    with taps_inside(code, images, layer.window) as (tap, value):
        if takes_max:
            code.assign(saved, code.math.where(value > result, tap, saved))
            code.assign(result, code.call("fmaxf", result, value))
        else:
            code.assign(saved, saved + 1)
            code.assign(result, result + value)
    code[output, *code.indices] = result if takes_max else result / saved
    if context.learns:
        code[_saved_beside(output), *code.indices] = saved
    return code


def lower_pool_backward(context: CudaContext, operation: steps.PoolBackward) -> CudaTask:
    layer = operation.layer
    grads, pooled = (context.images(it, layer.result) for it in (operation.grad, operation.pooled))

    def contribution(code: CudaTask, tap: CudaValue, *place: CudaValue) -> Tensor:
        grad, saved = code[grads, *place], code[_saved_beside(pooled), *place]
        return code.math.where(saved.equals(tap), grad, 0) if layer.takes == "max" else grad / saved

    epilogue = _input_grad_epilogue(context, operation)
    return col2im(layer.source, grads.shape[0], layer.window, contribution, epilogue)


def convolution_tasks(
    context: CudaContext, operation: Convolve | ConvolveBackward
) -> "_DirectTasks | _DepthwiseTasks | _WinogradTasks":
    """Return the maker of a convolution's tasks, by the method that suits it."""
    if variant := variant_for(operation.layer):
        return _WinogradTasks(context, operation, variant)
    return (_DepthwiseTasks if operation.layer.depthwise else _DirectTasks)(context, operation)


def variant_for(layer: Convolution) -> int:
    """Choose the method with the fewest multiplications: 0, or the outputs along a patch."""
    is_narrow = min(layer.source.channels, layer.filters) < FEWEST_CHANNELS
    return variants(layer)[0] if is_narrow else min(variants(layer), key=partial(_products, layer))


def working_floats(layer: Convolution) -> int:
    """Count the floats that one image's forward pass needs: its windows, or its two stacks."""
    if layer.depthwise:
        return 0
    variant = variant_for(layer)
    return _products(layer, variant) * (layer.source.channels + (layer.filters if variant else 0))


class _ConvTasks:
    """What all methods of convolution have in common."""

    def __init__(self, context: CudaContext, operation: Convolve | ConvolveBackward) -> None:
        self._context, self._layer = context, (layer := operation.layer)
        self._images = context.images(operation.input, layer.source)
        self._weights, self._count = context.state(operation.weights), self._images.shape[0]
        source = operation.input.removesuffix(AGAIN)
        self._name = f"{source} as {layer.source} by {operation.weights} in {layer.window}"
        """It is the same for the forward and the backward pass, and for no other convolution."""

    def _lasting(self, what: str, *shape: int) -> Array:
        """Name an array that the backward pass reads.

        Without one, all layers use the same memory.
        """
        return Array.of(f"{self._name if self._context.learns else 'spare'} {what}", shape)

    def _windows(self, window: Window, name: str | None = None) -> Array:
        places = window.places(self._layer.source)
        shape = self._count, *places, *window.size, self._layer.source.channels
        return Array.of(name, shape) if name else self._lasting("windows", *shape)

    def _activated(
        self, operation: Convolve, code: CudaTask, sums: CudaValue, number: CudaValue
    ) -> CudaValue:
        if operation.bias:
            sums += code[self._context.state(operation.bias), number]
        value: CudaValue = activation_of(self._layer.activation)(code.math, sums)
        return value

    def _results(self, name: str) -> Array:
        return self._context.images(name, self._layer.result)

    def _pixels(self, images: Array) -> Array:
        return images.reshaped(-1, self._layer.filters)

    def _passed_back(self, operation: ConvolveBackward, window: Window, windows: Array) -> CudaTask:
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
        return col2im(self._layer.source, self._count, window, contribution, epilogue)


class _DirectTasks(_ConvTasks):
    """Convolves by im2col and one product."""

    def forward(self, operation: Convolve) -> Iterator[Work]:
        windows, output = self._windows(self._layer.window), self._context.buffer(operation.output)

        def activate(code: CudaTask, sums: CudaValue, pixel: CudaValue, number: CudaValue) -> None:
            code[output, pixel, number] = self._activated(operation, code, sums, number)

        yield im2col(self._images, self._layer.window, windows)
        yield from product(self._rows(windows), self._pixels(self._weights), output, activate)

    def backward(self, operation: ConvolveBackward) -> Iterator[Work]:
        context, layer = self._context, self._layer
        grads = context.buffer(operation.grad)
        if operation.output:
            below = self._windows(layer.window, "spare window grads")
            yield from product(grads, self._pixels(self._weights).transposed(), self._rows(below))
            yield self._passed_back(operation, layer.window, below)
        if operation.learns:
            inputs = self._rows(self._windows(layer.window))
            yield from weight_gradient(context, operation.weights, inputs, grads)

    def _rows(self, windows: Array) -> Array:
        return windows.reshaped(self._count * self._layer.result.pixels, -1)


class _DepthwiseTasks(_ConvTasks):
    """Convolves each channel with its own filter, tap by tap."""

    def forward(self, operation: Convolve) -> Iterator[Work]:
        output = self._results(operation.output)
        code = CudaTask(output.shape)
        channel, total = code.indices[-1], code.variable(0.0)
        with taps_inside(code, self._images, self._layer.window) as (tap, value):
            code.assign(total, total + value * code[self._pixels(self._weights), tap, channel])
        code[output, *code.indices] = self._activated(operation, code, total, channel)
        yield code

    def backward(self, operation: ConvolveBackward) -> Iterator[Work]:
        context, layer, grads = self._context, self._layer, self._results(operation.grad)

        def contribution(code: CudaTask, tap: CudaValue, *place: CudaValue) -> CudaValue:
            return code[grads, *place] * code[self._pixels(self._weights), tap, place[-1]]

        if operation.output:
            store = _input_grad_epilogue(context, operation)
            yield col2im(layer.source, self._count, layer.window, contribution, store)
        if operation.learns:
            sums, epilogue = yield from deposit(context, operation.weights, self._weights.shape)
            count, term = grads.size // layer.filters, times_tap(self._images, layer.window, grads)
            yield from summed(sums, count, term, epilogue or storing(sums))


class _WinogradTasks(_ConvTasks):
    """Convolves by Winograd's method.

    A stack has a matrix for each position in a patch, so one batched product does them all.
    """

    def __init__(
        self, context: CudaContext, operation: Convolve | ConvolveBackward, variant: int
    ) -> None:
        super().__init__(context, operation)
        layer = operation.layer
        self._scheme = layer.domain or Winograd.of(variant, layer.window.size[0])
        self._patches = replace(layer, domain=self._scheme).patches
        count, channels = positions(layer, variant), layer.source.channels
        rows = self._count * patch_count(layer, variant)
        self._inputs = self._lasting("inputs", count, rows, channels)
        self._products = Array.of("spare products", (count, rows, layer.filters))
        self._filters = self._lasting("filters", count, channels, layer.filters)
        if layer.domain:
            self._filters = self._weights.reshaped(*self._filters.shape)

    def forward(self, operation: Convolve) -> Iterator[Work]:
        scheme = self._scheme
        if not self._layer.domain:
            yield transform_filters(scheme.of_filters, self._weights, self._square_filters)
        yield to_stack(scheme.of_inputs, self._images, self._patches, self._inputs)
        yield LibraryProduct(self._inputs, self._filters, self._products)
        output, finish = self._results(operation.output), partial(self._activated, operation)
        yield to_images(scheme.from_products, self._products, output, finish)

    def backward(self, operation: ConvolveBackward) -> Iterator[Work]:
        grads, step = self._results(operation.grad), self._patches.stride
        tiles = Window(step, step, after=(step[0] - 1, step[1] - 1))
        yield to_stack(transposed(self._scheme.from_products), grads, tiles, self._products)
        if operation.output:
            stack = Array.of("spare input grads", self._inputs.shape)
            below = self._windows(self._patches, "spare window grads")
            yield LibraryProduct(self._products, self._filters.transposed(), stack)
            yield to_windows(transposed(self._scheme.of_inputs), stack, below)
            yield self._passed_back(operation, self._patches, below)
        if operation.learns:
            yield from self._filter_gradient(operation.weights)

    @property
    def _square_filters(self) -> Array:
        return self._filters.reshaped(
            self._scheme.side, self._scheme.side, *self._filters.shape[1:]
        )

    def _filter_gradient(self, name: str) -> Iterator[Work]:
        gradient, epilogue = yield from deposit(self._context, name, self._weights.shape)
        in_domain = Array.of("spare filter sums", self._square_filters.shape)
        output = (gradient if self._layer.domain else in_domain).reshaped(*self._filters.shape)
        yield LibraryProduct(self._inputs.transposed(), self._products, output)
        if not self._layer.domain:
            yield transform_filters(transposed(self._scheme.of_filters), in_domain, gradient)
        if epilogue:
            yield epilogue_task(gradient, epilogue)


def _input_grad_epilogue(
    context: CudaContext, operation: ConvolveBackward | steps.PoolBackward
) -> CudaEpilogue:
    """Return the epilogue that stores the gradient at some images, through their activation."""
    assert operation.output
    names, extent = (operation.input, operation.output), operation.layer.source
    values, output = (context.images(each, extent) for each in names)
    return going_back(operation.derivative, values, output)


def _saved_beside(pooled: Array) -> Array:
    return replace(pooled, name=f"{pooled.name} saved")


def _products(layer: Convolution, variant: int) -> int:
    """Count a method's multiplications for one image, channel and filter."""
    if variant:
        return positions(layer, variant) * patch_count(layer, variant)
    return layer.window.taps * layer.result.pixels
