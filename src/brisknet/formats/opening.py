"""Opening a model, whichever program wrote it."""

import re
from pathlib import Path

from brisknet.errors import BrisknetError, ModelFileError
from brisknet.formats import fann, model_file, quicknet

_FANN = re.compile(rb"(\xef\xbb\xbf)?\s*FANN_")
_HEADER_START = 8
"""The offset of the JSON in a safetensors file."""
_NO_OPTIONS = quicknet.QuickNetOptions()


def open_model(path: Path, options: quicknet.QuickNetOptions = _NO_OPTIONS) -> model_file.ModelFile:
    """Read a model of brisknet, FANN or QuickNet, told apart by the file's first bytes."""
    with path.open("rb") as file:
        start = file.read(quicknet.START_BYTES)
    if not start:
        raise ModelFileError(f"{path} is empty")
    if quicknet.recognises(start):
        return quicknet.read(path, options)
    if given := [name for name, value in vars(options).items() if value is not None]:
        raise BrisknetError(
            f"{path} does not hold QuickNet's weights, and only they take {' and '.join(given)}"
        )
    if _FANN.match(start):
        return fann.read(path)
    if start[_HEADER_START : _HEADER_START + 1] != b"{":
        raise ModelFileError(f"{path} is damaged, or is not a brisknet model. {_hint(path)}")
    return model_file.read(path)


def _hint(path: Path) -> str:
    if path.suffix.lower() in (".onnx", ".h"):
        return "An export cannot be opened again: name the file that it was made from."
    return "In a command, the model comes before the other files."
