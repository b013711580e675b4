"""What clients may ask for: the command line's own options, with uploads in place of paths."""

import inspect
from collections.abc import Callable, Container
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from brisknet.cli import app
from brisknet.cli.arguments.file_options import FILE_OPTIONS
from brisknet.cli.arguments.options import whole_numbers
from brisknet.errors import BrisknetError
from brisknet.server.limits import require_few_weights
from brisknet.settings import ON_DASK

FileId = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The id of an uploaded file.")]
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
_THE_SERVERS_OWN = {"context", "data", "output", "plot", "best", "as_json", "cluster"}
_THE_SERVERS_OWN |= {"force", "server", "workers"}
_OF_SWEEPS = ("vary", "random", "hold_out")
_FILES = ("labels", "test", "test_labels", "norms")
"""No other option that is a path can be given."""


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _field(name: str, annotation: Any) -> Any:
    kind, option = get_args(annotation)
    if name in _FILES:
        kind = FileId
    elif name == "parallel":
        kind = Literal[(*ON_DASK, "auto")]
    elif kind == list[str] | None:
        kind = Annotated[kind, BeforeValidator(_listed)]
    elif kind == str | None:
        kind = Annotated[kind, BeforeValidator(_joined)]
    return kind | None, Field(None, description=option.help, ge=option.min, le=option.max)


def _options_of(command: Callable[..., None], title: str, wanted: Container[str] | None) -> Any:
    fields = {
        name: _field(name, each.annotation)
        for name, each in inspect.signature(command).parameters.items()
        if name not in _THE_SERVERS_OWN and (wanted is None or name in wanted)
        if name in _FILES or not _is_path(get_args(each.annotation)[0])
    }
    return create_model(title, __config__=_STRICT, **fields)


def _is_path(kind: Any) -> bool:
    return Path in (kind, *get_args(kind))


if TYPE_CHECKING:
    JobOptions = BaseModel
    ColumnOptions = BaseModel
    PredictionOptions = BaseModel
else:
    JobOptions = _options_of(app.sweep, "JobOptions", None)
    ColumnOptions = _options_of(app.sweep, "ColumnOptions", FILE_OPTIONS)
    PredictionOptions = _options_of(app.predict, "PredictionOptions", None)


def given_in(options: BaseModel | None) -> dict[str, Any]:
    return options.model_dump(exclude_none=True) if options else {}


class JobRequest(BaseModel):
    model_config = _STRICT

    kind: Literal["train", "sweep"] = "train"
    data: FileId
    options: JobOptions | None = Field(
        None, description="As on the command line, with _ for - and without the leading dashes."
    )
    workers: int | None = Field(
        None, ge=1, le=4096, description="For a sweep or a plan. By default 1, but all for a plan."
    )

    def check(self, most_weights: int) -> None:
        """What can be told without reading the data."""
        options = given_in(self.options)
        if self.kind == "sweep" and not options.get("vary"):
            raise BrisknetError("a sweep needs the option vary, such as hidden=64/128")
        if self.kind == "train" and (stray := [each for each in _OF_SWEEPS if each in options]):
            raise BrisknetError(f"the option {stray[0]} is for a job of the kind sweep")
        if self.kind == "train" and (self.workers or 1) > 1 and "parallel" not in options:
            raise BrisknetError(f"several workers need a parallel plan: {', '.join(ON_DASK)}")
        sizes = (1, *whole_numbers(options.get("hidden", ""), "--hidden"), 1)
        weights = sum((inputs + 1) * units for inputs, units in pairwise(sizes))
        require_few_weights(weights * options.get("members", 1), most_weights)


class PredictionRequest(BaseModel):
    model_config = _STRICT

    data: FileId
    options: PredictionOptions | None = None


def files_in(data: str, options: dict[str, Any]) -> dict[str, str]:
    """The id for each argument that is a file."""
    return {"data": data} | {name: options[name] for name in _FILES if name in options}
