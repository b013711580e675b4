"""Describing a model: its inputs, its layers and how it was trained."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.api.inputs.sources import DataFile
from brisknet.api.problems.explaining import describe_inputs
from brisknet.api.reports import Result, report_lines, table_lines
from brisknet.config.models import option_for
from brisknet.data.decoding import Classes, MultiLabel, Regression
from brisknet.errors import BrisknetError
from brisknet.events import Listener, listening
from brisknet.experiments import model_figures
from brisknet.experiments.figures import require_plotting
from brisknet.formats import stored_settings
from brisknet.formats.destinations import PLOT, check_destination
from brisknet.formats.model_file import ModelFile
from brisknet.formats.opening import open_model
from brisknet.model.graph import Graph, needed_for
from brisknet.model.model import BagHistory, GrowthHistory, History, Model
from brisknet.model.network import DenseLayer, Net, Structure
from brisknet.model.stages import Convolution, Normalisation, Pooling, Stage, Window

_TASKS = {
    Classes: "classification",
    MultiLabel: "multi-label classification",
    Regression: "regression",
}
_SHOWN_SETTINGS = (
    "preset",
    "time_limit",
    "architecture",
    "algorithm",
    "pool_size",
    "loss",
    "solver",
    "learning_rate_init",
    "learning_rate",
    "batch_size",
    "dropout",
    "flip",
    "crop",
)


def inspect(
    path: Path, plot: Path | None, force: bool, data: DataFile | None, listener: Listener
) -> Result:
    """Describe a saved model, and draw it if there is a `plot`, on which `data` is marked."""
    content = open_model(path)
    model = content.model
    if data and model.histories:
        raise BrisknetError("--data marks rows on a plane. To draw series, use forecast --plot.")
    if data and model.members[0].topology.takes_pixels:
        raise BrisknetError(
            "--data marks rows on a plane of two inputs, and this model takes images"
        )
    if plot:
        require_plotting(plot)
        check_destination(plot, PLOT, force, path, data.path if data else None)
        with listening(listener):
            rows = data.read_for(model.encoding, model.decoding) if data else None
        model_figures.draw(model, content.history, rows, plot)
        listener.inform(f"The figures are in {plot}.")
    elif data:
        raise BrisknetError("--data gives rows to mark in a plot, so it needs --plot")
    report = _description(content)
    if not (layers := layer_rows(model)):
        return Result(report, report_lines(report))
    return Result(report | {"layers": layers}, [*report_lines(report), "", *table_lines(layers)])


def _description(content: ModelFile) -> dict[str, Any]:
    model, history, decoding = content.model, content.history, content.model.decoding
    settings = {
        option_for(name) or name: content.settings[name]
        for name in _SHOWN_SETTINGS
        if name in content.settings and (name != "time_limit" or content.settings[name])
    }
    if isinstance(settings.get("architecture"), list):
        settings["architecture"] = "a list of layers"
    if isinstance(loss := settings.get("loss"), dict):
        settings["loss"] = repr(stored_settings.from_plain({"loss": loss})["loss"])
    return {
        "estimator": content.estimator,
        "task": "forecast" if model.histories else _TASKS[type(decoding)],
        "target": ", ".join(decoding.names) or None,
        "classes": decoding.plain_labels() if isinstance(decoding, Classes) else None,
        **describe_decision(model),
        **({"series": len(model.histories)} if model.histories else {}),
        "inputs": describe_inputs(model.encoding),
        **describe_network(model, history),
        **_size_and_activations(model, history),
        "settings": settings,
        **_training(model, history),
    }


def describe_decision(model: Model) -> dict[str, Any]:
    """Give a model's threshold and the class that it is for, if it has one."""
    if not (
        isinstance(classes := model.decoding, Classes) and classes.decision and classes.threshold
    ):
        return {}
    positive = classes.plain_labels()[classes.decision.positive]
    return {"positive": positive, "threshold": classes.decision.threshold}


def _size_and_activations(model: Model, history: History) -> dict[str, Any]:
    network = model.members[0]
    if isinstance(network.topology, Graph) or network.topology.stages:
        return {"parameters": parameter_count(network, network.topology.learnt())}
    return {
        "activations": _activations(network, history),
        "connections": sum(member.topology.connections() for member in model.members),
    }


def describe_network(model: Model, history: History) -> dict[str, Any]:
    """Describe a model's shape in a few values."""
    is_bag = isinstance(history, BagHistory) or len(model.members) > 1
    members = {"members": len(model.members)} if is_bag else {}
    if not isinstance(history, GrowthHistory):
        shapes = (_outline(each.topology) for each in model.members)
        return {"network": ", ".join(dict.fromkeys(shapes)), **members}
    network, topology = model.members[0], model.members[0].layered
    units, used = topology.hidden_units(), sum(map(np.count_nonzero, network.parameters.values()))
    return {
        "network": f"{topology.inputs}-{units}-{topology.output.units} cascade",
        **members,
        "units": units,
        "depth": network.depth(),
        "dropped_connections": topology.connections() - int(used),
    }


