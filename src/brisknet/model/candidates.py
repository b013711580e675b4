"""The steps that train a cascade's pool of candidates, all of them as one layer.

The *cache* has a row for each sample: a one, the inputs and the frozen units. The *evidence* is
what candidates are judged against: the residual errors, or for Cascade 2 the cache itself with
those errors as further columns, which no candidate may connect to.

An epoch is two passes. The survey sums each candidate's value times every column of the evidence.
From those sums the host works out the scores, and the slope of a score at a candidate's value,
which for both algorithms has the form

    share of the case * (gain * value + evidence @ pull)

The climb then takes that slope back to the weights, and moves them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from brisknet.data.dataset import FEATURES, SAMPLE_WEIGHTS, TARGETS
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import Arithmetic, Tensor
from brisknet.model.network import INPUT, Dense, Topology
from brisknet.model.step import Apply, Forward, Gather, Gradient, Operation, Step, Update

# Back ends hold parameters by layer, so the pool's arrays are those of layers.
WEIGHTS, KINDS = "pool.weights", "pool.bias"
"""A kind is a candidate's place in the list of activations."""
PULL, GAIN = "judge.weights", "judge.bias"
"""The survey leaves its sums as their gradients: with each column, and with the value itself."""
_EVIDENCE = "evidence"


class PoolSteps(NamedTuple):
    load: Step
    survey: Step
    climb: Step


def pool_topology(columns: int, size: int, errors_apart: int) -> Topology:
    """With no errors apart, the cache is the evidence. Only the layers' shapes mean anything."""
    evidence = [Dense(_EVIDENCE, (INPUT,), errors_apart, "identity")] if errors_apart else []
    judge = Dense("judge", (_EVIDENCE if evidence else INPUT,), size, "identity")
    return Topology(columns, (Dense("pool", (INPUT,), size, "identity"), *evidence, judge))


def pool_steps(
    topology: Topology,
    samples: int,
    activations: tuple[str, ...],
    rule: str,
    constants: Mapping[str, float],
) -> PoolSteps:
    by_candidate = ("sums", "weighted", "squares", "values", "slopes", "pulls", "errors")
    widths = dict.fromkeys(by_candidate, topology.output.units)
    (evidence,) = topology.output.sources
    widths |= topology.widths() | {"shares": 1}
    kept = dict.fromkeys((INPUT, evidence, "shares", "values", "slopes"), samples)
    arrays = {evidence: TARGETS} | {INPUT: FEATURES, "shares": SAMPLE_WEIGHTS}

    def step(*operations: Operation) -> Step:
        return Step(operations, widths, kept)

    responses = ("values", "slopes", "weighted", "squares")
    return PoolSteps(
        load=step(*(Gather(array, buffer) for buffer, array in arrays.items())),
        survey=step(
            Forward(INPUT, WEIGHTS, None, "sums", "identity"),
            Apply(_Response(activations), ("sums", "shares", KINDS), responses),
            Gradient(evidence, "weighted", PULL),
            Gradient(None, "squares", GAIN),
        ),
        climb=step(
            Forward(evidence, PULL, None, "pulls", "identity"),
            Apply(_error_at_sum, ("values", "slopes", "pulls", GAIN), ("errors",)),
            Gradient(INPUT, "errors", WEIGHTS),
            Update(WEIGHTS, rule, constants),
        ),
    )


@dataclass(frozen=True)
class _Response:
    """In a mixed pool every activation is worked out, and each candidate takes its own."""

    activations: tuple[str, ...]

    def __call__(
        self, math: Arithmetic, sums: Tensor, shares: Tensor, kinds: Tensor
    ) -> tuple[Tensor, ...]:
        values = slopes = None
        for kind, name in enumerate(self.activations):
            value = ACTIVATIONS[name].forward(math, sums)
            slope = ACTIVATIONS[name].slope(math, sums, value)
            values = math.where(kinds < kind, values, value) if kind else value
            slopes = math.where(kinds < kind, slopes, slope) if kind else slope
        weighted = shares * values
        return values, shares * slopes, weighted, weighted * values


def _error_at_sum(
    math: Arithmetic, values: Tensor, slopes: Tensor, pulls: Tensor, gain: Tensor
) -> tuple[Tensor, ...]:
    return (slopes * (gain * values + pulls),)
