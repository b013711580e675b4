"""A model's scores on rows with known targets, each beside the score of a trivial baseline.

They are summed over parts of the rows, so that memory does not grow with the data. The baseline is
the best constant guess for the very rows that are scored: their majority, or their mean.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import Moments
from brisknet.data.decoding import Classes, Decoding, MultiLabel, OwnLoss
from brisknet.expressions import NUMPY

Figures: TypeAlias = dict[str, Any]

_LOWEST_PROBABILITY = 1e-15
_STANDARD_ERRORS, _LOG_LIKELIHOOD = 2.5, 2.0
"""A lead over the baseline that is smaller than these may be chance."""
_MOST_CLASSES_SHOWN, _OTHERS = 40, "(others)"
_MOST_THRESHOLDS = 1 << 20


class Scores:
    """Sums a model's scores from its outputs, whatever its task."""

    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding
        self._own: ClassScores | MultiLabelScores | RegressionScores
        if isinstance(decoding, Classes):
            self._own = ClassScores(decoding)
        elif isinstance(decoding, MultiLabel):
            self._own = MultiLabelScores(decoding)
        else:
            self._own = RegressionScores(decoding.loss)

    def add(self, outputs: NDArray[np.float32], answers: NDArray[Any]) -> None:
        if isinstance(self._own, RegressionScores):
            self._own.add(self._decoding.decode(outputs), answers)
        else:
            self._own.add(outputs, answers)

    def adding(
        self, parts: Iterable[NDArray[np.float32]], answers: NDArray[Any]
    ) -> Iterator[NDArray[np.float32]]:
        """Pass on the parts of some outputs, and add each with its share of the answers."""
        done = 0
        for outputs in parts:
            self.add(outputs, answers[done : (done := done + len(outputs))])
            yield outputs

    def figures(self) -> Figures:
        return self._own.figures()


class ClassScores:
    """Sums the log-loss and the confusion matrix, and for two classes how well they are ranked."""

    def __init__(self, classes: Classes) -> None:
        self._classes, self._loss = classes, 0.0
        self._pairs = Counter[tuple[int, int]]()
        """The rows of each actual and predicted class. One that the model lacks is -1."""
        self._ranking = _Ranking() if len(classes.labels) == 2 else None

    def add(self, outputs: NDArray[np.float32], answers: NDArray[Any]) -> None:
        classes, count = self._classes, len(self._classes.labels)
        actual, probabilities = classes.numbers(answers), classes.probabilities(outputs)
        self._loss += _log_loss(probabilities[np.arange(len(actual)), actual] * (actual >= 0))
        codes = actual.astype(np.int64) * count + classes.winners(outputs)
        for code, rows in zip(*(each.tolist() for each in np.unique(codes, return_counts=True))):
            self._pairs[divmod(code, count)] += rows
        if self._ranking:
            self._ranking.add(probabilities[actual >= 0, 1], actual[actual >= 0] == 1)

    def figures(self) -> Figures:
        (actual, predicted), counts = np.transpose(list(self._pairs)), list(self._pairs.values())
        classes, rows = len(self._classes.labels), sum(counts)
        sizes = np.bincount(actual + 1, counts, classes + 1)[1:]
        right = sum(count for (one, other), count in self._pairs.items() if one == other)
        unknown = np.zeros(rows - int(sizes.sum()))
        guessing = -np.dot(sizes, np.log(np.maximum(sizes, 1) / rows)) + _log_loss(unknown)
        own = _label_figures(rows, right, self._loss)
        baseline = _label_figures(rows, sizes.max(), guessing)
        beats = _beats_majority(own, baseline, rows)
        if self._ranking and sizes.all():
            positive = self._classes.positive(sizes)
            own |= self._detection(positive, self._ranking)
            baseline |= {"auc": 0.5, "average_precision": float(sizes[positive] / sizes.sum())}
            chance = math.sqrt((sizes.sum() + 1) / (12 * sizes.prod()))  # Mann and Whitney's
            beats |= own["auc"] - 0.5 > _STANDARD_ERRORS * chance
        if (decision := self._classes.decision) and decision.costs:
            wrong = [self._pairs[each, 1 - each] for each in range(2)]
            own["cost"] = float(np.dot(wrong, decision.costs) / rows)
            baseline["cost"] = float(min(sizes * decision.costs) / rows)
        confusion = _confusion(self._classes, sizes, actual, predicted, counts)
        return {"rows": rows, **own, **_beside("majority", baseline, beats), "confusion": confusion}

    def _detection(self, positive: int, ranking: "_Ranking") -> Figures:
        """Score the finding of one class. Precision is None if that is never predicted."""
        found = self._pairs[positive, positive]
        claimed, present = (
            sum(rows for pair, rows in self._pairs.items() if pair[side] == positive)
            for side in (1, 0)
        )
        threshold = self._classes.threshold
        return {
            "positive": self._classes.plain_labels()[positive],
            **ranking.figures(positive),
            "precision": found / claimed if claimed else None,
            "recall": found / present,
        } | ({"f1": 2 * found / (claimed + present), "threshold": threshold} if threshold else {})


