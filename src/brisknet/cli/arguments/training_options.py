"""What to learn, and with which model: the options that `train` and `sweep` share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from brisknet.cli.arguments import options
from brisknet.cli.arguments.file_options import FILE_OPTIONS, reads_tables
from brisknet.cli.arguments.model_defaults import Shape, takes_qnstrn_rate, with_defaults
from brisknet.cli.arguments.model_settings import (
    FORECAST_OPTIONS,
    MODEL_OPTIONS,
    WINDOW_OPTIONS,
    has_option,
    implied_model,
    require_owner,
    settings_for,
)
from brisknet.cli.arguments.options import Command, DataPath, Threads, option
from brisknet.data.dialect import Dialect
from brisknet.data.sequences.framing import Framing, Normalisation
from brisknet.errors import BrisknetError
from brisknet.settings import (
    HIDDEN_ACTIVATIONS,
    SPREADING,
    Algorithm,
    CascadeSettings,
    OutputActivation,
    ParallelPlan,
    Preset,
    Schedule,
    Settings,
    Solver,
    TabularSettings,
    UnitActivation,
)
from brisknet.terminal import remark

if TYPE_CHECKING:
    from brisknet.cli.inputs.data_file import DataFile
    from brisknet.cli.lessons.request import Request
    from brisknet.cli.lessons.windows import Windowing
    from brisknet.data.sequences.series import Outlook


def _respelt(model: str | None) -> str | None:
    return model and model.replace("-", "_")


@dataclass(frozen=True)
class TrainingOptions:
    """Each field becomes an option of both commands, in this order and in `sections`."""

    context: typer.Context
    data: DataPath
    dialect: Dialect
    target: options.Target = None
    labels: options.Labels = None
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
    test_labels: Annotated[Path | None, option("A file of the answers, if --test lacks them.")] = (
        None
    )
    model: Annotated[
        Literal["tabular", "mlp", "cascade", "lenet5", "small_vgg", "small-vgg", "vgg16"] | None,
        option(
            "For tables: tabular (the default), a plain mlp, or a cascade, which finds its own "
            "size. For sequences: mlp by default. "
            "For images: lenet5 (the default), small_vgg or vgg16.",
            metavar="NAME",
            callback=_respelt,
        ),
    ] = None
    preset: Annotated[
        Preset, option("A tabular model's effort: best takes several times as long.")
    ] = TabularSettings.preset
    members: Annotated[
        int | None, option("Networks that a tabular model or ensemble averages.", min=1)
    ] = None
    hidden: Annotated[
        str | None, option("Units in each hidden layer, such as 256,256.", metavar="SIZES")
    ] = None
    activation: Annotated[
        str | None,
        option(
            f"Of an mlp's hidden units: {', '.join(HIDDEN_ACTIVATIONS)}. Of a cascade's, one or "
            f"several of {', '.join(get_args(UnitActivation))}.  "
            f"[default: {Settings.activation}; cascade: {CascadeSettings.activation}]",
            metavar="NAME",
        ),
    ] = None
    output_activation: Annotated[
        OutputActivation, option("The outputs' activation; auto follows the loss and the task.")
    ] = "auto"
    loss: options.Loss = None
    solver: Annotated[
        Solver | None, option("The update rule.  [default: adam; cascade: rprop]")
    ] = None
    epochs: Annotated[
        int | None,
        option(
            f"The most passes over the data, for each network.  [mlp: {Settings.max_iter}; "
            f"cascade: {CascadeSettings.max_iter} a unit; others: to suit the data]",
            min=1,
        ),
    ] = None
    batch_size: options.BatchSize = None
    learning_rate: Annotated[float | None, option("The learning rate at the start.")] = None
    schedule: Annotated[
        Schedule | None, option("How the rate changes.  [mlp: constant; images, windows: cosine]")
    ] = None
    momentum: Annotated[
        float | None,
        option(
            f"The share of its last step that --solver sgd repeats.  [default: {Settings.momentum}]"
        ),
    ] = None
    alpha: Annotated[
        float | None, option(f"The penalty on weights.  [mlp: {Settings.alpha}; cascade: auto]")
    ] = None
    weight_decay: Annotated[float | None, option("Shrinks weights in each step, as in AdamW.")] = (
        None
    )
    dropout: Annotated[float | None, option("Share of hidden units dropped.")] = None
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
    restart_after: Annotated[
        int | None, option("Epochs before quickprop or rprop draws new weights.", min=1)
    ] = None
    seed: options.Seed = None
    algorithm: Annotated[Algorithm, option("How a cascade scores its candidates.")] = (
        CascadeSettings.algorithm
    )
    max_units: Annotated[int, option("The most hidden units in a cascade.", min=0)] = (
        CascadeSettings.max_units
    )
    pool_size: Annotated[int, option("Candidates for each unit.", min=1)] = (
        CascadeSettings.pool_size
    )
    siblings: Annotated[bool, option("Grow a shallower cascade.", "--siblings")] = False
    filters: Annotated[
        str | None, option("Filters in each block of convolutions, such as 6,16.", metavar="COUNTS")
    ] = None
    filter_sizes: Annotated[
        str | None,
        option("The filters' side: one for all blocks, or one for each.", metavar="SIZES"),
    ] = None
    flip: Annotated[bool, option("Mirror half of the training images.", "--flip")] = False
    crop: Annotated[
        int | None, option("Shift training images by up to so many pixels.", min=0, metavar="N")
    ] = None
    image_size: Annotated[
        str | None, option("Resize images to 32, or to height x width: 48x64.", metavar="SIZE")
    ] = None
    window: options.Window = None
    label_offset: Annotated[
        int | None, option("The frame whose label a window has.  [default: its middle]", min=0)
    ] = None
    normalise: Annotated[
        Normalisation | None,
        option("Standardise features over all the frames (the default), or each sequence's."),
    ] = None
    norms: Annotated[Path | None, option("QuickNet's norm file, to standardise by.")] = None
    pad: options.Pad = False
    bands: options.Bands = None
    lags: Annotated[
        int | None,
        option("Forecast the target from so many of its latest rows.", min=1, metavar="N"),
    ] = None
    horizon: Annotated[int, option("Rows to forecast.", min=1, metavar="N")] = 1
    difference: Annotated[
        Literal["auto", "yes", "no"], option("Forecast changes and not levels, as suits a trend.")
    ] = "auto"
    threads: Threads = None
    device: options.DeviceName = "cpu"
    parallel: Annotated[
        ParallelPlan | None,
        option(
            "Under mpiexec: replicas, ring or split. On a Dask cluster: trials, ensemble or chips. "
            "With auto, the planner picks.",
            metavar="PLAN",
        ),
    ] = None
    cluster: Annotated[
        str | None, option("local:N, or a Dask scheduler's address.", metavar="ADDRESS")
    ] = None
    trials: Annotated[
        int | None,
        option("Starts for --parallel trials.  [default: one a worker, and 4 or more]", min=1),
    ] = None

    @property
    def name(self) -> str:
        """For the files that are written, unless the user names them."""
        from brisknet.data.sequences.listing import is_pattern

        if is_pattern(self.data):
            return next(each for each in self.data.resolve().parents if each.is_dir()).name
        if self.data.is_dir():
            return self.data.resolve().name
        return Path(self.data.name.removesuffix(".gz")).stem

    @property
    def files(self) -> list[Path]:
        """All those that are read."""
        return [each for each in vars(self).values() if isinstance(each, Path)]

    def model_options(self, varied: Collection[str] = ()) -> dict[str, Any]:
        """Those that the user gave, by name. The model is among them, unless it is varied."""
        from brisknet.cli.inputs.data_file import DataFile

        typed = options.typed(self.context)
        given = {name: getattr(self, name) for name in MODEL_OPTIONS if name in typed}
        if self._counts_members:
            given.pop("members", None)
        solver = self.solver or ("sgd" if self.schedule == "newbob" else None)
        if "momentum" in {*given, *varied} and "solver" not in varied and solver != "sgd":
            remark("--momentum has no effect without --solver sgd.")
        if "model" in (names := [*given, *varied]):
            return given
        if (shape := self._shape(names)) != "windows":
            self.data.stat()  # a slip in the path must not be reported as the wrong kind of model
        of_images = shape == "rows" and DataFile(self.data).holds_images
        return {
            "model": implied_model(names, of_images, shape != "rows" or self._suits_mlp),
            **given,
        }

    def data_options(self) -> dict[str, Any]:
        """The others that the user gave, DATA among them."""
        shared = {*(each.name for each in fields(self)), *FILE_OPTIONS}
        shared -= {*MODEL_OPTIONS, *SPREADING}
        typed = options.typed(self.context)
        return {name: self.context.params[name] for name in typed if name in shared}

    def request(self, model_options: Mapping[str, Any]) -> "Request":
        """With these in place of the ones that the user gave."""
        from brisknet.cli.inputs.data_file import DataFile
        from brisknet.cli.lessons.request import Request

        shape = self._shape(model_options)
        if shape != "rows" and not has_option(model := model_options["model"], "window"):
            require_owner(model_options, [model])
            raise BrisknetError(f"{self.data} is read as sequences, and {model} takes images")
        file = DataFile(self.data, self.dialect, self.labels)
        settings = replace(settings_for(with_defaults(model_options, shape)), **self._spreading())
        roles = self.drop or [], self.categorical or [], self.numeric or []
        loss, size = model_options.get("loss"), model_options.get("image_size")
        return Request(
            *(file, settings, self.target or [], self.task, loss, *roles, self.group),
            image_size=None if size is None else options.image_size(size),
            windowing=self._windowing(model_options) if shape == "windows" else None,
            outlook=_outlook(model_options) if shape == "forecast" else None,
            rate_is_for_classes=takes_qnstrn_rate(model_options),
        )

    def _spreading(self) -> dict[str, Any]:
        if self.trials and self.parallel != "trials":
            raise BrisknetError("--trials belongs with --parallel trials")
        members = self.members if self._counts_members else None
        counts = {"n_trials": self.trials, "n_members": members}
        places = {"parallel": self.parallel, "cluster": self.cluster, "device": self.device}
        return {name: each for name, each in (counts | places).items() if each}

    @property
    def _counts_members(self) -> bool:
        """Whatever the model."""
        return self.parallel == "ensemble"

    @property
    def _suits_mlp(self) -> bool:
        return self.parallel not in (None, "trials", "ensemble")

    def _shape(self, names: Collection[str]) -> Shape:
        of_windows = any(each in names for each in WINDOW_OPTIONS) or self._holds_sequences
        if not any(each in names for each in FORECAST_OPTIONS):
            return "windows" if of_windows else "rows"
        if of_windows:
            raise BrisknetError("--lags forecasts a table's column, and does not go with windows")
        return "forecast"

    @cached_property
    def _holds_sequences(self) -> bool:
        from brisknet.cli.inputs.data_file import DataFile

        return bool(self.norms) or DataFile(self.data).holds_sequences()

    def _windowing(self, given: Mapping[str, Any]) -> "Windowing":
        from brisknet.cli.lessons.windows import Windowing

        framing = Framing.checked(*map(given.get, ("window", "label_offset", "normalise", "pad")))
        return Windowing(framing, given.get("bands"), self.norms, self.test_file())

    def test_file(self) -> "DataFile | None":
        from brisknet.cli.inputs.data_file import DataFile
        from brisknet.data.sequences.listing import is_pattern

        if self.test_labels and not self.test:
            raise BrisknetError(
                "--test-labels gives the answers to the rows of --test, so it needs that"
            )
        if not self.test:
            return None
        # Files that are labelled by a table must not be scored by the classes in their names.
        by_names = (self.test.is_dir() or is_pattern(self.test)) and self._holds_sequences
        labels = self.test_labels or (self.labels if by_names else None)
        return DataFile(self.test, self.dialect, labels, "test")


def _outlook(given: Mapping[str, Any]) -> "Outlook":
    from brisknet.data.sequences.series import Outlook

    if "lags" not in given:
        raise BrisknetError("a forecast needs --lags: how many of the latest rows it starts from")
    difference = {"yes": True, "no": False}.get(given.get("difference", "auto"))
    return Outlook(given["lags"], given.get("horizon", 1), difference)


def trains(command: Command) -> Command:
    """The command's parameter `training` stands for all those options."""
    return reads_tables(options.spread(command, "training", TrainingOptions))
