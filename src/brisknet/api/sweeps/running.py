"""A sweep from start to end: plan, read, run what the record lacks, and report."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from brisknet.api.destinations import plot_file
from brisknet.api.problems.hold_out import HoldOut
from brisknet.api.problems.reading import RequestInputs
from brisknet.api.progress import step_progress
from brisknet.api.reports import Result, UnfinishedError
from brisknet.api.saving import content_of
from brisknet.api.scores import shortfall
from brisknet.api.sweeps import record as resuming
from brisknet.api.sweeps.record import Scoring, Standings, SweepCheckpoint, TrialOutcome
from brisknet.api.sweeps.report import Report, outcome_text
from brisknet.api.sweeps.search import Planned, SweepPlanner
from brisknet.api.sweeps.trials import Finished, SweepData
from brisknet.backends.hardware import Hardware
from brisknet.config.requests import SweepRequest
from brisknet.data.messages import counted
from brisknet.errors import BrisknetError
from brisknet.events import Bar, Listener, current_listener, inform, listening, progress, remark
from brisknet.files import is_stream, replacing
from brisknet.formats import model_file
from brisknet.formats.destinations import (
    MODEL,
    SWEEP_TABLE,
    check_csv_name,
    check_destination,
    check_model_name,
)
from brisknet.parallel.mpi.session import launched_ranks
from brisknet.parallel.on_dask.cluster import connected, is_address
from brisknet.training.job import Trained


@dataclass(frozen=True)
class SweepFiles:
    """The files that a sweep writes."""

    table: Path | None
    plot: Path | None
    best: Path | None
    record: Path | None
    """The checkpoint. A sweep in Python has one only if it has a table."""

    @classmethod
    def checked(cls, request: SweepRequest) -> "SweepFiles":
        table, plot, best, force = request.output, request.plot, request.best, request.force
        if table:
            check_csv_name(table)
            check_destination(table, SWEEP_TABLE, force, *request.files)
        if best:
            check_model_name(best)
            check_destination(best, MODEL, force, *request.files)
        default = f"{RequestInputs(request).name}-sweep"
        if plot or request.names_outputs:
            plot = plot_file(plot, Path(f"{default}.png"), force, *request.files)
        beside = table if table and not is_stream(table) else request.names_outputs and default
        if request.resume and not beside:
            raise BrisknetError("resume needs an output, beside which the checkpoint is kept")
        record = Path(f"{beside}.checkpoint") if beside else None
        paths = [each for each in (table, plot, best, record) if each]
        for place, path in enumerate(paths):
            if path.resolve() in (each.resolve() for each in paths[:place]):
                raise BrisknetError(f"{path} is named for two results; give each its own file")
        return cls(table, plot, best, record)


def sweep(request: SweepRequest, listener: Listener) -> Result:
    """Train and score a model for each of the request's settings, and write what it asks for."""
    if launched_ranks() > 1:
        raise BrisknetError(
            f"each of {launched_ranks()} ranks would run the whole sweep, into the same files. "
            "Start it once, as with srun -n 1, and spread its trials with --cluster."
        )
    with listening(listener), TemporaryDirectory() as scratch:
        files, search = SweepFiles.checked(request), SweepPlanner.of(request)
        if not is_address(cluster := request.cluster or (request.parallel and "local")):
            Hardware(device=request.device).require()
        first = files.record or Path(scratch, "checkpoint")
        unfinished = resuming.Unfinished(first, search, request.resume)
        plan = search.plan(seed := unfinished.seed())
        data = _read_data(search, plan, seed, unfinished.scoring())
        record = unfinished.record_for(resuming.describe(search, seed, plan, data))
        try:
            _run_trials(plan, data, record, cluster)
        except KeyboardInterrupt:
            hint = " The same command with --resume goes on." if files.record else ""
            inform(f"Interrupted after {len(record.outcomes)} of {len(plan)} trials.{hint}")
            raise
        standings = Standings(data.measure, record.outcomes)
        report = Report(search, seed, plan, standings, data)
        if (scores := report.best_scores()) and (problem := shortfall(scores, report.scored_on)):
            remark(problem)
        _write(report, record.best_model, files)
        record.remove()
    if not standings.best():
        message = "no trial finished, so there is no best one and no plot"
        raise UnfinishedError(message, report.result())
    return report.result()


def _read_data(search: SweepPlanner, plan: list[Planned], seed: int, scoring: Scoring) -> SweepData:
    scored_on = search.inputs.test or HoldOut(search.hold_out, scoring.hold_out_seed)
    readers = [each.reader for each in plan if not isinstance(each.reader, str)]
    data = SweepData(readers, scored_on, search.metric, scoring)
    for trial in map(data.trial, readers):
        current_listener().admit(trial.settings, trial.job)
    inform(
        f"{len(plan)} trial(s), each trained on {counted(data.training_rows, 'row')} and "
        f"scored on {data.scored_rows:,} others. The seed is {seed}."
    )
    return data


def _run_trials(
    plan: list[Planned], data: SweepData, record: SweepCheckpoint, cluster: str | None
) -> None:
    with progress("sweeping", len(plan)) as bar, ExitStack() as stack:
        left = plan[len(record.outcomes) :]
        finished: Iterator[Finished] = (_run_here(each, data, record, bar) for each in left)
        if cluster:
            workers = stack.enter_context(connected(cluster))
            from brisknet.api.sweeps import on_cluster

            finished = stack.enter_context(closing(on_cluster.outcomes(left, data, workers)))
        for planned, (outcome, trained) in zip(left, finished):
            _add(record, data, planned, outcome, trained)
            done = len(record.outcomes)
            result = outcome_text(Standings(data.measure, record.outcomes), done)
            inform(f"Trial {done}/{len(plan)}, {planned.label}: {result}")
            bar.update(done)
        bar.update(len(plan), "")


def _run_here(planned: Planned, data: SweepData, record: SweepCheckpoint, bar: Bar) -> Finished:
    if isinstance(planned.reader, str):
        return TrialOutcome("refused", planned.reader), None
    trial, done = data.trial(planned.reader), len(record.outcomes)
    return trial.run(step_progress(bar, done, f"trial {done + 1}", trial.settings), record)


def _add(
    record: SweepCheckpoint,
    data: SweepData,
    planned: Planned,
    outcome: TrialOutcome,
    trained: Trained | None,
) -> None:
    best = Standings(data.measure, [*record.outcomes, outcome]).best()
    if not (trained and best and best.number > len(record.outcomes)):
        record.add(outcome, None)
        return
    assert not isinstance(planned.reader, str)
    content = content_of(trained, data.trial(planned.reader).settings, data.class_weight)
    with TemporaryDirectory() as folder:
        model_file.write(path := Path(folder, "best.model"), content)
        record.add(outcome, path.read_bytes())


def _write(report: Report, best_model: bytes, files: SweepFiles) -> None:
    if files.table:
        report.write_table(files.table)
        inform(f"The table is in {files.table}.")
    if files.best and best_model:
        with replacing(files.best) as draft:
            draft.write_bytes(best_model)
        inform(f"The best model is in {files.best}.")
    if files.plot and report.standings.best():
        report.draw(files.plot)
        inform(f"The plot is in {files.plot}.")
