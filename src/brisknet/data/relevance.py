"""Which columns of a sparse matrix, such as the words of a text, say most about the targets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def relevance(matrix: Any, targets: NDArray[Any]) -> NDArray[np.float64]:
    """For each column, the rows times its highest squared correlation with an output.

    For a column of noise and one output, that is distributed as chi-squared with one degree.
    """
    from scipy import sparse

    rows = matrix.shape[0]
    if targets.ndim == 1:
        outputs = sparse.csr_array((np.ones(rows), targets, np.arange(rows + 1)))
    else:  # centred, so that a column which only goes with zeros meets them too
        outputs = sparse.csr_array(targets - targets.mean(axis=0, dtype=float))
    (column_means, column_spreads), (means, spreads) = _moments(matrix), _moments(outputs)
    together = (matrix.T @ outputs).tocoo()  # pairs that never meet are left out, to stay sparse
    columns, classes = together.coords
    covariances = together.data / rows - column_means[columns] * means[classes]
    scores = np.zeros(matrix.shape[1])
    np.maximum.at(scores, columns, covariances**2 / (column_spreads[columns] * spreads[classes]))
    scores *= rows
    return scores


def strongest(scores: NDArray[np.float64], most: int, least: float) -> NDArray[np.int64]:
    """The places of up to `most` scores of at least `least`, in order."""
    best = np.argsort(-scores, kind="stable")[:most]
    return np.sort(best[scores[best] >= least])


def _moments(matrix: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each column's mean and variance. That of a constant is infinite, so that it scores zero."""
    means, squares = matrix.mean(axis=0), matrix.power(2).mean(axis=0)
    variances = squares - means**2
    return means, np.where(variances > 1e-9 * squares, variances, np.inf)
