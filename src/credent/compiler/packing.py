"""A loop's data and indices, laid out for a back end whose blocks have a given width."""

from collections import Counter
from collections.abc import Hashable
from itertools import accumulate

import numpy as np

from credent.compiler import operations
from credent.compiler.body import index_key, is_random
from credent.compiler.layout import Pattern, arrange
from credent.compiler.schedule import Index, Loop, index_array
from credent.graph.clock import data_work
from credent.graph.node import Node

_OPERATIONS_IN_A_FUNCTION = 25


def work_of(loop: Loop) -> int:
    """Roughly how many instructions one block takes."""
    functions = sum(operations.vector_function(node) is not None for node in loop.body)
    return len(loop.body) + len(loop.tasks) + len(loop.columns) + _OPERATIONS_IN_A_FUNCTION * functions


def buffers_read(loop: Loop) -> list[tuple[Node, Index]]:
    """What a loop reads from memory other than its packed data."""
    return [(node, index) for node, index in loop.reads if not node.is_data or is_random(index)]


class PackedLoop:
    """`data` is (block, column, lane) and `positions` is (block, scattered index, lane).

    A row of `runs` holds a run's length, then where each regular index starts in it.
    """

    def __init__(self, loop: Loop, width: int) -> None:
        writes = [task.index for task in loop.tasks if task.kind in ("store", "add")]
        # A write counts twice, since it loads and stores.
        accessed = [index for _, index in buffers_read(loop)] + 2 * writes
        accessed = [index for index in accessed if not is_random(index)]
        products = [node for node in loop.body if node.op == "matmul"]
        products += [task.target for task in loop.tasks if task.kind == "project"]
        columns: list[tuple[Node, Index]] = [
            (node, None) for node in (*loop.columns, *(p.args[0] for p in products))
        ]
        columns += [(node, index) for node, index in loop.reads if node.is_data and not is_random(index)]
        with data_work:
            self._pack(loop, width, accessed, columns)

    def _pack(self, loop: Loop, width: int, accessed: list[Index], columns: list[tuple[Node, Index]]) -> None:
        uses = Counter(map(index_key, accessed))
        distinct = {index_key(index): index for index in accessed}
        indices = {key: None if index is None else index_array(index) for key, index in distinct.items()}
        tables = {
            (id(node), index_key(index)): node.value
            if index is None
            else node.value.ravel()[index_array(index)]
            for node, index in columns
        }
        widths = [table.size // loop.size for table in tables.values()]
        layout = arrange(
            loop.size, list(indices.values()), list(uses.values()), work_of(loop) + sum(widths), width
        )
        self.layout, self.column_count = layout, sum(widths)
        self.patterns = dict(zip(indices, layout.patterns, strict=True))
        self._columns = dict(zip(tables, accumulate(widths, initial=0), strict=False))
        self.scattered: list[Hashable] = [key for key in indices if self.patterns[key] is Pattern.SCATTERED]
        self.regular: list[Hashable] = [key for key in indices if key not in self.scattered]

        self.data = layout.pack(list(tables.values()))
        own = [np.arange(loop.size) if (index := indices[key]) is None else index for key in self.scattered]
        self.positions = layout.pack(own, np.int32)
        first = layout.first_rows()
        starts = [first if (index := indices[key]) is None else index[first] for key in self.regular]
        self.runs = np.array([layout.lengths, *starts], np.int64).T.copy()

    def pattern(self, index: Index) -> Pattern | None:
        """How an index moves along a run, or None if it is random."""
        return self.patterns.get(index_key(index))

    def column(self, node: Node, index: Index = None) -> int:
        return self._columns[id(node), index_key(index)]
