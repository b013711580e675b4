"""From a model and a table to each column's importance and effect, and the model's errors."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.api.destinations import plot_file
from brisknet.api.evaluation import model_of
from brisknet.api.inputs import rows
from brisknet.api.inputs.examples import Examples, RowExamples
from brisknet.api.inputs.sources import DataFile
from brisknet.api.reports import Result, table_lines
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.requests import ExplainRequest
from brisknet.data.cells import Dialect
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import ByColumn
from brisknet.data.messages import counted
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.typical import typical_rows
from brisknet.events import Listener, inform, listening, remark
from brisknet.experiments import explanation_figure
from brisknet.experiments.curves import ranking_curves, residuals_by_size
from brisknet.experiments.effects import LEAK, effect_of, explained_alone
from brisknet.experiments.explanations import Explainer, explained_columns
from brisknet.model.model import Model

Report = dict[str, Any]

_MOST_POINTS, _MOST_SCORED_FLOATS = 1000, 1 << 22
_FEWEST_EXPLAINED = 30
_MOST_PRINTED, _MOST_EFFECTS_PRINTED = 30, 8


def explain(request: ExplainRequest, listener: Listener) -> Result:
    """Explain a model on the request's rows, and draw that if there is a plot."""
    hardware = Hardware(request.threads, request.device)
    hardware.require()
    explained_columns(model := model_of(request))
    data = DataFile.of(request.data, Dialect.of(request), request.labels, "evaluation")
    with listening(listener) as remarks:
        plot, sources = request.plot, [data.path, request.labels]
        if isinstance(request.model, Path):
            sources.append(request.model)
        if plot or request.names_outputs:
            default = Path(f"{request.model.stem if not plot else ''}-explained.png")
            plot = plot_file(plot, default, request.force, *sources)
        features, examples = rows.with_any_targets(data, model, request.target)
        if examples is None:
            inform(f"{data.path} has no targets, so errors and leaks are not looked for.")
        unlabelled = Dataset.whole(features, np.empty(0))
        report = explained(Predictor(model), hardware, examples or unlabelled, request.rows)
        assert report
        for each in leaks_in(report):
            remark(each)
        if plot:
            explanation_figure.draw(report, plot)
            inform(f"The plot is in {plot}.")
    return Result(report | {"remarks": remarks}, list(_lines(report)))


