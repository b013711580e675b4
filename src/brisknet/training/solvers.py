"""The learners behind a perceptron's solvers: their base classes, and Quickprop and Rprop.

Mini-batch descent is in `descent`, and L-BFGS in `lbfgs`.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.config.settings import MLPSettings, dropout_rates
from brisknet.data.arrays import is_finite
from brisknet.data.dataset import OUTPUTS, Dataset
from brisknet.data.decoding import Decoding, worst_error
from brisknet.formats.sealed import Deferred, prefixed, under
from brisknet.model.graph import Graph
from brisknet.model.model import TrainingState
from brisknet.model.network import Arrays, Net, layered
from brisknet.model.propagation import Objective, evaluation_step, training_step
from brisknet.model.randomness import DropoutSpec
from brisknet.model.solvers import RULES
from brisknet.model.step import Batches, Step, moment_of, parameter_of
from brisknet.training import perceptron
from brisknet.training.checkpoint import Snapshot
from brisknet.training.driver import Driver, Evaluation, Learner, StopReason
from brisknet.training.losses import formula_of, is_judged_by_loss

_TRIAL_SAMPLES, _TRIAL_WORK = 8, 10**9
_SMALLEST_EPSILON = 1e-37  # anything less would be flushed to zero, and then 0 / 0 can happen
_SETBACK = 3.0
"""A loss this many times the attempt's lowest is past mending by further steps."""
_UNSETTLED = 1.1
_RATE_CUT, _MOST_RATE_CUTS = 4, 12


