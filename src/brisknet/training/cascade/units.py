"""A cascade's frozen units with their cached values, and the output layer fitted on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.optimize import minimize

from brisknet.backends.hardware import Hardware
from brisknet.data.arrays import as_float32
from brisknet.data.dataset import FEATURES, SAMPLE_WEIGHTS, TARGETS, Dataset
from brisknet.expressions import NUMPY
from brisknet.model.formulas import ACTIVATIONS, activation_of, clip
from brisknet.model.network import INPUT, Arrays, DenseLayer, Net, Topology, perceptron
from brisknet.model.propagation import Objective, gradient_step
from brisknet.model.step import Batches, gradient_of
from brisknet.training.job import SINGLE_PROCESS, ProcessGroup

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
_ROWS_AT_ONCE = 2048
_LBFGS_LIMITS = {"maxiter": 30, "ftol": 1e-4}  # the next unit's fit goes on from this one
_LEAST_CURVATURE = 1e-4


class FrozenUnits:
    """The hidden units so far, with their values for every row.

    `values` has a row for each sample, and as columns a one, the inputs, and the units from the
    oldest on. Every matrix of weights here has a row for each of those, so the bias comes first.
    Among several processes it has only this one's rows, yet the methods take and give all of them.
    """

    def __init__(
        self, network: Net, data: Dataset, processes: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.inputs, self.processes, self._rows = (
            network.topology.inputs,
            processes,
            len(data.features),
        )
        self._owned = own = processes.own_rows(self._rows)
        self.own = slice(None) if own is None else slice(own.start, own.stop)
        features = data.matrix(self.own)
        self.values = np.column_stack([np.ones(len(features), np.float32), features])
        self.layers: list[DenseLayer] = []
        self.parameters: Arrays = {}
        for layer in network.layered.layers[:-1]:
            self._freeze(layer, stacked(layer, network.parameters))

    def __len__(self) -> int:
        return sum(layer.units for layer in self.layers)

    def add(self, weights: Floats, activation: str) -> None:
        self._freeze(self.layer_above(f"unit{len(self) + 1}", 1, activation), weights[:, None])

    def keep_only(self, parameters: Arrays) -> None:
        """Drop the latest units, back to those that `parameters` has."""
        self.layers = [layer for layer in self.layers if layer.weights in parameters]
        self.parameters = {
            name: each for name, each in self.parameters.items() if name in parameters
        }
        columns = 1 + self.inputs + sum(layer.units for layer in self.layers)
        self.values = np.ascontiguousarray(self.values[:, :columns])

    def layer_above(self, name: str, units: int, activation: str) -> DenseLayer:
        """Make a layer that the inputs and all the units feed."""
        return DenseLayer(name, (INPUT, *(layer.name for layer in self.layers)), units, activation)

    def network(self, output_weights: Floats, activation: str) -> Net:
        output = self.layer_above("output", output_weights.shape[1], activation)
        topology = Topology(self.inputs, (*self.layers, output))
        return Net(topology, self.parameters | _unstacked(output, output_weights))

    def top_layer(self) -> range:
        """Find the columns of the newest units of which none has a weight from another."""
        first = stop = self.values.shape[1]
        for number, layer in reversed(list(enumerate(self.layers))):
            start = first - layer.units
            above = (self.parameters[each.weights] for each in self.layers[number + 1 :])
            if any(weights[start - 1 : first - 1].any() for weights in above):
                break
            first = start
        return range(first, stop)

    def products(self, sample_weights: Floats, others: Floats | None = None) -> Doubles:
        """Give the weighted sums of every column times every other, or times those of `others`."""
        columns, sample_weights = self.values.shape[1], sample_weights[self.own]
        others = None if others is None else others[self.own]
        total = np.zeros((columns, columns if others is None else others.shape[1]))
        for first in range(0, len(self.values), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            roots = np.sqrt(sample_weights[rows, None], dtype=float)
            left = self.values[rows] * roots
            total += left.T @ (left if others is None else others[rows] * roots)
        return self.processes.all_reduce(total)

    def preactivations(self, weights: Floats) -> Floats:
        return self.processes.all_gather(self.values @ weights, self._rows)

    def sums_over_rows(self, factors: Floats) -> Floats:
        """Give the sums of every column times each column of `factors`."""
        return self.processes.all_reduce(self.values.T @ factors[self.own])

    def batch(self, sample_weights: Floats, solver_rate: float = 0.0) -> Batches:
        """Make one batch of the samples that have any weight, for steps over `values`."""
        samples, owned = np.flatnonzero(sample_weights) - (self.own.start or 0), None
        if self._owned is not None:
            owned = range(len(self._owned))
        return Batches(samples, len(samples), solver_rate=solver_rate, owned=owned)

    def _freeze(self, layer: DenseLayer, weights: Floats) -> None:
        preactivations = self.values @ weights
        if layer.limit is not None:
            preactivations = clip(NUMPY, preactivations, layer.limit)
        with np.errstate(over="ignore"):
            values = activation_of(layer.activation)(NUMPY, preactivations)
        self.values = np.hstack([self.values, values], dtype=np.float32)
        self.parameters |= _unstacked(layer, weights)
        self.layers.append(layer)


@dataclass(frozen=True)
class OutputLayer:
    """Fits a cascade's output weights, which is a convex problem and needs no Quickprop."""

    units: FrozenUnits
    targets: Floats
    activation: str
    hardware: Hardware

    def values(self, weights: Floats) -> Floats:
        with np.errstate(over="ignore"):
            outputs: Floats = ACTIVATIONS[self.activation](
                NUMPY, self.units.preactivations(weights)
            )
        return outputs

    def least_squares(
        self, products: Doubles, sample_weights: Floats, prior: Floats, ridge: float
    ) -> Floats:
        """Solve for linear outputs' weights, which a ridge draws towards `prior`."""
        rest = self.units.products(sample_weights, self.targets) - products @ prior
        factor = linalg.cho_factor(products + ridge * np.eye(len(products)))
        return as_float32(prior + linalg.cho_solve(factor, rest))

    def minimise_cross_entropy(
        self, start: Floats, sample_weights: Floats, prior: Floats, ridge: float
    ) -> Floats:
        """Fit them for probabilities by L-BFGS, in coordinates that even out the curvature."""
        probabilities = self.values(start)
        curvature = (probabilities * (1 - probabilities)).mean(axis=1) + _LEAST_CURVATURE
        hessian = self.units.products(sample_weights * curvature) + ridge * np.eye(len(start))
        basis, loss_and_gradient = whitening(hessian), self._cross_entropy(sample_weights)

        def objective(point: Doubles) -> tuple[float, Doubles]:
            weights = start + basis @ point.reshape(start.shape)
            (loss, gradient), away = loss_and_gradient(as_float32(weights)), weights - prior
            in_basis = basis.T @ (gradient + ridge * away)
            return loss + 0.5 * ridge * float((away * away).sum()), in_basis.ravel()

        origin = np.zeros(start.size)
        result = minimize(objective, origin, method="L-BFGS-B", jac=True, options=_LBFGS_LIMITS)
        return as_float32(start + basis @ result.x.reshape(start.shape))

    def _cross_entropy(self, sample_weights: Floats) -> Callable[[Floats], tuple[float, Floats]]:
        values, own, batch = self.units.values, self.units.own, self.units.batch(sample_weights)
        topology = perceptron([values.shape[1], self.targets.shape[1]], "identity", self.activation)
        backend = self.units.processes.backend(topology, batch.size, self.hardware, learnt=())
        name = topology.output.weights
        take_step = backend.prepared(
            gradient_step(topology, Objective("log_loss", weighted=True)),
            {
                FEATURES: values,
                TARGETS: self.targets[own],
                SAMPLE_WEIGHTS: sample_weights[own, None],
            },
            batch,
        )

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            backend.write(name, weights)
            return take_step(), backend.read(gradient_of(name))

        return loss_and_gradient


def stacked(layer: DenseLayer, parameters: Arrays) -> Floats:
    """Join a layer's bias and weights into one matrix, with the bias first."""
    return np.vstack([parameters[layer.bias], parameters[layer.weights]])


def whitening(products: Doubles) -> Doubles:
    """Give the upper triangle that makes the columns orthonormal, each from those before it."""
    upper = linalg.cholesky(products)
    return np.asarray(linalg.solve_triangular(upper, np.eye(len(upper))))


def _unstacked(layer: DenseLayer, weights: Floats) -> Arrays:
    return {layer.weights: weights[1:].copy(), layer.bias: weights[0].copy()}
