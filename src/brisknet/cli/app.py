"""The commands and their options. Each imports its implementation only when it runs."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

import brisknet
from brisknet.cli.arguments import options
from brisknet.cli.arguments.file_options import reads_tables
from brisknet.cli.arguments.options import (
    AsJson,
    DataPath,
    ModelPath,
    Threads,
    option,
    whole_numbers,
)
from brisknet.cli.arguments.plan_options import PlanOptions
from brisknet.cli.arguments.sections import InSections
from brisknet.cli.arguments.training_options import TrainingOptions, trains
from brisknet.cli.mistakes import MISTAKES, explanation, plain_warnings
from brisknet.data.dialect import Dialect
from brisknet.data.sequences.framing import Framing, Normalisation
from brisknet.errors import BrisknetError
from brisknet.settings import DENSITIES, TOLERANCE, Domain, Settings
from brisknet.terminal import remark, write_any_text

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["--help", "-h"]},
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


@app.command(cls=InSections)
@trains
def train(
    training: TrainingOptions,
    output: Annotated[
        Path | None, option("Where to save the model.  [default: NAME.model]", "--output", "-o")
    ] = None,
    force: options.Force = False,
    resume: options.Resume = False,
    server: options.Server = None,
    workers: options.Workers = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a table, images or sequences, and save it."""
    from brisknet.cli.reports.destinations import ModelDestination

    default = Path(f"{training.name}.model")
    destination = ModelDestination.checked(output, default, force, *training.files)
    if server or workers:
        from brisknet.cli.commands import on_server

        on_server.train(training, destination, as_json)
        return
    from brisknet.cli.commands.ranks import first_rank_speaks
    from brisknet.cli.commands.train import run

    with first_rank_speaks(training.parallel, training.cluster) as world:
        request, test_file = training.request(training.model_options()), training.test_file()
        run(request, test_file, destination, resume, as_json, world)


@app.command(cls=InSections)
@reads_tables
@partial(options.spread, name="given", gather=PlanOptions)
def plan(
    given: PlanOptions,
    plot: Annotated[
        Path | None, option("Where to draw the scaling.  [default: NAME-plan.png]")
    ] = None,
    force: options.Force = False,
    as_json: AsJson = False,
) -> None:
    """Predict what each parallel plan would cost, and say which is soonest."""
    from brisknet.cli.commands.plan import run

    run(given, plot, force, as_json)


@app.command(cls=InSections)
@trains
def sweep(
    training: TrainingOptions,
    vary: Annotated[
        list[str] | None,
        option(
            "A model option and its values, such as hidden=64/128,128, or a range, such as "
            "learning-rate=0.0001..0.1; may be repeated.",
            metavar="NAME=VALUES",
        ),
    ] = None,
    random: Annotated[
        int | None, option("Draw so many trials, in place of the whole grid.", min=1, metavar="N")
    ] = None,
    hold_out: Annotated[
        float | None,
        option(f"Share of rows to score on, without --test.  [default: {options.HOLD_OUT}]"),
    ] = None,
    output: Annotated[Path | None, option("A CSV file for the table.", "--output", "-o")] = None,
    plot: Annotated[
        Path | None, option("Where to draw score against time.  [default: NAME-sweep.png]")
    ] = None,
    best: Annotated[Path | None, option("Where to save the best model.", metavar="MODEL")] = None,
    force: options.Force = False,
    resume: options.Resume = False,
    server: options.Server = None,
    workers: options.Workers = None,
    as_json: AsJson = False,
) -> None:
    """Compare settings by their score and training time."""
    from brisknet.cli.commands.sweep.destinations import Destinations

    destinations = Destinations.checked(training, output, plot, best, force)
    if server or workers:
        from brisknet.cli.commands import on_server

        on_server.sweep(training, destinations, as_json)
        return
    from brisknet.cli.commands.sweep.command import run
    from brisknet.cli.commands.sweep.search import Search

    if training.parallel not in (None, "trials") or training.trials:
        raise BrisknetError(
            "a sweep spreads its own trials over --cluster, and takes no other plan"
        )
    cluster = training.cluster or (training.parallel and "local")
    search = Search.of(replace(training, parallel=None, cluster=None), vary or [], random, hold_out)
    run(search, destinations, resume, as_json, cluster)


