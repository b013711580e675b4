"""A panel: series on one calendar, each with an origin from which its next steps are forecast.

What lies up to the origin is a series' history. Beyond it, a forecast may only read the inputs
that are known ahead. `Panel.at` is the one way to read, and keeps to that.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.column_source import Source
from brisknet.data.personal import identifiers_in
from brisknet.data.primitives import Coded
from brisknet.data.sequences.lagged import Values
from brisknet.data.table import Column
from brisknet.data.timing.steps import Times
from brisknet.data.timing.timeline import Timing
from brisknet.data.timing.timetable import Timetable
from brisknet.errors import BrisknetError

Role: TypeAlias = Literal["target", "past", "known", "static"]
Counts: TypeAlias = NDArray[np.int64]

BETWEEN_KEYS = "\x1f"


@dataclass(frozen=True)
class Variable:
    """A column of the series: the target, or an input."""

    source: Source
    role: Role
    categories: Coded | None = None
    """If it has them, its values are their codes from 1. Any other word, or a blank, is 0."""
    marks: tuple[float, ...] = ()
    """The numbers that stood for no reading, such as -999."""
    blank_is_zero: bool = False
    """It is a known number that is only written where there is any, as a discount is."""
    is_asked_for: bool = False
    """The user has named it, so it is an input whether or not it seems to help."""
    centre: float = 0.0
    scale: float = 1.0
    is_logged: bool = False
    """A number that is known ahead or static is standardised by these, after any logarithm."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def ends_at_the_origin(self) -> bool:
        return self.role in ("target", "past")


