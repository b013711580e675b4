"""The batch-size study: a larger batch runs faster, and may need more epochs to reach an error."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from brisknet.config.settings import MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding
from brisknet.errors import BrisknetError, DivergenceError
from brisknet.experiments.figures import figure_at, plain_logarithmic
from brisknet.training.driver import Observer, StopReason
from brisknet.training.holdout import hold_out
from brisknet.training.trainer import Trainer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_EPOCHS = 2  # the first may include compiling


@dataclass(frozen=True)
class Curve:
    """The learning curve and the speed of one batch size."""

    batch: int
    errors: list[float]
    """The loss on the held-out rows after each epoch. Empty if training diverged."""
    epoch_seconds: float
    mcups: float

    def epochs_to(self, error: float) -> float:
        """Interpolate the epochs to reach an error: at least one, or NaN if it never did."""
        lowest = np.minimum.accumulate(self.errors)
        reached = int(np.count_nonzero(lowest > error))
        if reached == len(lowest):
            return math.nan
        if reached == 0:
            return 1.0
        before, after = lowest[reached - 1 : reached + 1]
        return float(reached + (before - error) / (before - after))

    def seconds_to(self, error: float) -> float:
        return self.epochs_to(error) * self.epoch_seconds


@dataclass(frozen=True)
class BatchStudy:
    """The curves of all the batch sizes, and the error that they raced to."""

    curves: list[Curve]
    goal: float

    @property
    def recommended(self) -> Curve | None:
        """The batch size that reaches the goal soonest."""
        finishers = [each for each in self.curves if not math.isnan(each.epochs_to(self.goal))]
        return min(finishers, key=lambda each: each.seconds_to(self.goal), default=None)

    def levels(self, count: int) -> list[float]:
        """List errors on the way to the goal, from where a typical first epoch ends."""
        start = float(np.median([each.errors[0] for each in self.curves if each.errors]))
        if not 0 < self.goal < start:
            return [self.goal]
        return [*np.geomspace(start, self.goal, count + 1)[1:-1].tolist(), self.goal]


@dataclass(frozen=True)
class BatchExperiment:
    """A perceptron and its data, to be trained at several batch sizes."""

    settings: MLPSettings
    encoding: Encoding
    decoding: Decoding
    data: Dataset

    def study(
        self,
        batches: Sequence[int],
        goal: float | None,
        budget: float,
        report: Callable[[int, int], None],
    ) -> BatchStudy:
        """Train at each batch size, within a budget of seconds for all.

        Without a goal it takes the error that half of the sizes reach. `report` hears each batch
        size and epoch.
        """
        seed = self.settings.random_state or 0
        fraction, stratify = self.settings.validation_fraction, isinstance(self.decoding, Classes)
        training, validation = hold_out(self.data, fraction, seed, stratify)
        # The largest first: they are quick, and leave their time to the slow ones.
        sizes = sorted({min(each, len(training)) for each in batches}, reverse=True)
        end, curves = time.monotonic() + budget, []
        for done, size in enumerate(sizes):
            deadline = time.monotonic() + (end - time.monotonic()) / (len(sizes) - done)
            settings = replace(self.settings, batch_size=size, random_state=seed)
            curves.append(self._curve(settings, training, validation, deadline, report))
        lowest = sorted(min(each.errors) for each in curves if each.errors)
        if not lowest:
            raise BrisknetError("Training diverged with every batch size. Lower the learning rate.")
        return BatchStudy(curves[::-1], goal or lowest[(len(lowest) - 1) // 2])

    @property
    def _absurd_loss(self) -> float:
        """A loss far above that of any guess, since a run can blow up and stay finite."""
        targets = self.data.targets
        return 1000 * (1 if targets.dtype == np.int32 else 1 + float(np.square(targets).mean()))

    def _curve(
        self,
        settings: MLPSettings,
        training: Dataset,
        validation: Dataset,
        deadline: float,
        report: Callable[[int, int], None],
    ) -> Curve:
        trainer = Trainer.start(settings, self.encoding, self.decoding)
        batch, history = int(settings.batch_size), trainer.history
        for epoch in range(1, max(_LEAST_EPOCHS, settings.max_iter) + 1):
            report(batch, epoch)
            try:
                stop_reason = trainer.one_more_epoch(settings, training, Observer(), validation)
            except DivergenceError:
                break
            if stop_reason is StopReason.INTERRUPTED:
                raise KeyboardInterrupt
            if epoch >= _LEAST_EPOCHS and time.monotonic() > deadline:
                break
        seconds = float(np.median(history.seconds[1:] or history.seconds or [math.nan]))
        updates = trainer.model.members[0].topology.connections() * len(training)
        learnt = min(history.validation_loss, default=math.inf) < self._absurd_loss
        return Curve(
            batch, history.validation_loss if learnt else [], seconds, updates / seconds / 1e6
        )


def draw(study: BatchStudy, path: Path) -> None:
    """Draw figures 2 to 5 of the PHiPAC paper, for the user's data."""
    sizes = [each.batch for each in study.curves]
    with figure_at(path, 11, 8) as figure:
        (speed, epochs), (seconds, speedup) = figure.subplots(2, 2)
        speed.plot(sizes, [each.mcups for each in study.curves], "o-")
        speed.set(title="Speed", ylabel="million connection updates a second", ylim=(0, None))
        for level in study.levels(4):
            label = f"error {level:.3g}"
            epochs.plot(sizes, [each.epochs_to(level) for each in study.curves], "o-", label=label)
            seconds.plot(sizes, [each.seconds_to(level) for each in study.curves], "o-")
        epochs.set(title="Epochs to reach an error", ylabel="epochs", ylim=(0, None))
        seconds.set(title="Time to reach an error", ylabel="seconds", ylim=(0, None))
        for axes in (speed, epochs, seconds):
            _label_sizes(axes, study)
        epochs.legend(frameon=False)
        _draw_speedups(speedup, study)


def _label_sizes(axes: "Axes", study: BatchStudy) -> None:
    sizes = [each.batch for each in study.curves]
    axes.set(xscale="log", xlabel="batch size", xlim=(sizes[0] / 1.3, sizes[-1] * 1.3))
    axes.set_xticks(sizes, [str(size) for size in sizes])
    axes.minorticks_off()
    if study.recommended:
        axes.axvline(
            study.recommended.batch, color="0.85", linewidth=8, zorder=0, label="recommended"
        )


def _draw_speedups(axes: "Axes", study: BatchStudy) -> None:
    smallest, levels = next(each for each in study.curves if each.errors), study.levels(30)
    for curve in study.curves:
        speedups = [smallest.seconds_to(level) / curve.seconds_to(level) for level in levels]
        axes.plot(levels, speedups, ".-", label=f"batch size {curve.batch}")
    axes.set_xlim(min(levels) / 1.1, max(levels) * 1.1)  # even if no curve has a point
    axes.set(title=f"Speed-up over batch size {smallest.batch}", ylabel="times as fast")
    axes.set(xlabel="error (time runs from right to left)", ylim=(0, None))
    plain_logarithmic(axes, "x")
    axes.legend(frameon=False)
