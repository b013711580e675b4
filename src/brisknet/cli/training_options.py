"""What to learn, and with which model: the options that `train` and `sweep` share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from brisknet.cli import options
from brisknet.cli.file_options import FILE_OPTIONS, reads_tables
from brisknet.cli.model_settings import MODEL_OPTIONS, implied_model, settings_for
from brisknet.cli.options import Command, DataPath, Threads, option
from brisknet.cli.output import remark
from brisknet.data.dialect import Dialect
from brisknet.errors import BrisknetError
from brisknet.settings import (
    Algorithm,
    CascadeSettings,
    OutputActivation,
    Preset,
    Schedule,
    Settings,
    Solver,
    TabularSettings,
)

if TYPE_CHECKING:
    from brisknet.cli.data_file import DataFile
    from brisknet.cli.lesson import Request


def _respelt(model: str | None) -> str | None:
    return model and model.replace("-", "_")


@dataclass(frozen=True)
class TrainingOptions:
    """Each field becomes an option of both commands."""

    context: typer.Context
    data: DataPath
    dialect: Dialect
    target: options.Target = None
    labels: options.Labels = None
    model: Annotated[
        Literal["tabular", "mlp", "cascade", "lenet5", "small_vgg", "small-vgg", "vgg16"] | None,
        option(
            "For tables: tabular (the default), a plain mlp, or a cascade, which finds its own "
            "size. For images: lenet5 (the default), small_vgg or vgg16.",
            metavar="NAME",
            callback=_respelt,
        ),
    ] = None
    preset: Annotated[Preset, option("Best takes several times as long.")] = TabularSettings.preset
    task: options.Task = "auto"
    drop: options.Drop = None
    categorical: Annotated[
        list[str] | None, option("Columns to read as categories.", metavar="COLUMNS")
    ] = None
    numeric: Annotated[
        list[str] | None, option("Columns to read as numbers.", metavar="COLUMNS")
    ] = None
    group: Annotated[
        str | None, option("Rows that share its value are held out together.", metavar="COLUMN")
    ] = None
    test: Annotated[Path | None, option("Unseen rows or images to score on.")] = None
    test_labels: Annotated[Path | None, option("Its answers, if it lacks them.")] = None
    members: Annotated[int | None, option("Networks that a tabular model averages.", min=1)] = None
    activation: Annotated[
        str | None,
        option(
            "Of hidden units: relu (mlp's default), tanh (cascade's), logistic or identity; for a "
            "cascade also gaussian, sin or a list.",
            metavar="NAME",
        ),
    ] = None
    output_activation: Annotated[OutputActivation, option("Of outputs.")] = "auto"
    solver: Annotated[Solver | None, option("[default: adam; cascade: rprop]")] = None
    momentum: Annotated[
        float | None, option(f"Of --solver sgd.  [default: {Settings.momentum}]")
    ] = None
    epochs: Annotated[
        int | None,
        option(
            f"At most.  [mlp: {Settings.max_iter}; cascade: {CascadeSettings.max_iter} a unit; "
            "others: to suit the data]",
            min=1,
        ),
    ] = None
    alpha: Annotated[float | None, option("The penalty on weights.")] = None
    validation: Annotated[
        float | None,
        option(
            "Hold out this share of rows, and keep the best epoch or size on them.  "
            f"[default: {TabularSettings.validation_fraction}; mlp and images: 0; "
            f"cascade: {CascadeSettings.validation_fraction}]"
        ),
    ] = None
    success_error: Annotated[
        float | None, option("Stop once every output is within this of its target.")
    ] = None
    hidden: Annotated[
        str | None, option("Units in each hidden layer, such as 256,256.", metavar="SIZES")
    ] = None
    loss: options.Loss = None
    batch_size: options.BatchSize = None
    learning_rate: Annotated[float | None, option("The initial rate.")] = None
    schedule: Annotated[
        Schedule | None, option("How the rate changes.  [mlp: constant; images: cosine]")
    ] = None
    dropout: Annotated[float | None, option("Share of hidden units dropped.")] = None
    weight_decay: Annotated[float | None, option("Decoupled, as in AdamW.")] = None
    restart_after: Annotated[
        int | None, option("Epochs before quickprop or rprop draws new weights.", min=1)
    ] = None
    algorithm: Annotated[Algorithm, option("A cascade's.")] = CascadeSettings.algorithm
    max_units: Annotated[int, option("In a cascade.", min=0)] = CascadeSettings.max_units
    pool_size: Annotated[int, option("Candidates for each unit.", min=1)] = (
        CascadeSettings.pool_size
    )
    siblings: Annotated[bool, option("Grow a shallower cascade.", "--siblings")] = False
    filters: Annotated[
        str | None, option("In each block of convolutions, such as 6,16.", metavar="COUNTS")
    ] = None
    filter_sizes: Annotated[
        str | None, option("One for all blocks, or one for each.", metavar="SIZES")
    ] = None
    flip: Annotated[bool, option("Mirror half of the training images.", "--flip")] = False
    crop: Annotated[
        int | None, option("Shift training images by up to so many pixels.", min=0, metavar="N")
    ] = None
    image_size: Annotated[
        str | None, option("Resize images to 32, or to height x width: 48x64.", metavar="SIZE")
    ] = None
    seed: options.Seed = None
    threads: Threads = None

    @property
    def name(self) -> str:
        """For the files that are written, unless the user names them."""
        if self.data.is_dir():
            return self.data.resolve().name
        return Path(self.data.name.removesuffix(".gz")).stem

    def model_options(self, varied: Collection[str] = ()) -> dict[str, Any]:
        """Those that the user gave, by name. The model is among them, unless it is varied."""
        from brisknet.cli.data_file import DataFile

        typed = options.typed(self.context)
        given = {name: getattr(self, name) for name in MODEL_OPTIONS if name in typed}
        if "momentum" in {*given, *varied} and "solver" not in varied and self.solver != "sgd":
            remark("--momentum has no effect without --solver sgd.")
        if "model" in (names := [*given, *varied]):
            return given
        self.data.stat()  # a slip in the path must not be reported as the wrong kind of model
        return {"model": implied_model(names, DataFile(self.data).holds_images), **given}

    def data_options(self) -> dict[str, Any]:
        """The others that the user gave, DATA among them."""
        shared = {*(each.name for each in fields(self)), *FILE_OPTIONS} - set(MODEL_OPTIONS)
        typed = options.typed(self.context)
        return {name: self.context.params[name] for name in typed if name in shared}

    def request(self, model_options: Mapping[str, Any]) -> "Request":
        """With these in place of the ones that the user gave."""
        from brisknet.cli.data_file import DataFile
        from brisknet.cli.lesson import Request

        file, settings = DataFile(self.data, self.dialect, self.labels), settings_for(model_options)
        roles = self.drop or [], self.categorical or [], self.numeric or []
        loss, size = model_options.get("loss"), model_options.get("image_size")
        size = None if size is None else options.image_size(size)
        return Request(file, settings, self.target or [], self.task, loss, *roles, self.group, size)

    def test_file(self) -> "DataFile | None":
        from brisknet.cli.data_file import DataFile

        if self.test_labels and not self.test:
            raise BrisknetError(
                "--test-labels gives the answers to the rows of --test, so it needs that"
            )
        return DataFile(self.test, self.dialect, self.test_labels, "test") if self.test else None


def trains(command: Command) -> Command:
    """The command's parameter `training` stands for all those options."""
    return reads_tables(options.spread(command, "training", TrainingOptions))
