"""A convolutional network in training."""

from dataclasses import replace

from brisknet.backends.predictor import Predictor
from brisknet.data.dataset import Dataset
from brisknet.model.augmentation import Augmentation
from brisknet.model.model import History, Model
from brisknet.model.network import Network, Topology
from brisknet.model.propagation import Objective
from brisknet.model.step import Dropout
from brisknet.settings import ConvNetSettings, Settings
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.convnet.recipe import Recipe, new_network, recipe_for
from brisknet.training.descent import Descent
from brisknet.training.driver import Ending, Observer
from brisknet.training.solver import Solver
from brisknet.training.trained import Job, Trained, first_state, generator
from brisknet.training.trainer import Trainer

_PASS_RATE = 0.5
"""Of the rate at the top of a schedule, for passes that have none."""


def train(
    settings: ConvNetSettings, job: Job, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, Ending]:
    recipe = recipe_for(settings, job)
    observer.expects(recipe.max_iter)
    trainer = _trainer(recipe, job)
    ending = trainer.fit(recipe, job.data, job.validation, observer, checkpoint)
    trainer.restart_solver()  # its schedule is over, and it holds the weights two or three times
    return trainer, ending


def one_pass(settings: ConvNetSettings, job: Job, observer: Observer) -> tuple[Trained, Ending]:
    recipe = replace(
        recipe_for(settings, job), learning_rate="constant", max_iter=1, more_to_come=True
    )
    if settings.learning_rate_init == "auto":
        recipe.learning_rate_init *= _PASS_RATE
    trainer = _trainer(recipe, job)
    return trainer, trainer.one_more_epoch(recipe, job.data, observer)


class ConvNetTrainer(Trainer):
    _kind_of_settings = Recipe
    is_new = False
    """Nobody has seen its first weights, so a call that fails need not bring them back."""

    def _wanted(self, settings: Settings) -> Topology:
        assert isinstance(settings, Recipe)
        return settings.topology

    def _kind_of_solver(self, settings: Settings) -> type[Solver]:
        return _ImageDescent

    def _ready(self, settings: Settings, bunch: int) -> Solver:
        learner = super()._ready(settings, bunch)
        if self.is_new:  # one copy fewer, of what may be most of the memory
            empty = Network(self.model.members[0].topology, {})
            self.predictor, self.is_new = Predictor(replace(self.model, members=(empty,))), False
        return learner


class _ImageDescent(Descent):
    def sound_network(self, data: Dataset) -> Network:
        assert isinstance(self._settings, Recipe)
        if not self._settings.more_to_come:
            self._steps.clear()  # their buffers go with them, before the weights are copied
        return super().sound_network(data)

    def _objective(self, data: Dataset) -> Objective:
        recipe, seed = self._settings, self._state.seed
        assert isinstance(recipe, Recipe)
        dropout = {
            name: Dropout(rate, (seed + number) % 2**32)
            for number, (name, rate) in enumerate(recipe.rates.items(), 1)
        }
        augmentation = Augmentation(bool(recipe.flip), int(recipe.crop), seed)
        return replace(super()._objective(data), dropout=dropout, augmentation=augmentation)


def _trainer(recipe: Recipe, job: Job) -> Trainer:
    if job.earlier:
        assert isinstance(job.earlier, ConvNetTrainer)
        return job.earlier
    state = first_state(generator(recipe.random_state))
    network = new_network(recipe.topology, job.data, state.seed)
    trainer = ConvNetTrainer(Model(job.encoding, (network,), job.decoding), state, History())
    trainer.is_new = True
    return trainer
