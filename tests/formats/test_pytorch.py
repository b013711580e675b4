"""Importing PyTorch's modules, with PyTorch itself as the oracle."""

import copy
import random as pythons_random
import time
from itertools import pairwise

import numpy as np
import pytest

import brisknet
from brisknet import NetClassifier, NetRegressor
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.errors import BrisknetError
from brisknet.model.graph import BatchMatMul, needed_for
from brisknet.model.propagation import Objective, training_step
from brisknet.model.step import Batches

torch = pytest.importorskip("torch")

from torch_modules import CASES, Forward, shaken  # noqa: E402

from benchmarks.torch_networks import NETWORKS  # noqa: E402
from brisknet.formats.pytorch import imported, with_parameters  # noqa: E402
from brisknet.formats.pytorch.tracing import Tracer  # noqa: E402

nn, F = torch.nn, torch.nn.functional
STEPS, BATCH = 10, 6


@pytest.fixture(autouse=True)
def random():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return np.random.default_rng(0)


def trained_by_pytorch(module, X, y, loss, rate):
    module = copy.deepcopy(module).train()
    optimiser = torch.optim.SGD(module.parameters(), rate, momentum=0.5)
    for rows, targets in zip(torch.tensor(X).split(BATCH), torch.tensor(y).split(BATCH)):
        optimiser.zero_grad()
        loss(module(rows), targets).backward()
        optimiser.step()
    return module


def assert_alike(ours, theirs, start):
    """They agree to 1e-4, having moved much further than that."""
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)
    assert max((a - b).abs().max() for a, b in zip(ours.parameters(), start.parameters())) > 2e-3


@pytest.mark.sampled(every=15)
@pytest.mark.parametrize("name", CASES)
def test_ten_steps_of_each_layer_give_pytorchs_weights_and_statistics(name, random):
    make, shape = CASES[name]
    module, size = shaken(make()).eval(), (STEPS * BATCH, *shape)
    X = random.integers(7, size=size) if name == "tokens" else random.standard_normal(size, "f")
    network, rows = imported(module, X[:2]), X.reshape(len(X), -1).astype(np.float32)
    y = random.standard_normal((len(X), network.graph.outputs), np.float32)
    rate, constants = 0.02 / y.shape[1] ** 0.5, {"momentum": 0.5, "alpha": 0, "weight_decay": 0}

    backend = CpuBackend(network.graph, BATCH)
    backend.load(network.parameters)
    step = training_step(network.graph, Objective("squared_error"), "momentum", constants)
    batches = Batches(np.arange(len(X)), BATCH, scale=1 / BATCH, solver_rate=rate)
    backend.run(step, {FEATURES: rows, TARGETS: y}, batches)
    ours = with_parameters(module, X[:1], backend.parameters(), STEPS)

    def loss(outputs, targets):
        return (outputs.flatten(1) - targets).square().sum() / (2 * BATCH)

    assert_alike(ours, trained_by_pytorch(module, X, y, loss, rate), module)
    backend.predict(rows[:BATCH], outputs := np.zeros_like(y[:BATCH]))
    expected = ours(torch.tensor(X[:BATCH])).detach().flatten(1)
    np.testing.assert_allclose(outputs, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("name", NETWORKS)
def test_ten_steps_of_a_classifier_give_pytorchs_weights_and_statistics(name, random):
    make, shape, _, classes = NETWORKS[name]
    module, X = make(), random.standard_normal((STEPS * BATCH, *shape), np.float32)
    y = np.minimum(random.permutation(len(X)), classes - 1)
    # The rate is low since rounding tips a few of ResNet's million ReLUs, and that then grows.
    settings = {"learning_rate_init": 0.001, "momentum": 0.5, "nesterovs_momentum": False}
    model = NetClassifier(module, solver="sgd", batch_size=BATCH, shuffle=False, **settings)
    ours = model.set_params(max_iter=1).fit(X, y).to_torch().eval()
    assert_alike(ours, trained_by_pytorch(module, X, y, F.cross_entropy, 0.001), module)
    expected = ours(torch.tensor(X[:BATCH])).softmax(1).detach()
    np.testing.assert_allclose(model.predict_proba(X[:BATCH]), expected, atol=1e-5)


def small_convolutions():
    features = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ReLU(inplace=True))
    return nn.Sequential(features, nn.Dropout(), nn.Flatten(), nn.Linear(18, 3), nn.LogSoftmax(1))


