"""Requests to a server, and its refusals as errors."""

import http.client
import json
import os
import shutil
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

from brisknet.errors import BrisknetError
from brisknet.files import replacing
from brisknet.remote.link import Link
from brisknet.remote.transport import opener_for
from brisknet.terminal import printable

_SECONDS_OF_SILENCE = 660
"""More than the server allows for a prediction."""


class UnreachableError(BrisknetError):
    pass


class Connection:
    def __init__(self, link: str, token: str | None = None) -> None:
        self._link = Link.parse(link, token)
        self.url = self._link.url

    def ask(self, method: str, route: str, body: object = None, **query: object) -> Any:
        """The answer's JSON. A body is sent as JSON too, unless it is bytes or an open file."""
        with self.answer(method, route, body, **query) as answer:
            return json.loads(answer.read() or "null")

    def download(
        self, path: Path, method: str, route: str, body: object = None, **query: object
    ) -> None:
        asking = self.answer(method, route, body, **query)
        with asking as answer, replacing(path) as draft, draft.open("wb") as file:
            shutil.copyfileobj(answer, file)
            if answer.length:
                raise UnreachableError(f"{self.url} broke off while it sent {path}")

    @contextmanager
    def answer(
        self, method: str, route: str, body: object = None, **query: object
    ) -> Iterator[http.client.HTTPResponse]:
        given = urlencode({name: each for name, each in query.items() if each is not None})
        content, headers = _encoded(body)
        request = urllib.request.Request(
            f"{self.url}/api{route}?{given}".rstrip("?"), content, headers, method=method
        )
        request.add_unredirected_header("Authorization", f"Bearer {self._link.token}")
        opener, server = opener_for(self._link.is_local, self._link.fingerprint), request.host

        def place() -> str:
            """Name the server, and the proxy if urllib has turned the request to one."""
            is_direct = request.host == server
            return self.url if is_direct else f"{self.url} (through the proxy {request.host})"

        try:
            with opener.open(request, timeout=_SECONDS_OF_SILENCE) as answer:
                yield answer
        except urllib.error.HTTPError as error:
            with error:
                raise _refusal(place(), error) from None
        except (urllib.error.URLError, http.client.HTTPException, *_BROKEN) as error:
            raise self._failure(place(), getattr(error, "reason", None) or error) from None

    def _failure(self, place: str, reason: object) -> BrisknetError:
        said = printable(str(reason))
        if isinstance(reason, ssl.SSLCertVerificationError):
            return BrisknetError(
                f"{place} was sent nothing, since its certificate cannot be verified: {said}. "
                "Use the whole link that the server prints now, with its fingerprint."
            )
        if isinstance(reason, ConnectionResetError) and self.url.startswith("http:"):
            said += ". If its link starts with https, use that"
        return UnreachableError(f"cannot reach a server at {place}: {said}")


def _refusal(place: str, error: urllib.error.HTTPError) -> BrisknetError:
    try:
        return BrisknetError(printable(str(json.load(error)["detail"])))
    except (ValueError, KeyError, TypeError, OSError, http.client.HTTPException):
        kind = UnreachableError if error.code in _OF_A_PROXY else BrisknetError
        return kind(printable(f"{place} does not answer as a brisknet server would: {error}"))


_BROKEN = ConnectionError, TimeoutError, ssl.SSLError
_OF_A_PROXY = 502, 503, 504


def _encoded(body: Any) -> tuple[bytes | IO[bytes] | None, dict[str, str]]:
    if body is None:
        return None, {}
    if isinstance(body, dict | list):
        return json.dumps(body, default=_plain).encode(), {"Content-Type": "application/json"}
    size = len(body) if isinstance(body, bytes) else os.fstat(body.fileno()).st_size
    return body, {"Content-Type": "application/octet-stream", "Content-Length": str(size)}


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # as NumPy's numbers and arrays have
        raise BrisknetError(f"{value!r} cannot be sent to a server")
    return value.tolist()
