"""`train` and `sweep` with --server: the work is done there, and its results come here."""

from collections.abc import Callable
from pathlib import Path

from brisknet.api.destinations import ModelDestination, Target
from brisknet.api.reports import Result, UnfinishedError, training_lines
from brisknet.api.sweeps.running import SweepFiles
from brisknet.api.training import destination_of
from brisknet.config.choices import ON_MPI
from brisknet.config.requests import LearningRequest, SweepRequest, TrainRequest
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.files import replacing
from brisknet.formats import model_file
from brisknet.remote.client import Client, Job, fetch
from brisknet.remote.connection import UnreachableError


def train(request: TrainRequest, server: str | None, workers: int | None) -> Result:
    destination = destination_of(request)
    assert destination
    if request.target and destination.earlier and destination.earlier.columns:
        destination.check_target(Target.named(request.target))
    _fetch_model(job := _finished(Client.train, request, server, workers), destination)
    report = {"model": str(destination.path), **(job.result or {})}
    return Result(report, training_lines(report))


def sweep(request: SweepRequest, server: str | None, workers: int | None) -> Result:
    files = SweepFiles.checked(request)
    if files.plot and files.plot.suffix.lower() != ".png":
        raise BrisknetError("a server draws its plots as .png")
    status = (job := _finished(Client.sweep, request, server, workers)).status()
    for result, title, path in ("table", "table", files.table), ("model", "best model", files.best):
        if path:
            fetch(job, result, path)
            inform(f"The {title} is in {path}.")
    if files.plot:
        _fetch_plot(job, files.plot)
    return Result(status["result"], status["output"].splitlines())


def _fetch_model(job: Job, destination: ModelDestination) -> None:
    """Download the model. Without --target, only now can its target be compared."""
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
        inform(f"The plot is in {path}.")
    except BrisknetError as error:
        inform(f"There is no plot, for which the worker needs Matplotlib: {error}")


def _finished(
    submit: Callable[..., Job], request: LearningRequest, server: str | None, workers: int | None
) -> Job:
    if not server:
        raise BrisknetError("--workers belongs with --server. Here, use --cluster local:N.")
    if request.cluster:
        raise BrisknetError("leave out --cluster, since the server has its own. Ask for --workers.")
    if request.parallel in ON_MPI:
        raise BrisknetError(
            f"the parallel plan {request.parallel} needs MPI's ranks, and a server has Dask's "
            "workers. Use trials, ensemble, chips or auto."
        )
    known, given = request.options(), request.given() | dict(request.model_options)
    options = {name: each for name, each in given.items() if not known[name].setting.is_local}
    job = submit(Client(server), request.data, workers=workers, **options)
    try:
        return job.wait(verbose=True)
    except BrisknetError as error:
        if isinstance(error, UnreachableError) or not (status := job.status())["result"]:
            raise
        result = Result(status["result"], status["output"].splitlines())
        raise UnfinishedError(str(error), result) from None
    except KeyboardInterrupt:
        job.cancel()
        inform(
            f"Interrupted, and job {job.id} is cancelled. The same command with --resume goes on."
        )
        raise
