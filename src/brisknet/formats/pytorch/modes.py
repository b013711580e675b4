"""Comparing what a module does in training with what it does in prediction.

Dropout and batch norm have both meanings in a graph. If they are all that differs, the trace of
training serves for both.
"""

from typing import Any

from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.tracing import Call, Trace, substituted

_DROPOUTS = ("dropout", "feature_dropout")
_OF_THE_MODE = ("train", "training", "dropout_p")


def check_prediction(trace: Trace) -> None:
    """Refuse a module that drops values out, or uses a batch's statistics, even in prediction."""
    for call in trace.calls:
        given = call.arguments
        if call.name == "batch_norm" and given["training"]:
            problem = "it uses the batch's statistics in prediction too"
        elif given.get("dropout_p") or (
            given.get("train") and given.get("p", given.get("dropout"))
        ):
            problem = "it drops values out in prediction too. Tie that to self.training"
        elif call.pure_name == "bernoulli":
            problem = "it draws random numbers in prediction too"
        else:
            continue
        raise refusal(call, problem)


def are_alike(training: Trace, prediction: Trace) -> bool:
    """Tell whether two traces make the same calls, apart from dropout and batch statistics."""
    return _outline(training) == _outline(prediction)


def counter_of(call: Call) -> str | None:
    """Name the buffer in which batch norm counts its batches, if a call adds to one."""
    if call.name != "add_":
        return None
    if call.first.name != "array":
        return counter_of(call.first)
    name: str = call.first.first
    return name if name.endswith("num_batches_tracked") else None


def refusal(call: Call, problem: object) -> BrisknetError:
    return BrisknetError(f"brisknet cannot take {call.name} in {call.submodule}: {problem}.")


def _outline(trace: Trace) -> list[Any]:
    names: dict[Call, Any] = {}
    outline: list[Any] = []
    for call in (each for each in trace.calls if not counter_of(each)):
        if call.pure_name in _DROPOUTS:
            names[call] = names[call.first]
        elif call.name == "array":
            names[call] = call.result.tolist() if call.is_literal else call.first
        else:
            given = [it for name, it in call.arguments.items() if name not in _OF_THE_MODE]
            names[call] = ("call", len(outline))
            outline.append((call.operator, substituted(given, names.get)))
    return [*outline, names[trace.output]]
