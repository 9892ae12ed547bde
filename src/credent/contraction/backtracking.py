"""Goes back through the buckets after the messages have gone up, and gives each variable a state."""

import math

import numpy as np

from credent.compiler.native import kernel
from credent.contraction.buckets import END, Task, Tree, of_input
from credent.contraction.cliques import Work, fill, total_of
from credent.contraction.packing import MAXIMISED, Packed
from credent.engines.random import uniform


def _weigh_states(
    packed: Packed, tree: Tree, work: Work, codes: np.ndarray, bucket: int, in_logs: bool
) -> None:
    """Fill in the weight of each state of a bucket's variable, or its log, given those of later buckets."""
    variable, tables, item = tree.variable[bucket], tree.tables, tree.first[bucket]
    weights = work.clique[: packed.sizes[variable]]
    fill(weights, 0.0 if in_logs else 1.0)
    codes[variable] = 0
    while item != END:
        entry = stride = 0
        for other in tree.axes[of_input(tree, item)]:
            entry = entry * packed.sizes[other] + codes[other]
            stride = stride * packed.sizes[other] + (other == variable)
        if item < tables:
            table = (packed.logs if in_logs else packed.values)[packed.offsets[item] :]
        else:
            table = work.messages[tree.places[item - tables] :]
        for state in range(len(weights)):
            value = table[entry + state * stride]
            weights[state] = weights[state] + value if in_logs else weights[state] * value
        item = tree.following[item]


@kernel
def trace_back(
    packed: Packed, task: Task, tree: Tree, work: Work, ending: int, cases: np.ndarray, stream: np.ndarray
) -> None:
    """After `propagate` has given `ending`, fill in the maximised variables, and draw the summed ones."""
    root, in_logs = ending >> 1, ending & 1 == 1
    for codes in cases:
        for bucket in range(root - 1, -1, -1):
            _weigh_states(packed, tree, work, codes, bucket, in_logs)
            variable = tree.variable[bucket]
            weights, best = work.clique[: packed.sizes[variable]], 0
            for state in range(len(weights)):
                best = state if weights[state] > weights[best] else best
            if task.roles[variable] != MAXIMISED:
                largest = weights[best]
                for state in range(len(weights) if in_logs else 0):
                    weights[state] = math.exp(weights[state] - largest)
                best = draw_state(weights, stream)
            codes[variable] = best


def draw_state(weights: np.ndarray, stream: np.ndarray) -> int:
    level, chosen = uniform(stream) * total_of(weights), 0
    for state in range(len(weights)):
        if weights[state] > 0 and level >= 0:
            chosen, level = state, level - weights[state]
    return chosen
