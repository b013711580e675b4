"""Embeddings: learnt features of single inputs, which the first layer reads in their place.

An embedding is a few *parts* whose units stand side by side. Each reads a block of the inputs, and
names its parameters by *role*, such as "factor". A part's `forward` and `gradients` are the NumPy
statement of what the kernels compute.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.expressions import NUMPY, Arithmetic, Tensor

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Values: TypeAlias = NDArray[np.floating[Any]]


def wave(math: Arithmetic, turns: Tensor) -> Tensor:
    """Approximate sin(2 pi turns) by two parabolas, to within 0.06 and at a quarter of the cost."""
    phase = turns - math.round(turns)
    return phase * (8 - 16 * abs(phase))


def wave_derivative(math: Arithmetic, turns: Tensor) -> Tensor:
    return 8 - 32 * abs(turns - math.round(turns))


def ramp(math: Arithmetic, value: Tensor, middle: Tensor, steepness: Tensor, top: Tensor) -> Tensor:
    """Evaluate a line that is clipped to between -top and top.

    Clipping one side after the other compiles to a minimum and a maximum.
    """
    height = (value - middle) * steepness
    height = math.where(height > top, top, height)
    return math.where(height < -top, -top, height)


@dataclass(frozen=True)
class Rescaling:
    """A part that multiplies each input by its own factor, so that training can mute it."""

    name: str
    first_input: int
    inputs: int

    @property
    def units(self) -> int:
        return self.inputs

    def shapes(self) -> Shapes:
        return {"factor": (self.inputs,)}

    def learnt(self) -> tuple[str, ...]:
        return ("factor",)

    def forward(self, values: Values, given: dict[str, Values]) -> Values:
        return values * given["factor"]

    def gradients(self, values: Values, grads: Values, given: Any) -> dict[str, Values]:
        return {"factor": (values * grads).sum(axis=0)}


@dataclass(frozen=True)
class Curves:
    """A part that learns `depth` functions of each input, each a mix of waves and ramps.

    Waves learn their frequency and phase, and give smooth curves. Ramps stay where the data put
    them, and give the steps that trees find. Unit `level * inputs + input` is one such function,
    and row `term * depth + level` of `mix` is one term's coefficient in it, the waves coming first.
    """

    name: str
    first_input: int
    inputs: int
    depth: int
    waves: int
    ramps: int
    height: float = 1.0
    """The ramps' height. Beside that of the waves, it sets how readily steps are learnt."""

    @property
    def units(self) -> int:
        return self.depth * self.inputs

    def shapes(self) -> Shapes:
        rows = dict.fromkeys(("frequency", "phase"), self.waves)
        rows |= dict.fromkeys(("middle", "steepness"), self.ramps)
        rows["mix"] = (self.waves + self.ramps) * self.depth
        return {role: (count, self.inputs) for role, count in rows.items()}

    def learnt(self) -> tuple[str, ...]:
        return ("frequency", "phase", "mix")

    def forward(self, values: Values, given: dict[str, Values]) -> Values:
        curves = np.einsum("cti,tli->cli", self._terms(values, given), self._mix(given))
        return np.reshape(curves, (len(values), -1))

    def gradients(self, values: Values, grads: Values, given: Any) -> dict[str, Values]:
        grads = grads.reshape(len(values), self.depth, self.inputs)
        at_waves = np.einsum("cli,tli->cti", grads, self._mix(given)[: self.waves])
        at_turns = at_waves * wave_derivative(NUMPY, self._turns(values, given))
        mix = np.einsum("cti,cli->tli", self._terms(values, given), grads)
        return {
            "frequency": (at_turns * values[:, None]).sum(axis=0),
            "phase": at_turns.sum(axis=0),
            "mix": mix.reshape(-1, self.inputs),
        }

    def _turns(self, values: Values, given: dict[str, Values]) -> Values:
        return values[:, None] * given["frequency"] + given["phase"]

    def _terms(self, values: Values, given: dict[str, Values]) -> Values:
        ramps = ramp(NUMPY, values[:, None], given["middle"], given["steepness"], self.height)
        return np.concatenate([wave(NUMPY, self._turns(values, given)), ramps], axis=1)

    def _mix(self, given: dict[str, Values]) -> Values:
        return given["mix"].reshape(-1, self.depth, self.inputs)


@dataclass(frozen=True)
class Lookup:
    """A part that takes one input as the number of a row in a table, like `nn.Embedding`.

    A number beyond the table gives the nearest row.
    """

    name: str
    first_input: int
    rows: int
    units: int

    @property
    def inputs(self) -> int:
        return 1

    def shapes(self) -> Shapes:
        return {"table": (self.rows, self.units)}

    def learnt(self) -> tuple[str, ...]:
        return ("table",)

    def forward(self, values: Values, given: dict[str, Values]) -> Values:
        return given["table"][self._rows(values)]

    def gradients(self, values: Values, grads: Values, given: Any) -> dict[str, Values]:
        table = np.zeros((self.rows, self.units))
        np.add.at(table, self._rows(values), grads)
        return {"table": table}

    def _rows(self, values: Values) -> NDArray[np.intp]:
        return np.nan_to_num(values[:, 0]).clip(0, self.rows - 1).astype(np.intp)


Part: TypeAlias = Rescaling | Curves | Lookup


def parameter(part: Part, role: str) -> str:
    """Return the name under which a network holds one of the part's parameters."""
    return f"{part.name}.{role}"


def inputs_of(part: Part) -> slice:
    """Return the columns of the input that the part reads."""
    return slice(part.first_input, part.first_input + part.inputs)
