"""Reaching a Dask cluster, or starting one on this machine."""

import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from brisknet.errors import BrisknetError, missing_extra
from brisknet.events import remark

if TYPE_CHECKING:
    from brisknet.parallel.on_dask.workers import Cluster

_MOST_LOCAL_WORKERS = 256
_SECONDS_TO_CONNECT = 10


@contextmanager
def connected(where: str | None) -> Iterator["Cluster"]:
    """Connect to a cluster: "local", "local:N", or a scheduler's address.

    With None, it is the program's own Dask client, or else a new local worker for each core.
    """
    if not find_spec("distributed"):
        raise missing_extra("this plan", "cluster")
    import dask.config
    from distributed import default_client
    from distributed.comm.core import CommClosedError

    from brisknet.parallel.on_dask.workers import Cluster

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
    """Tell whether `where` names a scheduler, whose workers may have what this machine lacks."""
    return bool(where and where.strip().lower().partition(":")[0] != "local")


def _new_client(where: str, stack: ExitStack) -> Any:
    from distributed import Client

    from brisknet.parallel.on_dask.tls import ClusterSecurity

    kind, _, count = where.strip().lower().partition(":")
    scheduler = _local(count, stack) if kind == "local" else _address(where.strip())
    options: dict[str, Any] = {"timeout": _SECONDS_TO_CONNECT, "set_as_default": False}
    try:
        if kind == "tls":
            options["security"] = ClusterSecurity()  # type: ignore[no-untyped-call]
        return stack.enter_context(Client(scheduler, **options))  # type: ignore[no-untyped-call]
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise BrisknetError(f"cannot reach a Dask scheduler at {where}: {error}") from None


def credentials_of(security: Any) -> dict[str, Any]:
    """Give the Dask settings with which a client joins a cluster as a worker of it does."""
    return {
        "distributed.comm.tls.ca-file": security.tls_ca_file,
        "distributed.comm.tls.client.cert": security.tls_worker_cert,
        "distributed.comm.tls.client.key": security.tls_worker_key,
    }


def _address(where: str) -> str:
    """Check a scheduler's address. Dask would try for half a minute, and not say what is wrong."""
    import dask.config

    if not re.search(r".:\d+$", where):
        raise BrisknetError(f"a cluster is local:N or a scheduler's tcp://HOST:PORT, not {where!r}")
    if where.startswith("tls:") and not dask.config.get("distributed.comm.tls.ca-file", None):
        raise BrisknetError(
            f"{where} needs certificates: set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, and the same "
            "with CLIENT__CERT and CLIENT__KEY in place of CA_FILE"
        )
    return where


def _local(count: str, stack: ExitStack) -> Any:
    from brisknet.backends.cpu.team import allowed_threads  # a server's workers need no LLVM

    count = count or str(allowed_threads(None))
    if not (count.isdecimal() and 1 <= int(count) <= _MOST_LOCAL_WORKERS):
        raise BrisknetError(f"local:N takes from 1 to {_MOST_LOCAL_WORKERS} workers, not {count!r}")
    if not find_spec("cryptography"):
        raise missing_extra("this plan", "cluster")
    from brisknet.parallel.on_dask.hosting import own_cluster, private_scratch

    scratch = stack.enter_context(private_scratch())
    return stack.enter_context(own_cluster(secrets.token_hex(24), int(count), scratch))
