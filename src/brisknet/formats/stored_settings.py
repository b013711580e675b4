"""Settings as the plain JSON values that a model file holds, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

from brisknet import layers
from brisknet.config.settings import PLACES

_LAYERS = {name: getattr(layers, name) for name in layers.__all__}


def to_plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in settings.items() if name not in PLACES}


def from_plain(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _restored(value) for name, value in stored.items()}


def _plain(value: Any) -> Any:
    if hasattr(value, "randint"):
        return None  # a generator has done its work: the training state holds the seed it gave
    if isinstance(value, Mapping):
        return {"pairs": list(value.items())}  # JSON's keys are all text, and labels need not be
    if isinstance(value, layers.Layer):
        name = next(name for name, kind in _LAYERS.items() if isinstance(value, kind))
        return {"layer": name, **to_plain(vars(value))}
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return list(map(_plain, value)) if is_list else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict) and "layer" in value:
        given = dict(value)
        return _LAYERS[given.pop("layer")](**given)
    if isinstance(value, dict):
        return dict(value["pairs"])
    return tuple(map(_restored, value)) if isinstance(value, list) else value
