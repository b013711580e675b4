"""Six networks of users' own, trained by brisknet, PyTorch and JAX: speed, start-up and memory.

    python -m benchmarks.networks [NAME ...]

Each library trains the same module from the same weights with Adam, on two threads, in a process of
its own. They take turns epoch by epoch, and the first two epochs, which compile, do not count.
brisknet is given the PyTorch module, through `NetClassifier`. Each rival runs in every way below,
and its fastest counts. All must end at about the same loss. The memory of training is the
process's peak, less what it held once its libraries and data were loaded.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import timing, turns

_THREADS, _RATE, _WARM_UP = 2, 1e-3, 2
_STEPS = {
    "residual": 400,
    "conv1d": 100,
    "dscnn": 24,
    "gru": 100,
    "transformer": 100,
    "resnet8": 16,
}
"""The batches in an epoch, which then takes a rival some tenths of a second."""
_MOST_APART = 0.15
"""How far the last epoch's losses may differ. Each library shuffles in its own way."""


class Task(NamedTuple):
    name: str
    state: dict
    X: np.ndarray
    y: np.ndarray
    batch: int
    epochs: int

    @classmethod
    def of(cls, name, epochs):
        import torch

        from benchmarks.torch_networks import NETWORKS

        torch.manual_seed(0)
        make, shape, batch, classes = NETWORKS[name]
        random = np.random.default_rng(0)
        y = random.integers(classes, size=batch * _STEPS[name])
        X = random.normal(size=(len(y), *shape)) + 0.1 * random.normal(size=(classes, *shape))[y]
        state = {name: each.numpy() for name, each in make().state_dict().items()}
        return cls(name, state, X.astype(np.float32), y, batch, epochs)

    def module(self):
        import torch

        from benchmarks.torch_networks import NETWORKS

        module = NETWORKS[self.name].module()
        module.load_state_dict({name: torch.tensor(each) for name, each in self.state.items()})
        return module


def _megabytes():
    return psutil.Process().memory_info().rss / 1e6


def brisknet_fit(task, after_epoch):
    from brisknet import NetClassifier
    from brisknet.formats import pytorch

    warnings.simplefilter("ignore")
    pytorch.imported(task.module(), task.X[:2])  # which loads the rest of PyTorch's exporter
    before = _megabytes()
    settings = {"batch_size": task.batch, "max_iter": task.epochs, "n_iter_no_change": task.epochs}
    model = NetClassifier(
        task.module(), learning_rate_init=_RATE, alpha=0, n_jobs=_THREADS, **settings
    )
    return model.fit(task.X, task.y, callbacks=after_epoch).history_["loss"][-1], before


def pytorch_fit(task, compiles, is_channels_last, after_epoch):
    import torch

    torch.set_num_threads(_THREADS)
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    module = task.module().to(memory_format=layout)
    X, y = torch.from_numpy(task.X).contiguous(memory_format=layout), torch.from_numpy(task.y)
    solver = torch.optim.Adam(module.parameters(), _RATE, fused=True)
    before = _megabytes()

    def loss_of(rows, classes):
        return torch.nn.functional.cross_entropy(module(rows), classes)

    loss_of = torch.compile(loss_of) if compiles else loss_of
    for _ in range(task.epochs):
        losses = []
        for samples in torch.randperm(len(X)).split(task.batch):
            solver.zero_grad()
            loss = loss_of(X[samples].contiguous(memory_format=layout), y[samples])
            loss.backward()
            solver.step()
            losses.append(loss.detach())
        after_epoch()
    return float(torch.stack(losses).mean()), before


