"""Reaching a Dask cluster, or starting one on this machine."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from brisknet.backends.cpu.team import allowed_threads
from brisknet.errors import BrisknetError, missing_extra
from brisknet.terminal import remark

if TYPE_CHECKING:
    from brisknet.parallel.grid.workers import Cluster

OWN_WORKERS = {
    # Or a worker that is down again just that long after it died is given up for good.
    "distributed.deploy.lost-worker-timeout": "365d",
    # Dask would set its workers' limit of one thread in this process too.
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.nanny.environ": {"OMP_NUM_THREADS": "1"},
    # A fork of a process that has begun to use a GPU cannot use it.
    "distributed.worker.multiprocessing-method": "spawn",
    # Dask's watch on itself would wake a hundred times a second, on the cores that train.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    # Ctrl-C reaches them too, but it is for the process that started them.
    "distributed.worker.preload": ["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
}
_MOST_LOCAL_WORKERS = 256
_SECONDS_TO_CONNECT = 10


@contextmanager
def connected(where: str | None) -> Iterator["Cluster"]:
    """Without an address, to the program's own Dask client, or else to a worker for each core."""
    if not find_spec("distributed"):
        raise missing_extra("this plan", "cluster")
    import dask.config
    from distributed import default_client
    from distributed.comm.core import CommClosedError

    from brisknet.parallel.grid.workers import Cluster

    with ExitStack() as stack:
        client = None
        with suppress(ValueError):
            client = None if where else default_client()  # type: ignore[no-untyped-call]
        client = client or _new_client(where or "local", stack)
        cluster = Cluster(client, dask.config.get("brisknet.workers", None))
        if not cluster.workers():
            remark("The cluster has no workers. Work will start when one joins.")
        try:
            yield cluster
        except CommClosedError:
            raise BrisknetError("the connection to the Dask scheduler was lost") from None


def is_address(where: str | None) -> bool:
    """Of a scheduler, whose workers may have what this machine lacks."""
    return bool(where and where.strip().lower().partition(":")[0] != "local")


def _new_client(where: str, stack: ExitStack) -> Any:
    from distributed import Client

    kind, _, count = where.strip().lower().partition(":")
    scheduler = stack.enter_context(_local(count)) if kind == "local" else _address(where.strip())
    try:
        return stack.enter_context(
            Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)  # type: ignore[no-untyped-call]
        )
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise BrisknetError(f"cannot reach a Dask scheduler at {where}: {error}") from None


def _address(where: str) -> str:
    """Dask would try for half a minute, and then not say what is wrong."""
    import dask.config

    if not re.search(r".:\d+$", where):
        raise BrisknetError(f"a cluster is local:N or a scheduler's tcp://HOST:PORT, not {where!r}")
    if where.startswith("tls:") and not dask.config.get("distributed.comm.tls.ca-file", None):
        raise BrisknetError(
            f"{where} needs certificates: set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, and the same "
            "with CLIENT__CERT and CLIENT__KEY in place of CA_FILE"
        )
    return where


def _local(count: str) -> Any:
    import dask.config
    from distributed import LocalCluster

    count = count or str(allowed_threads(None))
    if not (count.isdecimal() and 1 <= int(count) <= _MOST_LOCAL_WORKERS):
        raise BrisknetError(f"local:N takes from 1 to {_MOST_LOCAL_WORKERS} workers, not {count!r}")
    with dask.config.set(OWN_WORKERS):
        return LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=int(count),
            threads_per_worker=1,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or it serves HTTP to all
        )
