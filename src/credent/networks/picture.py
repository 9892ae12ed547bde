"""Pictures of a network: its graph with each node's marginal, and the tables of a pair of nodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.errors import CredentError, DataError, ModelError
from credent.networks.queries import Queries
from credent.plots.diagram import Diagram, Edge, Node
from credent.replacing import path_of, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from credent.networks.influence import InfluenceDiagram

_MOST_NODES_UNASKED = 60
_MOST_STATES = 100


def draw(
    network: Queries,
    given: Mapping | None = None,
    do: Mapping | None = None,
    path: str | Path | None = None,
    **options: Any,
) -> Diagram:
    """The graph, with each node's marginal as bars. Observed nodes are shaded, and set ones dashed.

    It shows itself in a notebook, and `path` writes it as .svg or .html. The options are those of `query`.
    """
    given, do = given or {}, do or {}
    answer = network.query(list(network.nodes), given=given, do=do, **options)
    nodes = [
        Node(node, ["set"] if node in do else [], answer[node], shaded=node in given, dashed=node in do)
        for node in network.nodes
    ]
    arrows = [
        Edge(parent, node) for node in network.nodes if node not in do for parent in network.parents[node]
    ]
    pairs = {
        (a, b): None for scope, _ in network.factors for at, a in enumerate(scope) for b in scope[at + 1 :]
    }
    links = [Edge(*pair, directed=False) for pair in pairs]
    return _saved(Diagram(nodes, arrows + links, title=network.name or "Network"), path)


def draw_decisions(diagram: "InfluenceDiagram", path: str | Path | None = None) -> Diagram:
    """Decisions are boxes, with dashed arrows from what they see. Utilities are diamonds."""
    solution = diagram.solve()
    answer = solution.network.query(list(diagram.nodes))
    nodes = [
        Node(node, bars=answer[node], shape="box" if node in diagram.decisions else "rounded")
        for node in diagram.nodes
    ]
    for name, (scope, table) in diagram.utilities.items():
        expected = (solution.network.joint(scope).table * table).sum() if scope else table
        nodes.append(Node(name, [f"{expected:.5g}"], shape="diamond"))
    edges = [
        Edge(parent, node, dashed=node in diagram.decisions)
        for node, parents in diagram.parents.items()
        for parent in parents
    ]
    return _saved(Diagram(nodes, edges, title=diagram.network.name or "Influence diagram"), path)


def _saved(diagram: Diagram, path: str | Path | None) -> Diagram:
    if path is not None:
        diagram.save(path)
    return diagram


def notebook_svg(network: Queries) -> str | None:
    """None, which makes a notebook print text instead, if the picture would be slow or cannot be made."""
    try:
        return draw(network).svg if len(network.nodes) <= _MOST_NODES_UNASKED else None
    except CredentError:
        return None


def draw_pair(
    network: Queries, first: str, second: str, given: Mapping | None = None, path: str | Path | None = None
) -> "Figure":
    """Two nodes' joint table with its marginals, and both conditionals. Probabilities are drawn as areas."""
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    from credent.plots.panels import plain

    joint = network.joint([first, second], given=given).table
    if max(joint.shape) > _MOST_STATES:
        raise ModelError(
            f"A table of {joint.shape} states is too large to draw; the limit is {_MOST_STATES} a side."
        )
    by_row, by_column = joint.sum(axis=1, keepdims=True), joint.sum(axis=0, keepdims=True)
    height, width = joint.shape
    a, b = plain(first), plain(second)
    panels = {
        f"P({a}, {b}), and the marginals": [
            (joint, 0, 0),
            (by_row, 0, width + 0.5),
            (by_column, height + 0.5, 0),
        ],
        f"P({b} | {a}): rows sum to 1": [(joint / by_row.clip(min=1e-300), 0, 0)],
        f"P({a} | {b}): columns sum to 1": [(joint / by_column.clip(min=1e-300), 0, 0)],
    }
    figure = Figure(
        figsize=(3 * max(4.0, 1 + 0.14 * width), max(4.0, 1.2 + 0.14 * height)), layout="constrained"
    )
    corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) * 0.47
    for axes, (title, parts) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for (table, top, left), colour in zip(parts, ("#1f4e79", "#c46a1b", "#c46a1b"), strict=False):
            centres = np.indices(table.shape)[::-1].reshape(2, -1).T + np.array([left, top])
            sides = np.sqrt(table.ravel() / table.max())
            axes.add_collection(
                PolyCollection(centres[:, None] + sides[:, None, None] * corners, color=colour, lw=0)
            )
        columns, rows = ([plain(state, 16) for state in network.states[node]] for node in (second, first))
        axes.set_xticks(range(width), columns, fontsize=8, rotation=90 if max(map(len, columns)) > 2 else 0)
        axes.set_yticks(range(height), rows, fontsize=8)
        axes.set(
            title=title, xlabel=b, ylabel=a, xlim=(-0.7, width + 1.2), ylim=(height + 1.2, -0.7), aspect=1
        )
    if path is not None:
        if path_of(path).suffix.lower()[1:] not in figure.canvas.get_supported_filetypes():
            raise DataError(f"Cannot save a figure as {path}. End the name in .png, .svg or .pdf.")
        with replacing(path) as temporary:
            figure.savefig(temporary)
    return figure
