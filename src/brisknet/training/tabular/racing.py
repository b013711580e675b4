"""Which members a fit trains: a race of styles over folds, or as many as there is time for."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain, count, cycle, islice, repeat

import numpy as np

from brisknet.training.checkpoint import Snapshot
from brisknet.training.tabular import version_1
from brisknet.training.tabular.pool import Pool, Weighted
from brisknet.training.tabular.portfolio import LADDER, PRESETS, Effort, recipes_for
from brisknet.training.tabular.recipe import MemberRecipe, work_of
from brisknet.training.tabular.runs import MemberRuns, MemberTask, can_compare_styles, fold_number

Round = list[MemberTask]
"""Members that can be trained side by side."""

_MOST_KEPT, _MOST_TRAINED = 32, 500
"""The members of a model, and of all its races, where a time limit decides."""
_FEWEST_LEADERS = 4
_SAFETY = 1.15
"""A race is only begun if it would end in time even when it is so much slower than the last."""


def race(runs: MemberRuns, size: int | None) -> list[Weighted]:
    """Train members, and choose those of a model, which has that `size` if there is one.

    Each round goes into the checkpoint as it begins. A resumed fit then repeats it, whatever the
    clock or a later portfolio would choose.
    """
    pool = Pool(runs.objective, can_compare_styles(runs.settings, runs.job))
    version_1.add_rounds(runs)
    if runs.settings.time_limit:
        planned = _until_the_limit(runs, pool)
    else:
        planned = _of_preset(runs, pool, size)
    for key, tasks in zip((f"round{number}" for number in count()), chain(planned, repeat(None))):
        if stored := runs.checkpoint.recall(key):
            tasks = [MemberTask(MemberRecipe.of(recipe), fold) for recipe, fold in stored.facts]
        elif tasks is None:
            break
        runs.checkpoint.keep(key, Snapshot([(asdict(it.recipe), it.fold) for it in tasks], {}))
        pool.add(runs.train_all(tasks))
        if runs.stop_reason.is_forced:
            break
    return pool.chosen(size or _MOST_KEPT)


def _of_preset(runs: MemberRuns, pool: Pool, size: int | None) -> Iterator[Round]:
    effort = PRESETS[runs.settings.preset]
    recipes = recipes_for(runs.settings, runs.job, effort)[:size]
    runs.expects(sum(each.epochs for each in islice(cycle(recipes), size or effort.members)))
    if not (size and pool.compares):
        yield from _stages(runs, pool, effort, recipes, size)
        return
    yield [MemberTask(each, 0) for each in recipes]
    while lacking := size - len(pool.chosen(size)):
        yield _more(runs, pool, max(effort.stages[-1].styles, size // 4), lacking)


def _stages(
    runs: MemberRuns,
    pool: Pool,
    effort: Effort,
    recipes: list[MemberRecipe],
    size: int | None = None,
) -> Iterator[Round]:
    """Yield a race's rounds. Where styles cannot be compared, each member holds out other rows."""
    if not pool.compares:
        members = enumerate(islice(cycle(recipes), size or effort.members), runs.count)
        yield [MemberTask(each, fold_number(number, runs.fraction)) for number, each in members]
        return
    least = _FEWEST_LEADERS if pool.leaders else 0
    yield [MemberTask(each, 0) for each in recipes]
    for stage in effort.stages[1:]:
        yield _more(runs, pool, max(least, stage.styles), stage.members)


def _more(runs: MemberRuns, pool: Pool, styles: int, members: int) -> Round:
    pool.narrow(styles)
    return list(islice(pool.next_tasks(runs.fraction), members))


def _until_the_limit(runs: MemberRuns, pool: Pool) -> Iterator[Round]:
    """Run the quickest race, and then again and again the greatest for which there is time.

    If that is no greater than one before, the leaders first get more folds. After that, variations
    on the styles challenge them.
    """
    settings, job, random = runs.settings, runs.job, np.random.default_rng(runs.state.seed)
    works = {
        effort: effort.members
        * np.mean([work_of(it, job) for it in recipes_for(settings, job, effort)])
        for effort in LADDER
    }
    effort, greatest, work, started = LADDER[0], 0.0, 0.0, time.monotonic()
    while runs.count < (_MOST_TRAINED if pool.compares else _MOST_KEPT):
        if works[effort] > greatest:
            rounds = _stages(runs, pool, effort, recipes_for(settings, job, effort))
        elif pool.compares and _of_leaders(pool) < _MOST_KEPT:
            rounds = iter([_more(runs, pool, _FEWEST_LEADERS, 2 * _FEWEST_LEADERS)])
        else:
            rounds = _stages(runs, pool, effort, recipes_for(settings, job, effort, random))
        for tasks in rounds:
            yield tasks
            work += sum(work_of(each.recipe, job) for each in tasks)
        greatest, now = max(greatest, works[effort]), time.monotonic()
        affordable = (runs.deadline - now) * work / max(now - started, 1e-3) / _SAFETY
        effort = max(
            (it for it in LADDER if works[it] <= affordable), key=LADDER.index, default=LADDER[0]
        )
        work, started = work / 4, now - (now - started) / 4  # the first race may have compiled


def _of_leaders(pool: Pool) -> int:
    return sum(each.member.task.recipe in pool.leaders for each in pool.chosen(_MOST_KEPT))
