"""TLS connections for Dask, of which one can fail without taking the others with it.

With a recent OpenSSL, such as conda's, Python leaves a connection's reset in the thread's queue of
errors, and raises it again on the next connection that has to wait (CPython's gh-148594). Dask
would then give up a healthy worker for good.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Security


class ClusterSecurity(Security):
    """Dask's TLS settings, with sockets that keep their errors to themselves."""

    def get_connection_args(self, role: str) -> Any:
        return _with_own_sockets(super().get_connection_args(role))  # type: ignore[no-untyped-call]

    def get_listen_args(self, role: str) -> Any:
        return _with_own_sockets(super().get_listen_args(role))  # type: ignore[no-untyped-call]


def _with_own_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    if context := arguments["ssl_context"]:  # A role without a certificate has none.
        context.sslsocket_class = _Socket
    return arguments


class _Socket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        with _clearing_errors():
            super().do_handshake(block)

    def read(self, *arguments: Any, **options: Any) -> Any:
        with _clearing_errors():
            return super().read(*arguments, **options)

    def send(self, *arguments: Any, **options: Any) -> int:
        with _clearing_errors():
            return super().send(*arguments, **options)


@contextmanager
def _clearing_errors() -> Iterator[None]:
    """Empty OpenSSL's queue after an error of the system, by causing an `SSLError`, which does."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, ssl.SSLError):
            with suppress(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
        raise
