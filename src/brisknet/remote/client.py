"""A training server and its jobs, from Python."""

import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from brisknet.config.requests import ExportRequest, Request, SweepRequest, TrainRequest
from brisknet.errors import BrisknetError
from brisknet.events import Bar
from brisknet.formats.destinations import (
    EXPORT,
    EXPORT_SUFFIXES,
    PLOT,
    SWEEP_TABLE,
    check_destination,
    check_export_name,
    check_saving,
    check_writable,
    replacing_predictions,
)
from brisknet.remote.connection import Connection, UnreachableError
from brisknet.remote.uploading import upload
from brisknet.terminal import Terminal, printable, tell

if TYPE_CHECKING:
    from brisknet.loaded.network import Network

_JOBS_AT_ONCE = 1000
_OF_SWEEPS = {".csv": ("table", SWEEP_TABLE), ".png": ("plot", PLOT)}
_SECONDS_FOR_A_RESTART = 120


class Client:
    """A connection to a server that `brisknet serve` runs.

    Parameters
    ----------
    url : str
        The link that the server prints, or its address alone.
    token : str, default=None
        By default the one in the link, or else the variable `BRISKNET_TOKEN`.

    Examples
    --------
    >>> import brisknet  # doctest: +SKIP
    >>> client = brisknet.Client("http://127.0.0.1:8750/#token=...")  # doctest: +SKIP
    >>> model = client.train("flowers.csv", target="kind").wait().model()  # doctest: +SKIP
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        self._connection = Connection(url, token)

    def __repr__(self) -> str:
        return f"Client({self._connection.url!r})"

    def status(self) -> dict[str, Any]:
        """Describe the server.

        Returns
        -------
        dict
            Its `version`, `limits` and `workers`, and how many `jobs` are in each state.
        """
        status: dict[str, Any] = self._connection.ask("GET", "/status")
        return status

    def upload(self, path: str | PathLike[str]) -> dict[str, Any]:
        """Send data once, for use in many jobs.

        Parameters
        ----------
        path : path
            A file, a folder or a pattern.

        Returns
        -------
        dict
            The upload's `id`, `name`, `bytes` and `created`. It can stand wherever a path can.
        """
        return upload(self._connection, Path(path))

    def train(
        self,
        data: Any,
        target: str | Sequence[str] | None = None,
        *,
        workers: int | None = None,
        **options: Any,
    ) -> "Job":
        """Queue a job that trains a model, as `brisknet.train` would here.

        Parameters
        ----------
        data : path or dict
            A file, a folder or a pattern, or what `upload` gave.
        target : str or list of str, default=None
            The column to predict. Images and sounds bring their own labels.
        workers : int, default=None
            How many workers to ask for. By default 1, or all of them for a `parallel` plan.
        **options
            Those of `brisknet.train`, such as `hidden=(64, 64)` or `class_weight={"yes": 5}`. Files
            that they name are uploaded. There is no `output`: see `Job.download`.

        Returns
        -------
        Job
            The job, at once.
        """
        return self._submit("train", data, workers, options | {"target": target})

    def sweep(self, data: Any, *, workers: int | None = None, **options: Any) -> "Job":
        """Queue a job that compares settings, as `brisknet.sweep` would here.

        Parameters
        ----------
        data : path or dict
            A file, a folder or a pattern, or what `upload` gave.
        workers : int, default=None
            How many workers share the trials. By default 1.
        **options
            Those of `brisknet.sweep`, such as `vary={"hidden": [8, 64]}`. There is no `output`,
            `plot` or `best`: see `Job.download`.

        Returns
        -------
        Job
            The job, at once.
        """
        return self._submit("sweep", data, workers, options)

    def job(self, id: int) -> "Job":
        """Find the job with the number `id`, whoever sent it."""
        return Job(self._connection, self._connection.ask("GET", f"/jobs/{int(id)}")["id"])

    def jobs(self) -> list["Job"]:
        """List all the jobs that the server has, the newest first."""
        ids: list[int] = []
        while page := self._connection.ask(
            "GET", "/jobs", limit=_JOBS_AT_ONCE, before=min(ids, default=None)
        ):
            ids += [each["id"] for each in page]
        return [Job(self._connection, each) for each in ids]

    def network(
        self, name: str, inputs: int | None = None, outputs: int | None = None, **settings: Any
    ) -> "Network":
        """Open one of the server's loaded networks, or create one.

        Parameters
        ----------
        name : str
            Up to 64 letters, digits, `_`, `.` and `-`.
        inputs, outputs : int, default=None
            The sizes of a new network. Without them or any settings, an existing one is opened.
        **settings
            Those of `Network`.

        Returns
        -------
        Network
            A network whose work is done on the server.
        """
        from brisknet.remote.network import network_on  # it needs NumPy, which jobs do not

        is_new = inputs is not None or outputs is not None or settings
        chosen = {"inputs": inputs, "outputs": outputs, **settings} if is_new else {}
        return network_on(self._connection, name, chosen)

    def networks(self) -> list[str]:
        """List the names of the server's loaded networks."""
        return [each["name"] for each in self._connection.ask("GET", "/networks")]

    def delete_network(self, name: str) -> None:
        """Remove the network called `name` from the server, with its data."""
        from brisknet.remote.network import route_of

        self._connection.ask("DELETE", route_of(name))

    def _submit(self, kind: str, data: Any, workers: int | None, options: dict[str, Any]) -> "Job":
        request = SweepRequest if kind == "sweep" else TrainRequest
        options = _with_uploads(self._connection, request, options)
        body = {"kind": kind, "data": upload(self._connection, data)["id"], "workers": workers}
        job = self._connection.ask("POST", "/jobs", body | {"options": options})
        return Job(self._connection, job["id"])


