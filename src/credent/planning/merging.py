"""Merges the rows of a likelihood that are identical, and counts each as often as it occurred."""

from dataclasses import replace

import numpy as np

from credent.graph.clock import data_work
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data
from credent.planning.rows import LEAST_SAVING, Flattener, at_rows, identical_rows, row_nodes
from credent.planning.sites import Site

_FEWEST_ROWS = 32


def merged(site: Site) -> Site:
    """Raises NoSuchForm if there is little to merge."""
    count, flatten = site.value.size, Flattener(site.value.shape)
    if count < _FEWEST_ROWS or site.distribution.event()[0]:
        raise NoSuchForm
    flat_nodes: list[Node] = []

    def flat(node: Node, rank: int) -> Node:
        if rank and node.ndim > rank:
            raise NoSuchForm
        flat_nodes.extend([] if rank else [flatten(node)])
        return node if rank else flat_nodes[-1]

    distribution, value = site.distribution.map(flat), flatten(site.value)
    nodes = row_nodes([value, *flat_nodes])
    with data_work:
        cell, example = identical_rows(nodes, count)
        weights = np.bincount(cell, None if site.weight is None else site.weight.value.ravel())
        kept = example[weights > 0]
    if len(kept) > (1 - LEAST_SAVING) * count:
        raise NoSuchForm
    shorter = at_rows(nodes, kept)
    distribution = distribution.map(lambda node, _: shorter.get(node, node))
    return replace(
        site, distribution=distribution, value=shorter[value], weight=data(weights[weights > 0] * 1.0)
    )
