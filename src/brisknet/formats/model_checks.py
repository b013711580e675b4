"""Checking that a model read from a file is consistent, beyond the types of its fields.

Kernels take their sizes on trust, so whatever could make one read out of bounds, or make a later
call fail obscurely, is refused here. Each check raises `ValueError`, which is reported as damage.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from brisknet.allowed import POSITIVE, Allowed, number, one_of
from brisknet.config.choices import HIDDEN_ACTIVATIONS
from brisknet.data.arrays import as_float32, is_finite
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import (
    ByColumn,
    Encoding,
    Pixels,
    Selected,
    Shaped,
    Unchanged,
    Windowed,
)
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.primitives import FAR, Cycle, OfNumbers, Primitive, Squashed, Standardised, Trend
from brisknet.data.scales import PixelScale
from brisknet.data.sequences.framing import LONGEST, Framing, LogMel
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.timing.steps import DAY, Step
from brisknet.data.typical import TYPICAL_ROWS
from brisknet.errors import BrisknetError
from brisknet.expressions import Expression, terms_of
from brisknet.formats import stored_keys
from brisknet.memory import require_room
from brisknet.model import graph as g
from brisknet.model.embedding import inputs_of
from brisknet.model.formulas import LOSSES, is_activation
from brisknet.model.graph_checks import check_graph
from brisknet.model.intervals import SCORES, Intervals
from brisknet.model.model import GrowthHistory, History, Model, TrainingState
from brisknet.model.network import INPUT, Net, Structure, Topology
from brisknet.model.solvers import RULES
from brisknet.model.stages import is_sound


def _is_formula(activation: Any) -> bool:
    return isinstance(activation, Expression) and is_activation(activation)


_MOST_TERMS = 200_000
"""In all the formulas of one graph, since each is compiled."""
_FRACTION = re.compile(r"-?[0-9]{1,9}(/[0-9]{1,9})?")
_STAGE_FIELDS = {
    "activation": one_of(*HIDDEN_ACTIVATIONS) | Allowed("a formula", _is_formula),
    "momentum": number("from 0 to 1", lambda value: 0 <= value <= 1),
    "epsilon": POSITIVE,
    "points": Allowed("plain fractions", lambda value: all(map(_FRACTION.fullmatch, value))),
}
_NOTHING = Allowed("null", lambda value: value is None)
_SECONDS = number("from 0.001 to 0.1", lambda value: 0.001 <= value <= 0.1)
_SERIES = Allowed(
    "some sources of numbers", lambda value: all(it.holds in ("numeric", "date") for it in value)
)
_MOMENTS = {moment for rule in RULES.values() for moment in rule.moments}


def checked_topology(description: dict[str, Any]) -> Structure:
    """Rebuild a structure, and check its graph or its image stages before any shape is computed."""
    topology: Structure = stored_keys.from_json(description)
    if isinstance(topology, g.Graph):
        _check_graph(topology)
    else:
        for stage in topology.stages:
            _check_stage(stage)
    return topology


def _check_graph(graph: g.Graph) -> None:
    terms = 0
    for primitive in (node.primitive for node in graph.nodes):
        match primitive:
            case g.Convolve(layer) | g.Pool(layer):
                _check_stage(layer)
                _require(not getattr(layer, "domain", None), "plain filters")
            case g.Parameter(pruned=pruned):
                _require(not pruned, "whole weights")
            case g.Map(formula):
                terms += len(terms_of(formula))
    if terms > _MOST_TERMS:
        raise ValueError(f"its formulas have {terms:,} terms, and the limit is {_MOST_TERMS:,}")
    try:
        check_graph(graph)
    except BrisknetError as error:
        raise ValueError(str(error)) from None


def check_model(model: Model) -> None:
    """Check that the encoding, the networks and the decoding are sound and fit each other."""
    encoding, members, decoding = model.encoding, model.members, model.decoding
    stored_keys.check_part(replace(model, typical=None, histories=None))
    _check_encoding(encoding, decoding)
    _check_sequence_encoding(encoding, decoding)
    if not members or not all(_fits(each, model) for each in members):
        raise ValueError("its networks do not match their description")
    for each in members:
        require_room(_floats_made(each.topology), "what its layers make of one image")
    if not all(is_finite(array) for each in members for array in each.parameters.values()):
        raise ValueError("a weight is NaN or infinite")
    _check_mean(model)
    if model.intervals:
        _check_intervals(model.intervals, model)
    if (typical := model.typical) is not None:
        is_fitting = typical.shape == (TYPICAL_ROWS, encoding.width) and typical.dtype == np.float32
        _require(is_fitting and is_finite(typical), "typical rows of its inputs")


def _check_mean(model: Model) -> None:
    if shares := model.shares:
        is_mean = min(shares) >= 0 and math.isclose(sum(shares), 1, rel_tol=1e-6)
        _require(is_mean and len(shares) == len(model.members), "a share for each member")
    if model.combination == "logits":
        _require(all(isinstance(each.topology, Topology) for each in model.members), "layers")


def _check_intervals(intervals: Intervals, model: Model) -> None:
    stored_keys.check_part(intervals)
    decoding, spread = model.decoding, intervals.spread
    is_fitting = isinstance(decoding, Regression) and len(intervals.errors) == decoding.width
    _require(is_fitting, "errors for each target")
    for each in intervals.errors:
        has_rows = each.knots and np.shape(each.quantiles) == (len(each.knots), len(SCORES))
        is_sorted = (
            has_rows and (np.diff(each.knots) > 0).all() and np.diff(each.quantiles).min() >= 0
        )
        _require(is_sorted, "rising quantiles of its errors")
    if spread:
        is_sound = _fits(spread, model) and all(map(is_finite, spread.parameters.values()))
        _require(is_sound and spread.topology.output_activation == "exp", "a network of spreads")


def check_training(estimator: str, model: Model, history: History, state: TrainingState) -> None:
    """Check that the named estimator can predict with the model and train it further.

    An estimator of another name is left to whoever opens it, since it may be a newer one.
    """
    family = estimator.removesuffix("Classifier").removesuffix("Regressor")
    if family in ("MLP", "Tabular", "Cascade", "ConvNet", "Net", "Forecaster"):
        is_fitting = (
            estimator.endswith("Classifier") != isinstance(model.decoding, Regression)
            and (estimator == "Forecaster") == isinstance(model.encoding, PanelEncoding)
            and (family == "ConvNet") == _is_convolutional(model)
            and (family == "Net") == isinstance(model.encoding, Shaped)
            and (family == "Cascade") == isinstance(history, GrowthHistory)
        )
        if family == "Tabular":
            is_fitting &= _has_tabular_activations(model)
            is_fitting &= len(state.folds) >= len(model.members)
        if not is_fitting:
            raise ValueError(f"it is not a model that a {estimator} can hold")
    if isinstance(history, GrowthHistory) and isinstance(model.encoding, Shaped):
        raise ValueError("its history is a cascade's")
    if isinstance(history, GrowthHistory) and max(history.validated, default=-1) >= len(
        history.units
    ):
        raise ValueError("its history lacks some of the sizes that it tried")
    _check_moments(model, state, is_by_member=family == "Tabular")


def _is_convolutional(model: Model) -> bool:
    is_graph = isinstance(model.members[0].topology, g.Graph)
    return isinstance(model.encoding, Pixels | Windowed if is_graph else Pixels)


def _floats_made(structure: Structure) -> int:
    if isinstance(structure, g.Graph):
        return sum(node.size for node in structure.nodes)
    return structure.image_floats()


def _fits(network: Net, model: Model) -> bool:
    """Tell whether a network's layers, arrays and widths agree with each other and the model."""
    topology, arrays = network.topology, network.parameters
    is_graph = isinstance(topology, g.Graph)
    return (
        is_graph == isinstance(model.members[0].topology, g.Graph)
        and (
            isinstance(model.encoding, Pixels | Windowed)
            or is_graph == isinstance(model.encoding, Shaped | PanelEncoding)
        )
        and (
            isinstance(model.encoding, Shaped)
            or topology.takes_pixels == isinstance(model.encoding, Pixels)
        )
        and (is_graph or _is_sound(network.layered, model.encoding))
        and (topology.inputs, topology.outputs) == (model.encoding.width, model.decoding.width)
        and topology.takes_pixels == model.members[0].topology.takes_pixels
        and {name: each.shape for name, each in arrays.items()} == topology.shapes()
        and all(each.size and each.dtype == np.float32 for each in arrays.values())
    )


