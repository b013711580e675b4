"""The families of models, and what differs between them: one record for each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

from brisknet.backends.hardware import Hardware
from brisknet.config.choices import FULL_BATCH
from brisknet.config.settings import (
    AnySettings,
    CascadeSettings,
    ConvNetSettings,
    ForecastSettings,
    MLPSettings,
    NetSettings,
    TabularSettings,
    alone,
    batch_size_of,
    keeps_best_epoch,
)
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.schema import EncoderOptions
from brisknet.model.network import Arrays, Structure, perceptron
from brisknet.training import convnet, net
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint
from brisknet.training.driver import Observer, StopReason
from brisknet.training.forecasts import ensemble as forecasting
from brisknet.training.holdout import Split
from brisknet.training.job import Trained, TrainingJob
from brisknet.training.perceptron import topology_for
from brisknet.training.tabular import bagging, portfolio
from brisknet.training.tabular import recipe as tabular
from brisknet.training.targets import with_floor_lifted
from brisknet.training.trainer import Trainer

Fitted: TypeAlias = tuple[Trained, StopReason]

_USUAL_UNITS, _OF_THE_EPOCH_LIMIT = 20, 0.6
"""Guesses at a cascade's units and its pools' epochs, which it only decides as it grows."""
_FEWEST_TO_CHOOSE_BY, _LARGEST_SHARE = 200, 0.15


class FitSize(NamedTuple):
    """How large a fit will be, as far as that is known before it starts."""

    topology: Structure
    """One of the model's networks, or a stand-in that costs about as much to train."""
    batch: int
    epochs: int
    weights: int
    """The most that one network may come to hold."""
    networks: int = 1

    @classmethod
    def of(cls, topology: Structure, batch: int, epochs: int, networks: int = 1) -> Self:
        weights = sum(map(math.prod, topology.shapes().values()))
        return cls(topology, batch, epochs, weights, networks)


@dataclass(frozen=True, kw_only=True)
class Family:
    """A kind of model. Its functions take its own class of settings first."""

    settings: type[AnySettings]
    title: str
    """How its estimators' names begin."""
    train: Callable[[Any, TrainingJob, Observer, Checkpoint], Fitted]
    """Does what `fit` does."""
    train_briefly: Callable[[Any, TrainingJob, Observer], Fitted]
    """Does what `partial_fit` does: one pass over the rows, with the solver going on as it was."""
    size: Callable[[Any, TrainingJob], FitSize]
    """Sizes a fit, for the planner and for a server's limits."""
    for_retraining: Callable[[Any], Any] = alone
    """Gives the settings with which a pruned model is retrained."""
    leaves_out_validation: Callable[[Any], bool] = lambda settings: False
    """Tells whether a fit never learns from the rows that it validates on."""
    can_keep_back: Callable[[Any, TrainingJob, Split], bool] = lambda settings, job, split: True
    """Tells whether a fit with these `held_out` rows gives a fair score and as good a model."""
    holder: type[Trained] = Trained
    """The class that a model must be held in, to be trained on."""
    start: Callable[[Any, TrainingJob], Trained] | None = None
    """Gives the untrained network, if the family has just one and of a known shape."""
    encoder_options: EncoderOptions = field(default_factory=EncoderOptions)
    """How the columns of a table are encoded for it."""
    takes_column_roles: bool = False
    """Its settings include `ColumnSettings`, which say what each column of a table is."""
    is_convolutional: bool = False
    has_members: bool = False
    """It is several networks, even without the plan ensemble."""
    grows: bool = False
    """It adds units, and reports each size in place of an epoch."""

    def estimator_for(self, decoding: Decoding) -> str:
        """Name the class that opens such a model."""
        if self.settings is ForecastSettings:
            return self.title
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
    return family_of(settings).train(settings, with_floor_lifted(job), observer, checkpoint)


def train_briefly(settings: AnySettings, job: TrainingJob, observer: Observer) -> Fitted:
    """Train for one pass over the rows, as `partial_fit` does."""
    Hardware.of(settings).require()
    return family_of(settings).train_briefly(settings, with_floor_lifted(job), observer)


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
        return trainer, trainer.fit(settings, job, observer, checkpoint)


def _one_perceptron_epoch(settings: MLPSettings, job: TrainingJob, observer: Observer) -> Fitted:
    trainer = _start_perceptron(settings, job)
    return trainer, trainer.one_more_epoch(settings, job.data, observer)


def _perceptron_size(settings: MLPSettings, job: TrainingJob) -> FitSize:
    topology = topology_for(settings, job.encoding, job.decoding, copies=1)
    return FitSize.of(topology, batch_size_of(settings, len(job.data)), settings.max_iter)


def _perceptron_for_retraining(settings: MLPSettings) -> AnySettings:
    """Put Adam in place of a full-batch solver, which cannot follow a schedule."""
    if settings.solver not in FULL_BATCH:
        return _on_a_cosine_schedule(settings)
    rate = MLPSettings.learning_rate_init
    adam = alone(settings, solver="adam", learning_rate_init=rate, restart_after=None)
    return _on_a_cosine_schedule(adam)


