"""The plans `trials` and `ensemble`: the same fit from many seeds, then the best or their mean.

A tabular model is an ensemble already, so for it that plan trains its members on the workers. Each
network comes back as a snapshot and goes into the checkpoint, so its keys are a stored format.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import AnySettings, TabularSettings, alone, validation_share
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes
from brisknet.errors import DivergenceError
from brisknet.formats import model_file
from brisknet.formats.stored_keys import to_record
from brisknet.model.model import BagHistory, GrowthHistory, History, TrainingState
from brisknet.parallel.on_dask.workers import Cluster, WorkerContext, result_of
from brisknet.parallel.sizes import start_count
from brisknet.training import families
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Snapshot
from brisknet.training.driver import Evaluation, Observer, StopReason
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.job import Trained, TrainingJob, first_state, generator, seed_from
from brisknet.training.losses import is_judged_by_loss
from brisknet.training.member_runs import Surroundings
from brisknet.training.side_by_side import Cores
from brisknet.training.tabular import bagging
from brisknet.training.tabular.objective import Objective, one_hot
from brisknet.training.tabular.portfolio import member_count
from brisknet.training.tabular.runs import (
    MemberRuns,
    MemberTask,
    TrainedMember,
    prepared,
)

_NetworkTask: TypeAlias = tuple[Callable[..., Snapshot], *tuple[Any, ...]]
"""A task and its arguments. Its snapshot's facts have the network's `history`."""
_LEAST_HELD_OUT = 15


@dataclass
class _NetworkTasks:
    """Trains each network as a task of its own, and reports each to the observer as an epoch."""

    cluster: Cluster
    observer: Observer
    checkpoint: Checkpoint
    stop_reason: StopReason | None = None
    """It is only set if the user ended the fit."""
    _done: int = 0

    def run(self, tasks: dict[str, _NetworkTask]) -> dict[str, Snapshot]:
        """Run the tasks that the checkpoint lacks, and give all snapshots in the order given.

        Some are missing if the user ended the fit, but never all.
        """
        snapshots = {key: snapshot for key in tasks if (snapshot := self.checkpoint.recall(key))}
        self._done += len(snapshots)
        keys = {self.cluster.submit(*tasks[key]): key for key in tasks if key not in snapshots}
        try:
            for future in self.cluster.as_completed(keys):
                snapshots[keys[future]] = snapshot = result_of(future)
                self.checkpoint.keep(keys[future], snapshot)
                if not self._goes_on_after(snapshot.facts["history"]):
                    self.stop_reason = StopReason.STOPPED
                    break
        except KeyboardInterrupt:
            if not self._done:
                raise
            self.stop_reason = StopReason.INTERRUPTED
        finally:
            self.cluster.client.cancel(list(keys))
        return {key: snapshots[key] for key in tasks if key in snapshots}

    def _goes_on_after(self, history: dict[str, list[float]]) -> bool:
        self._done += 1
        if history["loss"]:
            scores = history["validation_loss"][-1:] + history["validation_score"][-1:]
            validation = Evaluation(*scores) if scores else None
            self.observer.finished_epoch(self._done, history["loss"][-1], validation)
        return not self.observer.wants_stop()


def train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint,
    cluster: Cluster,
) -> tuple[Trained, StopReason]:
    """Train all the starts. Number n has the seed plus n, so any one can be made again alone."""
    settings = alone(settings, random_state=seed_from(settings.random_state))
    settings.n_jobs = settings.n_jobs or 1
    tasks = _NetworkTasks(cluster, observer, checkpoint)
    family = families.family_of(settings)
    if family.has_members and settings.parallel == "ensemble":
        assert isinstance(settings, TabularSettings)
        return _train_members(settings, job, tasks)
    job = _with_validation(settings, job) if settings.parallel == "trials" else job
    observer.expects(count := start_count(settings, sum(cluster.workers().values())))
    with cluster.broadcast(_SharedFit(settings, job)):
        snapshots = tasks.run({f"start{number}": (_start, number) for number in range(count)})
    choose = _best if settings.parallel == "trials" else _ensemble
    content, stop_reason = choose(list(snapshots.values()))
    trained = family.holder(content.model, content.state, content.history)
    return trained, tasks.stop_reason or stop_reason


class _SharedFit(NamedTuple):
    """What every worker holds for the whole fit."""

    settings: AnySettings
    job: TrainingJob


def _with_validation(settings: AnySettings, job: TrainingJob) -> TrainingJob:
    """Hold out the same rows for all trials. With too few, the training rows judge them."""
    fraction, stratify = validation_share(settings), isinstance(job.decoding, Classes)
    if job.validation or not can_hold_out(job.data, fraction, stratify, _LEAST_HELD_OUT):
        return job
    data, validation = hold_out(job.data, fraction, settings.random_state, stratify)
    return replace(job, data=data, validation=validation)


def _start(context: WorkerContext[_SharedFit], number: int) -> Snapshot:
    """Train one start on a worker. A trial that diverges is only out of the running."""
    settings, job = context.payload
    own = alone(settings, random_state=(settings.random_state + number) % 2**32)
    try:
        trained, stop_reason = families.train(own, job, context)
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
        "ending": stop_reason.value,
    }
    if settings.parallel == "trials" and is_judged_by_loss(settings, job.decoding):
        losses = trained.history.validation_loss or trained.history.loss
        facts["merit"] = [
            -(min(losses) if getattr(settings, "early_stopping", False) else losses[-1])
        ]
    elif settings.parallel == "trials":
        facts["merit"] = _trial_score(trained, job.validation or job.data, Hardware.of(settings))
    return Snapshot(facts, tensors)


def _trial_score(trained: Trained, data: Dataset, hardware: Hardware) -> list[float]:
    """Rank a trial by its score. Squared error settles a tie in accuracy."""
    outputs = trained.predictor.outputs_at(data.features, data.samples, hardware)
    weights = data.chosen_weights()
    score = trained.model.decoding.score(outputs, data.targets[data.samples], weights)
    errors = np.square(outputs - one_hot(data, outputs.shape[1])).sum(axis=1)
    return [score, -float(np.average(errors, weights=weights))]


def _best(snapshots: list[Snapshot]) -> tuple[model_file.ModelFile, StopReason]:
    if not (finished := [each for each in snapshots if "merit" in each.facts]):
        raise DivergenceError(snapshots[0].facts["divergence"])
    best = max(finished, key=lambda each: each.facts["merit"])
    return _content(best), StopReason(best.facts["ending"])


def _ensemble(snapshots: list[Snapshot]) -> tuple[model_file.ModelFile, StopReason]:
    """Join the starts into one model. Its history runs through all, or is a cascade's first."""
    first, *_ = contents = list(map(_content, snapshots))
    model = replace(first.model, members=tuple(each.model.members[0] for each in contents))
    history = first.history
    if not isinstance(history, GrowthHistory):
        history = BagHistory()
        for number, each in enumerate(contents):
            history.add(number, each.history)
    return replace(first, model=model, history=history), StopReason(snapshots[0].facts["ending"])


