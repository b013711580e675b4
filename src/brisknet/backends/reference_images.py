"""The operations on images in float64 NumPy, for the reference back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.model import augmentation, dropout, normalising
from brisknet.model import step as steps
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import NUMPY, Tensor
from brisknet.model.batches import Batches
from brisknet.model.stages import Convolution, Normalisation, Pooling, Stage, Window
from brisknet.model.step import Step, gradient_of
from brisknet.model.winograd import transposed

_PIXELS = (0, 1, 2)


@dataclass
class ImageOperations:
    step: Step
    batch: Batches
    buffers: dict[str, Tensor]
    read: Callable[[str], NDArray[np.float64]]
    write: Callable[[str, NDArray[Any]], None]

    def take(self, each: steps.ImageOperation, arrays: Any) -> None:
        buffers = self.buffers
        match each:
            case steps.GatherImages():
                buffers[each.stage.name] = self._gather(each, arrays[each.array])
            case steps.Advance():
                buffers[each.stage.name] = self._advance(each, buffers[each.input])
            case steps.Retrace():
                values = buffers[each.input]
                error = self._retrace(each.stage, values, buffers[each.error])
                if each.output:
                    buffers[each.output] = _through(each.activation, values, error)
            case steps.Drop():
                buffers[each.output] = self._drop(each)
            case steps.Flatten():
                buffers[each.rows] = buffers[each.images].reshape(len(self.batch.samples), -1)
            case steps.Unflatten():
                shape = self.step.extents[each.images].shape
                buffers[each.images] = buffers[each.rows].reshape(-1, *shape)

    def _gather(self, each: steps.GatherImages, array: NDArray[Any]) -> Tensor:
        flips, shift, seed = vars(each.augmentation).values()
        (height, width, _), images = each.stage.source.shape, []
        keys = sample_keys(seed, self.batch)
        for case, flip, top, left in zip(
            self.batch.samples, *augmentation.moves(keys, flips, shift)
        ):
            image = array[case].reshape(each.stage.source.shape)
            image = np.pad(image, [(shift, shift), (shift, shift), (0, 0)], "edge")
            image = image[top : top + height, left : left + width]
            images.append(image[:, ::-1] if flip else image)
        mean, scale = self._parameters(each.stage, "mean", "scale")
        return (np.array(images) - mean) / scale

    def _advance(self, each: steps.Advance, values: Tensor) -> Tensor:
        stage = each.stage
        if isinstance(stage, Convolution):
            weights, bias = self._parameters(stage, "weights", "bias")
            return ACTIVATIONS[stage.activation].forward(
                NUMPY, convolve(stage, values, weights) + bias
            )
        if isinstance(stage, Pooling):
            windows = _windows(values, stage.window, np.nan)
            return (np.nanmax if stage.takes == "max" else np.nanmean)(windows, axis=(3, 4))
        mean, variance = self._parameters(stage, "mean", "variance")
        if each.training:
            self._keep_running(stage, values)
            mean, variance = values.mean(_PIXELS), values.var(_PIXELS)
        sharpness = normalising.sharpness(NUMPY, variance, stage.epsilon)
        learnt = self._parameters(stage, "scale", "shift")
        return normalising.Normalise(stage.activation)(NUMPY, values, mean, sharpness, *learnt)[0]

    def _keep_running(self, stage: Normalisation, values: Tensor) -> None:
        if values[..., 0].size > 1:
            figures = {"mean": values.mean(_PIXELS), "variance": values.var(_PIXELS, ddof=1)}
            for role, new in figures.items():
                name, step = stage.parameter(role), self.batch.first_step
                self.write(
                    name, normalising.running(self.read(name), new, stage.momentum, step, NUMPY)
                )

    def _retrace(self, stage: Stage, values: Tensor, error: Tensor) -> Tensor:
        if isinstance(stage, Convolution):
            gradient, error_below = _convolve_back(stage, values, self.read(stage.weights), error)
            self.write(gradient_of(stage.weights), gradient)
            self.write(gradient_of(stage.bias), error.sum(_PIXELS))
            return error_below
        if isinstance(stage, Pooling):
            return _unpool(stage, values, error)
        assert isinstance(stage, Normalisation)
        own = values.mean(_PIXELS), normalising.sharpness(NUMPY, values.var(_PIXELS), stage.epsilon)
        slopes = normalising.slopes(NUMPY, values, error, *own)
        for role, slope in zip(stage.learnt(), slopes):
            self.write(gradient_of(stage.parameter(role)), slope.sum(_PIXELS))
        channel = *own, *self._parameters(stage, "scale"), *(each.mean(_PIXELS) for each in slopes)
        return normalising.Denormalise("identity")(NUMPY, values, error, *channel)[0]

    def _drop(self, each: steps.Drop) -> Tensor:
        values = self.buffers[each.input]
        if isinstance(each, steps.DropBackward):
            values = _through(each.activation, self.buffers[each.values], values)
        kept = kept_units(each.dropout, self.batch, values[0].size).reshape(values.shape)
        return dropout.forward(NUMPY, values, kept, each.dropout.rate)

    def _parameters(self, stage: Stage, *roles: str) -> list[Tensor]:
        return [self.read(stage.parameter(role)) for role in roles]


def sample_keys(seed: int, batch: Batches) -> Tensor:
    first, step = np.array([[seed], [batch.first_step]]).astype(np.uint32)
    return dropout.sample_key(first, step, batch.samples.astype(np.uint32))


def kept_units(drop: steps.Dropout, batch: Batches, units: int) -> Tensor:
    keys, numbers = sample_keys(drop.seed, batch), np.arange(units, dtype=np.uint32)
    return dropout.is_kept(keys[:, None], numbers, dropout.threshold(drop.rate))


def convolve(layer: Convolution, images: Tensor, weights: Tensor) -> Tensor:
    if not layer.domain:
        return np.tensordot(_windows(images, layer.window), weights, 3)
    products = _sum("nyxijc,ijck->nyxijk", _transformed_patches(layer, images), weights)
    outputs = _both_ways(layer.domain.from_products, products).swapaxes(2, 3)
    height, width, filters = layer.result.shape
    return outputs.reshape(len(images), -1, outputs.shape[3] * outputs.shape[4], filters)[
        :, :height, :width
    ]


def _convolve_back(
    layer: Convolution, images: Tensor, weights: Tensor, error: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradient of the weights, and the errors of the images."""
    if not layer.domain:
        gradient = _sum("nyxijc,nyxk->ijck", _windows(images, layer.window), error)
        return gradient, _add_up(_sum("nyxk,ijck->nyxijc", error, weights), layer.window, images)
    step, scheme = (layer.domain.outputs,) * 2, layer.domain
    patches = _windows(error, Window(step, step, after=(step[0] - 1,) * 2))
    slopes = _both_ways(transposed(scheme.from_products), patches)
    gradient = _sum("nyxijc,nyxijk->ijck", _transformed_patches(layer, images), slopes)
    errors = _both_ways(transposed(scheme.of_inputs), _sum("nyxijk,ijck->nyxijc", slopes, weights))
    return gradient, _add_up(errors, layer.patches, images)


