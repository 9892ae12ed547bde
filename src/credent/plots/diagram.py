"""A directed graph, laid out in layers and drawn as SVG.

    Diagram(
        [Node("Rain", bars={"yes": 0.2, "no": 0.8}), Node("Umbrella", shape="box")],
        [Edge("Rain", "Umbrella")],
    ).save("rain.svg")

The Graphviz inside the `pygraphviz` wheel places empty boxes and routes the edges. The drawing is done by a
template, so no name or label ever meets Graphviz's own syntax.
"""

import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from rich.cells import cell_len

from credent.errors import DataError
from credent.plots import layout
from credent.plots.markup import render, shortened, showable
from credent.replacing import path_of, replacing

Shape = Literal["ellipse", "rounded", "box", "diamond"]

# Lengths are in pixels, and these three are shared with the template.
_SIZES = {"line": 16, "padding": 9, "bar": 64}
_PERCENTAGE_WIDTH, _GAP = 42, 6
_LONGEST_TEXT, _MOST_BARS = 48, 12
# How much wider and taller than its text each shape must be to hold it.
_ROOM = {"ellipse": (1.2, 1.15), "rounded": (1.0, 1.0), "box": (1.0, 1.0), "diamond": (1.55, 1.55)}


@dataclass(frozen=True)
class Node:
    """`name` is how edges refer to it. It is also the bold first line, unless `title` is given.

    `lines` are smaller text under the title. `bars` maps labels to probabilities, each drawn as a bar with
    its percentage; past 12, the least probable share one bar. By convention a random variable is an
    "ellipse", or "rounded" (always so if it has bars), a decision is a "box" and a utility is a "diamond".
    `shaded` marks what is observed, and `dashed` what is set or derived. `plates` names the plates that
    hold the node, outermost first.
    """

    name: Hashable
    lines: Sequence[str] = ()
    bars: Mapping[Any, float] = field(default_factory=dict)
    shape: Shape = "ellipse"
    shaded: bool = False
    dashed: bool = False
    plates: tuple[str, ...] = ()
    title: str | None = None


@dataclass(frozen=True)
class Edge:
    """An edge between two nodes' names. `weight`, from 0 to 1, sets how thick and dark it is."""

    source: Hashable
    target: Hashable
    weight: float | None = None
    label: str = ""
    directed: bool = True
    dashed: bool = False


def _width(text: str, font_size: float = 11.0) -> float:
    """A generous guess, since the font is the reader's."""
    return font_size * (0.56 * cell_len(showable(text)) + 0.16 * sum(c.isupper() or c in "mw" for c in text))


def _shown_bars(bars: Mapping[Any, float]) -> list[tuple[str, float]]:
    kept = set(bars if len(bars) <= _MOST_BARS else sorted(bars, key=lambda k: -bars[k])[: _MOST_BARS - 1])
    shown = [(shortened(str(label), _LONGEST_TEXT), float(p)) for label, p in bars.items() if label in kept]
    rest = [float(p) for label, p in bars.items() if label not in kept]
    return shown + [(f"{len(rest)} others", math.fsum(rest))] if rest else shown


class _Content:
    """The text inside a node, and the room that it takes."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.full_title = str(node.name if node.title is None else node.title)
        self.title = shortened(self.full_title, _LONGEST_TEXT)
        self.lines = [shortened(line, _LONGEST_TEXT) for line in node.lines]
        self.bars = _shown_bars(node.bars)
        self.shape = "rounded" if self.bars and node.shape == "ellipse" else node.shape
        self.label_width = max((_width(label) + _GAP for label, _ in self.bars), default=0.0)
        self.bars_width = self.label_width + _SIZES["bar"] + _PERCENTAGE_WIDTH if self.bars else 0.0
        self.text_height = _SIZES["line"] * (1 + len(self.lines) + len(self.bars))
        text_width = max(_width(self.title, 14.5), self.bars_width, *map(_width, self.lines), 20.0)
        wider, taller = _ROOM[self.shape]
        self.width = wider * (text_width + 2 * _SIZES["padding"])
        self.height = taller * (self.text_height + 2 * _SIZES["padding"])


class Diagram:
    """Shows itself in a notebook, and can be a block of a `Page`. `svg` is its text.

    `nodes` holds `Node`s or bare names, and `edges` holds `Edge`s or pairs of names. A name that only an
    edge mentions gets a plain node. Edges point "down" or "right", and may form cycles. `title` describes
    the picture to those who cannot see it.
    """

    def __init__(
        self,
        nodes: Iterable[Node | Hashable],
        edges: Iterable[Edge | tuple[Hashable, Hashable]],
        *,
        direction: Literal["down", "right"] = "down",
        title: str = "Diagram",
    ) -> None:
        self.edges = [edge if isinstance(edge, Edge) else Edge(*edge) for edge in edges]
        self.nodes = {n.name: n for n in (node if isinstance(node, Node) else Node(node) for node in nodes)}
        for edge in self.edges:
            self.nodes.update({end: Node(end) for end in (edge.source, edge.target) if end not in self.nodes})
        self.direction, self.title = direction, title

    def __repr__(self) -> str:
        return (
            f"<{self.title}: {len(self.nodes)} nodes, {len(self.edges)} edges. Write it with .save('x.svg')>"
        )

    @cached_property
    def _contents(self) -> list[_Content]:
        return [_Content(node) for node in self.nodes.values()]

    @cached_property
    def _layout(self) -> layout.Layout:
        place = {name: at for at, name in enumerate(self.nodes)}
        plates = {
            node.plates[: depth + 1]: _width(label)
            for node in self.nodes.values()
            for depth, label in enumerate(node.plates)
        }
        return layout.arrange(
            [layout.Box(c.width, c.height, c.shape, c.node.plates) for c in self._contents],
            [layout.Link(place[e.source], place[e.target], e.directed, _width(e.label)) for e in self.edges],
            plates,
            self.direction,
        )

    @property
    def width(self) -> float:
        return self._layout.size[0]

    @cached_property
    def svg(self) -> str:
        """The picture, as the text of an SVG file."""
        return render(
            "diagram.svg",
            title=self.title,
            size=self._layout.size,
            nodes=zip(self._contents, self._layout.centres, strict=True),
            edges=zip(self.edges, self._layout.routes, strict=True),
            plates=self._layout.frames,
            **_SIZES,
        )

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | os.PathLike) -> None:
        """Write an .svg file, or an .html page that holds it. An old file is replaced only on success."""
        suffix = path_of(path).suffix.lower()
        if suffix in (".html", ".htm"):
            from credent.plots.page import Page, Section

            Page(self.title, [Section("", [self])]).save(path)
        elif suffix == ".svg":
            with replacing(path) as temporary:
                temporary.write_text(self.svg, encoding="utf-8")
        else:
            raise DataError(f"Cannot save a diagram as {path}. End the name in .svg or .html.")
