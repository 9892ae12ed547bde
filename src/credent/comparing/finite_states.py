"""The exact joint distribution of a few finite variables of an exact posterior."""

from collections.abc import Collection

import numpy as np

from credent.distributions import Finite
from credent.errors import CredentError
from credent.graph.evaluate import evaluate
from credent.graph.node import settle, variables_in
from credent.language.statement import Statement
from credent.planning import plan
from credent.planning.enumeration import values_in
from credent.planning.sites import sites_of
from credent.results.posterior import Posterior

# Each variable by (state, ...), and the probability of each state.
States = tuple[dict[str, np.ndarray], np.ndarray]

# Each state is solved as a problem of its own, in a millisecond or so.
_MOST_STATES = 512


def _log_evidence_given(statement: Statement, state: dict[str, np.ndarray]) -> float:
    """-inf if the state is impossible, and also if it cannot be solved, which the caller finds out."""
    try:
        solved = plan.solve(sites_of(statement.given(state)))
        return -np.inf if solved.latents else solved.log_constant()
    except CredentError:
        return -np.inf


def _by_conditioning(statement: Statement, names: list[str], log_evidence: float) -> States | None:
    substitute = statement.known_values()
    roots = [substitute(statement.joint[name].node) for name in names]
    unknown = variables_in(roots)
    if any(node.attr in statement.observations for node in unknown):
        return None
    supports = {site.value: site.distribution.support for site in sites_of(statement, names).latents}
    choices, count = [], 1
    for node in unknown:
        values = values_in(supports[node], supports)
        if values is None or (count := count * len(values) ** min(node.size, _MOST_STATES)) > _MOST_STATES:
            return None
        choices += [values] * node.size
    if not 0 < len(choices) < 32:
        return None
    grid = np.stack(np.meshgrid(*choices, indexing="ij"), axis=-1).reshape(count, -1)
    parts = np.split(grid, np.cumsum([node.size for node in unknown])[:-1], axis=1)
    states = {
        n: settle(part.reshape(count, *n.shape), n.kind) for n, part in zip(unknown, parts, strict=True)
    }
    log_joint = np.array(
        [_log_evidence_given(statement, {n.attr: v[at] for n, v in states.items()}) for at in range(count)]
    )
    weights = np.exp(log_joint - log_evidence)
    if abs(weights.sum() - 1) > 1e-9:
        return None
    found = evaluate(roots, {node: values[weights > 0] for node, values in states.items()})
    return dict(zip(names, found, strict=True)), weights[weights > 0]


def finite_states(post: Posterior, read: Collection[str]) -> States | None:
    """None unless the posterior is exact and the unknowns among these variables have few joint values."""
    names = sorted(
        n for n in read if post.variables[n].role != "constant" and len(post.variables[n].unknown_places)
    )
    if post.closed_forms is None or not names:
        return None
    variable = post.variables[names[0]]
    if len(names) == 1 and not variable.shape and isinstance(law := post.closed_form(names[0]), Finite):
        weights = law.p.value.ravel()
        return {names[0]: law.values[weights > 0].astype(variable.flat.dtype)}, weights[weights > 0]
    if post.problem is None:
        return None
    try:
        return _by_conditioning(post.problem(), names, post.closed_forms.log_evidence())
    except CredentError:
        # Under an improper prior there is no evidence against which to check the states.
        return None
