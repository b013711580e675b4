"""Long tables of series, in and out: files and data frames as panels, and results as columns."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import available_timezones

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from numpy.typing import NDArray

from brisknet.api.inputs.forecasts import ordinary
from brisknet.api.inputs.sources import DataFile, FrameSource
from brisknet.config.requests import DataSource
from brisknet.data.cells import PLAIN, Dialect
from brisknet.data.forecasts import reading
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Panel, Role
from brisknet.data.forecasts.reading import USUAL_GROUP, USUAL_TARGET, USUAL_TIME, NamedColumns
from brisknet.data.frames import collected, has_columns
from brisknet.data.large_tables import PiecedTable, in_whole_groups
from brisknet.data.table import Table
from brisknet.errors import BrisknetError

_ROWS_IN_A_PART = 1 << 20


@dataclass(frozen=True)
class SeriesTable:
    """The table that a request names. A large one is read in parts of whole series."""

    file: DataFile
    zones: Mapping[str, tuple[str, bool]]
    """Each of a frame's columns that has dates or a time zone, with that and `is_local`."""

    @classmethod
    def of(cls, source: DataSource, dialect: Dialect = PLAIN, name: str = "data") -> "SeriesTable":
        """Take a path, a data frame, or the values of a lone series."""
        source, zones = _with_local_dates(_as_a_frame(source))
        if not (isinstance(source, str | os.PathLike) or has_columns(source)):
            raise BrisknetError(
                f"{name} must be a data frame, a path or one series' values, not {source!r:.40}"
            )
        file = DataFile.of(source, dialect, None, "training")
        if isinstance(file, FrameSource):
            file = replace(file, path=file.path.with_name(name))
        elif file.holds_images or file.holds_sequences():
            file.require()
            raise BrisknetError(f"a forecaster takes a table, and {file.path} is none")
        return cls(file, zones)

    def learnt(self, named: NamedColumns, horizon: int | None) -> Panel:
        texts = [*(named.group or [USUAL_GROUP]), *named.categorical]
        texts += [each for name in texts for each in name.split(",")]
        parts = self._parts(texts, named)
        return self._zoned(reading.learn_panel(parts, named, horizon))

    def histories(self, encoding: PanelEncoding) -> Panel:
        """Read series to forecast from, as in training."""
        parts = self._parts_for(encoding)
        return self._zoned(
            reading.panel_for(parts, encoding.timing, encoding.variables, encoding.horizon)
        )

    def later_steps(self, encoding: PanelEncoding, like: Panel, *needed: Role) -> Panel:
        return self._zoned(reading.later_steps(self._parts_for(encoding), like, needed))

    def _parts_for(self, encoding: PanelEncoding) -> Iterable[Table]:
        group = encoding.timing.group
        spelt = [each.name for each in encoding.variables if each.source.needs_spelling]
        return self._parts([*group, *spelt], NamedColumns(group=group))

    def _parts(self, texts: Sequence[str], named: NamedColumns) -> Iterator[Table]:
        if (table := self._pieced_frame() or self.file.if_large(texts)) is None:
            whole = ordinary(self.file.read(texts))
            if len(whole) <= _ROWS_IN_A_PART:
                return iter([whole])
            table = PiecedTable(whole.source, len(whole), whole.part)
        return in_whole_groups(
            table, named.found_in(table.piece(slice(0, 1))).group, _ROWS_IN_A_PART
        )

    def _pieced_frame(self) -> PiecedTable | None:
        """Convert a long frame a piece at a time, since its text would take many times its room."""
        if not isinstance(file := self.file, FrameSource):
            return None
        frame = nw.from_native(file.frame, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame) or len(frame) <= _ROWS_IN_A_PART:
            return None
        return PiecedTable(
            str(file.path), len(frame), lambda rows: file.table_of(frame[rows].to_native())
        )

    def _zoned(self, panel: Panel) -> Panel:
        zone, is_local = self.zones.get(panel.timetable.name, ("", False))
        return replace(panel, timetable=replace(panel.timetable, zone=zone, is_local=is_local))


