"""The cores and the memory of machines that this one is not, from made-up descriptions."""

import os
import struct

import psutil
import pytest

from brisknet import cgroups, memory
from brisknet.backends.cpu import team


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def sysfs(siblings=(), capacities=(), **more):
    cpu = "system/cpu/cpu"
    files = {f"{cpu}{n}/topology/thread_siblings_list": each for n, each in enumerate(siblings)}
    files |= {f"{cpu}{n}/cpu_capacity": each for n, each in enumerate(capacities)}
    return files | {f"{name}/cpus": cpus for name, cpus in more.items()}


FOUR_WITH_SMT = sysfs(["0,4", "1,5", "2,6", "3,7"] * 2)
HYBRID = sysfs(
    ["0-1", "0-1", "2-3", "2-3", "4-5", "4-5", *range(6, 14)], [1024] * 14, cpu_core="0-5"
)
LINUX = {
    "smt": (FOUR_WITH_SMT, range(8), 4),
    "pinned to both threads of a core": (FOUR_WITH_SMT, [1, 5], 1),
    "pinned to second threads": (FOUR_WITH_SMT, [5, 6, 7], 3),
    "intel hybrid": (HYBRID, range(14), 3),
    "pinned to efficiency cores": (HYBRID, range(6, 14), 8),
    "pinned to some of each": (HYBRID, range(2, 10), 2),
    "big.LITTLE": (sysfs(range(8), [414] * 4 + [1024] * 4), range(8), 4),
    "one prime core": (sysfs(range(8), [280] * 3 + [620] * 4 + [1024]), range(8), 5),
    "two prime cores": (sysfs(range(8), [765] * 6 + [1024] * 2), range(8), 8),
    "ryzen": (sysfs(["0,4", "1,5", "2,6", "3,7"] * 2, [1024, 1024, 960, 880] * 2), range(8), 4),
    "a virtual machine with one core of many threads": (sysfs(["0-7"] * 8), range(8), 8),
    "no sysfs": ({}, range(6), 6),
    "one cpu": (sysfs([0], [1024]), [0], 1),
}


@pytest.mark.parametrize(("files", "allowed", "count"), LINUX.values(), ids=LINUX)
def test_performance_cores_on_linux(tmp_path, files, allowed, count):
    write(tmp_path, files)
    assert team.on_linux(tmp_path, frozenset(allowed)) == count


@pytest.mark.parametrize(
    ("levels", "physical", "count"),
    [
        ({"Performance": 4, "Efficiency": 6}, 10, 4),
        ({"Super": 6, "Performance": 12}, 18, 18),
        ({"Standard": 3}, 3, 3),
        ({}, 6, 6),
        ({}, 0, None),
    ],
)
def test_performance_cores_on_macos(levels, physical, count):
    values = {"hw.physicalcpu": struct.pack("<i", physical)}
    for level, (name, own) in enumerate(levels.items()):
        values["hw.nperflevels"] = struct.pack("<i", level + 1)
        values[f"hw.perflevel{level}.name"] = name.encode() + b"\0"
        values[f"hw.perflevel{level}.physicalcpu"] = struct.pack("<i", own)
    assert team.on_macos(lambda name: values.get(name, b"")) == count


def windows_cores(*described):
    """Each core is an efficiency class, a mask of its CPUs and a group."""
    return b"".join(
        struct.pack("<IIBB20xHQH6x", 0, 48, mask.bit_count() > 1, kind, 1, mask, group)
        for kind, mask, group in described
    )


WINDOWS_HYBRID = windows_cores((1, 3, 0), (1, 12, 0), *[(0, 1 << n, 0) for n in range(4, 8)])
WINDOWS = {
    "smt": (windows_cores((0, 3, 0), (0, 12, 0), (0, 48, 0)), range(6), 3),
    "hybrid": (WINDOWS_HYBRID, range(8), 2),
    "pinned to efficiency cores": (WINDOWS_HYBRID, [4, 5, 6], 3),
    "two groups": (windows_cores((0, 3, 0), (0, 3, 1), (0, 12, 1)), [0, 1], 3),
    "no answer": (b"", range(4), None),
}


@pytest.mark.parametrize(("records", "affinity", "count"), WINDOWS.values(), ids=WINDOWS)
def test_performance_cores_on_windows(records, affinity, count):
    assert team.on_windows(records, affinity) == count


def test_this_system_tells_its_performance_cores():
    assert 1 <= team.performance_cores() <= os.cpu_count()


V2 = "30 25 0:26 / {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
40 36 0:36 {root} {{0}}/memory rw - cgroup cgroup rw,memory
41 36 0:37 {root} {{0}}/cpu rw - cgroup cgroup rw,cpu,cpuacct
42 36 0:38 {root} {{0}}/cpuset rw - cgroup cgroup rw,cpuset"""
UNLIMITED_IN_V1 = 9223372036854771712
CGROUPS = {
    "a v2 container": ("0::/", V2, {"v2/memory.max": 10**8, "v2/cpu.max": "150000 100000"}, 2),
    "a v2 step below its job": (
        "0::/slurm/job_7/step_0",
        V2,
        {
            "v2/slurm/job_7/step_0/memory.max": "max",
            "v2/slurm/job_7/step_0/cpu.max": "max 100000",
            "v2/slurm/job_7/memory.max": 10**8,
            "v2/slurm/job_7/cpu.max": "300000 100000",
            "v2/slurm/memory.max": 2 * 10**8,
            "v2/slurm/job_8/memory.max": 1000,
        },
        3,
    ),
    "v1 beside an empty v2": (
        "5:cpuset:/other\n4:memory:/slurm/job_7\n2:cpu,cpuacct:/own\n0::/",
        V1.format(root="/") + "\n" + V2.format("{0}"),
        {
            "memory/slurm/job_7/memory.limit_in_bytes": 10**8,
            "memory/memory.limit_in_bytes": UNLIMITED_IN_V1,
            "cpu/own/cpu.cfs_quota_us": 50000,
            "cpu/own/cpu.cfs_period_us": 100000,
        },
        1,
    ),
    "a v1 container": (
        "4:memory:/docker/f00d\n2:cpu,cpuacct:/docker/f00d",
        V1.format(root="/docker/f00d"),
        {
            "memory/memory.limit_in_bytes": 10**8,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
        },
        None,
    ),
}


@pytest.fixture
def process(tmp_path, monkeypatch):
    """A folder stands in for /proc/self."""
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    for name in ("_folders", "most_cpus"):
        monkeypatch.setattr(cgroups, name, getattr(cgroups, name).__wrapped__)
    return tmp_path


@pytest.mark.parametrize(("groups", "mounts", "files", "cpus"), CGROUPS.values(), ids=CGROUPS)
def test_limits_of_cgroups(process, groups, mounts, files, cpus):
    write(process, {"cgroup": groups, "mountinfo": mounts.format(process), **files})
    assert (memory.total_bytes(), cgroups.most_cpus()) == (10**8, cpus)


def test_without_cgroups_the_whole_machine_counts(process):
    assert (memory.total_bytes(), cgroups.most_cpus()) == (psutil.virtual_memory().total, None)
