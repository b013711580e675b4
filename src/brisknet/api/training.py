"""From a request to a trained model, its file and its report."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from brisknet.api.assessment import Assessment, identity_of
from brisknet.api.checkpoints import checkpoint_for
from brisknet.api.cross_validation import CrossValidation
from brisknet.api.description import describe_decision, describe_network, validation_score_of
from brisknet.api.destinations import ModelDestination, Target
from brisknet.api.evaluation import examples_for
from brisknet.api.forecasts.training import train_as_asked
from brisknet.api.inputs.examples import Examples, RowExamples
from brisknet.api.problems.explaining import describe_inputs
from brisknet.api.problems.hold_out import HoldOut
from brisknet.api.problems.reading import ProblemReader, RequestInputs, asks_for_a_forecaster
from brisknet.api.problems.tables import SeriesTableError, TrainingProblem
from brisknet.api.progress import training_progress
from brisknet.api.reports import Result, training_lines
from brisknet.api.saving import content_of, resumable, save
from brisknet.api.scores import Figures, shortfall
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.choices import FULL_BATCH
from brisknet.config.requests import TrainRequest
from brisknet.config.settings import AnySettings, MLPSettings, alone, check, keeps_best_epoch
from brisknet.data.features import is_mapped
from brisknet.data.messages import counted
from brisknet.data.scratch import Spool
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError
from brisknet.events import Listener, current_listener, inform, listening, remark
from brisknet.formats.model_file import ModelFile
from brisknet.model.model import BagHistory, GrowthHistory
from brisknet.parallel import fitting
from brisknet.parallel.mpi.session import launched_ranks
from brisknet.parallel.on_dask.cluster import is_address
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World

_FEWEST_SCORED, _MOST_SCORED = 2000, 200_000
_TRAINED_PER_SCORED = 8
"""Scoring a sample takes about a third as long as training on it."""
_BYTES_WORTH_A_FILE = 1 << 24
_FEWEST_TO_VALIDATE = 200


def train(request: TrainRequest, listener: Listener) -> Result:
    """Read the data, train a model, save it if the request has an output, and score it.

    Of MPI's ranks, only the first reads the test file, writes anything or has a report.
    """
    if asks_for_a_forecaster(request):
        return _train_forecaster(request, listener)
    try:
        return _train_network(request, listener)
    except SeriesTableError:
        if "model" in request.model_options:
            raise
        return _train_forecaster(request, listener)


def _train_forecaster(request: TrainRequest, listener: Listener) -> Result:
    _refuse_ranks("A forecaster trains on one machine, so start it once, as with srun -n 1.")
    with listening(listener) as remarks:
        report, content = train_as_asked(request, destination_of(request))
    return Result(report | {"remarks": remarks}, training_lines(report), content)


def _train_network(request: TrainRequest, listener: Listener) -> Result:
    with fitting.mpi_context(request.parallel, request.cluster) as world:
        if world and world.rank:
            with listening(Listener()):
                return _assist(request, world)
        with listening(listener) as remarks:
            report, content = _train(request, world)
    return Result(report | {"remarks": remarks}, training_lines(report), content)


def destination_of(request: TrainRequest) -> ModelDestination | None:
    """Check where the model is to be saved, if anywhere."""
    if not (request.output or request.names_outputs):
        if request.resume:
            raise BrisknetError("resume needs an output, beside which the checkpoint is kept")
        return None
    default = Path(f"{RequestInputs(request).name}.model")
    return ModelDestination.checked(request.output, default, request.force, *request.files)


def reader_for(request: TrainRequest, inputs: RequestInputs) -> ProblemReader:
    """Give the reader of a request's data, which knows of the rows that will be scored on."""
    reader = inputs.reader(inputs.model_options())
    if inputs.test and request.hold_out:
        raise BrisknetError("the model is scored on --test, so leave out --hold-out")
    if request.cv and request.hold_out:
        raise BrisknetError("the model is scored by --cv, so leave out --hold-out")
    if inputs.test or request.cv or request.hold_out == 0:
        return reader
    return replace(reader, hold_out=HoldOut(request.hold_out))


def _refuse_ranks(remedy: str) -> None:
    if (ranks := launched_ranks()) > 1:
        raise BrisknetError(
            f"each of {ranks} ranks would train a whole model, into the same file. {remedy}"
        )


