"""The schema of the model file: the JSON keys under which each object is stored.

docs/model-file.md is the specification. The kinds and keys below, and their order, are fixed by
files that already exist. The classes are free to change: when an attribute is renamed, its entry
gains `stored_key="new_name"`. Checkpoints and the server's networks hold a `TrainingState` or a
`History` under the same keys, through `to_record` and `from_record`.
"""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from brisknet import layers
from brisknet.data.column_source import Source
from brisknet.data.decoding import Classes, Decision, MultiLabel, OwnLoss, Regression
from brisknet.data.encoding import ByColumn, Pixels, Selected, Shaped, Unchanged, Windowed
from brisknet.data.forecasts import calendar
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Variable
from brisknet.data.primitives import (
    Coded,
    Cycle,
    Missing,
    OneHot,
    Squashed,
    Standardised,
    Trend,
    Words,
)
from brisknet.data.scales import PixelScale
from brisknet.data.sequences.framing import Framing, LogMel
from brisknet.data.sequences.lagged import Lagged, Traits
from brisknet.data.timing.steps import Step
from brisknet.data.timing.timeline import Timing
from brisknet.data.timing.timetable import Timetable
from brisknet.expressions import Expression
from brisknet.model import graph as g
from brisknet.model.bands import Calibration
from brisknet.model.embedding import Curves, Lookup, Rescaling
from brisknet.model.intervals import Errors
from brisknet.model.model import BagHistory, GrowthHistory, History, TrainingState
from brisknet.model.network import DenseLayer, Topology
from brisknet.model.stages import (
    Convolution,
    Extent,
    InputNormalisation,
    Normalisation,
    Pooling,
    Window,
)
from brisknet.model.winograd import Winograd

Record = TypeVar("Record", bound=History | TrainingState)

_MOST_BYTES_IN_AN_ARRAY = 1 << 28
_KERNEL_SIZES, _COUNTERS = range(2**31), range(2**63)


class StoredClass:
    """A class and its stored keys. Each key holds the attribute of its name, unless `renamed`."""

    def __init__(self, owner: type, keys: str, /, **renamed: str) -> None:
        self.owner = owner
        self.attributes = {key: renamed.get(key, key) for key in keys.split()}

    def values_of(self, instance: object) -> dict[str, Any]:
        return {key: getattr(instance, name) for key, name in self.attributes.items()}

    def build(self, stored: Mapping[str, Any]) -> Any:
        """Make an instance from stored values. A key that is absent takes the class's default."""
        if unknown := stored.keys() - self.attributes.keys():
            raise ValueError(f"a {self.owner.__name__} has no field {min(unknown)!r:.40}")
        return self.owner(**{self.attributes[key]: value for key, value in stored.items()})


class _Timed(StoredClass):
    """An encoding of sequences. Version 1 has one `clock` and one `group` for its timing."""

    def build(self, stored: Mapping[str, Any]) -> Any:
        rest = dict(stored)
        clock, group = (rest.pop(key, None) for key in ("clock", "group"))
        check_part(timing := Timing((clock,) if clock else (), (group,) if group else ()))
        return super().build({"timing": timing} | rest)


