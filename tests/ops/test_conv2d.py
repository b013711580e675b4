"""ops.conv2d against SciPy in float64."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import CPUS
from scipy.signal import correlate

from brisknet import BrisknetError, ops
from brisknet.backends.cpu.routines import Routine
from brisknet.kernels.cpus import host
from brisknet.tuning import convolutions

every_algorithm = pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])


@pytest.fixture(autouse=True)
def plans(monkeypatch):
    """The tiling and the partitions of each plan that the test makes."""
    made, plan = [], ops.plan_conv2d
    monkeypatch.setattr(ops, "_conv2d_plans", ops._Plans())
    monkeypatch.setattr(ops, "plan_conv2d", lambda *given: made.append(given[-2:]) or plan(*given))
    return made


@pytest.fixture
def against_guards(guarded, monkeypatch):
    """The very arrays that kernels get, which may be copies that conv2d made."""
    run = Routine.run_on_fitting

    def run_on_copies(routine, images, filters, output):
        result = guarded(np.full_like(output, np.nan))
        run(routine, guarded(images), guarded(filters), result)
        output[...] = result

    monkeypatch.setattr(Routine, "run_on_fitting", run_on_copies)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def margins(padding, lengths, sizes, strides):
    if padding != "same":
        return [(each, each) for each in np.broadcast_to(0 if padding == "valid" else padding, 2)]
    totals = np.maximum(0, (np.ceil(lengths / strides).astype(int) - 1) * strides + sizes - lengths)
    return [(each // 2, each - each // 2) for each in totals]


def correlated(x, w, padding=0, stride=1):
    x, w, strides = np.asarray(x, float), np.asarray(w, float), np.broadcast_to(stride, 2)
    edges = margins(padding, np.array(x.shape[1:3]), np.array(w.shape[:2]), strides)
    x = np.pad(x, [(0, 0), *edges, (0, 0)])
    planes = [correlate(x, each[None], "valid") for each in np.moveaxis(w, 3, 0)]
    return np.concatenate(planes, axis=3)[:, :: strides[0], :: strides[1]]


def assert_correlates(x, w, padding=0, stride=1, algorithm="auto", **options):
    """The largest error counts, so that one wrong pixel cannot hide among many."""
    actual = ops.conv2d(x, w, padding, stride, algorithm, **options)
    expected = correlated(x, w, padding, stride)
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    assert actual.flags.c_contiguous
    assert np.abs(actual - expected).max() < 1e-5 * np.abs(expected).max()


@every_algorithm
def test_images_below_at_and_above_every_patch_and_tile(algorithm, against_guards):
    channels, paddings = itertools.cycle([1, 3, 6]), itertools.cycle([0, 1])
    for height, width in itertools.product([3, 4, 5, 6, 7, 11], [3, 5, 6, 7, 8, 9, 10, 15]):
        x = noise(2, height, width, next(channels))
        assert_correlates(x, noise(3, 3, x.shape[3], 5), next(paddings), 1, algorithm)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_channels_and_filters_below_at_and_above_every_vector(algorithm, against_guards):
    lanes, vectors = host().family.lanes, host().family.tile.vectors
    edges = range(lanes, (vectors + 2) * lanes, lanes)
    counts = [1, *(edge + offset for edge in edges for offset in (-1, 0, 1))]
    for filters, channels in zip(counts, itertools.cycle([1, lanes - 1, lanes, lanes + 1])):
        assert_correlates(noise(1, 6, 7, channels), noise(3, 3, channels, filters), 1, 1, algorithm)


@every_algorithm
@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_square_filters_with_every_padding(algorithm, size, against_guards):
    for padding in ("valid", "same", 1, (0, 2), size, (size + 6, 1)):
        assert_correlates(noise(3, 9, 12, 3), noise(size, size, 3, 4), padding, 1, algorithm)


@pytest.mark.parametrize("size", [(1, 1), (1, 4), (5, 2), (3, 3), (7, 7), (9, 12)], ids=str)
def test_any_filter_with_strides(size, against_guards):
    for stride, padding in itertools.product([1, 2, (3, 1), (2, 20)], [0, "same", (2, 13)]):
        assert_correlates(noise(2, 9, 12, 6), noise(*size, 6, 3), padding, stride)


@every_algorithm
def test_a_filter_larger_than_the_image(algorithm, against_guards):
    assert_correlates(noise(2, 1, 2, 3), noise(5, 5, 3, 2), "same", 1, algorithm)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize("images", [1, 3, 4, 17])
@pytest.mark.parametrize("threads", [1, 2])
def test_threads_divide_images_or_parts_of_them(algorithm, images, threads, plans, monkeypatch):
    monkeypatch.setattr(ops, "allowed_threads", lambda n_jobs: n_jobs)
    monkeypatch.setattr(ops, "useful_threads", lambda work: 99)
    x, w = noise(images, 23, 21, 6), noise(3, 3, 6, 7)
    assert_correlates(x, w, 1, 1, algorithm, n_jobs=threads)
    ((tiling, partitions),) = plans
    assert (bool(tiling.winograd), partitions) == (algorithm == "winograd", threads)


def test_threads_divide_many_filters_over_few_patches(plans):
    assert_correlates(noise(2, 7, 5, 200), noise(3, 3, 200, 340), 1, 1, "winograd", n_jobs=2)
    assert convolutions.divides_filters(
        ops._conv2d_layer((2, 7, 5, 200), (3, 3, 200, 340), 1, 1), plans[0][0].winograd, 2
    )


def test_a_deep_layer_takes_winograds_method_and_stays_accurate(plans):
    x, w = noise(2, 14, 14, 256).clip(0), noise(3, 3, 256, 128)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (1, 2))
    expected = np.tensordot(windows, w.transpose(2, 0, 1, 3), 3)
    assert np.abs(ops.conv2d(x, w) - expected).max() < 1e-5 * np.abs(expected).max()
    assert plans[0][0].winograd


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_every_family_of_processors(cpu, algorithm, against_guards, monkeypatch):
    monkeypatch.setattr(ops, "host", lambda: cpu)
    assert_correlates(noise(3, 11, 12, 19), noise(3, 3, 19, 4), 1, 1, algorithm)


@every_algorithm
def test_no_images_give_no_results(algorithm):
    result = ops.conv2d(noise(0, 8, 9, 3), noise(3, 3, 3, 5), algorithm=algorithm)
    assert (result.shape, result.dtype) == ((0, 6, 7, 5), np.float32)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "Fortran": np.asfortranarray,
    "strided": lambda array: array.repeat(2, axis=3)[..., ::2],
    "sliced": lambda array: np.pad(array, 1)[1:-1, 1:-1, 1:-1, 1:-1],
    "reversed": lambda array: array[::-1, ::-1, ::-1, ::-1],
    "broadcast": lambda array: np.broadcast_to(array[:1, :1, :1], array.shape),
    "misaligned": misaligned,
    "big-endian": lambda array: array.astype(">f4"),
    "float64": lambda array: array.astype(float),
    "int64": lambda array: (100 * array).astype(int),
    "uint8": lambda array: np.abs(60 * array).astype(np.uint8),
    "bool": lambda array: array > 0,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_layout_and_type_meets_a_plan_made_for_another(algorithm, form, plans):
    lanes = host().family.lanes  # so that no padded copy hides the caller's array
    x, w = noise(2, 6, 7, lanes), noise(3, 3, lanes, lanes)
    for pair in [(x, w), (form(x), w), (x, form(w))]:
        assert_correlates(*pair, 1, 1, algorithm)
    assert len(plans) == 1


@pytest.mark.parametrize(("algorithm", "further"), [("direct", 0), ("winograd", 3)])
def test_nan_spreads_no_further_than_is_promised_and_leaves_no_trace(algorithm, further):
    x, w = noise(2, 20, 20, 3), noise(3, 3, 3, 4)
    for place in range(8, 12):
        spoilt = x.copy()
        spoilt[0, place, place, 1] = np.nan
        is_nan = np.isnan(ops.conv2d(spoilt, w, 1, 1, algorithm))
        assert is_nan[0, place - 1 : place + 2, place - 1 : place + 2].all()
        assert not is_nan[1].any()
        assert np.abs(np.argwhere(is_nan[0])[:, :2] - place).max() <= 1 + further
    assert_correlates(x, w, 1, 1, algorithm)


def test_from_several_python_threads():
    images, w = list(noise(16, 4, 20, 20, 16)), noise(3, 3, 16, 16)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: ops.conv2d(x, w), images))
    np.testing.assert_array_equal(results, [ops.conv2d(x, w) for x in images])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.ones((5, 5, 2))}, "x must be a 4-D array"),
        ({"w": np.ones((3, 3, 2, 4), complex)}, "w must be .* real numbers"),
        ({"w": np.ones((3, 3, 1, 4))}, r"\(1, 5, 5, 2\).*\(3, 3, 1, 4\) do not match"),
        ({"w": np.ones((3, 3, 2, 0))}, "not empty"),
        ({"x": np.ones((1, 0, 5, 2)), "padding": 2}, "not empty"),
        ({"w": np.ones((3, 6, 2, 4))}, "3x6 is larger than its input of 5x5"),
        ({"padding": -1}, "padding must be"),
        ({"padding": "full"}, "padding must be 'same' or 'valid'"),
        ({"padding": (1, 1, 1)}, "padding must be"),
        ({"padding": 10**6}, "result"),
        ({"stride": 0}, "stride must be"),
        ({"stride": 1.5}, "stride must be"),
        ({"algorithm": "fft"}, "algorithm must be .* not 'fft'"),
        ({"algorithm": "winograd", "stride": 2}, "stride of 1"),
        ({"algorithm": "winograd", "w": np.ones((2, 3, 2, 4))}, "square filters"),
        ({"algorithm": "winograd", "w": np.ones((1, 1, 2, 4))}, "2x2 to 5x5"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(BrisknetError, match=message):
        ops.conv2d(**{"x": np.ones((1, 5, 5, 2)), "w": np.ones((3, 3, 2, 4))} | arguments)


def test_a_very_large_filter_with_padding():
    random = np.random.default_rng(0)
    x, w = random.standard_normal((1, 120, 130, 1)), random.standard_normal((101, 101, 1, 1))
    expected = correlate(x[0, ..., 0], w[..., 0, 0], "same")
    np.testing.assert_allclose(ops.conv2d(x, w, "same")[0, ..., 0], expected, atol=2e-3)
