"""Gives a loaded posterior its model, and with it whatever was too large to save."""

from collections.abc import Callable

import numpy as np

from credent.language.statement import Statement
from credent.results.draws import Variable, variables_of
from credent.results.origin import checked_statement
from credent.results.posterior import Posterior


def _completed(post: Posterior, statement: Statement, absent: set[str]) -> dict[str, Variable]:
    # Imported only here, since most files need neither the planner nor the compiler.
    from credent.fitting.completion import Completion
    from credent.fitting.strategy import strategy_of
    from credent.fitting.unstacking import declared_variables

    strategy = strategy_of(statement, post.options)
    sites, planned, stacking = strategy.sites, strategy.planned(statement), strategy.stacking
    unknown = {site.name for site in sites.latents} | (
        planned.joint.random.keys() - planned.observations.keys()
    )
    unknown |= {node.attr for record in sites.eliminated for node in record.variables}

    def draws_of(name: str) -> np.ndarray:
        return post.variables[name].flat

    if stacking is None:
        saved = {name: draws_of(name) for name in unknown - absent}
    else:
        saved = {name: stacking.draws(name, draws_of) for name in unknown - set(stacking.names_for(absent))}
    variables = Completion(planned, saved, sites.eliminated, post.chains * post.draws, post.seed).variables()
    return variables if stacking is None else declared_variables(stacking, variables, None)


def attach(post: Posterior, function: Callable) -> None:
    statement = checked_statement(post, function)
    absent = {name for name, variable in post.variables.items() if not variable.is_available}
    if absent.isdisjoint(statement.joint.random):
        again = variables_of(statement, lambda node: post.variables[node.attr].flat, is_posterior=True)
    else:
        again = _completed(post, statement, absent)
    post.variables = {**post.variables, **{name: again[name] for name in absent}}
    post.problem = lambda: statement