def test_a_module_goes_to_a_file_and_back_and_is_itself_left_alone(random, tmp_path):
    module, X = small_convolutions(), random.standard_normal((30, 2, 3, 4), np.float32)
    module[1].eval()
    before, seed = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    model = NetClassifier(module, batch_size=10, max_iter=2).fit(X, np.arange(30) % 3)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert (module.training, module[1].training) == (True, False)
    assert torch.equal(torch.get_rng_state(), seed)

    model.save(tmp_path / "a.model")
    loaded = brisknet.load(tmp_path / "a.model")
    trained, x = loaded.to_torch(small_convolutions()).eval().requires_grad_(False), torch.tensor(X)
    assert trained[0][1].num_batches_tracked == 6
    np.testing.assert_allclose(loaded.predict_proba(X), trained(x).exp(), atol=1e-5)
    np.testing.assert_allclose(loaded.transform(X, "0.1"), trained[0][:2](x), atol=1e-5)
    np.testing.assert_allclose(loaded.transform(X), trained[:3](x), atol=1e-5)
    with pytest.raises(BrisknetError, match=r"not like the one that was trained: for 1\.weight"):
        loaded.to_torch(nn.Sequential(nn.Flatten(), nn.Linear(24, 3)))


def test_a_module_with_other_constants_does_not_take_the_weights():
    def make(table):
        return Forward(lambda m, x: m.first(x) * torch.tensor(table), first=nn.Linear(2, 2))

    parameters = imported(make([1, 2]), rows := np.ones((1, 2))).parameters
    with pytest.raises(BrisknetError, match="other constants"):
        with_parameters(make([1, 3]), rows, parameters, 0)


def test_images_are_turned_once_and_only_weights_are_penalised():
    network = imported(small_convolutions().double(), np.ones((1, 2, 3, 4), int))
    graph = network.without_ending()
    computed = needed_for(graph.named, [graph.logits]).values()
    assert [it.shape for it in computed if type(it.primitive).__name__ == "Transpose"] == [
        (3, 4, 2)
    ]
    assert (network.ending, graph.named[graph.logits].inputs[1]) == ("log_softmax", "3.weight")
    assert [name for name, it in graph.parameters.items() if it.penalised] == [
        "0.0.weight",
        "3.weight",
    ]
    assert BatchMatMul() not in [node.primitive for node in graph.nodes]


def test_each_kind_of_dropout_drops_what_it_should_and_only_in_training(random):
    def dropped(m, x):
        depth = x.new_empty(len(x), 1, 1).bernoulli_(0.75) / 0.75 if m.training else 1
        return torch.stack([m.values(x), m.channels(x), x * depth], 1) * m.gain

    gain = nn.Parameter(torch.ones(3, 4, 5))
    module = Forward(dropped, values=nn.Dropout(0.25), channels=nn.Dropout1d(0.25), gain=gain)
    X, count = np.ones((400, 4, 5), np.float32), 400
    settings = {"solver": "sgd", "momentum": 0, "learning_rate_init": 0.01, "batch_size": count}
    model = NetRegressor(module.eval(), max_iter=1, random_state=0, **settings)
    gains = model.fit(X, np.zeros((count, 3, 4, 5))).parameters_["gain"].reshape(3, 4, 5)
    shares = (1 - gains) / 0.01 * 0.75**2  # the gradient is the mean square of the factors
    np.testing.assert_allclose(shares, 0.75, atol=0.08)
    varies = [[bool(np.ptp(each, axis).max() > 1e-3) for axis in (0, 1)] for each in shares]
    assert varies == [[True, True], [True, False], [False, False]]
    np.testing.assert_allclose(model.predict(X[:1])[0], gains, rtol=1e-6)


def test_attention_and_recurrent_layers_drop_out_too():
    parts = {"rnn": nn.GRU(2, 2, 2, dropout=0.2), "attend": nn.MultiheadAttention(2, 1, 0.3)}

    def both(m, x):
        steps = m.rnn(x.transpose(0, 1))[0]
        return m.attend(steps, steps, steps, need_weights=False)[0].transpose(0, 1)

    graph = imported(Forward(both, **parts).eval(), np.ones((1, 3, 2))).graph
    assert [(graph.named[name].shape, rate) for name, rate in graph.dropout] == [
        ((3, 2), 0.2),
        ((3, 3), 0.3),
    ]


