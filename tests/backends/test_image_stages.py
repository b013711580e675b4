"""The kernels of image stages against the reference, and the reference against plainer oracles."""

import itertools
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from emulator import ARM, TOOLS, Emulator
from guard_pages import at_alternate_edges
from helpers import (
    CONSTANTS,
    CPUS,
    image_parameters,
    image_topology,
    predictions,
    random_images,
    random_parameters,
    randomly_pruned,
    shuffled_batches,
)

from brisknet.backends.cpu import lowering
from brisknet.backends.cpu import pruned as pruned_images
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.images import lowering as image_lowering
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.kernels.cpus import host
from brisknet.layers import AvgPool2D, BatchNorm, Conv2D, Dense, Dropout, MaxPool2D
from brisknet.model.network import TopologyBuilder, perceptron
from brisknet.model.propagation import Objective, gradient_step, training_step
from brisknet.model.randomness import Augmentation, DropoutSpec
from brisknet.model.stages import Extent
from brisknet.model.step import Batches, gradient_of
from brisknet.tuning import convolutions
from brisknet.tuning.choice import untuned_schedule

pytestmark = pytest.mark.sampled(every=3)

NETWORKS = {
    "pools": (
        [
            Conv2D(6, 5, padding=2),
            MaxPool2D(),
            Conv2D(20, 5, activation="tanh"),
            AvgPool2D(3, 2, 1),
            Dense(9),
        ],
        (19, 17, 1),
    ),
    "normalised": (
        [
            Conv2D(11, padding="same", activation="identity"),
            BatchNorm(activation="relu"),
            Conv2D(19, padding=1),
            Dropout(0.3),
            Conv2D(9, activation="logistic"),
            Conv2D(8, (2, 3), 2, 1, activation="tanh"),
            MaxPool2D(3, 2, "same"),
            Dense(7, activation="tanh"),
            BatchNorm(momentum=0.4, epsilon=0.1),
            Dropout(0.2),
            Dense(5),
            Dropout(0.1),
        ],
        (13, 10, 3),
    ),
    "awkward windows": (
        [
            Dropout(0.2),
            AvgPool2D((1, 2), 1),
            Conv2D(5, 2, padding="same", activation="tanh"),
            Conv2D(4, 4, padding=(5, 0), activation="tanh"),
            MaxPool2D((4, 3), (1, 4), (3, 1)),
            Conv2D(3, 1, (3, 1), activation="tanh"),
        ],
        (7, 12, 6),
    ),
    "few kernels": (
        [Conv2D(3, padding=1), BatchNorm(activation="relu"), Conv2D(3), MaxPool2D(), Dropout(0.3)],
        (9, 10, 19),
    ),
    "plain": ([Conv2D(7, padding=1), Conv2D(5), MaxPool2D()], (9, 11, 3)),
    "wide": ([Conv2D(70, padding=1), Conv2D(75)], (9, 10, 2)),
    "no convolution": ([BatchNorm(), MaxPool2D(), Dense(5)], (5, 6, 2)),
    "nothing to learn": ([MaxPool2D()], (5, 6, 2)),
}
DIRECT, SMALL_PATCHES, LARGE_PATCHES, DOMAIN = WAYS = ("direct", "small", "large", "domain")


def described(name, variant=DIRECT):
    """Its topology, and an objective with its dropout and with flips and shifts."""
    layers, shape = NETWORKS[name]
    rates = TopologyBuilder.of(layers, Extent(*shape)).dropout.items()
    dropout = {stage: DropoutSpec(rate, seed) for seed, (stage, rate) in enumerate(rates)}
    objective = Objective("log_loss", True, dropout=dropout, augmentation=Augmentation(True, 2, 5))
    return image_topology(layers, shape, domain=2 * (variant == DOMAIN)), objective


def backend_for(topology, batch, partitions=1, variant=DIRECT, cpu=None, slice_rows=512, **blocks):
    cpu, tiling = cpu or host(), []
    for layer in topology.convolutions:
        ways = convolutions.variants(layer)
        chosen = ways[{DIRECT: 0, SMALL_PATCHES: len(ways) > 1}.get(variant, -1)]
        tiling.append(replace(convolutions.tiling_of(cpu, layer, chosen), **blocks))
    schedule = replace(
        untuned_schedule(cpu, topology, 1, 1),
        partitions=partitions,
        slice_rows=slice_rows,
        convolutions=tuple(tiling),
    )
    return CpuBackend(topology, batch, partitions, cpu, schedule)


