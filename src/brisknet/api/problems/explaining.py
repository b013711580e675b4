"""Telling how a table's columns, images or sequences, and the task, were understood."""

from collections.abc import Iterable
from typing import Any, get_args

import numpy as np

from brisknet.api.inputs.images import shape_text
from brisknet.data.cells import first_twins
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import ByColumn, Encoding, Pixels, Selected, Shaped, Windowed
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Role
from brisknet.data.images import ImageSet
from brisknet.data.messages import counted
from brisknet.data.primitives import Coded, OneHot
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.windows import Framed
from brisknet.data.table import Table
from brisknet.events import inform, remark

_MOST_LINES = 60
_FEW_CLASSES = 10


def explain(table: Table, encoding: Encoding, decoding: Decoding) -> None:
    named = _some([repr(name) for name in decoding.names], 4)
    inform(f"{table.source}: {counted(len(table), 'row')}. Target {named}: {_goal(decoding)}.")
    if isinstance(decoding, Classes) and decoding.labels.dtype == object:
        point_out_twins(decoding.labels.tolist(), "classes")
    _point_out_odd_targets(table, decoding)
    if isinstance(encoding, Selected):
        inform(f"Sparse inputs: {encoding.width:,} of its {encoding.columns:,} columns are used.")
    if not isinstance(encoding, ByColumn):
        return
    sources = encoding.sources
    if len(sources) > _MOST_LINES:
        for kind, names in _by_kind(encoding).items():
            inform(f"{kind.capitalize()} columns: {len(names):,} ({_some(names, 8)})")
        notable = (each for each in sources if each.holds != "numeric" and each.note != "constant")
        sources = tuple(notable)[:_MOST_LINES]
    width = max((len(each.name[:40]) for each in sources), default=0)
    for each in sources:
        inform(f"  {each.name[:40]:{width}}  {each.holds:11}  {each.note}".rstrip())
    for primitive in encoding.primitives:
        if isinstance(primitive, OneHot | Coded):
            point_out_twins(primitive.categories, f"categories of {primitive.name!r}")
    inform("To overrule any of that: --drop, --categorical, --numeric, --task.")


def explain_images(images: ImageSet, source: str, classes: Classes) -> None:
    count, shape = len(images.pixels), f"{shape_text(images)} (height x width x channels)"
    inform(f"{source}: {count:,} images of {shape}, for {_goal(classes)}.")
    if classes.labels.dtype.kind == "U":
        point_out_twins(classes.labels.tolist(), "classes")
    if len(classes.labels) > max(count / 2, _FEW_CLASSES):
        remark("Most classes have a single image, so little can be learnt. Are the labels right?")


def explain_windows(source: str, framed: Framed, decoding: Decoding) -> None:
    encoding, sequences = framed.encoding, counted(len(framed.names), "sequence")
    features = counted(len(encoding.mean), "log-mel band" if encoding.sound else "feature")
    inform(
        f"{source}: {sequences} with {framed.lengths.sum():,} frames of {features}, "
        f"in windows of {encoding.framing.length:,}. "
        f"Each {framed.labelled} has a label, for {_goal(decoding)}."
    )


def describe_inputs(encoding: Encoding) -> dict[str, Any]:
    if isinstance(encoding, Windowed):
        return _describe_windows(encoding)
    if isinstance(encoding, Lagged):
        steps = {"lags": encoding.lags, "horizon": encoding.horizon}
        series = [each.name for each in encoding.sources]
        return {"series": series, **steps, "differences": encoding.differenced}
    if isinstance(encoding, PanelEncoding):
        roles = {role: encoding.named(role) for role in get_args(Role)[1:] if encoding.named(role)}
        steps = {"lags": encoding.lags, "horizon": encoding.horizon}
        return (
            steps
            | {"seasons": list(encoding.seasons) or None, "calendar": bool(encoding.cycles)}
            | roles
        )
    if isinstance(encoding, Pixels):
        return dict(zip(("height", "width", "channels"), encoding.shape))
    if isinstance(encoding, Shaped) and len(encoding.shape) > 1:
        return {"shape": "x".join(map(str, encoding.shape))}
    return _by_kind(encoding)


def _describe_windows(encoding: Windowed) -> dict[str, Any]:
    framing, sound = encoding.framing, encoding.sound
    return {
        "window": framing.length,
        "features": len(encoding.mean),
        "label_offset": framing.label_offset,
        "normalise": framing.normalisation,
        "pad": framing.pad,
        "labelled": encoding.labelled,
        **({"sample_rate": sound.rate} if sound else {}),
        **(_by_kind(encoding.table) if encoding.table else {}),
    }


def _by_kind(encoding: Encoding) -> dict[str, list[str]]:
    if not isinstance(encoding, ByColumn):
        numbers = encoding.kept if isinstance(encoding, Selected) else range(encoding.width)
        return {"numeric": list(encoding.names or map(str, numbers))}
    kinds: dict[str, list[str]] = {}
    for each in encoding.sources:
        kinds.setdefault(each.holds, []).append(each.name)
    return kinds


def _point_out_odd_targets(table: Table, decoding: Decoding) -> None:
    if isinstance(decoding, Classes) and len(decoding.labels) > max(len(table) / 2, _FEW_CLASSES):
        remark("Most classes have a single row, so little can be learnt. Is that the right target?")
    for name in decoding.names if isinstance(decoding, Regression) else ():
        numbers = table[name].numbers()
        if np.nanmin(numbers) == np.nanmax(numbers):
            remark(f"The target {name!r} is the same in every row.")


def point_out_twins(words: Iterable[str], what: str) -> None:
    if twins := first_twins(words):
        remark(f"{twins[0]!r} and {twins[1]!r} count as two {what}, though they look alike.")


def _goal(decoding: Decoding) -> str:
    if isinstance(decoding, Classes):
        labels = _some([str(each)[:20] for each in decoding.labels.tolist()], 6)
        return f"classification into {len(decoding.labels):,} classes ({labels})"
    if isinstance(decoding, MultiLabel):
        return f"multi-label classification with {decoding.width} labels"
    quantities = "a quantity" if decoding.width == 1 else f"{decoding.width} quantities"
    return f"regression of {quantities}"


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