def test_random_chains_of_views_keep_every_value_in_its_place(random):
    """Each chain shuffles, cuts and joins the factors of its dims, the batch among them."""

    def chain(x, seed):
        choose, samples = np.random.default_rng(seed), len(x)
        sizes, x = [samples, 2, 3, 2, 5], x.flatten(1)
        batch = 0
        for _ in range(4):
            order = choose.permutation(5).tolist()
            x = x.reshape(sizes).permute(order)
            sizes, batch = [sizes[dim] for dim in order], order.index(batch)
            dim = int(choose.choice([each for each in range(5) if each != batch]))
            if choose.random() < 0.4:
                x = torch.cat([x.narrow(dim, 1, sizes[dim] - 1), x.sum(dim, keepdim=True)], dim)
            cuts = [0, *sorted(choose.choice(range(1, 5), 2, replace=False)), 5]
            x = x.reshape([int(np.prod(sizes[a:b])) for a, b in pairwise(cuts)])
            x = x + x.contiguous().sin() if choose.random() < 0.5 else x
        return x.reshape(sizes).movedim(batch, 0)

    module = Forward(lambda m, x: [chain(x, seed) for seed in range(12)])
    network, X = imported(module, np.zeros((1, 6, 10))), random.standard_normal((2, 6, 10), "f")
    (backend := ReferenceBackend(network.graph)).load(network.parameters)
    backend.predict(X.reshape(2, -1), outputs := np.zeros((2, 12 * 60), np.float32))
    np.testing.assert_allclose(outputs, module(torch.tensor(X)), atol=1e-4)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, grad):
        return -grad


def counting(m, x):
    m.calls += 1
    return x


MIXES = "it mixes the samples"
REFUSALS = [
    (lambda m, x: x.sort(1)[0], r'sort in the submodule "1" \(Forward\): it has no such operation'),
    (lambda m, x: x - x.mean(0), f"mean in .*{MIXES}"),
    (lambda m, x: x @ x.T @ x, f"matmul in .*{MIXES}"),
    (lambda m, x: x.roll(1, 0), f"roll in .*{MIXES}"),
    (lambda m, x: x.T, "samples along its first axis"),
    (lambda m, x: x.T.reshape(-1, 4), f"reshape in .*{MIXES}"),
    (lambda m, x: (x[:, None] + x).sum(1), f"add in .*{MIXES}"),
    (lambda m, x: x + torch.arange(len(x))[:, None], f"add in .*{MIXES}"),
    (lambda m, x: x / len(x), "does not predict what the module does"),
    (lambda m, x: x + torch.randn_like(x), "randn_like in .*random numbers"),
    (lambda m, x: x * pythons_random.random(), "random numbers from Python"),
    (lambda m, x: F.dropout(x), "dropout in .*in prediction too"),
    (lambda m, x: x.round(decimals=1), "round in .*no option decimals"),
    (lambda m, x: x if x.sum() > 0 else -x, "must not depend on the data"),
    (lambda m, x: (x, x), "one tensor, not a tuple"),
    (lambda m, x: x.view(-1, 7), r"fails on X of \(samples, 4\)"),
    (lambda m, x: Reversal.apply(x), "Reversal, which has a backward of its own"),
    (counting, "add_ in .*changes 1.calls as it runs"),
    (nn.BatchNorm1d(4, track_running_stats=False), r'"1" \(BatchNorm1d\).*in prediction too'),
    (nn.BatchNorm1d(4, momentum=None), 'momentum=None, which the submodule "1"'),
    (nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)), "div in .*writes its result into"),
    (nn.LazyLinear(2), "no weights yet"),
]


@pytest.mark.parametrize(("part", "message"), REFUSALS)
def test_refusals_say_what_and_where(part, message):
    part = part if isinstance(part, nn.Module) else Forward(part, calls=torch.zeros(1))
    with pytest.raises(BrisknetError, match=message):
        imported(nn.Sequential(nn.Linear(4, 4), part), np.eye(4)[:2])


def test_what_the_output_does_not_need_is_not_refused():
    module = Forward(lambda m, x: (x.sort(0), m.first(x))[1], first=nn.Linear(2, 3))
    assert imported(module, np.ones((1, 2))).output_shape == (3,)


def test_a_compiled_module_is_traced_as_it_was_written():
    module = torch.compile(nn.Linear(2, 3), backend="aot_eager")
    assert imported(module, np.ones((1, 2))).output_shape == (3,)


def test_a_strided_transposed_convolution_multiplies_no_zeros_between_its_pixels():
    graph = imported(nn.ConvTranspose2d(3, 5, 4, 2, 1), np.ones((1, 3, 6, 6))).graph
    layers = [it.primitive.layer for it in graph.nodes if hasattr(it.primitive, "layer")]
    assert sum(each.multiply_adds() for each in layers) == 6 * 6 * 3 * 5 * 4 * 4


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_tracing_does_not_take_the_steps_of_a_recurrence(kind):
    module = Forward(lambda m, x: m.rnn(x)[0], rnn=kind(1, 2, batch_first=True))
    tracer = Tracer(module, np.ones((1, 3, 1)))
    tracer.trace(training=True)
    tracer.rows, start = np.ones((1, 5000, 1)), time.process_time()
    assert tracer.trace(training=True).output.result.shape[1:] == (5000, 2)
    assert time.process_time() - start < 2
