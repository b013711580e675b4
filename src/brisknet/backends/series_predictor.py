"""Running a forecaster from the origins of a panel."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import STEPS_AT_ONCE, Panel
from brisknet.data.scratch import in_pieces
from brisknet.data.sequences.lagged import Values
from brisknet.model.bands import bands
from brisknet.model.model import Model

Bands: TypeAlias = dict[str, Values]
"""The forecast and the ends of its intervals, by their columns' names, as (series, steps)."""


def forecast(
    model: Model, panel: Panel, hardware: Hardware, levels: Iterable[float] | None = None
) -> Bands:
    """Forecast each series, with the intervals of some percentages or else of the model's own.

    The members have one graph, so they take turns on one back end, which is planned once.
    """
    encoding, backend, parts = model.encoding, hardware.backend(model.members[0].topology), []
    assert isinstance(encoding, PanelEncoding) and model.calibration
    factors = model.calibration.for_levels(levels)
    for piece in in_pieces(len(panel), 4 * STEPS_AT_ONCE // encoding.width + 1):
        rows, readings = encoding.latest(panel.select(piece))
        own = np.empty((len(rows), model.decoding.width), np.float32)
        mean = np.zeros(own.shape)
        for member, share in model.weighted():
            backend.load(member.parameters)
            backend.predict(rows, own)
            mean += share * own.astype(np.float64)
        parts.append(bands(np.split(mean, 3, axis=1), readings, factors))
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
