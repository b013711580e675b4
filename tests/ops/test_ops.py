import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from guard_pages import at_alternate_edges
from helpers import CPUS
from hypothesis import given
from hypothesis import strategies as st

from brisknet import BrisknetError, ops
from brisknet.backends.cpu.layout import address_of

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_product(actual, a, b, alpha=1, addend=0):
    expected = alpha * (np.asarray(a, np.float64) @ np.asarray(b, np.float64)) + addend
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-5 * np.sqrt(np.shape(a)[1] + 1))


@pytest.fixture(params=CPUS)
def cpu(request, monkeypatch):
    monkeypatch.setattr(ops, "host", lambda: CPUS[request.param])
    for name in ("_matmul_plans", "_convolve_plans"):
        monkeypatch.setattr(ops, name, ops._Plans())
    return CPUS[request.param]


@pytest.mark.sampled(every=5)
@at_alternate_edges(["cpu"], cpu=list(CPUS), flips=["", "a", "ab", "b"])
def test_sizes_below_at_and_above_every_tile(cpu, guarded, flips):
    def operand(name, rows, columns):
        return guarded(noise(columns, rows)).T if name in flips else guarded(noise(rows, columns))

    lanes, depths = cpu.family.lanes, itertools.cycle([1, 2, 3, 15, 16, 17, 33])
    edges = range(lanes, (cpu.family.tile.vectors + 2) * lanes, lanes)
    for columns in [1, 2, *(edge + offset for edge in edges for offset in (-1, 0, 1))]:
        for rows in [*range(1, 18), 70]:
            depth = next(depths)
            a, b = operand("a", rows, depth), operand("b", depth, columns)
            assert_product(ops.matmul(a, b, guarded(noise(rows, columns))), a, b)


@pytest.mark.parametrize("shape", [(70, 1300, 333), (400, 300, 90), (3, 40_000, 1), (900, 700, 1)])
@pytest.mark.parametrize("order", ["CC", "CF", "FC", "FF"])
def test_blocks_threads_alpha_and_beta(shape, order):
    a, b = (
        np.asarray(noise(*shape[:2]), order=order[0]),
        np.asarray(noise(*shape[1:]), order=order[1]),
    )
    before = noise(shape[0], shape[2])
    out = before.copy()
    assert ops.matmul(a, b, out, alpha=-0.5, beta=3) is out
    assert_product(out, a, b, -0.5, 3 * before)


VIEWS = [
    lambda rows, columns: noise(rows, columns),
    lambda rows, columns: noise(columns, rows).T,
    lambda rows, columns: noise(rows, columns + 3)[:, 2:-1],
    lambda rows, columns: noise(2 * rows, 2 * columns)[::2, ::2],
    lambda rows, columns: noise(rows, columns)[::-1],
    lambda rows, columns: noise(rows, columns)[:, ::-1],
    lambda rows, columns: noise(columns, rows)[::-1].T,
    lambda rows, columns: np.frombuffer(
        bytearray(b"\0" + noise(rows, columns).tobytes()), "f4", offset=1
    ).reshape(rows, columns),
]
INPUT_VIEWS = [
    *VIEWS,
    lambda rows, columns: np.broadcast_to(noise(columns), (rows, columns)),
    lambda rows, columns: np.broadcast_to(noise(rows, 1), (rows, columns)),
    lambda rows, columns: noise(rows, columns).astype(">f4"),
    lambda rows, columns: noise(rows, columns).astype(np.float64),
    lambda rows, columns: noise(rows, columns) > 0,
]


@pytest.mark.parametrize(
    "shape", [(5, 7, 19), (1, 7, 3), (5, 1, 3), (5, 7, 1), (1, 9, 1), (0, 3, 2), (2, 0, 3)]
)
def test_every_layout(shape):
    rows, depth, columns = shape
    outputs = itertools.cycle(VIEWS[:-1] * 2 + VIEWS[-1:])
    for left, right in itertools.product(INPUT_VIEWS, repeat=2):
        a, b, out = left(rows, depth), right(depth, columns), next(outputs)(rows, columns)
        before = out.copy()
        assert_product(ops.matmul(a, b, out, beta=2), a, b, addend=2 * before)


