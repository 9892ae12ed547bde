"""The posterior after more data: from the new rows alone where it is exact, else from all of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from credent.errors import CredentError
from credent.fitting.fit import fit
from credent.fitting.updating.batch import sorted_out
from credent.fitting.updating.exact_update import updated_exactly
from credent.fitting.updating.joining import joined
from credent.fitting.updating.sequence_update import filtered_on
from credent.graph.clock import Stopwatch
from credent.language.history import History
from credent.results.posterior import Posterior
from credent.seeds import resolve_seed, seed_sequence


def _next_seed(seed: int) -> int:
    return int(seed_sequence(seed, "update").generate_state(1, np.uint64)[0]) >> 1


def update(post: Posterior, table: Any, keywords: Mapping[str, Any]) -> Posterior:
    old = post.history or History.of(post.statement("update"))
    batch = sorted_out(old, table, keywords)
    seed = batch.options.get("seed")
    seed = _next_seed(post.seed) if seed is None else resolve_seed(seed)
    options = replace(batch.applied_to(post.options), seed=seed)
    if (continued := filtered_on(post, old, batch, options)) is not None:
        return continued
    # Only a trace of all the rows gives all the labels, or the shape of a variable with no observations yet.
    if old.is_window or (any(old.reach.values()) and not old.observations.keys() >= batch.observed.keys()):
        old = History.of(old.statement)
    both = joined(old, batch)
    if (exact := updated_exactly(post, old, both, options)) is not None:
        return exact
    try:
        statement = both.history.statement
    except CredentError as error:
        error.args = (f"With the new data joined to the end of the old: {error}",)
        raise
    return fit(statement, options, Stopwatch(statement.stopwatch), post.tuning)