def examples(topology, rows):
    targets = np.random.default_rng(4).integers(topology.output.units, size=rows, dtype=np.int32)
    return {FEATURES: random_images(topology, rows), TARGETS: targets}


def assert_close(actual, expected, name=""):
    """The floor is for gradients that are truly zero, as a bias's is before normalisation."""
    assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max() + 1e-5, name


def assert_learns_like_reference(backend, objective, rows, size, place=np.asarray):
    """Gradients, then several updates, and then predictions with the running figures."""
    topology, reference = backend.topology, ReferenceBackend(backend.topology)
    arrays = {name: place(each) for name, each in examples(topology, rows).items()}
    batches = shuffled_batches(rows, size)
    training = training_step(topology, objective, "momentum", CONSTANTS)
    for step, taken, names in [
        (gradient_step(topology, objective), batches[0], map(gradient_of, topology.learnt())),
        (training, replace(batches, solver_rate=0.002), topology.shapes()),
    ]:
        for each in (backend, reference):
            each.load(image_parameters(topology))
        expected = reference.run(step, arrays, taken)
        assert backend.run(step, arrays, taken) == pytest.approx(expected, rel=1e-4)
        for name in names:
            assert_close(backend.read(name), reference.read(name), name)
    assert_close(*(predictions(each, arrays[FEATURES]) for each in (backend, reference)))


@at_alternate_edges(name=["pools", "normalised", "awkward windows"], variant=WAYS)
def test_every_stage_by_every_algorithm(name, variant, guarded):
    topology, objective = described(name, variant)
    backend = backend_for(topology, 5, 2, variant)
    assert_learns_like_reference(backend, objective, 14, 5, guarded)


@pytest.mark.parametrize("name", ["no convolution", "nothing to learn"])
def test_stages_without_a_convolution(name, guarded):
    topology, objective = described(name)
    assert_learns_like_reference(backend_for(topology, 5, 2), objective, 14, 5, guarded)


@pytest.mark.parametrize("variant", [DIRECT, LARGE_PATCHES])
@pytest.mark.parametrize(("partitions", "size"), [(1, 4), (2, 17), (3, 2), (3, 6), (3, 7)])
def test_uneven_and_empty_partitions(variant, partitions, size):
    """The last batch is one image, and so has one value to normalise after the dense layer."""
    topology, objective = described("normalised")
    backend = backend_for(topology, size, partitions, variant)
    assert_learns_like_reference(backend, objective, 2 * size + 1, size)


@pytest.mark.parametrize("variant", [DIRECT, LARGE_PATCHES, DOMAIN])
@pytest.mark.parametrize("partitions", [1, 3])
def test_the_slices_of_a_batch_add_up(variant, partitions):
    topology, objective = described("plain", variant)
    backend = backend_for(topology, 13, partitions, variant, slice_rows=6)
    assert_learns_like_reference(backend, objective, 30, 13)


@pytest.mark.parametrize("variant", WAYS)
def test_several_blocks_of_patches_filters_and_images(variant, guarded):
    topology, objective = described("wide", variant)
    backend = backend_for(topology, 19, 2, variant, depth_block=13, block_floats=256)
    assert_learns_like_reference(backend, objective, 22, 19, guarded)


@pytest.mark.parametrize(("partitions", "block_floats"), [(2, 256), (3, 256), (2, 1 << 20)])
def test_partitions_divide_filters_that_outnumber_the_patches(
    partitions, block_floats, monkeypatch
):
    monkeypatch.setattr(convolutions, "_HELD_FLOATS", 0)
    layers = [Conv2D(9, padding=1), Conv2D(150, padding=1, activation="tanh"), Conv2D(7)]
    topology = image_topology(layers, (6, 7, 3))
    assert convolutions.divides_filters(topology.convolutions[1], 4, 6)
    blocks = {"depth_block": 13, "block_floats": block_floats}
    backend = backend_for(topology, 6, partitions, LARGE_PATCHES, **blocks)
    assert_learns_like_reference(backend, Objective("log_loss", True), 13, 6)


