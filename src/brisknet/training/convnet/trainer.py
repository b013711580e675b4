"""A convolutional network in training."""

from dataclasses import replace

from brisknet.config.settings import ConvNetSettings, MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.model.augmentation import Augmentation
from brisknet.model.model import Model
from brisknet.model.network import Net, Topology
from brisknet.model.propagation import Objective
from brisknet.model.step import Dropout
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.convnet.recipe import Recipe, new_network, recipe_for
from brisknet.training.descent import Descent
from brisknet.training.driver import Observer, StopReason
from brisknet.training.solver import Solver
from brisknet.training.trained import Trained, TrainingJob, first_state, generator
from brisknet.training.trainer import Trainer

_PASS_RATE = 0.5
"""Of the rate at the top of a schedule, for passes that have none."""


def train(
    settings: ConvNetSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    recipe = recipe_for(settings, job)
    observer.expects(recipe.max_iter)
    trainer = trainer_for(recipe, job)
    with trainer.among(job.peers):
        ending = trainer.fit(recipe, job.data, job.validation, observer, checkpoint)
    trainer.restart_solver()  # its schedule is over, and it holds the weights two or three times
    return trainer, ending


def one_pass(
    settings: ConvNetSettings, job: TrainingJob, observer: Observer
) -> tuple[Trained, StopReason]:
    recipe = replace(
        recipe_for(settings, job), learning_rate="constant", max_iter=1, more_to_come=True
    )
    if settings.learning_rate_init == "auto":
        recipe.learning_rate_init *= _PASS_RATE
    trainer = trainer_for(recipe, job)
    return trainer, trainer.one_more_epoch(recipe, job.data, observer)


class ConvNetTrainer(Trainer):
    _kind_of_settings = Recipe

    def _wanted(self, settings: MLPSettings) -> Topology:
        assert isinstance(settings, Recipe)
        return settings.topology

    def _kind_of_solver(self, settings: MLPSettings) -> type[Solver]:
        return _ImageDescent


class _ImageDescent(Descent):
    def sound_network(self, data: Dataset) -> Net:
        assert isinstance(self._settings, Recipe)
        if not self._settings.more_to_come:
            self._steps.clear()  # a CPU's buffers go with them, before the weights are copied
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


def trainer_for(recipe: Recipe, job: TrainingJob) -> Trainer:
    if job.earlier:
        assert isinstance(job.earlier, ConvNetTrainer)
        return job.earlier
    state = first_state(generator(recipe.random_state))
    network = new_network(recipe.topology, job.data, state.seed)
    return ConvNetTrainer.new(Model(job.encoding, (network,), job.decoding), state)
