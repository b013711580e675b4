"""The commands of a loaded network, carried out in this process."""

import math
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from reprlib import repr as briefly
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from brisknet.allowed import COUNT
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.choices import FULL_BATCH
from brisknet.config.settings import check_one
from brisknet.data.arrays import is_finite
from brisknet.data.dataset import OUTPUTS, Dataset
from brisknet.data.decoding import Classes, Decoding, Regression, worst_error
from brisknet.errors import BrisknetError
from brisknet.formats import model_file, stored_settings
from brisknet.loaded import arrays
from brisknet.loaded.choices import PARAMETERS, TOPOLOGY, Plain, plain
from brisknet.loaded.spec import Goal, NetworkSpec, TrainedState
from brisknet.memory import require_room
from brisknet.model.network import INPUT, Arrays, DenseLayer, Topology
from brisknet.model.propagation import Objective, evaluation_step
from brisknet.model.step import Batches
from brisknet.training.families import family_of

_PARTS, _RANGES = ("X", "y"), ("training", "test")
_UPSET_THE_SOLVER = ("solver", "loss", "restart_after")
_OVERFLOW = "The network's values are too large for float32. Scale the data or the weights down."


@dataclass(frozen=True)
class LoadedData:
    """A loaded network's X and y, and the ranges of them that are for training and testing.

    They outlive a topology, so whether they fit it is asked whenever they are used.
    """

    arrays: Arrays = field(default_factory=dict)
    chosen: dict[str, list[int]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(self.arrays.get("X", ()))

    def ranges(self) -> Plain:
        return plain({"training": (0, self.rows), "test": None} | self.chosen)

    def with_arrays(self, given: Arrays, spec: NetworkSpec) -> "LoadedData":
        """Replace X, y or both. Another number of rows undoes the choice of ranges."""
        if not given or given.keys() - _PARTS:
            raise BrisknetError(f"the data must be X, y or both, not {briefly(list(given))}")
        new = LoadedData(self.arrays | given)
        if len(set(lengths := [len(new.arrays[each]) for each in sorted(new.arrays)])) > 1:
            raise BrisknetError("X would have {:,} rows, and y {:,}".format(*lengths))
        if "X" in given:
            new.features(spec, slice(None))
        if "y" in given:
            _targets(given["y"], spec.decoding)
        return replace(new, chosen=self.chosen) if new.rows == self.rows else new

    def with_ranges(self, given: Plain) -> "LoadedData":
        for name in given.keys() - _RANGES:
            raise BrisknetError(f"the ranges are training and test, and none is named {name!r}")
        given = {name: each for name, each in plain(given).items() if each is not None}
        for name, each in given.items():
            self.span(name, each)
        return replace(self, chosen=self.chosen | given)

    def span(self, name: str, pair: Any) -> slice:
        """Check a (start, stop) pair, and give it as a slice."""
        self._part("X")
        match pair:
            case [int(start), int(stop)] if 0 <= start < stop <= self.rows:
                return slice(start, stop)
        raise BrisknetError(
            f"{name} must be (start, stop) with 0 <= start < stop <= {self.rows}, "
            f"not {briefly(pair)}"
        )

    def features(self, spec: NetworkSpec, rows: slice) -> NDArray[np.float32]:
        features, inputs = self._part("X"), spec.topology.inputs
        if features.shape[1:] != (inputs,):
            raise BrisknetError(
                f"X has the shape {features.shape}, and the network needs (rows, {inputs})"
            )
        return features[rows]

    def dataset(self, name: str, spec: NetworkSpec) -> Dataset:
        """Give the rows of the range "training" or "test"."""
        if (pair := self.ranges()[name]) is None:
            raise BrisknetError(f"the network has no {name} range yet: set its ranges")
        features = self.features(spec, rows := self.span(name, pair))
        return Dataset.whole(features, _targets(self._part("y")[rows], spec.decoding))

    def _part(self, name: str) -> NDArray[np.float32]:
        if name not in self.arrays:
            raise BrisknetError(f"the network has no {name} yet: set its data")
        return self.arrays[name]


def _targets(values: NDArray[np.float32], decoding: Decoding) -> NDArray[Any]:
    """Encode y, which for classes may hold their numbers or one-hot rows."""
    columns = values.reshape(len(values), -1)
    if not isinstance(decoding, Classes):
        return decoding.encode(columns)
    if columns.shape[1] == 1 and np.isin(columns, decoding.labels).all():
        return decoding.encode(columns[:, 0])
    has_one_each = np.isin(columns, (0, 1)).all() and (columns.sum(axis=1) == 1).all()
    if columns.shape[1] == decoding.width and has_one_each:
        return decoding.encode(columns.argmax(axis=1))
    raise BrisknetError(
        f"y must hold class numbers from 0 to {decoding.labels[-1]}, or one-hot rows with a column "
        "for each output. For other targets, the task is multilabel or regression."
    )


@dataclass(frozen=True)
class EngineState:
    """All that a loaded network holds. A change replaces it whole."""

    spec: NetworkSpec
    learnt: TrainedState
    samples: LoadedData


class Engine:
    """Carries out the commands of `Network`, one at a time.

    Each command takes one dict, and replaces the contents in one step or not at all.
    """

    contents: EngineState

    def __init__(self) -> None:
        self._busy = threading.Lock()

    def perform(self, command: str, given: Any = None) -> Any:
        with self._busy:
            method = getattr(self, command)
            return method() if given is None else method(given)

    def create(self, chosen: Plain) -> Self:
        self._start(NetworkSpec.of(chosen), LoadedData())
        return self

    def get_topology(self) -> Plain:
        return self.contents.spec.values_of(TOPOLOGY)

    def set_topology(self, changes: Plain) -> None:
        self._start(self.contents.spec.with_topology(changes), self.contents.samples)

    def initialise(self, given: Plain) -> None:
        self.set_topology({name: each for name, each in given.items() if each is not None})

    def get_parameters(self) -> Plain:
        return self.contents.spec.values_of(PARAMETERS)

    def set_parameters(self, changes: Plain) -> None:
        before, learnt = self.get_parameters(), self.contents.learnt
        self._admit(spec := self.contents.spec.with_parameters(changes))
        if any(changes[name] != before[name] for name in changes.keys() & _UPSET_THE_SOLVER):
            learnt = learnt.without_solver()
        self._keep(EngineState(spec, learnt, self.contents.samples))

    def get_weights(self) -> Arrays:
        shapes, weights = self.contents.spec.topology.shapes(), self.contents.learnt.weights
        return {name: weights[name].copy() for name in shapes}

    def set_weights(self, given: Plain) -> None:
        shapes, learnt = self.contents.spec.topology.shapes(), self.contents.learnt
        for name, each in (new := arrays.checked(given)).items():
            if name not in shapes:
                raise BrisknetError(f"the network has no {name!r}. It has {', '.join(shapes)}.")
            if each.shape != shapes[name]:
                raise BrisknetError(f"{name} must have the shape {shapes[name]}, not {each.shape}")
        learnt = replace(learnt, weights=learnt.weights | arrays.copies(new))
        self._keep(replace(self.contents, learnt=learnt.without_solver()))

    def get_data(self) -> Arrays:
        return arrays.copies(self.contents.samples.arrays)

    def set_data(self, given: Plain) -> None:
        new, contents = arrays.copies(arrays.checked(given)), self.contents
        self._take(contents.samples.with_arrays(new, contents.spec))

    def get_ranges(self) -> Plain:
        return self.contents.samples.ranges()

    def set_ranges(self, given: Plain) -> None:
        samples = self.contents.samples.with_ranges(given)
        if samples.ranges()["training"] == self.get_ranges()["training"]:
            self._keep(replace(self.contents, samples=samples))
        else:
            self._take(samples)

    def unit_values(self, given: Plain) -> Arrays:
        spec, samples = self.contents.spec, self.contents.samples
        start, stop = given["start"], samples.rows if given["stop"] is None else given["stop"]
        features = samples.features(spec, samples.span("rows", [start, stop]))
        self._admit_values(len(features) * sum(each.units for each in spec.topology.layers))
        return _unit_values(spec, self.contents.learnt.weights, features)

    def train(self, given: Plain) -> Plain:
        started, contents = time.monotonic(), self.contents
        COUNT.check("epochs", epochs := given["epochs"])
        check_one("success_error", success_error := given["success_error"])
        goal = Goal(epochs, success_error, started + given.get("seconds", math.inf))
        data = contents.samples.dataset("training", contents.spec)
        done = contents.spec.train(contents.learnt, data, goal)
        seconds, reached = time.monotonic() - started, EngineState(*done[:2], contents.samples)
        if done.stop_reason is None:
            self._keep(reached)
            raise KeyboardInterrupt
        report = _scores(done.spec, done.learnt.weights, data)
        self._keep(reached)
        course = {"epochs": len(done.losses), "ending": done.stop_reason, "seconds": seconds}
        return course | report | {"loss_curve": done.losses}

    def test(self) -> Plain:
        spec, samples = self.contents.spec, self.contents.samples
        data = samples.dataset("test", spec)
        return _scores(spec, self.contents.learnt.weights, data)

    def save(self, path: Path) -> None:
        spec, learnt = self.contents.spec, self.contents.learnt
        estimator = family_of(spec.settings).estimator_for(spec.decoding)
        settings = stored_settings.to_plain(vars(spec.settings))
        record = settings, spec.history_class(), learnt.state.without_solver()
        model_file.write(path, model_file.ModelFile(spec.model(learnt.weights), estimator, *record))

    def _start(self, spec: NetworkSpec, samples: LoadedData) -> None:
        self._admit(spec)
        self._keep(EngineState(spec, spec.untrained(), samples))

    def _take(self, samples: LoadedData) -> None:
        """Take other training rows. A full-batch rule restarts, as its last step was on others."""
        spec, learnt = self.contents.spec, self.contents.learnt
        if spec.settings.solver in FULL_BATCH:
            learnt = learnt.without_solver()
        self._keep(EngineState(spec, learnt, samples))

    def _admit(self, spec: NetworkSpec) -> None:
        """Refuse a network before anything is allocated. Only a server has limits."""

    def _admit_values(self, count: int) -> None:
        """Refuse to give so many values. Only a server has limits."""

    def _keep(self, contents: EngineState) -> None:
        """Put a change into effect. A server first writes it to its disk."""
        self.contents = contents


def _scores(spec: NetworkSpec, weights: Arrays, data: Dataset) -> Plain:
    """Give the loss and the other figures that `train` and `test` report."""
    decoding = spec.decoding
    loss, outputs = _loss_and_outputs(spec, weights, data)
    if not (math.isfinite(loss) and is_finite(outputs)):
        raise BrisknetError(_OVERFLOW)
    misses = np.subtract(outputs, data.dense_targets(decoding.width), dtype=float)
    score = "r2" if isinstance(decoding, Regression) else "accuracy"
    return {
        "rows": len(data),
        "loss": loss,
        "rmse": math.sqrt(np.square(misses).mean()),
        "worst_error": worst_error(decoding, outputs, data),
        score: decoding.score(outputs, data.targets, None),
    }


def _unit_values(spec: NetworkSpec, weights: Arrays, features: NDArray[np.float32]) -> Arrays:
    """Give each layer's values. A back end gives only outputs, so each runs as a network."""
    layers, threads = spec.topology.layers, allowed_threads(spec.settings.n_jobs)
    require_room(len(features) * sum(each.units for each in layers), "the units' values")
    values = {INPUT: features}
    for layer in layers:
        below = np.hstack([values[each] for each in layer.sources])
        alone = Topology(
            below.shape[1], (DenseLayer(layer.name, (INPUT,), layer.units, layer.activation),)
        )
        backend = CpuBackend(alone, threads=threads)
        backend.load({name: weights[name] for name in alone.shapes()})
        values[layer.name] = np.empty((len(features), layer.units), np.float32)
        backend.predict(below, values[layer.name])
        if not is_finite(values[layer.name]):
            raise BrisknetError(_OVERFLOW)
    return {layer.name: values[layer.name] for layer in layers}


def _loss_and_outputs(
    spec: NetworkSpec, weights: Arrays, data: Dataset
) -> tuple[float, NDArray[np.float32]]:
    settings, topology = spec.settings, spec.topology
    step = evaluation_step(topology, Objective(spec.formula(), data.targets.dtype == np.int32))
    backend = CpuBackend(topology, threads=allowed_threads(settings.n_jobs))
    backend.load(weights)
    require_room(len(data) * topology.output.units, "the outputs")
    outputs = np.empty((len(data), topology.output.units), np.float32)
    total = backend.run(step, data.arrays() | {OUTPUTS: outputs}, Batches(data.samples, len(data)))
    return total / len(data), outputs
