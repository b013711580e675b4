"""Opening a model, whichever program wrote it."""

import re
from pathlib import Path

from brisknet.errors import ModelFileError
from brisknet.formats import model_file
from brisknet.formats.fann import reading as fann

_FANN = re.compile(rb"(\xef\xbb\xbf)?\s*FANN_")


def open_model(path: Path) -> model_file.ModelFile:
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise ModelFileError(f"{path} is empty")
    return fann.read(path) if _FANN.match(start) else model_file.read(path)
