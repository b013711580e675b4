"""What every reader of images gives."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

Size: TypeAlias = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True, eq=False)
class ImageSet:
    pixels: NDArray[Any]
    """C-ordered (images, height, width, channels), as uint8 or as finite float32."""
    labels: NDArray[Any] | None = None
    """A number or a str for each image."""
    files: tuple[str, ...] = ()
    """Each image's name within its folder, if it was a file of its own."""
    remarks: tuple[str, ...] = ()
    label_numbers: NDArray[Any] | None = None
    """What the file holds, where the labels are names that were looked up by them."""

    def remarking(self, *remarks: str) -> Self:
        return replace(self, remarks=self.remarks + remarks)
