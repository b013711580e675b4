"""Batch, layer, group, instance and RMS normalisation."""

from collections.abc import Sequence

import numpy as np

from brisknet import math as bm
from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.operations.reductions import mean
from brisknet.formats.pytorch.operations.shapes import repeat_interleave
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.tracing import Call
from brisknet.formats.pytorch.values import Value, length, mapped, moved
from brisknet.model import blocks


@operation("batch_norm")
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Value:
    x.require_apart(1)
    if running_mean is None or running_var is None or (training and not x.batch):
        raise BrisknetError("it needs samples, and running statistics")
    axes = [*x.axes_without(1), channels := x.lying(1)]
    scale, shift, centre, variance = (
        x.builder.full((length(channels),), usual) if it is None else it.laid([moved(channels, 0)])
        for it, usual in ((weight, 1), (bias, 0), (running_mean, 0), (running_var, 1))
    )
    given = x.for_each_sample(axes)
    if not training:
        return x.holding(blocks.normalised(given, centre, variance, scale, shift, eps), axes)
    if not all(each.name in x.builder.pieces for each in (centre, variance)):
        raise BrisknetError("its running statistics must be buffers that nothing else reads")
    result = blocks.batch_norm(given, (scale, shift), (centre, variance), momentum, eps, False)
    return x.holding(result, axes)


@operation("layer_norm", "rms_norm")
def layer_norm(
    x: Value,
    normalized_shape: Sequence[int],
    weight: Value | None,
    eps: float | None,
    call: Call,
    bias: Value | None = None,
) -> Value:
    x.require_apart(*(dims := range(x.rank - len(normalized_shape), x.rank)))
    own = [[part] for part in x.lying(*dims)] or [[]]
    axes = [*x.axes_without(*dims), *own]
    epsilon = float(np.finfo(f"f{call.result.dtype.itemsize}").eps) if eps is None else eps
    block = blocks.layer_norm if call.name == "layer_norm" else blocks.rms_norm
    return _scaled(x.holding(block(x.laid(axes), epsilon, range(-len(own), 0)), axes), weight, bias)


@operation("group_norm")
def group_norm(
    x: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    """Standardise groups of channels. Each is first averaged alone, so the image does not move."""
    samples, channels, *rest = x.shape
    each_channel = (channels, *[1] * len(rest))

    def group_mean(values: Value) -> Value:
        means = mean(values, range(2, x.rank)) if rest else values
        if channels > num_groups:
            means = mean(means.with_dim(1, num_groups, channels // num_groups), 2)
            means = repeat_interleave(means, channels // num_groups, 1)
        return means.reshaped((samples, *each_channel))

    centred = x - group_mean(x)
    factor = mapped(lambda power: 1 / bm.sqrt(power + eps), group_mean(bm.square(centred)))
    learnt = (None if it is None else it.reshaped(each_channel) for it in (weight, bias))
    return _scaled(centred * factor, *learnt)


@operation("instance_norm")
def instance_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    eps: float,
    **_: object,
) -> Value:
    if running_mean is not None:
        raise BrisknetError("it has no option track_running_stats")
    return group_norm(x, x.shape[1], weight, bias, eps)


def _scaled(x: Value, weight: Value | None, bias: Value | None) -> Value:
    given = (usual if it is None else it for it, usual in ((weight, 1), (bias, 0)))
    return mapped(lambda x, scale, shift: x * scale + shift, x, *given)
