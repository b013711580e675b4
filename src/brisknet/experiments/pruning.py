"""The pruning study: one model at ever lower densities, with the score and speed of each.

Each step prunes the one before, and retrains it.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from brisknet.allowed import COUNT, NOT_NEGATIVE, listed, number, one_of
from brisknet.backends.hardware import Hardware
from brisknet.config.choices import DENSITIES, TOLERANCE, Domain
from brisknet.config.settings import AnySettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decision, Decoding, Regression, r_squared
from brisknet.errors import BrisknetError, DivergenceError
from brisknet.experiments.figures import figure_at
from brisknet.expressions import NUMPY
from brisknet.formats import model_file
from brisknet.training import pruning
from brisknet.training.driver import Evaluation, Observer, StopReason
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.job import Trained, TrainingJob

_HELD_OUT = 0.1
_MOST_DENSITIES, _ROUNDING = 50, 1e-9
_LAP_SECONDS, _TIMED_WORK, _TIMED_ROWS = 0.02, 4e9, (16, 4096)
_ALLOWED = {
    "densities": number("above 0 and below 1", lambda value: 0 < value < 1).or_several(),
    "domain": one_of(*get_args(Domain)),
    "max_iter": one_of("auto") | COUNT,
    "tolerance": NOT_NEGATIVE,
}
_DOMAINS = {"spatial": "pruned in space", "winograd": "pruned in Winograd's domain"}


class PruningStep(NamedTuple):
    """The model at one density."""

    trained: Trained
    density: float
    """The share of weights that the pruned layers have kept."""
    weights: int
    """How many of all the parameters are not zero."""
    bytes: int
    """What they take in a file."""
    score: float
    """Accuracy or R squared."""
    rows_per_second: float = math.nan


@dataclass(frozen=True)
class PruningResult:
    """The models at all densities, and the choice among them."""

    steps: list[PruningStep]
    """The first is the model as it came."""
    tolerance: float
    domain: Domain
    mishap: BaseException | None
    """What ended the study early: Ctrl-C, or divergence."""

    @property
    def chosen(self) -> PruningStep:
        """The sparsest step that loses less than the tolerance, or else that which loses least."""
        pruned = self.steps[1:]
        best = max(pruned, key=lambda step: step.score)
        return next(filter(self._is_accepted, reversed(pruned)), best)

    def cautions(self) -> Iterator[str]:
        if self.mishap:
            cause = str(self.mishap) or "Pruning was interrupted."
            yield f"{cause} The densities that were finished are kept."
        if not self._is_accepted(chosen := self.chosen):
            yield (
                f"Every density loses more than the tolerance. The best, {chosen.density:.3g}, "
                f"takes the {self.measure} from {self.steps[0].score:.4f} to {chosen.score:.4f}."
            )

    def _is_accepted(self, step: PruningStep) -> bool:
        return self.steps[0].score - step.score < self.tolerance - _ROUNDING

    @property
    def measure(self) -> str:
        return _measure_of(self.steps[0].trained.model.decoding)

    def table(self) -> list[dict[str, float]]:
        return [
            {
                "density": step.density,
                "weights": step.weights,
                "bytes": step.bytes,
                self.measure: step.score,
                "rows_per_second": step.rows_per_second,
                "speedup": step.rows_per_second / self.steps[0].rows_per_second,
            }
            for step in self.steps
        ]


@dataclass(frozen=True)
class PruningStudy:
    """The options of a study, which are checked when it is made."""

    densities: float | Sequence[float] = DENSITIES
    domain: Domain = "spatial"
    max_iter: int | Literal["auto"] = "auto"
    tolerance: float = TOLERANCE

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _ALLOWED[name].check(name, value)
        if not 0 < len(listed(self.densities)) <= _MOST_DENSITIES:
            raise BrisknetError(f"there must be from 1 to {_MOST_DENSITIES} densities")

    def run(self, settings: AnySettings, job: TrainingJob, observer: Observer) -> PruningResult:
        """Prune the job's earlier model to each density, and score and time the results.

        The job's validation rows are only scored. Without any, some of its rows are held out.
        """
        assert job.earlier
        data, judged = _split(job, job.earlier.state.seed)
        settings = pruning.for_retraining(settings, len(data), self.max_iter)
        densities, job = self._densities_for(job.earlier), replace(job, data=data, validation=None)
        steps: list[PruningStep] = []
        hardware, mishap = Hardware.of(settings), None
        try:
            for each in self._models(densities, settings, job, observer):
                steps.append(
                    PruningStep(each, *_sizes(each), _score(each, judged, job.decoding, hardware))
                )
            steps = _timed(steps, judged, hardware)
        except (KeyboardInterrupt, DivergenceError) as error:
            if len(steps) < 2:
                raise
            mishap, steps = error, _timed(steps, judged, hardware, rounds=1)
        return PruningResult(steps, self.tolerance, self.domain, mishap)

    def _models(
        self, densities: list[float], settings: AnySettings, job: TrainingJob, observer: Observer
    ) -> Iterator[Trained]:
        """Yield the given model, and then each pruned one."""
        assert job.earlier
        yield job.earlier
        for place, density in enumerate(densities):
            part = _DensityProgress(observer, place, len(densities))
            trained, stop_reason = pruning.retrained(settings, job, density, self.domain, part)
            if stop_reason is StopReason.INTERRUPTED:
                raise KeyboardInterrupt
            yield trained
            job = _going_on_from(trained, job)

    def _densities_for(self, trained: Trained) -> list[float]:
        """List the densities below the model's own, from the highest, and check the domain."""
        network = trained.model.members[0]
        layers = pruning.prunable(network.layered)
        if self.domain == "winograd" and not any(map(pruning.can_be_transformed, layers)):
            raise BrisknetError(
                "Winograd's domain is for convolutions with square filters from 2x2 to 5x5 at a "
                "stride of 1, and this model has none to prune. Use the spatial domain."
            )
        if self.domain == "spatial" and any(getattr(each, "domain", None) for each in layers):
            raise BrisknetError(
                "This model was pruned in Winograd's domain, and must stay in it: "
                "give --domain winograd, or domain='winograd' in Python."
            )
        present = pruning.density_of(network) if any(each.pruned for each in layers) else 1
        lower = {float(each) for each in listed(self.densities) if each < present - _ROUNDING}
        if not lower:
            raise BrisknetError(f"the model's density is already {present:.3g}: name a lower one")
        return sorted(lower, reverse=True)