def _content(snapshot: Snapshot) -> model_file.ModelFile:
    return model_file.put_together(snapshot.facts["model"], snapshot.arrays)


def _train_members(
    settings: TabularSettings, job: TrainingJob, tasks: _NetworkTasks
) -> tuple[Trained, StopReason]:
    """Fit a tabular model whose members train on the workers."""
    state = first_state(generator(settings.random_state))
    given = settings, *prepared(settings, job)
    with tasks.cluster.broadcast((*given, state.seed)):
        runs = _RemoteMemberRuns(*given, state, BagHistory(), Observer(), tasks.checkpoint)
        runs.tasks = tasks
        return bagging.bag(runs)


class _RemoteMemberRuns(MemberRuns):
    """Trains each group of a tabular model's members at once, on the workers."""

    tasks: _NetworkTasks

    def train_all(
        self, tasks: list[MemberTask], needs_one: bool = False
    ) -> Iterator[TrainedMember]:
        if self.stop_reason.is_forced:
            return
        self.tasks.observer.expects(max(member_count(self.settings), self.count + len(tasks)))
        placed = {f"member{place}": (place, each) for place, each in enumerate(tasks, self.count)}
        remote: dict[str, _NetworkTask] = {key: (_member, *each) for key, each in placed.items()}
        for key, snapshot in self.tasks.run(remote).items():
            self.record(snapshot.facts["history"], snapshot.facts["cases"])
            yield self.member_of(placed[key][1], snapshot)
        self.stop_reason = self.tasks.stop_reason or self.stop_reason


def _member(
    context: WorkerContext[tuple[TabularSettings, TrainingJob, Objective, int]],
    place: int,
    task: MemberTask,
) -> Snapshot:
    """Train one member on a worker, just as it would be trained in one process."""
    settings, job, objective, seed = context.payload
    runs = MemberRuns(settings, job, objective, TrainingState(seed), BagHistory(), context)
    around = Surroundings(runs, NO_CHECKPOINT, Cores(Hardware.of(settings).threads), History())
    (snapshot, _), cases = runs.run(place, task, around), runs.samples_of(task)
    return Snapshot({"history": snapshot.facts, "cases": cases}, snapshot.arrays)
