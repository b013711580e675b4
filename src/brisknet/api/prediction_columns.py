"""The columns that `predict` can write beside a table's predictions."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.prediction_files import Predictions, prediction_names
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.requests import PredictRequest
from brisknet.data.cells import PLAIN
from brisknet.data.decoding import Classes
from brisknet.data.features import Features
from brisknet.data.readers.parquet import PARQUET_SUFFIXES, ParquetFile
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Column, Table
from brisknet.data.typical import inputs_by_column
from brisknet.errors import BrisknetError
from brisknet.experiments.explanations import Explainer
from brisknet.formats.parquet import Written
from brisknet.model.intervals import ends_of

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class RowPredictor:
    """Predicts for a table's rows, with any kept columns, intervals and contributions."""

    predictor: Predictor
    request: PredictRequest

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.request.threads, self.request.device)

    @property
    def kept(self) -> list[str]:
        """Every name that --keep may mean."""
        return [*self.request.keep, *(it for each in self.request.keep for it in each.split(","))]

    def check(self, holds_columns: bool) -> None:
        """Refuse further columns if the model or the kind of file cannot have them."""
        model, asked = self.predictor.model, ("keep", "interval", "contributions")
        if not (name := next((each for each in asked if getattr(self.request, each)), None)):
            return
        if inputs_by_column(model.encoding) is None:
            raise BrisknetError(f"--{name} is for a model of a table's rows")
        if not holds_columns:
            raise BrisknetError(f"--{name} adds columns, so it needs a CSV or Parquet file")
        if self.request.interval:
            model.known_intervals()

    def of(self, table: Table, rows: slice, features: Features) -> Predictions:
        """Predict for some of a table's rows, whose features these are."""
        further = self._intervals(features) if self.request.interval else {}
        further |= self._contributions(features) if self.request.contributions else {}
        if self.request.keep and isinstance(table, SparseTable):
            raise BrisknetError(f"{table.source} is sparse, so it has no columns to keep")
        columns = (table[name].part(rows) for name in table.names_in(self.request.keep))
        kept = {each.name: self._as_written(each) for each in columns}
        outputs = self.predictor.outputs(features, self.hardware)
        return Predictions(outputs, kept=kept, further=further)

    def _as_written(self, column: Column) -> Written:
        """Give a column's cells. A Parquet file's are read again, as they may have been rounded."""
        if not (self._parquet and self._parquet.has(column.name)):
            return Written(column.cells)
        return Written(*self._parquet.as_written(column.name, column.places_in_source()))

    @cached_property
    def _parquet(self) -> ParquetFile | None:
        path = self.request.data
        is_parquet = isinstance(path, Path) and path.suffix.lower() in PARQUET_SUFFIXES
        return ParquetFile(path, PLAIN) if is_parquet else None

    def _intervals(self, features: Features) -> Columns:
        percent = self.request.interval
        assert percent
        ends = self.predictor.quantiles(features, self.hardware, ends_of(percent))
        return {
            f"{prefix}{end}_{percent:g}": ends[:, target, side]
            for target, prefix in enumerate(self._prefixes)
            for side, end in enumerate(("lo", "hi"))
        }

    def _contributions(self, features: Features) -> Columns:
        explainer, columns = self._explainer, Columns()
        contributions, base, names = (
            explainer.contributions(features),
            explainer.base,
            explainer.names,
        )
        if self._finds_first:
            contributions, base = -contributions, 1 - base
        for output, prefix in enumerate(self._prefixes):
            columns[f"{prefix}base"] = np.full(len(features), base[output])
            for own, place in zip(contributions[..., output].T, explainer.columns):
                columns[f"{prefix}from_{names[place]}"] = own
        return columns

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.predictor, self.hardware)

    @property
    def _finds_first(self) -> bool:
        """Whether the positive class is the first of two, where the output is the second's."""
        decoding = self.predictor.model.decoding
        return isinstance(decoding, Classes) and bool(
            decoding.decision and not decoding.decision.positive
        )

    @property
    def _prefixes(self) -> list[str]:
        """What tells the columns of several outputs apart. A class is always named."""
        decoding = self.predictor.model.decoding
        if isinstance(decoding, Classes):
            labels = (
                decoding.labels[:1] if self._finds_first else decoding.labels[-decoding.width :]
            )
            return [f"probability_{each}_" for each in labels]
        return [f"{each}_" for each in prediction_names(decoding)] if decoding.width > 1 else [""]
