"""Keeping NumPy's and SciPy's BLAS to one thread while a learner uses it between kernels.

Its idle threads spin on the cores that the kernels need, and it knows nothing of `n_jobs`.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, which must be loaded to be found)
from threadpoolctl import ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas")
_lock, _limit = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, in the whole process, until the last of several fits ends."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries.limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
