"""The server's Dask cluster: its own, which other machines may join, or one that exists."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask.config
from distributed import Client

import brisknet
from brisknet.errors import BrisknetError
from brisknet.hosts import with_port
from brisknet.parallel.on_dask.cluster import connected
from brisknet.parallel.on_dask.hosting import OWN_WORKERS, own_cluster
from brisknet.server.folder import WORKER_KEY, WORKER_PORT, Folder
from brisknet.server.interface import Interface

CONFIG = {
    **OWN_WORKERS,
    "distributed.comm.timeouts.connect": "5s",
    "distributed.scheduler.worker-ttl": "60s",
}
VERSION = "brisknet-version"


class BorrowedCluster(ExitStack):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address
        self._client: Any = None

    def client(self) -> Any:
        """A new one after an outage, since Dask's gives up for good."""
        if self._client is None or self._client.status == "closed":
            self.close()
            self._client = self.enter_context(connected(self._address)).client
        return self._client


@contextmanager
def servers_cluster(
    folder: Folder, interface: Interface, port: int | None, workers: int
) -> Iterator[Any]:
    """Start the server's own cluster, and give its client."""
    host = "" if interface.is_dual_stack else interface.address
    place = host, _port(folder, interface, port)
    with (
        dask.config.set(CONFIG),
        own_cluster(folder.secret(WORKER_KEY), workers, folder.scratch, *place) as cluster,
        Client(cluster, set_as_default=False) as client,  # type: ignore[no-untyped-call]
    ):
        client.set_metadata(VERSION, brisknet.__version__)
        yield client


def _port(folder: Folder, interface: Interface, wanted: int | None) -> int:
    """The same as last time if it can be, so that lent machines find their way back."""
    for port in [wanted] if wanted else [int(folder.recalled(WORKER_PORT) or 0), 0]:
        with suppress(OSError), interface.listener(port) as trial:
            return int(folder.remembered(WORKER_PORT, str(trial.getsockname()[1])))
    raise BrisknetError(f"cannot listen for workers on {interface.address}, port {wanted or 'any'}")


def invitation(folder: Folder, interface: Interface) -> str:
    """Give the address and key that `brisknet worker` takes."""
    place = with_port(interface.name, int(folder.recalled(WORKER_PORT)))
    return f"tls://{place}/{folder.secret(WORKER_KEY)}"
