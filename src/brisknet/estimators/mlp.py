"""Multi-layer perceptrons that take the place of scikit-learn's."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from brisknet.activations import Function
from brisknet.allowed import listed
from brisknet.config.choices import FOR_CLASSES, FOR_COUNTS, LossName
from brisknet.config.declaring import documented
from brisknet.config.settings import MLPSettings, alone, batch_size_of
from brisknet.config.shared import LOSS, ClassWeight
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import ByColumn, Encoding, Selected, Unchanged
from brisknet.data.features import Features
from brisknet.data.frames import column_names
from brisknet.data.schema import Roles
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.estimators.descending import DescendingEstimator
from brisknet.estimators.fitted import Assignable
from brisknet.estimators.tables import learn_encoding, standardising
from brisknet.estimators.tasks import Classifier, Regressor
from brisknet.model.network import Arrays, Topology
from brisknet.training.job import Trained
from brisknet.training.trainer import Trainer

_PARAMETERS = "coefs_", "intercepts_"


class PerceptronAttributes(DescendingEstimator):
    """The fitted attributes of scikit-learn's MLP, as views of a brisknet model.

    Weights that are assigned before any fit make a network when it is first needed.
    """

    def __sklearn_is_fitted__(self) -> bool:
        return super().__sklearn_is_fitted__() or "coefs_" in self._assigned

    @Assignable
    def coefs_(self) -> "_Parameters":
        """Each layer's weights, as (inputs, units). They may be edited or assigned."""
        return self._parameters([layer.weights for layer in self._topology.layers])

    @Assignable
    def intercepts_(self) -> "_Parameters":
        """Each layer's biases. They may be edited or assigned."""
        return self._parameters([layer.bias for layer in self._topology.layers])

    @Assignable
    def n_layers_(self) -> int:
        """How many layers there are, with the input and the output."""
        return len(self._topology.layers) + 1

    @Assignable
    def n_outputs_(self) -> int:
        """The units in the output layer."""
        return self._topology.output.units

    @Assignable
    def out_activation_(self) -> str:
        """The name of the output layer's activation."""
        return self._topology.output_activation

    @property
    def _fitted(self) -> Trained:
        if "_trainer" not in vars(self) and "coefs_" in self._assigned:
            self._assemble()
        return super()._fitted

    def _assign(self, name: str, value: Any) -> None:
        if name in _PARAMETERS and "_trainer" in vars(self):
            getattr(self, name)[:] = value
        else:
            super()._assign(name, value)

    def _assemble(self) -> None:
        """Make the network that the assigned weights describe, and then assign to it."""
        assigned = self._assigned
        shapes = [np.shape(each) for each in assigned["coefs_"]]
        if not shapes or {len(each) for each in shapes} != {2} or "intercepts_" not in assigned:
            raise BrisknetError(
                "assign coefs_ a matrix of (inputs, units) for each layer, and intercepts_ too"
            )
        *hidden, outputs = (units for _, units in shapes)
        settings = alone(cast(MLPSettings, self), hidden_layer_sizes=hidden)
        assert isinstance(settings, MLPSettings)
        decoding = self._decoding_for(outputs, settings)
        start = Trainer.start(settings, Unchanged(shapes[0][0]), decoding)
        self._take(Trainer(start.model, start.state, start.history))
        try:
            for name, value in assigned.items():
                self._assign(name, value)
        except BrisknetError:
            del self._trainer
            self._assigned = assigned
            raise

    def _decoding_for(self, outputs: int, settings: MLPSettings) -> Decoding:
        if not is_classifier(self):
            return Regression(outputs)
        is_logistic = self._assigned.get("out_activation_") == "logistic"
        if outputs > 1 and is_logistic and settings.loss in FOR_CLASSES:
            return MultiLabel(outputs)
        binarizer = getattr(
            self, "_label_binarizer", None
        )  # where scikit-learn's MLP has its labels
        return Classes(binarizer.classes_ if binarizer else np.arange(max(outputs, 2)), outputs)

    @property
    def _topology(self) -> Topology:
        return self._fitted.model.members[0].layered

    def _parameters(self, names: list[str]) -> "_Parameters":
        assert isinstance(self._fitted, Trainer)
        return _Parameters(self._fitted.lend_parameters(), names)


