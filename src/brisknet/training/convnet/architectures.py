"""The architectures that have names, as lists of layers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from brisknet.allowed import listed
from brisknet.config.settings import ConvNetSettings
from brisknet.errors import BrisknetError
from brisknet.layers import BatchNorm, Conv2D, Dense, Dropout, Layer, MaxPool2D
from brisknet.model.stages import Extent

_LENET_SIDE = 32
_ADJUSTMENTS = ("filters", "filter_sizes", "hidden_layer_sizes", "dropout")


class _Design(NamedTuple):
    blocks: Callable[[list[int], list[int], Extent], Iterator[Layer]]
    """From the filters and their size in each block. A block ends by halving the image."""
    filters: tuple[int, ...]
    filter_sizes: int
    hidden_layer_sizes: tuple[int, ...]
    dropout: float


def _lenet(filters: list[int], sizes: list[int], image: Extent) -> Iterator[Layer]:
    """It was made for 32x32, and smaller images are padded as MNIST's digits were."""
    padding = sizes[0] // 2 if min(image.height, image.width) < _LENET_SIDE else 0
    for number, (count, size) in enumerate(zip(filters, sizes)):
        yield Conv2D(count, size, padding=0 if number else padding)
        yield MaxPool2D()


def _small_vgg(filters: list[int], sizes: list[int], image: Extent) -> Iterator[Layer]:
    for count, size in zip(filters, sizes):
        convolution = Conv2D(count, size, padding="same", activation="identity")
        yield from [convolution, BatchNorm(activation="relu")] * 2
        yield MaxPool2D()


def _vgg16(filters: list[int], sizes: list[int], image: Extent) -> Iterator[Layer]:
    for number, (count, size) in enumerate(zip(filters, sizes)):
        yield from [Conv2D(count, size, padding="same")] * (2 if number < 2 else 3)
        yield MaxPool2D()


_DESIGNS = {
    "lenet5": _Design(_lenet, (6, 16), 5, (120, 84), 0.0),
    "small_vgg": _Design(_small_vgg, (32, 64, 128), 3, (128,), 0.3),
    "vgg16": _Design(_vgg16, (64, 128, 256, 512, 512), 3, (4096, 4096), 0.5),
}


def layers_for(settings: ConvNetSettings, image: Extent) -> list[Layer]:
    given: dict[str, Any] = {name: getattr(settings, name) for name in _ADJUSTMENTS}
    given = {name: value for name, value in given.items() if not isinstance(value, str)}
    if isinstance(settings.architecture, str):
        return list(_layers(_DESIGNS[settings.architecture]._replace(**given), image))
    if given:
        raise BrisknetError(
            f"{next(iter(given))} adjusts an architecture that has a name, not a list of layers"
        )
    return list(settings.architecture)


def _layers(design: _Design, image: Extent) -> Iterator[Layer]:
    filters, sizes = listed(design.filters), listed(design.filter_sizes)
    if not filters or len(sizes) not in (1, len(filters)):
        raise BrisknetError(
            "filters needs a count for each block, and filter_sizes one size or as many: "
            f"they have {len(filters)} and {len(sizes)}"
        )
    yield from design.blocks(filters, sizes * (len(filters) // len(sizes)), image)
    for units in listed(design.hidden_layer_sizes):
        yield Dense(units)
        yield from [Dropout(design.dropout)] if design.dropout else []
