"""The forecaster, which takes a long table of series and gives each one's future."""

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from brisknet.allowed import listed
from brisknet.api.forecasts import backtesting, forecasting, training
from brisknet.api.forecasts.tables import SeriesTable
from brisknet.backends.hardware import Hardware
from brisknet.config.declaring import documented
from brisknet.config.requests import BacktestRequest
from brisknet.config.settings import ForecastSettings, alone
from brisknet.config.shared import PERCENT
from brisknet.data.cells import PLAIN
from brisknet.data.timing.steps import HOUR
from brisknet.data.timing.timetable import Timetable
from brisknet.errors import BrisknetError
from brisknet.estimators.fitted import SavedEstimator
from brisknet.estimators.listening import Caller
from brisknet.events import listening
from brisknet.experiments.figures import require_plotting
from brisknet.training.job import Trained


@documented
class Forecaster(SavedEstimator, ForecastSettings):
    """Forecasts the next steps of one or thousands of series, with intervals.

    It takes a long table, with a row for each series and time: a data frame or a file. One ensemble
    of small networks learns from all the series.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from brisknet import Forecaster
    >>> months = pd.date_range("2020-01-01", periods=60, freq="MS")
    >>> table = pd.DataFrame({"month": months, "sales": 100 + 20 * (months.month == 12)})
    >>> ahead = Forecaster(12, random_state=0).fit(table).predict()
    >>> list(ahead.columns)
    ['month', 'forecast', 'lo_80', 'hi_80', 'lo_95', 'hi_95']
    >>> str(ahead["month"][np.argmax(ahead["forecast"])].date())
    '2025-12-01'
    """

    _library: str | None = None
    """That of the frame that it was fitted to, such as polars."""

    def fit(self, frame: Any, y: None = None) -> Self:
        """Train on a table of series. `report_` then has the scores on held-out steps.

        Parameters
        ----------
        frame : data frame or path
            The series, with any inputs. A lone series may be just its values.
        y : None
            It is not used: the target is a column of the table.
        """
        if y is not None:
            raise BrisknetError("the target is a column of the table: name it with target=")
        with listening(Caller(self.verbose or None)) as remarks:
            report, content = training.train(self._settings(), SeriesTable.of(frame))
        self._trainer = Trained(content.model, content.state, content.history)
        self.report_, self._library = report | {"remarks": remarks}, _library_of(frame)
        return self

    def predict(
        self,
        frame: Any = None,
        future: Any = None,
        *,
        levels: float | Sequence[float] | None = None,
    ) -> Any:
        """Give a row for each series and future step: group, time, forecast, lo_80, hi_80, ...

        Parameters
        ----------
        frame : data frame or path, default=None
            The series to forecast from, which may be newer or others. By default, those of `fit`.
        future : data frame or path, default=None
            The `known` columns for the next steps, with the group and the time.
        levels : float or sequence of float, default=None
            Other percentages for the intervals.

        Returns
        -------
        data frame
            Of the same library as the table, or else of pandas or Polars. With neither, a dict.
        """
        result = self._forecast(frame, future, levels)
        columns = result.columns(as_text=False)
        return _framed(columns, _library_of(frame) or self._library, result.panel.timetable)

    def plot(
        self,
        path: str | os.PathLike[str],
        frame: Any = None,
        future: Any = None,
        *,
        series: Any = (),
    ) -> None:
        """Draw the history, forecast and intervals of the named `series`, or of the largest six."""
        require_plotting(Path(path))
        self._forecast(frame, future, None).draw(Path(path), list(map(str, listed(series))))

    def backtest(self, frame: Any, origins: int = 3, every: int | None = None) -> Any:
        """Score these settings over rolling origins, with a row for each series.

        A new model is trained on what came before each series' first origin. This one stays as it
        is, and need not be fitted.

        Parameters
        ----------
        frame : data frame or path
            The series.
        origins : int, default=3
            The forecasts to make of each. The last is of its latest steps.
        every : int, default=None
            The steps from one origin to the next; by default the horizon.

        Returns
        -------
        data frame
            The group, the scored `steps`, `mase` and `smape`, seasonal naive's `naive_mase` and
            `naive_smape`, and each interval's `coverage_80` and so on, in percent.
        """
        asked = BacktestRequest.of({"origins": origins, "every": every}, model=None, data=frame)
        with listening(Caller(self.verbose or None)):
            given = self._settings(), SeriesTable.of(frame), asked.origins, asked.every
            scores = backtesting.scores_of(*given)
        return _framed(backtesting.columns_of(scores), _library_of(frame), Timetable())

    def _settings(self) -> ForecastSettings:
        settings = alone(self)
        assert isinstance(settings, ForecastSettings)
        return settings

    def _forecast(self, frame: Any, future: Any, levels: Any) -> forecasting.Forecast:
        levels = listed(self.levels if levels is None else levels)
        for each in levels:
            PERCENT.check("levels", each)
        with listening(Caller(self.verbose or None)):
            given = frame, future, Hardware.of(self), list(map(float, levels)), PLAIN
            return forecasting.forecast_of(self._fitted.model, *given)


def _library_of(source: Any) -> str | None:
    given = nw.from_native(source, allow_series=True, pass_through=True)
    if not isinstance(given, nw.DataFrame | nw.LazyFrame | nw.Series):
        return None
    return (
        name if (name := given.implementation.name.lower()) in ("polars", "pyarrow") else "pandas"
    )


def _framed(columns: dict[str, NDArray[Any]], library: str | None, timetable: Timetable) -> Any:
    """Make a data frame, with the time in the zone that the user's had."""
    zone, time = timetable.zone, nw.col(timetable.name)
    if not zone and timetable.offset is not None:
        hours, rest = divmod(-round(timetable.offset), HOUR)
        zone = "UTC" if rest or not hours else f"Etc/GMT{hours:+}"
    if zone and timetable.is_local:
        columns = columns | {timetable.name: _in_utc(columns[timetable.name], zone)}
    cells = {name: it.tolist() if it.dtype == object else it for name, it in columns.items()}
    for name in filter(None, (library, "pandas", "polars")):
        with suppress(ImportError):
            frame = nw.from_dict(cells, backend=import_module(name))
            if zone:
                frame = frame.with_columns(
                    time.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
                )
            elif timetable.is_local and name != "pandas":
                frame = frame.with_columns(time.cast(nw.Date))
            return frame.to_native()
    return columns


def _in_utc(times: NDArray[Any], zone: str) -> NDArray[Any]:
    """Convert local times. One that the clocks skip or repeat is taken as before their change."""
    distinct, places = np.unique(times, return_inverse=True)
    offsets = np.array([ZoneInfo(zone).utcoffset(each) for each in distinct.tolist()], "m8[us]")
    return np.asarray(times - offsets[places])
