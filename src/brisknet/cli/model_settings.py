"""From the options of `train` to the settings of the model that it names."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from brisknet.cli.options import dashed, whole_numbers
from brisknet.cli.output import remark
from brisknet.errors import BrisknetError
from brisknet.settings import (
    AnySettings,
    Architecture,
    CascadeSettings,
    ConvNetSettings,
    Settings,
    TabularSettings,
)

_SHARED = {
    "epochs": "max_iter",
    "validation": "validation_fraction",
    "seed": "random_state",
    "threads": "n_jobs",
}
_OF_LAYERS = {
    "hidden": "hidden_layer_sizes",
    "batch_size": "batch_size",
    "learning_rate": "learning_rate_init",
    "dropout": "dropout",
    "weight_decay": "weight_decay",
}


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_OF_SOLVERS = _same("solver output_activation alpha success_error activation")
_OF_BATCHES = {"schedule": "learning_rate", "momentum": "momentum"}
_OF_IMAGES = _same("solver filters filter_sizes flip crop image_size")
_IMAGE_MODELS = get_args(Architecture)
_SETTING_OF = {
    "tabular": _SHARED | _OF_LAYERS | {"preset": "preset", "members": "n_members"},
    "mlp": _SHARED | _OF_LAYERS | _OF_SOLVERS | _OF_BATCHES | _same("loss restart_after"),
    "cascade": _SHARED | _OF_SOLVERS | _same("algorithm max_units pool_size siblings"),
    **dict.fromkeys(_IMAGE_MODELS, _SHARED | _OF_LAYERS | _OF_BATCHES | _OF_IMAGES),
}
"""For each model, the setting that each option gives."""
_SETTINGS: dict[str, type[AnySettings]] = {
    "tabular": TabularSettings,
    "mlp": Settings,
    "cascade": CascadeSettings,
    **dict.fromkeys(_IMAGE_MODELS, ConvNetSettings),
}
MODEL_OPTIONS = ("model", *dict.fromkeys(name for own in _SETTING_OF.values() for name in own))


def settings_for(given: Mapping[str, Any]) -> AnySettings:
    """From model options by name. What is not given keeps that model's own default."""
    model = given["model"]
    require_owner(given, [model])
    own = _SETTING_OF[model]
    chosen = {own[name]: _value(name, value) for name, value in given.items() if name in own}
    if "validation_fraction" in chosen:
        chosen["early_stopping"] = chosen["validation_fraction"] != 0
    if model in _IMAGE_MODELS:
        chosen.pop("image_size", None)  # it is for the reader, and the network follows
        chosen["architecture"] = model
    return _SETTINGS[model](**chosen)


def implied_model(names: Collection[str], of_images: bool) -> str:
    """For a table, the first model that has all the options."""
    if of_images:
        return str(ConvNetSettings.architecture)
    for_tables = (each for each in _SETTING_OF if each not in _IMAGE_MODELS)
    fitting = (each for each in for_tables if all(has_option(each, name) for name in names))
    if (model := next(fitting, "tabular")) != "tabular":
        remark(f"These options are those of --model {model}, so that is what is trained.")
    return model


def has_option(model: str, name: str) -> bool:
    return name == "model" or name in _SETTING_OF[model]


def require_owner(names: Collection[str], models: Collection[str]) -> None:
    """Each option must belong to one of the models."""
    for name in names:
        if not any(has_option(each, name) for each in models):
            owners = " or ".join(each for each in _SETTING_OF if has_option(each, name))
            raise BrisknetError(
                f"--{dashed(name)} is for --model {owners}, not {' or '.join(models)}"
            )


def option_for(setting: str) -> str | None:
    """The option that gives a parameter of the Python classes."""
    pairs = (pair for own in _SETTING_OF.values() for pair in own.items())
    return next((name for name, each in pairs if each == setting), None)


def _value(name: str, given: Any) -> Any:
    if name in ("hidden", "filters", "filter_sizes"):
        return whole_numbers(given, f"--{dashed(name)}")
    if name == "activation":
        words = given.replace(",", " ").split()
        return words[0] if len(words) == 1 else tuple(words)
    return given
