"""A training server, from Python."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brisknet.config.requests import SweepRequest, TrainRequest
from brisknet.remote.connection import Connection
from brisknet.remote.job import Job
from brisknet.remote.uploading import upload

if TYPE_CHECKING:
    from brisknet.loaded.network import Network

_JOBS_AT_ONCE = 1000


class Client:
    """A connection to `brisknet serve`.

    url : the link that the server prints, or its address alone
    token : by default the one in the link, or else the variable `BRISKNET_TOKEN`
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        self._connection = Connection(url, token)

    def __repr__(self) -> str:
        return f"Client({self._connection.url!r})"

    def status(self) -> dict[str, Any]:
        """The server's `version`, `limits` and `workers`, and how many `jobs` are in each state."""
        status: dict[str, Any] = self._connection.ask("GET", "/status")
        return status

    def upload(self, path: str | PathLike[str]) -> dict[str, Any]:
        """Send a file, a folder or a pattern's files. The result can stand for it in many jobs."""
        return upload(self._connection, Path(path))

    def train(
        self,
        data: Any,
        target: str | Sequence[str] | None = None,
        *,
        workers: int | None = None,
        **options: Any,
    ) -> Job:
        """Queue a job. The options are those of `brisknet train`, as in `batch_size=64`."""
        return self._submit("train", data, workers, options | {"target": target})

    def sweep(self, data: Any, *, workers: int | None = None, **options: Any) -> Job:
        """Queue a sweep. The options are those of `brisknet sweep`, as in `vary="hidden=8/64"`."""
        return self._submit("sweep", data, workers, options)

    def job(self, id: int) -> Job:
        """The job of this number, whoever sent it."""
        return Job(self._connection, self._connection.ask("GET", f"/jobs/{int(id)}")["id"])

    def jobs(self) -> list[Job]:
        """All the jobs that the server has, the newest first."""
        ids: list[int] = []
        while page := self._connection.ask(
            "GET", "/jobs", limit=_JOBS_AT_ONCE, before=min(ids, default=None)
        ):
            ids += [each["id"] for each in page]
        return [Job(self._connection, each) for each in ids]

    def network(
        self, name: str, inputs: int | None = None, outputs: int | None = None, **settings: Any
    ) -> "Network":
        """Open the server's network of this name, or create it with the arguments of `Network`."""
        from brisknet.remote.network import network_on  # it needs NumPy, which jobs do not

        is_new = inputs is not None or outputs is not None or settings
        chosen = {"inputs": inputs, "outputs": outputs, **settings} if is_new else {}
        return network_on(self._connection, name, chosen)

    def networks(self) -> list[str]:
        """The names of the networks that the server has."""
        return [each["name"] for each in self._connection.ask("GET", "/networks")]

    def delete_network(self, name: str) -> None:
        """Remove a network from the server, with its data."""
        from brisknet.remote.network import route_of

        self._connection.ask("DELETE", route_of(name))

    def _submit(self, kind: str, data: Any, workers: int | None, options: dict[str, Any]) -> Job:
        request = SweepRequest if kind == "sweep" else TrainRequest
        options = request.checked(options)  # before a large file is sent
        body = {"kind": kind, "data": upload(self._connection, data)["id"], "workers": workers}
        for name, value in options.items():
            if (option := request.options()[name]).type is Path:
                is_sent = not option.setting.is_local  # the server explains why it takes no other
                options[name] = upload(self._connection, value)["id"] if is_sent else str(value)
        job = self._connection.ask("POST", "/jobs", body | {"options": options})
        return Job(self._connection, job["id"])
