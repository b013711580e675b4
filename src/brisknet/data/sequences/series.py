"""Turning a table of time series into rows of lags, with the steps ahead as their targets.

Each series is put in order by a column of dates, periods (2024-01, 2024Q1, 2024-W05) or numbers.
The series are then laid end to end, and each row is the steps that one forecast starts from.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from brisknet.allowed import SWITCH, one_of
from brisknet.data import dates
from brisknet.data.arrays import mean_and_scale
from brisknet.data.column_source import Source
from brisknet.data.dataset import Dataset, Spans
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.features import RawRows
from brisknet.data.messages import counted
from brisknet.data.sequences.framing import LONGEST, require_between
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.source import rows_by_group
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_FARTHEST = 10_000
_OF_TIME = re.compile(r"(?i)\s*(t|time|timestamp|date|year|step|period)\s*")
_MAY_CYCLE = re.compile(r"(?i)\s*(quarter|month|week|day|hour|minute|second)\s*")
_LONG_STEP = 1.5
"""A step is long at this multiple of the usual one. Months differ by less."""
_YEAR, _PART = r"(?P<year>\d{4})", r"(?P<unit>[hqmw]?)(?P<number>\d\d?)"
_SPELLINGS = [
    re.compile(each, re.ASCII | re.IGNORECASE)
    for each in (rf"{_YEAR}(?:[-/ ]|(?=\D)){_PART}", rf"{_PART}[-/ ]{_YEAR}")
]
_IN_A_YEAR = {"h": 2, "q": 4, "m": 12, "": 12, "w": 52.18}
"""Weeks on average, so that the step into a new year is never a long one, nor backwards."""


@dataclass(frozen=True)
class ForecastSpec:
    """What a user chooses about a forecast."""

    lags: int
    horizon: int = 1
    difference: bool | None = None
    """None leaves it to whether the series drifts."""

    def __post_init__(self) -> None:
        require_between(1, LONGEST, "lags", self.lags)
        require_between(1, _FARTHEST, "horizon", self.horizon)
        (one_of(None) | SWITCH).check("difference", self.difference)
        if self.difference and self.lags < 2:
            raise BrisknetError("a change takes two steps, so differences need at least 2 lags")


@dataclass(frozen=True, eq=False)
class Series:
    """One or more series laid end to end.

    Row i starts at step i. It is a sample if it lies within one series and has no gaps.
    """

    encoding: Lagged
    source: str
    values: NDArray[np.float64]
    """(steps, columns)"""
    table_rows: NDArray[np.intp]
    """Where each step came from."""
    starts: NDArray[np.int64]
    names: list[str]
    remarks: list[str]

    @cached_property
    def rows(self) -> RawRows:
        encoding = self.encoding
        length = encoding.lags - encoding.differenced
        return RawRows.windows(self._frames(), length, encoding.mean, encoding.scale)

    @cached_property
    def spans(self) -> Spans:
        counts = np.diff(self.starts, append=len(self.values)) - self.encoding.lags + 1
        return Spans(self.starts, counts, self.encoding.horizon - 1, in_time=True)

    def samples(self, with_targets: bool) -> NDArray[np.int64]:
        """List the rows to forecast from, or only those whose next steps are known too."""
        lags, ahead = self.encoding.lags, self.encoding.horizon * with_targets
        samples = replace(self.spans, counts=self.spans.counts - ahead).samples()
        unseen = _gaps_before(self.values)
        unknown = _gaps_before(self.values[:, : self.encoding.forecast])
        is_whole = unseen[samples + lags] == unseen[samples]
        is_whole &= unknown[samples + lags + ahead] == unknown[samples + lags]
        if not is_whole.any():
            raise BrisknetError(
                f"{self.source} has no {lags + ahead:,} steps in a row without a gap"
            )
        return np.asarray(samples[is_whole])

    def targets(self, samples: NDArray[np.int64]) -> NDArray[np.float64]:
        """Give the values that follow each sample, up to the horizon."""
        encoding = self.encoding
        require_room(
            6 * len(samples) * encoding.horizon * encoding.forecast, "forecasts so far ahead"
        )
        ahead = sliding_window_view(self.values[:, : encoding.forecast], encoding.horizon, axis=0)
        return np.asarray(
            ahead[samples + encoding.lags].transpose(0, 2, 1).reshape(len(samples), -1)
        )

    def latest(self, samples: NDArray[np.int64]) -> NDArray[np.float64]:
        """Repeat each sample's last value to the horizon, which is the naive forecast."""
        encoding = self.encoding
        return np.tile(
            self.values[samples + encoding.lags - 1, : encoding.forecast], encoding.horizon
        )

    def levelled(
        self, outputs: NDArray[Any], decoding: Decoding, samples: NDArray[np.int64]
    ) -> NDArray[Any]:
        """Shift outputs so that they decode as levels, even if the network gives changes."""
        assert isinstance(decoding, Regression)
        return np.asarray(outputs + self._base(samples) / np.array(decoding.scale), np.float64)

    def decoding(self) -> Regression:
        encoding, samples = self.encoding, self.samples(with_targets=True)
        own, steps = encoding.sources[: encoding.forecast], range(1, encoding.horizon + 1)
        names = tuple(f"{each.name}+{step}" for step in steps for each in own)
        changes = self.targets(samples) - self._base(samples)
        return Regression.standardising(changes, names if encoding.named else ())

    def dataset(self, decoding: Decoding) -> Dataset:
        samples = self.samples(with_targets=True)
        targets = np.zeros((len(self.rows), decoding.width), np.float32)
        targets[samples] = decoding.encode(self.targets(samples) - self._base(samples))
        return Dataset(self.rows, targets, None, samples, spans=self.spans)

    def scaled_to_fit(self) -> "Series":
        mean, scale = np.transpose([mean_and_scale(each) for each in self._frames(True).T])
        return replace(self, encoding=replace(self.encoding, mean=mean, scale=scale))

    def drifts(self) -> bool:
        """Tell whether most series have a trend, which leaves behind the levels seen so far."""
        parts = np.split(self.values[:, : self.encoding.forecast], self.starts[1:])
        return bool(np.mean([_drifts(column) for each in parts for column in each.T]) >= 0.5)

    def _frames(self, within_series: bool = False) -> NDArray[np.float64]:
        if not self.encoding.differenced:
            return self.values
        changes = np.diff(self.values, axis=0)
        return np.delete(changes, self.starts[1:] - 1, axis=0) if within_series else changes

    def _base(self, samples: NDArray[np.int64]) -> Any:
        return self.latest(samples) if self.encoding.differenced else 0.0


