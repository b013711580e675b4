"""brisknet export"""

from collections.abc import Iterator
from pathlib import Path

from brisknet.data.encoding import Lagged, Windowed
from brisknet.formats import exporting
from brisknet.formats.destinations import EXPORT, check_destination
from brisknet.formats.opening import open_model
from brisknet.terminal import remark


def run(model_path: Path, output: Path, force: bool) -> None:
    exporting.check_name(output)
    check_destination(output, EXPORT, force, model_path)
    exporting.write(output, model := open_model(model_path).model)
    remark(f"Wrote {output}.")
    if isinstance(model.encoding, Windowed):
        remark(" ".join(_of_windows(model.encoding)))
    elif isinstance(model.encoding, Lagged):
        remark(" ".join(_of_lags(model.encoding)))


def _of_windows(encoding: Windowed) -> Iterator[str]:
    framing, sound = encoding.framing, encoding.sound
    frames = "rows of the table" if encoding.table else f"frames of {encoding.columns:,} features"
    yield f"It takes one window as a flat row: {framing.length:,} {frames}, oldest first."
    if sound:
        yield f"You must make the log-mel frames, from sound at {sound.rate:,} Hz."
        yield "The manual's page on sequence files has the recipe."
    if framing.normalisation == "utterance":
        yield "You must first standardise each feature over its utterance."
    if framing.pad:
        yield "You must repeat a sequence's first and last frames to pad it."
    if encoding.labelled == "sequence":
        yield "You must pool the windows' results to get one for a sequence."


def _of_lags(encoding: Lagged) -> Iterator[str]:
    series = ", ".join(encoding.names) if encoding.names else f"{encoding.columns:,} series"
    yield f"It takes the latest {encoding.lags:,} steps of {series} as a flat row, oldest first,"
    yield f"and forecasts the next {encoding.horizon:,}."
    if encoding.differenced:
        yield "It takes and gives float32, which holds about 7 digits of a series' level."
