"""The process that runs jobs: it calls `api`, and sends its parent each event.

It does the usual imports once, and each job is a fork of it. So no import at the top may start a
thread or touch a GPU, which a fork would not survive.
"""

import gc
import json
import math
import os
import sys
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.api.explanation import explained, leaks_in, residuals
from brisknet.api.inputs.examples import Examples, RowExamples
from brisknet.api.preview import contents, preview
from brisknet.api.problems.explaining import describe_inputs
from brisknet.api.reports import MISTAKES, Result, UnfinishedError, explanation
from brisknet.api.training import train
from brisknet.backends.base import Backend
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.requests import (
    ExportRequest,
    PredictRequest,
    Request,
    SweepRequest,
    TrainRequest,
)
from brisknet.config.settings import AnySettings
from brisknet.data.decoding import Regression
from brisknet.data.folders import is_litter
from brisknet.data.typical import can_be_explained
from brisknet.errors import BrisknetError
from brisknet.events import Bar, Listener
from brisknet.loaded.arrays import opened_archive
from brisknet.parallel.costs import weights_of
from brisknet.server.children import Parent
from brisknet.server.limits import MOST_ARCHIVE_FILES, require_few_weights
from brisknet.server.sandbox import (
    INPUTS,
    MODEL,
    REVIEW,
    JobResult,
    JobSpec,
    beside_inputs,
    for_users,
    is_archive,
)
from brisknet.training.driver import Evaluation, Observer
from brisknet.training.families import family_of
from brisknet.training.job import TrainingJob

_SECONDS_BETWEEN_BARS = 0.2
_LEAST_SECONDS_TIMED = 0.1
"""The epochs of networks that train side by side are told of in bursts."""
_POINTS_TO_A_DOUBLING = 400
"""Every epoch is told at first, and then ever fewer, so that a long job's record stays small."""
_EXPLAINED = 500, 3e10
"""The most rows and multiply-adds of a job's explanation, which then takes about half a second."""


def serve(parent: Parent) -> None:
    """Run each job that the parent sends in a fork of this process, and reply once it has ended.

    Only on Linux are forks safe. Elsewhere this process runs one job itself, and then ends.
    """
    gc.freeze()  # or each fork's collector would copy all the pages that it looks through
    for folder, spec in parent.requests():
        if sys.platform != "linux" or not (fork := os.fork()):
            _run_here(JobSpec(**spec), Path(folder), parent)
            return
        _share_any_death(os.waitpid(fork, 0)[1])
        parent.reply()


class _EventRelay(Listener):
    """A job's listener, which passes all that happens on to the server."""

    def __init__(self, parent: Parent, most_weights: int) -> None:
        self._tell, self._most_weights = parent.tell, most_weights
        self._has_outlined = False

    def remark(self, text: str) -> None:
        self._tell("remark", text=for_users(text), odd=True)

    def inform(self, text: str) -> None:
        if beside_inputs("") not in (text := for_users(text)):  # or it says where a result lies
            self._tell("remark", text=text, odd=False)

    def progress(self, title: str, total: float) -> AbstractContextManager[Bar]:
        return nullcontext(_RelayedBar(title, total, self._tell))

    def admit(self, settings: AnySettings, job: TrainingJob) -> None:
        require_few_weights(weights_of(settings, job), self._most_weights)
        if not self._has_outlined:  # a sweep's outline is that of its first trial
            self._has_outlined = True
            self._tell("outline", **_outline_of(settings, job))

    def observe(self, settings: AnySettings, job: TrainingJob, own: Observer) -> Observer:
        return _CurveObserver(own, self._tell)

    def review(
        self, predictor: Predictor, examples: Examples, hardware: Hardware, part: str
    ) -> None:
        review = {"of": part, **residuals(predictor, examples, hardware)}
        if isinstance(examples, RowExamples) and can_be_explained(predictor.model.encoding):
            own = explained(predictor, hardware, examples, *_EXPLAINED)
            review["explanation"] = own and own | {"remarks": leaks_in(own)}
        Path(beside_inputs(REVIEW)).write_text(json.dumps(review))

    def review_forecasts(self, chart: Callable[[], dict[str, Any]]) -> None:
        Path(beside_inputs(REVIEW)).write_text(json.dumps({"forecasts": chart()}))


class _RelayedBar(Bar):
    """A progress bar that the server's clients draw."""

    def __init__(self, title: str, total: float, tell: Callable[..., None]) -> None:
        super().__init__(title, total)
        self._tell, self._told_at, self._status = tell, -math.inf, ""

    def update(self, completed: float, status: str | None = None) -> None:
        self._status = self._status if status is None else status
        if completed >= self.total or time.monotonic() - self._told_at > _SECONDS_BETWEEN_BARS:
            self._told_at = time.monotonic()
            facts = {"title": self.title, "total": self.total, "status": self._status}
            self._tell("bar", completed=completed, **facts)


