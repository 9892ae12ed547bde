"""A plan in words."""

from collections.abc import Iterable
from itertools import groupby

from credent.graph.node import Node
from credent.language.statement import Statement
from credent.planning import conjugate, groups
from credent.planning.coordinate_names import coordinates_in_words, standardised
from credent.planning.elimination import Elimination
from credent.planning.gibbs_steps import steps_for
from credent.planning.mixed_target import mixed_target
from credent.planning.removal import pairing
from credent.planning.shrinkage import jumping
from credent.planning.sites import Site, Sites

_MOST_NAMES = 6
_ENGINES = {
    "nuts": "Sampled by NUTS",
    "gibbs": "Sampled by Gibbs sampling",
    "nuts+gibbs": "Sampled by NUTS, in turns with Gibbs steps",
    "grid": "Sampled by independence Metropolis from a grid",
    "metropolis": "Sampled by Metropolis-Hastings",
    "rejection": "Sampled by rejection",
    "importance": "Sampled by importance sampling, with Pareto smoothing",
    "smc": "Sampled by sequential Monte Carlo, with adaptive tempering",
    "laplace": "Sampled by Laplace's approximation",
    "vi": "Sampled by a variational approximation",
    "map": "Estimated by the mode of the posterior",
    "mle": "Estimated by the mode of the likelihood",
}


class Explanation(str):
    """Text that shows as it prints, in a notebook or at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def listed(names: Iterable[str]) -> str:
    *others, last = list(names)
    if len(others) >= _MOST_NAMES:
        return f"{', '.join(others[: _MOST_NAMES - 1])} and {len(others) - _MOST_NAMES + 2:,} more"
    return f"{', '.join(others)} and {last}" if others else last


def _names(nodes: Iterable[Node]) -> str:
    return listed(node.attr for node in nodes)


def eliminations(sites: Sites) -> list[str]:
    left, lines = {site.value for site in sites.latents}, []
    unsolved = set(left)
    for record in reversed(sites.eliminated):
        unsolved.update(record.variables if not unsolved.isdisjoint(record.parents) else ())

    def kind(record: Elimination) -> tuple[bool, str, str]:
        return record.variables[0] in unsolved, record.verb, record.reason

    for (is_drawn_back, verb, reason), records in groupby(sites.eliminated, kind):
        names = _names(node for record in records for node in record.variables)
        opening = f"{verb.capitalize()}, then drawn back" if is_drawn_back else "Solved exactly"
        lines.append(f"{opening}: {names} ({reason}).")
    return lines


def why_sampled(original: Sites, name: str) -> str:
    site: Site = next(site for site in original.latents if site.name == name)
    if site.known is not None:
        return "missing values on which other terms depend"
    if site.distribution.support.discrete:
        return "too many joint values to sum over"
    if original.factors_of([site.value]):
        return f"no closed form with the factor {original.factors_of([site.value])[0][0].name}"
    if conjugate.conditional(original, site) or groups.find(original, site, may_be_one_group=True):
        return "a closed form only given the other variables"
    return f"no closed form for this {pairing(original, site)}"


def _gibbs_steps(sites: Sites, method: str, rewrite: bool) -> list[str]:
    """One line for each kind of step, and one for each block."""
    steps = steps_for(sites if method == "gibbs" else mixed_target(sites, rewrite).discrete)
    jumped = jumping(sites) if rewrite and method != "gibbs" else set()
    steps = [step for step in steps if not jumped.issuperset(site.value for site in step.members)]
    rank = {site.name: at for at, site in enumerate(sites.latents)}
    steps.sort(key=lambda step: (step.kind == "together", rank[step.members[0].name]))
    names: dict[tuple[str, int], dict[str, None]] = {}
    for at, step in enumerate(steps):
        key = step.description, at if len(step.members) > 1 else -1
        names.setdefault(key, {}).update(dict.fromkeys(site.name for site in step.members))
    if jumped:
        how = "jumps of each coefficient's own scale, with the large coefficients integrated out"
        names[how, -1] = dict.fromkeys(site.name for site in sites.latents if site.value in jumped)
    return ["Each sweep updates:", *(f"  {listed(own)}: {how}." for (how, _), own in names.items())]


def explain(
    statement: Statement, original: Sites, sites: Sites, method: str, rewrite: bool, is_chosen: bool
) -> Explanation:
    """`is_chosen` says that the user asked for the method."""
    method = "grid" if method == "metropolis" and not is_chosen else method
    lines = [*sites.notes, *eliminations(sites)] if rewrite else ["Rewrites are off."]
    if sites.latents:
        lines.append(f"{_ENGINES[method]}: {listed(site.name for site in sites.latents)}.")
        reasons: dict[str, list[str]] = {}
        for site in sites.latents[: 10 * _MOST_NAMES] if rewrite and not is_chosen else ():
            reasons.setdefault(why_sampled(original, site.name), []).append(site.name)
        lines += [f"  {listed(names)}: {reason}." for reason, names in reasons.items()]
        lines += _gibbs_steps(sites, method, rewrite) if method.endswith("gibbs") else []
        lines += [coordinates_in_words(sites)] if method in ("laplace", "vi") else []
    if rewrite and method.startswith("nuts") and (centred := standardised(sites)):
        lines.append(f"Re-centred, by a degree learned in warm-up: {listed(centred)}.")
    used = {site.name for site in original.latents} | set(statement.observations)
    if later := [name for name in statement.joint.random if name not in used]:
        lines.append(f"Drawn afterwards, as no observation depends on them: {listed(later)}.")
    return Explanation("\n".join(lines or ["Nothing is unknown."]))
