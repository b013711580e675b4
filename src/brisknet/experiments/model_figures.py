"""Pictures of one model: how it learnt, how a cascade is wired, and what it says of a plane."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.experiments import plane_figure
from brisknet.experiments.figures import figure_at, plain_logarithmic
from brisknet.model.model import BagHistory, GrowthHistory, History, Model
from brisknet.model.network import Net

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 30


def draw(model: Model, history: History, rows: Table | None, path: Path) -> None:
    network, panels = model.members[0], list[Callable[["Axes"], None]]()
    if isinstance(history, GrowthHistory):
        if len(history.loss) > 1:
            panels.append(partial(_growth, history, network.topology.hidden_units()))
        if network.topology.is_cascade:
            panels.append(partial(_wiring, network))
    elif history.loss:
        panels.append(partial(_learning, history))
    if not network.topology.stages and plane_figure.applies_to(model):
        panels.append(partial(plane_figure.draw, model, rows))
    if not panels:
        raise BrisknetError("there is nothing to draw: this model has no record of its training")
    with figure_at(path, 5.4 * len(panels), 5) as figure:
        for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0]):
            panel(axes)


def _learning(history: History, axes: "Axes") -> None:
    for label, losses in (("training", history.loss), ("validation", history.validation_loss)):
        if losses:
            axes.plot(
                np.arange(len(losses)) + 1, losses, "o" if len(losses) == 1 else "-", label=label
            )
    across = "epochs, of one network after another" if isinstance(history, BagHistory) else "epochs"
    _label_curves(axes, history, across, "loss")


def _growth(history: GrowthHistory, kept: int, axes: "Axes") -> None:
    """The network's error stands still while candidates train, and falls at each tenure."""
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
    """Fahlman's diagram: a value runs along each row, and a unit sums what crosses its column."""
    topology, parameters = network.topology, network.parameters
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
