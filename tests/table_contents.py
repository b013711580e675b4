"""A table as plain lists, to compare with what a test expects."""

import numpy as np

from brisknet.data import dates


def contents(table, as_words=False):
    return {name: _cells(column, as_words) for name, column in table.columns.items()}


def _cells(column, as_words):
    if not as_words and dates.holds_dates(column):
        values = dates.seconds(column)
    elif not as_words and column.holds_numbers():
        values = column.numbers()
    else:
        words, codes = column.words
        return [words[code] for code in codes]
    return [None if np.isnan(value) else value for value in values.tolist()]
