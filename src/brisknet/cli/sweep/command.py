"""A sweep from start to end: plan, read, run what the record lacks, and report."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from brisknet.cli.output import count_of_rows, remark
from brisknet.cli.progress import Bar, progress_bar, step_progress
from brisknet.cli.sweep import resuming
from brisknet.cli.sweep.destinations import Destinations
from brisknet.cli.sweep.material import Material
from brisknet.cli.sweep.report import Report, outcome_text
from brisknet.cli.sweep.search import Planned, Search
from brisknet.cli.train import save_model
from brisknet.errors import BrisknetError
from brisknet.experiments.sweep.hold_out import HoldOut
from brisknet.experiments.sweep.record import Record
from brisknet.experiments.sweep.standings import Outcome, Standings
from brisknet.files import replacing
from brisknet.settings import AnySettings
from brisknet.training.trained import Trained


def run(search: Search, destinations: Destinations, resume: bool, as_json: bool) -> None:
    earlier = resuming.earlier_record(destinations.record, resume)
    seed = resuming.seed_for(search, earlier)
    plan = search.plan(seed)
    material = _material(search, plan, seed)
    description = resuming.describe(search, seed, plan, material)
    record = resuming.record_for(description, earlier, destinations.record)
    try:
        _run_trials(plan, material, record)
    except KeyboardInterrupt:
        done = f"{len(record.outcomes)} of {len(plan)} trials"
        remark(f"Interrupted after {done}. The same command with --resume goes on.")
        raise typer.Exit(130) from None
    standings = Standings(material.measure, record.outcomes)
    report = Report(search, seed, plan, standings, material.scored_rows)
    report.show(as_json)
    _write(report, record.best_model, destinations)
    record.remove()
    if not standings.best():
        raise BrisknetError("no trial finished, so there is no best one and no plot")


def _material(search: Search, plan: list[Planned], seed: int) -> Material:
    scored_on = HoldOut(search.hold_out, seed) if search.hold_out else search.training.test_file()
    assert scored_on
    requests = [each.request for each in plan if not isinstance(each.request, str)]
    material = Material(requests, scored_on)
    remark(
        f"{len(plan)} trial(s), each trained on {count_of_rows(material.training_rows)} and "
        f"scored on {material.scored_rows:,} others. The seed is {seed}."
    )
    return material


def _run_trials(plan: list[Planned], material: Material, record: Record) -> None:
    with progress_bar("sweeping", len(plan)) as bar:
        while (done := len(record.outcomes)) < len(plan):
            _run_trial(plan[done], material, record, bar)
            result = outcome_text(Standings(material.measure, record.outcomes), done + 1)
            remark(f"Trial {done + 1}/{len(plan)}, {plan[done].label}: {result}")
        bar.update(len(plan), "")


def _run_trial(planned: Planned, material: Material, record: Record, bar: Bar) -> None:
    if isinstance(planned.request, str):
        record.add(Outcome("refused", planned.request), None)
        return
    trial, number = material.trial(planned.request), len(record.outcomes) + 1
    observer = step_progress(bar, number - 1, f"trial {number}", trial.settings)
    outcome, trained = trial.run(observer, record)
    best = Standings(material.measure, [*record.outcomes, outcome]).best()
    leads = best and best.number == number
    record.add(outcome, _model_file(trained, trial.settings) if trained and leads else None)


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
