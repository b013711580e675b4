"""The command `tune`: the search for this machine's kernels, or for a table's batch size."""

import math
import os
import re
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from brisknet.api.destinations import plot_file
from brisknet.api.problems.reading import RequestInputs
from brisknet.api.reports import Result, table_lines
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.choices import AUTO_BATCH, FULL_BATCH, ImageArchitecture
from brisknet.config.models import settings_for, whole_numbers
from brisknet.config.requests import TrainRequest
from brisknet.config.settings import ConvNetSettings, MLPSettings
from brisknet.errors import BrisknetError
from brisknet.events import inform, progress
from brisknet.experiments import batch_study
from brisknet.experiments.batch_study import BatchExperiment, BatchStudy, Curve
from brisknet.experiments.tuning import OneNetwork, general_problems, problems_in, tune
from brisknet.kernels.cpus import host
from brisknet.model.stages import Extent
from brisknet.tuning import store
from brisknet.tuning.search import ScheduleSearch, TuningProblem

_BATCH_SIZES = 1, 4, 16, 64, 256, 1024


def search_kernels(
    net: str | None,
    image: str | None,
    batch: int | None,
    budget: float,
    threads: int | None,
) -> Result:
    """Race kernels for about `budget` seconds, and store the winners."""
    claims, folder = _claims(net, image, batch, allowed_threads(threads)), store.folder(host())
    if not 0 < budget < math.inf:
        raise BrisknetError("--budget takes a number of seconds above 0")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise BrisknetError(f"cannot write to {folder}: set BRISKNET_CACHE_DIR to another folder")
    started = time.monotonic()
    with progress("tuning", budget) as bar:

        def report(search: ScheduleSearch) -> None:
            status = f"{search.problem.shape_class}: {search.tried} candidates tried"
            bar.update(time.monotonic() - started, status)

        searches = tune(claims, budget, report)
        bar.update(budget)
    for reason, count in Counter(each for done in searches for each in done.rejections).items():
        inform(f"{count} candidate(s) dropped, because {reason}.")
    if left := len(claims) - len(searches):
        inform(f"{left} search(es) did not start. Raise --budget to run them all.")
    results = [_search_row(each) for each in searches]
    inform(f"A dash means that nothing clearly beat the default. Winners are in {folder}.")
    found = {"cpu": host().name, "store": str(folder), "searches": results}
    return Result(found, table_lines(results))


def _claims(
    net: str | None, image: str | None, batch: int | None, threads: int
) -> dict[TuningProblem, float]:
    if image or (net and net[0].isalpha()):
        return _of_convolutions(net, image, batch, threads)
    if net is None:
        if batch:
            raise BrisknetError("--batch-size belongs with --net, such as --net 153,200,61")
        return general_problems(host(), threads)
    if len(sizes := whole_numbers(net, "--net")) < 2:
        raise BrisknetError("--net takes inputs, hidden units and outputs, such as 153,200,61")
    return {OneNetwork(host(), threads, sizes, batch or AUTO_BATCH): 1}


def _of_convolutions(
    net: str | None, image: str | None, batch: int | None, threads: int
) -> dict[TuningProblem, float]:
    name: Any = (net or "").lower().replace("-", "_")
    sides = re.fullmatch(r"([1-9]\d*)[xX,]([1-9]\d*)[xX,]([1-9]\d*)", image or "")
    if name not in get_args(ImageArchitecture) or not sides:
        raise BrisknetError(
            "--net takes sizes such as 153,200,61, or one of "
            f"{', '.join(get_args(ImageArchitecture))} "
            "with the height, width and channels of its images, as in --image 28x28x1"
        )
    settings = ConvNetSettings(name, batch_size=batch or ConvNetSettings.batch_size)
    return problems_in(host(), threads, settings, Extent(*map(int, sides.groups())))


def _search_row(search: ScheduleSearch) -> dict[str, Any]:
    return {
        "shape_class": search.problem.shape_class,
        "threads": search.problem.threads,
        "candidates": search.tried,
        "speedup": search.speedup,
    }


def compare_batch_sizes(
    request: TrainRequest,
    typed_sizes: str | None,
    goal: float | None,
    budget: float,
    plot: Path | None,
) -> Result:
    """Train a perceptron at each batch size, and say which reaches the `goal` loss soonest."""
    sizes = _BATCH_SIZES if typed_sizes is None else whole_numbers(typed_sizes, "--batch-sizes")
    if not sizes:
        raise BrisknetError("--batch-sizes takes at least one size, such as 1,4,16")
    options = {"model": "mlp", **request.model_options}
    if options.get("solver") in FULL_BATCH:
        raise BrisknetError(f"{options['solver']} takes all the rows at once: use adam or sgd")
    if goal is not None and not 0 < goal < math.inf:
        raise BrisknetError("--error takes a loss above 0")
    default = Path(f"{request.data.stem}-batch-sizes.png")
    plot = plot_file(plot, default, request.force, *request.files)
    # A plain perceptron is studied, and not the recipe that `train` has for windows.
    reader = replace(RequestInputs(request).reader(options), settings=settings_for(options))
    problem, started = reader.read(), time.monotonic()
    assert isinstance(problem.settings, MLPSettings)
    experiment = BatchExperiment(
        problem.settings, problem.job.encoding, problem.job.decoding, problem.job.data
    )
    with progress("comparing", budget) as bar:

        def report(batch: int, epoch: int) -> None:
            bar.update(time.monotonic() - started, f"batch size {batch}, epoch {epoch}")

        study = experiment.study(sizes, goal, budget, report)
        bar.update(budget)
    for curve in study.curves:
        if not curve.errors:
            inform(f"Batch size {curve.batch} diverged. A lower learning rate may suit it.")
    if plot:
        batch_study.draw(study, plot)
        inform(f"The figures are in {plot}.")
    return _comparison(study)


def _comparison(study: BatchStudy) -> Result:
    rows, best = [_row(each, study.goal) for each in study.curves], study.recommended
    goal = f"a held-out loss of {study.goal:.4g}"
    verdict = f"No batch size reached {goal}. Raise --error, --epochs or --budget."
    if best:
        verdict = f"Recommended: --batch-size {best.batch}, which is the first to reach {goal}."
    report = {"error": study.goal, "recommended": best and best.batch, "results": rows}
    return Result(report, [*table_lines(rows), "", verdict])


def _row(curve: Curve, goal: float) -> dict[str, Any]:
    row = {
        "batch_size": curve.batch,
        "mcups": curve.mcups,
        "epochs_run": len(curve.errors),
        "lowest_error": min(curve.errors, default=math.nan),
        "epochs_to_error": curve.epochs_to(goal),
        "seconds_to_error": curve.seconds_to(goal),
    }
    return {name: None if math.isnan(value) else value for name, value in row.items()}
