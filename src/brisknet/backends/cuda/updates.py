"""What becomes of a gradient: it is stored, or moves its parameter as soon as it is summed."""

from collections.abc import Generator, Iterator

from brisknet.backends.cuda.products import Work, ended, product
from brisknet.backends.cuda.site import Site
from brisknet.kernels.cuda.arrays import Array
from brisknet.kernels.cuda.sums import Ending, storing, summed
from brisknet.kernels.cuda.task import Task
from brisknet.kernels.cuda.values import Value
from brisknet.model import solvers
from brisknet.model.batches import BATCH_SCALARS
from brisknet.model.step import Update, gradient_of, moment_of


def weight_gradient(site: Site, parameter: str, inputs: Array, errors: Array) -> Iterator[Work]:
    gradient = site.state(gradient_of(parameter)).reshaped(inputs.shape[1], errors.shape[1])
    ending = yield from claim_update(site, parameter, gradient.shape)
    yield from product(inputs.transposed(), errors, gradient, ending)


def bias_gradient(site: Site, parameter: str, errors: Array) -> Iterator[Work]:
    gradient = site.state(gradient_of(parameter))
    ending = yield from claim_update(site, parameter, gradient.shape)

    def term(code: Task, row: Value, unit: Value) -> Value:
        return code[errors, row, unit]

    yield from summed(gradient, errors.shape[0], term, ending or storing(gradient))


def from_stored_gradient(site: Site, parameter: str) -> Iterator[Work]:
    """Nothing, if the update has been claimed or the step has none."""
    gradient = site.state(gradient_of(parameter)).reshaped(-1)
    if ending := (yield from claim_update(site, parameter, gradient.shape)):
        yield ended(gradient, ending)


def claim_update(
    site: Site, parameter: str, shape: tuple[int, ...]
) -> Generator[Work, None, Ending | None]:
    """Returns what makes the update, for gradients of that shape. It is then the caller's to make,
    after all that read the parameter."""
    if not (update := site.updates.pop(parameter, None)):
        return None
    if update.constants["alpha"]:
        yield from _penalty(site, update)
    rule = solvers.RULES[update.rule]
    names = [parameter, *(moment_of(parameter, each) for each in rule.moments)]
    arrays = [site.state(name).reshaped(*shape) for name in names]
    needed = (*rule.constants, "alpha", "weight_decay", "pace")

    def move(code: Task, gradient: Value, *place: Value) -> None:
        weight, *moments = (code[each, *place] for each in arrays)
        constants = {name: code.real(update.scalars[name]) for name in needed}
        scalars = {name: code.of_batch(name) for name in BATCH_SCALARS}
        new, after = solvers.update(code.math, rule, weight, gradient, moments, constants, scalars)
        for array, value in zip(arrays, [new, *after], strict=True):
            code[array, *place] = value

    return move


def _penalty(site: Site, update: Update) -> Iterator[Work]:
    weights = site.state(update.parameter).reshaped(-1)

    def square(code: Task, place: Value, _: Value) -> Value:
        weight = code[weights, place]
        return weight * weight

    ending = tallying(site.tally(update), 0.5 * update.tally_factor * update.constants["alpha"])
    yield from summed(Array.of(f"{update.parameter} penalty", (1,)), weights.size, square, ending)


def tallying(tally: Array, factor: float) -> Ending:
    def add(code: Task, total: Value, _: Value) -> None:
        code[tally, 0, 0] += total * code.real(factor) * code.of_batch("credit")

    return add
