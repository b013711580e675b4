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
    """What carries out a network's commands: an engine in this process, or a server."""

    def perform(self, command: str, given: Any = None) -> Any: ...


class Network:
    """A network that stays loaded between calls, with its data and the state of its solver.

    Train it a little, look at its units, change a rate or a weight, and go on. A call that is
    refused raises `BrisknetError` and changes nothing. `Client.network` gives one that lives on a
    server.

    Parameters
    ----------
    inputs : int
        The number of input units.
    outputs : int
        The number of output units. Two classes may share one.
    **settings
        `model` is "mlp" (the default) or "cascade". `task` is "classification" (the default),
        "multilabel" or "regression". The others are those of `MLPClassifier`, `MLPRegressor` or
        `CascadeClassifier`, with their defaults, apart from those for holding out rows, parallel
        plans and raw tables.

    Examples
    --------
    >>> import brisknet
    >>> net = brisknet.Network(2, 1, model="cascade", random_state=0)
    >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> net.train(20, success_error=0.4)["ending"]
    'success'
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
        """Give the settings that decide the network's shape.

        Returns
        -------
        dict
            `inputs`, `outputs`, `model`, `task` and `output_activation`, with a perceptron's
            `hidden_layer_sizes` and `activation`, or the activations of a cascade's `units`.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.get_topology()["hidden_layer_sizes"]
        [100]
        """
        return self._ask("get_topology")

    def set_topology(self, **changes: Any) -> None:
        """Start afresh in another shape, with new weights and the same data.

        Parameters
        ----------
        **changes
            Any of the settings that `get_topology` gives. Parameters may change with them.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_topology(hidden_layer_sizes=(8, 4))
        >>> net.get_weights()["hidden2.weights"].shape
        (8, 4)
        """
        self._performer.perform("set_topology", plain(changes))

    def get_parameters(self) -> dict[str, Any]:
        """Give the settings that say how the network is trained.

        Returns
        -------
        dict
            The value of each, by its name in the estimators.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.get_parameters()["solver"]
        'adam'
        """
        return self._ask("get_parameters")

    def set_parameters(self, **changes: Any) -> None:
        """Change how the network is trained from here on. The weights stay.

        Parameters
        ----------
        **changes
            Any of the settings that `get_parameters` gives. Another `solver`, `loss` or
            `restart_after` starts the solver afresh.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_parameters(learning_rate_init=0.01)
        """
        self._performer.perform("set_parameters", plain(changes))

    def get_weights(self) -> dict[str, NDArray[np.float32]]:
        """Give copies of the weights.

        Returns
        -------
        dict of arrays
            Each layer's `NAME.weights`, of the shape (inputs, units), and its `NAME.bias`. The
            layers are `hidden1`, `hidden2`, ... or `unit1`, `unit2`, ..., and then `output`.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> list(net.get_weights())
        ['hidden1.weights', 'hidden1.bias', 'output.weights', 'output.bias']
        """
        return self._ask("get_weights")

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace some or all of the weights. The solver starts afresh.

        Parameters
        ----------
        weights : mapping of arrays
            Arrays with the names and shapes that `get_weights` gives.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_weights({"output.bias": [0.5]})
        """
        self._performer.perform("set_weights", checked(weights))

    def get_data(self) -> tuple[NDArray[np.float32] | None, NDArray[np.float32] | None]:
        """Give copies of the data.

        Returns
        -------
        X, y : array or None
            Each is float32, or None if it has not been set.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.get_data()
        (None, None)
        """
        data = self._ask("get_data")
        return data.get("X"), data.get("y")

    def set_data(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> None:
        """Set the inputs, the targets, or both. They are used as they are, without scaling.

        Another number of rows puts them all in the training range.

        Parameters
        ----------
        X : array of shape (rows, inputs), default=None
            The inputs. None keeps the present ones.
        y : array of shape (rows,) or (rows, outputs), default=None
            Class numbers from 0 or one-hot rows; for the other tasks, a column for each output.
            None keeps the present ones.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        """
        given = {name: each for name, each in {"X": X, "y": y}.items() if each is not None}
        self._performer.perform("set_data", checked(given))

    def get_ranges(self) -> dict[str, list[int] | None]:
        """Tell which rows are for training, and which for testing.

        Returns
        -------
        dict
            `training` and `test`, each as [start, stop] or None.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        >>> net.get_ranges()
        {'training': [0, 4], 'test': None}
        """
        return self._ask("get_ranges")

    def set_ranges(self, *, training: Rows | None = None, test: Rows | None = None) -> None:
        """Choose the rows for training and for testing. At first, all are for training.

        Parameters
        ----------
        training : (start, stop) or range, default=None
            The rows that `train` learns from. None keeps the present range.
        test : (start, stop) or range, default=None
            The rows that `test` scores. None keeps the present range.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        >>> net.set_ranges(training=(0, 3), test=(3, 4))
        """
        self._performer.perform("set_ranges", plain(_pairs(training=training, test=test)))

    def unit_values(self, rows: Rows | None = None) -> dict[str, NDArray[np.float32]]:
        """Run rows of the data through the network, and give every layer's outputs.

        Parameters
        ----------
        rows : (start, stop) or range, default=None
            The rows to run. None is all of them.

        Returns
        -------
        dict of arrays
            An array of the shape (rows, units) for each layer, by its name.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1, hidden_layer_sizes=8)
        >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        >>> net.unit_values((0, 3))["hidden1"].shape
        (3, 8)
        """
        match plain(_pairs(rows=rows))["rows"]:
            case None:
                return self._ask("unit_values", {"start": 0, "stop": None})
            case [int(start), int(stop)]:
                return self._ask("unit_values", {"start": int(start), "stop": int(stop)})
        raise BrisknetError(f"rows must be (start, stop), not {rows!r}")

    def initialise(self, random_state: int | None = None) -> None:
        """Draw new weights and start the solver afresh. A cascade loses its units.

        Parameters
        ----------
        random_state : int, default=None
            The seed. None takes the parameter of that name.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.initialise(random_state=1)
        """
        self._performer.perform("initialise", plain({"random_state": random_state}))

    def train(self, epochs: int, *, success_error: float | None = None) -> dict[str, Any]:
        """Train on from the present weights, and report the errors on the training range.

        `train(5)` twice gives the same weights as `train(10)`. Ctrl-C keeps what has been learnt.

        Parameters
        ----------
        epochs : int
            The most epochs to train. A cascade's epoch tries for one more unit.
        success_error : float, default=None
            If given, stop as soon as every output of every row is that near its target.

        Returns
        -------
        dict
            The figures that `test` gives, with this call's `epochs`, `seconds` and `loss_curve`.
            `ending` is "epochs" or "success", or for a cascade also "max_units" or "stalled".

        Raises
        ------
        DivergenceError
            If the loss or the weights stop being finite. The call is then undone.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        >>> len(net.train(5)["loss_curve"])
        5
        """
        return self._ask("train", plain({"epochs": epochs, "success_error": success_error}))

    def test(self) -> dict[str, Any]:
        """Score the network on the test range.

        Returns
        -------
        dict
            `rows`, `loss`, `rmse`, `worst_error`, and `accuracy` or `r2`.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        >>> net.set_ranges(test=(2, 4))
        >>> net.test()["rows"]
        2
        """
        return self._ask("test")

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file, which `brisknet.load` and the command line open.

        It has the weights and settings, but neither the data nor the state of the solver.

        Parameters
        ----------
        path : str or path
            Where to write it.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1)
        >>> net.save("xor.model")  # doctest: +SKIP
        """
        check_saving(Path(path))
        self._performer.perform("save", Path(path))

    def model(self) -> Any:
        """Give the network as a fitted estimator, to predict with or to export.

        Returns
        -------
        estimator
            An `MLPClassifier`, `CascadeRegressor` or the like, with a copy of the present weights.

        Examples
        --------
        >>> import brisknet
        >>> net = brisknet.Network(2, 1, model="cascade", random_state=0)
        >>> net.set_data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        >>> report = net.train(20, success_error=0.4)
        >>> net.model().predict([[0, 1], [1, 1]]).tolist()
        [1, 0]
        """
        from brisknet.estimators.loading import load

        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "loaded.model"))
            return load(path)

    def _ask(self, command: str, given: Any = None) -> dict[str, Any]:
        reply: dict[str, Any] = self._performer.perform(command, given)
        return reply


def _pairs(**given: Any) -> dict[str, Any]:
    """Turn any `range` among the arguments into (start, stop)."""
    for name, each in given.items():
        if isinstance(each, range):
            if each.step != 1:
                raise BrisknetError(f"{name} must be rows that follow each other, not {each}")
            given[name] = each.start, each.stop
    return given
