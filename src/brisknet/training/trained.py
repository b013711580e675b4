"""A model with the record of its training: what a fitted estimator holds."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from brisknet.backends.predictor import Predictor
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding
from brisknet.data.encoding import Encoding
from brisknet.model.model import History, Model, TrainingState
from brisknet.training.peers import ALONE, Peers


class Trained:
    def __init__(self, model: Model, state: TrainingState, history: History) -> None:
        self.predictor, self.state, self.history = Predictor(model), state, history

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.whole_state(), self.history)

    @property
    def model(self) -> Model:
        return self.predictor.model

    def whole_state(self) -> TrainingState:
        return self.state


@dataclass(frozen=True)
class TrainingJob:
    """What there is to learn."""

    encoding: Encoding
    decoding: Decoding
    data: Dataset
    validation: Dataset | None = None
    earlier: Trained | None = None
    """A model to go on from."""
    peers: Peers = ALONE


def generator(random_state: Any) -> np.random.RandomState:
    if random_state is None:
        random_state = np.random.randint(2**32, dtype=np.int64)  # obeys np.random.seed
    return random_state if hasattr(random_state, "randint") else np.random.RandomState(random_state)


def seed_from(random_state: Any) -> int:
    """For other processes, which cannot share a generator."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return first_state(generator(random_state)).seed


def first_state(random: np.random.RandomState) -> TrainingState:
    return TrainingState(int(random.randint(2**32, dtype=np.int64)))