def _is_sound(topology: Topology, encoding: Encoding) -> bool:
    known = {INPUT}
    for layer in topology.layers:
        if (
            layer.name in known
            or not known >= set(layer.sources)
            or not is_activation(layer.activation)
            or (layer.activation == "softmax" and layer is not topology.output)
            or (layer.limit or 0) < 0
        ):
            return False
        known.add(layer.name)
    parts = topology.embedding
    return (
        isinstance(topology.output.activation, str)
        and all(0 <= each.first_input < inputs_of(each).stop <= topology.inputs for each in parts)
        and len({each.name for each in parts}) == len(parts)
        and not (parts and topology.stages)
        and is_sound(topology.stages, getattr(encoding, "shape", None))
    )


def _check_stage(stage: object) -> None:
    """Check the fields of an image stage, and those of its extent, window and domain."""
    for name, value in vars(stage).items():
        if name in _STAGE_FIELDS:
            _STAGE_FIELDS[name].check(f"a stage's {name}", value)
        elif is_dataclass(value):
            _check_stage(value)


def _check_encoding(encoding: Encoding, decoding: Decoding) -> None:
    if isinstance(encoding, Shaped):
        _require(
            encoding.shape and math.prod(encoding.shape) == encoding.width, "its input's shape"
        )
    match encoding:
        case ByColumn():
            _check_columns(encoding)
            for trend in (each for each in encoding.primitives if isinstance(each, Trend)):
                _require(len(trend.slopes) == trend.width * decoding.width, "a trend's slopes")
                _require(is_finite(as_float32(np.array(trend.slopes))), "finite slopes")
        case Windowed(table=ByColumn() as table) | Windowed(steps=ByColumn() as table):
            _check_columns(table)
        case Pixels(scale=PixelScale(white=white, spread=spread)):
            _require(spread >= 0 and (white is None or white >= 1), "a sound scale for its pixels")
        case Unchanged(names=tuple() as names):
            _require(len(set(names)) == len(names) == encoding.width, "a name for each input")
        case Selected(kept=kept, scales=scales):
            places = np.concatenate([[-1], kept, [encoding.columns]])
            _require((np.diff(places) > 0).all(), "columns that the matrix has, in order")
            is_sound = len(scales) == len(kept) and np.isfinite(scales).all() and scales.all()
            _require(is_sound, "a scale for each column")
    _check_targets(decoding)


