"""What a user can cause is told in one line, with no traceback."""

import errno
import os
import re
import warnings
from pathlib import Path

from brisknet.cli.arguments.model_settings import option_for
from brisknet.cli.arguments.options import dashed
from brisknet.errors import BrisknetError
from brisknet.terminal import printable

MISTAKES = BrisknetError, OSError, MemoryError
_SETTING = re.compile(r"^\w+(?= must be )")
"""Settings are checked under their names in Python."""


def explanation(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {_reason(error)}"
    if isinstance(error, MemoryError):
        return "there is not enough memory for this data and network"
    return _SETTING.sub(_as_option, str(error))


def _reason(error: OSError) -> str:
    """Windows has its own words for a missing file, and calls opening a folder a denial."""
    if isinstance(error, FileNotFoundError) and getattr(error, "winerror", None):
        return os.strerror(errno.ENOENT)
    is_from_open = os.name == "nt" and not getattr(error, "winerror", None)
    if is_from_open and isinstance(error, PermissionError) and Path(error.filename).is_dir():
        return os.strerror(errno.EISDIR)
    return str(error.strerror)


def _as_option(setting: re.Match[str]) -> str:
    option = option_for(setting[0])
    return f"--{dashed(option)}" if option else setting[0]


def plain_warnings() -> None:
    warnings.formatwarning = lambda message, *place, **line: (
        f"brisknet: {printable(str(message))}\n"
    )
