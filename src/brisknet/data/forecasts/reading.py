"""From a long table to its `Panel`: which column is what, and each row on its step.

A large table comes in parts of whole series. The first part decides what the columns are.
"""

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data import dates
from brisknet.data.column_source import Source
from brisknet.data.forecasts.learning import usual_horizon
from brisknet.data.forecasts.marks import without_known_marks, without_marks
from brisknet.data.forecasts.panel import BETWEEN_KEYS, Counts, Panel, Role, Variable
from brisknet.data.messages import counted, first_few
from brisknet.data.personal import identifiers_in
from brisknet.data.primitives import Coded, category_key
from brisknet.data.scratch import Spool
from brisknet.data.sequences.lagged import Values
from brisknet.data.table import Column, Table
from brisknet.data.timing.finding import timeline_for, timeline_of, with_best_clock
from brisknet.data.timing.timeline import Calendar, Timeline, Timing
from brisknet.data.timing.timetable import Timetable
from brisknet.errors import BrisknetError
from brisknet.events import remark

USUAL_GROUP, USUAL_TIME, USUAL_TARGET = "unique_id", "ds", "y"
"""The names that a long table has by convention."""

_MOST_CATEGORIES, _FEW_BLANKS = 100, 3
_LONGEST_GAP = 5000
"""A longer gap loses whole cycles of the calendar, since no window can see across it."""


@dataclass(frozen=True)
class NamedColumns:
    """What the user has said of a table's columns. Each is a list of names."""

    target: Sequence[str] = ()
    time: Sequence[str] = ()
    group: Sequence[str] = ()
    known: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()

    def found_in(self, table: Table) -> "NamedColumns":
        """Spell the names as the table does, and add those that go without saying."""
        own = {
            role: list(dict.fromkeys(table[each].name for each in table.names_in(names)))
            for role, names in vars(self).items()
        }
        taken = set(chain(*own.values()))
        for role, usual in ("group", USUAL_GROUP), ("time", USUAL_TIME), ("target", USUAL_TARGET):
            if not own[role] and table.has(usual) and table[usual].name not in taken:
                own[role] = [table[usual].name]
        roles = Counter(chain(*(own[it] for it in ("target", "time", "group", "known", "drop"))))
        if twice := [name for name, count in roles.items() if count > 1]:
            both = " and ".join(role for role, names in own.items() if twice[0] in names)
            raise BrisknetError(f"{twice[0]!r} is named for {both}, and can be only one of them")
        if len(own["target"]) > 1:
            raise BrisknetError(
                "A forecaster takes one target. Train one for each, or stack them as series of "
                "one column. With --lags, an mlp forecasts several."
            )
        return NamedColumns(**own)


def learn_panel(tables: Iterable[Table], named: NamedColumns, horizon: int | None) -> Panel:
    """Read the series to train on, with every column that could be an input, and any marks."""
    table = next(rest := iter(tables))
    named = named.found_in(table)
    target = named.target or _lone_numbers(table, named)
    inputs = [*named.known, *named.numeric, *named.categorical]
    timeline = timeline_of(table, named.group, named.time, [*target, *named.drop], inputs)
    named = replace(named, time=[each.name for each in timeline.timing.clock])
    if not (target := target or _lone_numbers(table, named)):
        raise BrisknetError(f"name the column to forecast with --target: {table.listing()}")
    variables = (_target(table[target[0]]), *_inputs(table, replace(named, target=target)))
    reader = _Reader(horizon, learns=True)
    first = reader.part(timeline, variables)
    timing = replace(first.timing, dropped=(*named.drop, *first.timing.dropped))
    del table, timeline
    later = (reader.part(_timeline(each, timing, variables), first.variables) for each in rest)
    return _with_static_inputs(reader.whole(chain([replace(first, timing=timing)], later)))


def panel_for(
    tables: Iterable[Table], timing: Timing, variables: tuple[Variable, ...], horizon: int
) -> Panel:
    """Read series for a trained model, whose origins are their latest steps."""
    reader = _Reader(horizon)
    panel = reader.whole(reader.part(_timeline(it, timing, variables), variables) for it in tables)
    return without_marks(_with_statics_filled(panel), learns=False)


