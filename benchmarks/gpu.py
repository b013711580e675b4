"""The CUDA back end beside PyTorch, on one GPU, in true float32 and on made-up data."""

import argparse
import math
import sys
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from benchmarks import cases, timing, trainers
from benchmarks.image_sets import Split
from benchmarks.image_trainers import (
    PYTORCH_FORMATS,
    Task,
    brisknet_fit,
    in_true_float32,
    pytorch_fit,
)
from benchmarks.turns import take_turns
from brisknet import BrisknetError, MLPRegressor
from brisknet.backends.cuda.backend import CudaBackend
from brisknet.backends.cuda.gpu import the_gpu
from brisknet.backends.cuda.images import variant_for
from brisknet.backends.cuda.program import BATCHES_IN_A_GRAPH
from brisknet.config.settings import ConvNetSettings
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.expressions import IDENTITY
from brisknet.model import step as steps
from brisknet.model.network import INPUT, DenseLayer, Topology, TopologyBuilder
from brisknet.model.randomness import Augmentation
from brisknet.model.stages import Extent, InputNormalisation
from brisknet.model.step import Batches
from brisknet.model.views import View
from brisknet.training.architectures import layers_for

DEVICE, _WARMING_EPOCHS, _REPEATS = "cuda", 2, 16


def finished(job):
    def run():
        job()
        torch.get_device_module(DEVICE).synchronize()

    return run


