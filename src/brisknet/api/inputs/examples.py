"""Samples whose targets are known, and the scores of a model on them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.arrays import Moments
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, MultiLabel, lenient_targets
from brisknet.data.features import Features
from brisknet.data.scratch import in_pieces, joined

_LOWEST_PROBABILITY = 1e-15


class Scores:
    """Sums a model's scores over parts of the rows, for either classes or quantities."""

    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding
        self._own = LabelScores(decoding) if isinstance(decoding, Classes | MultiLabel) else None
        self._errors = RegressionScores()

    def add(self, outputs: NDArray[np.float32], answers: NDArray[Any]) -> None:
        if self._own:
            self._own.add(outputs, answers)
        else:
            self._errors.add(self._decoding.decode(outputs), answers)

    def adding(
        self, parts: Iterable[NDArray[np.float32]], answers: NDArray[Any]
    ) -> Iterator[NDArray[np.float32]]:
        """Pass on the parts of some outputs, and add each with its share of the answers."""
        done = 0
        for outputs in parts:
            self.add(outputs, answers[done : (done := done + len(outputs))])
            yield outputs

    def figures(self) -> dict[str, Any]:
        return (self._own or self._errors).figures()


class LabelScores:
    """Sums accuracy and log-loss. With several labels, a row is right if all of them are."""

    def __init__(self, decoding: Classes | MultiLabel) -> None:
        self._decoding, self._rows, self._right, self._loss = decoding, 0, 0, 0.0

    def add(self, outputs: NDArray[np.float32], answers: NDArray[Any]) -> None:
        decoding, probabilities = self._decoding, self._decoding.probabilities(outputs)
        if isinstance(decoding, Classes):
            answers = decoding.numbers(answers)
            given = probabilities[np.arange(len(answers)), answers] * (answers >= 0)
        else:
            given = np.where(decoding.encode(answers), probabilities, 1 - probabilities)
        self._rows += (rows := len(answers))
        self._right += round(decoding.score(outputs, answers, None) * rows)
        self._loss -= rows * np.log(np.maximum(given, _LOWEST_PROBABILITY), dtype=float).mean()

    def figures(self) -> dict[str, Any]:
        accuracy, loss = self._right / self._rows, float(self._loss / self._rows)
        return {"rows": self._rows, "accuracy": accuracy, "error": 1 - accuracy, "log_loss": loss}


class RegressionScores:
    """Sums the errors of a regression.

    R squared is the mean over the outputs, with 0 for a constant one.
    """

    def __init__(self) -> None:
        self._squares: Any = 0.0
        self._sizes: Any = 0.0
        self._answers: Moments | None = None

    def add(self, predicted: NDArray[Any], answers: NDArray[Any]) -> None:
        answers = answers.reshape(len(answers), -1).astype(np.float64)
        errors, own = predicted.reshape(answers.shape) - answers, Moments.of(answers)
        self._squares += np.square(errors).sum(axis=0)
        self._sizes += np.abs(errors).sum(axis=0)
        self._answers = self._answers.merged(own) if self._answers else own

    def figures(self) -> dict[str, Any]:
        assert self._answers
        rows, _, spread = self._answers
        explained = np.where(spread > 0, 1 - self._squares / np.where(spread > 0, spread, 1), 0)
        return {
            "rows": rows,
            "rmse": float(np.sqrt(self._squares.mean() / rows)),
            "mae": float(self._sizes.mean() / rows),
            "r2": float(explained.mean()),
        }


_FLOATS_AT_ONCE = 1 << 21


class Examples(ABC):
    """Samples with known targets, to score a model on: rows, windows or forecasts."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def scores(self, predictor: Predictor, hardware: Hardware) -> dict[str, Any]: ...

    @abstractmethod
    def dataset(self, decoding: Decoding) -> Dataset:
        """Give the samples as training takes them.

        A class that the model lacks has the number -1.
        """

    @abstractmethod
    def only(self, samples: NDArray[np.int64]) -> "Examples":
        """Keep some of the samples, by their numbers in that data set."""

    @abstractmethod
    def sample(self, count: int) -> "Examples":
        """Keep about `count` of the samples, spread evenly or drawn with a fixed seed."""


@dataclass(frozen=True, eq=False)
class RowExamples(Examples):
    """Rows or images with their targets."""

    features: Features
    answers: NDArray[Any]
    samples: NDArray[np.int64] | None = None
    """Those that count, if not all."""

    def __len__(self) -> int:
        return len(self.answers if self.samples is None else self.samples)

    def scores(self, predictor: Predictor, hardware: Hardware) -> dict[str, Any]:
        scores = Scores(predictor.model.decoding)
        for piece in in_pieces(len(self), self._rows_at_once(predictor.model.decoding)):
            rows = piece if self.samples is None else self.samples[piece]
            scores.add(predictor.outputs(self.features[rows], hardware), self.answers[rows])
        return scores.figures()

    def dataset(self, decoding: Decoding) -> Dataset:
        pieces = (
            lenient_targets(decoding, self.answers[each]) for each in in_pieces(len(self.answers))
        )
        whole = Dataset.whole(self.features, joined(pieces))
        return whole if self.samples is None else whole.select(self.samples)

    def only(self, samples: NDArray[np.int64]) -> "RowExamples":
        return RowExamples(self.features, self.answers, samples)

    def sample(self, count: int) -> "RowExamples":
        if count >= len(self):
            return self
        places = np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))
        return self.only(places if self.samples is None else self.samples[places])

    def _rows_at_once(self, decoding: Decoding) -> int:
        copied = 0 if self.samples is None else self.features.size // len(self.features)
        return max(16, _FLOATS_AT_ONCE // max(decoding.width, copied, 16))
