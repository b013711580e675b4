"""Seeded random graphs that use every primitive, and a problem to take their gradients on."""

from dataclasses import dataclass

import numpy as np

from brisknet import math as bm
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.model import blocks
from brisknet.model.graph import Graph
from brisknet.model.propagation import Objective
from brisknet.model.randomness import DropoutSpec
from brisknet.model.stages import Window
from brisknet.model.step import Batches
from brisknet.model.tensors import GraphBuilder, concat, linear

WIDTHS = (1, 3, 8, 16, 20, 32, 48, 80, 144)
ACTIVATIONS = ("identity", "tanh", "logistic", "gelu", "silu", "elu", "relu", "leaky_relu")
SAMPLES = 7


class Grower:
    """Adds one random block after another. Each method takes a tensor of the rank in its name."""

    def __init__(self, seed):
        self.random, self.builder, self.used = np.random.default_rng(seed), GraphBuilder(), set()

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def new(self, *shape, learnt=None, role="weights"):
        learnt = self.random.random() > 0.1 if learnt is None else learnt
        return self.builder.parameter(f"p{len(self.builder.nodes)}.{role}", shape, learnt, True)

    def grow(self, x):
        kinds = ("any", {1: "row", 2: "sequence", 3: "image"}[len(x.shape)])
        kinds += ("long",) * (len(x.shape) > 1)
        self.used.add(name := self.pick(*(each for each in dir(self) if each.startswith(kinds))))
        return getattr(self, name)(x)

    def dense(self, x, units):
        return linear(x, self.new(x.shape[-1], units), self.pick(None, self.new(units)))

    def any_dense(self, x):
        return blocks.activated(self.dense(x, self.pick(*WIDTHS)), self.pick(*ACTIVATIONS))

    def any_residual(self, x):
        return x + self.dense(self.any_dense(x), x.shape[-1])

    def any_branches(self, x):
        return concat([self.any_dense(x), x, self.any_dense(x)])

    def any_gate(self, x):
        values, gates = self.dense(x, 2 * self.pick(*WIDTHS[:6])).split(2)
        return values * bm.sigmoid(gates)

    def any_overlapping_slices(self, x):
        x = self.dense(x, 21)
        return x.slice(-1, 0, 12) * x.slice(-1, 7, 19)

    def any_layer_norm(self, x):
        axes = self.pick((-1,), range(len(x.shape)))
        return blocks.layer_norm(x, 0.1, axes) * self.new(x.shape[-1]) + self.new(*x.shape)

    def any_batch_norm(self, x):
        learnt = tuple(self.new(x.shape[-1]) for _ in range(2))
        running = tuple(self.new(x.shape[-1], learnt=False, role=it) for it in ("mean", "variance"))
        return bm.relu(blocks.batch_norm(x, learnt, running, 0.1, 0.1))

    def any_dropout(self, x):
        return blocks.dropout(self.pick(x, self.any_dense(x)), 0.3)

    def any_softmax(self, x):
        return x * blocks.softmax(x, self.pick(0, -1))

    def any_greatest(self, x):
        x = self.dense(x, self.pick(*WIDTHS))
        return bm.tanh(x - x.max(self.pick(0, -1)))

    def any_shared(self, x):
        weights, bias = self.new(x.shape[-1], x.shape[-1]), self.new(x.shape[-1])
        return linear(bm.tanh(linear(x, weights, bias)), weights, bias)

    def any_tied(self, x):
        weights = self.new(x.shape[-1], self.pick(*WIDTHS))
        return linear(bm.tanh(linear(x, weights)), weights, self.new(x.shape[-1]), transposed=True)

    def any_computed_weights(self, x):
        weights = self.new(x.shape[-1], self.pick(*WIDTHS))
        return (
            linear(x, bm.tanh(weights) * self.new(1))
            + linear(x, weights) * weights.mean(0, 1).flatten()
        )

    def any_sliced_parameter(self, x):
        return x * self.new(x.shape[-1] + 5).slice(0, 2, x.shape[-1] + 2)

    def row_to_sequence(self, x):
        return self.dense(x, 60).reshape(self.pick(3, 5, 12), -1)

    def row_embedding(self, x):
        table = self.new(6, self.pick(*WIDTHS[:6]), role="table")
        numbers = bm.round(abs(self.builder["input"].slice(0, 0, 2)) * 2)
        found = blocks.embedding(numbers, table) * self.dense(x, table.shape[1])
        return self.pick(found, linear(found, table, transposed=True))

    def long_convolution(self, x):
        channels, is_flat = x.shape[-1], len(x.shape) == 2
        size = (1 if is_flat else self.pick(1, 2, 3), self.pick(1, 3, 3, 4))
        dilation, stride = (1, self.pick(1, 1, 2)), (1, self.pick(1, 1, 2))
        pads = (size[0] // 2, size[1] * dilation[1] // 2)
        window = Window(size, stride, pads, pads, dilation)
        groups = self.pick(1, 1, channels, 2 - channels % 2)
        filters = groups * self.pick(*((1, 1, 2) if groups == channels > 1 else WIDTHS[:6]))
        shape = blocks.filter_shape(window, channels, filters, groups)
        weights = [self.new(*shape) for _ in range(1 if len(shape) == 3 else groups)]
        x = blocks.grouped_convolution(x, weights, self.pick(None, self.new(filters)), window)
        return blocks.activated(x, self.pick(*ACTIVATIONS))

    def long_two_convolutions(self, x):
        return self.long_convolution(self.long_convolution(x))

    def long_pooling(self, x):
        x, size = bm.tanh(self.dense(x, self.pick(*WIDTHS))), min(x.shape[-2], self.pick(2, 3))
        return blocks.pooling(x, Window((1, size), (1, 2)), self.pick("max", "mean"))

    def long_global_pooling(self, x):
        return blocks.global_pooling(self.dense(x, self.pick(*WIDTHS)), self.pick("max", "mean"))

    def long_transpose(self, x):
        return x.transpose(*map(int, self.random.permutation(len(x.shape))))

    def image_to_sequence(self, x):
        return x.reshape(self.pick(x.shape[0], x.shape[0] * x.shape[1]), -1)

    def sequence_attention(self, x):
        width = self.pick(6, 16, 40)
        heads = [blocks.split_heads(each, 2) for each in self.dense(x, 3 * width).split(3)]
        mask = self.pick(None, self.new(x.shape[0], x.shape[0]))
        return blocks.join_heads(blocks.attention(*heads, mask, self.pick(0, 0.2)))

    def sequence_token(self, x):
        return concat([self.new(1, x.shape[1]), x], 0)

    def sequence_recurrence(self, x):
        cell, gates, states = self.pick((blocks.gru, 3, 1), (blocks.lstm, 4, 2))
        units = self.pick(*WIDTHS[:6])
        starts = self.pick([], [self.dense(x.mean(0), units) for _ in range(states)])
        own = self.new(units, gates * units), self.new(gates * units)
        outputs = cell(self.dense(x, gates * units), *own, starts, self.pick(True, False))[0]
        return self.pick(outputs, outputs.slice(0, x.shape[0] - 1, x.shape[0]).flatten())


@dataclass
class Problem:
    graph: Graph
    parameters: dict
    arrays: dict
    objective: Objective
    batches: Batches
    blocks: set


def random_problem(seed):
    grower = Grower(seed)
    x = grower.builder.input(grower.pick((9,), (32,), (6, 3), (9, 16), (4, 5, 2), (5, 6, 16)))
    for _ in range(4):
        x = grower.grow(x)
        x = x if x.node.size < 3000 else x.mean(*range(len(x.shape) - 1)).flatten()
    x = x.flatten()
    graph = grower.builder.finish(linear(x, grower.new(x.shape[0], 3, learnt=True)))
    random, parameters = grower.random, {}
    for name, shape in graph.shapes().items():
        values = random.normal(size=shape) / (np.prod(shape[:-1]) ** 0.5 if len(shape) > 1 else 2)
        parameters[name] = (1 + abs(values) if name.endswith("variance") else values).astype("f")
    arrays = {
        FEATURES: random.standard_normal((2 * SAMPLES, graph.inputs), np.float32),
        TARGETS: random.standard_normal((2 * SAMPLES, 3), np.float32),
    }
    dropout = {name: DropoutSpec(rate, seed) for name, rate in graph.dropout}
    batches = Batches(random.permutation(2 * SAMPLES)[:SAMPLES], SAMPLES, first_step=3)
    objective = Objective("squared_error", dropout=dropout)
    return Problem(graph, parameters, arrays, objective, batches, grower.used)
