"""Backtests: a forecaster is trained without each series' latest steps, and forecasts those."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.forecasts import forecasting, training
from brisknet.api.forecasts.tables import SeriesTable, beside, group_columns
from brisknet.api.prediction_files import PredictionWriter
from brisknet.api.progress import training_progress
from brisknet.api.reports import Result, score_lines, table_lines
from brisknet.backends.hardware import Hardware
from brisknet.config.requests import BacktestRequest
from brisknet.config.settings import ForecastSettings, check
from brisknet.data.cells import Dialect
from brisknet.data.forecasts.learning import usual_horizon
from brisknet.data.forecasts.scores import PanelScores
from brisknet.data.messages import counted
from brisknet.errors import BrisknetError
from brisknet.events import Listener, inform, listening, remark
from brisknet.formats import stored_settings
from brisknet.formats.opening import open_model
from brisknet.training import families

_LEAST_KEPT, _MOST_PRINTED = 1 / 3, 20
"""The share of a series that comes before its first origin; and the series that are printed."""


def backtest(request: BacktestRequest, listener: Listener) -> Result:
    """Backtest a saved forecaster's settings on some data, and write each series' scores."""
    destination = PredictionWriter.checked(
        request.output, request.force, request.model, request.data
    )
    destination.require_table()
    content = open_model(Path(request.model))
    encoding, _ = forecasting.terms_of(content.model, request.model)
    own: dict[str, Any] = {
        "horizon": encoding.horizon,
        "n_jobs": request.threads,
        "device": request.device,
    }
    settings = ForecastSettings(**stored_settings.from_plain(content.settings) | own)
    with listening(listener) as remarks:
        table = SeriesTable.of(request.data, Dialect.of(request))
        scores = scores_of(settings, table, request.origins, request.every)
        if destination.path:
            count = destination.write_table(columns_of(scores))
            inform(f"Wrote the scores of {count:,} series to {request.output}.")
    report = scores.figures()
    lines, listed = score_lines(report), report.get("by_series", [])[:_MOST_PRINTED]
    if listed:
        lines += ["", "The series that do worst beside seasonal naive:", *table_lines(listed)]
    return Result(report | {"remarks": remarks}, lines)


def scores_of(
    settings: ForecastSettings, table: SeriesTable, origins: int, every: int | None
) -> PanelScores:
    """Forecast from each series' last few origins, by a model that saw nothing after the first.

    The last origin is a horizon before the series' end. A short series has fewer.
    """
    check(settings)
    panel = training.read(settings, table)
    horizon = settings.horizon or usual_horizon(panel)
    every = every or horizon
    room = panel.lengths - np.maximum(np.ceil(_LEAST_KEPT * panel.lengths), 2).astype(int)
    counts = ((room - horizon) // every + 1).clip(0, origins)
    if not counts.any():
        raise BrisknetError(
            f"{panel.source} has no series long enough to hold out {counted(horizon, 'step')} "
            f"and keep a third of its own: the longest has {panel.lengths.max():,}"
        )
    if short := int((counts < origins).sum()):
        none = f", and {(counts == 0).sum():,} of them for any" * (not counts.all())
        wanted = counted(origins, "origin")
        remark(f"{panel.source}: {short:,} series had too few steps for {wanted}{none}")
    held = np.where(counts > 0, horizon + (counts - 1) * every, room.clip(0))
    settings = replace(settings, horizon=horizon)
    job = training.job_for(settings, panel.moved(-held))
    with training_progress(settings) as bar:
        model = families.train(settings, job, bar)[0].model
    assert job.panel
    rolling = job.panel.rolling(counts, every)
    if not (rolling := forecasting.scorable(rolling, forecasting.terms_of(model)[0])):
        raise BrisknetError(f"{panel.source} has no readings around the origins to score by")
    return forecasting.scores(model, rolling, Hardware.of(settings))


def columns_of(scores: PanelScores) -> dict[str, NDArray[Any]]:
    """Give a row for each series: its group, and its scores beside seasonal naive's."""
    return beside(group_columns(scores.series), scores.by_series())
