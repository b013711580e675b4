"""The classifier of images and signals."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from sklearn.utils import Tags

from brisknet.config.declaring import documented
from brisknet.config.settings import ConvNetSettings, takes_signals
from brisknet.config.shared import ClassWeight
from brisknet.data.encoding import Encoding, Pixels, Windowed
from brisknet.data.features import Features
from brisknet.data.sequences.reading import holds_sequences, holds_stacked_sequences
from brisknet.errors import BrisknetError
from brisknet.estimators import arranged, inputs
from brisknet.estimators.lags import Lags
from brisknet.estimators.tasks import Classifier
from brisknet.estimators.windows import SeriesInRows, Windows


@documented
@dataclass(eq=False, repr=False)
class ConvNetClassifier(Classifier, ConvNetSettings):
    """A convolutional network, for images or for signals.

    Images are (N, height, width) or (N, height, width, channels). It standardises the pixels
    itself. Bytes stay bytes, and are not copied.

    "conv1d" and "dscnn" take signals: (N, steps) or (N, steps, channels), a list of arrays of any
    lengths, paths of sound or of series, or `Windows`. Layers of your own take those as `Windows`.

    The parameters that are "auto" follow the architecture and the data.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = ConvNetClassifier("small_vgg", filters=(8, 16), max_iter=10, random_state=0)
    >>> model = model.fit(digits.images[::2], digits.target[::2])
    >>> model.score(digits.images[1::2], digits.target[1::2]) > 0.9
    True
    """

    class_weight: ClassWeight = field(default=None, kw_only=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array, tags.input_tags.sparse = takes_signals(self), False
        return tags

    @property
    def _targets(self) -> arranged.Targets:
        return super()._targets._replace(are_of_clips=True)

    def _arrangement(self, X: Any, encoding: Encoding | None) -> arranged.Arranged | None:
        is_named = isinstance(self.architecture, str) and not takes_signals(self)
        if isinstance(X, Lags) or (isinstance(X, Windows) and is_named):
            raise BrisknetError(
                f"{type(self).__name__} takes no Lags, and Windows only with conv1d, dscnn or "
                "layers of your own"
            )
        is_of_signals = isinstance(encoding, Windowed) if encoding else takes_signals(self)
        if is_of_signals and not isinstance(X, Windows):
            X = Windows(SeriesInRows(X) if _has_a_series_in_each_row(X, encoding) else X)
        return super()._arrangement(X, encoding)

    def _few_rows(self) -> int:
        return 0

    def _read(self, X: Any) -> NDArray[Any]:
        return inputs.images(X, "X")

    def _learn_encoding(
        self, rows: inputs.FitArguments, given: NDArray[Any], targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        encoding = Pixels.of(given)
        return encoding, encoding.rows(given, "X")


def _has_a_series_in_each_row(X: Any, encoding: Encoding | None) -> bool:
    """Tell whether X is a matrix of (N, steps), which `Windows` would take for one sequence."""
    if isinstance(encoding, Windowed):
        is_plain = len(encoding.mean) == 1 and not (encoding.table or encoding.sound)
        if not is_plain or encoding.labelled == "frame":
            return False
    if isinstance(X, str | os.PathLike) and Path(X).is_file():  # so that it is refused as a path
        return not (holds_sequences(Path(X)) or holds_stacked_sequences(Path(X)))
    return len(getattr(X, "shape", ())) == 2
