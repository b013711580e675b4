"""The commands and their options. Each imports its implementation only when it runs."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

import brisknet
from brisknet.cli import options
from brisknet.cli.file_options import reads_tables
from brisknet.cli.options import AsJson, DataPath, ModelPath, Threads, option, whole_numbers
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

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"brisknet {brisknet.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, option("Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Train small and medium neural networks fast, on the CPU that you already have."""


@app.command()
@reads_tables
def train(
    context: typer.Context,
    data: DataPath,
    dialect: Dialect,
    target: options.Target = None,
    labels: options.Labels = None,
    output: Annotated[
        Path | None, option("Where to save the model.  [default: NAME.model]", "--output", "-o")
    ] = None,
    model: Annotated[
        Literal["tabular", "mlp", "cascade"] | None,
        option("A plain mlp, or a cascade, which finds its own size.  [default: tabular]"),
    ] = None,
    preset: Annotated[Preset, option("Best takes several times as long.")] = TabularSettings.preset,
    task: options.Task = "auto",
    drop: options.Drop = None,
    categorical: Annotated[
        list[str] | None, option("Columns to read as categories.", metavar="COLUMNS")
    ] = None,
    numeric: Annotated[
        list[str] | None, option("Columns to read as numbers.", metavar="COLUMNS")
    ] = None,
    group: Annotated[
        str | None, option("Rows that share its value are held out together.", metavar="COLUMN")
    ] = None,
    test: Annotated[Path | None, option("A file to score the model on at the end.")] = None,
    test_labels: Annotated[Path | None, option("Its answers, if it lacks them.")] = None,
    resume: Annotated[bool, option("Go on from an unfinished run.", "--resume")] = False,
    members: Annotated[int | None, option("Networks that a tabular model averages.", min=1)] = None,
    activation: Annotated[
        str | None,
        option(
            "Of hidden units: relu (mlp's default), tanh (cascade's), logistic or identity; for a "
            "cascade also gaussian, sin or a list.",
            metavar="NAME",
        ),
    ] = None,
    output_activation: Annotated[OutputActivation, option("Of outputs.")] = "auto",
    solver: Annotated[Solver | None, option("[mlp: adam; cascade: rprop]")] = None,
    epochs: Annotated[
        int | None,
        option(
            f"At most.  [mlp: {Settings.max_iter}; cascade: {CascadeSettings.max_iter} a unit]",
            min=1,
        ),
    ] = None,
    alpha: Annotated[float | None, option("The penalty on weights.")] = None,
    validation: Annotated[
        float | None,
        option(
            "Hold out this share of rows, and keep the best epoch or size on them.  "
            f"[default: {TabularSettings.validation_fraction}; mlp: 0; "
            f"cascade: {CascadeSettings.validation_fraction}]"
        ),
    ] = None,
    success_error: Annotated[
        float | None, option("Stop once every output is within this of its target.")
    ] = None,
    hidden: Annotated[
        str | None, option("Units in each hidden layer, such as 256,256.", metavar="SIZES")
    ] = None,
    loss: options.Loss = None,
    batch_size: options.BatchSize = None,
    learning_rate: Annotated[float | None, option("The initial rate.")] = None,
    schedule: Annotated[Schedule, option("How the rate changes.")] = Settings.learning_rate,
    dropout: Annotated[float | None, option("Share of hidden units dropped.")] = None,
    weight_decay: Annotated[float | None, option("Decoupled, as in AdamW.")] = None,
    restart_after: Annotated[
        int | None, option("Epochs before quickprop or rprop draws new weights.", min=1)
    ] = None,
    algorithm: Annotated[Algorithm, option("A cascade's.")] = CascadeSettings.algorithm,
    max_units: Annotated[int, option("In a cascade.", min=0)] = CascadeSettings.max_units,
    pool_size: Annotated[
        int, option("Candidates for each unit.", min=1)
    ] = CascadeSettings.pool_size,
    siblings: Annotated[bool, option("Grow a shallower cascade.", "--siblings")] = False,
    seed: options.Seed = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a table and save it."""
    from brisknet.cli.data_file import DataFile
    from brisknet.cli.lesson import Request
    from brisknet.cli.model_settings import settings_for
    from brisknet.cli.train import run

    file, settings = DataFile(data, dialect, labels), settings_for(model, context)
    roles = drop or [], categorical or [], numeric or []
    request = Request(file, settings, target or [], task, loss, *roles, group)
    if test_labels and not test:
        raise BrisknetError(
            "--test-labels gives the answers to the rows of --test, so it needs that"
        )
    test_file = DataFile(test, dialect, test_labels) if test else None
    name = Path(data.name.removesuffix(".gz")).stem
    run(request, test_file, output or Path(f"{name}.model"), resume, as_json)


@app.command()
@reads_tables
def predict(
    model: ModelPath,
    data: DataPath,
    dialect: Dialect,
    output: Annotated[
        Path | None, option("The CSV file to write.  [default: standard output]", "--output", "-o")
    ] = None,
    probabilities: Annotated[
        bool, option("Add a column for each class.", "--probabilities")
    ] = False,
    threads: Threads = None,
) -> None:
    """Write a CSV with a prediction for each row, in order."""
    from brisknet.cli.data_file import DataFile
    from brisknet.cli.predict import run

    run(model, DataFile(data, dialect), output, probabilities, threads)


@app.command()
@reads_tables
def evaluate(
    model: ModelPath,
    data: DataPath,
    dialect: Dialect,
    target: Annotated[
        list[str] | None,
        option("The column of answers.  [default: as in training]", metavar="COLUMN"),
    ] = None,
    labels: options.Labels = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on rows whose answers are known."""
    from brisknet.cli.data_file import DataFile
    from brisknet.cli.evaluate import run

    run(model, DataFile(data, dialect, labels), target or [], threads, as_json)


@app.command()
@reads_tables
def inspect(
    model: ModelPath,
    dialect: Dialect,
    plot: Annotated[
        Path | None, option("Draw its learning curve, a cascade's wiring, and a plane's regions.")
    ] = None,
    data: Annotated[Path | None, option("Rows to mark on the regions.")] = None,
    as_json: AsJson = False,
) -> None:
    """Describe a model: its columns, layers and training."""
    from brisknet.cli.data_file import DataFile
    from brisknet.cli.inspect import run

    run(model, plot, DataFile(data, dialect) if data else None, as_json)


@app.command()
def export(
    model: ModelPath,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Ending in .onnx, .h (C) or .net (FANN).")
    ],
) -> None:
    """Write a model for another program."""
    from brisknet.cli.export import run

    run(model, file)


