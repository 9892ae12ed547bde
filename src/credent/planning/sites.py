"""A posterior as the planner sees it: latent variables, likelihoods and factors, with the data put in."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.censored import Censored
from credent.distributions.support import Support
from credent.errors import FitError, ModelError
from credent.graph.evaluate import evaluate_once
from credent.graph.node import Node, Substitution, data, variables_in
from credent.language.observations import Observation, is_partly_missing
from credent.language.statement import Statement, substituted
from credent.language.trace import Declaration
from credent.planning.elimination import Elimination
from credent.planning.pseudo_distributions import Absorbed
from credent.planning.ranges import always_holds


@dataclass(frozen=True, eq=False)
class Site:
    """One distribution and its value: a variable if it is latent, else data.

    `weight` is how many times each term counts, so 0 marks a missing observation. A variable that is
    observed in part, and has children, is latent with `known` values and NaN for the rest.
    """

    item: Declaration
    distribution: Distribution
    value: Node
    weight: Node | None = None
    known: np.ndarray | None = None
    # The support of every latent variable in the model.
    supports: Mapping[Node, Support] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.item.name

    @cached_property
    def parents(self) -> frozenset[Node]:
        return frozenset(variables_in(self.distribution.nodes()))

    def weighted(self, term: Node) -> Node:
        if self.weight is None:
            return term
        counted = term if self.weight.kind == "bool" else self.weight * term
        return counted if self.weight.value.all() else np.where(self.weight > 0, counted, 0.0)

    def penalty(self) -> list[Node]:
        """Terms that are -inf where a parameter is not valid or a value is outside its support.

        They are added to the density, not selected against it, so that they cost its gradient nothing.
        """
        distribution = self.distribution
        conditions = [r.holds for r in distribution.requirements() if not always_holds(r, self.supports)]
        if self.value.is_data or distribution.support.discrete:
            conditions += _conjuncts(distribution.support.contains(self.value))
        elif self.known is not None and not distribution.event()[0]:
            on_known = _conjuncts(distribution.support.contains(data(self.known)))
            conditions += [holds | np.isnan(self.known) for holds in on_known]
        failing = [
            holds
            for holds in conditions
            if not (holds.is_data and (self.weight is not None or holds.value.all()))
        ]
        return [self.weighted(np.where(holds, 0.0, -np.inf)) for holds in failing]

    def terms(self) -> list[Node]:
        """Arrays whose elements add up to this site's part of the log density."""
        return [self.weighted(self.distribution.log_kernel(self.value)), *self.penalty()]

    def with_values(self, substitute: Substitution) -> "Site":
        return replace(self, distribution=substituted(self.distribution, substitute))


def _conjuncts(condition: Node) -> list[Node]:
    return (
        [part for arg in condition.args for part in _conjuncts(arg)]
        if condition.op == "logical_and"
        else [condition]
    )


@dataclass
class Sites:
    """The joint density of the latent variables that are left, and how to get the others back."""

    # Parents come before children.
    latents: list[Site] = field(default_factory=list)
    likelihoods: list[Site] = field(default_factory=list)
    factors: list[tuple[Declaration, Node]] = field(default_factory=list)
    eliminated: list[Elimination] = field(default_factory=list)
    # What was done to the likelihoods, in words.
    notes: list[str] = field(default_factory=list)
    _factor_parents: dict[Node, frozenset[Node]] = field(default_factory=dict)

    def copy(self) -> "Sites":
        lists: dict[str, Any] = {
            name: part.copy() for name, part in vars(self).items() if isinstance(part, list)
        }
        return replace(self, **lists)

    def parents_of(self, factor: Node) -> frozenset[Node]:
        if factor not in self._factor_parents:
            self._factor_parents[factor] = frozenset(variables_in([factor]))
        return self._factor_parents[factor]

    def users(self, variables: Collection[Node]) -> list[Site]:
        """The sites whose distributions depend on any of these variables."""
        return [site for site in self.latents + self.likelihoods if not site.parents.isdisjoint(variables)]

    def factors_of(self, variables: Collection[Node]) -> list[tuple[Declaration, Node]]:
        return [factor for factor in self.factors if not self.parents_of(factor[1]).isdisjoint(variables)]

    def remove(self, sites: Iterable[Site], factors: Iterable[tuple[Declaration, Node]] = ()) -> None:
        """Take terms out of the density. The caller accounts for them."""
        gone, gone_factors = set(sites), {id(factor) for factor in factors}
        self.latents = [site for site in self.latents if site not in gone]
        self.likelihoods = [site for site in self.likelihoods if site not in gone]
        self.factors = [factor for factor in self.factors if id(factor) not in gone_factors]

    def absorb(self, users: Iterable[Site], stand_in: Substitution) -> None:
        """As `remove`, but a latent variable stays, with no density of its own.

        `stand_in` puts rough values for its parents that are going, from which it gets a starting point.
        """
        gone = set(users)
        self.likelihoods = [site for site in self.likelihoods if site not in gone]
        self.latents = [
            replace(site, distribution=Absorbed(site.with_values(stand_in).distribution))
            if site in gone
            else site
            for site in self.latents
        ]

    def log_constant(self) -> float:
        """With no latent variable left, the log evidence. Impossible observations are an error."""
        terms = [*self.factors, *((site.item, term) for site in self.likelihoods for term in site.terms())]
        sums = [float(evaluate_once(term, {}).sum()) for _, term in terms]
        for (item, _), value in zip(terms, sums, strict=True):
            if not value > -np.inf:
                raise FitError(
                    f"The observations are impossible: with them, {item} has probability zero. Check "
                    "them against the model, or give what they rule out some probability."
                )
        return sum(sums)


