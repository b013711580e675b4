import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import python_command, run_python

import brisknet

pytestmark = pytest.mark.slow

COUNTING = """
import numpy as np
from brisknet import ops
from brisknet.kernels import compiler
compiled, real = [], compiler.object_code
compiler.object_code = lambda *arguments: compiled.append(1) or real(*arguments)
"""
MULTIPLY = (
    COUNTING
    + """
assert (ops.matmul(np.ones((9, 5)), np.ones((5, 7))) == 5).all()
print(len(compiled))
"""
)


def entries(cache):
    return sorted((cache / "kernels").iterdir())


def test_a_second_process_compiles_nothing(empty_cache):
    assert int(run_python(MULTIPLY)) == len(entries(empty_cache)) > 0
    assert run_python(MULTIPLY) == "0"


def test_only_the_same_source_is_spared_writing_ir(empty_cache, tmp_path):
    package = shutil.copytree(Path(brisknet.__file__).parent, tmp_path / "copy" / "brisknet")
    script = f"import sys; sys.path.insert(0, {str(package.parent)!r})" + MULTIPLY.replace(
        "object_code", "Builder"
    )
    first = run_python(script)
    assert (int(first) > 0, run_python(script)) == (True, "0")
    with (package / "kernels" / "values.py").open("a") as file:
        file.write("# changed\n")
    assert run_python(script) == first


def test_truncated_altered_and_foreign_entries_are_rebuilt(empty_cache):
    run_python(MULTIPLY)
    truncated, altered, foreign, empty = entries(empty_cache)[:4]
    foreign.write_bytes(empty.read_bytes())
    truncated.write_bytes(truncated.read_bytes()[:-100])
    altered.write_bytes(altered.read_bytes()[:200] + b"\xff\xff" + altered.read_bytes()[202:])
    empty.write_bytes(b"")
    assert run_python(MULTIPLY) == "4"
    assert run_python(MULTIPLY) == "0"


def test_a_cache_folder_that_cannot_be_made(empty_cache):
    empty_cache.write_text("a file is in the way")
    assert run_python(MULTIPLY) == run_python(MULTIPLY) != "0"


@pytest.mark.skipif(os.name != "posix", reason="uses file modes")
def test_a_read_only_cache_folder(empty_cache):
    run_python(MULTIPLY)
    entries(empty_cache)[0].unlink()
    before = entries(empty_cache)
    (empty_cache / "kernels").chmod(0o555)
    # File modes do not bind root, unless it gives up the capability that overrides them.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert subprocess.check_output(unprivileged + python_command(MULTIPLY), text=True) == "1\n"
    assert entries(empty_cache) == before


@pytest.mark.skipif(os.name != "posix", reason="uses file modes")
def test_entries_that_others_may_have_written_are_never_run(empty_cache):
    count = run_python(MULTIPLY, umask=0)
    assert {each.stat().st_mode & 0o777 for each in entries(empty_cache)} == {0o600}
    for_group, for_all, foreign = entries(empty_cache)[:3]
    for_group.chmod(0o620)
    for_all.chmod(0o602)
    if is_root := os.geteuid() == 0:
        os.chown(foreign, 12345, -1)
    assert run_python(MULTIPLY) == str(2 + is_root)
    assert run_python(MULTIPLY) == "0"
    (empty_cache / "kernels").chmod(0o777)
    assert run_python(MULTIPLY) == count


def test_processes_may_fill_it_at_once(empty_cache):
    children = [
        subprocess.Popen(python_command(MULTIPLY), stdout=subprocess.DEVNULL) for _ in range(3)
    ]
    assert [child.wait(120) for child in children] == [0, 0, 0]
    assert run_python(MULTIPLY) == "0"
    assert not list(empty_cache.rglob("*.draft"))


def test_new_sizes_and_settings_compile_nothing():
    """Kernels that are loaded count too, so the cache may hold those of the first fit."""
    script = """
import numpy as np
from brisknet import MLPClassifier
from brisknet.kernels import compiler
compiled, real = [], compiler.Kernel
compiler.Kernel = lambda *arguments: compiled.append(1) or real(*arguments)
def fit(inputs, hidden, classes, **settings):
    X, y = np.ones((90, inputs)), np.arange(90) % classes
    MLPClassifier(hidden, max_iter=2, n_jobs=1, **settings).fit(X, y).predict(X)
fit(100, (200,), 3, batch_size=60)
compiled.clear()
for size in range(1, 150, 7):
    fit(size, (size + 3, 300 - size), 3 + size % 40, batch_size=1 + size % 90, beta_1=size / 200)
print(len(compiled))
"""
    assert run_python(script) == "0"
