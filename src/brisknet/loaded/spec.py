"""A loaded network's checked settings and topology, and how each family of models trains on.

`NetworkSpec` has one subclass for each family that can be loaded. All that differs between a
perceptron and a cascade is there, apart from the names of their settings, which are in `choices`.
"""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, get_args

import numpy as np

from brisknet.allowed import COUNT, one_of
from brisknet.config.choices import UnitActivation
from brisknet.config.settings import CascadeSettings, MLPSettings, check, hidden_sizes
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import Unchanged
from brisknet.data.targets import MOST_CLASSES
from brisknet.errors import BrisknetError, DivergenceError
from brisknet.loaded.choices import (
    OUTLINE,
    PARAMETERS,
    SETTINGS,
    TOPOLOGY,
    Plain,
    StopName,
    TaskName,
    plain,
)
from brisknet.model.formulas import Formula
from brisknet.model.model import GrowthHistory, History, Model, TrainingState
from brisknet.model.network import INPUT, Arrays, DenseLayer, Net, Topology
from brisknet.training import perceptron
from brisknet.training.checkpoint import Snapshot
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.losses import formula_of
from brisknet.training.trainer import Trainer

_ALLOWED = {
    "model": one_of(*SETTINGS),
    "task": one_of(*get_args(TaskName)),
    "inputs": COUNT,
    "outputs": COUNT,
}
_OF_ANY_MODEL = (*OUTLINE, "random_state", "n_jobs")
_STOP_NAMES: dict[StopReason, StopName] = {
    StopReason.EPOCH_LIMIT: "epochs",
    StopReason.SUCCEEDED: "success",
    StopReason.UNIT_LIMIT: "max_units",
    StopReason.STALLED: "stalled",
    StopReason.STOPPED: "time",
}


@dataclass(frozen=True)
class TrainedState:
    """What a network has learnt: its weights, its counters and the state of its solver.

    Training makes a new one and leaves this as it is, so a call that fails leaves no trace.
    """

    weights: Arrays
    state: TrainingState
    solver: Snapshot | None = None

    def without_solver(self) -> "TrainedState":
        return TrainedState(self.weights, replace(self.state.without_solver(), latest_epochs=0))


@dataclass(frozen=True)
class Goal(Observer):
    """When a call to train should end: after so many epochs, on success, or at a deadline."""

    epochs: int
    success_error: float | None
    deadline: float
    """By `time.monotonic`. The epoch that passes it is the last."""

    def wants_stop(self) -> bool:
        return time.monotonic() >= self.deadline


class ResumedRun(NamedTuple):
    """The result of one call to train."""

    spec: "NetworkSpec"
    """A cascade's has its new units."""
    learnt: TrainedState
    losses: list[float]
    """One for each epoch."""
    stop_reason: StopName | None
    """None if it was interrupted."""


