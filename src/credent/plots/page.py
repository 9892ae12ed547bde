"""One self-contained HTML page: no scripts, and nothing fetched.

    Page(
        "Edges",
        [
            Section("Verdict", [Notice("The probabilities are exact.", "good")]),
            Section("Graph", ["Thicker edges are more probable.", diagram, Table(header, rows)]),
        ],
        subtitle="Learned from 500 rows",
    ).save("edges.html")

A section is a list of blocks: a `str` is a paragraph, and the others are a `Diagram` and the classes below.
Every string is shown as plain text, whatever it holds.
"""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from credent.plots.markup import any_script, render
from credent.replacing import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from credent.plots.diagram import Diagram

# The reader's browser draws the text, so any script that it has a font for shows. The salt fixes the ids.
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "credent", "svg.image_inline": True}


@dataclass(frozen=True)
class Notice:
    """A coloured box for a verdict or a warning, with a list of `details` under it."""

    text: str
    tone: Literal["good", "caution", "bad"] = "caution"
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """Cells are shown as `str` gives them. The first `text_columns` align left, and the rest right."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    text_columns: int = 1


@dataclass(frozen=True)
class Code:
    """Text in a fixed-width font, with its line breaks kept."""

    text: str


@dataclass(frozen=True)
class Picture:
    """A Matplotlib figure. One about 4.6 inches wide is legible on a phone, and two fit side by side."""

    figure: "Figure"
    caption: str = ""

    def address(self) -> str:
        """The whole figure as a data URL."""
        import matplotlib

        svg = io.BytesIO()
        with any_script(), matplotlib.rc_context(_SVG_SETTINGS):
            self.figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


@dataclass(frozen=True)
class Gallery:
    """Pictures side by side, as many to a row as the window has room for, under one heading."""

    pictures: Sequence[Picture]
    heading: str = ""
    caption: str = ""


@dataclass(frozen=True)
class Details:
    """Blocks that stay folded away until the reader clicks on `summary`."""

    summary: str
    blocks: Sequence["Block"]


Block: TypeAlias = "str | Notice | Table | Code | Picture | Gallery | Details | Diagram"


@dataclass(frozen=True)
class Section:
    """A section with no blocks is left out, and one with no title has no heading."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    subtitle: str = ""

    def html(self) -> str:
        return render("page.html", page=self, sections=[s for s in self.sections if s.blocks])

    def save(self, path: str | os.PathLike) -> None:
        """Write the page. An old file is replaced only on success, and failure is a `DataError`."""
        with replacing(path) as temporary:
            temporary.write_text(self.html(), encoding="utf-8")


def fragment(blocks: Sequence[Block]) -> str:
    """Blocks as HTML for a notebook cell, which brings its own style."""
    return render("fragment.html", blocks=blocks)
