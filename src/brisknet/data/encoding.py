"""How raw data becomes a network's inputs. An encoding is learnt at fit, and saved with the model.

Every encoding has a `width`, which counts the network's inputs, and `columns`, which counts those
of the raw data. The names of the fields are part of the model file's format.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import is_finite
from brisknet.data.column_source import Source
from brisknet.data.features import Features, dense
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.primitives import OfNumbers, Primitive, Standardised, Trend
from brisknet.data.scales import Depth, PixelScale
from brisknet.data.sequences.framing import Framing, LogMel, Per
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sparse import SparseRows, SparseTable, only_columns
from brisknet.data.table import Column, Table
from brisknet.data.timing.timeline import Timing
from brisknet.errors import BrisknetError
from brisknet.memory import require_room


@dataclass(frozen=True)
class ByColumn:
    """The encoding of a table's columns. The inputs are what the primitives make, side by side."""

    sources: tuple[Source, ...]
    primitives: tuple[Primitive, ...]
    named: bool = True
    """Whether columns are found by name. Those that came from an array are found by place."""

    @classmethod
    def scaling(cls, primitives: tuple[Standardised, ...], named: bool = False) -> "ByColumn":
        """Make an encoding that only standardises each column."""
        return cls(tuple(Source(each.name) for each in primitives), primitives, named)

    @cached_property
    def width(self) -> int:
        return sum(each.width for each in self.primitives)

    @property
    def columns(self) -> int:
        return len(self.sources)

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(each.name for each in self.sources) if self.named else None

    def find(self, table: Table) -> list[tuple[Source, Column]]:
        """Find the table's column for each source that is not ignored."""
        if self.named:
            used = (each for each in self.sources if each.holds != "ignored")
            return [(each, each.as_learnt(table[each.name])) for each in used]
        pairs = zip(self.sources, _by_place(table, self.columns))
        return [(each, each.as_learnt(column)) for each, column in pairs if each.holds != "ignored"]

    def primitives_of(self, source: Source) -> list[Primitive]:
        return [primitive for primitive, _ in self._places[source.name]]

    @np.errstate(over="ignore")
    def encode(self, table: Table) -> NDArray[np.float32]:
        require_room(len(table) * self.width, f"{len(table):,} rows of {self.width:,} inputs")
        features = np.zeros((len(table), self.width), np.float32)
        if isinstance(table, SparseTable):
            for rows, block in table.in_dense_blocks(self.columns):
                features[rows] = replace(self, named=False).encode(block)
            return features
        for source, column in self.find(table):
            self._fill(source, column, features)
        return features

    def _fill(self, source: Source, column: Column, features: NDArray[np.float32]) -> None:
        numbers = None
        for primitive, place in self._places[source.name]:
            if not isinstance(primitive, OfNumbers):
                primitive.fill(column, features[:, place])
                continue
            numbers = source.numbers(column) if numbers is None else numbers
            primitive.fill(numbers, features[:, place])
            if isinstance(primitive, Standardised) and not is_finite(features[:, place]):
                too_large = np.isinf(features[:, place.start])
                raise column.error(too_large, "the value is infinite, or far too large")

    @cached_property
    def places(self) -> list[tuple[Primitive, slice]]:
        """Each primitive, with the place of its inputs."""
        starts = accumulate((each.width for each in self.primitives), initial=0)
        return [(it, slice(at, at + it.width)) for it, at in zip(self.primitives, starts)]

    @cached_property
    def line(self) -> "Line | None":
        """What the trends add to the networks' outputs, if any has a slope."""
        trends = [(it, at) for it, at in self.places if isinstance(it, Trend) and any(it.slopes)]
        if not trends:
            return None
        inputs = np.concatenate([np.arange(at.start, at.stop) for _, at in trends])
        slopes = np.concatenate([each.slopes for each, _ in trends]).reshape(len(inputs), -1)
        return Line(inputs, slopes.astype(np.float32))

    @cached_property
    def _places(self) -> dict[str, list[tuple[Primitive, slice]]]:
        places = defaultdict(list)
        for each, place in self.places:
            places[each.name].append((each, place))
        return places


class Line(NamedTuple):
    """A linear function of some of the inputs, with a column of slopes for each output."""

    inputs: NDArray[np.int64]
    slopes: NDArray[np.float32]

    def at(self, features: Features) -> NDArray[np.float32]:
        return np.asarray(np.einsum("ri,io->ro", dense(features)[:, self.inputs], self.slopes))


@dataclass(frozen=True)
class Unchanged:
    """The encoding of a numeric matrix that is used as it is."""

    width: int
    names: tuple[str, ...] | None = None

    @property
    def columns(self) -> int:
        return self.width

    def encode(self, table: Table) -> Features:
        if isinstance(table, SparseTable):
            return SparseRows(table.of_width(self.width), table.source)
        columns = [table[each] for each in self.names or ()] or _by_place(table, self.width)
        for column in columns:
            if (missing := np.isnan(column.numbers())).any():
                raise column.error(missing, "the value is missing, which this model cannot take")
        same = tuple(Standardised(each.name, 0, 1) for each in columns)
        return ByColumn.scaling(same, named=True).encode(table)