class NetworkSpec(ABC):
    """A loaded network's settings and topology, in the terms that training takes.

    It never changes. It keeps only what the user has `chosen`, so that defaults follow the rest.
    """

    history_class: ClassVar[type[History]]
    """The kind of history that the family's model files hold."""
    settings: MLPSettings | CascadeSettings

    def __init__(self, chosen: Plain) -> None:
        self.chosen = chosen
        self.encoding, self.decoding = Unchanged(chosen["inputs"]), _decoding(chosen)
        self.settings = _settings(self._defaults() | chosen)
        self.topology = self._topology()

    @staticmethod
    def of(chosen: Plain) -> "NetworkSpec":
        """Check the user's settings, and give the spec of the family that they name."""
        chosen = {"model": "mlp", "task": "classification"} | plain(chosen)
        _check_names(chosen)
        return _SPECS[chosen["model"]](chosen)

    def with_topology(self, changes: Plain) -> "NetworkSpec":
        """Change the shape, forgetting a cascade's units and what suited another model or task."""
        kept = {name: each for name, each in self.chosen.items() if name != "units"}
        if changes.get("task", kept["task"]) != kept["task"]:
            kept.pop("loss", None)
        if changes.get("model", kept["model"]) != kept["model"]:
            kept = {name: each for name, each in kept.items() if name in _OF_ANY_MODEL}
        return self.of(kept | changes)

    def with_parameters(self, changes: Plain) -> "NetworkSpec":
        for name in changes.keys() & TOPOLOGY[self.chosen["model"]]:
            raise BrisknetError(f"{name} is part of the topology: set that, which starts afresh")
        return self.of(self.chosen | changes)

    def values_of(self, names: dict[str, tuple[str, ...]]) -> Plain:
        """Give the value of each setting in `TOPOLOGY` or `PARAMETERS`, chosen or not."""
        known: Plain = vars(self.settings) | self.chosen | self._layers()
        return plain({name: known[name] for name in names[self.chosen["model"]]})

    def model(self, weights: Arrays) -> Model:
        return Model(self.encoding, (Net(self.topology, weights),), self.decoding)

    def train(self, learnt: TrainedState, data: Dataset, goal: Goal) -> ResumedRun:
        """Train on from `learnt` until the goal is met.

        Nothing has scaled the data, as an estimator would, so a cascade's algebra can break down.
        """
        try:
            with np.errstate(all="ignore"):
                return self._train(learnt, data, goal)
        except BrisknetError:
            raise
        except (ValueError, OverflowError) as error:  # SciPy's, for singular or infinite matrices
            raise DivergenceError(
                f"Training diverged ({error}). Scale the inputs and targets to about unit size, "
                "and look for a parameter that is extreme."
            ) from error

    @abstractmethod
    def untrained(self) -> TrainedState:
        """Give the start that an estimator has with the same seed."""

    @abstractmethod
    def most_weights(self) -> int:
        """Count the weights that the network may come to have."""

    @abstractmethod
    def loss(self) -> str:
        """Name the loss that reports give."""

    def formula(self) -> Formula:
        """Give that loss as a step takes it."""
        return self.loss()

    def _defaults(self) -> Plain:
        """Give the defaults that depend on the task."""
        return {}

    @abstractmethod
    def _topology(self) -> Topology: ...

    @abstractmethod
    def _layers(self) -> Plain:
        """Give the setting that lists the hidden layers, as `get_topology` shows it."""

    @abstractmethod
    def _train(self, learnt: TrainedState, data: Dataset, goal: Goal) -> ResumedRun: ...


class _PerceptronSpec(NetworkSpec):
    history_class = History
    settings: MLPSettings

    def untrained(self) -> TrainedState:
        trainer = Trainer.start(self.settings, self.encoding, self.decoding)
        return TrainedState(trainer.model.members[0].parameters, trainer.state)

    def most_weights(self) -> int:
        return self.topology.connections()

    def loss(self) -> str:
        return str(self.settings.loss)

    def formula(self) -> Formula:
        return formula_of(self.settings, self.topology.output_activation)

    def _defaults(self) -> Plain:
        return {"loss": "squared_error"} if self.chosen["task"] == "regression" else {}

    def _topology(self) -> Topology:
        return perceptron.topology_for(self.settings, self.encoding, self.decoding)

    def _layers(self) -> Plain:
        return {"hidden_layer_sizes": hidden_sizes(self.settings)}

    def _train(self, learnt: TrainedState, data: Dataset, goal: Goal) -> ResumedRun:
        settings = replace(self.settings, success_error=goal.success_error)
        trainer = Trainer(self.model(learnt.weights), replace(learnt.state), History())
        stop_reason, solver = trainer.resume_run(settings, data, goal.epochs, learnt.solver, goal)
        learnt = TrainedState(trainer.model.members[0].parameters, trainer.state, solver)
        return ResumedRun(self, learnt, trainer.history.loss, _STOP_NAMES.get(stop_reason))