@app.command()
@reads_tables
def predict(
    model: ModelPath,
    data: DataPath,
    dialect: Dialect,
    output: Annotated[
        Path | None,
        option(
            "A CSV file; or .npy or .htk for posteriors, with a * for a file for each sequence.  "
            "[default: standard output]",
            "--output",
            "-o",
        ),
    ] = None,
    force: options.Force = False,
    probabilities: Annotated[
        bool, option("Add a column for each class.", "--probabilities")
    ] = False,
    per: Annotated[
        Literal["frame", "sequence"] | None,
        option(
            "A row for each of these.  [default: as labelled in training; frame for posteriors]"
        ),
    ] = None,
    pad: options.Pad = False,
    threads: Threads = None,
    device: options.DeviceName = "cpu",
) -> None:
    """Write a prediction for each row, image, frame or sequence, in order."""
    from brisknet.backends.hardware import Hardware
    from brisknet.cli.commands.predict import Wishes, run
    from brisknet.cli.inputs.data_file import DataFile

    wishes = Wishes(Hardware(threads, device), probabilities, per, pad)
    run(model, DataFile(data, dialect, purpose="prediction"), output, force, wishes)


@app.command()
@reads_tables
def evaluate(
    model: ModelPath,
    data: DataPath,
    dialect: Dialect,
    target: options.Answers = None,
    labels: options.Labels = None,
    threads: Threads = None,
    device: options.DeviceName = "cpu",
    as_json: AsJson = False,
) -> None:
    """Score a model on rows, images or sequences whose answers are known."""
    from brisknet.backends.hardware import Hardware
    from brisknet.cli.commands.evaluate import run
    from brisknet.cli.inputs.data_file import DataFile

    file = DataFile(data, dialect, labels, "evaluation")
    run(model, file, target or [], Hardware(threads, device), as_json)


@app.command()
@reads_tables
def inspect(
    model: ModelPath,
    dialect: Dialect,
    plot: Annotated[
        Path | None, option("Draw its learning curve, a cascade's wiring, and a plane's regions.")
    ] = None,
    data: Annotated[Path | None, option("Rows to mark on the regions.")] = None,
    force: options.Force = False,
    as_json: AsJson = False,
) -> None:
    """Describe a model: its inputs, layers and training."""
    from brisknet.cli.commands.inspect import run
    from brisknet.cli.inputs.data_file import DataFile

    run(model, plot, force, DataFile(data, dialect) if data else None, as_json)


@app.command()
@reads_tables
def prune(
    model: ModelPath,
    data: DataPath,
    dialect: Dialect,
    target: options.Answers = None,
    labels: options.Labels = None,
    test: Annotated[
        Path | None, option("Rows or images to score on.  [default: a tenth of DATA]")
    ] = None,
    test_labels: Annotated[
        Path | None, option("A file of the answers, if --test lacks them.")
    ] = None,
    densities: Annotated[
        str, option("The shares of weights to keep, one after another.", metavar="SHARES")
    ] = ",".join(map(str, DENSITIES)),
    domain: Annotated[
        Domain, option("Prune filters as they are, or after Winograd's transform.")
    ] = "spatial",
    epochs: Annotated[
        int | None, option("Epochs of retraining at each density.  [default: auto]", min=1)
    ] = None,
    tolerance: Annotated[float, option("The fall in accuracy or R squared to accept.")] = TOLERANCE,
    output: Annotated[
        Path | None,
        option("Where to save the model.  [default: NAME-pruned.model]", "--output", "-o"),
    ] = None,
    plot: Annotated[
        Path | None, option("Where to draw the table.  [default: beside the model]")
    ] = None,
    force: options.Force = False,
    threads: Threads = None,
    device: options.DeviceName = "cpu",
    as_json: AsJson = False,
) -> None:
    """Zero a model's smallest weights and retrain it on DATA, to make it smaller and faster."""
    from brisknet.backends.hardware import Hardware
    from brisknet.cli.commands.prune import Files, densities_in, run
    from brisknet.cli.inputs.data_file import DataFile
    from brisknet.experiments.pruning.study import Study

    if test_labels and not test:
        raise BrisknetError("--test-labels belongs with --test")
    study = Study(densities_in(densities), domain, epochs or "auto", tolerance)
    test_file = DataFile(test, dialect, test_labels, "test") if test else None
    files = Files.checked(model, DataFile(data, dialect, labels), test_file, output, plot, force)
    run(study, files, target or [], Hardware(threads, device), as_json)


