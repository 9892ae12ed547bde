"""Estimates, element by element, as columns of numbers and as text."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credent.blocks import VALUES_IN_CACHE, blocks_of
from credent.cores import on_all_cores
from credent.distributions import Dirichlet
from credent.phrases import printable
from credent.results.draws import DeferredVariables, Variable, estimate_headings, estimates

if TYPE_CHECKING:
    from credent.results.posterior import Posterior

_MOST_PRINTED_ROWS = 40
_PRINTED_ELEMENTS_OF_A_LONG_VARIABLE = 5


def _has_exact_figures(post: "Posterior", variable: Variable) -> bool:
    law = post.closed_form(variable.name)
    return law is not None and (isinstance(law, Dirichlet) or not law.event()[0])


def of_interest(post: "Posterior") -> list[Variable]:
    """Random variables, imputations, and derived quantities that are not one to a row."""
    variables = post.variables
    names = variables.worth_listing() if isinstance(variables, DeferredVariables) else variables
    found = (variables[name] for name in names)
    return [v for v in found if v.is_summarised and (v.observed is None or len(v.unknown_places))]


def summarised(post: "Posterior") -> list[Variable]:
    return [v for v in of_interest(post) if v.is_at_hand or _has_exact_figures(post, v)]


def _from_draws(post: "Posterior", variable: Variable, prob: float, limit: int | None) -> list[np.ndarray]:
    """The mean, the sd, the interval's ends and the mean's error, then for a chain its convergence."""
    from credent.results.convergence import convergence, monte_carlo_errors

    every, count = variable.unknown_draws()[:, :limit], post.chains * post.draws

    def of_block(block: slice) -> list[np.ndarray]:
        columns = every[:, block]
        pooled = np.ascontiguousarray(np.broadcast_to(columns, (count, columns.shape[1])), float)
        mean, sd, *ends = estimates(pooled, prob)
        if post.closed_forms is not None:
            return [mean, sd, *ends, sd / math.sqrt(count), np.zeros(len(sd), bool)]
        draws = pooled.reshape(post.chains, post.draws, -1)
        r_hat, bulk, tail = convergence(draws)
        return [mean, sd, *ends, monte_carlo_errors(draws)[0], bulk, tail, r_hat]

    blocks = blocks_of(every.shape[1], count, VALUES_IN_CACHE)
    if len(blocks) < 2:
        return of_block(slice(None))
    return list(map(np.concatenate, zip(*on_all_cores(of_block, blocks, post.options.threads), strict=True)))


def columns_of(
    post: "Posterior", variable: Variable, prob: float, limit: int | None = None
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The names and the statistics of a variable's first `limit` elements.

    An exact posterior's draws are independent, so it has no effective sample sizes or R-hat.
    """
    if variable.observed is not None and not len(variable.unknown_places):
        variable = replace(variable, observed=None, impute=None)
    name, places = variable.name, variable.unknown_places[:limit]
    keys = [*estimate_headings(prob), "mcse"]
    keys += ["ess_bulk", "ess_tail", "r_hat"] if post.closed_forms is None else ["exact"]
    if _has_exact_figures(post, variable):
        exact = (post.mean(name), post.sd(name), *post.interval(name, prob))
        columns = [np.ravel(values)[places] * 1.0 for values in exact]
        columns += [np.zeros(len(places)), np.ones(len(places), bool)]
    elif post.standard_error is not None:
        columns = [np.ravel(values)[places] * 1.0 for values in (post.mean(name), post.sd(name))]
        columns += [np.full(len(places), np.nan)] * (len(keys) - len(columns))
    else:
        columns = _from_draws(post, variable, prob, limit)
    return variable.element_names(places), dict(zip(keys, columns, strict=True))


def rounded(value: float, sd: float) -> str:
    """A value to the precision that its standard deviation warrants."""
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return "-" if math.isnan(value) else f"{value:.4g}"
    last_digit = math.floor(math.log10(sd)) - 1
    if -7 <= last_digit <= 6:
        return f"{value:z.{max(0, -last_digit)}f}"
    return f"{value:.{int(np.clip(math.floor(math.log10(max(abs(value), sd))) - last_digit, 1, 15))}e}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    full = [row for row in rows if len(row) > 1]
    widths = [max(len(row[at]) for row in full) for at in range(len(full[0]))]
    return [
        "  ".join(
            cell.rjust(width) if at else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=False))
        ).rstrip()
        for row in rows
    ]


def check_cells(columns: dict[str, np.ndarray], at: int) -> list[str]:
    if "exact" in columns:
        return ["exact" if columns["exact"][at] else f"{columns['mcse'][at]:.2g}"]
    return [
        f"{columns[key][at]:.{digits}f}".replace("nan", "-")
        for key, digits in (("ess_bulk", 0), ("r_hat", 3))
    ]


def _table(post: "Posterior", variables: list[Variable], favoured: Sequence[str]) -> list[str]:
    sizes = [len(variable.unknown_places) for variable in variables]
    limit = None if sum(sizes) <= _MOST_PRINTED_ROWS else _PRINTED_ELEMENTS_OF_A_LONG_VARIABLE
    rows = [
        ["", "mean", "sd", "2.5%", "97.5%", *(["ess", "r_hat"] if post.closed_forms is None else ["error"])]
    ]
    for variable, size in list(zip(variables, sizes, strict=True))[:_MOST_PRINTED_ROWS]:
        is_whole = variable.name in favoured and size <= _MOST_PRINTED_ROWS
        names, columns = columns_of(post, variable, 0.95, None if is_whole else limit)
        for at, name in enumerate(names):
            figures = [rounded(columns[key][at], columns["sd"][at]) for key in rows[0][1:5]]
            rows.append([printable(name), *figures, *check_cells(columns, at)])
        if size > len(names):
            rows.append([f"... and {size - len(names):,} more of {printable(variable.name)}; see summary()"])
    if len(variables) > _MOST_PRINTED_ROWS:
        rows.append([f"... and {len(variables) - _MOST_PRINTED_ROWS} more variables; see summary()"])
    return aligned(rows)


def verdict(post: "Posterior") -> str:
    if post.closed_forms is None:
        return str(post.diagnostics)
    return "The posterior is exact, and its draws are independent, so there is no convergence to check."


def text(post: "Posterior", model: Sequence[str] = (), favoured: Sequence[str] = ()) -> str:
    """`model` has lines that describe what was fitted. `favoured` variables are not cut short for others."""
    heading = f"Method: {post.method}, {post.chains} chain{'s' * (post.chains > 1)} of {post.draws:,} draws."
    if post.standard_error is not None:
        heading = f"Method: {post.method}, a point estimate. Its standard errors are under sd."
    shown = summarised(post)
    lines = [verdict(post), heading, *post.notes, *map(printable, model), "", *_table(post, shown, favoured)]
    if left_out := [variable.name for variable in of_interest(post) if variable not in shown]:
        lines.append(f"Too large to draw unasked: {', '.join(left_out[:_MOST_PRINTED_ROWS])}.")
    return "\n".join(lines)
