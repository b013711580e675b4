"""The process that holds one loaded network at a time, and answers the server's requests."""

import json
import tempfile
from pathlib import Path
from typing import Any

from brisknet.errors import BrisknetError
from brisknet.loaded import arrays
from brisknet.server.children import Parent
from brisknet.server.limits import MOST_JSON_BYTES, Limits
from brisknet.server.networks.request import UNLOAD, Request
from brisknet.server.networks.stored import StoredEngine


def serve(parent: Parent, limits: str) -> None:
    """Answer the server's calls, until it has gone."""
    holder, calls = _Holder(Limits(**json.loads(limits))), parent.listen()
    while True:
        if (call := Request(*calls.get())).command == UNLOAD:
            holder.engine = None
            continue
        parent.begin()
        try:
            parent.reply(holder.answer(call))
        except BrisknetError as error:
            parent.reply(refusal=str(error))
        except MemoryError:
            parent.reply(refusal="the server has too little memory for that")
        except OSError as error:
            parent.reply(refusal=error.strerror or str(error), errno=error.errno or 0)


class _Holder:
    """Keeps the network of the latest call in memory."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.engine: StoredEngine | None = None

    def answer(self, request: Request) -> bytes:
        """Carry out a call, and give the body of HTTP's response."""
        folder = Path(request.folder)
        if request.command == "create":
            self.engine = None
            self.engine = StoredEngine(folder, self._limits).create(request.given)
            return b""
        engine = self._loaded(folder)
        if request.command == "save":
            with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
                engine.save(path := Path(scratch, "model"))
                return path.read_bytes()
        given = self._uploaded(Path(request.upload)) if request.upload else request.given
        if (answer := engine.perform(request.command, given)) is None:
            return b""
        if request.as_json:
            return json.dumps(answer, default=lambda array: array.tolist()).encode()
        return arrays.packed(answer)

    def _loaded(self, folder: Path) -> StoredEngine:
        if not self.engine or self.engine.folder != folder:
            self.engine = None
            (engine := StoredEngine(folder, self._limits)).load()
            self.engine = engine
        return self.engine

    def _uploaded(self, path: Path) -> Any:
        with path.open("rb") as file:
            if (text := file.read(MOST_JSON_BYTES + 1)).startswith(b"PK"):
                return arrays.unpacked(file, self._limits.part_bytes())
        try:
            if len(text) <= MOST_JSON_BYTES and isinstance(given := json.loads(text), dict):
                return given
        except (ValueError, RecursionError):
            pass
        raise BrisknetError(
            f"the body must be an .npz file, or a JSON object of up to {MOST_JSON_BYTES:,} bytes"
        )
