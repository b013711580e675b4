"""The commands. Each parses its arguments, calls `api` and prints the result.

A command imports its work only when it runs, so that --help is quick.
"""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import typer

import brisknet
from brisknet.api.reports import MISTAKES, explanation
from brisknet.cli.flags import InSections, flag, takes
from brisknet.cli.printing import first_rank_speaks, show, showing_the_unfinished
from brisknet.config import requests
from brisknet.config.declaring import dashed
from brisknet.config.models import Normalisation
from brisknet.config.requests import (
    BacktestRequest,
    EvaluateRequest,
    ExplainRequest,
    ExportRequest,
    ForecastRequest,
    PlanRequest,
    PredictRequest,
    PruneRequest,
    Request,
    SweepRequest,
    TrainRequest,
)
from brisknet.errors import BrisknetError
from brisknet.events import listening
from brisknet.terminal import Terminal, printable, tell, write_any_text

Options: TypeAlias = dict[str, Any]
DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, Parquet, xlsx, JSON, ARFF, LIBSVM, NumPy, FANN), images (IDX, CIFAR, "
        "NumPy, a folder of pictures), or sequences (pfile, HTK, WAV, .ts, a folder or a pattern).",
    ),
]
TablePath = Annotated[Path, typer.Argument(metavar="DATA", help="A table, as train takes it.")]
ForecasterPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A forecaster's file.")]
ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file that train wrote, or FANN's .net.")
]
AsJson = Annotated[bool, flag("Print the result as one JSON object.", "--json")]
Force = Annotated[bool, flag(requests.FORCE.help, "--force")]
Server = Annotated[
    str | None, flag("Run it on a server: the link that brisknet serve prints.", metavar="URL")
]
Workers = Annotated[
    int | None,
    flag("How many of the server's workers to use.  [default: 1; all for a plan]", min=1),
]
_FOR_BATCH_SIZES = {
    *Request.options(),
    *("target", "labels", "task", "drop", "hidden", "activation", "loss", "solver", "epochs"),
    *("learning_rate", "window", "bands", "seed", "force"),
}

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
        bool, flag("Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Train small and medium neural networks fast, on the CPU that you already have."""


@app.command(cls=InSections)
@takes(TrainRequest)
def train(
    data: DataPath,
    options: Options,
    server: Server = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a table, series, images or sequences, and save it."""
    request = TrainRequest.of(options, data=data, names_outputs=True)
    if server or workers:
        from brisknet.cli import on_server

        show(on_server.train(request, server, workers), as_json)
        return
    from brisknet.api import training

    with first_rank_speaks(request.parallel, request.cluster):
        if (result := training.train(request, Terminal())).report:
            show(result, as_json)


@app.command(cls=InSections)
@takes(PlanRequest)
def plan(
    options: Options,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="The data to plan for, as for train.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Predict what each parallel plan would cost, and say which is soonest."""
    from brisknet.cli.plan import compare_plans

    if result := compare_plans(PlanRequest.of(options, data=data)):
        show(result, as_json)


@app.command(cls=InSections)
@takes(SweepRequest)
def sweep(
    data: DataPath,
    options: Options,
    server: Server = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Compare settings by their score and training time."""
    request = SweepRequest.of(options, data=data, names_outputs=True)
    if server or workers:
        from brisknet.cli import on_server

        with showing_the_unfinished(as_json):
            show(on_server.sweep(request, server, workers), as_json)
        return
    from brisknet.api.sweeps import running

    with showing_the_unfinished(as_json):
        show(running.sweep(request, Terminal()), as_json)


@app.command(cls=InSections)
@takes(PredictRequest)
def predict(model: ModelPath, data: DataPath, options: Options) -> None:
    """Write a prediction for each row, image, frame or sequence, in order."""
    from brisknet.api import prediction

    prediction.predict(PredictRequest.of(options, model=model, data=data), Terminal())


@app.command(cls=InSections)
@takes(ForecastRequest)
def forecast(
    model: ForecasterPath,
    options: Options,
    data: Annotated[
        Path | None,
        typer.Argument(metavar="[DATA]", help="The series to forecast; by default, training's."),
    ] = None,
) -> None:
    """Write the dated future of each series, with intervals."""
    from brisknet.api.evaluation import model_of
    from brisknet.api.forecasts import forecasting

    request = ForecastRequest.of(options, model=model, data=data)
    forecasting.forecast(request, model_of(request), Terminal())


@app.command(cls=InSections)
@takes(BacktestRequest)
def backtest(
    model: ForecasterPath, data: TablePath, options: Options, as_json: AsJson = False
) -> None:
    """Score a forecaster's settings over rolling origins, for each series."""
    from brisknet.api.forecasts import backtesting

    show(
        backtesting.backtest(BacktestRequest.of(options, model=model, data=data), Terminal()),
        as_json,
    )


@app.command(cls=InSections)
@takes(EvaluateRequest)
def evaluate(model: ModelPath, data: DataPath, options: Options, as_json: AsJson = False) -> None:
    """Score a model on rows, images or sequences whose targets are known."""
    from brisknet.api import evaluation

    request = EvaluateRequest.of(options, model=model, data=data)
    show(evaluation.evaluate(request, Terminal()), as_json)


@app.command(cls=InSections)
@takes(ExplainRequest)
def explain(model: ModelPath, data: TablePath, options: Options, as_json: AsJson = False) -> None:
    """Show each column's importance and effect, any leak, and where a model goes wrong."""
    from brisknet.api.explanation import explain

    request = ExplainRequest.of(options, model=model, data=data, names_outputs=True)
    show(explain(request, Terminal()), as_json)


@app.command(cls=InSections)
@takes(Request)
def inspect(
    model: ModelPath,
    options: Options,
    plot: Annotated[
        Path | None, flag("Draw its learning curve, a cascade's wiring, and a plane's regions.")
    ] = None,
    data: Annotated[Path | None, flag("Rows to mark on the regions.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Describe a model: its inputs, layers and training."""
    from brisknet.api import description
    from brisknet.api.inputs.sources import DataFile
    from brisknet.data.cells import Dialect

    rows = DataFile(data, Dialect.of(Request.of(options))) if data else None
    show(description.inspect(model, plot, force, rows, Terminal()), as_json)


@app.command(cls=InSections)
@takes(PruneRequest)
def prune(model: ModelPath, data: DataPath, options: Options, as_json: AsJson = False) -> None:
    """Zero a model's smallest weights and retrain it on DATA, to make it smaller and faster."""
    from brisknet.api import pruning

    with showing_the_unfinished(as_json):
        show(pruning.prune(PruneRequest.of(options, model=model, data=data), Terminal()), as_json)


@app.command(cls=InSections)
@takes(ExportRequest)
def export(
    model: ModelPath,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Ending in .onnx, .h (C) or .net (FANN).")
    ],
    options: Options,
    as_json: AsJson = False,
) -> None:
    """Write a model for another program. For C, print the flash and RAM that it will take."""
    from brisknet.api import conversion

    show(conversion.export(ExportRequest.of(options, model=model, file=file), Terminal()), as_json)


@app.command("import")
def import_(
    weights: Annotated[
        Path, typer.Argument(metavar="WEIGHTS", help="QuickNet's, in the RAP3 or Matlab format.")
    ],
    norms: Annotated[Path | None, flag("The network's norm file.")] = None,
    window: Annotated[
        int | None, flag("Frames in its input.  [default: as the norm file implies]", min=1)
    ] = None,
    normalise: Annotated[
        Normalisation | None,
        flag("How its inputs were standardised.  [default: file with --norms, or else none]"),
    ] = None,
    output_activation: Annotated[
        Literal["softmax", "logistic", "identity"],
        flag("The outputs' activation, which the file lacks."),
    ] = "softmax",
    output: Annotated[
        Path | None, flag("Where to save the model.  [default: NAME.model]", "--output", "-o")
    ] = None,
    force: Force = False,
) -> None:
    """Make a model of a network that QuickNet trained."""
    from brisknet.api import conversion
    from brisknet.formats.quicknet import QuickNetOptions

    recipe = QuickNetOptions(norms, window, normalise, output_activation)
    conversion.import_weights(weights, recipe, output, force, Terminal())


@app.command(cls=InSections)
@takes(TrainRequest, only={*_FOR_BATCH_SIZES, "batch_size", "threads"})
def tune(
    options: Options,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="Data to compare batch sizes on.")
    ] = None,
    budget: Annotated[float, flag("About how long to take.", min=0, metavar="SECONDS")] = 60,
    net: Annotated[
        str | None, flag("Tune one network: sizes such as 153,200,61, or a name such as lenet5.")
    ] = None,
    image: Annotated[
        str | None, flag("What a named network takes, such as 28x28x1.", metavar="HxWxC")
    ] = None,
    batch_sizes: Annotated[
        str | None,
        flag("The batch sizes to compare on DATA.  [default: 1,4,16,64,256,1024]", metavar="SIZES"),
    ] = None,
    error: Annotated[
        float | None, flag("The held-out loss to reach.  [default: what half reach]")
    ] = None,
    plot: Annotated[
        Path | None, flag("Where to draw the comparison.  [default: NAME-batch-sizes.png]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find this machine's fastest kernels; or, given DATA, the batch size that learns soonest."""
    from brisknet.cli.tune import compare_batch_sizes, search_kernels

    request = TrainRequest.of(options, data=data)
    if data is None:
        own = {"batch_sizes": batch_sizes, "error": error, "plot": plot}
        needing_data = [
            *filter(_FOR_BATCH_SIZES.__contains__, options),
            *(name for name, it in own.items() if it is not None),
        ]
        if needing_data:
            name = dashed(needing_data[0])
            raise BrisknetError(f"to use --{name}, name a table, as in: brisknet tune DATA")
        batch_size, threads = options.get("batch_size"), options.get("threads")
        show(search_kernels(net, image, batch_size, budget, threads), as_json)
    elif net or image or "batch_size" in options:
        raise BrisknetError("with DATA, use --hidden and --batch-sizes, not --net or --batch-size")
    else:
        show(compare_batch_sizes(request, batch_sizes, error, budget, plot), as_json)


def main() -> None:
    """Run a command. What a user can cause is told in one line, with no traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"brisknet: {printable(str(message))}\n"
    write_any_text()
    try:
        with listening(Terminal()):
            # brisknet expands patterns itself. On Windows, Typer would make many arguments of one.
            app(prog_name="brisknet", windows_expand_args=False)
    except MISTAKES as error:
        tell(f"brisknet: {explanation(error)}")
        sys.exit(2)
