"""What a user can cause is told in one line, with no traceback."""

import re
import warnings

from brisknet.cli.arguments.model_settings import option_for
from brisknet.cli.arguments.options import dashed
from brisknet.errors import BrisknetError
from brisknet.terminal import printable

MISTAKES = BrisknetError, OSError, MemoryError
_SETTING = re.compile(r"^\w+(?= must be )")
"""Settings are checked under their names in Python."""


def explanation(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "there is not enough memory for this data and network"
    return _SETTING.sub(_as_option, str(error))


def _as_option(setting: re.Match[str]) -> str:
    option = option_for(setting[0])
    return f"--{dashed(option)}" if option else setting[0]


def plain_warnings() -> None:
    warnings.formatwarning = lambda message, *place, **line: (
        f"brisknet: {printable(str(message))}\n"
    )
