"""How kernels take a matrix: an address and strides, under names derived from the matrix's."""

from brisknet.kernels.builder import Builder
from brisknet.kernels.values import INDEX, Index, Pointer, Value


def row_of(code: Builder, matrix: str, row: Index) -> Pointer:
    return code.pointer(matrix) + code.integer(f"{matrix}_row_stride") * row


def start_of(code: Builder, buffer: str) -> Pointer:
    """Where the batch starts, in a buffer that may be kept for all the samples."""
    return code.pointer(buffer) + code.integer(f"{buffer}_advance") * code.batch("position", INDEX)


def batch_row(code: Builder, buffer: str, row: Index) -> Pointer:
    return start_of(code, buffer) + code.integer(f"{buffer}_row_stride") * row


def panel_of(code: Builder, matrix: str, panel: Value) -> Pointer:
    """The start of a panel: a strip of columns as wide as a tile."""
    return code.pointer(matrix) + code.integer(f"{matrix}_panel_stride") * panel


def panel_row(code: Builder, matrix: str, panel: Value, row: Index) -> Pointer:
    return panel_of(code, matrix, panel) + code.integer(f"{matrix}_row_stride") * row
