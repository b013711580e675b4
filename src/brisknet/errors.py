"""The errors that a user can cause, and so can mend. Each message says how."""


class BrisknetError(ValueError):
    """A mistake in the data, the settings or a file. Scikit-learn's callers expect ValueError."""


class DivergenceError(BrisknetError):
    """Training made the loss or the weights infinite or NaN."""


class ModelFileError(BrisknetError):
    """A model file is damaged, foreign, or written by a newer brisknet."""
