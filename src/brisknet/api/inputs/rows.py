"""A table's rows or some images, as the inputs of a model that exists."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from brisknet.api.inputs.answers import answers_in, mark_answers
from brisknet.api.inputs.examples import Rows
from brisknet.api.inputs.findings import Findings
from brisknet.api.inputs.images import answers_for, gathered, point_out_other_range
from brisknet.api.inputs.large_rows import Layout
from brisknet.api.inputs.sources import DataFile, point_out_unseen
from brisknet.api.prediction_files import Piece
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.encoding import Encoding, Pixels
from brisknet.data.features import Features
from brisknet.data.large_tables.encoding import encoded, in_place, require_encodable
from brisknet.data.large_tables.pieces import PiecedTable
from brisknet.data.scratch import in_pieces
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.model.model import Model
from brisknet.training.trained import TrainingJob

_MOST_INPUTS_HELD = 1 << 24


def examples_for(file: DataFile, terms: Model | TrainingJob, names: Sequence[str]) -> Rows:
    encoding, decoding, source = terms.encoding, terms.decoding, str(file.path)
    if isinstance(encoding, Pixels):
        if names:
            raise BrisknetError("--target is for tables, and the model takes images. Use --labels.")
        images = file.images_for(encoding)
        answers = answers_for(images, str(file.labels or source), decoding)
        pixels = gathered(images, file.path).pixels
        if isinstance(terms, Model):
            point_out_other_range(pixels, file.path, terms)
        return Rows(encoding.rows(pixels, source), answers)
    if (large := file.if_large_for(encoding, decoding)) is not None:
        head = large.piece(slice(0, 1))
        targets = [each.name for each in mark_answers(file, head, decoding, names)]
        layout = Layout(large, encoding, decoding, head.answers)
        look = partial(point_out_unseen, encoding=encoding, findings=layout.findings)
        return layout.rows(targets, look, is_known=False)
    table = file.read_for(encoding, decoding)
    return answers_in(file, table, decoding, names).of(encoding.encode(table), decoding)


def predictions(predictor: Predictor, data: DataFile, hardware: Hardware) -> Iterator[Piece]:
    model = predictor.model
    if isinstance(model.encoding, Pixels):
        yield from _of_images(predictor, model.encoding, data, hardware)
    elif (large := data.if_large_for(model.encoding, model.decoding)) is not None:
        yield from _of_large_table(predictor, large, hardware)
    else:
        for features in _encoded_parts(
            model.encoding, data.read_for(model.encoding, model.decoding)
        ):
            yield from map(Piece, predictor.parts_at(features, np.arange(len(features)), hardware))


def _encoded_parts(encoding: Encoding, table: Table) -> Iterator[Features]:
    """A column of categories can become hundreds of inputs, so long tables go a part at a time."""
    if isinstance(table, SparseTable) or len(table) * encoding.width <= _MOST_INPUTS_HELD:
        yield encoding.encode(table)
        return
    for rows in in_pieces(len(table), max(1, _MOST_INPUTS_HELD // encoding.width)):
        yield encoding.encode(table.part(rows))


def _of_images(
    predictor: Predictor, encoding: Pixels, data: DataFile, hardware: Hardware
) -> Iterator[Piece]:
    images, done = data.images_for(encoding), 0
    for batch in images.source.batches():
        if not done:
            point_out_other_range(batch, data.path, predictor.model)
        pixels = encoding.rows(batch, str(data.path))
        for outputs in predictor.parts_at(pixels, np.arange(len(batch)), hardware):
            files = images.files[done : (done := done + len(outputs))]
            yield Piece(outputs, {"file": np.array(files, object)} if files else {})


def _of_large_table(
    predictor: Predictor, table: PiecedTable, hardware: Hardware
) -> Iterator[Piece]:
    encoding, findings = predictor.model.encoding, Findings()
    for piece in table.pieces(max(encoding.width, predictor.model.decoding.width)):
        point_out_unseen(piece, encoding, findings)
        if (raw := in_place(encoding, piece)) is not None:
            require_encodable(encoding, piece)
        yield Piece(predictor.outputs(encoded(encoding, piece) if raw is None else raw, hardware))
    findings.tell()
