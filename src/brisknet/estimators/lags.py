"""A series to forecast, as the X of a regressor."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_index
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.choices import Columns
from brisknet.config.settings import columns_in
from brisknet.data.frames import column_names, has_columns, table_from
from brisknet.data.sequences.forecast_errors import ForecastErrors
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.series import Series
from brisknet.data.sequences.series_tables import ForecastSpec, learn_series, series_for
from brisknet.data.table import Table
from brisknet.data.timing import clocks
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.events import remark


@dataclass(frozen=True, eq=False, repr=False)
class Lags:
    """A series, given as X, whose next steps a regressor learns from its latest. It takes no y.

    `predict` then takes a bare series too. It gives a row for each step that has `lags` values up
    to it, so the last row is the forecast of the future. Early stopping holds out the latest part.

    Parameters
    ----------
    series : array of (steps,) or (steps, columns), or data frame
        A frame is put in order by its time, which may be in its columns or in its index.
    lags : int, default=None
        How many steps the network sees. It is needed unless the model is fitted.
    horizon : int, default=1
        How many steps it forecasts.
    target : column or list of columns, default=None
        The columns to forecast; by default all those of numbers.
    inputs : column or list of columns, default=None
        Other columns whose past the network sees.
    group : column or list of columns, default=None
        The columns that tell several series apart.
    difference : bool, default=None
        Learn changes and not levels; by default, if the series drifts.
    time : column or list of columns, default=None
        The columns that tell the time; by default they are found.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import Lags, MLPRegressor
    >>> wave = np.sin(np.arange(300) / 5)
    >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit(Lags(wave, 12))
    >>> bool(abs(model.predict(wave)[-1] - np.sin(300 / 5)) < 0.05)
    True
    """

    series: Any
    lags: int | None = None
    horizon: int | None = None
    _: KW_ONLY
    target: Columns = None
    inputs: Columns = None
    group: Columns = None
    difference: bool | None = None
    time: Columns = None


def laid_out(lags: Lags, encoding: Lagged | None, with_targets: bool) -> Series:
    """Lay a series out in windows, for a first fit or as a fitted model's encoding says."""
    given = _with_columns(lags.series)
    table = inputs.table(given, "X")
    own = list(table.columns)
    _add_index(table, lags, encoding)
    if encoding:
        _require_same(lags, encoding)
        series = series_for(table, encoding, with_targets)
    else:
        series = _learnt(lags, table)
        takes_all = own == [each.name for each in series.encoding.sources]
        named = bool(column_names(given)) or not takes_all
        series = replace(series, encoding=replace(series.encoding, named=named))
    for each in series.remarks:
        remark(f"X: {each}")
    return series


def forecasts(
    lags: Lags, encoding: Lagged, predictor: Predictor, hardware: Hardware
) -> NDArray[Any]:
    """Forecast from every step that has enough before it, in the series' own units."""
    series = laid_out(lags, encoding, with_targets=False)
    ahead = _forecasts(series, series.samples(with_targets=False), predictor, hardware)
    return ahead[:, 0] if ahead.shape[1] == 1 else ahead


def outcomes(
    lags: Lags, encoding: Lagged, predictor: Predictor, hardware: Hardware
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give the targets and their forecasts, scaled so that each series counts alike in R²."""
    series = laid_out(lags, encoding, with_targets=True)
    errors = ForecastErrors(series, samples := series.samples(with_targets=True))
    return errors.standardised(_forecasts(series, samples, predictor, hardware))


def _forecasts(
    series: Series, samples: NDArray[np.int64], predictor: Predictor, hardware: Hardware
) -> NDArray[Any]:
    outputs = predictor.outputs_at(series.rows, samples, hardware)
    return series.forecasts(outputs, predictor.model.decoding, samples)


def _learnt(lags: Lags, table: Table) -> Series:
    if lags.lags is None:
        raise BrisknetError("say how many steps the network sees, as in Lags(series, 24)")
    own, more, group, time = (
        [table.name_of(each) for each in columns_in(names)]
        for names in (lags.target, lags.inputs, lags.group, lags.time)
    )
    horizon = 1 if lags.horizon is None else lags.horizon
    return learn_series(
        table, ForecastSpec(lags.lags, horizon, lags.difference, time), own, more, group
    )


def _add_index(table: Table, lags: Lags, encoding: Lagged | None) -> None:
    """Add the levels of pandas' index that tell the time or the series to the table."""
    index: Any = getattr(lags.series, "index", None)
    named = [*columns_in(lags.group), *columns_in(lags.time)]
    learnt = [each.name for each in encoding.timing.clock] if encoding else []
    named += [*learnt, *encoding.timing.group] if encoding else []
    for place in range(index.nlevels if is_pandas_index(index) else 0):
        level = index.get_level_values(place)
        level = level.to_timestamp() if hasattr(level, "to_timestamp") else level
        name, is_numeric = str(level.name or "index"), level.dtype.kind in "biuf"
        if level.dtype.kind == "M" and len(learnt) == 1 and not table.has(learnt[0]):
            name = learnt[0]
        added = table_from(level.to_frame(index=False, name=name), table.source)
        is_wanted = name in named or clocks.is_named_for_time(added[name]) or not is_numeric
        if is_wanted and not table.has(name):
            table.columns |= added.columns


def _with_columns(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        raise BrisknetError(f"a series is an array or a data frame, so read {given} into one first")
    column = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(column, nw.Series) and isinstance(column.name, str) and column.name:
        return column.to_frame().to_native()
    if has_columns(given) or np.ndim(given) != 1:
        return given
    return np.asanyarray(given)[:, None]


def _require_same(lags: Lags, encoding: Lagged) -> None:
    learnt = {
        "lags": encoding.lags,
        "horizon": encoding.horizon,
        "difference": encoding.differenced,
    }
    for name, value in learnt.items():
        if (given := getattr(lags, name)) not in (None, value):
            raise BrisknetError(f"the model was trained with {name}={value}, not {given}")
