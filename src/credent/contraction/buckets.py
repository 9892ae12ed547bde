"""The tree of buckets that an order of elimination makes, and what it will cost (Dechter, 1999).

Each variable has a bucket, which holds the tables and messages in which it is the first to be eliminated.
Their product is a clique of a junction tree. Summing the variable out gives the message to a later bucket.
The last bucket is the root, whose axes are the variables that are kept. Observed variables are on no axis.
"""

from typing import NamedTuple

import numpy as np

from credent.compiler.native import exact_kernel
from credent.contraction.packing import ABSENT, KEPT, MOST_AXES, Packed

END = -1
# Setting up a pass over a clique costs about as much as this many of its entries.
_PASS_COST = 60.0
_MOST_ENTRIES = 2.0**MOST_AXES


class Task(NamedTuple):
    """What to compute. All but `active`, which is by table, and `order` are by variable."""

    active: np.ndarray
    roles: np.ndarray
    # Whether its marginal is asked for.
    wanted: np.ndarray
    # The variables as they are eliminated, then those that are kept. Absent and observed ones are skipped.
    order: np.ndarray


class Tree(NamedTuple):
    """Buckets are numbered by the rank of their variable. An input is a table, or `tables` + a bucket."""

    tables: int
    rank: np.ndarray
    variable: np.ndarray
    # A bucket's inputs, as a linked list.
    first: np.ndarray
    following: np.ndarray
    # The axes of each table, and then of each bucket. A bucket's are by rank, so its own is first.
    starts: np.ndarray
    axes: np.ndarray
    # Where a bucket's message starts.
    places: np.ndarray
    # Whether a bucket, or one that sends to it, has a wanted variable.
    revisited: np.ndarray


def empty_tree(packed: Packed) -> Tree:
    buckets, tables, known_axes = len(packed.sizes) + 1, len(packed.spans), len(packed.variables)
    rank, variable, first, places, revisited = np.empty((5, buckets), np.int64)
    following, starts = np.empty((2, tables + buckets + 1), np.int64)
    axes = np.empty(known_axes + MOST_AXES * buckets, np.int64)
    starts[: tables + 1], axes[:known_axes] = packed.starts, packed.variables
    return Tree(tables, rank, variable, first, following, starts, axes, places, revisited)


def of_bucket(tree: Tree, bucket: int) -> slice:
    """Where a bucket's axes are."""
    return slice(tree.starts[tree.tables + bucket], tree.starts[tree.tables + bucket + 1])


def of_input(tree: Tree, item: int) -> slice:
    """Where an input's axes are. A message has its bucket's, less the first."""
    return slice(tree.starts[item] + (item >= tree.tables), tree.starts[item + 1])


def _deliver(tree: Tree, codes: np.ndarray, item: int, root: int) -> int:
    bucket = root
    for variable in tree.axes[of_input(tree, item)]:
        if codes[variable] < 0:
            bucket = min(bucket, tree.rank[variable])
    tree.following[item], tree.first[bucket] = tree.first[bucket], item
    return bucket


def _add_axes(tree: Tree, own: int, scope: np.ndarray, codes: np.ndarray) -> None:
    start, end = tree.starts[own], tree.starts[own + 1]
    for variable in scope:
        if codes[variable] >= 0 or end - start == MOST_AXES:
            continue
        place = end
        while place > start and tree.rank[tree.axes[place - 1]] > tree.rank[variable]:
            place -= 1
        if place == start or tree.axes[place - 1] != variable:
            for later in range(end, place, -1):
                tree.axes[later] = tree.axes[later - 1]
            tree.axes[place] = variable
            end += 1
    tree.starts[own + 1] = end


def arrange(packed: Packed, task: Task, codes: np.ndarray, tree: Tree, totals: np.ndarray) -> int:
    """Build the tree, and give the root's number.

    `totals` gets the work in passes over an entry, the entries of all messages, and of the largest clique.
    """
    count = root = 0
    for variable in task.order:
        if task.roles[variable] != ABSENT and codes[variable] < 0:
            tree.rank[variable], tree.variable[count] = count, variable
            count += 1
            root += task.roles[variable] != KEPT
    for bucket in range(root + 1):
        tree.first[bucket] = END
        tree.revisited[bucket] = bucket < root and task.wanted[tree.variable[bucket]] != 0
    for table in range(tree.tables):
        if task.active[table]:
            _deliver(tree, codes, table, root)
    work, largest = 0.0, 1.0
    tree.places[0] = 0
    for bucket in range(root + 1):
        own = tree.tables + bucket
        tree.starts[own + 1] = tree.starts[own]
        _add_axes(tree, own, tree.variable[bucket : bucket + 1 if bucket < root else count], codes)
        passes, entries, item = 1, 1.0, tree.first[bucket]
        while item != END:
            _add_axes(tree, own, tree.axes[of_input(tree, item)], codes)
            passes, item = passes + 1, tree.following[item]
        for variable in tree.axes[of_bucket(tree, bucket)]:
            entries *= packed.sizes[variable]
        if entries >= _MOST_ENTRIES:
            totals[0] = totals[1] = totals[2] = np.inf
            return root
        work += (entries + _PASS_COST) * passes * (1 + 2 * tree.revisited[bucket])
        largest = max(largest, entries)
        if bucket < root:
            tree.places[bucket + 1] = (
                tree.places[bucket] + int(entries) // packed.sizes[tree.variable[bucket]]
            )
            parent = _deliver(tree, codes, own, root)
            tree.revisited[parent] |= tree.revisited[bucket]
    totals[0], totals[1], totals[2] = work, tree.places[root], largest
    return root


measure = exact_kernel(arrange)
