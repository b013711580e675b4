"""brisknet's own file: safetensors, described by JSON in its metadata. Nothing in it is run.

docs/model-file.md is the specification. The names of the fields of the classes that are written
here are part of it, so renaming one needs a new format version and a migration.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from brisknet.data.arrays import is_finite
from brisknet.data.decoding import Classes, Flags, Quantities
from brisknet.data.encoding import ByColumn, Categorical, Standardised, Unchanged
from brisknet.errors import ModelFileError
from brisknet.files import replacing
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.model import GrowthHistory, History, Model, TrainingState
from brisknet.model.network import INPUT, Arrays, Dense, Network, Topology

FORMAT_VERSION = 1

_KINDS: dict[str, type] = {
    "unchanged": Unchanged,
    "by_column": ByColumn,
    "standardised": Standardised,
    "categorical": Categorical,
    "classes": Classes,
    "flags": Flags,
    "quantities": Quantities,
    "topology": Topology,
    "dense": Dense,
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
    model = content.model
    tensors = _prefixed("moments/", content.state.moments)
    for number, member in enumerate(model.members):
        tensors |= _prefixed(f"members/{number}/", member.parameters)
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
    metadata = {
        "format": "brisknet",
        "version": str(FORMAT_VERSION),
        "description": description,
        "sha256": _checksum(description, tensors),
    }
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors, metadata))


def read(path: Path) -> ModelFile:
    path.open("rb").close()  # a missing file is the system's error, not a damaged model
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["sha256"] != _checksum(metadata["description"], tensors):
            raise ValueError("its checksum does not match")
        return _assemble(json.loads(metadata["description"]), tensors)
    except ModelFileError:
        raise
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise ModelFileError(f"{path} is damaged, or is not a brisknet model ({error})") from error


def _check_version(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "brisknet":
        raise ModelFileError(f"{path} is a safetensors file, but not a brisknet model")
    if int(metadata["version"]) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} was written by a newer brisknet, in format {metadata['version']}. This one "
            f"reads formats up to {FORMAT_VERSION}: upgrade brisknet to open it."
        )


def _assemble(description: dict[str, Any], tensors: Arrays) -> ModelFile:
    members = tuple(
        Network(_from_json(topology), _under(f"members/{number}/", tensors))
        for number, topology in enumerate(description["members"])
    )
    encoding, decoding = _from_json(description["encoding"]), _from_json(description["decoding"])
    model = Model(encoding, members, decoding, description["combination"])
    if (
        not members
        or model.combination != "mean"
        or not all(_fits(each, model) for each in members)
    ):
        raise ValueError("its networks do not match their description")
    state = TrainingState(**description["state"], moments=_under("moments/", tensors))
    history = (GrowthHistory if "units" in description["history"] else History)(
        **description["history"]
    )
    return ModelFile(model, description["estimator"], description["settings"], history, state)


def _fits(network: Network, model: Model) -> bool:
    topology, known = network.topology, {INPUT}
    for layer in topology.layers:
        if (
            layer.name in known
            or not known >= set(layer.sources)
            or layer.activation not in ACTIVATIONS
        ):
            return False
        known.add(layer.name)
    arrays = network.parameters
    return (
        (topology.inputs, topology.output.units) == (model.encoding.width, model.decoding.width)
        and {name: each.shape for name, each in arrays.items()} == topology.shapes()
        and all(
            each.size and each.dtype == np.float32 and is_finite(each) for each in arrays.values()
        )
    )


def _to_json(value: Any) -> Any:
    if type(value) in _KIND_OF:
        members = {each.name: getattr(value, each.name) for each in fields(value)}
        return {"kind": _KIND_OF[type(value)], **members}
    if isinstance(value, np.ndarray):
        plain = value.astype(str) if value.dtype.kind == "M" else value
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
        return np.array(value["values"], value["dtype"])
    members = {name: _from_json(each) for name, each in value.items() if name != "kind"}
    return _KINDS[value["kind"]](**members)


def _checksum(description: str, tensors: Arrays) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}".encode())
        digest.update(tensor.data)
    return digest.hexdigest()


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: np.ascontiguousarray(each, np.float32) for name, each in arrays.items()}


def _under(prefix: str, tensors: Arrays) -> Arrays:
    return {
        name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)
    }
