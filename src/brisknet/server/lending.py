"""brisknet worker"""

import asyncio
import logging
import os
import secrets
import signal
import socket
import time
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

import dask.config
from distributed import Client, Nanny

import brisknet
from brisknet.errors import BrisknetError
from brisknet.parallel.on_dask.hosting import WORKER, private_scratch, security_from
from brisknet.server.cluster import CONFIG, VERSION
from brisknet.terminal import printable, tell

_SECONDS_BETWEEN_TRIES = 2


def lend(invitation: str, workers: int) -> None:
    """Until it is interrupted or terminated. Once it has joined, it outlasts the server."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    address, security = _understood(invitation)
    logging.disable(logging.CRITICAL)
    dask.config.set(CONFIG)
    try:
        _greet(address, security)
    except OSError as error:
        raise BrisknetError(
            f"cannot join {address}. Is the server running, and the key its own? ({error})"
        ) from None
    with private_scratch() as scratch, dask.config.set({"temporary-directory": str(scratch)}):
        while True:
            try:
                _greet(address, security)
                asyncio.run(_work(address, security, workers))
                tell("The server has gone. Waiting for it to come back.")
            except (OSError, RuntimeError):
                time.sleep(_SECONDS_BETWEEN_TRIES)


def _understood(invitation: str) -> tuple[str, Any]:
    try:
        parts = urlsplit(invitation.strip())
        key = parts.path.strip("/") or os.environ.get("BRISKNET_WORKER_KEY")
        if parts.scheme == "tls" and parts.hostname and parts.port and key:
            return f"tls://{parts.netloc}", security_from(key)
    except ValueError:
        pass
    raise BrisknetError("give the address that the server prints for workers: tls://HOST:PORT/KEY")


def _greet(address: str, security: Any) -> None:
    with Client(address, security=security, set_as_default=False) as client:  # type: ignore[no-untyped-call]
        version = client.get_metadata(VERSION, None)
    if version is None:
        raise ConnectionError("it is still starting, or is not a brisknet server")
    if version != brisknet.__version__:
        theirs, ours = printable(str(version)), brisknet.__version__
        raise BrisknetError(f"the server runs brisknet {theirs}, and this is {ours}")


async def _work(address: str, security: Any, count: int) -> None:
    name = f"{socket.gethostname()}-{secrets.token_hex(2)}"
    options: dict[str, Any] = WORKER | {"security": security, "death_timeout": 30}
    nannies = [Nanny(address, name=f"{name}-{1 + each}", **options) for each in range(count)]
    async with AsyncExitStack() as stack:
        await asyncio.gather(*map(stack.enter_async_context, nannies))
        tell(f"Lending {count} worker(s) to {address}, as {name}. Ctrl-C takes them back.")
        await asyncio.gather(*(each.finished() for each in nannies))  # type: ignore[no-untyped-call]