KINDS = {
    # Encodings, and their parts
    "unchanged": StoredClass(Unchanged, "width names"),
    "shaped": StoredClass(Shaped, "width names shape holds"),
    "by_column": StoredClass(ByColumn, "sources primitives named"),
    "selected": StoredClass(Selected, "columns kept scales dense"),
    "pixels": StoredClass(Pixels, "height breadth channels scale", breadth="image_width"),
    "pixel_scale": StoredClass(
        PixelScale, "mean spread low high dimmest white keeps_depth is_measured"
    ),
    "windowed": _Timed(Windowed, "framing mean scale labelled sound table timing steps"),
    "lagged": _Timed(
        Lagged, "lags horizon sources forecast mean scale differenced named timing traits"
    ),
    "panel": StoredClass(PanelEncoding, "timing variables horizon lags seasons cycles variation"),
    "variable": StoredClass(
        Variable, "source role categories marks blank_is_zero is_asked_for centre scale is_logged"
    ),
    "calendar_cycle": StoredClass(calendar.Cycle, "period start effects"),
    "timetable": StoredClass(
        Timetable, "name step form anchor first rate is_whole offset zone is_local span"
    ),
    "timing": StoredClass(Timing, "clock group step dropped"),
    "time_step": StoredClass(Step, "size dated weekdays slots"),
    "traits": StoredClass(Traits, "level spread usual floored marks fill"),
    "framing": StoredClass(Framing, "length label_offset normalisation pad period hop"),
    "log_mel": StoredClass(LogMel, "rate bands frame_seconds hop_seconds pre_emphasis"),
    "source": StoredClass(
        Source,
        "name holds note date_order missing low high had_gaps "
        "decimal groups_with_points unit keeps_na",
    ),
    "standardised": StoredClass(Standardised, "name mean scale limit"),
    "squashed": StoredClass(Squashed, "name centre scale limit"),
    "missing": StoredClass(Missing, "name"),
    "cycle": StoredClass(Cycle, "name period"),
    "trend": StoredClass(Trend, "name low high slopes"),
    "one_hot": StoredClass(OneHot, "name categories rare"),
    "coded": StoredClass(Coded, "name categories rare"),
    "words": StoredClass(Words, "name words"),
    # Decodings
    "classes": StoredClass(Classes, "labels width names decision"),
    "decision": StoredClass(Decision, "positive threshold costs"),
    "flags": StoredClass(MultiLabel, "width names"),
    "quantities": StoredClass(Regression, "width mean scale names non_negative sources shape loss"),
    "own_loss": StoredClass(OwnLoss, "name formula guesses"),
    "errors": StoredClass(Errors, "knots quantiles"),
    "calibration": StoredClass(Calibration, "levels by_step by_level"),
    # Networks
    "topology": StoredClass(Topology, "inputs layers embedding stages"),
    "dense": StoredClass(DenseLayer, "name sources units activation limit pruned"),
    "rescaling": StoredClass(Rescaling, "name first_input inputs"),
    "curves": StoredClass(Curves, "name first_input inputs depth waves ramps height"),
    "lookup": StoredClass(Lookup, "name first_input rows units"),
    "extent": StoredClass(Extent, "height width channels"),
    "window": StoredClass(Window, "size stride before after dilation"),
    "intake": StoredClass(InputNormalisation, "name source"),
    "convolution": StoredClass(
        Convolution, "name source window filters activation domain pruned depthwise"
    ),
    "winograd": StoredClass(Winograd, "outputs taps points"),
    "pooling": StoredClass(Pooling, "name source window takes"),
    "normalisation": StoredClass(Normalisation, "name source activation momentum epsilon"),
    # Graphs, and their primitives
    "graph": StoredClass(g.Graph, "nodes logits output_activation dropout running labels"),
    "node": StoredClass(g.Node, "name primitive inputs shape batched"),
    "input": StoredClass(g.Input, "pixels"),
    "parameter": StoredClass(g.Parameter, "learnt penalised pruned"),
    "map": StoredClass(g.Map, "formula dropout"),
    "reduce": StoredClass(g.Reduce, "takes"),
    "all_reduce": StoredClass(g.AllReduce, ""),
    "matmul": StoredClass(g.MatMul, "transposed"),
    "batch_matmul": StoredClass(g.BatchMatMul, ""),
    "convolve": StoredClass(g.Convolve, "layer"),
    "pool": StoredClass(g.Pool, "layer"),
    "embed": StoredClass(g.Embed, "parts"),
    "concat": StoredClass(g.Concat, "axis"),
    "slice": StoredClass(g.Slice, "axis start"),
    "reshape": StoredClass(g.Reshape, ""),
    "transpose": StoredClass(g.Transpose, "order"),
    "delay": StoredClass(g.Delay, "backwards"),
    "switch": StoredClass(g.Switch, ""),
}
"""The parts of a model, by the value of their key "kind"."""

LAYERS: dict[str, type[layers.Layer]] = {name: getattr(layers, name) for name in layers.__all__}
"""The layers that a setting may list, by the value of their key "layer".

Their other keys are their arguments, whose names are public and so as fixed as any here.
"""

_PER_EPOCH = "loss validation_loss validation_score seconds learning_rate"
RECORDS = {
    each.owner: each
    for each in (
        StoredClass(History, _PER_EPOCH),
        StoredClass(GrowthHistory, f"{_PER_EPOCH} units epochs validated"),
        StoredClass(BagHistory, f"{_PER_EPOCH} member"),
        StoredClass(
            TrainingState,
            "seed epochs cases_seen latest_epochs steps solver_steps solver_epochs rate_cuts best "
            "stalled_epochs moments folds",
            cases_seen="samples_seen",
        ),
    )
}
"""The records of training, which are stored without a kind."""

