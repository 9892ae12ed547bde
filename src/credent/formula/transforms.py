"""The functions that a formula may call. Those that learn from the fitted rows keep a state of numbers."""

import ast
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credent.errors import CredentError, DataError, ModelError, unknown_name
from credent.formula.calculator import Calculator
from credent.formula.syntax import CATEGORY_MAKERS, PI, Expression
from credent.formula.table import Table, as_labels, codes_of, levels_of, place, require_real_labels
from credent.inputs.columns import Column

# By the text of the call. Each holds only numbers and lists of them.
States = dict[str, dict[str, Any]]

_MOST_BASIS_FUNCTIONS = 200


def _require_modest(*sizes: int | None) -> None:
    if any(size is not None and not 0 < size <= _MOST_BASIS_FUNCTIONS for size in sizes):
        raise ValueError(f"its size must be from 1 to {_MOST_BASIS_FUNCTIONS}")


def _scale(state: dict, x: np.ndarray, center: bool = True, scale: bool = True) -> np.ndarray:
    if not state:
        state.update(centre=float(x.mean()), scale=float(x.std(ddof=1)))
    return (x - center * state["centre"]) / (state["scale"] if scale else 1.0)


def _statistic(function: Callable[[np.ndarray], Any], state: dict, x: np.ndarray) -> np.float64:
    if not state:
        state["value"] = float(function(x))
    return np.float64(state["value"])


def _poly(state: dict, x: np.ndarray, degree: int = 1, raw: bool = False) -> np.ndarray:
    from formulaic.transforms import poly

    _require_modest(degree)
    if not state and len(np.unique(x)) <= degree:
        raise ValueError("its degree must be less than the number of distinct values")
    # Standardising first keeps the powers of a timestamp within range.
    x = x if raw else _scale(state.setdefault("standard", {}), x)
    own = {key: dict(enumerate(state[key])) for key in ("alpha", "norms2") if key in state}
    basis = np.asarray(poly(x, degree, raw, _state=own))
    state.update({key: [float(values[at]) for at in sorted(values)] for key, values in own.items()}, raw=raw)
    return basis


def _spline(kind: str, state: dict, x: np.ndarray, df: int | None = None, **options: Any) -> np.ndarray:
    from formulaic.transforms import TRANSFORMS

    if kind != "bs":
        # Centring takes the intercept out of a cubic spline's basis.
        options["constraints"] = "center"
    _require_modest(df, options.get("degree"))
    own = {key: np.array(value) if key == "constraints" else value for key, value in state.items()}
    basis = TRANSFORMS[kind](x, df=df, extrapolation="extend", _state=own, **options)
    state.update({key: np.asarray(value).tolist() for key, value in own.items()})
    return np.column_stack(list(basis.values()))


def _category(state: dict, x: Any, reference: Any = None, *, levels: Any = None, ref: Any = None) -> Column:
    column = x if isinstance(x, Column) else Column(np.asarray(x))
    order = levels_of(column)
    if levels is not None:
        order = as_labels(np.array(levels)).tolist()
        codes_of("the column", column, order, "List every level in levels=.")
    if (first := ref if reference is None else reference) is not None:
        (label,) = as_labels(np.array([first]))
        # Later rows need not include the reference.
        if not state and label not in order:
            raise ValueError(f"'{label}' is not among the levels, which are {', '.join(order[:20])}")
        order, state["is_checked"] = list(dict.fromkeys([label, *order])), True
    return replace(column, values=as_labels(column.values), categories=np.array(order, object))


def _of_one(function: np.ufunc) -> Callable[[Any], Any]:
    """NumPy would take a second argument as the place to write to."""
    return lambda x: function(x)


_STATEFUL: dict[str, Callable[..., np.ndarray]] = {
    "scale": _scale,
    "standardize": _scale,
    "center": partial(_scale, scale=False),
    "poly": _poly,
    "sd": partial(_statistic, partial(np.std, ddof=1)),
    **{name: partial(_statistic, getattr(np, name)) for name in ("mean", "median", "min", "max")},
    "ns": partial(_spline, "cr"),
    **{kind: partial(_spline, kind) for kind in ("bs", "cr", "cc")},
}
_OF_ONE_NUMBER = ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan", "tanh")
_ELEMENTWISE: dict[str, Any] = {
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "as_numeric": lambda x: x,
    "pmin": lambda a, b: np.minimum(a, b),
    "pmax": lambda a, b: np.maximum(a, b),
}
_ELEMENTWISE |= {name: _of_one(getattr(np, name)) for name in (*_OF_ONE_NUMBER, "floor", "ceil")}
_ELEMENTWISE |= {"minimum": _ELEMENTWISE["pmin"], "maximum": _ELEMENTWISE["pmax"]}
_GENERAL: dict[str, Any] = {
    "I": lambda x: x,
    "c": lambda *items: list(items),
    "Treatment": lambda reference: reference,
    "ifelse": lambda test, a, b: np.where(*map(_plain, (test, a, b))),
}
_GENERAL["where"] = _GENERAL["ifelse"]
_NO_SMOOTHS = (
    "There are no penalised smooths. For a curve of fixed flexibility, write ns(x, df=5) or bs(x, df=8)."
)
_INSTEAD = dict.fromkeys(("s", "te", "t2", "gp", "hsgp"), _NO_SMOOTHS) | {
    "interaction": "Write a:b.",
    "Error": "Write a group effect, as in (1 | group).",
}


