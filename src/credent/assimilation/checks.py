"""Checks of the numbers that users pass, and of those that their functions return."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from credent.errors import CredentError, DataError, FitError, ModelError, ShapeError


def numbers(value: Any, subject: str) -> np.ndarray:
    """A copy as floats, with NaN for what is null or masked."""
    try:
        if np.asarray(value).dtype.kind in "mMc":
            raise ValueError("it holds dates, durations or complex numbers")
        if hasattr(value, "isna"):
            value = value.to_numpy(float, na_value=np.nan)
        if isinstance(value, np.ma.MaskedArray):
            value = value.astype(float).filled(np.nan)
        return np.array(value, float, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"{subject} must be an array of real numbers, but {error}.") from None


def finite(value: Any, subject: str) -> np.ndarray:
    array = numbers(value, subject)
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0]
        place = f" at position {', '.join(map(str, where))}" if array.ndim else ""
        raise DataError(f"{subject} must be finite, but it is {array[tuple(where)]}{place}.")
    return array


def spreads(value: Any, shape: tuple[int, ...], subject: str, *, may_be_zero: bool = False) -> np.ndarray:
    """One positive number for each element of this shape, laid out flat."""
    array = finite(value, subject)
    if (array < 0).any() or not (may_be_zero or array.all()):
        raise DataError(f"{subject} must be positive, but it holds {array.min()}.")
    try:
        return np.broadcast_to(array, shape).ravel()
    except ValueError:
        raise ShapeError(
            f"{subject} has shape {array.shape}. Give one number, or one for each element of shape {shape}."
        ) from None


class _ByMember(np.ndarray):
    """Parameters by (member, ...), for a grid with as many rows as there are members.

    NumPy would then line them up with the grid's rows, where on any other grid it would refuse.
    """

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        columns = [each for each in operands if isinstance(each, _ByMember) and each.ndim == 2]
        if columns and method == "__call__" and ufunc.signature is None and max(map(np.ndim, operands)) > 2:
            raise ShapeError(
                f"A parameter has shape {columns[0].shape}, so it would line up with the grid's rows, and "
                "not with the members. Give it an axis for each of the grid's, as in a[:, None]."
            )
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        plain = (np.asarray(each) if isinstance(each, _ByMember) else each for each in operands)
        result = getattr(ufunc, method)(*plain, **options)
        return result.view(_ByMember) if columns and np.shape(result) == columns[0].shape else result


class UserFunction:
    """A function of the ensemble. Its further arguments say by their names what else it needs."""

    def __init__(self, function: Callable[..., Any], role: str, offered: Collection[str]) -> None:
        if not callable(function):
            raise ModelError(f"{role} must be a function of the ensemble, not a {type(function).__name__}.")
        self._function, self._role = function, role
        try:
            declared = list(inspect.signature(function).parameters.values())[1:]
        except ValueError:
            declared = []
        named = [each for each in declared if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        for each in named:
            if each.name not in offered and each.default is each.empty:
                raise ModelError(
                    f"{role} takes an argument '{each.name}', and after the ensemble it can be passed only "
                    f"{', '.join(offered)}. Rename it, give it a default, or list it in parameters=."
                )
        takes_all = any(each.kind is each.VAR_KEYWORD for each in declared)
        self.wanted = [name for name in offered if takes_all or name in [each.name for each in named]]

    def _layout(self, ensemble: np.ndarray, offered: Mapping[str, Any]) -> str:
        shapes = {name: np.shape(offered[name]) for name in self.wanted}
        others = "".join(f", and '{name}' with shape {shape}" for name, shape in shapes.items() if shape)
        return f"It is passed the whole ensemble, with one row a member and shape {ensemble.shape}{others}."

    def __call__(
        self, ensemble: np.ndarray, offered: Mapping[str, Any], shape: tuple[int, ...] | None
    ) -> np.ndarray:
        """The result, which must be finite, and have this shape if one is given."""
        passed = {name: offered[name] for name in self.wanted}
        if ensemble.ndim > 2 and ensemble.shape[-2] == len(ensemble):
            passed |= {name: x.view(_ByMember) for name, x in passed.items() if isinstance(x, np.ndarray)}
        try:
            # A copy, as the function may work in place and then fail.
            result = self._function(ensemble.copy(), **passed)
        except CredentError:
            raise
        except Exception as error:
            hint = (
                f"\n{self._layout(ensemble, offered)}" if isinstance(error, ValueError | IndexError) else ""
            )
            raise FitError(f"{self._role} raised {type(error).__name__}: {error}{hint}") from error
        if result is None:
            raise ModelError(f"{self._role} returned None. It must return an array with one row a member.")
        result = numbers(result, f"What {self._role} returns")
        if result.shape[:1] != ensemble.shape[:1] or shape not in (None, result.shape):
            raise ShapeError(
                f"{self._role} returned shape {result.shape}, where {shape or f'({len(ensemble)}, ...)'} was "
                f"expected. {self._layout(ensemble, offered)}"
            )
        if not np.isfinite(result).all():
            where = tuple(np.argwhere(~np.isfinite(result))[0])
            place = f" at position {', '.join(map(str, where[1:]))}" if where[1:] else ""
            raise FitError(
                f"{self._role} returned {result[where]} for member {where[0]}{place}. If the simulator is "
                "unstable, shorten its time step, narrow the initial ensemble or lower the inflation."
            )
        return result