class Solver(Learner):
    """A learner for one network of a fixed shape, whose weights are in a back end."""

    def __init__(
        self, backend: Backend, settings: MLPSettings, state: TrainingState, decoding: Decoding
    ) -> None:
        self._backend, self._settings = backend, settings
        self._state, self._decoding = state, decoding
        self._steps: dict[tuple[bool, ...], Step] = {}

    def evaluate(self, data: Dataset) -> Evaluation:
        loss, outputs = self._loss_and_outputs(data)
        with np.errstate(all="ignore"):  # the driver reports outputs that are not finite
            score = self._decoding.score(outputs, data.targets[data.samples], data.chosen_weights())
        return Evaluation(loss, score)

    def monitored_metric(self, loss: float, validation: Evaluation | None) -> float:
        if not (validation and self._settings.early_stopping):
            return -loss
        by_loss = is_judged_by_loss(self._settings, self._decoding)
        return -validation.loss if by_loss else validation.score

    def succeeds(self, data: Dataset) -> bool:
        goal = self._settings.success_error
        return (
            goal is not None
            and worst_error(self._decoding, self._loss_and_outputs(data)[1], data) < goal
        )

    def parameters(self) -> Arrays:
        return self._backend.parameters()

    def restore(self, parameters: Arrays) -> None:
        self._backend.load(parameters)

    def share_of(self, name: str, whole: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._backend.share_of(name, whole)

    def whole_of(self, name: str, share: NDArray[np.float32]) -> Deferred:
        shapes = self._backend.topology.shapes()
        shape = shapes[parameter_of(name, shapes)]
        return Deferred(shape, partial(self._backend.whole_of, name, share))

    def moments(self) -> Arrays:
        """Read the solver's state for each weight, such as Adam's two moments."""
        return {}

    def forget_data(self) -> None:
        """Let go of the caller's arrays, and of any copy of them on a device."""
        self._backend.forget_data()

    def checked_network(self, data: Dataset) -> Net:
        """Give the trained network, after checking that its weights and outputs are finite.

        No loss has seen the last update, which can leave weights that are finite but absurd.
        """
        trial, parameters = self._trial_outputs(data), self._backend.last_parameters()
        if not all(map(is_finite, [trial, *parameters.values()])):
            raise self.divergence(max(1, self._state.latest_epochs))
        return Net(self._backend.topology, parameters)

    def _trial_outputs(self, data: Dataset) -> NDArray[np.float32]:
        samples = min(_TRIAL_SAMPLES, max(1, _TRIAL_WORK // self._backend.multiply_adds))
        features = data.features[data.samples[:samples]]
        trial = np.empty((len(features), self._decoding.width), np.float32)
        self._backend.predict(features, trial)
        return trial

    def _loss_and_outputs(self, data: Dataset) -> tuple[float, NDArray[np.float32]]:
        key = (False, data.sample_weights is not None, data.is_sparse)
        if key not in self._steps:
            self._steps[key] = evaluation_step(self._backend.topology, self._objective(data))
        outputs = np.empty((len(data), self._decoding.width), np.float32)
        arrays = data.arrays() | {OUTPUTS: outputs}
        total = self._backend.run(self._steps[key], arrays, Batches(data.samples, len(data)))
        return total / data.total_weight(), outputs

    def _objective(self, data: Dataset) -> Objective:
        settings, structure = self._settings, self._backend.topology
        dropout = {
            name: DropoutSpec(rate, (self._state.seed + number) % 2**32)
            for number, (name, rate) in enumerate(self._dropout_rates())
            if rate
        }
        class_numbers, weighted = data.targets.dtype == np.int32, data.sample_weights is not None
        offset = settings.solver == "quickprop" and settings.sigmoid_prime_offset
        loss = formula_of(settings, structure.output_activation)
        objective = Objective(loss, class_numbers, weighted, dropout, offset, sparse=data.is_sparse)
        is_mixed = settings.precision == "mixed"
        return replace(objective, clip_norm=settings.max_grad_norm, is_mixed=is_mixed)

    def _dropout_rates(self) -> Iterable[tuple[str, float]]:
        if isinstance(structure := self._backend.topology, Graph):
            return structure.dropout
        return zip((layer.name for layer in structure.layers), dropout_rates(self._settings))


class RuleSolver(Solver):
    """A solver whose update rule runs in the kernels."""

    can_resume = True

    def __init__(
        self, backend: Backend, settings: MLPSettings, state: TrainingState, decoding: Decoding
    ) -> None:
        super().__init__(backend, settings, state, decoding)
        self._rule_name, self._constants = _rule_name(settings), _constants(settings)
        self._rule = RULES[self._rule_name]
        self._rate_multipliers: Mapping[str, float] = {}
        self._decays: Mapping[str, float] = {}
        self.remedy = (
            f"Lower the learning rate (learning_rate_init is {settings.learning_rate_init:g}), "
            "or scale the inputs and targets to about unit size."
        )

    def moments(self) -> Arrays:
        parameters = self._backend.topology.learnt()
        names = [moment_of(each, moment) for each in parameters for moment in self._rule.moments]
        return {name: self._backend.read(name) for name in names}

    def snapshot(self) -> Snapshot:
        return Snapshot(None, self.parameters() | self.moments())

    def _restore_afresh(self, parameters: Arrays) -> None:
        """Load some weights, and clear the moments."""
        self.restore(parameters | {name: np.zeros_like(it) for name, it in self.moments().items()})

    def _training_step(self, data: Dataset) -> Step:
        key = (True, data.sample_weights is not None, data.is_sparse)
        if key not in self._steps:
            topology, objective = self._backend.topology, self._objective(data)
            rule = self._rule_name, self._constants, self._rate_multipliers, self._decays
            self._steps[key] = training_step(topology, objective, *rule)
        return self._steps[key]


class FullBatch(RuleSolver):
    """Trains by Quickprop or Rprop, with one step an epoch along the gradient of all samples.

    Neither rule lowers the loss at every step, so the lowest point so far is remembered. An epoch's
    loss is that of the weights that it started from.
    """

    def train(self, data: Dataset, driver: Driver) -> None:
        self._data, self._take_step = data, self._prepared_step(data)
        if not self._state.latest_epochs:  # or else it has resumed
            self._lowest = self._attempt_lowest = math.inf, self.parameters()
            self._latest, self._fresh_steps = math.inf, 0
        while driver.goes_on(self._epoch()):
            pass
        stays = driver.stop_reason is StopReason.SUCCEEDED or driver.stopping.is_resumed_run
        if self._state.latest_epochs > 1 and not stays:
            self._end_at_lowest()

    def recover_from_stall(self) -> bool:
        """Cut the rate if the loss jumps about, since its steps are then too long."""
        if self._settings.restart_after:
            return True
        unsettled = not self._latest <= _UNSETTLED * self._lowest[0]
        if unsettled := unsettled and self._state.rate_cuts < _MOST_RATE_CUTS:
            self._go_back(cut_rate=True)
        return unsettled

    def forget_data(self) -> None:
        vars(self).pop("_take_step", None)  # it holds the data, and `train` prepares another
        super().forget_data()

    def snapshot(self) -> Snapshot:
        arrays = prefixed("now/", super().snapshot().arrays) | prefixed("lowest/", self._lowest[1])
        facts = [self._lowest[0], self._attempt_lowest[0], self._fresh_steps]
        return Snapshot(facts, arrays | prefixed("attempt/", self._attempt_lowest[1]))

    def resume(self, snapshot: Snapshot) -> None:
        lowest, attempt_lowest, self._fresh_steps = snapshot.facts
        self._lowest = lowest, under("lowest/", snapshot.arrays)
        self._attempt_lowest = attempt_lowest, under("attempt/", snapshot.arrays)
        self.restore(under("now/", snapshot.arrays))

    def _epoch(self) -> float:
        if self._state.latest_epochs and self._state.solver_steps == self._settings.restart_after:
            self._restart()
        before, loss = self.parameters(), self._take_step()
        self._state.steps += 1
        self._state.solver_steps += 1
        self._latest, self._fresh_steps = loss, self._fresh_steps + 1
        lowest, _ = self._attempt_lowest
        if loss < lowest:
            self._attempt_lowest = loss, before
            self._lowest = min(self._lowest, self._attempt_lowest, key=lambda each: each[0])
        elif not loss <= _SETBACK * lowest and math.isfinite(lowest):
            self._go_back(cut_rate=self._fresh_steps <= 2)  # a first step owes all to the rate
            return lowest
        return loss

    def _go_back(self, cut_rate: bool) -> None:
        """Return to the lowest point since the last restart."""
        self._start_from(self._attempt_lowest[1])
        if cut_rate and self._state.rate_cuts < _MOST_RATE_CUTS:
            self._state.rate_cuts += 1
            self._take_step = self._prepared_step(self._data)

    def _prepared_step(self, data: Dataset) -> Callable[[], float]:
        """Prepare an epoch's step. Quickprop's epsilon is, as published, for a summed gradient."""
        rate, mean = float(self._settings.learning_rate_init), 1 / data.total_weight()
        solver_rate = rate * (len(data) if self._rule_name == "quickprop" else 1)
        solver_rate /= _RATE_CUT**self._state.rate_cuts
        batch = Batches(data.samples, len(data), 0, mean, mean, rate, solver_rate)
        return self._backend.prepared(self._training_step(data), data.arrays(), batch)

    def _restart(self) -> None:
        """Begin a new attempt from new random weights."""
        random = np.random.RandomState([self._state.seed, self._state.steps])
        fresh = perceptron.first_weights(self._settings, layered(self._backend.topology), random)
        fresh = {name: self.share_of(name, each) for name, each in fresh.items()}
        self._start_from(fresh)
        self._attempt_lowest, self._state.solver_steps = (math.inf, fresh), 0
        if self._state.rate_cuts:
            self._state.rate_cuts, self._take_step = 0, self._prepared_step(self._data)

    def _end_at_lowest(self) -> None:
        """End at the best weights. One more step finds the loss of the last, and is undone."""
        last = self.parameters() | self.moments()
        lowest, best = self._lowest
        if self._take_step() <= lowest:
            self.restore(last)
        else:
            self._start_from(best)

    def _start_from(self, parameters: Arrays) -> None:
        self._restore_afresh(parameters)
        self._fresh_steps = 0


def _rule_name(settings: MLPSettings) -> str:
    if settings.solver == "sgd":
        return "nesterov" if settings.nesterovs_momentum else "momentum"
    return settings.solver


def _constants(settings: MLPSettings) -> dict[str, float]:
    """Gather the constants of all the update rules from the settings."""
    names = ["alpha", "weight_decay", *(name for rule in RULES.values() for name in rule.constants)]
    constants = {name: float(getattr(settings, name)) for name in names if name != "fan_in"}
    constants["epsilon"] = max(float(settings.epsilon), _SMALLEST_EPSILON)
    return constants if settings.split_epsilon else constants | {"fan_in": 1.0}
