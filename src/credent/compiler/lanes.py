"""Values in registers. Python's operators on them append instructions to their function."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from credent.compiler.ir import Function

_SUFFIXES = {"double": "f64", "i64": "i64", "i32": "i32", "i1": "i1"}


def vector_type(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


def literal(number: float, element: str = "double", width: int = 1) -> str:
    if element == "double":
        text = "0x" + struct.pack(">d", number).hex().upper()
    else:
        text = str(int(number)) if element != "i1" else str(bool(number)).lower()
    return text if width == 1 else f"splat ({element} {text})"


class Lanes:
    """One value in each of several vector registers. A scalar is one part of width 1.

    Operations are applied to the parts in turn, which interleaves independent chains of
    instructions and so hides their latency. Elements are "double", "i64", "i32" or "i1".
    """

    __slots__ = ("element", "function", "parts", "type", "width")

    def __init__(self, function: Function, parts: Sequence[str], width: int, element: str = "double") -> None:
        self.function = function
        self.parts = tuple(parts)
        self.width = width
        self.element = element
        self.type = vector_type(element, width)

    @property
    def name(self) -> str:
        (only,) = self.parts
        return only

    def split(self) -> list[Lanes]:
        return [Lanes(self.function, (part,), self.width, self.element) for part in self.parts]

    def like(self, value: Lanes | float, element: str | None = None) -> Lanes:
        """`value` itself, or a number repeated to this shape."""
        if isinstance(value, Lanes):
            return value
        return self.function.constant(value, element or self.element, self.width, len(self.parts))

    def each(self, template: str, *others: Lanes, element: str | None = None) -> Lanes:
        """Emit one instruction a part. In the template, {0} is this value and {1}... are the others."""
        let = self.function.let
        parts = zip(self.parts, *(other.parts for other in others), strict=True)
        return Lanes(
            self.function, [let(template.format(*p)) for p in parts], self.width, element or self.element
        )

    def _arithmetic(self, on_floats: str, on_integers: str, other: Lanes | float) -> Lanes:
        # "contract" allows fused multiply-adds. No flag here assumes that values are finite.
        op = f"{on_floats} contract" if self.element == "double" else on_integers
        return self.each(f"{op} {self.type} {{0}}, {{1}}", self.like(other))

    def _compare(self, on_floats: str, on_integers: str, other: Lanes | float) -> Lanes:
        op = f"fcmp {on_floats}" if self.element == "double" else f"icmp {on_integers}"
        return self.each(f"{op} {self.type} {{0}}, {{1}}", self.like(other), element="i1")

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fadd", "add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fsub", "sub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fmul", "mul", other)

    def rounded_product(self, other: Lanes) -> Lanes:
        """A product that is never fused with an addition."""
        return self.each(f"fmul {self.type} {{0}}, {{1}}", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fdiv", "sdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self.each(f"fneg {self.type} {{0}}") if self.element == "double" else 0 - self

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("", "and", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("", "or", other)

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("", "xor", other)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __lshift__(self, bits: int) -> Lanes:
        return self._arithmetic("", "shl", bits)

    def __rshift__(self, bits: int) -> Lanes:
        """A logical shift: zeros come in at the top."""
        return self._arithmetic("", "lshr", bits)

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self._compare("olt", "slt", other)

    def __le__(self, other: Lanes | float) -> Lanes:
        return self._compare("ole", "sle", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self._compare("ogt", "sgt", other)

    def __ge__(self, other: Lanes | float) -> Lanes:
        return self._compare("oge", "sge", other)

    def equals(self, other: Lanes | float) -> Lanes:
        return self._compare("oeq", "eq", other)

    def differs(self, other: Lanes | float) -> Lanes:
        return self._compare("une", "ne", other)

    def select(self, if_true: Lanes | float, if_false: Lanes | float) -> Lanes:
        """Choose lane by lane, with this value as the condition."""
        element = next((value.element for value in (if_true, if_false) if isinstance(value, Lanes)), "double")
        a, b = self.like(if_true, element), self.like(if_false, element)
        return self.each(f"select {self.type} {{0}}, {a.type} {{1}}, {a.type} {{2}}", a, b, element=element)

    def convert(self, instruction: str, element: str) -> Lanes:
        """A cast such as "bitcast", "sext" or "sitofp"."""
        return self.each(
            f"{instruction} {self.type} {{0}} to {vector_type(element, self.width)}", element=element
        )

    def bits(self) -> Lanes:
        return self.convert("bitcast", "i64")

    def from_bits(self) -> Lanes:
        return self.convert("bitcast", "double")

    def call(self, name: str, *others: Lanes | float) -> Lanes:
        """Call a function that takes and returns values of this type."""
        parts = zip(self.parts, *(self.like(other).parts for other in others), strict=True)
        results = [
            self.function.call(name, self.type, [(self.type, part) for part in args]) for args in parts
        ]
        return Lanes(self.function, results, self.width, self.element)

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        return self.call(
            f"llvm.{name}.{f'v{self.width}' if self.width > 1 else ''}{_SUFFIXES[self.element]}", *others
        )

    def broadcast(self, width: int, parts: int = 1) -> Lanes:
        """Repeat a scalar."""
        name, wide = self.name, vector_type(self.element, width)
        if width > 1 and not name.startswith("%"):
            name = f"splat ({self.type} {name})"
        elif width > 1:
            first = self.function.let(f"insertelement {wide} poison, {self.type} {name}, i32 0")
            name = self.function.let(
                f"shufflevector {wide} {first}, {wide} poison, <{width} x i32> zeroinitializer"
            )
        return Lanes(self.function, (name,) * parts, width, self.element)

    def scalars(self) -> list[Lanes]:
        """Every lane of every part, in order."""
        if self.width == 1:
            return self.split()
        let = self.function.let
        return [
            Lanes(self.function, (let(f"extractelement {self.type} {part}, i32 {lane}"),), 1, self.element)
            for part in self.parts
            for lane in range(self.width)
        ]

    def fold(self) -> Lanes:
        """Add the parts together, lane by lane."""
        first, *rest = self.split()
        return sum(rest, first)

    def total(self) -> Lanes:
        """Add up every lane, in a fixed order."""
        value = self.fold()
        while value.width > 1:
            half, low = value.width // 2, value
            halves = [
                self.function.let(
                    f"extractelement {low.type} {low.name}, i32 {start}"
                    if half == 1
                    else f"shufflevector {low.type} {low.name}, {low.type} poison, <{half} x i32> "
                    f"<{', '.join(f'i32 {lane}' for lane in range(start, start + half))}>"
                )
                for start in (0, half)
            ]
            value = Lanes(self.function, halves, half, self.element).fold()
        return value


def join(values: Sequence[Lanes]) -> Lanes:
    """One value from the parts of several."""
    first = values[0]
    return Lanes(
        first.function, [part for value in values for part in value.parts], first.width, first.element
    )


def from_scalars(scalars: Sequence[Lanes], width: int) -> Lanes:
    """The inverse of `Lanes.scalars`."""
    if width == 1:
        return join(scalars)
    function, element = scalars[0].function, scalars[0].element
    parts = []
    for start in range(0, len(scalars), width):
        vector = "poison"
        for lane, scalar in enumerate(scalars[start : start + width]):
            vector = function.let(
                f"insertelement <{width} x {element}> {vector}, {element} {scalar.name}, i32 {lane}"
            )
        parts.append(vector)
    return Lanes(function, parts, width, element)


class Cell:
    """A variable that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, initial: Lanes) -> None:
        self._initial = initial
        self._pointer = initial.function.slot(initial.type)
        self.set(initial)

    def get(self) -> Lanes:
        return self._initial.function.load(self._pointer, self._initial.element, self._initial.width)

    def set(self, value: Lanes) -> None:
        self._initial.function.store(self._pointer, value)

    def add(self, value: Lanes | float) -> None:
        self.set(self.get() + value)
