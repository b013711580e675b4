"""The plans `trials` and `ensemble`: the same fit from many seeds, then the best or their mean."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import AnySettings, TabularSettings, alone
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes
from brisknet.errors import DivergenceError
from brisknet.formats import model_file
from brisknet.formats.version1 import to_record
from brisknet.model.model import BagHistory, GrowthHistory, History
from brisknet.parallel.grid import members
from brisknet.parallel.grid.errands import Errands
from brisknet.parallel.grid.sizes import start_count
from brisknet.parallel.grid.workers import Cluster, Delivery
from brisknet.training import families
from brisknet.training.checkpoint import Checkpoint, Snapshot
from brisknet.training.driver import Observer, StopReason
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.tabular.member import squared_errors
from brisknet.training.trained import Trained, TrainingJob, seed_from

_LEAST_HELD_OUT = 15


class _Lesson(NamedTuple):
    settings: AnySettings
    job: TrainingJob


def train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint,
    cluster: Cluster,
) -> tuple[Trained, StopReason]:
    """Start number n has the seed plus n, so any one of them can be made again alone."""
    settings = alone(settings, random_state=seed_from(settings.random_state))
    settings.n_jobs = settings.n_jobs or 1
    errands = Errands(cluster, observer, checkpoint)
    if isinstance(settings, TabularSettings) and settings.parallel == "ensemble":
        return members.train(settings, job, errands)
    job = _with_validation(settings, job) if settings.parallel == "trials" else job
    observer.expects(count := start_count(settings, sum(cluster.workers().values())))
    with cluster.holding(_Lesson(settings, job)):
        notes = errands.run({f"start{number}": (_start, number) for number in range(count)})
    choose = _best if settings.parallel == "trials" else _ensemble
    content, ending = choose(list(notes.values()))
    holder = families.family_of(settings).holder
    return holder(content.model, content.state, content.history), errands.ending or ending


def _with_validation(settings: AnySettings, job: TrainingJob) -> TrainingJob:
    """All do without the same rows. With too few to spare, they are judged by the training rows."""
    fraction, stratify = settings.validation_fraction, isinstance(job.decoding, Classes)
    if job.validation or not can_hold_out(job.data, fraction, stratify, _LEAST_HELD_OUT):
        return job
    data, validation = hold_out(job.data, fraction, settings.random_state, stratify)
    return replace(job, data=data, validation=validation)


def _start(delivery: Delivery[_Lesson], number: int) -> Snapshot:
    settings, job = delivery.cargo
    own = alone(settings, random_state=(settings.random_state + number) % 2**32)
    try:
        trained, ending = families.train(own, job, delivery)
    except DivergenceError as error:
        if settings.parallel != "trials":
            raise
        return Snapshot({"history": to_record(History()), "divergence": str(error)}, {})
    state = trained.state.without_solver()
    content = model_file.ModelFile(trained.model, "", {}, trained.history, state)
    description, tensors = model_file.taken_apart(content)
    facts: dict[str, Any] = {
        "history": to_record(trained.history),
        "model": description,
        "ending": ending.value,
    }
    if settings.parallel == "trials":
        facts["merit"] = _merit(trained, job.validation or job.data, Hardware.of(settings))
    return Snapshot(facts, tensors)


def _merit(trained: Trained, data: Dataset, hardware: Hardware) -> list[float]:
    """Squared error settles a tie in accuracy."""
    outputs = trained.predictor.outputs_at(data.features, data.samples, hardware)
    weights = data.chosen_weights()
    score = trained.model.decoding.score(outputs, data.targets[data.samples], weights)
    return [score, -float(np.average(squared_errors(outputs, data), weights=weights))]


def _best(notes: list[Snapshot]) -> tuple[model_file.ModelFile, StopReason]:
    if not (finished := [each for each in notes if "merit" in each.facts]):
        raise DivergenceError(notes[0].facts["divergence"])
    best = max(finished, key=lambda each: each.facts["merit"])
    return _content(best), StopReason(best.facts["ending"])


def _ensemble(notes: list[Snapshot]) -> tuple[model_file.ModelFile, StopReason]:
    """Its history runs through all the members, but a cascade's is that of the first."""
    first, *_ = contents = list(map(_content, notes))
    model = replace(first.model, members=tuple(each.model.members[0] for each in contents))
    history = first.history
    if not isinstance(history, GrowthHistory):
        history = BagHistory()
        for number, each in enumerate(contents):
            history.add(number, each.history)
    return replace(first, model=model, history=history), StopReason(notes[0].facts["ending"])


def _content(note: Snapshot) -> model_file.ModelFile:
    return model_file.put_together(note.facts["model"], note.arrays)
