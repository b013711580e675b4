"""Opening a model, whichever program wrote it."""

import re
from pathlib import Path

from brisknet.formats import model_file
from brisknet.formats.fann import reading as fann

_FANN = re.compile(rb"(\xef\xbb\xbf)?\s*FANN_")


def open_model(path: Path) -> model_file.ModelFile:
    with path.open("rb") as file:
        is_fann = _FANN.match(file.read(32))
    return fann.read(path) if is_fann else model_file.read(path)
