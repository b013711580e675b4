"""The reference back end: each operation as a line or two of float64 NumPy.

It is an oracle for tests, never a fallback.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays
from brisknet.data.features import dense
from brisknet.model import solvers
from brisknet.model import step as steps
from brisknet.model.embedding import inputs_of, parameter
from brisknet.model.formulas import (
    ACTIVATIONS,
    LOSSES,
    NUMPY,
    BatchNormBackward,
    BatchNormForward,
    Tensor,
    batch_norm_gradients,
    clip,
    inverse_std_of,
    running_average,
)
from brisknet.model.network import Topology
from brisknet.model.randomness import (
    augmentation_moves,
    dropout_backward,
    dropout_forward,
    dropout_threshold,
    is_kept,
    sample_key,
)
from brisknet.model.stages import Convolution, Normalisation, Pooling, Stage, Window
from brisknet.model.step import BATCH_SCALARS, Batches, Step, gradient_of, moment_of
from brisknet.model.winograd import transposed

_PIXELS = (0, 1, 2)


class ReferenceBackend(Backend):
    """Interprets a step's operations one by one, in float64."""

    def __init__(self, topology: Topology) -> None:
        super().__init__(topology)
        self._state: dict[str, NDArray[np.float64]] = {}
        self._kept: dict[str, NDArray[np.float64]] = {}

    def read(self, name: str) -> NDArray[np.float32]:
        return self._get(name).astype(np.float32)

    def write(self, name: str, values: NDArray[Any]) -> None:
        self._state[name] = np.array(values, np.float64)

    def _get(self, name: str) -> NDArray[np.float64]:
        if name not in self._state:
            return np.zeros(self._shapes[steps.parameter_of(name, self._shapes)])
        return self._state[name]

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        total_loss = 0.0
        for number in range(len(batches)):
            batch = batches[number]
            rows = slice(number * batches.size, (number + 1) * batches.size)
            with np.errstate(all="ignore"):
                total_loss += batch.loss_weight * self._take(step, arrays, batch, rows)
        return float(total_loss)

    def _take(self, step: Step, arrays: DataArrays, batch: Batches, rows: slice) -> float:
        """Take the step with one batch, and return its loss."""
        for name, count in step.kept.items():
            self._kept.setdefault(name, np.zeros((count, step.widths[name])))
        buffers: dict[str, Tensor] = {name: self._kept[name][rows] for name in step.kept}
        loss, images = 0.0, _ImageOperations(step, batch, buffers, self._get, self.write)
        for each in step.operations:
            match each:
                case steps.Gather():
                    buffers[each.output] = dense(arrays[each.array][batch.samples]).astype(float)
                    loss += 0 * buffers[each.output].sum()
                case steps.GatherOneHot():
                    numbers = arrays[each.array][batch.samples, None]
                    buffers[each.output] = 1.0 * (numbers == np.arange(step.widths[each.output]))
                case steps.Concat():
                    names = [each.output, *each.inputs] if each.first_column else each.inputs
                    buffers[each.output] = np.hstack([buffers[name] for name in names])
                case steps.Apply():
                    inputs = (buffers.get(name, self._state.get(name)) for name in each.inputs)
                    buffers.update(zip(each.outputs, each.formula(NUMPY, *inputs)))
                case steps.Embed():
                    shape = len(batch.samples), step.widths[each.units]
                    units = buffers.setdefault(each.units, np.zeros(shape))
                    units[:, _block(each)] = each.part.forward(*self._given(each, buffers))
                case steps.EmbeddingGradient():
                    values, given = self._given(each, buffers)
                    grads = buffers[each.units][:, _block(each)]
                    for role, total in each.part.gradients(values, grads, given).items():
                        self._state[gradient_of(parameter(each.part, role))] = total.astype(float)
                case steps.Forward():
                    if isinstance(each, steps.SparseForward):
                        buffers[each.input] = arrays[each.input][batch.samples].dense()
                    buffers[each.output] = self._forward(each, buffers, batch)
                case steps.ComputeLoss():
                    loss += _compute_loss(each, buffers, batch)
                case steps.Backward():
                    buffers[each.output] = self._backward(each, buffers, batch)
                case steps.Gradient():
                    grad = buffers[each.grad]
                    total = buffers[each.input].T @ grad if each.input else grad.sum(axis=0)
                    self._state[gradient_of(each.parameter)] = total
                case steps.Update():
                    loss += self._update(each, batch)
                case steps.WriteOutputs():
                    outputs = ACTIVATIONS[each.activation].forward(NUMPY, buffers[each.logits])
                    arrays[each.array][rows] = outputs
                case _ if isinstance(each, steps.ImageOperation):
                    images.take(each, arrays)
                case _:
                    raise NotImplementedError(f"the reference is one process, and has no {each}")
        for name in step.kept:
            self._kept[name][rows] = buffers[name]
        return loss

    def _given(
        self, operation: steps.Embed | steps.EmbeddingGradient, buffers: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the inputs and the parameters of an embedding's part."""
        part = operation.part
        parameters = {role: self._get(parameter(part, role)) for role in part.shapes()}
        return buffers[operation.input][:, inputs_of(part)], parameters

    def _forward(self, layer: steps.Forward, buffers: dict[str, Tensor], batch: Batches) -> Tensor:
        bias = self._get(layer.bias) if layer.bias else 0
        preactivation = buffers[layer.input] @ self._get(layer.weights) + bias
        preactivation = (
            preactivation if layer.limit is None else clip(NUMPY, preactivation, layer.limit)
        )
        values = ACTIVATIONS[layer.activation].forward(NUMPY, preactivation)
        if not layer.dropout:
            return values
        kept = _kept_units(layer.dropout, batch, values.shape[1])
        return dropout_forward(NUMPY, values, kept, layer.dropout.rate)

    def _backward(
        self, layer: steps.Backward, buffers: dict[str, Tensor], batch: Batches
    ) -> Tensor:
        activation, values = ACTIVATIONS[layer.activation], buffers[layer.values]
        grad = buffers[layer.grad] @ self._get(layer.weights).T
        if not layer.dropout:
            return activation.backward(NUMPY, values, grad)
        kept = _kept_units(layer.dropout, batch, values.shape[1])
        return dropout_backward(NUMPY, activation, values, grad, kept, layer.dropout.rate)

    def _update(self, update: steps.Update, batch: Batches) -> float:
        """Update a parameter and its moments, and return its L2 penalty."""
        rule = solvers.RULES[update.rule]
        names = [update.parameter, *(moment_of(update.parameter, each) for each in rule.moments)]
        weight, *moments = map(self._get, names)
        gradient = self._get(gradient_of(update.parameter))
        scalars = {name: getattr(batch, name) for name in BATCH_SCALARS}
        new, after = solvers.update(NUMPY, rule, weight, gradient, moments, update.scalars, scalars)
        self._state.update(zip(names, [new, *after]))
        return 0.5 * update.loss_factor * update.constants["alpha"] * float((weight * weight).sum())


@dataclass
class _ImageOperations:
    """Interprets the operations on images, for one batch."""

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
            case steps.StageForward():
                buffers[each.stage.name] = self._stage_forward(each, buffers[each.input])
            case steps.StageBackward():
                values = buffers[each.input]
                grad = self._stage_backward(each.stage, values, buffers[each.grad])
                if each.output:
                    buffers[each.output] = _activation_backward(each.activation, values, grad)
            case steps.ImageDropout():
                buffers[each.output] = self._drop(each)
            case steps.Flatten():
                buffers[each.rows] = buffers[each.images].reshape(len(self.batch.samples), -1)
            case steps.Unflatten():
                shape = self.step.extents[each.images].shape
                buffers[each.images] = buffers[each.rows].reshape(-1, *shape)

    def _gather(self, each: steps.GatherImages, array: NDArray[Any]) -> Tensor:
        flips, shift, seed = vars(each.augmentation).values()
        (height, width, _), images = each.stage.source.shape, []
        keys = _sample_keys(seed, self.batch)
        for sample, flip, top, left in zip(
            self.batch.samples, *augmentation_moves(keys, flips, shift)
        ):
            image = array[sample].reshape(each.stage.source.shape)
            image = np.pad(image, [(shift, shift), (shift, shift), (0, 0)], "edge")
            image = image[top : top + height, left : left + width]
            images.append(image[:, ::-1] if flip else image)
        mean, scale = self._parameters(each.stage, "mean", "scale")
        return (np.array(images) - mean) / scale

    def _stage_forward(self, each: steps.StageForward, values: Tensor) -> Tensor:
        stage = each.stage
        if isinstance(stage, Convolution):
            weights, bias = self._parameters(stage, "weights", "bias")
            return ACTIVATIONS[stage.activation].forward(
                NUMPY, _convolve(stage, values, weights) + bias
            )
        if isinstance(stage, Pooling):
            windows = _windows(values, stage.window, np.nan)
            return (np.nanmax if stage.takes == "max" else np.nanmean)(windows, axis=(3, 4))
        mean, variance = self._parameters(stage, "mean", "variance")
        if each.training:
            self._keep_running(stage, values)
            mean, variance = values.mean(_PIXELS), values.var(_PIXELS)
        inverse_std = inverse_std_of(NUMPY, variance, stage.epsilon)
        learnt = self._parameters(stage, "scale", "shift")
        return BatchNormForward(stage.activation)(NUMPY, values, mean, inverse_std, *learnt)[0]

    def _keep_running(self, stage: Normalisation, values: Tensor) -> None:
        if values[..., 0].size > 1:
            figures = {"mean": values.mean(_PIXELS), "variance": values.var(_PIXELS, ddof=1)}
            for role, new in figures.items():
                name, step = stage.parameter(role), self.batch.first_step
                self.write(
                    name,
                    running_average(self.read(name), new, stage.momentum, step, NUMPY),
                )

    def _stage_backward(self, stage: Stage, values: Tensor, grad: Tensor) -> Tensor:
        if isinstance(stage, Convolution):
            gradient, grad_below = _convolve_back(stage, values, self.read(stage.weights), grad)
            self.write(gradient_of(stage.weights), gradient)
            self.write(gradient_of(stage.bias), grad.sum(_PIXELS))
            return grad_below
        if isinstance(stage, Pooling):
            return _unpool(stage, values, grad)
        assert isinstance(stage, Normalisation)
        own = (
            values.mean(_PIXELS),
            inverse_std_of(NUMPY, values.var(_PIXELS), stage.epsilon),
        )
        terms = batch_norm_gradients(NUMPY, values, grad, *own)
        for role, term in zip(stage.learnt(), terms):
            self.write(gradient_of(stage.parameter(role)), term.sum(_PIXELS))
        channel = *own, *self._parameters(stage, "scale"), *(each.mean(_PIXELS) for each in terms)
        return BatchNormBackward("identity")(NUMPY, values, grad, *channel)[0]

    def _drop(self, each: steps.ImageDropout) -> Tensor:
        values = self.buffers[each.input]
        if isinstance(each, steps.ImageDropoutBackward):
            values = _activation_backward(each.activation, self.buffers[each.values], values)
        kept = _kept_units(each.dropout, self.batch, values[0].size).reshape(values.shape)
        return dropout_forward(NUMPY, values, kept, each.dropout.rate)

    def _parameters(self, stage: Stage, *roles: str) -> list[Tensor]:
        return [self.read(stage.parameter(role)) for role in roles]


def _sample_keys(seed: int, batch: Batches) -> Tensor:
    first, step = np.array([[seed], [batch.first_step]]).astype(np.uint32)
    return sample_key(first, step, batch.samples.astype(np.uint32))


def _kept_units(drop: steps.DropoutSpec, batch: Batches, units: int) -> Tensor:
    """Return dropout's mask, as (samples, units)."""
    keys, numbers = _sample_keys(drop.seed, batch), np.arange(units, dtype=np.uint32)
    return is_kept(keys[:, None], numbers, dropout_threshold(drop.rate))


def _convolve(layer: Convolution, images: Tensor, weights: Tensor) -> Tensor:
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


def _compute_loss(
    operation: steps.ComputeLoss, buffers: dict[str, Tensor], batch: Batches
) -> float:
    formula = LOSSES[operation.loss][operation.activation]
    factor, floor = operation.smoothing
    targets = buffers[operation.targets] * factor + floor
    losses, grads = formula(NUMPY, buffers[operation.logits], targets)
    weights = buffers[operation.sample_weights] if operation.sample_weights else 1.0
    buffers[operation.grad] = grads * weights * batch.scale
    return float((losses * weights).sum()) * operation.loss_factor


def _convolve_back(
    layer: Convolution, images: Tensor, weights: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradient of the weights, and the gradient at the images."""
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
        _padded(images, window, beyond), window.size, (1, 2)
    )
    return np.moveaxis(views[:, :: window.stride[0], :: window.stride[1]], 3, 5)


def _add_up(windows: Tensor, window: Window, like: Tensor) -> Tensor:
    """Add overlapping windows back into images, which is the transpose of `_windows`."""
    total, (down, across) = _padded(np.zeros(like.shape), window, 0), windows.shape[1:3]
    for y, x in np.ndindex(window.size):
        part = total[:, y :: window.stride[0], x :: window.stride[1]]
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


def _activation_backward(activation: str, values: Tensor, grad: Tensor) -> Tensor:
    return ACTIVATIONS[activation].backward(NUMPY, values, grad)
