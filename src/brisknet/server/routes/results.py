"""What a finished job has to give."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from brisknet.server.job_options import PredictionRequest, given_in
from brisknet.server.jobs import Job
from brisknet.server.limits import RefusalError
from brisknet.server.routes.jobs import KnownJob
from brisknet.server.routes.services import Server, Services
from brisknet.server.uploads import harmless
from brisknet.server.work import order as names
from brisknet.server.work.order import Order, beside_inputs
from brisknet.server.work.sandbox import Sandbox

router = APIRouter(prefix="/jobs/{job}", tags=["results"], default_response_class=FileResponse)

_BYTES, _CSV, _PNG = "application/octet-stream", "text/csv", "image/png"
_PREDICTIONS = "predictions.csv"


def _gives(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {}}}}


@router.get("/model", responses=_gives(_BYTES))
async def download_model(
    job: KnownJob,
    server: Server,
    format: Literal["model", "onnx", "h", "net"] = "model",
    name: Annotated[str, Query(max_length=255, description="C's prefix, too.")] = "",
) -> FileResponse:
    """The model, or an export of it. A sweep's is its best."""
    model, name = _result(server, job, names.MODEL), harmless(f"{name or _stem(job)}.{format}")
    if format == "model":
        return FileResponse(model, media_type=_BYTES, filename=name)
    order = Order("export", {"model": names.MODEL, "file": beside_inputs(name)})
    return await _made_by(server, order, {names.MODEL: model}, name, _BYTES)


@router.post("/predictions", responses=_gives(_CSV))
async def predict(job: KnownJob, request: PredictionRequest, server: Server) -> FileResponse:
    """For an uploaded file, as `brisknet predict` writes them."""
    paths, sources = server.store.inputs({"data": request.data})
    sources[model := beside_inputs(names.MODEL)] = _result(server, job, names.MODEL)
    paths |= {"model": model, "output": beside_inputs(_PREDICTIONS)}
    order = Order("predict", paths, given_in(request.options))
    return await _made_by(server, order, sources, _PREDICTIONS, _CSV)


@router.get("/review", responses=_gives("application/json"))
async def get_review(job: KnownJob, server: Server) -> FileResponse:
    """`classes` and a confusion `matrix` with a row for each true class, or `actual` and
    `predicted` values. They are `of` the test rows, or else of the training rows."""
    return FileResponse(_result(server, job, names.REVIEW), media_type="application/json")


@router.get("/table", responses=_gives(_CSV))
async def download_table(job: KnownJob, server: Server) -> FileResponse:
    """A sweep's trials."""
    table, name = _result(server, job, names.TABLE), harmless(f"{_stem(job)}-sweep.csv")
    return FileResponse(table, media_type=_CSV, filename=name)


@router.get("/plot", responses=_gives(_PNG))
async def download_plot(job: KnownJob, server: Server) -> FileResponse:
    """A sweep's scores against time, if its worker has Matplotlib."""
    plot, name = _result(server, job, names.PLOT), harmless(f"{_stem(job)}-sweep.png")
    return FileResponse(plot, media_type=_PNG, filename=name)


def _stem(job: Job) -> str:
    return Path(harmless(job.name).removesuffix(".gz")).stem


def _result(server: Services, job: Job, name: str) -> Path:
    if job.state != "finished":
        raise RefusalError(409, f"job {job.id} has no results: it is {job.state}")
    if not (path := server.store.jobs.folder_of(job.id) / name).exists():
        raise RefusalError(404, f"job {job.id} has made no {name}. Its kind is {job.kind}.")
    return path


async def _made_by(
    server: Services, order: Order, sources: dict[str, Path], name: str, media_type: str
) -> FileResponse:
    return _FileOfSandbox(await server.errands.run(order, sources), name, media_type)


class _FileOfSandbox(FileResponse):
    """Closes it however the answer ends. A background task is skipped if a range is refused."""

    def __init__(self, sandbox: Sandbox, name: str, media_type: str) -> None:
        super().__init__(sandbox.folder / name, media_type=media_type, filename=name)
        self._sandbox = sandbox

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._sandbox.close()
