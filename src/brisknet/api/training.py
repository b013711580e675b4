"""From a request to a trained model, its file and its report."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from brisknet.api.checkpoints import checkpoint_for
from brisknet.api.description import describe_network, describe_training
from brisknet.api.destinations import ModelDestination, Target
from brisknet.api.evaluation import examples_for
from brisknet.api.inputs.examples import Examples, RowExamples
from brisknet.api.problems.explaining import describe_inputs
from brisknet.api.problems.reading import ProblemReader, RequestInputs
from brisknet.api.problems.tables import TrainingProblem
from brisknet.api.progress import training_progress
from brisknet.api.reports import Result, report_lines
from brisknet.backends.hardware import Hardware
from brisknet.config.requests import TrainRequest
from brisknet.config.settings import AnySettings, ClassWeight, check
from brisknet.data.features import is_mapped
from brisknet.data.scratch import Spool
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError
from brisknet.events import Listener, current_listener, inform, listening
from brisknet.files import remove_drafts
from brisknet.formats import model_file, stored_settings
from brisknet.formats.model_file import ModelFile
from brisknet.model.model import BagHistory, GrowthHistory
from brisknet.parallel import fitting
from brisknet.parallel.mpi.session import launched_ranks
from brisknet.parallel.on_dask.cluster import is_address
from brisknet.training.driver import Observer, StopReason
from brisknet.training.families import family_of
from brisknet.training.holdout import hold_out
from brisknet.training.job import Trained

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World

_FEWEST_SCORED, _MOST_SCORED = 2000, 200_000
_TRAINED_PER_SCORED = 8
"""Scoring a sample takes about a third as long as training on it."""
_BYTES_WORTH_A_FILE = 1 << 24


def train(request: TrainRequest, listener: Listener) -> Result:
    """Read the data, train a model, save it if the request has an output, and score it.

    Of MPI's ranks, only the first reads the test file, writes anything or has a report.
    """
    with fitting.mpi_context(request.parallel, request.cluster) as world:
        if world and world.rank:
            with listening(Listener()):
                return _assist(RequestInputs(request), world)
        with listening(listener) as remarks:
            report, content = _train(request, world)
    lines = report_lines(report | {"inputs": None})
    return Result(report | {"remarks": remarks}, lines, content)


def destination_of(request: TrainRequest) -> ModelDestination | None:
    """Check where the model is to be saved, if anywhere."""
    if not (request.output or request.names_outputs):
        if request.resume:
            raise BrisknetError("resume needs an output, beside which the checkpoint is kept")
        return None
    default = Path(f"{RequestInputs(request).name}.model")
    return ModelDestination.checked(request.output, default, request.force, *request.files)


def content_of(trained: Trained, settings: AnySettings, class_weight: ClassWeight) -> ModelFile:
    """Give what is saved of a run.

    The solver's moments are left out, since they would triple a file that is meant for use. So are
    the timings, so that the same run gives the same bytes.
    """
    weighting = {"class_weight": class_weight} if class_weight else {}
    return ModelFile(
        trained.model,
        family_of(settings).estimator_for(trained.model.decoding),
        stored_settings.to_plain(asdict(settings) | weighting),
        replace(trained.history, seconds=[]),
        trained.state.without_solver(),
    )


def _train(request: TrainRequest, world: "World | None") -> tuple[dict[str, Any], ModelFile]:
    if not world and launched_ranks() > 1:
        raise BrisknetError(
            f"each of {launched_ranks()} ranks would train a whole model, into the same file. "
            "Name a plan for MPI with --parallel: replicas, ring, split or auto. "
            "Or start it once, as with srun -n 1."
        )
    destination, inputs, listener = (
        destination_of(request),
        RequestInputs(request),
        current_listener(),
    )
    reader, test_file = inputs.reader(inputs.model_options()), inputs.test
    hardware = _hardware_here(reader.settings)
    job = (problem := _read(reader, world)).job
    if destination:
        destination.check_target(Target.of(job.encoding, job.decoding))
    listener.admit(problem.settings, job)
    test = examples_for(test_file, job) if test_file else None

    output = destination.path if destination else None
    checkpoint, settings = checkpoint_for(problem, output, request.resume)
    started = time.perf_counter()
    with checkpoint.until_refused(), training_progress(settings) as bar:
        observer = listener.observe(settings, job, bar)
        trained, ending = fitting.train(settings, job, observer, checkpoint, inform)
    seconds = time.perf_counter() - started
    if ending is StopReason.INTERRUPTED:
        if output:
            inform(
                f"Interrupted; {output} was not written. The same command with --resume goes on."
            )
        raise KeyboardInterrupt

    content = content_of(trained, settings, problem.class_weight)
    if output:
        remove_drafts(output)
        model_file.write(output, content)
    checkpoint.remove()
    report = {
        "model": str(output) if output else None,
        "inputs": describe_inputs(job.encoding),
        **describe_network(trained.model, trained.history),
        "training": _training_scores(problem, trained, hardware),
        **_latest_part(problem, trained, hardware),
        "test": test.scores(trained.predictor, hardware) if test else None,
    }
    report |= _figures(trained) | {"ending": ending.value, "seconds": seconds}
    if isinstance(job.encoding, Lagged):  # that score may be of changes, and the others are not
        report.pop("validation_score", None)
    listener.review(trained, test or problem.examples, hardware, is_test=bool(test))
    return report, content


def _assist(inputs: RequestInputs, world: "World") -> Result:
    """Train as one of the ranks after the first."""
    settings, job, _, class_weight = _read(inputs.reader(inputs.model_options()), world)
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


def _training_scores(
    problem: TrainingProblem, trained: Trained, hardware: Hardware
) -> dict[str, Any]:
    examples = _worth_scoring(problem, trained)
    scores = examples.scores(trained.predictor, hardware)
    return scores if examples is problem.examples else scores | {"sampled": True}


def _worth_scoring(problem: TrainingProblem, trained: Trained) -> Examples:
    """Sample a large training set, since after few epochs scoring it all would take long."""
    if not (trained.model.members[0].topology.stages or problem.job.data.mapped):
        return problem.examples
    count = min(trained.state.samples_seen // _TRAINED_PER_SCORED, _MOST_SCORED)
    return problem.examples.sample(max(_FEWEST_SCORED, count))


def _latest_part(problem: TrainingProblem, trained: Trained, hardware: Hardware) -> dict[str, Any]:
    """Score a forecast on the latest rows, which were held out. A cascade has fitted those too."""
    settings, job, examples, _ = problem
    is_held_out = family_of(settings).leaves_out_validation(settings)
    if not (isinstance(job.encoding, Lagged) and is_held_out):
        return {}
    _, held = hold_out(job.data, settings.validation_fraction, trained.state.seed, stratify=False)
    return {"validation": examples.only(held.samples).scores(trained.predictor, hardware)}


def _figures(trained: Trained) -> dict[str, Any]:
    history, topology = trained.history, trained.model.members[0].topology
    if isinstance(history, GrowthHistory):
        return {"epochs": trained.state.latest_epochs}
    epochs, score = len(history.seconds), describe_training(history, 0)["validation_score"]
    figures = {"validation_score": score, "epochs": epochs}
    if isinstance(history, BagHistory):  # its epochs are of networks of several sizes
        return figures
    seconds = float(np.median(history.seconds))  # the first epoch also compiles
    samples_a_second = trained.state.samples_seen / epochs / seconds
    if topology.stages:  # a filter's weights serve many connections, so MCUPS would mislead
        return figures | {"images_per_second": samples_a_second}
    return figures | {"mcups": samples_a_second * topology.connections() / 1e6}
