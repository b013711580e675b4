"""From the options of `train` to the settings of the model that it names."""

from typing import Any

import typer

from brisknet.cli.options import typed, whole_numbers
from brisknet.errors import BrisknetError
from brisknet.settings import CascadeSettings, Settings

_SHARED = {
    "solver": "solver",
    "epochs": "max_iter",
    "output_activation": "output_activation",
    "validation": "validation_fraction",
    "alpha": "alpha",
    "success_error": "success_error",
    "seed": "random_state",
    "threads": "n_jobs",
    "activation": "activation",
}
_SETTING_OF = {
    "mlp": _SHARED
    | {
        "hidden": "hidden_layer_sizes",
        "loss": "loss",
        "batch_size": "batch_size",
        "learning_rate": "learning_rate_init",
        "schedule": "learning_rate",
        "dropout": "dropout",
        "weight_decay": "weight_decay",
        "restart_after": "restart_after",
    },
    "cascade": _SHARED
    | {name: name for name in ("algorithm", "max_units", "pool_size", "siblings")},
}
"""For each model, the setting that each option gives."""


def settings_for(model: str, context: typer.Context) -> Settings | CascadeSettings:
    """What the user did not type keeps that model's own default."""
    own, chosen = _SETTING_OF[model], {}
    for name, flag in typed(context).items():
        if name in own:
            chosen[own[name]] = _value(name, context.params[name])
        elif others := [each for each, names in _SETTING_OF.items() if name in names]:
            raise BrisknetError(f"{flag} is for --model {others[0]}, not {model}")
    if "validation_fraction" in chosen:
        chosen["early_stopping"] = chosen["validation_fraction"] != 0
    return Settings(**chosen) if model == "mlp" else CascadeSettings(**chosen)


def _value(name: str, given: Any) -> Any:
    if name == "hidden":
        return whole_numbers(given, "--hidden")
    if name == "activation":
        words = given.replace(",", " ").split()
        return words[0] if len(words) == 1 else tuple(words)
    return given
