"""The learner behind one member of a tabular model."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import MLPSettings, Schedule
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, Regression
from brisknet.model.arithmetic import Tensor
from brisknet.model.model import TrainingState
from brisknet.model.network import Net
from brisknet.model.propagation import Objective
from brisknet.training.descent import Descent
from brisknet.training.driver import Evaluation
from brisknet.training.peers import ALONE, Peers
from brisknet.training.tabular.calibration import sharpened, sharpness
from brisknet.training.tabular.recipe import Recipe

_PACES = {"factor": 30, "frequency": 2, "phase": 0.5, "mix": 3, "table": 3}
"""What multiplies the learning rate for each part of an embedding."""
_BETA_2 = 0.95


class Member(Descent):
    def __init__(
        self,
        recipe: Recipe,
        network: Net,
        state: TrainingState,
        decoding: Decoding,
        hardware: Hardware,
        schedule: Schedule = "cosine",
        peers: Peers = ALONE,
    ) -> None:
        backend = peers.backend(network.topology, recipe.batch, hardware)
        backend.load(network.parameters | state.moments)
        settings = MLPSettings(
            recipe.hidden,
            loss="squared_error" if isinstance(decoding, Regression) else "log_loss",
            alpha=0,
            batch_size=recipe.batch,
            learning_rate=schedule,
            learning_rate_init=recipe.rate,
            max_iter=recipe.epochs,
            beta_2=_BETA_2,
            dropout=recipe.dropout,
            weight_decay=recipe.weight_decay,
        )
        super().__init__(backend, settings, state, decoding)
        self._recipe, self._paces = recipe, _PACES
        self.remedy = f"Lower the learning rate, which was {recipe.rate:g}."

    def outputs(self, data: Dataset) -> NDArray[np.float32]:
        return self._loss_and_outputs(data)[1]

    def calibrated(self, network: Net, validation: Dataset) -> Net:
        """Of the present network, which it then replaces."""
        if isinstance(self._decoding, Regression):
            return network
        exclusive = network.topology.output.activation == "softmax"
        network = sharpened(network, sharpness(self.outputs(validation), validation, exclusive))
        self.restore(network.parameters)
        return network

    def evaluate(self, data: Dataset) -> Evaluation:
        loss, outputs = self._loss_and_outputs(data)
        targets, weights = data.targets[data.samples], data.chosen_weights()
        with np.errstate(all="ignore"):  # the driver reports outputs that are not finite
            self._error = float(np.average(squared_errors(outputs, data), weights=weights))
            return Evaluation(loss, self._decoding.score(outputs, targets, weights))

    def merit(self, loss: float, validation: Evaluation | None) -> float:
        """Squared error: steadier than accuracy, and not ruled by a few confident mistakes."""
        return -self._error if validation else -loss

    def recover_from_stall(self) -> bool:
        return False

    def _total_weights(self, weights: Tensor, starts: Tensor, rows: Tensor) -> Tensor:
        """Those of an average batch. By its own, a small one of light rows would count in full."""
        return rows * weights.mean(dtype=np.float64)

    def _objective(self, data: Dataset) -> Objective:
        smoothing = 0 if isinstance(self._decoding, Regression) else self._recipe.smoothing
        return replace(super()._objective(data), smoothing=smoothing)


def squared_errors(outputs: NDArray[np.float32], data: Dataset) -> NDArray[np.float32]:
    """Of each sample."""
    targets = data.targets[data.samples]
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(outputs.shape[1])
    errors: NDArray[np.float32] = np.square(outputs - targets).sum(axis=1)
    return errors
