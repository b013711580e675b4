"""Training, prediction and scoring where X is `Windows` or `Lags`, and not a table of samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Finish, Predictor
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding, Windowed
from brisknet.data.primitives import subsample
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.windows import Framed, pooled
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs, lags, windows
from brisknet.estimators.lags import Lags
from brisknet.estimators.windows import Windows
from brisknet.model.model import Model
from brisknet.training.job import TrainingJob

Arranged: TypeAlias = Windows | Lags
Outputs: TypeAlias = NDArray[Any] | list[NDArray[Any]]


class Targets(NamedTuple):
    """How an estimator treats its y."""

    are_numbers: bool
    decoding: Callable[[NDArray[Any], Any], Decoding]
    sample_weights: Callable[[NDArray[Any], Decoding, Any], NDArray[np.float32] | None]
    are_rates: bool = False
    are_of_clips: bool = False
    """Its network is convolutional."""


def arranged(X: Any, encoding: Encoding | None) -> Arranged | None:
    """Give X as `Windows` or `Lags` if it is one, or if the model was trained on one."""
    kind = {Windowed: Windows, Lagged: Lags}.get(type(encoding))
    if not isinstance(X, Arranged):
        return kind(X) if kind else None
    if encoding and type(X) is not kind:
        raise BrisknetError(f"the model was not trained on {type(X).__name__}, so cannot take them")
    return X


def job_for(
    X: Arranged, rows: inputs.FitArguments, terms: Model | TrainingJob | None, targets: Targets
) -> TrainingJob:
    if isinstance(X, Windows):
        return _job_of_windows(X, rows, terms, targets)
    if not targets.are_numbers:
        raise BrisknetError("Lags are for regressors. To classify a signal, use Windows.")
    series = lags.laid_out(X, _of(Lagged, terms), with_targets=True)
    _refuse_answers(rows)
    decoding = terms.decoding if terms else series.decoding(targets.are_rates)
    return TrainingJob(series.encoding, decoding, series.dataset(decoding))


def unlabelled(X: Windows, model: Model) -> Dataset:
    use = windows.Use(needs_labels=False, prefer_test=True)
    return windows.framed(X, _of(Windowed, model), use).unlabelled()


def outputs(X: Arranged, predictor: Predictor, hardware: Hardware, finish: Finish) -> Outputs:
    if isinstance(X, Windows):
        return windows.outputs(X, _of(Windowed, predictor.model), predictor, hardware, finish)
    return lags.forecasts(X, _of(Lagged, predictor.model), predictor, hardware)


def outcomes(
    X: Arranged, rows: inputs.FitArguments, predictor: Predictor, hardware: Hardware
) -> tuple[NDArray[Any], NDArray[Any], Any]:
    """Give the targets, predictions and weights of each sequence, window or forecast."""
    decoding = (model := predictor.model).decoding
    if isinstance(X, Lags):
        _refuse_answers(rows)
        return *lags.outcomes(X, _of(Lagged, model), predictor, hardware), None
    framed, weights = _labelled(X, rows, model, prefer_test=True)
    parts = predictor.parts_at(framed.rows, framed.samples, hardware)
    if framed.labelled == "sequence":
        parts = pooled(decoding, parts, framed.counts)
    predicted = np.concatenate(list(map(decoding.decode, parts)))
    assert framed.labels is not None
    if framed.labelled == "sequence":
        return framed.labels, predicted, weights
    weights = None if weights is None else framed.spread(weights, "frame", framed.samples)
    return framed.spread(framed.labels, "frame", framed.samples), predicted, weights


def _job_of_windows(
    X: Windows, rows: inputs.FitArguments, terms: Model | TrainingJob | None, targets: Targets
) -> TrainingJob:
    as_clips = targets.are_of_clips and not terms
    framed, weights = _labelled(X, rows, terms, isinstance(terms, TrainingJob), as_clips)  # X_val
    framed = framed.as_clips(X.window is not None) if as_clips else framed
    per = framed.labelled
    assert framed.labels is not None and per
    labels = inputs.target_array(framed.labels, len(framed.labels), targets.are_numbers)
    framed, classes = replace(framed, labels=labels), rows.classes
    if classes is None and labels.ndim == 1 and not targets.are_numbers:
        classes = framed.classes() if rows.y is None else framed.distinct_labels()
    decoding = terms.decoding if terms else targets.decoding(subsample(labels), classes)
    if isinstance(decoding, Classes):
        decoding.encode(framed.distinct_labels())  # which refuses a label that it lacks
    data = framed.dataset(decoding)
    if (weights := targets.sample_weights(labels, decoding, weights)) is not None:
        data = replace(data, sample_weights=framed.for_every_row(weights, per))
    if data.spans and rows.groups is not None:
        data = replace(data, spans=replace(data.spans, groups=rows.group_numbers(len(data.spans))))
    encoding = terms.encoding if terms else replace(framed.encoding, labelled=per)
    return TrainingJob(encoding, decoding, data)


def _labelled(
    X: Windows,
    rows: inputs.FitArguments,
    terms: Model | TrainingJob | None,
    prefer_test: bool,
    as_clips: bool = False,
) -> tuple[Framed, Any]:
    """Cut the sequences into labelled windows, and give any weights, one for each label."""
    known = terms.decoding.labels if terms and isinstance(terms.decoding, Classes) else ()
    use = windows.Use(rows.y is None, prefer_test, tuple(map(str, known)), as_clips)
    framed = windows.framed(X, _of(Windowed, terms), use)
    if rows.y is not None:
        labels, per = windows.aligned(rows.y, framed, "y")
        framed = replace(framed, labels=labels, labelled=per)
    if not framed.labelled:
        raise BrisknetError("X has no labels of its own, so y must be given")
    if rows.sample_weight is None:
        return framed, None
    weights, per = windows.aligned(rows.sample_weight, framed, "sample_weight")
    if per == "frame" != framed.labelled:
        raise BrisknetError("y has a label for each sequence, and so must sample_weight")
    return framed, weights if per == framed.labelled else np.repeat(weights, framed.lengths)


def _refuse_answers(rows: inputs.FitArguments) -> None:
    if not (rows.y is None and rows.sample_weight is None and rows.groups is None):
        raise BrisknetError("a series holds its own answers: give no y, sample_weight or groups")


def _of(kind: type, terms: Model | TrainingJob | None) -> Any:
    assert terms is None or isinstance(terms.encoding, kind)
    return terms and terms.encoding
