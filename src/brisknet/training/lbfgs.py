"""SciPy's L-BFGS, on the loss and gradient that the kernels give."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult, minimize

from brisknet.data.arrays import as_float32
from brisknet.data.dataset import Dataset
from brisknet.model.formulas import is_averaged
from brisknet.model.propagation import gradient_step
from brisknet.model.step import Batches, gradient_of
from brisknet.training.blas import one_blas_thread
from brisknet.training.driver import Driver, StopReason
from brisknet.training.losses import formula_of
from brisknet.training.solvers import Solver

Vector = NDArray[np.float64]


class Lbfgs(Solver):
    """Trains by L-BFGS. An epoch is one iteration, which may pass over the data several times."""

    def train(self, data: Dataset, driver: Driver) -> None:
        settings, names = self._settings, self._backend.topology.shapes()
        objective, outputs = self._loss_and_gradient(data), self._summed_outputs

        def after_iteration(intermediate_result: OptimizeResult) -> None:
            self._move_to(reached := intermediate_result.x)
            point[:] = reached
            if not driver.goes_on(intermediate_result.fun / outputs):
                raise StopIteration

        point = np.concatenate([self._backend.read(name).ravel() for name in names], dtype=float)
        driver.advance(0, first_loss := objective(point)[0])
        limits = {"maxiter": settings.max_iter, "maxfun": settings.max_fun, "gtol": settings.tol}
        try:
            with one_blas_thread():
                result = minimize(
                    objective,
                    point.copy(),
                    method="L-BFGS-B",
                    jac=True,
                    callback=after_iteration,
                    options=limits,
                )
        finally:
            self._move_to(point)  # from wherever the line search was
        if not self._state.latest_epochs:
            driver.goes_on(first_loss / outputs)
        if result.nfev > settings.max_fun:
            driver.stop_reason = driver.stop_reason or StopReason.EPOCH_LIMIT

    def recover_from_stall(self) -> bool:
        """Go on after a stall, since in scikit-learn `tol` only bounds the gradient."""
        return not self._settings.early_stopping

    @property
    def _summed_outputs(self) -> int:
        """The factor between the reported loss and the one that is minimised.

        Squared error is reported as a mean over the outputs, and its gradient is their sum's.
        """
        activation = self._backend.topology.output_activation
        loss = formula_of(self._settings, activation)
        return self._decoding.width if is_averaged(loss, activation) else 1

    def _loss_and_gradient(self, data: Dataset) -> Callable[[Vector], tuple[float, Vector]]:
        """Make SciPy's objective, with the L2 penalty. Pruned weights get no gradient."""
        backend, mean = self._backend, 1 / data.total_weight()
        shapes = backend.topology.shapes()
        batch = Batches(
            data.samples, len(data), scale=mean, loss_weight=mean * self._summed_outputs
        )
        step = gradient_step(backend.topology, self._objective(data))
        take_step = backend.prepared(step, data.arrays(), batch)
        is_weight = np.concatenate(
            [np.full(math.prod(each), len(each) == 2) for each in shapes.values()]
        )

        pruned = {name for name, each in backend.topology.graph.parameters.items() if each.pruned}
        moves = np.concatenate(
            [(backend.read(name) != 0).ravel() | (name not in pruned) for name in shapes]
        )

        def objective(point: Vector) -> tuple[float, Vector]:
            self._move_to(point)
            loss, pull = take_step(), self._settings.alpha * mean * point * is_weight
            gradient = np.concatenate([backend.read(gradient_of(name)).ravel() for name in shapes])
            return loss + 0.5 * float(pull @ point), (gradient + pull) * moves

        return objective

    def _move_to(self, point: Vector) -> None:
        first = 0
        for name, shape in self._backend.topology.shapes().items():
            self._backend.write(
                name, as_float32(point[first : first + math.prod(shape)]).reshape(shape)
            )
            first += math.prod(shape)
