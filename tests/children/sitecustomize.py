"""Runs first in each Python process that the tests start, since conftest.py puts it on their path.

Most of them do little but import, and would spend a quarter of their time on searching the
libraries' objects for garbage: again and again while they import, and once more as they end.

A server's jobs give way to every other process, so beside the other tests they would starve.
"""

import atexit
import gc
import os

gc.set_threshold(20_000)
atexit.register(gc.freeze)
os.nice = lambda increment: 0
