"""Tracing a module with `torch.export`, into plain lists of the calls that it makes.

Shapes are fixed, since tracing with a variable batch is several times slower. The batch has a prime
size that nothing else has, by which it is known in `view(batch * heads, ...)` or `zeros(batch)`.
"""

import copy
import inspect
import operator
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.recurrences import WholeRecurrences

_PRIMES = (421, 431, 433, 439, 443, 457, 461, 463)
_ROWS = 3
_ROOT = "network"
_HINTS = {
    torch.nn.TransformerEncoder.forward: "is_causal",
    torch.nn.TransformerDecoder.forward: "tgt_is_causal",
}


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """One operation, whose arguments hold the earlier calls that it reads.

    The "input", and each "array" of the module's, count as calls too.
    """

    name: str
    arguments: Mapping[str, Any]
    result: Any
    """A tensor with the result's shape and type but no values, or a list of them."""
    operator: Any = None
    submodule: str = ""
    """Who makes the call, in words."""

    @property
    def first(self) -> Any:
        return next(iter(self.arguments.values()))

    @property
    def pure_name(self) -> str:
        """The name of the operation that does the same without working in place."""
        if self.name in ("__iand__", "__ior__", "__ixor__"):
            return self.name.replace("__i", "__")
        return self.name if self.name.startswith("__") else self.name.removesuffix("_")

    @property
    def is_in_place(self) -> bool:
        """Whether it overwrites the values of its first argument."""
        tags = getattr(self.operator, "tags", ())
        return self.pure_name != self.name and torch.Tag.inplace_view not in tags

    @property
    def is_literal(self) -> bool:
        """Whether it is an array that `forward` writes out, as `torch.tensor([1, 2])`."""
        return self.name == "array" and self.first.startswith("lifted_tensor")


class Trace(NamedTuple):
    """What a module does in one mode."""

    calls: list[Call]
    output: Call
    labels: dict[str, Call]


class Tracer:
    """Runs and traces a copy of a module."""

    def __init__(self, module: Any, sample: NDArray[Any]) -> None:
        _check_submodules(module)
        self.module = copied(module).cpu()
        arrays = [*self.module.parameters(), *self.module.buffers()]
        sizes = [*sample.shape[1:], *(size for each in arrays for size in each.shape)]
        self.batch = next(it for it in _PRIMES if all(size % it for size in sizes if size))
        self.rows = np.resize(sample, (_ROWS, *sample.shape[1:]))
        floats = next((it.dtype for it in arrays if it.is_floating_point()), torch.float32)
        if floats not in (torch.float32, torch.float64):
            raise BrisknetError(f"The module's weights are {floats}. Call its float() first.")
        self._types = [floats] if sample.dtype.kind == "f" else [torch.int64, floats]

    def outputs(self, training: bool) -> NDArray[np.float64]:
        """Run the module on the `rows`, and refuse it if it does what a trace would not show."""
        module = copied(self.module).train(training)
        try:
            with _undisturbed():
                before = _host_random_state()
                output = module(torch.tensor(self.rows).to(self._types[0]))
                is_random = before != _host_random_state()
        except Exception as error:
            if self._types[1:] and not isinstance(error, IndexError):
                del self._types[0]  # whole numbers that are no tokens
                return self.outputs(training)
            shape = ", ".join(map(str, ("samples", *self.rows.shape[1:])))
            raise BrisknetError(f"The module fails on X of ({shape}): {_gist(error)}") from error
        if not isinstance(output, torch.Tensor):
            raise BrisknetError(
                f"The module must return one tensor, not a {type(output).__name__}."
            )
        if is_random:
            raise BrisknetError("The module draws random numbers from Python or NumPy as it runs.")
        _check_gradients(output)
        return np.asarray(output.detach().double().numpy())

    def trace(self, training: bool) -> Trace:
        example = torch.empty(self.batch, *self.rows.shape[1:], dtype=self._types[0])
        module = copied(self.module).train(training)
        labelled = _labelled(module)
        _without_guessing(module)
        try:
            with _undisturbed():
                wrapper = _WithLabels(module, labelled.values)
                program = torch.export.export(wrapper, (example,), strict=False)
        except Exception as error:
            raise BrisknetError(
                "torch.export cannot trace the module, whose steps and shapes must not depend on "
                f"the data: {_gist(error)}"
            ) from error
        arrays, names = {**program.state_dict, **program.constants}, _first_names(module)
        given = []
        for spec in program.graph_signature.input_specs:
            if spec.target is None:
                given.append(Call("input", {}, example))
            else:
                name = spec.target.removeprefix(f"{_ROOT}.")
                given.append(Call("array", {"name": names.get(name, name)}, arrays[spec.target]))
        calls = list(given)
        output, *values = _inlined(program.graph_module, given, calls)
        return Trace(calls, output, dict(zip(labelled, values, strict=True)))


def copied(module: Any) -> Any:
    """Copy a module deeply, even one that keeps a computed tensor, as `weight_norm` does."""
    kept = (it for each in module.modules() for it in vars(each).values())
    computed = (it for it in kept if isinstance(it, torch.Tensor) and not it.is_leaf)
    return copy.deepcopy(module, {id(each): each.detach().clone() for each in computed})