class Job:
    """A job on a server, as `Client.train` and `Client.sweep` give it.

    It goes on even if this program ends.

    Attributes
    ----------
    id : int
        Its number, by which `Client.job` finds it again.

    Examples
    --------
    >>> job = client.train("flowers.csv", target="kind")  # doctest: +SKIP
    >>> job.wait(verbose=True).download("flowers.onnx")  # doctest: +SKIP
    """

    def __init__(self, connection: Connection, id: int) -> None:
        self._connection, self._route, self.id = connection, f"/jobs/{id}", id

    def __repr__(self) -> str:
        return f"<Job {self.id} on {self._connection.url}>"

    @property
    def state(self) -> str:
        """The job's state now: queued, running, finished, failed or cancelled."""
        return str(self.status()["state"])

    @property
    def result(self) -> dict[str, Any] | None:
        """What the command prints with `--json`, or None until the job has that."""
        result: dict[str, Any] | None = self.status()["result"]
        return result

    def status(self) -> dict[str, Any]:
        """Give a dict of all that the server says of the job, such as `progress` or `error`."""
        status: dict[str, Any] = self._connection.ask("GET", self._route)
        return status

    def events(self) -> Iterator[dict[str, Any]]:
        """Follow the job's events, from its start and then live until it is over.

        Yields
        ------
        dict
            An event, whose `kind` is "started", "remark", "outline" or "epoch". A remark's `odd`
            tells an oddity from a description.
        """
        for _, events in self._news(math.inf):
            yield from events

    def wait(self, timeout: float | None = None, *, verbose: bool = False) -> Self:
        """Wait until the job has finished.

        Parameters
        ----------
        timeout : float, default=None
            The most seconds to wait. By default there is no limit.
        verbose : bool, default=False
            Show its remarks and progress meanwhile.

        Returns
        -------
        Job
            This job.

        Raises
        ------
        BrisknetError
            If it fails or is cancelled.
        TimeoutError
            If the time runs out. The job goes on.
        """
        with _Display(verbose) as display:
            for status, events in self._news(math.inf if timeout is None else timeout):
                display.show(status, events)
        if status["state"] != "finished":
            raise BrisknetError(printable(status["error"] or f"job {self.id} was cancelled"))
        return self

    def cancel(self) -> None:
        """Stop the job, or take it out of the queue."""
        self._connection.ask("POST", f"{self._route}/cancel")

    def delete(self) -> None:
        """Remove the job from the server, with its model."""
        self._connection.ask("DELETE", self._route)

    def download(self, path: str | PathLike[str]) -> None:
        """Save one of a finished job's results.

        Parameters
        ----------
        path : path
            Its suffix says what is saved: an export for .onnx, .h or .net, a sweep's table for .csv
            and its plot for .png, and otherwise the model.
        """
        path = Path(path)
        if (suffix := path.suffix.lower()) in EXPORT_SUFFIXES:
            self.export(path)
        elif suffix in _OF_SWEEPS:
            result, kind = _OF_SWEEPS[suffix]
            check_destination(path, kind, None)
            fetch(self, result, path)
        else:
            check_saving(path)
            fetch(self, "model", path)

    def export(self, path: str | PathLike[str], **options: Any) -> dict[str, Any]:
        """Export the job's model on the server, save that here, and give what `--json` would print.

        Parameters
        ----------
        path : path
            The file to write, ending in .onnx, .h or .net.
        **options
            Those of the command `brisknet export`, such as `int8="rows.csv"`.
        """
        check_export_name(path := Path(path))
        check_destination(path, EXPORT, None)
        options = _with_uploads(self._connection, ExportRequest, options)
        order = {"format": path.suffix.lower()[1:], "name": path.stem, "options": options}
        return dict(self._connection.download(path, "POST", f"{self._route}/export", order))

    def model(self) -> Any:
        """Fetch the fitted estimator, as `brisknet.load` would give it."""
        from brisknet.estimators.loading import load

        with tempfile.TemporaryDirectory() as folder:
            self.download(path := Path(folder, "trained.model"))
            return load(path)

    def predict(self, data: Any, output: str | PathLike[str], **options: Any) -> None:
        """Predict with the job's model on the server, and save the predictions here.

        Parameters
        ----------
        data : path or dict
            A file, a folder or a pattern, or what `upload` gave.
        output : path
            The CSV file to write.
        **options
            Those of the command `brisknet predict`, such as `probabilities=True`.
        """
        if Path(output).suffix.lower() not in (".csv", ""):
            raise BrisknetError(f"a server writes predictions as CSV, so {output} must end in .csv")
        check_writable(Path(output), None if isinstance(data, dict) else Path(data))
        if options.get("future") is not None:
            options["future"] = upload(self._connection, options["future"])["id"]
        request = {"data": upload(self._connection, data)["id"], "options": options}
        with replacing_predictions(Path(output), None) as draft:
            self._connection.download(draft, "POST", f"{self._route}/predictions", request)

    def _news(self, seconds: float) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        """Give the job's status with each batch of events, until it is over or the time is up."""
        after, deadline = 0, time.monotonic() + seconds
        while True:
            news = self._patiently(deadline, after)
            yield (status := news["job"]), (events := news["events"])
            after = events[-1]["number"] if events else after
            if status["state"] not in ("queued", "running"):
                if not events:
                    return
            elif time.monotonic() >= deadline:
                raise TimeoutError(f"job {self.id} is still {status['state']}")

    def _patiently(self, deadline: float, after: int) -> Any:
        """Ask for events, and give a server that is away time to come back with its jobs."""
        limit = min(deadline, time.monotonic() + _SECONDS_FOR_A_RESTART)
        while True:
            wait = round(min(max(deadline - time.monotonic(), 0), 1), 3)
            try:
                return self._connection.ask("GET", f"{self._route}/events", after=after, wait=wait)
            except UnreachableError as error:
                if time.monotonic() >= limit:
                    raise UnreachableError(f"{error}. It still has job {self.id}.") from None
                time.sleep(0.5)