def draw_pruning(outcomes: Sequence[PruningResult], path: Path) -> None:
    """Draw score and speed against density, for one model's studies in each domain."""
    first = outcomes[0]
    with figure_at(path, 10, 4.2) as figure:
        score, speed = figure.subplots(1, 2, sharex=True)
        for outcome in outcomes:
            table = outcome.table()
            densities = [100 * row["density"] for row in table]
            place = next(at for at, step in enumerate(outcome.steps) if step is outcome.chosen)
            for axes, column in ((score, first.measure), (speed, "speedup")):
                values = [row[column] for row in table]
                (line,) = axes.plot(densities, values, "o-", label=_DOMAINS[outcome.domain])
                axes.plot(
                    densities[place], values[place], "o", ms=14, mfc="none", c=line.get_color()
                )
        lowest = first.steps[0].score - first.tolerance
        score.axhline(lowest, color="0.6", linestyle="--", label="lowest that is accepted")
        score.set(title="Quality", ylabel={"r2": "R squared"}.get(first.measure, first.measure))
        speed.set(title="Speed of prediction", ylabel="times the unpruned model's", ylim=(0, None))
        for axes in (score, speed):
            axes.set(xscale="log", xlabel="weights kept, %; the chosen model is ringed")
            axes.set_xticks(densities, [f"{each:.3g}" for each in densities])
            axes.minorticks_off()
        score.invert_xaxis()
        score.legend(frameon=False)


@dataclass
class _DensityProgress(Observer):
    """Reports progress through one density as if each density were one epoch."""

    whole: Observer
    place: int
    parts: int
    _epochs: int = 1

    def expects(self, epochs: int) -> None:
        self._epochs = epochs
        self.whole.expects(self.parts)

    def advanced(self, epochs: float) -> None:
        self.whole.advanced(self.place + min(1, epochs / self._epochs))

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        if epoch == self._epochs:
            self.whole.finished_epoch(self.place + 1, loss, None)


