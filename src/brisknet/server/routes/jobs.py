"""The routes of jobs: submitting, following and cancelling them, and fetching their results."""

import asyncio
import json
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

import fastapi
from fastapi import APIRouter, Depends, Query
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field
from starlette.types import Receive, Scope, Send

from brisknet.config.shared import PERCENT
from brisknet.data.messages import counted
from brisknet.remote.connection import REMARKS_HEADER, REPORT_HEADER
from brisknet.server.jobs import JobEvent, JobStatus, JobSummary, State
from brisknet.server.limits import RefusalError
from brisknet.server.options import (
    ExportOptions,
    ExportOrder,
    JobRequest,
    PredictionRequest,
    files_in,
    given_in,
)
from brisknet.server.routes.files import ClassCount
from brisknet.server.routes.services import Server, Services
from brisknet.server.sandbox import MODEL, PLOT, REVIEW, TABLE, JobSpec, Sandbox, beside_inputs
from brisknet.server.store import safe_name

router = APIRouter(prefix="/jobs", tags=["jobs"])

_HIGHEST = 2**53
_MOST_HEADER_BYTES = 3000
"""A proxy may allow 4 kB for all of an answer's headers."""


class JobEvents(BaseModel):
    """A job, and its next events."""

    job: JobStatus
    events: list[JobEvent]


class ColumnMeaning(BaseModel):
    """What a job takes one of a table's columns for."""

    name: str
    holds: str = Field(description="numeric, categorical, date, text or ignored.")
    note: str


class JobPreview(BaseModel):
    """How a job understands its data, as far as it has come before any refusal."""

    refusal: str | None = Field(description="The error with which the job would fail.")
    task: Literal["classification", "regression", "forecast"] | None = None
    targets: list[str] = []
    classes: list[ClassCount] = Field([], description="Each with its count among the samples.")
    samples: int | None = Field(None, description="The rows, images or windows to learn from.")
    columns: list[ColumnMeaning] = Field([], description="All but the targets.")
    remarks: list[str]
    log: list[str] = Field(description="How the data was understood, in words.")


async def _job(job: Annotated[int, fastapi.Path(ge=1, le=_HIGHEST)], server: Server) -> JobStatus:
    return server.store.jobs.get(job)


KnownJob = Annotated[JobStatus, Depends(_job)]


@router.post("", status_code=201)
async def submit_job(request: JobRequest, server: Server) -> JobStatus:
    """Put a job in the queue."""
    request.check(server.store.limits.weights)
    ids = files_in(request.data, given_in(request.options))
    names = {argument: server.store.uploads.get(each).name for argument, each in ids.items()}
    job = server.store.jobs.add(request, names["data"], names.get("test"))
    server.dispatcher.wake()
    return job


@router.post("/preview")
async def preview_job(request: JobRequest, server: Server) -> JobPreview:
    """Run a training job up to its first step, with no queue, and say what it makes of its data."""
    if request.kind != "train":
        raise RefusalError(422, "only a job of the kind train has a preview")
    request.check(most_weights := server.store.limits.weights)
    paths, sources = server.store.inputs(files_in(request.data, given_in(request.options)))
    spec = JobSpec("preview", paths, given_in(request.options), most_weights=most_weights)
    return JobPreview(**await server.inline_tasks.report_of(spec, sources))


@router.get("")
async def list_jobs(
    server: Server,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[int, Query(ge=1, le=_HIGHEST, description="A job's id.")] = _HIGHEST,
    state: State | None = None,
) -> list[JobSummary]:
    """List jobs, the newest first."""
    return server.store.jobs.latest(limit, before, state)


@router.get("/{job}")
async def get_job(job: KnownJob) -> JobStatus:
    return job


@router.get("/{job}/events")
async def follow_job(
    job: KnownJob,
    server: Server,
    after: Annotated[int, Query(ge=0, le=_HIGHEST, description="An event's number.")] = 0,
    wait: Annotated[float, Query(ge=0, le=10, description="Seconds, if nothing is new.")] = 0,
) -> JobEvents:
    """Give the job and its next events. All have been seen when it is over and there are none."""
    jobs = server.store.jobs
    with jobs.notifier.listening(job.id) as woken, suppress(TimeoutError):
        if wait and not (jobs.get(job.id).is_over or jobs.events(job.id, after)):
            await asyncio.wait_for(woken.wait(), wait)
    # In this order, so that no event is missed from a job that is said to be over.
    return JobEvents(job=jobs.get(job.id), events=jobs.events(job.id, after))


@router.post("/{job}/cancel")
async def cancel_job(job: KnownJob, server: Server) -> JobStatus:
    """Cancel a job. One that is over stays as it is."""
    server.dispatcher.cancel(job.id)
    return server.store.jobs.get(job.id)


@router.delete("/{job}", status_code=204)
async def delete_job(job: KnownJob, server: Server) -> None:
    """Delete a job with its model. If it is not over, it is cancelled first."""
    server.dispatcher.cancel(job.id)
    server.store.jobs.remove(job.id)


results_router = APIRouter(
    prefix="/jobs/{job}", tags=["results"], default_response_class=FileResponse
)

_BYTES, _CSV, _PNG = "application/octet-stream", "text/csv", "image/png"
_PREDICTIONS = "predictions.csv"


def _gives(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {}}}}


