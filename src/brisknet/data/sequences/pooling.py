"""From the outputs for a sequence's windows to those for the whole of it."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.decoding import Classes, Decoding

_LEAST_PROBABILITY = 1e-30


def pooled(
    decoding: Decoding, parts: Iterable[NDArray[np.float32]], counts: NDArray[Any]
) -> Iterator[NDArray[np.float32]]:
    """Pool the windows' outputs, which come in parts, and give each sequence's once it has ended.

    `counts` has the windows of each sequence. The class is the one with the highest sum of
    log-probabilities. Its probability comes from their mean, since windows that overlap are far
    from independent. Other outputs are averaged.
    """
    ends, first, done = np.cumsum(counts), 0, 0
    carried: Any = 0.0  # the sum so far, of a sequence that goes on in the next part
    for outputs in parts:
        stop = first + len(outputs)
        ended = int(ends.searchsorted(stop, side="right"))
        starts = np.append(first, ends[done:ended]) - first
        sums = np.add.reduceat(
            _terms(decoding, outputs), starts[starts < len(outputs)], dtype=float
        )
        sums[0] += carried
        carried = sums[-1] if len(sums) > ended - done else 0.0
        if ended > done:
            yield _from_means(decoding, sums[: ended - done] / counts[done:ended, None])
        first, done = stop, ended


def _terms(decoding: Decoding, outputs: NDArray[np.float32]) -> NDArray[Any]:
    if not isinstance(decoding, Classes):
        return outputs
    return np.asarray(np.log(decoding.probabilities(outputs).clip(_LEAST_PROBABILITY)))


def _from_means(decoding: Decoding, means: NDArray[np.float64]) -> NDArray[np.float32]:
    if not isinstance(decoding, Classes):
        return means.astype(np.float32)
    shares = np.exp(means)
    shares /= shares.sum(axis=1, keepdims=True)
    return np.ascontiguousarray(shares[:, -decoding.width :], np.float32)
