"""Each layer of a `NetRegressor` takes the steps that PyTorch takes from the same weights."""

import numpy as np
import pytest

from brisknet import BrisknetError, ConvNetClassifier, NetRegressor, layers
from brisknet import math as bm
from brisknet.activations import FUNCTIONS
from brisknet.layers import (
    GRU,
    LSTM,
    Activation,
    AvgPool1D,
    AvgPool2D,
    BatchNorm,
    Concat,
    Conv1D,
    Conv2D,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    Frozen,
    GlobalAvgPool,
    GlobalMaxPool,
    LayerNorm,
    MaxPool1D,
    MaxPool2D,
    Positions,
    Reshape,
    Residual,
    RMSNorm,
    SelfAttention,
    Shared,
    Upsample,
)

torch = pytest.importorskip("torch")
F = torch.nn.functional

ROW, STEPS, IMAGE, BATCH = (6,), (7, 4), (6, 5, 4), 8
PLAIN = {"activation": "identity"}


def dense(x, p, name="dense1", prefix=""):
    return x @ p[f"{name}.{prefix}weights"] + p[f"{name}.{prefix}bias"]


def channels_first(function, x, *given, **named):
    return function(x.movedim(-1, 1), *given, **named).movedim(1, -1)


def convolve(x, p, **named):
    """A filter is (height, width, channels, filters), without what a sequence or a depth lacks."""
    parts = [each for name, each in p.items() if name.startswith("conv1.weights")]
    weights = torch.cat([each if each.ndim == 4 else each[:, :, None] for each in parts], -1)
    weights = weights.permute(3, 2, 0, 1)
    if x.ndim == 3:
        return channels_first(F.conv1d, x, weights[:, :, 0], p["conv1.bias"], **named)
    return channels_first(F.conv2d, x, weights, p["conv1.bias"], **named)


def batch_norm(x, p, training=True):
    mean, variance, scale, shift = (
        p[f"batchnorm1.{role}"] for role in ("mean", "variance", "scale", "shift")
    )
    return channels_first(F.batch_norm, x, mean, variance, scale, shift, training, 0.5)


def recur(kind, x, p, bidirectional=False):
    name, given = f"{kind.__name__.lower()}1", {}
    for prefix, suffix in [("", ""), ("reverse_", "_reverse")][: 1 + bidirectional]:
        for ours, theirs in (("input", "ih"), ("state", "hh")):
            given[f"weight_{theirs}_l0{suffix}"] = p[f"{name}.{prefix}{ours}_weights"].T
            given[f"bias_{theirs}_l0{suffix}"] = p[f"{name}.{prefix}{ours}_bias"]
    module = kind(x.shape[-1], 3, batch_first=True, bidirectional=bidirectional)
    return torch.func.functional_call(module, given, x)


def attend(x, p, **named):
    parts = dense(x, p, "selfattention1", "input_").chunk(3, -1)
    heads = (each.unflatten(-1, (2, -1)).transpose(1, 2) for each in parts)
    attended = F.scaled_dot_product_attention(*heads, **named).transpose(1, 2).flatten(2)
    return dense(attended, p, "selfattention1", "output_")


def after_dense(shape, layer, function):
    """So that the gradient has to pass through a layer."""
    first = Dense(shape[-1], **PLAIN)
    return shape, [first, layer], lambda x, p: function(dense(x, p), p)


