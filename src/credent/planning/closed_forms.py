"""The marginals and the evidence of a posterior from which every variable was eliminated."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.errors import CredentError, ModelError
from credent.graph.evaluate import evaluate, evaluate_once
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, ancestors, data, variable, variables_in
from credent.graph.structural import expand, plain
from credent.language.statement import Statement, substituted
from credent.planning.enumeration import MOST_ELEMENTS, grid_of
from credent.planning.plan import solve
from credent.planning.removal import shaped_as
from credent.planning.sequences.records import Filtered
from credent.planning.sites import Site, Sites, sites_of
from credent.planning.structure import monomial, slopes

_MOST_COMPONENTS = 2_000
_MOST_SLOPES = 1e7


def _as_numbers(law: Distribution, shape: tuple[int, ...]) -> Distribution:
    """The same distribution, standing alone, with one set of parameters for each element of a variable."""
    batch = shape[: len(shape) - len(law.event()[0])]

    def spelled_out(node: Node, rank: int) -> Node:
        return data(np.broadcast_to(evaluate_once(node, {}), batch + node.shape[node.ndim - rank :]))

    return law.map(spelled_out)


def _at(law: Distribution, parent: Node, value: float) -> Distribution:
    return substituted(law, Substitution({parent: data(np.full(parent.shape, value), parent.axes)}))


def _student(law: Distribution, parent: Node, of_parent: Distribution) -> Distribution | None:
    """A normal whose variance is inverse gamma, or whose precision is gamma."""
    try:
        link = monomial(law.sd, parent)
    except NoSuchForm:
        return None
    power = {d.Gamma: -0.5, d.InverseGamma: 0.5}.get(type(of_parent))
    if link is None or link.power != power or variables_in([law.loc]):
        return None
    k, spread = of_parent.parameters.values()
    return d.StudentT(2.0 * k, law.loc, scale=_at(law, parent, 1.0).sd * np.sqrt(spread / k))


def _gaussian(solved: Sites, mean: Node, sd: Node, shape: tuple[int, ...]) -> Distribution | None:
    """A normal's marginal, if its sd is known and its mean is affine in the noise of the drawing back."""
    drawn = Substitution()
    for record in reversed(solved.eliminated):
        for node, expression in record.expressions.items():
            drawn[node] = shaped_as(node, drawn(expression))
    mean = expand(plain(drawn(mean)), shape)
    noise = variables_in([mean])
    entries = sum(node.size for node in noise) * max(
        node.size for node in ancestors([mean]) if node.args or node is mean
    )
    is_normal = set(noise) <= {node for record in solved.eliminated for node in record.normals}
    if not (sd.is_data and is_normal) or entries > _MOST_SLOPES:
        return None
    try:
        linear_part(mean, {node: node for node in noise})
    except NoSuchForm:
        return None
    variance = np.broadcast_to(sd.value**2, shape) + sum(
        (slopes(mean, node) ** 2).sum(axis=0) for node in noise
    )
    centre = evaluate_once(mean, {node: np.zeros(node.shape) for node in noise})
    return d.Normal(centre, sd=np.sqrt(variance)) if (variance > 0).all() else None


def _marginal(solved: Sites, node: Node, known: dict[Node, Distribution | None]) -> Distribution | None:
    """Follow single parents to a variable with none, then average back down. `known` keeps what is found."""
    records = {variable: record for record in solved.eliminated for variable in record.variables}
    path: list[tuple[Node, Distribution, Node]] = []
    current = node
    while current not in known:
        conditional = records[current].conditionals.get(current)
        law = None if conditional is None else conditional()
        parents = [] if law is None else variables_in(law.nodes())
        if (
            parents
            and type(law) is d.Normal
            and (normal := _gaussian(solved, law.loc, law.sd, current.shape))
        ):
            known[current] = normal
        elif law is not None and len(parents) == 1 and parents[0].size == 1:
            path.append((current, law, parents[0]))
            current = parents[0]
        else:
            known[current] = None if law is None or parents else _as_numbers(law, current.shape)
    for child, law, parent in reversed(path):
        known[child] = _averaged(child, law, parent, known[parent])
    return known[node]


