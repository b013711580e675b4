import itertools
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, SAMPLE_WEIGHTS, TARGETS
from brisknet.kernels.cpus import FAMILIES, host
from brisknet.model.network import TopologyBuilder
from brisknet.model.propagation import Objective, training_step
from brisknet.model.randomness import DropoutSpec
from brisknet.model.stages import Convolution, Extent
from brisknet.model.step import Batches
from brisknet.model.winograd import Winograd
from brisknet.tuning import schedules, threads
from brisknet.tuning.schedules import KernelSchedule, LayerSplit, Tiling

CONSTANTS = {
    "alpha": 0.01,
    "weight_decay": 0.1,
    "beta_1": 0.9,
    "beta_2": 0.99,
    "epsilon": 1e-3,
    "momentum": 0.8,
    "max_growth": 1.5,
}

PLAIN = Objective("squared_error")
EVERYTHING = Objective(
    "log_loss", True, True, {"hidden1": DropoutSpec(0.25, 3), "hidden2": DropoutSpec(0.5, 4)}
)

# Each family's tile and lane count, compiled for this machine.
CPUS = {name: replace(host(), family=family) for name, family in FAMILIES.items()}


def random_parameters(topology, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: (random.standard_normal(shape) / np.sqrt(shape[0] + 1)).astype(np.float32)
        for name, shape in topology.shapes().items()
    }


def random_arrays(topology, rows, objective, seed=1):
    random, outputs = np.random.default_rng(seed), topology.output.units
    if objective.class_numbers:
        targets = random.integers(outputs, size=rows, dtype=np.int32)
    else:
        targets = random.random((rows, outputs), np.float32)
    return {
        FEATURES: random.standard_normal((rows, topology.inputs), np.float32),
        TARGETS: targets,
        SAMPLE_WEIGHTS: 2 * random.random((rows, 1), np.float32),
    }


def shuffled_batches(rows, size):
    """With scalars that differ from each other and from batch to batch."""
    order = np.random.default_rng(2).permutation(rows)
    wobble = 1 + np.arange(-(-rows // size)) % 3 / 10
    return Batches(order, size, 7, wobble / size, 2 - wobble, 0.02 * wobble, 0.01 / wobble)


def use_every_thread(set_attribute):
    """Makes steps divide among all the threads that they are offered, however small they are."""
    set_attribute(schedules, "_WORK_PER_THREAD", 1)
    set_attribute(threads, "_THRIFT", -20)


def schedules_for(cpu, partitions, **details):
    """Every way to divide three layers."""
    choices = [(LayerSplit.SAMPLES, 1), (LayerSplit.INPUTS, 1)]
    choices += [
        (LayerSplit.UNITS, groups)
        for groups in range(1, partitions + 1)
        if partitions % groups == 0
    ]
    for layers in itertools.product(choices, repeat=3):
        belows = [(None, 0), *layers]
        if all(
            split is not LayerSplit.INPUTS or below[1] == partitions
            for (split, _), below in zip(layers, belows)
        ):
            tiling = tuple(Tiling(cpu.family.tile, *layer, **details) for layer in layers)
            yield KernelSchedule(partitions, tiling, slice_rows=40)


def assert_same_parameters(actual, expected, tolerance=2e-5):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], tolerance, tolerance, err_msg=name)


def predictions(backend, features):
    outputs = np.empty((len(features), backend.topology.outputs), np.float32)
    assert backend.predict(features, outputs)
    return outputs


def python_command(script):
    """Runs in the tests' folder, so that scripts can import these helpers."""
    return [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)]


def run_python(script, **options):
    result = subprocess.run(
        python_command(script),
        capture_output=True,
        text=True,
        timeout=120,
        cwd=Path(__file__).parent,
        **options,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def assert_trains_like_reference(
    backend, rows, size, objective=PLAIN, rule="adam", place=None, recast=None
):
    topology, reference = backend.topology, ReferenceBackend(backend.topology)
    step = training_step(topology, objective, rule, CONSTANTS, {"mix": 2, "table": 0.5})
    arrays, batches = random_arrays(topology, rows, objective), shuffled_batches(rows, size)
    if place:
        arrays = {name: place(array) for name, array in arrays.items()}
        batches = replace(batches, samples=place(batches.samples))
    if recast:
        arrays[FEATURES] = recast(arrays[FEATURES])
    for each in (backend, reference):
        each.load(random_parameters(topology))
    expected = reference.run(step, arrays, batches)
    assert backend.run(step, arrays, batches) == pytest.approx(expected, rel=1e-5)
    assert_same_parameters(backend.parameters(), reference.parameters())
    features = arrays[FEATURES]
    np.testing.assert_allclose(
        predictions(backend, features), predictions(reference, features), 1e-4, 1e-4
    )


def image_topology(layers, shape, domain=0, outputs=3, activation="softmax"):
    """With a domain, every convolution that can has its weights in that of so many outputs."""
    topology = TopologyBuilder.of(layers, Extent(*shape)).topology(outputs, activation)
    stages = [
        replace(each, domain=Winograd.of(domain, each.window.size[0]))
        if domain and isinstance(each, Convolution) and each.suits_winograd
        else each
        for each in topology.stages
    ]
    return replace(topology, stages=tuple(stages))


def image_parameters(topology, seed=0):
    """They keep the signal near one. Those in a domain have no equivalent in space."""
    random, shapes = np.random.default_rng(seed), topology.shapes()
    given = {name: random.standard_normal(shape) / 4 for name, shape in shapes.items()}
    for name in (each for each in shapes if each.endswith((".scale", ".variance"))):
        given[name] = np.exp(given[name])
    for layer in topology.weighted:
        given[layer.weights] *= 4 / np.sqrt(np.prod(shapes[layer.weights][:-1]))
        if domain := getattr(layer, "domain", None):
            given[layer.weights] /= domain.influence()[:, :, None, None]
    given["pixels.mean"] = 128 + 40 * given["pixels.mean"]
    given["pixels.scale"] *= 70
    return {name: each.astype(np.float32) for name, each in given.items()}


def random_images(topology, count, seed=1):
    """As rows of bytes."""
    return np.random.default_rng(seed).integers(0, 256, (count, topology.inputs), np.uint8)


def randomly_pruned(topology, parameters, density):
    """The topology with every layer marked, and the parameters with so many of its weights."""
    random, parameters = np.random.default_rng(3), dict(parameters)
    for layer in topology.weighted:
        kept = random.random(parameters[layer.weights].shape) < density
        parameters[layer.weights] = np.where(kept, parameters[layer.weights], np.float32(0))
    stages = [
        replace(each, pruned=True) if isinstance(each, Convolution) else each
        for each in topology.stages
    ]
    layers = [replace(each, pruned=True) for each in topology.layers]
    return replace(topology, layers=tuple(layers), stages=tuple(stages)), parameters
