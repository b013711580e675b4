"""The clusters that brisknet starts itself, for one fit or for a server.

Dask runs code for whoever connects, so even on loopback they admit only the holders of a secret.
"""

import hashlib
import logging
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dask.config
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from distributed import Nanny, Scheduler, SpecCluster

from brisknet.hosts import with_port
from brisknet.parallel.on_dask.tls import ClusterSecurity

LOOPBACK = "127.0.0.1"
_PATIENCE = {"distributed.deploy.lost-worker-timeout": "365d"}
"""Dask reads this when a worker dies, and abandons a worker that takes longer to restart."""
OWN_WORKERS = {
    **_PATIENCE,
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
    # Dask always opens a port for its status pages, which would need no secret.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
"""Dask's configuration for the workers that brisknet starts."""
_NO_PAGES = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
WORKER = {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL, **_NO_PAGES}
_starting = threading.Lock()
"""Dask's settings are those of the whole process, so fits in threads must take turns."""


@contextmanager
def own_cluster(
    secret: str, workers: int, scratch: Path, host: str = LOOPBACK, port: int = 0
) -> Iterator[SpecCluster]:
    """Start a scheduler, and workers on loopback. An empty `host` is all of IPv4 and IPv6."""
    security = security_from(secret)
    shared = {"protocol": "tls", "security": security, "local_directory": str(scratch)}
    place = {"host": f"tls://{with_port(host, port)}", "port": port}
    scheduler = {"cls": _Scheduler, "options": shared | place | _NO_PAGES}
    worker = {"cls": Nanny, "options": shared | WORKER | {"host": LOOPBACK}}
    nannies = {f"local-{1 + each}": worker for each in range(workers)}
    with _starting, dask.config.set(OWN_WORKERS):
        cluster = SpecCluster(nannies, scheduler, security=security, silence_logs=logging.CRITICAL)  # type: ignore[no-untyped-call]
    with cluster, dask.config.set(_PATIENCE):
        yield cluster


@contextmanager
def private_scratch() -> Iterator[Path]:
    """Make a folder for Dask's files that no other account can enter.

    Dask's own has one name for all accounts, and it goes first on Python's path for imports.
    """
    within = dask.config.get("temporary-directory", None)
    if within:
        Path(within).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory("", "brisknet-", within, ignore_cleanup_errors=True) as name:
        try:
            yield Path(name)
        finally:  # or whoever made a folder of that name later could supply modules
            sys.path[:] = [each for each in sys.path if not Path(each).is_relative_to(name)]


def security_from(secret: str) -> Any:
    """Derive a cluster's TLS settings from one shared secret, so that joining takes no files.

    Both ends derive the same key from it, and the same certificate, which is the only one they
    trust.
    """
    seed = hashlib.sha256(b"brisknet cluster " + secret.encode()).digest()
    key = Ed25519PrivateKey.from_private_bytes(seed)
    key_text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    certificate = _certificate(key).public_bytes(Encoding.PEM).decode()
    roles = {
        f"tls_{role}_{part}": text
        for role in ("client", "scheduler", "worker")
        for part, text in (("key", key_text), ("cert", certificate))
    }
    return ClusterSecurity(require_encryption=True, tls_ca_file=certificate, **roles)  # type: ignore[no-untyped-call]


class _Scheduler(Scheduler):
    """Dask's scheduler, which never looks for this machine's public address."""

    async def listen(self, *place: Any, **options: Any) -> None:
        """Listen, and when that is on all addresses, tell local workers to use loopback.

        Dask would choose by looking up the route to a public name server.
        """
        await super().listen(*place, default_host=LOOPBACK, **options)  # type: ignore[no-untyped-call]


def _certificate(key: Ed25519PrivateKey) -> x509.Certificate:
    """Sign a certificate with its own key. Ed25519 is deterministic, so it never differs."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "brisknet")])
    start, end = (datetime(year, 1, 1, tzinfo=UTC) for year in (2000, 2999))
    return x509.CertificateBuilder(name, name, key.public_key(), 1, start, end).sign(key, None)
