"""What every request must pass before its body is read, and the form of every refusal."""

import errno
import secrets
import sqlite3
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from brisknet.errors import BrisknetError
from brisknet.server.limits import MOST_JSON_BYTES, MOST_PART_BYTES, RefusalError

API = "/api"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Refused(BaseModel):
    detail: str


REFUSALS: dict[int | str, dict[str, Any]] = {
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


@dataclass
class Guard:
    app: ASGIApp
    token: str
    most_upload_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, most = Headers(scope=scope), self._most_bytes(scope)
        answer = self.app
        if scope["path"].startswith(API) and not self._is_known(headers):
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
        """Only uploads are written out as they come, and only a network's parts are PUT."""
        if scope["path"] == f"{API}/files":
            return self.most_upload_bytes
        is_part = scope["method"] == "PUT"
        return min(self.most_upload_bytes, MOST_PART_BYTES) if is_part else MOST_JSON_BYTES


def _too_large(most: int) -> str:
    return f"that is too large: the limit here is {most:,} bytes"


def _up_to(most: int, receive: Receive) -> Receive:
    """For a body that does not state its length."""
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


def explain_failures(app: FastAPI) -> None:
    kinds = BrisknetError, RequestValidationError, ClientDisconnect, MemoryError
    for kind in (*kinds, OSError, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explained)


async def _explained(request: Request, error: Exception) -> JSONResponse:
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
    if isinstance(cause := found.get("ctx", {}).get("error"), BrisknetError):
        return str(cause)
    place = ".".join(map(str, found["loc"][1:] or found["loc"]))
    is_unknown = found["type"] == "extra_forbidden"
    return f"{place}: {'there is no such setting' if is_unknown else found['msg']}"


def _refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": reason.encode(errors="replace").decode()}, status, headers)
