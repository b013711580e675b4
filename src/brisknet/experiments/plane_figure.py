"""What a model of two numeric inputs says at every point of their plane."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.predictor import Predictor
from brisknet.data import targets
from brisknet.data.decoding import Classes
from brisknet.data.encoding import ByColumn, Standardised
from brisknet.data.table import Table
from brisknet.model.model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_A_SIDE, _MOST_ROWS_SHOWN, _MOST_CLASSES_NAMED = 300, 3000, 10
_DEVIATIONS_SHOWN = 2.5


def applies_to(model: Model) -> bool:
    return model.encoding.width == len(_inputs(model)) == 2


def draw(model: Model, rows: Table | None, axes: "Axes") -> None:
    """With `rows` it marks them, and covers their range."""
    inputs = _inputs(model)
    features = model.encoding.encode(rows) if rows else None
    sides = [_side(None if features is None else features[:, number]) for number in (0, 1)]
    grid = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2)
    outputs = Predictor(model).outputs(grid, None)
    across, up = (side * each.scale + each.mean for side, each in zip(sides, inputs))
    if isinstance(model.decoding, Classes):
        numbers = model.decoding.numbers(model.decoding.decode(outputs))
        _regions(axes, model.decoding, across, up, numbers.reshape(len(up), -1))
    else:
        values = model.decoding.decode(outputs).reshape(len(up), len(across), -1)[..., 0]
        axes.figure.colorbar(axes.pcolormesh(across, up, values, cmap="RdBu_r", rasterized=True))
        axes.set_title("Prediction" if model.decoding.width == 1 else "The first output")
    if rows and features is not None:
        shown = slice(None, None, len(features) // _MOST_ROWS_SHOWN + 1)
        points = [
            features[shown, number] * each.scale + each.mean for number, each in enumerate(inputs)
        ]
        axes.scatter(
            points[0],
            points[1],
            s=12,
            c=_colours(model, rows)[shown],
            edgecolors="black",
            linewidths=0.3,
        )
    axes.set(xlabel=inputs[0].name, ylabel=inputs[1].name)


def _inputs(model: Model) -> list[Standardised]:
    encoding = model.encoding
    if isinstance(encoding, ByColumn):
        return [each for each in encoding.columns if isinstance(each, Standardised)]
    return [Standardised(str(name), 0, 1) for name in encoding.names or range(encoding.width)]


def _side(values: NDArray[np.float32] | None) -> NDArray[np.float64]:
    if values is None or values.min() == values.max():
        return np.linspace(-_DEVIATIONS_SHOWN, _DEVIATIONS_SHOWN, _POINTS_A_SIDE)
    margin = 0.05 * float(np.ptp(values))
    return np.linspace(float(values.min()) - margin, float(values.max()) + margin, _POINTS_A_SIDE)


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
    """By each row's true class, where the table gives it."""
    decoding = model.decoding
    if isinstance(decoding, Classes) and (decoding.name in rows.columns or rows.answers):
        column = targets.label_column(targets.answer_columns(rows, decoding.name))
        return _class_colours(decoding.numbers(targets.labels(column, like=decoding.labels)))
    return np.ones((len(rows), 3))
