"""The commands and their options. Each imports its implementation only when it runs."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import brisknet
from brisknet.errors import BrisknetError
from brisknet.settings import (
    HiddenActivation,
    LossName,
    OutputActivation,
    Schedule,
    Settings,
    Solver,
    hidden_sizes,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV file with a header line.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that train wrote.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="The most threads to use.  [default: all allowed]")
]


def _option(text: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=text, **details)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"brisknet {brisknet.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, _option("Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Train small and medium neural networks fast, on the CPU that you already have."""


@app.command()
def train(
    data: DataFile,
    target: Annotated[str | None, _option("The column to predict.", metavar="COLUMN")] = None,
    output: Annotated[
        Path | None, _option("Where to save the model.  [default: NAME.model]", "--output", "-o")
    ] = None,
    model: Annotated[Literal["mlp"], _option("The kind of model.")] = "mlp",
    task: Annotated[
        Literal["auto", "classification", "regression"], _option("What the target holds.")
    ] = "auto",
    drop: Annotated[
        list[str] | None, _option("A column to leave out; may be repeated.", metavar="COLUMN")
    ] = None,
    test: Annotated[Path | None, _option("A CSV file to score the model on at the end.")] = None,
    hidden: Annotated[
        str, _option("Units in each hidden layer, such as 256,256.", metavar="SIZES")
    ] = ",".join(map(str, hidden_sizes(Settings()))),
    activation: Annotated[HiddenActivation, _option("Of hidden units.")] = Settings.activation,
    output_activation: Annotated[
        OutputActivation, _option("Of outputs.")
    ] = Settings.output_activation,
    loss: Annotated[LossName | None, _option("[default: follows the task]")] = None,
    solver: Annotated[Solver, _option("The update rule.")] = Settings.solver,
    epochs: Annotated[int, _option("The most passes over the data.", min=1)] = Settings.max_iter,
    batch_size: Annotated[int | None, _option("Rows per update.  [default: 200]", min=1)] = None,
    learning_rate: Annotated[float, _option("The initial rate.")] = Settings.learning_rate_init,
    schedule: Annotated[Schedule, _option("How the rate changes.")] = Settings.learning_rate,
    dropout: Annotated[float, _option("Share of hidden units dropped.")] = 0.0,
    weight_decay: Annotated[float, _option("Decoupled, as in AdamW.")] = Settings.weight_decay,
    validation: Annotated[
        float | None, _option("Hold out this share of rows, and keep the best epoch on them.")
    ] = None,
    seed: Annotated[int | None, _option("Makes the run repeatable.", min=0, max=2**32 - 1)] = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a table and save it."""
    from brisknet.cli.train import TrainingJob, parse_sizes

    settings = Settings(
        parse_sizes(hidden),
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
    output = output or Path(f"{data.stem}.model")
    TrainingJob(data, target, drop or [], task, loss, settings, test, output).run(as_json)


@app.command()
def predict(
    model: ModelPath,
    data: DataFile,
    output: Annotated[
        Path | None, _option("The CSV file to write.  [default: standard output]", "--output", "-o")
    ] = None,
    probabilities: Annotated[
        bool, _option("Add a column for each class.", "--probabilities")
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
        str | None, _option("The column of answers.  [default: as in training]", metavar="COLUMN")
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


def main() -> None:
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
