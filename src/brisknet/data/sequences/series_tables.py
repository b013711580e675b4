"""From a table to its `Series`: the columns to forecast, on their calendar, with gaps estimated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from brisknet.allowed import SWITCH, one_of
from brisknet.data.column_source import Source
from brisknet.data.messages import counted
from brisknet.data.sequences.framing import LONGEST, require_between
from brisknet.data.sequences.gaps import fill_weights, filled, marks_in, remark_on_marks
from brisknet.data.sequences.lagged import Lagged, Traits, Values
from brisknet.data.sequences.series import Series
from brisknet.data.table import Column, Table
from brisknet.data.timing.finding import timeline_for, timeline_of, with_best_clock
from brisknet.data.timing.timeline import Calendar
from brisknet.errors import BrisknetError

_FARTHEST = 10_000


@dataclass(frozen=True)
class ForecastSpec:
    """What a user chooses about a forecast."""

    lags: int
    horizon: int = 1
    difference: bool | None = None
    """None leaves it to whether the series drifts."""
    time: Sequence[str] = ()
    """The columns that tell the time, unless they are to be found."""

    def __post_init__(self) -> None:
        require_between(1, LONGEST, "lags", self.lags)
        require_between(1, _FARTHEST, "horizon", self.horizon)
        (one_of(None) | SWITCH).check("difference", self.difference)
        if self.difference and self.lags < 2:
            raise BrisknetError("a change takes two steps, so differences need at least 2 lags")


def learn_series(
    table: Table,
    spec: ForecastSpec,
    targets: Sequence[str],
    inputs: Sequence[str] = (),
    group: Sequence[str] = (),
    left_out: Sequence[str] = (),
) -> Series:
    """Choose the encoding for a table. Without `targets`, all numeric columns are forecast."""
    own, more, unused, keys, time = (
        [table[each].name for each in table.names_in(names)]
        for names in (targets, inputs, left_out, group, spec.time)
    )
    if both := set(own) & {*keys, *time}:
        raise BrisknetError(
            f"{both.pop()!r} cannot be forecast, as it tells the series or the time"
        )
    numeric = [] if own else _numeric_columns(table, [*more, *unused, *keys, *time])
    own = own or numeric * (len(numeric) == 1)
    timeline = timeline_of(table, keys, time, [*own, *unused], more)
    clock = [each.name for each in timeline.timing.clock]
    own = list(dict.fromkeys(own or _numeric_columns(table, [*more, *unused, *keys, *clock])))
    sources = tuple(Source.of(table[each]) for each in dict.fromkeys(own + more))
    calendar = timeline.on_calendar(_values(sources, [table[each.name] for each in sources]))
    neutral = np.zeros(len(sources)), np.ones(len(sources))
    shape = int(spec.lags), int(spec.horizon), sources, len(own)
    timing = replace(calendar.timing, dropped=(*unused, *calendar.timing.dropped))
    encoding = Lagged(*shape, *neutral, timing=timing)
    series = _laid_out(table.source, calendar, encoding, with_targets=True, learns=True)
    difference = spec.difference
    if difference or (difference is None and spec.lags > 1 and series.drifts()):
        series = replace(series, encoding=replace(series.encoding, differenced=True))
    return series.scaled_to_fit()


def series_for(table: Table, encoding: Lagged, with_targets: bool) -> Series:
    """Lay out a table's series for a trained model. A short one is left out with a remark."""
    columns = _found(table, encoding)
    timeline = timeline_for(table, encoding.timing, [each.name for each in columns])
    timeline = timeline if timeline.clock else with_best_clock(timeline)
    calendar = timeline.on_calendar(_values(encoding.sources, columns))
    return _laid_out(table.source, calendar, encoding, with_targets, learns=False)


def _numeric_columns(table: Table, others: Sequence[str]) -> list[str]:
    names = [
        name for name, each in table.columns.items() if name not in others and each.holds_numbers()
    ]
    if not names:
        raise BrisknetError(f"{table.source} has no column of numbers to forecast")
    return names


def _found(table: Table, encoding: Lagged) -> list[Column]:
    """Find the encoding's columns by name, or by place if either side has no names."""
    clock = [each.name for each in encoding.timing.clock]
    columns = [each for name, each in table.columns.items() if name not in clock]
    if len(columns) > encoding.columns:
        columns = [each for each in columns if each.holds_numbers()]
    is_array = bool(columns) and all(each.name.isdecimal() for each in columns)
    if encoding.named and (not is_array or all(table.has(each.name) for each in encoding.sources)):
        return [table[each.name] for each in encoding.sources]
    if len(columns) != encoding.columns:
        raise BrisknetError(
            f"the model takes {encoding.columns} series, and {table.source} has "
            f"{counted(len(columns), 'column')}"
        )
    return columns


def _values(sources: Sequence[Source], columns: Sequence[Column]) -> Values:
    values = np.column_stack([it.finite_numbers(each) for it, each in zip(sources, columns)])
    for column, numbers in zip(columns, values.T):
        if np.isnan(numbers).all():
            raise column.error(np.isnan(numbers), "the value is missing, as it is in every row")
    return values


