"""A fit as the planner sees it: a network, and how many rows pass through it in what batches."""

import math
from dataclasses import dataclass

from brisknet.config.settings import (
    ON_DASK,
    ON_MPI,
    AnySettings,
    CascadeSettings,
    ConvNetSettings,
    MLPSettings,
    TabularSettings,
    batch_size_of,
    objection,
)
from brisknet.data.features import Features
from brisknet.model.network import Topology, perceptron
from brisknet.parallel.grid.sizes import start_count
from brisknet.training.convnet.recipe import recipe_for
from brisknet.training.perceptron import topology_for
from brisknet.training.tabular import network
from brisknet.training.tabular.recipe import member_count, recipes_for
from brisknet.training.trained import TrainingJob

_USUAL_UNITS = 20
_OF_THE_EPOCH_LIMIT = 0.6
"""A cascade decides these for itself as it grows, so its times are only a guide."""


@dataclass(frozen=True)
class Workload:
    settings: AnySettings
    topology: Topology
    rows: int
    batch: int
    epochs: int
    data_bytes: int
    networks: int = 1
    """Of a model that has several anyway."""

    @classmethod
    def of_net(cls, settings: MLPSettings, topology: Topology, rows: int) -> "Workload":
        batch = batch_size_of(settings, rows)
        return cls(settings, topology, rows, batch, settings.max_iter, 4 * rows * topology.inputs)

    @classmethod
    def of(cls, settings: AnySettings, job: TrainingJob) -> "Workload":
        rows, size, networks = len(job.data), _bytes_of(job.data.features), 1
        if isinstance(settings, CascadeSettings):
            units = max(1, min(settings.max_units, _USUAL_UNITS))
            sizes = [job.encoding.width + units // 2, settings.pool_size, job.decoding.width]
            topology, batch = perceptron(sizes, "tanh", "identity"), rows
            epochs = round(_OF_THE_EPOCH_LIMIT * settings.max_iter * units) + 1
        elif isinstance(settings, TabularSettings):
            style, networks = recipes_for(settings, job.data)[0], member_count(settings)
            topology, batch, epochs = network.topology_for(style, job), style.batch, style.epochs
        elif isinstance(settings, ConvNetSettings):
            recipe = recipe_for(settings, job)
            topology, batch, epochs = recipe.topology, batch_size_of(recipe, rows), recipe.max_iter
        else:
            topology = topology_for(settings, job.encoding, job.decoding, copies=1)
            batch, epochs = batch_size_of(settings, rows), settings.max_iter
        return cls(settings, topology, rows, batch, epochs, size, networks)

    @property
    def plans(self) -> list[str]:
        return [each for each in (*ON_MPI, *ON_DASK) if not objection(self.settings, each)]

    @property
    def steps(self) -> int:
        return self.networks * self.epochs * -(-self.rows // self.batch)

    @property
    def samples(self) -> int:
        return self.networks * self.epochs * self.rows


def weights_of(settings: AnySettings, job: TrainingJob) -> int:
    """In all the model's members. A cascade's are those that it may grow to, or its pool's."""
    if isinstance(settings, CascadeSettings):
        feeds, units = job.encoding.width + 1, settings.max_units
        grown = (feeds + units // 2) * units + (feeds + units) * job.decoding.width
        one, networks = max(grown, feeds * settings.pool_size), 1
    else:
        work = Workload.of(settings, job)
        one, networks = sum(map(math.prod, work.topology.shapes().values())), work.networks
    is_ensemble = settings.parallel == "ensemble" and not isinstance(settings, TabularSettings)
    return one * (start_count(settings, 1) if is_ensemble else networks)


def _bytes_of(features: Features) -> int:
    return int(getattr(features, "nbytes", 4 * features.size))
