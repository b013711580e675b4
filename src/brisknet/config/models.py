"""From the options of `train` to the settings of the model that they describe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypeAlias, get_args

from brisknet.allowed import COUNT, WHOLE
from brisknet.config.choices import Architecture, ImageArchitecture, SignalArchitecture
from brisknet.config.declaring import Declared, Option, Setting, dashed, declared_in
from brisknet.config.settings import (
    AnySettings,
    CascadeSettings,
    ConvNetSettings,
    ForecastSettings,
    MLPSettings,
    TabularSettings,
)
from brisknet.config.shared import FORECASTS, HORIZON, IMAGES, LAGS, LEVELS, MODEL, PERCENT, SIGNALS
from brisknet.errors import BrisknetError
from brisknet.events import inform

ModelName = Literal["tabular", "mlp", "cascade", "forecaster", Architecture]
Normalisation: TypeAlias = Literal["file", "utterance", "none"]
Shape: TypeAlias = Literal["rows", "windows", "forecast"]
"""What the network is given: a row or an image, a window of frames, or a series' latest steps."""

PAD = Setting("Repeat the edge frames, so that every frame has a window.", section=SIGNALS)


@dataclass
class _ModelChoice:
    model: Annotated[
        ModelName | None,
        Setting(
            "For tables: tabular (the default), a plain mlp, or a cascade, which finds its own "
            "size. For series: forecaster. "
            "For sequences: mlp (the default), conv1d, or for sound dscnn. "
            "For images: lenet5 (the default), small_vgg, vgg16 or resnet8.",
            section=MODEL,
            metavar="NAME",
        ),
    ] = None


@dataclass
class _ImageOptions:
    image_size: Annotated[
        str | None,
        Setting(
            "Resize images to 32, or to height x width: 48x64.", section=IMAGES, metavar="SIZE"
        ),
    ] = None


@dataclass
class _WindowOptions:
    window: Annotated[
        int | None,
        Setting(
            "The frames that the network sees at once.",
            COUNT,
            section=SIGNALS,
            shown_default="9; 80% of a series in .ts files; for conv1d and dscnn, a whole one",
        ),
    ] = None
    label_offset: Annotated[
        int | None,
        Setting(
            "The frame whose label a window has.",
            WHOLE,
            section=SIGNALS,
            shown_default="its middle",
        ),
    ] = None
    normalise: Annotated[
        Normalisation | None,
        Setting(
            "Standardise features over all the frames (the default), or each sequence's.",
            section=SIGNALS,
        ),
    ] = None
    pad: Annotated[bool, PAD] = False
    bands: Annotated[
        int | None,
        Setting(
            "The log-mel bands in a frame of sound.", COUNT, section=SIGNALS, shown_default="17"
        ),
    ] = None


@dataclass
class _ForecastOptions:
    lags: Annotated[int | None, LAGS] = None
    horizon: Annotated[int, HORIZON] = 1
    difference: Annotated[
        Literal["auto", "yes", "no"],
        Setting("With --lags, learn changes and not levels, as suits a trend.", section=FORECASTS),
    ] = "auto"


WINDOW_OPTIONS, FORECAST_OPTIONS = declared_in(_WindowOptions), declared_in(_ForecastOptions)
_SETTINGS: dict[str, type[AnySettings]] = {
    "mlp": MLPSettings,
    "tabular": TabularSettings,
    "cascade": CascadeSettings,
    "forecaster": ForecastSettings,
    **dict.fromkeys(get_args(Architecture), ConvNetSettings),
}


@cache
def _declared_for(model: str) -> dict[str, Declared]:
    """Give a model's options by name: its own settings, and then how its inputs are cut."""
    settings = declared_in(_SETTINGS[model]).values()
    own = declared_in(_ModelChoice) | {
        it.setting.option: it for it in settings if it.setting.option
    }
    if model in get_args(ImageArchitecture):
        return _without(own, "shift", "noise") | declared_in(_ImageOptions)
    if model in get_args(SignalArchitecture):
        return _without(own, "flip", "crop") | WINDOW_OPTIONS
    return own if model == "forecaster" else own | WINDOW_OPTIONS | FORECAST_OPTIONS


def _without(options: dict[str, Declared], *names: str) -> dict[str, Declared]:
    return {name: each for name, each in options.items() if name not in names}


def _model_options() -> dict[str, Option]:
    declarations: dict[str, dict[str, Declared]] = {}
    for model, kind in _SETTINGS.items():
        for name, each in _declared_for(model).items():
            declarations.setdefault(name, {})[kind.family] = each
    return {name: Option.of(name, each) for name, each in declarations.items()}


MODEL_OPTIONS = _model_options()
"""The options that belong to some models and not to others, and that a sweep can vary."""