class _CascadeSpec(NetworkSpec):
    history_class = GrowthHistory
    settings: CascadeSettings

    def untrained(self) -> TrainedState:
        shapes = self.topology.shapes()
        zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return TrainedState(zeros, first_state(generator(self.settings.random_state)))

    def most_weights(self) -> int:
        units = max(self.settings.max_units, self.topology.hidden_units())
        below, outputs = self.topology.inputs + 1, self.decoding.width
        return units * below + units * (units - 1) // 2 + (below + units) * outputs

    def loss(self) -> str:
        return "squared_error"

    def _topology(self) -> Topology:
        from brisknet.training.cascade import growth  # it needs SciPy, which is slow to import

        units = self._layers()["units"]
        if not isinstance(units, list) or len(units) > growth.MOST_COLUMNS:
            raise BrisknetError(f"units must list up to {growth.MOST_COLUMNS:,} activations")
        growth.check_size(self.settings, self.encoding.width)
        layers: list[DenseLayer] = []
        sources: tuple[str, ...] = (INPUT,)
        for number, activation in enumerate(units, 1):
            one_of(*get_args(UnitActivation)).check("each of the units", activation)
            layers.append(DenseLayer(f"unit{number}", sources, 1, activation))
            sources += (layers[-1].name,)
        activation = growth.output_activation(self.settings, self.decoding)
        output = DenseLayer("output", sources, self.decoding.width, activation)
        return perceptron.check_size(Topology(self.encoding.width, (*layers, output)))

    def _layers(self) -> Plain:
        return {"units": self.chosen.get("units", [])}

    def _train(self, learnt: TrainedState, data: Dataset, goal: Goal) -> ResumedRun:
        settings = replace(self.settings, success_error=goal.success_error)
        model = self.model(learnt.weights)
        model, losses, stop_reason = _grown(settings, model, learnt.state, data, goal)
        (network,), epochs = model.members, learnt.state.epochs + len(losses)
        learnt = TrainedState(network.parameters, replace(learnt.state, epochs=epochs))
        units = [each.activation for each in network.layered.layers[:-1]]
        spec = self.of(self.chosen | {"units": units})
        return ResumedRun(spec, learnt, losses, _STOP_NAMES.get(stop_reason))


_SPECS: dict[str, type[NetworkSpec]] = {"mlp": _PerceptronSpec, "cascade": _CascadeSpec}


def _check_names(chosen: Plain) -> None:
    for name, allowed in _ALLOWED.items():
        allowed.check(name, chosen.get(name))
    known = (*TOPOLOGY[model := chosen["model"]], *PARAMETERS[model])
    for name in sorted(chosen.keys() - known):
        raise BrisknetError(
            f"a loaded {model} has no setting {name!r}. It has {', '.join(sorted(known))}."
        )


def _decoding(chosen: Plain) -> Decoding:
    outputs = chosen["outputs"]
    if chosen["task"] != "classification":
        return Regression(outputs) if chosen["task"] == "regression" else MultiLabel(outputs)
    if outputs > MOST_CLASSES:
        raise BrisknetError(f"{outputs:,} classes are more than the {MOST_CLASSES:,} allowed")
    return Classes(np.arange(max(2, outputs)), outputs)


def _settings(chosen: Plain) -> MLPSettings | CascadeSettings:
    given = {name: each for name, each in chosen.items() if name not in (*OUTLINE, "units")}
    made = SETTINGS[chosen["model"]](**given, early_stopping=False, success_error=None)
    check(made)
    if made.solver == "lbfgs":
        raise BrisknetError("the solver lbfgs cannot pause between calls. Try rprop or quickprop.")
    if given.get("learning_rate") == "newbob":
        raise BrisknetError("the newbob schedule holds rows out, so it needs an estimator's fit")
    return made


def _grown(
    settings: CascadeSettings, model: Model, state: TrainingState, data: Dataset, goal: Goal
) -> tuple[Model, list[float], StopReason]:
    """Add one unit in each incremental fit, so that it does not matter where calls divide them."""
    from brisknet.training.cascade import growth  # it needs SciPy, which is slow to import

    losses: list[float] = []
    job = TrainingJob(model.encoding, model.decoding, data)
    while True:
        units = model.members[0].layered.hidden_units()
        one_unit = replace(settings, max_units=min(units + 1, settings.max_units))
        seed = TrainingState(state.seed + state.epochs + len(losses))
        try:
            grown, stop_reason = growth.grow(
                one_unit, Trained(model, seed, GrowthHistory()), job, Observer()
            )
        except KeyboardInterrupt:
            stop_reason = StopReason.INTERRUPTED
        if stop_reason is StopReason.INTERRUPTED:
            return model, losses, stop_reason
        model = grown.model
        units = model.members[0].layered.hidden_units()
        assert isinstance(grown.history, GrowthHistory)
        losses.append(grown.history.loss[grown.history.units.index(units)])
        if stop_reason is not StopReason.UNIT_LIMIT or units >= settings.max_units:
            return model, losses, stop_reason
        if len(losses) == goal.epochs or goal.wants_stop():
            is_early = len(losses) < goal.epochs
            return model, losses, StopReason.STOPPED if is_early else StopReason.EPOCH_LIMIT
