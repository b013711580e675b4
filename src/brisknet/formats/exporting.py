"""Writing a model for other programs. The file's suffix says which."""

from pathlib import Path

from brisknet.errors import BrisknetError
from brisknet.files import replacing
from brisknet.formats.fann import writing as fann
from brisknet.model.model import Model

_WRITERS = {".net": fann.to_bytes}


def write(path: Path, model: Model) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise BrisknetError(f"{path}: an export's name must end in {' or '.join(_WRITERS)}")
    content = _WRITERS[path.suffix.lower()](model)
    with replacing(path) as draft:
        draft.write_bytes(content)