def _on_a_cosine_schedule(settings: AnySettings) -> AnySettings:
    return alone(settings, learning_rate="cosine", early_stopping=False)


def _train_tabular(
    settings: TabularSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> Fitted:
    if job.earlier:
        return bagging.more_epochs(settings, job, observer)
    return bagging.train(settings, job, observer, checkpoint)


def _can_validate_on(
    settings: TabularSettings | CascadeSettings, job: TrainingJob, split: Split
) -> bool:
    """Tell whether held-out rows can stand in for those that choose the epochs or the size.

    They must be so many that this choice does not flatter the score, and yet a small share.
    """
    is_fair = _FEWEST_TO_CHOOSE_BY <= len(split.held) <= _LARGEST_SHARE * len(job.data)
    return bool(settings.early_stopping) and is_fair


def _tabular_can_keep_back(settings: TabularSettings, job: TrainingJob, split: Split) -> bool:
    return _can_validate_on(settings, job, split) and bagging.can_keep_back(settings, job)


def _tabular_size(settings: TabularSettings, job: TrainingJob) -> FitSize:
    effort = portfolio.PRESETS[settings.preset]
    recipe = tabular.recipe_for(tabular.MemberRecipe(), settings, job, effort.epochs, effort.width)
    members = portfolio.member_count(settings)
    return FitSize.of(tabular.topology_for(recipe, job), recipe.batch, recipe.epochs, members)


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


def _cascade_size(settings: CascadeSettings, job: TrainingJob) -> FitSize:
    """Size a cascade as its pool at half its growth. Its weights are those of its full growth."""
    inputs, outputs, most = job.encoding.width, job.decoding.width, settings.max_units
    units = max(1, min(most, _USUAL_UNITS))
    pool = perceptron([inputs + units // 2, settings.pool_size, outputs], "tanh", "identity")
    epochs = round(_OF_THE_EPOCH_LIMIT * settings.max_iter * units) + 1
    grown = (inputs + 1 + most // 2) * most + (inputs + 1 + most) * outputs
    return FitSize(pool, len(job.data), epochs, max(grown, (inputs + 1) * settings.pool_size))


def _convnet_size(settings: ConvNetSettings, job: TrainingJob) -> FitSize:
    recipe = convnet.recipe_for(settings, job)
    return FitSize.of(recipe.topology, batch_size_of(recipe, len(job.data)), recipe.max_iter)


def _net_size(settings: NetSettings, job: TrainingJob) -> FitSize:
    recipe = net.recipe_for(settings, job)
    return FitSize.of(recipe.topology, batch_size_of(recipe, len(job.data)), recipe.max_iter)


def _forecaster_size(settings: ForecastSettings, job: TrainingJob) -> FitSize:
    recipe = forecasting.Recipe.of(settings, job)
    return FitSize.of(recipe.design.training, forecasting.BATCH, recipe.epochs, len(recipe.styles))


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
            size=_perceptron_size,
            for_retraining=_perceptron_for_retraining,
            leaves_out_validation=keeps_best_epoch,
        ),
        Family(
            settings=TabularSettings,
            title="Tabular",
            train=_train_tabular,
            train_briefly=bagging.one_pass,
            size=_tabular_size,
            can_keep_back=_tabular_can_keep_back,
            encoder_options=EncoderOptions(embeds=True),
            takes_column_roles=True,
            has_members=True,
        ),
        Family(
            settings=CascadeSettings,
            title="Cascade",
            train=_grow_cascade,
            train_briefly=_grow_cascade,
            size=_cascade_size,
            can_keep_back=_can_validate_on,
            # It keeps every input of every row at hand, and may learn from other rows later.
            encoder_options=EncoderOptions(
                keeps_constants=True, sparse_inputs=500, takes_sparse=False
            ),
            takes_column_roles=True,
            grows=True,
        ),
        Family(
            settings=ConvNetSettings,
            title="ConvNet",
            train=convnet.train,
            train_briefly=convnet.one_pass,
            holder=convnet.ConvNetTrainer,
            start=convnet.start,
            size=_convnet_size,
            for_retraining=_on_a_cosine_schedule,
            leaves_out_validation=lambda settings: bool(settings.early_stopping),
            is_convolutional=True,
        ),
        Family(
            settings=ForecastSettings,
            title="Forecaster",
            train=forecasting.train,
            train_briefly=forecasting.refuse_one_pass,
            size=_forecaster_size,
            has_members=True,
        ),
        Family(
            settings=NetSettings,
            title="Net",
            train=net.train,
            train_briefly=net.one_pass,
            holder=net.NetTrainer,
            start=net.start,
            size=_net_size,
            leaves_out_validation=keeps_best_epoch,
        ),
    )
}
