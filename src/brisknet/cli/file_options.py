"""The options that say how a table's file is written. Every command that reads one has them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from brisknet.cli.options import option
from brisknet.data.dialect import DateOrder, Dialect


def _dialect(
    sep: Annotated[
        str | None, option("Between fields, such as ';', tab or space.", metavar="MARK")
    ] = None,
    decimal: Annotated[str | None, option("The decimal mark: '.' or ','.", metavar="MARK")] = None,
    thousands: Annotated[str | None, option("The mark between thousands.", metavar="MARK")] = None,
    skip_rows: Annotated[int, option("Lines above the header, such as a title.", min=0)] = 0,
    no_header: Annotated[bool, option("The first row is data.", "--no-header")] = False,
    encoding: Annotated[str | None, option("Such as cp1252 or utf-16.", metavar="NAME")] = None,
    sheet: Annotated[str | None, option("Of a workbook.", metavar="NAME")] = None,
    missing: Annotated[
        list[str] | None, option("Another mark for no value; may be repeated.", metavar="MARK")
    ] = None,
    date_order: Annotated[DateOrder | None, option("What 01/02/2024 means.")] = None,
) -> Dialect:
    marks = tuple(missing or ())
    return Dialect(
        sep, decimal, thousands, skip_rows, encoding, sheet, not no_header, marks, date_order
    )


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """The command's parameter `dialect` stands for all those options."""
    own, added = inspect.signature(command).parameters, inspect.signature(_dialect).parameters

    @wraps(command)
    def with_dialect(**given: Any) -> None:
        dialect = _dialect(**{name: given.pop(name) for name in added})
        command(**given, dialect=dialect)

    parameters = [each for each in (own | added).values() if each.name != "dialect"]
    with_dialect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_dialect.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_dialect