@pytest.mark.sampled(every=6)
@at_alternate_edges(
    name=["pools", "normalised", "awkward windows", "plain"],
    cpu={each: CPUS[each] for each in ("avx512", "sse")},
)
def test_skipping_the_zeros_under_max_pooling(name, cpu, guarded, monkeypatch):
    asked = []
    monkeypatch.setattr(image_lowering, "unpooling_pays", lambda *given: asked.append(1) or True)
    topology, objective = described(name)
    backend = backend_for(topology, 13, 2, cpu=cpu, slice_rows=512 if name == "normalised" else 8)
    assert_learns_like_reference(backend, objective, 27, 13, guarded)
    assert asked


@pytest.mark.parametrize("cpu", [CPUS["avx512"], CPUS["avx2"]], ids=["avx512", "avx2"])
def test_it_is_chosen_where_pooling_leaves_few_gradients(cpu):
    def pays(pool):
        layer, pooling = image_topology([Conv2D(6, 5), pool], (32, 32, 3)).stages[1:3]
        return convolutions.unpooling_pays(cpu, layer, pooling, 3, passes_back=False)

    assert pays(MaxPool2D())
    assert not pays(MaxPool2D(2, 1))


@pytest.mark.parametrize("size", [6, 13], ids=["whole", "sliced"])
@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_large_filters_share_one_room_for_their_partial_gradients(size, clip_norm, monkeypatch):
    monkeypatch.setattr(lowering, "_LASTING_FLOATS", 0)
    topology = image_topology([Conv2D(20, padding=1), Conv2D(30), Conv2D(9)], (7, 8, 3))
    backend = backend_for(topology, size, 3, slice_rows=6)
    objective = Objective("log_loss", True, clip_norm=clip_norm)
    assert_learns_like_reference(backend, objective, 2 * size + 1, size)
    rooms = {name for name, _ in backend._memory._partial_gradients}
    assert len(rooms & {each.weights for each in topology.convolutions}) == 1


def test_few_filters_slide_through_several_blocks(guarded):
    topology = image_topology([Conv2D(4, 5, padding=1), Conv2D(3, 3)], (9, 21, 3))
    backend = backend_for(topology, 19, 2, DIRECT, depth_block=13, block_floats=256)
    assert_learns_like_reference(backend, described("plain")[1], 22, 19, guarded)


@pytest.mark.parametrize("variant", [DIRECT, SMALL_PATCHES])
@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_every_family_of_processors(cpu, variant):
    topology, objective = described("few kernels")
    assert_learns_like_reference(backend_for(topology, 5, 2, variant, cpu), objective, 9, 5)


def test_neon_learns_and_skips_zeros(tmp_path, monkeypatch, always_sparse):
    if not all(map(shutil.which, TOOLS)):
        pytest.skip("needs qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
    Emulator(tmp_path, monkeypatch)
    layers = [Conv2D(5, 1), BatchNorm(), MaxPool2D(), Conv2D(6, padding=1)]
    topology, (_, objective) = image_topology(layers, (8, 9, 3)), described("plain")
    backend = backend_for(topology, 5, 2, SMALL_PATCHES, ARM)
    assert_learns_like_reference(backend, objective, 9, 5)
    assert_skips_zeros(topology, 0.3, [5], cpu=ARM)


def test_floats_are_read_as_bytes_are(guarded):
    topology, objective = described("plain")
    backend, arrays = backend_for(topology, 4), examples(topology, 4)
    backend.load(image_parameters(topology))
    step, batch = gradient_step(topology, objective), Batches(np.arange(4), 4)
    floats = guarded(arrays[FEATURES].astype(np.float32))
    assert backend.run(step, arrays | {FEATURES: floats}, batch) == backend.run(step, arrays, batch)
    assert (predictions(backend, floats) == predictions(backend, arrays[FEATURES])).all()


@pytest.mark.parametrize("variant", [DIRECT, DOMAIN])
@pytest.mark.parametrize("name", ["pools", "normalised", "awkward windows", "no convolution"])
def test_the_references_gradients_are_the_slopes_of_its_loss(name, variant):
    (topology, objective), random = described(name, variant), np.random.default_rng(5)
    reference, given = ReferenceBackend(topology), image_parameters(topology)
    step, arrays = gradient_step(topology, objective), examples(topology, 4)

    def loss(changed):
        reference.load(given | changed)
        return reference.run(step, arrays, Batches(np.arange(4), 4))

    loss({})
    gradients = {each: reference.read(gradient_of(each)) for each in topology.learnt()}
    for each, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        above, below = (loss({each: given[each] + size * direction}) for size in (1e-7, -1e-7))
        slope = pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-6)
        assert (gradient * direction).sum() == slope, each


