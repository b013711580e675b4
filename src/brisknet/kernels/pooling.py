"""Pooling, over pixels and taps that two tables list, as for `kernels.gathered`.

`taps` is their number, for a small window's loop to be unrolled; or None, if `depth` gives it.
"""

from collections.abc import Iterable, Iterator
from math import inf

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.gathered import ENTRY_WORDS
from brisknet.kernels.matrices import row_of
from brisknet.kernels.values import INDEX, Index, Value
from brisknet.model.activations import ACTIVATIONS


@kernel
def pool(code: Builder, takes: str, taps: int | None) -> None:
    source, offsets = code.pointer("source"), _Offsets(code, taps)
    for start, number, channel in _vectors(code):
        total = code.variable(-inf if takes == "max" else 0, code.vector)
        for offset in offsets:
            value = (source + start)[offset]
            total.value = value.at_least(total.value) if takes == "max" else value + total.value
        result = total.value if takes == "max" else total.value * code.real("share")
        row_of(code, "pooled", number)[channel] = result


@kernel
def unpool(code: Builder, takes: str, taps: int | None, activation: str, adds: bool) -> None:
    """Of equal maxima, the first takes the error. Windows that overlap must add theirs."""
    source, output, offsets = code.pointer("source"), code.pointer("output"), _Offsets(code, taps)
    for start, number, channel in _vectors(code):
        pooled = row_of(code, "pooled", number)[channel]
        left = code.variable(row_of(code, "error", number)[channel], code.vector)
        for offset in offsets:
            value = (source + start)[offset]
            if takes == "max":
                error = value.equals(pooled).choose(left.value, 0)
                left.value -= error
            else:
                error = left.value * code.real("share")
            error = ACTIVATIONS[activation].backward(VectorArithmetic(), value, error)
            place = output + start + offset
            place[0] = place[0] + error if adds else error


def _vectors(code: Builder) -> Iterator[tuple[Value, Value, Value]]:
    """Loops giving where a window's vector of channels starts, its pixel, and its first channel."""
    for row in code.range(0, code.integer("rows")):
        entry = code.pointer("row_table", INDEX) + row * ENTRY_WORDS
        start, number = entry[0], entry[1]
        for channel in code.range(0, code.integer("channels"), code.lanes):
            yield start + channel, number, channel


class _Offsets(Iterable[Index]):
    def __init__(self, code: Builder, taps: int | None) -> None:
        self._code, self._table = code, code.pointer("level_table", INDEX)
        self._known = [self._table[tap * ENTRY_WORDS] for tap in range(taps or 0)]

    def __iter__(self) -> Iterator[Index]:
        if self._known:
            return iter(self._known)
        taps = self._code.range(0, self._code.integer("depth"))
        return (self._table[tap * ENTRY_WORDS] for tap in taps)
