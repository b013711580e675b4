"""The files that a sweep writes."""

from dataclasses import dataclass
from pathlib import Path

from brisknet.cli.arguments.training_options import TrainingOptions
from brisknet.cli.reports.destinations import plot_file
from brisknet.errors import BrisknetError
from brisknet.files import is_stream
from brisknet.formats.destinations import (
    MODEL,
    SWEEP_TABLE,
    check_csv_name,
    check_destination,
    check_model_name,
)


@dataclass(frozen=True)
class Destinations:
    table: Path | None
    plot: Path | None
    best: Path | None
    record: Path

    @classmethod
    def checked(
        cls,
        training: TrainingOptions,
        table: Path | None,
        plot: Path | None,
        best: Path | None,
        force: bool,
    ) -> "Destinations":
        if table:
            check_csv_name(table)
            check_destination(table, SWEEP_TABLE, force, *training.files)
        if best:
            check_model_name(best)
            check_destination(best, MODEL, force, *training.files)
        default = Path(f"{training.name}-sweep")
        plot = plot_file(plot, Path(f"{default}.png"), force, *training.files)
        record = Path(f"{table if table and not is_stream(table) else default}.checkpoint")
        paths = [each for each in (table, plot, best, record) if each]
        for place, path in enumerate(paths):
            if path.resolve() in (each.resolve() for each in paths[:place]):
                raise BrisknetError(f"{path} is named for two results; give each its own file")
        return cls(table, plot, best, record)
