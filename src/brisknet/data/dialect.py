"""What a user may say about how a file is written."""

from dataclasses import dataclass
from typing import Self

from brisknet.config.requests import DateOrder, Request
from brisknet.errors import BrisknetError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Dialect:
    """Its fields are options of the command line, and messages call them by those names."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    header: bool = True
    missing: tuple[str, ...] = ()
    """Marks for a missing value, besides the usual ones."""
    date_order: DateOrder | None = None
    is_of_file: bool = True
    """Otherwise the cells came from Python, and advice must not name the command line's options."""

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls(
            *(request.sep, request.decimal, request.thousands, request.skip_rows, request.encoding),
            *(request.sheet, not request.no_header, tuple(request.missing), request.date_order),
        )

    def __post_init__(self) -> None:
        for field in ("sep", "thousands"):
            given = getattr(self, field)
            object.__setattr__(self, field, given and _SEPARATOR_NAMES.get(given.lower(), given))
        object.__setattr__(self, "missing", tuple(mark.strip() for mark in self.missing))
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise BrisknetError(f"--sep must be one character, tab or space, not {self.sep!r}")
        if self.decimal not in (None, ".", ","):
            raise BrisknetError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.thousands not in (None, ",", ".", "'", " "):
            raise BrisknetError(
                f"--thousands must be ',', '.', an apostrophe or space, not {self.thousands!r}"
            )
        if self.thousands == self.point:
            raise BrisknetError(f"--decimal and --thousands cannot both be {self.point!r}")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise BrisknetError(
                f"--encoding must name an encoding such as cp1252 or utf-16, not {self.encoding!r}"
            ) from None

    @property
    def point(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")


PLAIN = Dialect()
IN_MEMORY = Dialect(is_of_file=False)
