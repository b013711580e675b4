"""Where a result may be written: under a name that fits it, and over nothing of the user's.

A command replaces an empty file, or an earlier result of the same kind. Most kinds are known by
their content. Predictions look just like a file of true labels, so each leaves a receipt in the
cache. Nothing heavy is imported here, since these checks come before any work.
"""

import filecmp
import hashlib
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import safetensors

from brisknet.errors import BrisknetError
from brisknet.files import cache_folder, is_read_only, is_stream, replacing

PLOT_MARK = "Drawn by brisknet"
"""The text in the metadata of every plot."""
C_MARK = "A model trained by brisknet"
"""The text that opens every C header."""

EXPORT_SUFFIXES = (".net", ".onnx", ".h")
_OTHER_TABLES = {".arff", ".feather", ".gz", ".json", ".jsonl", ".npy", ".npz", ".ods", ".parquet"}
_OTHER_TABLES |= {".pfile", ".tsv", ".xls", ".xlsm", ".xlsx", ".zip"}
_HEAD_BYTES = 4096


class ResultKind(NamedTuple):
    """A kind of file that brisknet writes."""

    noun: str
    recognises: Callable[[Path], bool]
    """Tells whether a file, which is not empty, is of this kind."""

    def may_replace(self, path: Path) -> bool:
        """Tell whether writing a result of this kind to `path` would lose nothing else."""
        is_vacant = is_stream(path) or not (path.exists() and path.stat().st_size)
        return is_vacant or self.recognises(path)

    def refusal(self, path: Path, force: bool | None) -> BrisknetError:
        """Say why the file stays. `force` is None in a call that has no such option."""
        remedy = "delete that one" if force is None else "add --force to replace it"
        return BrisknetError(
            f"{path} exists, and is not {self.noun}. Name another file, or {remedy}."
        )


def check_destination(
    path: Path, kind: ResultKind, force: bool | None, *sources: Path | None
) -> None:
    """Refuse a path that cannot take a result, before any work is spent on it.

    `force` allows it to be any file that is neither read-only nor one of the command's `sources`.
    """
    check_writable(path, *sources)
    if not (force or kind.may_replace(path)):
        raise kind.refusal(path, force)


def check_export_name(path: Path) -> None:
    if path.suffix.lower() not in EXPORT_SUFFIXES:
        raise BrisknetError(f"{path}: an export's name must end in {' or '.join(EXPORT_SUFFIXES)}")


def check_writable(path: Path, *sources: Path | None) -> None:
    """Refuse a path that not even --force may write."""
    if path.is_dir():
        raise BrisknetError(f"{path} is a folder; name a file to write")
    if not path.parent.is_dir():
        raise BrisknetError(f"cannot write {path}: there is no folder {path.parent}")
    if any(source and _is_same_file(source, path) for source in sources):
        raise BrisknetError(f"{path} is an input of this command; name another file to write")
    if is_read_only(path):
        raise BrisknetError(f"{path} is read-only; name another file to write")


def check_model_name(path: Path) -> None:
    """Refuse to save brisknet's own format under the suffix of an export."""
    if path.suffix.lower() in EXPORT_SUFFIXES:
        raise BrisknetError(
            f"{path} would hold brisknet's own format. Save the model as "
            f"{path.with_suffix('.model')}, and then export it to {path}."
        )


def check_saving(path: Path) -> None:
    """Check where Python's `save` is to write. A damaged file under a model's name may go."""
    check_model_name(path)
    if path.suffix.lower() != ".model" and not MODEL.may_replace(path):
        raise MODEL.refusal(path, None)


def check_csv_name(path: Path) -> None:
    """Refuse to write CSV under the suffix of another format."""
    if path.suffix.lower() in _OTHER_TABLES:
        raise BrisknetError(f"{path} would hold CSV text. Name it {path.with_suffix('.csv')}.")


@contextmanager
def replacing_predictions(path: Path, force: bool | None) -> Iterator[Path]:
    """Give a draft that replaces only earlier predictions.

    A file without a receipt may still be written again as it is, which loses nothing.
    """
    is_free = force or PREDICTIONS.may_replace(path)
    with replacing(path) as draft:
        yield draft
        if not (is_free or filecmp.cmp(draft, path, shallow=False)):
            raise PREDICTIONS.refusal(path, force)
    _keep_receipt(path)


def _keep_receipt(path: Path) -> None:
    """Remember that `path` holds predictions, until its content changes."""
    if is_stream(path):
        return
    with suppress(OSError):  # without a cache, only other predictions in its place need --force
        (receipt := _receipt_for(path)).parent.mkdir(parents=True, exist_ok=True)
        receipt.write_bytes(_digest(path))


def _has_receipt(path: Path) -> bool:
    try:
        return _receipt_for(path).read_bytes() == _digest(path)
    except OSError:
        return False


def _receipt_for(path: Path) -> Path:
    return cache_folder() / "receipts" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():  # which sees through letter case and hard links too
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_model(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return bool((file.metadata() or {}).get("format") == "brisknet")
    except safetensors.SafetensorError:
        return False


def _is_export(path: Path) -> bool:
    head = _head(path).replace(b"\r\n", b"\n")
    match path.suffix.lower():
        case ".h":
            return head.startswith(f"/*\n * {C_MARK}".encode())
        case ".onnx":  # the producer's name is the field that follows the version
            return head[2:].startswith(b"\x12\x08brisknet")
        case _:  # FANN itself writes these two with six decimals
            return head.startswith(b"FANN_FLO") and b"rate=0.7\nconnection_rate=1\n" in head


def _is_plot(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(PLOT_MARK.encode()) >= 0


def _is_sweep_table(path: Path) -> bool:
    header = _head(path).splitlines()[0]
    return header.startswith(b"trial,") and b",best,frontier,status,reason" in header


MODEL = ResultKind("a brisknet model", _is_model)
EXPORT = ResultKind("a model that brisknet exported", _is_export)
PLOT = ResultKind("a plot that brisknet drew", _is_plot)
SWEEP_TABLE = ResultKind("a sweep's table", _is_sweep_table)
PREDICTIONS = ResultKind("known to hold earlier predictions", _has_receipt)
