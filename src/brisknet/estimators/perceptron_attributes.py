"""The fitted attributes of scikit-learn's MLP, as views of a brisknet model."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from brisknet.config.settings import MLPSettings, alone
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import Unchanged
from brisknet.errors import BrisknetError
from brisknet.estimators.assigning import Assignable
from brisknet.estimators.fitted import FittedEstimator
from brisknet.model.network import Topology
from brisknet.training.trained import Trained
from brisknet.training.trainer import Trainer

_PARAMETERS = "coefs_", "intercepts_"


class PerceptronAttributes(FittedEstimator):
    """Weights that are assigned before any fit make a network when it is first needed."""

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
    def loss_curve_(self) -> list[float]:
        """The training loss of each epoch."""
        return list(self._fitted.history.loss)

    @Assignable
    def loss_(self) -> float:
        """The training loss of the latest epoch."""
        return (self._fitted.history.loss or [np.nan])[-1]

    @Assignable
    def best_loss_(self) -> float | None:
        """The lowest training loss, or None with early stopping."""
        return None if self._stops_early else min(self._fitted.history.loss, default=np.nan)

    @Assignable
    def validation_scores_(self) -> list[float] | None:
        """Each epoch's accuracy or R squared on the validation rows, or None without any."""
        return list(self._fitted.history.validation_score) or None

    @Assignable
    def best_validation_score_(self) -> float | None:
        """The highest validation score, or None."""
        return max(self._fitted.history.validation_score, default=None)

    @Assignable
    def t_(self) -> int:
        """The rows that the solver has seen, over all epochs."""
        return self._fitted.state.cases_seen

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
        return self._topology.output.activation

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
        if outputs > 1 and is_logistic and settings.loss == "log_loss":
            return MultiLabel(outputs)
        binarizer = getattr(
            self, "_label_binarizer", None
        )  # where scikit-learn's MLP has its labels
        return Classes(binarizer.classes_ if binarizer else np.arange(max(outputs, 2)), outputs)

    @property
    def _topology(self) -> Topology:
        return self._fitted.model.members[0].topology

    @property
    def _stops_early(self) -> bool:
        return bool(self._fitted.history.validation_score and self.early_stopping)

    def _parameters(self, names: list[str]) -> "_Parameters":
        assert isinstance(self._fitted, Trainer)
        parameters = self._fitted.lend_parameters()
        return _Parameters(parameters[name] for name in names)


class _Parameters(list[NDArray[np.float32]]):
    """A list in which assigning to an item writes into the model's array."""

    def __setitem__(self, index: Any, new: Any) -> None:
        targets, sources = (
            (self[index], new) if isinstance(index, slice) else ([self[index]], [new])
        )
        sources = [np.array(source, np.float32) for source in sources]
        wanted, given = ([each.shape for each in arrays] for arrays in (targets, sources))
        if wanted != given:
            raise BrisknetError(f"the network has arrays of the shapes {wanted}, not {given}")
        for target, source in zip(targets, sources):
            target[...] = source

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a copy belongs to no model
