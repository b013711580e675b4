"""The small VGG on Fashion-MNIST, pruned in each domain: accuracy, size, and its layers' speed."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.base import clone

import brisknet
from benchmarks import image_sets, timing
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.team import allowed_threads
from brisknet.experiments.pruning import draw_pruning
from brisknet.model import step as steps
from brisknet.model.network import folded
from brisknet.model.propagation import prediction_step
from brisknet.model.step import Batches
from brisknet.training.pruning import prunable

_DENSITIES = (0.3, 0.15, 0.1, 0.07, 0.05)
_TIMED_IMAGES, _ROUNDS = 1024, 9


def pruned_layers_alone(model):
    """A job that runs just the layers that pruning is for. Their time is the same on any values."""
    network = folded(model._fitted.model.members[0])
    names = {layer.name for layer in prunable(network.topology)}
    backend = CpuBackend(network.topology, threads=allowed_threads(None))
    backend.load(network.parameters)
    step = prediction_step(network.topology)
    operations = tuple(each for each in step.operations if _layer_of(each) in names)
    assert len(operations) == len(names)
    batches = Batches(np.arange(_TIMED_IMAGES), _TIMED_IMAGES)
    return backend.prepared(replace(step, operations=operations), {}, batches)


def _layer_of(operation):
    return operation.output if isinstance(operation, steps.Forward | steps.Convolve) else None


def report(domain, pruning):
    times = timing.interleaved(dict(enumerate(map(pruned_layers_alone, pruning.models))), _ROUNDS)
    print(f"\nPruned in the {domain} domain. A star marks the lowest that loses under one point.")
    timing.print_header("density", "accuracy", "kB", "its layers' speed-up", "the model's")
    for place, (row, model) in enumerate(zip(pruning.table, pruning.models)):
        timing.print_row(
            f"{row['density']:.0%}{'*' * (model is pruning.model)}",
            f"{row['accuracy']:.2%}",
            f"{row['bytes'] / 1e3:,.0f}",
            f"{times[0] / times[place]:.2f}x",
            f"{row['speedup']:.2f}x",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, default=image_sets.FASHION)
    parser.add_argument("--epochs", type=int, default=6, help="of the dense model")
    parser.add_argument("--retraining", type=int, default=1, help="epochs at each density")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    X, y, X_val, y_val = image_sets.idx_set(options.fashion)
    dense = brisknet.ConvNetClassifier("small_vgg", max_iter=options.epochs, random_state=0).fit(
        X, y
    )
    given = {
        "densities": _DENSITIES,
        "max_iter": options.retraining,
        "X_val": X_val,
        "y_val": y_val,
    }
    longer = options.epochs + options.retraining * len(_DENSITIES)
    rival = clone(dense).set_params(max_iter=longer).fit(X, y)
    print(f"{allowed_threads(None)} threads")
    print(f"The dense model, trained for all {longer} epochs: {rival.score(X_val, y_val):.2%}")
    outcomes = []
    for domain in ("spatial", "winograd"):
        pruning = brisknet.prune(dense, X, y, domain=domain, **given)
        report(domain, pruning)
        outcomes.append(pruning._outcome)
    if options.plot:
        draw_pruning(outcomes, options.plot)


if __name__ == "__main__":
    main()
