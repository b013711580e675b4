"""The process that holds one loaded network at a time, and stores it after every change."""

import json
import tempfile
import uuid
from pathlib import Path
from typing import Any

from brisknet.errors import BrisknetError
from brisknet.formats.sealed import Format, prefixed, under
from brisknet.formats.stored_keys import from_record, to_record
from brisknet.loaded import arrays
from brisknet.loaded.arrays import require_few_bytes
from brisknet.loaded.engine import Engine, EngineState, LoadedData
from brisknet.loaded.spec import NetworkSpec, TrainedState
from brisknet.model.model import TrainingState
from brisknet.model.network import Arrays
from brisknet.server.children import Parent
from brisknet.server.limits import MOST_JSON_BYTES, Limits, require_few_weights, require_room
from brisknet.server.networks import STATE, UNLOAD, NetworkCall
from brisknet.training.checkpoint import Snapshot

_STATE = Format("brisknet network", "loaded network", version=1)
_DATA = Format("brisknet network data", "loaded network's data", version=1)


def serve(parent: Parent, limits: str) -> None:
    """Answer the server's calls until the server has gone. `limits` is `Limits` as JSON."""
    holder, calls = _Holder(Limits(**json.loads(limits))), parent.listen()
    while True:
        if (call := NetworkCall(*calls.get())).command == UNLOAD:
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
        self.engine: _StoredEngine | None = None

    def answer(self, request: NetworkCall) -> bytes:
        """Carry out a call, and give the body of HTTP's response."""
        folder = Path(request.folder)
        if request.command == "create":
            self.engine = None
            self.engine = _StoredEngine(folder, self._limits).create(request.given)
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

    def _loaded(self, folder: Path) -> "_StoredEngine":
        if not self.engine or self.engine.folder != folder:
            self.engine = None
            (engine := _StoredEngine(folder, self._limits)).load()
            self.engine = engine
        return self.engine

    def _uploaded(self, path: Path) -> Any:
        """Read the body of a PUT, as arrays or as JSON."""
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


class _StoredEngine(Engine):
    """A loaded network that keeps within the server's limits, and is always on its disk.

    The data has a file of its own, since it seldom changes. The state names that file, and so
    replacing the state is the one step by which any change takes effect.
    """

    def __init__(self, folder: Path, limits: Limits) -> None:
        super().__init__()
        self.folder, self._limits = folder, limits
        self._data_file: str | None = None

    def load(self) -> None:
        self.contents, self._data_file = _STATE.read(self.folder / STATE, self._deserialised)
        self._tidy()

    def _admit(self, spec: NetworkSpec) -> None:
        require_few_weights(spec.most_weights(), self._limits.weights)

    def _admit_values(self, count: int) -> None:
        require_few_bytes(4 * count, self._limits.part_bytes(), "the values of so many rows")

    def _keep(self, contents: EngineState) -> None:
        """Write the new state to disk, with its data if that has changed, and then adopt it."""
        data, data_file = contents.samples.arrays, self._data_file
        require_few_bytes(_bytes_of(data), self._limits.part_bytes(), "the data")
        try:
            if data and data is not self.contents.samples.arrays:
                self._write(_DATA, data_file := f"data-{uuid.uuid4().hex}", {}, data)
            self._write(_STATE, STATE, *_serialised(contents, data_file))
            self.contents, self._data_file = contents, data_file
        finally:
            self._tidy()

    def _write(self, kind: Format, name: str, facts: dict[str, Any], tensors: Arrays) -> None:
        require_room(self.folder, _bytes_of(tensors))
        kind.write(self.folder / name, json.dumps(facts), tensors)

    def _tidy(self) -> None:
        """Delete earlier data, and whatever a write that failed or was killed has left."""
        for each in self.folder.iterdir():
            if each.name not in (STATE, self._data_file):
                each.unlink()

    def _deserialised(
        self, facts: dict[str, Any], tensors: Arrays
    ) -> tuple[EngineState, str | None]:
        solver, data_file = under("solver/", tensors), facts["data"]
        learnt = TrainedState(
            under("weights/", tensors),
            from_record(TrainingState, facts["state"]),
            Snapshot(facts["solver"], solver) if solver else None,
        )
        data = _DATA.read(self.folder / data_file, lambda _, each: each) if data_file else {}
        samples = LoadedData(data, facts["ranges"])
        return EngineState(NetworkSpec.of(facts["chosen"]), learnt, samples), data_file


def _serialised(contents: EngineState, data_file: str | None) -> tuple[dict[str, Any], Arrays]:
    """Divide a network's state into what is stored as JSON and its named arrays."""
    learnt = contents.learnt
    solver = learnt.solver or Snapshot(None, {})
    facts = {
        "chosen": contents.spec.chosen,
        "state": to_record(learnt.state),
        "solver": solver.facts,
        "data": data_file,
        "ranges": contents.samples.chosen,
    }
    return facts, prefixed("weights/", learnt.weights) | prefixed("solver/", solver.arrays)


def _bytes_of(arrays: Arrays) -> int:
    return sum(each.nbytes for each in arrays.values())
