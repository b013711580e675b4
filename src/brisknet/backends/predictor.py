"""Running a trained model's networks on encoded features, in parts that take little memory."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.backends.hardware import Hardware
from brisknet.data.arrays import as_float32
from brisknet.data.decoding import Regression
from brisknet.data.encoding import Shaped, Unchanged, line_of
from brisknet.data.features import Features, require_finite_rows
from brisknet.data.scratch import in_pieces
from brisknet.data.sparse import SparseRows
from brisknet.expressions import NUMPY
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.model import Model
from brisknet.model.network import Net, Structure, folded
from brisknet.model.tokens import Tokens

Floats: TypeAlias = NDArray[np.float32]
Finish: TypeAlias = Callable[[Floats], NDArray[Any]]

_PART_FLOATS = 1 << 21
_SPARSE_PART_ROWS = 2048
_FEWEST_IMAGES = 16
_PART_MULTIPLY_ADDS = 1 << 32  # a CPU's tenth of a second, after which Python can see Ctrl-C


class Predictor:
    """Computes a model's outputs, from the mean of its members and any trend.

    It packs the weights on first use and keeps them, and is safe to call from several threads.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.weights_may_change = False
        """Set once the model's arrays are in a user's hands: every call then packs them anew."""
        self._hardware = Hardware()
        self._start_afresh()
        topology = model.members[0].topology
        self._part_rows = _rows_in_a_part(topology, Backend.work_between_pauses)
        self._takes_pixels = topology.takes_pixels
        self._tokens = Tokens.of(model.members[0])
        self._takes_sparse = all(each.topology.takes_sparse for each in model.members)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.model,)

    def _start_afresh(self) -> None:
        self._backends: list[Backend] = []
        self._terms, self._activation = self.model.terms()
        self._lock, self._process = threading.Lock(), os.getpid()

    def outputs(
        self, features: Features, hardware: Hardware, finish: Finish | None = None
    ) -> NDArray[Any]:
        """Give the output layer's values, or what `finish` makes of them.

        Rows are converted, run and finished a part at a time, so that only the result is large.
        """
        if len(features) <= self._rows_at_once(features):
            outputs = self._part(features, 0, hardware)
            return finish(outputs) if finish else outputs
        first_row = self.outputs(features[:1], hardware, finish)
        result = np.empty((len(features), *first_row.shape[1:]), first_row.dtype)
        rows = self._rows_at_once(features)  # only now is the back end's pace known
        for first in range(0, len(features), rows):
            part = slice(first, first + rows)
            if finish:
                result[part] = finish(self._part(features[part], first, hardware))
            else:
                self._part(features[part], first, hardware, result[part])
        return result

    def quantiles(
        self, features: Features, hardware: Hardware, levels: Sequence[float]
    ) -> NDArray[np.float64]:
        """Give a regression's quantiles in its own units, by row, target and level."""
        errors, decoding = self.model.known_intervals().errors, self.model.decoding
        assert isinstance(decoding, Regression)
        outputs = self.outputs(features, hardware).astype(float)
        predicted = decoding.decode(outputs).reshape(outputs.shape)
        spreads = self._spread.outputs(features, hardware) if self._spread else 1 + 0 * predicted
        quantiles = np.empty((*predicted.shape, len(levels)))
        for at, (own, has_floor) in enumerate(zip(errors, self.model.floors())):
            around = own.around(predicted[:, at, None], spreads[:, at, None].astype(float), levels)
            quantiles[:, at] = around.clip(0 if has_floor else -np.inf)
        return quantiles

    @cached_property
    def _spread(self) -> "Predictor | None":
        network = self.model.known_intervals().spread
        return predictor_of(network) if network else None

    def outputs_at(
        self,
        features: Features,
        samples: NDArray[np.int64],
        hardware: Hardware,
        finish: Finish | None = None,
    ) -> NDArray[Any]:
        """Give `outputs` for some of the rows, which are in order."""
        parts = self.parts_at(features, samples, hardware)
        return np.concatenate([finish(each) if finish else each for each in parts])

    def parts_at(
        self, features: Features, samples: NDArray[np.int64], hardware: Hardware
    ) -> Iterator[Floats]:
        """Give the outputs for some rows, in order, and in parts that take little memory."""
        for part in in_pieces(len(samples), self.rows_held_at_once):
            own = samples[part]
            first, stop = int(own[0]), int(own[-1]) + 1
            if stop - first == len(own):
                yield self.outputs(features[first:stop], hardware)
            elif stop - first < 1.5 * len(own):  # running those between is quicker than copying
                yield self.outputs(features[first:stop], hardware)[own - first]
            else:
                for each in in_pieces(len(own), self._part_rows):
                    yield self.outputs(features[own[each]], hardware)

    @property
    def rows_held_at_once(self) -> int:
        """How many rows' outputs take a few megabytes, however many classes there are."""
        return max(_FEWEST_IMAGES, _PART_FLOATS // max(self.model.decoding.width, 16))

    def _rows_at_once(self, features: Features) -> int:
        if isinstance(features, SparseRows) and self._takes_sparse:
            return max(self._part_rows, _SPARSE_PART_ROWS)
        return self._part_rows

    def _part(
        self,
        features: Features,
        first_row: int,
        hardware: Hardware,
        outputs: Floats | None = None,
    ) -> Floats:
        """Predict rows that are few enough to convert and run at once."""
        if isinstance(features, np.ndarray):
            are_bytes = self._takes_pixels and features.dtype == np.uint8
            features = np.ascontiguousarray(features) if are_bytes else as_float32(features)
        elif isinstance(features, SparseRows) and not self._takes_sparse:
            features = features.dense()
        if self._takes_pixels and isinstance(self.model.encoding, Shaped):  # no kernel would notice
            require_finite_rows(features, "X", first_row)
        if self._tokens:
            self._tokens.require(features, "X", first_row)
        if outputs is None:
            outputs = np.empty((len(features), self.model.decoding.width), np.float32)
        if self._process != os.getpid():  # the fork may have caught another thread in here
            self._start_afresh()
        with self._lock:
            backends = self._ready(hardware)
            if not backends[0].predict(features, outputs):
                require_finite_rows(features, "X", first_row)
            if len(backends) > 1:
                self._average_in(outputs, backends, features)
        if line := line_of(self.model.encoding):
            outputs += line.at(features)
        return outputs

    def _average_in(self, outputs: Floats, backends: list[Backend], features: Features) -> None:
        """Turn the first member's outputs into the model's."""
        theirs = np.empty_like(outputs)
        outputs *= self._terms[0][1]
        for backend, (_, share) in zip(backends[1:], self._terms[1:]):
            backend.predict(features, theirs)
            theirs *= share
            outputs += theirs
        if self._activation != "identity":
            with np.errstate(over="ignore"):
                outputs[:] = ACTIVATIONS[self._activation](NUMPY, outputs)

    def _ready(self, hardware: Hardware) -> list[Backend]:
        """Return a back end for each member, made or reloaded if need be."""
        backends = self._backends
        is_fit = backends and hardware == self._hardware
        if is_fit and not self.weights_may_change:
            return backends
        members = [folded(each) if self._takes_pixels else each for each, _ in self._terms]
        if not is_fit:
            backends = [hardware.backend(each.topology) for each in members]
            topology = self.model.members[0].topology
            self._part_rows = _rows_in_a_part(topology, backends[0].work_between_pauses)
        for backend, member in zip(backends, members):
            backend.load(member.parameters)
        self._backends, self._hardware = backends, hardware
        return backends


def predictor_of(network: Net) -> Predictor:
    """Give what computes one network's own outputs, from encoded rows."""
    topology = network.topology
    return Predictor(Model(Unchanged(topology.inputs), (network,), Regression(topology.outputs)))


def _rows_in_a_part(topology: Structure, work_between_pauses: float) -> int:
    work = int(_PART_MULTIPLY_ADDS * work_between_pauses / Backend.work_between_pauses)
    widest = max(topology.inputs, topology.outputs, 32)
    rows = max(1, min(_PART_FLOATS // widest, work // topology.multiply_adds()))
    if topology.image_floats():  # few enough that they should divide evenly
        return max(_FEWEST_IMAGES, 1 << rows.bit_length() - 1)
    return rows
