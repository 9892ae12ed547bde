"""Integrates a normal vector with unknown covariance out of normal readings, by adding the covariances.

That serves one long vector, as a Gaussian process seen through noise is, and many short ones that are all
read alike, as the scores of a factor analysis are. A long vector is drawn back by correcting a draw from its
prior by how far that draw's own readings miss the real ones.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credent import distributions as d
from credent.graph.linalg import cholesky, solve_lower
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, data, variable, variables_in
from credent.graph.structural import expand, plain, positions, take
from credent.planning.distinct import distinct_elements
from credent.planning.eigenbasis import SHORTEST, cheapest
from credent.planning.elimination import Elimination
from credent.planning.gaussian_rows import deviation
from credent.planning.groups import MOST_EFFECTS_IN_A_GROUP
from credent.planning.pseudo_distributions import Rotated
from credent.planning.removal import shaped_as
from credent.planning.sites import Site, Sites
from credent.planning.structure import owners, slopes

# Beyond these the readings' matrix costs more than what it replaces.
_MOST_READINGS_AN_ELEMENT, _MOST_READINGS_IN_A_ROW = 2, 60


class _Readings(NamedTuple):
    """`values`, by (row, reading), are `offset + loadings @ vector` and noise with this covariance."""

    values: np.ndarray
    offset: Node
    loadings: Node
    noise: Node


def _shared_row(node: Node, shape: tuple[int, ...]) -> Node:
    entries, places = distinct_elements(expand(plain(node), shape))
    if (places != places[:1]).any():
        raise NoSuchForm
    return take(entries, data(places[0]))


def _mean_at_zero(user: Site, vector: Node) -> Node:
    if type(user.distribution) not in (d.Normal, d.MultivariateNormal) or not user.value.is_data:
        raise NoSuchForm
    if vector in set(variables_in(deviation(user)[1])):
        raise NoSuchForm
    linear_part(user.distribution.loc, {vector: vector})
    return Substitution({vector: shaped_as(vector, data(0.0))})(user.distribution.loc)


def _covariance(law: d.MultivariateNormal) -> Node:
    if "precision" in law.parameters or law.root().ndim > 2:
        raise NoSuchForm
    return plain(law.cov) if "cov" in law.parameters else plain(law.chol) @ plain(law.chol).T


def _of_one_vector(user: Site, vector: Node) -> _Readings:
    offset, law, shape = _mean_at_zero(user, vector), user.distribution, user.value.shape
    mean, is_vector = expand(plain(law.loc), shape), isinstance(law, d.MultivariateNormal)
    kept = np.arange(user.value.size) if user.weight is None else np.flatnonzero(user.weight.value)
    if user.weight is not None and (is_vector or user.weight.kind != "bool"):
        raise NoSuchForm
    if len(kept) > _MOST_READINGS_AN_ELEMENT * vector.size or (is_vector and len(shape) > 1):
        raise NoSuchForm
    slope = linear_part(mean, {vector: vector})
    if slope is None or len(variables_in([slope])) > 1:
        raise NoSuchForm

    def at_kept(node: Node) -> Node:
        return take(expand(plain(node), shape), data(kept))

    noise = _covariance(law) if isinstance(law, d.MultivariateNormal) else np.diag(at_kept(law.sd * law.sd))
    loadings = slopes(mean, vector).reshape(vector.size, -1).T[kept]
    return _Readings(user.value.value.ravel()[kept][None], at_kept(offset), data(loadings), noise)


def _of_each_row(user: Site, vector: Node) -> _Readings:
    offset, law, shape = _mean_at_zero(user, vector), user.distribution, user.value.shape
    if type(law) is not d.Normal or user.weight is not None or len(shape) != 2 or shape[0] != len(vector):
        raise NoSuchForm
    # With few rows, the rule for groups costs less.
    if shape[1] > min(_MOST_READINGS_IN_A_ROW, shape[0] // 4):
        raise NoSuchForm
    mean, (row, column) = expand(plain(law.loc), shape), np.indices(vector.shape)
    owner = owners(mean, {vector: row})
    if ((owner >= 0) & (owner != np.arange(shape[0])[:, None])).any():
        raise NoSuchForm
    steps = [linear_part(mean, {vector: data((column == at) * 1.0)}) for at in range(vector.shape[1])]
    loadings = np.stack([_shared_row(step, shape) for step in steps if step is not None], axis=1)
    noise = np.diag(_shared_row(law.sd * law.sd, shape))
    return _Readings(user.value.value, _shared_row(offset, shape), loadings, noise)


def _prior(site: Site) -> tuple[Node, Node]:
    """The mean and the covariance that every row has."""
    law, shape = site.distribution, site.value.shape
    rows = (site.value.size // shape[-1], shape[-1])
    if type(law) is d.MultivariateNormal:
        return _shared_row(law.loc, rows), _covariance(law)
    if type(law) is d.Normal and len(shape) == 2:
        return _shared_row(law.loc, rows), np.diag(_shared_row(law.sd * law.sd, rows))
    raise NoSuchForm


def _seen_through(loadings: Node, matrix: Node) -> Node:
    """loadings @ matrix, which is no more than a choice of rows where each reading is of one element."""
    if not loadings.is_data or np.count_nonzero(loadings.value, axis=1).max() > 1:
        return loadings @ matrix
    rows = np.abs(loadings.value).argmax(axis=1)
    return take(matrix, data(positions(matrix.shape)[rows])) * loadings.value.sum(axis=1)[:, None]


def _in_cheapest_form(site: Site) -> Site:
    law = site.distribution
    return replace(site, distribution=cheapest(law)) if type(law) is d.MultivariateNormal else site


def _root(site: Site, covariance: Node) -> Node:
    law = site.distribution
    if isinstance(law, d.MultivariateNormal | Rotated):
        return plain(law.root())
    return np.diag(np.sqrt(np.diagonal(covariance)))


def _precision_times(law: d.MultivariateNormal | Rotated, columns: Node) -> Node:
    if isinstance(law, Rotated):
        return data(law.inverse.T) @ (data(law.inverse) @ columns / (law.sd * law.sd)[:, None])
    return solve_lower(law.root(), solve_lower(law.root(), columns), transposed=True)


def _short_vectors(root: Node, loadings: Node, noise: Node, surprises: Node, scores: Node) -> Node:
    """Draws less the prior's mean, by column. All share one small precision, so readings need no noise."""
    seen = loadings @ root
    weighted = seen.T / np.diagonal(noise)
    factor = cholesky(np.eye(len(root)) + weighted @ seen)
    return root @ solve_lower(factor, solve_lower(factor, weighted) @ surprises + scores, transposed=True)


