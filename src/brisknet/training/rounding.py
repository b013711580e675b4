"""Rounding a trained network to int8: choosing its grids, and fine-tuning with them simulated."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet import math as bm
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import predictor_of
from brisknet.config.settings import MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.features import Features
from brisknet.errors import BrisknetError
from brisknet.expressions import NUMPY, traced
from brisknet.model import graph as g
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.frozen import Frozen
from brisknet.model.graph import Graph, Node
from brisknet.model.integers import HIGHEST, LOWEST, Grid, Layout, Rounded, keeps_its_grid
from brisknet.model.model import TrainingState
from brisknet.model.network import Net
from brisknet.model.tensors import GraphBuilder, concat
from brisknet.training.descent import Descent

_VALUES_MEASURED, _FEWEST_MEASURED, _VALUES_TRIED = 1 << 24, 64, 1 << 16
_SHRINKINGS = 0.85 ** np.arange(24)
"""The shares of a tensor's range that are tried for its grid."""
_LOGIT_STEPS = 2**16
_BATCH, _BATCHES_A_ROUNDING, _MOST_STEPS, _FEWEST_STEPS, _WORK = 64, 4, 2000, 300, 5e10
_RATE = 0.005
"""As a share of the usual distance between two weights' codes."""


def _simulated(x: Any, scale: Any, low: Any, high: Any) -> Any:
    """Round to a grid. The gradient passes as if there were only the clipping."""
    within = bm.clip(x, low, high)
    return within + bm.stop_gradient(bm.round(within / scale) * scale - within)


