"""Stand-ins for PyTorch's recurrent layers, which give only the shapes of their results.

`torch.export` finds those shapes by running the layer step by step, at some milliseconds each. A
stand-in has the layer's name and arguments, so a trace reads the same.
"""

from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_LIBRARY = torch.library.Library("brisknet", "FRAGMENT")


class WholeRecurrences(TorchFunctionMode):  # type: ignore[misc]
    """A context in which recurrent layers call their stand-ins."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_padded = function in _STAND_INS and not kwargs and isinstance(args[3], bool)
        return (_STAND_INS[function] if is_padded else function)(*args, **kwargs or {})


def _results(name: str, x: Any, hx: Any, *options: Any) -> tuple[Any, ...]:
    *_, bidirectional, _ = options
    states = hx if name == "lstm" else [hx]
    outputs = x.new_empty(*x.shape[:2], states[0].shape[-1] * (1 + bidirectional))
    return outputs, *(each.new_empty(each.shape) for each in states)


def _stand_in(name: str) -> Any:
    schema = str(getattr(torch.ops.aten, name).input._schema)
    _LIBRARY.define(name + schema[schema.index("(") :])
    _LIBRARY.impl(name, partial(_results, name), "Meta")
    return getattr(torch.ops.brisknet, name).default


_STAND_INS = {getattr(torch, it): _stand_in(it) for it in ("gru", "lstm", "rnn_tanh", "rnn_relu")}
