"""Planning where a network's tensors lie in one buffer, so that later ones reuse earlier places."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from brisknet.model import graph as g
from brisknet.model.graph import Node


class Plan(NamedTuple):
    """Where each tensor starts, and the size of the whole, in units of four bytes."""

    starts: dict[str, int]
    size: int


def planned(groups: Sequence[Sequence[Node]], sizes: Mapping[str, int]) -> Plan:
    """Place the tensors that have `sizes` in bytes, and the views of those, which have none.

    A group's nodes are all needed while any runs. A formula overwrites an input that nothing reads
    later. Then the largest goes first, each at the lowest place that is free for its whole life.
    """
    owners: dict[str, str] = {}
    lives: dict[str, range] = {}
    ends = _ends(groups, sizes)
    for time, group in enumerate(groups):
        for node in group:
            read = [owners[name] for name in node.inputs if name in owners]
            if node.name not in sizes:
                if read and is_view(node, sizes):
                    owners[node.name] = read[0]
                continue
            spent = (
                it for it in read if lives[it].stop == time + 1 and sizes[it] == sizes[node.name]
            )
            may_overwrite = len(group) == 1 and isinstance(node.primitive, g.Map)
            owner = owners[node.name] = next(spent, node.name) if may_overwrite else node.name
            lives[owner] = range(
                lives[owner].start if owner in lives else time, ends[node.name] + 1
            )
    places = _placed({name: -(-sizes[name] // 4) for name in lives}, lives)
    starts = {name: places[owner].start for name, owner in owners.items()}
    return Plan(starts, max((each.stop for each in places.values()), default=0))


def is_view(node: Node, stored: Collection[str]) -> bool:
    return isinstance(node.primitive, g.Reshape) and node.name not in stored


def _ends(groups: Sequence[Sequence[Node]], stored: Collection[str]) -> dict[str, int]:
    """Give the last group that reads each tensor, or a view of it. The result outlives them all."""
    ends: dict[str, int] = {}
    for time, group in reversed(list(enumerate(groups))):
        for node in group:
            end = ends.setdefault(node.name, time if len(group) > 1 else len(groups))
            for name in node.inputs:
                ends[name] = max(ends.get(name, 0), end if is_view(node, stored) else time)
    return ends


def _placed(sizes: Mapping[str, int], lives: Mapping[str, range]) -> dict[str, range]:
    places: dict[str, range] = {}
    for name in sorted(sizes, key=lambda each: -sizes[each]):
        own, start = lives[name], 0
        rivals = (it for it in places if lives[it].start < own.stop and own.start < lives[it].stop)
        for taken in sorted((places[each] for each in rivals), key=lambda each: each.start):
            if start + sizes[name] > taken.start:
                start = max(start, taken.stop)
        places[name] = range(start, start + sizes[name])
    return places
