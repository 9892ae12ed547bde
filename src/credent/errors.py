"""Everything that Credent raises on purpose, and the checks of arguments that many calls share."""

import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from credent.phrases import first_few

# Finding the nearest spelling takes time in the square of a name's length, or more.
_LONGEST_COMPARED = 200


class CredentError(Exception):
    """The base of every deliberate error. Its message names the cause and the remedy."""


class ModelError(CredentError):
    """The model, or a distribution in it, is written in a way that cannot work."""


class ShapeError(ModelError):
    """Two shapes or axes do not fit together."""


class DataError(CredentError):
    """An input, an observation or a file holds something that the model cannot take."""


class FitError(CredentError):
    """Inference cannot start or cannot go on."""


class UnknownNameError(CredentError, KeyError, AttributeError):
    """No variable has this name. It is a KeyError and an AttributeError too, as lookups expect."""

    def __str__(self) -> str:
        return str(self.args[0])


def unknown_name(name: str, known: list[str], kind: str = "variable") -> UnknownNameError:
    """The error for a name that is not among `known`, with the nearest spelling."""
    from difflib import get_close_matches

    spellings = {other[:_LONGEST_COMPARED].casefold(): other for other in known}
    close = get_close_matches(str(name)[:_LONGEST_COMPARED].casefold(), spellings, n=1)
    hint = f" Did you mean '{spellings[close[0]]}'?" if close else ""
    listed = first_few(known, 20) or "none"
    return UnknownNameError(f"There is no {kind} named '{name}'.{hint} Known names: {listed}.")


def whole_number(
    name: str, value: Any, least: int = 1, most: int | None = None, error: type[CredentError] = FitError
) -> int:
    """An argument that counts something. A float such as 1e6 is taken if it is whole."""
    is_whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    if not is_whole or isinstance(value, bool) or value < least or (most is not None and value > most):
        limit = "up" if most is None else f"to {most}"
        raise error(f"{name} must be a whole number from {least} {limit}, but it is {value!r}.")
    return int(value)


def require_choice(
    name: str, value: object, choices: Collection[str], error: type[CredentError] = FitError
) -> None:
    if not (isinstance(value, str) and value in choices):
        raise error(f"{name}={value!r} is not available. Choose from {', '.join(choices)}.")


def require_type(name: str, value: object, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise ModelError(f"{name} must be {wanted}, but it is {value!r:.60}.")


def tails_of(prob: Any, error: type[CredentError] = CredentError) -> tuple[float, float]:
    """The quantiles at the two ends of the central interval that holds this much probability."""
    if not (isinstance(prob, numbers.Real) and 0 < float(prob) < 1):
        raise error(f"An interval's probability must lie between 0 and 1, as 0.95 does, but it is {prob!r}.")
    return (1 - float(prob)) / 2, (1 + float(prob)) / 2


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put a place, such as a variable with its line or a file, in front of any deliberate error."""
    try:
        yield
    except CredentError as error:
        error.args = (f"In {place}: {error}",)
        raise