def _averaged(
    node: Node, law: Distribution, parent: Node, of_parent: Distribution | None
) -> Distribution | None:
    if isinstance(of_parent, d.Finite) and len(of_parent.values) <= _MOST_COMPONENTS:
        weights = of_parent.p.value.ravel()
        weights, values = weights[weights > 0], of_parent.values[weights > 0]
        if law.event()[0] or len(values) * node.size > MOST_ELEMENTS:
            return None

        def by_value(parameter: Node, rank: int) -> Node:
            (table,) = evaluate([parameter], {parent: values.reshape(-1, *parent.shape)})
            shape = (*node.shape, *parameter.shape[parameter.ndim - rank :], len(values))
            return data(np.moveaxis(np.broadcast_to(np.moveaxis(table, 0, -1), shape), -1, node.ndim))

        components = law.map(by_value)
        if isinstance(law, d.Finite):
            return d.Finite.over(law.values, data(weights @ components.p.value))
        return d.Mixture(weights, components)
    if of_parent is not None and type(law) is d.Normal and (student := _student(law, parent, of_parent)):
        return _as_numbers(student, node.shape)
    return None


class Frontier(NamedTuple):
    """A filter, and what it knows after its last time."""

    record: Filtered
    last: Any

    def final(self, name: str) -> Distribution | None:
        """Of a sequence's last state, or of a constant in the filter's state."""
        node = next((node for node in self.record.variables if node.attr == name), None)
        return None if node is None else self.record.final(node, self.last)


class ClosedForms:
    """`statement` gives the whole problem. It is called only for what the solved sites cannot answer."""

    def __init__(self, solved: Sites, statement: Callable[[], Statement], unnormalised: str | None) -> None:
        self.solved, self._statement = solved, statement
        # A variable whose prior has no normalising constant, if there is one.
        self.unnormalised = unnormalised
        self.log_constant = solved.log_constant()
        self._found: dict[str, Distribution | None] = {}
        self._known: dict[Node, Distribution | None] = {}

    def whole(self) -> "ClosedForms":
        """Forms whose `solved` covers every time."""
        return self

    def frontier(self, observed: Collection[str]) -> Frontier | None:
        """None unless one filter with known parameters solved all but the gaps in `observed` variables."""
        records = [
            r
            for r in self.solved.eliminated
            if isinstance(r, Filtered) or r.variables[0].attr not in observed
        ]
        if len(records) == 1 and isinstance(records[0], Filtered) and records[0].known is not None:
            return Frontier(records[0], records[0].known.outcome[1])
        return None

    def log_evidence(self) -> float:
        if self.unnormalised is not None:
            raise ModelError(
                f"The prior of {self.unnormalised} is improper or has no known normalising constant, so "
                "the model has no evidence. Give it a proper prior."
            )
        return self.log_constant

    def marginal(self, name: str) -> Distribution | None:
        """None where there is no closed form, as for most functions of several variables."""
        if name not in self._found:
            law = _named(self.solved, name, self._known)
            self._found[name] = self._by_solving_again(name) if law is None else law
        return self._found[name]

    def _problem(self, name: str) -> tuple[Statement, Sites]:
        statement = self._statement()
        return statement, sites_of(statement, [name])

    def _by_solving_again(self, name: str) -> Distribution | None:
        """Solve with this variable included, and summed out last."""
        try:
            statement, sites = self._problem(name)
            item = statement.joint[name]
            if name in statement.observations or item.node.is_data or item.node.kind == "label":
                return None
            if item.distribution is None:
                value = statement.known_values()(item.node)
                if normal := _gaussian(self.solved, value, data(0.0), value.shape):
                    return normal
                sites = _with_copy(sites, statement, name)
            solved = solve(sites, last=name)
        except (NoSuchForm, CredentError):
            return None
        return None if solved.latents else _named(solved, name, {})


def _named(solved: Sites, name: str, known: dict[Node, Distribution | None]) -> Distribution | None:
    nodes = [node for record in solved.eliminated for node in record.variables if node.attr == name]
    return _marginal(solved, nodes[0], known) if nodes else None


def _with_copy(sites: Sites, statement: Statement, name: str) -> Sites:
    """Add a variable that equals a derived quantity, which must be a scalar function of finite scalars."""
    item = statement.joint[name]
    value = statement.known_values()(item.node)
    supports = {site.value: site.distribution.support for site in sites.latents}
    grid = grid_of(variables_in([value]), supports, value.size)
    possible = np.unique(evaluate([value], grid)[0] * 1.0)
    if value.size != 1 or len(possible) > _MOST_COMPONENTS or not np.isfinite(possible).all():
        raise NoSuchForm
    law = d.Finite(dict.fromkeys(possible.tolist(), 1 / len(possible)))
    copy = variable(name, value.shape, kind=law.support.kind)
    sites.latents.append(Site(item, law, copy))
    sites.factors.append((item, np.where(copy == value, 0.0, -np.inf)))
    return sites
