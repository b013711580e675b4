"""Carrying out an order, by calling `api`."""

from importlib.util import find_spec
from pathlib import Path

from brisknet.api.reports import MISTAKES, Result, explanation
from brisknet.config.requests import PredictRequest, Request, SweepRequest, TrainRequest
from brisknet.data.folders import is_litter
from brisknet.server.archives import unpack
from brisknet.server.work.order import MODEL, Order, Verdict, beside_inputs, for_users, is_archive
from brisknet.server.work.reporter import Reporter


def verdict_of(order: Order, reporter: Reporter) -> Verdict:
    try:
        result = _carry_out(order, reporter)
    except MISTAKES as error:
        return Verdict(error=explanation(error))
    report = {name: each for name, each in result.report.items() if name != "model"}
    lines = (f"{line}\n" for line in result.lines if beside_inputs(MODEL) not in line)
    return Verdict(report, for_users("".join(lines)))


def _carry_out(order: Order, reporter: Reporter) -> Result:
    """Each kind of order imports only its own work."""
    opened = {path: _unpacked(Path(path)) for path in dict.fromkeys(order.paths.values())}
    paths = {name: opened[path] for name, path in order.paths.items()}
    if order.dask_config:
        import dask.config

        dask.config.set(order.dask_config)
    if not find_spec("matplotlib"):
        paths.pop("plot", None)
    arguments = {name: paths.pop(name) for name in ("model", "data") if name in paths}
    options = order.options | paths
    match order.command:
        case "train":
            from brisknet.api.training import train

            return train(TrainRequest.of(options, **arguments), reporter)
        case "sweep":
            from brisknet.api.sweeps.running import sweep

            return sweep(SweepRequest.of(options, **arguments), reporter)
        case "columns":
            from brisknet.api.preview import preview

            return Result(preview(arguments["data"], Request.of(options), reporter), [])
        case "predict":
            from brisknet.api.prediction import predict

            predict(PredictRequest.of(options, **arguments), reporter)
        case "export":
            from brisknet.api.conversion import export

            export(arguments["model"], paths["file"], False, reporter)
    return Result({}, [])


def _unpacked(path: Path) -> Path:
    """An archive of one file or folder stands for that, and any other for a folder."""
    if not is_archive(path.name):
        return path
    unpack(path, folder := Path(f"{path.name}.d"))
    entries = [each for each in folder.iterdir() if not is_litter(each.name)]
    content = entries[0] if len(entries) == 1 else folder
    short = Path(path.stem if content.is_dir() else content.name)
    return content if short.exists() else content.rename(short)
