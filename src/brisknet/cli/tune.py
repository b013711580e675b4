"""brisknet tune, without a table: the search for this machine's kernels."""

import math
import os
import time
from collections import Counter
from typing import Any

from brisknet.backends.cpu.team import allowed_threads
from brisknet.cli.output import remark, show, show_table
from brisknet.cli.progress import progress_bar
from brisknet.errors import BrisknetError
from brisknet.experiments.network_problems import OneNetwork
from brisknet.experiments.tune import general_problems, tune
from brisknet.kernels.cpus import host
from brisknet.settings import AUTO_BUNCH
from brisknet.tuning import store
from brisknet.tuning.problem import Problem
from brisknet.tuning.search import Search


def run(
    sizes: tuple[int, ...] | None,
    bunch: int | None,
    budget: float,
    threads: int | None,
    as_json: bool,
) -> None:
    claims, folder = _claims(sizes, bunch, allowed_threads(threads)), store.folder(host())
    if not 0 < budget < math.inf:
        raise BrisknetError("--budget takes a number of seconds above 0")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise BrisknetError(f"cannot write to {folder}: set BRISKNET_CACHE_DIR to another folder")
    started = time.monotonic()
    with progress_bar("tuning", budget) as bar:

        def report(search: Search) -> None:
            status = f"{search.problem.shape_class}: {search.tried} candidates tried"
            bar.update(time.monotonic() - started, status)

        searches = tune(claims, budget, report)
        bar.update(budget)
    for reason, count in Counter(each for done in searches for each in done.rejections).items():
        remark(f"{count} candidate(s) dropped, because {reason}.")
    if left := len(claims) - len(searches):
        remark(f"{left} search(es) did not start. Raise --budget to run them all.")
    results = [_result(each) for each in searches]
    if as_json:
        show({"cpu": host().name, "store": str(folder), "searches": results}, as_json)
    else:
        show_table(results)
        remark(f"A dash means that nothing clearly beat the default. Winners are in {folder}.")


def _claims(sizes: tuple[int, ...] | None, bunch: int | None, threads: int) -> dict[Problem, float]:
    if sizes is None:
        if bunch:
            raise BrisknetError("--batch-size belongs with --net, such as --net 153,200,61")
        return general_problems(host(), threads)
    if len(sizes) < 2:
        raise BrisknetError("--net takes inputs, hidden units and outputs, such as 153,200,61")
    return {OneNetwork(host(), threads, sizes, bunch or AUTO_BUNCH): 1}


def _result(search: Search) -> dict[str, Any]:
    return {
        "shape_class": search.problem.shape_class,
        "threads": search.problem.threads,
        "candidates": search.tried,
        "speedup": search.speedup,
    }
