"""The columns that `predict` can write beside a table's predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.prediction_files import Predictions, prediction_names
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.requests import PredictRequest
from brisknet.data.decoding import Classes
from brisknet.data.features import Features
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table
from brisknet.data.typical import inputs_by_column
from brisknet.errors import BrisknetError
from brisknet.experiments.explanations import Explainer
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
        columns = (table[name] for name in table.names_in(self.request.keep))
        kept = {each.name: each.cells[rows] for each in columns}
        outputs = self.predictor.outputs(features, self.hardware)
        return Predictions(outputs, kept=kept, further=further)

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
        contributions, names = explainer.contributions(features), explainer.names
        for output, prefix in enumerate(self._prefixes):
            columns[f"{prefix}base"] = np.full(len(features), explainer.base[output])
            for own, place in zip(contributions[..., output].T, explainer.columns):
                columns[f"{prefix}from_{names[place]}"] = own
        return columns

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.predictor, self.hardware)

    @property
    def _prefixes(self) -> list[str]:
        """What tells the columns of several outputs apart. A class is always named."""
        decoding = self.predictor.model.decoding
        if isinstance(decoding, Classes):
            return [f"probability_{each}_" for each in decoding.labels[-decoding.width :]]
        return [f"{each}_" for each in prediction_names(decoding)] if decoding.width > 1 else [""]