class MultiLabelScores:
    """Sums accuracy, for which all of a row's labels must be right, and the labels' log-loss."""

    def __init__(self, decoding: MultiLabel) -> None:
        self._decoding, self._right, self._loss = decoding, 0, 0.0
        self._patterns, self._ones = Counter[bytes](), np.zeros(decoding.width)

    def add(self, outputs: NDArray[np.float32], answers: NDArray[Any]) -> None:
        flags, shares = self._decoding.encode(answers) > 0, self._decoding.probabilities(outputs)
        self._right += int((self._decoding.decode(outputs) == flags).all(axis=1).sum())
        self._loss += _log_loss(np.where(flags, shares, 1 - shares)) / self._decoding.width
        self._ones += flags.sum(axis=0)
        patterns, counts = np.unique(np.packbits(flags, axis=1), axis=0, return_counts=True)
        self._patterns.update(dict(zip(map(bytes, patterns), counts.tolist())))

    def figures(self) -> Figures:
        rows = self._patterns.total()
        sizes = np.array([self._ones, rows - self._ones])
        guessing = -(sizes * np.log(np.maximum(sizes, 1) / rows)).sum(axis=0).mean()
        own = _label_figures(rows, self._right, self._loss)
        baseline = _label_figures(rows, max(self._patterns.values()), guessing)
        beats = _beats_majority(own, baseline, rows)
        return {"rows": rows, **own, **_beside("majority", baseline, beats)}


class RegressionScores:
    """Sums the errors of a regression.

    R squared is the mean over the outputs, with 0 for a constant one. A model that has a `loss`
    of its own is judged by that, beside the constant that was best in training.
    """

    def __init__(self, loss: OwnLoss | None = None) -> None:
        self._loss, self._losses = loss, np.zeros(3)
        """The sums of the model's loss, of the constant's, and of their difference squared."""
        self._squares: Any = 0.0
        self._sizes: Any = 0.0
        self._answers: Moments | None = None

    def add(self, predicted: NDArray[Any], answers: NDArray[Any]) -> None:
        answers = answers.reshape(len(answers), -1).astype(np.float64)
        errors, own = predicted.reshape(answers.shape) - answers, Moments.of(answers)
        self._squares += np.square(errors).sum(axis=0)
        self._sizes += np.abs(errors).sum(axis=0)
        self._answers = self._answers.merged(own) if self._answers else own
        if loss := self._loss:
            guesses = predicted.reshape(answers.shape), np.broadcast_to(loss.guesses, answers.shape)
            with np.errstate(all="ignore"):  # a target may lie outside the loss's range
                ours, theirs = (loss.formula(NUMPY, it, answers).mean(axis=1) for it in guesses)
                self._losses += ours.sum(), theirs.sum(), np.square(ours - theirs).sum()

    def figures(self) -> Figures:
        assert self._answers
        rows, _, spread = self._answers
        explained = np.where(spread > 0, 1 - self._squares / np.where(spread > 0, spread, 1), 0)
        baseline = {"rmse": float(np.sqrt(np.mean(spread) / rows)), "r2": 0.0}
        by_chance = -math.expm1(-2 * _LOG_LIKELIHOOD / rows)
        own = {
            "rows": rows,
            "rmse": float(np.sqrt(self._squares.mean() / rows)),
            "mae": float(self._sizes.mean() / rows),
            "r2": float(explained.mean()),
        }
        if not (self._loss and np.isfinite(self._losses).all()):
            return own | _beside("mean", baseline, explained.mean() > by_chance)
        name, (ours, theirs, squares) = self._loss.name, self._losses.tolist()
        chance = math.sqrt(max(0, squares - (ours - theirs) ** 2 / rows))
        beats = theirs - ours > _LOG_LIKELIHOOD * chance
        baseline[name] = theirs / rows
        return own | {name: ours / rows} | _beside("best constant", baseline, beats)


