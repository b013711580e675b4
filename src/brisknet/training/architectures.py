"""The named convolutional networks, each as a list of layers.

A signal counts as an image of (1, steps, channels), and `dscnn` makes a true image of that.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from brisknet import layers
from brisknet.allowed import listed
from brisknet.config.settings import ConvNetSettings
from brisknet.errors import BrisknetError
from brisknet.model.stages import Extent

_LENET_SIDE = 32
_FEWEST_STEPS = 8
_ADJUSTMENTS = ("filters", "filter_sizes", "hidden_layer_sizes", "dropout")


class _Architecture(NamedTuple):
    """A named architecture, with the defaults of the settings that adjust it."""

    blocks: Callable[[list[int], list[int], Extent], Iterator[layers.Layer]]
    """Makes layers from each block's filters and their size."""
    filters: tuple[int, ...]
    filter_sizes: int
    hidden_layer_sizes: tuple[int, ...]
    dropout: float


def _lenet(filters: list[int], sizes: list[int], image: Extent) -> Iterator[layers.Layer]:
    """Yield LeNet-5's blocks. It was made for 32x32, so smaller images are padded like MNIST's."""
    padding = sizes[0] // 2 if min(image.height, image.width) < _LENET_SIDE else 0
    for number, (count, size) in enumerate(zip(filters, sizes)):
        yield layers.Conv2D(count, size, padding=0 if number else padding)
        yield layers.MaxPool2D()


def _small_vgg(filters: list[int], sizes: list[int], image: Extent) -> Iterator[layers.Layer]:
    for count, size in zip(filters, sizes):
        convolution = layers.Conv2D(count, size, padding="same", activation="identity")
        yield from [convolution, layers.BatchNorm(activation="relu")] * 2
        yield layers.MaxPool2D()


def _vgg16(filters: list[int], sizes: list[int], image: Extent) -> Iterator[layers.Layer]:
    for number, (count, size) in enumerate(zip(filters, sizes)):
        yield from [layers.Conv2D(count, size, padding="same")] * (2 if number < 2 else 3)
        yield layers.MaxPool2D()


def _normalised(layer: Any, activation: str = "relu") -> list[layers.Layer]:
    return [replace(layer, activation="identity"), layers.BatchNorm(activation=activation)]


def _resnet8(filters: list[int], sizes: list[int], image: Extent) -> Iterator[layers.Layer]:
    """Yield MLPerf Tiny's ResNet. Each block but the first begins by halving the image."""
    yield from _normalised(layers.Conv2D(filters[0], sizes[0], padding="same"))
    for number, (count, size) in enumerate(zip(filters, sizes)):
        first = _normalised(layers.Conv2D(count, size, 2 if number else 1, "same"))
        second = _normalised(layers.Conv2D(count, size, padding="same"), "identity")
        shortcut = [layers.Conv2D(count, 1, 2, activation="identity")] if number else []
        yield layers.Residual(first + second, shortcut=shortcut)
        yield layers.Activation("relu")
    yield layers.GlobalAvgPool()


def _dscnn(filters: list[int], sizes: list[int], signal: Extent) -> Iterator[layers.Layer]:
    """Yield a depthwise separable network over (steps, bands). Its first two blocks halve both."""
    yield from _normalised(layers.Conv2D(filters[0], (2 * sizes[0] + 1, sizes[0] + 1), 2, "same"))
    for number, (before, count, size) in enumerate(zip(filters, filters[1:], sizes[1:])):
        yield from _normalised(
            layers.Conv2D(before, size, 1 if number else 2, "same", groups=before)
        )
        yield from _normalised(layers.Conv2D(count, 1))
    yield layers.GlobalAvgPool()


def _conv1d(filters: list[int], sizes: list[int], signal: Extent) -> Iterator[layers.Layer]:
    """Yield a convolution, and then separable ones, until the last sees much of the signal.

    A block ends by halving the steps, unless they are few. The last is repeated until they are.
    """
    steps, blocks, before = signal.width, list(zip(filters, sizes)), 0
    repeats = (steps // (2 * _FEWEST_STEPS)).bit_length() - 1 - len(blocks)
    for count, size in blocks + blocks[-1:] * repeats:
        if before:
            yield layers.Conv1D(before, size, padding="same", groups=before, activation="identity")
        yield from _normalised(layers.Conv1D(count, 1 if before else size, padding="same"))
        if steps >= 2 * _FEWEST_STEPS:
            yield layers.MaxPool1D()
            steps //= 2
        before = count
    yield layers.GlobalAvgPool()


_ARCHITECTURES = {
    "lenet5": _Architecture(_lenet, (6, 16), 5, (120, 84), 0.0),
    "small_vgg": _Architecture(_small_vgg, (32, 64, 128), 3, (128,), 0.3),
    "vgg16": _Architecture(_vgg16, (64, 128, 256, 512, 512), 3, (4096, 4096), 0.5),
    "resnet8": _Architecture(_resnet8, (16, 32, 64), 3, (), 0.0),
    "dscnn": _Architecture(_dscnn, (32, 64, 64, 64, 64), 3, (), 0.1),
    "conv1d": _Architecture(_conv1d, (48, 48, 48, 48), 9, (), 0.0),
}


def layers_for(settings: ConvNetSettings, image: Extent) -> list[layers.Layer]:
    """List the layers of the named architecture as adjusted, or else the user's own."""
    given: dict[str, Any] = {name: getattr(settings, name) for name in _ADJUSTMENTS}
    given = {name: value for name, value in given.items() if not isinstance(value, str)}
    if isinstance(settings.architecture, str):
        return list(_layers(_ARCHITECTURES[settings.architecture]._replace(**given), image))
    if given:
        raise BrisknetError(
            f"{next(iter(given))} adjusts an architecture that has a name, not a list of layers"
        )
    return list(settings.architecture)


def _along_one_row(layer: layers.Layer) -> layers.Layer:
    """Make a square filter or pool one row high, for signals."""
    match layer:
        case layers.Conv2D(size=int(size), padding=padding):
            along = (0, padding) if isinstance(padding, int) else padding
            return replace(layer, size=(1, size), padding=along)
        case layers.MaxPool2D():
            return layers.MaxPool2D((1, 2))
    return layer


def _layers(architecture: _Architecture, image: Extent) -> Iterator[layers.Layer]:
    filters, sizes = listed(architecture.filters), listed(architecture.filter_sizes)
    if not filters or len(sizes) not in (1, len(filters)):
        raise BrisknetError(
            "filters needs a count for each block, and filter_sizes one size or as many: "
            f"they have {len(filters)} and {len(sizes)}"
        )
    blocks = architecture.blocks(filters, sizes * (len(filters) // len(sizes)), image)
    is_a_row = image.height == 1 and architecture.blocks is not _dscnn
    yield from map(_along_one_row, blocks) if is_a_row else blocks
    dropout = [layers.Dropout(architecture.dropout)] if architecture.dropout else []
    for units in (hidden := listed(architecture.hidden_layer_sizes)):
        yield from [layers.Dense(units), *dropout]
    yield from [] if hidden else dropout