def arrays_of(module: Any) -> dict[str, Any]:
    """Give a module's parameters and buffers. One that is tied goes by its first name."""
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def substituted(argument: Any, function: Any) -> Any:
    """Put what a function gives for each call in its place, also within lists."""
    if isinstance(argument, list | tuple):
        return [substituted(each, function) for each in argument]
    return function(argument) if isinstance(argument, Call) else argument


class _WithLabels(torch.nn.Module):  # type: ignore[misc]
    """A module that returns its output, and then the tensors that a function has collected."""

    def __init__(self, network: Any, collected: Callable[[], Iterable[Any]]) -> None:
        super().__init__()
        self.add_module(_ROOT, network)
        self._collected = collected

    def forward(self, x: Any) -> tuple[Any, ...]:
        with WholeRecurrences():
            return getattr(self, _ROOT)(x), *self._collected()


def _labelled(module: Any) -> dict[str, Any]:
    """Give a dictionary in which each submodule will leave its latest output."""
    values = {}

    def keep(name: str, submodule: Any, given: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple | list) and output else output
        if name and isinstance(output, torch.Tensor):
            values[name] = output.clone()  # a later layer may work in place

    for name, each in module.named_modules():
        each.register_forward_hook(partial(keep, name))
    return values


def _first_names(module: Any) -> dict[str, str]:
    """Give for every name of an array the one that it has in `arrays_of`."""
    first = {id(array): name for name, array in arrays_of(module).items()}
    kinds = module.named_parameters, module.named_buffers
    return {name: first[id(it)] for kind in kinds for name, it in kind(remove_duplicate=False)}


def _without_guessing(module: Any) -> None:
    """Keep transformers from reading their mask to see if it is causal, which no trace can do."""

    def hinted(hint: str, submodule: Any, args: Any, kwargs: Any) -> Any:
        given = inspect.signature(submodule.forward).bind(*args, **kwargs)
        given.arguments[hint] = bool(given.arguments.get(hint))
        return given.args, given.kwargs

    for each in module.modules():
        if hint := _HINTS.get(type(each).forward):
            each.register_forward_pre_hook(partial(hinted, hint), with_kwargs=True)


def _inlined(graph_module: Any, given: list[Call], calls: list[Call]) -> list[Any]:
    """Add a graph's calls to a list, and give its outputs."""
    made: dict[Any, Any] = {}
    waiting = iter(given)
    for node in graph_module.graph.nodes:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), made.__getitem__)
        name = getattr(node.target, "__name__", "").partition(".")[0]
        numbered = {str(place): each for place, each in enumerate(args)}
        call = Call(name, numbered, node.meta.get("val"), node.target, _user(node))
        if node.op == "output":
            break
        if node.op == "placeholder":
            made[node] = next(waiting)
        elif node.op == "get_attr":
            made[node] = getattr(graph_module, node.target)
        elif name == "wrap_with_set_grad_enabled":
            made[node] = _inlined(args[1], list(args[2:]), calls)
            if not args[0]:
                detach = replace(call, name="detach", operator=torch.ops.aten.detach.default)
                made[node] = [
                    replace(detach, arguments={"self": it}, result=it.result) for it in made[node]
                ]
                calls += made[node]
        elif node.target is operator.getitem and isinstance(args[0], list):
            made[node] = args[0][args[1]]
        else:
            if schema := getattr(node.target, "_schema", None):
                bound = {each.name: each.default_value for each in schema.arguments}
                call = replace(call, arguments=bound | dict(zip(bound, args)) | dict(kwargs))
            calls.append(made.setdefault(node, call))
    return list(args[0])


def _user(node: Any) -> str:
    """Name the innermost submodule that makes a call."""
    path, kind = [("", "Module"), *node.meta.get("nn_module_stack", {}).values()][-1]
    return _described(path.partition(".")[2], kind.rpartition(".")[2])


def _described(name: str, kind: str) -> str:
    return f'the submodule "{name}" ({kind})' if name else f"the module's own forward ({kind})"


def _check_submodules(module: Any) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise BrisknetError("A scripted module cannot be traced. Give the one that it was made of.")
    for name, each in module.named_modules():
        user = _described(name, type(each).__name__)
        if any(map(torch.nn.parameter.is_lazy, each.parameters(recurse=False))):
            raise BrisknetError(f"There are no weights yet in {user}. Run the module once first.")
        if getattr(each, "track_running_stats", False) and each.momentum is None:
            raise BrisknetError(f"brisknet cannot take momentum=None, which {user} has.")
        owners = [each, *each.parameters(recurse=False)]
        if each._backward_pre_hooks or any(it._backward_hooks for it in owners):
            raise BrisknetError(f"brisknet cannot take a backward hook, which {user} has.")


def _check_gradients(output: Any) -> None:
    """Refuse a gradient that is written by hand, since a trace holds only the forward pass."""
    waiting, seen = [output.grad_fn], {None}
    while waiting:
        if (function := waiting.pop()) in seen:
            continue
        if isinstance(function, torch.autograd.function.BackwardCFunction):
            name = type(function).__name__.removesuffix("Backward")
            raise BrisknetError(f"brisknet cannot take {name}, which has a backward of its own.")
        seen.add(function)
        waiting += [each for each, _ in function.next_functions]


def _host_random_state() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), rest


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep PyTorch's random state, and run modules as written: neither compiled nor fused."""
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            torch.compiler.set_stance("force_eager"),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
