"""Requests to a server, and its refusals as errors.

They pass by any proxy if the server is on this machine, and go only to a server that is verified.
"""

import hashlib
import http.client
import json
import os
import re
import shutil
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import SplitResult, parse_qs, unquote, urlencode, urlsplit

from brisknet.errors import BrisknetError
from brisknet.events import remark
from brisknet.files import replacing
from brisknet.hosts import is_loopback, is_wildcard
from brisknet.terminal import printable

REMARKS_HEADER = "Brisknet-Remarks"
"""An answer that is a file has a JSON list there, of what was odd in making it."""
REPORT_HEADER = "Brisknet-Report"
"""An export's answer has there what its command prints with --json."""
_SECONDS_OF_SILENCE = 660
"""More than the server allows for a prediction."""
_BROKEN = ConnectionError, TimeoutError, ssl.SSLError
_OF_A_PROXY = 502, 503, 504


class UnreachableError(BrisknetError):
    """The server did not answer, so it may be worth asking again."""


class Connection:
    """Sends requests to the routes under a server's /api, with its token."""

    def __init__(self, link: str, token: str | None = None) -> None:
        self._link = ServerLink.parse(link, token)
        self.url = self._link.url

    def ask(self, method: str, route: str, body: object = None, **query: object) -> Any:
        """Give the answer's JSON. A body is sent as JSON, unless it is bytes or an open file."""
        with self.answer(method, route, body, **query) as answer:
            return json.loads(answer.read() or "null")

    def download(
        self, path: Path, method: str, route: str, body: object = None, **query: object
    ) -> Any:
        """Save the answer whole or not at all, pass on its remarks, and give its report."""
        asking = self.answer(method, route, body, **query)
        with asking as answer, replacing(path) as draft, draft.open("wb") as file:
            shutil.copyfileobj(answer, file)
            if answer.length:
                raise UnreachableError(f"{self.url} broke off while it sent {path}")
        for each in json.loads(answer.headers.get(REMARKS_HEADER, "[]")):
            remark(printable(each))
        return json.loads(answer.headers.get(REPORT_HEADER, "{}"))

    @contextmanager
    def answer(
        self, method: str, route: str, body: object = None, **query: object
    ) -> Iterator[http.client.HTTPResponse]:
        """Open the answer for reading. Any failure becomes a `BrisknetError`."""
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


@dataclass(frozen=True)
class ServerLink:
    """The link that a server prints: its address, token and certificate's fingerprint."""

    url: str
    token: str = field(repr=False)
    fingerprint: bytes | None
    """The SHA-256 hash of the only certificate to accept. Without it, an authority must vouch."""
    is_local: bool

    @classmethod
    def parse(cls, link: str, token: str | None = None) -> Self:
        """Read a link, which may lack its scheme and its token.

        A token that is given apart may be all that follows `token=` in the link.
        """
        parts = _split(link.strip())
        fields = parse_qs(f"{parts.fragment}&{parts.query}", keep_blank_values=True)
        given = token or fields.get("token", [""])[0] or os.environ.get("BRISKNET_TOKEN", "")
        token, *after_token = given.strip().split("&fingerprint=")
        if not (token.isascii() and token.isprintable()):
            raise BrisknetError("that is not a token. Copy the link that the server prints.")
        stated = fields.get("fingerprint") or after_token
        fingerprint = _fingerprint(stated[0]) if stated else None
        host = unquote(parts.hostname or "")
        is_local = is_loopback(host) or is_wildcard(host)
        scheme = parts.scheme or ("http" if is_local and not fingerprint else "https")
        if fingerprint and scheme == "http":
            raise BrisknetError("a server that has a fingerprint speaks HTTPS: use https://")
        url = f"{scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        return cls(url, token, fingerprint, is_local)


@cache
def opener_for(is_local: bool, fingerprint: bytes | None) -> urllib.request.OpenerDirector:
    """Build an opener that takes the system's proxies, unless the server is on this machine."""
    proxies = urllib.request.ProxyHandler({} if is_local else None)
    pinning = [_PinningHandler(fingerprint)] if fingerprint else []
    return urllib.request.build_opener(proxies, *pinning)


def _refusal(place: str, error: urllib.error.HTTPError) -> BrisknetError:
    try:
        return BrisknetError(printable(str(json.load(error)["detail"])))
    except (ValueError, KeyError, TypeError, OSError, http.client.HTTPException):
        kind = UnreachableError if error.code in _OF_A_PROXY else BrisknetError
        return kind(printable(f"{place} does not answer as a brisknet server would: {error}"))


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


def _split(link: str) -> SplitResult:
    try:
        parts = urlsplit(link if "://" in link else f"//{link}")
        if parts.scheme in ("", "http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise BrisknetError("a server's address is the link that it prints: https://HOST:PORT/…")


def _fingerprint(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", digits := text.replace(":", "")):
        raise BrisknetError("the fingerprint is not whole. Copy the link that the server prints.")
    return bytes.fromhex(digits)


class _PinningHandler(urllib.request.HTTPSHandler):
    """Opens HTTPS connections only to the certificate that has this fingerprint."""

    def __init__(self, fingerprint: bytes) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The fingerprint takes the place of authorities, names and dates.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        super().__init__(context=context)
        self._connect = partial(_PinnedConnection, fingerprint=fingerprint, context=context)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(self._connect, request)


class _PinnedConnection(http.client.HTTPSConnection):
    def __init__(self, host: str, *, fingerprint: bytes, **options: Any) -> None:
        super().__init__(host, **options)
        self._fingerprint = fingerprint

    def connect(self) -> None:
        """Shake hands and check the certificate, before any of the request is sent."""
        super().connect()
        found = hashlib.sha256(self.sock.getpeercert(binary_form=True) or b"").digest()
        if found != self._fingerprint:
            self.close()
            raise ssl.SSLCertVerificationError(
                ssl.SSL_ERROR_SSL,
                "it does not have the link's fingerprint, so the server has a new one, or "
                "something else answers in its place",
            )
