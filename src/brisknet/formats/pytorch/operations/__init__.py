"""PyTorch's operations as functions of `Value`s. Each module here adds its own to the table."""

from brisknet.formats.pytorch.operations import (
    indexing,
    normalisation,
    pointwise,
    products,
    recurrent,
    reductions,
    shapes,
    windows,
)
from brisknet.formats.pytorch.operations.shapes import RESHAPES, written_back
from brisknet.formats.pytorch.operations.table import OPERATIONS

__all__ = [
    "OPERATIONS",
    "RESHAPES",
    "indexing",
    "normalisation",
    "pointwise",
    "products",
    "recurrent",
    "reductions",
    "shapes",
    "windows",
    "written_back",
]
