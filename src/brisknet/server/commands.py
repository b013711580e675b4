"""The commands `serve` and `worker`. Each imports its implementation only when it runs."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from brisknet.errors import BrisknetError, missing_extra
from brisknet.server.limits import Limits

_MEGA = 1_000_000
_MOST_WORKERS = 256


def serve(
    port: Annotated[
        int, typer.Option(help="The port for HTTP; 0 takes any that is free.", min=0, max=65535)
    ] = 8750,
    folder: Annotated[
        Path | None,
        typer.Option(
            help="Where to keep data, jobs and models.  [default: among the user's own data]"
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on: 0.0.0.0 is all of IPv4, and :: is all.")
    ] = "127.0.0.1",
    certificate: Annotated[
        Path | None,
        typer.Option(
            help="For HTTPS: a PEM file with a certificate and its key.  [default: its own]"
        ),
    ] = None,
    plain_http: Annotated[
        bool,
        typer.Option(
            help="Use no HTTPS with --host, which shows the token and data to the network."
        ),
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(
            help="Workers on this machine.  [default: one a core]", min=0, max=_MOST_WORKERS
        ),
    ] = None,
    worker_port: Annotated[
        int | None,
        typer.Option(help="The port for lent machines.  [default: as last time]", min=1, max=65535),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(help="A Dask scheduler to use, in place of its own.", metavar="ADDRESS"),
    ] = None,
    max_upload: Annotated[
        int, typer.Option(help="The largest file to accept.", min=1, metavar="MB")
    ] = (Limits.upload_bytes // _MEGA),
    max_weights: Annotated[
        int, typer.Option(help="The most weights in a model.", min=1, metavar="N")
    ] = Limits.weights,
    max_queue: Annotated[int, typer.Option(help="The most jobs that wait.", min=1, metavar="N")] = (
        Limits.queued_jobs
    ),
    max_memory: Annotated[
        int | None,
        typer.Option(
            help="The most memory for a job.  [default: 80% of its machine's]", min=1, metavar="MB"
        ),
    ] = None,
) -> None:
    """Run a training server, and print the link to its page."""
    _require("fastapi", "uvicorn", "distributed", "cryptography")
    from brisknet.server import serving

    if cluster and (workers is not None or worker_port):
        raise BrisknetError("--workers and --worker-port are for its own cluster, not --cluster")
    if certificate and plain_http:
        raise BrisknetError("--certificate is for HTTPS, so leave out --plain-http")
    serving.serve(
        folder or platformdirs.user_data_path("brisknet") / "server",
        serving.ListenOptions(host, port, certificate, plain_http),
        serving.ClusterOptions(cluster, worker_port, _cores() if workers is None else workers),
        Limits(max_upload * _MEGA, max_weights, max_queue, max_memory and max_memory * _MEGA),
    )


def worker(
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS", help="As the server prints it: tls://HOST:PORT/KEY.")
    ],
    workers: Annotated[
        int | None,
        typer.Option(
            help="How many workers to lend.  [default: one a core]", min=1, max=_MOST_WORKERS
        ),
    ] = None,
) -> None:
    """Lend this machine to a training server, until Ctrl-C."""
    _require("distributed", "cryptography")
    from brisknet.server.cluster import lend

    lend(address, workers or _cores())


def _require(*packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise missing_extra("this command", "server")


def _cores() -> int:
    from brisknet.backends.cpu.team import allowed_threads

    return allowed_threads(None)
