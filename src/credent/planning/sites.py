"""A posterior as the planner sees it: latent variables, likelihoods and factors, with the data put in."""

from dataclasses import dataclass, field

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.support import REAL, Interval, Requirement, Support
from credent.errors import FitError, ModelError
from credent.graph.clock import data_work
from credent.graph.node import Node, data
from credent.language.observations import Observation
from credent.language.statement import Statement, substituted
from credent.language.trace import Declaration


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

    @property
    def name(self) -> str:
        return self.item.name

    def weighted(self, term: Node) -> Node:
        if self.weight is None:
            return term
        counted = term if self.weight.kind == "bool" else self.weight * term
        return counted if self.weight.value.all() else np.where(self.weight > 0, counted, 0.0)

    def penalty(self) -> list[Node]:
        """Terms that are -inf where a parameter is not valid or an observation is outside its support.

        They are added to the density, not selected against it, so that they cost its gradient nothing.
        """
        conditions = [r.holds for r in self.distribution.requirements() if not _always_holds(r)]
        if self.value.is_data:
            conditions += _unsettled(self.distribution.support.contains(self.value))
        return [self.weighted(np.where(holds, 0.0, -np.inf)) for holds in conditions if not holds.is_data]


def _unsettled(condition: Node) -> list[Node]:
    if condition.op == "logical_and":
        return [part for arg in condition.args for part in _unsettled(arg)]
    return [] if condition.is_data else [condition]


def is_positive(node: Node) -> bool:
    """Whether the form of an expression shows that it cannot be negative."""
    if node.is_data:
        with data_work:
            return bool((node.value >= 0).all())
    if node.op in ("take", "reshape", "expand"):
        return is_positive(node.args[0])
    if node.op in ("add", "multiply", "divide"):
        return node.args[0] is node.args[1] and node.op == "multiply" or all(map(is_positive, node.args))
    return node.op in ("exp", "expit", "softplus", "sqrt", "absolute")


def _always_holds(requirement: Requirement) -> bool:
    """A parameter that is NaN, or at the very edge of its range, spoils the density without any check."""
    domain: Support | None = requirement.support
    if domain is REAL:
        return True
    if type(domain) is not Interval or domain.lower is None or not domain.lower.equals(0):
        return False
    if domain.upper is None:
        return is_positive(requirement.value)
    return domain.upper.equals(1) and requirement.value.op == "expit"


@dataclass
class Sites:
    # Parents come before children.
    latents: list[Site] = field(default_factory=list)
    likelihoods: list[Site] = field(default_factory=list)
    factors: list[tuple[Declaration, Node]] = field(default_factory=list)
    # Variables on which no observation depends. They are drawn after the fit.
    forward: list[Declaration] = field(default_factory=list)


def _likelihood(item: Declaration, distribution: Distribution, observation: Observation) -> Site:
    if observation.missing is None:
        return Site(item, distribution, observation.as_node(item.node))
    event = tuple(range(-len(distribution.event()[0]), 0))
    present = ~observation.missing.any(axis=event)
    # Any real observation serves as the filler, since its term is not counted.
    return Site(
        item, distribution, observation.as_node(item.node, observation.values[present][0]), data(present)
    )


def _is_partly_missing_vector(item: Declaration, observation: Observation) -> bool:
    assert item.distribution is not None
    if observation.missing is None:
        return False
    event = tuple(range(-len(item.distribution.event()[0]), 0))
    return bool((observation.missing.any(axis=event) != observation.missing.all(axis=event)).any())


def sites_of(statement: Statement) -> Sites:
    joint, observations = statement.joint, statement.observations
    informative = {
        name for name, seen in observations.items() if seen.missing is None or not seen.missing.all()
    }
    informative |= {name for name, item in joint.declarations.items() if item.is_factor}
    if not informative:
        raise FitError(
            "Nothing is observed, so there is no posterior to fit. Pass observations with .given(name=values), "
            "or call .simulate() for draws from the prior."
        )
    relevant = joint.ancestors_of(informative)
    has_children = {parent for name in relevant for parent in joint[name].parents}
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
                    f"{item} has an improper prior and no observation depends on it, so its posterior is improper. "
                    "Use it in the likelihood, give it a proper prior, or remove it."
                )
            sites.forward.append(item)
        elif observation is None:
            sites.latents.append(Site(item, distribution, item.node))
        elif observation.missing is not None and (
            name in has_children or _is_partly_missing_vector(item, observation)
        ):
            sites.latents.append(Site(item, distribution, statement.variable(name), known=observation.values))
        else:
            sites.likelihoods.append(_likelihood(item, distribution, observation))
            sites.forward += [] if observation.missing is None else [item]
    return sites
