"""Settings as the plain JSON values that a model file holds, and back."""

from collections.abc import Iterable, Mapping
from typing import Any


def to_plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in settings.items()}


def from_plain(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _restored(value) for name, value in stored.items()}


def _plain(value: Any) -> Any:
    if hasattr(value, "randint"):
        return None  # a generator has done its work: the training state holds the seed it gave
    if isinstance(value, Mapping):
        return {"pairs": list(value.items())}  # JSON's keys are all text, and labels need not be
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(value["pairs"])
    return tuple(value) if isinstance(value, list) else value
