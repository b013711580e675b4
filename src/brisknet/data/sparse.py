"""Inputs that are mostly zeros, kept as compressed rows."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from brisknet.data.table import Table


class SparseTable(Table):
    """The inputs are one SciPy matrix without names, and the columns are only the answers."""

    def __init__(
        self,
        source: str,
        matrix: Any,
        answers: Mapping[str, NDArray[Any]] | None = None,
        open_ended: bool = False,
    ) -> None:
        super().__init__(source, answers or {}, tuple(answers or ()))
        self.matrix = matrix
        self.open_ended = open_ended
        """The source does not state its width: it ends at the last column that has a value."""

    def __len__(self) -> int:
        return int(self.matrix.shape[0])
