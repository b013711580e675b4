"""Pruning a trained model: from a request or a job to sparser models and their scores."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.api.destinations import ModelDestination, Target, plot_file
from brisknet.api.evaluation import examples_for
from brisknet.api.inputs.sources import DataFile
from brisknet.api.inputs.targets import targets_in
from brisknet.api.problems.weighting import weights_column, weights_in, with_class_weight
from brisknet.api.progress import steps_progress
from brisknet.api.reports import Result, UnfinishedError, table_lines
from brisknet.backends.hardware import Hardware
from brisknet.config.requests import PruneRequest
from brisknet.config.settings import AnySettings, check
from brisknet.config.shared import ClassWeight
from brisknet.config.support import require_support
from brisknet.data.cells import Dialect
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Regression, checked_weights
from brisknet.errors import BrisknetError
from brisknet.events import Listener, inform, listening, progress, remark
from brisknet.experiments.pruning import PruningResult, PruningStudy, draw_pruning
from brisknet.files import remove_drafts
from brisknet.formats import model_file, stored_settings
from brisknet.formats.opening import open_model
from brisknet.model.graph import Graph
from brisknet.model.model import Model
from brisknet.training.families import FAMILIES, family_of
from brisknet.training.job import TrainingJob


def prune(request: PruneRequest, listener: Listener) -> Result:
    """Prune a saved model at each density, and save the sparsest that is still good enough."""
    if request.test_labels and not request.test:
        raise BrisknetError("--test-labels belongs with --test")
    densities = _densities_in(request.densities)
    study = PruningStudy(densities, request.domain, request.epochs or "auto", request.tolerance)
    hardware = Hardware(request.threads, request.device)
    hardware.require()
    with listening(listener):
        destination, plot = _destinations(request)
        model = (content := open_model(request.model)).model
        destination.check_target(Target.of(model.encoding, model.decoding))
        settings, class_weight = _settings_of(content, hardware)
        check_prunable(settings, model)
        earlier = family_of(settings).holder(model, content.state, content.history)
        data, test = _datasets(request, model)
        data = with_class_weight(
            TrainingJob(model.encoding, model.decoding, data), class_weight
        ).data
        outcome = run_study(
            study, settings, TrainingJob(model.encoding, model.decoding, data, test, earlier)
        )
        _save(outcome, content, output := destination.path)
        if plot:
            draw_pruning([outcome], plot)
        inform(f"The model is in {output}" + (f", and the plot in {plot}." if plot else "."))
    result = _result(outcome, output, plot)
    if isinstance(outcome.mishap, KeyboardInterrupt):
        raise UnfinishedError("interrupted", result) from outcome.mishap
    return result


def check_prunable(settings: AnySettings, model: Model) -> None:
    is_graph = settings.family == "convnet" and isinstance(model.members[0].topology, Graph)
    require_support("prune", ["graph convnet" if is_graph else settings.family])
    check(settings)
    if len(model.members) > 1 and not family_of(settings).has_members:
        raise BrisknetError("the model is an ensemble, which is only pruned if it is tabular")


def run_study(study: PruningStudy, settings: AnySettings, job: TrainingJob) -> PruningResult:
    """Prune and retrain the job's earlier model, and remark on what is doubtful in the outcome."""
    with progress("pruning", 1) as bar:
        outcome = study.run(settings, job, steps_progress(bar))
    for caution in outcome.cautions():
        remark(caution)
    return outcome


def _densities_in(text: str) -> list[float]:
    try:
        words = text.replace(",", " ").split()
        return [float(each[:-1]) / 100 if each.endswith("%") else float(each) for each in words]
    except ValueError:
        raise BrisknetError(
            f"--densities takes shares such as 0.3,0.1 or 10%, not {text!r}"
        ) from None


def _destinations(request: PruneRequest) -> tuple[ModelDestination, Path | None]:
    sources = request.model, request.data, request.labels, request.test, request.test_labels
    default = request.model.with_name(f"{request.model.stem}-pruned.model")
    model = ModelDestination.checked(request.output, default, request.force, *sources)
    beside = model.path.with_name(f"{model.path.stem}.png")
    if model.path.resolve() == (request.plot or beside).resolve():
        raise BrisknetError(f"the model and the plot would both be {model.path}: name another file")
    return model, plot_file(request.plot, beside, request.force, *sources)


def _settings_of(
    content: model_file.ModelFile, hardware: Hardware
) -> tuple[AnySettings, ClassWeight]:
    families = (each for each in FAMILIES.values() if content.estimator.startswith(each.title))
    if (family := next(families, None)) is None:
        raise BrisknetError(f"a {content.estimator} needs a newer brisknet")
    stored = stored_settings.from_plain(content.settings)
    stored["n_jobs"], stored["device"] = hardware
    if isinstance(content.model.decoding, Regression):  # a FANN network names no loss
        stored.setdefault("loss", "squared_error")
    known = {it.name: stored[it.name] for it in fields(family.settings) if it.name in stored}
    return family.settings(**known), stored.get("class_weight")


def _datasets(request: PruneRequest, model: Model) -> tuple[Dataset, Dataset | None]:
    """Read the samples to retrain on, and any to score on."""
    dialect = Dialect.of(request)
    file = DataFile(request.data, dialect, request.labels)
    data = _weighted(_dataset(file, model, request.target), file, model, request.target)
    if request.test:
        test = DataFile(request.test, dialect, request.test_labels, "test")
        return data, _dataset(test, model, request.target)
    remark(
        "Scoring on a tenth of DATA. If the model was trained on those rows, its first score "
        "is too high and pruning seems to cost more than it does: give other rows with --test."
    )
    return data, None


def _weighted(data: Dataset, file: DataFile, model: Model, targets: list[str]) -> Dataset:
    """Weight the rows by the column that weighted them in training."""
    if not (name := weights_column(model.encoding)):
        return data
    with listening(Listener()):  # the first reading has made the remarks
        table = file.read_for(model.encoding, model.decoding)
        rows = targets_in(file, table, model.decoding, targets).rows
    if not table.has(name):
        remark(f"{file.path} lacks the weights in {name!r}, so its rows all count alike.")
        return data
    weights = np.zeros(len(data.targets))
    weights[data.samples] = weights_in(table[name].part(rows))
    return replace(data, sample_weights=checked_weights(weights, len(weights)))


def _dataset(file: DataFile, model: Model, targets: list[str]) -> Dataset:
    """Read samples for retraining or scoring.

    In a test file, classes that the model lacks are only scored, and count as wrong.
    """
    data = examples_for(file, model, targets).dataset(model.decoding)
    if isinstance(model.decoding, Classes) and file.purpose != "test" and data.targets.min() < 0:
        raise BrisknetError(f"{file.path} has classes that the model lacks, so cannot retrain it")
    return data


def _save(outcome: PruningResult, content: model_file.ModelFile, output: Path) -> None:
    trained = outcome.chosen.trained
    history = replace(trained.history, seconds=[])
    remove_drafts(output)
    model_file.write(
        output, replace(content, model=trained.model, history=history, state=trained.state)
    )


def _result(outcome: PruningResult, output: Path, plot: Path | None) -> Result:
    table: list[dict[str, Any]] = outcome.table()
    for row, step in zip(table, outcome.steps):
        row["saved"] = step is outcome.chosen
    shares = ("density", "accuracy")
    shown = [row | {key: f"{row[key]:.2%}" for key in shares if key in row} for row in table]
    files = {"model": str(output), "plot": plot and str(plot)}
    return Result(files | {"domain": outcome.domain, "densities": table}, table_lines(shown))
