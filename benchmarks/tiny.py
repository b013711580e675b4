"""SimpleChains' task on one core, beside JAX: a 4-32-16-4 tanh net, 10,000 rows, full-batch Adam.

The net learns the exponential of a 2 x 2 matrix. brisknet's time is that of a whole `fit`, and
JAX's that of one compiled loop over the steps.
"""

import os

import numpy as np
from scipy.linalg import expm

from benchmarks import timing
from benchmarks.cases import Case

CASE, STEPS, ROUNDS = Case((4, 32, 16, 4), 10_000, 10_000), 2000, 5


def with_brisknet(x, y):
    from brisknet import MLPRegressor

    shape = {"hidden_layer_sizes": CASE.sizes[1:-1], "activation": "tanh", "batch_size": CASE.batch}
    model = MLPRegressor(**shape, alpha=0, max_iter=STEPS, n_iter_no_change=np.inf, random_state=0)
    return lambda: model.fit(x, y), lambda: np.mean((model.predict(x) - y) ** 2)


def with_jax(x, y):
    import jax
    import optax

    from benchmarks.trainers import first_weights

    optimiser, (first, x, y) = optax.adam(1e-3), jax.device_put((first_weights(CASE.sizes), x, y))

    def loss(layers, x, y):
        for weights, bias in layers[:-1]:
            x = jax.numpy.tanh(x @ weights + bias)
        return ((x @ layers[-1][0] + layers[-1][1] - y) ** 2).mean()

    @jax.jit
    def fit(layers, x, y):
        def step(_, state):
            updates, moments = optimiser.update(jax.grad(loss)(state[0], x, y), state[1])
            return optax.apply_updates(state[0], updates), moments

        return loss(jax.lax.fori_loop(0, STEPS, step, (layers, optimiser.init(layers)))[0], x, y)

    return (lambda: float(fit(first, x, y)),) * 2


def main():
    if len(os.sched_getaffinity(0)) > 1:
        timing.run_on_cores(1, __spec__.name)
        return
    x = np.random.default_rng(0).standard_normal((CASE.rows, 4), np.float32)
    y = expm(x.reshape(-1, 2, 2)).reshape(-1, 4).astype(np.float32)
    sides = {"brisknet": with_brisknet(x, y), "JAX": with_jax(x, y)}
    times = timing.interleaved({name: fit for name, (fit, _) in sides.items()}, ROUNDS)
    errors = {name: error() for name, (_, error) in sides.items()}
    assert errors["brisknet"] < 1.1 * errors["JAX"], errors
    timing.print_header("", f"seconds for {STEPS:,} steps", "MCUPS", "mean squared error")
    for name, seconds in times.items():
        rate = CASE.connections * CASE.rows * STEPS / seconds / 1e6
        timing.print_row(name, f"{seconds:.2f}", f"{rate:,.0f}", f"{errors[name]:.4f}")


if __name__ == "__main__":
    main()
