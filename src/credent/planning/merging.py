"""Merges the rows of a likelihood or a factor that are identical, and counts each as often as it occurred."""

from dataclasses import replace

import numpy as np

from credent.graph.clock import data_work
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data
from credent.planning.rows import LEAST_SAVING, Flattener, at_rows, identical_rows, row_nodes
from credent.planning.sites import Site

_FEWEST_ROWS = 32


def _distinct_rows(roots: list[Node], count: int, weight: Node | None) -> tuple[dict[Node, Node], Node]:
    """Flattened nodes at one row of each kind, and how often each kind counts."""
    nodes = row_nodes(roots)
    with data_work:
        cell, example = identical_rows(nodes, count)
        weights = np.bincount(cell, None if weight is None else weight.value.ravel())
        kept = example[weights > 0]
    if len(kept) > (1 - LEAST_SAVING) * count:
        raise NoSuchForm
    return at_rows(nodes, kept), data(weights[weights > 0] * 1.0)


def merged_factor(term: Node) -> Node:
    """A term with the same sum. Summing out each row's label leaves one with many identical rows."""
    if term.is_data or term.size < _FEWEST_ROWS or not (flat := Flattener(term.shape)(term)).shape:
        raise NoSuchForm
    shorter, weight = _distinct_rows([flat], term.size, None)
    return weight * shorter[flat]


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
    shorter, weight = _distinct_rows([value, *flat_nodes], count, site.weight)
    distribution = distribution.map(lambda node, _: shorter.get(node, node))
    return replace(site, distribution=distribution, value=shorter[value], weight=weight)
