"""brisknet's own file: safetensors, described by JSON in its metadata. Nothing in it is run.

docs/model-file.md is the specification. The names of the fields of the classes that are written
here are part of it, so renaming one needs a new format version and a migration.
"""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import is_finite
from brisknet.data.decoding import Classes, MultiLabel, Regression
from brisknet.data.encoding import ByColumn, Lagged, Pixels, Selected, Source, Unchanged, Windowed
from brisknet.data.primitives import Coded, Cycle, Missing, OneHot, Squashed, Standardised, Words
from brisknet.data.sequences.framing import Framing
from brisknet.data.sequences.log_mel import LogMel
from brisknet.errors import ModelFileError
from brisknet.formats import (
    pruned_weights,
    stored_columns,
    stored_sequences,
    stored_settings,
    stored_stages,
    stored_training,
    stored_types,
)
from brisknet.formats.sealed import SIGNS_OF_DAMAGE, Format, prefixed, under
from brisknet.memory import require_room
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.embedding import Curves, Lookup, Rescaling, inputs_of
from brisknet.model.model import BagHistory, GrowthHistory, History, Model, TrainingState
from brisknet.model.network import INPUT, Arrays, Dense, Net, Topology
from brisknet.model.stages import (
    Convolution,
    Extent,
    Intake,
    Normalisation,
    Pooling,
    Window,
    is_sound,
)
from brisknet.model.winograd import Winograd

_FORMAT = Format("brisknet", "model", version=1)
_MOST_BYTES_IN_AN_ARRAY = 1 << 28

_KINDS: dict[str, type] = {
    "unchanged": Unchanged,
    "by_column": ByColumn,
    "selected": Selected,
    "pixels": Pixels,
    "windowed": Windowed,
    "lagged": Lagged,
    "framing": Framing,
    "log_mel": LogMel,
    "source": Source,
    "standardised": Standardised,
    "squashed": Squashed,
    "missing": Missing,
    "cycle": Cycle,
    "one_hot": OneHot,
    "coded": Coded,
    "words": Words,
    "classes": Classes,
    "flags": MultiLabel,
    "quantities": Regression,
    "topology": Topology,
    "dense": Dense,
    "rescaling": Rescaling,
    "curves": Curves,
    "lookup": Lookup,
    "extent": Extent,
    "window": Window,
    "intake": Intake,
    "convolution": Convolution,
    "winograd": Winograd,
    "pooling": Pooling,
    "normalisation": Normalisation,
}
_KIND_OF = {kind: name for name, kind in _KINDS.items()}


@dataclass(frozen=True)
class ModelFile:
    model: Model
    estimator: str
    """The name of the class that opens it."""
    settings: dict[str, Any]
    history: History
    state: TrainingState


def write(path: Path, content: ModelFile) -> None:
    """Write a model, unless the file could not be opened again."""
    description, tensors = taken_apart(content)
    try:
        put_together(description, tensors)
    except SIGNS_OF_DAMAGE as error:
        raise ModelFileError(
            f"{path} was not written, since it could not be opened again ({error})"
        ) from error
    _FORMAT.write(path, description, tensors)


def taken_apart(content: ModelFile) -> tuple[str, Arrays]:
    model = content.model
    tensors = prefixed("moments/", content.state.moments)
    for number, member in enumerate(model.members):
        tensors |= prefixed(f"members/{number}/", pruned_weights.packed(member))
    description = json.dumps(
        {
            "estimator": content.estimator,
            "settings": content.settings,
            "encoding": model.encoding,
            "members": [member.topology for member in model.members],
            "combination": model.combination,
            "decoding": model.decoding,
            "history": asdict(content.history),
            "state": {
                name: each for name, each in vars(content.state).items() if name != "moments"
            },
        },
        default=_to_json,
    )
    return description, tensors


def put_together(description: str, tensors: Arrays) -> ModelFile:
    return _assemble(json.loads(description), tensors)


def read(path: Path) -> ModelFile:
    return _FORMAT.read(path, _assemble)


def _assemble(description: dict[str, Any], tensors: Arrays) -> ModelFile:
    members = tuple(
        pruned_weights.unpacked(_topology(topology), under(f"members/{number}/", tensors))
        for number, topology in enumerate(description["members"])
    )
    encoding, decoding = _from_json(description["encoding"]), _from_json(description["decoding"])
    model = Model(encoding, members, decoding, description["combination"])
    stored_types.check_part(model)
    stored_columns.check(encoding, decoding)
    stored_sequences.check(encoding, decoding)
    if not members or not all(_fits(each, model) for each in members):
        raise ValueError("its networks do not match their description")
    for each in members:
        require_room(each.topology.image_floats(), "what its layers make of one image")
    if not all(is_finite(array) for each in members for array in each.parameters.values()):
        raise ValueError("a weight is NaN or infinite")
    state = TrainingState(**description["state"], moments=under("moments/", tensors))
    record = description["history"]
    kind = GrowthHistory if "units" in record else BagHistory if "member" in record else History
    history = kind(**record)
    content = ModelFile(model, description["estimator"], description["settings"], history, state)
    for part in (content, history, state):
        stored_types.check_record(part)
    stored_settings.check(content.settings)
    stored_training.check(content.estimator, model, history, state)
    return content


def _topology(description: dict[str, Any]) -> Topology:
    topology: Topology = _from_json(description)
    for stage in topology.stages:
        stored_stages.check_fields(stage)
    return topology


def _fits(network: Net, model: Model) -> bool:
    topology, known = network.topology, {INPUT}
    for layer in topology.layers:
        if (
            layer.name in known
            or not known >= set(layer.sources)
            or layer.activation not in ACTIVATIONS
            or (layer.activation == "softmax" and layer is not topology.output)
            or (layer.limit or 0) < 0
        ):
            return False
        known.add(layer.name)
    arrays, parts = network.parameters, topology.embedding
    return (
        (topology.inputs, topology.output.units) == (model.encoding.width, model.decoding.width)
        and all(0 <= each.first_input < inputs_of(each).stop <= topology.inputs for each in parts)
        and len({each.name for each in parts}) == len(parts)
        and not (parts and topology.stages)
        and is_sound(topology.stages, getattr(model.encoding, "shape", None))
        and {name: each.shape for name, each in arrays.items()} == topology.shapes()
        and all(each.size and each.dtype == np.float32 for each in arrays.values())
    )


def _to_json(value: Any) -> Any:
    if type(value) in _KIND_OF:
        members = {each.name: getattr(value, each.name) for each in fields(value)}
        return {"kind": _KIND_OF[type(value)], **members}
    if isinstance(value, np.ndarray):
        plain = value.astype({"M": str, "m": np.int64}.get(value.dtype.kind, value.dtype))
        return {"kind": "array", "dtype": value.dtype.str, "values": plain.tolist()}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r} cannot be stored in a model file")


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    if not isinstance(value, dict):
        return value
    if value["kind"] == "array":
        return _array(value["values"], np.dtype(value["dtype"]))
    members = {name: _from_json(each) for name, each in value.items() if name != "kind"}
    part = _KINDS[value["kind"]](**members)
    stored_types.check_part(part)
    return part


def _array(values: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A few letters of a type could otherwise ask for gigabytes."""
    if (
        dtype.kind in "Vc"
        or not 0 < dtype.itemsize * max(len(values), 1) <= _MOST_BYTES_IN_AN_ARRAY
    ):
        raise ValueError(f"an array has the type {dtype} for {len(values):,} values")
    if any(isinstance(each, list | dict) for each in values):
        raise ValueError("an array is not a list of plain values")
    return np.array(values, dtype)