@pytest.mark.parametrize("view", [np.transpose, lambda matrix: matrix[10:, 5:-5]])
def test_transposes_and_slices_are_not_copied(view):
    matrix = view(noise(40, 50))
    assert np.shares_memory(ops._operand(matrix, "a"), matrix)


def test_a_slice_as_out_leaves_its_surroundings_alone():
    frame, a, b = np.full((9, 40), 7, np.float32), noise(5, 3), noise(3, 21)
    assert_product(ops.matmul(a, b, frame[2:7, 4:25]), a, b)
    frame[2:7, 4:25] = 7
    assert (frame == 7).all()


@pytest.mark.parametrize("columns", [1, 20])
def test_out_is_not_read_when_beta_is_zero(columns):
    for a in (noise(20, 20), noise(20, 20).T):
        b = noise(20, columns)
        assert_product(ops.matmul(a, b, np.full((20, columns), np.nan, np.float32)), a, b)


def test_out_may_be_an_input():
    a = noise(90, 90)
    original = a.copy()
    assert_product(ops.matmul(a, a, a), original, original)


def test_from_several_python_threads():
    pairs = [(noise(200, 300), noise(300, 400)) for _ in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for result, pair in zip(pool.map(lambda pair: ops.matmul(*pair), pairs), pairs):
            assert_product(result, *pair)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": np.ones(3)}, "2-D"),
        ({"a": np.ones((2, 4))}, "cannot multiply"),
        ({"a": np.ones((2, 3), complex)}, "real numbers"),
        ({"b": [["x"]]}, "real numbers"),
        ({"b": None}, "2-D"),
        ({"out": np.ones((2, 4))}, "float32"),
        ({"out": np.ones((4, 2), np.float32)}, "shape"),
        ({"out": [[0.0] * 4] * 2}, "float32"),
        ({"out": np.broadcast_to(np.float32(0), (2, 4))}, "read-only"),
        ({"beta": 1}, "needs an out"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_matmul_refuses(arguments, message):
    with pytest.raises(BrisknetError, match=message):
        ops.matmul(**{"a": np.ones((2, 3)), "b": np.ones((3, 4))} | arguments)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(["full", "same", "valid"]))
def test_convolve_matches_numpy(first, second, mode):
    a, v = noise(first), noise(second)
    np.testing.assert_allclose(
        ops.convolve(a, v, mode), np.convolve(a.astype(float), v, mode), 0, 1e-4
    )


def test_convolve_in_blocks_and_threads(cpu):
    a, v = noise(40_001)[::-2], noise(2500).tolist()
    np.testing.assert_allclose(ops.convolve(a, v), np.convolve(a, v), 0, 1e-3)


@pytest.mark.parametrize("arguments", [([], [1]), ([[1]], [1]), ([1], [1], "circular"), ("a", [1])])
def test_convolve_refuses(arguments):
    with pytest.raises(BrisknetError):
        ops.convolve(*arguments)


def test_the_quick_address_is_numpys_own():
    for view in INPUT_VIEWS:
        array = view(4, 6)
        assert address_of(array) == array.ctypes.data


def lookalikes(matrix):
    """Objects with the shape and strides of a float32 matrix, that kernels cannot take as one."""
    misaligned = np.zeros(matrix.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(matrix.shape)
    misaligned[...] = matrix
    yield from (matrix.astype(np.int32), matrix.astype(">f4"), misaligned)
    yield from (pickle.loads(pickle.dumps(matrix)), np.ma.masked_array(matrix), matrix.data)


def test_a_repeated_call_still_checks_its_arrays():
    a, out = np.arange(16, dtype=np.float32).reshape(4, 4), np.empty((4, 4), np.float32)
    expected = a @ a
    for other in lookalikes(a):
        ops.matmul(a, a, out)
        np.testing.assert_array_equal(ops.matmul(other, a, out), expected)
        np.testing.assert_array_equal(ops.matmul(a, other, out), expected)
    for wrong in (out.view(np.int32), out[:3], np.broadcast_to(out, out.shape)):
        with pytest.raises(BrisknetError):
            ops.matmul(a, a, wrong)
    np.testing.assert_array_equal(ops.matmul(a, a, a), expected)
