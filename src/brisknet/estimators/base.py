"""`fit` and `partial_fit` for every estimator: from the arguments to a job, and its training."""

import os
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from brisknet.config import choices
from brisknet.config.settings import check
from brisknet.data.cells import Dialect
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, checked_weights
from brisknet.data.encoding import ByColumn, Encoding, Pixels, columns_of
from brisknet.data.features import Features
from brisknet.data.frames import collected, column_names, has_columns
from brisknet.data.later_rows import extended
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.estimators import arranged, inputs, large_arrays
from brisknet.estimators.fitted import FittedEstimator
from brisknet.estimators.lags import Lags
from brisknet.estimators.windows import Windows
from brisknet.model.model import Model
from brisknet.parallel import fitting
from brisknet.training import families
from brisknet.training.driver import Evaluation, Observer, StopReason
from brisknet.training.job import Trained, TrainingJob
from brisknet.training.targets import without_wild_targets
from brisknet.training.widening import widened

if TYPE_CHECKING:
    from brisknet.api.int8 import Cases

Callback: TypeAlias = Callable[[dict[str, Any]], object]

_FEW_ROWS = 100


class Estimator(FittedEstimator):
    """The base of all estimators. Subclasses say how X and y are encoded."""

    parallel: choices.ParallelPlan | None
    cluster: str | None
    warm_start: bool
    verbose: bool | int
    _numeric_targets: bool
    _progress_line = "Iteration {epoch}, loss = {loss:.8f}"

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        callbacks: Iterable[Callback] | Callback | None = None,
    ) -> Self:
        """Train from new weights, or with `warm_start` from those that there are.

        Ctrl-C ends training, and keeps the model so far.

        Parameters
        ----------
        X : array, sparse matrix, data frame, `Windows` or `Lags`
            The inputs.
        y : array or data frame, default=None
            The targets. `Lags`, and `Windows` of labelled files, do without.
        sample_weight : array of (rows,), default=None
            How much each row counts.
        X_val, y_val : default=None
            Rows that are scored after each epoch, into `history_`. With `early_stopping` they take
            the place of the held-out rows.
        groups : array of (rows,) or str, default=None
            A label for each row, or a column's name. Rows that share one are held out together.
        callbacks : function or list of functions, default=None
            After each epoch, each gets a dict of `epoch`, `loss`, `validation_loss` and
            `validation_score`. It may return True to end training with the model so far.
        """
        with fitting.mpi_context(self.parallel, self.cluster) as world:
            reporter = self._reporter(callbacks, is_silent=bool(world and world.rank))
            check(self)
            deadline = (limit := getattr(self, "time_limit", None)) and time.monotonic() + limit
            rows = inputs.FitArguments(collected(X), y, sample_weight, groups)
            job = self._arranged_job(rows, self.warm_start) or self._ordered_job(rows)
            job = without_wild_targets(job)
            job = replace(job, validation=self._validation(job, X_val, y_val), deadline=deadline)
            trainer, ending = fitting.train(self, job, reporter, announce=reporter.say)
            self._take(trainer)
        if ending is StopReason.INTERRUPTED:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        self._warn_of(ending, job)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        check(self)
        if self.parallel:
            raise BrisknetError("a parallel plan is for fit, and partial_fit needs parallel=None")
        rows = inputs.FitArguments(collected(X), y, sample_weight, None, classes, True)
        job = self._arranged_job(rows, continues=True) or self._job(rows, continues=True)
        trainer, ending = families.train_briefly(self, job, self._reporter(None))
        self._take(trainer)
        if ending is StopReason.INTERRUPTED:
            raise KeyboardInterrupt  # it is meant for the caller's loop
        return self

    def _ordered_job(self, rows: inputs.FitArguments) -> TrainingJob:
        """Build the job for `fit`.

        Rounding in float32 depends on the order of a sum, and training magnifies it. So the rows of
        a small table are brought to one form, whatever their order and however repeats were given.
        That is free, and larger tables are shuffled into batches anyway.
        """
        few = self._few_rows()
        job = self._job(rows.repeated(few), self.warm_start)
        return replace(job, data=job.data.in_order_of_content()) if len(job.data) <= few else job

    def _arranged_job(self, rows: inputs.FitArguments, continues: bool) -> TrainingJob | None:
        earlier = self._fitted if continues and self.__sklearn_is_fitted__() else None
        model = earlier.model if earlier else None
        if (X := self._arrangement(rows.X, model.encoding if model else None)) is None:
            return None
        if earlier and isinstance(X, Windows) and columns_of(earlier.model.encoding):
            parts = X.sequences if isinstance(X.sequences, list | tuple) else [X.sequences]
            for part in filter(has_columns, parts):
                table = inputs.table(part, "X")
                earlier, _ = self._extended(earlier, part, table, np.zeros((len(table), 1)))
            model = earlier.model
        return replace(arranged.job_for(X, rows, model, self._targets), earlier=earlier)

    @property
    def _targets(self) -> arranged.Targets:
        rates = getattr(self, "loss", None) in choices.FOR_COUNTS
        return arranged.Targets(self._numeric_targets, self._decoding, self._sample_weights, rates)

    def _job(self, rows: inputs.FitArguments, continues: bool) -> TrainingJob:
        if isinstance(rows.y, str):
            raise BrisknetError(
                f"y is the answers themselves, not their column's name. For a data frame: "
                f"fit(frame.drop(columns={rows.y!r}), frame[{rows.y!r}])"
            )
        earlier = self._fitted if continues and self.__sklearn_is_fitted__() else None
        given = self._read_more(rows.X) if earlier else self._read(rows.X)
        y = _as_learnt(rows.y, earlier.model) if earlier else rows.y
        y = self._target_array(y, len(given), earlier.model.decoding if earlier else None)
        if earlier:
            decoding = earlier.model.decoding
        else:
            decoding = replace(self._decoding(y, rows.classes), names=inputs.target_names(rows.y))
        targets, weights = decoding.encode(y), self._sample_weights(y, decoding, rows.sample_weight)
        features: Features
        if earlier and isinstance(given, Table):
            earlier, matching = self._extended(earlier, rows.X, given, targets)
            encoding, features = earlier.model.encoding, matching.encode(given)
        elif earlier:
            assert not isinstance(given, Table)
            encoding, features = earlier.model.encoding, given
        else:
            encoding, features = self._learn_encoding(rows, given, targets)
        data = replace(Dataset.whole(features, targets, weights), groups=rows.group_numbers(len(y)))
        of_classes = self._class_weights(y, decoding, rows.sample_weight)
        return TrainingJob(encoding, decoding, data, earlier=earlier, class_weights=of_classes)

    def _read_more(self, X: Any) -> Features | Table:
        """Encode X for more training of the fitted model, or give a table that may extend it."""
        encoding = self._fitted.model.encoding
        if isinstance(encoding, ByColumn) and not (issparse(X) or large_arrays.is_large(X)):
            return inputs.matched(X, encoding, "X", type(self).__name__)[0]
        matrix = self._matrix(X, checks=False)
        return matrix if isinstance(encoding, Pixels) else inputs.numeric_matrix(matrix)

    def _extended(
        self, earlier: Trained, X: Any, given: Table, targets: NDArray[Any]
    ) -> tuple[Trained, ByColumn]:
        """Give the model room for the table's new categories, and the encoding that reads X."""
        own = columns_of(earlier.model.encoding)
        assert own
        matching = replace(own, named=bool(own.named and column_names(X)))
        wider = extended(matching, given, targets, families.family_of(self).encoder_options.embeds)
        return widened(earlier, replace(wider, named=own.named)), wider

    def _validation(self, job: Model | TrainingJob, X_val: Any, y_val: Any) -> Dataset | None:
        if X_val is None and y_val is None:
            return None
        if X_val is not None and (X := self._arrangement(X_val, job.encoding)):
            return arranged.job_for(
                X, inputs.FitArguments(X, y_val, None, None), job, self._targets
            ).data
        if X_val is None or y_val is None:
            raise BrisknetError("X_val and y_val must be given together")
        features = self._validation_features(X_val, job.encoding)
        y = self._target_array(_as_learnt(y_val, job), len(features), job.decoding)
        targets, weights = job.decoding.encode(y), self._sample_weights(y, job.decoding, None)
        validation = Dataset.whole(features, targets, weights)
        validation.require_finite("X_val")
        return validation

    def _cases(self, X: Any, y: Any) -> "Cases":
        from brisknet.api import int8
        from brisknet.api.inputs.sources import DataFile

        model = self._fitted.model
        if isinstance(X, str | os.PathLike) and y is None:  # any answers are in the file
            return int8.cases_in(DataFile.of(Path(X), Dialect(), None, "evaluation"), model)
        given = self._arranged(X)
        if y is not None or isinstance(given, Lags):
            data = self._validation(model, X, y)
        elif given:
            data = arranged.unlabelled(given, model)
        else:
            data = int8.unlabelled(self._matrix(X))
        assert data is not None
        data.require_finite("int8")
        return int8.Cases.of(data, model, has_targets=bool(len(data.targets)))

    def _validation_features(self, X_val: Any, encoding: Encoding) -> Features:
        return inputs.validation_features(X_val, encoding)

    def _target_array(self, y: Any, rows: int, decoding: Decoding | None) -> NDArray[Any]:
        """Check y. `decoding` is that of the model, if there is one already."""
        return inputs.target_array(y, rows, self._numeric_targets)

    def _reporter(
        self, callbacks: Iterable[Callback] | Callback | None, is_silent: bool = False
    ) -> "_CallbackObserver":
        return _CallbackObserver(
            self._progress_line if self.verbose and not is_silent else None, callbacks
        )

    def _sample_weights(
        self, y: NDArray[Any], decoding: Decoding, sample_weight: Any
    ) -> NDArray[np.float32] | None:
        return None if sample_weight is None else checked_weights(sample_weight, len(y))

    def _class_weights(
        self, y: NDArray[Any], decoding: Decoding, sample_weight: Any
    ) -> NDArray[np.float64] | None:
        return None

    def _few_rows(self) -> int:
        return _FEW_ROWS

    def _read(self, X: Any) -> Features | Table:
        raise NotImplementedError

    def _learn_encoding(
        self, rows: inputs.FitArguments, given: Any, targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        """Learn the encoding, and give it with X encoded. `given` is what `_read` made of X."""
        raise NotImplementedError

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        raise NotImplementedError

    def _warn_of(self, ending: StopReason, job: TrainingJob) -> None:
        pass

    def _can_fit_more(self) -> bool:
        return True


def _as_learnt(y: Any, terms: Model | TrainingJob) -> Any:
    ordered = inputs.in_learnt_order(y, terms.decoding.names)
    return inputs.in_learnt_spelling(ordered, terms.encoding, terms.decoding)


class _CallbackObserver(Observer):
    """Tells the caller of `fit` about each epoch, in print and through callbacks."""

    def __init__(self, line: str | None, callbacks: Iterable[Callback] | Callback | None) -> None:
        several = callbacks if isinstance(callbacks, Iterable) else filter(None, [callbacks])
        self._line, self._callbacks, self._stops = line, list(several), False
        if not all(map(callable, self._callbacks)):
            raise BrisknetError(f"callbacks must be a function or several, not {callbacks!r}")

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        validation_loss, validation_score = validation or (None, None)
        report = {
            "epoch": epoch,
            "loss": loss,
            "validation_loss": validation_loss,
            "validation_score": validation_score,
        }
        if self._line:
            print(self._line.format(**report))
        if self._line and validation:
            print(f"Validation score: {validation_score:f}")
        for callback in self._callbacks:
            self._stops |= bool(callback(dict(report)))

    def say(self, text: str) -> None:
        if self._line:
            print(text)

    def wants_stop(self) -> bool:
        return self._stops
