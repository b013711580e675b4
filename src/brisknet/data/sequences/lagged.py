"""The encoding of a forecast: which series it takes, how far back, and how they are scaled."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from brisknet.data.column_source import Source
from brisknet.data.features import Features
from brisknet.data.table import Table
from brisknet.errors import BrisknetError


@dataclass(frozen=True, eq=False)
class Lagged:
    """The encoding for forecasts: an input row is the latest steps of some series, oldest first.

    Each value is (value - mean) / scale. The outputs are the next steps of the first few series:
    all those of one step, and then those of the next.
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
    clock: Source | None = None
    """The column that puts a table's rows in order. If it holds text, that is of periods."""
    group: str | None = None

    @property
    def width(self) -> int:
        return (self.lags - self.differenced) * self.columns

    @property
    def columns(self) -> int:
        return len(self.sources)

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(each.name for each in self.sources) if self.named else None

    def encode(self, table: Table) -> Features:
        raise BrisknetError(f"the model forecasts a series, and not each row of {table.source}")
