"""The CUDA back end's steps against the reference."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    CONSTANTS,
    EVERYTHING,
    PLAIN,
    assert_same_parameters,
    assert_trains_like_reference,
    image_parameters,
    image_topology,
    predictions,
    random_arrays,
    random_images,
    random_parameters,
    shuffled_batches,
)
from test_candidates import Problem
from test_embedding_kernels import SMOOTHED, embedded, thinned
from test_image_stages import DOMAIN, assert_close, assert_learns_like_reference, described

from brisknet.backends.cuda import backend as cuda
from brisknet.backends.cuda import dense
from brisknet.backends.cuda import images as cuda_images
from brisknet.backends.cuda.backend import CudaBackend
from brisknet.backends.cuda.context import CudaContext
from brisknet.backends.cuda.lowering import lowered
from brisknet.backends.cuda.program import scheduled
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.kernels.cuda import reductions
from brisknet.layers import Conv2D
from brisknet.model.formulas import ACTIVATIONS, LOSSES
from brisknet.model.network import INPUT, DenseLayer, Topology, perceptron
from brisknet.model.propagation import Objective, evaluation_step, training_step
from brisknet.model.step import Batches

pytestmark = pytest.mark.slow

DEEP = perceptron([13, 37, 9, 41], "tanh", "softmax")
SMALL = perceptron([5, 7, 3], "relu", "identity")


@pytest.fixture(params=["fused", "cublas"])
def any_product(request, monkeypatch):
    if request.param == "cublas":
        monkeypatch.setattr(dense, "MOST_OWN_MULTIPLY_ADDS", 0)


@pytest.mark.parametrize(("rows", "size"), [(20 * 7 + 3, 7), (3, 1), (70, 33)])
def test_a_run_of_batches_with_dropout_and_sample_weights(gpu, any_product, rows, size):
    assert_trains_like_reference(CudaBackend(DEEP), rows, size, EVERYTHING)


@pytest.mark.parametrize("sizes", [[1, 1], [1, 1, 1], [3, 1, 2], [1, 4, 1]], ids=str)
def test_matrices_of_one_row_or_column(gpu, any_product, sizes):
    assert_trains_like_reference(CudaBackend(perceptron(sizes, "tanh", "identity")), 5, 4)


@pytest.mark.parametrize("rule", ["momentum", "nesterov", "quickprop", "rprop"])
def test_every_rule(gpu, rule):
    assert_trains_like_reference(CudaBackend(SMALL), 24, 8, rule=rule)


def test_pruned_weights_stay_zero(gpu):
    topology = replace(SMALL, layers=tuple(replace(each, pruned=True) for each in SMALL.layers))
    backend, start = CudaBackend(topology), random_parameters(topology)
    start["output.weights"][::2] = 0
    backend.load(start)
    step = training_step(topology, PLAIN, "adam", CONSTANTS)
    backend.run(step, random_arrays(topology, 24, PLAIN), shuffled_batches(24, 8))
    moved = backend.read("output.weights") != start["output.weights"]
    assert moved[1::2].all() and not moved[::2].any()


@pytest.mark.parametrize(
    ("loss", "activation"),
    [(loss, each) for loss in LOSSES for each in LOSSES[loss] if "offset" not in each],
)
def test_every_loss(gpu, loss, activation):
    backend = CudaBackend(perceptron([5, 7, 3], "relu", activation))
    assert_trains_like_reference(backend, 16, 8, Objective(loss, prime_offset=True))


def test_every_activation_in_a_cascade(gpu, any_product):
    kinds = [each for each in ACTIVATIONS if each != "softmax" and "offset" not in each]
    names = (INPUT, *kinds)
    units = [DenseLayer(kind, names[: place + 1], 2, kind) for place, kind in enumerate(kinds)]
    topology = Topology(3, (*units, DenseLayer("output", names, 3, "identity", limit=0.5)))
    features, results = random_arrays(topology, 9, PLAIN)[FEATURES], []
    for backend in (CudaBackend(topology), ReferenceBackend(topology)):
        backend.load(random_parameters(topology))
        results.append(predictions(backend, features))
    np.testing.assert_allclose(*results, atol=1e-5)
    assert np.abs(results[0]).max() == 0.5


def test_long_sums_go_through_several_stages(gpu, monkeypatch):
    monkeypatch.setattr(reductions, "MOST_TERMS", 2)
    assert_trains_like_reference(CudaBackend(SMALL), 300, 200)


def test_large_products_with_the_thresholds_as_they_are(gpu):
    topology = perceptron([130, 70, 3], "tanh", "identity")
    assert_trains_like_reference(CudaBackend(topology), 2200, 1100)


def test_embeddings(gpu):
    assert_trains_like_reference(CudaBackend(embedded(7, (9, 6, 3))), 21, 10, SMOOTHED)


def test_compressed_rows(gpu):
    objective = replace(PLAIN, sparse=True)
    assert_trains_like_reference(CudaBackend(SMALL), 21, 10, objective, recast=thinned)


@pytest.mark.parametrize("cascor", [True, False], ids=["cascor", "cascade2"])
def test_an_epoch_of_candidates(gpu, any_product, cascor):
    problem = Problem(1100, 6, 3, 5, cascor)
    assert_same_parameters(
        problem.one_epoch(CudaBackend), problem.one_epoch(ReferenceBackend), 1e-4
    )


@pytest.mark.parametrize("name", ["pools", "normalised", "awkward windows", "nothing to learn"])
def test_every_stage(gpu, name):
    """The last batch is one image, and so has one value to normalise after a dense layer."""
    topology, objective = described(name)
    assert_learns_like_reference(CudaBackend(topology), objective, 9, 4)


@pytest.mark.parametrize("way", ["space", DOMAIN])
def test_winograd(gpu, way, monkeypatch):
    monkeypatch.setattr(cuda_images, "FEWEST_CHANNELS", 1)
    topology, objective = described("plain", way)
    assert all(map(cuda_images.variant_for, topology.convolutions))
    assert_learns_like_reference(CudaBackend(topology), objective, 6, 3)


@pytest.mark.parametrize(("taps", "side", "way"), [(3, 4, 2), (5, 8, 2)])
def test_winograd_with_small_patches(gpu, taps, side, way):
    topology = image_topology([Conv2D(16, 1), Conv2D(17, taps, activation="tanh")], (side, side, 2))
    assert [cuda_images.variant_for(each) for each in topology.convolutions] == [0, way]
    assert_learns_like_reference(CudaBackend(topology), Objective("log_loss", True), 4, 2)


def test_images_by_cublas_and_as_floats(gpu, monkeypatch):
    monkeypatch.setattr(dense, "MOST_OWN_MULTIPLY_ADDS", 0)
    topology, objective = described("plain")
    backend = CudaBackend(topology)
    assert_learns_like_reference(backend, objective, 6, 3)
    backend.load(image_parameters(topology))
    images = random_images(topology, 3)
    assert_close(predictions(backend, images.astype("f")), predictions(backend, images))


def test_data_that_does_not_fit_is_sent_as_it_is_needed(gpu, monkeypatch):
    monkeypatch.setattr(cuda.ResidentArrays, "have_room_for", lambda self, arrays: False)
    monkeypatch.setattr(cuda, "PIECE_BYTES", 1000)
    monkeypatch.setattr(cuda, "MOST_FLOATS_TO_PREDICT", 2000)
    assert_trains_like_reference(CudaBackend(DEEP), 66, 7, EVERYTHING)


def test_a_long_evaluation_is_taken_in_parts(gpu, monkeypatch):
    monkeypatch.setattr(cuda, "MOST_FLOATS_TO_PREDICT", 1000)
    arrays, results = random_arrays(DEEP, 120, EVERYTHING), []
    for backend in (CudaBackend(DEEP), ReferenceBackend(DEEP)):
        backend.load(random_parameters(DEEP))
        outputs, batch = np.empty((101, 41), "f"), Batches(np.arange(119, 18, -1), 101)
        loss = backend.run(evaluation_step(DEEP, EVERYTHING), arrays | {OUTPUTS: outputs}, batch)
        results.append({"loss": loss, "outputs": outputs})
    assert_same_parameters(*results)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_feature_that_is_not_finite_is_noticed(gpu, value):
    backend, features = CudaBackend(SMALL), np.zeros((4, 5), "f")
    assert backend.predict(features, np.empty((4, 3), "f"))
    features[3, 2] = value
    assert not backend.predict(features, np.empty((4, 3), "f"))


def test_graphs_follow_buffers_that_have_moved(gpu):
    backend, reference = CudaBackend(SMALL), ReferenceBackend(SMALL)
    step, arrays = training_step(SMALL, PLAIN, "adam", CONSTANTS), random_arrays(SMALL, 60, PLAIN)
    for each in (backend, reference):
        each.load(random_parameters(SMALL))
        for size in (3, 20, 3):
            each.run(step, arrays, shuffled_batches(60, size))
    assert_same_parameters(backend.parameters(), reference.parameters())


def test_a_sample_beyond_the_data_never_reaches_a_kernel(gpu):
    step, arrays = training_step(SMALL, PLAIN, "adam", CONSTANTS), random_arrays(SMALL, 9, PLAIN)
    with pytest.raises(ValueError, match="kernels need"):
        CudaBackend(SMALL).run(step, arrays, shuffled_batches(10, 5))


def test_an_epoch_is_a_few_graphs_of_a_few_kernels_a_batch(host_gpu):
    backend, cupy = CudaBackend(SMALL), host_gpu.cupy
    step, arrays = training_step(SMALL, PLAIN, "adam", CONSTANTS), random_arrays(SMALL, 640, PLAIN)
    backend.run(step, arrays, shuffled_batches(10, 10))
    assert cupy.launches == 6  # gather, two layers, loss, errors, and all the updates
    backend.run(step, arrays, shuffled_batches(640, 10))
    cupy.launches = cupy.graph_launches = cupy.bytes_uploaded = 0
    backend.run(step, arrays, shuffled_batches(640, 10))
    assert (cupy.launches, cupy.graph_launches) == (0, 4)
    assert cupy.bytes_uploaded < arrays[FEATURES].nbytes  # only the order, and the records


def test_new_sizes_and_constants_give_the_same_source():
    def sources(sizes, rows, constants):
        topology = perceptron(sizes, "relu", "identity")
        step = training_step(topology, PLAIN, "adam", CONSTANTS | constants)
        work = lowered(CudaContext(step, topology.shapes(), rows, np.dtype("f")))
        return [each.source for each in scheduled(work)]

    assert sources([5, 7, 3], 8, {}) == sources([11, 50, 6], 17, {"alpha": 3, "beta_1": 0.5})


def test_the_windows_of_wide_filters_count_towards_a_part(host_gpu, monkeypatch):
    monkeypatch.setattr(cuda, "MOST_FLOATS_TO_PREDICT", 100_000)
    topology = image_topology([Conv2D(2, 9)], (20, 20, 3))
    backend, host_gpu.cupy.memory = CudaBackend(topology), 500_000
    backend.load(image_parameters(topology))
    assert predictions(backend, random_images(topology, 30)).sum() == pytest.approx(30)


def test_winograd_is_one_batched_product_forwards(host_gpu):
    topology = image_topology([Conv2D(16, padding=1)], (8, 8, 16))
    backend = CudaBackend(topology)
    backend.load(image_parameters(topology))
    predictions(backend, random_images(topology, 2))
    assert host_gpu.cublas.batched_products == 1
