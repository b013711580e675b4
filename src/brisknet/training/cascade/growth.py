"""Growing a cascade: add the best of a pool of candidates, fit the outputs again, and repeat.

To the driver, each size of the network is one epoch. A cascade may grow on from other rows later.
The paper calls each such incremental fit a lesson.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import CascadeSettings
from brisknet.data.arrays import is_finite
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Regression, worst_error
from brisknet.data.encoding import Encoding
from brisknet.errors import BrisknetError
from brisknet.memory import require_room
from brisknet.model.model import GrowthHistory, Model
from brisknet.model.network import Arrays, Net, perceptron
from brisknet.training.blas import one_blas_thread
from brisknet.training.cascade.pool import CandidatePool, PoolProblem, Winner
from brisknet.training.cascade.units import Floats, FrozenUnits, OutputLayer, stacked
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Memoiser, Snapshot
from brisknet.training.driver import Driver, Evaluation, Learner, Observer, Stopping, StopReason
from brisknet.training.holdout import Split, can_hold_out, hold_out
from brisknet.training.job import ProcessGroup, Trained, TrainingJob, first_state, generator
from brisknet.training.losses import default_activation

MOST_COLUMNS = 5000
"""The limit of inputs and units together. Each new unit solves a linear system of that size."""
MOST_CANDIDATES = 4096
_COPIES_OF_OUTPUTS = 6
"""Counts the targets, values and residuals, and their squares as doubles."""
_COPIES_OF_OUTPUT_WEIGHTS = 50
"""L-BFGS keeps 25 copies, as doubles."""
_LEAST_HELD_OUT_LABELS, _LEAST_HELD_OUT_VALUES = 5, 3
_CLEAR_GAIN = 0.85
"""A held-out error must fall below this share of another to count as better."""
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


def start(settings: CascadeSettings, encoding: Encoding, decoding: Decoding) -> Trained:
    """Make a cascade with no hidden units, and weights of zero."""
    check_size(settings, encoding.width)
    activation = output_activation(settings, decoding)
    topology = perceptron([encoding.width, decoding.width], "identity", activation)
    parameters = {name: np.zeros(shape, np.float32) for name, shape in topology.shapes().items()}
    model = Model(encoding, (Net(topology, parameters),), decoding)
    return Trained(model, first_state(generator(settings.random_state)), GrowthHistory())


def grow(
    settings: CascadeSettings,
    trained: Trained,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> tuple[Trained, StopReason]:
    """Add units to a copy of the trained cascade."""
    _check_continuation(settings, trained.model)
    data, validation = job.data, job.validation
    _check_room(trained.model, data, job.processes)
    data.require_finite()
    if validation:
        data, validation = data.joined_with(validation)
    _check_range(settings, trained.model.decoding, data)
    new_attempt = partial(
        _GrowthAttempt, trained, data, observer, checkpoint.memoiser("pool"), job.processes
    )
    with one_blas_thread():
        attempt = _best_attempt(new_attempt, settings, data, validation, job.held_out)
    return attempt.result(), attempt.stop_reason


def output_activation(settings: CascadeSettings, decoding: Decoding) -> str:
    chosen = settings.output_activation
    return default_activation(decoding) if chosen == "auto" else chosen


def check_size(settings: CascadeSettings, inputs: int) -> None:
    """Refuse a cascade that could grow too large, or whose pool is."""
    if inputs + settings.max_units > MOST_COLUMNS:
        raise BrisknetError(
            f"a cascade takes up to {MOST_COLUMNS:,} inputs and units together, "
            f"not {inputs:,} inputs and max_units={settings.max_units:,}"
        )
    if settings.pool_size > MOST_CANDIDATES:
        raise BrisknetError(f"pool_size must be {MOST_CANDIDATES:,} at most")


def _best_attempt(
    new_attempt: Callable[[CascadeSettings], "_GrowthAttempt"],
    settings: CascadeSettings,
    data: Dataset,
    given: Dataset | None,
    held_out: Split | None,
) -> "_GrowthAttempt":
    """Grow the cascade. If it learns little, try again without a penalty and keep the better."""
    attempt = new_attempt(settings)
    training, validation = (data, given) if given else held_out or attempt.split(data)
    attempt.drive(training, validation)
    if validation and settings.early_stopping and attempt.deserves_another(validation):
        bolder = new_attempt(
            replace(settings, alpha=0, n_iter_no_change=2 * settings.n_iter_no_change)
        )
        bolder.drive(training, validation)
        if bolder.stop_reason.is_forced:
            attempt.stop_reason = bolder.stop_reason
        elif bolder.growth.loss(validation) < _CLEAR_GAIN * attempt.growth.loss(validation):
            attempt = bolder
    if held_out:
        attempt.interim = attempt.model()
    if validation and not given:
        attempt.take_back_held_out(data)
    return attempt


class _GrowthAttempt:
    """One run of growth from a model, with a record of its own."""

    def __init__(
        self,
        trained: Trained,
        data: Dataset,
        observer: Observer,
        memoise: Memoiser,
        processes: ProcessGroup,
        settings: CascadeSettings,
    ) -> None:
        assert isinstance(trained.history, GrowthHistory)
        self._settings, self._model = settings, trained.model
        self._history, self._state = deepcopy(trained.history), trained.state.without_solver()
        seed = self._state.seed
        self.growth = _Growth(
            settings, trained.model, data, self._history, seed, memoise, processes
        )
        self._observer, self.stop_reason = _UnitProgress(observer, self.growth), StopReason.STALLED
        self.interim: Model | None = None

    def split(self, data: Dataset) -> tuple[Dataset, Dataset | None]:
        """Hold rows out for early stopping, if there are enough."""
        fraction = self._settings.validation_fraction
        stratify = isinstance(self._model.decoding, Classes)
        regresses = isinstance(self._model.decoding, Regression)
        least = _LEAST_HELD_OUT_VALUES if regresses else _LEAST_HELD_OUT_LABELS
        if self._settings.early_stopping and can_hold_out(data, fraction, stratify, least):
            return hold_out(data, fraction, self._state.seed, stratify)
        return data, None

    def drive(self, data: Dataset, validation: Dataset | None) -> None:
        """Grow until the driver says to stop."""
        sizes = 1 + max(0, self._settings.max_units - len(self.growth.units))
        stopping = Stopping(sizes, self._settings.n_iter_no_change - 1, 0.0, keeps_best=True)
        self._state.best, self._state.stalled_epochs = None, 0
        driver = Driver(self.growth, stopping, self._state, self._history, self._observer)
        self.stop_reason = driver.run(data, validation)
        if self.stop_reason is StopReason.EPOCH_LIMIT:
            self.stop_reason = StopReason.UNIT_LIMIT
        elif (
            self.stop_reason is StopReason.SUCCEEDED
            and len(self.growth.units) < self._history.units[-1]
        ):
            self.stop_reason = StopReason.STALLED

    def deserves_another(self, validation: Dataset) -> bool:
        """Tell whether so little was learnt that the penalty may be to blame.

        Puzzles such as parity look like noise to a penalised unit.
        """
        if self._settings.alpha != "auto" or self.stop_reason.is_forced:
            return False
        return self.growth.loss(validation) > _CLEAR_GAIN * self.growth.spread(validation)

    def take_back_held_out(self, data: Dataset) -> None:
        """Learn from the held-out rows too, now that they have decided the size."""
        if self.stop_reason is StopReason.SUCCEEDED:
            self.drive(data, None)  # a perfect fit was also the best, so there is no noise
        elif self.stop_reason is not StopReason.INTERRUPTED:
            self.growth.fit_outputs(data)

    def model(self) -> Model:
        network = self.growth.network()
        if not all(map(is_finite, network.parameters.values())):
            raise self.growth.divergence(self.growth.epochs)
        return replace(self._model, members=(deepcopy(network),))

    def result(self) -> Trained:
        model, history = self.model(), self._history
        entries = len(history.loss)  # an interrupt may have cut the last one short
        history.validated = [each for each in history.validated if each < entries]
        del history.units[entries:], history.epochs[entries:]
        validated = len(history.validated)
        del history.validation_loss[validated:], history.validation_score[validated:]
        state = replace(self._state, latest_epochs=self.growth.epochs)
        trained = Trained(model, state, history)
        trained.interim = self.interim
        return trained


class _Growth(Learner):
    """The learner that adds one unit in each of the driver's epochs.

    Its loss is half the mean squared error of the outputs, even where those are probabilities:
    unlike cross-entropy, it is not ruled by a few held-out rows that are confidently wrong.
    """

    def __init__(
        self,
        settings: CascadeSettings,
        model: Model,
        data: Dataset,
        history: GrowthHistory,
        seed: int,
        memoise: Memoiser,
        processes: ProcessGroup,
    ) -> None:
        (network,), self.decoding = model.members, model.decoding
        self._settings, self._history = settings, history
        self._random = np.random.default_rng([seed, len(history.loss)])
        self._memoise = memoise
        self._hardware = Hardware.of(settings)
        self.units, output = FrozenUnits(network, data, processes), network.layered.output
        targets = data.dense_targets(output.units)
        self._outputs = OutputLayer(self.units, targets, str(output.activation), self._hardware)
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
        """Fit the output weights to the present units."""
        self._sample_weights = _weights_of_all_rows(data)
        self._products = self.units.products(self._sample_weights)
        start, prior = (_padded(each, len(self._products)) for each in (self._weights, self._prior))
        outputs, weights, self._ridge = self._outputs, self._sample_weights, self._ridge_for(data)
        if not self._is_linear:
            self._set_weights(outputs.minimise_cross_entropy(start, weights, prior, self._ridge))
            return
        while True:  # a better fit shows less noise, which calls for a smaller ridge
            self._set_weights(outputs.least_squares(self._products, weights, prior, self._ridge))
            if not (smaller := self._ridge_for(data)) < self._ridge / 2:
                return
            self._ridge = smaller

    def network(self) -> Net:
        return self.units.network(self._weights, self._outputs.activation)

    def loss(self, data: Dataset) -> float:
        return self._error(self._values, data)

    def spread(self, data: Dataset) -> float:
        """Give the loss of always predicting the mean."""
        targets = self._outputs.targets[data.samples]
        return self._error(np.average(targets, axis=0, weights=data.chosen_weights()), data)

    def evaluate(self, data: Dataset) -> Evaluation:
        self._history.validated.append(len(self._history.loss))
        outputs, targets = self._values[data.samples], data.targets[data.samples]
        return Evaluation(
            self.loss(data), self.decoding.score(outputs, targets, data.chosen_weights())
        )

    def monitored_metric(self, loss: float, validation: Evaluation | None) -> float:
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
        """Add the winner of a pool, relaxing the penalty if need be. False if no unit can help."""
        while self.loss(data) > _EXACT:
            residuals = self._values - self._outputs.targets
            ridge = self._ridge / self._curvature()
            problem = PoolProblem(
                self.units, self._products, residuals, self._sample_weights, self._penalty, ridge
            )
            winner = self._winner_of(problem)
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

    def _winner_of(self, problem: PoolProblem) -> Winner:
        """Train a pool, or recall its winner. Pools are nearly all that a checkpoint need save."""

        def train_pool() -> Snapshot:
            weights, *facts = CandidatePool(self._settings, problem, self._hardware).train(
                self._random
            )
            return Snapshot([facts, self._random.bit_generator.state], {"weights": weights})

        snapshot = self._memoise(train_pool)
        facts, self._random.bit_generator.state = snapshot.facts
        return Winner(snapshot.arrays["weights"], *facts)

    def _curvature(self) -> float:
        """Give the loss's mean curvature in a logit. Where it is slight, the ridge counts more."""
        if self._is_linear:
            return 1.0
        return max(float(np.mean(self._values * (1 - self._values))), _LEAST_CURVATURE)

    def _ridge_for(self, data: Dataset) -> float:
        """Give the output weights' L2 penalty. For linear outputs it follows the noise."""
        noise = min(1.0, 2 * self.loss(data)) if self._is_linear else 1.0
        return max(self._penalty, _LEAST_RIDGE) * noise + _LEAST_RIDGE_A_SAMPLE * len(data)

    def _set_weights(self, weights: Floats) -> None:
        self._weights, self._values = weights, self._outputs.values(weights)

    def _error(self, outputs: Floats, data: Dataset) -> float:
        squares = np.square(outputs - self._outputs.targets, dtype=float).mean(axis=1)[data.samples]
        return 0.5 * float(np.average(squares, weights=data.chosen_weights()))


