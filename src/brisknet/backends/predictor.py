"""A model, ready to predict."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.team import allowed_threads
from brisknet.model.model import Model


class Predictor:
    """Packs the weights on first use and keeps them. Safe to call from several threads."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.weights_may_change = False
        """Set once the model's arrays are in a user's hands: every call then packs them anew."""
        self._backends: list[Backend] = []
        self._n_jobs: int | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.model,)

    def outputs(self, features: NDArray[np.float32], n_jobs: int | None) -> NDArray[np.float32]:
        with self._lock:
            first, *others = self._ready(n_jobs)
            outputs = first.predict(features)
            for backend in others:
                outputs += backend.predict(features)
        return outputs / np.float32(len(others) + 1) if others else outputs

    def _ready(self, n_jobs: int | None) -> list[Backend]:
        backends = self._backends
        if not backends or n_jobs != self._n_jobs:
            threads = allowed_threads(n_jobs)
            backends = [CpuBackend(each.topology, threads=threads) for each in self.model.members]
        if backends is not self._backends or self.weights_may_change:
            for backend, member in zip(backends, self.model.members):
                backend.load(member.parameters)
            self._backends, self._n_jobs = backends, n_jobs
        return backends
