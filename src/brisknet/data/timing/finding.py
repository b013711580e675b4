"""Finding a table's series and choosing their clock, or stopping where the order is in doubt."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from brisknet.data.groups import groups_in
from brisknet.data.table import Column, Table
from brisknet.data.timing import clocks
from brisknet.data.timing.clocks import Clock
from brisknet.data.timing.timeline import FEWEST_TO_JUDGE, Timeline, Timing
from brisknet.errors import BrisknetError

_WITH_A_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")


def timeline_of(
    table: Table,
    group: Sequence[str] = (),
    time: Sequence[str] = (),
    taken: Collection[str] = (),
    inputs: Collection[str] = (),
) -> Timeline:
    """Find a table's series and their clock. `time` names its columns, if the user has.

    The columns that are `taken` are readings or are unwanted, and so are never the clock. Nor
    are those that the user has named as `inputs`, except for one such as `hour`.
    """
    readings = (each for each in inputs if not clocks.is_a_part_of_time(table[each]))
    timeline = _by_series(table, group, [*taken, *readings])
    if time:
        return timeline.with_clock(clocks.named_clock(table, time))
    return with_best_clock(timeline)


def timeline_for(table: Table, timing: Timing, taken: Collection[str]) -> Timeline:
    """Lay out a table as in training, with no clock if it lacks the model's."""
    taken = [*taken, *filter(table.has, timing.dropped)]
    timeline = replace(_by_series(table, timing.group, taken), learnt=timing)
    if timing.clock and all(table.has(each.name) for each in timing.clock):
        return timeline.with_clock(clocks.read_clock(table, timing.clock))
    return timeline


def with_best_clock(timeline: Timeline) -> Timeline:
    """Choose among the columns that may be the time. With none, the table's order stands."""
    possible = [
        timeline.with_clock(each)
        for each in clocks.possible_clocks(timeline.table, timeline.free)
        if np.isnan(each.times[timeline.rows]).mean() <= 0.5
    ]
    if not (fitting := sorted(filter(_behaves_as_a_clock, possible), key=_rank)):
        _refuse_doubtful_order(timeline)
        return _without_clock(timeline, possible)
    unique = [each for each in fitting if not each.has_repeats]
    others = [each.timing.clock[0].name for each in unique]
    fitting = [replace(each, taken=[*each.taken, *others]) for each in fitting]
    best = next((each for each in fitting if not each.has_repeats or each.keys), fitting[0])
    for other in unique if not best.is_regular else ():
        if _rank(other)[:2] == _rank(best)[:2] and other.heading != best.heading:
            raise BrisknetError(
                f"{timeline.table.source}: {best.clock} and {other.clock} put the rows in "
                f"different orders. Name the time with {timeline.option('time')}."
            )
    return replace(best, taken=timeline.taken) if not best.has_repeats else best


def _without_clock(timeline: Timeline, possible: Sequence[Timeline]) -> Timeline:
    """Leave the rows as they stand, with a remark if some column was named as a clock is."""
    rejected = [each.clock for each in possible if each.clock and each.moves.any()]
    measured = dict.fromkeys(each.sources[0].name for each in rejected)
    timeline = replace(timeline, measured=tuple(measured))
    if timeline.learnt or not (clock := next((it for it in rejected if it.is_plain), None)):
        return timeline
    remark = (
        f"{clock} does not run as a clock does, so the first row is taken for the oldest. If it "
        f"is the time, give {timeline.option('time', *(each.name for each in clock.sources))}."
    )
    return replace(timeline, remarks=(*timeline.remarks, remark))


def _by_series(table: Table, group: Sequence[str], taken: Collection[str]) -> Timeline:
    """Gather each series' rows. Those without a group are a series if they are as long as one."""
    group = tuple(dict.fromkeys(table[name].name for name in group))
    keys, numbers = groups_in(table, group)
    names = ["/".join(each or "" for each in key) for key in keys]
    rows, taken = np.argsort(numbers, kind="stable"), [table[name].name for name in taken]
    timeline = Timeline(table, group, names, rows, numbers[rows], taken)
    is_named, lengths = np.array([None not in key for key in keys], bool), np.bincount(numbers)
    if not (strays := ~is_named & ~np.isin(lengths, lengths[is_named])).any():
        return timeline
    column = table[group[keys[strays.argmax()].index(None)]]
    return timeline.without(strays[timeline.owners], column, "group")


def _behaves_as_a_clock(timeline: Timeline) -> bool:
    """Tell whether a column runs as time does, which one such as `lead_time` does not."""
    assert timeline.clock
    if not timeline.moves.any():
        return False
    if timeline.clock.is_plain:
        if timeline.heading or not timeline.clock.may_be_measured:
            return True
        return timeline.is_regular and (timeline.repeats_evenly or bool(timeline.keys))
    if timeline.has_repeats:
        return timeline.is_regular and bool(timeline.heading and timeline.keys)
    is_named = bool(clocks.unit_of(timeline.table[timeline.clock.sources[0].name]))
    return timeline.is_regular or (is_named and bool(timeline.heading))


def _rank(timeline: Timeline) -> tuple[int, bool, float]:
    """Put dates before bare numbers and those before cycles; then regular times, and the finest."""
    clock = timeline.clock
    assert clock
    is_bare = clock.sources[0].holds == "numeric" and len(clock.sources) == 1
    is_doubtful = not (clock.is_plain or timeline.is_regular)
    tier = 3 if is_doubtful else 2 if clock.may_cycle else int(is_bare)
    return tier, not timeline.is_regular, timeline.repeats


def _refuse_doubtful_order(timeline: Timeline) -> None:
    """Stop at a column that looks like a time, and is unreadable or does not run forwards."""
    if np.bincount(timeline.owners).max() < FEWEST_TO_JUDGE:
        return
    for column in (each for each in timeline.free if not each.name.isdecimal()):
        if doubt := (_as_a_count if column.holds_numbers() else _as_text)(timeline, column):
            raise BrisknetError(
                f"{column.source}: the order of the rows is unclear, since {column.name!r} "
                f"{doubt}. If the first row is the oldest, {timeline.way_to_ignore(column.name)}."
            )


def _as_a_count(timeline: Timeline, column: Column) -> str | None:
    try:
        numbers = column.numbers()
    except BrisknetError:
        return None
    count = replace(timeline, clock=Clock((), numbers, dated=False))
    if (numbers != numbers.round()).any() or count.heading == 1 or count.has_repeats:
        return None
    option = timeline.option("time", column.name)
    doubt = f"counts them in another order. If it is the time, give {option}"
    return doubt if count.is_regular else None


def _as_text(timeline: Timeline, column: Column) -> str | None:
    words = [each for each in column.words[0] if each]
    is_time = clocks.is_named_for_time(column) or all(map(_WITH_A_YEAR.search, words))
    if not is_time or 2 * len(words) < np.bincount(timeline.owners).max():
        return None
    numbers = [list(map(int, re.findall(r"\d{1,18}", each))) for each in words]
    if all(one < other for one, other in pairwise(numbers)):  # as 1-01, 1-02, ... 3-12 run forwards
        return None
    return (
        f"looks like a time, but {words[0]!r:.60} cannot be read as one. Write it as in "
        f"2024-01-31, or name another column with {timeline.option('time')}"
    )
