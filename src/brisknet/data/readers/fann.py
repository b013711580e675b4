"""FANN's training files: the counts of samples, inputs and outputs, and then the numbers."""

import os
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brisknet.data.readers.opening import open_lines
from brisknet.data.table import Table
from brisknet.errors import BrisknetError

_COUNTS = re.compile(r"\s*(\d{1,12})[ \t]+(\d{1,12})[ \t]+(\d{1,12})[ \t]*[\r\n]", re.ASCII)


def is_fann_data(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(_COUNTS.match(file.read(256)))


def read_fann_data(path: str | os.PathLike[str]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Read the inputs and outputs of a FANN training file.

    Parameters
    ----------
    path : str or path
        A text file whose first line has the counts of samples, inputs and outputs. The numbers
        follow: each sample's inputs, and then its outputs.

    Returns
    -------
    X : ndarray of shape (n_samples, n_inputs)
        The inputs, as float64.
    y : ndarray of shape (n_samples, n_outputs)
        The outputs, as float64.

    Raises
    ------
    BrisknetError
        If the file has anything but the numbers that its first line promises.

    Examples
    --------
    >>> import brisknet
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "xor.train")
    ...     _ = path.write_text("4 2 1\\n0 0\\n0\\n0 1\\n1\\n1 0\\n1\\n1 1\\n0\\n")
    ...     X, y = brisknet.read_fann_data(path)
    >>> X.shape, y.ravel().tolist()
    ((4, 2), [0.0, 1.0, 1.0, 0.0])
    """
    with open_lines(Path(path), "utf-8-sig", "replace") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        header = _COUNTS.match(next(lines, (0, ""))[1])
        if not header or not all(map(int, header.groups())):
            raise BrisknetError(
                f"{path} is not a FANN training file: its first line must give the counts of "
                "samples, inputs and outputs, none of them zero"
            )
        numbers = _numbers(path, lines)
    samples, inputs, outputs = map(int, header.groups())
    if len(numbers) != samples * (inputs + outputs):
        raise BrisknetError(
            f"{path}: its first line promises {samples:,} samples of {inputs} inputs and {outputs} "
            f"outputs, or {samples * (inputs + outputs):,} numbers, but {len(numbers):,} follow"
        )
    rows = numbers.reshape(samples, -1)
    return rows[:, :inputs], rows[:, inputs:]


def read_fann_table(path: Path) -> Table:
    inputs, outputs = read_fann_data(path)
    cells = {f"input_{number}": each for number, each in enumerate(inputs.T)}
    targets = {f"output_{number}": each for number, each in enumerate(outputs.T)}
    return Table(str(path), cells | targets, tuple(targets))


def _numbers(path: str | os.PathLike[str], lines: Iterator[tuple[int, str]]) -> NDArray[np.float64]:
    """Read all the numbers. Memory grows with what is there, whatever the counts claim."""
    numbers = array("d")
    for number, line in lines:
        try:
            numbers.extend(map(float, line.replace(",", ".").split()))  # in the user's locale
        except ValueError as error:
            raise BrisknetError(f"{path}, line {number}: {str(error)[:100]}") from None
    return np.frombuffer(numbers)