_KIND_OF = {stored.owner: kind for kind, stored in KINDS.items()}
_type_hints = cache(get_type_hints)


def to_record(record: History | TrainingState) -> dict[str, Any]:
    """Copy a history or a training state into plain values, under its stored keys.

    A state's "moments" are left empty, since arrays are stored as tensors.
    """
    values = RECORDS[type(record)].values_of(record)
    return {key: {} if key == "moments" else copy(value) for key, value in values.items()}


def from_record(kind: type[Record], stored: Mapping[str, Any]) -> Record:
    """Make a history or a training state from a copy of what `to_record` gave."""
    record: Record = RECORDS[kind].build({key: copy(value) for key, value in stored.items()})
    return record


def history_class(stored: Mapping[str, Any]) -> type[History]:
    """Tell from its keys which class of history was stored."""
    return GrowthHistory if "units" in stored else BagHistory if "member" in stored else History


def to_json(value: Any) -> Any:
    """Convert a part of a model or a NumPy value. This is the `default` of `json.dumps`."""
    if kind := _KIND_OF.get(type(value)):
        return {"kind": kind, **KINDS[kind].values_of(value)}
    if isinstance(value, Expression):
        return {"kind": "expression", "terms": value.rows()}
    if isinstance(value, np.ndarray):
        plain = value.astype({"M": str, "m": np.int64}.get(value.dtype.kind, value.dtype))
        return {"kind": "array", "dtype": value.dtype.str, "values": plain.tolist()}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r} cannot be stored in a model file")


def from_json(value: Any) -> Any:
    """Rebuild a part of a model from parsed JSON, and check the type of each of its fields."""
    if isinstance(value, list):
        return tuple(map(from_json, value))
    if not isinstance(value, dict):
        return value
    if value["kind"] == "expression":
        return Expression.from_rows(value["terms"])
    if value["kind"] == "array":
        return _array(value["values"], np.dtype(value["dtype"]))
    members = {key: from_json(each) for key, each in value.items() if key != "kind"}
    part = KINDS[value["kind"]].build(members)
    check_part(part)
    return part


def _array(values: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Make an array of a limited size: a few letters of a dtype could ask for gigabytes."""
    if (
        dtype.kind in "Vc"
        or not 0 < dtype.itemsize * max(len(values), 1) <= _MOST_BYTES_IN_AN_ARRAY
    ):
        raise ValueError(f"an array has the type {dtype} for {len(values):,} values")
    if any(isinstance(each, list | dict) for each in values):
        raise ValueError("an array is not a list of plain values")
    return np.array(values, dtype)


def check_part(part: Any) -> None:
    """Check the types in a part of a model, where integers are sizes and floats are finite."""
    _check_types(part, _KERNEL_SIZES, is_finite=True)


def check_record(record: Any) -> None:
    """Check the types in a record of training, where a loss or a score may be infinite or NaN."""
    _check_types(record, _COUNTERS, is_finite=False)


def _check_types(part: Any, integers: range, is_finite: bool) -> None:
    def fits(value: Any, hint: Any) -> bool:
        origin, options = get_origin(hint) or hint, get_args(hint)
        if aliased := getattr(origin, "__value__", None):  # as NDArray is from NumPy 2.5 on
            return fits(value, aliased[options] if options else aliased)
        if origin in (Union, UnionType):
            return any(fits(value, each) for each in options)
        if origin is Literal:
            return isinstance(value, str) and value in options
        if origin is int:
            return type(value) is int and value in integers
        if origin is float:
            return type(value) in (int, float) and (math.isfinite(value) or not is_finite)
        if not isinstance(value, origin):
            return False
        if origin is np.ndarray:
            (kind,) = get_args(options[1])
            return bool(
                value.ndim == 1 and (kind is Any or value.dtype.kind == np.dtype(kind).kind)
            )
        if origin is list or (origin is tuple and options[-1] is ...):
            return all(fits(each, options[0]) for each in value)
        return origin is not tuple or (
            len(value) == len(options) and all(map(fits, value, options))
        )

    kind: type = type(part)
    for name in (each.name for each in fields(part)):
        if not fits(value := getattr(part, name), _type_hints(kind)[name]):
            owner = kind.__name__.lower()
            raise ValueError(f"the field {name} of its {owner} cannot be {value!r:.40}")