def later_steps(tables: Iterable[Table], like: Panel, needed: Sequence[Role]) -> Panel:
    """Read steps that follow a panel's, with no history. Only the `needed` roles must be there."""
    reader, parts = _Reader(None, needed=needed), []
    for table in tables:
        clock = [] if like.timetable.form == "rows" else like.timing.clock
        if lacking := [each.name for each in clock if not table.has(each.name)]:
            raise BrisknetError(table.lack_of(lacking[0]))
        timeline = _timeline(table, like.timing, like.variables)
        parts.append(reader.part(timeline, like.variables))
    return without_known_marks(reader.whole(parts))


def _timeline(table: Table, timing: Timing, variables: Sequence[Variable]) -> Timeline:
    timeline = timeline_for(table, timing, [it.name for it in variables if table.has(it.name)])
    return timeline if timeline.clock else with_best_clock(timeline)


def _lone_numbers(table: Table, named: NamedColumns) -> list[str]:
    """Name the one column of numbers that has no other part, if there is just one."""
    taken = set(chain(*vars(named).values()))
    names = [name for name, it in table.columns.items() if name not in taken and it.holds_numbers()]
    return names if len(names) == 1 else []


def _target(column: Column) -> Variable:
    if not (column.holds_numbers() or column.holds_booleans()):
        raise BrisknetError(
            f"{column.source}: only numbers can be forecast, and {column.name!r} holds others"
        )
    return Variable(Source.of(column), "target")


def _inputs(table: Table, named: NamedColumns) -> Iterator[Variable]:
    """Yield the other columns. One that was not asked for, and cannot be read, is left out."""
    others = {*named.target, *named.time, *named.group, *named.drop}
    for column in (each for name, each in table.columns.items() if name not in others):
        role: Role = "known" if column.name in named.known else "past"
        is_named = column.name in (*named.known, *named.numeric, *named.categorical)
        if is_named and column.gaps().all():
            raise column.error(column.gaps(), "the value is missing, as it is in every row")
        if not is_named and identifiers_in(column):
            continue
        try:
            if column.name in named.numeric or (
                column.name not in named.categorical and _holds_quantities(column)
            ):
                is_sparse = _is_written_where_it_applies(column.numbers()) and role == "known"
                yield Variable(
                    Source.of(column), role, blank_is_zero=is_sparse, is_asked_for=is_named
                )
            elif is_named or _has_few_words(column):
                source = Source.of(column, "categorical")
                yield Variable(source, role, _categories(column), is_asked_for=is_named)
        except BrisknetError as error:
            if is_named:
                raise
            remark(f"{str(error).rstrip('.')}. So that column is no input.")


def _holds_quantities(column: Column) -> bool:
    return not column.declared_categorical and (column.holds_numbers() or column.holds_booleans())


def _is_written_where_it_applies(numbers: Values) -> bool:
    """Tell whether blanks mean that there was none, and not that nobody knows."""
    blanks = np.isnan(numbers).mean()
    return bool(blanks > 0.5 or (blanks and np.nanmin(numbers) == np.nanmax(numbers) != 0))


def _has_few_words(column: Column) -> bool:
    is_few = len(column.words[0]) <= 10 * _MOST_CATEGORIES
    return is_few and not dates.holds_dates(column)


def _categories(column: Column) -> Coded:
    """List the commonest words, whatever the order of the rows, and each in one spelling."""
    words, codes = column.words
    counts = sorted((-count, word) for word, count in zip(words, np.bincount(codes)) if word)
    spellings: dict[str, str] = {}
    for _, word in counts:
        spellings.setdefault(category_key(word), word)
    return Coded(column.name, tuple(sorted(list(spellings.values())[:_MOST_CATEGORIES])))


