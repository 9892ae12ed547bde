"""Makes each distinct expression once, so that equal parts of a graph are one node."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from credent.graph.axes import Shape
from credent.graph.clock import data_work
from credent.graph.node import Node, data, make

# Arrays are compared in full only if this many evenly spaced elements agree.
_FINGERPRINT_LENGTH = 1024


class UniqueNodes:
    """The arguments given to these methods must have come from them, or be variables."""

    def __init__(self) -> None:
        self._unique: dict[Any, Node] = {}
        self._arrays: dict[Any, list[Node]] = {}
        # For an array of data that repeats one number, as many a cotangent does: that number.
        self._repeated: dict[Node, Node] = {}

    def _data(self, value: Any) -> Node:
        if isinstance(value, int | float) or not value.shape:
            number = value if isinstance(value, int | float) else value.item()
            # Python holds 1, 1.0 and True equal, and 0.0 and -0.0.
            key = (type(number), number, math.copysign(1, number))
            return self._unique[key] if key in self._unique else self._unique.setdefault(key, data(value))
        with data_work:
            sample = value.flat[:: 1 + value.size // _FINGERPRINT_LENGTH]
            fingerprint = sample.tobytes()
            alike = self._arrays.setdefault((value.shape, value.dtype, fingerprint), [])
            for node in alike:
                if node.value is value or np.array_equal(node.value, value):
                    return node
            alike.append(data(value))
            first = value.flat[:1]
            if value.size and fingerprint == first.tobytes() * len(sample) and (value == first[0]).all():
                self._repeated[alike[-1]] = self._data(first.reshape(()))
            return alike[-1]

    def _node(
        self, op: str, args: Sequence[Node], shape: Shape, kind: str = "float", attr: Any = None
    ) -> Node:
        key = (op, tuple(map(id, args)), shape, attr)
        node = self._unique.get(key)
        if node is None:
            node = make(op, args, shape, None, kind, attr)
            node = self._unique[key] = self._data(node.value) if node.is_data else node
        return node

    def _expand(self, x: Node, shape: Shape) -> Node:
        if x.shape == shape:
            return x
        # Data is not folded here: a broadcast constant is worth recognising later.
        x = x.args[0] if x.op == "expand" else x
        key = ("expand", id(x), shape)
        return self._unique.setdefault(key, Node("expand", (x,), shape, None, x.kind))
