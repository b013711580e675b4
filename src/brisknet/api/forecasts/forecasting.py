"""What a trained forecaster does: forecast its series' next steps, and be scored on later ones."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.api.destinations import plot_file
from brisknet.api.forecasts.tables import SeriesTable, forecast_columns
from brisknet.api.prediction_files import PredictionWriter
from brisknet.backends import series_predictor
from brisknet.backends.hardware import Hardware
from brisknet.backends.series_predictor import Bands
from brisknet.config.models import percentages
from brisknet.config.requests import EvaluateRequest, ForecastRequest
from brisknet.data.cells import Dialect
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Panel
from brisknet.data.forecasts.scores import PanelScores
from brisknet.data.messages import counted, first_few
from brisknet.data.table import folded
from brisknet.errors import BrisknetError
from brisknet.events import Listener, inform, listening, remark
from brisknet.experiments import forecast_figure
from brisknet.model.model import Model
from brisknet.training.job import Trained

_STALE_STEPS = 8
_MOST_CHARTED, _MOST_DRAWN, _MOST_STEPS_FOLLOWED = 24, 6, 100_000


class Forecast(NamedTuple):
    """Some series at their origins, and what is forecast from there."""

    panel: Panel
    bands: Bands

    def columns(self, as_text: bool) -> dict[str, NDArray[Any]]:
        return forecast_columns(self.panel, self.bands, as_text)

    def chart(self, names: Sequence[str] = (), most: int = _MOST_DRAWN) -> dict[str, Any]:
        """Give the named series, or the largest, as plain values to draw."""
        panel, horizon = self.panel, next(iter(self.bands.values())).shape[1]
        timetable, back = panel.timetable, max(4 * horizon, 60)
        if names:
            chosen = [_place_of(each, panel) for each in names]
        else:
            chosen = np.argsort(-np.abs(self.bands["forecast"]).sum(axis=1), kind="stable")[
                :most
            ].tolist()
        series = []
        for place in chosen:
            one, shown = panel.select([place]), min(back, int(panel.lengths[place]))
            times = one.times(np.arange(1 - shown, 1 + horizon))[0]
            readings = np.append(one.windows(shown)[0, :, 0], one.outcomes(horizon))
            lines = {"readings": readings} | {
                name: each[place] for name, each in self.bands.items()
            }
            series.append(
                {"name": panel.name_of(place), "times": timetable.texts(times).tolist()}
                | {
                    name: [None if math.isnan(it) else it for it in each.tolist()]
                    for name, each in lines.items()
                }
            )
        names_of = {"target": panel.variables[0].name, "time": timetable.name}
        return names_of | {"horizon": horizon, "count": len(panel), "series": series}

    def draw(self, path: Path, names: Sequence[str] = ()) -> None:
        forecast_figure.draw(self.chart(names), path)


def forecast(request: ForecastRequest, model: Model, listener: Listener) -> int:
    """Write a row for each series and future step, draw some of them, and count the rows."""
    hardware, dialect = Hardware(request.threads, request.device), Dialect.of(request)
    hardware.require()
    terms_of(model, request.model)
    sources = [it for it in (request.model, request.data, request.future) if isinstance(it, Path)]
    destination = PredictionWriter.checked(request.output, request.force, *sources)
    destination.require_table()
    if request.series and not request.plot:
        raise BrisknetError("--series chooses what to draw, so it needs --plot")
    levels = None if request.levels is None else percentages(request.levels)
    with listening(listener):
        plot = request.plot and plot_file(
            request.plot, request.plot, request.force, *sources, request.output
        )
        result = forecast_of(model, request.data, request.future, hardware, levels, dialect)
        if plot:
            result.draw(plot, request.series)
            inform(f"The plot is in {plot}.")
        count = destination.write_table(result.columns(as_text=True))
        if destination.path:
            inform(f"Wrote {count:,} forecasts to {request.output}.")
    return count


def forecast_of(
    model: Model,
    data: Any,
    future: Any,
    hardware: Hardware,
    levels: Iterable[float] | None,
    dialect: Dialect,
) -> Forecast:
    """Forecast the series in `data`, or else those of training, with what `future` knows."""
    encoding, panel = terms_of(model)
    if data is not None:
        panel = SeriesTable.of(data, dialect).histories(encoding)
    elif panel.is_anonymous:
        raise BrisknetError(
            "The names of these series identify people, so the model's file does not hold them. "
            "Give the table of the series to forecast."
        )
    if future is not None:
        if not encoding.named("known"):
            raise BrisknetError(
                "the model has no inputs that are known ahead, so it takes no future"
            )
        later = SeriesTable.of(future, dialect, "future").later_steps(encoding, panel, "known")
        panel = panel.ends(encoding.lags, encoding.horizon, encoding.season)
        panel = panel.followed_by(later, encoding.horizon)
        _require_known(panel, encoding, later.source)
    else:
        _require_known(panel, encoding, None)
    if (stale := np.isnan(panel.windows(_STALE_STEPS)[..., 0]).all(axis=1)).any():
        remark(
            f"{panel.source}: {_some(panel, stale)} had no value in the latest {_STALE_STEPS} steps"
        )
    return Forecast(panel, series_predictor.forecast(model, panel, hardware, levels))


def terms_of(model: Model, name: object = "the model") -> tuple[PanelEncoding, Panel]:
    """Give a forecaster's encoding and the series that it was trained on, or refuse any other."""
    if not (isinstance(model.encoding, PanelEncoding) and model.histories):
        raise BrisknetError(
            f"{name} is no forecaster. Train one with --horizon and without --lags, or use predict."
        )
    return model.encoding, model.histories


