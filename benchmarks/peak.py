"""The processor's limit: multiply-adds that touch nothing but registers."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import host

_CHAINS, _STEPS = 12, 10_000_000


@kernel
def _multiply_add(code):
    values = code.pointer("values")
    factor = values[_CHAINS * code.lanes]
    chains = [code.variable(values[each * code.lanes], code.vector) for each in range(_CHAINS)]
    for _ in code.range(0, _STEPS):
        for chain in chains:
            chain.value = chain.value.intrinsic("fmuladd", factor, factor)
    for number, chain in enumerate(chains):
        values[number * code.lanes] = chain.value


def peak_job(threads):
    """A job that keeps that many cores at their limit, and its count of FLOPs."""
    compiled, lanes, pool = _multiply_add(host()), host().family.lanes, ThreadPoolExecutor(threads)
    function = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(compiled.address)

    def spin(_):
        values = np.full((_CHAINS + 1) * lanes, 0.75, np.float32)
        function(compiled.words({"values": values.ctypes.data}), None)
        assert np.allclose(values[:-lanes], 3)  # the fixed point of 0.75 x + 0.75

    return lambda: list(pool.map(spin, range(threads))), 2 * lanes * _CHAINS * _STEPS * threads
