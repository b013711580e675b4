"""`train` and `sweep` with --server: the command runs there, and its output comes here."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from brisknet.cli.arguments import options
from brisknet.cli.arguments.training_options import TrainingOptions
from brisknet.cli.reports.destinations import ModelDestination, Target
from brisknet.cli.reports.output import say, show
from brisknet.errors import BrisknetError
from brisknet.files import replacing
from brisknet.formats import model_file
from brisknet.remote.client import Client
from brisknet.remote.job import Job, fetch
from brisknet.settings import ON_MPI
from brisknet.terminal import remark

if TYPE_CHECKING:
    from brisknet.cli.commands.sweep.destinations import Destinations

_FOR_THIS_END = ("server", "output", "plot", "best", "force", "as_json")


def train(training: TrainingOptions, destination: ModelDestination, as_json: bool) -> None:
    if training.target:
        destination.check_target(Target.named(training.target))
    _fetch_model(job := _finished(training, Client.train), destination)
    summary = {"model": str(destination.path), **(job.result or {})}
    show(summary if as_json else summary | {"inputs": None}, as_json)


def sweep(training: TrainingOptions, destinations: "Destinations", as_json: bool) -> None:
    if destinations.plot and destinations.plot.suffix.lower() != ".png":
        raise BrisknetError("a server draws its plots as .png")
    status = (job := _finished(training, Client.sweep)).status()
    if as_json:
        show(status["result"], as_json)
    for line in [] if as_json else status["output"].splitlines():
        say(line)
    for result, title, path in (
        ("table", "table", destinations.table),
        ("model", "best model", destinations.best),
    ):
        if path:
            fetch(job, result, path)
            remark(f"The {title} is in {path}.")
    if destinations.plot:
        _fetch_plot(job, destinations.plot)


def _fetch_model(job: Job, destination: ModelDestination) -> None:
    """Without --target, only the finished model tells what it predicts."""
    with replacing(destination.path) as draft:
        fetch(job, "model", draft)
        if destination.earlier:
            model = model_file.read(draft).model
            try:
                destination.check_target(Target.of(model.encoding, model.decoding))
            except BrisknetError as error:
                raise BrisknetError(f"{error} The server keeps it as job {job.id}.") from None


def _fetch_plot(job: Job, path: Path) -> None:
    try:
        job.download(path)
        remark(f"The plot is in {path}.")
    except BrisknetError as error:
        remark(f"There is no plot, for which the worker needs Matplotlib: {error}")


def _finished(training: TrainingOptions, submit: Callable[..., Job]) -> Job:
    given = _typed(training.context)
    job = submit(Client(training.context.params["server"]), **given)
    try:
        return job.wait(verbose=True)
    except KeyboardInterrupt:
        job.cancel()
        remark(
            f"Interrupted, and job {job.id} is cancelled. The same command with --resume goes on."
        )
        raise typer.Exit(130) from None


def _typed(context: typer.Context) -> dict[str, Any]:
    if "server" not in (typed := options.typed(context)):
        raise BrisknetError("--workers belongs with --server. Here, use --cluster local:N.")
    if "cluster" in typed:
        raise BrisknetError("leave out --cluster, since the server has its own. Ask for --workers.")
    if (plan := context.params["parallel"]) in ON_MPI:
        raise BrisknetError(
            f"the parallel plan {plan} needs MPI's ranks, and a server has Dask's workers. "
            "Use trials, ensemble, chips or auto."
        )
    return {name: context.params[name] for name in typed if name not in _FOR_THIS_END}
