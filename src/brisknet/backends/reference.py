"""Each operation as a line or two of float64 NumPy. An oracle for tests, never a fallback."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.reference_images import ImageOperations, kept_units
from brisknet.data.features import dense
from brisknet.model import dropout, solvers
from brisknet.model import step as steps
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import NUMPY, Tensor, clip
from brisknet.model.batches import BATCH_SCALARS, Batches
from brisknet.model.embedding import inputs_of, parameter
from brisknet.model.losses import LOSSES
from brisknet.model.network import Topology
from brisknet.model.step import Step, gradient_of, moment_of


class ReferenceBackend(Backend):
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
        tally = 0.0
        for number in range(len(batches)):
            batch = batches[number]
            rows = slice(number * batches.size, (number + 1) * batches.size)
            with np.errstate(all="ignore"):
                tally += batch.credit * self._take(step, arrays, batch, rows)
        return float(tally)

    def _take(self, step: Step, arrays: DataArrays, batch: Batches, rows: slice) -> float:
        for name, count in step.kept.items():
            self._kept.setdefault(name, np.zeros((count, step.widths[name])))
        buffers: dict[str, Tensor] = {name: self._kept[name][rows] for name in step.kept}
        loss, images = 0.0, ImageOperations(step, batch, buffers, self._get, self.write)
        for each in step.operations:
            match each:
                case steps.Gather():
                    buffers[each.output] = dense(arrays[each.array][batch.samples]).astype(float)
                    loss += 0 * buffers[each.output].sum()
                case steps.OneHot():
                    numbers = arrays[each.array][batch.samples, None]
                    buffers[each.output] = 1.0 * (numbers == np.arange(step.widths[each.output]))
                case steps.Join():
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
                    errors = buffers[each.units][:, _block(each)]
                    for role, total in each.part.gradients(values, errors, given).items():
                        self._state[gradient_of(parameter(each.part, role))] = total.astype(float)
                case steps.Forward():
                    if isinstance(each, steps.SparseForward):
                        buffers[each.input] = arrays[each.input][batch.samples].dense()
                    buffers[each.output] = self._forward(each, buffers, batch)
                case steps.Compare():
                    loss += _compare(each, buffers, batch)
                case steps.Backward():
                    buffers[each.output] = self._backward(each, buffers, batch)
                case steps.Gradient():
                    error = buffers[each.error]
                    total = buffers[each.input].T @ error if each.input else error.sum(axis=0)
                    self._state[gradient_of(each.parameter)] = total
                case steps.Update():
                    loss += self._update(each, batch)
                case steps.Emit():
                    outputs = ACTIVATIONS[each.activation].forward(NUMPY, buffers[each.sums])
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
        part = operation.part
        parameters = {role: self._get(parameter(part, role)) for role in part.shapes()}
        return buffers[operation.input][:, inputs_of(part)], parameters

    def _forward(self, layer: steps.Forward, buffers: dict[str, Tensor], batch: Batches) -> Tensor:
        bias = self._get(layer.bias) if layer.bias else 0
        sums = buffers[layer.input] @ self._get(layer.weights) + bias
        sums = sums if layer.limit is None else clip(NUMPY, sums, layer.limit)
        values = ACTIVATIONS[layer.activation].forward(NUMPY, sums)
        if not layer.dropout:
            return values
        kept = kept_units(layer.dropout, batch, values.shape[1])
        return dropout.forward(NUMPY, values, kept, layer.dropout.rate)

    def _backward(
        self, layer: steps.Backward, buffers: dict[str, Tensor], batch: Batches
    ) -> Tensor:
        activation, values = ACTIVATIONS[layer.activation], buffers[layer.values]
        error = buffers[layer.error] @ self._get(layer.weights).T
        if not layer.dropout:
            return activation.backward(NUMPY, values, error)
        kept = kept_units(layer.dropout, batch, values.shape[1])
        return dropout.backward(NUMPY, activation, values, error, kept, layer.dropout.rate)

    def _update(self, update: steps.Update, batch: Batches) -> float:
        rule = solvers.RULES[update.rule]
        names = [update.parameter, *(moment_of(update.parameter, each) for each in rule.moments)]
        weight, *moments = map(self._get, names)
        gradient = self._get(gradient_of(update.parameter))
        scalars = {name: getattr(batch, name) for name in BATCH_SCALARS}
        new, after = solvers.update(NUMPY, rule, weight, gradient, moments, update.scalars, scalars)
        self._state.update(zip(names, [new, *after]))
        return (
            0.5 * update.tally_factor * update.constants["alpha"] * float((weight * weight).sum())
        )


def _block(operation: steps.Embed | steps.EmbeddingGradient) -> slice:
    return slice(operation.first_unit, operation.first_unit + operation.part.units)


def _compare(compare: steps.Compare, buffers: dict[str, Tensor], batch: Batches) -> float:
    formula = LOSSES[compare.loss][compare.activation]
    factor, floor = compare.smoothing
    targets = buffers[compare.targets] * factor + floor
    losses, slopes = formula(NUMPY, buffers[compare.sums], targets)
    weights = buffers[compare.sample_weights] if compare.sample_weights else 1.0
    buffers[compare.error] = slopes * weights * batch.scale
    return float((losses * weights).sum()) * compare.tally_factor
