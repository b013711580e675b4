"""From a table of series to a trained forecaster, its file and its report."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.api.checkpoints import checkpoint_for
from brisknet.api.destinations import ModelDestination, Target
from brisknet.api.forecasts import forecasting
from brisknet.api.forecasts.tables import SeriesTable
from brisknet.api.problems.explaining import describe_inputs
from brisknet.api.progress import training_progress
from brisknet.api.saving import content_of, resumable, save
from brisknet.backends.hardware import Hardware
from brisknet.config.declaring import dashed
from brisknet.config.models import settings_for
from brisknet.config.requests import TrainRequest
from brisknet.config.settings import ForecastSettings, check, columns_in
from brisknet.data.cells import Dialect
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.features import RawRows
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.learning import encoding_for
from brisknet.data.forecasts.marks import without_marks
from brisknet.data.forecasts.panel import Panel
from brisknet.data.forecasts.reading import NamedColumns
from brisknet.data.messages import counted
from brisknet.errors import BrisknetError
from brisknet.events import current_listener, inform
from brisknet.formats.model_file import ModelFile
from brisknet.training import families
from brisknet.training.forecasts.calibration import held_out_origins
from brisknet.training.job import TrainingJob

_FEWEST_READINGS = 2
_NOT_FOR_SERIES = ["labels", "test_labels", "task", "sample_weight", "class_weight", "norms"]
_NOT_FOR_SERIES += ["trials", "cv", "hold_out"]


def train_as_asked(
    request: TrainRequest, destination: ModelDestination | None
) -> tuple[dict[str, Any], ModelFile]:
    """Train the forecaster that a request describes, and remark on one that is of no use."""
    given = request.given() | {"task": request.task == "classification"}
    if name := next(filter(given.get, _NOT_FOR_SERIES), None):
        hint = " Use backtest, or --test with the steps that followed." * (
            name in ("cv", "hold_out")
        )
        raise BrisknetError(f"--{dashed(name)} is not for a forecaster.{hint}")
    named: dict[str, Any] = {role: getattr(request, role) or None for role in vars(NamedColumns())}
    named["target"] = request.target[0] if len(request.target) == 1 else named["target"]
    places: dict[str, Any] = {
        "device": request.device,
        "parallel": request.parallel,
        "cluster": request.cluster,
    }
    settings = settings_for({**request.model_options, "model": "forecaster"})
    assert isinstance(settings, ForecastSettings)
    table, test = SeriesTable.of(request.data, Dialect.of(request)), None
    if request.test is not None:
        test = SeriesTable.of(request.test, Dialect.of(request.for_test_file()), "test")
    settings = replace(settings, **(named | places))
    report, content = train(settings, table, destination, request.resume, test)
    if part := report["headline"]:
        forecasting.remark_on(report[part], "test step" if part == "test" else "held-out step")
    return report, content


def train(
    settings: ForecastSettings,
    table: SeriesTable,
    destination: ModelDestination | None = None,
    resume: bool = False,
    test: SeriesTable | None = None,
) -> tuple[dict[str, Any], ModelFile]:
    """Train, save the model if there is a destination, and give its report and its content."""
    check(settings)
    (hardware := Hardware.of(settings)).require()
    job, listener = job_for(settings, read(settings, table)), current_listener()
    encoding, panel = job.encoding, job.panel
    assert isinstance(encoding, PanelEncoding) and panel
    if destination:
        destination.check_target(Target.of(encoding, job.decoding))
    listener.admit(settings, job)
    tested = test and forecasting.origins_in(test, encoding, panel)
    output: Path | None = destination.path if destination else None
    checkpoint, seeded, job = checkpoint_for(settings, job, output, resume, ())
    started = time.perf_counter()
    with resumable(output), checkpoint.until_refused(), training_progress(settings) as bar:
        observer = listener.observe(seeded, job, bar)
        trained, ending = families.train(seeded, job, observer, checkpoint)
    seconds = time.perf_counter() - started
    save(content := content_of(trained, seeded, None), output, checkpoint)
    assert trained.interim
    scored = tested or held_out_origins(panel, encoding.horizon)
    report: dict[str, Any] = dict.fromkeys(("headline", "scored_on", "test", "validation"))
    if scored:  # the held-out steps set the intervals, and so cannot judge them
        part, model, levels = (
            ("test", trained.model, None) if tested else ("validation", trained.interim, ())
        )
        report[part] = forecasting.scores(model, scored, hardware, levels).figures()
        report |= {"headline": part, "scored_on": forecasting.identity_of(scored, encoding)}
    listener.review_forecasts(lambda: forecasting.chart(trained, panel, hardware))
    report |= {
        "model": str(output) if output else None,
        "inputs": describe_inputs(encoding),
        "series": len(panel),
        "members": len(trained.model.members),
        "epochs": len(trained.history.loss),
        "ending": ending.value,
        "seconds": seconds,
    }
    return report, content


def read(settings: ForecastSettings, table: SeriesTable) -> Panel:
    """Read a table's series, with the columns as the settings name them."""
    roles = (columns_in(getattr(settings, each)) for each in vars(NamedColumns()))
    return table.learnt(NamedColumns(*(list(map(str, each)) for each in roles)), settings.horizon)


def job_for(settings: ForecastSettings, panel: Panel) -> TrainingJob:
    """Decide what is learnt of a panel's histories, and say so."""
    if panel.lengths.max() < _FEWEST_READINGS:
        raise BrisknetError(
            f"{panel.source} has one step in each series, and a forecast needs several. "
            "Are the columns of the series and of the time the right ones?"
        )
    panel = without_marks(panel, learns=True)
    encoding = encoding_for(panel, settings.horizon, settings.lags)
    _explain(panel, encoding)
    panel = panel.with_variables(encoding.variables)
    steps = RawRows.windows(panel.values, 1, np.zeros(encoding.columns), np.ones(encoding.columns))
    data = Dataset(steps, panel.values[:, :1], None, np.sort(panel.starts + panel.lengths - 1))
    decoding = Regression(3 * encoding.horizon, names=encoding.names[:1])
    return TrainingJob(encoding, decoding, data, panel=panel)


def _explain(panel: Panel, encoding: PanelEncoding) -> None:
    timed = panel.timing.in_words()
    among = f" in {len(panel):,} series" * (len(panel) > 1)
    seasons = " and ".join(map(str, encoding.seasons))
    inform(
        f"{panel.source}: {counted(int(panel.lengths.sum()), 'step')}{timed}{among}. Forecasting "
        f"the next {encoding.horizon:,} of {encoding.names[0]!r} from the latest {encoding.lags:,}"
        + f", with a season of {seasons}" * bool(seasons)
        + "."
    )
    unused = [each for each in panel.variables if each.name not in encoding.names]
    kinds = {
        "Known ahead": [
            *map(repr, encoding.named("known")),
            *["the calendar"] * bool(encoding.cycles),
        ],
        "Past only": list(map(repr, encoding.named("past"))),
        "Fixed for a series": list(map(repr, encoding.named("static"))),
        "Of no help, unless known ahead (--known)": [
            repr(each.name) for each in unused if each.role == "past"
        ],
        "Left out, unless named in --categorical or --numeric": [
            repr(each.name) for each in unused if each.role == "static"
        ],
    }
    for title, names in kinds.items():
        if names:
            inform(f"{title}: {', '.join(names[:30])}{', ...' * (len(names) > 30)}.")