@app.command()
@reads_tables
def tune(
    context: typer.Context,
    dialect: Dialect,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A table to compare batch sizes on.")
    ] = None,
    budget: Annotated[float, option("About how long to take.", min=0, metavar="SECONDS")] = 60,
    net: Annotated[
        str | None, option("Tune this network alone, such as 153,200,61.", metavar="SIZES")
    ] = None,
    batch_size: options.BatchSize = None,
    target: options.Target = None,
    batch_sizes: Annotated[
        str, option("Those to compare on DATA.", metavar="SIZES")
    ] = "1,4,16,64,256,1024",
    error: Annotated[
        float | None, option("The held-out loss to reach.  [default: what half reach]")
    ] = None,
    plot: Annotated[
        Path | None, option("Where to draw the comparison.  [default: NAME-batch-sizes.png]")
    ] = None,
    task: options.Task = "auto",
    drop: options.Drop = None,
    hidden: options.Hidden = options.HIDDEN,
    activation: options.Activation = Settings.activation,
    loss: options.Loss = None,
    solver: options.SolverName = Settings.solver,
    epochs: options.Epochs = Settings.max_iter,
    learning_rate: options.LearningRate = Settings.learning_rate_init,
    seed: options.Seed = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Find this machine's fastest kernels; or, given DATA, the batch size that learns soonest."""
    from brisknet.cli import batch_sizes as comparison
    from brisknet.cli import tune as search
    from brisknet.cli.data_file import DataFile
    from brisknet.cli.lesson import Request

    if data is None:
        kernel_options = {"budget", "net", "batch_size", "threads", "as_json"}
        options.allow_only(context, kernel_options, "name a table, as in: brisknet tune DATA")
        sizes = None if net is None else whole_numbers(net, "--net")
        search.run(sizes, batch_size, budget, threads, as_json)
        return
    if net or batch_size:
        raise BrisknetError("with DATA, use --hidden and --batch-sizes, not --net or --batch-size")
    settings = Settings(
        whole_numbers(hidden, "--hidden"),
        activation,
        solver=solver,
        max_iter=epochs,
        learning_rate_init=learning_rate,
        random_state=seed,
        n_jobs=threads,
    )
    request = Request(DataFile(data, dialect), settings, target or [], task, loss, drop or [])
    comparison.run(
        request, whole_numbers(batch_sizes, "--batch-sizes"), error, budget, plot, as_json
    )


def main() -> None:
    warnings.formatwarning = lambda message, *place, **line: f"brisknet: {message}\n"
    try:
        app(prog_name="brisknet")
    except BrisknetError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("there is not enough memory for this data and network")


def _fail(message: str) -> None:
    print(f"brisknet: {message}", file=sys.stderr)
    sys.exit(2)
