"""Gives the results of a stacked model under the names that were declared."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from credent.distributions.base import Distribution
from credent.fitting.job import Sampled
from credent.graph.node import Node, data, settle
from credent.options import Options
from credent.planning.closed_forms import ClosedForms
from credent.planning.families import is_known
from credent.planning.plan import solve
from credent.planning.sites import sites_of
from credent.planning.stacking import Part, Stacking
from credent.results.draws import Variable, dropped, variables_of

# Each name then costs a solution of the whole model.
_MOST_SOLVED_AS_DECLARED = 100


def options_for(stacking: Stacking, options: Options) -> Options:
    """To keep a variable, the fit keeps its stack."""
    return replace(options, keep=stacking.names_for(options.keep or ()) or None)


def _part_of(draws: Callable[[], np.ndarray], span: slice, shape: tuple[int, ...]) -> np.ndarray:
    whole = draws()
    # A copy, since sums depend on the order in memory, and a saved file has each variable by itself.
    return np.ascontiguousarray(whole.reshape(len(whole), -1)[:, span]).reshape(len(whole), *shape)


def _member(declared: Variable, stack: Variable, part: Part) -> Variable:
    def own(draws: Callable[[], np.ndarray] | None) -> Callable[[], np.ndarray] | None:
        return draws and partial(_part_of, draws, part.span, part.shape)

    member = replace(declared, compute=own(lambda: stack.flat), two_draws=own(stack.two_draws))  # type: ignore[arg-type]
    if declared.observed is None or stack.impute is None:
        return member
    first, last = np.searchsorted(stack.unknown_places, [part.span.start, part.span.stop]).tolist()
    return replace(member, impute=partial(_part_of, stack.impute, slice(first, last), (last - first,)))


def declared_variables(
    stacking: Stacking, stacked: Mapping[str, Variable], keep: Sequence[str] | None
) -> dict[str, Variable]:
    seen, wanted = stacking.declared.observations, set(keep or ())

    def observed(node: Node) -> np.ndarray:
        return settle(seen[node.attr].values[None], node.kind)

    variables = variables_of(stacking.declared, observed, is_posterior=True)
    for name, declared in variables.items():
        if declared.role == "constant" or (declared.role == "observed" and seen[name].missing is None):
            continue
        if (part := stacking.parts.get(name)) is None:
            own = replace(stacked[name], role=declared.role, is_summarised=declared.is_summarised)
        else:
            own = _member(declared, stacked[part.stack], part)
        is_kept = keep is None or name in wanted
        variables[name] = own if is_kept else dropped(own, own.two_draws or partial(_ends, own))
    return variables


def _ends(variable: Variable) -> np.ndarray:
    return variable.flat[[0, -1]]


def _renamed(stacking: Stacking, text: str) -> str:
    """A message in which each element of a stack has the name that the user gave it."""

    def element(found: re.Match) -> str:
        shape = stacking.statement.variable(found[1]).shape
        place = int(np.ravel_multi_index([int(at) for at in found[2].split(", ")], shape))
        name = next(name for name in stacking.members[found[1]] if place < stacking.parts[name].span.stop)
        part = stacking.parts[name]
        within = np.unravel_index(place - part.start, part.shape)
        return f"{name}[{', '.join(map(str, within))}]" if within else name

    stacks = "|".join(map(re.escape, stacking.members))
    return re.sub(rf"({stacks})\[(\d+(?:, \d+)*)\]", element, text) if stacks else text


def _standard_error(stacking: Stacking, of_stack: Callable[[str], np.ndarray], name: str) -> np.ndarray:
    if (part := stacking.parts.get(name)) is not None:
        # A gap in one member leaves its whole stack with none.
        if is_known(stacking.declared, name):
            return np.zeros(part.shape)
        return of_stack(part.stack).ravel()[part.span].reshape(part.shape)
    is_constant = name not in stacking.statement.joint.declarations
    return np.zeros(stacking.declared.variable(name).shape) if is_constant else of_stack(name)


def in_declared_terms(stacking: Stacking, sampled: Sampled) -> Sampled:
    problems = tuple(_renamed(stacking, problem) for problem in sampled.diagnostics.problems)
    return replace(
        sampled,
        diagnostics=replace(sampled.diagnostics, problems=problems),
        notes=[_renamed(stacking, note) for note in sampled.notes],
        standard_error=sampled.standard_error and partial(_standard_error, stacking, sampled.standard_error),
    )


@dataclass(frozen=True)
class StackedForms:
    """It answers as `ClosedForms` does, for the declared names."""

    stacking: Stacking
    forms: ClosedForms

    def log_evidence(self) -> float:
        return self.forms.log_evidence()

    @cached_property
    def _as_declared(self) -> ClosedForms:
        declared = self.stacking.declared
        solved = solve(sites_of(declared))
        return ClosedForms(
            self.forms.solved if solved.latents else solved, lambda: declared, self.forms.unnormalised
        )

    def marginal(self, name: str) -> Distribution | None:
        """A scalar may have a closed form where its stack has none, as one of many future tosses does."""
        is_small = len(self.stacking.declared.joint.declarations) <= _MOST_SOLVED_AS_DECLARED
        return self._from_its_stack(name) or (self._as_declared.marginal(name) if is_small else None)

    def _from_its_stack(self, name: str) -> Distribution | None:
        if (part := self.stacking.parts.get(name)) is None:
            return self.forms.marginal(name)
        if (law := self.forms.marginal(part.stack)) is None:
            return None
        event, shape = law.event()[0], self.stacking.statement.variable(part.stack).shape
        batch, own_batch = (sizes[: len(sizes) - len(event)] for sizes in (shape, part.shape))
        first = part.start // math.prod(event)
        places = np.unravel_index(first + np.arange(math.prod(own_batch)), batch)

        def own(node: Node, rank: int) -> Node:
            trailing = node.shape[node.ndim - rank :]
            return data(np.broadcast_to(node.value, batch + trailing)[places].reshape(own_batch + trailing))

        return law.map(own) if len(event) <= len(part.shape) else None


def declared_forms(stacking: Stacking | None, forms: ClosedForms | None) -> Any:
    return StackedForms(stacking, forms) if stacking and stacking.parts and forms else forms