def learn_series(
    table: Table,
    spec: ForecastSpec,
    targets: Sequence[str],
    inputs: Sequence[str] = (),
    group: str | None = None,
    left_out: Sequence[str] = (),
) -> Series:
    """Choose the encoding for a table. Without `targets`, all numeric columns are forecast."""
    group = group and table[group].name
    own, more, unused = (
        [table[each].name for each in names] for names in (targets, inputs, left_out)
    )
    clock = _clock_in(table, [*own, *more, *unused], group)
    others = [*more, *unused, group, clock.name if clock else None]
    own = list(dict.fromkeys(own or _numeric_columns(table, others)))
    sources = tuple(_source_of(table[each]) for each in dict.fromkeys(own + more))
    neutral = np.zeros(len(sources)), np.ones(len(sources))
    encoding = Lagged(int(spec.lags), int(spec.horizon), sources, len(own), *neutral)
    series = series_for(table, replace(encoding, clock=clock, group=group), with_targets=True)
    difference = spec.difference
    if difference or (difference is None and spec.lags > 1 and series.drifts()):
        series = replace(series, encoding=replace(series.encoding, differenced=True))
    return series.scaled_to_fit()


def series_for(table: Table, encoding: Lagged, with_targets: bool) -> Series:
    """Lay out a table's series. Among several, a short one is left out with a remark."""
    columns = _found(table, encoding)
    values = np.column_stack([_values(*each) for each in zip(encoding.sources, columns)])
    taken = [each.name for each in columns]
    parts, remarks = _rows_in_time(table, encoding.clock, encoding.group, taken)
    least = encoding.lags + encoding.horizon * with_targets
    ahead = f" and a horizon of {encoding.horizon:,}" * with_targets
    too_few = f"fewer than the {least:,} that {encoding.lags:,} lags{ahead} need"
    kept = {name: rows for name, rows in parts.items() if len(rows) >= least}
    if not kept:
        longest = counted(max(map(len, parts.values())), "row") + " in a series" * (len(parts) > 1)
        raise BrisknetError(f"{table.source} has {longest}, {too_few}")
    if short := [name for name in parts if name not in kept]:
        remarks.append(f"left out {len(short):,} series, such as {short[0]!r}, of {too_few}")
    order, lengths = np.concatenate(list(kept.values())), np.array(list(map(len, kept.values())))
    if gaps := int(np.isnan(values[order]).any(axis=1).sum()):
        remarks.append(f"a value is missing in {counted(gaps, 'row')}, which no forecast can use")
    starts = np.cumsum(lengths) - lengths
    return Series(encoding, table.source, values[order], order, starts, list(kept), remarks)


