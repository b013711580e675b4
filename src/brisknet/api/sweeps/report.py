"""A sweep's results: the table, its CSV and JSON, and the plot."""

import csv
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brisknet.api.reports import Result, aligned, inert, table_lines
from brisknet.api.scores import Figures
from brisknet.api.sweeps.record import Finisher, Standings, TrialOutcome, score_text
from brisknet.api.sweeps.search import Planned, SweepPlanner
from brisknet.api.sweeps.space import value_text
from brisknet.api.sweeps.trials import SweepData
from brisknet.config.declaring import dashed
from brisknet.config.requests import Metric
from brisknet.data.messages import counted
from brisknet.experiments.figures import figure_at, plain_logarithmic
from brisknet.files import replacing
from brisknet.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Report:
    """A finished sweep's results, in each form that it gives them."""

    search: SweepPlanner
    seed: int
    plan: list[Planned]
    standings: Standings
    data: SweepData

    def best_scores(self) -> Figures | None:
        best = self.standings.best()
        return self.standings.outcomes[best.number - 1].scores if best else None

    def summary(self) -> dict[str, Any]:
        best = self.standings.best()
        command = best and self.search.train_command(self.plan[best.number - 1])
        scoring = {"measure": self.standings.measure, "rows": self.data.scored_rows}
        found = {"best": best and best.number, "command": command, "trials": self._rows()}
        headline = self.data.headline | {self.data.headline["headline"]: self.best_scores()}
        return {**scoring, "seed": self.seed, **found, **headline}

    def result(self) -> Result:
        best, summary = self.standings.best(), self.summary()
        shown = [self._shown(row, texts) for row, texts in zip(self._rows(), self._texts())]
        lines = [*table_lines(shown), ""]
        for number, outcome in enumerate(self.standings.outcomes, 1):
            if outcome.status != "finished":
                lines.append(f"Trial {number} {outcome.status}: {outcome.reason}")
        if scores := self.best_scores():
            baseline = scores["baseline"]
            known = (each for each in self._shown_metrics if each in baseline)
            values = ", ".join(f"{each} {score_text(each, baseline[each])}" for each in known)
            lines.append(f"Baseline ({baseline['name']}): {values}.")
        if best:
            result = outcome_text(self.standings, best.number)
            lines.append(f"Best on {self.scored_on}: trial {best.number}, {result}. To train it:")
            lines.append(f"  {summary['command']}")
        return Result(summary, lines)

    def write_table(self, path: Path) -> None:
        rows = [
            {"trial": row["trial"], **texts}
            | {name: each for name, each in row.items() if name != "options"}
            for row, texts in zip(self._rows(), self._texts(absent=""))
        ]
        with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(rows[0])
            for row in rows:
                writer.writerow(inert(it) if isinstance(it, str) else it for it in row.values())

    def draw(self, path: Path) -> None:
        inputs = self.search.inputs
        title = f"{inputs.data.path.name or inputs.name}: scores on {self.scored_on}"
        draw(self.standings, self._texts(), title, path)

    @property
    def scored_on(self) -> str:
        test = self.search.inputs.test
        source = f"of {test.path.name}" if test else "held out"
        return f"{counted(self.data.scored_rows, 'row')} {source}"

    @property
    def _shown_metrics(self) -> list[Metric]:
        return list(dict.fromkeys([self.standings.measure, self.data.metrics[0]]))

    def _scores(self, outcome: TrialOutcome, names: Sequence[Metric]) -> dict[str, float | None]:
        known = outcome.scores or {self.standings.measure: outcome.score}
        return {name: known.get(name) for name in names}

    def _rows(self) -> list[dict[str, Any]]:
        frontier = [each.number for each in self.standings.frontier()]
        return [
            {
                "trial": number,
                "options": {dashed(name): each for name, each in planned.point.items()},
                **self._scores(outcome, self.data.metrics[:1]),
                "seconds": outcome.seconds,
                "best": number in frontier[:1],
                "frontier": number in frontier,
                "status": outcome.status,
                "reason": outcome.reason,
                **self._scores(outcome, self.data.metrics[1:]),
            }
            for number, (planned, outcome) in enumerate(zip(self.plan, self.standings.outcomes), 1)
        ]

    def _texts(self, absent: str = "-") -> list[dict[str, str]]:
        """Give each trial's varied values as text. `absent` stands for one that its model lacks."""
        return [
            {
                dashed(name): value_text(each.point[name]) if name in each.point else absent
                for name in self.search.axes
            }
            for each in self.plan
        ]

    def _shown(self, row: dict[str, Any], texts: dict[str, str]) -> dict[str, Any]:
        finished = row["status"] == "finished"
        mark = next((each for each in ("best", "frontier") if row[each]), "")
        return {
            "trial": row["trial"],
            **texts,
            **{
                each: score_text(each, row[each]) if finished else None
                for each in self._shown_metrics
            },
            "seconds": f"{row['seconds']:,.3f}" if finished else None,
            "note": mark if finished else row["status"],
        }


