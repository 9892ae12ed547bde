"""A posterior over graphs in words, and as JSON."""

import json
from typing import TYPE_CHECKING

from credent.phrases import printable
from credent.structure.directions import Link

if TYPE_CHECKING:
    from credent.structure.posterior import GraphPosterior

HEADER = ("edge", "P(joined)", "P(->)", "P(<-)", "direction")
NO_LINKS = "No pair of variables is joined with a probability of 0.1 or more."
_MOST_PRINTED = 60


def description(graphs: "GraphPosterior") -> str:
    settings = graphs.settings
    score = {"bdeu": f"BDeu with ess {settings.ess:g}", "bge": "BGe", "bic": "BIC"}[settings.score]
    prior = f"{settings.prior} prior" if isinstance(settings.prior, str) else f"edge prior {settings.prior:g}"
    limit = "" if settings.max_parents is None else f", at most {settings.max_parents} parent(s)"
    return f"{len(graphs.nodes)} variables, {graphs.rows:,} rows; {score}, {prior}{limit}"


def verdict(graphs: "GraphPosterior") -> str:
    if graphs.exact:
        return "Exact: summed over every graph."
    if not graphs.diagnostics.ok:
        return str(graphs.diagnostics)
    return f"Checks passed: the chains agree, and no edge's standard error is above {graphs.error:.3f}."


def cells(link: Link) -> list[str]:
    edge = f"{link.source} {'->' if link.is_directed else '--'} {link.target}"
    return [edge, *(f"{p:.3f}" for p in (link.adjacency, link.forward, link.backward)), str(link.direction)]


def as_text(graphs: "GraphPosterior") -> str:
    links = graphs.links()
    rows = [HEADER, *(list(map(printable, cells(link))) for link in links[:_MOST_PRINTED])]
    width = max(len(row[0]) for row in rows)
    table = [f"{edge:{width}}  {a:>9}  {b:>6}  {c:>6}  {direction}" for edge, a, b, c, direction in rows]
    if len(links) > _MOST_PRINTED:
        table.append(f"... and {len(links) - _MOST_PRINTED} more, which the report and summary() list.")
    head = [*verdict(graphs).splitlines(), f"Posterior over graphs: {description(graphs)}.", *graphs.notes]
    return "\n".join([*map(printable, head), "", *(table if links else [NO_LINKS])])


def as_json(graphs: "GraphPosterior") -> str:
    best = graphs.equivalence_class()
    document = {
        "method": graphs.method,
        "exact": graphs.exact,
        "diagnostics": {
            "ok": graphs.diagnostics.ok,
            "problems": graphs.diagnostics.problems,
            "error": graphs.error,
        },
        "settings": graphs.settings._asdict(),
        "rows": graphs.rows,
        "notes": graphs.notes,
        "nodes": graphs.nodes,
        "edge": graphs.matrix("edge").tolist(),
        "ancestor": graphs.matrix("ancestor").tolist(),
        "links": [link._asdict() | {"adjacency": link.adjacency} for link in graphs.links()],
        "best": {
            "log_score": graphs.log_score(),
            "directed": sorted(best.directed),
            "undirected": sorted(map(sorted, best.undirected)),
        },
        "log_evidence": graphs.log_evidence().value if graphs.exact else None,
    }
    return json.dumps(document, indent=2, allow_nan=False, default=float)
