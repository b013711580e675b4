"""The commands of a loaded network, carried out by a server."""

import io
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from brisknet.errors import BrisknetError, DivergenceError
from brisknet.loaded import arrays
from brisknet.loaded.choices import Plain, plain
from brisknet.loaded.network import Network
from brisknet.remote.connection import Connection

_OF_ARRAYS = ("weights", "data")
_SHORTEST_CALL, _LONGEST_CALL = 1.0, 30.0
"""The seconds of training in a call, which is how long the server goes on after Ctrl-C."""
_TRAINING_PER_OVERHEAD = 10


def network_on(connection: Connection, name: str, chosen: Plain) -> Network:
    """Open a server's network, or create it if any settings are `chosen`."""
    remote = _Remote(connection, route_of(name))
    if chosen:
        connection.ask("POST", "/networks", plain(chosen) | {"name": name})
    else:
        remote.perform("get_topology")
    return Network._through(remote)


def route_of(name: str) -> str:
    """Check a network's name, and give its route."""
    if not (isinstance(name, str) and name[:1].isalnum() and name.isascii() and "/" not in name):
        raise BrisknetError(f"a network's name is of letters, digits, _, . and -, not {name!r}")
    return f"/networks/{quote(name)}"


class _Remote:
    """Carries out a `Network`'s commands by requests to a server."""

    def __init__(self, connection: Connection, route: str) -> None:
        self._connection, self._route = connection, route

    def perform(self, command: str, given: Any = None) -> Any:
        match command.split("_"):
            case ["get", part] if part in _OF_ARRAYS:
                return self._fetch(part)
            case ["set", part] if part in _OF_ARRAYS:
                return self._send(part, given)
            case ["get", part]:
                return self._ask("GET", part)
            case ["set", part]:
                return self._ask("PATCH", part, given)
            case ["unit", "values"]:
                return self._fetch("unit-values", **given)
            case ["train"]:
                return self._train(given)
            case ["save"]:
                return self._save(given)
        return self._ask("POST", command, given)

    def _ask(self, method: str, part: str, body: object = None) -> Any:
        return self._connection.ask(method, f"{self._route}/{part}", body)

    def _fetch(self, part: str, **query: Any) -> Any:
        with self._connection.answer("GET", f"{self._route}/{part}", **query) as answer:
            return arrays.unpacked(io.BytesIO(answer.read()))

    def _send(self, part: str, given: Any) -> None:
        # A refusal that comes while they are being sent would only show as a broken connection.
        limits, content = self._connection.ask("GET", "/status")["limits"], arrays.packed(given)
        arrays.require_few_bytes(len(content), min(limits["upload_bytes"], limits["network_bytes"]))
        self._ask("PUT", part, content)

    def _save(self, path: Path) -> None:
        self._connection.download(path, "GET", f"{self._route}/model")

    def _train(self, given: Plain) -> Plain:
        """Train in short calls, since the server limits their length and others may be waiting."""
        total: Plain = {"epochs": 0, "seconds": 0.0, "loss_curve": []}
        call = given | {"seconds": _SHORTEST_CALL}
        while True:
            started, report = time.monotonic(), self._train_once(call)
            for name in total:
                total[name] += report[name]
            if report["ending"] != "time":
                return dict(report | total)
            overhead = time.monotonic() - started - report["seconds"]  # storing a large one is slow
            call["seconds"] = min(
                max(_SHORTEST_CALL, _TRAINING_PER_OVERHEAD * overhead), _LONGEST_CALL
            )
            call["epochs"] -= report["epochs"]

    def _train_once(self, call: Plain) -> Any:
        try:
            return self._ask("POST", "train", call)
        except BrisknetError as error:  # a refusal has only its words to tell its kind
            if str(error).startswith("Training diverged"):
                raise DivergenceError(str(error)) from None
            raise