def _numeric_columns(table: Table, others: Sequence[str | None]) -> list[str]:
    names = [
        name for name, each in table.columns.items() if name not in others and each.holds_numbers()
    ]
    if not names:
        raise BrisknetError(f"{table.source} has no column of numbers to forecast")
    return names


def _source_of(column: Column) -> Source:
    return Source(column.name, missing=column.dialect.missing)


def _found(table: Table, encoding: Lagged) -> list[Column]:
    """Find the encoding's columns by name, or by place if either side has no names."""
    clock = encoding.clock and encoding.clock.name
    columns = [each for name, each in table.columns.items() if name != clock]
    is_array = bool(columns) and all(each.name.isdecimal() for each in columns)
    if encoding.named and (not is_array or all(table.has(each.name) for each in encoding.sources)):
        return [table[each.name] for each in encoding.sources]
    if len(columns) != encoding.columns:
        raise BrisknetError(
            f"the model takes {encoding.columns} series, and {table.source} has "
            f"{counted(len(columns), 'column')}"
        )
    return columns


def _values(source: Source, column: Column) -> NDArray[np.float64]:
    if (infinite := np.isinf(numbers := source.numbers(column))).any():
        raise column.error(infinite, "the value is infinite")
    return numbers


def _gaps_before(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Count the steps with a missing value before each step, and before the end."""
    return np.append(0, np.cumsum(np.isnan(values).any(axis=1)))


def _drifts(values: NDArray[np.float64]) -> bool:
    """Tell whether the first third and the last lie further apart than either is wide."""
    known = values[~np.isnan(values)]
    if len(known) < 6:
        return False
    first, _, last = np.array_split(known, 3)
    return bool(abs(last.mean() - first.mean()) > (first.std() + last.std()) / 2)


def _clock_in(table: Table, taken: Collection[str], group: str | None) -> Source | None:
    """Find the first column of dates, or else of periods, or else of numbers named for time."""
    free = [each for name, each in table.columns.items() if name not in taken and name != group]
    for column in free:
        if dates.holds_dates(column):
            return Source(column.name, "date", "", dates.order_in(column))
    clocks = [Source(each.name, "text") for each in filter(_holds_periods, free)]
    clocks += [Source(each.name) for each in filter(_counts_time, free)]
    return next((each for each in clocks if _tells_order(each, table, group)), None)


def _rows_in_time(
    table: Table, clock: Source | None, group: str | None, taken: Collection[str]
) -> tuple[dict[str, NDArray[np.intp]], list[str]]:
    """Order each series' rows, and remark on oddities. Without a clock, the order stands."""
    series, remarks = rows_by_group(table, group), dict[str, None]()
    if clock is None or not table.has(clock.name):
        return series, _doubts(table, [*taken, group])
    column = table[clock.name]
    if np.isnan(times := _times(clock, column)).any():
        raise column.error(np.isnan(times), "the time is missing, so the row has no place")
    for name, rows in series.items():
        series[name] = ordered = rows[np.argsort(times[rows], kind="stable")]
        remarks |= dict.fromkeys(_oddities(column, times, rows, ordered))
    return series, list(remarks)


def _is_named_for_time(column: Column) -> bool:
    return bool(_OF_TIME.fullmatch(column.name) or _MAY_CYCLE.fullmatch(column.name))


def _counts_time(column: Column) -> bool:
    return _is_named_for_time(column) and column.holds_numbers() and not column.gaps().any()


def _times(clock: Source, column: Column) -> NDArray[np.float64]:
    """Read a clock as numbers. A model that learnt from periods may be given their dates."""
    if clock.holds != "text":
        return clock.numbers(column)
    return dates.seconds(column) if dates.holds_dates(column) else _period_starts(column)


def _tells_order(clock: Source, table: Table, group: str | None) -> bool:
    """Tell whether a column orders each series: no time may repeat.

    Months from 10 round to 3 do not repeat either, so numbers that may cycle must run one way.
    """
    times = _times(clock, table[clock.name])
    series = [times[rows] for rows in rows_by_group(table, group).values()]
    if clock.holds == "numeric" and _MAY_CYCLE.fullmatch(clock.name):
        return all(set(np.sign(np.diff(each))) in ({1}, {-1}, set()) for each in series)
    return all(len(np.unique(each)) == len(each) for each in series)


def _doubts(table: Table, taken: Collection[str | None]) -> list[str]:
    """Remark on a table that may have its newest row first, and would be forecast backwards."""
    free = (each for name, each in table.columns.items() if name not in taken)
    if (column := next(filter(_may_run_backwards, free), None)) is None:
        return []
    return [f"{column.name!r} does not put the rows in order, so the first is taken for the oldest"]


def _may_run_backwards(column: Column) -> bool:
    if not _counts_time(column):
        return _is_named_for_time(column) and not column.holds_numbers()
    first, last = column.numbers(allow_infinite=True)[[0, -1]]
    return bool(first > last and _OF_TIME.fullmatch(column.name))


def _oddities(
    column: Column, times: NDArray[np.float64], rows: NDArray[np.intp], ordered: NDArray[np.intp]
) -> list[str]:
    steps, name, moved = np.diff(times[ordered]), repr(column.name), (rows != ordered).any()
    if (repeats := steps == 0).any():
        advice = "If the table holds several series, name the column that parts them with --group."
        if moved:
            where = np.arange(len(times)) == ordered[1:][repeats][0]
            raise column.error(where, f"the time occurs twice, so the order is unclear. {advice}")
        return [f"times in {name} repeat, and the rows are taken as they come. {advice}"]
    remarks = [f"put the rows in the order of {name}"] if moved else []
    if len(steps) and (steps > _LONG_STEP * np.median(steps)).any():
        remarks.append(f"some steps in {name} are longer than others, but every row is one step")
    return remarks


def _holds_periods(column: Column) -> bool:
    if column.cells.dtype.kind not in "OSU":
        return False
    words = [word for word in column.words[0] if word]
    return bool(words) and not any(np.isnan(_start_of(word)) for word in words)


def _period_starts(column: Column) -> NDArray[np.float64]:
    """Give the start of each period in years, or NaN where it is missing."""
    words, codes = column.words
    starts = np.array([_start_of(word or "") for word in words])
    if (unread := np.isnan(starts[codes]) & ~column.gaps()).any():
        word = words[codes[unread.argmax()]]
        raise column.error(unread, f"{word!r} is not a period such as 2024-01, 2024Q1 or 2024-W05")
    return np.asarray(starts[codes])


def _start_of(word: str) -> float:
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(word):
            passed = (int(match["number"]) - 1) / _IN_A_YEAR[match["unit"].lower()]
            return int(match["year"]) + passed if 0 <= passed < 1 else np.nan
    return np.nan
