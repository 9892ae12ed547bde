"""Immutable expression graphs with shapes and named axes."""

from credent.graph import numpy_api as numpy_api
from credent.graph.node import Node, as_node, data, variable

__all__ = ["Node", "as_node", "data", "variable"]
