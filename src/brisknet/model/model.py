"""A trained model and the record of its training, which prediction, files and exports consume."""

from dataclasses import dataclass, field
from typing import Literal

from brisknet.data.decoding import Decoding
from brisknet.data.encoding import Encoding
from brisknet.model.network import Arrays, Net


@dataclass(frozen=True)
class Model:
    """Everything that prediction needs: how to encode inputs, the networks, and how to decode."""

    encoding: Encoding
    members: tuple[Net, ...]
    decoding: Decoding
    combination: Literal["mean"] = "mean"
    """How the members' outputs become one."""


@dataclass
class History:
    """The course of training, with an entry for each epoch.

    The validation lists grow only in epochs that had such data.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_score: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    learning_rate: list[float] = field(default_factory=list)
    """The rate half way through the epoch. Only sgd and adam have one."""


@dataclass
class GrowthHistory(History):
    """A cascade's history, with an entry for each size that was tried, not for each epoch."""

    units: list[int] = field(default_factory=list)
    epochs: list[int] = field(default_factory=list)
    """The epochs spent on candidates, in all so far."""
    validated: list[int] = field(default_factory=list)
    """The entries that the validation lists belong to."""


@dataclass
class BagHistory(History):
    """The history of an ensemble whose members were trained apart, one run after another."""

    member: list[int] = field(default_factory=list)
    """The run that each epoch belongs to."""

    def add(self, member: int, history: History) -> None:
        for name, values in vars(history).items():
            getattr(self, name).extend(values)
        self.member += [member] * len(history.loss)


@dataclass
class TrainingState:
    """Where training stands. With the model, it is all that is needed to go on."""

    seed: int
    """Keys the order of samples, the hold-out and dropout."""
    epochs: int = 0
    samples_seen: int = 0
    latest_epochs: int = 0
    """How many of the epochs the latest call ran."""
    steps: int = 0
    solver_steps: int = 0
    """Steps since the solver last started afresh."""
    solver_epochs: int = 0
    rate_cuts: int = 0
    """How often the schedule has cut the rate."""
    best: float | None = None
    """The highest validation score, or without early stopping the lowest loss negated."""
    stalled_epochs: int = 0
    moments: Arrays = field(default_factory=dict)
    folds: list[int] = field(default_factory=list)
    """For each member of a bag, what is added to the seed to key its hold-out."""

    def without_solver(self) -> "TrainingState":
        """Return the same position in the run, from which a fresh solver would start."""
        return TrainingState(
            self.seed,
            self.epochs,
            self.samples_seen,
            self.latest_epochs,
            self.steps,
            folds=self.folds,
        )