def calibrated(network: Net, features: Features, hardware: Hardware) -> Rounded:
    """Choose the grids that suit what a network makes of some samples."""
    layout = Layout(frozen := Frozen.of(network).with_constants_worked_out())
    nodes = [*layout.measured(), frozen.nodes[frozen.logits]]
    count = max(_FEWEST_MEASURED, _VALUES_MEASURED // sum(each.size for each in nodes))
    some = features[np.unique(np.linspace(0, len(features) - 1, count).astype(int))]
    *values, logits = values_of(frozen, nodes, some, hardware)
    if not all(np.isfinite(each).all() for each in (*values, logits)):
        raise BrisknetError("the network's values overflow on this data, so they fit no int8")
    grids = {node.name: _grid_for(own, node, layout) for node, own in zip(nodes, values)}
    for node in layout.nodes:
        if keeps_its_grid(node) and node.name not in layout.wide:
            grids[node.name] = grids[node.inputs[0]]
    unit = 2.0 ** np.ceil(np.log2(np.abs(logits).max() + 1e-20)) / _LOGIT_STEPS
    return Rounded(frozen, grids, float(unit))


def values_of(
    frozen: Frozen, nodes: list[Node], features: Features, hardware: Hardware
) -> list[NDArray[np.float32]]:
    """Compute some nodes in float, as a row for each sample."""
    builder = GraphBuilder(_input_first(frozen.nodes), trusting=True)
    joined = concat([builder[each.name].flatten() for each in nodes])
    graph = Graph(tuple(_input_first(g.needed_for(builder.nodes, [joined.name]))), joined.name)
    parameters = {name: frozen.constants[name].astype(np.float32) for name in graph.parameters}
    values = predictor_of(Net(graph, parameters)).outputs(features, hardware)
    return np.split(values, np.cumsum([each.size for each in nodes[:-1]], dtype=int), axis=1)


def _input_first(nodes: dict[str, Node]) -> list[Node]:
    return sorted(nodes.values(), key=lambda each: not isinstance(each.primitive, g.Input))


def _grid_for(values: NDArray[np.float32], node: Node, layout: Layout) -> Grid:
    """Find the grid that leaves the least squared error, after any formula that alone reads it."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    if node is layout.entry and high - low <= HIGHEST - LOWEST and (values % 1 == 0).all():
        return Grid(1, LOWEST - int(low)) if high - low > 1 else Grid.over(low, high)
    tried = np.random.default_rng(0).choice(values.ravel(), _VALUES_TRIED).astype(float)
    readers = [each for each in layout.nodes if node.name in each.inputs]
    is_curved = (
        len(readers) == 1
        and isinstance(readers[0].primitive, g.Map)
        and not layout.is_sum(readers[0])
    )

    def seen(values: NDArray[Any]) -> Any:
        return layout.formula(readers[0], {node.name: values}) if is_curved else values

    def error(ends: tuple[float, float]) -> float:
        grid = Grid.over(*ends)
        return float(
            np.nan_to_num(
                np.square(seen(grid.values(grid.codes(tried))) - exact).mean(), nan=np.inf
            )
        )

    exact, ends = seen(tried), (low, high)
    ends = min(((low, high * each) for each in _SHRINKINGS), key=error)
    return Grid.over(
        *min(((low * each, ends[1]) for each in _SHRINKINGS[: 1 + 23 * (low < 0)]), key=error)
    )


def fine_tuned(
    rounded: Rounded, activation: str, features: NDArray[Any], hardware: Hardware
) -> Rounded:
    """Train a network, with its rounding simulated, to give the outputs that it gave in float.

    Its activations are rounded in the graph. Its weights are rounded between every few steps, whose
    changes go to the unrounded ones.
    """
    frozen, (graph, fixed) = rounded.frozen, _simulation(rounded, activation)
    (logits,) = values_of(frozen, [frozen.nodes[frozen.logits]], features, hardware)
    targets = np.asarray(ACTIVATIONS[graph.output_activation](NUMPY, logits), np.float32)
    products = rounded.layout.products
    spacing = np.median(np.concatenate([rounded.weights_of(each).scales for each in products]))
    steps = int(np.clip(_WORK / (_BATCH * frozen.multiply_adds()), _FEWEST_STEPS, _MOST_STEPS))
    order = np.random.default_rng(0).integers(len(targets), size=steps * _BATCH)
    data = Dataset(np.ascontiguousarray(features), np.ascontiguousarray(targets), None, order)
    settings = MLPSettings(
        loss="squared_error" if graph.output_activation == "identity" else "log_loss",
        alpha=0,
        batch_size=_BATCH,
        max_iter=1,
        learning_rate="cosine",
        learning_rate_init=float(_RATE * spacing),
    )
    weights = {
        name: frozen.constants[name].astype(np.float32)
        for name in graph.parameters
        if name not in fixed
    }
    solver = Descent(
        hardware.backend(graph, _BATCH), settings, TrainingState(0), Regression(graph.outputs)
    )
    for done in range(0, len(order), stride := _BATCH * _BATCHES_A_ROUNDING):
        present = replace(rounded, frozen=replace(frozen, constants=frozen.constants | weights))
        start = weights | dict(_on_their_grids(present, products))
        solver.restore(start | fixed)
        solver.train_on(data, order[done : done + stride], done)
        after = solver.parameters()
        weights = {name: each + (after[name] - start[name]) for name, each in weights.items()}
    return replace(rounded, frozen=replace(frozen, constants=frozen.constants | weights))


def _on_their_grids(rounded: Rounded, products: list[Node]) -> Iterator[tuple[str, NDArray[Any]]]:
    for node in products:
        own = rounded.weights_of(node)
        values = (own.codes * own.scales).astype(np.float32)
        yield node.inputs[1], values.T if node.primitive == g.MatMul(transposed=True) else values


def _simulation(rounded: Rounded, activation: str) -> tuple[Graph, dict[str, NDArray[np.float32]]]:
    """Give the graph that rounds each tensor to its grid, and the parameters that those are."""
    frozen, layout, rounding = rounded.frozen, rounded.layout, g.Map(traced(_simulated, 4))
    learnt = {name for it in layout.products for name in it.inputs[1:]}
    measured = {it.name for it in layout.measured()}
    nodes, fixed = list[Node](), dict[str, NDArray[np.float32]]()
    for node in _input_first(frozen.nodes):
        if isinstance(node.primitive, g.Parameter):
            nodes.append(replace(node, primitive=g.Parameter(learnt=node.name in learnt)))
        elif node.name in measured:
            grid, exact = rounded.grids[node.name], replace(node, name=f"{node.name}, exact")
            values = {"scale": grid.scale, "low": grid.values(LOWEST), "high": grid.values(HIGHEST)}
            own = {
                f"{node.name}, {role}": np.array([it], np.float32) for role, it in values.items()
            }
            nodes += [
                exact,
                *(Node(name, g.Parameter(learnt=False), (), (1,), False) for name in own),
            ]
            nodes.append(replace(node, primitive=rounding, inputs=(exact.name, *own)))
            fixed |= own
        else:
            nodes.append(node)
    is_probability = activation in ("softmax", "logistic")
    return Graph(tuple(nodes), frozen.logits, activation if is_probability else "identity"), fixed