def _transformed_patches(layer: Convolution, images: Tensor) -> Tensor:
    assert layer.domain
    return _both_ways(layer.domain.of_inputs, _windows(images, layer.patches))


def _unpool(stage: Pooling, values: Tensor, error: Tensor) -> Tensor:
    windows = _windows(values, stage.window, np.nan)
    flat = windows.reshape(*error.shape[:3], stage.window.taps, -1)
    if stage.takes == "max":
        shares = np.nanargmax(flat, axis=3, keepdims=True) == np.arange(stage.window.taps)[:, None]
    else:
        shares = np.broadcast_to(1 / (~np.isnan(flat)).sum(axis=3, keepdims=True), flat.shape)
    return _add_up((shares * error[:, :, :, None]).reshape(windows.shape), stage.window, values)


def _windows(images: Tensor, window: Window, beyond: float = 0) -> Tensor:
    """(images, down, across, rows of the window, its columns, channels)"""
    views = np.lib.stride_tricks.sliding_window_view(
        _padded(images, window, beyond), window.size, (1, 2)
    )
    return np.moveaxis(views[:, :: window.stride[0], :: window.stride[1]], 3, 5)


def _add_up(windows: Tensor, window: Window, like: Tensor) -> Tensor:
    """The transpose of `_windows`."""
    total, (down, across) = _padded(np.zeros(like.shape), window, 0), windows.shape[1:3]
    for y, x in np.ndindex(window.size):
        part = total[:, y :: window.stride[0], x :: window.stride[1]]
        part[:, :down, :across] += windows[:, :, :, y, x]
    return total[:, window.before[0] :, window.before[1] :][:, : like.shape[1], : like.shape[2]]


def _padded(images: Tensor, window: Window, beyond: float) -> Tensor:
    return np.pad(
        images, [(0, 0), *zip(window.before, window.after), (0, 0)], constant_values=beyond
    )


def _both_ways(matrix: Any, patches: Tensor) -> Tensor:
    constants = np.array(matrix, float)
    return _sum("ia,jb,nyxabc->nyxijc", constants, constants, patches)


def _sum(subscripts: str, *operands: Tensor) -> Tensor:
    return np.einsum(subscripts, *operands, optimize=True)


def _through(activation: str, values: Tensor, error: Tensor) -> Tensor:
    return ACTIVATIONS[activation].backward(NUMPY, values, error)