def explained(
    predictor: Predictor,
    hardware: Hardware,
    given: RowExamples | Dataset,
    most_rows: int,
    most_work: float = math.inf,
) -> Report | None:
    """Explain a model on some rows, or give None if a few would take over `most_work`.

    That is in multiply-adds. A `Dataset` stands for rows without targets.
    """
    model = predictor.model
    most = max(most_rows, _MOST_SCORED_FLOATS // max(model.encoding.width, model.decoding.width))
    examples = given.sample(most) if isinstance(given, RowExamples) else None
    data = examples.dataset(model.decoding) if examples else given
    assert isinstance(data, Dataset)
    typical = typical_rows(model.encoding, data) if model.typical is None else model.typical
    assert typical is not None
    explainer = Explainer(predictor, hardware, typical)
    affordable = most_work / explainer.multiply_adds - len(typical)
    if affordable < _FEWEST_EXPLAINED:
        return None
    chosen = np.random.default_rng(0).permutation(data.samples)[: int(min(most_rows, affordable))]
    features = data.matrix(np.sort(chosen))
    contributions = explainer.contributions(features)
    positive = _positive(model, data if examples else None)
    title, base, signed = _focus(explainer, contributions, positive)
    columns, every = [], data.matrix(data.samples) if examples else features
    for number, share in enumerate(explainer.shares(contributions).tolist()):
        place, inputs = list(explainer.columns.items())[number]
        alone = explained_alone(every[:, inputs], data.targets[data.samples]) if examples else None
        encoding = model.encoding
        columns.append(
            {
                "name": explainer.names[place],
                "holds": encoding.sources[place].holds
                if isinstance(encoding, ByColumn)
                else "numeric",
                "importance": share,
                "alone": alone and max(0.0, min(1.0, alone)),
                "may_leak": len(explainer.columns) > 1 and (alone or 0) >= LEAK,
                "effect": effect_of(encoding, place, features, signed[:, number]),
            }
        )
    columns.sort(key=lambda each: -each["importance"])
    report = {"rows": len(features), "explains": title, "base": base, "columns": columns}
    return report | (_errors(explainer, examples, data, positive) if examples else {})


def leaks_in(report: Report) -> list[str]:
    """Give a remark for each column that may give the target away."""
    return [
        f"The column {each['name']!r} alone predicts the target almost perfectly. If it is only "
        "known afterwards, it is a leak: train without it, with --drop."
        for each in report["columns"]
        if each["may_leak"]
    ]


def residuals(predictor: Predictor, examples: Examples, hardware: Hardware) -> Report:
    """Give the points of a regression's residual plot, which is of its first target."""
    if not isinstance(decoding := predictor.model.decoding, Regression):
        return {}
    both = examples.sample(_MOST_POINTS).actual_and_predicted(predictor, hardware)
    points = np.column_stack([each[:, 0] for each in both])
    points = points[np.isfinite(points).all(axis=1)]
    actual, predicted = points[:: max(1, math.ceil(len(points) / _MOST_POINTS))].T.tolist()
    encoding = predictor.model.encoding  # a forecast has an output for each step ahead
    names = encoding.names if isinstance(encoding, Lagged) else decoding.names
    return {
        "rows": len(actual),
        "targets": (names or ())[:1],
        "actual": actual,
        "predicted": predicted,
    }


def _positive(model: Model, data: Dataset | None) -> int | None:
    """Give the class to be found, if there are two."""
    classes = model.decoding
    if not (isinstance(classes, Classes) and len(classes.labels) == 2):
        return None
    numbers = data.targets[data.samples].ravel() if data else np.arange(2)
    return classes.positive(np.array([np.sum(numbers == each) for each in range(2)]))


def _focus(
    explainer: Explainer, contributions: Any, positive: int | None
) -> tuple[str, float, Any]:
    """Choose the one output whose effects are shown, and give its name, base and contributions.

    It is the positive class, or else the class that varies most, or the first target.
    """
    decoding, base = explainer.predictor.model.decoding, explainer.base
    if not isinstance(decoding, Classes):
        name = decoding.names[0] if decoding.names else "the prediction"
        name = name if isinstance(decoding, Regression) else f"the probability of {name}"
        return name, float(base[0]), contributions[..., 0]
    if decoding.width == 1:
        base = np.array([1 - base[0], base[0]])
        contributions = np.concatenate([-contributions, contributions], axis=-1)
    place = int(np.abs(contributions).sum(axis=(0, 1)).argmax()) if positive is None else positive
    label = decoding.labels.tolist()[place]
    return f"the probability of {label}", float(base[place]), contributions[..., place]


def _errors(
    explainer: Explainer, examples: RowExamples, data: Dataset, positive: int | None
) -> Report:
    """Give residuals, or the curves of the positive class, or those of all classes pooled."""
    predictor, hardware = explainer.predictor, explainer.hardware
    if isinstance(decoding := predictor.model.decoding, Regression):
        both = (each[:, 0] for each in examples.actual_and_predicted(predictor, hardware))
        points = residuals(predictor, examples, hardware)
        return {"residuals": points, "by_prediction": residuals_by_size(*both)}
    outputs = predictor.outputs_at(data.features, data.samples, hardware)
    probabilities, targets = (
        decoding.probabilities(outputs).astype(float),
        data.targets[data.samples],
    )
    are_true = targets > 0
    if isinstance(decoding, Classes):
        are_true = targets.reshape(-1, 1) == np.arange(len(decoding.labels))
    own = slice(None) if positive is None else positive
    return ranking_curves(probabilities[:, own].ravel(), are_true[:, own].ravel())


def _lines(report: Report) -> Iterator[str]:
    columns = report["columns"]
    yield from table_lines(
        [
            {
                "column": each["name"],
                "importance": f"{each['importance']:.1%}",
                "explains_alone": None if each["alone"] is None else f"{each['alone']:.0%}",
                "": "possible leak" if each["may_leak"] else "",
            }
            for each in columns[:_MOST_PRINTED]
        ]
    )
    if (rest := len(columns) - _MOST_PRINTED) > 0:
        yield f"And {counted(rest, 'more column')}, which --json lists."
    yield ""
    yield f"Effects on {report['explains']}, from a base of {report['base']:.4g}:"
    for each in columns[:_MOST_EFFECTS_PRINTED]:
        yield ""
        yield from table_lines(
            [
                {
                    "value": _spelt(it["value"], each["holds"]),
                    "rows": it["rows"],
                    "effect": it["effect"],
                }
                for it in each["effect"]
            ]
            or [{"value": None}],
            each["name"],
        )
    if curve := report.get("precision_recall"):
        steps = np.unique(np.searchsorted(curve["recall"], np.arange(1, 10) / 10)).tolist()
        yield from ["", *table_lines([{name: curve[name][at] for name in curve} for at in steps])]
    if groups := report.get("calibration") or report.get("by_prediction"):
        yield from ["", *table_lines(groups)]


def _spelt(value: float | str, holds: str) -> float | str:
    if holds != "date" or isinstance(value, str):
        return value
    return str(np.datetime64(round(value), "s")).partition("T")[0]
