"""Quickprop and Rprop, which take one step an epoch along the gradient of all the samples."""

import math
from collections.abc import Callable

import numpy as np

from brisknet.data.dataset import Dataset
from brisknet.formats.sealed import prefixed, under
from brisknet.model.batches import Batches
from brisknet.model.network import Arrays
from brisknet.training import perceptron
from brisknet.training.checkpoint import Snapshot
from brisknet.training.driver import Driver, StopReason
from brisknet.training.solver import RuleSolver

_SETBACK = 3.0
"""A loss this many times the attempt's lowest is past mending by further steps."""
_UNSETTLED = 1.1
_RATE_CUT, _MOST_RATE_CUTS = 4, 12


class FullBatch(RuleSolver):
    """Neither rule lowers the loss at every step, so the lowest point so far is remembered.

    An epoch's loss is that of the weights that it started from.
    """

    def train(self, data: Dataset, driver: Driver) -> None:
        self._data, self._take_step = data, self._prepared_step(data)
        if not self._state.latest_epochs:  # or else it has resumed
            self._lowest = self._attempt_lowest = math.inf, self.parameters()
            self._latest, self._fresh_steps = math.inf, 0
        while driver.goes_on(self._epoch()):
            pass
        stays = driver.ending is StopReason.SUCCEEDED or driver.stopping.is_stretch
        if self._state.latest_epochs > 1 and not stays:
            self._end_at_lowest()

    def recover_from_stall(self) -> bool:
        """A loss that jumps about has not converged: its steps are too long."""
        if self._settings.restart_after:
            return True
        unsettled = not self._latest <= _UNSETTLED * self._lowest[0]
        if unsettled := unsettled and self._state.rate_cuts < _MOST_RATE_CUTS:
            self._go_back(cut_rate=True)
        return unsettled

    def forget_data(self) -> None:
        vars(self).pop("_take_step", None)  # it holds the data, and `train` prepares another
        super().forget_data()

    def note(self) -> Snapshot:
        arrays = prefixed("now/", super().note().arrays) | prefixed("lowest/", self._lowest[1])
        facts = [self._lowest[0], self._attempt_lowest[0], self._fresh_steps]
        return Snapshot(facts, arrays | prefixed("attempt/", self._attempt_lowest[1]))

    def resume(self, note: Snapshot) -> None:
        lowest, attempt_lowest, self._fresh_steps = note.facts
        self._lowest = lowest, under("lowest/", note.arrays)
        self._attempt_lowest = attempt_lowest, under("attempt/", note.arrays)
        self.restore(under("now/", note.arrays))

    def _epoch(self) -> float:
        if self._state.latest_epochs and self._state.solver_steps == self._settings.restart_after:
            self._restart()
        before, loss = self.parameters(), self._take_step()
        self._state.steps += 1
        self._state.solver_steps += 1
        self._latest, self._fresh_steps = loss, self._fresh_steps + 1
        lowest, _ = self._attempt_lowest
        if loss < lowest:
            self._attempt_lowest = loss, before
            self._lowest = min(self._lowest, self._attempt_lowest, key=lambda each: each[0])
        elif not loss <= _SETBACK * lowest and math.isfinite(lowest):
            self._go_back(cut_rate=self._fresh_steps <= 2)  # a first step owes all to the rate
            return lowest
        return loss

    def _go_back(self, cut_rate: bool) -> None:
        self._start_from(self._attempt_lowest[1])
        if cut_rate and self._state.rate_cuts < _MOST_RATE_CUTS:
            self._state.rate_cuts += 1
            self._take_step = self._prepared_step(self._data)

    def _prepared_step(self, data: Dataset) -> Callable[[], float]:
        """Quickprop's epsilon is, as published, for the sum of the samples' slopes."""
        rate, mean = float(self._settings.learning_rate_init), 1 / data.total_weight()
        solver_rate = rate * (len(data) if self._rule_name == "quickprop" else 1)
        solver_rate /= _RATE_CUT**self._state.rate_cuts
        batch = Batches(data.samples, len(data), 0, mean, mean, rate, solver_rate)
        return self._backend.prepared(self._training_step(data), data.arrays(), batch)

    def _restart(self) -> None:
        random = np.random.RandomState([self._state.seed, self._state.steps])
        fresh = perceptron.first_weights(self._settings, self._backend.topology, random)
        fresh = {name: self.share_of(name, each) for name, each in fresh.items()}
        self._start_from(fresh)
        self._attempt_lowest, self._state.solver_steps = (math.inf, fresh), 0
        if self._state.rate_cuts:
            self._state.rate_cuts, self._take_step = 0, self._prepared_step(self._data)

    def _end_at_lowest(self) -> None:
        """One more step finds the loss of the last weights, and is then undone."""
        last = self.parameters() | self.moments()
        lowest, best = self._lowest
        if self._take_step() <= lowest:
            self.restore(last)
        else:
            self._start_from(best)

    def _start_from(self, parameters: Arrays) -> None:
        self.restore(
            parameters | {name: np.zeros_like(each) for name, each in self.moments().items()}
        )
        self._fresh_steps = 0
