"""The arguments and options that several commands share."""

import inspect
import re
from collections.abc import Callable, Container
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import typer

from brisknet.errors import BrisknetError
from brisknet.settings import Device, HiddenActivation, LossName, Settings, Solver, hidden_sizes

Command: TypeAlias = Callable[..., None]


def option(text: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=text, **details)


def spread(command: Command, name: str, gather: Callable[..., Any]) -> Command:
    """The command takes the parameters of `gather` as options, and gets its result as `name`."""
    own, added = inspect.signature(command).parameters, inspect.signature(gather).parameters

    @wraps(command)
    def gathering(**given: Any) -> None:
        gathered = gather(**{each: given.pop(each) for each in added})
        command(**given, **{name: gathered})

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY) for each in (own | added).values() if each.name != name
    ]
    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def dashed(name: str) -> str:
    """An option's name as it is typed, less the two dashes before it."""
    return name.replace("_", "-")


def whole_numbers(text: str, name: str) -> tuple[int, ...]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        example = {"--filters": "6,16", "--filter-sizes": "5 or 5,3"}.get(name, "256,256")
        raise BrisknetError(f"{name} takes whole numbers above 0, such as {example}, not {text!r}")
    return tuple(map(int, words))


def image_size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"\s*([1-9]\d{0,4})(?:\s*[xX,]\s*([1-9]\d{0,4}))?\s*", text)):
        raise BrisknetError(
            f"--image-size takes a side such as 32, or height x width such as 48x64, not {text!r}"
        )
    return int(sides[1]), int(sides[2] or sides[1])


def typed(context: typer.Context) -> dict[str, str]:
    """The options that the user gave, as opposed to left alone: each one's flag, by its name."""
    sources = {
        each: context.get_parameter_source(str(each.name)) for each in context.command.params
    }
    return {
        str(each.name): each.opts[0]
        for each, source in sources.items()
        if source and source.name == "COMMANDLINE"
    }


def allow_only(context: typer.Context, names: Container[str], remedy: str) -> None:
    for name, flag in typed(context).items():
        if name not in names:
            raise BrisknetError(f"to use {flag}, {remedy}")


DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, Parquet, xlsx, ARFF, LIBSVM, NumPy, FANN), images (IDX, CIFAR, "
        "NumPy, a folder of pictures), or sequences (pfile, HTK, WAV, or a folder or pattern).",
    ),
]
ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file that train wrote, or FANN's .net.")
]
AsJson = Annotated[bool, option("Print the result as one JSON object.", "--json")]
Resume = Annotated[bool, option("Go on from an unfinished run.", "--resume")]
Force = Annotated[bool, option("Replace a file even if it is no earlier result.", "--force")]
Server = Annotated[
    str | None, option("Run it on a server: the link that brisknet serve prints.", metavar="URL")
]
Workers = Annotated[
    int | None,
    option("How many of the server's workers to use.  [default: 1; all for a plan]", min=1),
]
Threads = Annotated[
    int | None, option("The most threads to use.  [default: one a performance core]", min=1)
]
DeviceName = Annotated[Device, option("Where to compute: cuda is an NVIDIA GPU.")]

Target = Annotated[
    list[str] | None, option("The column to predict; may be repeated.", metavar="COLUMN")
]
Answers = Annotated[
    list[str] | None, option("The column of answers.  [default: as in training]", metavar="COLUMN")
]
Labels = Annotated[Path | None, option("A file of the answers, if DATA lacks them.")]
Task = Annotated[Literal["auto", "classification", "regression"], option("What the target holds.")]
Drop = Annotated[list[str] | None, option("Columns to leave out.", metavar="COLUMNS")]
Hidden = Annotated[str, option("Units in each hidden layer, such as 256,256.", metavar="SIZES")]
Activation = Annotated[HiddenActivation, option("The activation of hidden units.")]
Loss = Annotated[LossName | None, option("What training lowers.  [default: follows the task]")]
SolverName = Annotated[Solver, option("The update rule.")]
Epochs = Annotated[int, option("The most passes over the data.", min=1)]
BatchSize = Annotated[int | None, option("Rows or images per update.", min=1)]
LearningRate = Annotated[float, option("The learning rate at the start.")]
Seed = Annotated[int | None, option("Makes the run repeatable.", min=0, max=2**32 - 1)]

Window = Annotated[
    int | None, option("Frames that the network sees at once.  [sequences: 9]", min=1, metavar="N")
]
Bands = Annotated[
    int | None, option("Log-mel bands in a frame of sound.  [default: 17]", min=1, metavar="N")
]
Pad = Annotated[bool, option("Repeat edge frames, so that every frame has a window.", "--pad")]

HOLD_OUT = 0.2
HIDDEN = ",".join(map(str, hidden_sizes(Settings())))
