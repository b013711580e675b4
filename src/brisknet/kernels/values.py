"""Typed values and pointers with Python's operators, so that a kernel reads like its formula."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_real(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        element = {"float": "f32", "double": "f64"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def times(self, lanes: int) -> "Type":
        return Type(self.element, lanes)


FLOAT, DOUBLE, BOOL, ADDRESS = Type("float"), Type("double"), Type("i1"), Type("ptr")
INDEX = Type("i64")
"""Signed: sizes, offsets and counters."""
BYTE, SHORT = Type("i8"), Type("i16")
BITS = Type("i32")
"""Unsigned and wrapping: hashes, lane numbers and the bits of a float."""

Operand: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"


class IrListing:
    """The instructions of one function, as text.

    llvmlite's own IR classes cannot express vector intrinsics or string attributes, and take
    longer to build a kernel than LLVM takes to compile it.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._names = 0

    def fresh_name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def compute(self, kind: Type, instruction: str) -> "Value":
        name = f"%{self.fresh_name()}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, kind, name)

    def constant(self, kind: Type, number: float) -> "Value":
        if kind.element == "float":
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = f"0x{struct.pack('>d', number).hex()}" if kind.is_real else str(int(number))
        return Value(self, kind, text if kind.lanes == 1 else f"splat ({kind.element} {text})")

    def lift(self, operand: Operand, kind: Type) -> "Value":
        """The operand as `kind`: numbers become constants, scalars are repeated in every lane."""
        if not isinstance(operand, Value):
            return self.constant(kind, operand)
        if operand.type == kind:
            return operand
        if operand.type.element == "double":
            operand = operand.convert(Type(kind.element))
        if operand.type != kind.times(1):
            raise TypeError(f"cannot use {operand.type} as {kind}")
        return operand.splat(kind.lanes)

    def call(self, result: Type | None, function: str, *arguments: "Value") -> "Value":
        """Call an intrinsic (`@name`) or the function at an address (`%name`)."""
        if function.startswith("@"):
            kinds = ", ".join(str(argument.type) for argument in arguments)
            self.declarations[f"declare {result or 'void'} {function}({kinds})"] = None
        instruction = f"call {result or 'void'} {function}({', '.join(map(str, arguments))})"
        if result:
            return self.compute(result, instruction)
        self.lines.append(instruction)
        return Value(self, BOOL, "poison")


def common_type(*operands: Operand) -> Type:
    """The widest type. A double meets a float as a Python number meets a float32 array."""
    kinds = [operand.type for operand in operands if isinstance(operand, Value)]
    return max(kinds, key=lambda kind: (kind.lanes, kind != DOUBLE), default=FLOAT)


def _binary(
    real: str, index: str, bits: str, swap: bool = False
) -> Callable[["Value", Operand], "Value"]:
    """An operator, from its opcodes for each kind of element."""

    def operator(self: "Value", other: Operand) -> "Value":
        if isinstance(other, Value) and other.type == self.type:
            kind, left, right = self.type, self, other
        else:
            kind = common_type(self, other)
            left, right = self.listing.lift(self, kind), self.listing.lift(other, kind)
        if swap:
            left, right = right, left
        opcode = real if kind.is_real else index if kind.element == "i64" else bits
        if opcode == "fadd" and (left.factors or right.factors):
            product, addend = (left, right) if left.factors else (right, left)
            return multiply_add(product.factors[0], product.factors[1], addend)
        if opcode == "fsub" and right.factors:
            return multiply_add(-right.factors[0], right.factors[1], left)
        result = BOOL.times(kind.lanes) if "cmp" in opcode else kind
        value = self.listing.compute(result, f"{opcode} {left}, {right.text}")
        value.factors = (left, right) if opcode == "fmul" else ()
        return value

    return operator


def multiply_add(left: "Value", right: "Value", addend: "Value") -> "Value":
    """Compute left * right + addend, with one rounding if the processor can."""
    return left.intrinsic("fmuladd", right, addend)


