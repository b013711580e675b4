"""One member of a tabular model in training: its solver, and its calibration."""

import math
import time
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.choices import Schedule
from brisknet.config.settings import MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.encoding import line_of
from brisknet.expressions import Tensor
from brisknet.model.model import TrainingState
from brisknet.model.network import Net
from brisknet.model.propagation import Objective
from brisknet.training.descent import Descent
from brisknet.training.driver import Driver, Evaluation
from brisknet.training.job import TrainingJob
from brisknet.training.side_by_side import Cores
from brisknet.training.tabular import objective as objectives
from brisknet.training.tabular.recipe import MemberRecipe
from brisknet.tuning.choice import schedule_with_same_bits

_PHASE_RATE, _TABLE_RATE = 0.5, 3
"""They multiply the learning rate of those parts of an embedding."""
_FEWEST_STEPS = 20
_LAST_PART = 0.4
"""Of the time until a deadline, in which a member that must be kept lets its rate fall to zero."""
_MOST_VALUES, _MOST_TRIED = 1 << 20, 1000
_RANGE = (0.2, 5.0)


class MemberSolver(Descent):
    """Trains one member by Adam, as its recipe says."""

    def __init__(
        self,
        recipe: MemberRecipe,
        network: Net,
        state: TrainingState,
        job: TrainingJob,
        objective: objectives.Objective,
        hardware: Hardware,
        cores: Cores,
        schedule: Schedule = "cosine",
        deadline: float = math.inf,
    ) -> None:
        """With a `deadline`, by `time.monotonic`, the rate falls in time for that too."""
        self._line, self._cores = line_of(job.encoding), cores  # scores put the trend back
        self._deadline, self._last_part = deadline, _LAST_PART * (deadline - time.monotonic())
        self._judge = objective
        self._evaluated: Dataset | None = None
        backend = job.processes.backend(
            network.layered, recipe.batch, hardware, choose=schedule_with_same_bits
        )
        backend.load(network.parameters | state.moments)
        settings = MLPSettings(
            recipe.hidden,
            loss=cast(Any, objective.loss),
            alpha=0,
            batch_size=recipe.batch,
            learning_rate=schedule,
            learning_rate_init=recipe.rate,
            max_iter=recipe.epochs,
            beta_2=recipe.beta_2,
            dropout=recipe.dropout,
            weight_decay=recipe.weight_decay,
            precision=recipe.precision,
        )
        super().__init__(backend, settings, state, job.decoding)
        self._recipe = recipe
        self._rate_multipliers = {
            "factor": recipe.factor_rate,
            "frequency": recipe.frequency_rate,
            "phase": _PHASE_RATE,
            "mix": recipe.mix_rate,
            "table": _TABLE_RATE,
        }
        steps = max(len(job.data) / recipe.batch, _FEWEST_STEPS)
        self._decays = {"table": recipe.forgetting / (recipe.rate * steps)}
        self.remedy = f"Lower the learning rate, which was {recipe.rate:g}."

    def train_on(self, *arguments: Any, **named: Any) -> float:
        self._backend.take_threads(self._cores.share())
        if 0 < self._last_part < math.inf:
            left = (self._deadline - time.monotonic()) / self._last_part
            named["rate_multiplier"] = min(1.0, max(0.0, left))
        return super().train_on(*arguments, **named)

    def outputs(self, data: Dataset) -> NDArray[np.float32]:
        return self._loss_and_outputs(data)[1]

    def calibrated(self, network: Net, validation: Dataset) -> Net:
        """Scale the logits of the present network to suit the held-out rows, and load it."""
        if isinstance(self._decoding, Regression):
            return network
        exclusive = network.topology.output_activation == "softmax"
        factor = sharpness(self.outputs(validation), validation, exclusive)
        self.restore((network := with_scaled_logits(network, factor)).parameters)
        return network

    def evaluate(self, data: Dataset) -> Evaluation:
        self._evaluated, (loss, outputs) = data, self._loss_and_outputs(data)
        targets, weights = data.targets[data.samples], data.chosen_weights()
        with np.errstate(all="ignore"):  # the driver reports outputs that are not finite
            self._error = _mean(self._judge.row_losses(outputs, data), weights)
            if self._line:
                trend = self._line.at(data.matrix(data.samples))
                outputs, targets = outputs + trend, targets + trend
            return Evaluation(_rounded(loss), self._decoding.score(outputs, targets, weights))

    def monitored_metric(self, loss: float, validation: Evaluation | None) -> float:
        """Monitor squared error or a regression's own loss. For classes it is the steadiest."""
        return -self._error if validation else -loss

    def recover_from_stall(self) -> bool:
        return False

    def _trial_outputs(self, data: Dataset) -> NDArray[np.float32]:
        """Take those of the held-out rows if that is cheaper, as their program is planned."""
        is_cheap = data is self._evaluated and len(data) < _MOST_TRIED
        return self.outputs(data) if is_cheap else super()._trial_outputs(data)

    def _epoch(self, data: Dataset, driver: Driver) -> float:
        return _rounded(super()._epoch(data, driver))

    def _total_weights(self, weights: Tensor, starts: Tensor, rows: Tensor) -> Tensor:
        """Use an average batch's weights, or a small batch of light rows would count in full."""
        return rows * weights.mean(dtype=np.float64)

    def _objective(self, data: Dataset) -> Objective:
        smoothing = 0 if isinstance(self._decoding, Regression) else self._recipe.smoothing
        return replace(super()._objective(data), smoothing=smoothing)


def _mean(values: NDArray[np.float64], weights: NDArray[np.float32] | None) -> float:
    return float(
        values.sum() / len(values) if weights is None else values @ weights / weights.sum()
    )


def _rounded(loss: float) -> float:
    """Round a loss to float32, below which it depends on how threads divided its sum."""
    with np.errstate(over="ignore"):
        return float(np.float32(loss))


def sharpness(outputs: NDArray[np.float32], data: Dataset, exclusive: bool) -> float:
    """Find the factor on the logits that gives the lowest log-loss. It changes no prediction.

    As in Platt's method, one more row is taken to be wrong: a few that are all right would
    otherwise call for certainty.
    """
    rows = slice(None, None, outputs.size // _MOST_VALUES + 1)
    given = outputs[rows].astype(float)
    targets = objectives.one_hot(data.select(data.samples[rows]), given.shape[1])
    if not exclusive:
        given, targets = (np.stack([each, 1 - each], axis=-1) for each in (given, targets))
    logits, doubt = np.log(given.clip(1e-7)), 1 / (len(given) + 2)
    targets = targets * (1 - doubt) + doubt / given.shape[-1]
    weights = None if data.sample_weights is None else data.sample_weights[data.samples[rows]]
    low, high = _RANGE
    for _ in range(12):  # the loss is convex, so its gradient has one zero
        middle = (low * high) ** 0.5
        powers = np.exp(middle * logits)
        gradients = (powers / powers.sum(axis=-1, keepdims=True) - targets) * logits
        rises = np.average(gradients, axis=0, weights=weights).sum() > 0
        low, high = (low, middle) if rises else (middle, high)
    return float((low * high) ** 0.5)


def with_scaled_logits(network: Net, factor: float | NDArray[np.float32]) -> Net:
    """Multiply the output layer's weights and bias by the factor."""
    output = network.layered.output
    scaled = {name: network.parameters[name] * factor for name in (output.weights, output.bias)}
    return replace(network, parameters=network.parameters | scaled)
