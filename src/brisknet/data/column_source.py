"""What a model remembers of a training column, so that later ones are read the same way."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.config.requests import DateOrder
from brisknet.data import dates
from brisknet.data.table import Column, Table

Kind: TypeAlias = Literal["numeric", "date", "categorical", "text", "ignored"]


@dataclass(frozen=True)
class Source:
    """A column of the table that a model was trained on, as it was understood."""

    name: str
    holds: Kind = "numeric"
    note: str = ""
    """For people: why it is ignored, or what was unusual in it."""
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()
    """The marks for a missing value that the user added, such as -999."""
    low: float | None = None
    high: float | None = None
    """The least and the greatest finite number in training, if known. A date is its seconds."""
    had_gaps: bool = True
    """False if every training row had a value."""

    @classmethod
    def of(cls, column: Column, holds: Kind = "numeric", note: str = "") -> Self:
        """Learn how a training column is written, what range it has, and whether it has gaps."""
        if holds not in ("numeric", "date"):
            return cls(column.name, holds, note, had_gaps=bool(column.gaps().any()))
        order = dates.order_in(column) if holds == "date" else None
        source = cls(column.name, holds, note, order, column.dialect.missing)
        numbers = source.numbers(column)
        finite = numbers[np.isfinite(numbers)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (None, None)
        return replace(source, low=low, high=high, had_gaps=bool(np.isnan(numbers).any()))

    def numbers(self, column: Column) -> NDArray[np.float64]:
        """Convert the column as in training, with its missing marks and its order of dates."""
        if not set(self.missing) <= set(column.dialect.missing):
            dialect = replace(column.dialect, missing=column.dialect.missing + self.missing)
            column = Table(column.source, {column.name: column.cells}, dialect=dialect)[column.name]
        if self.holds == "date":
            return dates.seconds(column, self.date_order)
        return column.numbers(allow_infinite=True)
