"""The plan `ensemble` for a tabular model, which is one already: its members train on workers."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from brisknet.config.settings import TabularSettings
from brisknet.model.model import BagHistory, TrainingState
from brisknet.parallel.grid.errands import Errand, Errands
from brisknet.parallel.grid.workers import Delivery
from brisknet.training.checkpoint import Snapshot
from brisknet.training.driver import Observer, StopReason
from brisknet.training.tabular import bagging
from brisknet.training.tabular.recipe import Recipe, member_count
from brisknet.training.tabular.runs import Outcome, Runs
from brisknet.training.trained import Trained, TrainingJob, first_state, generator


def train(
    settings: TabularSettings, job: TrainingJob, errands: Errands
) -> tuple[Trained, StopReason]:
    state = first_state(generator(settings.random_state))
    with errands.cluster.holding((settings, job, state.seed)):
        return bagging.bag(
            _Elsewhere(settings, job, state, BagHistory(), Observer(), errands=errands)
        )


@dataclass
class _Elsewhere(Runs):
    errands: Errands = field(kw_only=True)

    def train_all(self, work: list[tuple[Recipe, int]]) -> Iterator[Outcome]:
        if self.ending.is_forced:
            return
        self.errands.observer.expects(max(member_count(self.settings), self.count + len(work)))
        jobs = {f"member{place}": (place, *each) for place, each in enumerate(work, self.count)}
        errands: dict[str, Errand] = {key: (_member, *each) for key, each in jobs.items()}
        for key, note in self.errands.run(errands).items():
            own = Snapshot(note.facts["history"], note.arrays)
            yield self.outcome(jobs[key][1], own, note.facts["cases"])
        self.ending = self.errands.ending or self.ending


def _member(
    delivery: Delivery[tuple[TabularSettings, TrainingJob, int]],
    place: int,
    recipe: Recipe,
    fold: int,
) -> Snapshot:
    """Its seed follows from its place, since nobody knows yet how long the others will run."""
    settings, job, seed = delivery.cargo
    runs = Runs(settings, job, TrainingState(seed, epochs=place), BagHistory(), delivery)
    note = runs.run(recipe, split := runs.split(fold))
    return Snapshot({"history": note.facts, "cases": len(split.training)}, note.arrays)
