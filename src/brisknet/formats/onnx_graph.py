"""A builder of ONNX graphs. It names the tensors, and makes no node or constant twice."""

from collections.abc import Callable, Collection, Hashable, Sequence
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from brisknet.expressions import Expression, Traced, terms_of
from brisknet.formats.portable import Symbol, spelt_out

_VERSIONS, _VERSIONS_FOR_TEXT = (17, 8), (20, 9)
"""The opset and the IR version. Regular expressions need later ones, which fewer runtimes have."""

_FLOAT = onnx.TensorProto.FLOAT
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negate": "Neg",
    "abs": "Abs",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "where": "Where",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "sqrt": "Sqrt",
    "round": "Round",
    "erf": "Erf",
    "relu": "Relu",
    "softmax": "Softmax",
}
_KNOWN = {*_OPERATORS, "row_max", "row_sum", "remainder"}


class OnnxGraph:
    """An ONNX model under construction.

    Its methods take and give the names of tensors, whose first axis is the rows.
    """

    def __init__(self, reserved: Collection[str], takes_text: bool) -> None:
        self._takes_text = takes_text
        opset, ir_version = _VERSIONS_FOR_TEXT if takes_text else _VERSIONS
        opsets = [helper.make_opsetid("", opset)]
        self.model = onnx.ModelProto(ir_version=ir_version, opset_import=opsets)
        self._names = (name for number in count() if (name := f"_{number}") not in reserved)
        self._nodes = self.model.graph.node
        self._made: dict[Hashable, str] = {}
        self._constants: dict[Hashable, str] = {}

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> str:
        self.model.graph.input.append(_declaration(name, dtype, shape))
        return name

    def output(self, name: str, tensor: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        """Declare an output. `shape` is that of one row."""
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.model.graph.output.append(_declaration(name, dtype, shape))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        key = operator, inputs, repr(attributes)
        if key not in self._made:
            self._made[key] = name = next(self._names)
            self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return self._made[key]

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype, order="C")
        key = array.dtype, array.shape, sha256(array.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = name = next(self._names)
            self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return self._constants[key]

    def stored(self, values: NDArray[Any]) -> Symbol:
        return Symbol(self.constant(values))

    def formula(self, traced: Traced, dtype: DTypeLike = np.float32) -> str:
        """Add the nodes of a traced formula, whose symbols must all have this dtype."""
        formula, made = spelt_out(traced, _KNOWN), dict[Expression, str]()
        for term in terms_of(formula):
            if term.operands:
                made[term] = self._operation(term.operation, *(made[it] for it in term.operands))
            else:
                is_symbol = term.operation == "symbol"
                made[term] = term.value if is_symbol else self.constant(term.value, dtype)
        return made[formula]

    def dequantised(self, codes: NDArray[Any], scales: NDArray[Any], axis: int) -> str:
        """Store integers, with a scale for each place along an axis, and give their values."""
        zeros = np.zeros(len(scales), codes.dtype)
        codes, zeros = (_unsigned(it) if it.dtype == np.int8 else it for it in (codes, zeros))
        given = self.constant(codes), self.constant(scales, np.float32), self.constant(zeros)
        return self.node("DequantizeLinear", *given, axis=axis)

    def requantised(self, tensor: str, scale: float, zero: int) -> str:
        """Round values to 8 bits and back. A runtime computes in integers between such pairs."""
        grid = self.constant(scale, np.float32), self.constant(_unsigned(zero))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", tensor, *grid), *grid)

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self.node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, tensor: str, width: int, chosen: ArrayLike) -> str:
        """Select columns. One that is not given in a list loses its axis."""
        if np.size(chosen) == width and np.array_equal(chosen, np.arange(width)):
            return tensor
        return self.node("Gather", tensor, self.constant(chosen, np.int64), axis=1)

    def reshaped(self, tensor: str, *shape: int) -> str:
        """Reshape each row."""
        return self.node("Reshape", tensor, self.constant([-1, *shape], np.int64))

    def side_by_side(self, tensors: Sequence[str], axis: int = 1) -> str:
        """Concatenate tensors. As in a cascade, all but the last may have been joined before."""
        if len(tensors) == 1:
            return tensors[0]
        earlier = self._made.get((axis, *tensors[:-1]))
        parts = [earlier, tensors[-1]] if earlier else tensors
        self._made[axis, *tensors] = joined = self.node("Concat", *parts, axis=axis)
        return joined

    def reduced(self, takes: str, tensor: str, axes: Sequence[int]) -> str:
        """Take the "sum" or the "max" along some axes, which stay with a length of 1."""
        if takes == "max" and not self._takes_text:
            return self.node("ReduceMax", tensor, axes=axes)
        return self.node(f"Reduce{takes.title()}", tensor, self.constant(axes, np.int64))

    def scan(
        self,
        step: Callable[[list[str], list[str]], tuple[list[str], list[str]]],
        starts: Sequence[str],
        sequences: Sequence[str],
        backwards: bool,
    ) -> list[str]:
        """Run a step along the first axis of some float32 sequences, and stack its results.

        `step` adds its nodes once. It takes the states and the present element of each sequence,
        and gives the next states and its results. It may also read any earlier tensor.
        """
        body, outside = onnx.GraphProto(name=next(self._names)), (self._nodes, self._made)
        states, elements = ([next(self._names) for _ in each] for each in (starts, sequences))
        self._nodes, self._made = body.node, dict(self._made)
        after, results = step(states, elements)
        self._nodes, self._made = outside
        inner, outer = ([next(self._names) for _ in after + results] for _ in range(2))
        body.node.extend(
            helper.make_node("Identity", [tensor], [name])
            for tensor, name in zip(after + results, inner)
        )
        for ends, names in ((body.input, states + elements), (body.output, inner)):
            ends.extend(helper.make_tensor_value_info(it, _FLOAT, None) for it in names)
        attributes: dict[str, Any] = {
            "body": body,
            "num_scan_inputs": len(sequences),
            "scan_input_directions": [int(backwards)] * len(sequences),
            "scan_output_directions": [int(backwards)] * len(results),
        }
        self._nodes.append(helper.make_node("Scan", [*starts, *sequences], outer, **attributes))
        return outer[len(after) :]

    def matches(self, texts: str, pattern: str) -> str:
        """Tell which texts match a regular expression, in RE2's syntax, from end to end."""
        return self.node("RegexFullMatch", texts, pattern=pattern)

    def _operation(self, operation: str, *operands: str) -> str:
        match operation:
            case "row_max" | "row_sum":
                return self.reduced(operation.removeprefix("row_"), operands[0], [1])
            case "remainder":
                return self.node("Mod", *operands, fmod=1)
        return self.node(_OPERATORS[operation], *operands)


def _unsigned(codes: ArrayLike) -> NDArray[np.uint8]:
    """Move int8 up by 128. With signed weights, ONNX Runtime's sums saturate under AVX2."""
    return np.asarray(np.add(codes, 128, dtype=int), np.uint8)


def _declaration(name: str, dtype: DTypeLike, shape: Sequence[int]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["N", *shape])
