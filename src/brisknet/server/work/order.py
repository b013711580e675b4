"""What a job's process is told, and what it tells."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

MODEL, REVIEW, TABLE, PLOT = "trained.model", "review.json", "sweep.csv", "sweep.png"
CHECKPOINTS = {"train": f"{MODEL}.checkpoint", "sweep": f"{TABLE}.checkpoint"}
RESULTS = {"train": (MODEL, REVIEW), "sweep": (MODEL, TABLE, PLOT)}
INPUTS = "inputs"
"""The folder in which the process runs, so that messages name a file as its user does."""


@dataclass(frozen=True)
class Order:
    command: str
    paths: dict[str, str]
    """The file for each argument or option that takes one."""
    options: dict[str, Any] = field(default_factory=dict)
    threads: int = 1
    most_weights: int = 0
    most_bytes: int | None = None
    dask_config: dict[str, Any] = field(default_factory=dict)


class Verdict(NamedTuple):
    report: Any = None
    output: str = ""
    error: str | None = None
    was_killed: bool = False
    """From outside, so that it may do better another time."""


def beside_inputs(name: str) -> str:
    return f"../{name}"


def is_archive(name: str) -> bool:
    """It stands for a folder."""
    return name.lower().endswith(".zip")


def for_users(text: str) -> str:
    """Replace the path of a job's checkpoint, which means nothing outside its folder."""
    for name in CHECKPOINTS.values():
        text = text.replace(beside_inputs(name), "checkpoint on the server")
    return text