def _outline(topology: Structure) -> str:
    """Give the layers' widths, as in 4-100-3, after any image size and count of convolutions."""
    if isinstance(topology, Graph):
        operations = sum(node.batched for node in topology.nodes)
        return f"{topology.inputs} inputs, {operations} operations, {topology.outputs} outputs"
    widths = "-".join(map(str, topology.widths().values()))
    if not topology.stages:
        return widths
    count = len(topology.convolutions)
    return f"{topology.stages[0].source}, {count} convolution{'s' * (count != 1)}, {widths}"


def _activations(network: Net, history: History) -> list[str]:
    """List the activations.

    A cascade has many layers and a bagged ensemble's members differ, so for those each hidden
    activation is named once.
    """
    *hidden, output = (str(layer.activation) for layer in network.layered.layers)
    return [*(hidden if type(history) is History else dict.fromkeys(hidden)), output]


def _training(model: Model, history: History) -> dict[str, Any]:
    """Give the epochs, the last loss and the validation score of a training history."""
    if not isinstance(history, GrowthHistory):
        return {
            "epochs": len(history.loss),
            "final_loss": history.loss[-1] if history.loss else None,
            "validation_score": validation_score_of(history),
        }
    units = model.members[0].layered.hidden_units()
    scores = {
        history.units[at]: each for at, each in zip(history.validated, history.validation_score)
    }
    return {
        "epochs": max(history.epochs, default=0),
        "final_loss": dict(zip(history.units, history.loss)).get(units),
        "validation_score": scores.get(units),
    }


def validation_score_of(history: History) -> float | None:
    """Give the best validation score, or the mean of each member's best.

    Members hold out different rows, so the best of them all would only be the luckiest.
    """
    if not (
        isinstance(history, BagHistory) and 0 < len(history.validation_score) == len(history.member)
    ):
        return max(history.validation_score, default=None)
    scores, runs = np.array(history.validation_score), np.array(history.member)
    return float(np.mean([scores[runs == run].max() for run in np.unique(runs)]))


def layer_rows(model: Model) -> list[dict[str, Any]]:
    """Describe each layer of a convolutional or pruned model, or of one that a user laid out.

    Other models get no rows, since a line of widths says it all. A column that no row fills is left
    out.
    """
    if isinstance(graph := model.members[0].topology, Graph):
        return _labelled_rows(graph)
    topologies = [each.layered for each in model.members]
    if not any(each.stages or any(layer.pruned for layer in each.layers) for each in topologies):
        return []
    rows = [
        {"member": number if len(topologies) > 1 else None, **_row(layer, network)}
        for number, network in enumerate(model.members, 1)
        for layer in (*network.layered.stages, *network.layered.layers)
    ]
    filled = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    return [{name: row[name] for name in filled} for row in rows]


def _labelled_rows(graph: Graph) -> list[dict[str, Any]]:
    """Describe the layers that have names. Each parameter counts for the first that needs it."""
    rows, learnt = [], set(graph.learnt())
    for label, name in graph.labels:
        own = learnt & needed_for(graph.named, [name]).keys()
        learnt -= own
        output = "x".join(map(str, graph.named[name].shape))
        count = sum(graph.named[each].size for each in own)
        rows.append({"layer": label, "output": output, "parameters": count})
    return rows


def _row(layer: Stage | DenseLayer, network: Net) -> dict[str, Any]:
    learnt = [name for name in network.topology.learnt() if name.startswith(f"{layer.name}.")]
    return {
        "layer": layer.name,
        "kind": _kind(layer),
        "activation": None if layer.activation == "identity" else str(layer.activation),
        "output": str(layer.units if isinstance(layer, DenseLayer) else layer.result),
        "parameters": parameter_count(network, learnt),
        "density": _density(layer, network),
        "domain": str(layer.domain) if isinstance(layer, Convolution) and layer.domain else None,
    }


def parameter_count(network: Net, names: list[str]) -> int:
    shapes = network.topology.shapes()
    return sum(math.prod(shapes[name]) for name in names)


def _kind(layer: Stage | DenseLayer) -> str:
    match layer:
        case Convolution():
            return f"convolution {_window_text(layer.window, usual_stride=(1, 1))}"
        case Pooling():
            return f"{layer.takes} pooling {_window_text(layer.window, layer.window.size)}"
        case Normalisation():
            return "batch normalisation"
    return "dense" if isinstance(layer, DenseLayer) else "standardising"


def _window_text(window: Window, usual_stride: tuple[int, int]) -> str:
    size, stride = ("x".join(map(str, each)) for each in (window.size, window.stride))
    return size if window.stride == usual_stride else f"{size}, stride {stride}"


def _density(layer: Stage | DenseLayer, network: Net) -> float | None:
    if not (isinstance(layer, Convolution | DenseLayer) and layer.pruned):
        return None
    weights = network.parameters[layer.weights]
    return int(np.count_nonzero(weights)) / weights.size
