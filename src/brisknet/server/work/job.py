"""An order, as the command that it stands for."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import typer

from brisknet.cli.app import app
from brisknet.cli.arguments.options import dashed
from brisknet.cli.commands.audience import audience
from brisknet.cli.mistakes import MISTAKES, explanation, plain_warnings
from brisknet.data.folders import is_litter
from brisknet.server.archives import unpack
from brisknet.server.work.order import Order, Verdict, for_users, is_archive
from brisknet.server.work.reporter import Reporter
from brisknet.terminal import bars_go_to

_ARGUMENTS = ("model", "data", "file")
"""The paths that are not options, in the order in which commands take them."""


def verdict_of(order: Order, reporter: Reporter) -> Verdict:
    audience.set(reporter)
    bars_go_to.set(reporter.bar)
    try:
        with redirect_stdout(output := io.StringIO()), redirect_stderr(reporter.remarks):
            _carry_out(order, reporter)
    except MISTAKES as error:
        return Verdict(error=explanation(error))
    except typer.BadParameter as error:
        return Verdict(error=error.format_message())
    return Verdict(reporter.result, for_users(output.getvalue()))


def _carry_out(order: Order, reporter: Reporter) -> None:
    opened = {path: _unpacked(Path(path)) for path in dict.fromkeys(order.paths.values())}
    paths = {name: opened[path] for name, path in order.paths.items()}
    if order.command == "columns":
        from brisknet.server.work.preview import preview

        reporter.concluded(preview(paths["data"], order.options))
        return
    if order.dask_config:
        import dask.config

        dask.config.set(order.dask_config)
    if not find_spec("matplotlib"):
        paths.pop("plot", None)
    arguments = [str(paths.pop(each)) for each in _ARGUMENTS if each in paths]
    words = [order.command, *_flags(order.options | paths), "--", *arguments]
    plain_warnings()
    app(words, prog_name="brisknet", standalone_mode=False)


def _flags(options: dict[str, Any]) -> Iterator[str]:
    """A value is joined to its flag, so that it can never be taken for another."""
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not False:
                yield f"--{dashed(name)}" if value is True else f"--{dashed(name)}={value}"


def _unpacked(path: Path) -> Path:
    """An archive of one file or folder stands for that, and any other for a folder."""
    if not is_archive(path.name):
        return path
    unpack(path, folder := Path(f"{path.name}.d"))
    entries = [each for each in folder.iterdir() if not is_litter(each.name)]
    content = entries[0] if len(entries) == 1 else folder
    short = Path(path.stem if content.is_dir() else content.name)
    return content if short.exists() else content.rename(short)
