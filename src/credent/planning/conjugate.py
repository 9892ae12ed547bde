"""Conjugate priors: Beta, Dirichlet, Gamma and inverse gamma, through scaled and indexed links.

The posterior has the prior's form, and that gives the marginal likelihood too. For any value t,

    p(data) = p(t) p(data | t) / p(t | data),

so the variable is replaced by a convenient t and the ratio of prior to posterior becomes a factor.
No likelihood needs a formula of its own for that.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.distributions.support import Interval
from credent.distributions.truncated import Truncated
from credent.errors import ModelError
from credent.graph.elementwise import hold
from credent.graph.node import Node, as_node, data, variables_in
from credent.graph.structural import expand, plain, positions, take
from credent.planning.elimination import Elimination
from credent.planning.pseudo_distributions import Residuals
from credent.planning.removal import fix_at, pairing
from credent.planning.sites import Site, Sites
from credent.planning.structure import Monomial, NoSuchForm, monomial, sum_by_owner

# Counts of successes and of failures.
_TRIALS: dict[type, Callable[[Distribution, Node], tuple]] = {
    d.Bernoulli: lambda law, x: (x, 1 - x),
    d.Binomial: lambda law, x: (x, law.n - x),
    d.Geometric: lambda law, x: (1, x - 1),
}
# Densities proportional to t ** a * exp(-b t): the parameter, its power of t, and (a, b) when t is 1.
_RATES: dict[type, tuple[str, float, Callable[[Distribution, Node], tuple]]] = {
    d.Poisson: ("rate", 1.0, lambda law, x: (x, law.rate)),
    d.Exponential: ("rate", 1.0, lambda law, x: (1, law.rate * x)),
    d.Gamma: ("rate", 1.0, lambda law, x: (law.k, law.rate * x)),
    d.InverseGamma: ("scale", 1.0, lambda law, x: (law.k, law.scale / x)),
    d.Normal: ("sd", -0.5, lambda law, x: (0.5, 0.5 * ((x - law.loc) / law.sd) ** 2)),
    d.LogNormal: ("sd", -0.5, lambda law, x: (0.5, 0.5 * ((np.log(x) - law.mu) / law.sd) ** 2)),
    d.HalfNormal: ("sd", -0.5, lambda law, x: (0.5, 0.5 * (x / law.sd) ** 2)),
    Residuals: ("sd", -0.5, lambda law, x: (0.5 * law.count, 0.5 * x / law.sd**2)),
}


def _link(user: Site, parameter: Node, variable: Node) -> Monomial:
    """How a variable enters a site through one parameter. It must not enter through any other."""
    law = user.distribution
    link = monomial(parameter, variable)
    if link is None or sum(variable in set(variables_in([node])) for node in law.nodes()) > 1:
        raise NoSuchForm
    return link


def _gather(user: Site, statistic: object, owner: Node, variable: Node) -> Node:
    counted = user.weighted(np.broadcast_to(as_node(statistic), user.value.shape))
    return plain(sum_by_owner(counted, owner, variable.size), variable.shape)


def _beta(prior: Distribution, variable: Node, users: list[Site]) -> Distribution:
    a, b = (plain(prior.a), plain(prior.b)) if type(prior) is d.Beta else (data(1.0), data(1.0))
    for user in users:
        law = user.distribution
        if type(law) not in _TRIALS or "p" not in law.parameters:
            raise NoSuchForm
        is_complement = law.p.op == "subtract" and law.p.args[0].equals(1)
        link = monomial(law.p.args[1], variable) if is_complement else _link(user, law.p, variable)
        counts = _TRIALS[type(law)](law, user.value)
        if (
            link is None
            or link.factor is not None
            or link.power != 1
            or variable in set(variables_in(map(as_node, counts)))
        ):
            raise NoSuchForm
        up, down = (
            _gather(user, count, link.owner, variable) for count in counts[:: -1 if is_complement else 1]
        )
        a, b = a + up, b + down
    return d.Beta(a, b)


def _dirichlet(prior: Distribution, variable: Node, users: list[Site]) -> Distribution:
    alpha = expand(plain(prior.alpha), variable.shape)
    for user in users:
        law, x = user.distribution, user.value
        if type(law) not in (d.Categorical, d.Multinomial) or "p" not in law.parameters:
            raise NoSuchForm
        link, length = _link(user, law.p, variable), variable.shape[-1]
        if link.factor is not None or link.power != 1 or law.p.shape[-1] != length:
            raise NoSuchForm
        if type(law) is d.Categorical:
            picked = data(length * positions(law.p.shape[:-1])) + plain(x).astype(int)
            alpha = alpha + _gather(user, 1.0, take(link.owner, picked), variable)
        else:
            counted = replace(user, weight=None if user.weight is None else user.weight[..., None])
            alpha = alpha + _gather(counted, x, link.owner, variable)
    return d.Dirichlet(alpha)


def _gamma(prior: Distribution, variable: Node, users: list[Site]) -> Distribution:
    """The posterior is a gamma in the variable or in its reciprocal."""
    shape = rate = data(0.0)
    signs = set()
    for user in users:
        if type(user.distribution) not in _RATES:
            raise NoSuchForm
        name, power, statistics = _RATES[type(user.distribution)]
        link = _link(user, getattr(user.distribution, name), variable)
        signs.add(link.power / power)
        at_one = copy.copy(user.distribution)
        at_one.parameters = {**at_one.parameters, name: link.scale()}
        at_one.parameters.pop("log_rate", None)
        a, b = statistics(at_one, user.value)
        shape, rate = (
            shape + _gather(user, a, link.owner, variable),
            rate + _gather(user, b, link.owner, variable),
        )
    is_flat = type(prior) in (d.HalfFlat, d.Uniform)
    if signs == {1} and type(prior) is not d.InverseGamma:
        own = plain(prior.k) if type(prior) is d.Gamma else 1.0
        return d.Gamma(own + shape, rate=rate + (0.0 if is_flat else plain(prior.rate)))
    if signs == {-1} and (is_flat or type(prior) is d.InverseGamma):
        return d.InverseGamma(
            shape + (-1.0 if is_flat else plain(prior.k)),
            scale=rate + (0.0 if is_flat else plain(prior.scale)),
        )
    raise NoSuchForm


def _families(prior: Distribution) -> Iterator[Callable[[Distribution, Node, list[Site]], Distribution]]:
    if type(prior) is d.Dirichlet:
        yield _dirichlet
    is_positive_box = type(prior) is d.Uniform and prior.lower.is_data and (prior.lower.value >= 0).all()
    if type(prior) is d.Beta or (is_positive_box and prior.upper.is_data and (prior.upper.value <= 1).all()):
        yield _beta
    if is_positive_box or type(prior) in (d.Gamma, d.Exponential, d.InverseGamma, d.HalfFlat):
        yield _gamma


def conditional(sites: Sites, site: Site) -> Distribution | None:
    """A variable's distribution given all the others, if its prior is conjugate to all that uses it."""
    prior, variable = site.distribution, site.value
    base = prior.base if isinstance(prior, Truncated) else prior
    for family in _families(base):
        if site.known is not None or sites.factors_of([variable]):
            return None
        try:
            posterior = family(base, variable, sites.users([variable]))
            support = prior.support
            if isinstance(support, Interval) and (base is not prior or type(prior) is d.Uniform):
                covers_all = family is _beta and support.ends()[0].equals(0) and support.ends()[1].equals(1)
                return posterior if covers_all else posterior.truncated(*map(plain, support.ends()))
            return posterior
        except (NoSuchForm, ModelError):
            # A ModelError is a flat prior that the data do not make proper. Sampling will say so.
            continue
    return None


def integrate(sites: Sites, site: Site, posterior: Distribution) -> None:
    variable, reason = site.value, pairing(sites, site)
    typical = posterior.typical()
    assert typical is not None
    # The result does not depend on this point, so no derivative need pass through it.
    point = expand(hold(typical), variable.shape)
    sites.factors.append((site.item, -posterior.log_kernel(point)))
    fix_at(sites, [site], {variable: point})
    sites.eliminated.append(
        Elimination(
            [variable],
            reason,
            conditionals={variable: lambda: posterior},
            as_prior=lambda: Sites([replace(site, distribution=posterior)]),
        )
    )
