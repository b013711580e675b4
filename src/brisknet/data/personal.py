"""Recognising what identifies a person, so that it stays out of models and their exports.

A model holds its categories and words verbatim, and is handed to people who never saw the table.
Most identifiers are known by their form. Where the form could be something else, such as a name or
bare digits, the column's name decides.
"""

import re
from collections import Counter
from typing import NamedTuple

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
        (?=(?:\d\d?\.){{0,3}}\d{{3}})  # with a part of three digits, which few versions have
        {_OCTET}(?:\.{_OCTET}){{3}}(?:[:/]\d{{1,5}})?
        | [\da-f]{{2}}(?:[:-][\da-f]{{2}}){{5}}
        | [\da-f]{{4}}(?::[\da-f]{{1,4}}){{7}}
        | [\da-f]{{4}}(?::[\da-f]{{1,4}}){{0,5}}::[\da-f:]{{1,30}}""",
    "phone numbers": r"""
        (?: \+(?!\d+\.\d+(?![\d.]))[1-9](?:[ .()-]{0,3}\d){8,14}  # international, and no decimal
        | 00[1-9]\d{0,2}[ -](?:[ .()-]{0,3}\d){8,12}
        | (?:1[ -])?\(\d{2,5}\)[ ]?\d{3,5}[ -]?\d{3,4}
        | (?:(?:00)?1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}
        | (?!\d\d[./-]\d\d[./-](?:19|20)\d\d\b|0\.)0(?=\d{1,4}[ ./-])(?:[ ./-]?\d){9,12}  # no date
        ) (?:[ ]?(?:x|ext\.?[ ]?)\d{1,5})?""",
    "street addresses": rf"""
        (?!(?:19|20)\d\d\b)\d{{1,5}}[a-z]?,?(?![ ](?:wheel|bed|lane\b))  # as in 4 Wheel Drive
        (?:[ ](?-i:[A-Z][a-z][\w.'-]{{0,30}}|[A-Z]{{3,30}}|\d+(?:st|nd|rd|th)|[NSEW]\.?)){{1,3}}
        [ ](?:{_STREETS})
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

_MOST_CHOICES, _SAMPLED_ROWS = 30, 500


class _ColumnRule(NamedTuple):
    """A kind of identifier that is known by its column's name, and by most of its cells."""

    kind: str
    name: str
    """A pattern for the name's words, in lower case and with a space between them."""
    cell: str
    needs_many: bool = False
    """A column of few values is only a choice, such as whether to send e-mail."""


_NUMBER, _WORDS = r"(?:[ ]?(?:number|num|no|nr))", r".*[^\W\d].*"
_WHOSE = "home|work|office|primary|secondary|contact|customer|client|user|patient|employee"
_COLUMN_RULES = (
    _ColumnRule(
        "phone numbers",
        rf"""phone|msisdn|\bcontact{_NUMBER}
        | ^(?:(?:{_WHOSE})[ ]?)?(?:mobile|cell|tel|fax){_NUMBER}?[ ]?\d?$""",
        r"(?!\d+\.\d+$)(?:[ +./()-]*\d){8,15}",
    ),
    _ColumnRule(
        "personal numbers",
        rf"""\b(?:ssn|social[ ]?security|passport|iban|national[ ]?(?:id|insurance)){_NUMBER}?$
        | \b(?:card|account|licen[cs]e|nhs){_NUMBER}$ | ^credit[ ]?card$""",
        r"(?!\d+\.\d+$)(?:\D*\d){6,34}\D*",
    ),
    _ColumnRule("network addresses", r"\b(?:ip|addr)\b", r"(?:\d{1,3}\.){3}\d{1,3}(?:[:/]\d+)?"),
    _ColumnRule(
        "people's names",
        rf"""\b(?:first|last|middle|full|sur|fore|given|family|maiden|student|person
        |{_WHOSE})[ ]?name$""",
        _WORDS,
        needs_many=True,
    ),
    _ColumnRule("people's names", "^name$", r"[A-Z][a-z]+(?: [A-Z]\.?)? [A-Z][a-z'-]+", True),
    _ColumnRule(
        "addresses",
        r"\b(?:address(?:[ ]?(?:line[ ]?)?\d)?|street|e[ ]?mail(?:[ ]?id)?)$",
        _WORDS,
        needs_many=True,
    ),
)


def identifiers_in(column: Column) -> str | None:
    """Name the kind of identifier that most of the column's cells are, if they are any."""
    rules = _rules_for(column.name)
    if column.cells.dtype.kind not in ("OUSTiuf" if rules else "OUST"):
        return None
    words, codes = column.part(slice(None, None, len(column.cells) // _SAMPLED_ROWS + 1)).words
    cells = [word for code in codes.tolist() if (word := words[code]) is not None]
    kinds = Counter(filter(None, map(_kind_of_cell, cells)))
    if 2 * kinds.total() > len(cells):
        return kinds.most_common(1)[0][0]
    for rule in rules:
        fitting = sum(bool(re.fullmatch(rule.cell, each)) for each in cells)
        if 4 * fitting > 3 * len(cells) and (
            not rule.needs_many or len(column.words[0]) > _MOST_CHOICES
        ):
            return rule.kind
    return None


def has_identifier(text: str) -> bool:
    return bool(_CLUE.search(text) and _IDENTIFIER.search(text))


def without_identifiers(text: str | None) -> str | None:
    return _IDENTIFIER.sub(" ", text) if text and _CLUE.search(text) else text


def _kind_of_cell(text: str) -> str | None:
    """Name the identifier that fills much of a cell. A sentence that has one is worth reading."""
    found = _IDENTIFIER.search(text)
    return _KINDS[(found.lastindex or 1) - 1] if found and 3 * len(found[0]) > len(text) else None


def _rules_for(name: str) -> list[_ColumnRule]:
    """Find the rules that a column's name fits, whether it is in snake case or camel case."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    return [rule for rule in _COLUMN_RULES if re.search(rule.name, words, re.VERBOSE)]