class _Reader:
    """Lays out the parts of one table, and gathers their remarks."""

    def __init__(
        self, horizon: int | None, learns: bool = False, needed: Sequence[Role] | None = None
    ) -> None:
        """With some `needed` roles, the steps are no history and other columns may be lacking."""
        self._horizon, self._learns, self._needed = horizon, learns, needed
        self._remarks: list[str] = []

    def part(self, timeline: Timeline, variables: tuple[Variable, ...]) -> Panel:
        """Put each row on its step. A series begins with its first reading."""
        table = timeline.table
        calendar = timeline.on_calendar(
            np.column_stack([self._read(table, it) for it in variables])
        )
        self._remarks += calendar.remarks
        self._check_steps(calendar, table.source)
        timetable = Timetable.of(timeline, calendar)
        if self._needed is None:
            calendar = self._from_first_readings(calendar, table[variables[0].name])
        step = calendar.timing.step
        places = calendar.places(_LONGEST_GAP, math.lcm(*step.seasons) if step else 1)
        values, _ = calendar.on_steps(places, table.source)
        firsts, lasts = calendar.firsts, np.append(calendar.firsts[1:], len(places)) - 1
        starts, extents = places[firsts], places[lasts] + 1 - places[firsts]
        ends, columns = extents.astype(float), [table[name] for name in timeline.group]
        if timeline.clock and timetable.form != "rows":
            ends = timeline.clock.times[calendar.rows[lasts]]
        rows = calendar.rows[firsts]
        words = ([it.words[0][code] or "" for code in it.words[1][rows]] for it in columns)
        keys = [BETWEEN_KEYS.join(each) for each in zip(*words)] or [""]
        return Panel(
            *(table.source, calendar.timing, timetable, variables, values),
            *(np.array(keys, object), tuple(_labels(each, rows) for each in columns)),
            *(starts, extents, extents, ends),
        )

    def whole(self, parts: Iterable[Panel]) -> Panel:
        """Join the parts, put the series in the order of their names, and find their origins."""
        values, shells = Spool(sys.maxsize), []
        for part in parts:  # each one's steps are let go of before the next is read
            values.add(part.values)
            shells.append(replace(part, values=np.empty(0)))
        panel = replace(_joined(shells), values=values.array())
        panel = self._with_origins(panel) if self._needed is None else panel.moved(-panel.lengths)
        alike = Counter(map(_without_particulars, self._remarks))
        for text in self._remarks:
            if count := alike.pop(_without_particulars(text), 0):
                more = " (and so in other parts of the table)" * (count > 1 < len(shells))
                remark(f"{panel.source}: {text}{more}")
        return panel

    def _read(self, table: Table, variable: Variable) -> Values:
        is_needed = self._needed is None or variable.role in self._needed
        if not (is_needed or table.has(variable.name)):
            return np.full(len(table), np.nan)
        column = variable.source.as_learnt(table[variable.name])
        if not variable.categories:
            numbers = variable.source.finite_numbers(column)
            return np.nan_to_num(numbers) if variable.blank_is_zero else numbers
        codes: Values = variable.categories.places(column).astype(np.float64) + 1
        if (new := (codes == 0) & ~column.gaps()).any() and not self._learns:
            word = column.words[0][column.words[1][new.argmax()]]
            self._remarks.append(
                f"{column.name!r} has values that training did not, such as {word!r:.60}, which "
                "count as blank"
            )
        return codes if variable.role == "known" else np.where(codes > 0, codes, np.nan)

    def _check_steps(self, calendar: Calendar, source: str) -> None:
        """Refuse a series of another step, and point out a table that may leave its zeros out."""
        strides, firsts = calendar.strides.astype(float), calendar.firsts
        strides[firsts] = np.nan
        least, most = (each.reduceat(strides, firsts) for each in (np.fmin, np.fmax))
        is_other = (least > 1) & (most <= 1.15 * least) & (np.bincount(calendar.owners) > 5)
        if is_other.any():
            at = int(is_other.argmax())
            raise BrisknetError(
                f"{source}: the step is {calendar.timing.step}, and the series "
                f"{calendar.names[at]!r} has a row every {least[at]:g} of those. Forecast it from "
                "a table of its own."
            )
        target = calendar.values[:, 0]
        are_counts = np.fmin.reduce(target) == 1 and not (target % 1 > 0).any()
        if self._learns and are_counts and np.nansum(strides.clip(max=30) - 1) > 0.1 * len(strides):
            self._remarks.append(
                "many steps have no row, and no value is 0. Those steps count as unknown. If "
                "nothing happened in them, add their rows with a 0, or the forecast is too high."
            )

    def _from_first_readings(self, calendar: Calendar, target: Column) -> Calendar:
        readings = np.cumsum(~np.isnan(calendar.values[:, 0]))
        before = np.append(0, readings)[calendar.firsts]
        if not (has_begun := readings > before[calendar.owners]).any():
            raise target.error(np.ones(1, bool), "the value is missing, as it is in every row")
        if empty := np.setdiff1d(np.arange(len(before)), calendar.owners[has_begun]).tolist():
            names = first_few([repr(calendar.names[each]) for each in empty])
            self._remarks.append(f"left out {len(empty):,} series with no value at all: {names}")
        return calendar.only(has_begun)

    def _with_origins(self, panel: Panel) -> Panel:
        """Move each origin back over blank rows that are the future.

        They are only missing readings if other series have readings then, and if they are fewer
        than the horizon.
        """
        blanks = np.array(
            [np.isnan(panel.history_of(it)[::-1, 0]).argmin() for it in range(len(panel))]
        )
        if not blanks.any():
            return panel
        read = panel.moved(-blanks)
        behind = panel.timetable.steps_between(read.origins, np.full(len(read), read.origins.max()))
        gaps = np.minimum(blanks, behind)
        gaps[gaps >= max(self._horizon or usual_horizon(read), _FEW_BLANKS)] = 0
        has_known = any(each.role == "known" for each in panel.variables)
        if (future := int((blanks - gaps).sum())) and not has_known:
            self._remarks.append(
                f"{counted(future, 'step')} after a series' last value had none, so the forecast "
                "starts with those"
            )
        return read.moved(gaps)


