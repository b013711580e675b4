"""A single network in training, from its first weights through any number of calls."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.choices import FULL_BATCH
from brisknet.config.settings import MLPSettings, as_data, batch_size_of, keeps_best_epoch
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding
from brisknet.errors import BrisknetError, DivergenceError
from brisknet.expressions import Expression
from brisknet.model.graph import Graph
from brisknet.model.model import History, Model, TrainingState
from brisknet.model.network import Arrays, Net, Structure, Topology
from brisknet.training import perceptron
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Snapshot
from brisknet.training.descent import Descent
from brisknet.training.driver import Driver, Observer, Stopping, StopReason
from brisknet.training.holdout import hold_out
from brisknet.training.job import (
    SINGLE_PROCESS,
    ProcessGroup,
    Trained,
    TrainingJob,
    first_state,
    generator,
)
from brisknet.training.losses import check_targets
from brisknet.training.solvers import FullBatch, Solver


class Trainer(Trained):
    """Trains one network, and keeps its back end so that one more epoch costs no set-up."""

    _settings_class: type[MLPSettings] = MLPSettings

    def __init__(self, model: Model, state: TrainingState, history: History) -> None:
        super().__init__(model, state, history)
        self._learner: Solver | None = None
        self._learner_key: list[object] = []
        self._busy = threading.Lock()
        self._processes: ProcessGroup = SINGLE_PROCESS
        self.is_new = False
        """Nobody has seen its first weights, so a call that fails need not bring them back."""

    @classmethod
    def start(cls, settings: MLPSettings, encoding: Encoding, decoding: Decoding) -> "Trainer":
        """Make a perceptron with its first, random weights."""
        random = generator(settings.random_state)
        model = perceptron.new_model(settings, encoding, decoding, random)
        return cls.new(model, first_state(random))

    @classmethod
    def new(cls, model: Model, state: TrainingState) -> "Trainer":
        trainer = cls(model, state, History())
        trainer.is_new = True
        return trainer

    @contextmanager
    def distributed_over(self, processes: ProcessGroup) -> Iterator[None]:
        """Train with these processes within the block. Their solver ends with it."""
        self._processes = processes
        try:
            yield
        finally:
            self._processes = SINGLE_PROCESS
            if processes is not SINGLE_PROCESS:
                self.restart_solver()

    def whole_state(self) -> TrainingState:
        """Give the state with the solver's moments, which otherwise stay in the back end."""
        return replace(self.state, moments=self._learner.moments()) if self._learner else self.state

    def lend_parameters(self) -> Arrays:
        """Give the model's own arrays. Changes to them count until it is next trained."""
        self.predictor.weights_may_change = True
        return self.model.members[0].parameters

    def fit(
        self,
        settings: MLPSettings,
        job: TrainingJob,
        observer: Observer,
        checkpoint: Checkpoint = NO_CHECKPOINT,
    ) -> StopReason:
        """Train for up to `max_iter` epochs from the present weights, with a fresh solver.

        The job's held-out rows serve for validation, if there is any. Otherwise they are learnt
        from in the last epochs, which a full-batch solver has no way to do.
        """
        data, validation, first = job.data, job.validation, None
        if keeps_best_epoch(settings) and validation is None:
            fraction = settings.validation_fraction
            stratify = isinstance(self.model.decoding, Classes)
            data, validation = job.held_out or hold_out(data, fraction, self.state.seed, stratify)
        elif job.held_out and settings.solver in FULL_BATCH:
            data = job.held_out.training
        elif job.held_out:
            first = job.held_out.training
        with self._transaction(settings, data):
            self.restart_solver()
            epochs = settings.max_iter
            return self._train(settings, data, validation, epochs, observer, checkpoint, first)

    def one_more_epoch(
        self,
        settings: MLPSettings,
        data: Dataset,
        observer: Observer,
        validation: Dataset | None = None,
    ) -> StopReason:
        """Train for one epoch, with the solver going on as it was."""
        if settings.learning_rate == "newbob":
            raise BrisknetError("the newbob schedule validates every epoch, so it needs fit")
        with self._transaction(settings, data):
            return self._train(settings, data, validation, 1, observer)

    def resume_run(
        self,
        settings: MLPSettings,
        data: Dataset,
        epochs: int,
        snapshot: Snapshot | None,
        observer: Observer,
    ) -> tuple[StopReason, Snapshot | None]:
        """Train for more epochs from the snapshot that the last call gave, and give the next."""
        with self._transaction(settings, data):
            learner = self._ready_solver(settings, batch_size_of(settings, len(data)))
            if snapshot:
                learner.resume(snapshot)
            last, patience = self.state.latest_epochs + epochs, settings.n_iter_no_change
            stopping = Stopping(last, patience, settings.tol, keeps_best=False, is_resumed_run=True)
            stop_reason = Driver(learner, stopping, self.state, self.history, observer).run(
                data, None
            )
            self._publish(learner, data)
            return stop_reason, learner.snapshot() if self.state.latest_epochs else None

    @contextmanager
    def _transaction(self, settings: MLPSettings, data: Dataset) -> Iterator[None]:
        """Admit one call at a time, and undo one that diverges.

        Kernels notice a feature that is not finite only as they learn from it. So either the solver
        is copied first or the features are checked first, whichever is less to read.
        """
        self._check_compatible(settings, data)
        if not self._busy.acquire(blocking=False):
            raise BrisknetError("this model is being trained by another thread")
        try:
            copies = data.features.size > 8 * self.model.members[0].topology.connections()
            if not copies:
                data.require_finite()
            state = replace(self.whole_state()) if copies else self.state.without_solver()
            lengths = [len(each) for each in vars(self.history).values()]
            with self._lending_data():
                yield
        except DivergenceError:
            self._learner, self.state = None, state
            for record, length in zip(vars(self.history).values(), lengths):
                del record[length:]
            data.require_finite()
            raise
        finally:
            self._busy.release()

    @contextmanager
    def _lending_data(self) -> Iterator[None]:
        """Forget the data after the call, since the caller may change it before the next."""
        try:
            yield
        finally:
            if self._learner:
                self._learner.forget_data()

    def _train(
        self,
        settings: MLPSettings,
        data: Dataset,
        validation: Dataset | None,
        epochs: int,
        observer: Observer,
        checkpoint: Checkpoint = NO_CHECKPOINT,
        first: Dataset | None = None,
    ) -> StopReason:
        learner = self._ready_solver(settings, batch_size_of(settings, len(data)))
        keeps_best = bool(keeps_best_epoch(settings) and validation)
        newbob = settings.learning_rate == "newbob"
        stopping = Stopping(epochs, settings.n_iter_no_change, settings.tol, keeps_best, newbob)
        driver = Driver(learner, stopping, self.state, self.history, observer, checkpoint)
        stop_reason = driver.run(data, validation, first)
        if driver.interim:
            shares = sorted(driver.interim.items())
            whole = {name: np.asarray(learner.whole_of(name, each)) for name, each in shares}
            self.interim = replace(
                self.model, members=(Net(self.model.members[0].topology, whole),)
            )
        self._publish(learner, data)
        return stop_reason

    def _publish(self, learner: Solver, data: Dataset) -> None:
        """Make the learner's weights those that predictions use."""
        self.predictor = Predictor(replace(self.model, members=(learner.checked_network(data),)))

    def _check_compatible(self, settings: MLPSettings, data: Dataset) -> None:
        own = self.model.members[0].topology
        if isinstance(own, Topology) and any(layer.limit for layer in own.layers):
            raise BrisknetError("this FANN network clips its sums, so brisknet cannot train it on")
        if len(self.model.members) > 1:
            raise BrisknetError("an ensemble cannot be trained on. Call fit with warm_start=False.")
        if [each.topology.unpruned() for each in self.model.members] != [
            self._wanted_topology(settings)
        ]:
            raise BrisknetError(
                "The layers or activations differ from those of the fitted network, so training "
                "cannot continue from it. Call fit with warm_start=False to start again."
            )
        check_targets(settings.loss, data)

    def _wanted_topology(self, settings: MLPSettings) -> Structure:
        return perceptron.topology_for(settings, self.model.encoding, self.model.decoding)

    def _solver_class(self, settings: MLPSettings) -> type[Solver]:
        if settings.solver == "lbfgs":
            from brisknet.training.lbfgs import Lbfgs  # SciPy takes a third of a second to import

            return Lbfgs
        return FullBatch if settings.solver in FULL_BATCH else Descent

    def restart_solver(self) -> None:
        self._learner = None
        self.state = self.state.without_solver()

    def _ready_solver(self, settings: MLPSettings, batch: int) -> Solver:
        """Give the last call's solver, or a new one with its moments if a setting has changed."""
        network, hardware = self.model.members[0], Hardware.of(settings)
        names = (each.name for each in fields(self._settings_class))
        values = as_data({name: getattr(settings, name) for name in names})
        key: list[object] = [hardware.threads, batch.bit_length()]
        key += [it if isinstance(it, Expression | Graph) else repr(it) for it in values.values()]
        if self._learner and key == self._learner_key:
            if self.predictor.weights_may_change:
                self._learner.restore(network.parameters)
            return self._learner
        moments = self.whole_state().moments
        backend = self._processes.backend(network.topology, batch, hardware)
        backend.load_whole(network.parameters | moments)
        if self.is_new:  # one copy fewer, of what may be most of the memory
            empty = Net(network.topology, {})
            self.predictor, self.is_new = Predictor(replace(self.model, members=(empty,))), False
        self.state = replace(self.state, moments={})
        frozen = self._settings_class(**values)
        solver = self._processes.solver(self._solver_class(settings))
        self._learner = solver(backend, frozen, self.state, self.model.decoding)
        self._learner_key = key
        return self._learner
