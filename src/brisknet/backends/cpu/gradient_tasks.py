"""Tasks for gradients and updates."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from brisknet.backends.cpu.layout import Panelled, Panels, RowMajor, address_of, divide
from brisknet.backends.cpu.packers import Packer, copying
from brisknet.backends.cpu.products import Matrix, Operand, Product, Zeros
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, OWN_COPY, Site, partials_of
from brisknet.kernels.adding import add_up
from brisknet.kernels.epilogues import Activate, Descend, Epilogue
from brisknet.model import step as steps
from brisknet.model.solvers import RULES
from brisknet.model.step import gradient_of, moment_of
from brisknet.tuning.tactics import Split

_ONE = np.ones(1, np.float32)
_BIAS_INPUT = RowMajor(address_of(_ONE), 0)


class _Destination(NamedTuple):
    """What becomes of a gradient."""

    name: str
    ending: Epilogue
    operands: Mapping[str, Panelled | Zeros]
    scalars: Mapping[str, float]


def whole(site: Site, gradient: steps.Gradient, update: steps.Update | None, adds: bool) -> Task:
    """Each share sums over all the samples, for its own part of the parameter."""
    layout, destination = (
        site.memory.layouts[gradient.parameter],
        _destination(site, gradient.parameter, update, adds),
    )
    pieces = site.grid(layout.rows, layout)
    owned = site.weights_key(layout)
    reads: dict[str, Hashable] = {gradient.error: site.shares if owned else None}
    if gradient.input and site.split(layout) is Split.INPUTS:
        pieces = [(rows, layout.panels) for rows in site.own_units(gradient.input)]
        owned, reads[gradient.input] = Split.INPUTS, site.shares
    elif gradient.input:
        reads[gradient.input] = OWN_COPY if gradient.input in site.copied else None
    products = [
        _product(site, gradient, share, rows, columns, range(site.rows), destination)
        for share, (rows, columns) in enumerate(pieces)
    ]
    return Task(site.calls(products), reads, {destination.name: owned})


def partial(site: Site, gradient: steps.Gradient, adds: bool) -> Task:
    """Each share sums over its own samples, for all of the parameter."""
    layout, name = site.memory.layouts[gradient.parameter], partials_of(gradient.parameter)
    products = []
    for share, samples in enumerate(site.own_rows()):
        total = Panelled(site.partial_gradient(gradient.parameter, share), layout.depth)
        destination = _storing(name, total, adds)
        products.append(
            _product(site, gradient, share, range(layout.rows), layout.panels, samples, destination)
        )
    reads: dict[str, Hashable] = {
        each: BY_ROWS for each in (gradient.input, gradient.error) if each
    }
    return Task(site.calls(products), reads, {name: OWN_COPY})


def combine_partials(site: Site, parameter: str, update: steps.Update | None) -> Task:
    source, destination = (
        site.memory.partial_gradients(parameter, site.shares),
        _destination(site, parameter, update),
    )
    calls = _flat_calls(site, parameter, source, site.shares, destination)
    return Task(calls, {partials_of(parameter): None}, {destination.name: None})


def apply_stored(site: Site, update: steps.Update) -> Task:
    name = gradient_of(update.parameter)
    source, destination = (
        site.memory.state(name).matrix.address,
        _destination(site, update.parameter, update),
    )
    return Task(
        _flat_calls(site, update.parameter, source, 1, destination),
        {name: None},
        {destination.name: None},
    )


def _product(
    site: Site,
    gradient: steps.Gradient,
    share: int,
    rows: range,
    columns: list[Panels],
    samples: range,
    destination: _Destination,
) -> Product:
    layout, errors = site.memory.layouts[gradient.parameter], site.buffer(gradient.error, share)
    left = site.buffer(gradient.input, share) if gradient.input else _BIAS_INPUT
    packs = layout.tactics.packs and gradient.input and samples
    right: Matrix | Packer = copying(errors, layout.panels[-1].stop) if packs else errors
    _, ending, operands, scalars = destination
    return Product(
        layout.tactics,
        left,
        right,
        rows,
        columns,
        samples,
        ending,
        operands,
        scalars,
        transposed=True,
    )


def _flat_calls(
    site: Site, parameter: str, source: int, parts: int, destination: _Destination
) -> list[list[bytes]]:
    """Element by element the panels do not matter: the parameter is one long column of vectors."""
    lanes, size = site.memory.cpu.family.lanes, site.memory.layouts[parameter].size
    operands: dict[str, Operand] = {"source": RowMajor(source, lanes)}
    for role, each in destination.operands.items():
        operands[role] = each if isinstance(each, Zeros) else RowMajor(each.address, lanes)
    shares = []
    for share, rows in enumerate(divide(size // lanes, site.shares)):
        arguments = {**destination.scalars, **site.memory.desk(share).arguments}
        arguments |= {"rows": len(rows), "panels": 1, "parts": parts, "part_stride": size}
        for role, operand in operands.items():
            arguments |= operand.arguments(role, rows.start, Panels(0, lanes, 1))
        shares.append([add_up(site.memory.cpu, destination.ending).bind(arguments)])
    return shares


def _destination(
    site: Site, parameter: str, update: steps.Update | None, adds: bool = False
) -> _Destination:
    state = site.memory.state
    if not update:
        return _storing(gradient_of(parameter), state(gradient_of(parameter)).matrix, adds)
    ending = Descend(update.rule)
    names = [parameter, *(moment_of(parameter, each) for each in RULES[update.rule].moments)]
    operands = {role: state(name).matrix for role, name in zip(ending.packed_matrices(), names)}
    return _Destination(parameter, ending, operands, update.scalars)


def _storing(name: str, total: Panelled, adds: bool) -> _Destination:
    return _Destination(
        name, Activate(), {"output": total, "addend": total if adds else Zeros()}, {}
    )
