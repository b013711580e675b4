"""From the options of `train` to the settings of the model that it names."""

from typing import Any

import typer

from brisknet.cli.options import typed, whole_numbers
from brisknet.cli.output import remark
from brisknet.errors import BrisknetError
from brisknet.settings import AnySettings, CascadeSettings, Settings, TabularSettings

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
_SETTING_OF = {
    "tabular": _SHARED | _OF_LAYERS | {"preset": "preset", "members": "n_members"},
    "mlp": _SHARED
    | _OF_LAYERS
    | _OF_SOLVERS
    | _same("loss restart_after")
    | {"schedule": "learning_rate"},
    "cascade": _SHARED | _OF_SOLVERS | _same("algorithm max_units pool_size siblings"),
}
"""For each model, the setting that each option gives."""
_SETTINGS: dict[str, type[AnySettings]] = {
    "tabular": TabularSettings,
    "mlp": Settings,
    "cascade": CascadeSettings,
}


def settings_for(model: str | None, context: typer.Context) -> AnySettings:
    """What the user did not type keeps that model's own default."""
    flags = {name: flag for name, flag in typed(context).items() if _owners(name)}
    model = model or _implied(flags)
    own, chosen = _SETTING_OF[model], {}
    for name, flag in flags.items():
        if name not in own:
            owners = " or ".join(_owners(name))
            raise BrisknetError(f"{flag} is for --model {owners}, not {model}")
        chosen[own[name]] = _value(name, context.params[name])
    if "validation_fraction" in chosen:
        chosen["early_stopping"] = chosen["validation_fraction"] != 0
    return _SETTINGS[model](**chosen)


def _implied(flags: dict[str, str]) -> str:
    """The first model that has all the options."""
    model = next((each for each, own in _SETTING_OF.items() if set(flags) <= set(own)), "tabular")
    if model != "tabular":
        remark(f"These options are those of --model {model}, so that is what is trained.")
    return model


def _owners(name: str) -> list[str]:
    return [model for model, own in _SETTING_OF.items() if name in own]


def _value(name: str, given: Any) -> Any:
    if name == "hidden":
        return whole_numbers(given, "--hidden")
    if name == "activation":
        words = given.replace(",", " ").split()
        return words[0] if len(words) == 1 else tuple(words)
    return given
