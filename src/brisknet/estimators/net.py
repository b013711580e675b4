"""The classifier and the regressor of any small network: a list of layers or a PyTorch module."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from brisknet.activations import Function
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.choices import LossName
from brisknet.config.declaring import documented
from brisknet.config.settings import NetSettings, is_torch_module
from brisknet.config.shared import LOSS, ClassWeight
from brisknet.data.arrays import as_float32
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import Encoding, Shaped
from brisknet.data.features import Features
from brisknet.data.frames import column_names, has_columns
from brisknet.errors import BrisknetError
from brisknet.estimators import arranged, inputs
from brisknet.estimators.descending import DescendingEstimator
from brisknet.estimators.tasks import Classifier, Regressor, Transformer
from brisknet.model.model import Model
from brisknet.model.network import Net
from brisknet.model.surgery import last_hidden, up_to
from brisknet.training.job import TrainingJob
from brisknet.training.net import NetTrainer, takes_bytes

_SAMPLE_ROWS = 2
_DTYPES = {"reals": np.float32, "integers": np.int64, "bytes": np.uint8}


class _Net(NetSettings, Transformer, DescendingEstimator):
    """What the two estimators share."""

    _module: Any = None
    """The module that the fitted graph was traced from."""

    def transform(self, X: Any, layer: str | None = None) -> NDArray[np.float32]:
        """Give the values of a layer for each sample, as prediction computes them.

        Parameters
        ----------
        X : array
            The inputs.
        layer : str, default=None
            One of `layer_names_`. By default it is the last before the output layer.
        """
        network, features = self._only_network("hidden layers"), self._matrix(X)
        label = last_hidden(network.topology.graph) if layer is None else str(layer)
        part, shape = up_to(network, label)
        model = Model(self._encoding, (part,), Regression(math.prod(shape)))
        return Predictor(model).outputs(features, Hardware.of(self)).reshape(-1, *shape)

    @property
    def _n_features_out(self) -> int:
        network = self._only_network("hidden layers")
        return math.prod(up_to(network, last_hidden(network.topology.graph))[1])

    def to_torch(self, module: Any = None) -> Any:
        """Give a copy of the PyTorch module, with the trained weights and running statistics.

        Parameters
        ----------
        module : torch.nn.Module, default=None
            By default it is `network`. A saved model holds no module, so one that was loaded needs
            another of the same kind.
        """
        network = self._only_network("a module")
        module = self.network if module is None else module
        if not is_torch_module(module):
            raise BrisknetError(
                "to_torch is for a model that was trained from a torch.nn.Module. If it was loaded "
                "from a file, give it such a module: to_torch(module)."
            )
        from brisknet.formats.pytorch import with_parameters

        sample = np.zeros((_SAMPLE_ROWS, *self._encoding.shape), _DTYPES[self._encoding.holds])
        return with_parameters(module, sample, dict(self._own(network)), self._fitted.state.steps)

    @property
    def layer_names_(self) -> list[str]:
        """The layers whose values `transform` gives: "dense1" and so on, or a module's names."""
        graph = self._fitted.model.members[0].topology.graph
        return [label for label, name in graph.labels if graph.named[name].batched]

    @property
    def parameters_(self) -> Mapping[str, NDArray[np.float32]]:
        """The weights and running statistics, by name. They may be edited in place."""
        network = self._only_network("parameters")
        assert isinstance(self._fitted, NetTrainer)
        self._fitted.lend_parameters()
        return self._own(network)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.input_tags.sparse = True, False
        return tags

    @staticmethod
    def _own(network: Net) -> Mapping[str, NDArray[np.float32]]:
        """Give the parameters of the layers, without those that the input is read by."""
        hidden = network.topology.graph.input.inputs
        return MappingProxyType(
            {name: each for name, each in network.parameters.items() if name not in hidden}
        )

    @property
    def _encoding(self) -> Shaped:
        encoding = self._fitted.model.encoding
        assert isinstance(encoding, Shaped)
        return encoding

    def _only_network(self, wanted: str) -> Net:
        first, *others = self._fitted.model.members
        if others:
            raise BrisknetError(f"an ensemble has several networks, and so cannot give {wanted}")
        return first

    def _few_rows(self) -> int:
        return 0

    def _arranged_job(self, rows: inputs.FitArguments, continues: bool) -> None:
        if isinstance(rows.X, arranged.Arranged):
            raise BrisknetError(f"{type(self).__name__} takes arrays, not {type(rows.X).__name__}")

    def _read(self, X: Any) -> NDArray[Any]:
        return inputs.samples(X, "X")

    def _read_more(self, X: Any) -> Features:
        return _as_read(self._matrix(X), self._encoding)

    def _matrix(self, X: Any, checks: bool = True) -> NDArray[Any]:
        given = inputs.samples(X, "X")
        if given.ndim == 2 and len(self._encoding.shape) == 1:  # a table, which may have names
            return np.asarray(super()._matrix(X if has_columns(X) else given))
        return self._encoding.rows(given, "X")

    def _validation_features(self, X_val: Any, encoding: Encoding) -> Features:
        assert isinstance(encoding, Shaped)
        rows = encoding.rows(inputs.samples(X_val, "X_val"), "X_val")
        if has_columns(X_val):
            return super()._validation_features(X_val, encoding)
        return _as_read(rows, encoding)

    def _learn_encoding(
        self, rows: inputs.FitArguments, given: NDArray[Any], targets: NDArray[Any]
    ) -> tuple[Encoding, Features]:
        shape = given.shape[1:]
        encoding = Shaped(math.prod(shape), column_names(rows.X), shape=shape, holds=_holds(given))
        return encoding, _as_read(encoding.rows(given, "X"), encoding)

    def _job(self, rows: inputs.FitArguments, continues: bool) -> TrainingJob:
        job = super()._job(rows, continues)
        is_known = job.earlier and rows.more_to_come and self.network is self._module
        return self._with_module(job) if is_torch_module(self.network) and not is_known else job

    def _take(self, trainer: Any) -> None:
        super()._take(trainer)
        self._module = self.network if is_torch_module(self.network) else None

    def _with_module(self, job: TrainingJob) -> TrainingJob:
        """Trace the module, and give the job with its network and with targets that suit it."""
        from brisknet.formats.pytorch import imported

        assert isinstance(job.encoding, Shaped)
        rows = job.data.matrix(np.resize(job.data.samples[:_SAMPLE_ROWS], _SAMPLE_ROWS))
        sample = rows.reshape(-1, *job.encoding.shape).astype(_DTYPES[job.encoding.holds])
        module = imported(self.network, sample)
        is_regression = isinstance(job.decoding, Regression)
        graph = module.graph if is_regression else module.without_ending()
        job = job if job.earlier else _for_outputs(job, graph.outputs)
        _require_outputs(job.decoding, module.output_shape)
        if not is_regression:
            _require_ending(job.decoding, module.ending)
        return replace(job, imported=Net(graph, module.parameters))


