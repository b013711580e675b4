"""brisknet tune, with a table: which batch size learns it soonest."""

import math
import time
from pathlib import Path
from typing import Any

from brisknet.cli.lessons.request import Request
from brisknet.cli.reports.destinations import plot_file
from brisknet.cli.reports.output import show, show_table
from brisknet.errors import BrisknetError
from brisknet.experiments import bunch_figures
from brisknet.experiments.bunch_study import Curve, Experiment, Study
from brisknet.settings import FULL_BATCH, Settings
from brisknet.terminal import progress_bar, remark


def run(
    request: Request,
    sizes: tuple[int, ...],
    goal: float | None,
    budget: float,
    plot: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    if not sizes:
        raise BrisknetError("--batch-sizes takes at least one size, such as 1,4,16")
    assert isinstance(request.settings, Settings)
    if request.settings.solver in FULL_BATCH:
        raise BrisknetError(
            f"{request.settings.solver} takes all the rows at once: use adam or sgd"
        )
    if goal is not None and not 0 < goal < math.inf:
        raise BrisknetError("--error takes a loss above 0")
    default = Path(f"{request.data.path.stem}-batch-sizes.png")
    plot = plot_file(plot, default, force, request.data.path, request.data.labels)
    lesson, started = request.read(), time.monotonic()
    assert isinstance(lesson.settings, Settings)
    experiment = Experiment(
        lesson.settings, lesson.job.encoding, lesson.job.decoding, lesson.job.data
    )
    with progress_bar("comparing", budget) as bar:

        def report(bunch: int, epoch: int) -> None:
            bar.update(time.monotonic() - started, f"batch size {bunch}, epoch {epoch}")

        study = experiment.study(sizes, goal, budget, report)
        bar.update(budget)
    for curve in study.curves:
        if not curve.errors:
            remark(f"Batch size {curve.bunch} diverged. A lower learning rate may suit it.")
    _show(study, as_json)
    if plot:
        bunch_figures.draw(study, plot)
        remark(f"The figures are in {plot}.")


def _show(study: Study, as_json: bool) -> None:
    rows, best = [_row(each, study.goal) for each in study.curves], study.recommended
    if as_json:
        show({"error": study.goal, "recommended": best and best.bunch, "results": rows}, as_json)
        return
    show_table(rows)
    goal = f"a held-out loss of {study.goal:.4g}"
    if best:
        print(f"\nRecommended: --batch-size {best.bunch}, which is the first to reach {goal}.")
    else:
        print(f"\nNo batch size reached {goal}. Raise --error, --epochs or --budget.")


def _row(curve: Curve, goal: float) -> dict[str, Any]:
    row = {
        "batch_size": curve.bunch,
        "mcups": curve.mcups,
        "epochs_run": len(curve.errors),
        "lowest_error": min(curve.errors, default=math.nan),
        "epochs_to_error": curve.epochs_to(goal),
        "seconds_to_error": curve.seconds_to(goal),
    }
    return {name: None if math.isnan(value) else value for name, value in row.items()}