@results_router.get("/model", responses=_gives(_BYTES))
async def download_model(
    job: KnownJob,
    server: Server,
    format: Literal["model", "onnx", "h", "net"] = "model",
    name: Annotated[str, Query(max_length=255, description="C's prefix, too.")] = "",
    interval: Annotated[
        float | None,
        Query(ge=PERCENT.least, le=PERCENT.most, description="For an export, in percent."),
    ] = None,
) -> FileResponse:
    """Download the model, or an export of it. A sweep's model is its best."""
    if format != "model":
        order = ExportOrder(format=format, name=name, options=ExportOptions(interval=interval))
        return await export(job, order, server)
    model, name = _result(server, job, MODEL), safe_name(f"{name or _stem(job)}.model")
    return FileResponse(model, media_type=_BYTES, filename=name)


@results_router.post("/export", responses=_gives(_BYTES))
async def export(job: KnownJob, order: ExportOrder, server: Server) -> FileResponse:
    """Export the model as `brisknet export` does, in int8 if that names an upload.

    The header `Brisknet-Report` has the command's JSON: C's sizes, and what int8 has cost.
    """
    paths, sources = server.store.inputs(files_in(None, options := given_in(order.options)))
    sources[model := beside_inputs(MODEL)] = _result(server, job, MODEL)
    name = safe_name(f"{order.name or _stem(job)}.{order.format}")
    spec = JobSpec("export", paths | {"model": model, "file": beside_inputs(name)}, options)
    return await _made_by(server, spec, sources, name, _BYTES)


@results_router.post("/predictions", responses=_gives(_CSV))
async def predict(job: KnownJob, request: PredictionRequest, server: Server) -> FileResponse:
    """Predict for an uploaded file, as `brisknet predict` does.

    The header `Brisknet-Remarks` has a JSON list of what was odd in the file.
    """
    paths, sources = server.store.inputs(
        files_in(request.data, options := given_in(request.options))
    )
    sources[model := beside_inputs(MODEL)] = _result(server, job, MODEL)
    paths |= {"model": model, "output": beside_inputs(_PREDICTIONS)}
    spec = JobSpec("predict", paths, options)
    return await _made_by(server, spec, sources, _PREDICTIONS, _CSV)


@results_router.get("/review", responses=_gives("application/json"))
async def get_review(job: KnownJob, server: Server) -> FileResponse:
    """Give a regression's `actual` and `predicted` values, and a table's `explanation`.

    The values are of up to 1,000 rows, and the explanation is as `brisknet explain` gives it. They
    are `of` the rows of the result's headline, or else of the training rows. A classifier's
    confusion matrix is in its result. A forecaster has `forecasts` of its largest series instead.
    """
    return FileResponse(_result(server, job, REVIEW), media_type="application/json")


@results_router.get("/table", responses=_gives(_CSV))
async def download_table(job: KnownJob, server: Server) -> FileResponse:
    """Download a sweep's trials."""
    table, name = _result(server, job, TABLE), safe_name(f"{_stem(job)}-sweep.csv")
    return FileResponse(table, media_type=_CSV, filename=name)


@results_router.get("/plot", responses=_gives(_PNG))
async def download_plot(job: KnownJob, server: Server) -> FileResponse:
    """Download a sweep's plot of score against time, if its worker has Matplotlib."""
    plot, name = _result(server, job, PLOT), safe_name(f"{_stem(job)}-sweep.png")
    return FileResponse(plot, media_type=_PNG, filename=name)


def _stem(job: JobStatus) -> str:
    return Path(safe_name(job.name).removesuffix(".gz")).stem


def _result(server: Services, job: JobStatus, name: str) -> Path:
    if job.state != "finished":
        raise RefusalError(409, f"job {job.id} has no results: it is {job.state}")
    if not (path := server.store.jobs.folder_of(job.id) / name).exists():
        raise RefusalError(404, f"job {job.id} has made no {name}. Its kind is {job.kind}.")
    return path


async def _made_by(
    server: Services, spec: JobSpec, sources: dict[str, Path], name: str, media_type: str
) -> FileResponse:
    return _FileOfSandbox(await server.inline_tasks.run(spec, sources), name, media_type)


def _in_a_header(remarks: list[str]) -> str:
    """Give remarks as a JSON list, which ends with the count of any that do not fit."""
    sizes = accumulate(len(json.dumps(each)) for each in remarks)
    told = [each for each, size in zip(remarks, sizes) if size <= _MOST_HEADER_BYTES]
    if untold := len(remarks) - len(told):
        told.append(f"And {counted(untold, 'more remark')}, which the command would print.")
    return json.dumps(told)


class _FileOfSandbox(FileResponse):
    """A file's response that closes its sandbox, however it ends.

    A background task would be skipped if a range were refused.
    """

    def __init__(self, sandbox: Sandbox, name: str, media_type: str) -> None:
        remarks = [each["text"] for each in sandbox.take_events() if each.get("odd")]
        headers = {REMARKS_HEADER: _in_a_header(remarks)}
        if sandbox.result and sandbox.result.report:
            headers[REPORT_HEADER] = json.dumps(sandbox.result.report)
        super().__init__(sandbox.folder / name, 200, headers, media_type, filename=name)
        self._sandbox = sandbox

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._sandbox.close()