_FOR_WINDOWS = {"hidden": "512", "batch_size": 256, "epochs": 12, "schedule": "cosine"}
_FOR_FORECASTS = {"hidden": "64,64", "batch_size": 32, "epochs": 150, "schedule": "cosine"}
_FOR_FORECASTS |= {"activation": "tanh", "weight_decay": 0.3}  # most series are short and noisy
_ADAM_RATE = 0.005
_LATEST_PART = 0.15
_QNSTRN: dict[str, Any] = {"solver": "sgd", "momentum": 0.0, "alpha": 0.0, "activation": "logistic"}
_QNSTRN |= {"hidden": "200", "batch_size": 16}
_QNSTRN_RATE = 0.008
"""QuickNet's rate is for the sum of a batch's gradients, where ours is for their mean."""
RATE_FOR_QUANTITIES = 0.008
"""With linear outputs, QuickNet's rate would diverge."""


def settings_for(given: Mapping[str, Any]) -> AnySettings:
    """Build a model's settings from its options. What is not given keeps that model's default."""
    require_owner(given, [model := given["model"]])
    chosen = {
        name: _setting_from(MODEL_OPTIONS[option], given[option])
        for name, each in declared_in(_SETTINGS[model]).items()
        if (option := each.setting.option) and option in given
    }
    if "validation_fraction" in chosen:
        chosen["early_stopping"] = chosen["validation_fraction"] != 0
    if model in get_args(Architecture):
        chosen["architecture"] = model
    return _SETTINGS[model](**chosen)


def with_defaults(given: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    """Add the options that follow from the kind of data, or from the newbob schedule."""
    if given["model"] != "mlp":
        return dict(given)
    if shape == "forecast":
        given = {"validation": _LATEST_PART, **given}
    if given.get("schedule") == "newbob":
        if given.get("validation") == 0:
            raise BrisknetError(
                "--schedule newbob follows held-out rows, so --validation cannot be 0"
            )
        if given.get("solver", "sgd") != "sgd":
            return dict(given)
        options = _QNSTRN | dict(given)
        return {"learning_rate": _QNSTRN_RATE * options["batch_size"], **options}
    if shape != "rows" and given.get("solver", "adam") == "adam":
        own = _FOR_WINDOWS if shape == "windows" else _FOR_FORECASTS
        return {**own, "learning_rate": _ADAM_RATE, **given}
    return dict(given)


def declarations_for(model: str, shape: Shape) -> dict[str, Declared]:
    """Give a model's options, each with the default that it has for such data."""
    settings = settings_for(with_defaults({"model": model}, shape))
    found = {
        option: each._replace(default=getattr(settings, each.name, each.default))
        for option, each in _declared_for(model).items()
    }
    if "loss" in found:  # it follows the task
        found["loss"] = found["loss"]._replace(default=None)
    if "validation" in found and not getattr(settings, "early_stopping", True):
        found["validation"] = found["validation"]._replace(default=0)
    return found


def takes_qnstrn_rate(given: Mapping[str, Any]) -> bool:
    """Tell whether `with_defaults` gives these options QuickNet's learning rate."""
    is_newbob = given.get("schedule") == "newbob" and given.get("solver", "sgd") == "sgd"
    return is_newbob and "learning_rate" not in given


def implied_model(names: Collection[str], of_images: bool, suits_mlp: bool) -> str:
    """Choose LeNet-5 for images, and otherwise the first model that has all the named options."""
    if of_images:
        return str(ConvNetSettings.architecture)
    models = ["mlp", "cascade", "tabular"] if suits_mlp else ["tabular", "mlp", "cascade"]
    fitting = (each for each in models if all(has_option(each, name) for name in names))
    if (model := next(fitting, models[0])) != models[0]:
        inform(f"These options are those of --model {model}, so that is what is trained.")
    return model


def has_option(model: str, name: str) -> bool:
    return name in _declared_for(model)


def require_owner(names: Collection[str], models: Collection[str]) -> None:
    """Refuse an option that belongs to none of the models."""
    for name in names:
        if not any(has_option(each, name) for each in models):
            owners = " or ".join(each for each in get_args(ModelName) if has_option(each, name))
            raise BrisknetError(
                f"--{dashed(name)} is for --model {owners}, not {' or '.join(models)}"
            )


def option_for(parameter: str) -> str | None:
    """Name the option that gives a parameter of the estimators."""
    found = (declared_in(kind).get(parameter) for kind in _SETTINGS.values())
    return next((each.setting.option for each in found if each and each.setting.option), None)


def whole_numbers(text: str, flag: str) -> tuple[int, ...]:
    """Read an option such as 256,256."""
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        example = {"--filters": "6,16", "--filter-sizes": "5 or 5,3"}.get(flag, "256,256")
        raise BrisknetError(f"{flag} takes whole numbers above 0, such as {example}, not {text!r}")
    return tuple(map(int, words))


def percentages(text: str) -> tuple[float, ...]:
    """Read an option such as 80,95."""
    try:
        levels = tuple(float(each) for each in text.replace(",", " ").replace("%", " ").split())
    except ValueError:
        raise BrisknetError(f"--levels takes percentages, such as 80,95, not {text!r}") from None
    for each in levels:
        PERCENT.check("--levels", each)
    return levels


def _setting_from(option: Option, given: Any) -> Any:
    if not option.setting.is_list:
        return given
    if option.setting is LEVELS:
        return percentages(given)
    if option.setting.allowed is COUNT:
        return whole_numbers(given, option.flag)
    words = given.replace(",", " ").split()
    return words[0] if len(words) == 1 else tuple(words)
