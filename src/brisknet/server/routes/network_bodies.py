"""What the routes of loaded networks take and give, for the OpenAPI description.

Settings are only described here. They are checked where a local network's are, in the same words.
"""

from typing import Annotated, Any

from fastapi import Body
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from brisknet.config.declaring import declared_in
from brisknet.config.settings import UnitActivation
from brisknet.loaded.choices import PARAMETERS, SETTINGS, TOPOLOGY, ModelName, StopName, TaskName
from brisknet.server.limits import MOST_TRAINING_SECONDS

NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
BYTES = "application/octet-stream"
_OWN = {
    "model": ModelName,
    "task": TaskName,
    "inputs": int,
    "outputs": int,
    "units": list[UnitActivation],
}


def _properties(*tables: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    """A setting that both models have may take other values in each."""
    kinds: dict[str, Any] = {}
    for model, settings in SETTINGS.items():
        known: dict[str, Any] = {
            name: each.type for name, each in declared_in(settings).items()
        } | _OWN
        known["random_state"] = int | None
        for name in (each for table in tables for each in table[model]):
            kinds[name] = kinds[name] | known[name] if name in kinds else known[name]
    return {name: TypeAdapter(kind).json_schema() for name, kind in kinds.items()}


_SETTINGS = _properties(TOPOLOGY, PARAMETERS)
_PAIR = {"type": ["array", "null"], "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}


def _object_of(*tables: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    names = (name for table in tables for each in table.values() for name in each)
    return {"type": "object", "properties": {name: _SETTINGS[name] for name in names}}


TOPOLOGY_SCHEMA, PARAMETERS_SCHEMA = _object_of(TOPOLOGY), _object_of(PARAMETERS)
RANGES_SCHEMA: dict[str, Any] = {"type": "object", "properties": {"training": _PAIR, "test": _PAIR}}
ARRAYS_CONTENT = {
    BYTES: {"schema": {"type": "string", "format": "binary", "description": "An .npz file."}},
    "application/json": {"schema": {"type": "object", "additionalProperties": {"type": "array"}}},
}

Topology = Annotated[dict[str, Any], Body(json_schema_extra=_object_of(TOPOLOGY, PARAMETERS))]
Parameters = Annotated[dict[str, Any], Body(json_schema_extra=PARAMETERS_SCHEMA)]
Ranges = Annotated[dict[str, Any], Body(json_schema_extra=RANGES_SCHEMA)]


class Named(BaseModel):
    name: str = Field(pattern=NAME)


def _with_settings(schema: dict[str, Any]) -> None:
    schema["properties"] |= _SETTINGS
    schema["required"] += ["inputs", "outputs"]


class NewNetwork(Named):
    model_config = ConfigDict(extra="allow", json_schema_extra=_with_settings)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


class Seed(_Strict):
    random_state: int | None = Field(None, description="By default, the parameter of that name.")


class Training(_Strict):
    epochs: int = Field(description="A cascade's epoch tries for one more unit.")
    success_error: float | None = Field(
        None, description="Stop once every output of every row is this near its target."
    )
    seconds: float = Field(
        MOST_TRAINING_SECONDS,
        ge=0,
        le=MOST_TRAINING_SECONDS,
        description="The epoch that passes this is the last of the call, whose ending is time.",
    )


class Errors(BaseModel):
    rows: int
    loss: float
    rmse: float
    worst_error: float
    accuracy: float | None = Field(None, description="Absent in regression.")
    r2: float | None = Field(None, description="Only in regression.")


class TrainingReport(Errors):
    epochs: int
    ending: StopName
    seconds: float
    loss_curve: list[float]