def _train(request: TrainRequest, world: "World | None") -> tuple[dict[str, Any], ModelFile]:
    if not world:
        _refuse_ranks(
            "Name a plan for MPI with --parallel: replicas, ring, split or auto. "
            "Or start it once, as with srun -n 1."
        )
    if world and request.cv:
        raise BrisknetError("--cv does not go with a plan for MPI. Use --hold-out or --test.")
    began = time.monotonic()
    destination, inputs, listener = (
        destination_of(request),
        RequestInputs(request),
        current_listener(),
    )
    reader, test_file = reader_for(request, inputs), inputs.test
    hardware = _hardware_here(reader.settings)
    problem = _validating(_read(reader, world), request)
    problem, assessment = _assessed(problem, reader.hold_out)
    job = problem.job
    folds = (
        CrossValidation.of(reader, job.decoding, request.cv, request.time) if request.cv else None
    )
    further_fits = request.cv or int(bool(assessment and not assessment.is_within_fit))
    clock = _SharedLimit(problem.settings, began, 1 + further_fits)
    if destination:
        destination.check_target(Target.of(job.encoding, job.decoding))
    listener.admit(problem.settings, job)
    test = examples_for(test_file, job) if test_file else None

    output = destination.path if destination else None
    checkpoint, settings, job = checkpoint_for(
        problem.settings, job, output, request.resume, request.model_options
    )
    problem, started = problem._replace(settings=settings, job=job), time.perf_counter()
    with resumable(output), checkpoint.until_refused(), training_progress(settings) as bar:
        observer = listener.observe(settings, job, bar)
        trained, ending = fitting.train(settings, clock.next(job), observer, checkpoint, inform)
        if ending is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
    seconds = time.perf_counter() - started
    save(content := content_of(trained, settings, problem.class_weight), output, checkpoint)
    report = {
        "model": str(output) if output else None,
        "inputs": describe_inputs(job.encoding),
        **describe_network(trained.model, trained.history),
        **describe_decision(trained.model),
        **_figures(trained),
        "ending": ending.value,
        "seconds": seconds,
        "training": _training_scores(problem, trained, hardware),
    }

    def refit(job: TrainingJob, observer: Observer) -> Trained:
        """Make a further fit here. Other plans than trials change the time, and hardly a score."""
        own = settings
        if own.parallel != "trials":
            own = alone(own, parallel=None, cluster=None, device=hardware.device)
        again, ending = fitting.train(own, clock.next(job), observer)
        if ending is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        return again

    if folds:
        report["cv"] = folds.scores(refit, hardware)
    predictor = assessment and assessment.predictor(settings, job, trained, refit)
    if test:
        report |= _headline("test", test, trained.predictor, hardware)
    elif assessment and predictor:
        report |= _headline("validation", assessment.examples, predictor, hardware)
    else:
        listener.review(trained.predictor, problem.examples, hardware, "training")
    return {"headline": None, "scored_on": None, "test": None, "validation": None} | report, content


@dataclass
class _SharedLimit:
    """Shares a time limit equally among a run's fits. It counts from when the run `began`."""

    settings: AnySettings
    began: float
    fits_left: int

    def next(self, job: TrainingJob) -> TrainingJob:
        if not (limit := getattr(self.settings, "time_limit", None)):
            return job
        now, self.fits_left = time.monotonic(), self.fits_left - 1
        return replace(job, deadline=now + (self.began + limit - now) / (1 + self.fits_left))


def _validating(problem: TrainingProblem, request: TrainRequest) -> TrainingProblem:
    """Give early stopping to a table's perceptron that only an option chose, as the default has."""
    settings, job = problem.settings, problem.job
    is_implied = not (request.parallel or {"model", "validation"} & request.model_options.keys())
    if not (is_implied and isinstance(settings, MLPSettings)) or keeps_best_epoch(settings):
        return problem
    if job.data.spans or len(job.data) < _FEWEST_TO_VALIDATE or settings.solver in FULL_BATCH:
        return problem
    inform("It stops early, by held-out rows. To overrule that: --validation 0.")
    return problem._replace(settings=replace(settings, early_stopping=True))


