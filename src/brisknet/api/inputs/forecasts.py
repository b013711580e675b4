"""A table's series, as examples to score on, and as the start of forecasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.examples import Examples
from brisknet.api.inputs.sources import DataFile
from brisknet.api.prediction_files import Predictions
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding
from brisknet.data.sequences.forecast_errors import ForecastErrors
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.series import Series
from brisknet.data.sequences.series_tables import series_for
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.events import remark


@dataclass(frozen=True, eq=False)
class Forecasts(Examples):
    """The forecasts that can be checked against a series.

    Their errors are over all the steps to the horizon, in the series' own units.
    """

    series: Series
    samples: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.samples)

    def scores(self, predictor: Predictor, hardware: Hardware) -> dict[str, Any]:
        forecasts = _forecasts(predictor, self.series, self.samples, hardware)
        return ForecastErrors(self.series, self.samples).figures(forecasts)

    def actual_and_predicted(
        self, predictor: Predictor, hardware: Hardware
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Give the readings and their forecasts, in the series' own units.

        There is a row for each forecast and step ahead that has its readings, and a column for
        each target.
        """
        shape = -1, self.series.encoding.forecast
        actual = self.series.targets(self.samples).reshape(shape)
        predicted = _forecasts(predictor, self.series, self.samples, hardware).reshape(shape)
        is_known = ~np.isnan(actual).any(axis=1)
        return actual[is_known], predicted[is_known]

    def dataset(self, decoding: Decoding) -> Dataset:
        return self.series.dataset(decoding).select(self.samples)

    def only(self, samples: NDArray[np.int64]) -> "Forecasts":
        return replace(self, samples=samples)

    def sample(self, count: int) -> "Forecasts":
        return self.only(self.samples[:: len(self) // count + 1])


def examples_for(file: DataFile, encoding: Lagged, names: Sequence[str]) -> Forecasts:
    own = [each.name for each in encoding.sources[: encoding.forecast]]
    if file.labels or not set(names) <= set(own):  # repeating the training's --target is no mistake
        raise BrisknetError("a forecast's answers are its series' next rows, and need no option")
    series = announced(series_for(_table_for(file, encoding), encoding, with_targets=True))
    return Forecasts(series, series.samples(with_targets=True))


def predictions(
    predictor: Predictor, encoding: Lagged, file: DataFile, hardware: Hardware
) -> Iterator[Predictions]:
    """Forecast from every step that has enough before it. A series' last is its future.

    The forecasts are in the series' own units, and need no more decoding.
    """
    series = announced(
        series_for(table := _table_for(file, encoding), encoding, with_targets=False)
    )
    samples = series.samples(with_targets=False)
    latest, timing = series.table_rows[samples + encoding.lags - 1], encoding.timing
    places = {name: _texts(table, name)[latest] for name in timing.group}
    for name in (each.name for each in timing.clock if table.has(each.name)):
        places[f"after_{name}"] = _texts(table, name)[latest]
    forecasts = _forecasts(predictor, series, samples, hardware)
    yield Predictions(forecasts, places | {"after_row": latest + 1})


def _forecasts(
    predictor: Predictor, series: Series, samples: NDArray[np.int64], hardware: Hardware
) -> NDArray[Any]:
    outputs = predictor.outputs_at(series.rows, samples, hardware)
    return series.forecasts(outputs, predictor.model.decoding, samples)


def _table_for(file: DataFile, encoding: Lagged) -> Table:
    spelt = [each.name for each in encoding.sources if each.needs_spelling]
    return ordinary(file.read([*encoding.timing.group, *spelt]))


def ordinary(table: Table) -> Table:
    if isinstance(table, SparseTable):
        raise BrisknetError(f"{table.source} is sparse, and a series is an ordinary column")
    return table


def _texts(table: Table, name: str) -> NDArray[np.object_]:
    words, codes = table[name].words
    return np.array(words, object)[codes]


def announced(series: Series) -> Series:
    for each in series.remarks:
        remark(f"{series.source}: {each}")
    return series