@dataclass(eq=False, slots=True)  # not frozen, which makes each take three times as long
class Value:
    listing: IrListing
    type: Type
    text: str
    factors: tuple["Value", ...] = ()
    """What it is the product of, so that a sum can take it unrounded."""

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel value is not known until the kernel runs")

    # a * b + c and c - a * b are fused here, and LLVM may take no liberty of its own. So a formula
    # has the same bits in every kernel. a * b - c is not: c may be a softmax's greatest a * b.
    __add__ = __radd__ = _binary("fadd", "add nsw", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul nsw", "mul")
    __sub__ = _binary("fsub", "sub nsw", "sub")
    __rsub__ = _binary("fsub", "sub nsw", "sub", swap=True)
    __truediv__ = _binary("fdiv", "", "")
    __rtruediv__ = _binary("fdiv", "", "", swap=True)
    __floordiv__ = _binary("", "sdiv", "udiv")
    __mod__ = _binary("", "srem", "urem")
    __and__ = _binary("", "and", "and")
    __or__ = _binary("", "or", "or")
    __xor__ = _binary("", "xor", "xor")
    __lshift__ = _binary("", "shl", "shl")
    __rshift__ = _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge")
    equals = _binary("fcmp oeq", "icmp eq", "icmp eq")
    differs = _binary("fcmp une", "icmp ne", "icmp ne")

    def __neg__(self) -> "Value":
        return self.listing.compute(self.type, f"fneg {self}")

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def choose(self, chosen: Operand, otherwise: Operand) -> "Value":
        """Lane by lane: `chosen` where this condition holds."""
        kind = common_type(chosen, otherwise)
        if self.type.lanes > kind.lanes:
            kind = (FLOAT if kind == DOUBLE else kind).times(self.type.lanes)
        lift = self.listing.lift
        return self.listing.compute(
            kind, f"select {self}, {lift(chosen, kind)}, {lift(otherwise, kind)}"
        )

    def at_most(self, limit: Operand) -> "Value":
        """NaN stays NaN."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Operand) -> "Value":
        """NaN stays NaN."""
        return (self < limit).choose(limit, self)

    def convert(self, element: Type) -> "Value":
        """The same number in another type."""
        if element.element == self.type.element:
            return self
        kind = element.times(self.type.lanes)
        opcode = _CONVERSIONS[self.type.element, kind.element]
        return self.listing.compute(kind, f"{opcode} {self} to {kind}")

    def reinterpret(self, element: Type, lanes: int | None = None) -> "Value":
        """The same bits as another type."""
        kind = element.times(lanes or self.type.lanes)
        return self.listing.compute(kind, f"bitcast {self} to {kind}")

    def as_bits(self) -> "Value":
        """A vector of conditions as an index, with a bit for each lane."""
        bits = self.reinterpret(Type(f"i{self.type.lanes}"), 1)
        return self.listing.compute(INDEX, f"zext {bits} to {INDEX}")

    def splat(self, lanes: int) -> "Value":
        if lanes == 1:
            return self
        kind = self.type.times(lanes)
        first = self.listing.compute(kind, f"insertelement {kind} poison, {self}, i64 0")
        return self.listing.compute(
            kind, f"shufflevector {first}, {kind} poison, {BITS.times(lanes)} zeroinitializer"
        )

    def shuffle(self, other: "Value", picks: list[int]) -> "Value":
        """Lanes picked by number from this vector followed by the other."""
        mask = f"{BITS.times(len(picks))} <{', '.join(f'i32 {pick}' for pick in picks)}>"
        kind = self.type.times(len(picks))
        return self.listing.compute(kind, f"shufflevector {self}, {other}, {mask}")

    def lane(self, number: int) -> "Value":
        return self.listing.compute(self.type.times(1), f"extractelement {self}, i64 {number}")

    def with_lane(self, number: int, value: "Value") -> "Value":
        return self.listing.compute(self.type, f"insertelement {self}, {value}, i64 {number}")

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        return self.listing.call(self.type, f"@llvm.{name}.{self.type.suffix}", self, *others)


_CONVERSIONS = {
    ("double", "float"): "fptrunc",
    ("float", "double"): "fpext",
    ("ptr", "i64"): "ptrtoint",
    ("i64", "i32"): "trunc",
    ("i32", "i16"): "trunc",
    ("i32", "i64"): "zext",
    ("i8", "float"): "uitofp",
    ("i32", "float"): "sitofp",
    ("i64", "double"): "sitofp",
    ("float", "i32"): "fptosi",
}


@dataclass(frozen=True, slots=True)
class Pointer:
    """Points at elements, or at vectors of them. Offsets count elements and are 64-bit."""

    address: Value
    type: Type

    def __add__(self, offset: Index) -> "Pointer":
        if isinstance(offset, int) and offset == 0:
            return self
        listing = self.address.listing
        instruction = (
            f"getelementptr {self.type.element}, {self.address}, {listing.lift(offset, INDEX)}"
        )
        return Pointer(listing.compute(ADDRESS, instruction), self.type)

    def __getitem__(self, offset: Index) -> Value:
        place = (self + offset).address
        alignment = 1 if self.type.element == BYTE.element else 4
        return place.listing.compute(self.type, f"load {self.type}, {place}, align {alignment}")

    def __setitem__(self, offset: Index, value: Operand) -> None:
        place = (self + offset).address
        place.listing.lines.append(
            f"store {place.listing.lift(value, self.type)}, {place}, align 4"
        )

    def to(self, kind: Type) -> "Pointer":
        return Pointer(self.address, kind)

    def opaque(self) -> "Pointer":
        """The same address, with its origin hidden from LLVM, which then keeps it in a register
        instead of deriving it again in an inner loop."""
        return Pointer(self.address.listing.compute(ADDRESS, f"freeze {self.address}"), self.type)

    def load_where(self, mask: Value | None) -> Value:
        """Lanes outside the mask, if there is one, are zero, and their memory is not touched."""
        if mask is None:
            return self[0]
        listing = self.address.listing
        name = f"@llvm.masked.load.{self.type.suffix}.p0"
        return listing.call(self.type, name, *self._masked(mask), listing.constant(self.type, 0))

    def store_where(self, mask: Value | None, value: Value) -> None:
        if mask is None:
            self[0] = value
            return
        name = f"@llvm.masked.store.{self.type.suffix}.p0"
        self.address.listing.call(None, name, value, *self._masked(mask))

    def _masked(self, mask: Value) -> tuple[Value, Value, Value]:
        """Before version 22, LLVM needs the alignment as an operand. Later ones accept it."""
        return self.address, self.address.listing.constant(BITS, 1), mask

    def prefetch(self, into_level: int = 1) -> None:
        """Start fetching the cache line. Any address will do: a prefetch cannot fault."""
        listing = self.address.listing
        hints = (listing.constant(BITS, hint) for hint in (0, 4 - into_level, 1))
        listing.call(None, "@llvm.prefetch.p0", self.address, *hints)

    def load_atomic(self) -> Value:
        instruction = f"load atomic {self.type}, {self.address} seq_cst, align 8"
        return self.address.listing.compute(self.type, instruction)

    def store_atomic(self, value: Operand, ordering: str = "seq_cst") -> None:
        listing = self.address.listing
        stored = listing.lift(value, self.type)
        listing.lines.append(f"store atomic {stored}, {self.address} {ordering}, align 8")

    def add_atomic(self, amount: int) -> None:
        instruction = f"atomicrmw add {self.address}, {self.type} {amount} seq_cst"
        self.address.listing.compute(self.type, instruction)

    def exchange_if(self, expected: Operand, new: Operand) -> Value:
        """Compare and swap; true if the swap happened."""
        listing = self.address.listing
        operands = f"{listing.lift(expected, self.type)}, {listing.lift(new, self.type)}"
        pair = listing.compute(BOOL, f"cmpxchg {self.address}, {operands} seq_cst seq_cst")
        return listing.compute(BOOL, f"extractvalue {{{self.type}, i1}} {pair.text}, 1")
