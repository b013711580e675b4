"""Reading and writing brisknet's own model file: safetensors, described by JSON in its metadata.

Nothing in the file is run. docs/model-file.md is the specification, and `version1` maps its keys
to classes.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.data.arrays import is_finite
from brisknet.errors import ModelFileError
from brisknet.formats import (
    pruned_weights,
    stored_columns,
    stored_sequences,
    stored_settings,
    stored_stages,
    stored_training,
    version1,
)
from brisknet.formats.sealed import SIGNS_OF_DAMAGE, Format, prefixed, under
from brisknet.memory import require_room
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.embedding import inputs_of
from brisknet.model.model import History, Model, TrainingState
from brisknet.model.network import INPUT, Arrays, Net, Topology
from brisknet.model.stages import (
    is_sound,
)

_FORMAT = Format("brisknet", "model", version=1)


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
    state = version1.to_record(content.state)
    del state["moments"]
    description = json.dumps(
        {
            "estimator": content.estimator,
            "settings": content.settings,
            "encoding": model.encoding,
            "members": [member.topology for member in model.members],
            "combination": model.combination,
            "decoding": model.decoding,
            "history": version1.to_record(content.history),
            "state": state,
        },
        default=version1.to_json,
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
    encoding, decoding = (
        version1.from_json(description["encoding"]),
        version1.from_json(description["decoding"]),
    )
    model = Model(encoding, members, decoding, description["combination"])
    version1.check_part(model)
    stored_columns.check(encoding, decoding)
    stored_sequences.check(encoding, decoding)
    if not members or not all(_fits(each, model) for each in members):
        raise ValueError("its networks do not match their description")
    for each in members:
        require_room(each.topology.image_floats(), "what its layers make of one image")
    if not all(is_finite(array) for each in members for array in each.parameters.values()):
        raise ValueError("a weight is NaN or infinite")
    record = dict(**description["state"], moments=under("moments/", tensors))
    state = version1.from_record(TrainingState, record)
    record = description["history"]
    history = version1.from_record(version1.history_class(record), record)
    content = ModelFile(model, description["estimator"], description["settings"], history, state)
    for part in (content, history, state):
        version1.check_record(part)
    stored_settings.check(content.settings)
    stored_training.check(content.estimator, model, history, state)
    return content


def _topology(description: dict[str, Any]) -> Topology:
    topology: Topology = version1.from_json(description)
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
