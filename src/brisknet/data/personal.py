"""Recognising what identifies a person, so that it stays out of models and their exports.

A model holds its categories and words verbatim, and is handed to people who never saw the table.
Most identifiers are known by their form. Names and bare digits are known by their column's name.
"""

import re
from collections import Counter

from brisknet.data.table import Column

_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_STREETS = "street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|court|ct|place|way|terrace"
_FORMS = {
    "e-mail addresses": r"[\w.%+'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d]{2,24}",
    "card or account numbers": r"""
        (?:\d{4}[ -]){3}\d{4} | 3\d{3}[ -]\d{6}[ -]\d{5}
        | (?-i:[A-Z]{2}\d\d(?:[ ]?[A-Z\d]{4})(?:[ ]?\d{4}){2}(?:[ ]?[A-Z\d]{1,4}){0,5})""",
    "social security numbers": r"\d{3}-\d\d-\d{4} | (?-i:[A-Z]{2}(?:[ ]?\d\d){3}[ ]?[A-D])",
    "network addresses": rf"""
        (?=\d\d){_OCTET}(?:\.{_OCTET}){{3}}
        | [\da-f]{{2}}(?:[:-][\da-f]{{2}}){{5}}
        | [\da-f]{{4}}(?::[\da-f]{{1,4}}){{7}}
        | [\da-f]{{4}}(?::[\da-f]{{1,4}}){{0,5}}::[\da-f:]{{1,30}}""",
    "phone numbers": r"""
        (?: \+(?!\d+\.\d+(?![\d.]))[1-9](?:[ .()-]{0,3}\d){8,14}  # international, and no decimal
        | (?:1[ -])?\(\d{2,5}\)[ ]?\d{3,5}[ -]?\d{3,4}
        | (?:(?:00)?1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}
        | (?!\d\d[./-]\d\d[./-](?:19|20)\d\d\b|0\.)0(?=\d{1,4}[ ./-])(?:[ ./-]?\d){9,12}  # no date
        ) (?:[ ]?(?:x|ext\.?[ ]?)\d{1,5})?""",
    "street addresses": rf"""
        \d{{1,5}}[a-z]?,?(?![ ](?:wheel|bed))  # not "4 Wheel Drive" or "3 Bed Terrace"
        (?:[ ](?-i:[A-Z\d])[\w.'-]{{0,30}}){{1,3}}[ ](?:{_STREETS})
        | (?:\w{{1,30}}[ -]?)(?:stra(?:ß|ss)e|str\.|straat|gasse)[ ]\d{{1,4}}[a-z]?
        | \d{{1,4}},?[ ]rue(?:[ ][\w'-]{{1,30}}){{1,4}}""",
}
_KINDS = list(_FORMS)
_IDENTIFIER = re.compile(
    r"(?<![\w+])(?<!\d[.:/-])(?:{})(?![\w]|[.:/-]\d)".format(
        "|".join(f"({form}\n)" for form in _FORMS.values())
    ),
    re.IGNORECASE | re.VERBOSE,
)
_CLUE = re.compile(r"[\d@]")
"""Every form has one, and most categories and sentences have none."""

_NUMBER = r"(?:[ ]?(?:number|num|no|nr))?[ ]?\d?"
_COLUMNS = {
    "people's names": r"""
        (?:first|last|middle|full|sur|fore|given|family|maiden|user|customer|client|patient
        |employee|student|person|contact)[ ]?name""",
    "addresses": r"address(?:[ ]?(?:line[ ]?)?\d)? | e[ ]?mail",
    "phone numbers": rf"(?:(?:tele|cell|mobile)?phone|mobile|tel|fax|msisdn){_NUMBER}",
    "personal numbers": rf"""
        (?:ssn|social[ ]?security|passport|iban|credit[ ]?card){_NUMBER}
        | national[ ]?(?:id|insurance){_NUMBER}
        | (?:card|account|licen[cs]e|nhs)[ ]?(?:number|num|no|nr)""",
}
_OF_DIGITS = ("phone numbers", "personal numbers")
_FEWEST_DIGITS, _MOST_CHOICES, _SAMPLED_ROWS = 6, 30, 500


def identifiers_in(column: Column) -> str | None:
    """Name the kind of identifier that most of the column's cells are, if they are any."""
    kind_by_name = _kind_by_name(column.name)
    if column.cells.dtype.kind not in ("OUSTiuf" if kind_by_name in _OF_DIGITS else "OUST"):
        return None
    words, codes = column.part(slice(None, None, len(column.cells) // _SAMPLED_ROWS + 1)).words
    cells = [word for code in codes.tolist() if (word := words[code]) is not None]
    kinds = Counter(filter(None, map(_kind_of_cell, cells)))
    if 2 * kinds.total() > len(cells):
        return kinds.most_common(1)[0][0]
    if kind_by_name in _OF_DIGITS:
        return kind_by_name if 2 * sum(map(_is_long_number, cells)) > len(cells) else None
    if kind_by_name and len(column.words[0]) > _MOST_CHOICES and not column.holds_numbers():
        return kind_by_name
    return None


def has_identifier(text: str) -> bool:
    return bool(_CLUE.search(text) and _IDENTIFIER.search(text))


def without_identifiers(text: str | None) -> str | None:
    return _IDENTIFIER.sub(" ", text) if text and _CLUE.search(text) else text


def _kind_of_cell(text: str) -> str | None:
    """Name the identifier that fills much of a cell. A sentence that has one is worth reading."""
    found = _IDENTIFIER.search(text)
    return _KINDS[(found.lastindex or 1) - 1] if found and 3 * len(found[0]) > len(text) else None


def _kind_by_name(name: str) -> str | None:
    """Guess from a name's last words: `home_phone` holds phone numbers, and `phone_model` not."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    fitting = (
        kind for kind, form in _COLUMNS.items() if re.search(rf"\b(?:{form})$", words, re.VERBOSE)
    )
    return next(fitting, None)


def _is_long_number(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= _FEWEST_DIGITS and not re.fullmatch(r"-?\d*\.\d+", text)
