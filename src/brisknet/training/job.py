"""What goes into a fit and what comes out: its data, its processes, its seed and its model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.backends.hardware import Chooser, Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding
from brisknet.data.encoding import Encoding
from brisknet.data.forecasts.panel import Panel
from brisknet.kernels.cpus import Cpu
from brisknet.model.model import History, Model, TrainingState
from brisknet.model.network import Net, Structure
from brisknet.training.holdout import Split
from brisknet.tuning.choice import schedule_for

if TYPE_CHECKING:
    from brisknet.training.solvers import Solver


class Trained:
    """A model with the record of its training, which is what a fitted estimator holds."""

    def __init__(self, model: Model, state: TrainingState, history: History) -> None:
        self.predictor, self.state, self.history = Predictor(model), state, history
        self.interim: Model | None = None
        """The model as it was before it learnt from its job's `held_out` rows, if it ever did."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.whole_state(), self.history)

    @property
    def model(self) -> Model:
        return self.predictor.model

    def whole_state(self) -> TrainingState:
        """Give the training state with the solver's moments, wherever those are kept."""
        return self.state


class ProcessGroup:
    """The processes that take part in a fit. This base class is a single process.

    MPI and Dask each have a subclass, so that learners need to know of neither.
    """

    def backend(
        self,
        topology: Structure,
        batch: int,
        hardware: Hardware,
        learnt: Collection[str] | None = None,
        cpu: Cpu | None = None,
        choose: Chooser = schedule_for,
    ) -> Backend:
        """Make the back end. `learnt` names the parameters that its steps update, if not all."""
        return hardware.backend(topology, batch, cpu, choose)

    def solver(self, kind: type["Solver"]) -> Callable[..., "Solver"]:
        """Give what makes the solver: `kind` itself, or one that hands out its work."""
        return kind

    def own_rows(self, rows: int) -> range | None:
        """Give the rows that this process reads, or None for all of them."""
        return None

    def all_reduce(self, part: NDArray[Any]) -> NDArray[Any]:
        """Add up what each process has summed over its own rows."""
        return part

    def all_gather(self, own: NDArray[Any], rows: int) -> NDArray[Any]:
        """Join what each process has made of its own rows."""
        return own


SINGLE_PROCESS = ProcessGroup()


@dataclass(frozen=True)
class TrainingJob:
    """The encoded data of one fit, with the encoders that its model will keep."""

    encoding: Encoding
    decoding: Decoding
    data: Dataset
    validation: Dataset | None = None
    earlier: Trained | None = None
    """A model to go on from."""
    processes: ProcessGroup = SINGLE_PROCESS
    held_out: Split | None = None
    """Rows of `data` to score on, which a fit may only learn from once it has an interim model."""
    imported: Net | None = None
    """The graph and the weights of the PyTorch module that is to be trained."""
    class_weights: NDArray[np.float64] | None = None
    """The factor that each class has put into its rows' weights, which a threshold leaves out."""
    deadline: float | None = None
    """When a time limit ends, by `time.monotonic`, if it began before training."""
    panel: Panel | None = None
    """A forecaster's series. Its `data` has their steps, with a sample for each series' latest."""


def generator(random_state: Any) -> np.random.RandomState:
    """Turn scikit-learn's `random_state` (None, a seed or a generator) into a generator."""
    if random_state is None:
        random_state = np.random.randint(2**32, dtype=np.int64)  # obeys np.random.seed
    return random_state if hasattr(random_state, "randint") else np.random.RandomState(random_state)


def seed_from(random_state: Any) -> int:
    """Turn `random_state` into a seed, for other processes, which cannot share a generator."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return first_state(generator(random_state)).seed


def first_state(random: np.random.RandomState) -> TrainingState:
    return TrainingState(int(random.randint(2**32, dtype=np.int64)))