ACTIVATIONS = {
    "identity": lambda x: x,
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    **{
        name: getattr(F, name) for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus")
    },
}
CASES = {
    **{
        name: after_dense(ROW, Activation(name), lambda x, p, f=ACTIVATIONS[name]: f(x))
        for name in FUNCTIONS
    },
    "own activation": (
        STEPS,
        [Dense(5, activation=lambda x: x * bm.tanh(bm.softplus(x)))],
        lambda x, p: F.mish(dense(x, p)),
    ),
    "conv1d": after_dense(
        STEPS, Conv1D(5, 3, 2, 1), lambda x, p: convolve(x, p, stride=2, padding=1).relu()
    ),
    "causal conv1d": after_dense(
        STEPS,
        Conv1D(3, 2, padding="causal", dilation=3, **PLAIN),
        lambda x, p: convolve(F.pad(x, (0, 0, 3, 0)), p, dilation=3),
    ),
    "depthwise conv1d": after_dense(
        STEPS, Conv1D(8, groups=4, **PLAIN), lambda x, p: convolve(x, p, groups=4)
    ),
    "dilated conv2d": after_dense(
        IMAGE,
        Conv2D(3, padding="same", dilation=(2, 1), **PLAIN),
        lambda x, p: convolve(x, p, padding="same", dilation=(2, 1)),
    ),
    "grouped conv2d": after_dense(
        IMAGE, Conv2D(6, groups=2, **PLAIN), lambda x, p: convolve(x, p, groups=2)
    ),
    "depthwise conv2d": after_dense(
        IMAGE, Conv2D(4, groups=4, **PLAIN), lambda x, p: convolve(x, p, groups=4)
    ),
    "conv2d of one channel": ((6, 5), [Conv2D(3, **PLAIN)], lambda x, p: convolve(x[..., None], p)),
    "maxpool1d": after_dense(
        STEPS, MaxPool1D(3, 2), lambda x, p: channels_first(F.max_pool1d, x, 3, 2)
    ),
    "avgpool1d": after_dense(
        STEPS,
        AvgPool1D(3, padding=1),
        lambda x, p: channels_first(F.avg_pool1d, x, 3, 3, 1, count_include_pad=False),
    ),
    "maxpool2d": after_dense(IMAGE, MaxPool2D(), lambda x, p: channels_first(F.max_pool2d, x, 2)),
    "avgpool2d": after_dense(IMAGE, AvgPool2D(), lambda x, p: channels_first(F.avg_pool2d, x, 2)),
    "global mean": after_dense(IMAGE, GlobalAvgPool(), lambda x, p: x.mean((1, 2))),
    "global maximum": after_dense(STEPS, GlobalMaxPool(), lambda x, p: x.amax(1)),
    "upsample": after_dense(
        (3, 2, 4), Upsample(), lambda x, p: channels_first(F.interpolate, x, scale_factor=2)
    ),
    "reshape": (
        STEPS,
        [Flatten(), Reshape((-1, 2)), Dense(3, **PLAIN), Dropout(0)],
        lambda x, p: dense(x.reshape(-1, 14, 2), p),
    ),
    **{
        f"batch norm of {shape}": after_dense(shape, BatchNorm(momentum=0.5), batch_norm)
        for shape in (ROW, STEPS, IMAGE)
    },
    "frozen": after_dense(
        STEPS,
        Frozen([BatchNorm(), Dense(3, **PLAIN)]),
        lambda x, p: dense(
            batch_norm(x, p := {k: v.detach() for k, v in p.items()}, False), p, "dense2"
        ),
    ),
    "layer norm": after_dense(
        STEPS,
        LayerNorm(),
        lambda x, p: F.layer_norm(x, (4,), p["layernorm1.scale"], p["layernorm1.shift"]),
    ),
    "rms norm": after_dense(
        ROW, RMSNorm(epsilon=0.1), lambda x, p: F.rms_norm(x, ROW, p["rmsnorm1.scale"], 0.1)
    ),
    "embedding": (
        ROW,
        [Embedding(9, 3), Positions()],
        lambda x, p: F.embedding(x.long(), p["embedding1.table"]) + p["positions1.rows"],
    ),
    "gru": after_dense(STEPS, GRU(3), lambda x, p: recur(torch.nn.GRU, x, p)[1][0]),
    "lstm": after_dense(STEPS, LSTM(3, sequences=True), lambda x, p: recur(torch.nn.LSTM, x, p)[0]),
    "bidirectional gru": after_dense(
        STEPS,
        GRU(3, sequences=True, bidirectional=True),
        lambda x, p: recur(torch.nn.GRU, x, p, True)[0],
    ),
    "bidirectional lstm": after_dense(
        STEPS,
        LSTM(3, bidirectional=True),
        lambda x, p: torch.cat(list(recur(torch.nn.LSTM, x, p, True)[1][0]), -1),
    ),
    "attention": after_dense(STEPS, SelfAttention(2), attend),
    "causal attention": after_dense(
        STEPS, SelfAttention(2, causal=True), lambda x, p: attend(x, p, is_causal=True)
    ),
    "residual": after_dense(
        ROW,
        Residual([Dense(3)], shortcut=Dense(3, **PLAIN)),
        lambda x, p: dense(x, p, "dense2").relu() + dense(x, p, "dense3"),
    ),
    "concat": after_dense(
        STEPS, Concat([Dense(3), []]), lambda x, p: torch.cat([dense(x, p, "dense2").relu(), x], -1)
    ),
    "repeated": (
        ROW,
        [Dense(6, activation="tanh")] * 2,
        lambda x, p: dense(dense(x, p).tanh(), p, "dense2").tanh(),
    ),
    "shared": (
        ROW,
        [Shared("twice", Dense(6, activation="tanh")) for _ in range(2)],
        lambda x, p: dense(dense(x, p, "twice.dense1").tanh(), p, "twice.dense1").tanh(),
    ),
}
SGD = {"solver": "sgd", "nesterovs_momentum": False, "learning_rate_init": 0.01}


