"""The classifier of images."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from sklearn.utils import Tags

from brisknet.config.declaring import documented
from brisknet.config.settings import ClassWeight, ConvNetSettings
from brisknet.data.encoding import Encoding, Pixels
from brisknet.data.features import Features
from brisknet.estimators import inputs
from brisknet.estimators.tasks import Classifier
from brisknet.training.convnet import ConvNetTrainer


@documented
@dataclass(eq=False, repr=False)
class ConvNetClassifier(Classifier, ConvNetSettings):
    """A convolutional network, for images of (N, height, width) or (N, height, width, channels).

    It standardises the pixels itself. Bytes stay bytes, and are not copied. The parameters that are
    "auto" follow the architecture and the data.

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
    _holder = ConvNetTrainer

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = tags.input_tags.sparse = False
        return tags

    def _few_rows(self) -> int:
        return 0

    def _read(self, X: Any) -> NDArray[Any]:
        return inputs.images(X, "X")

    def _learn_encoding(
        self, rows: inputs.FitArguments, given: NDArray[Any], targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        encoding = Pixels.of(given)
        return encoding, encoding.rows(given, "X")
