"""brisknet train"""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import typer

from brisknet.cli.evaluate import Examples, examples_in, scores
from brisknet.cli.inspect import layer_sizes
from brisknet.cli.lesson import Lesson, Request
from brisknet.cli.new_rows import read_for
from brisknet.cli.output import check_destination, remark, show
from brisknet.cli.progress import training_progress
from brisknet.data.decoding import Classes
from brisknet.formats import model_file, stored_settings
from brisknet.settings import Settings
from brisknet.training.driver import Ending
from brisknet.training.trainer import Trainer


def run(request: Request, test_file: Path | None, output: Path, as_json: bool) -> None:
    check_destination(output, request.data, test_file)
    settings, encoding, decoding, _ = lesson = request.read()
    trainer = Trainer.start(settings, encoding, decoding)
    test = None
    if test_file:
        test = examples_in(read_for(test_file, encoding, decoding), encoding, decoding)
    data, started = lesson.dataset(), time.perf_counter()
    with training_progress(settings.max_iter) as observer:
        ending = trainer.fit(settings, data, None, observer)
    seconds = time.perf_counter() - started
    if ending is Ending.INTERRUPTED:
        remark(f"Interrupted; {output} was not written.")
        raise typer.Exit(130)
    _save(trainer, settings, output)
    summary = {"model": str(output), **_summary(trainer, lesson, test)}
    show(summary | {"ending": ending.value, "seconds": seconds}, as_json)


def _save(trainer: Trainer, settings: Settings, output: Path) -> None:
    """Without the solver's moments, which would triple a file that is meant for use."""
    classifies = isinstance(trainer.model.decoding, Classes)
    content = model_file.ModelFile(
        trainer.model,
        "MLPClassifier" if classifies else "MLPRegressor",
        stored_settings.to_plain(asdict(settings)),
        trainer.history,
        trainer.state.without_solver(),
    )
    model_file.write(output, content)


def _summary(trainer: Trainer, lesson: Lesson, test: Examples | None) -> dict[str, Any]:
    history, threads = trainer.history, lesson.settings.n_jobs
    topology = trainer.model.members[0].topology
    cases = trainer.state.cases_seen / len(history.seconds)
    return {
        "network": "-".join(map(str, layer_sizes(topology))),
        "training": scores(trainer.predictor, lesson.examples, threads),
        "validation_score": max(history.val_score, default=None),
        "test": scores(trainer.predictor, test, threads) if test else None,
        "epochs": len(history.loss),
        # The median leaves out the first epoch's compiling.
        "mcups": cases * topology.connections() / float(np.median(history.seconds)) / 1e6,
    }
