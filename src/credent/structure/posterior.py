"""What users hold: a posterior over graphs."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from credent.errors import FitError, whole_number
from credent.networks.graphs import EquivalenceClass, Parents, parents_first
from credent.networks.labelled import names_in
from credent.results.diagnostics import Diagnostics
from credent.results.posterior import Estimate
from credent.seeds import seed_sequence
from credent.structure import averaging, directions, text
from credent.structure.averaging import AveragedAnswer, Contrast, Effect
from credent.structure.data import Cases
from credent.structure.exact import ExactGraphs
from credent.structure.linear import LinearModels
from credent.structure.prior import GraphPrior, named_parents
from credent.structure.sampler import SampledGraphs
from credent.structure.scores import Scorer, score_families

if TYPE_CHECKING:
    import pandas as pd

    from credent.plots.diagram import Diagram

# An exact blanket costs a sum over all graphs for each pair.
_MOST_NODES_FOR_ALL_BLANKETS = 12
# These are enough to tell whether most graphs with an edge could reverse it.
_DRAWS_FOR_DIRECTIONS = 300


class Settings(NamedTuple):
    score: str
    ess: float
    prior: str | float
    max_parents: int | None
    draws: int
    seed: int


class GraphPosterior:
    """Printing it gives the verdict and the probable edges.

    Attributes:
        nodes: The variables. `notes` says what was done to the table to get them, and `rows` counts its rows.
        method: "exact" or "mcmc". `exact` is whether it is the first.
        diagnostics: `ok` is false if the chains disagree, and `problems` then says how.
        error: The largest standard error of an edge's probability, which is 0 if exact.
    """

    def __init__(
        self,
        cases: Cases,
        scorer: Scorer,
        prior: GraphPrior,
        found: ExactGraphs | SampledGraphs,
        settings: Settings,
    ) -> None:
        self._cases, self._scorer, self._prior, self._found = cases, scorer, prior, found
        self.nodes, self.notes, self.rows, self.settings = (
            cases.names,
            cases.notes,
            len(cases.values),
            settings,
        )
        self.exact = isinstance(found, ExactGraphs)
        self.method = "exact" if self.exact else "mcmc"
        self.diagnostics, self.error = Diagnostics(), 0.0
        if isinstance(found, SampledGraphs):
            self.diagnostics, self.error = Diagnostics(found.problems(self.nodes)), float(found.errors.max())

    def _draw(self, count: int, seed: int | None = None) -> np.ndarray:
        return self._found.draw(count, seed_sequence(self.settings.seed if seed is None else seed, "graphs"))

    @cached_property
    def _graphs(self) -> np.ndarray:
        return self._draw(self.settings.draws)

    @cached_property
    def _ancestors(self) -> np.ndarray:
        if isinstance(self._found, ExactGraphs):
            return self._found.ancestors
        return averaging.paths(self._graphs).mean(axis=0)

    @cached_property
    def _blankets(self) -> np.ndarray:
        if not self.exact or len(self.nodes) > _MOST_NODES_FOR_ALL_BLANKETS:
            return averaging.blankets(self._graphs)
        upper = np.zeros(self._found.edges.shape)
        for one, other in zip(*np.triu_indices(len(upper), 1), strict=True):
            upper[one, other] = self.blanket_probability(self.nodes[one], self.nodes[other])
        return upper + upper.T

    @cached_property
    def _models(self) -> Any:
        from credent.structure.tables import TableModels

        return (
            LinearModels(self._cases)
            if self._cases.states is None
            else TableModels(self._cases, self.settings.ess)
        )

    def _pair(self, first: str, second: str) -> tuple[int, int]:
        return self._cases.index(first), self._cases.index(second)

    def edge_probability(self, parent: str, child: str) -> float:
        """The probability of the edge parent -> child."""
        return float(self._found.edges[self._pair(parent, child)])

    def adjacency_probability(self, first: str, second: str) -> float:
        """The probability of an edge between the two, either way."""
        return min(self.edge_probability(first, second) + self.edge_probability(second, first), 1.0)

    def ancestor_probability(self, ancestor: str, descendant: str) -> float:
        """The probability of a directed path: that the first affects the second, directly or not."""
        return float(self._ancestors[self._pair(ancestor, descendant)])

    def blanket_probability(self, first: str, second: str) -> float:
        """The probability that each is in the other's Markov blanket."""
        one, other = self._pair(first, second)
        if one == other:
            return 0.0
        if isinstance(self._found, ExactGraphs):
            return self._found.blanket(one, other)
        return float(self._blankets[one, other])

    def matrix(self, feature: str = "edge") -> np.ndarray:
        """The probability of an "edge", "adjacency", "ancestor" or "blanket", for all pairs of `nodes`."""
        edges = self._found.edges
        features = {
            "edge": edges.copy,
            "adjacency": lambda: np.minimum(edges + edges.T, 1.0),
            "ancestor": lambda: self._ancestors.copy(),
            "blanket": lambda: self._blankets.copy(),
        }
        if feature not in features:
            raise FitError(f"{feature!r} is not a feature of graphs. Choose from {', '.join(features)}.")
        return features[feature]()

    def probabilities(self, feature: str = "edge") -> "pd.DataFrame":
        """`matrix` with labels. An edge or a path runs from the row to the column."""
        import pandas as pd

        return pd.DataFrame(
            self.matrix(feature), pd.Index(self.nodes, name="from"), pd.Index(self.nodes, name="to")
        )

    def links(self, least: float = 0.1) -> list[directions.Link]:
        """The pairs that are joined with at least this probability, and what is known of their direction."""
        graphs = self._draw(_DRAWS_FOR_DIRECTIONS)
        return directions.links(self._cases, self._scorer, self._prior, self._found.edges, graphs, least)

    def summary(self, least: float = 0.1) -> "pd.DataFrame":
        """`links` as a table."""
        import pandas as pd

        rows = [(*link[:2], link.adjacency, *link[2:4], str(link.direction)) for link in self.links(least)]
        return pd.DataFrame(rows, columns=["from", "to", "adjacency", "forward", "backward", "direction"])

    def sample(self, draws: int = 1000, seed: int | None = None) -> list[dict[str, tuple[str, ...]]]:
        """Graphs, each as every node's parents. They are independent if the method is exact."""
        return [named_parents(self.nodes, graph) for graph in self._draw(whole_number("draws", draws), seed)]

    def best(self) -> Any:
        """The most probable graph with its parameters: a `Network`, or for numbers a `LinearNetwork`."""
        return self._models.network(self._found.best)

    def equivalence_class(self) -> EquivalenceClass:
        """The graphs that no data from the same experiments could tell from the best one."""
        return directions.indistinguishable(self._cases, self._scorer, self._found.best)

    def log_score(self, graph: Any = None) -> float:
        """The log marginal likelihood, or BIC, of a network or a dict of parents. By default, the best's."""
        parents: Parents = (
            named_parents(self.nodes, self._found.best) if graph is None else getattr(graph, "parents", graph)
        )
        if not hasattr(parents, "items"):
            raise FitError("Give the graph as a network, or as a dict from each node to its parents.")
        above = {
            self._cases.index(n): sorted(set(map(self._cases.index, names_in(p)))) for n, p in parents.items()
        }
        parents_first({node: names_in(each) for node, each in parents.items()})
        families = (np.array([above.get(node, [])], np.int16) for node in range(len(self.nodes)))
        return float(sum(score_families(self._scorer, node, each)[0] for node, each in enumerate(families)))

    def log_evidence(self) -> Estimate:
        """The log probability of the table, averaged over the prior. Numbers count in standard units."""
        if not isinstance(self._found, ExactGraphs):
            raise FitError(
                "Chains do not give the evidence. Use method='exact', with fewer columns if need be."
            )
        return Estimate(self._found.log_evidence, 0.0)

    def query(self, targets: Any = None, given: Any = None, do: Any = None) -> AveragedAnswer:
        """What to expect of a new case, averaged over graphs. With no targets: of every variable."""
        return self._models.query(self._graphs, *averaging.checked_question(self._cases, targets, given, do))

    def effect(self, cause: str, outcome: str, change: Any = None, state: Any = None) -> Effect:
        """What setting `cause` does to `outcome`, with the uncertainty of both graph and parameters.

        `change` is the cause's (old, new) value: by default a rise of 1, or from its first state to its last.
        For categories the effect is on the probability of `state`, by default the outcome's last.
        """
        start, end = self._pair(cause, outcome)
        if start == end:
            raise FitError(f"'{cause}' is both the cause and the outcome. Name two variables.")
        if change is not None and len(names_in(change)) != 2:
            raise FitError(f"change= is a pair, the old value and the new, but it is {change!r}.")
        random = np.random.default_rng(seed_sequence(self.settings.seed, "effects"))
        question = Contrast(self.nodes[start], self.nodes[end], names_in(change), state)
        return self._models.effect(self._graphs, question, random)

    def graph(self, least: float = 0.5) -> "Diagram":
        """A picture of `links`, in which a dashed line has no known direction."""
        from credent.structure.report import diagram

        return diagram(self.nodes, self.links(least))

    def report(self, path: str | os.PathLike) -> None:
        """Write one HTML file with the verdict, the graph and the matrix of edge probabilities."""
        from credent.structure.report import page

        page(self).save(path)

    def to_json(self) -> str:
        """The text that `credent learn --json` prints."""
        return text.as_json(self)

    def __repr__(self) -> str:
        return text.as_text(self)