@app.command()
def export(
    model: ModelPath,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Ending in .onnx, .h (C) or .net (FANN).")
    ],
    force: options.Force = False,
) -> None:
    """Write a model for another program."""
    from brisknet.cli.commands.export import run

    run(model, file, force)


@app.command("import")
def import_(
    weights: Annotated[
        Path, typer.Argument(metavar="WEIGHTS", help="QuickNet's, in the RAP3 or Matlab format.")
    ],
    norms: Annotated[Path | None, option("The network's norm file.")] = None,
    window: Annotated[
        int | None, option("Frames in its input.  [default: as the norm file implies]", min=1)
    ] = None,
    normalise: Annotated[
        Normalisation | None,
        option("How its inputs were standardised.  [default: file with --norms, or else none]"),
    ] = None,
    output_activation: Annotated[
        Literal["softmax", "logistic", "identity"],
        option("The outputs' activation, which the file lacks."),
    ] = "softmax",
    output: Annotated[
        Path | None, option("Where to save the model.  [default: NAME.model]", "--output", "-o")
    ] = None,
    force: options.Force = False,
) -> None:
    """Make a model of a network that QuickNet trained."""
    from brisknet.cli.commands.importing import run

    run(weights, norms, window, normalise, output_activation, output, force)


@app.command()
@reads_tables
def tune(
    context: typer.Context,
    dialect: Dialect,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="Data to compare batch sizes on.")
    ] = None,
    budget: Annotated[float, option("About how long to take.", min=0, metavar="SECONDS")] = 60,
    net: Annotated[
        str | None, option("Tune one network: sizes such as 153,200,61, or a name such as lenet5.")
    ] = None,
    image: Annotated[
        str | None, option("What a named network takes, such as 28x28x1.", metavar="HxWxC")
    ] = None,
    batch_size: options.BatchSize = None,
    target: options.Target = None,
    labels: options.Labels = None,
    batch_sizes: Annotated[
        str, option("The batch sizes to compare on DATA.", metavar="SIZES")
    ] = "1,4,16,64,256,1024",
    error: Annotated[
        float | None, option("The held-out loss to reach.  [default: what half reach]")
    ] = None,
    plot: Annotated[
        Path | None, option("Where to draw the comparison.  [default: NAME-batch-sizes.png]")
    ] = None,
    force: options.Force = False,
    task: options.Task = "auto",
    drop: options.Drop = None,
    hidden: options.Hidden = options.HIDDEN,
    activation: options.Activation = Settings.activation,
    loss: options.Loss = None,
    solver: options.SolverName = Settings.solver,
    epochs: options.Epochs = Settings.max_iter,
    learning_rate: options.LearningRate = Settings.learning_rate_init,
    window: options.Window = None,
    bands: options.Bands = None,
    seed: options.Seed = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Find this machine's fastest kernels; or, given DATA, the batch size that learns soonest."""
    from brisknet.cli.commands import batch_sizes as comparison
    from brisknet.cli.commands import tune as search
    from brisknet.cli.inputs.data_file import DataFile
    from brisknet.cli.lessons.request import Request
    from brisknet.cli.lessons.windows import Windowing

    if data is None:
        kernel_options = {"budget", "net", "image", "batch_size", "threads", "as_json"}
        options.allow_only(context, kernel_options, "name a table, as in: brisknet tune DATA")
        search.run(net, image, batch_size, budget, threads, as_json)
        return
    if net or image or batch_size:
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
    file = DataFile(data, dialect, labels)
    request = Request(file, settings, target or [], task, loss, drop or [])
    if window or bands or file.holds_sequences():
        request = replace(request, windowing=Windowing(Framing.checked(window), bands))
    sizes = whole_numbers(batch_sizes, "--batch-sizes")
    comparison.run(request, sizes, error, budget, plot, force, as_json)


def main() -> None:
    plain_warnings()
    write_any_text()
    try:
        # brisknet expands patterns itself. On Windows, Typer would make many arguments of one.
        app(prog_name="brisknet", windows_expand_args=False)
    except MISTAKES as error:
        remark(f"brisknet: {explanation(error)}")
        sys.exit(2)
