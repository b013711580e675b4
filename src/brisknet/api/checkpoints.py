"""The checkpoint that `train` keeps beside its output, and whether it fits this run."""

import glob
import secrets
import stat
from collections.abc import Collection
from dataclasses import asdict, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from brisknet.config.choices import ON_DASK
from brisknet.config.settings import SETTINGS, AnySettings
from brisknet.data.dataset import are_alike, exact_fingerprint, fingerprint_of
from brisknet.data.messages import counted
from brisknet.errors import BrisknetError, ModelFileError
from brisknet.events import inform, remark
from brisknet.files import is_stream
from brisknet.formats import stored_settings
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, CheckpointFile, Snapshot
from brisknet.training.job import TrainingJob

_RUN = "run"
_CHANGED_DEFAULTS = {
    "early_stopping": "validation",
    "batch_size": "batch_size",
    "max_iter": "epochs",
}
"""Settings, each with its option."""


def checkpoint_for(
    settings: AnySettings,
    job: TrainingJob,
    output: Path | None,
    resume: bool,
    given: Collection[str],
) -> tuple[Checkpoint, AnySettings, TrainingJob]:
    """Open the run's checkpoint, and return it with the settings and job that it began with.

    An unfinished run with the same data and settings goes on, with or without `resume`. The
    checkpoint of any other run stays as it is, and `resume` then refuses to start afresh. `given`
    names the model's options that the user gave.
    """
    if output is None or is_stream(output):
        return NO_CHECKPOINT, settings, job
    first, run = output.with_name(f"{output.name}.checkpoint"), _description(settings, job)
    others: dict[Path, str] = {}
    for path in checkpoints_like(first):
        try:
            checkpoint = CheckpointFile.open(path)
        except ModelFileError as error:
            others[path] = str(error).rstrip(".")
            continue
        earlier = _run_in(checkpoint, SETTINGS[settings.family]()) or run
        kept = _earlier_defaults(checkpoint, settings, given) if resume else {}
        if not (change := _change(earlier, run | kept, resume)):
            announce_resuming(path, resume)
            return checkpoint, *_as_in(earlier, replace(settings, **kept), job)
        if resume or checkpoint.holds_weights():
            others[path] = f"{path} is of a run with {change}"
        else:
            checkpoint.remove()
    checkpoint = CheckpointFile(path_for_a_new_run(first, others, resume))
    if output.exists():  # it holds weights, and so is no more readable than the model
        checkpoint.path.touch(stat.S_IMODE(output.stat().st_mode))
    if run["random_state"] is None:
        run["random_state"] = secrets.randbits(32)
    checkpoint.keep(_RUN, Snapshot(run, {}))
    return checkpoint, *_as_in(run, settings, job)


def checkpoints_like(first: Path) -> list[Path]:
    """List the checkpoints of one output that exist: `first`, and then `first.2` and so on."""
    later = first.parent.glob(f"{glob.escape(first.name)}.*")
    numbered = [each for each in later if each.name.removeprefix(f"{first.name}.").isdecimal()]
    return [first] * first.is_file() + sorted(numbered, key=lambda each: int(each.suffix[1:]))


def announce_resuming(path: Path, was_asked: bool, progress: str = "") -> None:
    unasked = " It is this run's, unfinished; delete it to start afresh."
    inform(f"Resuming from {path}{progress}." + ("" if was_asked else unasked))


def path_for_a_new_run(first: Path, others: dict[Path, str], resume: bool) -> Path:
    """Give a checkpoint's name that is free. `others` says why each that exists does not fit."""
    if resume and others:
        raise BrisknetError(
            f"{'; '.join(others.values())}. "
            "Repeat that run's command, or start afresh without --resume."
        )
    if resume:
        remark(f"There is no {first}, so training starts afresh.")
    for reason in others.values():
        remark(f"{reason}. It is kept until you finish that run or delete the file.")
    names = chain([first], (first.with_name(f"{first.name}.{number}") for number in count(2)))
    return next(each for each in names if not each.exists())


def _as_in(
    run: dict[str, Any], settings: AnySettings, job: TrainingJob
) -> tuple[AnySettings, TrainingJob]:
    """Take up a run's seed. If it has learnt from every row, none can now be kept back."""
    seeded = replace(settings, random_state=run["random_state"])
    return seeded, job if run["hold_out"] else replace(job, held_out=None)


def _earlier_defaults(
    checkpoint: CheckpointFile, settings: AnySettings, given: Collection[str]
) -> dict[str, Any]:
    """Give the settings that a run of version 1 began with, where later defaults differ."""
    note = checkpoint.recall(_RUN)
    if not note or "hold_out" in note.facts or note.facts["model"] != settings.family:
        return {}
    changed = (name for name, option in _CHANGED_DEFAULTS.items() if option not in given)
    return {name: note.facts[name] for name in changed if hasattr(settings, name)}


def _run_in(checkpoint: CheckpointFile, defaults: AnySettings) -> dict[str, Any] | None:
    """Give the description of the run that a checkpoint is of.

    A setting that is newer than the checkpoint had its default then.
    """
    note = checkpoint.recall(_RUN)
    usual = stored_settings.to_plain(asdict(defaults)) | {"hold_out": None}
    return usual | note.facts if note else None


def _change(earlier: dict[str, Any], run: dict[str, Any], resume: bool) -> str | None:
    """Say how two runs differ. Other threads give other bits, so they need `resume`."""
    free = ["data"] + ["n_jobs"] * resume + ["random_state"] * (run["random_state"] is None)
    free += ["hold_out"] * (earlier["hold_out"] is None)
    for name, value in run.items():
        if name not in free and earlier[name] != value:
            then, now = ("unset" if each is None else each for each in (earlier[name], value))
            return f"{name} {then}, not {now}"
    if newer := sorted(earlier.keys() - run.keys()):
        return f"the setting {newer[0]}, which needs a newer brisknet"
    return None if are_alike(earlier["data"], run["data"]) else "other data"


def _description(settings: AnySettings, job: TrainingJob) -> dict[str, Any]:
    plain = stored_settings.to_plain(asdict(settings))
    plan = settings.parallel if settings.parallel in ON_DASK else None
    data = exact_fingerprint(job.panel.digest()) if job.panel else fingerprint_of([job.data])
    held = job.held_out and counted(len(job.held_out.held), "row")
    facts = {"model": settings.family, "parallel": plan, **plain}
    return facts | {"data": data, "hold_out": held}