@dataclass(frozen=True, kw_only=True)
class Shaped(Unchanged):
    """The encoding of arrays of one shape, each as a row of its values, which are not scaled."""

    shape: tuple[int, ...]
    holds: Literal["reals", "integers", "bytes"] = "reals"
    """What they were in training. Any numbers will do later."""

    def rows(self, array: NDArray[Any], name: str) -> NDArray[Any]:
        """Flatten each sample to a row, or refuse samples of another shape."""
        if array.shape[1:] != self.shape:
            raise BrisknetError(
                f"the model takes samples of the shape {self.shape}, "
                f"and those of {name} are {array.shape[1:]}"
            )
        return array.reshape(len(array), self.width)


@dataclass(frozen=True, eq=False)
class Selected:
    """The encoding of a sparse matrix: some of its columns, each divided by its scale.

    A missing value counts as 0.
    """

    columns: int
    kept: NDArray[np.int64]
    scales: NDArray[np.float64]
    dense: bool
    """Whether the network takes them as an ordinary matrix."""

    @property
    def width(self) -> int:
        return len(self.kept)

    @property
    def names(self) -> None:
        return None

    def encode(self, table: Table) -> Features:
        from scipy import sparse

        if isinstance(table, SparseTable):
            matrix = only_columns(table.of_width(self.columns), self.kept)
        else:
            columns = _by_place(table, self.columns)
            matrix = sparse.csr_array(np.column_stack([columns[at].numbers() for at in self.kept]))
        matrix.data = np.where(np.isnan(matrix.data), 0, matrix.data / self.scales[matrix.indices])
        rows = SparseRows(matrix, table.source)
        return rows.dense() if self.dense else rows


@dataclass(frozen=True)
class Pixels:
    """The encoding of images of one size, each as a row. Bytes stay bytes, unscaled."""

    height: int
    image_width: int
    """In pixels. As in every encoding, `width` is the number of the network's inputs."""
    channels: int
    scale: PixelScale | None = None
    """What training's pixels were like, which later ones are held to."""

    @classmethod
    def of(cls, pixels: NDArray[Any], depth: Depth | None = None) -> "Pixels":
        """Learn the encoding. `depth` is how the images were read, if they were pictures."""
        _, height, width, channels = pixels.shape
        return cls(height, width, channels, PixelScale.of(pixels, depth))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.image_width, self.channels

    @property
    def width(self) -> int:
        return self.height * self.image_width * self.channels

    @property
    def columns(self) -> int:
        return self.width

    @property
    def names(self) -> None:
        return None

    def rows(self, pixels: NDArray[Any], name: str) -> Features:
        """Flatten each image to a row, or refuse images of another size or on another scale."""
        if pixels.shape[1:] != self.shape:
            raise BrisknetError(
                f"the model takes images of {self.shape} (height, width, channels), "
                f"and those of {name} are {pixels.shape[1:]}"
            )
        if self.scale:
            self.scale.require(pixels, name)
        return pixels.reshape(len(pixels), -1)

    def encode(self, table: Table) -> Features:
        raise BrisknetError(f"the model takes images, and {table.source} is a table")


@dataclass(frozen=True, eq=False)
class Windowed:
    """The encoding of sequences: an input row is some neighbouring frames, oldest first.

    Each feature is (value - mean) / scale.
    """

    framing: Framing
    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    labelled: Per = "frame"
    """What had a label in training, and so gets a prediction unless the user says otherwise."""
    sound: LogMel | None = None
    """What makes the frames, if they are of sound."""
    table: ByColumn | None = None
    """What makes the frames, if they are a table's rows."""
    timing: Timing = field(default_factory=Timing)
    """The columns that tell that table's sequences apart, and put their rows in order."""
    steps: ByColumn | None = None
    """The columns that are a series' steps, if each row of a table is a whole sequence."""

    @property
    def width(self) -> int:
        return self.framing.length * len(self.mean)

    @property
    def columns(self) -> int:
        return self.table.columns if self.table else len(self.mean)

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.table.names if self.table else None

    def padded(self, pad: bool = True) -> "Windowed":
        return replace(self, framing=replace(self.framing, pad=pad))

    def at_every_frame(self) -> "Windowed":
        return replace(self, framing=replace(self.framing, hop=1))

    def encode(self, table: Table) -> Features:
        raise BrisknetError(f"the model takes windows of frames, not the rows of {table.source}")


Encoding: TypeAlias = Unchanged | ByColumn | Selected | Pixels | Windowed | Lagged | PanelEncoding


def columns_of(encoding: Encoding) -> ByColumn | None:
    """Give the encoding of a table's columns, whether the model takes its rows or windows."""
    columns = encoding.table if isinstance(encoding, Windowed) else encoding
    return columns if isinstance(columns, ByColumn) else None


def line_of(encoding: Encoding) -> Line | None:
    """Give what an encoding's trends add to the networks' outputs, if anything."""
    return encoding.line if isinstance(encoding, ByColumn) else None


def _by_place(table: Table, count: int) -> list[Column]:
    """Give a table's input columns in order, for a model that was trained without names."""
    inputs = [column for name, column in table.columns.items() if name not in table.targets]
    if len(inputs) != count:
        raise BrisknetError(
            f"the model was trained on {count} unnamed columns, "
            f"and {table.source} has {len(inputs)} to predict from"
        )
    return inputs
