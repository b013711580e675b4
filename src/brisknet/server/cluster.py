"""The server's Dask cluster, which is its own or one that exists, and machines lent to it."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import dask.config
from distributed import Client, Nanny

import brisknet
from brisknet.errors import BrisknetError
from brisknet.hosts import with_port
from brisknet.parallel.on_dask.cluster import connected
from brisknet.parallel.on_dask.hosting import (
    OWN_WORKERS,
    WORKER,
    own_cluster,
    private_scratch,
    security_from,
)
from brisknet.server.endpoint import Interface
from brisknet.server.folder import WORKER_KEY, WORKER_PORT, Folder
from brisknet.terminal import printable, tell

_CONFIG = {
    **OWN_WORKERS,
    "distributed.comm.timeouts.connect": "5s",
    "distributed.scheduler.worker-ttl": "60s",
}
_VERSION = "brisknet-version"
_SECONDS_BETWEEN_TRIES = 2


@contextmanager
def servers_cluster(
    folder: Folder, interface: Interface, port: int | None, workers: int
) -> Iterator[Any]:
    """Start the server's own cluster, and give its client."""
    host = "" if interface.is_dual_stack else interface.address
    place = host, _port(folder, interface, port)
    with (
        dask.config.set(_CONFIG),
        own_cluster(folder.secret(WORKER_KEY), workers, folder.scratch, *place) as cluster,
        Client(cluster, set_as_default=False) as client,  # type: ignore[no-untyped-call]
    ):
        client.set_metadata(_VERSION, brisknet.__version__)
        yield client


def invitation(folder: Folder, interface: Interface) -> str:
    """Give the address and key that `brisknet worker` takes."""
    place = with_port(interface.name, int(folder.recalled(WORKER_PORT)))
    return f"tls://{place}/{folder.secret(WORKER_KEY)}"


class BorrowedCluster(ExitStack):
    """A connection to the scheduler of `--cluster`."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address
        self._client: Any = None

    def client(self) -> Any:
        """Give the client: a new one after an outage, since Dask's gives up for good."""
        if self._client is None or self._client.status == "closed":
            self.close()
            self._client = self.enter_context(connected(self._address)).client
        return self._client


def lend(link: str, workers: int) -> None:
    """Lend this machine's cores to a server, until it is interrupted or terminated.

    This is `brisknet worker`. Once it has joined, it waits for a server that goes away.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    address, security = _parse_invitation(link)
    logging.disable(logging.CRITICAL)
    dask.config.set(_CONFIG)
    try:
        _check_version(address, security)
    except OSError as error:
        raise BrisknetError(
            f"cannot join {address}. Is the server running, and the key its own? ({error})"
        ) from None
    with private_scratch() as scratch, dask.config.set({"temporary-directory": str(scratch)}):
        while True:
            try:
                _check_version(address, security)
                asyncio.run(_work(address, security, workers))
                tell("The server has gone. Waiting for it to come back.")
            except (OSError, RuntimeError):
                time.sleep(_SECONDS_BETWEEN_TRIES)


def _port(folder: Folder, interface: Interface, wanted: int | None) -> int:
    """Choose a port: the last one if it is free, so lent machines find their way back."""
    for port in [wanted] if wanted else [int(folder.recalled(WORKER_PORT) or 0), 0]:
        with suppress(OSError), interface.listener(port) as trial:
            return int(folder.remembered(WORKER_PORT, str(trial.getsockname()[1])))
    raise BrisknetError(f"cannot listen for workers on {interface.address}, port {wanted or 'any'}")


def _parse_invitation(link: str) -> tuple[str, Any]:
    """Give the scheduler's address, and the TLS credentials that follow from the key."""
    try:
        parts = urlsplit(link.strip())
        key = parts.path.strip("/") or os.environ.get("BRISKNET_WORKER_KEY")
        if parts.scheme == "tls" and parts.hostname and parts.port and key:
            return f"tls://{parts.netloc}", security_from(key)
    except ValueError:
        pass
    raise BrisknetError("give the address that the server prints for workers: tls://HOST:PORT/KEY")


def _check_version(address: str, security: Any) -> None:
    with Client(address, security=security, set_as_default=False) as client:  # type: ignore[no-untyped-call]
        version = client.get_metadata(_VERSION, None)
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
