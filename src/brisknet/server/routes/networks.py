"""The routes of networks that stay loaded, and the bodies that they take and give.

Settings are only described here. They are checked where a local network's are, in the same words.
"""

import tempfile
from collections.abc import AsyncIterator
from pathlib import Path as FilePath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from starlette.concurrency import run_in_threadpool

from brisknet.config.choices import UnitActivation
from brisknet.config.declaring import declared_in
from brisknet.loaded.choices import PARAMETERS, SETTINGS, TOPOLOGY, ModelName, StopName, TaskName
from brisknet.server.limits import MOST_TRAINING_SECONDS
from brisknet.server.networks import NetworkCall
from brisknet.server.routes.services import Refused, Server, Services

_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
_BYTES = "application/octet-stream"
_OWN = {
    "model": ModelName,
    "task": TaskName,
    "inputs": int,
    "outputs": int,
    "units": list[UnitActivation],
}


def _properties(*tables: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    """Give each setting's schema. One that both models have may take other values in each."""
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


_TOPOLOGY_SCHEMA, _PARAMETERS_SCHEMA = _object_of(TOPOLOGY), _object_of(PARAMETERS)
_RANGES_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"training": _PAIR, "test": _PAIR},
}
_ARRAYS_CONTENT = {
    _BYTES: {"schema": {"type": "string", "format": "binary", "description": "An .npz file."}},
    "application/json": {"schema": {"type": "object", "additionalProperties": {"type": "array"}}},
}

Topology = Annotated[dict[str, Any], Body(json_schema_extra=_object_of(TOPOLOGY, PARAMETERS))]
Parameters = Annotated[dict[str, Any], Body(json_schema_extra=_PARAMETERS_SCHEMA)]
Ranges = Annotated[dict[str, Any], Body(json_schema_extra=_RANGES_SCHEMA)]


class NetworkName(BaseModel):
    """A loaded network's name."""

    name: str = Field(pattern=_NAME)


def _with_settings(schema: dict[str, Any]) -> None:
    schema["properties"] |= _SETTINGS
    schema["required"] += ["inputs", "outputs"]


class NewNetwork(NetworkName):
    """A network to create: its name, its topology and any parameters."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_with_settings)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


class SeedChoice(_Strict):
    """The seed of new weights."""

    random_state: int | None = Field(None, description="By default, the parameter of that name.")


class TrainingCall(_Strict):
    """How long to train in one call."""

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


class NetworkErrors(BaseModel):
    """A network's errors on a range of its data."""

    rows: int
    loss: float
    rmse: float
    worst_error: float
    accuracy: float | None = Field(None, description="Absent in regression.")
    r2: float | None = Field(None, description="Only in regression.")


class TrainingReport(NetworkErrors):
    """What a call has trained, and the errors after it."""

    epochs: int
    ending: StopName
    seconds: float
    loss_curve: list[float]


_CUT_OFF = {"model": Refused, "description": "The call was cut off. The network is whole."}
router = APIRouter(prefix="/networks", tags=["networks"], responses={503: _CUT_OFF})

Name = Annotated[str, Path(pattern=_NAME)]
Format = Annotated[Literal["npz", "json"], Query()]

_JSON = "application/json"
_TAKES_ARRAYS = {"requestBody": {"required": True, "content": _ARRAYS_CONTENT}}
_GIVES_ARRAYS: dict[int | str, dict[str, Any]] = {200: {"content": _ARRAYS_CONTENT}}
_BYTES_AT_ONCE = 1 << 20


def _gives(schema: dict[str, Any]) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {_JSON: {"schema": schema}}}}


@router.post("", status_code=201)
async def create_network(new: NewNetwork, server: Server) -> NetworkName:
    """Create a network from its topology and any of its parameters."""
    await server.store.networks.create(new.name, new.model_extra or {})
    return NetworkName(name=new.name)


@router.get("")
async def list_networks(server: Server) -> list[NetworkName]:
    return [NetworkName(name=each) for each in server.store.networks.names()]


@router.delete("/{name}", status_code=204)
async def delete_network(name: Name, server: Server) -> None:
    await server.store.networks.remove(name)


@router.get("/{name}/topology", responses=_gives(_TOPOLOGY_SCHEMA))
async def get_topology(name: Name, server: Server) -> Response:
    return await _answer(server, name, NetworkCall("get_topology"))


@router.patch("/{name}/topology", status_code=204)
async def set_topology(name: Name, changes: Topology, server: Server) -> None:
    """Start afresh in a new shape, with the same data. Parameters may change with it."""
    await server.store.networks.ask(name, NetworkCall("set_topology", changes))