def _laid_out(
    source: str, calendar: Calendar, encoding: Lagged, with_targets: bool, learns: bool
) -> Series:
    """Give each step its place and value. If it `learns`, the encoding gains marks and fills."""
    calendar, marks = _without_marks(calendar, encoding, learns)
    calendar = _long_enough(source, _trimmed(calendar, encoding), encoding, with_targets)
    places = _places(calendar, encoding)
    (values, table_rows), starts = calendar.on_steps(places, source), places[calendar.firsts]
    if learns:
        fills = (fill_weights(each, starts, encoding.lags) for each in values.T)
        traits = tuple(Traits(marks=own, fill=fill) for own, fill in zip(marks, fills))
        ranges = zip(encoding.sources, np.nanmin(values, 0).tolist(), np.nanmax(values, 0).tolist())
        sources = tuple(replace(each, low=low, high=high) for each, low, high in ranges)
        encoding = replace(encoding, sources=sources, traits=traits)
    weights = [each.fill for each in encoding.traits] or [()] * encoding.columns
    whole = np.column_stack([filled(each, starts, own) for each, own in zip(values.T, weights)])
    known = ~np.isnan(values)
    remarks = calendar.remarks + _on_gaps(known, table_rows, starts, calendar.names, encoding)
    return Series(encoding, source, whole, known, table_rows, starts, calendar.names, remarks)


def _places(calendar: Calendar, encoding: Lagged) -> NDArray[np.int64]:
    """Give each row's step. No gap is longer than a forecast spans."""
    step = calendar.timing.step
    return calendar.places(
        max([encoding.lags + encoding.horizon, *(step.seasons[:1] if step else ())])
    )


def _without_marks(
    calendar: Calendar, encoding: Lagged, learns: bool
) -> tuple[Calendar, list[tuple[float, ...]]]:
    remarks, marks = list(calendar.remarks), []
    for place, source in enumerate(encoding.sources):
        known = encoding.traits[place].marks if encoding.traits else ()
        values = calendar.values[:, place]
        where, own = marks_in(values, calendar.firsts, known, None if learns else source)
        if where.any():
            first = f"data row {calendar.rows[where].min() + 1}"
            remarks.append(remark_on_marks(values[where], source.name, first))
        values[where] = np.nan
        marks.append(own)
    return replace(calendar, remarks=remarks), marks


def _trimmed(calendar: Calendar, encoding: Lagged) -> Calendar:
    """Cut off the rows before a series has begun, and a blank end too long to forecast across."""
    known, firsts, owners = ~np.isnan(calendar.values), calendar.firsts, calendar.owners
    rows = np.arange(len(owners))
    begins = np.minimum.reduceat(np.where(known, rows[:, None], len(rows)), firsts).max(axis=1)
    ends = np.maximum.reduceat(np.where(known[:, : encoding.forecast].any(axis=1), rows, 0), firsts)
    is_cut = np.append(firsts[1:], len(rows)) - 1 - ends > encoding.lags / 2
    early, late = rows < begins[owners], is_cut[owners] & (rows > ends[owners])
    remarks = [
        f"left out {counted(int(where.sum()), 'row')} {when}"
        for where, when in (
            (early, "before the first with all its values"),
            (late & ~early, "after the last with a value, from which the future is forecast"),
        )
        if where.any()
    ]
    return calendar.only(~(early | late), remarks)


def _long_enough(source: str, calendar: Calendar, encoding: Lagged, with_targets: bool) -> Calendar:
    places, firsts = _places(calendar, encoding), calendar.firsts
    lengths = np.zeros(len(calendar.names), np.int64)
    lengths[calendar.owners[firsts]] = np.diff(places[firsts], append=places[-1:] + 1)
    least = encoding.lags + encoding.horizon * with_targets
    ahead = f" and a horizon of {encoding.horizon:,}" * with_targets
    too_few = f"fewer than the {least:,} that {encoding.lags:,} lags{ahead} need"
    if (short := lengths < least).all():
        longest = counted(int(lengths.max()), "row") + " in a series" * (len(lengths) > 1)
        raise BrisknetError(f"{source} has {longest}, {too_few}")
    example = calendar.names[short.argmax()]
    remarks = [f"left out {short.sum():,} series, such as {example!r}, of {too_few}"]
    calendar = calendar.only(~short[calendar.owners], remarks if short.any() else [])
    names = [name for name, is_short in zip(calendar.names, short) if not is_short]
    return replace(calendar, names=names, owners=np.cumsum(~short)[calendar.owners] - 1)


def _on_gaps(
    known: NDArray[np.bool_],
    table_rows: NDArray[np.intp],
    starts: NDArray[np.int64],
    names: list[str],
    encoding: Lagged,
) -> list[str]:
    skips, blanks = (table_rows < 0).any(), int((~known.all(axis=1) & (table_rows >= 0)).sum())
    kinds = ["the time skips some steps"] * bool(skips)
    kinds += [f"a value is missing in {counted(blanks, 'row')}"] * bool(blanks)
    if not kinds:
        return []
    remarks = [f"{' and '.join(kinds)}. Those are estimated from the steps before, and not scored."]
    latest = np.append(starts[1:], len(known))[:, None] - 1 - np.arange(encoding.lags)
    if (thin := known[latest, : encoding.forecast].mean(axis=(1, 2)) < 0.5).any():
        of = f" of {thin.sum():,} series, such as {names[thin.argmax()]!r}," * (len(names) > 1)
        remarks.append(f"most of the latest {encoding.lags:,} steps{of} are such estimates")
    return remarks
