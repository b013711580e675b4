from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.backends.cpu.convolve import plan
from brisknet.backends.cpu.layout import round_up
from brisknet.backends.cpu.routine import Routine
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import LINE_FLOATS, host
from brisknet.ops._shared import Plans, real_array, shares_for
from brisknet.tuning.choice import tactics_for_convolve

_plans: Plans[Routine] = Plans()


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: Literal["full", "same", "valid"] = "full",
    *,
    n_jobs: int | None = None,
) -> NDArray[np.float32]:
    """The convolution of two sequences, as `numpy.convolve` defines it, in float32.

    The longer one is padded with zeros, so NaN or infinity in the shorter reaches every output.
    """
    taps, signal = sorted((real_array(v, "v", 1), real_array(a, "a", 1)), key=len)
    if not len(taps):
        raise BrisknetError("neither sequence may be empty")
    margins = {"full": len(taps) - 1, "same": len(taps) // 2, "valid": 0}
    if mode not in margins:
        raise BrisknetError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    margin = margins[mode]
    count = len(signal) if mode == "same" else len(signal) + 2 * margin - len(taps) + 1
    output = np.empty(round_up(count, LINE_FLOATS), np.float32)
    padded = np.zeros(len(output) + len(taps), np.float32)
    backwards = np.empty((1, len(taps)), np.float32)
    with np.errstate(over="ignore"):
        padded[margin : margin + len(signal)], backwards[0] = signal, taps[::-1]
    arrays = backwards, padded[None], output[None]
    key = (len(output), len(taps), n_jobs)
    routine = _plans.routines.get(key)
    if routine is None:
        shares = shares_for(count * len(taps), n_jobs)
        tactics = tactics_for_convolve(host(), shares)
        routine = _plans.remember(key, plan(host(), arrays, tactics, shares))
    routine.run_on_fitting(*arrays)
    return output[:count]
