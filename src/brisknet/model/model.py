"""A trained model and the record of its training, which prediction, files and exports consume."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from brisknet.data.decoding import Decoding, Regression
from brisknet.data.encoding import Encoding
from brisknet.data.forecasts.panel import Panel
from brisknet.errors import BrisknetError
from brisknet.model.bands import Calibration
from brisknet.model.intervals import Intervals
from brisknet.model.network import Arrays, Net


@dataclass(frozen=True)
class Model:
    """Everything that prediction needs: how to encode inputs, the networks, and how to decode."""

    encoding: Encoding
    members: tuple[Net, ...]
    decoding: Decoding
    combination: Literal["mean", "logits"] = "mean"
    """What is averaged: the members' outputs, or their logits."""
    shares: tuple[float, ...] = ()
    """Each member's weight in that mean. Without any, all count alike."""
    intervals: Intervals | None = None
    typical: NDArray[np.float32] | None = field(default=None, compare=False)
    """Encoded rows that stand for training's, from which explanations start."""
    calibration: Calibration | None = None
    histories: Panel | None = None
    """A forecaster's: the latest steps of the series that it was trained on."""

    def weighted(self) -> list[tuple[Net, float]]:
        """Give each member with its share."""
        count = len(self.members)
        return list(zip(self.members, self.shares or [1 / count] * count))

    def terms(self) -> tuple[list[tuple[Net, float]], str]:
        """Give the networks and weights of the mean, and the activation that follows it."""
        if self.combination == "mean" or len(self.members) == 1:
            return self.weighted(), "identity"
        activation = self.members[0].topology.output_activation
        return [(_up_to_logits(each), share) for each, share in self.weighted()], activation

    def known_intervals(self) -> Intervals:
        """Give the intervals, or say why the model has none."""
        if not isinstance(self.decoding, Regression):
            raise BrisknetError("the model predicts classes, so it has no quantiles or intervals")
        if not self.intervals:
            raise BrisknetError(
                "The model has no record of its errors on held-out rows, which quantiles and "
                "intervals need. A tabular model gets one from fit or train, on 10 rows or more "
                "of a table. One from an earlier brisknet, or from partial_fit alone, has none, "
                "and partial_fit drops it if the targets outgrow their scale."
            )
        return self.intervals

    def floors(self) -> tuple[bool, ...]:
        """Tell for each target of a regression whether no quantile may be negative."""
        assert isinstance(self.decoding, Regression)
        is_rate = self.members[0].topology.output_activation == "exp"
        return self.decoding.non_negative or (is_rate,) * self.decoding.width


def _up_to_logits(network: Net) -> Net:
    *hidden, output = network.layered.layers
    layers = (*hidden, replace(output, activation="identity"))
    return replace(network, topology=replace(network.layered, layers=layers))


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
    """For each member of a bag, the number that keys its hold-out."""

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
