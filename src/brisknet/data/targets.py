"""A table's target columns: which task they pose, and their values in the model's terms."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from brisknet.data import dates
from brisknet.data.cells import bare, looks_numeric, number_in, spelling_of, word_for
from brisknet.data.codes import words_of
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.notation import SECONDS, is_word
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError

MOST_CLASSES = 10_000
_MOST_NUMBERED_CLASSES = 30
"""More whole numbers than this are classes only if the name or their even shares say so."""
_FEWEST_IN_A_CURVE, _MOST_BRACKETS = 13, 7
_OF_CLASSES = frozenset(
    words_of(
        "class classes klasse classe clase category type kind species cluster group segment code "
        "id topic genre breed family letter subject speaker zip zipcode postcode region country"
    )
)
_OF_GRADES = frozenset(words_of("band bucket bin range tier level status label grade rating"))
"""After a quantity's name they make it none, as in price_range, and then the values decide."""
_OF_BRACKETS = frozenset(words_of("age income salary rent price cost size"))
"""These are often coded as a few brackets, numbered from 0 or 1."""
_PREPOSITIONS = frozenset(words_of("of by in at for"))
_OF_NUMBERING = frozenset(words_of("no nr num number idx index encoded"))
_OF_QUANTITIES = frozenset(
    words_of(
        "age count counts cnt quantity qty amount total sum price cost revenue sales sold units "
        "demand income salary rent years months weeks days hours minutes seconds duration tenure "
        "length width height weight size area distance depth speed temperature temp rings visits "
        "orders claims goals points children rooms bedrooms absences calls clicks defects "
        "accidents customers"
    )
)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,14}[1-9])?")
_COUNTING = frozenset(words_of("n num number nb"))


def target_columns(table: Table, names: Sequence[str]) -> list[Column]:
    """Find the columns that are named, or else those that the file marks, which may be none."""
    return list({table[each].name: table[each] for each in names or table.targets}.values())


def are_flags(columns: list[Column]) -> bool:
    """Tell whether all the columns hold only 0 and 1, and refuse any that holds text."""
    for each in columns:
        if not (each.holds_numbers() or each.holds_booleans()):
            raise BrisknetError(
                f"{each.source}, column {each.name!r}: several targets must all be numbers, or "
                "all 0 and 1. Train a model of its own for a column of classes."
            )
    return all(np.isin(each.numbers(), (0, 1)).all() for each in columns)


def are_one_hot(columns: list[Column]) -> bool:
    """Tell whether in every row one column has the higher of two values, and the rest the lower."""
    values = np.column_stack([each.numbers() for each in columns])
    return len(np.unique(values)) == 2 and bool(((values == values.max()).sum(axis=1) == 1).all())


def label_column(columns: list[Column]) -> Column:
    """Give the column of labels. Of several columns, the label is the number of the highest."""
    if len(columns) == 1:
        return columns[0]
    winners = np.column_stack([each.numbers() for each in columns]).argmax(axis=1)
    return Column(columns[0].source, "class", winners, places=columns[0].places)


def to_learn(column: Column, is_categorical: bool) -> Column:
    """Prepare a training target, and refuse a stray word among its numbers.

    A data frame has gaps of its own, so there the text NA is a label.
    """
    if is_categorical:
        column = column.changed(declared_categorical=True)
    if not column.is_text or column.declared_categorical:
        return column
    words, codes = column.words
    counts = np.bincount(codes)[[bool(word and not looks_numeric(word)) for word in words]]
    are_slips = 0 < counts.sum() <= min(len(codes) / 10, 2) and counts.max() == 1
    if column.holds_numbers() or (are_slips and any(map(looks_numeric, filter(None, words)))):
        column.numbers()
        return column.without_placeholders()
    return column if column.dialect.is_of_file or column.holds_booleans() else column.with_na(True)


