"""The networks of `torch_networks` in JAX, channels-last, starting from the modules' weights.

Each is a function of a `Weights` and a batch. Batch normalisation keeps its running statistics, as
the others do.
"""

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp


def from_torch(state):
    """Split a module's arrays into learnt and running ones, with their axes in JAX's order."""
    arrays = {
        name: np.transpose(each, (*range(2, each.ndim), 1, 0)) if each.ndim > 1 else each
        for name, each in state.items()
        if each.ndim
    }
    running = {name: each for name, each in arrays.items() if "running" in name}
    return {name: each for name, each in arrays.items() if name not in running}, running


class Weights:
    """The layers of one forward pass, by the names that they have in PyTorch."""

    def __init__(self, learnt, running):
        self.learnt, self.running = learnt, dict(running)

    def linear(self, name, x):
        return x @ self.learnt[f"{name}.weight"] + self.learnt[f"{name}.bias"]

    def conv(self, name, x, padding, stride=1):
        filters, axes = self.learnt[f"{name}.weight"], "HW"[: x.ndim - 2]
        sums = lax.conv_general_dilated(
            x,
            filters,
            (stride,) * len(axes),
            [(each, each) for each in padding],
            dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        )
        return sums + self.learnt[f"{name}.bias"]

    def depthwise(self, name, x):
        """As nine shifted products, which XLA's CPU code runs far faster than a grouped one."""
        filters, (_, height, width, _) = self.learnt[f"{name}.weight"], x.shape
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        taps = (x[:, i : i + height, j : j + width] * filters[i, j, 0] for i, j in np.ndindex(3, 3))
        return sum(taps) + self.learnt[f"{name}.bias"]

    def layer_norm(self, name, x):
        return self._scaled(name, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))

    def batch_norm(self, name, x):
        axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        mean, variance = x.mean(axes), x.var(axes)
        for role, new in (("mean", mean), ("var", variance * count / (count - 1))):
            self.running[f"{name}.running_{role}"] *= 0.9
            self.running[f"{name}.running_{role}"] += 0.1 * new
        return self._scaled(name, x, mean, variance)

    def _scaled(self, name, x, mean, variance):
        factor = lax.rsqrt(variance + 1e-5) * self.learnt[f"{name}.weight"]
        return (x - mean) * factor + self.learnt[f"{name}.bias"]


def residual(net, x):
    x = net.linear("first", x)
    for block in (f"blocks.{number}" for number in range(3)):
        hidden = net.linear(f"{block}.1", net.layer_norm(f"{block}.0", x))
        x += net.linear(f"{block}.3", jax.nn.gelu(hidden, approximate=False))
    return net.linear("head", x)


def conv1d(net, x):
    for place in (0, 3, 6):
        x = net.conv(f"features.{place}", x, [2])
        x = jax.nn.relu(net.batch_norm(f"features.{place + 1}", x))
    return net.linear("head", x.mean(1))


def dscnn(net, x):
    x = jax.nn.relu(net.batch_norm(1, net.conv(0, x, [5, 1], 2)))
    for place in range(3, 27, 6):
        x = jax.nn.relu(net.batch_norm(place + 1, net.depthwise(place, x)))
        x = jax.nn.relu(net.batch_norm(place + 4, net.conv(place + 3, x, [0, 0])))
    return net.linear(29, x.mean((1, 2)))


def gru(net, x):
    def step(state, driven):
        given = jnp.split(driven, 3, -1)
        own = state @ net.learnt["gru.weight_hh_l0"] + net.learnt["gru.bias_hh_l0"]
        own = jnp.split(own, 3, -1)
        reset, keep = (jax.nn.sigmoid(a + b) for a, b in zip(given[:2], own))
        return (1 - keep) * jnp.tanh(given[2] + reset * own[2]) + keep * state, None

    driven = x.swapaxes(0, 1) @ net.learnt["gru.weight_ih_l0"] + net.learnt["gru.bias_ih_l0"]
    return net.linear("head", lax.scan(step, jnp.zeros((len(x), 32)), driven)[0])


def transformer(net, x):
    x = net.linear("first", x)
    for layer in ("layers.0", "layers.1"):
        own = f"{layer}.self_attn"
        projected = x @ net.learnt[f"{own}.in_proj_weight"] + net.learnt[f"{own}.in_proj_bias"]
        heads = (each.reshape(*x.shape[:2], 4, -1) for each in jnp.split(projected, 3, -1))
        attended = jax.nn.dot_product_attention(*heads).reshape(x.shape)
        x = net.layer_norm(f"{layer}.norm1", x + net.linear(f"{own}.out_proj", attended))
        hidden = jax.nn.relu(net.linear(f"{layer}.linear1", x))
        x = net.layer_norm(f"{layer}.norm2", x + net.linear(f"{layer}.linear2", hidden))
    return net.linear("head", x.mean(1))


def resnet8(net, x):
    x = jax.nn.relu(net.batch_norm(1, net.conv(0, x, [1, 1])))
    for block, stride in ((3, 1), (4, 2), (5, 2)):
        y = net.batch_norm(f"{block}.body.1", net.conv(f"{block}.body.0", x, [1, 1], stride))
        y = net.batch_norm(f"{block}.body.4", net.conv(f"{block}.body.3", jax.nn.relu(y), [1, 1]))
        x = jax.nn.relu(y + (net.conv(f"{block}.shortcut", x, [0, 0], stride) if stride > 1 else x))
    return net.linear(8, x.mean((1, 2)))


FUNCTIONS = {each.__name__: each for each in (residual, conv1d, dscnn, gru, transformer, resnet8)}
CHANNELS_FIRST = ("conv1d", "dscnn", "resnet8")
"""The networks whose PyTorch modules take their samples in another order."""
