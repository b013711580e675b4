"""The search, with made-up timings where the verdict matters and real kernels where results do."""

import json
import math
import os
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import CPUS, assert_trains_like_reference

import brisknet
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.products import Product
from brisknet.experiments.tuning import AnyNetwork, OneNetwork, general_problems
from brisknet.kernels.cpus import Tile, host
from brisknet.model.network import perceptron
from brisknet.tuning import choice, store
from brisknet.tuning.search import BenchmarkProcess, RejectedError, ScheduleSearch

pytestmark = pytest.mark.usefixtures("untuned")

NETWORK = OneNetwork(host(), 1, (20, 70, 5), 32)
TOPOLOGY = perceptron([20, 70, 5], "relu", "identity")
KEY = (host(), NETWORK.shape_class, 1)


class NoisyTrack:
    """cost gives a schedule's true time on each probe. One timing in twenty is held up."""

    def __init__(self, cost, seed=0):
        self.cost, self.random = cost, np.random.default_rng(seed)

    def speedups(self, problem, challenger, champion, pairs):
        def timings(schedule):
            true = np.tile(self.cost(schedule.layers[0]), (pairs, 1))
            delays = 1 + 3 * (self.random.random(true.shape) < 0.05)
            return true * self.random.lognormal(0, 0.04, true.shape) * delays

        return timings(champion) / timings(challenger)


def searched(benchmark, problem=NETWORK):
    search = ScheduleSearch(problem, benchmark)
    search.run(math.inf, lambda: None)
    return search


def with_first_layer(schedule, **changes):
    return replace(schedule, layers=(replace(schedule.layers[0], **changes), *schedule.layers[1:]))


def test_gains_are_found_through_noise_and_training_uses_them():
    search = searched(NoisyTrack(lambda each: 0.8**each.packs * 0.8 ** (each.depth_block == 256)))
    assert search.speedup == pytest.approx(1 / 0.64, rel=0.05)
    model = brisknet.MLPRegressor(hidden_layer_sizes=66, batch_size=30, max_iter=1, n_jobs=1)
    model.fit(np.ones((40, 19)), np.ones((40, 5)))
    used = model._trainer._learner._backend.schedule.layers[0]
    assert (used.packs, used.depth_block) == (True, 256)


@pytest.mark.parametrize("seed", range(20))
def test_noise_alone_stores_nothing(seed):
    assert searched(NoisyTrack(lambda each: 1.0, seed)).tried > 20
    assert store.read(*KEY) is None


def test_a_gain_that_slows_one_probe_is_refused():
    benchmark = NoisyTrack(lambda each: [0.5, 0.5, 1.1] if each.packs else [1, 1, 1])
    assert searched(benchmark, AnyNetwork(host(), 1)).speedup is None


def test_a_winner_that_no_longer_wins_is_forgotten():
    store.write(*KEY, with_first_layer(NETWORK.default(), packs=True))
    searched(NoisyTrack(lambda each: 1.2**each.packs))
    assert store.read(*KEY) is None


def test_a_winner_outlives_a_search_in_which_nothing_can_run():
    def fail(tiling):
        raise RejectedError("it ended the process that ran it")

    winner = with_first_layer(NETWORK.default(), packs=True)
    store.write(*KEY, winner)
    with pytest.raises(brisknet.BrisknetError, match="could not be timed"):
        searched(NoisyTrack(fail))
    assert store.read(*KEY) == winner


