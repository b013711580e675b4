"""The commands as functions: `train`, `evaluate`, `explain`, `sweep` and `prune`."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from sklearn.base import clone

from brisknet.api import evaluation, explanation, pruning, training
from brisknet.api.sweeps import running
from brisknet.config.choices import DENSITIES, TOLERANCE, Domain
from brisknet.config.requests import EvaluateRequest, ExplainRequest, SweepRequest, TrainRequest
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.estimators.base import Estimator
from brisknet.estimators.fitted import SavedEstimator
from brisknet.estimators.listening import Caller
from brisknet.estimators.loading import AnyEstimator, estimator_of
from brisknet.experiments.pruning import PruningResult, PruningStudy, draw_pruning
from brisknet.model.model import Model
from brisknet.training.job import Trained

Fitted = TypeVar("Fitted", bound=Estimator)


def train(
    data: Any,
    target: str | Sequence[str] | None = None,
    *,
    verbose: bool | None = None,
    **options: Any,
) -> AnyEstimator:
    """Train a model on a file or a data frame, just as the command `brisknet train` does.

    Parameters
    ----------
    data : path or data frame
        A table, images or sequences in any form that the command reads.
    target : str or list of str, default=None
        The column to predict. Images and sounds bring their own labels.
    verbose : bool, default=None
        True also prints how the data was understood, and False shows nothing. By default there is a
        progress bar in a terminal or a notebook.
    **options
        Those of the command, with `_` for `-`, such as `model="mlp"` or `hidden=(64, 64)`. `test`
        may be a data frame. With `output`, the model is saved there and a checkpoint is kept beside
        it, from which `resume=True` goes on.

    Returns
    -------
    estimator
        A fitted estimator, whose `report_` is what the command prints with `--json`. It predicts
        from raw columns, and so it and its clones also `fit` to them.

    Warns
    -----
    BrisknetWarning
        For each remark on something odd in the data.

    Examples
    --------
    >>> import brisknet
    >>> from sklearn.datasets import load_iris
    >>> flowers = load_iris(as_frame=True).frame
    >>> model = brisknet.train(flowers, target="target", seed=0)
    >>> model.report_["validation"]["accuracy"] > 0.85
    True
    """
    request = TrainRequest.of(options | {"target": target}, data=_source(data))
    result = training.train(request, Caller(verbose))
    assert result.model
    estimator = estimator_of(result.model, "the model")
    estimator.report_ = result.report
    return estimator


def evaluate(
    model: Any, data: Any, *, verbose: bool | None = None, **options: Any
) -> dict[str, Any]:
    """Score a model on data whose targets are known, as the command `brisknet evaluate` does.

    Parameters
    ----------
    model : estimator or path
        A fitted estimator, or a model's file.
    data : path or data frame
        The inputs, with the targets among them unless `labels` names a file of those.
    verbose : bool, default=None
        As for `train`.
    **options
        Those of the command, with `_` for `-`.

    Returns
    -------
    dict
        `rows`, and `accuracy`, `error` and `log_loss`, or `rmse`, `mae` and `r2`; the same for a
        trivial `baseline`; for classes a `confusion` matrix, and for two `auc` and its kin.

    Examples
    --------
    >>> import brisknet
    >>> from sklearn.datasets import load_iris
    >>> flowers = load_iris(as_frame=True).frame
    >>> model = brisknet.train(flowers[::2], target="target", seed=0)
    >>> brisknet.evaluate(model, flowers[1::2])["rows"]
    75
    """
    request = EvaluateRequest.of(options, model=_model(model), data=_source(data))
    return evaluation.evaluate(request, Caller(verbose)).report


def explain(
    model: Any, data: Any, *, verbose: bool | None = None, **options: Any
) -> dict[str, Any]:
    """Say what a model makes of each column of a table, as the command `brisknet explain` does.

    Parameters
    ----------
    model, data, verbose
        As for `evaluate`. The targets may be left out.
    **options
        Those of the command, with `_` for `-`. With `plot`, it is also drawn there.

    Returns
    -------
    dict
        `columns`, the most important first, each with its `importance`, its `effect` at some values
        and whether it `may_leak`. With targets, also `roc`, `precision_recall` and `calibration`,
        or `residuals` and `by_prediction`.

    Examples
    --------
    >>> import brisknet
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True).frame
    >>> model = brisknet.train(patients, target="target", seed=0)
    >>> sorted(each["name"] for each in brisknet.explain(model, patients)["columns"][:2])
    ['bmi', 's5']
    """
    request = ExplainRequest.of(options, model=_model(model), data=_source(data))
    return explanation.explain(request, Caller(verbose)).report


def sweep(
    data: Any,
    target: str | Sequence[str] | None = None,
    *,
    verbose: bool | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Compare settings by their score and training time, as the command `brisknet sweep` does.

    Parameters
    ----------
    data, target
        As for `train`.
    verbose : bool, default=None
        As for `train`.
    **options
        Those of the command, with `_` for `-`. `vary` may be a dict from an option to its values.
        Only the files that `output`, `plot` and `best` name are written.

    Returns
    -------
    dict
        What the command prints with `--json`: a dict for each of the `trials`, and the number of
        the `best`, from 1.

    Examples
    --------
    >>> import brisknet
    >>> from sklearn.datasets import load_iris
    >>> flowers = load_iris(as_frame=True).frame
    >>> found = brisknet.sweep(flowers, target="target", vary={"hidden": [8, (16, 16)]}, members=1)
    >>> [each["options"] for each in found["trials"]]
    [{'hidden': '8'}, {'hidden': '16,16'}]
    """
    return running.sweep(
        SweepRequest.of(options | {"target": target}, data=_source(data)), Caller(verbose)
    ).report


