"""Reading and writing brisknet's own model file: safetensors, described by JSON in its metadata.

Nothing in the file is run. docs/model-file.md is the specification, and `stored_keys` maps its keys
to classes.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.encoding import Pixels
from brisknet.data.scales import PixelScale
from brisknet.errors import ModelFileError
from brisknet.formats import stored_keys, stored_series, stored_settings
from brisknet.formats.model_checks import check_model, check_training, checked_topology
from brisknet.formats.sealed import SIGNS_OF_DAMAGE, Format, prefixed, under
from brisknet.model.graph import Graph
from brisknet.model.intervals import Intervals
from brisknet.model.model import History, Model, TrainingState
from brisknet.model.network import Arrays, Net, Structure

_FORMAT = Format("brisknet", "model", version=2)
_TYPICAL = "typical"


@dataclass(frozen=True)
class ModelFile:
    """Everything that a model file holds: the model, and what is needed to train it further."""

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
    """Split a model into its JSON description and its tensors."""
    model = content.model
    tensors = prefixed("moments/", content.state.moments)
    for number, member in enumerate(model.members):
        tensors |= prefixed(f"members/{number}/", packed(member))
    intervals = model.intervals
    if spread := intervals and intervals.spread:
        tensors |= prefixed("spread/", spread.parameters)
    if model.typical is not None:
        tensors[_TYPICAL] = model.typical
    forecaster, own = stored_series.taken_apart(model)
    state = stored_keys.to_record(content.state)
    del state["moments"]
    description = json.dumps(
        {
            "estimator": content.estimator,
            "settings": content.settings,
            "encoding": model.encoding,
            "members": _structures(model.members),
            "combination": model.combination,
            "shares": model.shares,
            "errors": intervals and intervals.errors,
            "spread": spread and spread.topology,
            **forecaster,
            "decoding": model.decoding,
            "history": stored_keys.to_record(content.history),
            "state": state,
        },
        default=stored_keys.to_json,
    )
    return description, tensors | own


def _structures(members: Sequence[Net]) -> list[Structure | None]:
    """List the members' structures, with None for a graph that is the first one's again."""
    first, *others = (each.topology for each in members)
    return [first, *(None if isinstance(it, Graph) and it == first else it for it in others)]


def put_together(description: str, tensors: Arrays) -> ModelFile:
    """Rebuild and check a model from what `taken_apart` gave."""
    return _assemble(json.loads(description), tensors)


def read(path: Path) -> ModelFile:
    return _FORMAT.read(path, _assemble)


def _assemble(description: dict[str, Any], tensors: Arrays) -> ModelFile:
    structures: list[Structure] = []
    for each in description["members"]:
        structures.append(structures[0] if each is None else checked_topology(each))
    members = tuple(
        _unpacked(structure, under(f"members/{number}/", tensors))
        for number, structure in enumerate(structures)
    )
    encoding, decoding = (
        stored_keys.from_json(description[key]) for key in ("encoding", "decoding")
    )
    mean = description["combination"], stored_keys.from_json(description.get("shares", []))
    known = _intervals(description, tensors), tensors.get(_TYPICAL)
    model = Model(encoding, members, decoding, *mean, *known)
    model = stored_series.put_together(model, description, tensors)
    check_model(model)
    model = _with_pixel_scale(model)
    record = dict(**description["state"], moments=under("moments/", tensors))
    state = stored_keys.from_record(TrainingState, record)
    record = description["history"]
    history = stored_keys.from_record(stored_keys.history_class(record), record)
    content = ModelFile(model, description["estimator"], description["settings"], history, state)
    for part in (content, history, state):
        stored_keys.check_record(part)
    stored_settings.check(content.settings)
    check_training(content.estimator, model, history, state)
    return content


def _intervals(description: dict[str, Any], tensors: Arrays) -> Intervals | None:
    if not (errors := description.get("errors")):
        return None
    spread = description["spread"]
    network = Net(checked_topology(spread), under("spread/", tensors)) if spread else None
    return Intervals(stored_keys.from_json(errors), network)


def _with_pixel_scale(model: Model) -> Model:
    """Infer the scale of the pixels from the first stage, where the file records none."""
    encoding, network = model.encoding, model.members[0]
    if not isinstance(encoding, Pixels) or encoding.scale:
        return model
    moments = (network.parameters[name] for name in network.topology.graph.input.inputs)
    return replace(model, encoding=replace(encoding, scale=PixelScale.inferred(*moments)))


def packed(network: Net) -> dict[str, NDArray[Any]]:
    """Give a network's tensors, with pruned weights as a bit for each and the values left."""
    tensors: dict[str, NDArray[Any]] = dict(network.parameters)
    for name in _pruned(network.topology):
        kept = tensors[name] != 0
        tensors |= {name: tensors[name][kept], _mask_of(name): np.packbits(kept)}
    return tensors


def _unpacked(topology: Structure, tensors: dict[str, NDArray[Any]]) -> Net:
    parameters, shapes = dict(tensors), topology.shapes()
    for name in _pruned(topology):
        bits = np.unpackbits(parameters.pop(_mask_of(name)))
        kept = bits[: math.prod(shapes[name])].reshape(shapes[name]).view(bool)
        parameters[name] = np.zeros(kept.shape, np.float32)
        parameters[name][kept] = tensors[name].reshape(np.count_nonzero(kept))
    return Net(topology, parameters)


def _pruned(topology: Structure) -> list[str]:
    if isinstance(topology, Graph):
        return []
    return [layer.weights for layer in topology.weighted if layer.pruned]


def _mask_of(name: str) -> str:
    return f"{name}.kept"
