"""Phrases and refusals that the readers of images share."""

from importlib.util import find_spec

from brisknet.data.images.image_set import Size
from brisknet.data.messages import counted, first_few, left_out, naming_failures
from brisknet.errors import missing_extra

__all__ = [
    "SWAP_ADVICE",
    "counted",
    "first_few",
    "in_words",
    "left_out",
    "naming_failures",
    "require_pillow",
]

SWAP_ADVICE = "If the two files are swapped, name the images first and the labels after --labels."


def in_words(size: Size) -> str:
    return f"{size[0]}x{size[1]} pixels (height x width)"


def require_pillow(work: str) -> None:
    if not find_spec("PIL"):
        raise missing_extra(work, "images")
