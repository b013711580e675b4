"""Writing a model for other programs, and taking in QuickNet's."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from brisknet.api.destinations import ModelDestination, Target
from brisknet.api.inputs.sources import DataFile
from brisknet.api.int8 import Cases, cases_in, rounded
from brisknet.api.reports import Result
from brisknet.backends.hardware import Hardware
from brisknet.config.requests import ExportRequest
from brisknet.data.cells import Dialect
from brisknet.data.encoding import Encoding, Windowed
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.sequences.lagged import Lagged
from brisknet.events import Listener, listening
from brisknet.formats import exporting, model_file
from brisknet.formats.destinations import EXPORT, check_destination, check_export_name
from brisknet.formats.opening import open_model
from brisknet.formats.quicknet import QuickNetOptions, read
from brisknet.model.intervals import ends_of
from brisknet.model.model import Model


def export(request: ExportRequest, listener: Listener) -> Result:
    """Write a saved model as ONNX, C or a FANN network, and say what its inputs must be."""
    output, levels = request.file, ends_of(request.interval) if request.interval else ()
    check_export_name(output)
    check_destination(output, EXPORT, request.force, request.model, request.int8, request.labels)
    model, cases = open_model(request.model).model, None
    if request.int8:
        data = DataFile.of(request.int8, Dialect.of(request), request.labels, "evaluation")
        cases = partial(cases_in, data, model)
    with listening(listener):
        report = write(output, model, levels, cases, Hardware())
    listener.inform(f"Wrote {output}.")
    if isinstance(model.encoding, Windowed) and "function" not in report:
        listener.inform(" ".join(_of_windows(model.encoding)))
    elif isinstance(model.encoding, Lagged):
        listener.inform(" ".join(_of_lags(model.encoding)))
    elif isinstance(encoding := model.encoding, PanelEncoding):
        listener.inform(
            f"It takes each series' latest {encoding.lags:,} steps, oldest first and with NaN for "
            f"a gap, and forecasts the next {encoding.horizon:,}. Its inputs are "
            f"{', '.join([*encoding.names, *['time'] * bool(encoding.cycles)])}."
        )
    return Result(report, _size_lines(report) if "function" in report else [])


def write(
    path: Path,
    model: Model,
    levels: Sequence[float],
    cases: Callable[[], Cases] | None,
    hardware: Hardware,
) -> dict[str, Any]:
    """Write an export, in int8 if there is a way to get `cases`, and give its sizes and figures."""
    exporting.check(path, model, levels, int8=bool(cases))
    rounding = rounded(model, cases(), hardware) if cases else None
    footprint = exporting.write(path, model, levels, rounding.networks if rounding else ())
    return (footprint._asdict() if footprint else {}) | (
        {"int8": rounding.figures} if rounding else {}
    )


def _size_lines(report: dict[str, Any]) -> list[str]:
    return [
        f"function       {report['function']}",
        f"flash          {report['flash'] / 1000:,.1f} kB",
        f"RAM            {report['ram'] / 1000:,.1f} kB, without the stack",
        f"multiply-adds  {report['multiply_adds']:,} for each run of the network",
    ]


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
    yield "Every step needs a reading."


def import_weights(
    weights: Path, recipe: QuickNetOptions, output: Path | None, force: bool, listener: Listener
) -> None:
    """Save a network that QuickNet trained as a model."""
    default = Path(f"{weights.stem}.model")
    destination = ModelDestination.checked(output, default, force, weights, recipe.norms)
    content = read(weights, recipe)
    destination.check_target(Target.of(content.model.encoding, content.model.decoding))
    model_file.write(output := destination.path, content)
    sizes = "-".join(map(str, content.model.members[0].layered.widths().values()))
    listener.inform(f"Wrote {output}: a {sizes} network with {recipe.output_activation} outputs.")
    listener.inform(_inputs(content.model.encoding, recipe.norms))


def _inputs(encoding: Encoding, norms: Path | None) -> str:
    if not isinstance(encoding, Windowed):
        return (
            f"It takes whole rows of {encoding.width:,} numbers, as they are. "
            "For sequences of frames, import it with --norms or --window."
        )
    normalised = {
        "file": f"normalised by {norms}",
        "utterance": "normalised over each utterance",
        "none": "not normalised",
    }[encoding.framing.normalisation]
    return (
        f"It takes windows of {encoding.framing.length:,} frames "
        f"of {encoding.columns:,} features, {normalised}."
    )
