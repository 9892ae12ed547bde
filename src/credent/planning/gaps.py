"""Takes the missing elements out of normal vectors that are observed in part and have no children."""

from dataclasses import replace

import numpy as np

from credent import distributions as d
from credent.distributions.last_axis import sum_last
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.graph.linalg import cholesky, solve_lower
from credent.graph.node import Node, data, variable
from credent.graph.structural import plain
from credent.planning.elimination import Elimination
from credent.planning.sites import Site, Sites


def has_gaps(sites: Sites, site: Site) -> bool:
    is_childless = not sites.users([site.value]) and not sites.factors_of([site.value])
    return site.known is not None and type(site.distribution) is d.MultivariateNormal and is_childless


def _times(matrices: Node, vectors: Node) -> Node:
    return sum_last(matrices * vectors[..., None, :])


def close_gaps(sites: Sites, site: Site) -> None:
    """Each missing element becomes an independent standard normal that is observed at 0."""
    law, node = site.distribution, site.value
    assert isinstance(law, d.MultivariateNormal) and site.known is not None
    present, known = ~np.isnan(site.known), np.nan_to_num(site.known)
    mean, root = plain(law.loc), plain(law.root())
    covariance = root @ np.swapaxes(root, -1, -2)
    factor = cholesky(
        np.where(present[..., None] & present[..., None, :], covariance, np.eye(node.shape[-1]))
    )
    closed = d.MultivariateNormal(np.where(present, mean, 0.0), cov=np.eye(node.shape[-1]))
    closed.parameters = {"loc": closed.loc, "chol": factor}

    # A draw of the whole vector, corrected by how far it misses what is known.
    noise = variable("noise", node.shape)
    free = mean + _times(root, noise)
    miss = np.where(present, known - free, 0.0)[..., None]
    draw = free + _times(covariance, solve_lower(factor, solve_lower(factor, miss), transposed=True)[..., 0])

    sites.remove([site])
    sites.likelihoods.append(replace(site, distribution=closed, value=data(known), known=None))
    sites.factors.append((site.item, data(LOG_ROOT_TWO_PI * np.count_nonzero(~present))))
    reason = "the missing elements of normal vectors"
    sites.eliminated.append(
        Elimination([node], reason, {node: np.where(present, known, draw)}, normals=[noise])
    )
