"""The results of many fits, as tables."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.errors import FitError, UnknownNameError, unknown_name
from credent.many.outcomes import Outcome
from credent.phrases import printable

if TYPE_CHECKING:
    import pandas as pd

_MOST_PRINTED_FAILURES, _MOST_PRINTED_ROWS = 5, 20


class Fits:
    """The results of `fit_many`. Iterating gives the groups' labels.

    table: a row for each element of each group's variables, with its group's verdict.
    groups: a row for each group.
    failures: by label, why a group's results are missing or must not be relied on.
    """

    def __init__(
        self, outcomes: Mapping[Hashable, Outcome], by: list[str], headings: list[str], seed: int
    ) -> None:
        self._outcomes, self._by, self._headings, self.seed = outcomes, by, headings, seed
        self.failures = {
            label: " ".join(each.diagnostics.problems)
            for label, each in outcomes.items()
            if not each.diagnostics.ok
        }
        self.ok = not self.failures

    def __len__(self) -> int:
        return len(self._outcomes)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._outcomes)

    @cached_property
    def groups(self) -> "pd.DataFrame":
        """The checks' figures are the worst of any variable. `shared` says whether it ran on shared code."""
        import pandas as pd

        labels, each = list(self._outcomes), self._outcomes.values()
        index = (
            pd.MultiIndex.from_tuples(labels, names=self._by)
            if len(self._by) > 1
            else pd.Index(labels, name=self._by[0], tupleize_cols=False)
        )
        checks = ("ok", "r_hat", "ess_bulk", "ess_tail", "divergences")
        columns: dict[str, Any] = {name: [getattr(o.diagnostics, name) for o in each] for name in checks}
        columns |= {"method": [o.method or "" for o in each], "shared": [o.is_shared for o in each]}
        return pd.DataFrame(columns | {"problem": [self.failures.get(label, "") for label in labels]}, index)

    @cached_property
    def table(self) -> "pd.DataFrame":
        """Indexed by group and variable. A group that raised an error has one row, with no estimates."""
        import pandas as pd

        each, empty = self._outcomes.values(), np.full((1, len(self._headings)), np.nan)
        owners = self.groups.iloc[np.repeat(np.arange(len(self)), [len(o.elements) or 1 for o in each])]
        levels = [owners.index.get_level_values(at) for at in range(len(self._by))]
        elements = [name for o in each for name in o.elements or [""]]
        table = pd.DataFrame(
            np.vstack([o.figures if o.elements else empty for o in each]),
            pd.MultiIndex.from_arrays([*levels, elements], names=[*self._by, "variable"]),
            self._headings,
        )
        return table.assign(ok=owners["ok"].to_numpy(), problem=owners["problem"].to_numpy())

    def summary(self, name: str | None = None) -> "pd.DataFrame":
        """The whole table, or a row for each group about one element, such as "b" or "beta[0]"."""
        if name is None:
            return self.table
        known = self.table.index.unique(-1).drop("", errors="ignore")
        if name not in known:
            raise unknown_name(name, list(known), "element")
        found = self.table.xs(name, level=-1).reindex(self.groups.index)
        return found.assign(ok=self.groups["ok"], problem=self.groups["problem"])

    def mean(self, name: str) -> "pd.Series":
        """By group, with NaN where the fit raised an error."""
        return self.summary(name)["mean"].rename(name)

    def sd(self, name: str) -> "pd.Series":
        """One element's standard deviation by group, as `mean` gives its mean."""
        return self.summary(name)["sd"].rename(name)

    def draws(self, label: Hashable) -> dict[str, np.ndarray]:
        """One group's kept variables, each by (chain, draw, ...)."""
        if label not in self._outcomes:
            raise UnknownNameError(f"There is no group {label!r}. The first is {next(iter(self))!r}.")
        outcome = self._outcomes[label]
        if outcome.method is None:
            raise FitError(f"Group {label!r} has no draws. {self.failures[label]}")
        if not outcome.draws:
            raise FitError("No draws were kept. Pass keep=True to fit_many, or the names of some variables.")
        return outcome.draws

    def verdict(self) -> str:
        """In words, whether every group passed its checks, and why any failed."""
        if self.ok:
            return f"Checks passed in {'the one group' if len(self) == 1 else f'all {len(self):,} groups'}."
        lines = [f"{len(self.failures):,} of {len(self):,} groups FAILED. Do not rely on their results."]
        for label, problem in list(self.failures.items())[:_MOST_PRINTED_FAILURES]:
            lines.append(printable(f"- {label}: {' '.join(problem.split())}"))
        return "\n".join(
            lines + ["See .failures for the rest."] * (len(self.failures) > _MOST_PRINTED_FAILURES)
        )

    def __repr__(self) -> str:
        shown = self.table.drop(columns=["problem", "ess_tail"])
        if len(shown) > _MOST_PRINTED_ROWS:
            rest = f"\n... and {len(shown) - _MOST_PRINTED_ROWS:,} more rows; see .table"
        else:
            rest = ""
        first = shown.head(_MOST_PRINTED_ROWS).round({"ess_bulk": 0}).rename(index=printable)
        return f"{self.verdict()}\n\n{first.to_string(float_format='{:.4g}'.format)}{rest}"