def _plain(value: Any) -> Any:
    return value.values if isinstance(value, Column) else value


def _numbers(value: Any) -> Any:
    if isinstance(value, Column):
        raise TypeError("it does arithmetic on labels")
    return value * 1.0 if isinstance(value, np.ndarray) else value


class Evaluator(Calculator):
    """Gives an expression's value in each row: a Column for labels, or else a vector or matrix of numbers."""

    def __init__(self, table: Table, rows: int, states: States, places: np.ndarray | None = None) -> None:
        """`places` gives each row's number in the user's table, if these are only some of its rows."""
        self.table, self.rows, self.states = table, rows, states
        self._places = range(rows) if places is None else places

    def name(self, name: str) -> Any:
        if name == PI:
            return np.pi
        column = self.table[name]
        if column.values.dtype.kind == "O" or column.categories is not None:
            return column
        if column.values.dtype.kind in "Mm":
            return (column.values - np.zeros((), column.values.dtype)) / np.timedelta64(1, "D")
        return column.values

    def operate(self, operation: Callable[..., Any], operands: list[Any]) -> Any:
        is_arithmetic = isinstance(operation, np.ufunc)
        if not is_arithmetic and len({np.asarray(_plain(x)).dtype.kind in "OU" for x in operands}) > 1:
            raise TypeError("it compares text with numbers")
        return operation(*map(_numbers if is_arithmetic else _plain, operands))

    def call(self, node: ast.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        name = ast.unparse(node.func)
        if name in _STATEFUL or name in CATEGORY_MAKERS:
            state = self.states.setdefault(ast.unparse(node), {})
            if name in CATEGORY_MAKERS:
                is_column = isinstance(first := node.args[0], ast.Name)
                values = self.table[ast.unparse(first)] if is_column else arguments[0]
                return _category(state, values, *arguments[1:], **keywords)
            return _STATEFUL[name](state, *map(_numbers, arguments), **keywords)
        if name in _ELEMENTWISE:
            return _ELEMENTWISE[name](*map(_numbers, arguments), **keywords)
        if name in _INSTEAD:
            raise ModelError(_INSTEAD[name])
        if name not in _GENERAL:
            known = sorted({*_STATEFUL, *_ELEMENTWISE, *_GENERAL, *CATEGORY_MAKERS, "offset"}, key=str.lower)
            hint = str(unknown_name(name, known, "formula function")).split(" Known names")[0]
            raise ModelError(f"{hint} Compute the column first, or use one of {', '.join(known)}.")
        return _GENERAL[name](*arguments, **keywords)

    def __call__(self, expression: Expression, as_they_are: bool = False) -> Column | np.ndarray:
        """With `as_they_are`, a lone column is taken for labels, whatever it holds."""
        if isinstance(expression.tree, ast.Name):
            if as_they_are:
                return self.table[expression.name]
            require_real_labels(expression.name, self.table[expression.name])
        try:
            with np.errstate(all="ignore"):
                value = self.value(expression.tree)
            if isinstance(value, Column):
                return value
            value = np.asarray(value)
            value = np.broadcast_to(value, (self.rows, *value.shape[1:]))
        except CredentError as error:
            error.args = (f"In {expression.name}: {error}",)
            raise
        except (TypeError, ValueError, ArithmeticError, LookupError, AttributeError) as error:
            for name in expression.columns:
                require_real_labels(name, self.table[name])
            # Python names the function that got the wrong arguments, by a name that the user never wrote.
            reason = re.sub(r"^[\w.<>]+\(\) ", "it ", str(error)).rstrip(".")
            raise ModelError(f"Cannot compute {expression.name}: {reason}.") from None
        if value.dtype.kind in "OU" or as_they_are:
            if value.ndim > 1:
                raise ModelError(f"{expression.name} has several columns, so it cannot serve as labels.")
            return Column(value.astype(object) if value.dtype.kind == "U" else value)
        if not (is_finite := np.isfinite(value)).all():
            row = np.argwhere(~is_finite)[0][0]
            cells = ", ".join(f"{name} is {self.table[name].values[row]}" for name in expression.columns)
            raise DataError(
                f"{expression.name} is not a finite number in {place(self._places[row])}, where {cells}. "
                "Correct the cell, or change the formula."
            )
        return value
