"""What clients may ask for: the options that `config` declares, with uploads in place of paths."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from brisknet.api.sweeps.space import axes_in
from brisknet.config import models, settings
from brisknet.config.choices import ON_DASK
from brisknet.config.declaring import Option, declared_in
from brisknet.config.requests import (
    ExportRequest,
    PredictRequest,
    Request,
    SweepRequest,
    TrainRequest,
)
from brisknet.errors import BrisknetError
from brisknet.server.limits import require_few_weights

FileId = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The id of an uploaded file.")]
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
_FILES = {
    name
    for request in (SweepRequest, PredictRequest, ExportRequest)
    for name, it in request.options().items()
    if it.type is Path and not it.setting.is_local
}
"""The options that take an upload. No other path can be given."""
_OF_ROWS, _OF_WINDOWS = (
    {model: models.declarations_for(model, shape) for model in get_args(models.ModelName)}
    for shape in get_args(models.Shape)[:2]
)


@dataclass(frozen=True, kw_only=True)
class _AnyJob(SweepRequest, TrainRequest):
    """The options of both kinds of job."""


def _schema_of(request: type[Request], title: str) -> Any:
    """Build the pydantic model of a request's options.

    The request's own check comes first, so that refusals read as they do in Python.
    """
    options = {name: it for name, it in request.options().items() if not it.setting.is_local}

    def checked(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        values = request.checked(given)
        for name in values.keys() - options.keys():
            raise BrisknetError(f"a server does not take the option {name}, which is a local one")
        return {name: str(it) if isinstance(it, Path) else it for name, it in values.items()}

    validators: Any = {"checked": model_validator(mode="before")(checked)}
    fields = {name: _field(it, request) for name, it in options.items()}
    return create_model(title, __config__=_STRICT, __validators__=validators, **fields)


def _field(option: Option, request: type[Request]) -> Any:
    kind: Any = FileId if option.type is Path else option.type
    if option.name == "parallel":
        kind = Literal[(*ON_DASK, "auto")]
    least, most = (option.range.least, option.range.most) if option.range else (None, None)
    details = _details(option, request)
    return kind | None, Field(
        None, description=option.setting.help, ge=least, le=most, json_schema_extra=details
    )


def _details(option: Option, request: type[Request]) -> dict[str, Any]:
    """Give what a form needs beyond JSON Schema's own keywords.

    Defaults and choices stand under the name of each model that has the option, or under "" if it
    is no model's. `x-window-defaults` has those that are different for sequences.
    """
    name, common = option.name, declared_in(request)
    of_models = {model: own[name] for model, own in _OF_ROWS.items() if name in own}
    owners = {"": common[name]} if name in common else of_models
    return {
        "x-section": option.setting.section,
        "x-defaults": {owner: each.default for owner, each in owners.items()},
        "x-window-defaults": {
            model: default
            for model, each in owners.items()
            if model and (default := _OF_WINDOWS[model][name].default) != each.default
        },
        "x-shown-default": option.setting.shown_default,
        "x-choices": {owner: each.menu for owner, each in owners.items() if each.menu},
    }


if TYPE_CHECKING:
    JobOptions = BaseModel
    ColumnOptions = BaseModel
    PredictionOptions = BaseModel
    ExportOptions = BaseModel
else:
    JobOptions = _schema_of(_AnyJob, "JobOptions")
    ColumnOptions = _schema_of(Request, "ColumnOptions")
    PredictionOptions = _schema_of(PredictRequest, "PredictionOptions")
    ExportOptions = _schema_of(ExportRequest, "ExportOptions")


def given_in(options: BaseModel | None) -> dict[str, Any]:
    """Give the options that a client has set, by name."""
    return options.model_dump(exclude_none=True) if options else {}


class JobRequest(BaseModel):
    """A job to put in the queue."""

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
        """Refuse a job that could not run, whatever its data."""
        options = given_in(self.options)
        if self.kind == "sweep":
            SweepRequest.checked(options)
            axes_in(options.get("vary", []))
        else:
            _check_model(TrainRequest.of(options, data=self.data))
            if (self.workers or 1) > 1 and "parallel" not in options:
                raise BrisknetError(f"several workers need a parallel plan: {', '.join(ON_DASK)}")
        sizes = (1, *models.whole_numbers(options.get("hidden", ""), "--hidden"), 1)
        weights = sum((inputs + 1) * units for inputs, units in pairwise(sizes))
        require_few_weights(weights * options.get("members", 1), most_weights)


def _check_model(request: TrainRequest) -> None:
    """Check the settings of a model that is named. Any other model follows from the data."""
    given = dict(request.model_options)
    if request.parallel == "ensemble":  # the count is then the plan's, whatever the model
        given.pop("members", None)
    if "model" in given:
        chosen = models.settings_for(models.with_defaults(given, "rows"))
        settings.check(settings.alone(chosen, parallel=request.parallel, device=request.device))


class PredictionRequest(BaseModel):
    """An upload to predict for."""

    model_config = _STRICT

    data: FileId
    options: PredictionOptions | None = None


class ExportOrder(BaseModel):
    """An export to make."""

    model_config = _STRICT

    format: Literal["onnx", "h", "net"]
    name: str = Field("", max_length=255, description="The file's stem, and C's prefix.")
    options: ExportOptions | None = None


def files_in(data: str | None, options: dict[str, Any]) -> dict[str, str]:
    """Give the upload's id for each argument that is a file."""
    return ({"data": data} if data else {}) | {
        name: each for name, each in options.items() if name in _FILES
    }
