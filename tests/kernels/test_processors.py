"""What is compiled for, on processors that this one is not and under the user's overrides."""

import inspect
import re
from types import SimpleNamespace

import llvmlite.binding as llvm
import pytest
from helpers import run_python

from brisknet import BrisknetError
from brisknet.kernels import compiler, cpus, multiply
from brisknet.kernels.builder import Builder
from brisknet.kernels.epilogues import OptimiserUpdate
from brisknet.tuning import store

ARM, X86 = "aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"
AVX2 = "+64bit,+avx,+avx2,+f16c,+fma,+sse2,+sse3,+sse4.1,+sse4.2,+ssse3"
ICE_LAKE = X86, "icelake-server", f"{AVX2},+avx512f,+avx512vl"


@pytest.fixture
def detect(monkeypatch):
    """Gives what `host` makes of a processor that LLVM describes in this way."""

    def host(triple, name, features, **overrides):
        def listed():
            if features is None:
                raise RuntimeError("failed to get host cpu features.")
            return SimpleNamespace(flatten=lambda: features)

        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: name)
        monkeypatch.setattr(llvm, "get_host_cpu_features", listed)
        for variable in ("CPU", "CPU_FEATURES"):
            monkeypatch.setenv(f"BRISKNET_{variable}", overrides.get(variable, ""))
        return cpus.host.__wrapped__()

    return host


def gradient_assembly(cpu):
    code = Builder(cpu)
    inspect.unwrap(multiply.multiply)(code, cpu.family.tile, OptimiserUpdate("adam"), True)
    return compiler.assembly(cpu, code.source("product"))


@pytest.mark.parametrize("name", ["oryon-1", "ampere1b"])
def test_processors_whose_models_abort_llvm_are_scheduled_as_generic(detect, name):
    assert detect(ARM, name, "+neon").name == "generic"
    assert detect(ARM, "cortex-a72", "+neon", CPU=name).name == "generic"


@pytest.mark.parametrize(
    ("triple", "name", "features"),
    [
        (ARM, "apple-m4", "+lse,+neon,-sve,+sve2,+sme"),
        (ARM, "neoverse-v2", "+lse,+neon,+sve,+sve2"),
        ("arm64-apple-darwin24.0.0", "apple-m4", None),
    ],
)
def test_arm_gets_neon_and_never_sve(detect, triple, name, features):
    cpu = detect(triple, name, features)
    assert cpu.family.name == "neon" and cpu.instruction_set == "generic"
    assert set(cpu.features.split(",")) <= {"+neon", "+lse"}
    assembly = gradient_assembly(cpu)
    assert "fmla" in assembly and not re.search(r"\bz\d+\.|\bptrue\b", assembly)


def test_on_arm_the_name_still_guides_the_scheduling(detect):
    in_order, wide = (detect(ARM, name, "+neon") for name in ("cortex-a53", "neoverse-v2"))
    assert gradient_assembly(in_order) != gradient_assembly(wide)


@pytest.mark.parametrize("triple", ["powerpc64le-linux-gnu", "riscv64-linux", "i686-pc-windows"])
def test_other_architectures_are_refused(detect, triple):
    with pytest.raises(BrisknetError, match=f"x86-64 or ARM.*{triple}"):
        detect(triple, "generic", "")


@pytest.mark.parametrize(
    ("off", "family", "absent"),
    [("-avx512f", "avx2", "%zmm"), ("-fma", "avx2", "vfmadd"), ("-avx512f, -avx", "sse", "%ymm")],
)
def test_features_can_be_turned_off(detect, off, family, absent):
    usual, cpu = detect(*ICE_LAKE), detect(*ICE_LAKE, CPU_FEATURES=off)
    assert (usual.family.name, cpu.family.name) == ("avx512", family)
    assert absent not in gradient_assembly(cpu)
    assert store.folder(cpu) != store.folder(usual)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"CPU": "Haswel"}, "BRISKNET_CPU names 'Haswel'.*Did you mean 'haswell'"),
        ({"CPU": "apple-m1"}, "does not know as a processor of this architecture"),
        ({"CPU_FEATURES": "-avx521f"}, "Did you mean 'avx512f'"),
        ({"CPU_FEATURES": "+avx512f"}, "can only turn features off"),
        ({"CPU_FEATURES": "-sse2"}, "every kernel needs it"),
    ],
)
def test_a_mistaken_override_is_refused(detect, override, message):
    with pytest.raises(BrisknetError, match=message):
        detect(*ICE_LAKE, **override)


@pytest.mark.skipif(not cpus.host().is_x86, reason="turns x86's features off")
def test_overridden_code_runs_and_is_cached_apart(empty_cache, monkeypatch):
    script = """
        import numpy as np
        from brisknet import ops
        from brisknet.kernels.cpus import host
        print(host().name, host().family.name, ops.matmul(np.ones((9, 40)), np.ones((40, 9))).sum())
    """
    monkeypatch.setenv("BRISKNET_CPU_FEATURES", "-avx")
    counts = []
    for name in ("nehalem", "sapphirerapids"):  # whose own instructions may not be used
        monkeypatch.setenv("BRISKNET_CPU", name)
        assert run_python(script) == f"{name} sse 3240.0"
        counts.append(len(list((empty_cache / "kernels").iterdir())))
    assert counts[1] == 2 * counts[0] > 0
