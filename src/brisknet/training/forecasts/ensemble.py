"""A forecaster's fit: members of several styles, trained side by side in two stages.

The first stage does without each series' latest steps. Forecasts of those calibrate the intervals
and give the scores. The second stage goes on from there with every step.
"""

from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from brisknet.allowed import listed
from brisknet.backends.hardware import Hardware
from brisknet.config.settings import ForecastSettings, MLPSettings, hidden_sizes
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.forecasts.calendar import find_cycles
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Panel
from brisknet.errors import BrisknetError
from brisknet.expressions import traced
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.stored_keys import to_record
from brisknet.model.forecasting import QUICK, Design, Style
from brisknet.model.graph import Graph
from brisknet.model.model import BagHistory, Model, TrainingState
from brisknet.model.network import Arrays, Net
from brisknet.training.checkpoint import Checkpoint, Snapshot
from brisknet.training.descent import Descent
from brisknet.training.driver import Driver, Observer, Stopping, StopReason
from brisknet.training.forecasts.calibration import (
    calibrated,
    held_out_origins,
    held_out_steps,
    weighted,
)
from brisknet.training.forecasts.sampling import Sampler, real_share, synthetic_for
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.member_runs import Runs, Surroundings

BATCH = 128
EPOCHS = {2: 24, 3: 36, 5: 44, 6: 72}
"""By the power of ten of the count of readings."""
_FIRST_STAGE = 0.4
_OWN_LOSS = traced(lambda losses, _: losses, 2)


@dataclass(frozen=True)
class Recipe:
    """The members and their schedule. More readings get more of both."""

    design: Design
    styles: list[Style]
    shares: list[float]
    """Of each member's windows, those that are the user's."""
    epochs: int

    @classmethod
    def of(cls, settings: ForecastSettings, job: TrainingJob) -> "Recipe":
        encoding, panel = _terms(job)
        size = float(np.log10(panel.lengths.sum()))
        is_small = size < 4
        members = (6 if is_small else 8) if settings.n_members == "auto" else settings.n_members
        hidden = [64 if is_small else 128] * 3
        hidden = hidden if settings.hidden_layer_sizes == "auto" else hidden_sizes(settings)
        usual = round(float(np.interp(size, list(EPOCHS), list(EPOCHS.values()))))
        epochs = usual if settings.max_iter == "auto" else settings.max_iter
        longest = min(encoding.lags, settings.lags or encoding.lags)
        shortest = min(max(1.5 * encoding.horizon, 2 * encoding.season + 1, 8), longest)
        reaches = np.geomspace(longest, shortest, members).round().astype(int).tolist()
        styles = [
            Style(reach, "smape" if place % 2 else "mase", takes_logarithms=place % 3 != 1)
            for place, reach in enumerate(reaches)
        ]
        has_inputs = len(encoding.variables) > 1  # of which made-up series teach nothing
        wary = (place % 4 == 3 if has_inputs else place % 4 != 1 for place in range(members))
        shares = [real_share(panel, epochs, each) for each in wary]
        return cls(Design.of(encoding, hidden), styles, shares, epochs)


