"""LeNet-5 at a batch of 64, beside PyTorch and Keras: speed, accuracy, and brisknet's defaults."""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import image_sets, timing
from benchmarks.image_trainers import PYTORCH_FORMATS, Task, brisknet_fit, keras_fit, pytorch_fit
from benchmarks.turns import take_turns
from brisknet.backends.cpu.team import allowed_threads

_TIMED_IMAGES, _TIMED_EPOCHS, _WHOLE_FITS = 10_000, 8, 3


def speeds(tasks):
    print(f"\nImages a second: median of {_TIMED_EPOCHS - 1} epochs over {_TIMED_IMAGES:,} images")
    timing.print_header(
        "data", "brisknet", "PyTorch", "Keras on JAX", "Keras on PyTorch", "over PyTorch"
    )
    for name, task in tasks.items():
        data = task.data._replace(X=task.data.X[:_TIMED_IMAGES], y=task.data.y[:_TIMED_IMAGES])
        task = replace(task, data=data, epochs=_TIMED_EPOCHS)
        fits = {"brisknet": partial(brisknet_fit, task)}
        fits |= {each: partial(pytorch_fit, task, each) for each in PYTORCH_FORMATS}
        fits |= {each: partial(keras_fit, task, each) for each in ("jax", "torch")}
        runs = take_turns(fits, task.epochs)
        assert min(run.result for run in runs.values()) > 3 / task.classes, runs
        rates = {each: len(data.X) / np.median(run.seconds[1:]) for each, run in runs.items()}
        best = max(rates[each] for each in PYTORCH_FORMATS)
        cells = (f"{rate:,.0f}" for rate in (rates["brisknet"], best, rates["jax"], rates["torch"]))
        timing.print_row(name, *cells, f"{rates['brisknet'] / best:.2f}x")


def whole_fits(task):
    """Time from the images to the test accuracy. PyTorch's images are made ready beforehand."""
    ready = task.standardised()
    fits = {each: partial(pytorch_fit, task, each, lambda: None, ready) for each in PYTORCH_FORMATS}
    times = timing.interleaved(fits | {"brisknet": partial(brisknet_fit, task, None)}, _WHOLE_FITS)
    ours, theirs = times.pop("brisknet"), min(times.values())
    print(f"\nA whole fit of {task.epochs} epochs on 32x32x3, median of {_WHOLE_FITS}:")
    print(f"{ours:.2f} s, and PyTorch {theirs:.2f} s: {theirs / ours:.2f}x")


def accuracies(tasks, seeds):
    print(f"\nTest accuracy in %: mean and standard deviation over {seeds} seeds")
    timing.print_header(
        "data", "epochs", "brisknet", "PyTorch", "brisknet's defaults", "their seconds"
    )
    for name, task in tasks.items():
        seeded = [replace(task, seed=seed) for seed in range(seeds)]
        ours = [brisknet_fit(each, None) for each in seeded]
        theirs = [pytorch_fit(each, PYTORCH_FORMATS[0], lambda: None) for each in seeded]
        defaults, seconds = zip(*map(with_defaults, seeded))
        cells = (
            f"{100 * np.mean(each):.2f} ± {100 * np.std(each):.2f}"
            for each in (ours, theirs, defaults)
        )
        timing.print_row(name, task.epochs, *cells, f"{np.median(seconds):.0f}")


def with_defaults(task):
    from brisknet import ConvNetClassifier

    started = time.perf_counter()
    model = ConvNetClassifier(random_state=task.seed).fit(task.data.X, task.data.y)
    seconds = time.perf_counter() - started
    return model.score(task.data.X_test, task.data.y_test), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the folders mnist and cifar10")
    parser.add_argument("--fashion", type=Path, default=image_sets.FASHION)
    parser.add_argument("--seeds", type=int, default=3, help="0 skips the accuracies")
    options = parser.parse_args()
    recipe = partial(Task, "lenet5", batch=64, rate=0.01)
    tasks = {
        "MNIST": recipe(image_sets.idx_set(options.folder / "mnist"), 3),
        "CIFAR-10 subset": recipe(image_sets.cifar_subset(options.folder / "cifar10"), 15),
    }
    print(f"{allowed_threads(None)} threads")
    speeds(tasks)
    whole_fits(replace(tasks["CIFAR-10 subset"], epochs=_TIMED_EPOCHS))
    if options.seeds:
        fashion = recipe(image_sets.idx_set(options.fashion), 5)
        accuracies(tasks | {"Fashion-MNIST": fashion}, options.seeds)


if __name__ == "__main__":
    main()
