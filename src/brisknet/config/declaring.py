"""How a setting is declared, and what is derived from a declaration.

A setting is a dataclass field whose type is annotated with a `Setting`:

    alpha: Annotated[float, Setting("The L2 penalty.", NOT_NEGATIVE, option="alpha")] = 0.0001

Its check, the estimators' docstrings, the command line's flag, HTTP's schema, the page's menu and
the reference all follow from that line. The type gives the choices, such as "auto" or None, and
`allowed` gives the range of its numbers.
"""

import inspect
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from functools import cache, reduce
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from brisknet.allowed import SWITCH, TEXT, Allowed, listed, one_of
from brisknet.errors import BrisknetError

Owner = TypeVar("Owner", bound=type)

_TRUTHS = {"yes": True, "true": True, "on": True, "1": True}
_TRUTHS |= {"no": False, "false": False, "off": False, "0": False}


@dataclass(frozen=True)
class Setting:
    """What the type and the default of a field do not say."""

    help: str
    allowed: Allowed | None = None
    """The rule for the values that the type does not list."""
    _: KW_ONLY
    option: str | None = None
    """For a model's setting, the name by which commands and jobs take it, if they do."""
    section: str = "Options"
    """The heading under which `--help` shows it."""
    metavar: str | None = None
    is_list: bool = False
    """As an option it is text with commas, as in 256,256."""
    shown_default: str | None = None
    """What happens without the option, where the default's value does not tell."""
    option_allowed: Allowed | None = None
    """A narrower rule for the option."""
    takes_frame: bool = False
    """In Python, a data frame may stand in place of its path."""
    short: str | None = None
    """A second flag, such as -o."""
    is_local: bool = False
    """It is about this machine or its files, so a server's job does not take it."""
    menu: tuple[str, ...] = ()
    """The values that a form offers, where the type does not list them."""


class Declared(NamedTuple):
    """A field with its declaration."""

    name: str
    type: Any
    default: Any
    setting: Setting
    rule: Allowed

    @property
    def menu(self) -> tuple[str, ...]:
        """The values that a form offers. It is empty for a number or for open text."""
        members = _members(self.type)
        is_open = any(each in (int, float) for each in members)
        return self.setting.menu or (() if is_open else sum(map(_choices, members), ()))


def declared_in(owner: type) -> dict[str, Declared]:
    """Give the fields of a dataclass that have a `Setting`, by name and in order."""
    return _declared_in(owner)


@cache
def _declared_in(owner: Any) -> dict[str, Declared]:
    found = {}
    for each in sorted(fields(owner), key=lambda each: bool(each.kw_only)):
        if get_origin(each.type) is Annotated:
            kind, setting = get_args(each.type)
            default = each.default if each.default_factory is MISSING else each.default_factory()
            found[each.name] = Declared(each.name, kind, default, setting, _rule(kind, setting))
    return found


def documented(owner: Owner) -> Owner:
    """Add numpydoc's section of parameters to a class's docstring, before its examples."""
    opening, _, examples = inspect.cleandoc(owner.__doc__ or "").partition("\n\nExamples\n")
    lines = ["Parameters", "----------"]
    for each in declared_in(owner).values():
        lines.append(f"{each.name} : {each.rule.description}, default={each.default!r}")
        lines += textwrap.wrap(
            each.setting.help, 92, initial_indent="    ", subsequent_indent="    "
        )
    owner.__doc__ = "\n".join([opening, "", *lines, "", "Examples", examples])
    return owner


