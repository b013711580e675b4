"""The members that a fit has trained, as their held-out rows judge them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.training.tabular.objective import Objective
from brisknet.training.tabular.recipe import MemberRecipe
from brisknet.training.tabular.runs import MemberTask, TrainedMember, fold_number

_DOUBT = 2.0
"""A style that is so many standard errors behind the leader has 0.6 of its weight."""
_HOPELESS = 3.0
"""One that is so many behind is dropped."""
_MOST_ROWS = 3000
"""Standard errors are as of so many at most. More would part styles that are best averaged."""


class Weighted(NamedTuple):
    """A member, and its share of the model."""

    member: TrainedMember
    share: float


class Pool:
    """Holds members by style and fold, and compares styles on the folds that they share.

    Comparing row by row cancels the luck of which rows were held out. Unless the pool `compares`,
    all styles count alike.
    """

    def __init__(self, objective: Objective, compares: bool) -> None:
        self._objective, self.compares = objective, compares
        self._members: dict[MemberRecipe, dict[int, TrainedMember]] = {}
        self._losses: dict[tuple[MemberRecipe, int], NDArray[np.float64]] = {}
        self.leaders: list[MemberRecipe] = []
        """The styles that are still in the race."""

    def add(self, members: Iterable[TrainedMember]) -> None:
        for each in members:
            recipe, fold = each.task.recipe, each.task.fold
            self._members.setdefault(recipe, {})[fold] = each
            self.leaders += [recipe] * (recipe not in self.leaders)
            if self.compares and (held := each.held):
                losses = self._objective.row_losses(each.outputs, held)
                weights = held.chosen_weights()
                self._losses[recipe, fold] = losses * (1 if weights is None else weights)

    def narrow(self, most: int) -> None:
        """Keep so many styles in the race at most, and forget the members of hopeless ones."""
        behind = self._behind()
        self.leaders = [each for each in behind if each in self.leaders][:most]
        self._members = {each: self._members[each] for each in behind}
        self._losses = {key: each for key, each in self._losses.items() if key[0] in behind}

    def next_tasks(self, fraction: float) -> Iterator[MemberTask]:
        """Yield the members that the leaders lack, fold after fold and without end."""
        for fold in (fold_number(each, fraction) for each in count()):
            lacking = (each for each in self.leaders if fold not in self._members[each])
            yield from (MemberTask(each, fold) for each in lacking)

    def chosen(self, most: int) -> list[Weighted]:
        """Give so many members at most, with their shares: the leaders' first, fold after fold."""
        behind = self._behind()
        ranked = [each for style in behind for each in enumerate(self._members[style].values())]
        ranked.sort(key=lambda each: (each[1].task.recipe not in self.leaders, each[0]))
        members = [member for _, member in ranked[:most]]
        distances = [behind[each.task.recipe] for each in members]
        weights = np.exp(-np.square(np.divide(distances, _DOUBT)) / 2)
        return list(map(Weighted, members, (weights / weights.sum()).tolist()))

    def _behind(self) -> dict[MemberRecipe, float]:
        """Give the styles that are not hopeless, each with its standard errors behind the first."""
        if not self.compares:
            return dict.fromkeys(self._members, 0.0)
        first = self.leaders[0]
        for each in self.leaders[1:]:
            first = each if self._excess(each, first).sum() < 0 else first
        excesses = {each: self._excess(each, first) for each in self._members}
        errors = {each: _standard_errors(own) for each, own in excesses.items()}
        order = sorted(errors, key=lambda each: (each is not first, errors[each]))
        return {each: max(0.0, errors[each]) for each in order if errors[each] <= _HOPELESS}

    def _excess(self, style: MemberRecipe, other: MemberRecipe) -> NDArray[np.float64]:
        """Give by how much one style's loss is above another's, on each row that both held out."""
        folds = [
            it for it in self._members[style] if {(style, it), (other, it)} <= self._losses.keys()
        ]
        return np.concatenate(
            [[], *(self._losses[style, it] - self._losses[other, it] for it in folds)]
        )


def _standard_errors(excess: NDArray[np.float64]) -> float:
    if not excess.any():
        return 0.0
    return float(excess.mean() / max(excess.std(), 1e-300) * np.sqrt(min(len(excess), _MOST_ROWS)))


def out_of_fold(
    members: Sequence[Weighted], objective: Objective
) -> tuple[Dataset, NDArray[np.float32]] | None:
    """Give the rows that some members held out, each with the mean outputs of just those."""
    judged = [(member.held, member.outputs, share) for member, share in members if member.held]
    if not judged:
        return None
    rows = np.unique(np.concatenate([held.samples for held, _, _ in judged]))
    sums, totals = np.zeros((len(rows), judged[0][1].shape[1]), np.float32), np.zeros(len(rows))
    for held, outputs, share in judged:
        places = rows.searchsorted(held.samples)
        sums[places] += share * objective.terms(outputs)
        totals[places] += share
    return judged[0][0].select(rows), objective.outputs((sums / totals[:, None]).astype(np.float32))
