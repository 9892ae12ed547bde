"""Takes a normal vector into the one basis in which its matrix is always diagonal.

An areal model's precision (D - rho W) / tau², and a genetic model's covariance g² K + e² I, are sums of known
matrices with unknown weights. One eigendecomposition then takes the place of a factorisation at every step.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from credent import distributions as d
from credent.graph.clock import data_work
from credent.graph.linearity import LINEAR_IN, NoSuchForm, same_op
from credent.graph.node import Node, ancestors, data
from credent.graph.structural import expand, plain, scatter
from credent.planning.linear_form import features_of
from credent.planning.pseudo_distributions import Rotated
from credent.planning.sites import Site, Sites

# Shorter vectors are centred element by element, which serves them better.
SHORTEST = 6
_MOST_TERMS = 9
_ROUNDING = 1e-11
# Whitening by a factor whose pivots differ more than this would cost digits.
_LEAST_PIVOT_RATIO = 1e-3

# An unknown number and the known array that it multiplies.
Term = tuple[Node, Node]


def _terms_of(node: Node, parts: list[list[Term]]) -> list[Term]:
    if node.op in ("add", "subtract"):
        return parts[0] + [(weight, known if node.op == "add" else -known) for weight, known in parts[1]]
    if node.op == "scatter" and all(index.is_data for index in node.args[1::2]):
        pairs = zip(parts[::2], node.args[1::2], strict=True)
        return [(w, scatter([(known, at)], node.shape)) for terms, at in pairs for w, known in terms]
    if node.op == "divide" and len(parts[1]) == 1:
        ((by_weight, by_known),) = parts[1]
        return [(weight / by_weight, known / by_known) for weight, known in parts[0]]
    if node.op in ("multiply", "matmul"):
        return [(v * w, same_op(node, [a, b])) for (v, a), (w, b) in product(*parts)]
    if LINEAR_IN.get(node.op) == 0 and all(arg.is_data for arg in node.args[1:]):
        return [(weight, same_op(node, [known, *node.args[1:]])) for weight, known in parts[0]]
    raise NoSuchForm


def _weighted_sum(root: Node) -> list[Term]:
    order = ancestors([root])
    found = {node: [(plain(node, ()), data(np.ones(node.shape)))] for node in order if node.size == 1}
    found |= {node: [(data(1.0), plain(node))] for node in order if node.is_data}
    for node in ancestors([root], found):
        terms = _terms_of(node, [found[arg] for arg in node.args])
        if len(terms) > _MOST_TERMS:
            raise NoSuchForm
        found[node] = [(weight, expand(known, node.shape)) for weight, known in terms]
    return found[root]


def _roots(matrices: np.ndarray) -> Iterator[np.ndarray]:
    """Triangles to whiten by. Matrices that commute need none, and any two do once one is the identity."""
    yield np.eye(matrices.shape[-1])
    for matrix in matrices:
        with suppress(np.linalg.LinAlgError):
            root = np.linalg.cholesky(matrix * np.sign(matrix[0, 0]))
            if root.diagonal().min() > _LEAST_PIVOT_RATIO * root.diagonal().max():
                yield root


def _common_basis(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """B, and for each matrix the diagonal e with which it equals B diag(e) B'."""
    if not np.isfinite(matrices).all() or np.abs(matrices - matrices.mT).max() > _ROUNDING * matrices.max():
        raise NoSuchForm
    for root in _roots(matrices):
        whitener = np.linalg.inv(root)
        whitened = whitener @ matrices @ whitener.T
        sizes = np.abs(whitened).max(axis=(1, 2)).clip(1e-300)
        # Weights with no pattern keep apart the eigenvalues that any one matrix keeps apart.
        mixed = np.tensordot(np.sqrt(np.arange(len(sizes)) + np.pi) / sizes, whitened, 1)
        turn = np.linalg.eigh(mixed)[1]
        turned = turn.T @ whitened @ turn
        off_diagonal = np.abs(turned * (1.0 - np.eye(len(turn)))).max(axis=(1, 2))
        if (off_diagonal <= _ROUNDING * sizes).all():
            return root @ turn, np.diagonal(turned, axis1=1, axis2=2)
    raise NoSuchForm


def _rotated(law: d.MultivariateNormal) -> Rotated:
    kind, matrix = next(reversed(law.parameters.items()))
    if kind == "chol" or matrix.is_data or matrix.ndim > 2 or len(matrix) < SHORTEST:
        raise NoSuchForm
    weights, known = zip(*_weighted_sum(matrix), strict=True)
    with data_work:
        basis, diagonals = _common_basis(np.array([part.value for part in known], float))
    first, *rest = (weight * data(diagonal) for weight, diagonal in zip(weights, diagonals, strict=True))
    root = np.sqrt(sum(rest, first))
    return (
        Rotated(law.loc, root, basis) if kind == "cov" else Rotated(law.loc, 1 / root, np.linalg.inv(basis).T)
    )


def _as_independent(site: Site, law: Rotated) -> Site:
    """A likelihood whose mean is a regression. Its columns are turned once, so that no matrix is left."""
    features = features_of(law.loc, None) if site.value.ndim == 1 and site.weight is None else None
    if features is None or any(feature.index is not None for feature in features):
        raise NoSuchForm
    mean = data(0.0)
    for feature in features:
        column, effect = feature.column, feature.picked(None)
        turned = data(law.inverse @ (column if column.ndim == 2 else np.broadcast_to(column, law.sd.shape)))
        mean = mean + (turned @ plain(effect) if column.ndim == 2 else turned * effect)
    return replace(site, distribution=d.Normal(mean, sd=law.sd), value=data(law.inverse @ site.value.value))


def diagonalise(sites: Sites) -> None:
    for listed in (sites.latents, sites.likelihoods):
        for at, site in enumerate(listed):
            if type(site.distribution) is not d.MultivariateNormal or site.known is not None:
                continue
            with suppress(NoSuchForm):
                law = _rotated(site.distribution)
                listed[at] = replace(site, distribution=law)
                sites.notes.append(f"The matrix of {site.name} is made diagonal by one change of basis.")
                if site.value.is_data:
                    listed[at] = _as_independent(site, law)
                    sites.factors.append((site.item, data(-law.log_volume)))
