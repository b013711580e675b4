"""The learner that grows a cascade. To the driver, each size of the network is one epoch."""

import math

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import CascadeSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression, worst_error
from brisknet.model.model import GrowthHistory, Model
from brisknet.model.network import Arrays, Net
from brisknet.training.cascade.outputs import Outputs
from brisknet.training.cascade.pool import Pool, Task, Winner
from brisknet.training.cascade.units import Floats, Units, stacked
from brisknet.training.checkpoint import Recall, Snapshot
from brisknet.training.driver import Driver, Evaluation, Learner
from brisknet.training.peers import Peers

_CLASS_SUCCESS = 0.4  # Fahlman's: the middle fifth of the range counts as undecided
_LEAST_WORTH = 4.0
"""A penalty that leaves the best candidate less than this is too strict for the data."""
_RELAXATION, _LEAST_PENALTY = 4, 0.02
_LEAST_RIDGE, _LEAST_RIDGE_A_SAMPLE = 1e-4, 1e-9
_LEAST_CURVATURE = 0.01
_EXACT = 1e-10
"""A squared error that is all rounding."""
_COST_OF_A_UNIT = 0.001
"""A larger network is only the better one if each unit lowered the error by this share."""


class Growth(Learner):
    """Its loss is half the mean squared error of the outputs, even where those are probabilities:
    unlike cross-entropy, it is not ruled by a few held-out rows that are confidently wrong."""

    def __init__(
        self,
        settings: CascadeSettings,
        model: Model,
        data: Dataset,
        history: GrowthHistory,
        seed: int,
        recall: Recall,
        peers: Peers,
    ) -> None:
        (network,), self.decoding = model.members, model.decoding
        self._settings, self._history = settings, history
        self._random = np.random.default_rng([seed, len(history.loss)])
        self._recall = recall
        self._hardware = Hardware.of(settings)
        self.units, output = Units(network, data, peers), network.topology.output
        targets = data.dense_targets(output.units)
        self._outputs = Outputs(self.units, targets, output.activation, self._hardware)
        self._prior = stacked(output, network.parameters)
        self._set_weights(self._prior)
        auto = 1.0 if settings.early_stopping else 0.0
        self._penalty = auto if settings.alpha == "auto" else float(settings.alpha)
        self._penalties = {len(self.units): self._penalty}
        self.epochs = 0

    def train(self, data: Dataset, driver: Driver) -> None:
        self.fit_outputs(data)
        earlier = self._history.epochs[-1] - self.epochs if self._history.epochs else 0
        while True:
            self._penalties[len(self.units)] = self._penalty
            self._history.units.append(len(self.units))
            self._history.epochs.append(earlier + self.epochs)
            if not (driver.goes_on(self.loss(data)) and self._add_unit(data)):
                return

    def fit_outputs(self, data: Dataset) -> None:
        self._sample_weights = _weights_of_all_rows(data)
        self._products = self.units.products(self._sample_weights)
        start, prior = (_padded(each, len(self._products)) for each in (self._weights, self._prior))
        outputs, weights, self._ridge = self._outputs, self._sample_weights, self._ridge_for(data)
        if not self._is_linear:
            self._set_weights(outputs.descended(start, weights, prior, self._ridge))
            return
        while True:  # a better fit shows less noise, which calls for a smaller ridge
            self._set_weights(outputs.solved(self._products, weights, prior, self._ridge))
            if not (smaller := self._ridge_for(data)) < self._ridge / 2:
                return
            self._ridge = smaller

    def network(self) -> Net:
        return self.units.network(self._weights, self._outputs.activation)

    def loss(self, data: Dataset) -> float:
        return self._error(self._values, data)

    def spread(self, data: Dataset) -> float:
        """The loss of always answering with the mean."""
        targets = self._outputs.targets[data.samples]
        return self._error(np.average(targets, axis=0, weights=data.chosen_weights()), data)

    def evaluate(self, data: Dataset) -> Evaluation:
        self._history.validated.append(len(self._history.loss))
        outputs, targets = self._values[data.samples], data.targets[data.samples]
        return Evaluation(
            self.loss(data), self.decoding.score(outputs, targets, data.chosen_weights())
        )

    def merit(self, loss: float, validation: Evaluation | None) -> float:
        error = validation.loss if validation and self._settings.early_stopping else loss
        return -math.log(error + _EXACT) - _COST_OF_A_UNIT * len(self.units)

    def succeeds(self, data: Dataset) -> bool:
        goal = self._settings.success_error
        if goal == "auto":
            goal = None if isinstance(self.decoding, Regression) else _CLASS_SUCCESS
        outputs = self._values[data.samples]
        return goal is not None and worst_error(self.decoding, outputs, data) < float(goal)

    def parameters(self) -> Arrays:
        return self.network().parameters

    def restore(self, parameters: Arrays) -> None:
        self.units.keep_only(parameters)
        self._penalty = self._penalties[len(self.units)]
        self._set_weights(stacked(self.units.layer_above("output", 1, "identity"), parameters))

    @property
    def _is_linear(self) -> bool:
        return self._outputs.activation == "identity"

    def _add_unit(self, data: Dataset) -> bool:
        """False if no unit can help."""
        while self.loss(data) > _EXACT:
            residuals = self._values - self._outputs.targets
            ridge = self._ridge / self._curvature()
            task = Task(
                self.units, self._products, residuals, self._sample_weights, self._penalty, ridge
            )
            winner = self._winner_of(task)
            self.epochs += winner.epochs
            if self._penalty and winner.worth < _LEAST_WORTH:
                relaxed = self._penalty / _RELAXATION
                self._penalty = relaxed if relaxed >= _LEAST_PENALTY else 0.0
                self.fit_outputs(data)
            elif winner.worth > 1e-6 * len(data):
                # An input that was always zero has its first, random weight, and may vary later.
                was_seen = np.diagonal(self._products) > 0
                self.units.add(winner.weights * was_seen, winner.activation)
                self.fit_outputs(data)
                return True
            else:
                break
        return False

    def _winner_of(self, task: Task) -> Winner:
        """Pools are nearly all of the work, so a checkpoint need only hold their winners."""

        def contest() -> Snapshot:
            weights, *facts = Pool(self._settings, task, self._hardware).train(self._random)
            return Snapshot([facts, self._random.bit_generator.state], {"weights": weights})

        note = self._recall(contest)
        facts, self._random.bit_generator.state = note.facts
        return Winner(note.arrays["weights"], *facts)

    def _curvature(self) -> float:
        """Of the loss, in an output's sum. Where it is slight, the ridge counts for more."""
        if self._is_linear:
            return 1.0
        return max(float(np.mean(self._values * (1 - self._values))), _LEAST_CURVATURE)

    def _ridge_for(self, data: Dataset) -> float:
        """For linear outputs it is in proportion to the noise, as the last fit saw it."""
        noise = min(1.0, 2 * self.loss(data)) if self._is_linear else 1.0
        return max(self._penalty, _LEAST_RIDGE) * noise + _LEAST_RIDGE_A_SAMPLE * len(data)

    def _set_weights(self, weights: Floats) -> None:
        self._weights, self._values = weights, self._outputs.values(weights)

    def _error(self, outputs: Floats, data: Dataset) -> float:
        squares = np.square(outputs - self._outputs.targets, dtype=float).mean(axis=1)[data.samples]
        return 0.5 * float(np.average(squares, weights=data.chosen_weights()))


def _weights_of_all_rows(data: Dataset) -> Floats:
    """Zero outside the selection, and with a mean of one where they are not zero."""
    weights, given = np.zeros(len(data.features), np.float32), data.chosen_weights()
    weights[data.samples] = 1 if given is None else given / given[given > 0].mean(dtype=float)
    return weights


def _padded(weights: Floats, rows: int) -> Floats:
    return np.pad(weights, ((0, rows - len(weights)), (0, 0)))