@pytest.fixture(params=["reference", "cpu"])
def make(request):
    if request.param == "reference":
        return lambda topology, batch: ReferenceBackend(topology)
    return backend_for


def with_unit_pixels(backend):
    backend.write("pixels.scale", np.ones(backend.topology.stages[0].source.channels, np.float32))
    return backend


def test_running_figures_are_a_plain_mean_and_then_move_by_the_momentum(make):
    topology = image_topology([BatchNorm(momentum=0.4)], (2, 3, 2))
    backend, arrays = with_unit_pixels(make(topology, 4)), examples(topology, 12)
    step = gradient_step(topology, Objective("log_loss", True))
    backend.run(step, arrays, Batches(np.arange(12), 4))
    values, fractions = arrays[FEATURES].reshape(3, -1, 2), np.array([0.3, 0.3, 0.4])
    assert_close(backend.read("norm1.mean"), fractions @ values.mean(axis=1))
    assert_close(backend.read("norm1.variance"), fractions @ values.var(axis=1, ddof=1))


def test_normalisation_keeps_a_small_spread_around_a_large_mean(make):
    topology = image_topology([BatchNorm()], (16, 16, 2))
    backend, arrays = with_unit_pixels(make(topology, 8)), examples(topology, 8)
    arrays[FEATURES] = arrays[FEATURES] / np.float32(74) + 100
    step = gradient_step(topology, Objective("log_loss", True))
    backend.run(step, arrays, Batches(np.arange(8), 8))
    expected = arrays[FEATURES].reshape(-1, 2).var(axis=0, ddof=1, dtype=float)
    np.testing.assert_allclose(backend.read("norm1.variance"), expected, rtol=0.01)


def test_of_equal_maxima_only_the_first_takes_the_error(make):
    """The filter sees only channel 0, and so its gradient at channel 1 names the winners."""
    layers = [Conv2D(1, 1, activation="identity"), MaxPool2D(2, (2, 1))]
    topology = image_topology(layers, (2, 4, 2), outputs=1, activation="identity")
    backend = with_unit_pixels(make(topology, 1))
    backend.write("conv1.weights", np.float32([1, 0]).reshape(1, 1, 2, 1))
    backend.write("output.weights", np.ones((3, 1), np.float32))
    image = np.dstack([[[7, 7, 1, 2], [7, 7, 7, 7]], [[1, 2, 4, 8], [16, 32, 64, 128]]])
    arrays = {FEATURES: image.astype(np.uint8).reshape(1, -1), TARGETS: np.float32([[20]])}
    step = gradient_step(topology, Objective("squared_error"))
    backend.run(step, arrays, Batches(np.arange(1), 1))
    assert backend.read("conv1.weights.gradient").ravel().tolist() == [21, 1 + 2 + 64]


def seen_in_training(make, image, augmentation, count, step_number=0):
    """With one sample to each output, a gradient of one there copies the sample to its weights."""
    topology = image_topology([], image.shape, outputs=count, activation="identity")
    backend = with_unit_pixels(make(topology, count))
    arrays = {FEATURES: np.tile(image.ravel(), (count, 1)), TARGETS: -np.eye(count, dtype="f4")}
    step = gradient_step(topology, Objective("squared_error", augmentation=augmentation))
    backend.run(step, arrays, Batches(np.arange(count), count, step_number))
    return [each.astype(np.uint8).tobytes() for each in backend.read("output.weights.gradient").T]


