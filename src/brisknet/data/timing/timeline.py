"""A table's rows as series in the order of time: the one place where that order is decided.

`finding` gives a table's `Timeline`. A forecast then takes `on_calendar`, which gives each row its
step, and windows take `as_recorded`, which keeps every row.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data import dates
from brisknet.data.column_source import Source
from brisknet.data.groups import paired
from brisknet.data.messages import counted
from brisknet.data.table import Column, Table
from brisknet.data.timing import clocks
from brisknet.data.timing.clocks import Clock
from brisknet.data.timing.steps import HOUR, Owners, Step, Times, step_of
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

Rows: TypeAlias = NDArray[np.intp]

_RARE = 0.02
"""Up to this share of the times may repeat by accident."""
_MOSTLY = 0.9
_EVENLY = 0.8
_MOST_KEYS = 4
FEWEST_TO_JUDGE = 5


@dataclass(frozen=True)
class Timing:
    """What a model remembers of how its table was laid out in time."""

    clock: tuple[Source, ...] = ()
    """The columns that tell the time, from the coarsest. With none, the first row is the oldest."""
    group: tuple[str, ...] = ()
    """The columns that tell the series apart."""
    step: Step | None = None
    """The step of a forecast's calendar. With none, each row is the step after the one before."""
    dropped: tuple[str, ...] = ()
    """The columns that were left out, or found to be no clock. They are none later either."""

    def in_words(self) -> str:
        """Give what follows a count of steps in a message, such as " of 1 day by 'date'"."""
        step, clock = self.step, " and ".join(repr(each.name) for each in self.clock)
        return f" of {step}" * bool(step and step.dated) + f" by {clock}" * bool(clock)


@dataclass(frozen=True, eq=False)
class Calendar:
    """Rows on their steps. The series lie end to end, and no row shares a step with another."""

    timing: Timing
    names: list[str]
    rows: Rows
    owners: Owners
    """Each row's series, by its place among the names."""
    strides: NDArray[np.int64]
    """The steps from the row before to each row: 1 unless there is a gap or a new series."""
    values: NDArray[np.float64]
    """Each row's values. They are NaN where a repeat of its time had others."""
    remarks: list[str]

    @cached_property
    def firsts(self) -> NDArray[np.int64]:
        """Where each series begins among the rows."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def only(self, kept: NDArray[np.bool_], remarks: Sequence[str] = ()) -> "Calendar":
        parts = {it: getattr(self, it)[kept] for it in ("rows", "owners", "strides", "values")}
        return replace(self, **parts, remarks=[*self.remarks, *remarks])

    def places(self, longest_gap: int, cycle: int = 1) -> NDArray[np.int64]:
        """Give each row's step, with the series end to end. A long gap loses whole cycles."""
        beyond = self.strides - 1 - longest_gap
        strides = np.where(beyond > 0, longest_gap + 1 + beyond % cycle, self.strides)
        strides[self.firsts] = 1
        return np.asarray(strides.cumsum() - 1)

    def on_steps(self, places: NDArray[np.int64], source: str) -> tuple[NDArray[np.float64], Rows]:
        """Give the values of every step, and its row. One that is skipped has NaN and -1."""
        shape = int(places[-1]) + 1, self.values.shape[1]
        require_room(4 * shape[0] * shape[1], f"the steps of {source}")
        values, rows = np.full(shape, np.nan), np.full(shape[0], -1)
        values[places], rows[places] = self.values, self.rows
        return values, rows


