"""The result of a calibration, and its verdict in plain words."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from credent.calibration.ranks import ELEMENTS, LEVEL, LIKELIHOOD, SPREAD, Quantity
from credent.calibration.uniformity import (
    BIASED,
    INTERVAL,
    MISSHAPEN,
    TOO_NARROW,
    TOO_WIDE,
    Finding,
    findings_of,
    least_visible,
)
from credent.errors import unknown_name, whole_number
from credent.phrases import printable
from credent.results.posterior import Posterior
from credent.results.summary import aligned

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A few data sets from the far tails of a prior may defeat a sampler that suits the model.
_MOST_FAILING = 0.1
_MOST_SHOWN, _MOST_PLOTTED = 20, 9
_MEANINGS = {
    (SPREAD, TOO_NARROW): "over all its elements, the truth lies further out than the draws do",
    (SPREAD, TOO_WIDE): "over all its elements, the draws lie further out than the truth does",
    (LIKELIHOOD, TOO_NARROW): "draws have a higher log likelihood than the truth, as if data counted twice",
    (LIKELIHOOD, TOO_WIDE): "draws have a lower log likelihood than the truth, as if data were ignored",
}


@dataclass(frozen=True)
class Outcome:
    """One simulation. If it raised an error it has no `method` and no ranks, and the error is its problem."""

    ranks: Mapping[Quantity, np.ndarray]
    method: str | None
    problems: tuple[str, ...] = ()


class Calibration:
    """Printing it gives the verdict.

    problems: a sentence for each reason why it is not `ok`.
    methods: how many fits each method made.
    faults: by variable, or "log likelihood": "biased", "too narrow", "too wide" or "misshapen".
    ranks: for each quantity, the truth's ranks from 0 to 1, by (simulation that was fitted, element).
    findings: for each quantity, its ranks and what the tests make of them.
    failed: by the number of a simulation, why its fit failed its own checks. Such fits are ranked too.
    errors: by the number of a simulation, why it could not be drawn or fitted.
    """

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        elements: Mapping[str, Sequence[str]],
        false_alarm_rate: float,
        seed: int,
        repeat: Callable[[int], tuple[dict[str, np.ndarray], Posterior]],
    ) -> None:
        self.simulations, self.false_alarm_rate, self.seed = len(outcomes), false_alarm_rate, seed
        self._elements, self._repeat = elements, repeat
        fitted = [outcome for outcome in outcomes if outcome.method]
        self.methods = dict(Counter(outcome.method for outcome in fitted).most_common())
        self.failed = {at: o.problems[0] for at, o in enumerate(outcomes) if o.method and o.problems}
        self.errors = {at: o.problems[0] for at, o in enumerate(outcomes) if not o.method}
        ranks = {quantity: np.stack([o.ranks[quantity] for o in fitted]) for quantity in fitted[0].ranks}
        self.findings = findings_of(ranks, false_alarm_rate)
        self.ranks = {str(quantity): own for quantity, own in ranks.items()}
        # A variable's first quantity to fail is the most direct: a bias, for one, also adds to the spread.
        self._at_fault: dict[str, Quantity] = {}
        for quantity, finding in self.findings.items():
            if finding.fault:
                self._at_fault.setdefault(quantity.variable, quantity)
        self.faults = {name: self.findings[quantity].fault for name, quantity in self._at_fault.items()}
        self.problems = (*map(self._sentence, self._at_fault.values()), *self._unfitted())
        self.problems += tuple(self._failing()) if len(self.failed) > _MOST_FAILING * len(fitted) else ()

    @property
    def ok(self) -> bool:
        """Whether nothing is at fault, every data set was fitted, and nine fits in ten passed checks."""
        return not self.problems

    def _names(self, quantity: Quantity) -> Sequence[str]:
        return self._elements[quantity.variable] if quantity.kind == ELEMENTS else [str(quantity)]

    def _sentence(self, quantity: Quantity) -> str:
        finding = self.findings[quantity]
        at, fault, others = finding.worst, finding.fault, np.count_nonzero(finding.faults) - 1
        subject = {
            ELEMENTS: self._names(quantity)[at],
            LEVEL: f"The sum of the elements of {quantity.variable}",
            SPREAD: quantity.variable,
            LIKELIHOOD: "The posterior",
        }[quantity.kind]
        if fault == MISSHAPEN:
            meaning = f"the ranks of {self._names(quantity)[at]} are not uniform"
        elif fault == BIASED:
            side = "high" if finding.bias[at] > 0 else "low"
            meaning = f"its draws are too {side}, by about {abs(finding.bias[at]):.2f} standard deviations"
        else:
            held = f"its {INTERVAL:.0%} intervals hold the truth {finding.coverage[at]:.0%} of the time"
            meaning = _MEANINGS.get((quantity.kind, fault), held)
        more = f" {others:,} more of its elements fail{'s' * (others == 1)}." if others else ""
        return printable(f"{subject} is {fault}: {meaning}.{more}")

    def _counted(self, reasons: Mapping[int, str], what: str) -> Iterator[str]:
        for number in list(reasons)[:1]:
            count = f"{len(reasons):,} of the {self.simulations:,}"
            yield f"{count} {what}. In simulation {number}: {reasons[number]}"

    def _unfitted(self) -> Iterator[str]:
        return self._counted(self.errors, "data sets could not be drawn or fitted, and have no ranks")

    def _failing(self) -> Iterator[str]:
        return self._counted(self.failed, "fits failed their own checks, and are ranked with the rest")

    def verdict(self) -> str:
        """The outcome in words, without the table."""
        extent = f"{self.simulations:,} simulations, fitted by {' and '.join(map(str, self.methods))}"
        lines = [f"Calibration passed: {extent}." if self.ok else f"CALIBRATION FAILED in {extent}."]
        lines += [f"- {problem}" for problem in self.problems]
        lines += [note for note in self._failing() if note not in self.problems]
        bias, width = least_visible(self.findings[Quantity(LIKELIHOOD, LIKELIHOOD)])
        reach = (
            f" A bias under {bias:.2f} sd, or a width off by a factor under {width:.2f}, may go unseen."
            * self.ok
        )
        alarms = f"A correct fit is found at fault at most {100 * self.false_alarm_rate:g}% of the time."
        return "\n".join([*lines, alarms + reach])

    def _in_order(self) -> list[Quantity]:
        return sorted(self.findings, key=lambda q: (not self.findings[q].fault, q.kind != LIKELIHOOD))

    def __str__(self) -> str:
        rows = [["", "bias", "width", "coverage", "p", "fault"]]
        for quantity in self._in_order()[:_MOST_SHOWN]:
            finding, names = self.findings[quantity], self._names(quantity)
            at = finding.worst
            name = printable(names[at]) + f", the worst of {len(names):,}" * (len(names) > 1)
            figures = f"{finding.bias[at]:z.2f}", f"{finding.width[at]:.2f}", f"{finding.coverage[at]:.0%}"
            rows.append([name, *figures, f"{finding.p_values[at]:.2g}", finding.fault])
        if (more := len(self.findings) - _MOST_SHOWN) > 0:
            rows.append([f"... and {more:,} more in summary()"])
        return "\n".join([self.verdict(), "", *aligned(rows)])

    __repr__ = __str__

    def summary(self) -> "pd.DataFrame":
        """A row for each element and each pooled quantity. docs/calibration.md describes the columns."""
        import pandas as pd

        def table(quantity: Quantity, found: Finding) -> pd.DataFrame:
            figures = {"bias": found.bias, "width": found.width, "coverage": found.coverage}
            return pd.DataFrame(figures | {"p": found.p_values, "fault": found.faults}, self._names(quantity))

        return pd.concat([table(*pair) for pair in self.findings.items()])

    def plot(self, *names: str) -> "Figure":
        """How far the ranks are from uniform, for these variables, or else the faults and a few more."""
        from credent.calibration.plot import figure

        known = list(dict.fromkeys(quantity.variable for quantity in self.findings))
        for name in set(names).difference(known):
            raise unknown_name(name, known, "ranked variable")
        chosen = [q for q in self.findings if q.variable in names] or self._in_order()[:_MOST_PLOTTED]
        return figure({quantity: self.findings[quantity] for quantity in chosen})

    def repeat(self, number: int) -> tuple[dict[str, np.ndarray], Posterior]:
        """One simulation again: the true value of every variable, the data included, and the fit."""
        return self._repeat(whole_number("The number of a simulation", number, 0, self.simulations - 1))
