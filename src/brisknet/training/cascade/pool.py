"""Training a pool of candidate units against the residual error, and picking the winner.

In each epoch one kernel step sums each candidate's products with the errors. A score turns those
sums into the way that its value should move, and a second step moves its weights. The sums have a
column for each candidate, and the errors a mean square of one. `model.candidates` has the terms.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import CascadeSettings, pool_activations
from brisknet.data.arrays import as_float32
from brisknet.data.dataset import FEATURES, SAMPLE_WEIGHTS, TARGETS
from brisknet.expressions import NUMPY
from brisknet.kernels.cpus import host
from brisknet.model.candidates import GAIN, KINDS, PULL, WEIGHTS, pool_steps, pool_topology
from brisknet.model.formulas import ACTIVATIONS, derivative_of
from brisknet.model.step import gradient_of, moment_of
from brisknet.training.cascade.units import Doubles, Floats, FrozenUnits, whitening
from brisknet.tuning.choice import schedule_by_samples

_SUMS, _SQUARES = gradient_of(PULL), gradient_of(GAIN)
_FIRST_STEP = {"rprop": 0.1, "quickprop": 1.0}
_CONSTANTS = {"alpha": 0.0, "weight_decay": 0.0, "max_growth": 2.0, "fan_in": 1.0}
_FORBIDDEN = 1e30  # a penalty that no gradient overcomes
_DESCENDANT_HANDICAP = 0.8
_LEAST_NOVELTY = 1e-5  # below it, float32's rounding would be mistaken for news
_LEAST_VARIANCE = 1e-3  # a unit that adds less is not magnified to full size
_COST_OF_A_WEIGHT = 2.0
"""Akaike's price for a parameter, in units of one sample's mean squared error."""


class PoolProblem(NamedTuple):
    """What the candidates are trained on."""

    units: FrozenUnits
    products: Doubles
    """The weighted sums of each frozen column times each other."""
    residuals: Floats
    sample_weights: Floats
    """They are zero for the samples that are held out."""
    penalty: float
    """The L1 penalty on each incoming weight."""
    ridge: float
    """The L2 penalty on the output weights."""


class Winner(NamedTuple):
    """The candidate that a pool offers as the next unit."""

    weights: Floats
    activation: str
    worth: float
    """The squared error that it removes, less its penalty, in units of one sample's mean."""
    epochs: int


