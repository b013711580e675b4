"""The quick way through a large CSV file: DuckDB parses each block of lines that is regular."""

import re
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import MISSING_MARKS
from brisknet.data.dialect import Dialect

_JOINED_DIGITS = re.compile(r"_(?<=\d_)\d")
"""DuckDB would read 2020_01 as a number."""


def parse_block(
    lines: Sequence[str], separator: str, are_texts: Sequence[bool], dialect: Dialect
) -> list[NDArray[Any]] | None:
    """The columns, or None if anything in the lines needs a closer look."""
    import duckdb

    # With one more field on each line, neither an empty line nor a spare empty field can pass.
    text = "".join(lines).replace("\n", f"{separator}0\n")
    spaced_quotes = '"' in text and f'{separator} "' in text
    joined_digits = "_" in text and _JOINED_DIGITS.search(text)
    if dialect.thousands or separator == " " or spaced_quotes or joined_digits:
        return None
    types = ["VARCHAR" if is_text else "DOUBLE" for is_text in (*are_texts, False)]
    marks = [f"{space}{mark}" for mark in (*MISSING_MARKS, *dialect.missing) for space in ("", " ")]
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            *fetched, _ = (
                database.read_csv(
                    BytesIO(text.encode()),
                    auto_detect=False,
                    header=False,
                    columns={f"c{place}": kind for place, kind in enumerate(types)},
                    sep=separator,
                    quotechar='"',
                    escapechar='"',
                    decimal=dialect.point,
                    na_values=marks,
                )
                .fetchnumpy()
                .values()
            )
    except duckdb.Error:
        return None
    columns = [
        np.ma.filled(each, "" if is_text else np.nan) for each, is_text in zip(fetched, are_texts)
    ]
    # A row without a number may be an empty one, or the header again.
    numbers = [~np.isnan(each) for each, is_text in zip(columns, are_texts) if not is_text]
    return columns if np.any(numbers, axis=0).sum() == len(lines) else None
