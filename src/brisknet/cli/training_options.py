"""What to learn, and with which model: the options that `train` and `sweep` share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from brisknet.cli import options
from brisknet.cli.file_options import FILE_OPTIONS, reads_tables
from brisknet.cli.model_settings import MODEL_OPTIONS, settings_for
from brisknet.cli.options import Command, DataPath, Threads, option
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


@dataclass(frozen=True)
class TrainingOptions:
    """Each field becomes an option of both commands."""

    context: typer.Context
    data: DataPath
    dialect: Dialect
    target: options.Target = None
    labels: options.Labels = None
    model: Annotated[
        Literal["tabular", "mlp", "cascade"] | None,
        option("A plain mlp, or a cascade, which finds its own size.  [default: tabular]"),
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
    test: Annotated[Path | None, option("A file of unseen rows to score on.")] = None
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
    solver: Annotated[Solver | None, option("[mlp: adam; cascade: rprop]")] = None
    epochs: Annotated[
        int | None,
        option(
            f"At most.  [mlp: {Settings.max_iter}; cascade: {CascadeSettings.max_iter} a unit]",
            min=1,
        ),
    ] = None
    alpha: Annotated[float | None, option("The penalty on weights.")] = None
    validation: Annotated[
        float | None,
        option(
            "Hold out this share of rows, and keep the best epoch or size on them.  "
            f"[default: {TabularSettings.validation_fraction}; mlp: 0; "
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
    schedule: Annotated[Schedule, option("How the rate changes.")] = Settings.learning_rate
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
    seed: options.Seed = None
    threads: Threads = None

    @property
    def name(self) -> str:
        """For the files that are written, unless the user names them."""
        return Path(self.data.name.removesuffix(".gz")).stem

    def model_options(self) -> dict[str, Any]:
        """Those that the user gave, by name."""
        typed = options.typed(self.context)
        return {name: getattr(self, name) for name in MODEL_OPTIONS if name in typed}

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
        loss = model_options.get("loss")
        return Request(file, settings, self.target or [], self.task, loss, *roles, self.group)

    def test_file(self) -> "DataFile | None":
        from brisknet.cli.data_file import DataFile

        if self.test_labels and not self.test:
            raise BrisknetError(
                "--test-labels gives the answers to the rows of --test, so it needs that"
            )
        return DataFile(self.test, self.dialect, self.test_labels) if self.test else None


def trains(command: Command) -> Command:
    """The command's parameter `training` stands for all those options."""
    return reads_tables(options.spread(command, "training", TrainingOptions))
