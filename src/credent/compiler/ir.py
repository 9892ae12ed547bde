"""Writes LLVM's assembly language, with SIMD values that take Python's operators.

The text is written directly: llvmlite's own builder takes longer than LLVM does to compile the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from credent.compiler.lanes import Cell, Lanes, literal, vector_type


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self._names_by_code: dict[str, str] = {}

    def function(self, name: str, returns: str, parameters: str, prefix: str = "") -> Function:
        self.functions[name] = Function(self, name, f"{prefix} {returns}", parameters)
        return self.functions[name]

    def share(self, function: Function) -> str:
        """The name by which to call a finished function. It is dropped if an earlier one is the same."""
        name = self._names_by_code.setdefault(function.code(), function.name)
        if name != function.name:
            del self.functions[function.name]
        return name

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *map(str, self.functions.values())])


class Function:
    """Instructions are appended in order. What changes in a loop lives in a `slot`."""

    def __init__(self, module: Module, name: str, returns: str, parameters: str) -> None:
        self.module, self.name = module, name
        self._returns, self._parameters = returns, parameters
        self.is_optimised = True
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def slot(self, type_: str) -> str:
        name = self._fresh("%s")
        self._slots.append(f"{name} = alloca {type_}")
        return name

    def call(self, name: str, returns: str, args: Sequence[tuple[str, str]] = ()) -> str:
        """Call a function of this module, or an intrinsic or outside one, which is declared here."""
        if name not in self.module.functions:
            self.module.declarations[name] = f"declare {returns} @{name}({', '.join(t for t, _ in args)})"
        text = f"call {returns} @{name}({', '.join(f'{t} {value}' for t, value in args)})"
        if returns == "void":
            self.do(text)
            return ""
        return self.let(text)

    def offset(self, pointer: str, count: str | int, element: str = "double") -> str:
        return pointer if count == 0 else self.let(f"getelementptr {element}, ptr {pointer}, i64 {count}")

    def load(self, pointer: str, element: str = "double", width: int = 1) -> Lanes:
        alignment = 4 if element == "i32" else 8
        loaded = self.let(f"load {vector_type(element, width)}, ptr {pointer}, align {alignment}")
        return Lanes(self, (loaded,), width, element)

    def store(self, pointer: str, value: Lanes) -> None:
        self.do(f"store {value.type} {value.name}, ptr {pointer}, align 8")

    def blend_into(self, mask: Lanes, pointer: str, value: Lanes) -> None:
        """Write some lanes, and write the others back as they were.

        A masked store is slow on some processors. LLVM would make one of this unless the load were volatile.
        """
        old = Lanes(self, (self.let(f"load volatile {value.type}, ptr {pointer}, align 8"),), value.width)
        self.store(pointer, mask.select(value, old))

    def store_where(self, mask: Lanes, pointer: str, value: Lanes) -> None:
        """A store that does not touch the other lanes' memory."""
        arguments = [(value.type, value.name), ("ptr", pointer), ("i32", "8"), (mask.type, mask.name)]
        self.call(f"llvm.masked.store.v{value.width}f64.p0", "void", arguments)

    def clear(self, pointer: str, count: Lanes) -> None:
        length = (count * 8).name
        self.call("llvm.memset.p0.i64", "void", [("ptr", pointer), ("i8", "0"), ("i64", length), ("i1", "0")])

    def copy(self, source: str, target: str, count: Lanes | int, add: bool) -> None:
        with self.count(0, count) as at:
            value, place = self.load(self.offset(source, at.name)), self.offset(target, at.name)
            self.store(place, value + self.load(place) if add else value)

    def constant(self, number: float, element: str = "double", width: int = 1, parts: int = 1) -> Lanes:
        return Lanes(self, (literal(number, element, width),) * parts, width, element)

    def integer(self, value: str | int) -> Lanes:
        return Lanes(self, (str(value),), 1, "i64")

    @contextmanager
    def repeat(self, condition: Callable[[], Lanes], again: bool = True) -> Iterator[None]:
        """A while loop, or with `again=False` an if."""
        test, body, done = self.label(), self.label(), self.label()
        self.do(f"br label %{test}\n{test}:")
        self.do(f"br i1 {condition().name}, label %{body}, label %{done}\n{body}:")
        yield
        if again:
            # Testing again at the foot saves a jump in every pass.
            self.do(f"br i1 {condition().name}, label %{body}, label %{done}\n{done}:")
        else:
            self.do(f"br label %{done}\n{done}:")

    @contextmanager
    def count(self, start: Lanes | int, stop: Lanes | int, step: Lanes | int = 1) -> Iterator[Lanes]:
        """A for loop over a range."""
        index = Cell(start if isinstance(start, Lanes) else self.integer(start))
        with self.repeat(lambda: index.get() < stop):
            current = index.get()
            yield current
            index.set(current + step)

    def for_each(self, count: int, most_unrolled: int, emit: Callable[[int | str], None]) -> None:
        """Emit a body for each of `count` positions: written out if they are few, else as a loop."""
        if count <= most_unrolled:
            for position in range(count):
                emit(position)
            return
        with self.count(0, count) as counter:
            emit(counter.name)

    def label(self) -> str:
        return self._fresh("block")

    @property
    def length(self) -> int:
        return len(self._lines)

    def code(self) -> str:
        attributes = "nounwind" if self.is_optimised else "nounwind noinline optnone"
        return "\n".join([f"({self._parameters}) {attributes} {{", *self._slots, *self._lines, "}"])

    def __str__(self) -> str:
        return f"define {self._returns} @{self.name}{self.code()}"
