"""The picture of an explanation: importance, the leading columns' effects, and the errors."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from brisknet.experiments.figures import figure_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel: TypeAlias = Callable[["Axes"], object]

_ACROSS, _MOST_BARS, _MOST_EFFECTS, _LONGEST = 4, 15, 12, 24
_GUIDE: dict[str, Any] = {"color": "0.7", "lw": 1, "ls": "--", "zorder": 0}


def draw(report: Mapping[str, Any], path: Path) -> None:
    """Draw what `api.explanation` reports."""
    columns = [each for each in report["columns"] if each["effect"]]
    first: list[Panel] = [partial(_importance, columns[:_MOST_BARS]), *_of_errors(report)]
    effects: list[Panel] = [
        partial(_effect, each, report["explains"]) for each in columns[:_MOST_EFFECTS]
    ]
    rows = -(-(len(first) + len(effects)) // _ACROSS)
    with figure_at(path, 3.9 * _ACROSS, 3.3 * rows) as figure:
        for number, panel in enumerate([*first, *effects], 1):
            panel(figure.add_subplot(rows, _ACROSS, number))


def _importance(columns: list[dict[str, Any]], axes: "Axes") -> None:
    colours = ["C3" if each["may_leak"] else "C0" for each in columns]
    _bars(axes, {it["name"]: 100 * it["importance"] for it in columns}, colours)
    leaks = " (red may be a leak)" if "C3" in colours else ""
    axes.set(title="Importance", xlabel=f"percent of all contributions{leaks}")


def _effect(column: dict[str, Any], explains: str, axes: "Axes") -> None:
    named = {it["value"]: it["effect"] for it in column["effect"] if isinstance(it["value"], str)}
    numbers = [each for each in column["effect"] if not isinstance(each["value"], str)]
    axes.set_title(_short(column["name"]))
    if not numbers:
        _bars(axes, named, ["C0" if each > 0 else "C1" for each in named.values()])
        axes.set_xlabel(f"effect on {_short(explains, 36)}")
        return
    across = np.array([each["value"] for each in numbers])
    if column["holds"] == "date":
        across = across.astype("datetime64[s]")
        axes.tick_params("x", labelrotation=30)
    axes.plot(across, [each["effect"] for each in numbers], "o-", ms=4)
    axes.axhline(0, **_GUIDE)
    axes.set_ylabel(f"effect on {_short(explains, 30)}")
    for name, effect in named.items():
        axes.axhline(effect, color="C1", lw=1, label=f" {name}")
        axes.legend(frameon=False)


def _bars(axes: "Axes", lengths: dict[str, float], colours: list[str]) -> None:
    axes.barh(range(len(lengths)), list(lengths.values()), color=colours)
    axes.set_yticks(range(len(lengths)), map(_short, lengths), fontsize=8)
    axes.locator_params("x", nbins=4)
    axes.invert_yaxis()


def _of_errors(report: Mapping[str, Any]) -> Iterator[Panel]:
    if roc := report.get("roc"):
        yield partial(_curve, "ROC", roc, "false_positive_rate", "recall")
        yield partial(
            _curve, "Precision and recall", report["precision_recall"], "recall", "precision"
        )
    if groups := report.get("calibration"):
        means = {name: [each[name] for each in groups] for name in ("predicted", "observed")}
        yield partial(_curve, "Calibration", means, "predicted", "observed")
    if points := report.get("residuals"):
        yield partial(_residuals, np.array(points["actual"]), np.array(points["predicted"]))


def _curve(title: str, points: Mapping[str, Any], across: str, up: str, axes: "Axes") -> None:
    axes.plot(points[across], points[up], "o-" if title == "Calibration" else "-", ms=4)
    if up != "precision":
        ends = min(points[across]), max(points[across])
        axes.plot(ends, ends, **_GUIDE)
    axes.set(title=title, xlabel=across.replace("_", " "), ylabel=up)


def _residuals(actual: Any, predicted: Any, axes: "Axes") -> None:
    axes.scatter(predicted, actual - predicted, s=8, alpha=0.5, linewidths=0)
    axes.axhline(0, **_GUIDE)
    axes.set(title="Residuals", xlabel="predicted", ylabel="true minus predicted")


def _short(text: str, most: int = _LONGEST) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