class CandidatePool:
    """Candidates that train side by side, as the units of one layer."""

    def __init__(self, settings: CascadeSettings, problem: PoolProblem, hardware: Hardware) -> None:
        self._settings, self._problem = settings, problem
        self._total = float(problem.sample_weights.sum(dtype=float))
        self._basis, self._activations = _basis(problem), pool_activations(settings)
        self._kinds = np.arange(settings.pool_size) % len(self._activations)
        self._shares = problem.sample_weights / np.float32(self._total)
        self._errors = _normalised(problem.residuals, self._shares)
        self._error_removed = _error_removed(problem, self._basis)
        self._is_cascor = settings.algorithm == "cascor"
        self._prepare_steps(hardware)

    def train(self, random: np.random.Generator) -> Winner:
        """Train until the best score has not moved by the share `tol` for `patience` epochs."""
        settings, backend = self._settings, self._backend
        self._initialise(random)
        score = covariance if self._is_cascor else self._error_removed
        reference, deadline, epoch = 0.0, math.inf, 0
        while True:
            self._survey()
            scores, pull, gain = score(backend.read(_SUMS), backend.read(_SQUARES))
            if abs((best := max(scores.tolist())) - reference) > settings.tol * reference:
                reference, deadline = best, epoch + (settings.patience or math.inf)
            if epoch >= min(deadline, settings.max_iter):
                return self._winner(scores, epoch)
            backend.write(PULL, pull)
            backend.write(GAIN, gain)
            self._climb()
            epoch += 1

    def _prepare_steps(self, hardware: Hardware) -> None:
        settings, units = self._settings, self._problem.units
        batch = units.batch(self._shares, _FIRST_STEP[settings.solver])
        cache, errors_apart = self._cache(), self._errors.shape[1] * self._is_cascor
        topology = pool_topology(cache.shape[1], settings.pool_size, errors_apart)
        cpu = host().narrowed_to(settings.pool_size)
        backend = self._backend = units.processes.backend(
            topology, batch.size, hardware, [WEIGHTS], cpu, schedule_by_samples
        )
        rule, rows = f"sparse_{settings.solver}", len(batch.own_samples)
        load, survey, climb = pool_steps(topology, rows, self._activations, rule, _CONSTANTS)
        errors, shares = self._errors[units.own], self._shares[units.own, None]
        arrays = {FEATURES: cache, TARGETS: errors, SAMPLE_WEIGHTS: shares}
        backend.run(load, arrays, batch)
        self._survey, self._climb = (backend.prepared(each, {}, batch) for each in (survey, climb))

    def _cache(self) -> Floats:
        """Give the candidates' inputs: the centred columns, and for Cascade 2 the errors too."""
        values, columns = self._problem.units.values, len(self._basis)
        errors = self._errors[self._problem.units.own, : 0 if self._is_cascor else None]
        cache = np.empty((len(values), columns + errors.shape[1]), np.float32)
        np.matmul(values, as_float32(self._basis), out=cache[:, :columns])
        cache[:, columns:] = errors
        return cache

    def _initialise(self, random: np.random.Generator) -> None:
        """Draw first weights. Half the pool may be siblings, which the top layer cannot feed."""
        columns, shape = len(self._basis), (self._backend.topology.inputs, len(self._kinds))
        penalties = np.full(shape, self._problem.penalty / self._total, np.float32)
        penalties[0], penalties[columns:] = 0, _FORBIDDEN
        top = self._problem.units.top_layer() if self._settings.siblings else range(0)
        self._is_sibling = np.arange(shape[1]) >= (shape[1] / 2 if top else math.inf)
        penalties[top.start : top.stop, self._is_sibling] = _FORBIDDEN
        weights = random.uniform(-1, 1, shape) * math.sqrt(3 / columns) * (penalties < _FORBIDDEN)
        arrays = {WEIGHTS: weights, KINDS: self._kinds, moment_of(WEIGHTS, "penalty"): penalties}
        self._backend.load_whole(
            {name: np.asarray(each, np.float32) for name, each in arrays.items()}
        )

    def _winner(self, scores: NDArray[Any], epochs: int) -> Winner:
        weights = self._backend.whole_of(WEIGHTS, self._backend.read(WEIGHTS))[: len(self._basis)]
        cost = self._problem.penalty / self._total * np.abs(weights[1:]).sum(axis=0)
        net = scores - (1 if self._is_cascor else 2) * cost  # Cascade 2 climbs half its score
        best = int(np.argmax(net * np.where(self._is_sibling, 1, _DESCENDANT_HANDICAP)))
        unit, kind = self._basis @ weights[:, best], self._activations[self._kinds[best]]
        removed, curvature = self._effect_of(unit, kind)
        worth = float(removed - 2 * cost[best]) * self._total
        if self._problem.penalty:
            unit = self._slimmed(unit, kind, removed, curvature)
        return Winner(as_float32(unit), kind, worth, epochs)

    def _effect_of(self, unit: Doubles, kind: str) -> tuple[float, Floats]:
        """Give the share of the error that a unit removes, and each sample's curvature."""
        frozen, activation = self._problem.units, ACTIVATIONS[kind]
        with np.errstate(over="ignore"):
            values = activation(
                NUMPY, preactivations := frozen.preactivations(as_float32(unit[:, None]))
            )
        weighted = values * self._shares[:, None]
        with_frozen = self._basis.T @ frozen.sums_over_rows(weighted)
        products = np.vstack([with_frozen, self._errors.T @ weighted])
        removed, _, gain = self._error_removed(products, (weighted * values).sum(axis=0))
        derivatives = (derivative_of(activation)(NUMPY, preactivations, values) + 0 * values)[:, 0]
        return float(removed[0]), gain * np.square(derivatives) * self._problem.sample_weights

    def _slimmed(self, unit: Doubles, kind: str, removed: float, curvature: Floats) -> Doubles:
        """Drop a unit's idle weights, unless the real cost exceeds the estimate's allowance."""
        slim = _without_idle_weights(unit, self._problem.units.products(curvature))
        dropped = np.count_nonzero(unit) - np.count_nonzero(slim)
        lost = (removed - self._effect_of(slim, kind)[0]) * self._total
        return slim if lost <= _COST_OF_A_WEIGHT * dropped else unit


