"""The table of operations, by their names in `torch.ops.aten`.

A function takes an operation's first argument, and then any others by the names that its schema
gives them. One that it does not take must be at its default, so no option is ignored in silence.
It may also ask for the `call`, whose result has the shape to give. The same function serves the
form that works in place.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.tracing import Call

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[[Call, dict[str, Any]], Any]] = {}
_OF_NO_EFFECT = ("cudnn_enable", "cudnn_enabled", "memory_format", "non_blocking", "implicit")


def operation(*names: str) -> Callable[[Function], Function]:
    """Enter a function in the table under some names."""

    def enter(function: Function) -> Function:
        parameters = inspect.signature(function).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())

        def lowered(call: Call, given: dict[str, Any]) -> Any:
            (_, first), *others = given.items()
            defaults = {each.name: each for each in call.operator._schema.arguments}
            options = {"call": call} if "call" in parameters else {}
            for name, value in others:
                if name in parameters:
                    options[name] = value
                elif not (takes_any or name in _OF_NO_EFFECT or _is_idle(value, defaults[name])):
                    raise BrisknetError(f"it has no option {name}")
            return function(first, **options)

        OPERATIONS.update(dict.fromkeys(names, lowered))
        return function

    return enter


def _is_idle(value: Any, argument: Any) -> bool:
    if argument.name == "dtype" and str(value) in ("torch.float32", "torch.float64"):
        return True
    is_plain = isinstance(value, int | float | str | list | None)
    return is_plain and bool(value == argument.default_value)
