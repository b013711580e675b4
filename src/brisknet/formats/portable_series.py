"""A forecast's arithmetic around its network, as formulas that the ONNX and C exports translate.

It is that of `Lagged`, for one series' window at a time, and all in float64: only what has been
centred and scaled is rounded to the network's float32.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from brisknet import math as bm
from brisknet.data.decoding import Regression
from brisknet.data.sequences.lagged import Lagged, Traits
from brisknet.expressions import Tensor
from brisknet.formats.portable import Store, predictions, unless_marked


class Measures(NamedTuple):
    """What is found of a whole window: its `Rescaling`, and the least that a forecast may be."""

    origin: Tensor = 0.0
    unit: Tensor = 1.0
    level: Tensor = 0.0
    floor: Tensor = -math.inf


@dataclass(frozen=True)
class SeriesFormulas:
    """The formulas of one column of a forecast. A `window` stands for each of its steps in turn."""

    lagged: Lagged
    column: int

    @property
    def traits(self) -> Traits | None:
        return self.lagged.traits[self.column] if self.lagged.traits else None

    def reading(self, value: Tensor) -> Tensor:
        """Trace a step's value, with NaN for a number that marks no reading."""
        return unless_marked(value, self.traits.marks if self.traits else ())

    def measures(self, window: Tensor, latest: Tensor) -> Measures:
        if not (traits := self.traits):
            return Measures()
        offsets = window - latest
        middle = bm.sum(offsets) / self.lagged.lags
        level, spread = latest + middle, bm.sum(abs(offsets - middle)) / self.lagged.lags
        spread = abs(level) if self.lagged.lags == 1 else spread
        own = [level, spread / traits.spread, traits.level]
        if traits.usual:
            lowest, highest, least, most = traits.usual
            tests = [spread < least, spread > most]
            tests += [] if self.lagged.differenced else [level < lowest, level > highest]
            is_odd = sum(bm.where(each, 1, 0) for each in tests) > 0
            own = [bm.where(is_odd, odd, usual) for odd, usual in zip(own, Measures())]
        if traits.floored:
            negatives = bm.sum(bm.where(window < 0, 1, 0))
            own.append(bm.where(negatives > 0, -math.inf, 0))
        return Measures(*own)

    def input(self, value: Tensor, earlier: Tensor, measures: Measures) -> Tensor:
        """Trace the network's input for a step. Only a model of changes reads the `earlier` one."""
        value = self._inward(value, measures)
        if self.lagged.differenced:
            value = value - self._inward(earlier, measures)
        mean, scale = (float(each[self.column]) for each in (self.lagged.mean, self.lagged.scale))
        return (value - mean) / scale

    def forecast(
        self, outputs: Tensor, latest: Tensor, measures: Measures, whole: Regression, store: Store
    ) -> Tensor:
        """Trace this series' forecasts from its own outputs, one for each step ahead."""

        def own(values: object) -> tuple[float, ...]:
            every = np.broadcast_to(np.asarray(values), whole.width)
            return tuple(every[self.column :: self.lagged.forecast].tolist())

        floors = tuple(map(bool, own(whole.non_negative or False)))
        decoding = replace(whole, mean=own(whole.mean), scale=own(whole.scale), non_negative=floors)
        ahead = predictions(replace(decoding, width=self.lagged.horizon), outputs, store)
        if self.lagged.differenced:
            ahead = ahead + self._inward(latest, measures)
        ahead = (ahead - measures.level) * measures.unit + measures.origin
        return bm.where(ahead < measures.floor, measures.floor, ahead)

    def _inward(self, value: Tensor, measures: Measures) -> Tensor:
        if not self.traits:
            return value
        unit = bm.where(measures.unit == 0, math.inf, measures.unit)
        return (self.reading(value) - measures.origin) / unit + measures.level


def series_of(lagged: Lagged) -> list[SeriesFormulas]:
    return [SeriesFormulas(lagged, column) for column in range(lagged.columns)]
