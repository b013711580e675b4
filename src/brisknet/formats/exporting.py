"""Writing a model for other programs. The file's suffix says which."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from brisknet.data.encoding import Pixels
from brisknet.errors import BrisknetError, missing_extra
from brisknet.files import replacing
from brisknet.formats.c import writing as c
from brisknet.formats.fann import writing as fann
from brisknet.formats.unrolling import unrolled
from brisknet.model.model import Model


def _onnx(model: Model, path: Path) -> bytes:
    if not find_spec("onnx"):
        raise missing_extra(f"writing {path}", "onnx")
    from brisknet.formats.onnx.writing import to_bytes

    return to_bytes(model)


_WRITERS: dict[str, Callable[[Model, Path], bytes]] = {
    ".net": lambda model, path: fann.to_bytes(model),
    ".onnx": _onnx,
    ".h": lambda model, path: c.to_bytes(model, path.stem),
}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise BrisknetError(f"{path}: an export's name must end in {' or '.join(_WRITERS)}")


def write(path: Path, model: Model) -> None:
    check_name(path)
    if isinstance(model.encoding, Pixels) and path.suffix.lower() != ".onnx":
        raise BrisknetError(
            f"{path}: a model of images cannot be exported to C or FANN. "
            f"Export it to {path.with_suffix('.onnx')}."
        )
    content = _WRITERS[path.suffix.lower()](unrolled(model), path)
    with replacing(path) as draft:
        draft.write_bytes(content)