def _outline_of(settings: AnySettings, job: TrainingJob) -> dict[str, Any]:
    """Describe a job's problem, so that the page can label its curves and offer its exports."""
    step = "unit" if family_of(settings).grows else "epoch"
    return {
        "model": settings.family,
        "step": "network" if settings.parallel in ("trials", "ensemble") else step,
        "score": "r2" if isinstance(job.decoding, Regression) else "accuracy",
        "rows": int(job.panel.lengths.sum()) if job.panel else len(job.data),
        "inputs": job.encoding.width,
        "outputs": job.decoding.width,
        "free_text": "text" in describe_inputs(job.encoding),
    }


class _CurveObserver(Observer):
    """Sends the points of a job's live curves, and passes all on to `own`."""

    def __init__(self, own: Observer, tell: Callable[..., None]) -> None:
        self._own, self._tell = own, tell
        self._started = self._told = time.perf_counter()
        self._updates, self._mcups = Backend.updates_made, 0.0

    def expects(self, epochs: int) -> None:
        self._own.expects(epochs)

    def advanced(self, epochs: float) -> None:
        self._own.advanced(epochs)

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self._own.finished_epoch(epoch, loss, validation)
        if epoch % (1 << (epoch // _POINTS_TO_A_DOUBLING).bit_length()):
            return
        now, updates = time.perf_counter(), Backend.updates_made
        if not self._mcups or now - self._told >= _LEAST_SECONDS_TIMED:
            self._mcups = (updates - self._updates) / (now - self._told) / 1e6
            self._told, self._updates = now, updates
        self._tell(
            "epoch",
            epoch=epoch,
            seconds=now - self._started,
            loss=loss,
            validation_loss=validation and validation.loss,
            validation_score=validation and validation.score,
            mcups=self._mcups or None,
        )


def _run_here(spec: JobSpec, folder: Path, parent: Parent) -> None:
    parent.listen()
    np.random.seed()  # or all the forks would draw the same
    os.environ["OMP_NUM_THREADS"] = str(spec.threads)
    os.chdir(folder / INPUTS)
    parent.begin()
    parent.tell("result", result=_result_of(spec, _EventRelay(parent, spec.most_weights)))


def _share_any_death(wait_status: int) -> None:
    """End this process as a fork has ended, unless that went well, so that the parent sees how."""
    if (status := os.waitstatus_to_exitcode(wait_status)) < 0:
        os.kill(os.getpid(), -status)
    if status:
        os._exit(status)


def _result_of(spec: JobSpec, listener: _EventRelay) -> JobResult:
    try:
        result, failure = _carry_out(spec, listener), None
    except UnfinishedError as error:
        result, failure = error.result, str(error)
    except MISTAKES as error:
        return JobResult(error=explanation(error))
    report = {name: each for name, each in result.report.items() if name != "model"}
    lines = (f"{line}\n" for line in result.lines if beside_inputs(MODEL) not in line)
    return JobResult(report, for_users("".join(lines)), failure)


def _carry_out(spec: JobSpec, listener: _EventRelay) -> Result:
    """Call `api`. Work that is seldom wanted is imported only then."""
    opened = {path: _unpacked(Path(path)) for path in dict.fromkeys(spec.paths.values())}
    paths = {name: opened[path] for name, path in spec.paths.items()}
    if spec.dask_config:
        import dask.config

        dask.config.set(spec.dask_config)
    if not find_spec("matplotlib"):
        paths.pop("plot", None)
    arguments = {name: paths.pop(name) for name in ("model", "data", "file") if name in paths}
    options = spec.options | paths
    match spec.command:
        case "train":
            return train(TrainRequest.of(options, **arguments), listener)
        case "sweep":
            from brisknet.api.sweeps.running import sweep

            return sweep(SweepRequest.of(options, **arguments), listener)
        case "columns":
            return Result(contents(arguments["data"], Request.of(options)), [])
        case "preview":
            return Result(preview(TrainRequest.of(options, **arguments), listener), [])
        case "predict":
            from brisknet.api.prediction import predict

            predict(PredictRequest.of(options, **arguments), listener)
        case "export":
            from brisknet.api.conversion import export

            return export(ExportRequest.of(options, **arguments), listener)
    return Result({}, [])


def _unpacked(path: Path) -> Path:
    """Unpack an archive. One of a single file or folder stands for that, any other for a folder."""
    if not is_archive(path.name):
        return path
    _extract(path, folder := Path(f"{path.name}.d"))
    entries = [each for each in folder.iterdir() if not is_litter(each.name)]
    content = entries[0] if len(entries) == 1 else folder
    short = Path(path.stem if content.is_dir() else content.name)
    return content if short.exists() else content.rename(short)


def _extract(path: Path, folder: Path) -> None:
    try:
        with path.open("rb") as file, opened_archive(file, MOST_ARCHIVE_FILES) as archive:
            archive.extractall(folder)  # which keeps all within it
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise BrisknetError(f"{path} cannot be unpacked: {error}") from None
    folder.mkdir(exist_ok=True)  # an archive may be empty
