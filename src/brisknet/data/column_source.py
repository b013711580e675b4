"""What a model remembers of a training column, so that later ones are read the same way."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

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

    def numbers(self, column: Column) -> NDArray[np.float64]:
        """Convert the column as in training, with its missing marks and its order of dates."""
        if not set(self.missing) <= set(column.dialect.missing):
            dialect = replace(column.dialect, missing=column.dialect.missing + self.missing)
            column = Table(column.source, {column.name: column.cells}, dialect=dialect)[column.name]
        if self.holds == "date":
            return dates.seconds(column, self.date_order)
        return column.numbers(allow_infinite=True)
