"""A loaded network's topology and parameters, checked, and in the terms that training takes."""

from typing import Any, get_args

import numpy as np

from brisknet.allowed import COUNT, one_of
from brisknet.config import settings
from brisknet.config.settings import (
    CascadeSettings,
    MLPSettings,
    UnitActivation,
    check,
)
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import Unchanged
from brisknet.data.targets import MOST_CLASSES
from brisknet.errors import BrisknetError
from brisknet.loaded.choices import OUTLINE, PARAMETERS, SETTINGS, TOPOLOGY, Plain, Task, plain
from brisknet.model.model import Model
from brisknet.model.network import INPUT, Arrays, Dense, Net, Topology
from brisknet.training import perceptron

_ALLOWED = {
    "model": one_of(*SETTINGS),
    "task": one_of(*get_args(Task)),
    "inputs": COUNT,
    "outputs": COUNT,
}
_OF_ANY_MODEL = (*OUTLINE, "random_state", "n_jobs")


class Blueprint:
    """It never changes. Only what was `chosen` is held, so that the defaults follow the rest."""

    def __init__(self, chosen: Plain) -> None:
        self.chosen = chosen = {"model": "mlp", "task": "classification"} | plain(chosen)
        _check_names(chosen)
        self.encoding, self.decoding = Unchanged(chosen["inputs"]), _decoding(chosen)
        self.settings = _settings(chosen)
        if isinstance(self.settings, MLPSettings):
            self.topology = perceptron.topology_for(self.settings, self.encoding, self.decoding)
        else:
            self.topology = self._cascade(self.settings, chosen.get("units", []))

    def with_topology(self, changes: Plain) -> "Blueprint":
        """What was chosen for another model or task is forgotten, as are a cascade's units."""
        kept = {name: each for name, each in self.chosen.items() if name != "units"}
        if changes.get("task", kept["task"]) != kept["task"]:
            kept.pop("loss", None)
        if changes.get("model", kept["model"]) != kept["model"]:
            kept = {name: each for name, each in kept.items() if name in _OF_ANY_MODEL}
        return Blueprint(kept | changes)

    def with_parameters(self, changes: Plain) -> "Blueprint":
        for name in changes.keys() & TOPOLOGY[self.chosen["model"]]:
            raise BrisknetError(f"{name} is part of the topology: set that, which starts afresh")
        return Blueprint(self.chosen | changes)

    def with_units_of(self, topology: Topology) -> "Blueprint":
        if isinstance(self.settings, MLPSettings):
            return self
        units = [each.activation for each in topology.layers[:-1]]
        return Blueprint(self.chosen | {"units": units})

    def values_of(self, names: dict[str, tuple[str, ...]]) -> Plain:
        """Of `TOPOLOGY` or `PARAMETERS`."""
        known: Plain = vars(self.settings) | {"units": []} | self.chosen
        if isinstance(self.settings, MLPSettings):
            known["hidden_layer_sizes"] = settings.hidden_sizes(self.settings)
        return plain({name: known[name] for name in names[self.chosen["model"]]})

    def model(self, weights: Arrays) -> Model:
        return Model(self.encoding, (Net(self.topology, weights),), self.decoding)

    def most_weights(self) -> int:
        """A cascade's, when it is fully grown."""
        if isinstance(self.settings, MLPSettings):
            return self.topology.connections()
        units = max(self.settings.max_units, self.topology.hidden_units())
        below, outputs = self.topology.inputs + 1, self.decoding.width
        return units * below + units * (units - 1) // 2 + (below + units) * outputs

    def _cascade(self, chosen: CascadeSettings, units: Any) -> Topology:
        from brisknet.training.cascade import lessons  # it needs SciPy, which is slow to import

        if not isinstance(units, list) or len(units) > lessons.MOST_COLUMNS:
            raise BrisknetError(f"units must list up to {lessons.MOST_COLUMNS:,} activations")
        lessons.check_size(chosen, self.encoding.width)
        layers: list[Dense] = []
        sources: tuple[str, ...] = (INPUT,)
        for number, activation in enumerate(units, 1):
            one_of(*get_args(UnitActivation)).check("each of the units", activation)
            layers.append(Dense(f"unit{number}", sources, 1, activation))
            sources += (layers[-1].name,)
        activation = lessons.output_activation(chosen, self.decoding)
        output = Dense("output", sources, self.decoding.width, activation)
        return perceptron.check_size(Topology(self.encoding.width, (*layers, output)))


def _check_names(chosen: Plain) -> None:
    for name, allowed in _ALLOWED.items():
        allowed.check(name, chosen.get(name))
    known = (*TOPOLOGY[model := chosen["model"]], *PARAMETERS[model])
    for name in sorted(chosen.keys() - known):
        raise BrisknetError(
            f"a loaded {model} has no setting {name!r}. It has {', '.join(sorted(known))}."
        )


def _decoding(chosen: Plain) -> Decoding:
    outputs = chosen["outputs"]
    if chosen["task"] != "classification":
        return Regression(outputs) if chosen["task"] == "regression" else MultiLabel(outputs)
    if outputs > MOST_CLASSES:
        raise BrisknetError(f"{outputs:,} classes are more than the {MOST_CLASSES:,} allowed")
    return Classes(np.arange(max(2, outputs)), outputs)


def _settings(chosen: Plain) -> MLPSettings | CascadeSettings:
    given = {name: each for name, each in chosen.items() if name not in (*OUTLINE, "units")}
    if chosen["model"] == "mlp" and chosen["task"] == "regression":
        given.setdefault("loss", "squared_error")
    made = SETTINGS[chosen["model"]](**given, early_stopping=False, success_error=None)
    check(made)
    if made.solver == "lbfgs":
        raise BrisknetError("the solver lbfgs cannot pause between calls. Try rprop or quickprop.")
    if given.get("learning_rate") == "newbob":
        raise BrisknetError("the newbob schedule holds rows out, so it needs an estimator's fit")
    return made
