"""The commands of a loaded network, carried out in this process."""

import math
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from brisknet.allowed import COUNT
from brisknet.config.settings import FULL_BATCH, MLPSettings, check_one
from brisknet.errors import BrisknetError
from brisknet.formats import model_file, stored_settings
from brisknet.loaded import arrays, learning, readings
from brisknet.loaded.blueprint import Blueprint
from brisknet.loaded.choices import PARAMETERS, TOPOLOGY, Plain
from brisknet.loaded.learning import Goal, Learnt
from brisknet.loaded.samples import Samples
from brisknet.model.model import GrowthHistory, History
from brisknet.model.network import Arrays

_UPSET_THE_SOLVER = ("solver", "loss", "restart_after")


@dataclass(frozen=True)
class Contents:
    blueprint: Blueprint
    learnt: Learnt
    samples: Samples


class Engine:
    """Each command takes one dict, and replaces the contents in one step or not at all."""

    contents: Contents

    def __init__(self) -> None:
        self._busy = threading.Lock()

    def perform(self, command: str, given: Any = None) -> Any:
        with self._busy:
            method = getattr(self, command)
            return method() if given is None else method(given)

    def create(self, chosen: Plain) -> Self:
        self._start(Blueprint(chosen), Samples())
        return self

    def get_topology(self) -> Plain:
        return self.contents.blueprint.values_of(TOPOLOGY)

    def set_topology(self, changes: Plain) -> None:
        self._start(self.contents.blueprint.with_topology(changes), self.contents.samples)

    def initialise(self, given: Plain) -> None:
        self.set_topology({name: each for name, each in given.items() if each is not None})

    def get_parameters(self) -> Plain:
        return self.contents.blueprint.values_of(PARAMETERS)

    def set_parameters(self, changes: Plain) -> None:
        before, learnt = self.get_parameters(), self.contents.learnt
        self._admit(blueprint := self.contents.blueprint.with_parameters(changes))
        if any(changes[name] != before[name] for name in changes.keys() & _UPSET_THE_SOLVER):
            learnt = learnt.without_solver()
        self._keep(Contents(blueprint, learnt, self.contents.samples))

    def get_weights(self) -> Arrays:
        shapes, weights = self.contents.blueprint.topology.shapes(), self.contents.learnt.weights
        return {name: weights[name].copy() for name in shapes}

    def set_weights(self, given: Plain) -> None:
        shapes, learnt = self.contents.blueprint.topology.shapes(), self.contents.learnt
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
        self._take(contents.samples.with_arrays(new, contents.blueprint))

    def get_ranges(self) -> Plain:
        return self.contents.samples.ranges()

    def set_ranges(self, given: Plain) -> None:
        samples = self.contents.samples.with_ranges(given)
        if samples.ranges()["training"] == self.get_ranges()["training"]:
            self._keep(replace(self.contents, samples=samples))
        else:
            self._take(samples)

    def unit_values(self, given: Plain) -> Arrays:
        blueprint, samples = self.contents.blueprint, self.contents.samples
        start, stop = given["start"], samples.rows if given["stop"] is None else given["stop"]
        features = samples.features(blueprint, samples.span("rows", [start, stop]))
        self._admit_values(len(features) * sum(each.units for each in blueprint.topology.layers))
        return readings.unit_values(blueprint, self.contents.learnt.weights, features)

    def train(self, given: Plain) -> Plain:
        started, contents = time.monotonic(), self.contents
        COUNT.check("epochs", epochs := given["epochs"])
        check_one("success_error", success_error := given["success_error"])
        goal = Goal(epochs, success_error, started + given.get("seconds", math.inf))
        data = contents.samples.dataset("training", contents.blueprint)
        done = learning.stretch(contents.blueprint, contents.learnt, data, goal)
        seconds, reached = time.monotonic() - started, Contents(*done[:2], contents.samples)
        if done.ending is None:
            self._keep(reached)
            raise KeyboardInterrupt
        report = readings.errors(done.blueprint, done.learnt.weights, data)
        self._keep(reached)
        course = {"epochs": len(done.losses), "ending": done.ending, "seconds": seconds}
        return course | report | {"loss_curve": done.losses}

    def test(self) -> Plain:
        blueprint, samples = self.contents.blueprint, self.contents.samples
        data = samples.dataset("test", blueprint)
        return readings.errors(blueprint, self.contents.learnt.weights, data)

    def save(self, path: Path) -> None:
        blueprint, learnt = self.contents.blueprint, self.contents.learnt
        is_perceptron = isinstance(blueprint.settings, MLPSettings)
        family, history = ("MLP", History()) if is_perceptron else ("Cascade", GrowthHistory())
        role = "Regressor" if blueprint.chosen["task"] == "regression" else "Classifier"
        model, settings = blueprint.model(learnt.weights), vars(blueprint.settings)
        record = stored_settings.to_plain(settings), history, learnt.state.without_solver()
        model_file.write(path, model_file.ModelFile(model, family + role, *record))

    def _start(self, blueprint: Blueprint, samples: Samples) -> None:
        self._admit(blueprint)
        self._keep(Contents(blueprint, Learnt.nothing(blueprint), samples))

    def _take(self, samples: Samples) -> None:
        """A full-batch rule compares each slope and loss with the last, which was of other rows."""
        blueprint, learnt = self.contents.blueprint, self.contents.learnt
        if blueprint.settings.solver in FULL_BATCH:
            learnt = learnt.without_solver()
        self._keep(Contents(blueprint, learnt, samples))

    def _admit(self, blueprint: Blueprint) -> None:
        """For a server's limits, before anything is allocated."""

    def _admit_values(self, count: int) -> None:
        """The same, for an answer."""

    def _keep(self, contents: Contents) -> None:
        self.contents = contents
