"""brisknet train"""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer

from brisknet.cli.evaluate import Examples, examples_in, scores
from brisknet.cli.inspect import describe_network
from brisknet.cli.lesson import Lesson, Request
from brisknet.cli.new_rows import read_for
from brisknet.cli.output import check_destination, remark, show
from brisknet.cli.progress import growth_progress, training_progress
from brisknet.data.decoding import Classes
from brisknet.formats import model_file, stored_settings
from brisknet.settings import CascadeSettings, Settings
from brisknet.training.driver import Ending
from brisknet.training.trained import Trained
from brisknet.training.trainer import Trainer


class _Outcome(NamedTuple):
    trained: Trained
    ending: Ending
    family: str
    figures: dict[str, Any]


def run(request: Request, test_file: Path | None, output: Path, as_json: bool) -> None:
    check_destination(output, request.data, test_file)
    settings, encoding, decoding, _ = lesson = request.read()
    test = None
    if test_file:
        test = examples_in(read_for(test_file, encoding, decoding), encoding, decoding)
    started = time.perf_counter()
    outcome = _fit(settings, lesson) if isinstance(settings, Settings) else _grow(settings, lesson)
    seconds = time.perf_counter() - started
    if outcome.ending is Ending.INTERRUPTED:
        remark(f"Interrupted; {output} was not written.")
        raise typer.Exit(130)
    _save(outcome, lesson, output)
    summary = {"model": str(output), **_summary(outcome.trained, lesson, test), **outcome.figures}
    show(summary | {"ending": outcome.ending.value, "seconds": seconds}, as_json)


def _fit(settings: Settings, lesson: Lesson) -> _Outcome:
    trainer = Trainer.start(settings, lesson.encoding, lesson.decoding)
    with training_progress(settings.max_iter) as observer:
        ending = trainer.fit(settings, lesson.dataset(), None, observer)
    seconds, connections = trainer.history.seconds, trainer.model.members[0].topology.connections()
    if not seconds:
        return _Outcome(trainer, ending, "MLP", {})
    updates = trainer.state.cases_seen / len(seconds) * connections
    figures = {
        "validation_score": max(trainer.history.val_score, default=None),
        "epochs": len(seconds),
        "mcups": updates / float(np.median(seconds)) / 1e6,  # the first epoch also compiles
    }
    return _Outcome(trainer, ending, "MLP", figures)


def _grow(settings: CascadeSettings, lesson: Lesson) -> _Outcome:
    from brisknet.training.cascade import lessons  # it needs SciPy, which is slow to import

    start = lessons.start(settings, lesson.encoding, lesson.decoding)
    with growth_progress(settings.max_units) as observer:
        trained, ending = lessons.grow(settings, start, lesson.dataset(), None, observer)
    return _Outcome(trained, ending, "Cascade", {"epochs": trained.state.latest_epochs})


def _save(outcome: _Outcome, lesson: Lesson, output: Path) -> None:
    """Without the solver's moments, which would triple a file that is meant for use."""
    trained, classifies = outcome.trained, isinstance(lesson.decoding, Classes)
    content = model_file.ModelFile(
        trained.model,
        outcome.family + ("Classifier" if classifies else "Regressor"),
        stored_settings.to_plain(asdict(lesson.settings)),
        trained.history,
        trained.state.without_solver(),
    )
    model_file.write(output, content)


def _summary(trained: Trained, lesson: Lesson, test: Examples | None) -> dict[str, Any]:
    threads = lesson.settings.n_jobs
    return {
        **describe_network(trained.model.members[0], trained.history),
        "training": scores(trained.predictor, lesson.examples, threads),
        "test": scores(trained.predictor, test, threads) if test else None,
    }