def _without_particulars(text: str) -> str:
    return re.sub(r"[\d,]+|: .*", "", text)


def _labels(column: Column, rows: Counts) -> NDArray[Any]:
    """Give some cells of a group column: whole numbers as such, and others as their words."""
    cells = column.cells[rows]
    if cells.dtype.kind in "biufM" and not np.ma.is_masked(cells):
        return np.ma.getdata(cells)
    words, codes = column.words
    spelt = [
        cell if isinstance(cell, str | int) else words[it] for cell, it in zip(cells, codes[rows])
    ]
    return np.array(spelt, object)


def _joined(parts: list[Panel]) -> Panel:
    def each_of(get: Callable[[Panel], NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([get(each) for each in parts])

    first, extents = parts[0], each_of(lambda it: it.extents)
    panel = replace(
        first,
        keys=each_of(lambda it: it.keys),
        labels=tuple(map(np.concatenate, zip(*(each.labels for each in parts)))),
        starts=extents.cumsum() - extents,
        lengths=extents,
        extents=extents,
        origins=each_of(lambda it: it.origins),
    )
    return panel.select(sorted(range(len(panel)), key=lambda at: _in_order(str(panel.keys[at]))))


def _in_order(key: str) -> tuple[list[tuple[int, str]], str]:
    """Sort names with their runs of digits as numbers, so that shop 2 comes before shop 10."""
    parts = re.split(r"(\d+)", key)
    return [
        (len(it.lstrip("0")), it.lstrip("0")) if at % 2 else (0, it) for at, it in enumerate(parts)
    ], key


def _with_static_inputs(panel: Panel) -> Panel:
    """Take an input for static if it never changes within a series, and one has several steps."""
    if len(panel.variables) == 1 or len(panel) == 1:
        return panel
    lows, highs = panel.ranges()
    variables = tuple(
        replace(each, role="static") if each.role == "past" and not changes else each
        for each, changes in zip(panel.variables, np.any(lows < highs, axis=0).ravel())
    )
    return _with_statics_filled(replace(panel, variables=variables))


def _with_statics_filled(panel: Panel) -> Panel:
    """Give every step of a series the latest value that it has of each static input."""
    for column in (at for at, each in enumerate(panel.variables) if each.role == "static"):
        for start, extent in zip(panel.starts, panel.extents):
            own = panel.values[start : start + extent, column]
            own[:] = own[::-1][np.isnan(own[::-1]).argmin()]
    return panel
