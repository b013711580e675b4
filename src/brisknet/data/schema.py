"""Deciding what each column of a table is, and so learning the table's encoding.

A column holds numbers, dates, categories or text, or it is ignored, with the reason kept for the
user. `SchemaInference` then chooses the primitives that turn it into inputs.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import (
    ColumnSettings,
    columns_in,
)
from brisknet.data import dates
from brisknet.data.cells import looks_numeric
from brisknet.data.column_source import Kind, Source
from brisknet.data.encoding import ByColumn, Selected
from brisknet.data.messages import counted
from brisknet.data.personal import has_identifier, identifiers_in
from brisknet.data.primitives import (
    FAR,
    Categories,
    Coded,
    Cycle,
    Missing,
    OneHot,
    Primitive,
    Squashed,
    Trend,
    Words,
    fit_cycles,
    fit_squashed,
    fit_standardised,
    fit_trend,
    subsample,
)
from brisknet.data.sparse import SparseTable, occupied_columns
from brisknet.data.table import MOST_COLUMNS, Column, Table
from brisknet.data.vocabulary import (
    category_counts,
    is_free_text,
    recurring,
    relevance,
    strongest,
    telling_words,
)
from brisknet.errors import BrisknetError
from brisknet.events import remark

MOST_CATEGORIES = 100_000
MOST_INDICATORS = 200
"""Without an embedding, so many of a column's commonest categories get an input each."""
_FEWEST_EMBEDDED = 9
_FEWEST_IDENTIFIERS = 20
_DENSE_ENOUGH = 0.25
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|key|uid)|idx|index|#|unnamed: 0(\.\d)?|column0|\.{3}1|_*index_level_0_*"
    r"|(row|record|serial|case|entry|respondent|participant|patient|customer|employee|invoice)"
    r"[\W_]?(id|no\.?|num|number)?|row[\W_]?names?|((s|sr|sl|lfd|roll)[\W_]*)?n[or]\.?)"
    r"|.*[a-z](Id|ID)"
)
_TIME = re.compile(
    r"(?i)(?<![a-z])(t|ts|time|timestamp|date|day|week|month|quarter|year|yr|period|step|epoch)s?"
    r"(?![a-z])"
)
_CLOCKS = (1800, 2200), (5e8, 3e9), (5e11, 3e12)
"""The ranges of years, and of Unix time in seconds and in milliseconds."""
_MOST_TRENDS = 8
_MOST_REORDERED = 100
"""The order of so few rows must not sway a fit."""

_ColumnInputs: TypeAlias = tuple[Source, list[Primitive]]


@dataclass(frozen=True)
class Roles:
    """The columns that the user wants dropped or taken for a certain kind, by name or number."""

    drop: Collection[str | int] = ()
    categorical: Collection[str | int] = ()
    numeric: Collection[str | int] = ()

    @classmethod
    def of(cls, settings: ColumnSettings) -> "Roles":
        return cls(*map(columns_in, (settings.drop, settings.categorical, settings.numeric)))

    @classmethod
    def behind(cls, encoding: ByColumn | Selected) -> "Roles":
        """Give the roles under which a table would be understood as the encoding's was."""
        if isinstance(encoding, Selected):
            return cls()
        drop = [each.name for each in encoding.sources if each.holds == "ignored"]
        numeric = [each.name for each in encoding.sources if each.holds == "numeric"]
        categorical = [
            each.name
            for each in encoding.primitives
            if isinstance(each, Categories)
            and any(looks_numeric(word) or has_identifier(word) for word in each.categories)
        ]
        return cls(drop, categorical, numeric)

    def among(self, table: Table) -> "Roles":
        """Keep the roles of the columns that a table has."""
        groups = self.drop, self.categorical, self.numeric
        return Roles(*([each for each in names if table.has(str(each))] for names in groups))

    def by_name(self, table: Table) -> dict[str, Kind]:
        kinds: dict[Kind, Collection[str | int]] = {
            "numeric": self.numeric,
            "categorical": self.categorical,
            "ignored": self.drop,
        }
        return {table.name_of(each): kind for kind, names in kinds.items() for each in names}


@dataclass(frozen=True)
class EncoderOptions:
    """What a kind of network can take as its inputs."""

    embeds: bool = False
    """Whether it takes squashed numbers and category codes, not standardised ones and one-hots."""
    keeps_constants: bool = False
    """Whether to keep constant columns, which may vary in the rows that are still to come."""
    keeps_empty: bool = False
    """Whether to keep empty columns as numbers, for a network that starts from a few rows."""
    sparse_inputs: int = 50_000
    takes_sparse: bool = True