@dataclass(frozen=True, eq=False)
class Panel:
    """Some series, whose steps lie in one matrix. Several may share steps, from other origins."""

    source: str
    timing: Timing
    timetable: Timetable
    variables: tuple[Variable, ...]
    """The first is the target."""
    values: Values
    """(steps, variables), with NaN where a step has no reading."""
    keys: NDArray[np.object_]
    """The words in each series' group columns, with `BETWEEN_KEYS` between them."""
    labels: tuple[NDArray[Any], ...]
    """For each group column, each series' cell as the table had it."""
    starts: Counts
    lengths: Counts
    """The steps of each series' history."""
    extents: Counts
    """Its steps in all, with those beyond the origin."""
    origins: Times
    """The time of each history's latest step."""
    changes: Values | None = None
    """What `mean_changes` was for the whole histories, if these are only their ends."""

    def __len__(self) -> int:
        return len(self.starts)

    def name_of(self, series: int) -> str:
        return "/".join(self.key_of(series))

    def place_of(self, series: int, step: int) -> str:
        """Say which row a series has at a step from its origin, for a message."""
        time = self.timetable.texts(self.timetable.after(self.origins[[series]], step))[0]
        keys = [f"{name} {word!r}" for name, word in zip(self.timing.group, self.key_of(series))]
        return ", ".join([*keys, f"{self.timetable.name} {time}"])

    def key_of(self, series: int) -> list[str]:
        return str(self.keys[series]).split(BETWEEN_KEYS)

    @property
    def is_anonymous(self) -> bool:
        """Whether it has no labels, and only digests for keys."""
        return len(self.labels) < len(self.timing.group)

    def without_identifiers(self) -> "Panel":
        """Give an anonymous panel, if a group column identifies people."""
        columns = (Column(self.source, *each) for each in zip(self.timing.group, self.labels))
        if not any(map(identifiers_in, columns)):
            return self
        return replace(self, keys=np.array(list(map(_digest, self.keys)), object), labels=())

    def named_after(self, other: "Panel") -> "Panel":
        """Give an anonymous panel back the keys that another has."""
        known = {_digest(key): key for key in other.keys} if self.is_anonymous else {}
        return replace(self, keys=np.array([known.get(it, it) for it in self.keys], object))

    def at(self, series: Counts, steps: Counts) -> Values:
        """Read series at steps from their origins, where 0 is the latest and 1 the next.

        The two are broadcast, and the variables are a further axis.
        """
        values = self._at(series, steps)
        for column, variable in enumerate(self.variables):
            if variable.ends_at_the_origin:
                values[..., column][np.broadcast_to(steps > 0, values.shape[:-1])] = np.nan
        return values

    def windows(self, back: int, ahead: int = 0) -> Values:
        """Give each series' latest steps, and some beyond, as (series, steps, variables)."""
        return self.at(np.arange(len(self))[:, None], np.arange(1 - back, 1 + ahead))

    def outcomes(self, horizon: int) -> Values:
        """Give the target's readings after each origin, to score forecasts by."""
        return self._at(np.arange(len(self))[:, None], np.arange(1, 1 + horizon))[..., 0]

    def times(self, steps: Counts) -> Times:
        """Give the times of some steps from the origins, as (series, steps)."""
        return self.timetable.after(self.origins[:, None], steps)

    def select(self, series: Any) -> "Panel":
        """Keep some of the series, or repeat them. No step is copied."""
        own = {name: getattr(self, name)[series] for name in _OF_EACH_SERIES}
        changes = None if self.changes is None else self.changes[series]
        return replace(self, **own, labels=tuple(it[series] for it in self.labels), changes=changes)

    def rolling(self, counts: Counts, every: int) -> "Panel":
        """Repeat each series so many times, with the origin moving on by some steps each time."""
        return self.select(np.arange(len(self)).repeat(counts)).moved(every * _counting(counts))

    def moved(self, steps: Any) -> "Panel":
        """Move each origin on by some steps, or back."""
        origins = self.timetable.after(self.origins, steps)
        return replace(self, lengths=self.lengths + steps, origins=origins)

    def with_variables(self, variables: tuple[Variable, ...]) -> "Panel":
        """Keep the columns of these names, in their order."""
        names = [each.name for each in self.variables]
        columns = [names.index(each.name) for each in variables]
        is_same = columns == list(range(len(names)))
        return replace(
            self, variables=variables, values=self.values if is_same else self.values[:, columns]
        )

    def ends(self, back: int, ahead: int, season: int) -> "Panel":
        """Copy out all that a forecast reads: the latest steps, and the inputs that follow."""
        lengths = np.minimum(self.lengths, back)
        extents = lengths + np.minimum(self.extents - self.lengths, ahead)
        ends = self._with_room(lengths, extents)
        for series in self._in_parts(extents):
            owners, steps = ends._steps_of(series)
            ends.values[ends._rows(owners, steps)] = self.at(owners, steps)
        return replace(ends, changes=self.mean_changes(season))

    def followed_by(self, later: "Panel", most: int) -> "Panel":
        """Add what another panel has of these series, up to `most` steps beyond their origins."""
        places = {key: place for place, key in enumerate(self.keys)}
        later = later.select([at for at, key in enumerate(later.keys) if key in places])
        series = np.array([places[key] for key in later.keys], np.int64)
        leads = np.zeros(len(later), np.int64)
        if self.timetable.form != "rows":
            firsts = later.times(np.ones(1, np.int64))[:, 0]
            leads = self.timetable.steps_between(self.origins[series], firsts) - 1
        elif (
            (ours := self.timetable.span)
            and (theirs := later.timetable.span)
            and theirs[0] <= ours[1]
        ):
            raise BrisknetError(
                f"{later.source} begins before the series have ended. Their times keep to no step, "
                "so give only the rows that follow."
            )
        extents = self.extents.copy()
        reach = (leads + later.extents - later.lengths).clip(0, most)
        extents[series] = np.maximum(extents[series], self.lengths[series] + reach)
        whole = self._with_room(self.lengths, extents)
        owners, steps = whole._steps_of(np.arange(len(self)))
        whole.values[:] = self._at(owners, steps)
        own, steps = later._steps_of(np.arange(len(later)))
        kept = (steps + leads[own] > 0) & (steps + leads[own] <= most)
        own, steps = own[kept], steps[kept]
        rows, new = whole._rows(series[own], steps + leads[own]), later._at(own, steps)
        whole.values[rows] = np.where(np.isnan(new), whole.values[rows], new)
        return whole

    def rows_beyond(self) -> Counts:
        """List the rows of `values` that lie beyond their series' origins."""
        counts = self.extents - self.lengths
        return np.asarray((self.starts + self.lengths).repeat(counts) + _counting(counts))

    def history_of(self, series: int) -> Values:
        """View one series' steps up to its origin."""
        return self.values[self.starts[series] : self.starts[series] + self.lengths[series]]

    def ranges(self) -> tuple[Values, Values]:
        """Give each history's lowest and highest readings, as (series, variables)."""
        histories = list(map(self.history_of, range(len(self))))
        lows, highs = ([it.reduce(each) for each in histories] for it in (np.fmin, np.fmax))
        return np.array(lows), np.array(highs)

    def mean_changes(self, season: int) -> Values:
        """Give each target's mean change over a season, or else over a step, which scales MASE."""
        if self.changes is not None:
            return self.changes
        targets = (self.history_of(each)[:, 0] for each in range(len(self)))
        return np.array([_mean_change(it, season) or _mean_change(it, 1) for it in targets])

    def digest(self) -> str:
        """Name the panel by its content, for a checkpoint."""
        digest = hashlib.sha256(repr([(it.name, it.role) for it in self.variables]).encode())
        for each in (self.values, self.starts, self.lengths, self.origins):
            digest.update(np.ascontiguousarray(each).data)
        return digest.hexdigest()

    def _at(self, series: Counts, steps: Counts) -> Values:
        places = self.lengths[series] - 1 + steps
        is_there = (places >= 0) & (places < self.extents[series])
        values = self.values[np.where(is_there, self.starts[series] + places, 0)]
        values[~is_there] = np.nan
        return values

    def _rows(self, series: Counts, steps: Counts) -> Counts:
        return np.asarray(self.starts[series] + self.lengths[series] - 1 + steps)

    def _steps_of(self, series: Counts) -> tuple[Counts, Counts]:
        """List every step of some series: whose it is, and how far it is from the origin."""
        extents = self.extents[series]
        return (owners := series.repeat(extents)), _counting(extents) + 1 - self.lengths[owners]

    def _with_room(self, lengths: Counts, extents: Counts) -> "Panel":
        values = np.empty((extents.sum(), len(self.variables)))
        starts = extents.cumsum() - extents
        return replace(self, values=values, starts=starts, lengths=lengths, extents=extents)

    def _in_parts(self, extents: Counts) -> list[Counts]:
        return np.array_split(np.arange(len(self)), extents.sum() // STEPS_AT_ONCE + 1)


STEPS_AT_ONCE = 1 << 19
_OF_EACH_SERIES = ("keys", "starts", "lengths", "extents", "origins")


def _digest(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:24]


def _counting(counts: Counts) -> Counts:
    """Count from 0 up to each of some numbers in turn."""
    return np.asarray(np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts))


def _mean_change(series: Values, steps: int) -> float:
    changes = np.abs(series[steps:] - series[: max(len(series) - steps, 0)])
    changes = changes[~np.isnan(changes)]
    return float(changes.mean()) if len(changes) else 0.0