def jax_fit(task, scans, after_epoch):
    import jax
    import optax

    from benchmarks import jax_networks

    function, solver = jax_networks.FUNCTIONS[task.name], optax.adam(_RATE)
    X = np.moveaxis(task.X, 1, -1) if task.name in jax_networks.CHANNELS_FIRST else task.X
    X, y, (learnt, running) = jax.device_put((X, task.y, jax_networks.from_torch(task.state)))
    before = _megabytes()

    def loss_of(learnt, running, rows, classes):
        logits = function(net := jax_networks.Weights(learnt, running), rows)
        return optax.softmax_cross_entropy_with_integer_labels(logits, classes).mean(), net.running

    def step(X, y, state, samples):
        learnt, running, moments = state
        differentiated = jax.value_and_grad(loss_of, has_aux=True)
        (loss, running), gradients = differentiated(learnt, running, X[samples], y[samples])
        changes, moments = solver.update(gradients, moments)
        return (optax.apply_updates(learnt, changes), running, moments), loss

    whole_epoch = jax.jit(lambda X, y, *given: jax.lax.scan(partial(step, X, y), *given))
    state, one_step = (learnt, running, solver.init(learnt)), jax.jit(step)
    for epoch in range(task.epochs):
        batches, losses = (
            np.random.default_rng(epoch).permutation(len(X)).reshape(-1, task.batch),
            [],
        )
        if scans:
            state, losses = whole_epoch(X, y, state, batches)
        for samples in [] if scans else batches:
            state, loss = one_step(X, y, state, samples)
            losses.append(loss)
        jax.block_until_ready(state)
        after_epoch()
    return float(np.mean(losses)), before


def fits_of(task):
    fits = {"brisknet": partial(brisknet_fit, task)}
    for is_channels_last in (False, True)[: 2 if task.X.ndim == 4 else 1]:
        for way in ("eager", "compiled"):
            name = f"PyTorch {way}{', channels last' * is_channels_last}"
            fits[name] = partial(pytorch_fit, task, way == "compiled", is_channels_last)
    return fits | {f"JAX {way}": partial(jax_fit, task, way == "scan") for way in ("scan", "jit")}


def start_up(task, cache):
    """Time the tracing, and the rest of a fit of one batch, in a process that has done neither."""
    os.environ["BRISKNET_CACHE_DIR"] = cache
    from brisknet import NetClassifier
    from brisknet.formats import pytorch

    warnings.simplefilter("ignore")
    tracing, trace = [], pytorch.imported

    def timed(*arguments):
        started, result = time.perf_counter(), trace(*arguments)
        tracing.append(time.perf_counter() - started)
        return result

    pytorch.imported = timed
    model = NetClassifier(task.module(), batch_size=task.batch, max_iter=1, n_jobs=_THREADS)
    y = np.arange(task.batch) % (task.y.max() + 1)
    whole = timing.seconds(lambda: model.fit(task.X[: task.batch], y))
    assert tracing
    return sum(tracing), whole - sum(tracing)


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(tasks):
    timing.print_header(
        "network", "way", "step, ms", "last loss", "peak, MB", "of training", "over brisknet"
    )
    ratios = {"PyTorch": {}, "JAX": {}}
    for task in tasks:
        runs = turns.take_turns(fits_of(task), task.epochs)
        steps = {
            way: np.median(it.seconds[_WARM_UP:]) / _STEPS[task.name] for way, it in runs.items()
        }
        for way, run in runs.items():
            loss, before = run.result
            assert abs(loss - runs["brisknet"].result[0]) < _MOST_APART, (way, runs)
            figures = (
                f"{1e3 * steps[way]:.3f}",
                f"{loss:.3f}",
                f"{run.peak_megabytes:.0f}",
                f"{run.peak_megabytes - before:.0f}",
            )
            timing.print_row(task.name, way, *figures, f"{steps[way] / steps['brisknet']:.2f}x")
        for rival, own in ratios.items():
            own[task.name] = (
                min(it for way, it in steps.items() if rival in way) / steps["brisknet"]
            )
    for rival, own in ratios.items():
        mean, least = timing.geometric_mean(own.values()), min(own.values())
        print(f"\nOver {rival} at its fastest: geometric mean {mean:.2f}x, least {least:.2f}x")


def time_starts(tasks):
    timing.print_header("network", "tracing, s", "first fit, s", "cached fit, s")
    for task in tasks:
        with tempfile.TemporaryDirectory() as cache:
            (_, first), (tracing, cached) = (in_a_new_process(start_up, task, cache) for _ in "ab")
        timing.print_row(task.name, *(f"{each:.2f}" for each in (tracing, first, cached)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(_STEPS))
    parser.add_argument("--epochs", type=int, default=7)
    parser.add_argument("--only", choices=["speed", "start"])
    options = parser.parse_args()
    if hasattr(process := psutil.Process(), "cpu_affinity"):  # JAX obeys no other limit
        process.cpu_affinity(process.cpu_affinity()[:_THREADS])
    tasks = [Task.of(name, options.epochs) for name in options.names]
    for part, run in (("speed", compare), ("start", time_starts)):
        if options.only in (None, part):
            run(tasks)


if __name__ == "__main__":
    main()