def to_score(column: Column, decoding: Decoding) -> Column:
    """Prepare a target of a model that exists. NA is a label if the model has that class."""
    if not isinstance(decoding, Classes) or decoding.labels.dtype.kind in "iuf":
        column = column.without_placeholders()
    if isinstance(decoding, Regression) and decoding.sources:
        return decoding.sources[0].as_learnt(column)  # all have the same marks
    return column.with_na(isinstance(decoding, Classes) and "NA" in decoding.labels.tolist())


def holds_classes(column: Column) -> bool:
    """Tell whether a target is classes: text, or numbers whose name or shape says so."""
    if column.declared_categorical or not column.holds_numbers():
        return True
    numbers = column.numbers()
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    are_whole, recur = (values == values.round()).all(), len(values) <= counts.sum() // 2
    if len(values) <= 2 and are_whole:
        return True
    if column.is_text and (unit := column.numerals.unit) and not is_word(unit):
        return unit == SECONDS and recur and len(values) < _FEWEST_IN_A_CURVE
    named = _named_kind(column.name, values)
    if not recur or len(values) > MOST_CLASSES or named == "quantity":
        return False
    are_few = len(values) <= _MOST_NUMBERED_CLASSES
    if named == "classes" and are_whole:
        return True
    if column.is_text and _are_spelt_as_codes(column, are_whole) and (are_whole or are_few):
        return True
    if not are_whole:
        return False
    if are_few:
        return not _follow_a_curve(values, counts)
    if values[0] not in (0, 1) or values[-1] > len(values) or counts.min() < 3:
        return False
    is_label = "label" in words_of(column.name) and not _follow_a_curve(values, counts)
    return is_label or bool(counts.max() - counts.min() <= 1)


def _named_kind(name: str, values: NDArray[np.float64]) -> Literal["classes", "quantity"] | None:
    """Judge a target by the word that its name is about, as in age_group and age_at_death.

    An earlier word only tells of many different `values`: price_usd has them, sales_channel not.
    """
    words = words_of(name)
    if (len(words) > 1 and words[0] in _COUNTING) or "per" in words:
        return "quantity"
    words = words[:1] + list(takewhile(lambda word: word not in _PREPOSITIONS, words[1:]))
    *earlier, last = [word for word in words if word not in _OF_NUMBERING] or [""]
    if last in _OF_CLASSES:
        return "classes"
    if last in _OF_BRACKETS and values[0] in (0, 1) and values[-1] <= _MOST_BRACKETS:
        return None
    is_measured = len(values) >= _FEWEST_IN_A_CURVE and last not in _OF_GRADES
    if last in _OF_QUANTITIES or (is_measured and not _OF_QUANTITIES.isdisjoint(earlier)):
        return "quantity"
    return None


def _follow_a_curve(values: NDArray[np.float64], counts: NDArray[np.intp]) -> bool:
    """Tell whether neighbouring numbers are about as common, and the highest far rarer than others.

    Counts and measurements are so. The numbers of classes say nothing of their shares.
    """
    if len(values) < _FEWEST_IN_A_CURVE or counts.max() < 5 * counts[-2:].mean():
        return False
    heights = np.sqrt(counts) - np.sqrt(counts).mean()
    return bool(heights[1:] @ heights[:-1] > 0.5 * (heights @ heights))


def _are_spelt_as_codes(column: Column, are_whole: bool) -> bool:
    """Tell whether numbers have leading zeros, or differ only as 1.1 and 1.10 do."""
    words = list(filter(None, column.words[0]))
    if are_whole:
        return any(word.isdigit() and word[0] == "0" and len(word) > 1 for word in words)
    return len(set(map(number_in, words)) - {None}) < len(words) == sum(map(looks_numeric, words))