@dataclass(frozen=True)
class SchemaInference:
    """Learns a table's encoding from its columns, its targets and what the user has said."""

    targets: NDArray[Any]
    """Each row's targets, as a `Dataset` holds them."""
    classifies: bool
    encoder_options: EncoderOptions
    roles: Roles = field(default_factory=Roles)

    def encoding_of(self, table: Table, named: bool) -> ByColumn | Selected:
        """Learn the encoding of all the columns but the targets, sparse or not."""
        if isinstance(table, SparseTable):
            rows, columns = table.matrix.shape
            if table.matrix.nnz < _DENSE_ENOUGH * rows * columns or columns > MOST_COLUMNS:
                return self._selection(table)
            return self.columns_of(table.spelt_out(), named=False)
        return self.columns_of(table, named)

    def columns_of(self, table: Table, named: bool) -> ByColumn:
        """Learn the encoding of a table that is not sparse, column by column."""
        told = self.roles.by_name(table)
        inputs = [each for name, each in table.columns.items() if name not in table.targets]
        has_choice = named and len(inputs) > 1
        readings = [self._reading(each, told.get(each.name), has_choice) for each in inputs]
        primitives = _with_few_trends(readings)
        if not primitives and not self.encoder_options.keeps_constants:
            keeping = replace(
                self, encoder_options=replace(self.encoder_options, keeps_constants=True)
            )
            return keeping.columns_of(table, named)
        if not primitives:
            reasons = "; ".join(f"{each.name!r}: {each.note}" for each, _ in readings[:5])
            raise BrisknetError(f"{table.source} has no inputs to learn from ({reasons})")
        if self.encoder_options.embeds:
            primitives.sort(key=_embedding_order)
        return ByColumn(tuple(source for source, _ in readings), tuple(primitives), named)

    def _reading(self, column: Column, told: Kind | None, has_choice: bool) -> _ColumnInputs:
        """Decide what a column is, and choose its primitives. `told` is what the user said."""
        if told == "ignored":
            return _ignored(column, "left out as asked")
        if told == "categorical":
            return self._categories(column, keeps_identifiers=True)
        if not told and (identifiers := identifiers_in(column)):
            return _left_out(column, identifiers)
        if column.declared_categorical and not told:
            return self._categories(column)
        if not told and dates.holds_dates(column):
            return self._numbers(Source.of(column, "date"), column)
        if not (told or column.holds_numbers() or column.holds_booleans()):
            return self._text(column) if is_free_text(column) else self._categories(column)
        if has_choice and not told and self._numbers_the_rows(column):
            return _ignored(column, "it numbers the rows")
        if not told:
            dates.refuse_six_digits(column)
        return self._numbers(Source.of(column), column)

    def _numbers(self, source: Source, column: Column) -> _ColumnInputs:
        numbers, name = source.numbers(column), source.name
        present = numbers[~np.isnan(numbers)]
        varies = len(present) > 0 and present.min() < present.max()
        primitives: list[Primitive] = []
        if not (len(present) or self.encoder_options.keeps_empty):
            return _ignored(column, "empty")
        if varies and self._may_have_trend(source, present) and (own := fit_trend(name, present)):
            primitives += own
        elif varies or self.encoder_options.keeps_constants:
            scaled = fit_squashed if self.encoder_options.embeds else fit_standardised
            primitives.append(scaled(name, present))
        if varies and source.holds == "date":
            primitives += fit_cycles(name, present)
        if 0 < len(present) < len(numbers):
            primitives.append(Missing(name))
        note = _oddities(numbers) or ("" if varies else "constant")
        return (replace(source, note=note), primitives) if primitives else _ignored(column, note)

    def _may_have_trend(self, source: Source, present: NDArray[np.float64]) -> bool:
        """Tell whether a regression's targets may follow a column beyond its training range.

        A network without an embedding takes its inputs unsquashed, and needs no help with that.
        """
        options = self.encoder_options
        if self.classifies or not options.embeds or options.keeps_empty:
            return False
        if len(present) < _FEWEST_IDENTIFIERS or np.isinf(present).any():
            return False
        return source.holds == "date" or _runs_on(source.name, present)

    def _categories(self, column: Column, keeps_identifiers: bool = False) -> _ColumnInputs:
        counts = category_counts(column, self.targets)
        common, seen = recurring(counts), len(counts)
        categories = [each for each in common if keeps_identifiers or not has_identifier(each)]
        if common and not categories:
            return _left_out(column, "identifiers")
        if len(categories) > MOST_CATEGORIES:
            raise BrisknetError(
                f"{column.source}, column {column.name!r}: {len(categories):,} categories are more "
                f"than the {MOST_CATEGORIES:,} allowed. Group them, or drop the column."
            )
        if not categories:
            return _ignored(column, "no value recurs" if seen else "empty")
        if seen == 1 and None not in column.words[0] and not self.encoder_options.keeps_constants:
            return _ignored(column, "constant")
        embedded = self.encoder_options.embeds and len(categories) >= _FEWEST_EMBEDDED
        kept = tuple(sorted(categories if embedded else categories[:MOST_INDICATORS]))
        note = f"{seen:,} values" + f", the commonest {len(kept):,} told apart" * (len(kept) < seen)
        if personal := len(common) - len(categories):
            note += f"; {personal:,} that identify people are left out"
        if respelt := len(column.words[0]) - (None in column.words[0]) - seen:
            note += f"; {counted(respelt, 'other spelling')} merged"
        usual = sum(counts[each] for each in kept if counts[each] > 1) / sum(counts.values())
        primitive = (Coded if embedded else OneHot)(column.name, kept, 1 - usual)
        return Source.of(column, "categorical", note), [primitive]

    def _text(self, column: Column) -> _ColumnInputs:
        if not (words := telling_words(column, self.targets)):
            return _ignored(column, "identifiers, or text that says nothing of the target")
        return Source.of(column, "text", f"{len(words)} words"), [Words(column.name, words)]

    def _numbers_the_rows(self, column: Column) -> bool:
        """Tell whether a column is an identifier or a counter, rather than a measurement.

        A counter gives away the class in a sorted file. In a regression it may well be time.
        """
        is_called_so = bool(_IDENTIFIER.fullmatch(column.name))
        if len(column.cells) < _FEWEST_IDENTIFIERS or not (is_called_so or self.classifies):
            return False
        numbers = column.numbers(allow_infinite=True)
        if is_called_so:
            return bool((numbers == numbers.round()).all() and len(set(numbers)) == len(numbers))
        if numbers[0] not in (0, 1):
            return False
        return bool((numbers == numbers[0] + column.places_in_source()).all())

    def _selection(self, table: SparseTable) -> Selected:
        """Choose the columns of a sparse matrix that say most about the targets, and scale them."""
        if self.roles.drop or self.roles.categorical:
            raise BrisknetError(f"{table.source} is sparse: columns cannot be dropped or recast")
        used, matrix = occupied_columns(table.matrix, table.source)
        scales = abs(matrix).max(axis=0).toarray().ravel()
        columns, dense = table.matrix.shape[1], not self.encoder_options.takes_sparse
        if self.encoder_options.keeps_empty and columns <= self.encoder_options.sparse_inputs:
            of_all = np.ones(columns)
            of_all[used] = scales
            return Selected(columns, np.arange(columns, dtype=np.int64), of_all, dense)
        matrix.data /= scales[matrix.indices]
        kept = strongest(
            relevance(matrix, self.targets), self.encoder_options.sparse_inputs, least=0
        )
        return Selected(columns, used[kept], scales[kept], dense)


