"""A fit as the planner sees it: a network, and how many rows pass through it in what bunches."""

import math
from dataclasses import dataclass

from brisknet.config.settings import (
    ON_DASK,
    ON_MPI,
    AnySettings,
    CascadeSettings,
    ConvNetSettings,
    Settings,
    TabularSettings,
    bunch_size,
    objection,
)
from brisknet.data.features import Features
from brisknet.model.network import Topology, perceptron
from brisknet.parallel.grid.sizes import start_count
from brisknet.training.convnet.recipe import recipe_for
from brisknet.training.perceptron import topology_for
from brisknet.training.tabular import network
from brisknet.training.tabular.recipe import member_count, recipes_for
from brisknet.training.trained import Job

_USUAL_UNITS = 20
_OF_THE_EPOCH_LIMIT = 0.6
"""A cascade decides these for itself as it grows, so its times are only a guide."""


@dataclass(frozen=True)
class Workload:
    settings: AnySettings
    topology: Topology
    rows: int
    bunch: int
    epochs: int
    data_bytes: int
    networks: int = 1
    """Of a model that has several anyway."""

    @classmethod
    def of_net(cls, settings: Settings, topology: Topology, rows: int) -> "Workload":
        bunch = bunch_size(settings, rows)
        return cls(settings, topology, rows, bunch, settings.max_iter, 4 * rows * topology.inputs)

    @classmethod
    def of(cls, settings: AnySettings, job: Job) -> "Workload":
        rows, size, networks = len(job.data), _bytes_of(job.data.features), 1
        if isinstance(settings, CascadeSettings):
            units = max(1, min(settings.max_units, _USUAL_UNITS))
            sizes = [job.encoding.width + units // 2, settings.pool_size, job.decoding.width]
            topology, bunch = perceptron(sizes, "tanh", "identity"), rows
            epochs = round(_OF_THE_EPOCH_LIMIT * settings.max_iter * units) + 1
        elif isinstance(settings, TabularSettings):
            style, networks = recipes_for(settings, job.data)[0], member_count(settings)
            topology, bunch, epochs = network.topology_for(style, job), style.bunch, style.epochs
        elif isinstance(settings, ConvNetSettings):
            recipe = recipe_for(settings, job)
            topology, bunch, epochs = recipe.topology, bunch_size(recipe, rows), recipe.max_iter
        else:
            topology = topology_for(settings, job.encoding, job.decoding, copies=1)
            bunch, epochs = bunch_size(settings, rows), settings.max_iter
        return cls(settings, topology, rows, bunch, epochs, size, networks)

    @property
    def plans(self) -> list[str]:
        return [each for each in (*ON_MPI, *ON_DASK) if not objection(self.settings, each)]

    @property
    def steps(self) -> int:
        return self.networks * self.epochs * -(-self.rows // self.bunch)

    @property
    def cases(self) -> int:
        return self.networks * self.epochs * self.rows


def weights_of(settings: AnySettings, job: Job) -> int:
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
