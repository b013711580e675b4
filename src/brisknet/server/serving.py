"""The command `brisknet serve`: it opens the folder, starts the cluster and serves HTTP."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn

from brisknet.errors import BrisknetError
from brisknet.hosts import is_loopback, is_wildcard, with_port
from brisknet.server.cluster import BorrowedCluster, invitation, servers_cluster
from brisknet.server.dispatcher import Dispatcher
from brisknet.server.endpoint import Certificate, Interface, own_certificate
from brisknet.server.folder import TOKEN, Folder
from brisknet.server.limits import Limits
from brisknet.server.routes.application import application
from brisknet.server.routes.services import InlineTasks, Services
from brisknet.server.store import opened_store
from brisknet.terminal import tell


@dataclass(frozen=True)
class ListenOptions:
    """Where and how the server listens for HTTP."""

    host: str
    port: int
    certificate: Path | None
    """For HTTPS, with its key in the same file."""
    is_plain: bool
    """Whether plain HTTP is wanted even beyond loopback."""


@dataclass(frozen=True)
class ClusterOptions:
    """The address of a cluster to use, or else the port and size of the server's own."""

    cluster: str | None
    port: int | None
    local_workers: int


def serve(root: Path, place: ListenOptions, workers: ClusterOptions, limits: Limits) -> None:
    """Run a server on the folder `root`, until it is interrupted or terminated."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("distributed").addHandler(logging.NullHandler())
    os.umask(0o077)  # for all that it and its workers write
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        store = stack.enter_context(opened_store(root, limits))
        interface, listener = _listener(place)
        stack.enter_context(listener)
        certificate = _certificate(store.folder, interface, place)
        connect = _cluster(stack, store.folder, interface, workers)
        stack.enter_context((dispatcher := Dispatcher(store, connect)).running())
        token = store.folder.secret(TOKEN)
        app = application(Services(store, dispatcher, InlineTasks(store)), token)
        config = _config(app, certificate)
        tell(f"Serving from {store.folder.root}, with {len(dispatcher.workers)} worker(s).")
        if not workers.cluster:
            tell(f"To lend a machine: brisknet worker {invitation(store.folder, interface)}")
        _explain_link(interface, certificate)
        print(_link(interface, listener.getsockname()[1], token, certificate), flush=True)
        uvicorn.Server(config).run([listener])


def _listener(place: ListenOptions) -> tuple[Interface, socket.socket]:
    try:
        listener = (interface := Interface.named(place.host)).listener(place.port)
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BrisknetError(
            f"cannot listen on {place.host}, port {place.port}: {cause}. See --port and --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return interface, listener


def _certificate(folder: Folder, interface: Interface, place: ListenOptions) -> Certificate | None:
    if place.certificate:
        return Certificate(place.certificate)
    if place.is_plain or is_loopback(interface.address):
        return None
    return own_certificate(folder, [interface.name, *interface.addresses()])


def _cluster(
    stack: ExitStack, folder: Folder, interface: Interface, workers: ClusterOptions
) -> Callable[[], Any]:
    """Start or join the cluster, and give a function that gives its client."""
    if workers.cluster:
        return stack.enter_context(BorrowedCluster(workers.cluster)).client
    cluster = servers_cluster(folder, interface, workers.port, workers.local_workers)
    client = stack.enter_context(cluster)
    return lambda: client


def _config(app: Any, certificate: Certificate | None) -> uvicorn.Config:
    file, key = (certificate.file, certificate.key_file) if certificate else (None, None)
    config = uvicorn.Config(
        app, log_level="warning", ssl_certfile=file, ssl_keyfile=key, timeout_graceful_shutdown=2
    )
    try:
        config.load()
    except OSError as error:
        raise BrisknetError(
            f"{file} must hold a certificate and its key, as PEM: {error}"
        ) from None
    return config


def _explain_link(interface: Interface, certificate: Certificate | None) -> None:
    if is_wildcard(interface.address) and (addresses := ", ".join(interface.addresses())):
        tell(f"Where the name {interface.name} is not known, use an address: {addresses}.")
    if certificate and certificate.fingerprint:
        tell(
            f"A browser will warn of its certificate, which is {certificate.file}. Accept it only "
            f"if its SHA-256 fingerprint is {certificate.fingerprint.hex(':').upper()}."
        )


def _link(interface: Interface, port: int, token: str, certificate: Certificate | None) -> str:
    scheme = "https" if certificate else "http"
    link = f"{scheme}://{with_port(interface.name, port)}/#token={token}"
    if certificate and certificate.fingerprint:
        link += f"&fingerprint={certificate.fingerprint.hex()}"
    return link
