"""A forecaster's network, from a window of frames to the next steps and how far off they may be.

1. The window is put on a scale of its own, by logarithms if the member uses them.
2. The effects of the inputs that are known ahead are taken out, and outliers are masked.
3. Plain means give a level, a trend and each season's profile.
4. A perceptron sees what is left. It says how much of each part to carry on, and adds the rest.

Every mean is over the readings alone, so a gap or a short history needs no filling. All members
have one graph, and so share their kernels. Their `Style` lies in parameters that are not learnt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from brisknet import math as bm
from brisknet.data.forecasts.encoding import ABSENT, PanelEncoding
from brisknet.data.forecasts.learning import lead_of
from brisknet.data.forecasts.panel import Role, Variable
from brisknet.data.forecasts.units import FARTHEST_LEVEL, excess
from brisknet.model.graph import Graph
from brisknet.model.network import Arrays
from brisknet.model.tensors import GraphBuilder, Tensor, concat, elementwise, linear

TAIL = 0.1
"""The share of outcomes that a network aims to have beyond each end of its interval."""
QUICK = "gain"
"""The last part of the names of the inputs' weights, which few windows must suffice to teach."""

_DETAIL, _POOLS = 96, 56
"""The perceptron sees so many steps one by one, and a longer window as so many means."""
_LOG_OFFSET = 0.05
_OUTLYING, _FEWEST_CHANGES = 8, 12
"""An outlier is so many usual changes away, of which there must be over so many to judge by."""
_WIDTH_WEIGHT = 0.5


class Style(NamedTuple):
    """How one member differs from another, besides its seed."""

    reach: int
    """The latest steps that give its scale, level and trend, and that it sees one by one.

    A season's profile and an input's effect always come from the whole window.
    """
    loss: Literal["smape", "mase"]
    takes_logarithms: bool

    def parameters(self, lags: int) -> Arrays:
        values = {
            "reach": np.arange(lags, 0, -1) <= self.reach,
            "smape": [self.loss == "smape"],
            "logarithms": [self.takes_logarithms],
        }
        return {name: np.array(each, np.float32) for name, each in values.items()}


@dataclass(frozen=True)
class Design:
    """The two graphs of a forecaster's members, which have the same learnt parameters."""

    forecasting: Graph
    """It gives the forecasts, then the distances down to the interval's end, and then up."""
    training: Graph
    """It gives each step's loss, for a row in which the target goes on beyond the origin."""
    fixed: Arrays
    """The constants, and the first values of the weights that do not start at random."""

    @classmethod
    def of(cls, encoding: PanelEncoding, hidden: Sequence[int]) -> "Design":
        forecasting, training = _Network(encoding, hidden), _Network(encoding, hidden)
        return cls(forecasting.forecasting(), training.training(), training.fixed)

    def first_weights(self, style: Style, lags: int, seed: int) -> Arrays:
        random = np.random.default_rng(seed)
        drawn = {
            name: (random.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32)
            for name, shape in self.training.shapes().items()
            if name not in self.fixed
        }
        return self.fixed | drawn | style.parameters(lags)


class _Part(NamedTuple):
    """Something that goes on into the horizon, and how much of it does so at first."""

    ahead: Tensor
    share: Any


