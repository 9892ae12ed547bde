"""What a graph alone says: separation, Markov blankets and equivalence classes.

A graph is a plain mapping from each node to its parents, such as `{"A": [], "B": ["A"]}`. A node that
appears only as a parent has no parents of its own.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from credent.errors import ModelError, unknown_name
from credent.networks.labelled import names_in

if TYPE_CHECKING:
    import networkx as nx

Parents = Mapping[str, Collection[str]]
Names = str | Iterable[str]


def nodes_of(parents: Parents) -> list[str]:
    return list(dict.fromkeys([*parents, *(parent for above in parents.values() for parent in above)]))


def known_nodes(parents: Parents, names: Names | None) -> list[str]:
    """One name or several as a list without repeats, each checked to be a node."""
    listed = list(dict.fromkeys(names_in(names)))
    for name in listed:
        if name not in parents and name not in nodes_of(parents):
            raise unknown_name(name, [str(node) for node in nodes_of(parents)], "node")
    return listed


def parents_first(parents: Parents) -> list[str]:
    """The nodes in an order that puts each after its parents. A cycle is an error that spells it out."""
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = " -> ".join(map(str, error.args[1]))
        raise ModelError(f"The arrows form a cycle: {cycle}. Remove or reverse one of them.") from None


def children_of(parents: Parents) -> dict[str, list[str]]:
    children: dict[str, list[str]] = {node: [] for node in nodes_of(parents)}
    for node, above in parents.items():
        for parent in above:
            children[parent].append(node)
    return children


def ancestors(parents: Parents, nodes: Iterable[str], avoided: Collection[str] = ()) -> set[str]:
    """These nodes, and every node from which arrows lead to one of them, through none that is `avoided`."""
    found = set(nodes)
    waiting = list(found)
    while waiting:
        for parent in parents.get(waiting.pop(), ()):
            if parent not in found and parent not in avoided:
                found.add(parent)
                waiting.append(parent)
    return found


def descendants(parents: Parents, nodes: Iterable[str]) -> set[str]:
    """These nodes, and every node to which arrows lead from one of them."""
    return ancestors(children_of(parents), nodes)


def to_networkx(parents: Parents) -> "nx.DiGraph":
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((parent, node) for node, above in parents.items() for parent in above)
    return graph


def separated(parents: Parents, first: Names, second: Names, given: Names | None = ()) -> bool:
    """Whether `given` d-separates two nodes or sets of nodes, so that they are independent for any tables.

    A node that is itself given is independent of everything, and any other node depends on itself.
    """
    import networkx as nx

    known = set(known_nodes(parents, given))
    left, right = (set(known_nodes(parents, side)) - known for side in (first, second))
    return left.isdisjoint(right) and nx.is_d_separator(to_networkx(parents), left, right, known)


def blanket(parents: Parents, nodes: Names) -> set[str]:
    """The Markov blanket of a node or of several: parents, children and the children's other parents."""
    inside = set(known_nodes(parents, nodes))
    families = ({node, *above} for node, above in parents.items())
    return set().union(*(family for family in families if not inside.isdisjoint(family))) - inside


@dataclass(frozen=True)
class EquivalenceClass:
    """The graphs that imply the same independences, as a completed partially directed graph (CPDAG).

    `directed` holds the (parent, child) arrows that all of them share, and `undirected` the pairs whose
    arrow points one way in some and the other way in others. Equivalent graphs give equal objects.
    """

    directed: frozenset[tuple[str, str]]
    undirected: frozenset[frozenset[str]]

    def __repr__(self) -> str:
        arrows = sorted(f"{parent} -> {child}" for parent, child in self.directed)
        links = sorted(" - ".join(sorted(map(str, pair))) for pair in self.undirected)
        return f"EquivalenceClass({', '.join(arrows + links)})"


def equivalence_class(parents: Parents) -> EquivalenceClass:
    """Find the arrows that cannot be reversed, by the labelling algorithm of Chickering (UAI 1995)."""
    order = parents_first(parents)
    position = {node: place for place, node in enumerate(order)}
    compelled: dict[str, set[str]] = {node: set() for node in order}
    for node in order:
        if above := set(parents.get(node, ())):
            latest = max(above, key=position.__getitem__)
            continues_an_arrow = not compelled[latest] <= above
            is_collider = not above <= {latest, *parents.get(latest, ())}
            compelled[node] = above if continues_an_arrow or is_collider else compelled[latest]
    arrows = {(parent, node) for node, above in parents.items() for parent in above}
    directed = frozenset((parent, node) for parent, node in arrows if parent in compelled[node])
    return EquivalenceClass(directed, frozenset(map(frozenset, arrows - directed)))


def hamming_distance(first: Parents | EquivalenceClass, second: Parents | EquivalenceClass) -> int:
    """The structural Hamming distance: on how many pairs of nodes two equivalence classes differ.

    A graph stands for its class, so equivalent graphs are at distance 0.
    """
    one, other = (
        graph if isinstance(graph, EquivalenceClass) else equivalence_class(graph)
        for graph in (first, second)
    )
    return len({*map(frozenset, one.directed ^ other.directed), *(one.undirected ^ other.undirected)})
