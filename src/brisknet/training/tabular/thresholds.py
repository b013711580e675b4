"""Choosing when to predict one of two classes, from the probabilities of held-out rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import TabularSettings, aim_of
from brisknet.data.by_label import numbers_by_label
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decision, Decoding
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.events import remark
from brisknet.training.job import TrainingJob

Floats = NDArray[np.float64]

_BINS, _FURTHEST = 641, 16.0
"""The logits at which a threshold is tried."""
_BLUR = 1.5
"""Logits are blurred by this over the fifth root of the rarer class's rows, as in a kernel density.

A score is ragged where those are few, and its highest point would be luck.
"""


def needs_held_out_rows(settings: TabularSettings) -> bool:
    """Tell whether a threshold is to be chosen, and not just taken."""
    aim = settings.threshold is not None and aim_of(settings.threshold)
    return settings.costs is not None or bool(aim and aim[0])


def with_decision(settings: TabularSettings, job: TrainingJob) -> Decoding:
    """Give the job's decoding with its positive class and any threshold, after checking that.

    A threshold that is still to be chosen stays what it was.
    """
    classes, is_asked = job.decoding, settings.threshold is not None or settings.costs is not None
    if not (isinstance(classes, Classes) and len(classes.labels) == 2):
        if is_asked:
            raise BrisknetError("a threshold or costs are for a target of two classes")
        return classes
    decision = classes.decision or Decision(classes.positive(class_sizes(job.data)))
    if settings.costs is not None:
        decision = replace(decision, costs=_costs(settings.costs, classes))
    elif is_asked:
        given = None if needs_held_out_rows(settings) else float(str(settings.threshold))
        decision = Decision(decision.positive, given or decision.threshold)
    return replace(classes, decision=decision)


def class_sizes(data: Dataset) -> NDArray[np.intp]:
    """Count the samples of each of two classes."""
    pieces = (data.targets[data.samples[each]] for each in in_pieces(len(data)))
    seconds = sum(map(np.count_nonzero, pieces))
    return np.array([len(data) - seconds, seconds])


def chosen(
    settings: TabularSettings, job: TrainingJob, held: Dataset, outputs: NDArray[np.float32]
) -> Classes:
    """Give the job's classes with the threshold that suits the held-out rows' outputs best."""
    classes = job.decoding
    assert isinstance(classes, Classes) and classes.decision
    decision, numbers = classes.decision, held.targets[held.samples].ravel().astype(np.intp)
    if len(np.unique(numbers)) < 2:
        raise BrisknetError(
            "No threshold can be chosen, as the held-out rows lack one of the classes. "
            "Give it as a number."
        )
    weights = np.ones(len(held)) if held.sample_weights is None else held.chosen_weights()
    if job.class_weights is not None:
        weights = weights / job.class_weights.clip(1e-30)[numbers]
    assert weights is not None
    shares = classes.probabilities(outputs.astype(float))[:, decision.positive].clip(1e-7, 1 - 1e-7)
    logits, is_positive = np.log(shares / (1 - shares)), numbers == decision.positive
    name, least = aim_of(settings.threshold) or ("cost", None)
    blur = 0 if least else _BLUR * min(1, logits.std()) / np.bincount(numbers).min() ** 0.2
    cuts = np.linspace(-_FURTHEST, _FURTHEST, _BINS)
    found, mistaken = (
        _above(cuts, logits[it], weights[it], blur) for it in (is_positive, ~is_positive)
    )
    merits = _merits(name, found, mistaken, decision)
    best = _reaching(name, least, merits, found) if least else _middle_of_best(merits)
    threshold = float(f"{1 / (1 + np.exp(-cuts[best])):.7g}")
    return replace(classes, decision=replace(decision, threshold=threshold))


def _costs(given: str | Mapping[object, float], classes: Classes) -> tuple[float, ...]:
    pairs = [given] if isinstance(given, str) else [f"{key}={it}" for key, it in given.items()]
    by_label = numbers_by_label(pairs, classes, "costs")
    costs = tuple(by_label.get(each, 1.0) for each in classes.labels.tolist())
    if not all(costs):
        raise BrisknetError("costs must be above 0, or one class would always be predicted")
    return costs


def _above(cuts: Floats, logits: Floats, weights: Floats, blur: float) -> Floats:
    """Give the weight of the rows above each cut. The first is below them all."""
    heights = np.bincount((cuts.searchsorted(logits) - 1).clip(0), weights, len(cuts))
    if blur > 0:
        kernel = np.exp(-np.square((cuts[:, None] - cuts) / blur) / 2)
        heights = kernel @ (heights / kernel.sum(axis=0))
    return np.asarray(heights[::-1].cumsum()[::-1])


def _merits(name: str, found: Floats, mistaken: Floats, decision: Decision) -> Floats:
    """Give a score at each cut, from the weights of the positive and the other rows above it."""
    missed, passed, claimed = found[0] - found, mistaken[0] - mistaken, found + mistaken
    match name:
        case "cost":
            costs = decision.costs[decision.positive], decision.costs[1 - decision.positive]
            return np.asarray(-np.dot(costs, [missed, mistaken]))
        case "f1":
            return np.asarray(found / (found[0] + claimed))
        case "accuracy":
            return np.asarray(found + passed)
        case "balanced_accuracy":
            return np.asarray(found / found[0] + passed / mistaken[0])
        case "mcc":
            spread = claimed * (missed + passed)
            return np.asarray((found * passed - mistaken * missed) / np.sqrt(spread.clip(1e-9)))
        case "recall":
            return np.asarray(found / found[0])
    return np.asarray(found / claimed.clip(1e-30))


def _middle_of_best(merits: Floats) -> int:
    """Choose among the best cuts, which are many if a gap parts the classes."""
    (best,) = np.nonzero(merits >= merits.max() - 1e-9 * np.ptp(merits))
    return int(best[len(best) // 2])


def _reaching(name: str, least: float, merits: Floats, found: Floats) -> int:
    """Choose the highest cut with enough recall, or the lowest with enough precision."""
    if len(enough := np.flatnonzero(merits >= least)):
        return int(enough[-1 if name == "recall" else 0])
    best = int(np.where(found >= found[0] / 20, merits, 0).argmax())
    remark(
        f"No threshold gives a precision of {least:g} on held-out rows. The one that is chosen "
        f"gives {merits[best]:.2g}."
    )
    return best
