"""Samples whose targets are known, and the scores of a model on them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.scores import Scores
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, Regression, lenient_targets
from brisknet.data.features import Features
from brisknet.data.scratch import in_pieces, joined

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

    def actual_and_predicted(
        self, predictor: Predictor, hardware: Hardware
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Give a regression's targets and predictions in their own units, with a row for each."""
        decoding = predictor.model.decoding
        assert isinstance(decoding, Regression)
        data = self.dataset(decoding)
        predicted = predictor.outputs_at(data.features, data.samples, hardware, decoding.decode)
        actual = decoding.unscaled(data.targets[data.samples])
        return actual, predicted.reshape(actual.shape)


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
