"""brisknet prune"""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import typer

from brisknet import checks, settings
from brisknet.backends.hardware import Hardware
from brisknet.cli.commands.train import FAMILIES
from brisknet.cli.inputs.data_file import DataFile
from brisknet.cli.inputs.known_answers import examples_for
from brisknet.cli.reports.destinations import ModelDestination, Target, plot_file
from brisknet.cli.reports.output import show, show_table
from brisknet.cli.reports.progress import steps_progress
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Quantities
from brisknet.errors import BrisknetError
from brisknet.experiments.pruning import figure
from brisknet.experiments.pruning.study import Outcome, Study
from brisknet.files import remove_drafts
from brisknet.formats import model_file, stored_settings
from brisknet.formats.opening import open_model
from brisknet.model.model import Model
from brisknet.terminal import progress_bar, remark
from brisknet.training import families
from brisknet.training.trained import Job


class Files(NamedTuple):
    model: Path
    data: DataFile
    test: DataFile | None
    output: ModelDestination
    plot: Path | None

    @classmethod
    def checked(
        cls,
        model: Path,
        data: DataFile,
        test: DataFile | None,
        output: Path | None,
        plot: Path | None,
        force: bool,
    ) -> "Files":
        sources = [model, data.path, data.labels, *((test.path, test.labels) if test else ())]
        default = model.with_name(f"{model.stem}-pruned.model")
        destination = ModelDestination.checked(output, default, force, *sources)
        beside = destination.path.with_name(f"{destination.path.stem}.png")
        if destination.path.resolve() == (plot or beside).resolve():
            raise BrisknetError(
                f"the model and the plot would both be {destination.path}: name another file"
            )
        return cls(model, data, test, destination, plot_file(plot, beside, force, *sources))


def densities_in(text: str) -> list[float]:
    try:
        words = text.replace(",", " ").split()
        return [float(each[:-1]) / 100 if each.endswith("%") else float(each) for each in words]
    except ValueError:
        raise BrisknetError(
            f"--densities takes shares such as 0.3,0.1 or 10%, not {text!r}"
        ) from None


def run(study: Study, files: Files, targets: list[str], hardware: Hardware, as_json: bool) -> None:
    hardware.require()
    output, plot, content = files.output.path, files.plot, open_model(files.model)
    own, model = _settings_of(content, hardware), content.model
    files.output.check_target(Target.of(model.encoding, model.decoding))
    if len(model.members) > 1 and not isinstance(own, settings.TabularSettings):
        raise BrisknetError(f"{files.model} is an ensemble, which is only pruned if it is tabular")
    earlier = families.holder_for(own)(model, content.state, content.history)
    data = _dataset(files.data, model, targets)
    test = _dataset(files.test, model, targets) if files.test else None
    if test is None:
        remark(
            "Scoring on a tenth of DATA. If the model was trained on those rows, its first score "
            "is too high and pruning seems to cost more than it does: give other rows with --test."
        )
    with progress_bar("pruning", 1) as bar:
        job = Job(model.encoding, model.decoding, data, test, earlier)
        outcome = study.run(own, job, steps_progress(bar))
    _save(outcome, content, output)
    if plot:
        figure.draw([outcome], plot)
    _report(outcome, output, plot, as_json)
    if isinstance(outcome.mishap, KeyboardInterrupt):
        raise typer.Exit(130)


def _settings_of(content: model_file.ModelFile, hardware: Hardware) -> settings.AnySettings:
    kind = next(
        (kind for kind, name in FAMILIES.items() if content.estimator.startswith(name)), None
    )
    if kind is None:
        raise BrisknetError(f"a {content.estimator} needs a newer brisknet")
    stored = stored_settings.from_plain(content.settings)
    stored["n_jobs"], stored["device"] = hardware
    if isinstance(content.model.decoding, Quantities):  # a FANN network names no loss
        stored.setdefault("loss", "squared_error")
    if stored.get("class_weight") is not None:
        remark("The model's class_weight is left out of retraining; brisknet.prune would use it.")
    own = kind(**{each.name: stored[each.name] for each in fields(kind) if each.name in stored})
    checks.check(own)
    return own


def _dataset(file: DataFile, model: Model, targets: list[str]) -> Dataset:
    """In a test file, classes that the model lacks are only scored, and count as wrong."""
    data = examples_for(file, model, targets).dataset(model.decoding)
    if isinstance(model.decoding, Classes) and file.purpose != "test" and data.targets.min() < 0:
        raise BrisknetError(f"{file.path} has classes that the model lacks, so cannot retrain it")
    return data


def _save(outcome: Outcome, content: model_file.ModelFile, output: Path) -> None:
    trained = outcome.chosen.trained
    history = replace(trained.history, seconds=[])
    remove_drafts(output)
    model_file.write(
        output, replace(content, model=trained.model, history=history, state=trained.state)
    )


def _report(outcome: Outcome, output: Path, plot: Path | None, as_json: bool) -> None:
    for caution in outcome.cautions():
        remark(caution)
    table: list[dict[str, Any]] = outcome.table()
    for row, step in zip(table, outcome.steps):
        row["saved"] = step is outcome.chosen
    if as_json:
        files = {"model": str(output), "plot": plot and str(plot)}
        show(files | {"domain": outcome.domain, "densities": table}, as_json)
        return
    shares = ("density", "accuracy")
    show_table([row | {key: f"{row[key]:.2%}" for key in shares if key in row} for row in table])
    remark(f"The model is in {output}" + (f", and the plot in {plot}." if plot else "."))
