"""What the estimators that take a raw table share, and the cascades."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from brisknet.config.declaring import documented
from brisknet.config.settings import CascadeSettings
from brisknet.config.shared import ClassWeight
from brisknet.data.cells import first_twins
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.features import Features
from brisknet.data.frames import column_names
from brisknet.data.schema import Roles, SchemaInference
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs, large_arrays
from brisknet.estimators.base import Estimator
from brisknet.estimators.tasks import Classifier, Regressor
from brisknet.events import remark
from brisknet.training.families import family_of
from brisknet.training.job import TrainingJob


class TableEstimator(Estimator):
    """The base of the estimators that learn how to encode a table's columns."""

    @property
    def columns_(self) -> dict[str, str]:
        """How each column was understood: numeric, date, categorical, text or ignored."""
        encoding = self._fitted.model.encoding
        if isinstance(encoding, ByColumn):
            return {each.name: each.holds for each in encoding.sources}
        return dict.fromkeys(map(str, getattr(encoding, "kept", range(encoding.width))), "numeric")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _job(self, rows: inputs.FitArguments, continues: bool) -> TrainingJob:
        """Build the job without the rows that have no weight, which would still set the scaling."""
        job = super()._job(rows.without_weightless(), continues)
        if not job.earlier and isinstance(job.decoding, Classes):
            _warn_of_twins(job.decoding)
        return job

    def _read(self, X: Any) -> Table:
        return inputs.table(X, "X")

    def _learn_encoding(
        self, rows: inputs.FitArguments, given: Table, targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        return learn_encoding(self, Roles.of(self), rows, given, targets)

    def _result_type(self, matrix: Any) -> type[np.floating[Any]]:
        return np.float64


def learn_encoding(
    estimator: Estimator,
    roles: Roles,
    rows: inputs.FitArguments,
    given: Table,
    targets: NDArray[Any],
) -> tuple[Encoding, Features]:
    """Learn how to encode a raw table for an estimator's family, and give it encoded."""
    options, classifies = family_of(estimator).encoder_options, not estimator._numeric_targets
    if rows.more_to_come:
        options = replace(options, keeps_constants=True, keeps_empty=True)
    if isinstance(rows.groups, str):
        roles = replace(roles, drop=[*roles.drop, rows.groups])
    understanding = SchemaInference(targets, classifies, options, roles)
    if large_arrays.is_large(rows.X):
        columns = large_arrays.encoding_of(rows.X, understanding)
        return columns, large_arrays.features(rows.X, columns, "X")
    encoding = understanding.encoding_of(given, named=bool(column_names(rows.X)))
    return encoding, encoding.encode(given)


def _warn_of_twins(classes: Classes) -> None:
    if twins := first_twins(map(str, classes.labels.tolist())):
        message = "{!r} and {!r} count as two classes. If they are one, give y one spelling."
        remark(message.format(*twins))


def standardising(y: NDArray[Any], are_rates: bool = False) -> Regression:
    if not np.isfinite(y).all():
        row = np.argwhere(~np.isfinite(y))[0, 0]
        raise BrisknetError(f"Input y contains NaN or infinity, first at row {row} (from 0)")
    return Regression.for_recipe(y, are_rates=are_rates)


class _Cascade(CascadeSettings, TableEstimator):
    _progress_line = "Units: {epoch}, loss = {loss:.8f}"

    @property
    def n_units_(self) -> int:
        """The hidden units that were kept."""
        return self._fitted.model.members[0].layered.hidden_units()


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class CascadeClassifier(Classifier, _Cascade):
    """A classifier that finds its own size, by adding frozen units while they help.

    X may be a raw table, as for `TabularClassifier`. With `warm_start` or `partial_fit` the units
    are kept, and more grow on the new rows.

    Examples
    --------
    >>> from brisknet import CascadeClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CascadeClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    class_weight: ClassWeight = None


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class CascadeRegressor(Regressor, _Cascade):
    """A regressor that finds its own size, by adding frozen units while they help.

    X may be a raw table, as for `TabularClassifier`. y is one or several targets of any scale.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import CascadeRegressor
    >>> X = np.linspace(-3, 3, 400)[:, None]
    >>> model = CascadeRegressor(random_state=0).fit(X[::2], np.sin(X[::2, 0]))
    >>> model.score(X[1::2], np.sin(X[1::2, 0])) > 0.9
    True
    """

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        scaled = standardising(y)
        return Regression(scaled.width) if self.output_activation == "logistic" else scaled
