"""The questions that a network answers from its numbers."""

import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.contraction.elimination import MEMORY
from credent.engines.random import new_stream
from credent.errors import FitError, whole_number
from credent.networks import approximate, cases, joints, observations, sampling
from credent.networks.answers import Answer, CaseAnswers, Explanation
from credent.networks.exact import Question
from credent.networks.layout import Layout
from credent.networks.parts import Parts
from credent.seeds import seed_sequence

if TYPE_CHECKING:
    import pandas as pd

_ESTIMATORS = {"weighting": approximate.weighting, "gibbs": approximate.gibbs}


class Queries(Parts):
    """The methods of `Network` that need inference."""

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self)

    def _question(self, given: Any, do: Any, memory: float) -> Question:
        if not (isinstance(memory, numbers.Real) and memory > 0):
            raise FitError(f"memory= is a number of bytes, such as 4e9, but it is {memory!r}.")
        return Question(self._layout, self._layout.evidence(given, do), memory)

    def _targets(self, targets: Any) -> tuple[Sequence[str], Sequence[int]]:
        if isinstance(targets, Mapping):
            raise FitError("The first argument lists the nodes to ask about. Pass evidence as given={...}.")
        if targets is None:
            return self.nodes, range(len(self.nodes))
        nodes = self.require_nodes(targets)
        return nodes, [self._layout.number[node] for node in nodes]

    def query(
        self,
        targets: Any = None,
        given: Any = None,
        do: Mapping | None = None,
        *,
        method: str = "exact",
        draws: int = 100_000,
        seed: int | None = None,
        memory: float = MEMORY,
    ) -> Answer:
        """Each target's marginal, as `answer[node][state]`. With no targets: every node's.

        The methods "weighting" and "gibbs" estimate them from `draws` draws, with standard errors.
        """
        nodes, numbered = self._targets(targets)
        if not nodes:
            nodes, numbered = self._targets(None)
        question = self._question(given, do, memory)
        if method == "exact":
            return Answer(self._layout, nodes, method, *question.marginals(numbered))
        if method not in _ESTIMATORS:
            raise FitError(f"method={method!r} is not available. Choose exact, weighting or gibbs.")
        draws = whole_number("draws", draws, least=2)
        estimates = _ESTIMATORS[method](question, numbered, draws, _stream(seed, method))
        if estimates.problem:
            warnings.warn(estimates.problem, RuntimeWarning, stacklevel=2)
        return Answer(self._layout, nodes, method, *estimates)

    def query_cases(
        self, table: Any, targets: Any = None, do: Mapping | None = None, *, memory: float = MEMORY
    ) -> CaseAnswers:
        """Exact marginals for each row of a table or its file, whose filled cells are that row's evidence."""
        fixed, codes = self._question(None, do, memory).evidence.fixed, observations.codes_of(self, table)
        answers = cases.answer_cases(self._layout, codes, self._targets(targets)[0], fixed, memory)
        answers.index = table.index if hasattr(table, "iloc") else None
        return answers

    def joint(
        self, targets: Any = None, given: Any = None, do: Mapping | None = None, *, memory: float = MEMORY
    ) -> joints.Joint:
        """The targets' joint distribution. Its `table` has one axis for each, in that order."""
        nodes, numbered = self._targets(targets)
        table, log_evidence = self._question(given, do, memory).joint(numbered)
        return joints.Joint({node: self.states[node] for node in nodes}, table, log_evidence)

    def probability(
        self, event: Mapping, given: Any = None, do: Mapping | None = None, *, memory: float = MEMORY
    ) -> float:
        """The probability that each node of `event` is in that state, or set of states. It may be zero."""
        return self._question(given, do, memory).probability(self._layout.evidence(event, None))

    def log_evidence(self, given: Any = None, do: Mapping | None = None, *, memory: float = MEMORY) -> float:
        """The log probability of the evidence, which is -inf if it is impossible."""
        return self._question(given, do, memory).log_evidence()

    def expectation(
        self,
        function: Callable[[Mapping], Any] | str,
        given: Any = None,
        do: Mapping | None = None,
        *,
        memory: float = MEMORY,
    ) -> float:
        """The mean of a node, or of `function(values)`, where `values[node]` is an array of its states."""
        if isinstance(function, str):
            return self.joint(function, given, do, memory=memory).mean(function)
        return joints.expectation(lambda nodes: self.joint(nodes, given, do, memory=memory), function)

    def most_probable(
        self, targets: Any = None, given: Any = None, do: Mapping | None = None, *, memory: float = MEMORY
    ) -> Explanation:
        """The most probable joint state of the targets, with the other nodes summed out.

        With no targets: of every node that is neither observed nor set. Those can still be looked up.
        """
        question, (nodes, numbered) = self._question(given, do, memory), self._targets(targets)
        codes, log_weight = question.most_probable(numbered)
        known = question.evidence.seen | question.evidence.fixed if targets is None else {}
        pairs = zip(nodes, numbered, strict=True)
        explanation = Explanation(
            {node: self.states[node][codes[at]] for node, at in pairs if at not in known}
        )
        explanation.known = {self.nodes[at]: self._layout.states[at][code] for at, code in known.items()}
        explanation.log_probability = min(0.0, log_weight - question.log_evidence())
        return explanation

    def simulate(
        self,
        draws: int = 1000,
        seed: int | None = None,
        *,
        given: Any = None,
        do: Mapping | None = None,
        memory: float = MEMORY,
    ) -> "pd.DataFrame":
        """Independent cases, exact under evidence too, as a table with a categorical column a node."""
        question, draws = self._question(given, do, memory), whole_number("draws", draws, least=0)
        columns = sampling.simulate(question, draws, _stream(seed, "simulation"))
        return observations.table_of(self._layout, columns)

    def expected_counts(
        self, codes: np.ndarray, weights: np.ndarray | None = None, *, memory: float = MEMORY
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """For each table, how often cases are expected in each cell; and each case's log probability.

        `codes` is from `codes_of`. An impossible case has log probability -inf, and adds no counts.
        """
        weights = np.ones(len(codes)) if weights is None else np.ascontiguousarray(weights, float)
        flat, logs = cases.expected_counts(self._layout, codes, weights, memory)
        return {
            node: flat[self._layout.number[node]].reshape(t.shape) for node, t in self.tables.items()
        }, logs

    def independent(
        self, first: Any, second: Any, given: Any = (), tolerance: float = joints.TOLERANCE
    ) -> bool:
        """Whether the numbers make nodes, or sets of nodes, independent at every state of those `given`."""
        first, second, given = map(self.require_nodes, (first, second, given))
        return self.joint([*first, *second, *given]).independent(first, second, given, tolerance)


def _stream(seed: int | None, purpose: str) -> np.ndarray:
    return new_stream(seed_sequence(seed, purpose))
