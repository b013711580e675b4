"""One way in to training, whichever family of model the settings are for."""

from dataclasses import replace

from brisknet.backends.hardware import Hardware
from brisknet.model.network import Arrays
from brisknet.settings import (
    AnySettings,
    CascadeSettings,
    ConvNetSettings,
    Settings,
    TabularSettings,
)
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint
from brisknet.training.convnet import trainer as convnet
from brisknet.training.convnet.recipe import recipe_for
from brisknet.training.driver import Ending, Observer
from brisknet.training.tabular import bagging, continuing
from brisknet.training.trained import Job, Trained
from brisknet.training.trainer import Trainer


def train(
    settings: AnySettings, job: Job, observer: Observer, checkpoint: Checkpoint = NO_CHECKPOINT
) -> tuple[Trained, Ending]:
    Hardware.of(settings).require()  # before a solver is dropped, and even if no step runs
    if isinstance(settings, ConvNetSettings):
        return convnet.train(settings, job, observer, checkpoint)
    if isinstance(settings, TabularSettings):
        if job.earlier:
            return continuing.more_epochs(settings, job, observer)
        return bagging.train(settings, job, observer, checkpoint)
    if isinstance(settings, CascadeSettings):
        from brisknet.training.cascade import lessons  # it needs SciPy, which is slow to import

        observer.expects(settings.max_units)
        start = job.earlier or lessons.start(settings, job.encoding, job.decoding)
        return lessons.grow(settings, start, job, observer, checkpoint)
    observer.expects(settings.max_iter)
    trainer = job.earlier or Trainer.start(settings, job.encoding, job.decoding)
    assert isinstance(trainer, Trainer)
    with trainer.among(job.peers):
        return trainer, trainer.fit(settings, job.data, job.validation, observer, checkpoint)


def train_briefly(settings: AnySettings, job: Job, observer: Observer) -> tuple[Trained, Ending]:
    """One pass over the rows, with the solver going on as it was. A cascade takes a lesson."""
    Hardware.of(settings).require()
    if isinstance(settings, ConvNetSettings):
        return convnet.one_pass(settings, job, observer)
    if isinstance(settings, TabularSettings):
        return continuing.one_pass(settings, job, observer)
    if isinstance(settings, CascadeSettings):
        return train(settings, job, observer)
    trainer = job.earlier or Trainer.start(settings, job.encoding, job.decoding)
    assert isinstance(trainer, Trainer)
    return trainer, trainer.one_more_epoch(settings, job.data, observer)


def first_weights(settings: AnySettings, job: Job) -> Arrays:
    """Of a perceptron or a convolutional network."""
    if isinstance(settings, ConvNetSettings):
        trainer = convnet.trainer_for(recipe_for(settings, job), replace(job, earlier=None))
    else:
        assert isinstance(settings, Settings)
        trainer = Trainer.start(settings, job.encoding, job.decoding)
    return trainer.model.members[0].parameters


def holder_for(settings: AnySettings) -> type[Trained]:
    """What a model of the family must be held in, to be trained on."""
    if isinstance(settings, ConvNetSettings):
        return convnet.ConvNetTrainer
    return Trainer if isinstance(settings, Settings) else Trained