def integrate(sites: Sites, site: Site) -> None:
    """Raises NoSuchForm, and changes nothing, unless one normal likelihood alone reads the vector."""
    vector, users = site.value, sites.users([site.value])
    is_long = vector.ndim == 1 and vector.size >= SHORTEST
    is_many = vector.ndim == 2 and vector.shape[1] <= MOST_EFFECTS_IN_A_GROUP
    if not (is_long or is_many) or len(users) != 1 or site.known is not None or sites.factors_of([vector]):
        raise NoSuchForm
    (user,), (mean, covariance) = users, _prior(site)
    # Discrete variables that are left for Gibbs steps would be tied together.
    if any(parent.kind != "float" for parent in site.parents | user.parents):
        raise NoSuchForm
    values, offset, loadings, noise = (_of_one_vector if is_long else _of_each_row)(user, vector)
    cross = _seen_through(loadings, covariance)
    marginal = d.MultivariateNormal(offset + loadings @ mean, cov=_seen_through(loadings, cross.T) + noise)

    prior, reading = map(_in_cheapest_form, (site, user))
    scores, surprises = variable("noise", (len(mean), len(values))), (values - marginal.loc).T
    if is_long:
        normals = [scores, variable("noise", values.T.shape)]
        drawn = _root(prior, covariance) @ scores
        misses = surprises - _seen_through(loadings, drawn) - _root(reading, noise) @ normals[1]
        corrected = drawn + cross.T @ _precision_times(cheapest(marginal), misses)
    else:
        normals, corrected = (
            [scores],
            _short_vectors(cholesky(covariance), loadings, noise, surprises, scores),
        )

    sites.remove([site, user])
    value = data(values[0] if is_long else values)
    sites.likelihoods.append(replace(user, distribution=marginal, value=value, weight=None))
    # The sum may be positive definite where a part is not.
    sites.factors += [(each.item, term) for each in (prior, reading) for term in each.penalty()]
    expressions = {vector: plain(mean + corrected.T, vector.shape)}
    reason = f"a normal vector, whose covariance is added to that of {user.name}"
    sites.eliminated.append(Elimination([vector], reason, expressions, normals=normals))


def _sigma_points(rows: np.ndarray) -> np.ndarray:
    """One more row than there are columns, with the same mean and covariance."""
    count, length = rows.shape
    triangle = np.linalg.qr(rows - rows.mean(axis=0), mode="r")
    contrasts = np.linalg.qr(np.eye(length + 1)[:, :length] - 1 / (length + 1))[0]
    return rows.mean(axis=0) + np.sqrt((length + 1) / count) * contrasts @ triangle


def summarised(site: Site) -> Site:
    """A sample of normal vectors as a few weighted ones, since only its mean and covariance count."""
    law, shape = site.distribution, site.value.shape
    if type(law) is not d.MultivariateNormal or site.weight is not None or len(shape) != 2:
        raise NoSuchForm
    if shape[0] <= 2 * (shape[1] + 1) or law.root().ndim > 2:
        raise NoSuchForm
    shorter = law.map(lambda node, rank: _shared_row(node, shape) if rank == 1 else node)
    points = _sigma_points(site.value.value)
    weight = data(np.full(len(points), shape[0] / len(points)))
    return replace(site, distribution=shorter, value=data(points), weight=weight)
