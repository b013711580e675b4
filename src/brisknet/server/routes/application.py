"""The HTTP application: its routes and page, the guard before them, and the form of refusals."""

import errno
import json
import mimetypes
import secrets
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import brisknet
from brisknet.errors import BrisknetError
from brisknet.server.limits import MOST_JSON_BYTES, MOST_PART_BYTES, Limits, RefusalError
from brisknet.server.options import ColumnOptions, JobOptions, JobRequest, PredictionOptions
from brisknet.server.routes import files, jobs, networks
from brisknet.server.routes.services import Refused, Server, Services

_PAGE = Path(__file__).parents[1] / "page"
_status_router = APIRouter(tags=["server"])
_API = "/api"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refused, "description": text}
    for status, text in {
        400: "The body cannot be read.",
        401: "The token is missing or wrong.",
        404: "There is no such thing.",
        409: "It is not in a state for that.",
        413: "The body is over the limit.",
        422: "A mistake in the request or the data.",
        429: "There are as many as the limit allows.",
        507: "The server's disk is full, or has failed.",
    }.items()
}


def application(services: Services, token: str) -> FastAPI:
    """Build the application. Every route under /api needs the token."""
    app = FastAPI(
        title="brisknet",
        summary="Train neural networks on a team's fast machines.",
        version=brisknet.__version__,
        docs_url=None,  # both would fetch their scripts from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = services
    described = [Depends(HTTPBearer(auto_error=False))]  # it is the guard that enforces it
    for router in _status_router, files.router, jobs.router, jobs.results_router, networks.router:
        app.include_router(router, prefix=_API, dependencies=described, responses=_REFUSALS)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    app.add_route("/page/schemas.js", _schemas)
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.add_route("/", _front_page)
    app.add_middleware(_Guard, token=token, most_upload_bytes=services.store.limits.upload_bytes)
    _explain_failures(app)
    return app


async def _front_page(request: Request) -> FileResponse:
    return FileResponse(_PAGE / "index.html")


async def _schemas(request: Request) -> Response:
    """Give the schemas from which the page makes its forms, as a module that it can import."""
    bodies = JobRequest, JobOptions, ColumnOptions, PredictionOptions
    schemas = {each.__name__: each.model_json_schema()["properties"] for each in bodies}
    return Response(f"export default {json.dumps(schemas)};", media_type="text/javascript")


class WorkerStatus(BaseModel):
    """A worker, and the job that it runs."""

    name: str
    host: str
    threads: int
    job: int | None


class ServerStatus(BaseModel):
    """The server as a whole."""

    version: str
    limits: Limits
    jobs: dict[str, int] = Field(description="How many are in each state.")
    workers: list[WorkerStatus]


@_status_router.get("/status")
async def get_status(server: Server) -> ServerStatus:
    """Give the limits, the length of the queue, and what each worker is doing."""
    jobs = server.dispatcher.jobs_by_worker()
    workers = [
        WorkerStatus(name=each.name, host=each.host, threads=each.threads, job=jobs.get(each.name))
        for each in sorted(server.dispatcher.workers, key=lambda each: each.name)
    ]
    counts, limits = server.store.jobs.counts(), server.store.limits
    return ServerStatus(version=brisknet.__version__, limits=limits, jobs=counts, workers=workers)


@dataclass
class _Guard:
    """Middleware that checks a request's token and size before its body is read."""

    app: ASGIApp
    token: str
    most_upload_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, most = Headers(scope=scope), self._most_bytes(scope)
        answer = self.app
        if scope["path"].startswith(_API) and not self._is_known(headers):
            reason = "this needs the server's token, which is in the link that it printed"
            answer = _refusal(401, reason, {"WWW-Authenticate": "Bearer"})
        elif int(headers.get("content-length", 0)) > most:
            answer = _refusal(413, _too_large(most))
        return await answer(scope, _up_to(most, receive), _with_headers(send))

    def _is_known(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(token.strip().encode(), self.token.encode())
        return scheme.lower() == "bearer" and is_right

    def _most_bytes(self, scope: Scope) -> int:
        """Give a body's limit. Only uploads and the arrays that are PUT may be large."""
        if scope["path"] == f"{_API}/files":
            return self.most_upload_bytes
        is_part = scope["method"] == "PUT"
        return min(self.most_upload_bytes, MOST_PART_BYTES) if is_part else MOST_JSON_BYTES


def _too_large(most: int) -> str:
    return f"that is too large: the limit here is {most:,} bytes"


def _up_to(most: int, receive: Receive) -> Receive:
    """Enforce the limit on a body that does not state its length."""
    total = 0

    async def counting() -> Message:
        nonlocal total
        message = await receive()
        if (total := total + len(message.get("body", b""))) > most:
            raise HTTPException(413, _too_large(most))
        return message

    return counting


def _with_headers(send: Send) -> Send:
    async def adding(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(_HEADERS)
        await send(message)

    return adding


def _explain_failures(app: FastAPI) -> None:
    kinds = BrisknetError, RequestValidationError, ClientDisconnect, MemoryError
    for kind in (*kinds, OSError, sqlite3.OperationalError):
        app.add_exception_handler(kind, _refusal_for)


async def _refusal_for(request: Request, error: Exception) -> JSONResponse:
    match error:
        case RefusalError():
            return _refusal(error.status, str(error))
        case RequestValidationError():
            return _refusal(422, "; ".join(map(_mistake, error.errors()[:5])))
        case ClientDisconnect():
            return _refusal(400, "the request was cut off")
        case MemoryError():
            return _refusal(422, "the server has too little memory for that")
        case OSError(errno=errno.ENOENT):
            return _refusal(404, "that has just been deleted")
        case OSError() | sqlite3.OperationalError():
            cause = getattr(error, "strerror", error)
            return _refusal(507, f"the server could not write to its disk: {cause}")
    return _refusal(422, str(error))


def _mistake(found: Any) -> str:
    """Put one of pydantic's errors into words."""
    if isinstance(cause := found.get("ctx", {}).get("error"), BrisknetError):
        return str(cause)
    place = ".".join(map(str, found["loc"][1:] or found["loc"]))
    is_unknown = found["type"] == "extra_forbidden"
    return f"{place}: {'there is no such setting' if is_unknown else found['msg']}"


def _refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": reason.encode(errors="replace").decode()}, status, headers)
