"""The process that holds one loaded network at a time, and answers the server's requests."""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from brisknet.errors import BrisknetError
from brisknet.loaded import arrays
from brisknet.server.children import give_way, private_input, private_output
from brisknet.server.limits import MOST_JSON_BYTES, Limits
from brisknet.server.networks.request import UNLOAD, Reply, Request
from brisknet.server.networks.stored import StoredEngine


class _Holder:
    def __init__(self, scratch: Path, limits: Limits) -> None:
        self._scratch, self._limits = scratch, limits
        self.engine: StoredEngine | None = None

    def reply(self, request: Request) -> tuple[Reply, bytes]:
        try:
            answer = self._answer(request)
        except BrisknetError as error:
            return Reply(refusal=str(error)), b""
        except MemoryError:
            return Reply(refusal="the server has too little memory for that"), b""
        except OSError as error:
            return Reply(refusal=error.strerror or str(error), errno=error.errno or 0), b""
        return Reply(len(answer)), answer

    def _answer(self, request: Request) -> bytes:
        folder = Path(request.folder)
        if request.command == "create":
            self.engine = None
            self.engine = StoredEngine(folder, self._limits).create(request.given)
            return b""
        engine = self._loaded(folder)
        if request.command == "save":
            with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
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


def _listen(pipe: int, requests: "SimpleQueue[Request]") -> None:
    """Ends the process as soon as the server is gone, since another may take over its folder."""
    for line in os.fdopen(pipe, "rb"):
        if line.endswith(b"\n"):
            requests.put(Request(*json.loads(line)))
    os._exit(0)


def _serve(holder: _Holder) -> None:
    give_way()
    answers = os.fdopen(private_output(), "wb")
    requests: SimpleQueue[Request] = SimpleQueue()
    threading.Thread(target=_listen, args=[private_input(), requests], daemon=True).start()
    while True:
        if (request := requests.get()).command == UNLOAD:
            holder.engine = None
            continue
        reply, answer = holder.reply(request)
        answers.writelines([json.dumps(reply).encode(), b"\n", answer])
        answers.flush()
        del answer


if __name__ == "__main__":
    try:
        _serve(_Holder(Path(sys.argv[1]), Limits(**json.loads(sys.argv[2]))))
    except BrokenPipeError:
        pass
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(1)  # an ordinary exit would wait for the lock of the thread that reads
