"""The log-mel frames of a model of sound, computed in C from 16-bit samples, in integers alone.

A frame is scaled down until its Fourier transform cannot overflow, and its logarithms make up for
that. So the frames are about as exact as `LogMel`'s in float32, and the same on every processor.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.data.sequences.framing import FLOOR, LogMel
from brisknet.formats.c.source import CHeader, lines_of

_FRACTION_BITS = 20
_SAMPLE_BITS = 29
"""A sample of 1 is 2**15, and pre-emphasis keeps 14 bits below those."""
ONE = 2**_FRACTION_BITS
UNIT = math.log(2) / ONE
"""What one stands for in a frame, among natural logarithms."""

_LOGARITHM = """
    int32_t result = 62;
    for (; value < (uint64_t)1 << 62; result--) value <<= 1;
    value >>= 31;
    for (int bit = 0; bit < {bits}; bit++) {{
        value = value * value >> 31;
        result = 2 * result + (int32_t)(value >> 32);
        value >>= value >> 32;
    }}
    return result;
"""
_TRANSFORM = """
    for (size_t half = {points} / 2; half; half /= 2) {{
        for (size_t turn = 0; turn < half; turn++) {{
            const size_t angle = turn * ({points} / 2 / half);
            const int64_t sine = {sines}[angle], cosine = {sines}[angle + {points} / 4];
            for (size_t a = turn, b = a + half; a < {points}; a += 2 * half, b += 2 * half) {{
                const int64_t x = (int64_t)real[a] - real[b], y = (int64_t)other[a] - other[b];
                real[a] += real[b];
                other[a] += other[b];
                real[b] = (int32_t)((x * cosine + y * sine + 0x20000000) >> 30);
                other[b] = (int32_t)((y * cosine - x * sine + 0x20000000) >> 30);
            }}
        }}
    }}
"""
_FRAME = """
    int32_t *const real = spectrum, *const other = spectrum + {points}, top = 0;
    uint64_t falling = 0, rising = 0;
    size_t bin = 0;
    int shift = 0;
    memset(spectrum, 0, 2 * {points} * sizeof *spectrum);
    for (size_t i = 0; i < {samples}; i++) {{
        const int64_t now = samples[i + 1], before = samples[i];
        const int64_t sharp = now * 0x40000000 - before * {emphasis};
        real[i] = (int32_t)((sharp >> 16) * {taper}[i] >> 30);
        top |= real[i] < 0 ? -real[i] : real[i];
    }}
    while (top >> shift >= 0x40000000 / {points}) shift++;
    for (size_t i = 0; shift && i < {samples}; i++) real[i] = ((real[i] >> (shift - 1)) + 1) >> 1;
    {transform}(real, other);
    for (size_t band = 0; band <= {bands}; band++) {{
        for (; bin < {ends}[band]; bin++) {{
            size_t at = 0; /* the transform leaves its bins with their bits reversed */
            for (size_t bit = 1; bit < {points}; bit *= 2) at = 2 * at + ((bin & bit) != 0);
            const int64_t x = real[at], y = other[at];
            const uint64_t power = (uint64_t)(x * x + y * y), share = (uint64_t){shares}[bin];
            const uint64_t part = (power >> 30) * share + ((power & 0x3fffffff) * share >> 30);
            rising += part;
            falling += power - part;
        }}
        if (band) {{
            const int32_t lost = (int32_t)(2 * shift - {scale}) * {one};
            frame[band - 1] = {logarithm}(falling + ((uint64_t){floor} >> 2 * shift) + 1) + lost;
        }}
        falling = rising;
        rising = 0;
    }}
"""


def define_frames(header: CHeader, sound: LogMel) -> str:
    """Define a function of (samples, spectrum, frame), which makes one frame in `UNIT`s.

    `samples` starts with the one before the frame, and `spectrum` has room for twice the points.
    """
    points, edges = sound.points, sound.edges
    hertz = np.arange(points // 2) * sound.rate / points
    sines = header.integers(
        "sines", _fixed(np.sin(np.arange(points * 3 // 4) * 2 * np.pi / points))
    )
    transform = lines_of(_TRANSFORM.format(points=points, sines=sines))
    logarithm = lines_of(_LOGARITHM.format(bits=_FRACTION_BITS))
    body = _FRAME.format(
        points=points,
        samples=sound.frame_samples,
        bands=sound.bands,
        emphasis=_fixed(sound.pre_emphasis),
        taper=header.integers("taper", _fixed(sound.taper)),
        ends=header.integers("ends", hertz.searchsorted(edges[1:]), "uint16_t"),
        shares=header.integers("shares", _fixed(np.interp(hertz, edges, range(len(edges))) % 1)),
        transform=header.function("transform", "void", "int32_t *real, int32_t *other", transform),
        logarithm=header.function("logarithm", "int32_t", "uint64_t value", logarithm),
        floor=round(FLOOR * 4**_SAMPLE_BITS),
        scale=2 * _SAMPLE_BITS,
        one=ONE,
    )
    parameters = "const int16_t *samples, int32_t *spectrum, int32_t *frame"
    return header.function("frame", "void", parameters, lines_of(body))


def _fixed(values: ArrayLike) -> NDArray[np.int64]:
    """Give numbers of at most 1 with 30 bits after the point."""
    return np.rint(np.multiply(values, 2**30, dtype=float)).astype(np.int64)
