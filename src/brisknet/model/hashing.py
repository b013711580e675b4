"""Random bits from counters.

No generator has state, so threads, replicas and a resumed run all draw the same. Integers here are
unsigned and 32 bits wide.
"""

from brisknet.model.arithmetic import Tensor

_GOLDEN_RATIO = 0x9E3779B9


def key_of(seed: Tensor, *counters: Tensor) -> Tensor:
    key = _scramble(seed)
    for counter in counters:
        key = _scramble(key + counter)
    return key


def draw(key: Tensor, number: Tensor) -> Tensor:
    return _scramble(key + number * _GOLDEN_RATIO)


def _scramble(bits: Tensor) -> Tensor:
    """A bijection in which every input bit flips about half of the output bits (lowbias32)."""
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)
