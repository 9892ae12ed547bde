"""Immutable expression graphs with shapes and named axes. Start at `node.py`.

Nodes: `node`, `array_like`, `axes`.
Primitives, each with a NumPy value and a derivative: `elementwise`, `structural`, `linalg`, `lu`.
NumPy's spelling: `numpy_api` routes a call to `indexing`, `shaping`, `reductions`, `products` or
    `composites`. Calls on data alone may go to `on_data`, and are watched by `summaries` and `plain_arrays`.
Passes over a graph: `evaluate`, `derivative`, `batching`, `linearity`, `rolling`, `columns`, `scalars`, and
    `simplify` with `unique` and `exactness`.
Python loops as arrays: `vectorising`, `accumulations`, `steps`.
`routine` closes a graph into a function, and `clock` keeps a fit's timings.
"""

from credent.graph import numpy_api as numpy_api
from credent.graph.node import Node, as_node, data, variable

__all__ = ["Node", "as_node", "data", "variable"]
