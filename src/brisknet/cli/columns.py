"""Telling how a table's columns and its task were understood."""

from brisknet.cli.output import remark
from brisknet.data.decoding import Classes, Decoding, Flags
from brisknet.data.encoding import ByColumn, Encoding, Selected
from brisknet.data.table import Table

_MOST_LINES = 60


def explain(table: Table, encoding: Encoding, decoding: Decoding) -> None:
    named = _some([repr(name) for name in decoding.names], 4)
    remark(f"{table.source}: {len(table):,} rows. Target {named}: {_goal(decoding)}.")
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
    remark("To overrule any of that: --drop, --categorical, --numeric, --task.")


def by_kind(encoding: Encoding) -> dict[str, list[str]]:
    if not isinstance(encoding, ByColumn):
        numbers = encoding.kept if isinstance(encoding, Selected) else range(encoding.width)
        return {"numeric": list(encoding.names or map(str, numbers))}
    kinds: dict[str, list[str]] = {}
    for each in encoding.sources:
        kinds.setdefault(each.holds, []).append(each.name)
    return kinds


def _goal(decoding: Decoding) -> str:
    if isinstance(decoding, Classes):
        labels = _some([str(each)[:20] for each in decoding.labels.tolist()], 6)
        return f"classification into {len(decoding.labels):,} classes ({labels})"
    if isinstance(decoding, Flags):
        return f"multi-label classification with {decoding.width} labels"
    return "regression of " + (
        "a quantity" if decoding.width == 1 else f"{decoding.width} quantities"
    )


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
