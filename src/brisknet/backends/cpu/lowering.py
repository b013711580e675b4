"""From a step's operations to tasks: which kernels run, on what, and on which thread."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum

from brisknet.backends.cpu.layout import Panels, RowMajor, divide
from brisknet.backends.cpu.memory import Memory, Workspace
from brisknet.backends.cpu.parameters import ParameterLayout
from brisknet.backends.cpu.products import Operand, Product, Zeros, transposing
from brisknet.backends.cpu.program import Task
from brisknet.kernels import endings, gather, outputs
from brisknet.kernels.compiler import Kernel
from brisknet.model import dropout
from brisknet.model import step as steps
from brisknet.model.solvers import RULES
from brisknet.model.step import Operation, gradient_of, moment_of


class Part(Enum):
    """A bunch too large for the cache is taken in slices, whose gradients add up."""

    WHOLE = "the whole step"
    FIRST_SLICE = "all but the updates"
    LATER_SLICE = "all but the updates, adding to the gradients"
    UPDATES = "the updates"


@dataclass(frozen=True)
class Lowering:
    memory: Memory
    workspace: Workspace
    operations: tuple[Operation, ...]
    rows: int
    shares: int
    part: Part

    def tasks(self) -> Iterator[Task]:
        fused = self._fused_updates()
        for each in self.operations:
            if isinstance(each, steps.Update):
                if self.part in (Part.WHOLE, Part.UPDATES) and each.parameter not in fused:
                    yield self._update(each)
            elif self.part is not Part.UPDATES:
                yield self._task(each, fused)

    def _fused_updates(self) -> dict[str, steps.Update]:
        """Those that can end their gradient's tile. Steps put every Backward before them."""
        computed = {each.parameter for each in self.operations if isinstance(each, steps.Gradient)}
        updates = (each for each in self.operations if isinstance(each, steps.Update))
        can_fuse = computed if self.part is Part.WHOLE else set()
        return {each.parameter: each for each in updates if each.parameter in can_fuse}

    def _task(self, each: Operation, fused: dict[str, steps.Update]) -> Task:
        cpu = self.memory.cpu
        match each:
            case steps.Gather() | steps.OneHot():
                fetch = gather.gather if isinstance(each, steps.Gather) else gather.one_hot
                return self._by_rows(fetch(cpu), {}, {"output": each.output}, each.array)
            case steps.Emit():
                kernel = outputs.emit(cpu, each.activation)
                return self._by_rows(kernel, {"sums": each.sums}, {}, each.array)
            case steps.Compare():
                return self._compare(each)
            case steps.Join():
                return self._join(each)
            case steps.Forward():
                return self._forward(each)
            case steps.Backward():
                return self._backward(each)
            case steps.Gradient():
                return self._gradient(each, fused.get(each.parameter))
        raise NotImplementedError(f"the CPU back end has no kernel for {each}")

    def _compare(self, compare: steps.Compare) -> Task:
        reads = {"sums": compare.sums, "targets": compare.targets}
        if compare.case_weights:
            reads["case_weights"] = compare.case_weights
        kernel = outputs.compare(
            self.memory.cpu, compare.loss, compare.activation, "case_weights" in reads
        )
        writes = {"error": compare.error}
        return self._by_rows(kernel, reads, writes, tally_factor=compare.tally_factor)

    def _join(self, join: steps.Join) -> Task:
        kernel, column, parts = gather.copy_columns(self.memory.cpu), 0, []
        for name in join.inputs:
            writes = {"output": join.output}
            parts.append(self._by_rows(kernel, {"source": name}, writes, output_column=column))
            column += self.workspace.widths[name]
        shares = [
            [call for calls in share for call in calls] for share in zip(*(p.shares for p in parts))
        ]
        return Task(shares, dict.fromkeys(join.inputs, _BY_ROWS), {join.output: _BY_ROWS})

    def _forward(self, layer: steps.Forward) -> Task:
        layout, buffer = self.memory.layouts[layer.weights], self.workspace.buffer
        product = Product(
            self.memory.cpu,
            layout.tactics,
            left=buffer(layer.input),
            transposed=False,
            right=self.memory.state(layer.weights).matrix,
            depth=layout.rows,
            ending=endings.Activate(layer.activation, drops=layer.dropout is not None),
            operands={
                "addend": RowMajor(self.memory.state(layer.bias).matrix.address, 0),
                "output": buffer(layer.output),
            },
            scalars=_dropout_arguments(layer.dropout),
        )
        shares, key = self._divided(product, self.rows, layout, self._column_groups(layout))
        reads = {layer.input: _row_key(key), layer.weights: None, layer.bias: None}
        return Task(shares, reads, {layer.output: key})

    def _backward(self, layer: steps.Backward) -> Task:
        """Divided as the layer below divides its units, so that each thread meets its own."""
        forwards = (each for each in self.operations if isinstance(each, steps.Forward))
        below = self.memory.layouts[next(f.weights for f in forwards if f.output == layer.values)]
        layout, buffer = self.memory.layouts[layer.weights], self.workspace.buffer
        product = Product(
            self.memory.cpu,
            below.tactics,
            left=buffer(layer.error),
            transposed=False,
            right=transposing(self.memory.state(layer.weights).matrix, layout.panels),
            depth=layout.shape[1],
            ending=endings.Differentiate(layer.activation, drops=layer.dropout is not None),
            operands={
                "addend": Zeros(),
                "values": buffer(layer.values),
                "output": buffer(layer.output),
            },
            scalars=_dropout_arguments(layer.dropout),
        )
        shares, key = self._divided(product, self.rows, below, self._column_groups(below))
        reads = {layer.error: _row_key(key), layer.values: key, layer.weights: None}
        return Task(shares, reads, {layer.output: key})

    def _gradient(self, gradient: steps.Gradient, update: steps.Update | None) -> Task:
        layout, buffer = self.memory.layouts[gradient.parameter], self.workspace.buffer
        written = gradient.parameter if update else gradient_of(gradient.parameter)
        operands: dict[str, Operand]
        if update:
            operands = {role: self.memory.state(name).matrix for role, name in _states(update)}
        else:
            total = self.memory.state(written).matrix
            operands = {
                "output": total,
                "addend": total if self.part is Part.LATER_SLICE else Zeros(),
            }
        product = Product(
            self.memory.cpu,
            layout.tactics,
            left=buffer(gradient.input) if gradient.input else self.memory.ones,
            transposed=True,
            right=buffer(gradient.error),
            depth=self.rows,
            ending=endings.Descend(update.rule) if update else endings.Activate(),
            operands=operands,
            scalars=update.constants if update else {},
        )
        shares, _ = self._divided(product, layout.rows, layout, layout.tactics.gradient_groups)
        reads = dict.fromkeys(filter(None, [gradient.input, gradient.error]))
        return Task(shares, dict(reads), {written: None})

    def _update(self, update: steps.Update) -> Task:
        kernel, lanes = endings.descend(self.memory.cpu, update.rule), self.memory.cpu.family.lanes
        roles = [*_states(update), ("gradient", gradient_of(update.parameter))]
        vectors, shares = self.memory.layouts[update.parameter].size // lanes, []
        for share, part in enumerate(divide(vectors, self.shares)):
            arguments = {**update.constants, "rows": len(part), "tally": self.memory.tally(share)}
            for role, name in roles:
                flat = RowMajor(self.memory.state(name).matrix.address, lanes)
                arguments |= flat.arguments(role, part.start, Panels(0, lanes, 1))
            shares.append([kernel.bind(arguments)])
        return Task(shares, {gradient_of(update.parameter): None}, {update.parameter: None})

    def _column_groups(self, layout: ParameterLayout) -> int:
        """Where no weight changes, every core can keep a copy, and dividing rows needs no waits."""
        learns = any(isinstance(each, steps.Gradient) for each in self.operations)
        return layout.tactics.column_groups if learns else 1

    def _divided(
        self, product: Product, rows: int, layout: ParameterLayout, groups: int
    ) -> tuple[list[list[bytes]], Hashable]:
        """Each share's calls, and the key for how they divide the result."""
        columns = layout.groups if groups > 1 else [layout.panels]
        pieces = [
            (part, panels) for panels in columns for part in divide(rows, self.shares // groups)
        ]
        shares = [
            list(
                replace(
                    product, scalars={**product.scalars, "tally": self.memory.tally(share)}
                ).calls(part, panels, self.workspace.scratch(share, product.scratch_floats()))
            )
            for share, (part, panels) in enumerate(pieces)
        ]
        return shares, _BY_ROWS if groups == 1 else ("columns", groups)

    def _by_rows(
        self,
        kernel: Kernel,
        reads: Mapping[str, str],
        writes: Mapping[str, str],
        array: str | None = None,
        output_column: int = 0,
        **scalars: float,
    ) -> Task:
        """A kernel that takes whole rows of buffers. `reads` and `writes` map its names to theirs."""
        buffers = {**reads, **writes}
        scalars["width"] = self.workspace.widths[next(iter(buffers.values()))]
        if array:
            scalars["array"] = self.memory.array_word(array)
        shares = []
        for share, rows in enumerate(divide(self.rows, self.shares)):
            arguments = {
                "rows": len(rows),
                "first_row": rows.start,
                "tally": self.memory.tally(share),
            }
            for role, name in buffers.items():
                columns = Panels(output_column if role == "output" else 0, 0, 0)
                arguments |= self.workspace.buffer(name).arguments(role, rows.start, columns)
            shares.append([kernel.bind(scalars | arguments)] if rows else [])
        return Task(
            shares,
            dict.fromkeys(reads.values(), _BY_ROWS),
            dict.fromkeys(writes.values(), _BY_ROWS),
        )


_BY_ROWS = "rows"


def _row_key(key: Hashable) -> Hashable:
    """A product's left matrix is divided only if nothing but rows is."""
    return key if key == _BY_ROWS else None


def _states(update: steps.Update) -> list[tuple[str, str]]:
    """(the kernel's name, the step's name) of the parameter and each of its moments."""
    moments = RULES[update.rule].moments
    return [
        ("parameter", update.parameter),
        *((moment_of("parameter", each), moment_of(update.parameter, each)) for each in moments),
    ]


def _dropout_arguments(drop: steps.Dropout | None) -> dict[str, float]:
    if not drop:
        return {}
    limit = dropout.threshold(drop.rate)
    return {"seed": drop.seed, "dropout_rate": drop.rate, "dropout_threshold": limit}
