"""The verdict and the table of estimates, for a report and for a notebook."""

import math

from credent.options import APPROXIMATIONS
from credent.plots.page import Block, Details, Notice, Table
from credent.results import summary
from credent.results.draws import Variable
from credent.results.posterior import Posterior

# A table of more rows than the first number has its variables of more than the second folded away.
_SHORT_TABLE, _MOST_UNFOLDED = 20, 8
# The folded variables list this many elements between them.
_MOST_LISTED = 1000
_MOST_VARIABLES = 200


def verdict(post: Posterior) -> Notice:
    if not post.diagnostics.ok:
        return Notice(str(post.diagnostics).splitlines()[0], "bad", post.diagnostics.problems)
    if post.standard_error is not None:
        return Notice(f"{summary.verdict(post)} This is a point estimate, and not a posterior.", "caution")
    if post.method in APPROXIMATIONS:
        return Notice(f"{summary.verdict(post)} This is an approximation to the posterior.", "caution")
    return Notice(summary.verdict(post), "good")


def method(post: Posterior) -> str:
    """What ran, with whatever the fit noted, such as rows that were dropped."""
    size = f", {post.chains} chain{'s' * (post.chains > 1)} of {post.draws:,} draws"
    notes = [*post.notes, *(post.formula.recipe.notes if post.formula else ())]
    return " ".join([f"Method: {post.method}{size * (post.standard_error is None)}.", *notes])


def _header(post: Posterior) -> list[str]:
    if post.standard_error is not None:
        return ["", "estimate", "standard error"]
    return [
        "",
        "mean",
        "sd",
        "2.5%",
        "97.5%",
        *(["ESS", "R-hat"] if post.closed_forms is None else ["error"]),
    ]


def _rows(post: Posterior, variable: Variable, limit: int) -> list[list[str]]:
    names, columns = summary.columns_of(post, variable, 0.95, limit)
    return [
        [
            name,
            *(summary.rounded(columns[key][at], columns["sd"][at]) for key in list(columns)[:4]),
            *summary.check_cells(columns, at),
        ][: len(_header(post))]
        for at, name in enumerate(names)
    ]


def estimates(post: Posterior, most_listed: int = _MOST_LISTED) -> list[Block]:
    """One table of the short variables, and a folded one for each long variable."""
    variables = summary.summarised(post)
    shown = [(v, len(v.unknown_places)) for v in variables[:_MOST_VARIABLES]]
    most = _SHORT_TABLE if sum(size for _, size in shown) <= _SHORT_TABLE else _MOST_UNFOLDED
    short = [row for v, size in shown if size <= most for row in _rows(post, v, size)]
    blocks: list[Block] = [Table(_header(post), short)] if short else []
    long = [(v, size) for v, size in shown if size > most]
    for variable, size in long:
        limit = max(_SHORT_TABLE, math.ceil(most_listed / len(long)))
        cut = f"The first {limit:,}. post.summary({variable.name!r}) has them all." if size > limit else ""
        what = "imputed values" if variable.observed is not None else "values"
        blocks.append(
            Details(
                f"{variable.name}: {size:,} {what}", [Table(_header(post), _rows(post, variable, limit), cut)]
            )
        )
    if len(variables) > len(shown):
        blocks.append(f"post.summary() has {len(variables) - len(shown):,} more variables.")
    if large := [variable.name for variable in summary.of_interest(post) if variable not in variables]:
        blocks.append(f"Too large to draw unasked: {', '.join(large[:_MOST_UNFOLDED])}.")
    return blocks
