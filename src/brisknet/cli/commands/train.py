"""brisknet train"""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import typer

from brisknet.backends.hardware import Hardware
from brisknet.checks import check
from brisknet.cli.commands.audience import audience
from brisknet.cli.commands.inspect import describe_network, describe_training
from brisknet.cli.commands.ranks import out_of_memory
from brisknet.cli.commands.resuming import checkpoint_for
from brisknet.cli.inputs.data_file import DataFile
from brisknet.cli.inputs.examples import Examples
from brisknet.cli.inputs.known_answers import examples_for
from brisknet.cli.lessons.columns import describe_inputs
from brisknet.cli.lessons.request import Lesson, Request
from brisknet.cli.reports.destinations import ModelDestination, Target
from brisknet.cli.reports.output import show
from brisknet.cli.reports.progress import training_progress
from brisknet.data.decoding import Quantities
from brisknet.data.encoding import Lagged
from brisknet.errors import BrisknetError
from brisknet.files import remove_drafts
from brisknet.formats import model_file, stored_settings
from brisknet.model.model import BagHistory, GrowthHistory
from brisknet.parallel import fitting
from brisknet.parallel.grid.cluster import is_address
from brisknet.parallel.mpi.session import launched_ranks
from brisknet.settings import (
    AnySettings,
    CascadeSettings,
    ConvNetSettings,
    Settings,
    TabularSettings,
    keeps_best_epoch,
)
from brisknet.terminal import remark
from brisknet.training.driver import Ending, Observer
from brisknet.training.holdout import hold_out
from brisknet.training.trained import Trained

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World

FAMILIES: dict[type[AnySettings], str] = {
    Settings: "MLP",
    CascadeSettings: "Cascade",
    TabularSettings: "Tabular",
    ConvNetSettings: "ConvNet",
}
_FEWEST_SCORED, _MOST_SCORED = 2000, 200_000
_TRAINED_PER_SCORED = 8
"""Scoring a case takes about a third as long as training on it."""


def run(
    request: Request,
    test_file: DataFile | None,
    destination: ModelDestination,
    resume: bool,
    as_json: bool,
    world: "World | None",
) -> None:
    """Of MPI's ranks, only the first reads the test file or writes anything."""
    if world and world.rank:
        settings, job, _ = _read(request, world)
        if fitting.train(settings, job, Observer())[1] is Ending.INTERRUPTED:
            raise typer.Exit(130)
        return
    if not world and launched_ranks() > 1:
        raise BrisknetError(
            f"each of {launched_ranks()} ranks would train a whole model, into the same file. "
            "Name a plan for MPI with --parallel: replicas, ring, split or auto. "
            "Or start it once, as with srun -n 1."
        )
    output, hardware = destination.path, _hardware_here(request.settings)
    job = (lesson := _read(request, world)).job
    destination.check_target(Target.of(job.encoding, job.decoding))
    (watching := audience.get()).admit(lesson.settings, job)
    test = examples_for(test_file, job) if test_file else None
    checkpoint, settings = checkpoint_for(lesson, output, resume)
    started = time.perf_counter()
    with checkpoint.until_refused(), training_progress(settings) as bar:
        observer = watching.observing(settings, job, bar)
        trained, ending = fitting.train(settings, job, observer, checkpoint, remark)
    seconds = time.perf_counter() - started
    if ending is Ending.INTERRUPTED:
        remark(f"Interrupted; {output} was not written. The same command with --resume goes on.")
        raise typer.Exit(130)
    save_model(trained, settings, output)
    checkpoint.remove()
    summary = {
        "model": str(output),
        "inputs": describe_inputs(job.encoding) if as_json else None,
        **describe_network(trained.model, trained.history),
        "training": _training_scores(lesson, trained, hardware),
        **_latest_part(lesson, trained, hardware),
        "test": test.scores(trained.predictor, hardware) if test else None,
    }
    summary |= _figures(trained) | {"ending": ending.value, "seconds": seconds}
    if isinstance(job.encoding, Lagged):  # that score may be of changes, and the others are not
        summary.pop("validation_score", None)
    watching.review(trained, test or lesson.examples, hardware, is_test=bool(test))
    watching.concluded(summary | {"inputs": describe_inputs(job.encoding)})
    show(summary, as_json)


def _hardware_here(settings: AnySettings) -> Hardware:
    """If a cluster trains, the device is its workers', and this process only scores the result."""
    check(settings)
    hardware = Hardware(settings.n_jobs, "cpu" if is_address(settings.cluster) else settings.device)
    hardware.require()
    return hardware


def _read(request: Request, world: "World | None") -> Lesson:
    divides_rows = world and world.size > 1 and request.settings.parallel != "split"
    return out_of_memory(request.read()) if divides_rows else request.read()


def save_model(trained: Trained, settings: AnySettings, output: Path) -> None:
    """Without the solver's moments, which would triple a file that is meant for use; and without
    timings, so that the same run gives the same bytes."""
    regresses = isinstance(trained.model.decoding, Quantities)
    content = model_file.ModelFile(
        trained.model,
        FAMILIES[type(settings)] + ("Regressor" if regresses else "Classifier"),
        stored_settings.to_plain(asdict(settings)),
        replace(trained.history, seconds=[]),
        trained.state.without_solver(),
    )
    remove_drafts(output)
    model_file.write(output, content)


def _training_scores(lesson: Lesson, trained: Trained, hardware: Hardware) -> dict[str, Any]:
    examples = _worth_scoring(lesson, trained)
    scores = examples.scores(trained.predictor, hardware)
    return scores if examples is lesson.examples else scores | {"sampled": True}


def _worth_scoring(lesson: Lesson, trained: Trained) -> Examples:
    """After only a few epochs, scoring all of many images or rows would add much to the time."""
    if not (trained.model.members[0].topology.stages or lesson.job.data.mapped):
        return lesson.examples
    count = min(trained.state.cases_seen // _TRAINED_PER_SCORED, _MOST_SCORED)
    return lesson.examples.sample(max(_FEWEST_SCORED, count))


def _latest_part(lesson: Lesson, trained: Trained, hardware: Hardware) -> dict[str, Any]:
    """How a forecast does there. Not a cascade, which ends by fitting those rows too."""
    settings, job, examples = lesson
    if not (isinstance(job.encoding, Lagged) and type(settings) is Settings):
        return {}
    if not keeps_best_epoch(settings):
        return {}
    _, held = hold_out(job.data, settings.validation_fraction, trained.state.seed, stratify=False)
    return {"validation": examples.only(held.cases).scores(trained.predictor, hardware)}


def _figures(trained: Trained) -> dict[str, Any]:
    history, topology = trained.history, trained.model.members[0].topology
    if isinstance(history, GrowthHistory):
        return {"epochs": trained.state.latest_epochs}
    epochs, score = len(history.seconds), describe_training(history, 0)["validation_score"]
    figures = {"validation_score": score, "epochs": epochs}
    if isinstance(history, BagHistory):  # its epochs are of networks of several sizes
        return figures
    seconds = float(np.median(history.seconds))  # the first epoch also compiles
    cases_a_second = trained.state.cases_seen / epochs / seconds
    if topology.stages:  # a filter's weights serve many connections, so MCUPS would mislead
        return figures | {"images_per_second": cases_a_second}
    return figures | {"mcups": cases_a_second * topology.connections() / 1e6}
