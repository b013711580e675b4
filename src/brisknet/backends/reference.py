"""The reference back end: each operation as a line or two of float64 NumPy.

It is an oracle for tests, never a fallback.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays
from brisknet.data.features import dense
from brisknet.expressions import NUMPY, NumpyArithmetic, Tensor, evaluated
from brisknet.model import solvers
from brisknet.model import step as steps
from brisknet.model.embedding import inputs_of, parameter
from brisknet.model.formulas import activation_of
from brisknet.model.network import Structure
from brisknet.model.randomness import (
    DropoutSpec,
    augmentation_moves,
    dropout_forward,
    dropout_threshold,
    is_kept,
    sample_key,
)
from brisknet.model.stages import Convolution, Extent, Pooling, Window
from brisknet.model.step import BATCH_SCALARS, Batches, Step, gradient_of, moment_of
from brisknet.model.views import View
from brisknet.model.winograd import transposed


class ReferenceBackend(Backend):
    """Interprets a step's operations one by one, in float64."""

    def __init__(self, topology: Structure) -> None:
        super().__init__(topology)
        self._state: dict[str, NDArray[np.float64]] = {}
        self._kept: dict[str, NDArray[np.float64]] = {}

    def read(self, name: str) -> NDArray[np.float32]:
        return self.exact(name).astype(np.float32)

    def write(self, name: str, values: NDArray[Any]) -> None:
        self._state[name] = np.array(values, np.float64, order="C")

    def exact(self, name: str) -> NDArray[np.float64]:
        """Give a parameter, gradient or moment itself, in float64."""
        if name not in self._state:
            self._state[name] = np.zeros(self._shapes[steps.parameter_of(name, self._shapes)])
        return self._state[name]

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        total_loss = 0.0
        for name, count in step.kept.items():
            self._kept.setdefault(name, np.zeros((count, step.widths[name])))
        for number in range(len(batches)):
            rows = slice(number * batches.size, (number + 1) * batches.size)
            kept = {name: self._kept[name][rows] for name in step.kept}
            batch = _Batch(self, step, arrays, batches[number], rows, kept)
            for name in step.differentiated:
                self.exact(gradient_of(name)).fill(0)
            with np.errstate(all="ignore"):
                total_loss += batch.own.loss_weight * sum(map(batch.take, step.operations))
        return float(total_loss)


