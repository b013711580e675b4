"""The families of models, and what differs between them: one record for each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import (
    AnySettings,
    CascadeSettings,
    ConvNetSettings,
    MLPSettings,
    TabularSettings,
)
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.schema import EncoderOptions
from brisknet.model.network import Arrays
from brisknet.training import convnet
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint
from brisknet.training.convnet import recipe_for
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob
from brisknet.training.tabular import bagging
from brisknet.training.tabular import bagging as continuing
from brisknet.training.trainer import Trainer

Fitted: TypeAlias = tuple[Trained, StopReason]


@dataclass(frozen=True, kw_only=True)
class Family:
    """A kind of model. Its functions take its own class of settings first."""

    settings: type[AnySettings]
    title: str
    """How its estimators' names begin."""
    train: Callable[[Any, TrainingJob, Observer, Checkpoint], Fitted]
    train_briefly: Callable[[Any, TrainingJob, Observer], Fitted]
    """What `partial_fit` does: one pass over the rows, with the solver going on as it was."""
    holder: type[Trained] = Trained
    """What a model must be held in, to be trained on."""
    start: Callable[[Any, TrainingJob], Trained] | None = None
    """It gives the untrained network, if the family has just one and of a known shape."""
    encoder_options: EncoderOptions = field(default_factory=EncoderOptions)
    """How the columns of a table are encoded for it."""
    takes_images: bool = False
    has_members: bool = False
    """It averages several networks, even without the plan ensemble."""
    grows: bool = False
    """It adds units, and reports each size in place of an epoch."""

    def estimator_for(self, decoding: Decoding) -> str:
        """Name the class that opens such a model."""
        return self.title + ("Regressor" if isinstance(decoding, Regression) else "Classifier")


def family_of(settings: AnySettings) -> Family:
    return FAMILIES[settings.family]


def train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Fitted:
    """Train a model in this process, from new weights or from the job's earlier model."""
    Hardware.of(settings).require()  # before a solver is dropped, and even if no step runs
    return family_of(settings).train(settings, job, observer, checkpoint)


def train_briefly(settings: AnySettings, job: TrainingJob, observer: Observer) -> Fitted:
    Hardware.of(settings).require()
    return family_of(settings).train_briefly(settings, job, observer)


def first_weights(settings: AnySettings, job: TrainingJob) -> Arrays:
    """Give the weights from which a perceptron or a convolutional network would start."""
    start = family_of(settings).start
    assert start
    return start(settings, replace(job, earlier=None)).model.members[0].parameters


def _start_perceptron(settings: MLPSettings, job: TrainingJob) -> Trainer:
    trainer = job.earlier or Trainer.start(settings, job.encoding, job.decoding)
    assert isinstance(trainer, Trainer)
    return trainer


def _train_perceptron(
    settings: MLPSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> Fitted:
    observer.expects(settings.max_iter)
    with (trainer := _start_perceptron(settings, job)).distributed_over(job.processes):
        return trainer, trainer.fit(settings, job.data, job.validation, observer, checkpoint)


def _one_perceptron_epoch(settings: MLPSettings, job: TrainingJob, observer: Observer) -> Fitted:
    trainer = _start_perceptron(settings, job)
    return trainer, trainer.one_more_epoch(settings, job.data, observer)


def _train_tabular(
    settings: TabularSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> Fitted:
    if job.earlier:
        return continuing.more_epochs(settings, job, observer)
    return bagging.train(settings, job, observer, checkpoint)


def _grow_cascade(
    settings: CascadeSettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Fitted:
    from brisknet.training.cascade import growth  # it needs SciPy, which is slow to import

    observer.expects(settings.max_units)
    start = job.earlier or growth.start(settings, job.encoding, job.decoding)
    return growth.grow(settings, start, job, observer, checkpoint)


def _start_convnet(settings: ConvNetSettings, job: TrainingJob) -> Trained:
    return convnet.trainer_for(recipe_for(settings, job), job)


FAMILIES = {
    each.settings.family: each
    for each in (
        Family(
            settings=MLPSettings,
            title="MLP",
            train=_train_perceptron,
            train_briefly=_one_perceptron_epoch,
            holder=Trainer,
            start=_start_perceptron,
        ),
        Family(
            settings=TabularSettings,
            title="Tabular",
            train=_train_tabular,
            train_briefly=continuing.one_pass,
            encoder_options=EncoderOptions(embeds=True),
            has_members=True,
        ),
        Family(
            settings=CascadeSettings,
            title="Cascade",
            train=_grow_cascade,
            train_briefly=_grow_cascade,
            # It keeps every input of every row at hand, and may learn from other rows later.
            encoder_options=EncoderOptions(
                keeps_constants=True, sparse_inputs=500, takes_sparse=False
            ),
            grows=True,
        ),
        Family(
            settings=ConvNetSettings,
            title="ConvNet",
            train=convnet.train,
            train_briefly=convnet.one_pass,
            holder=convnet.ConvNetTrainer,
            start=_start_convnet,
            takes_images=True,
        ),
    )
}
