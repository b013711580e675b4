"""Which trials a sweep's options ask for, and the checks that come before any is trained."""

import math
import shlex
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from brisknet.api.problems.reading import ProblemReader, RequestInputs
from brisknet.api.sweeps.space import DEFAULT, Axis, Point, Space, axes_in, value_text
from brisknet.config import models
from brisknet.config.choices import SPREADING
from brisknet.config.declaring import dashed
from brisknet.config.requests import HOLD_OUT, Metric, SweepRequest, TrainRequest
from brisknet.config.settings import check
from brisknet.errors import BrisknetError
from brisknet.events import remark

MOST_TRIALS = 1000


class Planned(NamedTuple):
    """One trial that is to run."""

    point: Point
    """What is varied, if its model has that option."""
    options: dict[str, Any]
    """All its model options."""
    reader: ProblemReader | str
    """Or why its values do not go together."""

    @property
    def label(self) -> str:
        return " ".join(f"{dashed(name)}={value_text(each)}" for name, each in self.point.items())


@dataclass(frozen=True)
class SweepPlanner:
    """The options that a sweep holds fixed, and those that it varies."""

    inputs: RequestInputs
    fixed: dict[str, Any]
    axes: dict[str, Axis]
    draws: int | None
    hold_out: float | None
    """None if there is a test file."""
    metric: Metric | None

    @classmethod
    def of(cls, request: SweepRequest) -> "SweepPlanner":
        if request.parallel not in (None, "trials") or request.trials:
            raise BrisknetError(
                "a sweep spreads its own trials over --cluster, and takes no other plan"
            )
        inputs, axes = (
            RequestInputs(replace(request, parallel=None, cluster=None)),
            axes_in(request.vary),
        )
        fixed = inputs.model_options(varied=axes)
        if both := next((dashed(name) for name in axes if name in fixed), None):
            raise BrisknetError(f"{both} is both varied and fixed: leave out --{both}")
        share = _share(inputs, request.hold_out)
        search = cls(inputs, fixed, axes, request.random, share, request.metric)
        search._check_models()
        search._check_size()
        search._check_values()
        return search

    def plan(self, seed: int) -> list[Planned]:
        """List the trials. Unless it is varied, every trial has this seed."""
        points = self._space.sample(self.draws, seed) if self.draws else self._space.grid()
        seeded = replace(self, fixed=self.fixed | {"seed": seed})
        plan = [seeded._planned(each) for each in points]
        if self.draws and len(plan) < self.draws:
            remark(f"There are only {len(plan)} different combinations, so each is tried once.")
        clashes = [each for each in plan if isinstance(each.reader, str)]
        if len(clashes) == len(plan):
            raise BrisknetError(f"no trial can run. {clashes[0].label}: {clashes[0].reader}")
        if clashes:
            remark(f"{len(clashes)} of {len(plan)} trials cannot run, such as {clashes[0].label}.")
        return plan

    def train_command(self, planned: Planned) -> str:
        """Write the command that trains one trial's model."""
        request, known = self.inputs.request, TrainRequest.options()
        shared = {
            name: each
            for name, each in request.given().items()
            if name in known and name not in (*SPREADING, "force", "hold_out", "output", "resume")
        }
        if self.inputs.test:
            shared["test"] = self.inputs.test.path
        words = ["brisknet", "train", str(self.inputs.data.path)]
        for name, value in (shared | planned.options).items():
            if isinstance(value, bool):
                words += [known[name].flag] * value
                continue
            for each in value if isinstance(value, list) else [value]:
                words += [known[name].flag, str(each)]
        return shlex.join(words)

    @property
    def _space(self) -> Space:
        return Space(self.axes, self._applicable)

    def _applicable(self, options: Point) -> Point:
        model = (self.fixed | options)["model"]
        return {name: each for name, each in options.items() if models.has_option(model, name)}

    def _planned(self, point: Point) -> Planned:
        chosen = {name: each for name, each in point.items() if each is not None}
        options = self._applicable(self.fixed | chosen)
        try:
            reader = self.inputs.reader(options)
            check(reader.settings)
        except BrisknetError as error:
            return Planned(point, options, str(error))
        return Planned(point, options, reader)

    def _check_models(self) -> None:
        names = self.axes["model"].values if "model" in self.axes else [self.fixed["model"]]
        if None in names:
            raise BrisknetError(f"--vary model takes the models' names, not {DEFAULT!r}")
        models.require_owner(self.fixed | self.axes, names)

    def _check_size(self) -> None:
        if self.draws:
            if self.draws > MOST_TRIALS:
                raise BrisknetError(f"--random takes up to {MOST_TRIALS:,} trials")
            return
        for name, axis in self.axes.items():
            if axis.size == math.inf:
                raise BrisknetError(
                    f"a grid cannot hold every value in the range of {dashed(name)}. "
                    "Add --random 20 to draw from it, or list values, as in a/b/c."
                )
        if self._space.size > MOST_TRIALS:
            raise BrisknetError(
                f"the grid has {self._space.size:,} combinations, and the limit is "
                f"{MOST_TRIALS:,}. Vary less, or add --random 50 to draw from it."
            )

    def _check_values(self) -> None:
        """Refuse a value that suits no trial. One that suits some only rules out the rest."""
        if reason := self._objection(self._space):
            raise BrisknetError(reason)
        for name, axis in self.axes.items():
            for value in axis.landmarks:
                if reason := self._objection(self._space.holding(name, value), name):
                    raise BrisknetError(
                        f"no trial can run with {dashed(name)}={value_text(value)}: {reason}"
                    )

    def _objection(self, space: Space, name: str | None = None) -> str | None:
        """Say why no trial that has the named option can run, or give None if one can."""
        reason = None
        for point in space.sample(MOST_TRIALS, 0):
            if name is None or name in point:
                if not isinstance(reader := self._planned(point).reader, str):
                    return None
                reason = reason or reader
        return reason


def _share(inputs: RequestInputs, chosen: float | None) -> float | None:
    if inputs.test:
        if chosen is not None:
            raise BrisknetError("trials are scored on --test, so leave out --hold-out")
        return None
    if chosen is not None and not 0 < chosen < 1:
        raise BrisknetError("--hold-out takes a share above 0 and below 1, such as 0.2")
    return chosen or HOLD_OUT