def train(
    settings: ForecastSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    """Train a forecaster. Its `interim` model has not learnt from the `held_out_origins`."""
    (encoding, panel), recipe = _terms(job), Recipe.of(settings, job)
    state, hardware = first_state(generator(settings.random_state)), Hardware.of(settings)
    runs = _Runs(recipe, hardware, job, state, BagHistory(), observer, checkpoint)
    first_epochs = max(1, round(_FIRST_STAGE * recipe.epochs))
    last_epochs = max(1, recipe.epochs - first_epochs)
    runs.expects((first_epochs + last_epochs) * len(recipe.styles))
    synthetic = synthetic_for(encoding, panel, recipe.epochs, state.seed)
    weights = [
        recipe.design.first_weights(style, encoding.lags, runs.seed_of(place))
        for place, style in enumerate(recipe.styles)
    ]

    def model_of(encoding: PanelEncoding, weights: list[Arrays]) -> Model:
        graph = recipe.design.forecasting
        members = (Net(graph, {name: each[name] for name in graph.shapes()}) for each in weights)
        return Model(encoding, tuple(members), job.decoding)

    earlier = panel.moved(-held_out_steps(panel, encoding.horizon))
    unseeing = _with_calendar_of(earlier, encoding)
    weights = runs.stage(Sampler(unseeing, earlier, synthetic), weights, first_epochs)
    origins = held_out_origins(panel, encoding.horizon)
    levels = tuple(map(float, listed(settings.levels)))
    interim = weighted(model_of(unseeing, weights), origins, hardware)
    calibration = calibrated(interim, origins, hardware, levels)
    weights = runs.stage(Sampler(encoding, panel, synthetic), weights, last_epochs)
    histories = panel.ends(encoding.lags, encoding.horizon, encoding.season)
    model = replace(
        model_of(encoding, weights),
        shares=interim.shares,
        calibration=calibration,
        histories=histories,
    )
    trained = Trained(model, state, runs.history)
    trained.interim = replace(interim, calibration=calibration)
    return trained, runs.stop_reason


def refuse_one_pass(*_: object) -> NoReturn:
    raise BrisknetError("a forecaster is trained whole, and cannot be trained on")


def _terms(job: TrainingJob) -> tuple[PanelEncoding, Panel]:
    assert isinstance(job.encoding, PanelEncoding) and job.panel
    return job.encoding, job.panel


def _with_calendar_of(panel: Panel, encoding: PanelEncoding) -> PanelEncoding:
    """Estimate the calendar's effects anew, without the held-out steps, which they give away."""
    if not encoding.cycles:
        return encoding
    nothing = replace(encoding.cycles[0], effects=np.zeros(1))
    return replace(encoding, cycles=find_cycles(panel, encoding.seasons) or (nothing,))


class _Task(NamedTuple):
    """One member's part in a stage."""

    sampler: Sampler
    share: float
    weights: Arrays
    epochs: int


class _Runs(Runs[_Task]):
    """Trains the members. A solver whose member is done takes the next, with its step planned."""

    def __init__(self, recipe: Recipe, *given: Any) -> None:
        super().__init__(*given)
        self._recipe, self._idle = recipe, SimpleQueue[_Solver]()

    def stage(self, sampler: Sampler, weights: list[Arrays], epochs: int) -> list[Arrays]:
        """Train each member on from its weights, or recall it from the checkpoint."""
        tasks = (_Task(sampler, *each, epochs) for each in zip(self._recipe.shares, weights))
        trained = []
        for run in self.runs(dict(enumerate(tasks, self.count))):
            if self.stop_reason.is_forced:  # a part of the members is no model
                raise KeyboardInterrupt
            self.record(run.snapshot.facts, len(sampler.data))
            trained.append(under("network/", run.snapshot.arrays))
        return trained

    def run(self, place: int, task: _Task, around: Surroundings) -> tuple[Snapshot, StopReason]:
        try:
            solver = self._idle.get_nowait()
        except Empty:
            solver = _Solver(self._recipe.design.training, self._hardware._replace(n_jobs=1))
        solver.begin(task, state := TrainingState(self.seed_of(place)))
        stopping = Stopping(task.epochs, np.inf, 0, keeps_best=False)
        driver = Driver(solver, stopping, state, around.history, around.observer, around.checkpoint)
        stop_reason = driver.run(task.sampler.data, None)
        arrays = prefixed("network/", solver.parameters())
        solver.forget_data()
        self._idle.put(solver)
        return Snapshot(to_record(around.history), arrays), stop_reason


class _Solver(Descent):
    """Trains a network by Adam, on windows that are drawn anew for each epoch."""

    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        settings = MLPSettings(
            loss=cast(Any, _OWN_LOSS),
            alpha=0,
            batch_size=BATCH,
            learning_rate="cosine",
            learning_rate_init=0.002,
            beta_2=0.99,
            weight_decay=0.1,
            precision="mixed",
        )
        backend = hardware.backend(graph, BATCH)
        super().__init__(backend, settings, TrainingState(0), Regression(graph.outputs))
        self._rate_multipliers = {QUICK: 5}
        self.remedy = "Look for wild values among the inputs."

    def begin(self, task: _Task, state: TrainingState) -> None:
        """Take up a member, with nothing left of the last."""
        self._state, self._draw = state, partial(task.sampler.draw, task.share)
        self._settings = replace(self._settings, max_iter=task.epochs)
        self._restore_afresh(task.weights)

    def forget_data(self) -> None:
        del self._draw
        super().forget_data()

    def _epoch(self, data: Dataset, driver: Driver) -> float:
        samples = self._draw(self._state.seed, self._state.epochs)
        return self.train_on(data, samples, 0) / len(samples)
