"""What is saved of a run, and how."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from brisknet.config.settings import AnySettings
from brisknet.config.shared import ClassWeight
from brisknet.events import inform
from brisknet.files import remove_drafts
from brisknet.formats import model_file, stored_settings
from brisknet.formats.model_file import ModelFile
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.families import family_of
from brisknet.training.job import Trained


def content_of(trained: Trained, settings: AnySettings, class_weight: ClassWeight) -> ModelFile:
    """Give what is saved of a run.

    The solver's moments are left out, since they would triple a file that is meant for use. So are
    the timings, so that the same run gives the same bytes.
    """
    weighting = {"class_weight": class_weight} if class_weight else {}
    return ModelFile(
        trained.model,
        family_of(settings).estimator_for(trained.model.decoding),
        stored_settings.to_plain(asdict(settings) | weighting),
        replace(trained.history, seconds=[]),
        trained.state.without_solver(),
    )


def save(content: ModelFile, output: Path | None, checkpoint: Checkpoint) -> None:
    """Write a finished run's model, if it has an output, and remove what the run left behind."""
    if output:
        remove_drafts(output)
        model_file.write(output, content)
    checkpoint.remove()


@contextmanager
def resumable(output: Path | None) -> Iterator[None]:
    """Say how to go on, if Ctrl-C ends the training within."""
    try:
        yield
    except KeyboardInterrupt:
        if output:
            inform(
                f"Interrupted; {output} was not written. The same command with --resume goes on."
            )
        raise
