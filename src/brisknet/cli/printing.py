"""Printing results on standard output, and letting one of MPI's ranks speak for all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from brisknet.api.reports import MISTAKES, Result, UnfinishedError
from brisknet.terminal import printable

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World


def show(result: Result, as_json: bool) -> None:
    for line in [json.dumps(result.report)] if as_json else map(printable, result.lines):
        print(line)


@contextmanager
def showing_the_unfinished(as_json: bool) -> Iterator[None]:
    """Print what there is of a result, if its work fails or is interrupted."""
    try:
        yield
    except UnfinishedError as error:
        show(error.result, as_json)
        raise error.__cause__ or error from None


@contextmanager
def first_rank_speaks(plan: str | None, cluster: str | None) -> Iterator["World | None"]:
    """Silence the other ranks, even about a mistake that all of them have found."""
    from brisknet.parallel.fitting import mpi_context

    world = None
    try:
        with mpi_context(plan, cluster) as world:
            if not (world and world.rank):
                yield world
                return
            with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
                yield world
    except MISTAKES:
        if world and world.rank:
            raise typer.Exit(2) from None
        raise