class CandidateScores(NamedTuple):
    """Each candidate's score, with the `pull` and `gain` that make up its gradient."""

    scores: NDArray[Any]
    pull: NDArray[Any]
    gain: NDArray[Any]


def covariance(sums: Floats, squares: Floats) -> CandidateScores:
    """Score as Cascade-Correlation does: the size of the covariance with each error, summed."""
    return CandidateScores(np.abs(sums).sum(axis=0), -np.sign(sums), np.zeros_like(squares))


@dataclass(frozen=True)
class ErrorRemoved:
    """Scores as Cascade 2 does: by the share of the squared error that a candidate would remove.

    The published algorithm trains each candidate's output weights, and holds the others still. Here
    all are solved for, so a candidate earns nothing for what the network can already say.
    """

    projector: Doubles
    """Turns a candidate's sums with the frozen columns into its best imitation by them."""
    ridge: float

    def __call__(self, sums: Floats, squares: Floats) -> CandidateScores:
        pull = sums.astype(float)
        frozen, output_weights = pull[: len(self.projector)], pull[len(self.projector) :]
        imitation = self.projector @ frozen
        novelty = np.abs(squares - np.vecdot(imitation.T, frozen.T)) + self.ridge
        output_weights /= -novelty
        gain = np.vecdot(output_weights.T, output_weights.T)
        np.multiply(imitation, -gain, out=frozen)
        return CandidateScores(gain * novelty, pull, gain)


def _normalised(residuals: Floats, shares: Floats) -> Floats:
    """Centre the residuals, and scale them to a mean square of one."""
    errors = residuals - shares @ residuals
    return as_float32(errors / (np.sqrt((shares @ np.square(errors)).sum()) or 1))


def _error_removed(problem: PoolProblem, basis: Doubles) -> ErrorRemoved:
    total, identity = problem.products[0, 0], np.eye(len(basis))
    means = basis.T @ (problem.products + problem.ridge * identity) @ basis / total
    inverse_root = whitening(means + _LEAST_NOVELTY / 10 * identity)
    return ErrorRemoved(inverse_root @ inverse_root.T, problem.ridge / total + _LEAST_NOVELTY)


def _basis(problem: PoolProblem) -> Doubles:
    """Give the matrix that turns the frozen columns into the centred ones that candidates see.

    Units are also much alike, which slows learning. Without a penalty each is replaced by what it
    adds to the columns before it. With one they stay apart, so that a zero is a dropped connection.
    """
    means = problem.products / problem.products[0, 0]
    basis = np.eye(len(means))
    basis[0, 1:] = -means[0, 1:]
    if not problem.penalty:
        units = slice(1 + problem.units.inputs, None)
        basis[:, units] = whitening(means + _LEAST_VARIANCE * np.eye(len(means)))[:, units]
    return basis


def _without_idle_weights(weights: Doubles, curvature: Doubles) -> Doubles:
    """Drop the connections that do not matter, by Hassibi and Stork's optimal brain surgeon.

    The cheapest weight goes, the others move to make up for it, and so on while that costs less
    than a weight's worth of noise. `change @ curvature @ change` is what a change costs. The bias,
    which is first, stays.
    """
    (kept,) = np.nonzero((weights != 0) | (np.arange(len(weights)) == 0))
    curvature = curvature[np.ix_(kept, kept)]
    root = whitening(curvature + (1 + 1e-9 * curvature.trace()) * np.eye(len(kept)))
    inverse, rest, alive = root @ root.T, weights[kept], np.arange(len(kept)) > 0
    while alive.any():
        costs = rest[alive] ** 2 / inverse.diagonal()[alive]
        if costs.min() >= _COST_OF_A_WEIGHT:
            break
        cheapest = np.flatnonzero(alive)[costs.argmin()]
        amends = inverse[cheapest] / inverse[cheapest, cheapest]
        rest -= rest[cheapest] * amends
        inverse -= np.outer(inverse[cheapest], amends)
        alive[cheapest] = False
    result, alive[0] = np.zeros_like(weights), True
    result[kept[alive]] = rest[alive]
    return result
