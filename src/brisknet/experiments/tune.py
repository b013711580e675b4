"""Sharing a budget of time among searches."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial

from brisknet.experiments.network_problems import AnyNetwork
from brisknet.experiments.operation_problems import MATMUL_SHAPES, Convolutions, Products
from brisknet.kernels.cpus import Cpu
from brisknet.tuning.problem import Problem
from brisknet.tuning.search import Search
from brisknet.tuning.track import Track

_CLIMBING_SHARE = 0.85  # of a search's time; its final race takes the rest


def general_problems(cpu: Cpu, threads: int) -> dict[Problem, float]:
    """Each with its claim on the budget. Only large products are ever shared among threads."""
    claims: dict[Problem, float] = {AnyNetwork(cpu, threads): 12}
    for kind in MATMUL_SHAPES:
        claims[Products(cpu, 1, kind)] = 2 if kind.startswith("matmul") else 0.3
    claims[Products(cpu, threads, "matmul-large")] = 2
    return claims | {Convolutions(cpu, 1): 1}


def tune(
    claims: Mapping[Problem, float], budget: float, report: Callable[[Search], None]
) -> list[Search]:
    """Time that one search leaves over goes to the later ones. Each stores its own winner."""
    end, unspent, searches = time.monotonic() + budget, sum(claims.values()), []
    with closing(Track()) as track:
        for problem, claim in claims.items():
            now, search = time.monotonic(), Search(problem, track)
            if now >= end:
                break
            report(search)
            deadline = now + _CLIMBING_SHARE * (end - now) * claim / unspent
            search.run(deadline, partial(report, search))
            searches.append(search)
            unspent -= claim
    return searches