@dataclass
class _Batch:
    """The buffers of one batch, each a matrix, and the operations on them."""

    backend: ReferenceBackend
    step: Step
    arrays: DataArrays
    own: Batches
    rows: slice
    buffers: dict[str, Tensor] = field(default_factory=dict)
    time: int | None = None
    """The step that a scan has come to."""

    def __getitem__(self, name: str) -> Tensor:
        """Give a buffer, which starts as NaN, or else a parameter or a gradient."""
        if name not in self.step.widths:
            return self.backend.exact(name)
        samples = 1 if name in self.step.unbatched else len(self.own.samples)
        positions = self.step.positions.get(name, 1)
        if name not in self.buffers:
            self.buffers[name] = np.full((samples * positions, self.step.widths[name]), np.nan)
        return (
            self.buffers[name] if self.time is None else self.buffers[name][self.time :: positions]
        )

    def __setitem__(self, name: str, values: Tensor) -> None:
        self[name][:] = np.reshape(values, (len(self[name]), -1)) if np.ndim(values) else values

    def take(self, each: steps.Operation) -> float:
        """Do an operation, and return what it adds to the loss."""
        samples = self.own.samples
        match each:
            case steps.Gather():
                self[each.output] = dense(self.arrays[each.array][samples])
                return float(0 * self[each.output].sum())
            case steps.GatherOneHot():
                classes = np.arange(self.step.widths[each.output])
                self[each.output] = self.arrays[each.array][samples, None] == classes
            case steps.GatherImages():
                self[each.output] = self._gathered(each)
            case steps.Apply():
                for name, values in zip(
                    each.outputs, each.formula(NUMPY, *map(self.__getitem__, each.inputs))
                ):
                    self[name] = values
            case steps.Loop():
                self._loop(each)
            case steps.Total():
                self[each.output] = self[each.input]
            case steps.MatrixProducts():
                products = self._view(each.left) @ self._view(each.right)
                _combine(self._view(each.output), products, "sum", starts=True)
            case steps.Scan():
                for self.time, inner in each.unrolled():
                    self.take(inner)
                self.time = None
            case steps.Forward():
                self[each.output] = self._forward(each)
            case steps.Backward():
                keep = 1 - each.dropout.rate if each.dropout else 1
                grad = self[each.grad] @ self[each.weights].T
                grad = each.derivative(NUMPY, self[each.values], grad, keep=keep)
                self[each.output] = self._dropped(grad, each.dropout)
            case steps.Gradient():
                total, grad = self[gradient_of(each.parameter)], self[each.grad]
                total += self[each.input].T @ grad if each.input else grad.sum(axis=0)
            case steps.Convolve() | steps.ConvolveBackward() | steps.Pool() | steps.PoolBackward():
                self._slide(each, self._images(each.input, each.layer.source))
            case steps.Embed():
                self[each.units][:, _block(each)] = each.part.forward(*self._given(each))
            case steps.EmbeddingGradient():
                (values, given), grads = self._given(each), self[each.units][:, _block(each)]
                for role, part in each.part.gradients(values, grads, given).items():
                    self[gradient_of(parameter(each.part, role))][:] += part
            case steps.ComputeLoss():
                return self._loss(each)
            case steps.ClipGradients():
                gradients = [self[gradient_of(name)] for name in each.parameters]
                norm = np.sqrt(sum((gradient * gradient).sum() for gradient in gradients))
                for gradient in gradients:
                    gradient *= solvers.clipping_factor(NUMPY, norm, each.limit)
            case steps.Update():
                return self._update(each)
            case steps.WriteOutputs():
                self.arrays[each.array][self.rows] = each.activation(NUMPY, self[each.logits])
            case _:
                raise NotImplementedError(f"the reference is one process, and has no {each}")
        return 0.0

    def _view(self, view: View) -> Tensor:
        """Give a view's values, with a first axis for the samples."""
        time, self.time = self.time, None
        whole, self.time = self[view.buffer], time
        offset, strides = view.resolved(whole.shape[-1])
        is_batched = view.buffer in self.step.widths and view.buffer not in self.step.unbatched
        samples = len(self.own.samples) if is_batched else 1
        start = whole.reshape(-1)[offset + (time or 0) * strides[0] :]
        in_bytes = [8 * each for each in (whole.size // samples, *strides)]
        return as_strided(start, (samples, *view.shape), in_bytes)

    def _loop(self, loop: steps.Loop) -> None:
        shape = (len(self.own.samples) if loop.batched else 1, *loop.shape)
        inputs = [
            self._view(each).copy()
            if isinstance(each, View)
            else 1.0 * _kept_units(each, self.own, int(np.prod(loop.shape))).reshape(shape)
            for each in loop.inputs
        ]
        scalars = {
            "size": np.float64(len(self.own.samples)),
            "step": np.float64(self.own.first_step),
        }
        formulas = [each.formula for each in loop.results]
        for result, values in zip(
            loop.results, evaluated(formulas, _Rows(shape), *inputs, **scalars)
        ):
            values = np.broadcast_to(values, shape)[..., : result.view.shape[-1]]
            starts = result.view.buffer in self.step.widths
            _combine(self._view(result.view), values, result.combines, starts)

    def _forward(self, layer: steps.Forward) -> Tensor:
        if isinstance(layer, steps.SparseForward):
            self[layer.input] = self.arrays[layer.input][self.own.samples].dense()
        weights, bias = self[layer.weights], self[layer.bias] if layer.bias else 0
        values = layer.activation(NUMPY, self[layer.input][:, : len(weights)] @ weights + bias)
        return self._dropped(values, layer.dropout)

    def _dropped(self, values: Tensor, dropout: DropoutSpec | None) -> Tensor:
        if not dropout:
            return values
        kept = _kept_units(dropout, self.own, values.shape[1])
        return dropout_forward(NUMPY, values, kept, dropout.rate)

    def _images(self, name: str, extent: Extent) -> Tensor:
        return self[name].reshape(-1, *extent.shape)

    def _slide(
        self,
        each: steps.Convolve | steps.ConvolveBackward | steps.Pool | steps.PoolBackward,
        images: Tensor,
    ) -> None:
        match each:
            case steps.Convolve(layer):
                sums = _convolve(layer, images, self[each.weights])
                sums += self[each.bias] if each.bias else 0
                self[each.output] = activation_of(layer.activation)(NUMPY, sums)
            case steps.ConvolveBackward(layer):
                grad = self._images(each.grad, layer.result)
                gradient, below = _convolve_back(layer, images, self[each.weights], grad)
                if each.learns:
                    self[gradient_of(each.weights)][:] += gradient
                if each.output:
                    self[each.output] = each.derivative(NUMPY, images, below)
            case steps.Pool(pooling):
                windows = _windows(images, pooling.window, np.nan)
                self[each.output] = (np.nanmax if pooling.takes == "max" else np.nanmean)(
                    windows, (3, 4)
                )
            case steps.PoolBackward(pooling):
                below = _unpool(pooling, images, self._images(each.grad, pooling.result))
                self[each.output] = each.derivative(NUMPY, images, below)

    def _gathered(self, each: steps.GatherImages) -> Tensor:
        flips, shift, seed = vars(each.augmentation).values()
        (height, width, _), images = each.stage.source.shape, []
        moves = augmentation_moves(_sample_keys(seed, self.own), flips, shift)
        for sample, flip, top, left in zip(self.own.samples, *moves):
            image = self.arrays[each.array][sample].reshape(each.stage.source.shape)
            image = np.pad(image, [(shift, shift), (shift, shift), (0, 0)], "edge")
            image = image[top : top + height, left : left + width]
            images.append(image[:, ::-1] if flip else image)
        mean, scale = (self[each.stage.parameter(role)] for role in ("mean", "scale"))
        return (np.array(images) - mean) / scale

    def _given(
        self, each: steps.Embed | steps.EmbeddingGradient
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the inputs and the parameters of an embedding's part."""
        parameters = {role: self[parameter(each.part, role)] for role in each.part.shapes()}
        return self[each.input][:, inputs_of(each.part)], parameters

    def _loss(self, each: steps.ComputeLoss) -> float:
        factor, floor = each.smoothing
        losses, grads = each.formula(NUMPY, self[each.logits], self[each.targets] * factor + floor)
        weights = self[each.sample_weights] if each.sample_weights else 1.0
        self[each.grad] = grads * weights * self.own.scale
        return float((losses * weights).sum()) * each.loss_factor

    def _update(self, update: steps.Update) -> float:
        """Update a parameter and its moments, and return its L2 penalty."""
        rule = solvers.RULES[update.rule]
        names = [update.parameter, *(moment_of(update.parameter, each) for each in rule.moments)]
        weight, *moments = map(self.backend.exact, names)
        gradient = self[gradient_of(update.parameter)]
        scalars = {name: getattr(self.own, name) for name in BATCH_SCALARS}
        new, after = solvers.update(NUMPY, rule, weight, gradient, moments, update.scalars, scalars)
        for name, values in zip(names, [new, *after]):
            self.backend.write(name, values)
        return 0.5 * update.loss_factor * update.constants["alpha"] * float((weight * weight).sum())


class _Rows(NumpyArithmetic):
    """The arithmetic of a loop, in which a value that is the same along a row counts each time."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    def row_max(self, value: Tensor) -> Tensor:
        return super().row_max(np.broadcast_to(value, self._shape))

    def row_sum(self, value: Tensor) -> Tensor:
        return super().row_sum(np.broadcast_to(value, self._shape))


def _combine(target: Tensor, values: Tensor, combines: str | None, starts: bool) -> None:
    """Store values in a view, or combine those that meet. Unless it `starts`, add them to it."""
    if combines:
        axes = tuple(
            axis for axis, size in enumerate(target.shape) if size == 1 or not target.strides[axis]
        )
        target = target[tuple(slice(1 if axis in axes else None) for axis in range(target.ndim))]
        values = getattr(np, combines)(values, axes, keepdims=True) + (0 if starts else target)
    target[...] = values


def _sample_keys(seed: int, batch: Batches) -> Tensor:
    first, step = np.array([[seed], [batch.first_step]]).astype(np.uint32)
    return sample_key(first, step, batch.samples.astype(np.uint32))


def _kept_units(drop: DropoutSpec, batch: Batches, units: int) -> Tensor:
    """Return dropout's mask, as (samples, units)."""
    keys, numbers = _sample_keys(drop.seed, batch), np.arange(units, dtype=np.uint32)
    return is_kept(keys[:, None], numbers, dropout_threshold(drop.rate))


def _convolve(layer: Convolution, images: Tensor, weights: Tensor) -> Tensor:
    if layer.depthwise:
        return _sum("nyxijc,ijc->nyxc", _windows(images, layer.window), weights)
    if not layer.domain:
        return np.tensordot(_windows(images, layer.window), weights, 3)
    products = _sum("nyxijc,ijck->nyxijk", _transformed_patches(layer, images), weights)
    outputs = _transform_2d(layer.domain.from_products, products).swapaxes(2, 3)
    height, width, filters = layer.result.shape
    return outputs.reshape(len(images), -1, outputs.shape[3] * outputs.shape[4], filters)[
        :, :height, :width
    ]


def _block(operation: steps.Embed | steps.EmbeddingGradient) -> slice:
    return slice(operation.first_unit, operation.first_unit + operation.part.units)


def _convolve_back(
    layer: Convolution, images: Tensor, weights: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradient of the weights, and the gradient at the images."""
    if layer.depthwise:
        gradient = _sum("nyxijc,nyxc->ijc", _windows(images, layer.window), grad)
        return gradient, _add_up(_sum("nyxc,ijc->nyxijc", grad, weights), layer.window, images)
    if not layer.domain:
        gradient = _sum("nyxijc,nyxk->ijck", _windows(images, layer.window), grad)
        return gradient, _add_up(_sum("nyxk,ijck->nyxijc", grad, weights), layer.window, images)
    step, scheme = (layer.domain.outputs,) * 2, layer.domain
    patches = _windows(grad, Window(step, step, after=(step[0] - 1,) * 2))
    terms = _transform_2d(transposed(scheme.from_products), patches)
    gradient = _sum("nyxijc,nyxijk->ijck", _transformed_patches(layer, images), terms)
    grads = _transform_2d(transposed(scheme.of_inputs), _sum("nyxijk,ijck->nyxijc", terms, weights))
    return gradient, _add_up(grads, layer.patches, images)


def _transformed_patches(layer: Convolution, images: Tensor) -> Tensor:
    assert layer.domain
    return _transform_2d(layer.domain.of_inputs, _windows(images, layer.patches))


def _unpool(stage: Pooling, values: Tensor, grad: Tensor) -> Tensor:
    windows = _windows(values, stage.window, np.nan)
    flat = windows.reshape(*grad.shape[:3], stage.window.taps, -1)
    if stage.takes == "max":
        tap_weights = (
            np.nanargmax(flat, axis=3, keepdims=True) == np.arange(stage.window.taps)[:, None]
        )
    else:
        tap_weights = np.broadcast_to(1 / (~np.isnan(flat)).sum(axis=3, keepdims=True), flat.shape)
    return _add_up((tap_weights * grad[:, :, :, None]).reshape(windows.shape), stage.window, values)


def _windows(images: Tensor, window: Window, beyond: float = 0) -> Tensor:
    """View the windows as (images, down, across, the window's rows, its columns, channels)."""
    views = np.lib.stride_tricks.sliding_window_view(
        _padded(images, window, beyond), window.span, (1, 2)
    )
    views = views[..., :: window.dilation[0], :: window.dilation[1]]
    return np.moveaxis(views[:, :: window.stride[0], :: window.stride[1]], 3, 5)


def _add_up(windows: Tensor, window: Window, like: Tensor) -> Tensor:
    """Add overlapping windows back into images, which is the transpose of `_windows`."""
    total, (down, across) = _padded(np.zeros(like.shape), window, 0), windows.shape[1:3]
    for y, x in np.ndindex(window.size):
        top, left = y * window.dilation[0], x * window.dilation[1]
        part = total[:, top :: window.stride[0], left :: window.stride[1]]
        part[:, :down, :across] += windows[:, :, :, y, x]
    return total[:, window.before[0] :, window.before[1] :][:, : like.shape[1], : like.shape[2]]


def _padded(images: Tensor, window: Window, beyond: float) -> Tensor:
    return np.pad(
        images, [(0, 0), *zip(window.before, window.after), (0, 0)], constant_values=beyond
    )


def _transform_2d(matrix: Any, patches: Tensor) -> Tensor:
    constants = np.array(matrix, float)
    return _sum("ia,jb,nyxabc->nyxijc", constants, constants, patches)


def _sum(subscripts: str, *operands: Tensor) -> Tensor:
    return np.einsum(subscripts, *operands, optimize=True)
