"""The planner's picture: each plan's predicted speed-up, out to a large cluster."""

from pathlib import Path

from brisknet.experiments.figures import figure_at, plain_logarithmic
from brisknet.parallel.costs import Machine, Workload, cost_of

_WORKERS = [2**power for power in range(1, 11)]


def draw(path: Path, work: Workload, machine: Machine) -> None:
    with figure_at(path, 7, 4.5) as figure:
        axes = figure.subplots()
        for plan, marker in zip(work.plans, "osD^v*"):
            costs = {each: cost_of(plan, work, machine, each) for each in _WORKERS}
            speedups = {workers: 1 / each.rate_ip for workers, each in costs.items() if each}
            axes.plot(list(speedups), list(speedups.values()), f"{marker}--", label=plan)
        axes.axhline(1, color="grey", linewidth=1, label="one worker")
        axes.set(
            title="Predicted, not measured", xlabel="workers", ylabel="times one worker's speed"
        )
        plain_logarithmic(axes, "y")
        axes.set_xscale("log", base=2)
        axes.set_xticks(_WORKERS, [f"{each:,}" for each in _WORKERS])
        axes.legend(frameon=False)
