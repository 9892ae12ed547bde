"""Turns a wrong call of a distribution into an error that says what to write."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from credent.errors import ModelError

_PLACEMENT_KEYWORDS = ("shape", "over")
# Other tools' names, and what each may mean here. The first that the distribution takes is suggested.
_FOREIGN_NAMES = {
    "sigma": ("sd", "scale"),
    "std": ("sd",),
    "scale": ("sd",),
    "sd": ("scale",),
    "variance": ("var",),
    "tau": ("precision",),
    "mu": ("mean", "loc", "rate"),
    "loc": ("mean", "mu"),
    "mean": ("loc",),
    "nu": ("df",),
    "lam": ("rate",),
    "probs": ("p",),
    "logits": ("logit",),
    "logit_p": ("logit",),
    "low": ("lower",),
    "high": ("upper",),
    "size": ("shape",),
    "dims": ("over",),
}


def refuse(family: Any, fault: str) -> NoReturn:
    raise ModelError(f"{family.__name__} {fault}. Write {family.usage}.")


def one_of(family: Any, **alternatives: Any) -> tuple[str, Any]:
    """The name and value of the one alternative that was given."""
    given = [(name, value) for name, value in alternatives.items() if value is not None]
    if not given:
        refuse(family, f"needs {' or '.join(f'{name}=' for name in alternatives)}")
    if len(given) > 1:
        refuse(family, f"got {' and '.join(f'{name}=' for name, _ in given)}, but takes only one of them")
    return given[0]


def explaining(family: type, constructor: Callable[..., None]) -> Callable[..., None]:
    """The constructor, raising ModelError where Python would raise TypeError or take a stray keyword."""
    declared = list(inspect.signature(constructor).parameters.values())[1:]
    named = [each for each in declared if each.kind is not each.VAR_KEYWORD]
    positional = [each.name for each in named if each.kind is each.POSITIONAL_OR_KEYWORD]
    required = [each.name for each in named if each.default is each.empty]
    known = [each.name for each in named] + list(_PLACEMENT_KEYWORDS)

    @functools.wraps(constructor)
    def construct(self: Any, *args: Any, **keywords: Any) -> None:
        for name in keywords:
            if name == "observed":
                raise ModelError(
                    "Observations are not part of a distribution. Write problem.given(y=values)."
                )
            if name not in known:
                meant = [ours for ours in _FOREIGN_NAMES.get(name, ()) if ours in known]
                refuse(family, f"has no keyword {name}=" + (f" (here it is {meant[0]}=)" if meant else ""))
            if name in positional[: len(args)]:
                refuse(family, f"got {name} twice")
        if len(args) > len(positional):
            takes = f"only {' and '.join(positional)}" if positional else "nothing"
            reason = ", because tools disagree on what the next one means" if named[len(positional) :] else ""
            refuse(family, f"takes {takes} by position{reason}")
        given = dict(zip(positional, args, strict=False)) | keywords
        missing = [name if name in positional else f"{name}=" for name in required if given.get(name) is None]
        if missing:
            refuse(family, f"needs {' and '.join(missing)}")
        constructor(self, *args, **keywords)

    return construct
