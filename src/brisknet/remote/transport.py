"""How requests travel: past any proxy to this machine, and only to a server that is verified."""

import hashlib
import http.client
import ssl
import urllib.request
from functools import cache, partial
from typing import Any


@cache
def opener_for(is_local: bool, fingerprint: bytes | None) -> urllib.request.OpenerDirector:
    """Build an opener that takes the system's proxies, unless the server is on this machine."""
    proxies = urllib.request.ProxyHandler({} if is_local else None)
    pinning = [_PinningHandler(fingerprint)] if fingerprint else []
    return urllib.request.build_opener(proxies, *pinning)


class _PinningHandler(urllib.request.HTTPSHandler):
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
