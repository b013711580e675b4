"""An X that is mapped from a file too large to hold, and so is never copied into memory."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import as_float32
from brisknet.data.encoding import ByColumn
from brisknet.data.features import Features, dense, is_mapped
from brisknet.data.frames import table_from
from brisknet.data.large_tables import (
    PiecedTable,
    encoded,
    in_place,
    require_encodable,
    rows_in_a_piece,
    sample_of,
)
from brisknet.data.schema import SchemaInference
from brisknet.data.scratch import Spool, in_pieces
from brisknet.memory import most_bytes_held


def is_large(X: Any) -> bool:
    is_matrix = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"
    return is_matrix and X.size * max(X.itemsize, 4) > most_bytes_held() and is_mapped(X)


def float32_rows(X: NDArray[Any]) -> NDArray[np.float32]:
    if X.dtype == np.float32 and X.flags.c_contiguous and X.flags.aligned:
        return np.asarray(X)
    pieces = in_pieces(len(X), rows_in_a_piece(X.itemsize * X.shape[1]))
    return _spooled((as_float32(X[each]) for each in pieces), X.size)


def encoding_of(X: NDArray[Any], understanding: SchemaInference) -> ByColumn:
    table = _pieced(X, "X")
    sample = sample_of(table, table.pieces())
    targets = understanding.targets[sample["0"].places_in_source()]
    encoder_options = replace(understanding.encoder_options, keeps_constants=True)
    return replace(understanding, targets=targets, encoder_options=encoder_options).columns_of(
        sample, False
    )


def features(X: NDArray[Any], encoding: ByColumn, name: str) -> Features:
    table = _pieced(X, name)
    pieces = table.pieces(encoding.width)
    if (raw := in_place(encoding, table.read(slice(None)))) is None:
        return _spooled((encoded(encoding, each) for each in pieces), len(X) * encoding.width)
    for piece in pieces:
        require_encodable(encoding, piece)
    return raw


def _pieced(X: NDArray[Any], name: str) -> PiecedTable:
    return PiecedTable(name, len(X), lambda rows: table_from(np.asarray(X[rows]), name))


def _spooled(pieces: Iterable[Features], floats: int) -> NDArray[np.float32]:
    spool = Spool.for_features(4 * floats)
    for piece in pieces:
        spool.add(dense(piece))
    return spool.array()
