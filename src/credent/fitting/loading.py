"""Gives a loaded posterior its model, and with it whatever was too large to save."""

import os
from collections.abc import Callable

from credent.language.statement import Statement
from credent.results.draws import Variable, variables_of
from credent.results.origin import checked_statement
from credent.results.posterior import Posterior


def _completed(post: Posterior, statement: Statement, absent: set[str]) -> dict[str, Variable]:
    # Imported only here, since most files need neither the planner nor the compiler.
    from credent.fitting.completion import Completion
    from credent.fitting.strategy import strategy_for

    options = post.options
    sites = strategy_for(statement, options.method, options.rewrite, options.device).sites
    unknown = {site.name for site in sites.latents} | (
        statement.joint.random.keys() - statement.observations.keys()
    )
    unknown |= {node.attr for record in sites.eliminated for node in record.variables}
    saved = {name: post.variables[name].flat for name in unknown - absent}
    return Completion(statement, saved, sites.eliminated, post.chains * post.draws, post.seed).variables(
        absent
    )


def attach(post: Posterior, function: Callable) -> None:
    statement = checked_statement(post, function)
    absent = {name for name, variable in post.variables.items() if not variable.is_available}
    if absent.isdisjoint(statement.joint.random):
        again = variables_of(statement, lambda node: post.variables[node.attr].flat, is_posterior=True)
    else:
        again = _completed(post, statement, absent)
    post.variables = {**post.variables, **{name: again[name] for name in absent}}
    post.problem = lambda: statement


def load_posterior(path: str | os.PathLike, function: Callable | None) -> Posterior:
    from credent.results.checked_file import interpreting
    from credent.results.storage import load

    post = load(path)
    if function is not None:
        attach(post, function)
    elif post.saved is not None and post.saved.formula is not None:
        from credent.formula.regression import restored

        with interpreting(path, "a formula's fit"):
            return restored(post)
    return post
