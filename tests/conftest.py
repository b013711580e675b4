import compileall
import gc
import itertools
import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer.main
from guard_pages import EDGES, guarded_zeros
from host_gpu.fixtures import device_gpu, gpu, host_compiler, host_gpu  # noqa: F401
from hypothesis import settings
from sklearn.datasets import load_digits, load_iris
from threadpoolctl import threadpool_limits

import brisknet.backends.cpu.backend
import brisknet.ops
from brisknet.__main__ import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

CROWDS = ["test_server_", "test_doors", "test_network", "test_mpi_plans", "test_cli_mpi"]
"""Modules that take turns, since each starts many processes."""
LONG = [
    "test_cuda_",
    "test_docs",
    "test_cpu_backend",
    "test_image_stages",
    "test_tabular",
    "test_cascade",
    "test_dask_plans",
]


def pytest_configure():
    """Prepares for the workers, and for the hundreds of processes that the tests start."""
    # BLAS's idle threads would spin on the cores that the other workers need.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1, "blas")
    # So would MPICH's ranks, each for as long as the one that it waits for has no core.
    os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
    os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "200"
    # A shell's background job ignores Ctrl-C, which several tests send.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Under PYTHONDONTWRITEBYTECODE, each process would compile the package again.
    compileall.compile_dir(Path(brisknet.__file__).parent, quiet=2)
    if "sitecustomize" not in sys.modules:  # it would hide a platform's own, such as Wine's
        paths = str(Path(__file__).with_name("children")), os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def pytest_xdist_auto_num_workers():
    """One more than the processors, since tests of servers and clusters mostly wait."""
    return os.cpu_count() + 1


@pytest.hookimpl(tryfirst=True)  # before pytest-xdist reads the groups
def pytest_collection_modifyitems(items):
    """A module stays on one worker, and the longest start first, so that all end together.

    Tests on real data are slow, and so are most cases of one that is sampled.
    """

    def place(item):
        matches = [item.path.stem.startswith(each) for each in (*CROWDS, *LONG, "")]
        return matches.index(True)

    items.sort(key=place)
    cases = defaultdict(itertools.count)
    for item in items:
        sampled = item.get_closest_marker("sampled")
        is_passed_over = sampled and next(cases[item.function]) % sampled.kwargs["every"]
        if is_passed_over or "shared_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
        group = "crowds" if place(item) < len(CROWDS) else item.path.stem.removeprefix("test_")
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Spares the garbage collector the million objects of the libraries and the tests."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """Keeps the user's kernels and tuning results apart from those of the tests."""
    folder = tmp_path_factory.getbasetemp()
    of_all_workers = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["BRISKNET_CACHE_DIR"] = str(of_all_workers / "cache")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BRISKNET_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def untuned(own_cache_folder, tmp_path, monkeypatch):
    """A cache with no tuning results, but with the kernels that have been compiled so far."""
    (kernels := Path(os.environ["BRISKNET_CACHE_DIR"], "kernels")).mkdir(
        parents=True, exist_ok=True
    )
    (folder := tmp_path / "cache").mkdir()
    with suppress(OSError):  # Windows lets only some accounts make links
        (folder / "kernels").symlink_to(kernels)
    monkeypatch.setenv("BRISKNET_CACHE_DIR", str(folder))


@pytest.fixture(scope="session")
def digits():
    features, labels = load_digits(return_X_y=True)
    return (features / 16).astype(np.float32), labels


@pytest.fixture(scope="session")
def flowers(tmp_path_factory):
    iris, path = load_iris(as_frame=True), tmp_path_factory.mktemp("data") / "flowers.csv"
    table = iris.data.set_axis(["size", "breadth", "petal", "petal breadth"], axis=1)
    table.assign(kind=iris.target_names[iris.target]).to_csv(path, index=False)
    return path


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(params=EDGES)
def guarded(request, monkeypatch):
    """Puts one edge of all the engine's memory against a guard page; gives the same for arrays."""

    def zeros(count, dtype=np.float32):
        return guarded_zeros(count, dtype, request.param)

    for name, module in list(sys.modules.items()):
        if name.startswith("brisknet.") and hasattr(module, "aligned_zeros"):
            monkeypatch.setattr(module, "aligned_zeros", zeros)

    def copy(array):
        result = zeros(array.size, array.dtype).reshape(array.shape)
        result[...] = array
        return result

    return copy


parser_of = cache(typer.main.get_command)
"""Making it takes longer than most commands."""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typer.main, "get_command", parser_of)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["brisknet", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run