def _holds(array: NDArray[Any]) -> Literal["reals", "integers", "bytes"]:
    return (
        "bytes" if array.dtype == np.uint8 else "integers" if array.dtype.kind in "iu" else "reals"
    )


def _as_read(rows: NDArray[Any], encoding: Shaped) -> Features:
    """Give rows in a form that the kernels read, which is the caller's own array if it can be."""
    are_bytes = takes_bytes(encoding) and rows.dtype == np.uint8
    return np.ascontiguousarray(rows) if are_bytes else as_float32(rows)


def _for_outputs(job: TrainingJob, outputs: int) -> TrainingJob:
    """Encode the classes for a module's outputs.

    Two may have one output or two. Labels that are the outputs' numbers need not all occur.
    """
    classes = job.decoding
    if not isinstance(classes, Classes):
        return job
    labels, numbers = classes.labels[job.data.targets.ravel().astype(np.intp)], np.arange(outputs)
    if classes.labels.dtype.kind in "iu" and np.isin(classes.labels, numbers).all():
        dtype = np.promote_types(classes.labels.dtype, np.min_scalar_type(outputs))
        classes = replace(classes, labels=numbers.astype(dtype))
    elif not (len(classes.labels) == 2 and outputs in (1, 2)):
        return job
    classes = replace(classes, width=outputs)
    return replace(job, decoding=classes, data=replace(job.data, targets=classes.encode(labels)))