class _Ranking:
    """Counts the rows of two classes at each probability of the second.

    Past a million different probabilities, they are rounded to five decimals of their logits.
    """

    def __init__(self) -> None:
        self._thresholds, self._counts = np.empty(0), np.empty((2, 0))

    def add(self, probabilities: NDArray[Any], is_second: NDArray[np.bool_]) -> None:
        shares = probabilities.astype(float).clip(1e-300, 1 - 1e-16)
        logits = np.append(self._thresholds, np.log(shares / (1 - shares)))
        logits = logits.round(5) if len(logits) > _MOST_THRESHOLDS else logits
        counts = np.hstack([self._counts, [~is_second, is_second]])
        self._thresholds, places = np.unique(logits, return_inverse=True)
        self._counts = np.array([np.bincount(places, each) for each in counts])

    def figures(self, positive: int) -> Figures:
        """Give the area under the ROC curve, and the average precision of finding one class."""
        others, own = self._counts[:, ::-1] if positive else self._counts[::-1]
        found, mistaken = own.cumsum(), others.cumsum()
        return {
            "auc": float(np.dot(others, found - own / 2) / (found[-1] * mistaken[-1])),
            "average_precision": float(np.dot(own, found / (found + mistaken)) / found[-1]),
        }


def _beside(name: str, baseline: Figures, beats: object) -> Figures:
    return {"baseline": {"name": name, **baseline}, "beats_baseline": bool(beats)}


def _log_loss(probabilities: NDArray[Any]) -> float:
    return -float(np.log(np.maximum(probabilities, _LOWEST_PROBABILITY), dtype=float).sum())


def _label_figures(rows: int, right: float, loss: float) -> Figures:
    accuracy = float(right / rows)
    return {"accuracy": accuracy, "error": 1 - accuracy, "log_loss": abs(float(loss / rows))}


def _beats_majority(own: Figures, baseline: Figures, rows: int) -> bool:
    """Tell whether the accuracy or the log-loss is better by more than chance explains."""
    chance = math.sqrt(baseline["accuracy"] * baseline["error"] / rows)
    return bool(
        own["accuracy"] - baseline["accuracy"] > _STANDARD_ERRORS * chance
        or rows * (baseline["log_loss"] - own["log_loss"]) > _LOG_LIKELIHOOD
    )


def _confusion(
    classes: Classes,
    sizes: NDArray[Any],
    actual: NDArray[Any],
    predicted: NDArray[Any],
    counts: list[int],
) -> Figures:
    """Lay out a row for each actual class. The rarest, and those that the model lacks, are one."""
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES_SHOWN])
    places = np.full(len(sizes) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    matrix = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(matrix, (places[actual], places[predicted]), counts)
    names = [*map(str, classes.labels[shown].tolist()), _OTHERS]
    size = len(shown) + bool(matrix[-1].any() or matrix[:, -1].any())
    return {"classes": names[:size], "matrix": matrix[:size, :size].tolist()}


def shortfall(scores: Figures, rows: str) -> str | None:
    """Say so if a model is no better than its baseline. `rows` are those that were scored."""
    baseline = scores["baseline"]
    if not scores["beats_baseline"]:
        if "error" in scores and 2 * scores["error"] < baseline["error"]:
            return (
                "There are too few rows to tell whether the model beats its baseline: it leads on "
                f"{rows}, but chance could explain that."
            )
        guess = f"always predicting the {baseline['name']}"
        if "season" in baseline:
            guess = "repeating the latest value"
            if baseline["season"] > 1:
                guess = f"the better of seasonal naive and {guess}"
        return (
            f"The model does not beat its baseline: on {rows} it is no better than {guess}, "
            "beyond what chance explains."
        )
    if "threshold" in scores or scores.get("accuracy", 1) > baseline.get("accuracy", 0):
        return None
    finding = f", and it finds no {scores['positive']!r}" if scores.get("recall") == 0 else ""
    return (
        f"The model's accuracy does not beat its baseline: on {rows} it is no higher than the "
        f"majority's share{finding}. Its probabilities do tell the classes apart, so use those"
        + (", or train with a threshold or with balanced class weights." if finding else ".")
    )
