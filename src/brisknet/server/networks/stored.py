"""A loaded network that is within the server's limits, and on its disk after every change."""

import json
import uuid
from pathlib import Path
from typing import Any

from brisknet.formats.sealed import Format, prefixed, under
from brisknet.formats.version1 import from_record, to_record
from brisknet.loaded.arrays import require_few_bytes
from brisknet.loaded.engine import Engine, EngineState, LoadedData
from brisknet.loaded.spec import NetworkSpec, TrainedState
from brisknet.model.model import TrainingState
from brisknet.model.network import Arrays
from brisknet.server.limits import Limits, require_few_weights, require_room
from brisknet.server.networks.request import STATE
from brisknet.training.checkpoint import Snapshot

_STATE = Format("brisknet network", "loaded network", version=1)
_DATA = Format("brisknet network data", "loaded network's data", version=1)


class StoredEngine(Engine):
    """The data has a file of its own, since it seldom changes. The state names that file, and so
    replacing the state is the one step by which any change takes effect."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        super().__init__()
        self.folder, self._limits = folder, limits
        self._data_file: str | None = None

    def load(self) -> None:
        self.contents, self._data_file = _STATE.read(self.folder / STATE, self._assembled)
        self._tidy()

    def _admit(self, spec: NetworkSpec) -> None:
        require_few_weights(spec.most_weights(), self._limits.weights)

    def _admit_values(self, count: int) -> None:
        require_few_bytes(4 * count, self._limits.part_bytes(), "the values of so many rows")

    def _keep(self, contents: EngineState) -> None:
        data, data_file = contents.samples.arrays, self._data_file
        require_few_bytes(_bytes_of(data), self._limits.part_bytes(), "the data")
        try:
            if data and data is not self.contents.samples.arrays:
                self._write(_DATA, data_file := f"data-{uuid.uuid4().hex}", {}, data)
            self._write(_STATE, STATE, *_taken_apart(contents, data_file))
            self.contents, self._data_file = contents, data_file
        finally:
            self._tidy()

    def _write(self, kind: Format, name: str, facts: dict[str, Any], tensors: Arrays) -> None:
        require_room(self.folder, _bytes_of(tensors))
        kind.write(self.folder / name, json.dumps(facts), tensors)

    def _tidy(self) -> None:
        """Of earlier data, and of what a write that failed or was killed has left."""
        for each in self.folder.iterdir():
            if each.name not in (STATE, self._data_file):
                each.unlink()

    def _assembled(self, facts: dict[str, Any], tensors: Arrays) -> tuple[EngineState, str | None]:
        solver, data_file = under("solver/", tensors), facts["data"]
        learnt = TrainedState(
            under("weights/", tensors),
            from_record(TrainingState, facts["state"]),
            Snapshot(facts["solver"], solver) if solver else None,
        )
        data = _DATA.read(self.folder / data_file, lambda _, each: each) if data_file else {}
        samples = LoadedData(data, facts["ranges"])
        return EngineState(NetworkSpec.of(facts["chosen"]), learnt, samples), data_file


def _taken_apart(contents: EngineState, data_file: str | None) -> tuple[dict[str, Any], Arrays]:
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
