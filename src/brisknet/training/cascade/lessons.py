"""Starting a cascade, and growing it on one lesson after another."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from brisknet.config.settings import CascadeSettings
from brisknet.data.arrays import is_finite
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import Encoding
from brisknet.errors import BrisknetError
from brisknet.memory import require_room
from brisknet.model.model import GrowthHistory, Model
from brisknet.model.network import Net, perceptron
from brisknet.training.blas import one_blas_thread
from brisknet.training.cascade.growth import Growth
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Recall
from brisknet.training.driver import Driver, Evaluation, Observer, Stopping, StopReason
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.peers import Peers
from brisknet.training.trained import Trained, TrainingJob, first_state, generator

MOST_COLUMNS = 5000
"""Inputs and units together. Each new unit solves a linear system of that size."""
MOST_CANDIDATES = 4096
_COPIES_OF_OUTPUTS = 6
"""Targets, values, residuals, and their squares as doubles."""
_COPIES_OF_OUTPUT_WEIGHTS = 50
"""L-BFGS keeps 25, as doubles."""
_LEAST_HELD_OUT_LABELS, _LEAST_HELD_OUT_QUANTITIES = 5, 3
_CLEAR_GAIN = 0.85
"""A held-out error must fall below this share of another to count as better."""


def start(settings: CascadeSettings, encoding: Encoding, decoding: Decoding) -> Trained:
    """With no hidden units, and weights of zero."""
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
    """A new model that has the units of the old one, which is left as it was."""
    _check_continuation(settings, trained.model)
    data, validation = job.data, job.validation
    _check_room(trained.model, data, job.peers)
    data.require_finite()
    if validation:
        data, validation = data.joined_with(validation)
    _check_range(settings, trained.model.decoding, data)
    new_attempt = partial(_Attempt, trained, data, observer, checkpoint.in_turn("pool"), job.peers)
    with one_blas_thread():
        attempt = _teach(new_attempt, settings, data, validation)
    return attempt.result(), attempt.ending


def _teach(
    new_attempt: Callable[[CascadeSettings], "_Attempt"],
    settings: CascadeSettings,
    data: Dataset,
    given: Dataset | None,
) -> "_Attempt":
    attempt = new_attempt(settings)
    training, validation = (data, given) if given else attempt.split(data)
    attempt.drive(training, validation)
    if validation and settings.early_stopping and attempt.deserves_another(validation):
        bolder = new_attempt(
            replace(settings, alpha=0, n_iter_no_change=2 * settings.n_iter_no_change)
        )
        bolder.drive(training, validation)
        if bolder.ending.is_forced:
            attempt.ending = bolder.ending
        elif bolder.growth.loss(validation) < _CLEAR_GAIN * attempt.growth.loss(validation):
            attempt = bolder
    if validation and not given:
        attempt.take_back_held_out(data)
    return attempt


class _Attempt:
    """One run of growth from a model, with a record of its own."""

    def __init__(
        self,
        trained: Trained,
        data: Dataset,
        observer: Observer,
        recall: Recall,
        peers: Peers,
        settings: CascadeSettings,
    ) -> None:
        assert isinstance(trained.history, GrowthHistory)
        self._settings, self._model = settings, trained.model
        self._history, self._state = deepcopy(trained.history), trained.state.without_solver()
        seed = self._state.seed
        self.growth = Growth(settings, trained.model, data, self._history, seed, recall, peers)
        self._observer, self.ending = _ByUnits(observer, self.growth), StopReason.STALLED

    def split(self, data: Dataset) -> tuple[Dataset, Dataset | None]:
        fraction = self._settings.validation_fraction
        stratify = isinstance(self._model.decoding, Classes)
        regresses = isinstance(self._model.decoding, Regression)
        least = _LEAST_HELD_OUT_QUANTITIES if regresses else _LEAST_HELD_OUT_LABELS
        if self._settings.early_stopping and can_hold_out(data, fraction, stratify, least):
            return hold_out(data, fraction, self._state.seed, stratify)
        return data, None

    def drive(self, data: Dataset, validation: Dataset | None) -> None:
        sizes = 1 + max(0, self._settings.max_units - len(self.growth.units))
        stopping = Stopping(sizes, self._settings.n_iter_no_change - 1, 0.0, keeps_best=True)
        self._state.best, self._state.stalled_epochs = None, 0
        driver = Driver(self.growth, stopping, self._state, self._history, self._observer)
        self.ending = driver.run(data, validation)
        if self.ending is StopReason.EPOCH_LIMIT:
            self.ending = StopReason.UNIT_LIMIT
        elif (
            self.ending is StopReason.SUCCEEDED and len(self.growth.units) < self._history.units[-1]
        ):
            self.ending = StopReason.STALLED

    def deserves_another(self, validation: Dataset) -> bool:
        """Puzzles such as parity look like noise to a penalised unit, and nothing is learnt."""
        if self._settings.alpha != "auto" or self.ending.is_forced:
            return False
        return self.growth.loss(validation) > _CLEAR_GAIN * self.growth.spread(validation)

    def take_back_held_out(self, data: Dataset) -> None:
        if (
            self.ending is StopReason.SUCCEEDED
        ):  # a perfect fit was also the best, so there is no noise
            self.drive(data, None)
        elif self.ending is not StopReason.INTERRUPTED:
            self.growth.fit_outputs(data)

    def result(self) -> Trained:
        network, history = self.growth.network(), self._history
        if not all(map(is_finite, network.parameters.values())):
            raise self.growth.divergence(self.growth.epochs)
        entries = len(history.loss)  # an interrupt may have cut the last one short
        history.validated = [each for each in history.validated if each < entries]
        del history.units[entries:], history.epochs[entries:]
        validated = len(history.validated)
        del history.validation_loss[validated:], history.validation_score[validated:]
        state = replace(self._state, latest_epochs=self.growth.epochs)
        return Trained(replace(self._model, members=(network,)), state, history)


@dataclass
class _ByUnits(Observer):
    """Tells another observer of units, where the driver speaks of epochs."""

    observer: Observer
    growth: Growth

    def advanced(self, epochs: float) -> None:
        self.observer.advanced(len(self.growth.units))

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self.observer.finished_epoch(len(self.growth.units), loss, validation)

    def wants_stop(self) -> bool:
        return self.observer.wants_stop()


def output_activation(settings: CascadeSettings, decoding: Decoding) -> str:
    if settings.output_activation != "auto":
        return settings.output_activation
    if isinstance(decoding, Regression):
        return "identity"
    exclusive = isinstance(decoding, Classes) and decoding.width == len(decoding.labels)
    return "softmax" if exclusive else "logistic"


def check_size(settings: CascadeSettings, inputs: int) -> None:
    if inputs + settings.max_units > MOST_COLUMNS:
        raise BrisknetError(
            f"a cascade takes up to {MOST_COLUMNS:,} inputs and units together, "
            f"not {inputs:,} inputs and max_units={settings.max_units:,}"
        )
    if settings.pool_size > MOST_CANDIDATES:
        raise BrisknetError(f"pool_size must be {MOST_CANDIDATES:,} at most")


def _check_room(model: Model, data: Dataset, peers: Peers) -> None:
    rows, inputs, outputs = len(data.features), model.encoding.width, model.decoding.width
    floats = 2 * inputs * len(peers.own(rows) or range(rows)) + _COPIES_OF_OUTPUTS * outputs * rows
    floats += _COPIES_OF_OUTPUT_WEIGHTS * inputs * outputs
    require_room(floats, f"a cascade on {rows:,} rows of {inputs:,} inputs and {outputs:,} outputs")


def _check_range(settings: CascadeSettings, decoding: Decoding, data: Dataset) -> None:
    bounded = isinstance(decoding, Regression) and settings.output_activation == "logistic"
    if bounded and not 0 <= data.targets.min() <= data.targets.max() <= 1:
        raise BrisknetError("logistic outputs lie between 0 and 1, and some targets are outside")


def _check_continuation(settings: CascadeSettings, model: Model) -> None:
    topology = model.members[0].topology
    check_size(settings, topology.inputs)
    wanted = output_activation(settings, model.decoding)
    if len(model.members) > 1:
        raise BrisknetError("an ensemble cannot be trained on. Call fit with warm_start=False.")
    if not topology.is_cascade or topology.output.activation != wanted:
        raise BrisknetError(
            f"This network cannot grow on: that needs one cascade whose outputs are {wanted}. "
            "Call fit with warm_start=False to start again."
        )
