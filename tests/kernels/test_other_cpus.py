"""Code for processors that this one may not be: NEON is run under qemu, AVX-512 is read."""

import inspect
import re
import shutil

import numpy as np
import pytest
from emulator import ARM, TOOLS, Emulator
from helpers import EVERYTHING, assert_trains_like_reference

from brisknet import math as bm
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.routines import plan_matmul
from brisknet.expressions import traced
from brisknet.kernels import compiler, multiply
from brisknet.kernels.builder import Builder
from brisknet.kernels.cpus import FAMILIES, Cpu
from brisknet.kernels.epilogues import ActivationBackward, ActivationForward, OptimiserUpdate
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.network import perceptron
from brisknet.tuning.schedules import KernelSchedule, LayerSplit, Tiling, dense_tiling


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    if not all(map(shutil.which, TOOLS)):
        pytest.skip("needs qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield Emulator(tmp_path_factory.mktemp("arm"), monkeypatch)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("partitions", [1, 2])
def test_neon_trains_and_predicts(arm, partitions):
    topology, tile = perceptron([21, 70, 35, 9], "tanh", "softmax"), ARM.family.tile
    splits = [(LayerSplit.UNITS, partitions), (LayerSplit.INPUTS, 1), (LayerSplit.SAMPLES, 1)]
    schedule = KernelSchedule(partitions, tuple(Tiling(tile, *each) for each in splits))
    backend = CpuBackend(topology, 23, partitions, ARM, schedule)
    assert_trains_like_reference(backend, 100, 23, EVERYTHING)


@pytest.mark.parametrize("columns", [1, 37])
def test_neon_multiplies(arm, columns):
    random, output = np.random.default_rng(0), np.zeros((13, columns), np.float32)
    arrays = random.random((13, 50), np.float32), random.random((50, columns), np.float32), output
    arm.share_objects(arrays)
    plan_matmul(ARM, arrays, False, dense_tiling(ARM), 1).run(*arrays, 2.0, 0.0)
    np.testing.assert_allclose(output, 2 * arrays[0] @ arrays[1], rtol=1e-5)


def innermost_loops(assembly):
    """Blocks that end by jumping to their own start."""
    blocks = re.split(r"^(\.LBB\w+):.*$", assembly, flags=re.MULTILINE)
    return [body for label, body in zip(blocks[1::2], blocks[2::2]) if f"\t{label}\n" in body]


@pytest.mark.parametrize("processor", ["skylake-avx512", "sapphirerapids", "znver4"])
@pytest.mark.parametrize(
    ("epilogue", "transposed"),
    [
        (ActivationForward(ACTIVATIONS["relu"]), False),
        (ActivationBackward(traced(lambda values, grad: bm.where(values > 0, grad, 0), 2)), False),
        (OptimiserUpdate("adam"), True),
    ],
    ids=["forward", "backward", "gradient"],
)
def test_avx512_sums_stay_in_512_bit_registers(processor, epilogue, transposed):
    cpu = Cpu(FAMILIES["avx512"], "x86_64-unknown-linux-gnu", processor, "+avx512f")
    code, tile = Builder(cpu), cpu.family.tile
    inspect.unwrap(multiply.multiply)(code, tile, epilogue, transposed)
    loops = innermost_loops(compiler.assembly(cpu, code.source("product")))
    main = max(loops, key=lambda body: body.count("vfmadd"))
    assert len(re.findall(r"vfmadd\w+ps\s.*%zmm", main)) == tile.rows * tile.vectors * tile.unroll
    assert "%ymm" not in main
    assert not re.search(r"\(%rsp\)|Spill|Reload", main)
