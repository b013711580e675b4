"""Recurrent layers, which become scans, and their cells, which a Python loop unrolls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from brisknet import math as bm
from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.operations.pointwise import dropout as dropped_out
from brisknet.formats.pytorch.operations.products import linear
from brisknet.formats.pytorch.operations.shapes import cat, for_each_item, narrow, select, stack
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.tracing import Call
from brisknet.formats.pytorch.values import Value, mapped, moved
from brisknet.model import blocks, tensors
from brisknet.model.tensors import Tensor


def _plain(
    activation: Callable[[Any], Any],
    driven: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    starts: Sequence[Tensor],
    backwards: bool,
) -> Sequence[Tensor]:
    def cell(state: Tensor) -> list[Tensor]:
        return [activation(driven + tensors.linear(state, weights, bias))]

    return blocks.recurrence(cell, driven, weights.shape[:1], starts, backwards)


_SCANS: dict[str, Callable[..., Sequence[Tensor]]] = {
    "gru": blocks.gru,
    "lstm": blocks.lstm,
    "rnn_tanh": partial(_plain, bm.tanh),
    "rnn_relu": partial(_plain, bm.relu),
}


@operation(*_SCANS)
def recurrent(
    x: Value,
    hx: Value | list[Value],
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    call: Call,
    batch_first: bool = False,
) -> list[Value]:
    """Give the outputs at every step, and then each kind of state at the last."""
    directions, count = 1 + bidirectional, 2 + 2 * has_biases
    if len(params) != num_layers * directions * count:
        raise BrisknetError("it has no option proj_size")

    def layers(x: Value, *firsts: Value) -> list[Value]:
        lasts = []
        for layer in range(num_layers):
            x, outputs = dropped_out(x, dropout, train and layer > 0), []
            for backwards in range(directions):
                at = layer * directions + backwards
                starts = [select(each, 0, at) for each in firsts]
                own = params[at * count : (at + 1) * count]
                states = _scanned(_SCANS[call.name], x, starts, bool(backwards), *own)
                outputs.append(states[0])
                lasts.append([select(each, 0, 0 if backwards else -1) for each in states])
            x = cat(outputs, 2)
        return [x, *(stack(each, 0) for each in zip(*lasts))]

    x = x.swapped(0, 1) if batch_first else x
    outputs, *lasts = for_each_item(x, 1, layers, *(hx if isinstance(hx, list) else [hx]))
    return [outputs.swapped(0, 1) if batch_first else outputs, *lasts]


@operation(*(f"{name}_cell" for name in _SCANS))
def cell(
    x: Value, hx: Any, w_ih: Value, w_hh: Value, b_ih: Value | None, b_hh: Value | None, call: Call
) -> Any:
    state = hx[0] if isinstance(hx, list) else hx
    given, own, width = linear(x, w_ih, b_ih), linear(state, w_hh, b_hh), state.shape[-1]
    gates = [
        [narrow(it, -1, at, width) for it in (given, own)] for at in range(0, own.shape[-1], width)
    ]
    if call.name == "gru_cell":
        reset, keep = (bm.sigmoid(a + b) for a, b in gates[:2])
        new = bm.tanh(gates[2][0] + reset * gates[2][1])
        return mapped(lambda new, keep, old: new + keep * (old - new), new, keep, state)
    if call.name == "lstm_cell":
        admit, forget, new, show = (a + b for a, b in gates)
        memory = bm.sigmoid(forget) * hx[1] + bm.sigmoid(admit) * bm.tanh(new)
        return [bm.sigmoid(show) * bm.tanh(memory), memory]
    return (bm.tanh if "tanh" in call.name else bm.relu)(given + own)


def _scanned(
    scan: Callable[..., Sequence[Tensor]],
    x: Value,
    starts: list[Value],
    backwards: bool,
    w_ih: Value,
    w_hh: Value,
    b_ih: Value | None = None,
    b_hh: Value | None = None,
) -> list[Value]:
    """Run one direction of one layer over (steps, samples, features)."""
    driven = linear(x, w_ih, b_ih)
    weights = w_hh.as_weights([w_hh.whole(1), w_hh.whole(0)])
    if not weights.is_parameter:
        raise BrisknetError("its recurrent weights must be plain parameters")
    for each in starts:
        each.require_apart(1)
    are_zero = all(each.constant is not None and not each.constant.any() for each in starts)
    states = scan(
        driven.laid([x.whole(0), driven.whole(2)]),
        weights,
        None if b_hh is None else b_hh.laid([b_hh.whole(0)]),
        [] if are_zero else [each.laid([each.whole(1)]) for each in starts],
        backwards,
    )
    axes, shape = [x.whole(0), moved(w_hh.whole(1), 2)], (*x.shape[:2], w_hh.shape[1])
    return [x.holding(each, axes, shape) for each in states]