def _assessed(
    problem: TrainingProblem, hold_out: HoldOut | None
) -> tuple[TrainingProblem, Assessment | None]:
    """Plan how the fit is to be scored, and tell its job of any rows to keep back."""
    assessment = Assessment.of(problem, hold_out) if hold_out else None
    if assessment and assessment.is_within_fit:
        problem = problem._replace(job=replace(problem.job, held_out=assessment.split))
    return problem, assessment


def _headline(
    part: str, examples: Examples, predictor: Predictor, hardware: Hardware
) -> dict[str, Any]:
    """Score on the test or the validation rows, and remark on a model that is of no use."""
    scores, decoding = examples.scores(predictor, hardware), predictor.model.decoding
    kind = "test row" if part == "test" else "held-out row"
    if problem := shortfall(scores, counted(scores["rows"], kind)):
        remark(problem)
    current_listener().review(predictor, examples, hardware, part)
    rows = identity_of(examples.dataset(decoding), decoding)
    brief = {"validation_score": scores.get("accuracy", scores.get("r2"))}
    return {"headline": part, "scored_on": rows, part: scores, **(brief if part != "test" else {})}


def _assist(request: TrainRequest, world: "World") -> Result:
    """Train as one of the ranks after the first."""
    reader = reader_for(request, RequestInputs(request))
    (settings, job, _, class_weight), _ = _assessed(_read(reader, world), reader.hold_out)
    trained, ending = fitting.train(settings, job, Observer())
    if ending is StopReason.INTERRUPTED:
        raise KeyboardInterrupt
    return Result({}, [], content_of(trained, settings, class_weight))


def _hardware_here(settings: AnySettings) -> Hardware:
    """Choose where to score. If a cluster trains, the device is its workers' and not ours."""
    check(settings)
    hardware = Hardware(settings.n_jobs, "cpu" if is_address(settings.cluster) else settings.device)
    hardware.require()
    return hardware


def _read(reader: ProblemReader, world: "World | None") -> TrainingProblem:
    """Read the problem. Ranks that divide the rows move them to a file, and fetch their own."""
    problem = reader.read()
    features, examples = problem.job.data.features, problem.examples
    divides_rows = world and world.size > 1 and reader.settings.parallel != "split"
    if not (
        divides_rows and isinstance(features, np.ndarray) and isinstance(examples, RowExamples)
    ):
        return problem
    if features.nbytes < _BYTES_WORTH_A_FILE or is_mapped(features):
        return problem
    (spool := Spool(0)).add(features)
    data = replace(problem.job.data, features=spool.array())
    examples = replace(examples, features=data.features)
    return problem._replace(job=replace(problem.job, data=data), examples=examples)


def _training_scores(problem: TrainingProblem, trained: Trained, hardware: Hardware) -> Figures:
    examples = _worth_scoring(problem, trained)
    scores = examples.scores(trained.predictor, hardware)
    return scores if examples is problem.examples else scores | {"sampled": True}


def _worth_scoring(problem: TrainingProblem, trained: Trained) -> Examples:
    """Sample a large training set, since after few epochs scoring it all would take long."""
    if not (trained.model.members[0].topology.takes_pixels or problem.job.data.mapped):
        return problem.examples
    count = min(trained.state.samples_seen // _TRAINED_PER_SCORED, _MOST_SCORED)
    return problem.examples.sample(max(_FEWEST_SCORED, count))


def _figures(trained: Trained) -> dict[str, Any]:
    history, topology = trained.history, trained.model.members[0].topology
    if isinstance(history, GrowthHistory):
        return {"epochs": trained.state.latest_epochs}
    epochs, score = len(history.seconds), validation_score_of(history)
    is_forecast = isinstance(trained.model.encoding, Lagged)  # whose score may be of changes
    figures = {"validation_score": None if is_forecast else score, "epochs": epochs}
    if isinstance(history, BagHistory):  # its epochs are of networks of several sizes
        return figures
    seconds = float(np.median(history.seconds))  # the first epoch also compiles
    samples_a_second = trained.state.samples_seen / epochs / seconds
    if topology.image_floats():  # shared weights serve many connections, so MCUPS would mislead
        samples = "images" if topology.takes_pixels else "windows"
        return figures | {f"{samples}_per_second": samples_a_second}
    return figures | {"mcups": samples_a_second * topology.connections() / 1e6}
