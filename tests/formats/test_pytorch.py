"""Importing PyTorch's modules, with PyTorch itself as the oracle."""

import copy

import numpy as np
import pytest

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.model.propagation import Objective, training_step
from brisknet.model.step import Batches

torch = pytest.importorskip("torch")

from torch_modules import CASES, shaken  # noqa: E402

from benchmarks.torch_networks import NETWORKS  # noqa: E402
from brisknet.formats.pytorch import imported, with_parameters  # noqa: E402

STEPS, BATCH = 10, 6
MODULES = CASES | {name: (each.module, each.shape) for name, each in NETWORKS.items()}


def predictions(graph, parameters, rows):
    backend, outputs = CpuBackend(graph), np.zeros((len(rows), graph.outputs), np.float32)
    backend.load(parameters)
    backend.predict(rows.reshape(len(rows), -1).astype(np.float32), outputs)
    return outputs


@pytest.mark.parametrize("name", MODULES)
def test_ten_steps_give_pytorchs_weights_and_statistics(name):
    torch.manual_seed(0)
    random, (make, shape) = np.random.default_rng(0), MODULES[name]
    module, size = shaken(make()).eval(), (STEPS * BATCH, *shape)
    rows = random.integers(7, size=size) if name == "tokens" else random.standard_normal(size, "f")
    network = imported(module, rows[:2])
    graph = network.graph
    targets = random.standard_normal((len(rows), graph.outputs), np.float32)
    rate = 0.02 / graph.outputs**0.5

    backend = CpuBackend(graph, BATCH)
    backend.load(network.parameters)
    constants = {"momentum": 0.5, "alpha": 0, "weight_decay": 0}
    step = training_step(graph, Objective("squared_error"), "momentum", constants)
    arrays = {FEATURES: rows.reshape(len(rows), -1).astype(np.float32), TARGETS: targets}
    backend.run(step, arrays, Batches(np.arange(len(rows)), BATCH, 0, 1 / BATCH, solver_rate=rate))
    ours = with_parameters(module, rows[:1], backend.parameters(), STEPS)

    theirs = copy.deepcopy(module).train()
    optimiser = torch.optim.SGD(theirs.parameters(), rate, momentum=0.5)
    for x, y in zip(torch.tensor(rows).split(BATCH), torch.tensor(targets).split(BATCH)):
        optimiser.zero_grad()
        ((theirs(x).flatten(1) - y).square().sum() / (2 * BATCH)).backward()
        optimiser.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)
    assert max((a - b).abs().max() for a, b in zip(ours.parameters(), module.parameters())) > 3e-3
    expected = ours(torch.tensor(rows[:BATCH])).detach().flatten(1)
    actual = predictions(graph, backend.parameters(), rows[:BATCH])
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
