"""Typer's parameters and the sections of --help, made from the options that `config` declares."""

import inspect
from collections.abc import Callable, Container
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from typer.core import TyperCommand

from brisknet.config import requests, shared
from brisknet.config.declaring import Option
from brisknet.config.requests import Request

Command: TypeAlias = Callable[..., None]

_SECTIONS = (
    *("Arguments", shared.DATA, shared.MODEL, shared.TRAINING, shared.CASCADES),
    *(shared.IMAGES, shared.SIGNALS, shared.FORECASTS, shared.PLACE),
    *(requests.STAND_INS, requests.FILES, "Options"),
)
_PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "PATH"}


def flag(text: str, *names: str, **details: Any) -> Any:
    """Declare an option that only the command line has."""
    return typer.Option(*names, help=text, **details)


def takes(
    request: type[Request], only: Container[str] | None = None
) -> Callable[[Command], Command]:
    """Give a command a flag for each of a request's options, or for `only` some.

    The command's parameter `options` gets those that were typed, for `Request.of` to check.
    """
    known = [each for name, each in request.options().items() if only is None or name in only]
    known.sort(key=lambda each: _SECTIONS.index(each.setting.section))

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            typed = {each.name: given.pop(each.name) for each in known}
            absent = (None, False)
            options = {name: it for name, it in typed.items() if not any(it is no for no in absent)}
            command(**given, options=options)

        own = [
            it for name, it in inspect.signature(command).parameters.items() if name != "options"
        ]
        parameters = [it.replace(kind=it.KEYWORD_ONLY) for it in (*map(_parameter, known), *own)]
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathering

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    """Typer only parses the text. Choices and ranges are checked as they are at every door."""
    setting, default = option.setting, option.shown_default
    details = typer.Option(
        *filter(None, (option.flag, setting.short)),
        help=setting.help + f"  [default: {default}]" * bool(default),
        metavar=setting.metavar or "|".join(option.choices) or _PLACEHOLDERS.get(option.type),
        show_default=False,
        rich_help_panel=setting.section,
    )
    kind = bool if option.type is bool else (str if option.choices else option.type) | None
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, details],
    )


class InSections(TyperCommand):
    """Prints help under headings. Typer's own need Rich's boxes, which are slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {heading: [] for heading in _SECTIONS}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or "Options"
            is_argument = parameter.param_type_name == "argument"
            sections["Arguments" if is_argument else heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
