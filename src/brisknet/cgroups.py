"""The limits that Linux's control groups put on this process, as containers and Slurm do."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def most_bytes() -> int | None:
    """The memory limit is the lowest of the process's own group and those above it."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = [each for folder in _folders("memory") for each in _numbers(folder, *names)]
    return min(limits, default=None)


@cache
def most_cpus() -> int | None:
    """The quota of processor time is rounded up to whole CPUs."""
    quotas = []
    for folder in _folders("cpu"):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0 and period > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _numbers(folder: Path, *names: str) -> list[int]:
    """A file gives nothing if it says "max", or is absent, as the other version's files are."""
    numbers = []
    for name in names:
        with suppress(OSError, ValueError):
            numbers += [int(each) for each in (folder / name).read_text().split()]
    return numbers


@cache
def _folders(controller: str) -> list[Path]:
    """The folders are those of the process's group and its visible ancestors, in v1 and v2."""
    try:
        memberships, mounts = _lines("cgroup"), _lines("mountinfo")
    except OSError:
        return []
    groups = {}
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(group)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(group)
    folders = []
    for mount in mounts:
        fields = mount.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if kind in groups and (kind == "cgroup2" or controller in options):
            # A container may be shown only the part of the tree from `root` down.
            visible = groups[kind].is_relative_to(root)
            own = groups[kind].relative_to(root) if visible else PurePosixPath()
            folders += [Path(mount_point, each) for each in (own, *own.parents)]
    return folders


def _lines(name: str) -> list[str]:
    return (_PROCESS / name).read_text(errors="surrogateescape").splitlines()
