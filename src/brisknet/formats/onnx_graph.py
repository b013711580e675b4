"""A builder of ONNX graphs. It names the tensors, and makes no node or constant twice."""

from collections.abc import Collection, Hashable, Sequence
from functools import cache
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from brisknet.formats.portable import Expression, Symbol, Traced

_VERSIONS, _VERSIONS_FOR_TEXT = (17, 8), (20, 9)
"""The opset and the IR version. Regular expressions need later ones, which fewer runtimes have."""

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negate": "Neg",
    "abs": "Abs",
    "less": "Less",
    "greater": "Greater",
    "equal": "Equal",
    "is_nan": "IsNaN",
    "where": "Where",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "sqrt": "Sqrt",
    "round": "Round",
}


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
        self._made: dict[Hashable, str] = {}

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> str:
        self.model.graph.input.append(_declaration(name, dtype, shape))
        return name

    def output(self, name: str, tensor: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        """Declare an output. `shape` is that of one row."""
        self.model.graph.node.append(helper.make_node("Identity", [tensor], [name]))
        self.model.graph.output.append(_declaration(name, dtype, shape))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        key = operator, inputs, repr(attributes)
        if key not in self._made:
            self._made[key] = name = next(self._names)
            self.model.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return self._made[key]

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype, order="C")
        key = array.dtype, array.shape, sha256(array.tobytes()).digest()
        if key not in self._made:
            self._made[key] = name = next(self._names)
            self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return self._made[key]

    def stored(self, values: NDArray[Any]) -> Symbol:
        return Symbol(self.constant(values))

    def formula(self, traced: Traced, dtype: DTypeLike = np.float32) -> str:
        """Add the nodes of a traced formula, whose symbols must all have this dtype."""

        @cache
        def tensor(part: Traced) -> str:
            if isinstance(part, Expression):
                return self._operation(part.operation, *map(tensor, part.operands))
            return part.name if isinstance(part, Symbol) else self.constant(part, dtype)

        return tensor(traced)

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
        return tensors[0] if len(tensors) == 1 else self.node("Concat", *tensors, axis=axis)

    def matches(self, texts: str, pattern: str) -> str:
        """Tell which texts match a regular expression, in RE2's syntax, from end to end."""
        return self.node("RegexFullMatch", texts, pattern=pattern)

    def _operation(self, operation: str, *operands: str) -> str:
        match operation:
            case "row_max" if self._takes_text:
                return self.node("ReduceMax", *operands, self.constant([1], np.int64))
            case "row_max":
                return self.node("ReduceMax", *operands, axes=(1,))
            case "row_sum":
                return self.node("ReduceSum", *operands, self.constant([1], np.int64))
            case "remainder":
                return self.node("Mod", *operands, fmod=1)
        return self.node(_OPERATORS[operation], *operands)


def _declaration(name: str, dtype: DTypeLike, shape: Sequence[int]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["N", *shape])