def outcome_text(standings: Standings, number: int) -> str:
    outcome = standings.outcomes[number - 1]
    if outcome.score is None:
        return outcome.status
    score = score_text(standings.measure, outcome.score)
    return f"{standings.measure} {score} in {outcome.seconds:,.3f} s"


_MOST_NAMED = 28
_LONGEST_VALUE = 24
_KEY_POINTS = 9
_INCHES_A_LETTER = 0.61 * _KEY_POINTS / 72
_PLOT_INCHES = 7
_TITLE_LETTERS = 64
_PLACES = [(1, 1), (-1, 1), (1, -1), (-1, -1), (0, 1.5), (0, -1.5), (1.5, 0), (-1.5, 0)]
"""Directions from a point, in which its number may stand."""


def draw(standings: Standings, values: Sequence[Mapping[str, str]], title: str, path: Path) -> None:
    """Plot score against time, with a key to the trials.

    `values` has what was varied, for every trial. At least one must have finished.
    """
    named = list(dict.fromkeys([*standings.frontier(), *standings.ranked()]))[:_MOST_NAMED]
    lines = _key(standings, named, values)
    key_inches = max(map(len, lines)) * _INCHES_A_LETTER + 0.2
    with figure_at(path, _PLOT_INCHES + key_inches, 6) as figure:
        halves = figure.add_gridspec(1, 2, width_ratios=[_PLOT_INCHES, key_inches])
        plot, key = (figure.add_subfigure(halves[place]) for place in (0, 1))
        key.text(0, 0.95, "\n".join(lines), family="monospace", size=_KEY_POINTS, va="top")
        axes = plot.subplots()
        # Matplotlib's own wrapping would read what stands between dollar signs as mathematics.
        axes.set_title(textwrap.fill(printable(title), _TITLE_LETTERS))
        _draw_points(axes, standings)
        _scale(axes, standings)
        figure.draw_without_rendering()  # the numbers are placed by where the points come to lie
        _number_points(axes, named, standings.ranked())


def _draw_points(axes: "Axes", standings: Standings) -> None:
    frontier = standings.frontier()[::-1]
    if others := [each for each in standings.ranked() if each not in frontier]:
        axes.plot(*_coordinates(others), "o", color="0.6", label="other trials")
    axes.step(*_coordinates(frontier), "o-", where="post", color="C0", label="frontier")
    axes.plot(*_coordinates(frontier[-1:]), "*", color="C1", markersize=15, label="best")
    axes.legend(frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.1))


def _coordinates(finishers: Sequence[Finisher]) -> tuple[list[float], list[float]]:
    return [each.seconds for each in finishers], [each.score for each in finishers]


def _scale(axes: "Axes", standings: Standings) -> None:
    from matplotlib.ticker import PercentFormatter

    seconds, scores = _coordinates(standings.ranked())
    axes.margins(0.08)
    axes.grid(color="0.92")
    axes.set(xlabel="training time (seconds)", ylabel=standings.measure.replace("rmse", "RMSE"))
    if max(seconds) > 10 * min(seconds):
        plain_logarithmic(axes, "x")
    else:
        axes.set_xlim(0, 1.08 * max(seconds))
    if standings.measure == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_yticks([each for each in axes.get_yticks()[1:-1] if 0 <= each <= 1 + 1e-9])
    elif max(scores) > 10 * min(scores) > 0:
        plain_logarithmic(axes, "y")


def _number_points(axes: "Axes", named: Sequence[Finisher], points: Sequence[Finisher]) -> None:
    """Write each trial's number beside its point.

    A number that finds no free place is left out: the key still gives its score and time.
    """
    from matplotlib.transforms import Bbox

    centres = axes.transData.transform(list(zip(*_coordinates(points))))
    taken = [Bbox.from_bounds(x - 2, y - 2, 4, 4) for x, y in centres]
    for each in named:
        text = axes.annotate(
            str(each.number), (each.seconds, each.score), (0, 0), textcoords="offset points"
        )
        text.set(size=_KEY_POINTS, ha="center", va="center", in_layout=False)
        for across, up in _PLACES:
            text.set_position((across * (6 + 2.5 * len(text.get_text())), up * 8))
            if not (box := text.get_window_extent().padded(3, 0)).count_overlaps(taken):
                taken.append(box)
                break
        else:
            text.remove()


def _key(
    standings: Standings, named: Sequence[Finisher], values: Sequence[Mapping[str, str]]
) -> list[str]:
    ranked, measure = standings.ranked(), standings.measure
    rows = [["trial", *values[0], measure, "seconds"]]
    for number, score, seconds in filter(named.__contains__, ranked):
        varied = (each[:_LONGEST_VALUE] for each in values[number - 1].values())
        rows.append([str(number), *varied, score_text(measure, score), f"{seconds:,.3f}"])
    left_out = {"more": len(ranked) - len(named), "that failed": len(values) - len(ranked)}
    return aligned(rows) + [f"and {count} {which}" for which, count in left_out.items() if count]
