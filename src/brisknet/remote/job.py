"""A job on a server."""

import math
import tempfile
import time
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Self

from brisknet.errors import BrisknetError
from brisknet.remote.connection import Connection, UnreachableError
from brisknet.remote.display import Display
from brisknet.remote.uploading import upload
from brisknet.terminal import printable

_EXPORTS = (".onnx", ".h", ".net")
_OF_SWEEPS = {".csv": "table", ".png": "plot"}
_SECONDS_FOR_A_RESTART = 120


class Job:
    """What `Client.train` and `Client.sweep` give. It goes on without this program.

    id : its number, by which `Client.job` finds it again
    """

    def __init__(self, connection: Connection, id: int) -> None:
        self._connection, self._route, self.id = connection, f"/jobs/{id}", id

    def __repr__(self) -> str:
        return f"<Job {self.id} on {self._connection.url}>"

    @property
    def state(self) -> str:
        """queued, running, finished, failed or cancelled."""
        return str(self.status()["state"])

    @property
    def result(self) -> dict[str, Any] | None:
        """What the command prints with --json, once it has finished."""
        result: dict[str, Any] | None = self.status()["result"]
        return result

    def status(self) -> dict[str, Any]:
        """All that the server says of it, such as its `progress` or `error`."""
        status: dict[str, Any] = self._connection.ask("GET", self._route)
        return status

    def events(self) -> Iterator[dict[str, Any]]:
        """Its remarks and curves, from its start and then live. Each says its `kind`."""
        for _, events in self._news(math.inf):
            yield from events

    def wait(self, timeout: float | None = None, *, verbose: bool = False) -> Self:
        """Return once it has finished. `verbose` shows its progress meanwhile.

        Raises `BrisknetError` if it fails or is cancelled, or `TimeoutError` after those seconds.
        """
        with Display(verbose) as display:
            for status, events in self._news(math.inf if timeout is None else timeout):
                display.show(status, events)
        if status["state"] != "finished":
            raise BrisknetError(printable(status["error"] or f"job {self.id} was cancelled"))
        return self

    def cancel(self) -> None:
        """Stop it, or take it out of the queue."""
        self._connection.ask("POST", f"{self._route}/cancel")

    def delete(self) -> None:
        """Remove it from the server, with its model."""
        self._connection.ask("DELETE", self._route)

    def download(self, path: str | PathLike[str]) -> None:
        """Save its model; or an export, for .onnx, .h or .net; or a sweep's .csv or .png."""
        path = Path(path)
        if (suffix := path.suffix.lower()) in _EXPORTS:
            fetch(self, "model", path, format=suffix[1:], name=path.stem)
        else:
            fetch(self, _OF_SWEEPS.get(suffix, "model"), path)

    def model(self) -> Any:
        """The fitted estimator, as `brisknet.load` gives it."""
        from brisknet.estimators.loading import load

        with tempfile.TemporaryDirectory() as folder:
            self.download(path := Path(folder, "trained.model"))
            return load(path)

    def predict(self, data: Any, output: str | PathLike[str], **options: Any) -> None:
        """On the server, from a file to a CSV file, with the options of `brisknet predict`."""
        if Path(output).suffix.lower() not in (".csv", ""):
            raise BrisknetError(f"a server writes predictions as CSV, so {output} must end in .csv")
        request = {"data": upload(self._connection, data)["id"], "options": options}
        self._connection.download(Path(output), "POST", f"{self._route}/predictions", request)

    def _news(self, seconds: float) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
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
        """A job outlives its server, so a server that is away is given time to come back."""
        limit = min(deadline, time.monotonic() + _SECONDS_FOR_A_RESTART)
        while True:
            wait = round(min(max(deadline - time.monotonic(), 0), 1), 3)
            try:
                return self._connection.ask("GET", f"{self._route}/events", after=after, wait=wait)
            except UnreachableError as error:
                if time.monotonic() >= limit:
                    raise UnreachableError(f"{error}. It still has job {self.id}.") from None
                time.sleep(0.5)


def fetch(job: Job, result: str, path: Path, **query: str) -> None:
    """Whatever the path's suffix."""
    job._connection.download(path, "GET", f"{job._route}/{result}", **query)
