"""Reading the table, images or sequences that a request names, with remarks on what is odd."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from brisknet.api.inputs.images import (
    as_pieced_table,
    as_table,
    labels_like,
    require_scale_of_columns,
)
from brisknet.config.declaring import dashed
from brisknet.config.requests import DataSource
from brisknet.data.cells import PLAIN, Dialect
from brisknet.data.column_checks import check_columns
from brisknet.data.contents import has_test_part
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import ByColumn, Encoding, Pixels, Windowed
from brisknet.data.frames import has_columns, table_from
from brisknet.data.images import ImageSet, holds_images, holds_pictures, open_images
from brisknet.data.images.pixels import Size
from brisknet.data.images.reading import nothing_to_read
from brisknet.data.label_files import InputCount, add_targets, read_labels
from brisknet.data.large_tables import PiecedTable
from brisknet.data.readers import read_table
from brisknet.data.sequences.framing import LogMel
from brisknet.data.sequences.reading import (
    files_of_test,
    holds_sequences,
    holds_stacked_sequences,
    open_sequences,
)
from brisknet.data.sequences.source import SequenceSource
from brisknet.data.sequences.windows import require_same_kind
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.events import remark
from brisknet.memory import most_bytes_held

Purpose: TypeAlias = Literal["training", "test", "evaluation", "prediction"]


@dataclass(frozen=True)
class DataFile:
    """The table, images or sequences that a request names."""

    path: Path
    dialect: Dialect = PLAIN
    labels: Path | None = None
    """A second file, whose columns are the answers."""
    purpose: Purpose = "training"
    """Of images that come in two parts, all but training take the test part."""
    classes: tuple[str, ...] = field(default=(), kw_only=True)
    """Those of the model that is scored. A lone subfolder of such a name is no wrapper."""

    @staticmethod
    def of(
        source: DataSource, dialect: Dialect, labels: Path | None, purpose: Purpose
    ) -> "DataFile":
        """Open a path, or take a data frame in its place."""
        if isinstance(source, str | os.PathLike):
            return DataFile(Path(source), dialect, labels, purpose)
        name = "test" if purpose == "test" else "data"
        if not has_columns(source):
            raise BrisknetError(
                f"{name} must be a path or a data frame, not a {type(source).__name__}. "
                "For arrays, fit an estimator."
            )
        _refuse_dialect(replace(dialect, missing=(), date_order=None), "files, and this is a frame")
        return FrameSource(Path(name), dialect, labels, purpose, source)

    def require(self) -> None:
        """Raise an error if it is not there, or is a folder of neither images nor sequences."""
        self.path.stat()
        if self.holds_images and not holds_images(self.path):
            raise nothing_to_read(self.path)

    @property
    def holds_images(self) -> bool:
        return holds_images(self.path) or (self.path.is_dir() and not self.holds_sequences())

    @property
    def labels_flag(self) -> str:
        return "--test-labels" if self.purpose == "test" else "--labels"

    def test_part(self, labels: Path | None) -> "DataFile | None":
        """Give a folder's own test part, if it has one with labels. `labels` are that part's."""
        if not has_test_part(self.path, self.labels, self.dialect, labels is not None):
            return None
        return replace(self, labels=labels or self.labels, purpose="test")

    def holds_sequences(self, stacked: bool = False) -> bool:
        """Tell whether the data is sequences of frames.

        An array of three dimensions is images, unless `stacked` sequences are expected.
        """
        return holds_sequences(self.path) or (stacked and holds_stacked_sequences(self.path))

    def read_sequences(
        self,
        targets: Sequence[str] = (),
        group: str | None = None,
        bands: int | None = None,
        without: Collection[Path] = (),
        sound: LogMel | None = None,
    ) -> SequenceSource:
        if len(targets) > 1:
            raise BrisknetError(f"{self.path} holds sequences, which take a single --target")
        needs_labels = self.purpose != "prediction"
        source = open_sequences(
            self.path,
            self.labels,
            sound=sound,
            bands=bands,
            target=next(iter(targets), None),
            group=group,
            without=without,
            needs_labels=needs_labels,
            dialect=self.dialect,
            prefer_test=self.purpose != "training",
            classes=self.classes,
        )
        for each in source.remarks:
            remark(f"{self.path}: {each}")
        if not needs_labels:
            return replace(source, labelled=None)
        if not source.labelled:
            raise self._lack_of_labels("files" if self.path.is_dir() else None)
        return source

    def sequences_for(self, encoding: Windowed, targets: Sequence[str] = ()) -> SequenceSource:
        source = self.read_sequences(targets if self.labels else (), sound=encoding.sound)
        require_same_kind(source, encoding)
        return source

    def sequence_files(self) -> tuple[Path, ...]:
        return files_of_test(self.path)

    def open_images(self, size: Size | None = None, encoding: Pixels | None = None) -> ImageSet:
        if self.path.is_file() and not self.holds_images:
            raise BrisknetError(f"the model takes images, and {_why_not_images(self.path)}")
        _refuse_dialect(self.dialect, f"tables, and {self.path} holds images")
        images = open_images(
            self.path,
            self.labels,
            size,
            encoding.channels if encoding else None,
            self.purpose != "training",
            needs_labels=self.purpose != "prediction",
            classes=self.classes,
            scale=encoding.scale if encoding else None,
        )
        for each in images.remarks:
            remark(f"{self.path}: {each}")
        if images.labels is None and self.purpose != "prediction":
            raise self._lack_of_labels("pictures" if images.files else None)
        return images

    def images_for(self, encoding: Pixels) -> ImageSet:
        """Open the images at the size and in the channels that a convolutional network takes."""
        return self.open_images((encoding.height, encoding.image_width), encoding)

    def read(self, as_text: Collection[str] = ()) -> Table:
        """Read the data as one table, with any file of labels. The columns `as_text` stay text."""
        if self.holds_sequences():
            raise BrisknetError(
                f"{self.path} holds sequences of frames, and the model takes a table"
            )
        if self.holds_images:
            return _announced(as_table(self._read_arrays(), self.path))
        table = _announced(self._table(as_text))
        if self.labels:
            count = InputCount(table.source, len(table))
            add_targets(table, _announced(read_labels(self.labels, count, as_text, self.dialect)))
        return table

    def read_for(
        self, encoding: Encoding, decoding: Decoding, as_text: Sequence[str] = ()
    ) -> Table:
        """Read a table for a trained model.

        What was text in training is text here, and its columns are held to training's.
        """
        if self.holds_images:
            require_scale_of_columns(images := self._read_arrays(), self.path, encoding)
            images = replace(images, labels=labels_like(images, decoding))
            return _announced(as_table(images, self.path, encoding.columns))
        texts = _texts_of(encoding, decoding)
        table = self.read([*texts, *as_text])
        _compare_width(table, encoding)
        if encoding.names:  # unnamed inputs cannot be told from targets yet
            check_columns(encoding, table)
        return table

    def if_large(
        self, as_text: Collection[str] = (), inputs: int | None = None
    ) -> PiecedTable | None:
        """Open a table that is too large to hold, to be read in pieces. Any other gives None."""
        if not self.path.is_file() or self.holds_sequences():
            return None
        if self.holds_images:
            return self._if_large_images(inputs)
        if (table := PiecedTable.if_large(self.path, as_text, self.dialect)) is None:
            return None
        _announced(table.read(slice(0, 0)))
        return table.with_targets(self._labels_of(table, as_text)) if self.labels else table

    def if_large_for(
        self, encoding: Encoding, decoding: Decoding, as_text: Sequence[str] = ()
    ) -> PiecedTable | None:
        texts = [*_texts_of(encoding, decoding), *as_text]
        if (table := self.if_large(texts, encoding.columns)) is not None:
            _compare_width(table.piece(slice(0, 0)), encoding)
            if self.holds_images:
                images = open_images(self.path, None, None, None, True)
                require_scale_of_columns(images, self.path, encoding)
        return table

    def _table(self, as_text: Collection[str]) -> Table:
        return read_table(self.path, as_text, self.dialect)

    def with_empty_rows(self) -> "DataFile":
        """Keep a table's rows of empty cells, so that each row gets its prediction."""
        if self.holds_images:
            return self
        return replace(self, dialect=replace(self.dialect, keeps_empty_rows=True))

    def _if_large_images(self, inputs: int | None) -> PiecedTable | None:
        if self.path.suffix.lower() != ".npy" or self.path.stat().st_size <= most_bytes_held():
            return None
        table = as_pieced_table(self.open_images(), self.path, inputs)
        _announced(table.read(slice(0, 0)))
        return table

    def _labels_of(self, table: PiecedTable, as_text: Collection[str]) -> PiecedTable:
        assert self.labels
        count = InputCount(table.source, len(table))
        if (pieced := PiecedTable.of_file(self.labels, self.dialect)) is not None:
            count.require(pieced.source, len(pieced))
            return pieced
        whole = _announced(read_labels(self.labels, count, as_text, self.dialect))
        return PiecedTable(whole.source, len(whole), whole.part)

    def _lack_of_labels(self, files: str | None) -> BrisknetError:
        other_way = f", or put the {files} in a folder for each class" if files else ""
        return BrisknetError(
            f"{self.path} has no labels. Give a file of them with {self.labels_flag}{other_way}."
        )

    def _read_arrays(self) -> ImageSet:
        """Open images for a model of tables, which takes arrays but no picture files.

        Pictures need resizing, and only a convolutional network remembers to what size.
        """
        if holds_pictures(self.path):
            raise BrisknetError(
                f"{self.path} is a folder or a picture, and a model for tables reads neither. "
                "For pictures, train --model lenet5, small_vgg, vgg16 or resnet8."
            )
        return self.open_images()


