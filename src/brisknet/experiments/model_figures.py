"""Pictures of one model: how it learnt, how a cascade is wired, and what it says of a plane."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data import targets
from brisknet.data.decoding import Classes
from brisknet.data.encoding import ByColumn, Selected, Shaped
from brisknet.data.primitives import Squashed, Standardised
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.experiments.figures import figure_at, plain_logarithmic
from brisknet.model.model import BagHistory, GrowthHistory, History, Model
from brisknet.model.network import Net

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 30
_POINTS_A_SIDE, _MOST_ROWS_SHOWN, _MOST_CLASSES_NAMED = 300, 3000, 10
_DEVIATIONS_SHOWN = 2.5


def draw(model: Model, history: History, rows: Table | None, path: Path) -> None:
    """Draw each of the pictures that applies to the model, side by side."""
    network, panels = model.members[0], list[Callable[["Axes"], None]]()
    if isinstance(history, GrowthHistory):
        if len(history.loss) > 1:
            panels.append(partial(_growth, history, network.layered.hidden_units()))
        if network.layered.is_cascade:
            panels.append(partial(_wiring, network))
    elif history.loss:
        panels.append(partial(_learning, history))
    if not network.topology.takes_pixels and _has_plane(model):
        panels.append(partial(_plane, model, rows))
    if not panels:
        raise BrisknetError("there is nothing to draw: this model has no record of its training")
    with figure_at(path, 5.4 * len(panels), 5) as figure:
        for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0]):
            panel(axes)


def _learning(history: History, axes: "Axes") -> None:
    """Draw the loss against the epochs."""
    for label, losses in (("training", history.loss), ("validation", history.validation_loss)):
        if losses:
            axes.plot(
                np.arange(len(losses)) + 1, losses, "o" if len(losses) == 1 else "-", label=label
            )
    across = "epochs, of one network after another" if isinstance(history, BagHistory) else "epochs"
    _label_curves(axes, history, across, "loss")


def _growth(history: GrowthHistory, kept: int, axes: "Axes") -> None:
    """Draw a cascade's error, which stands still while candidates train and falls at each unit."""
    epochs, units = np.array(history.epochs), np.array(history.units)
    tenures = np.flatnonzero(np.diff(units, prepend=units[0]) > 0)
    axes.step(epochs, history.loss, where="post", label="training")
    axes.plot(
        epochs[tenures], np.array(history.loss)[tenures], "oC0", ms=4, label="a unit's tenure"
    )
    if history.validated:
        axes.step(
            epochs[history.validated],
            history.validation_loss,
            "C1",
            where="post",
            label="validation",
        )
    for place in tenures[:: len(tenures) // _MOST_LABELS + 1]:
        point = epochs[place], history.loss[place]
        axes.annotate(str(units[place]), point, (2, 4), textcoords="offset points", fontsize=7)
    if kept in units:
        axes.axvline(epochs[units == kept][-1], color="0.85", lw=6, zorder=0, label=f"kept: {kept}")
    _label_curves(axes, history, "epochs of training candidates", "half the mean squared error")


def _label_curves(axes: "Axes", history: History, across: str, up: str) -> None:
    axes.set(title="Learning curve", xlabel=across, ylabel=up)
    losses = history.loss + history.validation_loss
    if 0 < 10 * min(losses) < max(losses):  # a narrower range would have one label or none
        plain_logarithmic(axes, "y")
    axes.legend(frameon=False)


def _wiring(network: Net, axes: "Axes") -> None:
    """Draw Fahlman's diagram: a value runs along each row, and a unit sums its column."""
    topology, parameters = network.layered, network.parameters
    inputs, hidden, column = topology.inputs, topology.hidden_units(), 0
    width, height = hidden + topology.output.units, 1 + inputs + hidden
    size = min(70.0, max(6.0, (200 / max(width, height)) ** 2))
    wire = min(0.6, 25 / max(width, height))
    for layer in topology.layers:
        weights = np.vstack([parameters[layer.bias], parameters[layer.weights]])
        columns, is_output = column + np.arange(layer.units), layer is topology.output
        tops = np.full(layer.units, height) if is_output else 1 + inputs + columns
        axes.vlines(columns, -0.5, tops, "0.8", lw=wire, zorder=0)
        axes.scatter(columns, tops, 1.5 * size, "white", edgecolors="black", linewidths=0.6)
        sources, units = np.nonzero(weights)
        strengths = weights[sources, units]
        axes.scatter(
            columns[units],
            sources,
            size * (0.1 + 0.9 * np.abs(strengths) / np.abs(strengths).max(initial=1e-30)),
            np.where(strengths > 0, "#d1495b", "#30638e"),
            marker="X" if is_output else "s",
            linewidths=0,
        )
        column += layer.units
    starts = np.concatenate([np.full(1 + inputs, -1), np.arange(hidden)])
    axes.hlines(np.arange(height), starts, width - 0.5, "0.8", lw=wire, zorder=0)
    _label_wiring(axes, inputs, hidden, width)


def _label_wiring(axes: "Axes", inputs: int, hidden: int, width: int) -> None:
    rows = {(1 + inputs) / 2: f"{inputs} inputs"} | (
        {inputs + (1 + hidden) / 2: "units"} if hidden else {}
    )
    if inputs + hidden < 10 * (1 + inputs) and inputs + hidden < 40:
        rows[0] = "bias"
    axes.set_yticks(list(rows), list(rows.values()))
    columns = {(hidden - 1) / 2: f"{hidden} unit{'s' * (hidden > 1)}"} if hidden else {}
    columns[(hidden + width - 1) / 2] = "outputs"
    axes.set_xticks(list(columns), list(columns.values()))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set(title="Cascade", xlabel="squares are frozen; red is positive and blue negative")


def _has_plane(model: Model) -> bool:
    """Tell whether the model has just two inputs, both numeric."""
    if isinstance(model.encoding, Shaped) and model.encoding.holds != "reals":
        return False  # they may be tokens
    return len(_inputs(model)) == 2 and not isinstance(model.encoding, Selected)


def _plane(model: Model, rows: Table | None, axes: "Axes") -> None:
    """Draw the prediction at every point of the plane. With `rows`, mark them and cover them."""
    inputs, points = _inputs(model), _points(model, rows) if rows else None
    across, up = (
        _side(each, None if points is None else points[number])
        for number, each in enumerate(inputs)
    )
    grid = dict(zip((each.name for each in inputs), map(np.ravel, np.meshgrid(across, up))))
    outputs = Predictor(model).outputs(
        _on_plane(model).encode(Table("the plane", grid)), Hardware()
    )
    if isinstance(model.decoding, Classes):
        numbers = model.decoding.numbers(model.decoding.decode(outputs))
        _regions(axes, model.decoding, across, up, numbers.reshape(len(up), -1))
    else:
        values = model.decoding.decode(outputs).reshape(len(up), len(across), -1)[..., 0]
        axes.figure.colorbar(axes.pcolormesh(across, up, values, cmap="RdBu_r", rasterized=True))
        axes.set_title("Prediction" if model.decoding.width == 1 else "The first output")
    if rows and points is not None:
        shown = slice(None, None, len(rows) // _MOST_ROWS_SHOWN + 1)
        colours = _colours(model, rows)[shown]
        across, up = points[:, shown]
        axes.scatter(across, up, s=12, c=colours, edgecolors="black", linewidths=0.3)
    axes.set(xlabel=inputs[0].name, ylabel=inputs[1].name)


def _inputs(model: Model) -> list[Standardised]:
    """Give the centre and scale of each column that is used, or none unless all are numbers."""
    encoding = _on_plane(model)
    if any(each.holds != "numeric" for each in encoding.sources):
        return []
    return [
        each if isinstance(each, Standardised) else Standardised(each.name, each.centre, each.scale)
        for each in encoding.primitives
        if isinstance(each, Standardised | Squashed)
    ]


def _on_plane(model: Model) -> ByColumn:
    """Give the encoding for a table of only the columns that are used."""
    encoding = model.encoding
    if isinstance(encoding, ByColumn):
        used = tuple(each for each in encoding.sources if each.holds != "ignored")
        return ByColumn(used, encoding.primitives)
    names = encoding.names or range(encoding.width)
    return ByColumn.scaling(tuple(Standardised(str(name), 0, 1) for name in names), named=True)


def _points(model: Model, rows: Table) -> NDArray[np.float64]:
    encoding = model.encoding
    if not isinstance(encoding, ByColumn):
        return np.asarray(encoding.encode(rows), float).T
    numbers = {source.name: source.numbers(column) for source, column in encoding.find(rows)}
    return np.array([numbers[each.name] for each in _inputs(model)])


def _side(column: Standardised, values: NDArray[np.float64] | None) -> NDArray[np.float64]:
    """Give the points along one side of the plane."""
    finite = np.empty(0) if values is None else values[np.isfinite(values)]
    if len(np.unique(finite)) < 2:
        reach = _DEVIATIONS_SHOWN * column.scale
        return np.linspace(column.mean - reach, column.mean + reach, _POINTS_A_SIDE)
    margin = 0.05 * float(np.ptp(finite))
    return np.linspace(float(finite.min()) - margin, float(finite.max()) + margin, _POINTS_A_SIDE)


def _regions(axes: "Axes", classes: Classes, across: Any, up: Any, numbers: NDArray[Any]) -> None:
    axes.pcolormesh(across, up, 1 - 0.35 * (1 - _class_colours(numbers)), rasterized=True)
    axes.set_title("Decision regions")
    if len(classes.labels) <= _MOST_CLASSES_NAMED:
        marks = [
            axes.plot([], [], "s", color=f"C{number}")[0] for number in range(len(classes.labels))
        ]
        names = [
            f" {label}"[:20] for label in classes.labels
        ]  # a leading underscore would hide one
        axes.legend(marks, names, loc="upper right", fontsize=8)


def _class_colours(numbers: NDArray[Any]) -> NDArray[np.float64]:
    from matplotlib import colormaps

    return np.asarray(colormaps["tab10"](numbers % 10))[..., :3]


def _colours(model: Model, rows: Table) -> NDArray[np.float64]:
    """Colour each row by its true class, where the table gives it."""
    decoding = model.decoding
    columns = targets.target_columns(
        rows, [each for each in decoding.names if each in rows.columns]
    )
    if isinstance(decoding, Classes) and columns and not any(each.gaps().any() for each in columns):
        labels = targets.labels(targets.label_column(columns), like=decoding.labels)
        return _class_colours(decoding.numbers(labels))
    return np.ones((len(rows), 3))
