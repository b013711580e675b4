"""A loaded network's input and output data, and the ranges of it for training and testing."""

from dataclasses import dataclass, field, replace
from reprlib import repr as briefly
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding
from brisknet.errors import BrisknetError
from brisknet.loaded.blueprint import Blueprint
from brisknet.loaded.choices import Plain, plain
from brisknet.model.network import Arrays

_PARTS, _RANGES = ("X", "y"), ("training", "test")


@dataclass(frozen=True)
class Samples:
    """They outlive a topology, so whether they fit it is asked whenever they are used."""

    arrays: Arrays = field(default_factory=dict)
    chosen: dict[str, list[int]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(self.arrays.get("X", ()))

    def ranges(self) -> Plain:
        return plain({"training": (0, self.rows), "test": None} | self.chosen)

    def with_arrays(self, given: Arrays, blueprint: Blueprint) -> "Samples":
        """Another number of rows undoes the choice of ranges."""
        if not given or given.keys() - _PARTS:
            raise BrisknetError(f"the data must be X, y or both, not {briefly(list(given))}")
        new = Samples(self.arrays | given)
        if len(set(lengths := [len(new.arrays[each]) for each in sorted(new.arrays)])) > 1:
            raise BrisknetError("X would have {:,} rows, and y {:,}".format(*lengths))
        if "X" in given:
            new.features(blueprint, slice(None))
        if "y" in given:
            _targets(given["y"], blueprint.decoding)
        return replace(new, chosen=self.chosen) if new.rows == self.rows else new

    def with_ranges(self, given: Plain) -> "Samples":
        for name in given.keys() - _RANGES:
            raise BrisknetError(f"the ranges are training and test, and none is named {name!r}")
        given = {name: each for name, each in plain(given).items() if each is not None}
        for name, each in given.items():
            self.span(name, each)
        return replace(self, chosen=self.chosen | given)

    def span(self, name: str, pair: Any) -> slice:
        self._part("X")
        match pair:
            case [int(start), int(stop)] if 0 <= start < stop <= self.rows:
                return slice(start, stop)
        raise BrisknetError(
            f"{name} must be (start, stop) with 0 <= start < stop <= {self.rows}, "
            f"not {briefly(pair)}"
        )

    def features(self, blueprint: Blueprint, rows: slice) -> NDArray[np.float32]:
        features, inputs = self._part("X"), blueprint.topology.inputs
        if features.shape[1:] != (inputs,):
            raise BrisknetError(
                f"X has the shape {features.shape}, and the network needs (rows, {inputs})"
            )
        return features[rows]

    def dataset(self, name: str, blueprint: Blueprint) -> Dataset:
        if (pair := self.ranges()[name]) is None:
            raise BrisknetError(f"the network has no {name} range yet: set its ranges")
        features = self.features(blueprint, rows := self.span(name, pair))
        return Dataset.whole(features, _targets(self._part("y")[rows], blueprint.decoding))

    def _part(self, name: str) -> NDArray[np.float32]:
        if name not in self.arrays:
            raise BrisknetError(f"the network has no {name} yet: set its data")
        return self.arrays[name]


def _targets(values: NDArray[np.float32], decoding: Decoding) -> NDArray[Any]:
    columns = values.reshape(len(values), -1)
    if not isinstance(decoding, Classes):
        return decoding.encode(columns)
    if columns.shape[1] == 1 and np.isin(columns, decoding.labels).all():
        return decoding.encode(columns[:, 0])
    has_one_each = np.isin(columns, (0, 1)).all() and (columns.sum(axis=1) == 1).all()
    if columns.shape[1] == decoding.width and has_one_each:
        return decoding.encode(columns.argmax(axis=1))
    raise BrisknetError(
        f"y must hold class numbers from 0 to {decoding.labels[-1]}, or one-hot rows with a column "
        "for each output. For other targets, the task is multilabel or regression."
    )