def with_pytorch_graphs(sizes, batch, x, y):
    """As many steps in a graph as brisknet has, with the gathering of rows inside it."""
    net = trainers.pytorch_network(sizes).to(DEVICE)
    x, y = (torch.from_numpy(each).to(DEVICE) for each in (x, y))
    optimiser = torch.optim.Adam(net.parameters(), fused=True, capturable=True)
    count = math.gcd(BATCHES_IN_A_GRAPH, len(x) // batch)
    order = torch.arange(count * batch, device=DEVICE)

    def take_steps():
        for rows in order.split(batch):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(net(x[rows]), y[rows]).backward()
            optimiser.step()

    graph = _captured(take_steps)

    def epoch():
        for rows in torch.randperm(len(x), device=DEVICE).split(len(order)):
            order.copy_(rows)
            graph.replay()

    return epoch, lambda rows: net(torch.from_numpy(rows).to(DEVICE)).numpy(force=True)


def _captured(work):
    """PyTorch must first have done the work on a stream other than the default."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        work()
    graph.work = work  # a graph does not keep alive the tensors that it reads
    return graph


def epoch_seconds(case, rounds):
    """The rivals take their turns between the epochs of one fit, so all keep their data there."""
    x, y = case.data()
    rivals = [
        trainers.with_pytorch(case.sizes, case.batch, x, y, DEVICE),
        with_pytorch_graphs(case.sizes, case.batch, x, y),
    ]
    times, started = [], time.perf_counter()

    def after_epoch(*_):
        nonlocal started
        ours = time.perf_counter() - started
        times.append([ours, *(timing.seconds(finished(epoch)) for epoch, _ in rivals)])
        started = time.perf_counter()

    model = MLPRegressor(hidden_layer_sizes=case.sizes[1:-1], batch_size=case.batch, alpha=0)
    model.set_params(max_iter=_WARMING_EPOCHS + rounds, n_iter_no_change=math.inf)
    model.set_params(random_state=0, device="cuda").fit(x, y.squeeze(), callbacks=after_epoch)
    x, y, predictors = x[:2048], y[:2048], [model.predict, *(each for _, each in rivals)]
    errors = np.array([np.mean((each(x).reshape(y.shape) - y) ** 2) for each in predictors])
    assert errors.max() < 1.5 * errors.min(), errors
    return np.median(times[_WARMING_EPOCHS:], axis=0)


def perceptrons(chosen, rounds):
    print(f"\nPerceptrons, in MCUPS: median of {rounds} epochs")
    timing.print_header("net", "batch", "brisknet", "eager", "graphs", "over eager", "over graphs")
    leads = []
    for case in chosen:
        seconds = epoch_seconds(case, rounds)
        leads.append(seconds[1:] / seconds[0])
        rates = (f"{case.connections * case.rows / each / 1e6:,.0f}" for each in seconds)
        timing.print_row(case.name, case.batch, *rates, *(f"{each:.2f}x" for each in leads[-1]))
    means = (f"{timing.geometric_mean(each):.2f}x" for each in zip(*leads))
    timing.print_row("geometric mean", "", "", "", "", *means)


def lenet(count, rounds):
    """Each class is a pattern of its own under noise, at the size of MNIST."""
    random, y = np.random.default_rng(0), np.arange(count) % 10
    patterns = random.integers(0, 128, (10, 28, 28, 1), np.uint8)
    X = patterns[y] + random.integers(0, 128, (count, 28, 28, 1), np.uint8)
    task = Task("lenet5", Split(X, y, X[:640], y[:640]), _WARMING_EPOCHS + rounds, 64, 0.01)
    fits = {"brisknet": partial(brisknet_fit, replace(task, device="cuda"))}
    for name in PYTORCH_FORMATS:
        fits[name] = partial(pytorch_fit, replace(task, device=DEVICE), name)
    runs = take_turns(fits, task.epochs)
    assert min(run.result for run in runs.values()) > 0.9, runs
    ours, *theirs = (count / np.median(run.seconds[_WARMING_EPOCHS:]) for run in runs.values())
    print(f"\nLeNet-5 at a batch of 64, in images a second: median of {rounds} epochs")
    timing.print_header("brisknet", "PyTorch", "over it")
    timing.print_row(f"{ours:,.0f}", f"{max(theirs):,.0f}", f"{ours / max(theirs):.2f}x")


def our_convolution(layer, x, w):
    """What repeats it, with its filters' transform, on images that are there; and what then
    gives its result for the last of them."""
    intake, layer = (
        InputNormalisation("pixels", layer.source),
        replace(layer, activation="identity"),
    )
    stages, size = (intake, layer), layer.result.size
    head = DenseLayer("output", (INPUT,), 1, "identity")
    backend = CudaBackend(Topology(layer.source.size, (head,), stages=stages))
    backend.load({layer.weights: w, "pixels.scale": np.ones(layer.source.channels, np.float32)})
    advance = steps.Convolve(layer, intake.name, layer.weights, layer.bias, layer.name)
    gather = steps.GatherImages(intake, FEATURES, Augmentation(), intake.name)
    images, rows = (
        View.of(layer.name, (layer.result.pixels, layer.filters)),
        View.of(INPUT, (size,)),
    )
    result = steps.Result(IDENTITY, rows.reshaped(images.shape))
    flatten = steps.Loop(images.shape, True, (images,), (result,))
    emit = flatten, steps.WriteOutputs(INPUT, OUTPUTS, IDENTITY)
    widths = {INPUT: size} | {each.name: each.result.channels for each in stages}
    positions = {each.name: each.result.pixels for each in stages}
    step = partial(steps.Step, widths=widths, positions=positions)
    repeats = Batches(np.tile(np.arange(len(x)), _REPEATS), len(x))
    backend.run(step((gather,)), {FEATURES: x.reshape(len(x), -1)}, repeats)

    def last_result():
        batches = Batches(np.arange(len(x) + 1), len(x))  # one alone might be taken in parts
        outputs = np.empty((len(x) + 1, size), np.float32)
        backend.run(step(emit), {OUTPUTS: outputs}, batches)
        return outputs[len(x) - 1]

    return partial(backend.run, step((advance,)), {}, repeats), last_result


def convolution_seconds(layer, batch, rounds):
    random = np.random.default_rng(0)
    x = random.standard_normal((batch, *layer.source.shape), np.float32)
    w = random.standard_normal(layer.shapes()["weights"], np.float32)
    images = torch.from_numpy(x).to(DEVICE).permute(0, 3, 1, 2)
    filters = torch.from_numpy(w).to(DEVICE).permute(3, 2, 0, 1)
    convolve, (ours, result) = partial(torch.conv2d, padding=1), our_convolution(layer, x, w)
    jobs = {"brisknet": ours}
    for name in PYTORCH_FORMATS:
        given = (each.contiguous(memory_format=getattr(torch, name)) for each in (images, filters))
        jobs[name] = finished(timing.repeated(_REPEATS, convolve, *given))
    ours, *theirs = timing.interleaved(jobs, rounds, settle=False).values()
    exact = convolve(images[-1:].double(), filters.double()).permute(0, 2, 3, 1).numpy(force=True)
    error = np.linalg.norm(result().reshape(exact.shape) - exact) / np.linalg.norm(exact)
    assert error < 1e-5
    return np.array([ours, min(theirs)]) / _REPEATS, error


def vgg(image, batch, rounds):
    print(f"\nVGG-16's convolutions forwards, in ms for {batch} images: median of {rounds}")
    timing.print_header("layer", "method", "brisknet", "cuDNN", "times cuDNN's", "error")
    blueprint = TopologyBuilder.of(layers_for(ConvNetSettings("vgg16"), image), image)
    totals = np.zeros(2)

    def cells(ours, theirs):
        return f"{1000 * ours:.3f}", f"{1000 * theirs:.3f}", f"{ours / theirs:.2f}"

    for layer in blueprint.topology(10, "softmax").convolutions:
        seconds, error = convolution_seconds(layer, batch, rounds)
        totals, way = totals + seconds, variant_for(layer)
        method = f"F({way}x{way},3x3)" if way else "direct"
        timing.print_row(
            f"{layer.source} to {layer.filters}", method, *cells(*seconds), f"{error:.1e}"
        )
    timing.print_row("all 13", "", *cells(*totals), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, default=32, help="of VGG-16")
    options = parser.parse_args()
    try:
        the_gpu()
    except BrisknetError as error:
        sys.exit(f"Nothing was measured: {error}")
    if not torch.cuda.is_available():
        sys.exit(f"Nothing was measured: PyTorch {torch.__version__} is not built for CUDA")
    in_true_float32(torch)
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    perceptrons(cases.STANDARD, options.rounds)
    lenet(51_200, options.rounds)
    vgg(Extent(224, 224, 3), options.batch, options.rounds)


if __name__ == "__main__":
    main()