def _model(model: Any) -> Model | Path:
    if not isinstance(model, SavedEstimator | str | os.PathLike):
        raise BrisknetError(f"model must be a brisknet estimator or a path, not {model!r}")
    return model._fitted.model if isinstance(model, SavedEstimator) else Path(model)


def _source(data: Any) -> Any:
    return Path(data) if isinstance(data, str | os.PathLike) else data


class Pruning(Generic[Fitted]):
    """What `prune` found.

    Attributes
    ----------
    model : estimator
        The sparsest whose score fell by less than the tolerance, or else the best of the pruned.
    models : list of estimators
        One for each row of the table.
    table : list of dict
        A row for the unpruned model and for each density: `density`, `weights`, `bytes`,
        `accuracy` or `r2`, `rows_per_second` in prediction, and `speedup`.
    """

    def __init__(self, estimator: Fitted, outcome: PruningResult) -> None:
        self._outcome, self.table = outcome, outcome.table()
        self.models = [_holding(step.trained, estimator) for step in outcome.steps]
        pairs = zip(self.models, outcome.steps)
        self.model = next(model for model, step in pairs if step is outcome.chosen)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the score and the speed against the density."""
        draw_pruning([self._outcome], Path(path))


def prune(
    model: Fitted,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    densities: float | Sequence[float] = DENSITIES,
    domain: Domain = "spatial",
    max_iter: int | Literal["auto"] = "auto",
    tolerance: float = TOLERANCE,
    X_val: Any = None,
    y_val: Any = None,
) -> Pruning[Fitted]:
    """Zero the smallest weights of a fitted network and retrain it, at one density after another.

    Parameters
    ----------
    model : estimator
        A fitted perceptron, tabular model or convolutional network. It is left unchanged.
    X, y, sample_weight
        The data to retrain on, as for `fit`.
    densities : float or sequence of float, default=(0.5, 0.3, 0.2, 0.1, 0.05)
        The shares of each layer's weights to keep, one after another.
    domain : "spatial" or "winograd", default="spatial"
        With "winograd", it is a convolution's transformed filters that are pruned.
    max_iter : int or "auto", default="auto"
        The epochs of retraining at each density.
    tolerance : float, default=0.01
        The fall in accuracy or R squared to accept.
    X_val, y_val : default=None
        The rows to score on. Without them, a tenth of X is left out of retraining.

    Returns
    -------
    Pruning
        The chosen `model`, and a `table` of all that were tried.

    Examples
    --------
    >>> import brisknet
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = brisknet.MLPClassifier(max_iter=30, learning_rate="cosine").fit(X / 16, y)
    >>> found = brisknet.prune(model, X / 16, y, densities=0.5, tolerance=0.1)
    >>> [round(row["density"], 1) for row in found.table]
    [1.0, 0.5]
    """
    if not isinstance(model, Estimator):
        raise BrisknetError(f"prune takes a fitted brisknet estimator, not {type(model).__name__}")
    study, own = (
        PruningStudy(densities, domain, max_iter, tolerance),
        _holding(deepcopy(model._fitted), model),
    )
    pruning.check_prunable(own, own._fitted.model)
    rows = inputs.FitArguments(X, y, sample_weight, None)
    job = own._arranged_job(rows, continues=True) or own._job(rows, continues=True)
    job = replace(job, validation=own._validation(job, X_val, y_val))
    job.data.require_finite()
    return Pruning(model, pruning.run_study(study, own, job))


def _holding(trained: Trained, like: Fitted) -> Fitted:
    estimator: Fitted = clone(like)
    estimator._trainer = trained
    return estimator
