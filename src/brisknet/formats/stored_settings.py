"""Settings as the plain JSON values that a model file holds, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

from brisknet import layers
from brisknet.allowed import Allowed
from brisknet.config.choices import PLACES
from brisknet.config.settings import as_data, check_one
from brisknet.expressions import Expression
from brisknet.formats.stored_keys import LAYERS

_CLASS_WEIGHTS = Allowed(
    "None, 'balanced' or a mapping",
    lambda value: value is None or value == "balanced" or isinstance(value, dict),
)


def to_plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert settings to JSON values, leaving out those that say where work is sent."""
    return {name: _plain(value) for name, value in as_data(settings).items() if name not in PLACES}


def from_plain(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Restore the settings that `to_plain` converted."""
    return {name: _restored(value) for name, value in stored.items()}


def check(stored: Mapping[str, Any]) -> None:
    """Check the layers, and the settings that are used without the checks that a fit makes."""
    settings = from_plain(stored)
    if places := settings.keys() & PLACES:  # a file must not choose where a user's data is sent
        raise ValueError(f"it has the setting {min(places)}, which is never stored")
    check_one("n_jobs", settings.get("n_jobs"))
    _CLASS_WEIGHTS.check("class_weight", settings.get("class_weight"))


def _plain(value: Any) -> Any:
    if hasattr(value, "randint"):
        return None  # a generator has done its work: the training state holds the seed it gave
    if isinstance(value, Mapping):
        return {"pairs": list(value.items())}  # JSON's keys are all text, and labels need not be
    if isinstance(value, layers.Layer):
        name = next(name for name, kind in LAYERS.items() if isinstance(value, kind))
        return {"layer": name, **to_plain(layers.arguments_of(value))}
    if isinstance(value, Expression):
        return {"terms": value.rows()}
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return list(map(_plain, value)) if is_list else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict) and "layer" in value:
        given = dict(value)
        return LAYERS[given.pop("layer")](**from_plain(given))
    if isinstance(value, dict) and "terms" in value:
        return Expression.from_rows(value["terms"])
    if isinstance(value, dict):
        return dict(value["pairs"])
    return tuple(map(_restored, value)) if isinstance(value, list) else value
