"""The options of `fit`, checked."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from credent.errors import FitError, require_choice, whole_number

POINT_ESTIMATES, APPROXIMATIONS = ("map", "mle"), ("laplace", "vi")
_SAMPLERS = ("nuts", "gibbs", "metropolis", "rejection", "importance", "smc")
METHODS = ("auto", "exact", *_SAMPLERS, *APPROXIMATIONS, *POINT_ESTIMATES)
# The options that only some methods take, by method. Each method checks the values of its own.
EXTRAS: dict[str, tuple[str, ...]] = {
    "metropolis": ("proposal",),
    "rejection": ("proposal", "log_bound"),
    "importance": ("proposal", "particles"),
    "smc": ("particles",),
    **dict.fromkeys((*POINT_ESTIMATES, "laplace"), ("starts",)),
    "vi": ("starts", "family"),
}
DEVICES = ("cpu", "gpu")
_DEEPEST_TREE = 15


def _require_extra_applies(name: str, method: str) -> None:
    if name in EXTRAS.get(method, ()):
        return
    if owners := [f'method="{other}"' for other, names in EXTRAS.items() if name in names]:
        raise FitError(f'{name}= does not apply to method="{method}". It is for {" or ".join(owners)}.')
    raise FitError(f"fit has no option {name}=. Choose from {', '.join([*NAMES, *EXTRAS.get(method, ())])}.")


def require_path(checkpoint: object) -> None:
    if not (
        checkpoint is None
        or isinstance(checkpoint, os.PathLike)
        or (isinstance(checkpoint, str) and checkpoint)
    ):
        raise FitError(
            f'checkpoint= takes the path of a file, such as "run.checkpoint", but it is {checkpoint!r}.'
        )


def _names_to_keep(keep: Any) -> tuple[str, ...]:
    names = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else (keep,)
    if not (names and all(isinstance(name, str) for name in names)):
        raise FitError(f'keep= takes the names of variables, as in keep=["mu", "tau"], but it is {keep!r}.')
    return tuple(dict.fromkeys(map(str, names)))


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    draws: int = 1000
    chains: int = 4
    seed: int = 0
    rewrite: bool = True
    repair: bool = True
    target_accept: float = 0.8
    max_depth: int = 10
    threads: int | None = None
    progress: bool | None = None
    device: str = "cpu"
    extras: Mapping[str, Any] = field(default_factory=dict)
    # A `concurrent.futures` executor or a Dask client. A posterior holds on to neither it nor the path.
    executor: Any = field(default=None, compare=False, repr=False)
    checkpoint: str | os.PathLike | None = field(default=None, compare=False, repr=False)
    keep: Sequence[str] | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """From keywords as `fit` takes them, with a seed that is a number."""
        extras = {name: value for name, value in keywords.items() if name not in NAMES}
        return cls(**{name: keywords[name] for name in NAMES if name in keywords}, extras=extras)

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        for name in self.extras:
            _require_extra_applies(name, self.method)
        require_choice("device", self.device, DEVICES)
        if self.executor is not None:
            from credent.executors import require_executor

            require_executor(self.executor)
        require_path(self.checkpoint)
        if self.keep is not None:
            object.__setattr__(self, "keep", _names_to_keep(self.keep))
        for name in ("draws", "chains", "max_depth", *["threads"] * (self.threads is not None)):
            most = _DEEPEST_TREE if name == "max_depth" else None
            object.__setattr__(self, name, whole_number(name, getattr(self, name), most=most))
        if not (isinstance(self.target_accept, numbers.Real) and 0 < float(self.target_accept) < 1):
            raise FitError(f"target_accept must lie between 0 and 1, but it is {self.target_accept!r}.")


NAMES = [option.name for option in fields(Options) if option.name != "extras"]