@router.get("/{name}/parameters", responses=_gives(_PARAMETERS_SCHEMA))
async def get_parameters(name: Name, server: Server) -> Response:
    return await _answer(server, name, NetworkCall("get_parameters"))


@router.patch("/{name}/parameters", status_code=204)
async def set_parameters(name: Name, changes: Parameters, server: Server) -> None:
    await server.store.networks.ask(name, NetworkCall("set_parameters", changes))


@router.get("/{name}/weights", responses=_GIVES_ARRAYS)
async def get_weights(name: Name, server: Server, format: Format = "npz") -> Response:
    """Give each layer's `NAME.weights`, as (inputs, units), and its `NAME.bias`."""
    return await _answer(server, name, NetworkCall("get_weights", as_json=format == "json"))


@router.put("/{name}/weights", status_code=204, openapi_extra=_TAKES_ARRAYS)
async def set_weights(name: Name, request: Request, server: Server) -> None:
    """Set weights, and restart the solver. Those that are left out stay as they are."""
    await _put(server, name, "set_weights", request)


@router.get("/{name}/data", responses=_GIVES_ARRAYS)
async def get_data(name: Name, server: Server, format: Format = "npz") -> Response:
    """Give the inputs `X` and the targets `y`."""
    return await _answer(server, name, NetworkCall("get_data", as_json=format == "json"))


@router.put("/{name}/data", status_code=204, openapi_extra=_TAKES_ARRAYS)
async def set_data(name: Name, request: Request, server: Server) -> None:
    """Set `X`, `y` or both."""
    await _put(server, name, "set_data", request)


@router.get("/{name}/ranges", responses=_gives(_RANGES_SCHEMA))
async def get_ranges(name: Name, server: Server) -> Response:
    return await _answer(server, name, NetworkCall("get_ranges"))


@router.patch("/{name}/ranges", status_code=204)
async def set_ranges(name: Name, ranges: Ranges, server: Server) -> None:
    """Set the training and test ranges: each a first row and the one after the last, from 0."""
    await server.store.networks.ask(name, NetworkCall("set_ranges", ranges))


@router.get("/{name}/unit-values", responses=_GIVES_ARRAYS)
async def get_unit_values(
    name: Name, server: Server, start: int = 0, stop: int | None = None, format: Format = "npz"
) -> Response:
    """Give each layer's outputs as (rows, units), for a range of the data."""
    command = NetworkCall("unit_values", {"start": start, "stop": stop}, as_json=format == "json")
    return await _answer(server, name, command)


@router.post("/{name}/initialise", status_code=204)
async def initialise_network(name: Name, server: Server, seed: SeedChoice | None = None) -> None:
    """Draw new weights, and restart the solver. A cascade loses its units."""
    await server.store.networks.ask(
        name, NetworkCall("initialise", seed.model_dump() if seed else {})
    )


@router.post("/{name}/train", response_model=TrainingReport)
async def train_network(name: Name, training: TrainingCall, server: Server) -> Response:
    """Train on from where it was, and report the errors on the training range."""
    return await _answer(server, name, NetworkCall("train", training.model_dump()))


@router.post("/{name}/test", response_model=NetworkErrors)
async def test_network(name: Name, server: Server) -> Response:
    """Report the errors on the test range."""
    return await _answer(server, name, NetworkCall("test"))


@router.get("/{name}/model", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
async def download_network(name: Name, server: Server) -> Response:
    """Download the network as a model file."""
    return await _answer(server, name, NetworkCall("save", as_json=False))


async def _answer(server: Services, name: str, command: NetworkCall) -> Response:
    content = memoryview(await server.store.networks.ask(name, command))

    async def chunks() -> AsyncIterator[memoryview]:
        """Give the answer in parts, since copying all at once would hold up other requests."""
        for first in range(0, len(content), _BYTES_AT_ONCE):
            yield content[first : first + _BYTES_AT_ONCE]

    headers = {"Content-Length": str(len(content))}
    return StreamingResponse(chunks(), 200, headers, _JSON if command.as_json else _BYTES)


async def _put(server: Services, name: str, command: str, request: Request) -> None:
    body = request.stream()
    try:
        with tempfile.TemporaryDirectory(dir=server.store.folder.scratch) as scratch:
            with (path := FilePath(scratch, "body")).open("wb") as file:
                async for chunk in body:
                    await run_in_threadpool(file.write, chunk)
            await server.store.networks.ask(name, NetworkCall(command, upload=str(path)))
    except OSError:
        async for _ in body:  # a client that is still sending would not hear the reason
            pass
        raise
