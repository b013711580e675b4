"""Uploading a file, or a folder or a pattern's files as one zip archive."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

from brisknet.data.folders import all_files, is_pattern
from brisknet.errors import BrisknetError
from brisknet.remote.connection import Connection


def upload(connection: Connection, data: object) -> dict[str, Any]:
    """Send a path, and give the server's record of it. An earlier upload's is given back."""
    if isinstance(data, Mapping) and isinstance(data.get("id"), str):
        return dict(data)
    if not isinstance(data, str | PathLike):
        raise BrisknetError(
            f"a server takes a path, or what upload() gave, and not a {type(data).__name__}. "
            "Save a table first, as with to_parquet()."
        )
    # A refusal that comes while the file is being sent would only show as a broken connection.
    most_bytes = connection.ask("GET", "/status")["limits"]["upload_bytes"]
    with _packed(Path(data), most_bytes) as (name, file):
        text = name.encode(errors="replace").decode()  # a file's name need not be UTF-8
        uploaded: dict[str, Any] = connection.ask("POST", "/files", file, name=text)
    return uploaded


@contextmanager
def _packed(path: Path, most_bytes: int) -> Iterator[tuple[str, IO[bytes]]]:
    """Give the name and the open content of the one file that stands for `path`."""
    if path.is_file():
        _require_small(path, path.stat().st_size, most_bytes)
        with path.open("rb") as file:
            yield path.name, file
        return
    with tempfile.TemporaryFile() as file:
        if path.exists() and not path.is_dir():  # a pipe
            with path.open("rb") as source:
                shutil.copyfileobj(source, file)
            name = path.name
        else:
            name = _archive(path, file, most_bytes)
        _require_small(path, file.tell(), most_bytes)
        file.seek(0)
        yield name, file


def _archive(path: Path, file: IO[bytes], most_bytes: int) -> str:
    """Write a folder or a pattern's files to `file` as a zip archive, and give a name for it."""
    if not is_pattern(path):
        path.stat()
    listing = all_files(path)
    if not listing.files:
        raise BrisknetError(f"{path} {'holds' if path.is_dir() else 'matches'} no files")
    folder, name = listing.folder, listing.folder.resolve().name or "data"
    _require_small(path, sum((folder / each).stat().st_size for each in listing.files), most_bytes)
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for each in sorted(listing.files):
            archive.write(folder / each, f"{name}/{each}")
    return f"{name}.zip"


def _require_small(path: Path, size: int, most: int) -> None:
    if size > most:
        raise BrisknetError(f"{path} has {size:,} bytes, and the server's limit is {most:,}")