class _Parameters(list[NDArray[np.float32]]):
    """A list of the model's own arrays. Assigning to an item gives the model a new one.

    The array that was there is left as it is, since the user may have kept it to put back later.
    """

    def __init__(self, parameters: Arrays, names: list[str]) -> None:
        super().__init__(parameters[name] for name in names)
        self._parameters, self._names = parameters, names

    def __setitem__(self, index: Any, new: Any) -> None:
        targets, sources = (
            (self[index], new) if isinstance(index, slice) else ([self[index]], [new])
        )
        sources = [np.array(source, np.float32, order="C") for source in sources]
        wanted, given = ([each.shape for each in arrays] for arrays in (targets, sources))
        if wanted != given:
            raise BrisknetError(f"the network has arrays of the shapes {wanted}, not {given}")
        self._parameters.update(zip(listed(self._names[index]), sources))
        super().__setitem__(index, sources if isinstance(index, slice) else sources[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a copy belongs to no model


class _Perceptron(MLPSettings, PerceptronAttributes):
    """What the two perceptrons share."""

    _cloned_roles: Roles | None = None

    def _few_rows(self) -> int:
        """Limit the rows that are sorted to one batch.

        Beyond one batch, the order and the weights decide which rows meet.
        """
        return batch_size_of(self, super()._few_rows())

    def __sklearn_clone__(self) -> Self:
        """Clone the parameters, and the way of reading a raw table if the model has one."""
        twin: Self = super().__sklearn_clone__()
        if roles := self._roles:
            twin._cloned_roles = roles
        return twin

    @property
    def _roles(self) -> Roles | None:
        """What the columns were taken for, if this model or its original read a raw table."""
        if "_trainer" not in vars(self):
            return self._cloned_roles
        encoding = self._fitted.model.encoding
        return Roles.behind(encoding) if isinstance(encoding, ByColumn | Selected) else None

    def _read(self, X: Any) -> Features | Table:
        return inputs.table(X, "X") if self._roles else inputs.numeric_matrix(X)

    def _learn_encoding(
        self, rows: inputs.FitArguments, given: Any, targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        if roles := self._roles:
            return learn_encoding(self, roles.among(given), rows, given, targets)
        return Unchanged(given.shape[1], column_names(rows.X)), given

    def _can_fit_more(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit takes one step, which the solver lbfgs cannot")
        return True


@documented
@dataclass(eq=False, repr=False)
class MLPClassifier(Classifier, _Perceptron):
    """A multi-layer perceptron for binary, multi-class and multi-label classification.

    It takes the place of `sklearn.neural_network.MLPClassifier`, and has all of its parameters and
    defaults. Like that one, it takes numbers that are already scaled.

    Examples
    --------
    >>> from brisknet import MLPClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MLPClassifier(solver="lbfgs", random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    class_weight: ClassWeight = field(default=None, kw_only=True)


@documented
@dataclass(eq=False, repr=False)
class MLPRegressor(Regressor, _Perceptron):
    """A multi-layer perceptron for one or several numeric targets.

    It takes the place of `sklearn.neural_network.MLPRegressor`, and has all of its parameters and
    defaults. Like that one, it takes numbers that are already scaled.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import MLPRegressor
    >>> X = np.linspace(-3, 3, 400)[:, None]
    >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit(X[::2], np.sin(X[::2, 0]))
    >>> model.score(X[1::2], np.sin(X[1::2, 0])) > 0.9
    True
    """

    loss: Annotated[LossName | Function, LOSS] = "squared_error"

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        is_free = self.output_activation in ("auto", "identity") and self.loss != "atanh_error"
        if self._roles and is_free:
            return standardising(y, are_rates=self.loss in FOR_COUNTS)
        return super()._decoding(y, classes)