def _check_columns(encoding: ByColumn) -> None:
    holds = {each.name: each.holds for each in encoding.sources}
    _require(len(holds) == len(encoding.sources), "a name of its own for each column")
    for each in encoding.primitives:
        kinds = ("numeric", "date") if isinstance(each, OfNumbers) else ("categorical", "text")
        _require(holds.get(each.name) in kinds, f"a fitting column for the input {each.name!r:.40}")
        _require(_has_sound_scale(each), f"a sound scale for the input {each.name!r:.40}")


def _has_sound_scale(primitive: Primitive) -> bool:
    match primitive:
        case Standardised(scale=scale, limit=limit):
            return scale != 0 and (limit or 0) >= 0
        case Squashed(scale=scale, limit=limit):
            return scale > 0 and 0 < limit <= FAR
        case Cycle(period=period):
            return period > 0
        case Trend(low=low, high=high):
            return high / 2 > low / 2
    return True


def _check_targets(decoding: Decoding) -> None:
    if isinstance(decoding, Classes):
        count = len(decoding.labels)
        _require(
            decoding.width == count or (decoding.width, count) == (1, 2), "a label for each output"
        )
        _require(_are_labels(decoding.labels.tolist()), "a label of its own for each class")
        if decision := decoding.decision:
            is_sound = decision.positive < 2 and len(decision.costs) in (0, 2)
            _require(is_sound and (decoding.width, count) == (1, 2), "two classes to decide on")
    elif isinstance(decoding, Regression):
        shapes = {np.shape(decoding.mean), np.shape(decoding.scale)}
        _require(shapes <= {(), (1,), (decoding.width,)}, "a mean and a scale for each output")
        _require(len(decoding.non_negative) in (0, decoding.width), "a floor for each output")
        _require(not decoding.shape or math.prod(decoding.shape) == decoding.width, "y's shape")
        if loss := decoding.loss:
            is_loss = set(loss.formula.leaves("variable")) <= {0, 1}
            is_loss &= not loss.formula.leaves("scalar")
            _require(is_loss and len(loss.guesses) == decoding.width, "a sound loss")


def _are_labels(labels: Sequence[Any]) -> bool:
    return None not in labels and len(set(labels)) == len(labels)


def _require(holds: Any, wanted: str) -> None:
    if not holds:
        raise ValueError(f"it lacks {wanted}")


def _whole(least: int, most: int = 2**31 - 1) -> Allowed:
    text = f"a whole number from {least:,} to {most:,}"
    return Allowed(text, lambda value: type(value) is int and least <= value <= most)


