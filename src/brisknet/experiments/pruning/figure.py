"""Accuracy and speed against density."""

from collections.abc import Sequence
from pathlib import Path

from brisknet.experiments.figures import figure_at
from brisknet.experiments.pruning.study import Outcome

_DOMAINS = {"spatial": "pruned in space", "winograd": "pruned in Winograd's domain"}


def draw(outcomes: Sequence[Outcome], path: Path) -> None:
    """Of one model."""
    first = outcomes[0]
    with figure_at(path, 10, 4.2) as figure:
        score, speed = figure.subplots(1, 2, sharex=True)
        for outcome in outcomes:
            table = outcome.table()
            densities = [100 * row["density"] for row in table]
            place = next(at for at, step in enumerate(outcome.steps) if step is outcome.chosen)
            for axes, column in ((score, first.measure), (speed, "speedup")):
                values = [row[column] for row in table]
                (line,) = axes.plot(densities, values, "o-", label=_DOMAINS[outcome.domain])
                axes.plot(
                    densities[place], values[place], "o", ms=14, mfc="none", c=line.get_color()
                )
        lowest = first.steps[0].score - first.tolerance
        score.axhline(lowest, color="0.6", linestyle="--", label="lowest that is accepted")
        score.set(title="Quality", ylabel={"r2": "R squared"}.get(first.measure, first.measure))
        speed.set(title="Speed of prediction", ylabel="times the unpruned model's", ylim=(0, None))
        for axes in (score, speed):
            axes.set(xscale="log", xlabel="weights kept, %; the chosen model is ringed")
            axes.set_xticks(densities, [f"{each:.3g}" for each in densities])
            axes.minorticks_off()
        score.invert_xaxis()
        score.legend(frameon=False)
