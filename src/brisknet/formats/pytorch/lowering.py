"""Lowering a trace: making each of its calls on `Value`s, which adds their nodes to a graph.

A call whose arguments are all constants is left to PyTorch. A call that we cannot make gives its
refusal as its result, which is raised only if the output needs it.
"""

import math
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.modes import counter_of, refusal
from brisknet.formats.pytorch.operations import OPERATIONS, written_back
from brisknet.formats.pytorch.stored import Store, Stored
from brisknet.formats.pytorch.tracing import Call, Trace, substituted
from brisknet.formats.pytorch.values import Part, Value

_SHAPE_ALONE = (
    *(f"{kind}_like" for kind in ("zeros", "ones", "full", "empty")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "full", "empty")),
)
_CHECKS = ("_assert_tensor_metadata",)


class Lowering:
    """The values of a trace's calls."""

    def __init__(self, trace: Trace, store: Store, x: Value, sources: Container[str]) -> None:
        self._store, self._batch = store, store.batch
        self._values: dict[Call, Any] = {}
        self._viewed: dict[Call, Any] = {}
        """For each view, the value that it was last taken of. Work in place replaces that."""
        for call in trace.calls:
            if call.name == "input":
                self._values[call] = x
            elif call.name == "array" and call.first in sources:
                self._values[call] = Value.plain(store.source(call.first), tuple(call.result.shape))
            elif call.name == "array":
                self._values[call] = call.result.detach().clone()
            elif not counter_of(call) and call.name not in _CHECKS:
                self._take(call)

    def value(self, call: Call) -> Value:
        """Give a call's result as it is at the end, or raise what stands in its way."""
        found: Value = self._as_values(self._read(call))
        return found

    def _take(self, call: Call) -> None:
        if call.arguments.get("out") or call.name.startswith("_foreach"):
            raise refusal(call, "it writes its result into another tensor")
        if _is_view(call):
            self._viewed[call] = self._read(call.first)
        self._values[call] = result = self._result(call)
        if call.is_in_place:
            self._write(call.first, result, call)
            self._values[call] = self._viewed[call] = self._read(call.first)
        if call.name == "batch_norm" and isinstance(result, BrisknetError):
            raise result  # its statistics would be missed, even if nothing reads it

    def _read(self, call: Call) -> Any:
        if call in self._viewed and (base := self._read(call.first)) is not self._viewed[call]:
            self._viewed[call] = base
            self._values[call] = base if call.is_in_place else self._result(call)
        return self._values[call]

    def _write(self, target: Call, new: Any, writer: Call) -> None:
        """Give a tensor new values, and with it the one that it is a view of."""
        if target.name == "array" and not target.is_literal:
            raise refusal(writer, f"it changes {target.first} as it runs")
        if target not in self._viewed:
            self._values[target] = new
            return
        base = self._read(target.first)
        if isinstance(new, torch.Tensor):
            new = base  # PyTorch has written it through
        elif not (target.is_in_place or isinstance(new, BrisknetError)):
            try:
                new = written_back(target, *self._as_values([base, new]))
            except BrisknetError as error:
                new = refusal(writer, error)
        self._write(target.first, new, writer)

    def _result(self, call: Call) -> Any:
        given = {name: substituted(each, self._read) for name, each in call.arguments.items()}
        if call.name == "getitem":
            whole, place = given.values()
            return whole if isinstance(whole, BrisknetError) else whole[place]
        if call.name in _SHAPE_ALONE:
            fill = given.get("fill_value", "ones" in call.name)
            return torch.full(call.result.shape, fill, dtype=call.result.dtype)
        leaves = [it for each in given.values() for it in (each if type(each) is list else [each])]
        if error := next((it for it in leaves if isinstance(it, BrisknetError)), None):
            return error
        is_random = torch.Tag.nondeterministic_seeded in getattr(call.operator, "tags", ())
        is_known = not any(isinstance(it, Value) for it in leaves)
        if is_known and not is_random and hasattr(call.operator, "_schema"):
            return _folded(call, given)
        if not (operation := OPERATIONS.get(call.pure_name)):
            return refusal(
                call, "it draws random numbers" if is_random else "it has no such operation"
            )
        try:
            return operation(call, {name: self._as_values(it) for name, it in given.items()})
        except BrisknetError as problem:
            return refusal(call, problem)

    def _as_values(self, given: Any) -> Any:
        if isinstance(given, BrisknetError):
            raise given
        if isinstance(given, list):
            return [self._as_values(each) for each in given]
        if isinstance(given, torch.Tensor) and given.is_complex():
            raise BrisknetError("it is given complex numbers")
        return self._constant(given.detach().numpy()) if isinstance(given, torch.Tensor) else given

    def _constant(self, array: Any) -> Value:
        """Make a value of a constant, which has a batch if it is the same for every sample."""
        shape, batch = array.shape, None
        for dim, size in enumerate(shape):
            others = 0 if batch or size % self._batch else size // self._batch
            for step in (each for each in range(others, 0, -1) if others % each == 0):
                split = array.reshape(-1, self._batch, step * math.prod(shape[dim + 1 :]))
                if (split == split[:, :1]).all():
                    array, batch = split[:, 0], Part(dim, step, self._batch)
                    break
        value = Value.plain(Stored(self._store, None, np.array(array).ravel()), shape, batch)
        sizes = [part.size for part in value.parts] or [1]
        return replace(value, source=value.source.reshape(*sizes))


def _folded(call: Call, given: dict[str, Any]) -> Any:
    wanted = call.operator._schema.arguments
    named = (it for it in wanted if it.kwarg_only and given[it.name] is not it.default_value)
    by_name = {each.name: given[each.name] for each in named}
    result = call.operator(*(given[it.name] for it in wanted if not it.kwarg_only), **by_name)
    return result.zero_() if call.name.startswith("empty") else result


def _is_view(call: Call) -> bool:
    """Tell whether a call's result shares the memory of its first argument."""
    if call.name == "getitem":
        return _is_view(call.first)
    returns = getattr(getattr(call.operator, "_schema", None), "returns", None)
    if not returns or returns[0].alias_info is None or call.is_in_place:
        return False
    own, base = call.result, getattr(call.first, "result", None)
    if isinstance(own, list | tuple):
        return True
    if isinstance(call.first, Call) and call.first.name in ("input", "array"):
        return True
    return base is not None and own.untyped_storage()._cdata == base.untyped_storage()._cdata