def _split(job: TrainingJob, seed: int) -> tuple[Dataset, Dataset]:
    if job.validation is not None:
        return job.data, job.validation
    stratify = isinstance(job.decoding, Classes)
    if not can_hold_out(job.data, _HELD_OUT, stratify, least=2):
        raise BrisknetError(
            f"{len(job.data)} rows are too few to hold some out for scoring. Give others with "
            "--test, or X_val and y_val in Python."
        )
    return hold_out(job.data, _HELD_OUT, seed, stratify)


def _going_on_from(trained: Trained, job: TrainingJob) -> TrainingJob:
    """Make the next step's job. Retraining may have widened a tabular model's target scale."""
    decoding, data = trained.model.decoding, job.data
    if isinstance(decoding, Regression) and decoding is not job.decoding:
        data = replace(data, targets=decoding.encode(job.decoding.decode(data.targets)))
    return replace(job, decoding=decoding, data=data, earlier=trained)


def _sizes(trained: Trained) -> tuple[float, int, int]:
    """Give a model's density, its count of weights, and their bytes in a file."""
    members = trained.model.members
    is_pruned = any(layer.pruned for layer in members[0].layered.weighted)
    density = float(np.mean(list(map(pruning.density_of, members)))) if is_pruned else 1.0
    weights = sum(np.count_nonzero(array) for each in members for array in each.parameters.values())
    stored = (array for each in members for array in model_file.packed(each).values())
    return density, int(weights), sum(array.nbytes for array in stored)


def _score(trained: Trained, data: Dataset, decoding: Decoding, hardware: Hardware) -> float:
    outputs = trained.predictor.outputs(data.features[data.samples], hardware)
    targets, weights = data.targets[data.samples], data.chosen_weights()
    if not isinstance(decoding, Regression):
        if isinstance(decoding, Classes) and decoding.decision and decoding.threshold:
            return _of_decisions(decoding.decision, decoding.winners(outputs), targets.ravel())
        return decoding.score(outputs, targets, weights)
    predicted, actual = trained.model.decoding.decode(outputs), decoding.decode(targets)
    if not (loss := decoding.loss):
        return r_squared(predicted, actual, weights)
    actual = actual.reshape(outputs.shape)
    guesses = predicted.reshape(outputs.shape), np.broadcast_to(loss.guesses, outputs.shape)
    own, least = (loss.formula(NUMPY, it, actual).mean(axis=1) for it in guesses)
    least = np.average(least, weights=weights)
    return float((least - np.average(own, weights=weights)) / max(abs(least), 1e-300))


def _of_decisions(decision: Decision, predicted: NDArray[Any], actual: NDArray[Any]) -> float:
    """Give the share of a constant answer's cost that is saved, or without costs the F1."""
    sizes, wrong = (
        np.array([(rows & (actual == it)).sum() for it in (0, 1)])
        for rows in (True, predicted != actual)
    )
    if decision.costs:
        return float(1 - wrong @ decision.costs / max(min(sizes * decision.costs), 1e-300))
    found = sizes[decision.positive] - wrong[decision.positive]
    return float(2 * found / max(1, 2 * found + wrong.sum()))


def _measure_of(decoding: Decoding) -> str:
    """Name what `_score` gives."""
    if isinstance(decoding, Regression):
        return "d2" if decoding.loss else "r2"
    if isinstance(decoding, Classes) and decoding.decision and decoding.threshold:
        return "cost_saved" if decoding.decision.costs else "f1"
    return "accuracy"


def _timed(
    steps: list[PruningStep], data: Dataset, hardware: Hardware, rounds: int = 7
) -> list[PruningStep]:
    """Measure each model's speed. They take turns, so that all meet the same disturbances."""
    work = sum(each.topology.multiply_adds() for each in steps[0].trained.model.members)
    rows = 1 << int(np.log2(np.clip(_TIMED_WORK / work, *_TIMED_ROWS)))
    features = data.features[np.resize(data.samples, rows)]

    def lap(step: PruningStep) -> float:
        started, calls = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < _LAP_SECONDS or not calls:
            step.trained.predictor.outputs(features, hardware)
            calls += 1
        return calls * rows / seconds

    _warming_up, *laps = (list(map(lap, steps)) for _ in range(rounds + 1))
    speeds = np.median(laps, axis=0).tolist()
    return [step._replace(rows_per_second=speed) for step, speed in zip(steps, speeds)]
