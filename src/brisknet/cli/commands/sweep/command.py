"""A sweep from start to end: plan, read, run what the record lacks, and report."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from brisknet.backends.hardware import Hardware
from brisknet.cli.commands.audience import audience
from brisknet.cli.commands.sweep import resuming
from brisknet.cli.commands.sweep.destinations import Destinations
from brisknet.cli.commands.sweep.material import Material
from brisknet.cli.commands.sweep.report import Report, outcome_text
from brisknet.cli.commands.sweep.search import Planned, Search
from brisknet.cli.commands.train import save_model
from brisknet.cli.reports.output import count_of_rows
from brisknet.cli.reports.progress import step_progress
from brisknet.errors import BrisknetError
from brisknet.experiments.sweep.hold_out import HoldOut
from brisknet.experiments.sweep.record import Record
from brisknet.experiments.sweep.standings import Outcome, Standings
from brisknet.experiments.sweep.trial import Finished
from brisknet.files import replacing
from brisknet.parallel.grid.cluster import connected, is_address
from brisknet.parallel.mpi.session import launched_ranks
from brisknet.settings import AnySettings
from brisknet.terminal import Bar, progress_bar, remark
from brisknet.training.trained import Trained


def run(
    search: Search, destinations: Destinations, resume: bool, as_json: bool, cluster: str | None
) -> None:
    if launched_ranks() > 1:
        raise BrisknetError(
            f"each of {launched_ranks()} ranks would run the whole sweep, into the same files. "
            "Start it once, as with srun -n 1, and spread its trials with --cluster."
        )
    if not is_address(cluster):
        Hardware(device=search.training.device).require()
    unfinished = resuming.Unfinished(destinations.record, search, resume)
    plan = search.plan(seed := unfinished.seed())
    material = _material(search, plan, seed)
    record = unfinished.record_for(resuming.describe(search, seed, plan, material))
    try:
        _run_trials(plan, material, record, cluster)
    except KeyboardInterrupt:
        done = f"{len(record.outcomes)} of {len(plan)} trials"
        remark(f"Interrupted after {done}. The same command with --resume goes on.")
        raise typer.Exit(130) from None
    standings = Standings(material.measure, record.outcomes)
    report = Report(search, seed, plan, standings, material.scored_rows)
    report.show(as_json)
    audience.get().concluded(report.summary())
    _write(report, record.best_model, destinations)
    record.remove()
    if not standings.best():
        raise BrisknetError("no trial finished, so there is no best one and no plot")


def _material(search: Search, plan: list[Planned], seed: int) -> Material:
    scored_on = HoldOut(search.hold_out, seed) if search.hold_out else search.training.test_file()
    assert scored_on
    requests = [each.request for each in plan if not isinstance(each.request, str)]
    material = Material(requests, scored_on)
    for trial in map(material.trial, requests):
        audience.get().admit(trial.settings, trial.job)
    remark(
        f"{len(plan)} trial(s), each trained on {count_of_rows(material.training_rows)} and "
        f"scored on {material.scored_rows:,} others. The seed is {seed}."
    )
    return material


def _run_trials(
    plan: list[Planned], material: Material, record: Record, cluster: str | None
) -> None:
    with progress_bar("sweeping", len(plan)) as bar, ExitStack() as stack:
        left = plan[len(record.outcomes) :]
        finished: Iterator[Finished] = (_run_here(each, material, record, bar) for each in left)
        if cluster:
            workers = stack.enter_context(connected(cluster))
            from brisknet.cli.commands.sweep import on_cluster

            finished = stack.enter_context(closing(on_cluster.outcomes(left, material, workers)))
        for planned, (outcome, trained) in zip(left, finished):
            _add(record, material, planned, outcome, trained)
            done = len(record.outcomes)
            result = outcome_text(Standings(material.measure, record.outcomes), done)
            remark(f"Trial {done}/{len(plan)}, {planned.label}: {result}")
            bar.update(done)
        bar.update(len(plan), "")


def _run_here(planned: Planned, material: Material, record: Record, bar: Bar) -> Finished:
    if isinstance(planned.request, str):
        return Outcome("refused", planned.request), None
    trial, done = material.trial(planned.request), len(record.outcomes)
    return trial.run(step_progress(bar, done, f"trial {done + 1}", trial.settings), record)


def _add(
    record: Record, material: Material, planned: Planned, outcome: Outcome, trained: Trained | None
) -> None:
    best = Standings(material.measure, [*record.outcomes, outcome]).best()
    if not (trained and best and best.number > len(record.outcomes)):
        record.add(outcome, None)
        return
    assert not isinstance(planned.request, str)
    record.add(outcome, _model_file(trained, material.trial(planned.request).settings))


def _model_file(trained: Trained, settings: AnySettings) -> bytes:
    with TemporaryDirectory() as folder:
        save_model(trained, settings, path := Path(folder, "best.model"))
        return path.read_bytes()


def _write(report: Report, best_model: bytes, destinations: Destinations) -> None:
    if destinations.table:
        report.write_table(destinations.table)
        remark(f"The table is in {destinations.table}.")
    if destinations.best and best_model:
        with replacing(destinations.best) as draft:
            draft.write_bytes(best_model)
        remark(f"The best model is in {destinations.best}.")
    if destinations.plot and report.standings.best():
        report.draw(destinations.plot)
        remark(f"The plot is in {destinations.plot}.")
