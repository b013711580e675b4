"""What clients may ask for: the options that `config` declares, with uploads in place of paths."""

from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from brisknet.config.declaring import Option
from brisknet.config.models import whole_numbers
from brisknet.config.requests import PredictRequest, Request, SweepRequest, TrainRequest
from brisknet.config.settings import ON_DASK
from brisknet.errors import BrisknetError
from brisknet.server.limits import require_few_weights

FileId = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The id of an uploaded file.")]
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
_OF_SWEEPS = SweepRequest.options().keys() - TrainRequest.options().keys()
_FILES = [
    name
    for name, it in SweepRequest.options().items()
    if it.type is Path and not it.setting.is_local
]
"""The options that take an upload. No other path can be given."""


def _field(option: Option) -> Any:
    """Describe an option to pydantic. Its own check comes first, so refusals read as elsewhere."""
    kind: Any = Annotated[option.type, BeforeValidator(option.checked)]
    if option.type is Path:
        kind = FileId
    elif option.name == "parallel":
        kind = Literal[(*ON_DASK, "auto")]
    least, most = (option.range.least, option.range.most) if option.range else (None, None)
    details: Any = {"x-section": option.setting.section, "x-defaults": dict(option.defaults)}
    return kind | None, Field(
        None, description=option.setting.help, ge=least, le=most, json_schema_extra=details
    )


def _schema_of(request: type[Request], title: str) -> Any:
    fields = {name: _field(it) for name, it in request.options().items() if not it.setting.is_local}
    return create_model(title, __config__=_STRICT, **fields)


if TYPE_CHECKING:
    JobOptions = BaseModel
    ColumnOptions = BaseModel
    PredictionOptions = BaseModel
else:
    JobOptions = _schema_of(SweepRequest, "JobOptions")
    ColumnOptions = _schema_of(Request, "ColumnOptions")
    PredictionOptions = _schema_of(PredictRequest, "PredictionOptions")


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
        if self.kind == "train" and (stray := sorted(_OF_SWEEPS & options.keys())):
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
