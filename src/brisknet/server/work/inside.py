"""x"""

import gc
import os
import sys
from pathlib import Path

import numpy as np

from brisknet.server.children import Parent
from brisknet.server.work.job import verdict_of
from brisknet.server.work.order import INPUTS, Order
from brisknet.server.work.reporter import Reporter


def serve(parent: Parent) -> None:
    """Run each job that the parent sends in a fork of this process, and reply once it has ended.

    Only on Linux are forks safe. Elsewhere this process runs one job itself, and then ends.
    """
    gc.freeze()  # or each fork's collector would copy all the pages that it looks through
    for folder, spec in parent.requests():
        if sys.platform != "linux" or not (fork := os.fork()):
            _run_here(Order(**spec), Path(folder), parent)
            return
        _share_any_death(os.waitpid(fork, 0)[1])
        parent.reply()


def _run_here(spec: Order, folder: Path, parent: Parent) -> None:
    parent.listen()
    np.random.seed()  # or all the forks would draw the same
    os.environ["OMP_NUM_THREADS"] = str(spec.threads)
    os.chdir(folder / INPUTS)
    parent.begin()
    parent.tell("result", result=verdict_of(spec, Reporter(parent, spec.most_weights)))


def _share_any_death(wait_status: int) -> None:
    """End this process as a fork has ended, unless that went well, so that the parent sees how."""
    if (status := os.waitstatus_to_exitcode(wait_status)) < 0:
        os.kill(os.getpid(), -status)
    if status:
        os._exit(status)