@dataclass(frozen=True)
class Option:
    """What a command, a job and `brisknet.train` take under one name."""

    name: str
    type: Any
    """One of bool, int, float, str, Path and list[str], or a Literal."""
    setting: Setting
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """For each kind of model that has the option; or under "" if it is not a model's."""

    @classmethod
    def of(cls, name: str, declarations: Mapping[str, Declared]) -> "Option":
        """Join the declarations of several models, of which the first gives the help.

        The option has the first plain type among them, or else all their choices. A seed, whose
        type in Python is open, is a whole number.
        """
        setting = next(iter(declarations.values())).setting
        members = [each for own in declarations.values() for each in _members(own.type)]
        plain = [each for each in members if each in (bool, int, float, str, Path, list[str])]
        choices = dict.fromkeys(value for each in members for value in _choices(each))
        kind: Any = plain[0] if plain else Literal[tuple(choices)] if choices else int
        kind = str if setting.is_list else kind
        return cls(name, kind, setting, {owner: it.default for owner, it in declarations.items()})

    @property
    def flag(self) -> str:
        return f"--{dashed(self.name)}"

    @property
    def choices(self) -> tuple[str, ...]:
        return _choices(self.type)

    @property
    def range(self) -> Allowed | None:
        """The rule for its numbers, if it takes one."""
        is_number = self.type in (int, float)
        return self.setting.option_allowed or self.setting.allowed if is_number else None

    @property
    def shown_default(self) -> str | None:
        if self.setting.shown_default:
            return self.setting.shown_default
        owners: dict[str, list[str]] = {}
        for owner, value in self.defaults.items():
            if value is not None and value is not False and value != []:
                owners.setdefault(_text(value), []).append(owner)
        if [len(each) for each in owners.values()] in ([], [len(self.defaults)]):
            return next(iter(owners), None)
        shown = "; ".join(f"{value} for {', '.join(own)}" for value, own in owners.items())
        return shown.replace("convnet", "images")  # its models have names of their own

    def checked(self, given: Any) -> Any:
        """Bring a value from Python, JSON or the command line to the option's one form."""
        if self.type is Path and isinstance(given, str | os.PathLike):
            return Path(given)
        if self.type is Path and self.setting.takes_frame:
            return given
        if callable(given):
            raise BrisknetError(f"{self.flag} takes no function: give that to an estimator")
        value = given.tolist() if hasattr(given, "tolist") else given
        if self.type is Path:
            raise BrisknetError(f"{self.flag} must be a path, not a {type(given).__name__}")
        if self.setting.metavar == "COLUMN" and getattr(given, "shape", None):
            raise BrisknetError(f"{self.flag} must be a column's name, and not its values")
        if isinstance(value, bool) and self.type in (int, float):
            value = str(value)  # which no rule takes for a number
        if self.type == list[str]:
            if isinstance(value, Mapping):
                return [f"{key}={'/'.join(map(_text, listed(it)))}" for key, it in value.items()]
            return list(map(str, listed(value)))
        if self.type is str and isinstance(value, Mapping):
            return ",".join(f"{key}={each}" for key, each in value.items())
        if self.type is str:
            return _text(value)
        if self.choices and isinstance(value, str):
            value = next((it for it in self.choices if dashed(it) == value), value)
        elif isinstance(value, str):
            value = self._parsed(value)
        elif self.type is int and isinstance(value, float) and value.is_integer():
            value = int(value)  # JSON has one kind of number
        rule = one_of(*self.choices) if self.choices else self.range or SWITCH
        rule.check(self.flag, value)
        return value if self.choices else self.type(value)

    def _parsed(self, word: str) -> Any:
        """Read a number or a switch from text. Other text stays, for the rule to refuse."""
        try:
            return _TRUTHS[word.lower()] if self.type is bool else self.type(word)
        except (KeyError, ValueError):
            return word


def dashed(name: str) -> str:
    """Spell an option's name as it is typed, less the two dashes before it."""
    return name.replace("_", "-")


def _text(value: Any) -> str:
    return ",".join(map(str, listed(value)))


def _members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _choices(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) is Literal else ()


def _rule(kind: Any, setting: Setting) -> Allowed:
    """Derive the rule for a type. `Sequence[X]` beside `X` allows one or several of them."""
    members = _members(kind)
    inner = [
        each for it in members if get_origin(it) is Sequence for each in _members(*get_args(it))
    ]
    rules, own = [], setting.allowed or TEXT
    for each in members:
        if each is NoneType or get_origin(each) is Literal:
            rule = one_of(*_choices(each) or [None])
        elif each is bool:
            rule = SWITCH
        elif get_origin(each) is Sequence and set(_members(*get_args(each))) <= set(members):
            continue
        else:
            rule = own
        rules.append(rule.or_several() if each in inner else rule)
    return reduce(or_, {each.description: each for each in rules}.values())
