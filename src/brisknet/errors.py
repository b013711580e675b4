"""The errors that a user can cause, and so can mend. Each message says how."""


class BrisknetError(ValueError):
    """A mistake in the data, the settings or a file. Scikit-learn's callers expect ValueError."""


class DivergenceError(BrisknetError):
    """Training made the loss or the weights infinite or NaN."""


class ModelFileError(BrisknetError):
    """A model file is damaged, foreign, or written by a newer brisknet."""


class BrisknetWarning(UserWarning):
    """A remark on something odd in the data or the options, as the command line would print it."""


def missing_extra(work: str, extra: str) -> BrisknetError:
    """Build the error for `work` that needs an optional dependency."""
    return BrisknetError(f"{work} needs an extra: {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """Give the command that installs an extra.

    It installs from the user's clone, since the name brisknet on PyPI is not this project's.
    Every shell reads double quotes, where cmd.exe would keep single ones.
    """
    return f'pip install ".[{extra}]" in your clone of brisknet'
