"""The same net, first weights, data, loss and optimiser in each library.

Each function gives `(epoch, predict)`. ReLU layers, squared error, Adam at 0.001, shuffled rows.
"""

from itertools import pairwise

import numpy as np
import torch
from sklearn import neural_network

import brisknet


def _estimator(home, sizes, batch, x, y):
    model = home.MLPRegressor(
        hidden_layer_sizes=sizes[1:-1], batch_size=batch, alpha=0, random_state=0
    )
    y = y.squeeze()
    return lambda: model.partial_fit(x, y), model.predict


def with_brisknet(sizes, batch, x, y):
    return _estimator(brisknet, sizes, batch, x, y)


def with_scikit_learn(sizes, batch, x, y):
    return _estimator(neural_network, sizes, batch, x, y)


def _first_weights(sizes):
    """Those that both estimators draw from the seed 0."""
    random, layers = np.random.RandomState(0), []
    for inputs, units in pairwise(sizes):
        bound = np.sqrt(6 / (inputs + units))
        shapes = ((inputs, units), units)
        layers.append([random.uniform(-bound, bound, each).astype(np.float32) for each in shapes])
    return layers


def pytorch_network(sizes):
    modules = []
    for weights, bias in _first_weights(sizes):
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        modules += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*modules[:-1])


def with_pytorch(sizes, batch, x, y, device="cpu"):
    net = pytorch_network(sizes).to(device)
    x, y = (torch.from_numpy(each).to(device) for each in (x, y))
    optimiser = torch.optim.Adam(net.parameters(), fused=True)

    def epoch():
        for rows in torch.randperm(len(x), device=device).split(batch):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(net(x[rows]), y[rows]).backward()
            optimiser.step()

    return epoch, lambda rows: net(torch.from_numpy(rows).to(device)).numpy(force=True)


def with_jax(sizes, batch, x, y):
    """The whole epoch is compiled as one scan, so the rows must be a whole number of batches."""
    import jax
    import optax

    optimiser, random = optax.adam(1e-3), np.random.default_rng(0)
    layers, x, y = jax.device_put((_first_weights(sizes), x, y))
    state = layers, optimiser.init(layers)

    def forward(layers, values):
        for weights, bias in layers[:-1]:
            values = jax.nn.relu(values @ weights + bias)
        return values @ layers[-1][0] + layers[-1][1]

    def loss(layers, inputs, targets):
        return ((forward(layers, inputs) - targets) ** 2).mean()

    @jax.jit(donate_argnums=0)
    def scan(state, x, y, order):
        def step(state, rows):
            layers, moments = state
            updates, moments = optimiser.update(jax.grad(loss)(layers, x[rows], y[rows]), moments)
            return (optax.apply_updates(layers, updates), moments), None

        return jax.lax.scan(step, state, order)[0]

    def epoch():
        nonlocal state
        order = random.permutation(len(x)).reshape(-1, batch)
        state = jax.block_until_ready(scan(state, x, y, order))

    return epoch, lambda rows: np.asarray(forward(state[0], rows))


TRAINERS = {
    "brisknet": with_brisknet,
    "PyTorch": with_pytorch,
    "JAX": with_jax,
    "scikit-learn": with_scikit_learn,
}
