"""brisknet import"""

from pathlib import Path

from brisknet.cli.reports.destinations import ModelDestination, Target
from brisknet.data.encoding import Encoding, Windowed
from brisknet.data.sequences.framing import Normalisation
from brisknet.formats import model_file
from brisknet.formats.quicknet.reading import Outputs, Recipe, read
from brisknet.terminal import remark


def run(
    weights: Path,
    norms: Path | None,
    window: int | None,
    normalise: Normalisation | None,
    output_activation: Outputs,
    output: Path | None,
    force: bool,
) -> None:
    default = Path(f"{weights.stem}.model")
    destination = ModelDestination.checked(output, default, force, weights, norms)
    content = read(weights, Recipe(norms, window, normalise, output_activation))
    destination.check_target(Target.of(content.model.encoding, content.model.decoding))
    model_file.write(output := destination.path, content)
    sizes = "-".join(map(str, content.model.members[0].topology.widths().values()))
    remark(f"Wrote {output}: a {sizes} network with {output_activation} outputs.")
    remark(_inputs(content.model.encoding, norms))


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
