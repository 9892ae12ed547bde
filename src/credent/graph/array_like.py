"""What makes a node feel like a NumPy array: operators and methods, which all go to `numpy_api.call`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from itertools import takewhile
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from credent import upward
from credent.errors import ModelError, UnknownNameError

if TYPE_CHECKING:
    from credent.graph.node import Node


_USUAL_REMEDY = (
    "Use it as it is in NumPy's functions; write cr.constant([[a, b], [c, d]]) or np.stack([a, b]) for "
    "np.array or a list, cr.constant(table)[index] for table[index], and cr.logsumexp, cr.softmax or "
    "np.linalg for SciPy's."
)
_REMEDIES = {
    "scipy.stats": (
        "In place of scipy.stats, call Credent's distributions, as in cr.Normal(mean, sd=sd).cdf(x). They "
        "have logpdf, cdf, logcdf, logsf and quantile."
    ),
    "scipy.spatial": "For distances between rows, write np.linalg.norm(a[:, None] - b[None, :], axis=-1).",
}


def _is_library(module: str) -> bool:
    return module == __name__ or module.partition(".")[0] in ("numpy", "scipy")


def _numpy(name: str, *args: Any, **keywords: Any) -> Any:
    return upward.call_numpy(name, args, keywords)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **keywords: _numpy(name, self, *args, **keywords)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: _numpy(name, other, self)


class ArrayLike:
    """What no graph can do, such as `if` or assignment, raises an error that says what to write."""

    __slots__ = ()
    __pandas_priority__ = 5000

    @property
    def T(self) -> Node:
        return _numpy("transpose", self)

    def __getitem__(self, key: Any) -> Node:
        return _numpy("getitem", self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ModelError(
            "Graph values cannot be changed in place. Build the new value with np.where, np.stack "
            "or np.concatenate."
        )

    def __bool__(self) -> NoReturn:
        raise ModelError(
            "`if`, `and`, `or`, `not`, min() and max() cannot test a graph value. Write "
            "np.where(condition, a, b), the operators &, | and ~, or np.minimum and np.maximum."
        )

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        # NumPy's conversion is in C, so the nearest frames are those of the library that asked for it.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
        packages = [".".join(name.split(".")[:2]) for name in takewhile(_is_library, modules)]
        remedy = next((_REMEDIES[name] for name in reversed(packages) if name in _REMEDIES), _USUAL_REMEDY)
        raise ModelError(f"A graph value cannot become a plain array. {remedy}")

    def __getattr__(self, name: str) -> NoReturn:
        raise UnknownNameError(
            f"A graph value has no attribute '{name}'. Inside a model, inputs and variables behave as NumPy "
            "arrays, not as pandas columns: use NumPy's functions, or prepare the column beforehand."
        )

    def __round__(self, ndigits: int = 0) -> Node:
        return _numpy("round", self, ndigits)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return upward.call_numpy(name, args, keywords, getattr(ufunc, method))

    def __array_function__(self, function: Callable, types: Any, args: tuple, keywords: dict) -> Any:
        name = function.__name__
        # These two act on the last axes, and their namesakes outside np.linalg on the first.
        is_namesake = name in ("trace", "diagonal") and "linalg" in function.__module__
        return upward.call_numpy(f"linalg.{name}" if is_namesake else name, args, keywords, function)

    def transpose(self, *axes: Any) -> Node:
        return _numpy("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any) -> Node:
        return _numpy("reshape", self, shape[0] if len(shape) == 1 else shape)

    __hash__ = object.__hash__
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("absolute"), _method("invert")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    sum, mean, prod, cumsum = _method("sum"), _method("mean"), _method("prod"), _method("cumsum")
    std, var, min, max = _method("std"), _method("var"), _method("min"), _method("max")
    any, all, dot, clip = _method("any"), _method("all"), _method("dot"), _method("clip")
    ravel, flatten, squeeze = _method("ravel"), _method("ravel"), _method("squeeze")
    astype, round, copy = _method("astype"), _method("round"), _method("copy")
    cumprod, repeat, take = _method("cumprod"), _method("repeat"), _method("take")
    diagonal, trace, swapaxes = _method("diagonal"), _method("trace"), _method("swapaxes")
    argmax, argmin = _method("argmax"), _method("argmin")
