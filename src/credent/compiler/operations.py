"""The instructions for each elementwise primitive. Scalars, vectors and GPU threads all use these."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache

import llvmlite.binding as llvm

from credent.compiler.lanes import Lanes, from_scalars
from credent.compiler.vector_math import VECTOR_FUNCTIONS, exp_of_negative, log1p_of_fraction
from credent.graph.clock import loading
from credent.graph.exactness import EXACT
from credent.graph.node import Node

# For one value at a time the C library is as quick as our own code, and costs nothing to compile.
_C_LIBRARY = {
    name: name for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "erfc", "sin", "cos")
} | {
    "arcsin": "asin",
    "arccos": "acos",
    "arcsinh": "asinh",
    "arctan2": "atan2",
    "power": "pow",
}
_MOST_MAXIMA_SEARCHED = 16


def as_number(value: Lanes) -> Lanes:
    return value.select(1.0, 0.0) if value.element == "i1" else value


def as_truth(value: Lanes) -> Lanes:
    return value if value.element == "i1" else value.differs(0.0)


def _is_number(node: Node) -> bool:
    return node.is_data and node.size == 1 and not math.isnan(node.value.item())


def _extreme(node: Node, a: Lanes, b: Lanes) -> Lanes:
    """A NaN on either side wins."""
    if _is_number(node.args[0]):
        a, b = b, a
    b_wins = b > a if node.op == "maximum" else b < a
    if not any(map(_is_number, node.args)):
        b_wins = b_wins | b.differs(b)
    return b_wins.select(b, a)


def _multiply(node: Node, a: Lanes, b: Lanes) -> Lanes:
    if node.attr is EXACT:
        return a.rounded_product(b)
    return -b if node.args[0].equals(-1) else a * b


def _checked_index(node: Node, index: Lanes) -> Lanes:
    is_position = (index >= 0.0) & (index < node.attr[0])
    if node.args[0].kind == "float":
        is_position = is_position & index.equals(index.intrinsic("floor"))
    return is_position.select(index, math.nan)


_ON_NUMBERS: dict[str, Callable[..., Lanes]] = {
    "add": lambda node, a, b: a + b,
    "multiply": _multiply,
    "divide": lambda node, a, b: a / b,
    "sqrt": lambda node, x: x.intrinsic("sqrt"),
    "absolute": lambda node, x: abs(x),
    "floor": lambda node, x: x.intrinsic("floor"),
    "rint": lambda node, x: x.intrinsic("rint"),
    "trunc": lambda node, x: x.intrinsic("trunc"),
    "maximum": _extreme,
    "minimum": _extreme,
    "less": lambda node, a, b: a < b,
    "less_equal": lambda node, a, b: a <= b,
    "equal": lambda node, a, b: a.equals(b),
    "not_equal": lambda node, a, b: a.differs(b),
    "checked_index": _checked_index,
}
_ON_ANYTHING: dict[str, Callable[..., Lanes]] = {
    "where": lambda c, a, b: as_truth(c).select(as_number(a), as_number(b)),
    "logical_and": lambda a, b: as_truth(a) & as_truth(b),
    "logical_or": lambda a, b: as_truth(a) | as_truth(b),
    "logical_not": lambda x: ~as_truth(x),
    "reshape": lambda x: x,
    "expand": lambda x: x,
}


def is_exp_of_negative(node: Node) -> bool:
    """exp(-|x|), which lies between 0 and 1."""
    if node.op != "exp" or node.args[0].op != "multiply":
        return False
    factor, rest = node.args[0].args
    return factor.equals(-1) and rest.op == "absolute"


def _is_exp_below_largest(node: Node) -> bool:
    """exp(x - m), where m is the largest of x and others, as in a softmax."""
    if node.op != "exp" or node.args[0].op != "add":
        return False
    x, negated = node.args[0].args
    if negated.op != "multiply" or not negated.args[0].equals(-1):
        return False
    largest = negated.args[1]
    for _ in range(_MOST_MAXIMA_SEARCHED):
        if largest.op != "maximum":
            break
        if any(arg is x for arg in largest.args):
            return True
        largest = largest.args[0]
    return False


def vector_function(node: Node) -> Callable[..., Lanes] | None:
    if is_exp_of_negative(node) or _is_exp_below_largest(node):
        return exp_of_negative
    if node.op == "log1p" and is_exp_of_negative(node.args[0]):
        return log1p_of_fraction
    return VECTOR_FUNCTIONS.get(node.op)


def needs_library(node: Node) -> bool:
    """Whether only a host library can compute this elementwise node."""
    return node.op not in _ON_NUMBERS and node.op not in _ON_ANYTHING and node.op not in VECTOR_FUNCTIONS


def _shared_function(name: str, definition: Callable[..., Lanes], x: Lanes) -> Lanes:
    """Call one copy of a definition, where speed matters less than the time to compile many."""
    module, name = x.function.module, f"credent.{name}.{x.width}"
    if name not in module.functions:
        function = module.function(name, x.type, f"{x.type} %x", "internal")
        result = definition(Lanes(function, ["%x"], x.width))
        function.do(f"ret {result.type} {result.name}")
    return x.call(name)


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


def capsule_address(capsule: object) -> int:
    """The address of a C function that a Cython module exports."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _capsule_name(capsule))


@cache
def _scipy_function(name: str, arguments: int) -> str:
    """Register the all-double version of one of SciPy's special functions, and give its symbol."""
    with loading:
        from scipy.special import cython_special

    wanted = f"double ({'double, ' * arguments}int __pyx_skip_dispatch)".encode()
    capsule = next(
        capsule
        for key, capsule in cython_special.__pyx_capi__.items()
        if key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name and _capsule_name(capsule) == wanted
    )
    llvm.add_symbol(f"scipy.{name}", capsule_address(capsule))
    return f"scipy.{name}"


def _library_call(op: str, args: Sequence[Lanes]) -> Lanes:
    function, results = args[0].function, []
    for lane in zip(*(arg.scalars() for arg in args), strict=True):
        passed = [("double", value.name) for value in lane]
        if op in _C_LIBRARY:
            result = function.call(_C_LIBRARY[op], "double", passed)
        else:
            result = function.call(_scipy_function(op, len(args)), "double", [*passed, ("i32", "0")])
        results.append(Lanes(function, [result], 1))
    return from_scalars(results, args[0].width)


def emit(node: Node, args: Sequence[Lanes], inline: bool) -> Lanes:
    """The value of an elementwise node. `inline` spends compile time to spare calls in a hot loop."""
    if node.op in _ON_ANYTHING:
        return _ON_ANYTHING[node.op](*args)
    args = [as_number(arg) for arg in args]
    if node.op in _ON_NUMBERS:
        return _ON_NUMBERS[node.op](node, *args)
    definition = vector_function(node)
    if definition is not None and inline:
        return definition(*args)
    if definition is None or (args[0].width == 1 and node.op in _C_LIBRARY):
        return _library_call(node.op, args)
    return _shared_function(node.op, VECTOR_FUNCTIONS[node.op], *args)
