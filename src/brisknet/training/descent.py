"""Bunch-mode gradient descent: the learner behind the sgd and adam solvers."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.backends.cpu.order import shuffled
from brisknet.data.dataset import OUTPUTS, Dataset
from brisknet.data.decoding import Decoding
from brisknet.model.arithmetic import Tensor
from brisknet.model.model import TrainingState
from brisknet.model.network import Arrays
from brisknet.model.propagation import Objective, evaluation_step, training_step
from brisknet.model.solvers import RULES
from brisknet.model.step import Bunches, Dropout, Step, moment_of
from brisknet.settings import Settings, bunch_size, dropout_rates
from brisknet.training import schedules
from brisknet.training.driver import Evaluation

_WORK_BETWEEN_PAUSES = 3e9
"""Connections times cases: about a tenth of a second."""
_MOST_BUNCHES_BETWEEN_PAUSES = 1 << 15
_SMALLEST_EPSILON = 1e-37  # anything less would be flushed to zero, and then 0 / 0 can happen


class Descent:
    def __init__(
        self, backend: Backend, settings: Settings, state: TrainingState, decoding: Decoding
    ) -> None:
        self._backend, self._settings = backend, settings
        self._state, self._decoding = state, decoding
        self._rule_name = _rule_name(settings)
        self._rule = RULES[self._rule_name]
        names = ("alpha", "weight_decay", *self._rule.constants)
        self._constants = {name: float(getattr(settings, name)) for name in names}
        if "epsilon" in self._constants:
            self._constants["epsilon"] = max(settings.epsilon, _SMALLEST_EPSILON)
        self._steps: dict[tuple[bool, bool], Step] = {}
        self._connections = backend.topology.connections()

    def epoch(self, data: Dataset) -> Iterator[tuple[int, float]]:
        state, step, arrays = self._state, self._step(data, learns=True), data.arrays()
        order, size = self._order(data), bunch_size(self._settings, len(data))
        affordable = int(_WORK_BETWEEN_PAUSES / (self._connections * (size + 8)))
        stride = size * min(max(1, affordable), _MOST_BUNCHES_BETWEEN_PAUSES)
        total = 0.0
        for first in range(0, len(order), stride):
            bunches = self._bunches(data, order[first : first + stride], size, first)
            state.steps += len(bunches)
            state.solver_steps += len(bunches)
            total += self._backend.run(step, arrays, bunches)
            yield first + len(bunches.cases), total
        state.solver_epochs += 1

    def evaluate(self, data: Dataset) -> Evaluation:
        outputs = np.empty((len(data), self._decoding.width), np.float32)
        arrays = data.arrays() | {OUTPUTS: outputs}
        total = self._backend.run(
            self._step(data, learns=False), arrays, Bunches(data.cases, len(data))
        )
        weights = None if data.case_weights is None else data.case_weights[data.cases]
        loss = total / (len(data) if weights is None else float(weights.sum(dtype=np.float64)))
        with np.errstate(all="ignore"):  # the driver reports outputs that are not finite
            return Evaluation(
                loss, self._decoding.score(outputs, data.targets[data.cases], weights)
            )

    def recover_from_stall(self) -> bool:
        return schedules.recover_from_stall(self._settings, self._state)

    def parameters(self) -> Arrays:
        return self._backend.parameters()

    def restore(self, parameters: Arrays) -> None:
        self._backend.load(parameters)

    def moments(self) -> Arrays:
        parameters = self._backend.topology.shapes()
        names = [moment_of(each, moment) for each in parameters for moment in self._rule.moments]
        return {name: self._backend.read(name) for name in names}

    def _order(self, data: Dataset) -> NDArray[np.int64]:
        if not self._settings.shuffle:
            return data.cases
        return shuffled(data.cases, self._state.seed, self._state.epochs)

    def _bunches(self, data: Dataset, cases: NDArray[np.int64], size: int, done: int) -> Bunches:
        starts = np.arange(0, len(cases), size)
        rows = np.minimum(size, len(cases) - starts)
        scale: Tensor = 1 / rows
        if data.case_weights is not None:
            totals = np.add.reduceat(data.case_weights[cases], starts, dtype=np.float64)
            scale = np.divide(1, totals, out=np.zeros(len(starts)), where=totals > 0)
        rate = schedules.learning_rate(
            self._settings, self._state, (done + starts + rows / 2) / len(data)
        )
        counts = self._state.solver_steps + 1.0 + np.arange(len(starts))
        solver_rate = rate * self._rule.rate_factor(counts, self._constants)
        return Bunches(cases, size, self._state.steps, scale, rows * scale, rate, solver_rate)

    def _step(self, data: Dataset, learns: bool) -> Step:
        key = (learns, data.case_weights is not None)
        if key not in self._steps:
            topology, objective = self._backend.topology, self._objective(data)
            self._steps[key] = (
                training_step(topology, objective, self._rule_name, self._constants)
                if learns
                else evaluation_step(topology, objective)
            )
        return self._steps[key]

    def _objective(self, data: Dataset) -> Objective:
        layers = zip(self._backend.topology.layers, dropout_rates(self._settings))
        dropout = {
            layer.name: Dropout(rate, (self._state.seed + number) % 2**32)
            for number, (layer, rate) in enumerate(layers)
            if rate
        }
        class_numbers, weighted = data.targets.dtype == np.int32, data.case_weights is not None
        return Objective(self._settings.loss, class_numbers, weighted, dropout)


def _rule_name(settings: Settings) -> str:
    if settings.solver == "sgd":
        return "nesterov" if settings.nesterovs_momentum else "momentum"
    return settings.solver
