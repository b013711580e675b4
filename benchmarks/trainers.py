"""The same net, first weights, data, loss and optimiser in each library.

Each function gives `(epoch, predict)`. ReLU layers, Adam at 0.001, shuffled rows, and squared error
or, if the targets are class numbers, log-loss. With `narrow`, brisknet's precision is mixed and a
rival multiplies in bfloat16.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from sklearn import neural_network

import brisknet


def _estimator(home, sizes, batch, x, y, seed, **more):
    given = {"hidden_layer_sizes": sizes[1:-1], "batch_size": batch, "alpha": 0, **more}
    if _are_classes(y):
        model, classes = home.MLPClassifier(random_state=seed, **given), np.arange(sizes[-1])
        return partial(model.partial_fit, x, y, classes=classes), model.predict_proba
    model = home.MLPRegressor(random_state=seed, **given)
    return partial(model.partial_fit, x, y.squeeze()), model.predict


def with_brisknet(sizes, batch, x, y, narrow=False, seed=0):
    more = {"precision": "mixed"} if narrow else {}
    return _estimator(brisknet, sizes, batch, x, y, seed, **more)


def with_scikit_learn(sizes, batch, x, y, seed=0):
    return _estimator(neural_network, sizes, batch, x, y, seed)


def first_weights(sizes, seed=0):
    """Those that both estimators draw from the seed."""
    random, layers = np.random.RandomState(seed), []
    for inputs, units in pairwise(sizes):
        bound = np.sqrt(6 / (inputs + units))
        shapes = ((inputs, units), units)
        layers.append([random.uniform(-bound, bound, each).astype(np.float32) for each in shapes])
    return layers


def pytorch_network(sizes, seed=0):
    modules = []
    for weights, bias in first_weights(sizes, seed):
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        modules += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*modules[:-1])


def with_pytorch(sizes, batch, x, y, device="cpu", narrow=False, seed=0):
    net, functions = pytorch_network(sizes, seed).to(device), torch.nn.functional
    loss_of = functions.cross_entropy if _are_classes(y) else functions.mse_loss
    x, y = (torch.from_numpy(each).to(device) for each in (x, y))
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    forward = torch.autocast(device, torch.bfloat16)(net) if narrow else net

    def epoch():
        for rows in torch.randperm(len(x), device=device).split(batch):
            optimiser.zero_grad()
            loss_of(forward(x[rows]).float(), y[rows]).backward()
            optimiser.step()

    return epoch, lambda rows: net(torch.from_numpy(rows).to(device)).numpy(force=True)


def with_jax(sizes, batch, x, y, narrow=False, seed=0):
    """The whole epoch is compiled as one scan, so the rows must be a whole number of batches."""
    import jax
    import optax

    optimiser, random, classifies = optax.adam(1e-3), np.random.default_rng(seed), _are_classes(y)
    layers, x, y = jax.device_put((first_weights(sizes, seed), x, y))
    state, kind = (layers, optimiser.init(layers)), "bfloat16" if narrow else "float32"

    def affine(values, weights, bias):
        operands = values.astype(kind), weights.astype(kind)
        return jax.numpy.dot(*operands, preferred_element_type="float32") + bias

    def forward(layers, values):
        for layer in layers[:-1]:
            values = jax.nn.relu(affine(values, *layer))
        return affine(values, *layers[-1])

    def loss(layers, inputs, targets):
        outputs = forward(layers, inputs)
        if classifies:
            return optax.softmax_cross_entropy_with_integer_labels(outputs, targets).mean()
        return ((outputs - targets) ** 2).mean()

    def scan(state, x, y, order):
        def step(state, rows):
            layers, moments = state
            updates, moments = optimiser.update(jax.grad(loss)(layers, x[rows], y[rows]), moments)
            return (optax.apply_updates(layers, updates), moments), None

        return jax.lax.scan(step, state, order)[0]

    def new_order():
        return random.permutation(len(x)).reshape(-1, batch)

    compiled = jax.jit(scan, donate_argnums=0).lower(state, x, y, new_order()).compile()

    def epoch():
        nonlocal state
        state = jax.block_until_ready(compiled(state, x, y, new_order()))

    return epoch, lambda rows: np.asarray(forward(state[0], rows))


def _are_classes(y):
    return y.dtype.kind == "i"


TRAINERS = {
    "brisknet": with_brisknet,
    "PyTorch": with_pytorch,
    "JAX": with_jax,
    "scikit-learn": with_scikit_learn,
}
NARROW = {
    "mixed": partial(with_brisknet, narrow=True),
    "PyTorch, bf16": partial(with_pytorch, narrow=True),
    "JAX, bf16": partial(with_jax, narrow=True),
}
