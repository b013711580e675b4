"""A random order of samples. NumPy's would take a tenth of a small network's epoch."""

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.values import BITS, INDEX
from brisknet.model.hashing import draw, key_of


@kernel
def shuffle(code: Builder) -> None:
    """Fisher and Yates's method, inside out, for fewer than 2**31 samples."""
    samples, order = code.pointer("samples", INDEX), code.pointer("order", INDEX)
    key = key_of(*(code.integer(name).convert(BITS) for name in ("seed", "epoch")))
    for place in code.range(0, code.integer("count")):
        other = (draw(key, place.convert(BITS)).convert(INDEX) * (place + 1)) >> 32
        order[place] = order[other]
        order[other] = samples[place]
