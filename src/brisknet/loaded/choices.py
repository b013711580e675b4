"""Which settings a `brisknet.Network` has for each kind of model, and their values as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from reprlib import repr as briefly
from typing import Any, Literal, TypeAlias

from brisknet.config.declaring import declared_in
from brisknet.config.settings import CascadeSettings, ColumnSettings, MLPSettings, ParallelSettings
from brisknet.errors import BrisknetError

Plain: TypeAlias = dict[str, Any]

ModelName = Literal["mlp", "cascade"]
TaskName = Literal["classification", "multilabel", "regression"]
StopName = Literal["epochs", "success", "max_units", "stalled", "time"]

SETTINGS: dict[str, type[MLPSettings | CascadeSettings]] = {
    "mlp": MLPSettings,
    "cascade": CascadeSettings,
}
OUTLINE = ("model", "task", "inputs", "outputs")
"""The settings that every network has, whatever its kind."""
TOPOLOGY = {
    "mlp": (*OUTLINE, "hidden_layer_sizes", "activation", "output_activation"),
    "cascade": (*OUTLINE, "units", "output_activation"),
}
"""The settings that give a network its shape."""
_OF_A_WHOLE_FIT = {
    *(each.name for kind in (ParallelSettings, ColumnSettings) for each in fields(kind)),
    *("early_stopping", "validation_fraction", "success_error", "max_fun", "warm_start", "verbose"),
}
"""Settings that a loaded network lacks, as its caller divides the data and says when to stop."""
_UNUSED = {"mlp": _OF_A_WHOLE_FIT, "cascade": {*_OF_A_WHOLE_FIT, "n_iter_no_change"}}
PARAMETERS = {
    model: tuple(
        each.name for each in fields(kind) if each.name not in {*TOPOLOGY[model], *_UNUSED[model]}
    )
    for model, kind in SETTINGS.items()
}
"""The settings of training, such as the solver and its learning rate."""
_SWITCHES = {
    each.name
    for kind in SETTINGS.values()
    for each in declared_in(kind).values()
    if each.type is bool
}
_LARGEST = 1e38
"""About the largest number that float32 holds."""


def plain(values: Mapping[str, Any]) -> Plain:
    """Convert values to JSON's types, so that each means the same here as on a server."""
    return {name: _plain(name, value) for name, value in values.items()}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value := _without_numpy(value), Iterable) and not isinstance(
        value, str | Mapping
    ):
        return [_single(name, _without_numpy(each)) for each in value]
    return _single(name, value)


def _without_numpy(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _single(name: str, value: Any) -> Any:
    if isinstance(value, bool) and name not in _SWITCHES:  # it would pass for a whole number
        raise BrisknetError(f"{name} cannot be {value}")
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float) and abs(value) <= _LARGEST:
        return value
    raise BrisknetError(
        f"{name} must be a finite number, text, None or a list of such, not {briefly(value)}"
    )
