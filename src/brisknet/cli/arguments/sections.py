"""Help in sections, for the commands that take the sixty options of training."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

_HEADINGS = {
    "data": "Arguments",
    "target": "What to learn",
    "model": "The model",
    "loss": "Training",
    "algorithm": "Cascades",
    "filters": "Images",
    "window": "Speech and signals",
    "lags": "Forecasts",
    "threads": "Where to compute",
    "net": "In place of data or measurements",
    "sep": "How a table's file is written",
    "help": "Options",
}
"""By the option with which each section begins. It runs on to the next one, as declared."""


class InSections(TyperCommand):
    """Typer's own sections need Rich's boxes, which are slow to import and awkward to copy."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = defaultdict(list, Arguments=[])
        heading = "Options"
        for parameter in self.get_params(ctx):
            heading = _HEADINGS.get(str(parameter.name), heading)
            sections[heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)