def forecast_columns(
    panel: Panel, bands: Mapping[str, NDArray[Any]], as_text: bool
) -> dict[str, NDArray[Any]]:
    """Give a row for each series and step: its group, its time, and then the bands."""
    horizon = next(iter(bands.values())).shape[1]
    times, timetable = panel.times(np.arange(1, horizon + 1)).ravel(), panel.timetable
    columns = {name: each.repeat(horizon) for name, each in group_columns(panel).items()}
    name = timetable.name + "_" * (timetable.name in columns)
    columns[name] = timetable.texts(times) if as_text else timetable.cells(times)
    bands = _rounded(bands) if as_text else bands
    return beside(columns, {name: each.ravel() for name, each in bands.items()})


def _rounded(bands: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Keep seven digits of what varies in each series, which is all that float32 has found."""
    whole = np.hstack(list(bands.values()))
    sizes = np.maximum(np.ptp(whole, axis=1), 1e-8 * np.abs(whole).max(axis=1))[:, None]
    factors = 10.0 ** np.ceil(6 - np.log10(sizes.clip(1e-15))).clip(0)
    return {
        name: np.where(sizes > 1e-15, (each * factors).round() / factors, each)
        for name, each in bands.items()
    }


def group_columns(panel: Panel) -> dict[str, NDArray[Any]]:
    return dict(zip(panel.timing.group, panel.labels))


def beside(
    theirs: dict[str, NDArray[Any]], ours: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """Add results to the user's columns. One that has such a name is called predicted_NAME."""
    taken = set(map(str.casefold, theirs))
    return theirs | {"predicted_" * (name in taken) + name: each for name, each in ours.items()}


def _as_a_frame(source: Any) -> Any:
    """Give a lone series a column, and make columns of what pandas keeps in an index."""
    if is_pandas_series(source):
        source = source.to_frame(USUAL_TARGET if source.name is None else source.name)
    if is_pandas_dataframe(source):
        return _with_index_as_columns(source)
    if isinstance(column := nw.from_native(source, series_only=True, pass_through=True), nw.Series):
        return column.alias(column.name or USUAL_TARGET).to_frame().to_native()
    if (
        isinstance(source, list | tuple | np.ndarray)
        and not has_columns(source)
        and np.ndim(source) == 1
    ):
        return [{USUAL_TARGET: each} for each in np.asarray(source).tolist()]
    return collected(source)


def _with_index_as_columns(frame: Any) -> Any:
    index = frame.index
    for place, name in enumerate(index.names):
        level = index.get_level_values(place)
        is_time = level.dtype.kind == "M" or hasattr(level, "to_timestamp")
        if (name := name or (USUAL_TIME if is_time else None)) and name not in frame.columns:
            frame = frame.assign(**{str(name): level})
    periods = {name: it for name, it in frame.items() if str(it.dtype).startswith("period")}
    return (
        frame.assign(**{str(name): it.dt.to_timestamp() for name, it in periods.items()})
        if periods
        else frame
    )


def _with_local_dates(source: Any) -> tuple[Any, dict[str, tuple[str, bool]]]:
    """Take the zone off dates that all have one time of day in it, which in UTC they would not."""
    frame, zones = nw.from_native(source, eager_only=True, pass_through=True), {}
    for name, kind in frame.schema.items() if isinstance(frame, nw.DataFrame) else ():
        if kind == nw.Date:
            zones[name] = "", True
        elif isinstance(kind, nw.Datetime) and (zone := kind.time_zone):
            local = frame[name].dt.replace_time_zone(None)
            is_daily = local.drop_nulls().dt.hour().n_unique() == 1
            zones[name] = zone, (is_local := is_daily and zone in available_timezones())
            frame = frame.with_columns(local) if is_local else frame
    return (frame.to_native() if zones else source), zones
