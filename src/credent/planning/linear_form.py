"""Reads a normal likelihood as columns of data, each times an effect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credent import distributions as d
from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE, apply
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data
from credent.graph.structural import plain, take
from credent.planning.sites import Site

MOST_COLUMNS = 1000


@dataclass(frozen=True, eq=False)
class Feature:
    """A term of the mean: `column * effect[index]`.

    Without an index the effect is a scalar, and None is 1. For a matrix of columns it is a vector.
    """

    effect: Node | None
    index: np.ndarray | None
    column: np.ndarray

    def picked(self, index: np.ndarray | None) -> Node:
        """The effect of each of some rows, given their part of this feature's index."""
        if self.effect is None or self.index is None:
            return data(1.0) if self.effect is None else self.effect
        return take(self.effect, data(index))


def _product(a: Feature, b: Feature) -> Feature:
    a, b = (b, a) if b.column.ndim == 2 else (a, b)
    both_indexed = a.index is not None and b.index is not None
    if (
        b.column.ndim == 2
        or (a.column.ndim == 2 and b.index is not None)
        or (both_indexed and a.index is not b.index)
    ):
        raise NoSuchForm
    if both_indexed and a.effect is not None and b.effect is not None and a.effect.shape != b.effect.shape:
        raise NoSuchForm
    effect = a.effect if b.effect is None else b.effect if a.effect is None else a.effect * b.effect
    with data_work:
        column = a.column * (b.column[..., None] if a.column.ndim == 2 else b.column)
    return Feature(effect, b.index if a.index is None else a.index, column)


def _as_written(node: Node) -> list[Feature]:
    """Features of the operations that simplification would have rewritten."""
    if node.op in ("negative", "subtract"):
        *first, last = (features_of(arg, None) for arg in node.args)
        return [*sum(first, []), *(replace(feature, column=-feature.column) for feature in last)]
    if node.op == "divide" and (node.args[1].is_data or not node.args[1].shape):
        inverse = features_of(apply("divide", 1.0, node.args[1]), None)[0]
        return [_product(feature, inverse) for feature in features_of(node.args[0], None)]
    arrays = [arg for arg in node.args if arg.shape]
    if node.op not in ELEMENTWISE or len(arrays) != 1 or arrays[0].op != "take":
        raise NoSuchForm
    source, index = arrays[0].args
    return features_of(
        take(apply(node.op, *(source if arg.shape else arg for arg in node.args)), index), None
    )


def features_of(node: Node, count: int | None) -> list[Feature]:
    """With no `count` of rows, the node is as the user wrote it, and no choice depends on the data."""
    one = np.ones(())
    if node.op in ("expand", "reshape") and node.args[0].size in (1, node.size):
        return features_of(node.args[0], count)
    # A product with several columns of coefficients has more elements than its data have rows.
    if node.op == "matmul" and node.args[0].is_data and not node.attr[0] and node.size == node.shape[0]:
        return [Feature(plain(node.args[1]), None, node.args[0].value)]
    # What was put together as a table, and flattened afterwards, has no columns with one entry a row.
    if node.ndim > 1:
        raise NoSuchForm
    if node.is_data:
        return [Feature(None, None, node.value * 1.0 if node.kind != "float" else node.value)]
    if not node.shape:
        return [Feature(node, None, one)]
    if node.op == "take" and node.args[1].is_data and (count is None or 2 * node.args[0].size <= count):
        index = node.args[1].value
        with data_work:
            is_fixed = count is not None and index.min() == index.max()
        return [
            Feature(take(node.args[0], data(index[0])), None, one)
            if is_fixed
            else Feature(node.args[0], index, one)
        ]
    if node.op == "where" and node.args[0].is_data:
        mask = node.args[0].value != 0
        sides = zip(node.args[1:], (mask, ~mask), strict=True)
        return [
            _product(f, Feature(None, None, side * 1.0))
            for arg, side in sides
            for f in features_of(arg, count)
        ]
    if node.op not in ("add", "multiply"):
        if count is None:
            return _as_written(node)
        raise NoSuchForm
    left, right = (features_of(arg, count) for arg in node.args)
    found = left + right if node.op == "add" else [_product(a, b) for a in left for b in right]
    if len(found) > MOST_COLUMNS:
        raise NoSuchForm
    return found


@dataclass(frozen=True)
class LinearForm:
    """The mean's features with an index and without, the sd's one, and the observations less known terms."""

    local: list[Feature]
    shared: list[Feature]
    sd: Feature
    observed: np.ndarray
    # What taking logs of the observations takes from each row's log density.
    log_jacobian: Any

    @classmethod
    def of(cls, site: Site, features: Callable[[Node], list[Feature]]) -> "LinearForm":
        law = site.distribution
        if type(law) not in (d.Normal, d.LogNormal):
            raise NoSuchForm
        mean, sd = map(features, law.parameters.values())
        if len(sd) > 1 or sd[0].column.ndim == 2 or not (sd[0].column > 0).all():
            raise NoSuchForm
        with data_work:
            observed = site.value.value.ravel()
            observed = np.log(observed) if type(law) is d.LogNormal else observed
            return cls(
                [f for f in mean if f.index is not None],
                [f for f in mean if f.index is None and f.effect is not None],
                sd[0],
                observed - sum(f.column for f in mean if f.effect is None),
                observed if type(law) is d.LogNormal else 0.0,
            )

    @property
    def width(self) -> int:
        return len(self.local) + sum(f.effect.size for f in self.shared if f.effect is not None)

    def table(self) -> np.ndarray:
        """The columns, one to a row, with the observations last."""
        table, features = np.empty((self.width + 1, len(self.observed))), self.local + self.shared
        edges = np.cumsum([0, *(f.column.shape[1] if f.column.ndim == 2 else 1 for f in features)])
        for feature, start, stop in zip(features, edges, edges[1:], strict=False):
            table[start:stop] = feature.column.T
        table[-1] = self.observed
        if not np.isfinite(table).all():
            raise NoSuchForm
        return table

    def means(self, indices: Sequence[np.ndarray] | np.ndarray) -> Callable[[np.ndarray], Node]:
        """Gives the mean for any table whose rows pick the local effects by these indices."""
        effects = [feature.picked(index) for feature, index in zip(self.local, indices, strict=False)]
        parts = [plain(f.effect, (f.effect.size,)) for f in self.shared if f.effect is not None]
        weights = None if not parts else parts[0] if len(parts) == 1 else np.concatenate(parts)

        def mean(columns: np.ndarray) -> Node:
            terms = (
                effect * column for effect, column in zip(effects, columns, strict=False) if column.any()
            )
            local = sum(terms, data(0.0))
            return local if weights is None else local + columns[len(effects) : -1].T @ weights

        return mean
