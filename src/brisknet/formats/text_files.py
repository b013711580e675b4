"""The lines of the text files in which other programs keep their networks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from brisknet.data.readers.opening import Lines, open_lines
from brisknet.errors import BrisknetError, ModelFileError


@contextmanager
def model_lines(path: Path) -> Iterator[Lines]:
    """Open a text file, in which a line beyond the limits counts as damage to a model."""
    try:
        with open_lines(path, "utf-8-sig", "replace") as lines:
            yield lines
    except BrisknetError as error:
        raise ModelFileError(str(error)) from None