@dataclass(frozen=True)
class FrameSource(DataFile):
    """A data frame. Its `path` is only what messages call it."""

    frame: Any = field(default=None, compare=False)

    def require(self) -> None:
        pass

    @property
    def holds_images(self) -> bool:
        return False

    def test_part(self, labels: Path | None) -> None:
        return None

    def holds_sequences(self, stacked: bool = False) -> bool:
        return False

    def open_images(self, size: Size | None = None, encoding: Pixels | None = None) -> ImageSet:
        raise BrisknetError(f"the model takes images, and {self.path} is a data frame")

    def sequences_for(self, encoding: Windowed, targets: Sequence[str] = ()) -> SequenceSource:
        raise BrisknetError(f"the model takes sequences, and {self.path} is a data frame")

    def if_large(self, as_text: Collection[str] = (), inputs: int | None = None) -> None:
        return None

    def table_of(self, rows: Any) -> Table:
        """Convert the frame, or some of its rows."""
        return table_from(rows, str(self.path), replace(self.dialect, is_of_file=False))

    def _table(self, as_text: Collection[str]) -> Table:
        if not len(table := self.table_of(self.frame)):
            raise BrisknetError(f"{self.path} has no rows")
        return table


def _why_not_images(path: Path) -> str:
    """Say why a file does not hold images.

    The readers know best: it may be damaged, or a matrix that only needs reshaping.
    """
    try:
        open_images(path, None, None, None, False)
    except BrisknetError as error:
        return str(error)
    return f"{path} is a table"


