"""Fitting a cascade's output weights, which is a convex problem and needs no Quickprop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from brisknet.backends.hardware import Hardware
from brisknet.data.arrays import as_float32
from brisknet.data.dataset import FEATURES, SAMPLE_WEIGHTS, TARGETS
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import NUMPY
from brisknet.model.network import perceptron
from brisknet.model.propagation import Objective, gradient_step
from brisknet.model.step import gradient_of
from brisknet.training.cascade.units import Doubles, Floats, Units

_LBFGS_LIMITS = {"maxiter": 30, "ftol": 1e-4}  # the next unit's fit goes on from this one
_LEAST_CURVATURE = 1e-4


@dataclass(frozen=True)
class Outputs:
    units: Units
    targets: Floats
    activation: str
    hardware: Hardware

    def values(self, weights: Floats) -> Floats:
        with np.errstate(over="ignore"):
            outputs: Floats = ACTIVATIONS[self.activation].forward(NUMPY, self.units.sums(weights))
        return outputs

    def solved(
        self, products: Doubles, sample_weights: Floats, prior: Floats, ridge: float
    ) -> Floats:
        """Least squares, with the weights drawn towards `prior`."""
        rest = self.units.products(sample_weights, self.targets) - products @ prior
        factor = linalg.cho_factor(products + ridge * np.eye(len(products)))
        return as_float32(prior + linalg.cho_solve(factor, rest))

    def descended(
        self, start: Floats, sample_weights: Floats, prior: Floats, ridge: float
    ) -> Floats:
        """The same for cross-entropy: L-BFGS, in coordinates that make the curvature about even."""
        chances = self.values(start)
        curvature = (chances * (1 - chances)).mean(axis=1) + _LEAST_CURVATURE
        hessian = self.units.products(sample_weights * curvature) + ridge * np.eye(len(start))
        basis, slope_at = whitening(hessian), self._cross_entropy(sample_weights)

        def objective(point: Doubles) -> tuple[float, Doubles]:
            weights = start + basis @ point.reshape(start.shape)
            (loss, gradient), away = slope_at(as_float32(weights)), weights - prior
            slope = basis.T @ (gradient + ridge * away)
            return loss + 0.5 * ridge * float((away * away).sum()), slope.ravel()

        origin = np.zeros(start.size)
        result = minimize(objective, origin, method="L-BFGS-B", jac=True, options=_LBFGS_LIMITS)
        return as_float32(start + basis @ result.x.reshape(start.shape))

    def _cross_entropy(self, sample_weights: Floats) -> Callable[[Floats], tuple[float, Floats]]:
        values, own, batch = self.units.values, self.units.own, self.units.batch(sample_weights)
        topology = perceptron([values.shape[1], self.targets.shape[1]], "identity", self.activation)
        backend = self.units.peers.backend(topology, batch.size, self.hardware, learnt=())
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


def whitening(products: Doubles) -> Doubles:
    """An upper triangle that turns the columns into orthonormal ones, each from those before it."""
    upper = linalg.cholesky(products)
    return np.asarray(linalg.solve_triangular(upper, np.eye(len(upper))))
