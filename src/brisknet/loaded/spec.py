"""A loaded network's topology and parameters, checked, and in the terms that training takes."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from brisknet.allowed import COUNT, one_of
from brisknet.config import settings
from brisknet.config.settings import (
    CascadeSettings,
    MLPSettings,
    UnitActivation,
    check,
)
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import Unchanged
from brisknet.data.targets import MOST_CLASSES
from brisknet.errors import BrisknetError, DivergenceError
from brisknet.loaded import choices
from brisknet.loaded.choices import OUTLINE, PARAMETERS, SETTINGS, TOPOLOGY, Plain, TaskName, plain
from brisknet.model.model import GrowthHistory, History, Model, TrainingState
from brisknet.model.network import INPUT, Arrays, Dense, Net, Topology
from brisknet.training import perceptron
from brisknet.training.checkpoint import Snapshot
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.trainer import Trainer

_ALLOWED = {
    "model": one_of(*SETTINGS),
    "task": one_of(*get_args(TaskName)),
    "inputs": COUNT,
    "outputs": COUNT,
}
_OF_ANY_MODEL = (*OUTLINE, "random_state", "n_jobs")


class Blueprint:
    """It never changes. Only what was `chosen` is held, so that the defaults follow the rest."""

    def __init__(self, chosen: Plain) -> None:
        self.chosen = chosen = {"model": "mlp", "task": "classification"} | plain(chosen)
        _check_names(chosen)
        self.encoding, self.decoding = Unchanged(chosen["inputs"]), _decoding(chosen)
        self.settings = _settings(chosen)
        if isinstance(self.settings, MLPSettings):
            self.topology = perceptron.topology_for(self.settings, self.encoding, self.decoding)
        else:
            self.topology = self._cascade(self.settings, chosen.get("units", []))

    def with_topology(self, changes: Plain) -> "Blueprint":
        """What was chosen for another model or task is forgotten, as are a cascade's units."""
        kept = {name: each for name, each in self.chosen.items() if name != "units"}
        if changes.get("task", kept["task"]) != kept["task"]:
            kept.pop("loss", None)
        if changes.get("model", kept["model"]) != kept["model"]:
            kept = {name: each for name, each in kept.items() if name in _OF_ANY_MODEL}
        return Blueprint(kept | changes)

    def with_parameters(self, changes: Plain) -> "Blueprint":
        for name in changes.keys() & TOPOLOGY[self.chosen["model"]]:
            raise BrisknetError(f"{name} is part of the topology: set that, which starts afresh")
        return Blueprint(self.chosen | changes)

    def with_units_of(self, topology: Topology) -> "Blueprint":
        if isinstance(self.settings, MLPSettings):
            return self
        units = [each.activation for each in topology.layers[:-1]]
        return Blueprint(self.chosen | {"units": units})

    def values_of(self, names: dict[str, tuple[str, ...]]) -> Plain:
        """Of `TOPOLOGY` or `PARAMETERS`."""
        known: Plain = vars(self.settings) | {"units": []} | self.chosen
        if isinstance(self.settings, MLPSettings):
            known["hidden_layer_sizes"] = settings.hidden_sizes(self.settings)
        return plain({name: known[name] for name in names[self.chosen["model"]]})

    def model(self, weights: Arrays) -> Model:
        return Model(self.encoding, (Net(self.topology, weights),), self.decoding)

    def most_weights(self) -> int:
        """A cascade's, when it is fully grown."""
        if isinstance(self.settings, MLPSettings):
            return self.topology.connections()
        units = max(self.settings.max_units, self.topology.hidden_units())
        below, outputs = self.topology.inputs + 1, self.decoding.width
        return units * below + units * (units - 1) // 2 + (below + units) * outputs

    def _cascade(self, chosen: CascadeSettings, units: Any) -> Topology:
        from brisknet.training.cascade import growth  # it needs SciPy, which is slow to import

        if not isinstance(units, list) or len(units) > growth.MOST_COLUMNS:
            raise BrisknetError(f"units must list up to {growth.MOST_COLUMNS:,} activations")
        growth.check_size(chosen, self.encoding.width)
        layers: list[Dense] = []
        sources: tuple[str, ...] = (INPUT,)
        for number, activation in enumerate(units, 1):
            one_of(*get_args(UnitActivation)).check("each of the units", activation)
            layers.append(Dense(f"unit{number}", sources, 1, activation))
            sources += (layers[-1].name,)
        activation = growth.output_activation(chosen, self.decoding)
        output = Dense("output", sources, self.decoding.width, activation)
        return perceptron.check_size(Topology(self.encoding.width, (*layers, output)))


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
    if chosen["model"] == "mlp" and chosen["task"] == "regression":
        given.setdefault("loss", "squared_error")
    made = SETTINGS[chosen["model"]](**given, early_stopping=False, success_error=None)
    check(made)
    if made.solver == "lbfgs":
        raise BrisknetError("the solver lbfgs cannot pause between calls. Try rprop or quickprop.")
    if given.get("learning_rate") == "newbob":
        raise BrisknetError("the newbob schedule holds rows out, so it needs an estimator's fit")
    return made


