"""brisknet export"""

from pathlib import Path

from brisknet.cli.output import check_destination, remark
from brisknet.formats import exporting
from brisknet.formats.opening import open_model


def run(model_path: Path, output: Path) -> None:
    check_destination(output, model_path)
    exporting.write(output, open_model(model_path).model)
    remark(f"Wrote {output}.")
