"""The classifier of images."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from sklearn.utils import Tags

from brisknet.data.encoding import Encoding, Pixels
from brisknet.data.features import Features
from brisknet.estimators import inputs
from brisknet.estimators.tasks import Classifier, ClassWeight
from brisknet.settings import ConvNetSettings
from brisknet.training.convnet.trainer import ConvNetTrainer


@dataclass(eq=False, repr=False)
class ConvNetClassifier(Classifier, ConvNetSettings):
    """A convolutional network, for images of (N, height, width) or (N, height, width, channels).

    It standardises the pixels itself. Bytes stay bytes, and are not copied.

    architecture : "lenet5", "small_vgg", "vgg16", or a list of `brisknet.layers`
    filters, filter_sizes : of a named architecture, for each block; (6, 16) and 5 in LeNet-5
    hidden_layer_sizes, dropout : its dense layers, and the share of their units that is dropped
    flip : mirror half of the training images, left to right
    crop : shift each training image by up to so many pixels
    solver : "adam", or "sgd" with `momentum`
    max_iter : epochs; "auto" is 15, or up to 100 for a few thousand images or less
    learning_rate : "cosine" warms up, then falls to zero at `max_iter`; or "constant"
    weight_decay : each step shrinks weights by this times the learning rate, as in AdamW
    early_stopping : hold out `validation_fraction`, keep the best epoch, and stop after
        `n_iter_no_change` without a gain
    class_weight : None, "balanced", or a weight by label
    parallel, cluster, n_trials, n_members : as in `MLPClassifier`
    n_jobs : the most threads to use; None means one a performance core, and -1 all CPUs
    device : "cpu", or "cuda" to train and predict on an NVIDIA GPU; see docs/gpu.md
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
        self, rows: inputs.Rows, given: NDArray[Any], targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        encoding = Pixels(*given.shape[1:])
        return encoding, encoding.rows(given, "X")
