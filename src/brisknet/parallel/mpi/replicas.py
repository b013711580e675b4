"""Every rank has the network and its own rows, and their gradients are added up."""

from collections.abc import Callable, Container
from dataclasses import replace

from brisknet.backends.base import DataArrays
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features
from brisknet.model.batches import Batches
from brisknet.model.step import Collective, Gradient, Step, Update, gradient_of
from brisknet.parallel.mpi.rewriting import Rewriting


class Replicas(Rewriting):
    """Batches are those of a single process. A rank takes whichever of their rows are its own."""

    def own_rows(self, features: Features) -> range:
        return self._world.own(len(features))

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        batches = self._own_part(batches, arrays)
        if (outputs := arrays.get(OUTPUTS)) is None:
            return super().run(step, arrays, batches)
        own = outputs[batches.is_own]
        tally = super().run(step, {**arrays, OUTPUTS: own}, batches)
        outputs.fill(0)
        outputs[batches.is_own] = own
        self._world.add_up(outputs)
        return tally

    def prepared(self, step: Step, arrays: DataArrays, batches: Batches) -> Callable[[], float]:
        return super().prepared(step, arrays, self._own_part(batches, arrays))

    def _own_part(self, batches: Batches, arrays: DataArrays) -> Batches:
        if batches.owned is not None:
            return batches
        return replace(batches, owned=self.own_rows(arrays[FEATURES]))

    def _rewritten(self, step: Step) -> Step:
        return self._summing_gradients(step, but=())

    def _summing_gradients(self, step: Step, but: Container[str]) -> Step:
        world, learning = self._world, (Gradient, Update)
        names = [each.parameter for each in step.operations if isinstance(each, learning)]
        gradients = tuple(gradient_of(name) for name in dict.fromkeys(names) if name not in but)
        operations = [each for each in step.operations if not isinstance(each, Update)]
        operations += [Collective(gradients, world.add_up, "last")] if gradients else []
        updates = [
            each if each.parameter in but else replace(each, tally_factor=1 / world.size)
            for each in step.operations
            if isinstance(each, Update)
        ]
        return replace(step, operations=(*operations, *updates), pooling=world.add_up)
