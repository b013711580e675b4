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
from brisknet.config.settings import Columns, columns_in
from brisknet.data.column_source import Source
from brisknet.data.frames import column_names, has_columns, table_from
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.series import ForecastSpec, Series, learn_series, series_for
from brisknet.data.table import Table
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
        Dates in a column or in the index put a frame in order.
    lags : int, default=None
        How many steps the network sees. It is needed unless the model is fitted.
    horizon : int, default=1
        How many steps it forecasts.
    target : column or list of columns, default=None
        The columns to forecast; by default all those of numbers.
    inputs : column or list of columns, default=None
        Other columns whose past the network sees.
    group : str, default=None
        The column that tells several series apart.
    difference : bool, default=None
        Learn changes and not levels; by default, if the series drifts.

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
    group: str | None = None
    difference: bool | None = None


def laid_out(lags: Lags, encoding: Lagged | None, with_targets: bool) -> Series:
    """Lay a series out in windows, for a first fit or as a fitted model's encoding says."""
    given = _with_columns(lags.series)
    table = inputs.table(given, "X")
    own = list(table.columns)
    if encoding is None or encoding.clock:
        _add_index(table, lags.series, encoding.clock if encoding else None)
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


def outputs(lags: Lags, encoding: Lagged, predictor: Predictor, hardware: Hardware) -> NDArray[Any]:
    series = laid_out(lags, encoding, with_targets=False)
    own = predictor.outputs_at(series.rows, samples := series.samples(with_targets=False), hardware)
    return series.levelled(own, predictor.model.decoding, samples)


def _learnt(lags: Lags, table: Table) -> Series:
    if lags.lags is None:
        raise BrisknetError("say how many steps the network sees, as in Lags(series, 24)")
    spec = ForecastSpec(lags.lags, 1 if lags.horizon is None else lags.horizon, lags.difference)
    own, more = (
        [table.name_of(each) for each in columns_in(names)] for names in (lags.target, lags.inputs)
    )
    return learn_series(table, spec, own, more, lags.group)


def _add_index(table: Table, given: Any, clock: Source | None) -> None:
    """Add the dates of pandas' index to the table, where they would otherwise be overlooked."""
    index = getattr(given, "index", None)
    if is_pandas_index(index) and hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    if not is_pandas_index(index) or index.dtype.kind != "M":
        return
    name = clock.name if clock else str(index.name or "index")
    if not table.has(name) and (clock is None or clock.holds != "numeric"):
        table.columns |= table_from(index.to_frame(index=False, name=name), table.source).columns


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
