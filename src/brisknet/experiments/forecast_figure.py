"""The picture of a forecast: each series' history, its next steps, and their intervals."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from brisknet.experiments.figures import figure_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TICKS, _LONGEST_TITLE = 4, 60


def draw(chart: Mapping[str, Any], path: Path) -> None:
    """Draw what `Forecast.chart` gives."""
    count = len(chart["series"])
    across = 1 if count < 3 else 2
    rows = -(-count // across)
    with figure_at(path, 6 * across + 3 * (across == 1), 1 + 2.6 * rows) as figure:
        for number, series in enumerate(chart["series"], 1):
            _series(axes := figure.add_subplot(rows, across, number), series, chart)
            if number == 1:
                axes.legend(frameon=False, loc="upper left", ncols=4)


def _series(axes: "Axes", series: Mapping[str, Any], chart: Mapping[str, Any]) -> None:
    times, readings = series["times"], np.array(series["readings"], float)
    steps = np.arange(len(times))
    ahead, is_lone = steps[-chart["horizon"] :], chart["horizon"] == 1
    axes.plot(steps, readings, ".-", color="0.25", lw=1, ms=3, label="history")
    axes.plot(ahead, series["forecast"], "o" if is_lone else "-", color="C0", label="forecast")
    for name in (each for each in series if each.startswith("lo_")):
        level, span = name.removeprefix("lo_"), ahead + np.array([-0.4, 0.4] if is_lone else 0)
        opacity = 0.45 - 0.0033 * float(level)
        ends = series[name], series[f"hi_{level}"]
        axes.fill_between(span, *ends, color="C0", alpha=opacity, lw=0, label=f"{level}%")
    ticks = steps[ahead[0] % (stride := len(steps) // _TICKS + 1) :: stride]
    axes.set_xticks(ticks, [str(times[each]) for each in ticks])
    axes.set(title=series["name"][:_LONGEST_TITLE], ylabel=chart["target"][:_LONGEST_TITLE])
    axes.margins(y=0.15)
