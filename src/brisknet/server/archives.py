"""Uploaded zip archives, which are checked when they arrive and unpacked by a job."""

import zipfile
import zlib
from pathlib import Path

from brisknet.errors import BrisknetError
from brisknet.loaded.arrays import TooManyMembersError, opened_archive
from brisknet.server.limits import RefusalError

_MOST_FILES = 2_000_000


def check_archive(path: Path, name: str, most_bytes: int) -> None:
    """Refuse an archive that would unpack to too many bytes, or too many files and folders."""
    try:
        with path.open("rb") as file, opened_archive(file, _MOST_FILES) as archive:
            members = archive.infolist()
    except TooManyMembersError as error:
        raise RefusalError(413, f"{name} is refused, since {error}") from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BrisknetError(f"{name} is not a zip archive that can be read: {error}") from None
    size = sum(each.file_size for each in members)
    folders = {each.filename.rpartition("/")[0] for each in members}
    count = len(members) + sum(1 + each.count("/") for each in folders)
    if size > most_bytes or count > _MOST_FILES:
        raise RefusalError(
            413,
            f"{name} unpacks to {size:,} bytes in up to {count:,} files and folders, and the "
            f"limits are {most_bytes:,} and {_MOST_FILES:,}",
        )


def unpack(path: Path, folder: Path) -> None:
    try:
        with path.open("rb") as file, opened_archive(file, _MOST_FILES) as archive:
            archive.extractall(folder)  # which keeps all within it
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise BrisknetError(f"{path} cannot be unpacked: {error}") from None
    folder.mkdir(exist_ok=True)  # an archive may be empty
