"""Series laid end to end, where each row is the steps that a forecast starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from brisknet.allowed import SWITCH, one_of
from brisknet.data.arrays import mean_and_scale
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.encoding import Lagged, Source
from brisknet.data.messages import counted
from brisknet.data.raw_rows import RawRows
from brisknet.data.sequences.framing import LONGEST, require_between
from brisknet.data.sequences.series_order import clock_in, rows_in_time
from brisknet.data.spans import Spans
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_FARTHEST = 10_000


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
    """Row i starts at step i. It is a sample if it lies within one series and has no gaps."""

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

    def samples(self, answered: bool) -> NDArray[np.int64]:
        """All those to forecast from, or only those whose next steps are known too."""
        lags, ahead = self.encoding.lags, self.encoding.horizon * answered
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

    def answers(self, samples: NDArray[np.int64]) -> NDArray[np.float64]:
        encoding = self.encoding
        require_room(
            6 * len(samples) * encoding.horizon * encoding.forecast, "forecasts so far ahead"
        )
        ahead = sliding_window_view(self.values[:, : encoding.forecast], encoding.horizon, axis=0)
        return np.asarray(
            ahead[samples + encoding.lags].transpose(0, 2, 1).reshape(len(samples), -1)
        )

    def latest(self, samples: NDArray[np.int64]) -> NDArray[np.float64]:
        """Repeated to the horizon, which is the naive forecast."""
        encoding = self.encoding
        return np.tile(
            self.values[samples + encoding.lags - 1, : encoding.forecast], encoding.horizon
        )

    def levelled(
        self, outputs: NDArray[Any], decoding: Decoding, samples: NDArray[np.int64]
    ) -> NDArray[Any]:
        """Outputs that decode as the series' values, whether or not the network gives changes."""
        assert isinstance(decoding, Regression)
        return np.asarray(outputs + self._base(samples) / np.array(decoding.scale), np.float64)

    def decoding(self) -> Regression:
        encoding, samples = self.encoding, self.samples(answered=True)
        own, steps = encoding.sources[: encoding.forecast], range(1, encoding.horizon + 1)
        names = tuple(f"{each.name}+{step}" for step in steps for each in own)
        changes = self.answers(samples) - self._base(samples)
        return Regression.standardising(changes, names if encoding.named else ())

    def dataset(self, decoding: Decoding) -> Dataset:
        samples = self.samples(answered=True)
        targets = np.zeros((len(self.rows), decoding.width), np.float32)
        targets[samples] = decoding.encode(self.answers(samples) - self._base(samples))
        return Dataset(self.rows, targets, None, samples, spans=self.spans)

    def scaled_to_fit(self) -> "Series":
        mean, scale = np.transpose([mean_and_scale(each) for each in self._frames(True).T])
        return replace(self, encoding=replace(self.encoding, mean=mean, scale=scale))

    def drifts(self) -> bool:
        """A network learns only the levels that it has seen, and a trend leaves those behind."""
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
    outlook: ForecastSpec,
    targets: Sequence[str],
    inputs: Sequence[str] = (),
    group: str | None = None,
    left_out: Sequence[str] = (),
) -> Series:
    """Without `targets`, every column of numbers is forecast."""
    group = group and table[group].name
    own, more, unused = (
        [table[each].name for each in names] for names in (targets, inputs, left_out)
    )
    clock = clock_in(table, [*own, *more, *unused], group)
    others = [*more, *unused, group, clock.name if clock else None]
    own = list(dict.fromkeys(own or _numeric_columns(table, others)))
    sources = tuple(_source_of(table[each]) for each in dict.fromkeys(own + more))
    neutral = np.zeros(len(sources)), np.ones(len(sources))
    encoding = Lagged(int(outlook.lags), int(outlook.horizon), sources, len(own), *neutral)
    series = series_for(table, replace(encoding, clock=clock, group=group), answered=True)
    difference = outlook.difference
    if difference or (difference is None and outlook.lags > 1 and series.drifts()):
        series = replace(series, encoding=replace(series.encoding, differenced=True))
    return series.scaled_to_fit()


def series_for(table: Table, encoding: Lagged, answered: bool) -> Series:
    """Among several, one that is too short is left out with a remark."""
    columns = _found(table, encoding)
    values = np.column_stack([_values(*each) for each in zip(encoding.sources, columns)])
    taken = [each.name for each in columns]
    parts, remarks = rows_in_time(table, encoding.clock, encoding.group, taken)
    least = encoding.lags + encoding.horizon * answered
    ahead = f" and a horizon of {encoding.horizon:,}" * answered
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
    """By name, or by place if either side has no names."""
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
    """For each step, and for the end."""
    return np.append(0, np.cumsum(np.isnan(values).any(axis=1)))


def _drifts(values: NDArray[np.float64]) -> bool:
    """Whether its first third and its last lie further apart than either is wide."""
    known = values[~np.isnan(values)]
    if len(known) < 6:
        return False
    first, _, last = np.array_split(known, 3)
    return bool(abs(last.mean() - first.mean()) > (first.std() + last.std()) / 2)
