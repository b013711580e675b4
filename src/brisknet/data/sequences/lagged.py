"""The encoding of a forecast: which series it takes, how far back, and how they are scaled."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.column_source import Source
from brisknet.data.features import Features
from brisknet.data.table import Table
from brisknet.data.timing.timeline import Timing
from brisknet.errors import BrisknetError

Values: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Traits:
    """What training found in one column of the series. A window is that column's latest steps."""

    level: float = 0.0
    spread: float = 1.0
    """A window that is not usual is moved to this level, and stretched to this spread."""
    usual: tuple[float, float, float, float] | None = None
    """The lowest and highest level, and the least and most spread, of a window that is taken as
    it is. None, for series of unlike sizes, means that no window is."""
    floored: bool = False
    """Whether a window with no negative value has no negative forecast."""
    marks: tuple[float, ...] = ()
    """The numbers that stood for no reading, such as -999."""
    fill: tuple[float, ...] = ()
    """The weights that estimate a missing value from those before it, oldest first."""


class Rescaling(NamedTuple):
    """Where some windows lie, and where the network sees them. Each part is (windows, columns)."""

    origin: Values
    unit: Values
    level: Values

    def inward(self, steps: Values) -> Values:
        """Rescale steps of (windows, steps, columns), which may be of the first columns only."""
        origin, unit, level = (each[:, None, : steps.shape[2]] for each in self)
        return np.asarray((steps - origin) / np.where(unit > 0, unit, np.inf) + level)

    def outward(self, steps: Values) -> Values:
        origin, unit, level = (each[:, None, : steps.shape[2]] for each in self)
        return np.asarray((steps - level) * unit + origin)


@dataclass(frozen=True, eq=False)
class Lagged:
    """The encoding for forecasts: an input row is the latest steps of some series, oldest first.

    A forecast is plain arithmetic on that window. Each column x has its own `traits`; a model
    with none skips 1 and 4.

    1. The window's level m is the mean of x, and its spread s is the mean of |x - m|, or |m| if
       there is one lag. If they lie within `usual`, x stays as it is; a differenced model asks that
       of s alone. Otherwise, with u = s / spread, x becomes (x - m) / u + level, or just level
       where u is 0.
    2. The network takes (x - mean) / scale, or if `differenced` that of x's changes.
    3. Its outputs are decoded to y, and if `differenced` the latest x is added. They are the next
       steps of the first few series: all those of one step, and then those of the next.
    4. If x was rescaled in 1, y becomes (y - level) * u + m. If the column is `floored` and the
       window as given has no negative value, a negative y becomes 0.
    """

    lags: int
    horizon: int
    sources: tuple[Source, ...]
    forecast: int
    """How many of the sources, from the first, are forecast."""
    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    differenced: bool = False
    """Whether the inputs are the changes between steps, which are one fewer, and the outputs
    are changes from the latest step."""
    named: bool = True
    timing: Timing = field(default_factory=Timing)
    traits: tuple[Traits, ...] = ()
    """One for each source, or none."""

    @property
    def width(self) -> int:
        return (self.lags - self.differenced) * self.columns

    @property
    def columns(self) -> int:
        return len(self.sources)

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(each.name for each in self.sources) if self.named else None

    @property
    def always_rescales(self) -> bool:
        """Whether some column's windows are all rescaled, since its series are of unlike sizes."""
        return any(each.usual is None for each in self.traits)

    def rescaling(self, levels: Values, spreads: Values) -> Rescaling:
        """Decide how windows with these levels and spreads are rescaled, as in step 1."""
        origin, unit, level = np.zeros_like(levels), np.ones_like(levels), np.zeros_like(levels)
        for column, traits in enumerate(self.traits):
            m, s = levels[:, column], spreads[:, column]
            odd = np.ones(len(m), bool)
            if traits.usual:
                lowest, highest, least, most = traits.usual
                odd = (s < least) | (s > most)
                odd |= ((m < lowest) | (m > highest)) & (not self.differenced)
            origin[odd, column], unit[odd, column] = m[odd], s[odd] / traits.spread
            level[odd, column] = traits.level
        return Rescaling(origin, unit, level)

    def encode(self, table: Table) -> Features:
        raise BrisknetError(f"the model forecasts a series, and not each row of {table.source}")


def levels_and_spreads(windows: Values) -> tuple[Values, Values]:
    """Measure windows of (windows, steps, columns). A constant one's spread is exactly 0.

    A single step has only its own size to show its series' scale by.
    """
    if windows.shape[1] == 1:
        return windows[:, 0], np.abs(windows[:, 0])
    offsets = windows - windows[:, -1:]
    middle = offsets.mean(axis=1)
    return windows[:, -1] + middle, np.abs(offsets - middle[:, None]).mean(axis=1)
