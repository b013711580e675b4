"""What the learners behind a perceptron's solvers have in common."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.config.settings import MLPSettings, dropout_rates
from brisknet.data.arrays import is_finite
from brisknet.data.dataset import OUTPUTS, Dataset
from brisknet.data.decoding import Decoding, worst_error
from brisknet.formats.sealed import Deferred
from brisknet.model.batches import Batches
from brisknet.model.model import TrainingState
from brisknet.model.network import Arrays, Net
from brisknet.model.propagation import Objective, evaluation_step, training_step
from brisknet.model.solvers import RULES
from brisknet.model.step import Dropout, Step, moment_of, parameter_of
from brisknet.training.checkpoint import Snapshot
from brisknet.training.driver import Evaluation, Learner

_TRIAL_SAMPLES, _TRIAL_WORK = 8, 10**9
_SMALLEST_EPSILON = 1e-37  # anything less would be flushed to zero, and then 0 / 0 can happen


class Solver(Learner):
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

    def merit(self, loss: float, validation: Evaluation | None) -> float:
        return validation.score if validation and self._settings.early_stopping else -loss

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
        return {}

    def forget_data(self) -> None:
        self._backend.forget_data()

    def sound_network(self, data: Dataset) -> Net:
        """No loss has seen the last update, which can leave weights that are finite but absurd."""
        samples = min(_TRIAL_SAMPLES, max(1, _TRIAL_WORK // self._backend.multiply_adds))
        features = data.features[data.samples[:samples]]
        trial = np.empty((len(features), self._decoding.width), np.float32)
        self._backend.predict(features, trial)
        parameters = self._backend.last_parameters()
        if not all(map(is_finite, [trial, *parameters.values()])):
            raise self.divergence(max(1, self._state.latest_epochs))
        return Net(self._backend.topology, parameters)

    def _loss_and_outputs(self, data: Dataset) -> tuple[float, NDArray[np.float32]]:
        key = (False, data.sample_weights is not None, data.is_sparse)
        if key not in self._steps:
            self._steps[key] = evaluation_step(self._backend.topology, self._objective(data))
        outputs = np.empty((len(data), self._decoding.width), np.float32)
        arrays = data.arrays() | {OUTPUTS: outputs}
        total = self._backend.run(self._steps[key], arrays, Batches(data.samples, len(data)))
        return total / data.total_weight(), outputs

    def _objective(self, data: Dataset) -> Objective:
        settings = self._settings
        layers = zip(self._backend.topology.layers, dropout_rates(settings))
        dropout = {
            layer.name: Dropout(rate, (self._state.seed + number) % 2**32)
            for number, (layer, rate) in enumerate(layers)
            if rate
        }
        class_numbers, weighted = data.targets.dtype == np.int32, data.sample_weights is not None
        offset = settings.solver == "quickprop" and settings.sigmoid_prime_offset
        return Objective(
            settings.loss, class_numbers, weighted, dropout, offset, sparse=data.is_sparse
        )


class RuleSolver(Solver):
    """One whose update rule runs in the kernels."""

    can_resume = True

    def __init__(
        self, backend: Backend, settings: MLPSettings, state: TrainingState, decoding: Decoding
    ) -> None:
        super().__init__(backend, settings, state, decoding)
        self._rule_name, self._constants = _rule_name(settings), _constants(settings)
        self._rule = RULES[self._rule_name]
        self._paces: Mapping[str, float] = {}
        self.remedy = (
            f"Lower the learning rate (learning_rate_init is {settings.learning_rate_init:g}), "
            "or scale the inputs and targets to about unit size."
        )

    def moments(self) -> Arrays:
        parameters = self._backend.topology.learnt()
        names = [moment_of(each, moment) for each in parameters for moment in self._rule.moments]
        return {name: self._backend.read(name) for name in names}

    def note(self) -> Snapshot:
        return Snapshot(None, self.parameters() | self.moments())

    def _training_step(self, data: Dataset) -> Step:
        key = (True, data.sample_weights is not None, data.is_sparse)
        if key not in self._steps:
            topology, objective = self._backend.topology, self._objective(data)
            rule = self._rule_name, self._constants, self._paces
            self._steps[key] = training_step(topology, objective, *rule)
        return self._steps[key]


def _rule_name(settings: MLPSettings) -> str:
    if settings.solver == "sgd":
        return "nesterov" if settings.nesterovs_momentum else "momentum"
    return settings.solver


def _constants(settings: MLPSettings) -> dict[str, float]:
    names = ["alpha", "weight_decay", *(name for rule in RULES.values() for name in rule.constants)]
    constants = {name: float(getattr(settings, name)) for name in names if name != "fan_in"}
    constants["epsilon"] = max(float(settings.epsilon), _SMALLEST_EPSILON)
    return constants if settings.split_epsilon else constants | {"fan_in": 1.0}
