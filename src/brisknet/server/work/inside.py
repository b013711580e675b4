"""A runner's process. It reads orders, and writes a line of JSON for each thing that happens."""

import gc
import json
import os
import sys
import threading
import traceback
from importlib import import_module
from pathlib import Path
from typing import IO, NoReturn

import numpy as np

from brisknet.server.children import give_way, private_input, private_output
from brisknet.server.work.job import verdict_of
from brisknet.server.work.order import INPUTS, Order
from brisknet.server.work.reporter import Reporter

_USUALLY_NEEDED = (
    "brisknet.api.training",
    "brisknet.server.work.curves",
    "brisknet.server.work.review",
)
"""None may start a thread or touch a GPU, which a fork would not survive."""


def main() -> None:
    give_way()
    orders, channel = os.fdopen(private_input(), "rb"), os.fdopen(private_output(), "w")
    for module in _USUALLY_NEEDED:
        import_module(module)
    gc.freeze()  # or each fork's collector would copy all the pages that it looks through
    for line in orders:
        folder, order = json.loads(line)
        if sys.platform != "linux" or not (job := os.fork()):  # elsewhere, forks are unsafe
            _be_the_job(Order(**order), Path(folder), orders.fileno(), channel)
        _end_as_it_did(os.waitpid(job, 0)[1])
        os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))  # a later job's last words must be its own
        print(json.dumps({"kind": "ready"}), file=channel, flush=True)


def _be_the_job(order: Order, folder: Path, orders: int, channel: IO[str]) -> NoReturn:
    status = 1
    try:
        threading.Thread(target=_end_with_the_worker, args=[orders], daemon=True).start()
        np.random.seed()  # or all the forks would draw the same
        os.environ["OMP_NUM_THREADS"] = str(order.threads)
        os.chdir(folder / INPUTS)
        reporter = Reporter(channel, order.most_weights)
        reporter.tell("process", pid=os.getpid())
        reporter.tell("verdict", verdict=verdict_of(order, reporter))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # an ordinary exit would wait for the job's threads


def _end_with_the_worker(orders: int) -> None:
    os.read(orders, 1)
    os._exit(1)


def _end_as_it_did(wait_status: int) -> None:
    """Unless all went well."""
    if (status := os.waitstatus_to_exitcode(wait_status)) < 0:
        os.kill(os.getpid(), -status)
    if status:
        os._exit(status)


if __name__ == "__main__":
    main()