def test_winners_are_kept_apart_by_cpu_generator_shape_and_threads(monkeypatch):
    winner = with_first_layer(NETWORK.default(), tile=Tile(3, 2))
    store.write(*KEY, winner)
    assert choice.schedule_for(host(), TOPOLOGY, 32, 1) == winner
    assert choice.schedule_for(replace(host(), name="another"), TOPOLOGY, 32, 1) != winner
    assert choice.schedule_for(host(), TOPOLOGY, 200, 1) != winner
    assert choice.schedule_for(host(), TOPOLOGY, None, 1) != winner
    assert choice.schedule_for(host(), TOPOLOGY, 32, 2) != winner
    monkeypatch.setattr(store, "GENERATOR_VERSION", store.GENERATOR_VERSION + 1)
    assert choice.schedule_for(host(), TOPOLOGY, 32, 1) != winner


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: b"\xff\x00",
        lambda text: b"[]",
        lambda text: text.replace(b'"rows": 3', b'"rows": 900'),
    ],
    ids=["cut short", "not text", "foreign", "edited"],
)
def test_a_damaged_store_is_ignored_with_a_warning(damage):
    store.write(*KEY, with_first_layer(NETWORK.default(), tile=Tile(3, 2)))
    (path,) = store.folder(host()).iterdir()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match="damaged tuning result"):
        assert CpuBackend(TOPOLOGY, 32).schedule == NETWORK.default()
    with pytest.warns(UserWarning, match="damaged tuning result"):
        searched(NoisyTrack(lambda each: 1.0))
    assert not path.exists()


@dataclass(frozen=True)
class Aborting(OneNetwork):
    def probes(self, schedule):
        if schedule.layers[0].packs:
            os.abort()
        return super().probes(schedule)


def test_a_candidate_that_aborts_is_dropped_and_the_search_goes_on():
    problem = Aborting(host(), 1, (20, 70, 5), 32)
    default = problem.default()
    with closing(BenchmarkProcess()) as benchmark:
        with pytest.raises(RejectedError, match="ended the process"):
            benchmark.speedups(problem, with_first_layer(default, packs=True), default, 2)
        speedups = benchmark.speedups(
            problem, with_first_layer(default, depth_block=16), default, 2
        )
    assert speedups.shape == (2, 1)


@pytest.mark.parametrize(
    "problem", [NETWORK, *general_problems(host(), 2)], ids=lambda each: each.shape_class
)
def test_results_are_checked_before_timing(problem, monkeypatch):
    assert problem.probes(problem.default())
    calls = Product.calls

    def short_of_a_term(product, *rest):
        return calls(replace(product, depth=product.depth[:-1]), *rest)

    monkeypatch.setattr(Product, "calls", short_of_a_term)
    monkeypatch.setattr(
        "brisknet.backends.cpu.routines.divide", lambda count, parts: [range(1, count)] * parts
    )
    with pytest.raises(RejectedError, match="wrong"):
        problem.probes(problem.default())


def test_the_runner_ends_when_its_parent_is_gone():
    with closing(BenchmarkProcess()) as benchmark:
        benchmark.speedups(NETWORK, NETWORK.default(), NETWORK.default(), 1)
        process, pipe = benchmark._runner
        pipe.close()
        process.join(30)
        assert process.exitcode == 0


@pytest.mark.slow
def test_every_neighbour_of_a_network_is_sound():
    problem = OneNetwork(CPUS["sse"], 4, (30, 90, 50, 3), 300)
    start = problem.default()
    neighbours = set(problem.neighbours(start))
    assert {each.partitions for each in neighbours} == {1, 2, 4}
    assert len({each.layers[0].tile for each in neighbours}) > 4
    topology = perceptron(list(problem.sizes), "identity", "identity")
    for schedule in neighbours:
        backend = CpuBackend(topology, 300, 4, problem.cpu, schedule)
        assert_trains_like_reference(backend, 300, 300, rule="momentum")


def test_the_command(cli):
    result = cli("tune --net 20,70,5 --batch-size 32 --budget 0.5 --threads 1 --json")
    (search,) = json.loads(result.out)["searches"]
    assert search["shape_class"] == NETWORK.shape_class
    assert search["candidates"] >= 1
    assert (search["speedup"] is None) == (store.read(*KEY) is None)
    assert "candidates tried" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--net 20", "inputs, hidden units and outputs"),
        ("--net 20,x", "whole numbers"),
        ("--net 90000,90000", "tuning takes up to"),
        ("--batch-size 4", "belongs with --net"),
        ("--budget 0", "above 0"),
        ("--target kind", "name a table"),
        ("--batch-sizes 1,4", "to use --batch-sizes, name a table"),
        ("data.csv --net 2,2", "use --hidden"),
    ],
)
def test_mistakes(cli, arguments, message):
    assert message in cli(f"tune {arguments}", status=2).err
