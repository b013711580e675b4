"""The encoding of a panel: its steps as float32 frames, of which a network's row is a window.

The network scales each window for itself, so the frames' own units move no forecast.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet import math as bm
from brisknet.data.features import Features, RawRows
from brisknet.data.forecasts.calendar import Cycle, effect_at
from brisknet.data.forecasts.panel import STEPS_AT_ONCE, Counts, Panel, Role, Variable
from brisknet.data.forecasts.units import Units, or_else
from brisknet.data.scratch import in_pieces
from brisknet.data.sequences.lagged import Values
from brisknet.data.table import Table
from brisknet.data.timing.timeline import Timing
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

ABSENT = 1e30
"""What a frame has in place of a missing value, since kernels refuse NaN."""
_FARTHEST_INPUT = 1e4


def standardised(variable: Variable, values: Any) -> Any:
    """Give a known or static input as the network takes it."""
    if variable.categories:
        return values
    if variable.is_logged:
        values = bm.log(bm.where(values < 1e-300, 1e-300, values))
    return bm.clip((values - variable.centre) / variable.scale, -_FARTHEST_INPUT, _FARTHEST_INPUT)


@dataclass(frozen=True, eq=False)
class PanelEncoding:
    """What a forecaster takes of a panel: which variables, how far back, and what calendar.

    A frame has a value for each variable and then, if there are `cycles`, the calendar's effect.
    A row is the frames of the latest `lags` steps and of the `horizon`, oldest first.
    """

    timing: Timing
    variables: tuple[Variable, ...]
    horizon: int
    lags: int
    seasons: tuple[int, ...] = ()
    """At most two, of which the first divides the second, and both divide the lags."""
    cycles: tuple[Cycle, ...] = ()
    variation: float = 1.0
    """A typical target's deviation as a share of its size, in which inputs' effects are given."""

    @property
    def channels(self) -> int:
        return len(self.variables) + bool(self.cycles)

    @property
    def width(self) -> int:
        return (self.lags + self.horizon) * self.channels

    @property
    def columns(self) -> int:
        return len(self.variables)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.variables)

    @property
    def season(self) -> int:
        """The steps after which the seasonal naive forecast repeats."""
        return self.seasons[0] if self.seasons else 1

    def named(self, role: Role) -> list[str]:
        return [each.name for each in self.variables if each.role == role]

    def encode(self, table: Table) -> Features:
        raise BrisknetError(f"the model forecasts series, and not each row of {table.source}")

    @np.errstate(invalid="ignore")
    def frames(
        self, values: list[Any], units: list[Units | None], times: Any, take: Any
    ) -> list[Any]:
        """Give each channel of some steps. `take` looks places up in an array of constants."""
        channels = [
            standardised(variable, own) if by is None else (own - by.shift) / by.unit
            for variable, own, by in zip(self.variables, values, units)
        ]
        channels += [effect_at(self.cycles, times, take) / self.variation] if self.cycles else []
        return [or_else(each, ABSENT) for each in channels]

    def latest(self, panel: Panel) -> tuple[NDArray[np.float32], Values]:
        """Give the row for each series' origin, and the target's readings in it."""
        columns = list(np.moveaxis(panel.windows(self.lags, self.horizon), 2, 0))
        with np.errstate(invalid="ignore"):
            units = [
                Units.of(own) if variable.ends_at_the_origin else None
                for variable, own in zip(self.variables, columns)
            ]
        times = panel.times(np.arange(1 - self.lags, 1 + self.horizon)) if self.cycles else None
        frames = np.stack(self.frames(columns, units, times, _take), axis=-1, dtype=np.float32)
        return frames.reshape(len(panel), -1), columns[0][:, : self.lags]


class Windows(NamedTuple):
    """Some histories as frames, end to end, with absent steps between. Rows are read in place."""

    rows: RawRows
    latest: Counts
    """For each series, the row whose origin is its last step."""

    @classmethod
    def of(cls, encoding: PanelEncoding, panel: Panel, further: NDArray[Any]) -> "Windows":
        """Lay out a panel, and then `further` series of a target alone, with NaN for a gap."""
        gap = max(encoding.lags, encoding.horizon)
        ends = np.cumsum(np.append(panel.lengths, np.full(len(further), further.shape[1])) + gap)
        require_room((ends[-1] + gap) * encoding.channels, f"the steps of {panel.source}")
        frames = np.full((ends[-1] + gap, encoding.channels), ABSENT, np.float32)
        own, (low, high) = ends[: len(panel)], panel.ranges()
        with np.errstate(invalid="ignore"):
            shifts, sizes = Units.between(low, high)
        for piece in in_pieces(own[-1], STEPS_AT_ONCE // encoding.channels):
            places = np.arange(piece.start, piece.stop)
            series = own.searchsorted(places, side="right")
            steps = places + 1 - own[series]
            is_there = steps > -panel.lengths[series]
            places, series, steps = places[is_there], series[is_there], steps[is_there]
            units = [
                Units(shifts[series, at], sizes[series, at]) if each.ends_at_the_origin else None
                for at, each in enumerate(encoding.variables)
            ]
            times = panel.timetable.after(panel.origins[series], steps) if encoding.cycles else None
            channels = encoding.frames(list(panel.at(series, steps).T), units, times, _take)
            frames[places] = np.column_stack(channels)
        places = ends[len(panel) :, None] + np.arange(-further.shape[1], 0)
        frames[places, 0] = or_else(further, ABSENT)
        neutral = np.zeros(encoding.channels), np.ones(encoding.channels)
        rows = RawRows.windows(frames, encoding.lags + encoding.horizon, *neutral)
        return cls(rows, ends - encoding.lags)


def _take(table: NDArray[Any], places: Values) -> Values:
    return np.asarray(table[places.astype(np.intp)])
