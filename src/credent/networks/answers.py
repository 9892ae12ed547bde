"""What queries give back."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.errors import unknown_name
from credent.networks.layout import Layout, position_among
from credent.phrases import printable

if TYPE_CHECKING:
    import pandas as pd


class Marginal(dict):
    """One node's probabilities, by state."""

    node: str

    def __missing__(self, state: Any) -> float:
        return list(self.values())[position_among(tuple(self), state, self.node)]


class _ByNode(Mapping):
    """Numbers for some nodes' states, along the last axis of one array."""

    def __init__(self, layout: Layout, nodes: Sequence[str], values: np.ndarray, starts: np.ndarray) -> None:
        self._layout, self._nodes, self._values, self._starts = layout, dict.fromkeys(nodes), values, starts

    def _part(self, node: str) -> tuple[tuple, np.ndarray]:
        if node not in self._nodes and str(node) not in self._nodes:
            raise unknown_name(node, list(map(str, self._nodes)), "target")
        at = self._layout.number_of(node)
        return self._layout.states[at], self._values[..., self._starts[at] : self._starts[at + 1]]

    def __getitem__(self, node: str) -> Any:
        states, values = self._part(node)
        marginal = Marginal(zip(states, values.tolist(), strict=True))
        marginal.node = node
        return marginal

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return repr(dict(self))


class Answer(_ByNode):
    """Each target's marginal, as `answer[node][state]`.

    Attributes:
        log_evidence: The log probability of what was given, after any intervention. Gibbs sampling gives NaN.
        method: "exact", "weighting" or "gibbs". `exact` is whether it is the first.
        errors: Standard errors, as `errors[node][state]`; and `log_evidence_error`. Zero if exact.
        problem: Why estimates may be further off than their errors say. Empty if there is no sign of that.
    """

    def __init__(
        self,
        layout: Layout,
        nodes: Sequence[str],
        method: str,
        marginals: np.ndarray,
        log_evidence: float,
        errors: np.ndarray | None = None,
        log_evidence_error: float = 0.0,
        problem: str = "",
    ) -> None:
        super().__init__(layout, nodes, marginals, layout.starts)
        self.method, self.exact, self.problem, self._errors = method, method == "exact", problem, errors
        self.log_evidence, self.log_evidence_error = log_evidence, log_evidence_error

    @property
    def errors(self) -> Mapping[str, Marginal]:
        """Standard errors, indexed like the answer. They are 0 if it is exact."""
        errors = np.zeros_like(self._values) if self._errors is None else self._errors
        return _ByNode(self._layout, list(self), errors, self._starts)

    def _rows(self) -> list[tuple[str, Any, float, float]]:
        errors = self.errors
        return [
            (node, state, p, error)
            for node in self
            for (state, p), error in zip(self[node].items(), errors[node].values(), strict=True)
        ]

    def to_pandas(self) -> "pd.DataFrame":
        """A table with a row for each state of each node."""
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=["node", "state", "probability", "error"])

    def to_json(self) -> str:
        """The text that `credent query --json` prints."""

        def as_text(numbers: Mapping) -> dict:
            return {str(node): {str(state): p for state, p in row.items()} for node, row in numbers.items()}

        is_known = math.isfinite(self.log_evidence)
        document = {
            "method": self.method,
            "exact": self.exact,
            "log_evidence": self.log_evidence if is_known else None,
            "marginals": as_text(self),
        }
        if not self.exact:
            error = self.log_evidence_error if is_known else None
            document |= {"errors": as_text(self.errors), "log_evidence_error": error, "problem": self.problem}
        return json.dumps(document, indent=2, allow_nan=False)

    def __repr__(self) -> str:
        rows = [(printable(node), printable(state), p, error) for node, state, p, error in self._rows()]
        left, middle = (max((len(str(row[at])) for row in rows), default=0) for at in (0, 1))
        lines, previous = [f"Not reliable. {printable(self.problem)}"] if self.problem else [], None
        for node, state, p, error in rows:
            number = f"{p:.6f}" if p >= 1e-4 or not p else f"{p:.2e}"
            line = f"{node if node != previous else '':{left}}  {state:{middle}}  {number}"
            lines.append(line if self.exact else f"{line} ± {error:.6f}")
            previous = node
        verdict = {"exact": "Exact.", "weighting": "By likelihood weighting.", "gibbs": "By Gibbs sampling."}
        evidence = f" Log probability of the evidence: {round(self.log_evidence, 6) + 0.0:.6f}"
        evidence += "." if self.exact else f" ± {self.log_evidence_error:.6f}."
        return "\n".join([*lines, verdict[self.method] + evidence * math.isfinite(self.log_evidence)])


class CaseAnswers(_ByNode):
    """`answers[node]` is a pandas table with a row for each case and a column for each state.

    `log_evidence` holds each case's log probability.
    """

    exact = True
    log_evidence: np.ndarray
    index: Any = None

    def __getitem__(self, node: str) -> "pd.DataFrame":
        import pandas as pd

        states, values = self._part(node)
        return pd.DataFrame(values, self.index, pd.Index(states, name=node, tupleize_cols=False))

    def __repr__(self) -> str:
        return f"<Answers for {len(self.log_evidence):,} cases and {len(self):,} nodes>"


class Explanation(dict):
    """The most probable states, by node. `probability` is theirs given the evidence."""

    log_probability: float
    # The nodes that were left out because they are observed or set.
    known: dict

    def __missing__(self, node: Any) -> Any:
        for name, states in product((node, str(node)), (self, self.known)):
            if name in states:
                return states[name]
        raise unknown_name(node, list(map(str, self)), "target")

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)