def _left_out(column: Column, identifiers: str) -> _ColumnInputs:
    """Ignore a column of personal identifiers, and remark on it, since that is only a guess."""
    option = "--categorical or --numeric" if column.dialect.is_of_file else "categorical or numeric"
    remark(
        f"{column.source}, column {column.name!r}: left out as {identifiers}, which the model's "
        f"file would give away. To learn from it, name it in {option}."
    )
    return _ignored(column, identifiers)


def _ignored(column: Column, reason: str) -> _ColumnInputs:
    return Source(column.name, "ignored", reason), []


def _with_few_trends(readings: list[_ColumnInputs]) -> list[Primitive]:
    """List the columns' primitives. If many seem to run on, only the dates are taken to."""
    primitives = [each for _, own in readings for each in own]
    if sum(isinstance(each, Trend) for each in primitives) <= _MOST_TRENDS:
        return primitives
    kept = [source.name for source, _ in readings if source.holds == "date"][:_MOST_TRENDS]
    return [
        replace(each, limit=FAR) if isinstance(each, Squashed) and each.name not in kept else each
        for each in primitives
        if each.name in kept or not isinstance(each, Trend)
    ]


def _runs_on(name: str, present: NDArray[np.float64]) -> bool:
    """Tell whether numbers count time or steps: by their name, size, order or even spacing."""
    values, counts = np.unique(subsample(present), return_counts=True)
    are_whole = bool((values == values.round()).all())
    is_called_so = bool(_TIME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name)))
    if len(values) < 3 or (_IDENTIFIER.fullmatch(name) and not is_called_so):
        return False
    if any(low <= values[0] and values[-1] < high for low, high in _CLOCKS):
        return are_whole or is_called_so
    if len(values) < _FEWEST_IDENTIFIERS:
        return are_whole and is_called_so and values[-1] - values[0] + 1 == len(values)
    steps = np.diff(present)
    is_sorted = len(present) > _MOST_REORDERED and ((steps >= 0).all() or (steps <= 0).all())
    places = (values[-1] - values[0]) / np.diff(values).min() + 1
    is_even = len(values) > places / 2 and counts.max() <= 1.5 * np.ceil(counts.mean())
    return bool(is_called_so or is_sorted or is_even)


def _oddities(numbers: NDArray[np.float64]) -> str:
    counts = {"missing": np.isnan(numbers).sum(), "infinite": np.isinf(numbers).sum()}
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def _embedding_order(primitive: Primitive) -> int:
    """Rank a primitive by its sort of input, since kernels take each sort as one block."""
    if isinstance(primitive, Squashed | Cycle):
        return 0
    return 2 if isinstance(primitive, Coded) else 1
