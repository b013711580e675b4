"""The guard pages really guard, on each system."""

import subprocess
from pathlib import Path

import pytest
from helpers import python_command


@pytest.mark.parametrize(("edge", "offset"), [("end", 40), ("start", -1)])
def test_a_read_beyond_the_edge_faults(edge, offset):
    script = f"""
        import ctypes
        from guard_pages import guarded_zeros
        floats = guarded_zeros(10, "float32", {edge!r})
        print(len(ctypes.string_at(floats.ctypes.data, 40)), flush=True)
        ctypes.string_at(floats.ctypes.data + {offset}, 2)
    """
    ended = subprocess.run(
        python_command(script), capture_output=True, cwd=Path(__file__).parents[1]
    )
    assert ended.stdout.strip() == b"40" and ended.returncode
