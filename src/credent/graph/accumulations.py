"""Finds `total = total + term` in a loop, and writes it as the sum of an array."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from credent.graph.node import Node, Substitution, ancestors
from credent.graph.structural import expand, plain, reduce
from credent.graph.vectorising import FEWEST_ALIKE, forms_of, side_by_side

_ADDITIONS = ("add", "subtract")


def _terms_of(total: Node, inner: set[Node]) -> list[tuple[Node, bool]]:
    """Each term from the left, and whether it is subtracted."""
    terms, waiting = [], [(total, False)]
    while waiting:
        node, is_subtracted = waiting.pop()
        if node is total or node in inner:
            waiting += [
                (node.args[1], is_subtracted != (node.op == "subtract")),
                (node.args[0], is_subtracted),
            ]
        else:
            terms.append((node, is_subtracted))
    return terms


def long_sums(roots: Sequence[Node], order: Sequence[Node]) -> dict[Node, list[tuple[Node, bool]]]:
    """Sums of many terms, with no partial sum that anything else reads. `order` is the roots' ancestors."""
    additions = [node for node in order if node.op in _ADDITIONS]
    if len(additions) < FEWEST_ALIKE:
        return {}
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    inner = {arg for node in additions for arg in node.args if arg.op in _ADDITIONS and uses[arg] == 1}
    sums = {node: _terms_of(node, inner) for node in additions if node not in inner}
    return {node: terms for node, terms in sums.items() if len(terms) >= FEWEST_ALIKE}


def with_array_sums(roots: Sequence[Node]) -> list[Node]:
    """The same values, ready to be `vectorised`."""
    order = ancestors(roots)
    if not (sums := long_sums(roots, order)):
        return list(roots)
    forms, substitute = forms_of(order), Substitution()
    for node, terms in sums.items():
        alike: dict[tuple, list[Node]] = defaultdict(list)
        for term, is_subtracted in terms:
            alike[is_subtracted, forms[term], term.shape].append(term)
        if max(map(len, alike.values())) < FEWEST_ALIKE // 2:
            continue
        parts = []
        for (is_subtracted, *_), group in alike.items():
            own = [substitute(term) for term in group]
            is_long = len(own) >= FEWEST_ALIKE // 2 and not own[0].is_data
            for part in [reduce("sum", side_by_side(own), [0])] if is_long else own:
                parts.append(-plain(part) if is_subtracted else plain(part))
        substitute[node] = expand(sum(parts[1:], parts[0]), node.shape, node.axes)
    return [substitute(root) for root in roots]
