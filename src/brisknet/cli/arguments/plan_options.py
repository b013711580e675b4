"""The options of `plan`: those of `train`, and what stands in for data or a cluster."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from brisknet.cli.arguments.options import option
from brisknet.cli.arguments.training_options import TrainingOptions

_MaybeData = Annotated[
    Path | None, typer.Argument(metavar="[DATA]", help="The data to plan for, as for train.")
]


@dataclass(frozen=True, kw_only=True)
class PlanOptions(TrainingOptions):
    data: _MaybeData = None  # type: ignore[assignment]
    net: Annotated[
        str | None, option("In place of DATA, a perceptron such as 784,256,10.", metavar="SIZES")
    ] = None
    rows: Annotated[int | None, option("The cases that --net learns from.", min=1)] = None
    workers: Annotated[
        int | None,
        option(
            "How many to plan for.  [default: the job's, the cluster's, or 2]", min=2, max=1 << 20
        ),
    ] = None
    mcups: Annotated[
        float | None,
        option("A worker's millions of connection updates a second.  [default: measured]"),
    ] = None
    latency: Annotated[
        float | None, option("Between workers, in microseconds.  [default: measured]")
    ] = None
    bandwidth: Annotated[
        float | None, option("Between workers, in Gbit/s.  [default: measured]")
    ] = None
    memory: Annotated[
        float | None, option("A worker's memory.  [default: this machine's]", metavar="MB")
    ] = None

    @property
    def _suits_mlp(self) -> bool:
        return True

    @property
    def _counts_members(self) -> bool:
        return True
