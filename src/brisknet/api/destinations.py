"""The files that a command writes even if the user names none: its model and its plot."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from brisknet.data.cells import looks_numeric
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.table import folded
from brisknet.errors import BrisknetError, ModelFileError
from brisknet.events import inform
from brisknet.experiments.figures import require_plotting
from brisknet.formats import model_file
from brisknet.formats.destinations import MODEL, PLOT, check_destination, check_model_name

_REMEDY = "Name a file for the new model with -o, or add --force to replace that one."


class Target(NamedTuple):
    """What a model predicts, as far as its file tells."""

    columns: frozenset[str]
    classes: frozenset[str] = frozenset()

    @classmethod
    def named(cls, names: Iterable[str], classes: Iterable[object] = ()) -> "Target":
        columns = frozenset(folded(each) for name in names for each in name.split(","))
        return cls(columns, frozenset(map(str, classes)))

    @classmethod
    def of(cls, encoding: Encoding, decoding: Decoding) -> "Target":
        if isinstance(encoding, Lagged):  # whatever the horizon
            return cls.named(each.name for each in encoding.sources[: encoding.forecast])
        classes = decoding.labels.tolist() if isinstance(decoding, Classes) else ()
        return cls.named(decoding.names, classes)

    def is_like(self, other: "Target") -> bool:
        """Compare by name if both have one, and otherwise by classes.

        A folder of pictures may have gained a class, so one word in common is enough. Numbers say
        less, and must all agree.
        """
        if (self.columns and other.columns) or not (self.classes or other.classes):
            return self.columns == other.columns
        shares_a_word = any(not looks_numeric(each) for each in self.classes & other.classes)
        return shares_a_word or self.classes == other.classes


class ModelDestination(NamedTuple):
    """Where a command saves its model."""

    path: Path
    earlier: Target | None
    """The target of a model that is there, if only a model of the same may replace it."""

    @classmethod
    def checked(
        cls, chosen: Path | None, default: Path, force: bool, *sources: Path | None
    ) -> "ModelDestination":
        check_model_name(path := chosen or default)
        check_destination(path, MODEL, force, *sources)
        if chosen or force or not (path.is_file() and path.stat().st_size):
            return cls(path, None)
        try:
            model = model_file.read(path).model
        except ModelFileError as error:
            raise ModelFileError(f"{str(error).rstrip('.')}. {_REMEDY}") from error
        return cls(path, Target.of(model.encoding, model.decoding))

    def check_target(self, target: Target) -> None:
        """Refuse to replace a model that predicts something else."""
        if self.earlier and not self.earlier.is_like(target):
            names = ", ".join(map(repr, sorted(self.earlier.columns)))
            raise BrisknetError(
                f"{self.path} is a model of another target{f', {names}' * bool(names)}. {_REMEDY}"
            )


def plot_file(
    chosen: Path | None, default: Path, force: bool, *sources: Path | None
) -> Path | None:
    """Give the path to draw to, or None. Only a plot that the user named can refuse the work."""
    plot = chosen or default
    try:
        require_plotting(plot)
        check_destination(plot, PLOT, force, *sources)
    except BrisknetError as error:
        if chosen:
            raise
        inform(f"No figures will be drawn, since {error}")
        return None
    return plot