_SEQUENCE_FIELDS: dict[type, Mapping[str, Allowed]] = {
    Framing: {
        **dict.fromkeys(("length", "hop"), _whole(1, LONGEST)),
        "period": _NOTHING | POSITIVE,
    },
    LogMel: {
        "rate": _whole(1_000, 768_000),
        "bands": _whole(1, 256),
        "frame_seconds": _SECONDS,
        "hop_seconds": _SECONDS,
        "pre_emphasis": number("from 0 to 1", lambda value: 0 <= value <= 1),
    },
    Step: {"size": POSITIVE},
    Lagged: {**dict.fromkeys(("lags", "horizon", "forecast"), _whole(1)), "sources": _SERIES},
}
"""The ranges of some fields, whose types `stored_keys` has checked."""


def _check_sequence_encoding(encoding: Encoding, decoding: Decoding) -> None:
    if isinstance(encoding, Windowed):
        _check_sequence_fields(encoding.framing, encoding.sound, encoding.timing.step)
        _check_windows(encoding)
    elif isinstance(encoding, Lagged):
        _check_sequence_fields(encoding, encoding.timing.step)
        _check_lags(encoding, decoding)


def _check_sequence_fields(*parts: object) -> None:
    for part in parts:
        for name, allowed in _SEQUENCE_FIELDS.get(type(part), {}).items():
            allowed.check(name, getattr(part, name))


@np.errstate(over="ignore")
def _check_windows(encoding: Windowed) -> None:
    framing, sound, table = encoding.framing, encoding.sound, encoding.table
    if framing.label_offset >= framing.length:
        raise ValueError("the label's offset is outside the window")
    if sound and table:
        raise ValueError("its frames are both of sound and of a table")
    features = sound.bands if sound else table.width if table else len(encoding.mean)
    _check_scaling(encoding.mean, encoding.scale, features)
    if not is_finite(as_float32(np.array([encoding.mean, 1 / encoding.scale]))):
        raise ValueError("its norms are beyond float32's range")


def _check_lags(encoding: Lagged, decoding: Decoding) -> None:
    width = encoding.horizon * encoding.forecast
    if encoding.forecast > encoding.columns or encoding.lags <= encoding.differenced:
        raise ValueError("it has too few series or lags")
    if not (isinstance(decoding, Regression) and decoding.width == width):
        raise ValueError("its outputs are not the steps that it forecasts")
    if len(encoding.traits) not in (0, encoding.columns):
        raise ValueError("its series do not have their traits each")
    if any(each.spread <= 0 for each in encoding.traits):
        raise ValueError("a series' spread is not positive")
    step = encoding.timing.step
    if step and (step.weekdays or step.slots) and not 1 <= step.size <= DAY:
        raise ValueError("its step does not fit its calendar")
    _check_scaling(encoding.mean, encoding.scale, encoding.columns)
    _check_values(np.array(decoding.mean, float), np.array(decoding.scale, float))


def _check_scaling(mean: Any, scale: Any, count: int) -> None:
    if not all(
        isinstance(each, np.ndarray) and each.dtype.kind == "f" and each.shape == (count,)
        for each in (mean, scale)
    ):
        raise ValueError("its features do not have a mean and a scale each")
    _check_values(mean, scale)


def _check_values(mean: Any, scale: Any) -> None:
    if not (np.isfinite(mean).all() and np.isfinite(scale).all() and (scale > 0).all()):
        raise ValueError("a mean or a scale is not finite, or a scale is not above 0")


def _has_tabular_activations(model: Model) -> bool:
    """Check what no setting names, and so what training on would not compare."""
    outputs = ["identity", "exp"] if isinstance(model.decoding, Regression) else LOSSES["log_loss"]
    return all(
        layer.activation in (outputs if layer is each.layered.output else HIDDEN_ACTIVATIONS)
        for each in model.members
        for layer in each.layered.layers
    )


def _check_moments(model: Model, state: TrainingState, is_by_member: bool) -> None:
    shapes = {
        (f"{number}/{name}" if is_by_member else name): each.shape
        for number, member in enumerate(model.members if is_by_member else model.members[:1])
        for name, each in member.parameters.items()
    }
    for name, values in state.moments.items():
        parameter, _, moment = name.rpartition(".")
        if moment not in _MOMENTS or shapes.get(parameter) != values.shape:
            raise ValueError(f"the solver's moment {name!r:.60} fits no parameter")