def _with_uploads(
    connection: Connection, request: type[Request], options: dict[str, Any]
) -> dict[str, Any]:
    """Check options before any large file is sent, and put uploads in the place of their paths."""
    files = {name: it for name, it in request.options().items() if it.type is Path}
    sent = {name: it for name, it in options.items() if name in files and isinstance(it, Mapping)}
    options = request.checked(options | dict.fromkeys(sent, "upload"))
    for name, value in options.items():
        if name in files:
            is_sent = not files[name].setting.is_local  # the server explains why it takes no other
            options[name] = (
                upload(connection, sent.get(name, value))["id"] if is_sent else str(value)
            )
    return options


def fetch(job: Job, result: str, path: Path) -> None:
    """Download a job's model, table or plot, whatever the path's suffix."""
    job._connection.download(path, "GET", f"{job._route}/{result}")


class _Display(ExitStack):
    """Shows a job's remarks and progress bar, as its command would show them here."""

    def __init__(self, is_wanted: bool) -> None:
        super().__init__()
        self._is_wanted, self._has_started, self._said_queued = is_wanted, False, False
        self._bar: Bar | None = None

    def show(self, job: dict[str, Any], events: list[dict[str, Any]]) -> None:
        if not self._is_wanted:
            return
        for event in events:
            self._tell(job, event)
        if job["state"] == "queued" and not (events or self._said_queued):
            self._said_queued = True
            tell(f"Job {job['id']} waits for a worker.")
        if progress := job["progress"]:
            self._draw(**progress)
        elif self._bar and job["state"] == "finished":
            self._bar.update(self._bar.total)

    def _tell(self, job: dict[str, Any], event: dict[str, Any]) -> None:
        if event["kind"] == "remark":
            tell(event["text"])
        elif event["kind"] == "started":
            verb, self._has_started = "goes on" if self._has_started else "runs", True
            tell(f"Job {job['id']} {verb} on {', '.join(event['workers'])}.")

    def _draw(self, title: str, completed: float, total: float, status: str | None) -> None:
        if not self._bar or self._bar.title != title:
            self.close()
            self._bar = self.enter_context(Terminal().progress(title, total))
        self._bar.total = total
        self._bar.update(completed, status or None)
