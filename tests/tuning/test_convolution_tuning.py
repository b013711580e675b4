import json

import numpy as np
import pytest

import brisknet
from brisknet.backends.cpu.images.winograd import WinogradCalls
from brisknet.config.settings import ConvNetSettings
from brisknet.experiments.tuning import problems_in
from brisknet.kernels.cpus import host
from brisknet.layers import Conv2D
from brisknet.model.network import convolution_of
from brisknet.model.stages import Extent
from brisknet.tuning import candidates, choice, convolutions, store
from brisknet.tuning.schedules import KernelSchedule
from brisknet.tuning.search import RejectedError

pytestmark = pytest.mark.usefixtures("untuned")

LAYER, IMAGE = Conv2D(40, padding=1), Extent(9, 8, 32)
(PROBLEM,) = problems_in(host(), 1, ConvNetSettings([LAYER], batch_size=8), IMAGE)


@pytest.mark.parametrize(
    ("layer", "image", "way"),
    [
        (Conv2D(64, padding=1), Extent(224, 224, 3), 0),
        (Conv2D(6, 5), Extent(32, 32, 1), 0),
        (Conv2D(128, padding=1), Extent(56, 56, 128), 4),
        (Conv2D(128, padding=1), Extent(2, 2, 128), 2),
        (Conv2D(64, 5), Extent(32, 32, 64), 2),
        (Conv2D(128, 3, 2), Extent(56, 56, 128), 0),
    ],
)
def test_the_estimate_takes_patches_only_where_they_save_work(layer, image, way):
    stage = convolution_of(layer, "layer", image)
    assert choice.tiling_for_convolution(host(), stage, 32, 1).winograd == way


def test_a_stored_winner_is_what_training_and_ops_run(monkeypatch):
    assert PROBLEM.default().layers[0].winograd
    direct = convolutions.tiling_of(host(), PROBLEM.layer, 0)
    store.write(host(), PROBLEM.shape_class, 1, KernelSchedule(1, (direct,)))
    monkeypatch.delattr(WinogradCalls, "inputs_to")
    X = np.random.default_rng(0).random((8, *IMAGE.shape))
    model = brisknet.ConvNetClassifier([LAYER], max_iter=1, n_jobs=1).partial_fit(
        X, np.arange(8) % 2, classes=[0, 1]
    )
    assert model._trainer._learner._backend.schedule.convolutions == (direct,)
    sums = brisknet.ops.conv2d(X, np.ones((3, 3, 32, 40)), 1, n_jobs=1)
    assert sums[0, 1, 1, 0] == pytest.approx(X[0, :3, :3].sum(), rel=1e-5)


def test_like_layers_share_a_search():
    assert (
        len(problems_in(host(), 2, ConvNetSettings("vgg16", batch_size=4), Extent(224, 224, 3)))
        == 9
    )


def test_every_neighbour_is_sound():
    neighbours = list(PROBLEM.neighbours(PROBLEM.default()))
    assert {each.layers[0].winograd for each in neighbours} == {0, 2, 4}
    for schedule in neighbours:
        assert [probe() for probe in PROBLEM.probes(schedule)] == [0, 0]


def test_results_are_checked_before_timing(monkeypatch):
    monkeypatch.setattr(WinogradCalls, "grads_from", lambda *_: b"")
    with pytest.raises(RejectedError, match=r"wrong below\.scale"):
        PROBLEM.probes(PROBLEM.default())


def test_the_command(cli, monkeypatch):
    monkeypatch.setattr(candidates, "for_convolution", lambda *_: [])
    report = json.loads(
        cli("tune --net lenet5 --image 28x28x1 --budget 600 --threads 1 --json").out
    )
    assert [each["shape_class"][:12] for each in report["searches"]] == [
        "conv-28x28x1",
        "conv-14x14x6",
    ]
    assert "--image 28x28x1" in cli("tune --net lenet5", status=2).err
    assert "does not fit" in cli("tune --net vgg16 --image 28x28x1", status=2).err
