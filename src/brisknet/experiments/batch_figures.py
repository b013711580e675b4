"""Figures 2 to 5 of the PHiPAC paper, for a user's data."""

from pathlib import Path
from typing import TYPE_CHECKING

from brisknet.experiments.batch_study import Study
from brisknet.experiments.figures import figure_at, plain_logarithmic

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw(study: Study, path: Path) -> None:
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


def _label_sizes(axes: "Axes", study: Study) -> None:
    sizes = [each.batch for each in study.curves]
    axes.set(xscale="log", xlabel="batch size", xlim=(sizes[0] / 1.3, sizes[-1] * 1.3))
    axes.set_xticks(sizes, [str(size) for size in sizes])
    axes.minorticks_off()
    if study.recommended:
        axes.axvline(
            study.recommended.batch, color="0.85", linewidth=8, zorder=0, label="recommended"
        )


def _draw_speedups(axes: "Axes", study: Study) -> None:
    smallest, levels = next(each for each in study.curves if each.errors), study.levels(30)
    for curve in study.curves:
        speedups = [smallest.seconds_to(level) / curve.seconds_to(level) for level in levels]
        axes.plot(levels, speedups, ".-", label=f"batch size {curve.batch}")
    axes.set_xlim(min(levels) / 1.1, max(levels) * 1.1)  # even if no curve has a point
    axes.set(title=f"Speed-up over batch size {smallest.batch}", ylabel="times as fast")
    axes.set(xlabel="error (time runs from right to left)", ylim=(0, None))
    plain_logarithmic(axes, "x")
    axes.legend(frameon=False)