@dataclass
class _UnitProgress(Observer):
    """Reports progress to another observer in units, where the driver counts epochs."""

    observer: Observer
    growth: _Growth

    def advanced(self, epochs: float) -> None:
        self.observer.advanced(len(self.growth.units))

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self.observer.finished_epoch(len(self.growth.units), loss, validation)

    def wants_stop(self) -> bool:
        return self.observer.wants_stop()


def _check_room(model: Model, data: Dataset, processes: ProcessGroup) -> None:
    rows, inputs, outputs = len(data.features), model.encoding.width, model.decoding.width
    floats = (
        2 * inputs * len(processes.own_rows(rows) or range(rows))
        + _COPIES_OF_OUTPUTS * outputs * rows
    )
    floats += _COPIES_OF_OUTPUT_WEIGHTS * inputs * outputs
    require_room(floats, f"a cascade on {rows:,} rows of {inputs:,} inputs and {outputs:,} outputs")


def _check_range(settings: CascadeSettings, decoding: Decoding, data: Dataset) -> None:
    bounded = isinstance(decoding, Regression) and settings.output_activation == "logistic"
    if bounded and not 0 <= data.targets.min() <= data.targets.max() <= 1:
        raise BrisknetError("logistic outputs lie between 0 and 1, and some targets are outside")


def _check_continuation(settings: CascadeSettings, model: Model) -> None:
    topology = model.members[0].layered
    check_size(settings, topology.inputs)
    wanted = output_activation(settings, model.decoding)
    if len(model.members) > 1:
        raise BrisknetError("an ensemble cannot be trained on. Call fit with warm_start=False.")
    if not topology.is_cascade or topology.output.activation != wanted:
        raise BrisknetError(
            f"This network cannot grow on: that needs one cascade whose outputs are {wanted}. "
            "Call fit with warm_start=False to start again."
        )


def _weights_of_all_rows(data: Dataset) -> Floats:
    """Give each row's weight: zero outside the selection, and with a mean of one in it."""
    weights, given = np.zeros(len(data.features), np.float32), data.chosen_weights()
    weights[data.samples] = 1 if given is None else given / given[given > 0].mean(dtype=float)
    return weights


def _padded(weights: Floats, rows: int) -> Floats:
    return np.pad(weights, ((0, rows - len(weights)), (0, 0)))
