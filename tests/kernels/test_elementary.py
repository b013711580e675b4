import ctypes

import numpy as np
import pytest
from helpers import CPUS

from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic


@kernel
def apply(code, name):
    values = code.pointer("values")
    for at in code.range(0, code.integer("count"), code.lanes):
        values[at] = getattr(VectorArithmetic(), name)(values[at])


def computed(cpu, name, inputs):
    values = np.resize(inputs, len(inputs) + 16).astype(np.float32)
    compiled = apply(cpu, name)
    call = compiled.words({"values": values.ctypes.data, "count": len(inputs)})
    ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(compiled.address)(call, None)
    return values[: len(inputs)]


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("exp", np.linspace(-87, 88, 200_001)),
        ("tanh", np.linspace(-12, 12, 200_000)),
        ("tanh", np.geomspace(1e-30, 1e30, 20_000)),
        ("log", np.geomspace(2e-38, 3e38, 200_000)),
        ("log", np.linspace(0.5, 2, 200_000)),
    ],
)
def test_within_four_units_in_the_last_place(cpu, name, inputs):
    inputs = inputs.astype(np.float32)
    exact = getattr(np, name)(inputs.astype(np.float64))
    error = np.abs(computed(cpu, name, inputs) - exact)
    assert (error <= 4 * np.spacing(np.abs(exact).astype(np.float32))).all()


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines(cpu, name):
    inputs = np.concatenate([np.linspace(-7, 7, 50_001), np.linspace(-1e4, 1e4, 50_001)]).astype(
        "f"
    )
    exact = getattr(np, name)(inputs.astype(np.float64))
    np.testing.assert_allclose(computed(cpu, name, inputs), exact, rtol=0, atol=3e-7)
    assert np.abs(computed(cpu, name, np.geomspace(1e4, 1e38, 1000))).max() <= 1 + 1e-6


def test_extremes_saturate_and_nan_stays_nan():
    cpu, extremes = CPUS["avx2"], np.array([-np.inf, -1e30, 1e30, np.inf, np.nan])
    np.testing.assert_equal(computed(cpu, "exp", extremes), [0, 0, np.inf, np.inf, np.nan])
    np.testing.assert_equal(computed(cpu, "tanh", extremes), [-1, -1, 1, 1, np.nan])
    assert np.isnan(computed(cpu, "log", extremes[3:])).all()
