"""`brisknet.Network`: the same methods, wherever its commands are carried out."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.errors import BrisknetError
from brisknet.formats.destinations import check_saving
from brisknet.loaded.arrays import checked
from brisknet.loaded.choices import plain

Rows = tuple[int, int] | range


class Performer(Protocol):
    def perform(self, command: str, given: Any = None) -> Any: ...


class Network:
    """A network that stays loaded between calls, with its data and the state of its solver.

    `Client.network` gives one that lives on a server. A call that is refused changes nothing.

    inputs, outputs : how many units of each; two classes may share one output
    model : "mlp" (the default) or "cascade"
    task : "classification" (the default), "multilabel" or "regression"
    **settings : those of `MLPClassifier` or `CascadeClassifier`, but for a few; see docs/network.md
    """

    _performer: Performer

    def __init__(self, inputs: int, outputs: int, **settings: Any) -> None:
        from brisknet.loaded.engine import Engine  # a server's client can do without the kernels

        self._performer = Engine().create({"inputs": inputs, "outputs": outputs, **settings})

    @classmethod
    def _through(cls, performer: Performer) -> Self:
        network = cls.__new__(cls)
        network._performer = performer
        return network

    def get_topology(self) -> dict[str, Any]:
        """What gives its shape: `inputs`, `outputs`, `model`, `task`, and its layers or units."""
        return self._ask("get_topology")

    def set_topology(self, **changes: Any) -> None:
        """Start afresh in another shape, with the same data. Parameters may change with it."""
        self._performer.perform("set_topology", plain(changes))

    def get_parameters(self) -> dict[str, Any]:
        """The settings that say how it is trained, by name."""
        return self._ask("get_parameters")

    def set_parameters(self, **changes: Any) -> None:
        """Change how it is trained from here on. The weights stay."""
        self._performer.perform("set_parameters", plain(changes))

    def get_weights(self) -> dict[str, NDArray[np.float32]]:
        """Copies of each layer's `NAME.weights`, as (inputs, units), and its `NAME.bias`."""
        return self._ask("get_weights")

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace any of the arrays that `get_weights` names. The solver starts afresh."""
        self._performer.perform("set_weights", checked(weights))

    def get_data(self) -> tuple[NDArray[np.float32] | None, NDArray[np.float32] | None]:
        """Copies of X and y."""
        data = self._ask("get_data")
        return data.get("X"), data.get("y")

    def set_data(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> None:
        """The inputs, the wanted outputs, or both. They are used as they are, without scaling."""
        given = {name: each for name, each in {"X": X, "y": y}.items() if each is not None}
        self._performer.perform("set_data", checked(given))

    def get_ranges(self) -> dict[str, list[int] | None]:
        """The `training` and `test` rows, each as [start, stop] or None."""
        return self._ask("get_ranges")

    def set_ranges(self, *, training: Rows | None = None, test: Rows | None = None) -> None:
        """Choose the rows for each use, as (start, stop). At first, all are for training."""
        self._performer.perform("set_ranges", plain(_pairs(training=training, test=test)))

    def unit_values(self, rows: Rows | None = None) -> dict[str, NDArray[np.float32]]:
        """Each layer's outputs as (rows, units), for a range of the data or all of it."""
        match plain(_pairs(rows=rows))["rows"]:
            case None:
                return self._ask("unit_values", {"start": 0, "stop": None})
            case [int(start), int(stop)]:
                return self._ask("unit_values", {"start": int(start), "stop": int(stop)})
        raise BrisknetError(f"rows must be (start, stop), not {rows!r}")

    def initialise(self, random_state: int | None = None) -> None:
        """New weights and a fresh solver, from this seed or else the parameter of that name.

        A cascade loses its units.
        """
        self._performer.perform("initialise", plain({"random_state": random_state}))

    def train(self, epochs: int, *, success_error: float | None = None) -> dict[str, Any]:
        """Go on for so many epochs, and report the errors on the training range.

        With `success_error`, stop as soon as every output of every row is that near its target.
        A cascade's epoch tries for one more unit. Ctrl-C keeps what has been learnt.
        """
        return self._ask("train", plain({"epochs": epochs, "success_error": success_error}))

    def test(self) -> dict[str, Any]:
        """On the test range: `rows`, `loss`, `rmse`, `worst_error`, and `accuracy` or `r2`."""
        return self._ask("test")

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file, which `brisknet.load` and the command line open."""
        check_saving(Path(path))
        self._performer.perform("save", Path(path))

    def model(self) -> Any:
        """A fitted estimator with the present weights, to predict or to export."""
        from brisknet.estimators.loading import load

        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "loaded.model"))
            return load(path)

    def _ask(self, command: str, given: Any = None) -> dict[str, Any]:
        answer: dict[str, Any] = self._performer.perform(command, given)
        return answer


def _pairs(**given: Any) -> dict[str, Any]:
    for name, each in given.items():
        if isinstance(each, range):
            if each.step != 1:
                raise BrisknetError(f"{name} must be rows that follow each other, not {each}")
            given[name] = each.start, each.stop
    return given
