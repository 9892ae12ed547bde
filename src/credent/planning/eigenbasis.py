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
from credent.planning.linear_form import Feature, features_of
from credent.planning.pseudo_distributions import Rotated
from credent.planning.sites import Site, Sites

# Shorter vectors are centred element by element, which serves them better.
SHORTEST = 6
_MOST_TERMS = 9
_ROUNDING = 1e-11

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
            yield np.linalg.cholesky(matrix * np.sign(matrix[0, 0]))


def _agrees(rebuilt: np.ndarray, matrices: np.ndarray) -> bool:
    """Each element is judged in its own units, as those of one row may dwarf all that the others hold."""
    diagonals, largest = np.abs(np.diagonal(matrices, axis1=1, axis2=2)), np.abs(matrices).max(axis=(1, 2))
    units = np.sqrt(np.where(diagonals > 0, diagonals, largest[:, None]))
    return bool((np.abs(rebuilt - matrices) <= _ROUNDING * units[:, None] * units[..., None]).all())


def _common_basis(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """B, and for each matrix the diagonal e with which it equals B diag(e) B'."""
    for root in _roots(matrices) if np.isfinite(matrices).all() else ():
        whitener = np.linalg.inv(root)
        whitened = whitener @ matrices @ whitener.T
        sizes = np.abs(whitened).max(axis=(1, 2)).clip(1e-300)
        # Weights with no pattern keep apart the eigenvalues that any one matrix keeps apart.
        mixed = np.tensordot(np.sqrt(np.arange(len(sizes)) + np.pi) / sizes, whitened, 1)
        turn = np.linalg.eigh(mixed)[1]
        basis, diagonals = root @ turn, (whitened @ turn * turn).sum(axis=1)
        if _agrees(basis * diagonals[:, None] @ basis.T, matrices):
            return basis, diagonals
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


def cheapest(law: d.MultivariateNormal) -> d.MultivariateNormal | Rotated:
    """The same distribution, in a form that needs no factorisation if it has one."""
    with suppress(NoSuchForm):
        return _rotated(law)
    return law


def _turned(feature: Feature, turn: np.ndarray) -> Node:
    """A term of the mean times a matrix, which is applied to the term's columns once and for all."""
    effects, columns = data(1.0) if feature.effect is None else feature.effect, feature.column
    # The mean may have been put together in another shape, and flattened.
    has_rows = columns.shape[:1] in ((), (len(turn),)) and columns.shape[1:] in ((), (effects.size,))
    if not has_rows or effects.size > len(turn):
        raise NoSuchForm
    if feature.index is not None:
        if feature.index.shape != (len(turn),) or columns.ndim > 1:
            raise NoSuchForm
        columns = np.eye(effects.size)[feature.index] * columns[..., None]
    elif columns.ndim < 2:
        return data(turn @ np.broadcast_to(columns, len(turn))) * effects
    return data(turn @ columns) @ plain(effects, (effects.size,))


def _as_independent(site: Site, law: Rotated) -> Site:
    """A likelihood whose mean is a regression, so that no matrix is left."""
    if site.value.ndim > 1 or site.weight is not None:
        raise NoSuchForm
    mean = sum((_turned(feature, law.inverse) for feature in features_of(law.loc, None)), data(0.0))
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