_ENDINGS: dict[StopReason, choices.StopName] = {
    StopReason.EPOCH_LIMIT: "epochs",
    StopReason.SUCCEEDED: "success",
    StopReason.UNIT_LIMIT: "max_units",
    StopReason.STALLED: "stalled",
    StopReason.STOPPED: "time",
}


@dataclass(frozen=True)
class Learnt:
    """Training makes another and leaves this as it is, so a call that fails leaves no trace."""

    weights: Arrays
    state: TrainingState
    solver: Snapshot | None = None

    @classmethod
    def nothing(cls, blueprint: Blueprint) -> "Learnt":
        """The start that an estimator has with the same seed."""
        if isinstance(settings := blueprint.settings, MLPSettings):
            trainer = Trainer.start(settings, blueprint.encoding, blueprint.decoding)
            return cls(trainer.model.members[0].parameters, trainer.state)
        shapes = blueprint.topology.shapes()
        zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return cls(zeros, first_state(generator(settings.random_state)))

    def without_solver(self) -> "Learnt":
        return Learnt(self.weights, replace(self.state.without_solver(), latest_epochs=0))


@dataclass(frozen=True)
class Goal(Observer):
    epochs: int
    success_error: float | None
    deadline: float
    """By `time.monotonic`. The epoch that passes it is the last."""

    def wants_stop(self) -> bool:
        return time.monotonic() >= self.deadline


class Stretch(NamedTuple):
    blueprint: Blueprint
    learnt: Learnt
    losses: list[float]
    """One for each epoch."""
    stop_reason: choices.StopName | None
    """None if it was interrupted."""


def stretch(blueprint: Blueprint, learnt: Learnt, data: Dataset, goal: Goal) -> Stretch:
    """Nothing has scaled the data, as an estimator would, so a cascade's algebra can break down."""
    try:
        with np.errstate(all="ignore"):
            return _stretch(blueprint, learnt, data, goal)
    except BrisknetError:
        raise
    except (ValueError, OverflowError) as error:  # SciPy's, for singular or infinite matrices
        raise DivergenceError(
            f"Training diverged ({error}). Scale the inputs and targets to about unit size, "
            "and look for a parameter that is extreme."
        ) from error


def _stretch(blueprint: Blueprint, learnt: Learnt, data: Dataset, goal: Goal) -> Stretch:
    settings = replace(blueprint.settings, success_error=goal.success_error)
    model = blueprint.model(learnt.weights)
    if isinstance(settings, CascadeSettings):
        model, losses, stop_reason = _grown(settings, model, learnt.state, data, goal)
        (network,), epochs = model.members, learnt.state.epochs + len(losses)
        learnt = Learnt(network.parameters, replace(learnt.state, epochs=epochs))
        return Stretch(
            blueprint.with_units_of(network.topology), learnt, losses, _ENDINGS.get(stop_reason)
        )
    trainer = Trainer(model, replace(learnt.state), History())
    stop_reason, solver = trainer.stretch(settings, data, goal.epochs, learnt.solver, goal)
    learnt = Learnt(trainer.model.members[0].parameters, trainer.state, solver)
    return Stretch(blueprint, learnt, trainer.history.loss, _ENDINGS.get(stop_reason))


def _grown(
    settings: CascadeSettings, model: Model, state: TrainingState, data: Dataset, goal: Goal
) -> tuple[Model, list[float], StopReason]:
    """Each unit is a lesson of its own, so that it does not matter where the calls divide them."""
    from brisknet.training.cascade import growth  # it needs SciPy, which is slow to import

    losses: list[float] = []
    job = TrainingJob(model.encoding, model.decoding, data)
    while True:
        units = model.members[0].topology.hidden_units()
        lesson = replace(settings, max_units=min(units + 1, settings.max_units))
        seed = TrainingState(state.seed + state.epochs + len(losses))
        try:
            grown, stop_reason = growth.grow(
                lesson, Trained(model, seed, GrowthHistory()), job, Observer()
            )
        except KeyboardInterrupt:
            stop_reason = StopReason.INTERRUPTED
        if stop_reason is StopReason.INTERRUPTED:
            return model, losses, stop_reason
        model = grown.model
        units = model.members[0].topology.hidden_units()
        assert isinstance(grown.history, GrowthHistory)
        losses.append(grown.history.loss[grown.history.units.index(units)])
        if stop_reason is not StopReason.UNIT_LIMIT or units >= settings.max_units:
            return model, losses, stop_reason
        if len(losses) == goal.epochs or goal.wants_stop():
            return (
                model,
                losses,
                StopReason.STOPPED if len(losses) < goal.epochs else StopReason.EPOCH_LIMIT,
            )
