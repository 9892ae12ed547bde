"""Learning a network's tables from cases, as Dirichlet posteriors."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, tails_of, whole_number
from credent.inputs.columns import as_column
from credent.networks import dirichlet, gaps, graphs
from credent.networks.dirichlet import Tables
from credent.networks.drawn_answers import DrawnQuery, warn_if_correlated
from credent.networks.labelled import arrows_of, describe_row, names_in
from credent.networks.network import Network
from credent.networks.observations import is_file, marks_a_gap, named_columns, read_codes
from credent.seeds import seed_sequence

MOST_CELLS = 2**25
_CELLS_AT_ONCE = 2**19


def fit(
    network: Network,
    table: Any,
    prior: Any = "bdeu",
    *,
    ess: float | None = None,
    hidden: graphs.Names | None = None,
    seed: int | None = None,
) -> "FittedNetwork":
    """The network with the same arrows, and tables learned from a table of cases or its file.

    Args:
        prior: "bdeu" spreads `ess` imaginary cases (1 by default) evenly over each table. "tables" puts `ess`
            cases in each row, in the proportions of the network's own tables. A number is the count in every
            cell: "k2" is 1 and "jeffreys" 1/2. A mapping gives some nodes a prior or an array of their own.
        hidden: The nodes that have no column.
        seed: Sets the small random push that starts EM, if cells are missing.
    """
    if network.factors:
        raise ModelError("Only conditional tables can be learned, and this network has general factors.")
    cells = {node: np.prod(dirichlet.shape_of(network, node), dtype=float) for node in network.nodes}
    if sum(cells.values()) > MOST_CELLS:
        raise ModelError(
            f"The tables would have {sum(cells.values()):,.0f} cells, and the limit is {MOST_CELLS:,}. "
            f"Give '{max(cells, key=cells.__getitem__)}' fewer parents, or merge some states."
        )
    counts = dirichlet.prior_counts(network, prior, ess)
    nothing = _Seen(counts, counts, np.empty((0, len(network.nodes)), np.int64), 0, ())
    return FittedNetwork.after(network, nothing, table, hidden, seed)


def fit_graph(
    table: Any, parents: Mapping[str, Any], states: Mapping | None = None, **options: Any
) -> "FittedNetwork":
    """`fit`, from arrows alone. A node that is not in `states` has the values in its column, sorted."""
    arrows = arrows_of(parents, states or {})
    nodes, hidden = graphs.nodes_of(arrows), names_in(options.get("hidden"))
    known = dict(states or {})
    columns = named_columns(table, [node for node in nodes if node not in hidden])
    for node in (node for node in nodes if node not in known):
        if node in hidden:
            raise ModelError(f"List the states of the hidden node '{node}' in states=.")
        column = as_column(columns[node], node)
        found = (
            sorted(set(column.values[~column.missing()].tolist()))
            if column.categories is None
            else column.categories
        )
        known[node] = [
            int(state) if isinstance(state, float) and state.is_integer() else state
            for state in found
            if not (is_file(table) and marks_a_gap(state))
        ]
    return fit(Network.from_arrays({node: known[node] for node in nodes}, arrows, {}), columns, **options)


@dataclass(frozen=True)
class _Seen:
    """All that the posterior depends on."""

    prior: Tables
    counted: Tables  # The prior, plus the cases that can simply be counted.
    with_gaps: np.ndarray  # The other cases, which are kept whole.
    cases: int
    hidden: tuple[str, ...]

    def plus(self, network: Network, codes: np.ndarray) -> "_Seen":
        has_gap = (gaps.informative(network, codes) & (codes < 0)).any(axis=1)
        tallies = gaps.tally(network, codes[~has_gap])
        for node, tally in tallies.items():
            for *row, state in np.argwhere((tally > 0) & (self.prior[node] == 0))[:1]:
                parents = network.parents[node]
                where = describe_row(
                    node, parents, [network.states[p][at] for p, at in zip(parents, row, strict=True)]
                )
                raise DataError(
                    f"The cases include {node}={network.states[node][state]}, which the prior rules out in "
                    f"{where}. Give every cell a prior count above 0."
                )
        counted = {node: self.counted[node] + tally for node, tally in tallies.items()}
        with_gaps = np.concatenate([self.with_gaps, codes[has_gap]])
        return replace(self, counted=counted, with_gaps=with_gaps, cases=self.cases + len(codes))


class FittedNetwork(Network):
    """A network whose tables are posterior means, and which knows how uncertain they are.

    Attributes:
        counts: The Dirichlet parameters of each table: the prior plus the cases.
        exact: Whether the posterior is exactly those Dirichlets. It is not if a missing cell has an observed
            descendant. `counts` then has the expected counts of EM, and intervals come from a Markov chain.
        cases: How many rows it has learned from.
    """

    counts: Mapping[str, np.ndarray]
    exact: bool
    cases: int
    _seen: _Seen
    _log_of_gaps: float

    @classmethod
    def after(
        cls, network: Network, seen: _Seen, table: Any, hidden: Any, seed: int | None
    ) -> "FittedNetwork":
        hidden = seen.hidden if hidden is None else network.require_nodes(hidden)
        codes = read_codes(network, table, [node for node in network.nodes if node not in hidden])
        seen = replace(seen.plus(network, codes), hidden=hidden)
        fitted, counts = cls.__new__(cls), seen.counted
        fitted._seen, fitted._log_of_gaps = seen, 0.0
        fitted.exact, fitted.cases = not len(seen.with_gaps), seen.cases
        if not fitted.exact:
            counts, fitted._log_of_gaps = gaps.expected_counts(
                network, counts, seen.with_gaps, _start(network, seen, seed)
            )
        for array in counts.values():
            array.flags.writeable = False
        fitted.counts = dict(counts)
        fitted._fill(network.states, network.parents, dirichlet.means(counts), (), network.name)
        return fitted

    def update(
        self, table: Any, *, hidden: graphs.Names | None = None, seed: int | None = None
    ) -> "FittedNetwork":
        """The posterior of one fit to all the cases so far. `hidden` is as before, unless it is given."""
        return self.after(self, self._seen, table, hidden, seed)

    @cached_property
    def log_marginal_likelihood(self) -> float:
        """The log probability of the cases under the graph and the prior; a lower bound unless `exact`."""
        return dirichlet.log_gain(self._seen.prior, self._seen.counted) + self._log_of_gaps

    def query_draws(
        self,
        targets: Any = None,
        given: Mapping | None = None,
        do: Mapping | None = None,
        *,
        draws: int = 1000,
        seed: int | None = None,
    ) -> dict[str, dict[Any, np.ndarray]]:
        """A query under each posterior draw of the tables: `answer[node][state]` is an array."""
        draws = whole_number("draws", draws, error=ModelError)
        # The query under the mean tables refuses unknown names and impossible evidence.
        asked = list(self.query(targets, given=given, do=do))
        query = DrawnQuery(self, asked, self._layout.evidence(given, do))
        batches = self._drawn_logs(query.tables_needed(asked), draws, seed)
        parts = [{node: query.marginals(node, logs, size) for node in asked} for logs, size in batches]
        values = {node: np.hstack([part[node] for part in parts]) for node in asked}
        if not self.exact:
            warn_if_correlated(values)
        return {node: dict(zip(self.states[node], values[node], strict=True)) for node in asked}

    def interval(
        self,
        targets: Any = None,
        given: Mapping | None = None,
        do: Mapping | None = None,
        prob: float = 0.95,
        **options: Any,
    ) -> dict[str, dict[Any, tuple[float, float]]]:
        """Central credible intervals: `answer[node][state]` is (low, high). Options: draws, seed."""
        tails = tails_of(prob, ModelError)
        return {
            node: {state: tuple(np.quantile(draws, tails).tolist()) for state, draws in by_state.items()}
            for node, by_state in self.query_draws(targets, given, do, **options).items()
        }

    def _drawn_logs(self, nodes: list[str], draws: int, seed: int | None) -> Iterator[tuple[Tables, int]]:
        """Batches of draws of these nodes' tables, as logs with the draw first; and each batch's size."""
        generator, counts = np.random.default_rng(seed_sequence(seed, "tables")), self.counts
        seen = self._seen
        chain = (
            None
            if self.exact
            else gaps.Augmentation(self, seen.counted, seen.with_gaps, generator).logs_of_tables()
        )
        most = 1 + _CELLS_AT_ONCE // (1 + sum(counts[node].size for node in nodes))
        for start in range(0, draws, most):
            size = min(most, draws - start)
            if chain is None:
                repeated = {
                    node: np.broadcast_to(counts[node], (size, *counts[node].shape)) for node in nodes
                }
                yield {node: dirichlet.draw_logs(repeated[node], generator) for node in nodes}, size
            else:
                steps = [{node: logs[node] for node in nodes} for logs in itertools.islice(chain, size)]
                yield {node: np.stack([step[node] for step in steps]) for node in nodes}, size


def _start(network: Network, seen: _Seen, seed: int | None) -> Tables:
    """EM starts from the cases in which each family is complete.

    A family with none starts from the network's own table, so that the states of a hidden node keep their
    meanings. All are pushed a little, since EM leaves neither a zero nor tables that treat two states alike.
    """
    generator, weights = np.random.default_rng(seed_sequence(seed, "start")), {}
    for node, tally in gaps.tally(network, seen.with_gaps).items():
        counts = seen.counted[node] + tally
        push = generator.uniform(0.01, 0.1, counts.shape) / counts.shape[-1]
        is_unseen = np.array_equal(counts, seen.prior[node])
        weights[node] = ((network.tables.get(node, 0.0) if is_unseen else counts) + push) * (counts > 0)
    return dirichlet.means(weights)
