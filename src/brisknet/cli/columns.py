"""Telling how a table's columns and its task were understood."""

from collections.abc import Iterable

from brisknet.cli.output import remark
from brisknet.data.cells import bare
from brisknet.data.decoding import Classes, Decoding, Flags
from brisknet.data.encoding import ByColumn, Encoding, Selected
from brisknet.data.primitives import Coded, OneHot
from brisknet.data.table import Table

_MOST_LINES = 60


def explain(table: Table, encoding: Encoding, decoding: Decoding) -> None:
    named = _some([repr(name) for name in decoding.names], 4)
    remark(f"{table.source}: {len(table):,} rows. Target {named}: {_goal(decoding)}.")
    if isinstance(decoding, Classes) and decoding.labels.dtype == object:
        _point_out_twins(decoding.labels.tolist(), "classes")
    if isinstance(encoding, Selected):
        remark(f"Sparse inputs: {encoding.width:,} of its {encoding.columns:,} columns are used.")
    if not isinstance(encoding, ByColumn):
        return
    sources = encoding.sources
    if len(sources) > _MOST_LINES:
        for kind, names in by_kind(encoding).items():
            remark(f"{kind.capitalize()} columns: {len(names):,} ({_some(names, 8)})")
        sources = tuple(each for each in sources if each.holds != "numeric")[:_MOST_LINES]
    width = max((len(each.name[:40]) for each in sources), default=0)
    for each in sources:
        remark(f"  {each.name[:40]:{width}}  {each.holds:11}  {each.note}".rstrip())
    for primitive in encoding.primitives:
        if isinstance(primitive, OneHot | Coded):
            _point_out_twins(primitive.categories, f"categories of {primitive.name!r}")
    remark("To overrule any of that: --drop, --categorical, --numeric, --task.")


def by_kind(encoding: Encoding) -> dict[str, list[str]]:
    if not isinstance(encoding, ByColumn):
        numbers = encoding.kept if isinstance(encoding, Selected) else range(encoding.width)
        return {"numeric": list(encoding.names or map(str, numbers))}
    kinds: dict[str, list[str]] = {}
    for each in encoding.sources:
        kinds.setdefault(each.holds, []).append(each.name)
    return kinds


def _point_out_twins(words: Iterable[str], what: str) -> None:
    """They are not merged, since a and A may well be meant to differ."""
    first: dict[str, str] = {}
    for word in words:
        if (twin := first.setdefault(bare(word), word)) != word:
            remark(f"{twin!r} and {word!r} count as two {what}, though they look alike.")
            return


def _goal(decoding: Decoding) -> str:
    if isinstance(decoding, Classes):
        labels = _some([str(each)[:20] for each in decoding.labels.tolist()], 6)
        return f"classification into {len(decoding.labels):,} classes ({labels})"
    if isinstance(decoding, Flags):
        return f"multi-label classification with {decoding.width} labels"
    quantities = "a quantity" if decoding.width == 1 else f"{decoding.width} quantities"
    return f"regression of {quantities}"


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
