"""The commands and their options. Each imports its implementation only when it runs."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

import brisknet
from brisknet.cli import options
from brisknet.cli.options import AsJson, DataFile, ModelPath, Threads, option, whole_numbers
from brisknet.errors import BrisknetError
from brisknet.settings import OutputActivation, Schedule, Settings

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
def train(
    data: DataFile,
    target: options.Target = None,
    output: Annotated[
        Path | None, option("Where to save the model.  [default: NAME.model]", "--output", "-o")
    ] = None,
    model: Annotated[Literal["mlp"], option("The kind of model.")] = "mlp",
    task: options.Task = "auto",
    drop: options.Drop = None,
    test: Annotated[Path | None, option("A CSV file to score the model on at the end.")] = None,
    hidden: options.Hidden = options.HIDDEN,
    activation: options.Activation = Settings.activation,
    output_activation: Annotated[
        OutputActivation, option("Of outputs.")
    ] = Settings.output_activation,
    loss: options.Loss = None,
    solver: options.SolverName = Settings.solver,
    epochs: options.Epochs = Settings.max_iter,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = Settings.learning_rate_init,
    schedule: Annotated[Schedule, option("How the rate changes.")] = Settings.learning_rate,
    dropout: Annotated[float, option("Share of hidden units dropped.")] = 0.0,
    weight_decay: Annotated[float, option("Decoupled, as in AdamW.")] = Settings.weight_decay,
    validation: Annotated[
        float | None, option("Hold out this share of rows, and keep the best epoch on them.")
    ] = None,
    seed: options.Seed = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a table and save it."""
    from brisknet.cli.lesson import Request
    from brisknet.cli.train import run

    settings = Settings(
        whole_numbers(hidden, "--hidden"),
        activation,
        output_activation=output_activation,
        solver=solver,
        max_iter=epochs,
        batch_size=batch_size or Settings.batch_size,
        learning_rate_init=learning_rate,
        learning_rate=schedule,
        dropout=dropout,
        weight_decay=weight_decay,
        early_stopping=validation is not None,
        validation_fraction=Settings.validation_fraction if validation is None else validation,
        random_state=seed,
        n_jobs=threads,
    )
    request = Request(data, target, drop or [], task, loss, settings)
    run(request, test, output or Path(f"{data.stem}.model"), as_json)


@app.command()
def predict(
    model: ModelPath,
    data: DataFile,
    output: Annotated[
        Path | None, option("The CSV file to write.  [default: standard output]", "--output", "-o")
    ] = None,
    probabilities: Annotated[
        bool, option("Add a column for each class.", "--probabilities")
    ] = False,
    threads: Threads = None,
) -> None:
    """Write a CSV with a prediction for each row, in order."""
    from brisknet.cli.predict import run

    run(model, data, output, probabilities, threads)


@app.command()
def evaluate(
    model: ModelPath,
    data: DataFile,
    target: Annotated[
        str | None, option("The column of answers.  [default: as in training]", metavar="COLUMN")
    ] = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on rows whose answers are known."""
    from brisknet.cli.evaluate import run

    run(model, data, target, threads, as_json)


@app.command()
def inspect(model: ModelPath, as_json: AsJson = False) -> None:
    """Describe a model: its columns, layers and training."""
    from brisknet.cli.inspect import run

    run(model, as_json)


@app.command()
def tune(
    context: typer.Context,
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
        float | None, option("The held-out loss to reach.  [default: what half reach]", min=0)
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
    request = Request(data, target, drop or [], task, loss, settings)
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
