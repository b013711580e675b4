"""`ops.matmul` against NumPy's BLAS and `ops.convolve` against NumPy, on one core."""

import os
from itertools import pairwise

import numpy as np

from benchmarks import cases, timing
from benchmarks.peak import peak_job
from brisknet import ops

ROUNDS = 15
RANDOM = np.random.default_rng(0)


def random(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def race(left, right, extra_jobs=None):
    """Seconds a call, by name. Both write into an array that is already there."""
    ours, theirs = ops.matmul(left, right), left @ right
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * left.shape[1] ** 0.5)
    count = max(1, int(2e8 / (left.size * max(16, right.shape[1]) + 1e5)))
    jobs = {
        "brisknet": timing.repeated(count, ops.matmul, left, right, ours),
        "NumPy": timing.repeated(count, np.matmul, left, right, theirs),
    }
    times = timing.interleaved(jobs | (extra_jobs or {}), ROUNDS, settle=False)
    return {name: each / count if name in jobs else each for name, each in times.items()}


def squares():
    peak, peak_flops = peak_job(1)
    timing.print_header("square", "GFLOP/s", "over NumPy", "of peak")
    for size in (256, 512, 1024, 2048):
        times = race(random(size, size), random(size, size), {"peak": peak})
        rate = 2 * size**3 / times["brisknet"]
        share = rate * times["peak"] / peak_flops
        timing.print_row(size, f"{rate / 1e9:.0f}", f"{lead(times):.2f}x", f"{share:.0%}")


def back_propagation_operands(case):
    """Each layer's forward, gradient and backward products, with transposes as views."""
    for number, (inputs, units) in enumerate(pairwise(case.sizes)):
        values, errors = random(case.batch, inputs), random(case.batch, units)
        weights = random(inputs, units)
        yield from [(values, weights), (values.T, errors)]
        if number:
            yield errors, weights.T


def skinny():
    timing.print_header("products of", "batch", "over NumPy", "least", "most")
    every = []
    for case in cases.STANDARD:
        leads = [lead(race(*operands)) for operands in back_propagation_operands(case)]
        summary = timing.geometric_mean(leads), min(leads), max(leads)
        timing.print_row(case.name, case.batch, *(f"{each:.2f}x" for each in summary))
        every += leads
    print(f"\nGeometric mean of all {len(every)}: {timing.geometric_mean(every):.2f}x NumPy.")


def convolutions():
    timing.print_header("samples", "taps", "over NumPy")
    for samples, length in ((1000, 16), (100_000, 8), (100_000, 64), (100_000, 1024)):
        signal, taps = random(samples), random(length)
        np.testing.assert_allclose(ops.convolve(signal, taps), np.convolve(signal, taps), atol=1e-3)
        homes = {"brisknet": ops, "NumPy": np}
        jobs = {
            name: timing.repeated(5, each.convolve, signal, taps) for name, each in homes.items()
        }
        times = timing.interleaved(jobs, ROUNDS, settle=False)
        timing.print_row(f"{samples:,}", length, f"{lead(times):.1f}x")


def lead(times):
    return times["NumPy"] / times["brisknet"]


if __name__ == "__main__":
    if len(os.sched_getaffinity(0)) > 1:
        timing.run_on_cores(1, __spec__.name)
    else:
        squares()
        skinny()
        convolutions()