def _refuse_dialect(dialect: Dialect, reason: str) -> None:
    for name, value in vars(dialect).items():
        if value != getattr(PLAIN, name):
            flag = "no-header" if name == "header" else dashed(name)
            raise BrisknetError(f"--{flag} is for {reason}")


def _announced(table: Table) -> Table:
    for each in table.remarks:
        remark(f"{table.source}: {each}")
    return table


def _texts_of(encoding: Encoding, decoding: Decoding) -> list[str]:
    sources = encoding.sources if isinstance(encoding, ByColumn) else ()
    sources += decoding.sources if isinstance(decoding, Regression) else ()
    texts = [each.name for each in sources if each.needs_spelling]
    by_name = isinstance(decoding, Classes) and decoding.labels.dtype.kind in "OU"
    return [*texts, *decoding.names] if by_name else texts


def _compare_width(table: Table, encoding: Encoding) -> None:
    """Remark if a table has more inputs than the model.

    FANN's and LIBSVM's files do not name their columns, so another problem's can seem to fit.
    """
    if isinstance(table, SparseTable):
        inputs = table.matrix.shape[1] if table.open_ended else 0
    else:
        inputs = len(table.columns) - len(table.targets) if table.targets and encoding.names else 0
    if inputs > encoding.columns:
        remark(
            f"{table.source} has {inputs:,} inputs, and the model uses only {encoding.columns:,}."
        )
