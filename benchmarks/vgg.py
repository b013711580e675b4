"""VGG-16 at 224x224 and a batch of 4: its convolutions one by one, and a whole training step."""

import argparse
from functools import partial

import numpy as np

from benchmarks import timing
from benchmarks.image_sets import Split
from benchmarks.image_trainers import PYTORCH_FORMATS, Task, brisknet_fit, pytorch_fit
from benchmarks.peak import peak_job
from benchmarks.turns import take_turns
from brisknet import ops
from brisknet.backends.cpu.team import allowed_threads
from brisknet.kernels.cpus import host
from brisknet.model.network import TopologyBuilder
from brisknet.model.stages import Extent
from brisknet.tuning import choice, convolutions

_IMAGE, _BATCH, _STEPS = Extent(224, 224, 3), 4, 2


def layer_by_layer(task, rounds):
    print(f"\nForwards, in GFLOP/s: median of {rounds}. Effective counts the direct method's work.")
    timing.print_header("layer", "method", "actual", "effective", "PyTorch", "over it", "error")
    totals, peaks = np.zeros(4), []
    for layer in (
        TopologyBuilder.of(task.layers, _IMAGE).topology(task.classes, "softmax").convolutions
    ):
        (ours, theirs, peak), error = measure(layer, rounds)
        method, actual = actual_work(layer)
        row = np.array([actual, 2 * _BATCH * layer.multiply_adds(), ours, theirs])
        totals, peaks = totals + row, [*peaks, peak]
        timing.print_row(
            f"{layer.source} to {layer.filters}", method, *_cells(*row), f"{error:.1e}"
        )
    timing.print_row("all 13", "", *_cells(*totals), "")
    print(f"\nThe multiply-add peak meanwhile: {np.median(peaks) / 1e9:.0f} GFLOP/s")


def measure(layer, rounds):
    """Both take filters as they are stored, and allocate their result, in every call."""
    import torch

    random = np.random.default_rng(0)
    x = random.standard_normal((_BATCH, *layer.source.shape), np.float32)
    w = random.standard_normal(layer.shapes()["weights"], np.float32)
    images, filters = (
        torch.from_numpy(x).permute(0, 3, 1, 2),
        torch.from_numpy(w).permute(3, 2, 0, 1),
    )
    peak, peak_flops = peak_job(allowed_threads(None))
    jobs = {"brisknet": partial(ops.conv2d, x, w, 1), "peak": peak}
    for name in PYTORCH_FORMATS:
        operands = (
            each.contiguous(memory_format=getattr(torch, name)) for each in (images, filters)
        )
        jobs[name] = partial(torch.conv2d, *operands, padding=1)
    times = timing.interleaved(jobs, rounds)
    exact = torch.conv2d(images.double(), filters.double(), padding=1).permute(0, 2, 3, 1).numpy()
    error = np.linalg.norm(jobs["brisknet"]() - exact) / np.linalg.norm(exact)
    assert error < 1e-5
    theirs = min(times[name] for name in PYTORCH_FORMATS)
    return (times["brisknet"], theirs, peak_flops / times["peak"]), error


def actual_work(layer):
    """The FLOPs of the matrix products alone, which is what the transforms are for."""
    threads = allowed_threads(None)
    way = choice.tiling_for_convolution(host(), layer, -(-_BATCH // threads), threads).winograd
    if not way:
        return "direct", 2 * _BATCH * layer.multiply_adds()
    products = convolutions.positions(layer, way) * convolutions.patch_count(layer, way)
    return f"F({way}x{way},3x3)", 2 * _BATCH * products * layer.source.channels * layer.filters


def _cells(actual, effective, ours, theirs):
    rates = (f"{rate / 1e9:.0f}" for rate in (actual / ours, effective / ours, effective / theirs))
    return *rates, f"{theirs / ours:.2f}x"


def whole_step(task):
    fits = {"brisknet": partial(brisknet_fit, task)}
    fits |= {name: partial(pytorch_fit, task, name) for name in PYTORCH_FORMATS}
    runs = take_turns(fits, task.epochs)
    steps = len(task.data.X) / _BATCH
    seconds = {name: np.median(run.seconds[1:]) / steps for name, run in runs.items()}
    print(f"\nA training step: median of {task.epochs - 1} epochs of {steps:.0f}")
    timing.print_header(
        "library", "seconds", "times brisknet's", "peak memory of the whole fit, MB"
    )
    for name, run in runs.items():
        ratio = seconds[name] / seconds["brisknet"]
        timing.print_row(name, f"{seconds[name]:.2f}", f"{ratio:.2f}", f"{run.peak_megabytes:,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    X = np.random.default_rng(0).integers(0, 256, (_STEPS * _BATCH, *_IMAGE.shape), np.uint8)
    y = np.arange(len(X))
    task = Task("vgg16", Split(X, y, X[:_BATCH], y[:_BATCH]), rounds + 1, _BATCH, rate=1e-4)
    print(f"{allowed_threads(None)} threads")
    layer_by_layer(task, rounds)
    whole_step(task)


if __name__ == "__main__":
    main()