def compare(case, settings, optimiser, clip=None):
    shape, network, function = CASES[case]
    random = np.random.default_rng(0)
    X, y = (random.standard_normal((10 * BATCH, *each), np.float32) for each in (shape, (2,)))
    X = random.integers(9, size=X.shape) if case == "embedding" else X
    model = NetRegressor(network, batch_size=BATCH, shuffle=False, max_iter=1, warm_start=True)
    model.set_params(random_state=0, **settings).fit(X[:BATCH], y[:BATCH])
    for name, values in model.parameters_.items():
        values += 0 if name.endswith("mask") else random.uniform(0, 0.1, values.shape)
    p = {name: torch.tensor(each) for name, each in model.parameters_.items()}
    learnt = {k: v.requires_grad_() for k, v in p.items() if not k.endswith(("mean", "variance"))}
    step = optimiser(learnt)
    for inputs, targets in zip(*(torch.tensor(each).split(BATCH) for each in (X, y))):
        step.zero_grad()
        outputs = dense(function(inputs, p).flatten(1), p, "output")
        (0.5 * (outputs - targets).square().sum(1).mean()).backward()
        if clip:
            assert torch.nn.utils.clip_grad_norm_(learnt.values(), clip) > clip
        step.step()
    for name, values in model.fit(X, y).parameters_.items():
        np.testing.assert_allclose(values, p[name].detach(), atol=1e-4, err_msg=name)


def sgd(learnt, **more):
    return torch.optim.SGD(learnt.values(), 0.01, 0.9, **more)


@pytest.mark.parametrize("case", CASES)
def test_ten_steps_are_pytorchs(case):
    compare(case, SGD, sgd)


def test_every_layer_has_a_case():
    shown = repr([network for _, network, _ in CASES.values()])
    assert not [name for name in layers.__all__ if f"{name}(" not in shown]


def adamw(learnt):
    weights = [each for name, each in learnt.items() if name.endswith("weights")]
    others = [each for name, each in learnt.items() if not name.endswith("weights")]
    groups = [{"params": weights}, {"params": others, "weight_decay": 0}]
    return torch.optim.AdamW(groups, 0.01, weight_decay=0.3)


@pytest.mark.parametrize(
    ("settings", "optimiser", "clip"),
    [
        ({"epsilon": 0.01}, lambda learnt: torch.optim.Adam(learnt.values(), 0.01, eps=0.01), None),
        ({"weight_decay": 0.3}, adamw, None),
        ({"solver": "sgd"}, lambda learnt: sgd(learnt, nesterov=True), None),
        (SGD | {"max_grad_norm": 0.2}, sgd, 0.2),
    ],
)
def test_the_solvers_are_pytorchs(settings, optimiser, clip):
    compare("gru", {"learning_rate_init": 0.01} | settings, optimiser, clip)


@pytest.mark.parametrize(
    ("network", "shape", "message"),
    [
        ([Dense(3), Conv1D(2)], ROW, r"conv1, Conv1D.*\(3,\): it takes sequences"),
        ([GRU(3)], IMAGE, "it takes sequences"),
        ([Upsample(10**6), GRU(3)], STEPS, "over all their steps"),
        ([Conv1D(2, 9)], STEPS, "larger than its input"),
        ([Conv2D(6, groups=3)], IMAGE, "3 groups must divide 4 channels"),
        ([MaxPool1D(2, padding=2)], STEPS, "padding must be less"),
        ([SelfAttention(3)], STEPS, "3 heads must divide"),
        ([Reshape((4, -1))], ROW, r"reshape1.*cannot have the shape"),
        ([Residual(Dense(3))], ROW, r"give \(3,\), and its shortcut \(6,\)"),
        ([Residual([Dense(3), Conv2D(3)])], ROW, "^The layer conv1"),
        ([Concat([Conv1D(2), []])], STEPS, "differ before the last axis"),
        ([Shared("a", Dense(6)), Shared("a", Dense(3))], ROW, "other layers are shared"),
        ([Shared("a", Dense(3))] * 2, ROW, r"shared, but as \(6, 3\) and as \(3, 3\)"),
        ([(it := Shared("a", Dense(6))), Frozen(it)], ROW, "frozen at only some"),
        ([Embedding(2**24, 2**10)], ROW, "1,073,741,824 values"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(network, shape, message):
    with pytest.raises(BrisknetError, match=message):
        NetRegressor(network).fit(np.zeros((4, *shape)), np.zeros(4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Conv1D(2, (3, 3)), "Conv1D's size"),
        (lambda: Conv2D(2, padding="causal"), "Conv2D's padding"),
        (lambda: Dense(2, activation="swish"), "'silu'"),
        (lambda: Dense(2, activation=lambda x: np.tanh(x)), "cannot be compiled"),
        (lambda: Residual([Dense]), "a layer or a list of layers"),
        (lambda: Concat([]), "Concat's branches"),
        (lambda: Reshape((-1, -1)), "one may be -1"),
        (lambda: Shared("a/b", Dense(2)), "one word"),
    ],
)
def test_arguments_are_checked_at_once(make, message):
    with pytest.raises(BrisknetError, match=message):
        make()


@pytest.mark.parametrize("layer", [LayerNorm(), Conv2D(2, dilation=2), Conv2D(4, groups=2)])
def test_a_convnet_takes_any_layer(layer):
    images = np.random.default_rng(0).random((4, *IMAGE))
    model = ConvNetClassifier([layer], max_iter=60, random_state=0).fit(images, [0, 1, 0, 1])
    assert model.predict(images).tolist() == [0, 1, 0, 1]
