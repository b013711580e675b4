"""Networks that the user lays out, as a list of layers or as a PyTorch module, and their training.

They train as perceptrons do. `recipe_for` turns their settings into a perceptron's, with a graph.
"""

from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any

from brisknet.config.settings import DescentSettings, MLPSettings, NetSettings, batch_size_of
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.encoding import Shaped
from brisknet.errors import BrisknetError
from brisknet.memory import require_room
from brisknet.model.assembly import Assembled, assembled
from brisknet.model.graph import AllReduce, Graph
from brisknet.model.model import Model
from brisknet.model.network import Net
from brisknet.model.step import Batches
from brisknet.model.surgery import reading_bytes, unscaled_bytes
from brisknet.model.tokens import Tokens
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.descent import Descent
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.losses import output_activation
from brisknet.training.perceptron import check_size
from brisknet.training.solvers import Solver
from brisknet.training.trainer import Trainer
from brisknet.tuning.schedules import slice_rows


@dataclass(eq=False, repr=False, kw_only=True)
class NetRecipe(MLPSettings):
    """A network's settings, in the form that a perceptron's trainer takes."""

    topology: Graph


def train(
    settings: NetSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    recipe, trainer = _prepared(settings, job)
    observer.expects(recipe.max_iter)
    with trainer.distributed_over(job.processes):
        return trainer, trainer.fit(recipe, job, observer, checkpoint)


def one_pass(
    settings: NetSettings, job: TrainingJob, observer: Observer
) -> tuple[Trained, StopReason]:
    """Train for one epoch, with the solver going on as it was, as `partial_fit` does."""
    recipe, trainer = _prepared(settings, job)
    return trainer, trainer.one_more_epoch(recipe, job.data, observer)


def start(settings: NetSettings, job: TrainingJob) -> Trained:
    """Give the network from which a fit starts: the job's earlier one, or else a new one."""
    return _prepared(settings, job)[1]


def recipe_for(settings: NetSettings, job: TrainingJob) -> NetRecipe:
    """Lay out the network for the job's samples, and check its size."""
    graph, batch = check_size(_graph_for(settings, job)), batch_size_of(settings, len(job.data))
    at_once = min(batch, slice_rows(graph, 1))
    require_room(3 * at_once * graph.image_floats(), f"a batch of {at_once} samples")
    require_trainable(graph, batch)
    shared = {each.name: getattr(settings, each.name) for each in fields(DescentSettings)}
    return NetRecipe(topology=graph, **shared)


def takes_bytes(encoding: Shaped) -> bool:
    """Tell whether the network reads images of bytes as they lie, with no copy as floats."""
    return encoding.holds == "bytes" and len(encoding.shape) in (2, 3)


class NetTrainer(Trainer):
    """A trainer whose graph comes from a recipe."""

    _settings_class = NetRecipe

    def with_graph(self, graph: Graph) -> "NetTrainer":
        """Give a trainer of the same weights in a graph that may use or freeze them otherwise."""
        first, *others = self.model.members
        if others or graph == first.topology or graph.shapes() != first.topology.shapes():
            return self
        model = replace(self.model, members=(Net(graph, first.parameters),))
        return NetTrainer(model, self.state.without_solver(), deepcopy(self.history))

    def _wanted_topology(self, settings: MLPSettings) -> Graph:
        assert isinstance(settings, NetRecipe)
        return settings.topology

    def _solver_class(self, settings: MLPSettings) -> type[Solver]:
        return _TorchLikeDescent


class _TorchLikeDescent(Descent):
    """Gradient descent whose Adam adds epsilon after the correction of its bias, as PyTorch's."""

    def _batches(self, data: Dataset, *given: Any, **named: Any) -> Batches:
        batches = super()._batches(data, *given, **named)
        counts = self._counts(len(batches))
        return replace(batches, epsilon_scale=(1 - self._constants["beta_2"] ** counts) ** 0.5)


def _prepared(settings: NetSettings, job: TrainingJob) -> tuple[NetRecipe, Trainer]:
    recipe = recipe_for(settings, job)
    trainer = _trainer_of(recipe.topology, settings, job)
    if recipe.topology.takes_pixels:  # the kernel that reads them notices no NaN
        job.data.require_finite()
    if tokens := Tokens.of(trainer.model.members[0]):
        tokens.require(job.data.features, "X")
        if job.validation:
            tokens.require(job.validation.features, "X_val")
    return recipe, trainer


def _trainer_of(graph: Graph, settings: NetSettings, job: TrainingJob) -> Trainer:
    if job.earlier:
        assert isinstance(job.earlier, NetTrainer)
        return job.earlier.with_graph(graph)
    state = first_state(generator(settings.random_state))
    given = job.imported.parameters if job.imported else None
    weights = _assembled(settings, job).first_weights(state.seed) if given is None else given
    network = Net(graph, weights | unscaled_bytes(graph))
    return NetTrainer.new(Model(job.encoding, (network,), job.decoding), state)


def _graph_for(settings: NetSettings, job: TrainingJob) -> Graph:
    assert isinstance(job.encoding, Shaped)
    if job.imported:
        graph = job.imported.topology.graph
    elif isinstance(settings.network, list | tuple):
        graph = _assembled(settings, job).graph
    elif job.earlier:
        graph = job.earlier.model.members[0].topology.graph
    else:
        raise BrisknetError(
            "network is None: give a list of brisknet.layers or a torch.nn.Module. A model that "
            "was loaded without its module trains on with warm_start=True or partial_fit."
        )
    if graph.output_activation != (activation := _output_activation(settings, job)):
        graph = replace(graph, output_activation=activation)
    if takes_bytes(job.encoding) and not graph.takes_pixels:
        return reading_bytes(graph, job.encoding.shape)
    return graph


def _assembled(settings: NetSettings, job: TrainingJob) -> Assembled:
    assert isinstance(job.encoding, Shaped)
    targets = job.decoding.shape if isinstance(job.decoding, Regression) else ()
    shapes = job.encoding.shape, job.decoding.width, targets
    return assembled(tuple(settings.network), *shapes, _output_activation(settings, job))


def _output_activation(settings: NetSettings, job: TrainingJob) -> str:
    return output_activation(settings.loss, job.decoding, settings.output_activation)


def require_trainable(graph: Graph, batch: int) -> None:
    """Refuse a network with nothing to learn, or whose batch normalisation would see one value."""
    if not graph.learnt():
        raise BrisknetError("the network has no weights that are not frozen, and so cannot learn")
    for node in graph.nodes:
        if isinstance(node.primitive, AllReduce):
            (source,) = graph.named[node.inputs[0]].inputs
            if batch * graph.named[source].positions == 1:
                raise BrisknetError(
                    "A batch normalisation would see one value of each channel in a batch, and so "
                    "lose it. Give it more rows at a time, or leave the layer out."
                )