def _likelihood(item: Declaration, distribution: Distribution, observation: Observation) -> Site:
    if observation.missing is None:
        return Site(item, distribution, observation.as_node(item.node))
    event = tuple(range(-len(distribution.event()[0]), 0))
    present = ~observation.missing.any(axis=event)
    # Any real observation serves as the filler, since its term is not counted.
    return Site(
        item, distribution, observation.as_node(item.node, observation.values[present][0]), data(present)
    )


def _require_known_point_masses(site: Site) -> None:
    """A sampler never lands exactly on a point, so it would leave out that point's probability."""
    law = site.distribution
    if not law.has_point_masses:
        return
    if isinstance(law, Censored) and not all(bound.is_data for bound in law.parameters.values()):
        raise FitError(f"{site.item} is censored at a bound that is not known. Pass the bound as an input.")
    if not site.value.is_data:
        raise FitError(
            f"{site.item} has both masses and a density, so it can be a likelihood, but it cannot be fitted "
            "while it has unobserved values on which observations depend. Declare the plain variable and "
            "derive this one from it: np.clip(value, lower, upper), or a Bernoulli times the value."
        )


def informative_in(statement: Statement) -> set[str]:
    """The factors, and the variables of which something was observed."""
    observations, declarations = statement.observations.items(), statement.joint.declarations.items()
    seen = {name for name, seen in observations if seen.missing is None or not seen.missing.all()}
    return seen | {name for name, item in declarations if item.is_factor}


def sites_of(statement: Statement, wanted: Collection[str] = ()) -> Sites:
    """Variables on which no observation depends are left out, to be drawn afterwards, unless `wanted`."""
    joint, observations = statement.joint, statement.observations
    if not (informative := informative_in(statement)):
        raise FitError(
            "Nothing is observed, so there is no posterior to fit. Pass observations with "
            ".given(name=values), or call .simulate() for draws from the prior."
        )
    relevant = joint.ancestors_of(informative | set(wanted))
    has_children = joint.parents_of(relevant)
    substitute, sites = statement.known_values(), Sites()
    for name, item in joint.declarations.items():
        observation = observations.get(name)
        if item.distribution is None:
            if item.is_factor:
                sites.factors.append((item, substitute(item.node)))
            elif observation is not None:
                agrees = (substitute(item.node) == observation.as_node(item.node)) | np.isnan(
                    observation.values
                )
                sites.factors.append((item, np.where(agrees, 0.0, -np.inf)))
            continue
        distribution = substituted(item.distribution, substitute)
        if name not in relevant:
            if not distribution.is_proper:
                raise ModelError(
                    f"{item} has an improper prior and no observation depends on it, so its posterior is "
                    "improper. Use it in the likelihood, give it a proper prior, or remove it."
                )
        elif observation is None:
            sites.latents.append(Site(item, distribution.up_to_a_constant(), item.node))
        elif observation.missing is not None and (
            name in has_children or is_partly_missing(distribution, observation.missing)
        ):
            sites.latents.append(Site(item, distribution, statement.variable(name), known=observation.values))
        else:
            sites.likelihoods.append(_likelihood(item, distribution, observation))
    for site in sites.latents + sites.likelihoods:
        _require_known_point_masses(site)
    supports = {site.value: site.distribution.support for site in sites.latents}
    sites.latents = [replace(site, supports=supports) for site in sites.latents]
    sites.likelihoods = [replace(site, supports=supports) for site in sites.likelihoods]
    return sites