def _require_outputs(decoding: Decoding, shape: tuple[int, ...]) -> None:
    """Refuse a module whose outputs are not the targets, or are them in another order."""
    if isinstance(decoding, Classes):
        wanted: tuple[int, ...] = (decoding.width,)
        needs = f"y has {len(decoding.labels):,} classes"
    elif isinstance(decoding, Regression):
        wanted, needs = decoding.shape, f"those of y have the shape {decoding.shape}"
    else:
        wanted, needs = (decoding.width,), f"y has {decoding.width:,} labels"
    if _squeezed(shape) != _squeezed(wanted):
        raise BrisknetError(
            f"the module's outputs for a sample have the shape {shape}, but {needs}"
        )


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _require_ending(decoding: Decoding, ending: str | None) -> None:
    """Refuse a module that makes its probabilities in another way than the classifier would."""
    are_exclusive = isinstance(decoding, Classes) and decoding.width > 1
    if ending and (ending == "sigmoid") == are_exclusive:
        own = "softmax" if are_exclusive else "sigmoid"
        raise BrisknetError(
            f"The module ends in {ending}, and these targets need {own}. "
            f"End it with {own}, or with its last linear layer."
        )


@documented
@dataclass(eq=False, repr=False)
class NetClassifier(Classifier, _Net):
    """A classifier with a network of your own: a list of `brisknet.layers` or a PyTorch module.

    X holds rows, sequences or images, which are not rescaled. Layers take the channels last, and a
    module takes X as it does in PyTorch.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import GRU
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> X, y = digits.images / 16, digits.target
    >>> model = NetClassifier([GRU(32)], learning_rate_init=0.02, tol=0.01, random_state=0)
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    class_weight: ClassWeight = field(default=None, kw_only=True)


@documented
@dataclass(eq=False, repr=False)
class NetRegressor(Regressor, _Net):
    """A regressor with a network of your own: a list of `brisknet.layers` or a PyTorch module.

    X is as for `NetClassifier`. A sample's targets may have any shape, which predictions then have
    too. They are not rescaled.

    Examples
    --------
    >>> from brisknet import NetRegressor
    >>> from brisknet.layers import Dense, Flatten
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().images / 16
    >>> model = NetRegressor([Flatten(), Dense(32), Dense(8), Dense(32)], tol=0.001).fit(X, X)
    >>> model.predict(X).shape, model.transform(X, layer="dense2").shape
    ((1797, 8, 8), (1797, 8))
    """

    loss: Annotated[LossName | Function, LOSS] = field(default="squared_error", kw_only=True)

    def predict(self, X: Any) -> Any:
        """Predict in the shape of y: as float32 if X is that, and otherwise as float64."""
        decoding = self._fitted.model.decoding
        assert isinstance(decoding, Regression)
        return super().predict(X).reshape(-1, *decoding.shape)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give R squared of the predictions, averaged over all of a sample's targets."""
        predicted = self.predict(X)
        y = self._target_array(y, len(predicted), self._fitted.model.decoding)
        flat = (each.reshape(len(each), -1) for each in (y, predicted))
        return float(r2_score(*flat, sample_weight=sample_weight))

    def _target_array(self, y: Any, rows: int, decoding: Decoding | None) -> NDArray[Any]:
        array = inputs.target_array(y, rows, numeric=True, any_shape=True)
        if isinstance(decoding, Regression) and _squeezed(array.shape[1:]) != _squeezed(
            decoding.shape
        ):
            raise BrisknetError(
                f"the model's targets have the shape {decoding.shape}, "
                f"and those of y are {array.shape[1:]}"
            )
        return array

    def _decoding(self, y: NDArray[Any], classes: Any) -> Decoding:
        return Regression(y.size // len(y), shape=y.shape[1:])