@pytest.mark.parametrize(("flips", "shift"), [(True, 0), (False, 1), (True, 2)])
def test_every_flip_and_shift_is_as_likely_and_edges_fill_the_gap(make, flips, shift):
    image, moves = np.arange(6 * 7 * 3, dtype=np.uint8).reshape(6, 7, 3), range(-shift, shift + 1)
    expected = {
        image[(np.arange(6) + down).clip(0, 5)][
            :, (np.arange(7) + across).clip(0, 6)[::variant]
        ].tobytes()
        for down, across, variant in itertools.product(moves, moves, [1, -1][: 1 + flips])
    }
    augmentation = Augmentation(flips, shift, seed=1)
    seen = seen_in_training(make, image, augmentation, 500)
    assert set(seen) == expected
    assert scipy.stats.chisquare(list(Counter(seen).values())).pvalue > 0.001
    assert seen != seen_in_training(make, image, augmentation, 500, step_number=1)
    assert seen != seen_in_training(make, image, replace(augmentation, seed=2), 500)


@pytest.fixture
def always_sparse(monkeypatch):
    monkeypatch.setattr(convolutions, "pruned_cost", lambda weights, columns: 0)


def without_dense_copies(backend, names):
    """Only the sparse kernels, which hold their own weights, can then give the right answer."""
    for name in names:
        shape = backend.topology.shapes()[name]
        backend._memory.state(name).write(np.full(shape, np.nan, np.float32))


def assert_skips_zeros(topology, density, counts, threads=1, cpu=None, place=np.asarray):
    given = (image_parameters if topology.stages else random_parameters)(topology)
    pruned, given = randomly_pruned(topology, given, density)
    sparse = CpuBackend(pruned, threads=threads, cpu=cpu)
    others = ReferenceBackend(topology), CpuBackend(topology)
    for each in (sparse, *others):
        each.load(given)
    strided = [each for each in pruned.convolutions if each.window.stride != (1, 1)]
    without_dense_copies(sparse, [each.weights for each in pruned.weighted if each not in strided])
    for count in counts:
        images = random_images(topology, count)
        features = place(images if topology.stages else images / np.float32(128) - 1)
        for other in others[: 1 if cpu is ARM else 2]:
            assert_close(predictions(sparse, features), predictions(other, features))


@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_sparse_dense_layers_at_any_count_of_rows(density, always_sparse, guarded):
    topology = perceptron([37, 70, 16, 1, 5], "tanh", "identity")
    assert_skips_zeros(topology, density, [1, 7, 8, 9, 63, 64, 65, 129, 450], place=guarded)


@at_alternate_edges(name=["pools", "normalised", "awkward windows"], variant=[DIRECT, DOMAIN])
def test_sparse_filters(name, variant, always_sparse, guarded):
    assert_skips_zeros(described(name, variant)[0], 0.4, [1, 8, 19], place=guarded)


@at_alternate_edges(variant=[DIRECT, DOMAIN], threads=[2, 3])
def test_sparse_filters_in_blocks_and_partitions(
    variant, threads, always_sparse, guarded, monkeypatch
):
    monkeypatch.setattr(pruned_images, "_SCRATCH_FLOATS", 1)
    monkeypatch.setattr("brisknet.backends.cpu.pruned._CACHED_FLOATS", 1024)
    monkeypatch.setattr("brisknet.backends.cpu.backend.useful_threads", lambda work: threads)
    assert_skips_zeros(described("wide", variant)[0], 0.2, [1, 2, 6, 35], threads, place=guarded)


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_sparse_kernels_of_every_family(cpu, always_sparse):
    topology = image_topology([Conv2D(7, (2, 3)), Conv2D(5)], (9, 11, 3), domain=2)
    assert_skips_zeros(topology, 0.4, [21], cpu=cpu)


def test_zeros_are_skipped_unasked_where_few_weights_are_left_and_only_there():
    topology = perceptron([300, 200, 100], "tanh", "identity")
    assert_skips_zeros(topology, 0.03, [192])
    pruned, given = randomly_pruned(topology, random_parameters(topology), 0.9)
    backend = CpuBackend(pruned)
    backend.load(given)
    without_dense_copies(backend, ["output.weights"])
    assert np.isnan(predictions(backend, np.ones((192, 300), np.float32))).all()


def test_new_weights_replace_the_sparse_kernels_own(always_sparse):
    topology, features = perceptron([9, 5], "tanh", "identity"), np.eye(9, dtype=np.float32)
    backend = CpuBackend(randomly_pruned(topology, random_parameters(topology), 1)[0])
    for seed in range(2):
        _, given = randomly_pruned(topology, random_parameters(topology, seed), 0.5)
        backend.load(given)
        assert_close(predictions(backend, features), given["output.weights"] + given["output.bias"])
