"""What a loaded network has learnt, and a stretch of training that adds to it."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from brisknet.config.settings import CascadeSettings, MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.errors import BrisknetError, DivergenceError
from brisknet.loaded import choices
from brisknet.loaded.blueprint import Blueprint
from brisknet.model.model import GrowthHistory, History, Model, TrainingState
from brisknet.model.network import Arrays
from brisknet.training.checkpoint import Snapshot
from brisknet.training.driver import Observer, StopReason
from brisknet.training.trained import Trained, TrainingJob, first_state, generator
from brisknet.training.trainer import Trainer

_ENDINGS: dict[StopReason, choices.Ending] = {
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
    ending: choices.Ending | None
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
        model, losses, ending = _grown(settings, model, learnt.state, data, goal)
        (network,), epochs = model.members, learnt.state.epochs + len(losses)
        learnt = Learnt(network.parameters, replace(learnt.state, epochs=epochs))
        return Stretch(
            blueprint.with_units_of(network.topology), learnt, losses, _ENDINGS.get(ending)
        )
    trainer = Trainer(model, replace(learnt.state), History())
    ending, solver = trainer.stretch(settings, data, goal.epochs, learnt.solver, goal)
    learnt = Learnt(trainer.model.members[0].parameters, trainer.state, solver)
    return Stretch(blueprint, learnt, trainer.history.loss, _ENDINGS.get(ending))


def _grown(
    settings: CascadeSettings, model: Model, state: TrainingState, data: Dataset, goal: Goal
) -> tuple[Model, list[float], StopReason]:
    """Each unit is a lesson of its own, so that it does not matter where the calls divide them."""
    from brisknet.training.cascade import lessons  # it needs SciPy, which is slow to import

    losses: list[float] = []
    job = TrainingJob(model.encoding, model.decoding, data)
    while True:
        units = model.members[0].topology.hidden_units()
        lesson = replace(settings, max_units=min(units + 1, settings.max_units))
        seed = TrainingState(state.seed + state.epochs + len(losses))
        try:
            grown, ending = lessons.grow(
                lesson, Trained(model, seed, GrowthHistory()), job, Observer()
            )
        except KeyboardInterrupt:
            ending = StopReason.INTERRUPTED
        if ending is StopReason.INTERRUPTED:
            return model, losses, ending
        model = grown.model
        units = model.members[0].topology.hidden_units()
        assert isinstance(grown.history, GrowthHistory)
        losses.append(grown.history.loss[grown.history.units.index(units)])
        if ending is not StopReason.UNIT_LIMIT or units >= settings.max_units:
            return model, losses, ending
        if len(losses) == goal.epochs or goal.wants_stop():
            return (
                model,
                losses,
                StopReason.STOPPED if len(losses) < goal.epochs else StopReason.EPOCH_LIMIT,
            )
