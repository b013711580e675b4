"""Which rows of a data set belong to which sequence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.scratch import in_pieces, joined


@dataclass(frozen=True, eq=False)
class Spans:
    """The run of windows that each sequence has among a data set's rows.

    The rows between one sequence's windows and the next's would cross an end, and are no samples.
    """

    starts: NDArray[np.int64]
    """The row of each sequence's first window."""
    counts: NDArray[np.int64]
    overlap: int
    """So many windows are left out before the latest part, as they would give its targets away."""
    groups: NDArray[np.intp] | None = None
    """A number for each sequence. Those that share one are held out together."""
    labels: NDArray[Any] | None = None
    """Each sequence's class number, if it has a single one."""
    in_time: bool = False
    """The latest part of every sequence is held out, and not some whole sequences."""

    def __len__(self) -> int:
        return len(self.starts)

    def owners(self, rows: NDArray[np.int64]) -> NDArray[np.intp]:
        """Find the sequence that each row belongs to."""
        return self.starts.searchsorted(rows, side="right") - 1

    def samples(self) -> NDArray[np.int64]:
        return joined(map(self._samples_among, in_pieces(int(self.starts[-1] + self.counts[-1]))))

    def bounds(self, samples: NDArray[np.int64]) -> NDArray[np.intp]:
        """Find where each sequence begins among sorted samples, and where the last ends."""
        return np.append(samples.searchsorted(self.starts), len(samples))

    def _samples_among(self, piece: slice) -> NDArray[np.int64]:
        rows = np.arange(piece.start, piece.stop)
        owners = self.owners(rows)
        return rows[rows - self.starts[owners] < self.counts[owners]]