class _Network:
    """Builds one of the graphs. Each stage leaves the next its `parts` and its `clues`."""

    def __init__(self, encoding: PanelEncoding, hidden: Sequence[int]) -> None:
        self.encoding, self.lags, self.horizon = encoding, encoding.lags, encoding.horizon
        self.builder, self.fixed = GraphBuilder(), Arrays()
        self.parts: list[_Part] = []
        self.clues: list[Tensor] = []
        self.shortcuts: list[Tensor] = []
        steps = self.builder.input((self.lags + self.horizon, encoding.channels))
        self.channels = (
            [each.flatten() for each in steps.transpose().split(encoding.channels, 0)]
            if encoding.channels > 1
            else [steps.flatten()]
        )
        scaled = self._scaled(self._past(self.channels[0]))
        effect = self._effect(scaled)
        scaled = scaled if effect is None else scaled - self._past(effect)
        self._mask_outliers(scaled)
        self._decompose(scaled)
        self._other_inputs()
        self._forecast(hidden, effect)

    def forecasting(self) -> Graph:
        widths = [self.size * self.error_unit * bm.exp(each) for each in self.log_widths]
        return self.builder.finish(concat([self.shift + self.size * self.forecast, *widths]))

    def training(self) -> Graph:
        """Give the absolute error, as a share of the outcome or of the usual change.

        Where many readings are zero it becomes the squared error, whose best forecast is not.
        """
        ahead, season = self._ahead(self.channels[0]), self.encoding.season
        is_there = _is_there(ahead)
        outcome = bm.clip((ahead - self.shift) / _nonzero(self.size), -1e4, 1e4) * is_there
        change = _mean(abs(_change(self.shares, season)), _pairs(self.near, season))
        spread = _deviation(self.shares, self.near)
        change = bm.where(change > 0, change, spread) + 0.01
        relative = self._constant("smape", [0]) * self.is_positive
        error = self.forecast - outcome
        absolute = abs(error) * bm.where(
            relative > 0, 20 / (abs(self.forecast) + abs(outcome) + 0.02), 1 / change
        )
        clipped = bm.stop_gradient(bm.clip(error / (spread + 0.01), -20, 20))
        squared = clipped * error / (spread + 0.01)
        loss = absolute + self.sparseness * (squared - absolute)
        for sign, width in zip((1, -1), self.log_widths):
            is_beyond = sign * error > self.error_unit * bm.exp(width)
            pull = bm.stop_gradient(bm.where(is_beyond, TAIL - 1, TAIL)) * _WIDTH_WEIGHT
            loss = loss + pull * (width - bm.stop_gradient(width))  # the pinball loss's gradient
        return self.builder.finish(bm.minimum(loss, 1e3) * is_there * bm.sign(self.size))

    def _scaled(self, readings: Tensor) -> Tensor:
        """Give the readings as shares of their size, or the logarithms of those."""
        self.seen = seen = _is_there(readings)
        count = seen.sum(-1)
        low, high = (by * bm.where(seen > 0, by * readings, -ABSENT).max(-1) for by in (-1, 1))
        middle = bm.where(count > 0, low / 2 + high / 2, 0)
        self.doubt = bm.where(count < 2.5, 0.1, 0)  # so few readings show no spread of their own
        width = bm.where(count > 0, high - low, 0) + self.doubt * abs(middle)
        self.shift = excess(middle, FARTHEST_LEVEL * width)
        readings = bm.where(seen > 0, readings - self.shift, 0)
        is_zero = bm.where(abs(readings) > 0, 0, 1)
        # Zeros only before a launch or after an end do not make a series intermittent.
        switches = (abs(_change(is_zero, 1)) * _pairs(seen, 1)).sum(-1)
        zeros = _mean(is_zero, seen)
        self.sparseness = bm.where(low < 0, 0, bm.clip(5 * zeros - 0.5, 0, 1))
        self.is_positive = bm.where((low < 0) | (zeros > 0.1), 0, 1)
        reach = self._constant("reach", np.ones(self.lags))
        is_thin = ((seen * reach).sum(-1) < 2.5) | (zeros > 0.25) & (switches > 1.5)
        self.near = bm.where(is_thin, seen, seen * reach)
        size = _mean(abs(readings), self.near)
        size = bm.where(size > 1e-9, size, _mean(abs(readings), seen))
        self.size = bm.where(size > 1e-9, size, 0)
        self.shares = readings / _nonzero(self.size)
        self.is_logged = self._constant("logarithms", [0]) * self.is_positive
        self.clues += [count / self.lags, self.near.sum(-1) / self.lags, zeros, self.is_logged]
        self.clues.append(bm.minimum(switches, 4) / 4)
        logarithms = bm.log(abs(self.shares) + _LOG_OFFSET)
        scaled: Tensor = bm.where(self.is_logged > 0, logarithms, self.shares)
        return scaled

    def _effect(self, scaled: Tensor) -> Tensor | None:
        """Give what the known inputs add at each step.

        Learnt weights give what all series share: a bent line, and a straight one for the steps
        before and after. A ridge regression on the window's own changes adds what is this series'
        alone. Time is the last axis throughout, which keeps the kernels' vectors full.
        """
        rows = [self._features(*each) for each in self._of_role("known")]
        if self.encoding.cycles:
            rows.append(self._features(None, self.channels[-1]))
        if not rows:
            return None
        inputs = concat(rows, 0)

        def weighted(name: str, values: Any, of_the_calendar: float = 0) -> Any:
            first = np.zeros((inputs.shape[0], 1))
            first[-1] = of_the_calendar * bool(self.encoding.cycles)
            return values * self._weights(f"{name}.{QUICK}", first)

        shared = weighted("now", inputs, of_the_calendar=1)
        if not self.encoding.named("known"):
            shared = shared.sum(0).flatten()
        else:
            shared = shared + weighted("bent", bm.sqrt(1 + bm.square(_squashed(inputs))))
            before, after = (weighted(it, inputs).sum(0).flatten() for it in ("before", "after"))
            nothing, steps = self.builder.full((1,), 0, batched=True), inputs.shape[1]
            shared = shared.sum(0).flatten() + concat([before.slice(0, 1, steps), nothing])
            shared = shared + concat([nothing, after.slice(0, 0, steps - 1)])
        shared = shared * self.encoding.variation
        # The size includes the effects, of which one window has more than another.
        included = bm.clip(1 + _mean(self._past(shared), self.near), 0.3, 3)
        shared = shared / bm.where(self.is_positive > self.is_logged, included, 1)
        season, count = self.encoding.season, inputs.shape[0]
        pairs = _pairs(self.seen, season)
        left = _change(scaled - self._past(shared), season) * pairs
        changes = _change(self._past(inputs), season) * pairs
        noise = _mean(bm.square(bm.stop_gradient(left)), pairs) / self.encoding.variation**2
        ridge = bm.exp(self._weights(f"ridge.{QUICK}", np.full((count, 1), 3)))
        own = (changes * left).sum(-1) / (bm.square(changes).sum(-1) + (noise + 0.01) * ridge)
        own = own * self._weights(f"trust.{QUICK}", np.full((count, 1), 0.5))
        effect: Tensor = shared + (inputs * own).sum(0).flatten()
        return effect

    def _mask_outliers(self, scaled: Tensor) -> None:
        """Make a gap of a reading that is far from those beside it, a step and a season away.

        The perceptron still hears of it, since the latest may be the start of a new level.
        """
        scaled, nearest, usual = bm.stop_gradient(scaled), ABSENT, ABSENT
        for steps in sorted({1, *self.encoding.seasons[:1]}):
            pairs, distances = _pairs(self.seen, steps), abs(_change(scaled, steps))
            mean = _mean(bm.minimum(distances, 3 * _mean(distances, pairs)), pairs)
            usual = bm.minimum(usual, bm.where(pairs.sum(-1) > _FEWEST_CHANGES, mean, ABSENT))
            distances = bm.where(pairs > 0, distances, ABSENT)
            none = self.builder.full((steps,), ABSENT, batched=True)
            for each in concat([distances, none]), concat([none, distances]):
                nearest = bm.minimum(nearest, each)
        is_far = (nearest > _OUTLYING * usual + 0.02) & (nearest < ABSENT / 2)
        is_odd = bm.where(is_far & (self.sparseness <= 0), self.seen, 0)
        self.seen, self.near = (each * (1 - is_odd) for each in (self.seen, self.near))
        self.clues += [
            _latest(is_odd * bm.sign(scaled - _mean(scaled, self.near)), 2),
            is_odd.sum(-1) / 4,
        ]

    def _decompose(self, scaled: Tensor) -> None:
        """Standardise the window, and take its trend and seasons out."""
        lags, seen, near, season = self.lags, self.seen, self.near, self.encoding.season
        ages = self._constant("ages", np.arange(lags)[::-1])
        recent = near * (bm.exp(ages * (-1 / max(season, 2))) + 1e-6)
        self.level = _mean(scaled, recent)
        self.spread = bm.sqrt(bm.square(_deviation(scaled, near)) + bm.square(self.doubt))
        window = bm.clip((scaled - self.level) / (self.spread + 1e-6), -50, 50) * seen
        slope = _mean(_change(window, season), _pairs(near, season)) / season
        self.parts.append(_Part(slope * self._constant("steps", np.arange(self.horizon) + 1), 0.5))
        adjusted = window
        for place, each in enumerate(self.encoding.seasons):
            adjusted = adjusted - self._profile(adjusted + slope * ages, each, is_first=not place)
        self.base, self.rest = _mean(adjusted, recent), _deviation(adjusted, near) + 0.02
        left = (adjusted - self.base) / self.rest * seen
        changes, pairs = _change(left, 1), _pairs(near, 1)
        noise = _mean(abs(bm.stop_gradient(changes)), pairs) + 0.02
        detail = [left * near, near, *[window * near] * (season > 1)]
        detail.append(bm.clip(changes / noise, -5, 5) * pairs / 2)
        detail = [_latest(each, _DETAIL) for each in detail]
        self.shortcuts.append(detail[0])
        if lags > _DETAIL:
            size = -(-lags // _POOLS)
            sums, counts = (
                _latest(each, lags // size * size).reshape(-1, size).sum(1).flatten()
                for each in (left, seen)
            )
            self.shortcuts.append(_squashed(sums / _nonzero(counts)))
            detail += [self.shortcuts[-1], counts / size]
        self.clues += [*detail, bm.log(self.spread + 0.003) / 2 + 1, bm.tanh(slope * (lags / 4))]
        self.clues += [bm.log(self.rest) + 0.5, bm.log(noise) + 0.5, _mean(changes, pairs) / noise]
        self.clues.append(bm.tanh(self.level - 1 + self.is_logged))

    def _profile(self, straight: Tensor, season: int, is_first: bool) -> Tensor:
        """Average a season's cycles, and give what that explains of each step of the window."""
        cycles, weights = self.lags // season, self.seen.reshape(-1, season)
        turns = straight.reshape(cycles, season)
        # The mean of a part of a cycle is no level, until the whole ones have shown the profile.
        wholeness = bm.square(bm.square(weights.mean(-1)))
        rough = _mean(turns - _mean(turns, weights), weights * wholeness, axis=0)
        turns = turns - _mean(turns - rough, weights)
        profile = _mean(turns, weights, axis=0)
        fading = self._constant(f"fading{season}", 0.5 ** np.arange(cycles)[::-1, None] + 1e-6)
        lately, flat = _mean(turns, weights * fading, axis=0), profile.flatten()
        scatter = _mean(bm.square(bm.stop_gradient(turns - profile)).flatten(), weights.flatten())
        repeats = bm.maximum(weights.flatten().sum(-1) / season - 1, 0)
        evidence = bm.square(bm.stop_gradient(flat)).mean(-1) * repeats / (scatter + 1e-4)
        neighbours = (_rolled(flat, 1) + _rolled(flat, season - 1)) / 2
        share = 1 if is_first else bm.maximum(1 - 1 / (evidence + 1e-3), 0)
        for values, first in (flat, share), (lately.flatten() - flat, 0), (neighbours - flat, 0):
            tiled = values.broadcast_to((-(-self.horizon // season), season)).flatten()
            self.parts.append(_Part(tiled.slice(0, 0, self.horizon), first))
        self.clues += [bm.log(evidence + 0.3) * 0.7, 1 / (1 + evidence)]
        self.clues += [bm.log(scatter + 1e-4) * 0.3 + 0.5, *[flat] * (season <= _DETAIL)]
        explained: Tensor = (profile * share * weights).flatten()
        return explained

    def _other_inputs(self) -> None:
        lead = lead_of(self.horizon, self.lags, self.encoding.seasons)
        self.leads = []
        for _, channel in self._of_role("past"):
            seen = _is_there(values := self._past(channel))
            centred = (values * seen - _mean(values * seen, seen)) * seen
            self.leads.append(_latest(centred / (_deviation(centred, seen) + 1e-9), lead))
        self.clues += map(_squashed, self.leads)
        for variable, channel in self._of_role("static"):
            value = channel.slice(0, self.lags - 1, self.lags)
            self.clues.append(_squashed(self._features(variable, value).flatten()))

    def _forecast(self, hidden: Sequence[int], effect: Tensor | None) -> None:
        units, horizon = concat(self.clues), self.horizon
        for number, count in enumerate(hidden):
            units = bm.relu(self._dense(f"hidden{number}", units, count))
        gates = self._dense("gates", units, len(self.parts), from_zero=True).split(len(self.parts))
        free, *widths = self._dense("steps", units, 3 * horizon, from_zero=True).split(3)
        free = free + self._dense("shortcut", concat(self.shortcuts), horizon, from_zero=True)
        ahead = self.base + free * self.rest
        for part, gate in zip(self.parts, gates):
            ahead = ahead + part.ahead * (gate + part.share)
        if self.leads:
            leads = concat(self.leads)
            first = np.zeros((leads.shape[0], horizon))
            ahead = ahead + linear(leads, self._weights(f"leads.{QUICK}", first, penalised=True))
        ahead = self.level + self.spread * ahead
        ahead = ahead if effect is None else ahead + self._ahead(effect)
        grown = bm.exp(bm.minimum(ahead, 6))
        self.forecast = bm.where(self.is_logged > 0, grown - _LOG_OFFSET, ahead)
        unit = self.spread * self.rest * bm.where(self.is_logged > 0, grown, 1)
        self.error_unit = bm.stop_gradient(unit)
        self.log_widths = [bm.clip(each, -4, 4) for each in widths]

    def _of_role(self, role: Role) -> list[tuple[Variable, Tensor]]:
        return [it for it in zip(self.encoding.variables, self.channels) if it[0].role == role]

    def _features(self, variable: Variable | None, values: Tensor) -> Tensor:
        """Give an input as rows: one for each category, or its number with the mean in a gap."""
        if variable and variable.categories:
            count = len(variable.categories.categories)
            codes = self._constant(f"codes{count}", np.arange(count)[:, None] + 1)
            return elementwise(lambda x, code: bm.where(abs(x - code) < 0.5, 1, 0), values, codes)
        seen = _is_there(values)
        filled: Tensor = bm.where(seen > 0, values, _mean(values * seen, seen))
        return filled.reshape(1, -1)

    def _past(self, steps: Tensor) -> Tensor:
        return steps.slice(-1, 0, self.lags)

    def _ahead(self, steps: Tensor) -> Tensor:
        return steps.slice(-1, self.lags, self.lags + self.horizon)

    def _constant(self, name: str, values: ArrayLike) -> Tensor:
        self.fixed[name] = np.array(values, np.float32)
        return self.builder.parameter(name, self.fixed[name].shape, learnt=False)

    def _weights(self, name: str, first: ArrayLike, penalised: bool = False) -> Tensor:
        self.fixed[name] = np.array(first, np.float32)
        return self.builder.parameter(name, self.fixed[name].shape, penalised=penalised)

    def _dense(self, name: str, x: Tensor, units: int, from_zero: bool = False) -> Tensor:
        shape = x.shape[-1], units
        weights = self.builder.parameter(f"{name}.weights", shape, penalised=True)
        if from_zero:
            self.fixed[weights.name] = np.zeros(shape, np.float32)
        return linear(x, weights, self._weights(f"{name}.bias", np.zeros(units)))


def _is_there(frames: Tensor) -> Any:
    return bm.where(frames < ABSENT / 2, 1, 0)


def _nonzero(x: Tensor) -> Any:
    return bm.where(x > 0, x, 1)


def _squashed(x: Any) -> Any:
    return elementwise(lambda it: it / bm.sqrt(1 + it * it / 16), x)


def _mean(x: Any, weights: Any, axis: int = -1) -> Any:
    """Give the weighted mean along an axis, or 0 if nothing has any weight."""
    return (x * weights).sum(axis) / _nonzero(weights.sum(axis))


def _deviation(x: Any, weights: Tensor) -> Any:
    """Give the standard deviation, which no gradient goes back through."""
    x = bm.stop_gradient(x)
    return bm.stop_gradient(bm.sqrt(_mean(bm.square(x - _mean(x, weights)), weights)))


def _change(x: Any, steps: int) -> Any:
    return x.slice(-1, steps, x.shape[-1]) - x.slice(-1, 0, x.shape[-1] - steps)


def _pairs(weights: Any, steps: int) -> Any:
    """Give the weight of each change over so many steps: that of both its ends."""
    count = weights.shape[-1]
    return weights.slice(-1, steps, count) * weights.slice(-1, 0, count - steps)


def _latest(x: Any, steps: int) -> Any:
    return x.slice(-1, max(x.shape[-1] - steps, 0), x.shape[-1])


def _rolled(x: Tensor, steps: int) -> Tensor:
    return concat([x.slice(0, steps, x.shape[0]), x.slice(0, 0, steps)])
