"""The steps that train a cascade's pool of candidate units, all of them as one layer.

The *cache* has a row for each sample: a one, the inputs and the frozen units. The *evidence* is
what candidates are judged against: the residual errors, or for Cascade 2 the cache itself with
those errors as further columns, which no candidate may connect to.

An epoch is two passes. The *survey* sums each candidate's value times every column of the evidence.
From those sums the host works out the scores, and the gradient of a score at a candidate's value,
which for both algorithms has the form

    weight of the sample * (gain * value + evidence @ pull)

The *climb* then takes that gradient back to the weights, and updates them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from brisknet.data.dataset import FEATURES, SAMPLE_WEIGHTS, TARGETS
from brisknet.expressions import Arithmetic, Tensor
from brisknet.model.formulas import ACTIVATIONS, derivative_of
from brisknet.model.network import INPUT, DenseLayer, Topology
from brisknet.model.step import Apply, Forward, Gather, Gradient, Operation, Step, Update

# Back ends hold parameters by layer, so the pool's arrays are those of layers.
WEIGHTS, KINDS = "pool.weights", "pool.bias"
"""A kind is a candidate's place in the list of activations."""
PULL, GAIN = "judge.weights", "judge.bias"
"""The survey leaves its sums as their gradients: with each column, and with the value itself."""
_EVIDENCE = "evidence"


class PoolSteps(NamedTuple):
    """The step that loads the cache and the evidence, and the two passes of an epoch."""

    load: Step
    survey: Step
    climb: Step


def pool_topology(columns: int, size: int, errors_apart: int) -> Topology:
    """Build a topology that gives a back end the shapes of the pool's arrays.

    Only those shapes mean anything. With no `errors_apart`, the cache is the evidence.
    """
    evidence = [DenseLayer(_EVIDENCE, (INPUT,), errors_apart, "identity")] if errors_apart else []
    judge = DenseLayer("judge", (_EVIDENCE if evidence else INPUT,), size, "identity")
    return Topology(columns, (DenseLayer("pool", (INPUT,), size, "identity"), *evidence, judge))


def pool_steps(
    topology: Topology,
    samples: int,
    activations: tuple[str, ...],
    rule: str,
    constants: Mapping[str, float],
) -> PoolSteps:
    """Build the steps for a pool with these activations, trained by the update `rule`."""
    by_candidate = (
        "preactivation",
        "weighted",
        "squares",
        "values",
        "derivatives",
        "pulls",
        "grads",
    )
    widths = dict.fromkeys(by_candidate, topology.output.units)
    (evidence,) = topology.output.sources
    widths |= topology.widths() | {"row_weights": 1}
    kept = dict.fromkeys((INPUT, evidence, "row_weights", "values", "derivatives"), samples)
    arrays = {evidence: TARGETS} | {INPUT: FEATURES, "row_weights": SAMPLE_WEIGHTS}

    def step(*operations: Operation) -> Step:
        return Step(operations, widths, kept)

    responses = ("values", "derivatives", "weighted", "squares")
    return PoolSteps(
        load=step(*(Gather(array, buffer) for buffer, array in arrays.items())),
        survey=step(
            Forward(INPUT, WEIGHTS, None, "preactivation"),
            Apply(_Response(activations), ("preactivation", "row_weights", KINDS), responses),
            Gradient(evidence, "weighted", PULL),
            Gradient(None, "squares", GAIN),
        ),
        climb=step(
            Forward(evidence, PULL, None, "pulls"),
            Apply(_preactivation_grad, ("values", "derivatives", "pulls", GAIN), ("grads",)),
            Gradient(INPUT, "grads", WEIGHTS),
            Update(WEIGHTS, rule, constants),
        ),
    )


@dataclass(frozen=True)
class _Response:
    """The formula for candidates' values and derivatives, and the terms that the survey sums.

    In a mixed pool every activation is worked out, and each candidate takes its own.
    """

    activations: tuple[str, ...]

    def __call__(
        self, math: Arithmetic, preactivation: Tensor, row_weights: Tensor, kinds: Tensor
    ) -> tuple[Tensor, ...]:
        values = derivatives = None
        for kind, name in enumerate(self.activations):
            value = ACTIVATIONS[name](math, preactivation)
            derivative = derivative_of(ACTIVATIONS[name])(math, preactivation, value)
            values = math.where(kinds < kind, values, value) if kind else value
            derivatives = math.where(kinds < kind, derivatives, derivative) if kind else derivative
        weighted = row_weights * values
        return values, row_weights * derivatives, weighted, weighted * values


def _preactivation_grad(
    math: Arithmetic, values: Tensor, derivatives: Tensor, pulls: Tensor, gain: Tensor
) -> tuple[Tensor, ...]:
    return (derivatives * (gain * values + pulls),)