@dataclass(frozen=True, eq=False)
class Timeline:
    """The series of a table and the times of their rows, which are still in the table's order."""

    table: Table
    group: tuple[str, ...]
    names: list[str]
    rows: Rows
    """The rows that have a place, series by series."""
    owners: Owners
    taken: Collection[str]
    """The columns that are neither a clock nor a key, whatever they hold."""
    clock: Clock | None = None
    remarks: tuple[str, ...] = ()
    learnt: Timing | None = None
    """A trained model's timing, if the table is for one."""
    measured: tuple[str, ...] = ()
    """The columns that could have been the clock, and turned out to be measurements."""

    @property
    def timing(self) -> Timing:
        return Timing(self.clock.sources if self.clock else (), self.group, dropped=self.measured)

    def on_calendar(self, values: NDArray[np.float64]) -> Calendar:
        """Order each series, leave out repeats, and find the gaps. `values` are by table row."""
        if not self.clock:
            return self._row_by_row(values)
        order, again = self._sorted
        rows, owners, times = self.rows[order], self.owners[order], self._times[order]
        own, remarks = values[rows], [*self.remarks, *self._reordering(order)]
        differs = np.zeros(own.shape, bool)
        differs[1:] = (own[1:] != own[:-1]) & ~(np.isnan(own[1:]) & np.isnan(own[:-1]))
        differs &= again[:, None]
        clashes = differs.any(axis=1)
        is_rare = clashes.sum() <= max(1, _RARE * len(rows))
        if not (is_rare or self._is_end_of_summer_time(times[clashes])):
            self._refuse_unnamed_series()
            if not self._is_coarse():
                raise self._unclear_order(order[clashes][0])
            return self._row_by_row(values, f"{self.clock} is too coarse to tell the rows apart")
        if copies := int((again & ~clashes).sum()):
            remarks.append(f"left out {counted(copies, 'row')} whose time and values came before")
        if clashes.any():
            remarks.append(
                f"{counted(int(clashes.sum()), 'time')} in {self.clock} came twice with different "
                f"values, first at data row {rows[clashes][0] + 1}. Those count as missing."
            )
        firsts = np.flatnonzero(~again)
        own = np.where(np.logical_or.reduceat(differs, firsts), np.nan, own[firsts])
        rows, owners, times = rows[firsts], owners[firsts], times[firsts]
        step, strides = self._step(times, owners), np.ones(len(rows), np.int64)
        if step:
            intervals = step.intervals(times, owners).round().clip(1, 2**53)
            strides[1:][owners[1:] == owners[:-1]] = intervals
        elif not self.learnt:
            remarks.append(f"{self.clock} keeps to no regular step, so each row is one step")
        timing = replace(self.timing, step=step)
        return Calendar(timing, self.names, rows, owners, strides, own, remarks)

    def as_recorded(self) -> tuple[dict[str, Rows], list[str]]:
        """Give each sequence's rows in order, and remarks. Rows of one time stay as they came.

        A clock that starts anew with each recording cannot order the recordings, so they stay too.
        """
        order = np.arange(len(self.rows))
        if self.clock:
            moves = self.moves
            if self.has_repeats and ((moves == 0).mean() > 1 - _MOSTLY or not self.heading):
                self._refuse_unnamed_series()
            if self.has_repeats and not self.heading:
                raise self._unclear_order(self._sorted[0][self._sorted[1]][0])
            if (moves < 0).sum() > (moves > 0).sum():
                order = np.lexsort((-order, self.owners))
            by_time = order[np.lexsort((self._times[order], self.owners))]
            stay_together = (np.abs(np.diff(by_time)) == 1).mean() >= 0.5
            order = by_time if stay_together or not self.heading else order
        parts = np.split(self.rows[order], np.flatnonzero(np.diff(self.owners)) + 1)
        return dict(zip(self.names, parts)), [*self.remarks, *self._reordering(order)]

    def clock_columns(self) -> list[str]:
        """Name the clock's columns, and any others that only run along with it or with the rows."""
        rows = np.concatenate(list(self.as_recorded()[0].values()))
        within = self.owners[1:] == self.owners[:-1]

        def runs_along(column: Column) -> bool:
            if dates.holds_dates(column):
                return True
            if not column.holds_numbers() or len(rows) < FEWEST_TO_JUDGE:
                return False
            moves = np.diff(column.numbers(allow_infinite=True)[rows])[within]
            if not len(moves):
                return False
            usual = np.median(moves)
            if clocks.unit_of(column) and usual > 0:
                return bool((moves > 0).mean() >= _MOSTLY)
            is_even = (np.abs(moves - usual) <= abs(usual) / 4).mean() >= _MOSTLY
            return bool(is_even and (usual == 1 or (moves * usual > 0).all()))  # and no sawtooth

        with np.errstate(invalid="ignore"):
            others = [each.name for each in self.free if runs_along(each)]
        return list(dict.fromkeys([*(each.name for each in self.timing.clock), *others]))

    def with_clock(self, clock: Clock) -> "Timeline":
        """Take a clock, and leave out the rows for which it has no time."""
        timeline = replace(self, clock=clock)
        if (missing := np.isnan(clock.times[self.rows])).any():
            column = self.table[clock.sources[0].name]
            timeline = timeline.without(missing, column, "time")
        return timeline._unwound() if clock.may_cycle else timeline

    @cached_property
    def free(self) -> list[Column]:
        unfree = {*self.taken, *self.group}
        return [each for name, each in self.table.columns.items() if name not in unfree]

    @cached_property
    def _times(self) -> Times:
        assert self.clock
        return self.clock.times[self.rows]

    @cached_property
    def moves(self) -> Times:
        """The time from each row to its series' next in the table."""
        moves = np.diff(self._times)[self.owners[1:] == self.owners[:-1]]
        return moves if len(moves) else np.ones(1)

    @cached_property
    def heading(self) -> int:
        """1 if the table mostly runs forwards in time, -1 if backwards, and otherwise 0."""
        signs = np.sign(self.moves[self.moves != 0])
        return next((way for way in (1, -1) if (signs == way).sum() >= _MOSTLY * len(signs)), 0)

    @cached_property
    def _sorted(self) -> tuple[Rows, NDArray[np.bool_]]:
        """The places of the rows by series and time, and whether each repeats the one before."""
        order = np.lexsort((self._times, self.owners))
        again = (np.diff(self._times[order]) == 0) & (np.diff(self.owners) == 0)
        return order, np.append(False, again)

    @cached_property
    def repeats(self) -> float:
        """The share of the rows whose time has come before in their series."""
        return float(self._sorted[1].mean())

    @property
    def has_repeats(self) -> bool:
        return self.repeats > _RARE

    @cached_property
    def _rows_at_once(self) -> NDArray[np.intp]:
        """How many rows each time has in its series."""
        return np.diff(np.flatnonzero(np.append(~self._sorted[1], True)))

    @property
    def repeats_evenly(self) -> bool:
        """Whether most times have the same number of rows, as a measurement's values do not."""
        return bool(np.bincount(self._rows_at_once).max() >= _EVENLY * len(self._rows_at_once))

    @cached_property
    def is_regular(self) -> bool:
        assert self.clock
        order = self._sorted[0][~self._sorted[1]]
        return step_of(self._times[order], self.owners[order], self.clock.dated) is not None

    @cached_property
    def keys(self) -> list[str]:
        """The columns that tell apart the rows of one time, if any do. Measurements do not."""
        order, again = self._sorted
        own = {each.name for each in self.timing.clock}
        codes = {
            each.name: each.words[1][self.rows[order]]
            for each in self.free
            if each.name not in own and _may_be_a_key(each, self._rows_at_once.max())
        }
        cells, keys = np.cumsum(~again) - 1, list[str]()
        while codes and len(keys) < _MOST_KEYS:
            finer = {name: paired(cells, each) for name, each in codes.items()}
            name = max(finer, key=lambda each: (finer[each].max(), -codes[each].max()))
            if finer[name].max() == cells.max():
                break
            cells, keys = finer[name], [*keys, name]
            if len(cells) - cells.max() - 1 <= (1 - _MOSTLY) * again.sum():
                return keys
        return []

    def _unwound(self) -> "Timeline":
        """Let a clock that comes round run on, if it then runs one way. Each turn is one step."""
        assert self.clock
        moves, within = np.diff(self._times), self.owners[1:] == self.owners[:-1]
        turns = within & (np.abs(moves) > np.ptp(self._times) / 2)
        usual = moves[within & ~turns & (moves != 0)]
        if not (turns.any() and len(usual)) or np.ptp(np.sign(np.append(usual, -moves[turns]))):
            return self
        if self.has_repeats and self.keys:
            return self
        times = self.clock.times.copy()
        times[self.rows] = np.append(0, np.where(turns, np.median(usual), moves).cumsum())
        return replace(self, clock=replace(self.clock, times=times, dated=False))

    def without(self, missing: NDArray[np.bool_], column: Column, what: str) -> "Timeline":
        """Leave out the rows that lack a group or a time, unless most do."""
        where = np.isin(np.arange(len(self.table)), self.rows[missing])
        if missing.mean() > 0.5:
            raise column.error(where, f"the {what} is missing, as it is in most rows. Fill it in.")
        kept, owners = np.unique(self.owners[~missing], return_inverse=True)
        remark = (
            f"left out {counted(int(missing.sum()), 'row')} with no {what} in {column.name!r}, "
            f"first at data row {where.argmax() + 1}"
        )
        names, remarks = [self.names[each] for each in kept], (*self.remarks, remark)
        return replace(self, names=names, rows=self.rows[~missing], owners=owners, remarks=remarks)

    def _row_by_row(self, values: NDArray[np.float64], reason: str = "") -> Calendar:
        remarks = [*self.remarks, *[f"{reason}, so they are taken as they come"] * bool(reason)]
        strides = np.ones(len(self.rows), np.int64)
        own = values[self.rows]
        return Calendar(self.timing, self.names, self.rows, self.owners, strides, own, remarks)

    def _step(self, times: Times, owners: Owners) -> Step | None:
        """Find the step, or hold the times to the one that was learnt."""
        assert self.clock
        step = self.learnt.step if self.learnt else None
        if self.learnt and self.learnt.clock and not step:
            return None
        if step is None or step.dated != self.clock.dated:
            return step_of(times, owners, self.clock.dated)
        if step.fits(times, owners) or not (own := step_of(times, owners, step.dated)):
            return step
        if not (own.is_like(step) or len(times) < FEWEST_TO_JUDGE):
            raise BrisknetError(
                f"{self.table.source}: the step of {self.clock} is {own}, and the model was "
                f"trained on a step of {step}"
            )
        return own if own.is_like(step) else step

    def _is_end_of_summer_time(self, repeated: Times) -> bool:
        """Tell whether some times all lie in one hour, which the table runs through twice."""
        assert self.clock
        is_one_hour = np.ptp(repeated // HOUR) == 0 and np.ptp(self._times) > 2 * HOUR
        return bool(self.clock.dated and is_one_hour and self._rows_at_once.max() == 2)

    def _is_coarse(self) -> bool:
        """Tell whether the table runs forwards with as many rows for each time, as a year has."""
        counts = self._rows_at_once
        usual = np.median(counts)
        is_even = (np.abs(counts - usual) <= 0.1 * usual).sum() >= len(counts) - 2 * len(self.names)
        return bool((self.moves >= 0).all() and usual > 1 and is_even)

    def _reordering(self, order: Rows) -> list[str]:
        is_moved = (np.diff(order[~self._sorted[1]] if self.clock else order) < 0).any()
        return [f"put the rows in the order of {self.clock}"] if is_moved else []

    def _refuse_unnamed_series(self) -> None:
        if keys := self.keys:
            order, again = self._sorted
            told, pronoun = ("tells", "it") if len(keys) == 1 else ("tell", "they")
            raise self._repeat_error(
                order[again][0],
                f"{' and '.join(map(repr, keys))} {told} those rows apart. If the table holds "
                f"several series, give {self.option('group', *self.group, *keys)}. If {pronoun} "
                f"{told} the time too, name all its columns with {self.option('time')}.",
            )

    def _unclear_order(self, place: int) -> BrisknetError:
        return self._repeat_error(
            place,
            "No column tells those rows apart. Combine them into one row for each time, or name "
            f"the series with {self.option('group')} or the time with {self.option('time')}. If "
            f"the first row is the oldest, {self.way_to_ignore(self.timing.clock[0].name)}.",
        )

    def _repeat_error(self, place: int, remedy: str) -> BrisknetError:
        column = self.table[self.timing.clock[0].name]
        where = np.arange(len(self.table)) == self.rows[place]
        return column.error(where, f"the time occurs twice. {remedy}")

    def option(self, option: str, *names: str) -> str:
        """Spell an option of training as the user would: a flag, or a keyword for a frame."""
        if self._is_of_file:
            spelt = " ".join(f"--{option} {name}" for name in names) or f"--{option}"
        else:
            value = names[0] if len(names) == 1 else list(names)
            spelt = f"{option}={value!r}" if names else f"{option}="
        return f"{spelt} in training" if self.learnt else spelt

    def way_to_ignore(self, name: str) -> str:
        """Advise the user how to keep a column from being taken for the time."""
        can_drop = self._is_of_file and not self.learnt
        return f"give --drop {name}" if can_drop else "leave the column out"

    @property
    def _is_of_file(self) -> bool:
        return any(each.dialect.is_of_file for each in self.table.columns.values())


def _may_be_a_key(column: Column, most_rows_at_once: int) -> bool:
    """Tell whether a column has few enough values to name the series, with no fractions."""
    if column.cells.dtype.kind in "iuf":
        numbers = column.numbers(allow_infinite=True)
        distinct = np.unique(numbers[np.isfinite(numbers)])
        return bool((distinct == distinct.round()).all() and len(distinct) <= 2 * most_rows_at_once)
    count = len(column.words[0])
    return count <= 2 * most_rows_at_once or 4 * count <= len(column.cells)
