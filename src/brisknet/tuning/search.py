"""PHiPAC's search: climb from the default, one move at a time, believing only repeated wins."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.tuning import store
from brisknet.tuning.problem import Problem, RejectedError
from brisknet.tuning.tactics import Strategy
from brisknet.tuning.track import Track

_HEATS = (3, 6, 12)
"""Pairs of timings. Most candidates are dropped after the first few."""
_FINAL = 30
_LEAST_STEP, _LEAST_GAIN = 1.015, 1.03
_SHARE_OF_WINS = 0.75  # chance alone gives that in under 1 final in 100


@dataclass
class Search:
    problem: Problem
    track: Track
    tried: int = 0
    rejections: list[str] = field(default_factory=list)
    speedup: float | None = None
    """Of the stored winner over the default; None if the default stays."""

    def run(self, deadline: float, after_each: Callable[[], None]) -> None:
        """Go on from the stored winner, if there is one, and leave the store up to date."""
        problem, default = self.problem, self.problem.default()
        key = (problem.cpu, problem.shape_class, problem.threads)
        stored = store.read(*key) or default
        self._require_running(default)
        champion = self._climb(stored, deadline, after_each)
        finals = {each: self._final(each, default) for each in {champion, stored} - {default}}
        winners = {each: speedup for each, speedup in finals.items() if speedup}
        if winners:
            winner = max(winners, key=winners.__getitem__)
            store.write(*key, winner)
            self.speedup = winners[winner]
        else:
            store.forget(*key)

    def _require_running(self, default: Strategy) -> None:
        """If even the default fails, the fault is not the candidates', and proves nothing."""
        try:
            self.track.speedups(self.problem, default, default, 1)
        except RejectedError as reason:
            raise BrisknetError(
                f"tuning stopped at {self.problem.shape_class}: the default kernels could not be "
                f"timed, because {reason}. Is memory short?"
            ) from None

    def _climb(
        self, champion: Strategy, deadline: float, after_each: Callable[[], None]
    ) -> Strategy:
        seen = {champion}
        while not self.tried or time.monotonic() < deadline:
            fresh = (each for each in self.problem.neighbours(champion) if each not in seen)
            if (challenger := next(fresh, None)) is None:
                break
            seen.add(challenger)
            if self._beats(challenger, champion):
                champion = challenger
            self.tried += 1
            after_each()
        return champion

    def _beats(self, challenger: Strategy, champion: Strategy) -> bool:
        heats = []
        for pairs in _HEATS:
            heats.append(self._speedups(challenger, champion, pairs))
            if _typical(np.vstack(heats)) < _LEAST_STEP:
                return False
        return _is_clear_win(np.vstack(heats))

    def _final(self, champion: Strategy, default: Strategy) -> float | None:
        """On fresh timings, since the best of many noisy ones flatters the candidate."""
        speedups = self._speedups(champion, default, _FINAL)
        stands = _typical(speedups) >= _LEAST_GAIN and _is_clear_win(speedups)
        return _typical(speedups) if stands else None

    def _speedups(self, new: Strategy, old: Strategy, pairs: int) -> NDArray[np.float64]:
        try:
            return self.track.speedups(self.problem, new, old, pairs)
        except RejectedError as reason:
            self.rejections.append(str(reason))
            return np.full((1, 1), 0.5)  # a plain loss


def _typical(speedups: NDArray[np.float64]) -> float:
    """The geometric mean over the probes of the median over the pairs."""
    return float(np.exp(np.log(np.median(speedups, axis=0)).mean()))


def _is_clear_win(speedups: NDArray[np.float64]) -> bool:
    """Most pairs agree, and no probe pays for the others' gain."""
    wins = np.log(speedups).mean(axis=1) > 0
    return bool(wins.mean() >= _SHARE_OF_WINS and np.median(speedups, axis=0).min() >= 1)
