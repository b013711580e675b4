"""brisknet inspect"""

from pathlib import Path

from brisknet.cli.output import show
from brisknet.data.decoding import Classes, Flags, Quantities
from brisknet.data.encoding import ByColumn, Categorical, Encoding
from brisknet.formats import model_file
from brisknet.model.network import Topology

_TASKS = {Classes: "classification", Flags: "multi-label classification", Quantities: "regression"}
_SHOWN_SETTINGS = ("loss", "solver", "learning_rate_init", "learning_rate", "batch_size", "dropout")


def run(path: Path, as_json: bool) -> None:
    content = model_file.read(path)
    model, history = content.model, content.history
    topology, decoding = model.members[0].topology, model.decoding
    description = {
        "estimator": content.estimator,
        "task": _TASKS[type(decoding)],
        "target": decoding.name,
        "classes": _class_names(decoding) if isinstance(decoding, Classes) else None,
        "inputs": describe_columns(model.encoding),
        "network": "-".join(map(str, layer_sizes(topology))),
        "activations": [layer.activation for layer in topology.layers],
        "connections": sum(member.topology.connections() for member in model.members),
        "settings": {name: content.settings.get(name) for name in _SHOWN_SETTINGS},
        "epochs": len(history.loss),
        "final_loss": history.loss[-1] if history.loss else None,
        "validation_score": max(history.val_score, default=None),
    }
    show(description, as_json)


def describe_columns(encoding: Encoding) -> dict[str, list[str]]:
    """The names of the inputs, by how they are understood."""
    if not isinstance(encoding, ByColumn):
        return {"numeric": list(encoding.names or map(str, range(encoding.width)))}
    kinds: dict[str, list[str]] = {}
    for column in encoding.columns:
        kind = "categorical" if isinstance(column, Categorical) else "numeric"
        kinds.setdefault(kind, []).append(column.name)
    return kinds


def layer_sizes(topology: Topology) -> list[int]:
    return list(topology.widths().values())


def _class_names(classes: Classes) -> list[object]:
    labels = classes.labels.tolist()
    return [label if isinstance(label, str | int | float) else str(label) for label in labels]
