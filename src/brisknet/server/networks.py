"""A server's loaded networks: kept on disk, and worked on in child processes."""

import asyncio
import json
import logging
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from brisknet.errors import BrisknetError
from brisknet.files import sync_folder
from brisknet.server.children import Child, ChildError
from brisknet.server.folder import Folder
from brisknet.server.limits import MOST_CALL_SECONDS, NETWORKS_IN_MEMORY, Limits, RefusalError

STATE = "state"
"""A network exists once its folder has this file."""
UNLOAD = "unload"
"""The one command that is not answered."""
_log = logging.getLogger(__name__)


class NetworkCall(NamedTuple):
    """A command for a network's process. `given` has its arguments."""

    command: str
    given: Any = None
    upload: str | None = None
    """A file that holds what is given, in its place."""
    as_json: bool = True
    """If false, arrays are answered as .npz."""
    folder: str = ""


@dataclass
class _Host:
    """A child process, and the name of the network that it has in memory."""

    child: Child
    holds: str | None = None
    is_busy: bool = False


class Networks:
    """All of a server's loaded networks. Only the event loop's thread may use it.

    Calls on one network take turns. A few networks stay in memory, and the rest on disk.
    """

    def __init__(self, folder: Folder, limits: Limits) -> None:
        self._folder, self._limits = folder, limits
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._hosts: list[_Host] = []
        """The one that was used last comes last."""
        self._free_hosts = asyncio.Semaphore(NETWORKS_IN_MEMORY)
        for each in folder.networks.iterdir():
            _remove_if_unmade(each)

    def names(self) -> list[str]:
        folders = (each.parent for each in self._folder.networks.glob(f"*/{STATE}"))
        return sorted(bytes.fromhex(each.name).decode() for each in folders)

    async def create(self, name: str, chosen: dict[str, Any]) -> None:
        async with self._turn(name):
            if ((folder := self._folder_of(name)) / STATE).exists():
                raise RefusalError(409, f"there is a network named {name!r}. Open it or delete it.")
            if len(list(self._folder.networks.iterdir())) >= (most := self._limits.networks):
                raise RefusalError(429, f"the server has {most:,} networks, which is its limit")
            folder.mkdir(exist_ok=True)
            sync_folder(folder.parent)
            try:
                await self._ask(name, NetworkCall("create", chosen))
            finally:
                _remove_if_unmade(folder)

    async def ask(self, name: str, request: NetworkCall) -> bytes:
        """Carry out a call when it is its turn, and give the body of HTTP's response."""
        async with self._turn(name):
            self._require(name)
            return await self._ask(name, request)

    async def remove(self, name: str) -> None:
        async with self._turn(name):
            self._require(name)
            for host in self._hosts:
                if host.holds == name:
                    host.holds = None
                    host.child.tell(NetworkCall(UNLOAD))
            await asyncio.to_thread(_remove, self._folder_of(name))

    def close(self) -> None:
        for host in self._hosts:
            host.child.end()

    def _folder_of(self, name: str) -> Path:
        """Name a network's folder in hexadecimal, so that no client's text becomes a path."""
        return self._folder.networks / name.encode().hex()

    def _require(self, name: str) -> None:
        if not (self._folder_of(name) / STATE).exists():
            raise RefusalError(404, f"there is no network named {name!r}")

    @asynccontextmanager
    async def _turn(self, name: str) -> AsyncIterator[None]:
        try:
            async with self._turns.setdefault(name, asyncio.Lock()):
                yield
        except asyncio.CancelledError:  # only a server that is stopping cancels a request
            raise RefusalError(503, "the server is stopping") from None

    async def _ask(self, name: str, request: NetworkCall) -> bytes:
        async with self._free_hosts:
            host = self._host_for(name)
            self._hosts = [*(each for each in self._hosts if each is not host), host]
            host.holds, host.is_busy = name, True
            request = request._replace(folder=str(self._folder_of(name)))
            try:
                return await self._answer(host.child, request)
            finally:
                host.is_busy = False

    async def _answer(self, child: Child, request: NetworkCall) -> bytes:
        limits = self._limits.job_bytes, MOST_CALL_SECONDS
        try:
            reply, content = await asyncio.to_thread(child.ask, request, *limits)
        except BaseException as error:
            child.end()
            if not isinstance(error, ChildError):
                raise
            if error.log:
                _log.error("a network's process has crashed: %s", error.log)
            reason = f"{error}. The network is as it was after its last whole call."
            raise RefusalError(422 if error.cause == "limit" else 503, reason) from None
        if "errno" in reply:
            raise OSError(reply["errno"], reply["refusal"])
        if "refusal" in reply:
            raise BrisknetError(reply["refusal"])
        return content

    def _host_for(self, name: str) -> _Host:
        """Choose a process for a call. One that holds the network is first, so none goes stale."""
        for dead in [each for each in self._hosts if not (each.is_busy or each.child.is_alive)]:
            dead.child.end()
            self._hosts.remove(dead)
        idle = [each for each in self._hosts if not each.is_busy]
        for host in (each for held in (name, None) for each in idle if each.holds == held):
            return host
        if len(self._hosts) < NETWORKS_IN_MEMORY:
            given = "brisknet.server.network_process", json.dumps(asdict(self._limits))
            return _Host(Child(*given, within=self._folder.scratch))
        return idle[0]


def _remove(folder: Path) -> None:
    (folder / STATE).unlink()
    _remove_if_unmade(folder)
    sync_folder(folder.parent)


def _remove_if_unmade(folder: Path) -> None:
    if not (folder / STATE).exists():
        shutil.rmtree(folder, ignore_errors=True)