def labels(column: Column, like: NDArray[Any] | None = None) -> NDArray[Any]:
    """Give each row's label: a number if the classes `like`, or else the column, are numbers.

    Text is spelt as those classes are, or else as the column first has it.
    """
    if like is not None and like.dtype.kind == "M":
        return (dates.seconds(column) * 1e6).round().astype("M8[us]").astype(like.dtype)
    is_frames = like is None and not column.dialect.is_of_file
    if is_frames and (days := plain_dates(np.ma.getdata(column.cells))).dtype.kind == "M":
        return days
    numeric = _are_plain_numbers(column) if like is None else like.dtype.kind in "iuf"
    if numeric and column.cells.dtype.kind in "iu" and not np.ma.is_masked(column.cells):
        return np.asarray(column.cells)
    if numeric:
        numbers = column.numbers()
        whole = (numbers == numbers.round()).all() and np.abs(numbers).max() < 2**53
        return numbers.astype(np.int64) if whole else numbers
    words, codes = column.words
    is_frames_boolean = column.holds_booleans() and not column.dialect.is_of_file
    if is_frames_boolean and column.is_text:
        is_frames_boolean = not any(isinstance(each, str) for each in column.spellings[0])
    if is_frames_boolean if like is None else like.dtype.kind == "b":
        return np.array([str(word).lower() in ("true", "1") for word in words])[codes]
    written = map(spelling_of, column.spellings[0]) if like is None else like.tolist()
    spellings = {word_for(each): each for each in reversed(list(written))}
    if like is not None and not column.is_text:  # pandas has read 007 as 7
        spellings = _by_number(like.tolist()) | spellings
    return np.array([word and spellings.get(word, word) for word in words], object)[codes]


def plain_dates(given: NDArray[Any]) -> NDArray[Any]:
    """Turn labels that are all Python's dates or times into NumPy's, which are in UTC."""
    is_date = (isinstance(each, date) for each in given.flat)
    if given.dtype != object or not given.size or not all(is_date):
        return given
    times = [
        each.astimezone(UTC).replace(tzinfo=None) if getattr(each, "tzinfo", None) else each
        for each in given.flat
    ]
    unit = "M8[us]" if isinstance(times[0], datetime) else "M8[D]"
    return np.array(times, object).astype(unit).reshape(given.shape)


def _are_plain_numbers(column: Column) -> bool:
    """Tell whether the labels are numbers, or a text file's, which lose nothing as numbers."""
    if not (column.is_text and column.dialect.is_untyped):
        return column.cells.dtype.kind in "iuf"
    return all(_PLAIN_NUMBER.fullmatch(word) for word in column.words[0] if word)


def _by_number(classes: list[Any]) -> dict[str | None, Any]:
    """Map each number to the class that spells it, if only one does."""
    numbers = [word_for(number_in(str(each))) for each in classes]
    counts = Counter(numbers)
    return {number: each for number, each in zip(numbers, classes) if counts[number] == 1}


def classes_among(column: Column, as_spelt: bool = False) -> NDArray[Any]:
    """List a target's classes in order, and refuse too few or too many.

    Labels that differ only in letter case or the like are one class, unless `as_spelt`.
    """
    classes, counts = np.unique(labels(column), return_counts=True)
    if classes.dtype == object and not as_spelt:
        classes = _commonest_spellings(classes, counts)
    place = f"{column.source}, column {column.name!r}"
    if len(classes) < 2:
        raise BrisknetError(f"{place}: every row has the same label, so there is nothing to learn")
    if len(classes) > MOST_CLASSES:
        raise BrisknetError(
            f"{place}: {len(classes):,} classes are more than the {MOST_CLASSES:,} allowed"
        )
    return classes


@dataclass(frozen=True, eq=False)
class NumberedLabels:
    """A label for each of very many rows, kept as its number, and indexed like an array."""

    labels: NDArray[Any]
    numbers: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return np.asarray(self.labels[self.numbers[rows]])


def _commonest_spellings(classes: NDArray[Any], counts: NDArray[np.intp]) -> NDArray[Any]:
    """Keep each class's commonest spelling. Single letters stay apart, as a and A may differ."""
    chosen: dict[str, int] = {}
    for place in np.argsort(-counts, kind="stable").tolist():
        word = classes[place]
        chosen.setdefault(bare(word) if len(bare(word)) > 1 else word, place)
    return classes[sorted(chosen.values())]