def evaluate(request: EvaluateRequest, model: Model) -> dict[str, Any]:
    """Score a forecaster on the steps that followed its training."""
    encoding, histories = terms_of(model)
    if request.labels or any(folded(it) != folded(encoding.names[0]) for it in request.target):
        raise BrisknetError(
            f"the model forecasts {encoding.names[0]!r}, and needs no option for it"
        )
    origins = origins_in(SeriesTable.of(request.data, Dialect.of(request)), encoding, histories)
    figures = scores(model, origins, Hardware(request.threads, request.device)).figures()
    remark_on(figures, "step")
    return figures


def remark_on(figures: Mapping[str, Any], kind: str) -> None:
    """Say so if forecasts are no better than seasonal naive's on some `kind` of steps."""
    if not figures["beats_baseline"]:
        steps = counted(figures["rows"], kind)
        remark(f"The model does not beat its baseline: on {steps}, seasonal naive is as good.")


def origins_in(table: SeriesTable, encoding: PanelEncoding, histories: Panel) -> Panel:
    """Give the origins from which the steps that followed some histories are forecast.

    The first is a history's end, and another comes after each horizon.
    """
    later, horizon = table.later_steps(encoding, histories, "target", "known"), encoding.horizon
    histories = histories.named_after(later)
    if (are_new := ~np.isin(later.keys, histories.keys)).any():
        if are_new.all():
            raise BrisknetError(
                f"{later.source} has none of the series that the model was trained on, such as "
                f"{histories.name_of(0)!r}. To score on other series, use backtest."
            )
        remark(f"{later.source}: left out {_some(later, are_new)}, which training did not have")
    ends = histories.select(np.isin(histories.keys, later.keys))
    whole = ends.ends(encoding.lags, horizon, encoding.season).followed_by(
        later, _MOST_STEPS_FOLLOWED
    )
    counts = -(-(whole.extents - whole.lengths) // horizon)
    origins = scorable(whole.rolling(counts, horizon), encoding)
    readings = int((~np.isnan(whole.values[whole.rows_beyond(), 0])).sum())
    end = f"training, which ended at {whole.place_of(0, 0)}"
    if not readings:
        raise BrisknetError(
            f"{later.source} has no value for the steps that followed {end}. To score on earlier "
            "steps, use backtest."
        )
    gap = "come long after the last value before them"
    if not origins:
        raise BrisknetError(f"{later.source}: its steps {gap}. Add those that followed {end}.")
    is_scored = ~np.isnan(origins.outcomes(horizon))
    if unscored := readings - int(is_scored.sum()):
        remark(f"{later.source}: {counted(unscored, 'step')} went unscored, since they {gap}")
    if (
        encoding.named("known")
        and (blind := _unknown(origins, encoding).any(axis=2) & is_scored).any()
    ):
        steps = counted(int(blind.sum()), "scored step")
        remark(f"{later.source}: an input that is known ahead is blank in {steps}")
    return origins


def scorable(origins: Panel, encoding: PanelEncoding) -> Panel:
    """Keep the origins that have a reading in the horizon, and a recent one before it."""
    has_history = ~np.isnan(origins.windows(max(encoding.horizon, _STALE_STEPS))[..., 0]).all(
        axis=1
    )
    return origins.select(has_history & ~np.isnan(origins.outcomes(encoding.horizon)).all(axis=1))


def scores(
    model: Model, origins: Panel, hardware: Hardware, levels: Iterable[float] | None = None
) -> PanelScores:
    assert isinstance(model.encoding, PanelEncoding)
    bands = series_predictor.forecast(model, origins, hardware, levels)
    return PanelScores(model.encoding, origins, bands)


def identity_of(origins: Panel, encoding: PanelEncoding) -> str:
    """Name some scored steps. Two runs' scores can be compared if they have the same name."""
    outcomes = origins.outcomes(encoding.horizon)
    return hashlib.sha256(repr(outcomes.shape).encode() + outcomes.tobytes()).hexdigest()[:16]


def chart(trained: Trained, panel: Panel, hardware: Hardware) -> dict[str, Any]:
    """Give forecasts to draw: of the future, or if its inputs are unknown, of held-out steps."""
    model, (encoding, _) = trained.model, terms_of(trained.model)
    if is_held_out := _unknown(panel, encoding).any():
        assert trained.interim
        model, panel = (
            trained.interim,
            panel.moved(-np.minimum(encoding.horizon, panel.lengths // 3)),
        )
    result = Forecast(panel, series_predictor.forecast(model, panel, hardware))
    return result.chart(most=_MOST_CHARTED) | {"held_out": bool(is_held_out)}


def _unknown(panel: Panel, encoding: PanelEncoding) -> NDArray[np.bool_]:
    """Mark where an input that is known ahead has no value, by series, step and input.

    One that had gaps in training may have them again, in a row that has any other.
    """
    known = [at for at, each in enumerate(encoding.variables) if each.role == "known"]
    if not known:
        return np.zeros((len(panel), 0, 0), bool)
    blanks = np.isnan(panel.windows(0, encoding.horizon)[..., known])
    may_be_blank = np.array([encoding.variables[at].source.had_gaps for at in known])
    return np.asarray(blanks & ~may_be_blank | blanks.all(axis=2, keepdims=True))


def _require_known(panel: Panel, encoding: PanelEncoding, future: str | None) -> None:
    """Name the first future row that is needed and missing."""
    if not (blanks := _unknown(panel, encoding)).any():
        return
    series, step, column = (int(each) for each in np.argwhere(blanks)[0])
    names, place = encoding.named("known"), panel.place_of(series, step + 1)
    lacking = "row" if blanks[series, step].all() else f"value of {names[column]!r}"
    lacking = f"row with {names[0]!r}" if len(names) == 1 else lacking
    others = int(blanks.any(axis=2).sum()) - 1
    where = f"{lacking} for {place}" + f", nor for {counted(others, 'other step')}" * bool(others)
    if future:
        raise BrisknetError(f"{future} has no {where}")
    raise BrisknetError(
        f"The forecast needs {', '.join(map(repr, names))} for the next "
        f"{counted(encoding.horizon, 'step')}, and there is no {where}. Give them with --future "
        "(in Python, future=), or as further rows with a blank target."
    )


def _place_of(name: str, panel: Panel) -> int:
    names = list(map(panel.name_of, range(len(panel))))
    if name not in names:
        raise BrisknetError(
            f"there is no series {name!r}. They are {first_few(list(map(repr, names)))}."
        )
    return names.index(name)


def _some(panel: Panel, marked: Any) -> str:
    if not panel.timing.group:
        return "the series"
    return f"{marked.sum():,} series, such as {panel.name_of(int(marked.argmax()))!r},"
