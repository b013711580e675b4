"""The windows that a forecaster's members learn from, and the odds by which they are drawn."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.features import RawRows
from brisknet.data.forecasts.encoding import PanelEncoding, Windows
from brisknet.data.forecasts.panel import Counts, Panel
from brisknet.data.timing.steps import DAY
from brisknet.training.forecasts.synthetic import synthetic_series

WINDOWS_AN_EPOCH = 12_800
_MOST_REAL, _PLENTY = 0.7, 5000
"""The greatest share of windows that are the user's, and the readings that get half of that."""
_FEW_PASSES = 8
_MOST_SYNTHETIC_STEPS, _STEPS_AN_EPOCH, _FEWEST_SYNTHETIC = 1_000_000, 40_000, 500
_RECENT_WINDOWS = 20_000
"""Later origins count more, but never so much more that fewer than about these count at all."""


def real_share(panel: Panel, epochs: int, is_wary: bool) -> float:
    """Give the share of a member's windows that are the user's. The others are made up.

    A wary member sees each only a few times, and so cannot learn the noise of a few by heart.
    """
    readings = int(panel.lengths.sum())
    plenty = float(readings / _PLENTY) ** 0.45
    most = _FEW_PASSES * readings / (epochs * WINDOWS_AN_EPOCH) if is_wary else 1
    return float(min(_MOST_REAL * plenty / (1 + plenty), most))


def synthetic_for(
    encoding: PanelEncoding, panel: Panel, epochs: int, seed: int
) -> NDArray[np.float32]:
    """Make up series with a panel's seasons, each a little longer than a window."""
    steps, step = encoding.lags + 2 * encoding.horizon + 32, panel.timetable.step
    year = step.seasons[-1] if step.seasons and step.size == DAY else 0
    count = max(min(_MOST_SYNTHETIC_STEPS, _STEPS_AN_EPOCH * epochs) // steps, _FEWEST_SYNTHETIC)
    return synthetic_series(count, steps, encoding.seasons, year, seed)


class Sampler:
    """Draws windows of a panel's histories and of made-up series.

    Each series counts alike unless it is very short, and its later origins count more.
    """

    def __init__(
        self, encoding: PanelEncoding, panel: Panel, synthetic: NDArray[np.float32]
    ) -> None:
        rows, self._latest = Windows.of(encoding, panel, synthetic)
        lengths = np.append(panel.lengths, synthetic.shape[1] - np.isnan(synthetic).argmin(axis=1))
        self._lengths = lengths
        self._origins = np.maximum(
            lengths - np.minimum(min(3, panel.lengths.max() - 1), lengths - 1).clip(1), 1
        )
        odds = (lengths - 1).clip(1e-9, 5 * encoding.horizon + 32)
        real, made_up = (each.cumsum() / each.sum() for each in np.split(odds, [len(panel)]))
        self._bounds = np.append(real, 1 + made_up[:-1])
        """Real series lie from 0 to 1, and made-up ones from 1 to 2."""
        memory = np.maximum(panel.lengths / 4, 2 * encoding.horizon).clip(
            _RECENT_WINDOWS / len(panel)
        )
        self._memory = np.append(memory, np.full(len(synthetic), 1e6))
        # The network reads its targets from the row. The loss ignores those of the data set.
        unread = RawRows.of(rows.raw[:, : encoding.horizon], np.zeros((4, encoding.horizon)))
        self.data = Dataset(rows, cast(Any, unread), None, self.draw(1, 0, 0))

    def draw(self, share: float, seed: int, epoch: int) -> Counts:
        """Give the rows of an epoch, of which about a `share` are real."""
        kind, which, when, model = np.random.default_rng([seed, epoch]).random(
            (4, WINDOWS_AN_EPOCH)
        )
        series = self._bounds.searchsorted(which + (kind >= share))
        memory = self._memory[series]
        back = -memory * np.log1p(when * np.expm1(-self._origins[series] / memory))
        # Half of the made-up histories are about as long as a real one, which may be very short.
        like = self._lengths[self._bounds.searchsorted(model)] * (0.7 + when / 2)
        shortened = (self._lengths[series] - 1 - like).clip(0, self._origins[series] - 1)
        is_short = (kind >= (1 + share) / 2) & (shortened > 0)
        back = np.where(is_short, shortened, back)
        return np.asarray(self._latest[series] - 1 - back.astype(np.int64))
