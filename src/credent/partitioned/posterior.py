"""The posterior of a fit to a partitioned table. It has no variable with an entry for each row.

Its file holds the survey's sample where an updated posterior's holds the first fit's inputs, and the whole
table's summaries among the stand-ins, under names that no variable can have.
"""

import copy
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from credent.errors import CredentError, DataError, ModelError
from credent.fitting.model import PARTITIONED
from credent.language.statement import Statement, input_defaults
from credent.partitioned.whole_table import WholeTable
from credent.results.draws import Draws, Variable, variables_of
from credent.results.origin import checked_statement, origin_of
from credent.results.posterior import Posterior

_SUMMARY = "_summary {}"


def _on_sample(post: Posterior, sample: Statement) -> Posterior:
    """An ordinary posterior with the sample for its data, good only for predictions and fingerprints."""

    def for_fingerprint(variable: Variable) -> Variable:
        values = np.zeros(variable.shape) if variable.observed is None else np.nan_to_num(variable.observed)
        return replace(variable, two_draws=lambda: np.stack([values, values]))

    declared = variables_of(sample, lambda node: sample.observations[node.attr].values[None], True)
    view = copy.copy(post)
    view.__class__, view.problem = Posterior, lambda: sample
    view.variables = {name: for_fingerprint(v) for name, v in declared.items()} | dict(post.variables)
    return view


class PartitionedPosterior(Posterior):
    def __init__(self, post: Posterior, sample: Statement | None, columns: Collection[str]) -> None:
        vars(self).update(vars(post))
        # With no problem, plots and reports show the draws alone, and never pass the sample off as data.
        self.problem, self._sample, self._columns = None, sample, columns

    @classmethod
    def of(
        cls,
        post: Posterior,
        sample: Statement,
        by_row: set[str],
        summaries: Sequence[np.ndarray],
        note: str,
        explanation: Callable[[], str],
    ) -> "PartitionedPosterior":
        """From the fit in which something else stood for the declarations `by_row`."""
        assert isinstance(sample.function, WholeTable)
        result, columns = cls(post, sample, list(sample.function.inputs)), sample.function.inputs
        result.variables = {name: v for name, v in post.variables.items() if name not in by_row}
        result._dropped -= by_row
        result.notes = (note, *post.notes)
        result._explanation = explanation
        origin = origin_of(_on_sample(result, sample))
        kept = {PARTITIONED: np.ones(1)} | {_SUMMARY.format(at): value for at, value in enumerate(summaries)}
        result.saved = replace(
            origin,
            inputs={name: value for name, value in origin.inputs.items() if name not in columns},
            first_inputs={name: origin.inputs[name] for name in columns},
            stand_ins=origin.stand_ins | kept,
        )
        return result

    def statement(self, purpose: str) -> Statement:
        """The sample serves only to predict, for which its rows do not matter."""
        if purpose == "predict":
            return self._sample or super().statement(purpose)
        raise ModelError(
            "This posterior was fitted to a partitioned table, and does not hold the rows that it needs "
            f"to {purpose}. It can predict rows that are in memory."
        )

    def predict(self, inputs: Any = None, **keywords: Any) -> Draws:
        """As for any posterior, but new rows must be given."""
        sample = self.statement("predict")
        if self._columns and inputs is None and keywords.keys().isdisjoint(self._columns):
            raise DataError(
                "This posterior does not hold the table that it was fitted to. Pass rows to predict."
            )
        return _on_sample(self, sample).predict(inputs, **keywords)


def restored(post: Posterior, function: Callable | None) -> PartitionedPosterior:
    origin = post.saved
    assert origin is not None
    columns = origin.first_inputs or {}
    if function is None:
        return PartitionedPosterior(post, None, columns)
    names = [_SUMMARY.format(at) for at in range(len(origin.stand_ins))]
    model = WholeTable(
        function, columns, [origin.stand_ins[name] for name in names if name in origin.stand_ins]
    )
    view, inputs = copy.copy(post), origin.inputs | columns
    # If the model is another, the check below says how it differs.
    with suppress(CredentError):
        if input_defaults(function).keys() == {*inputs, *origin.unsaved}:
            whole = input_defaults(function) | inputs
            view = _on_sample(
                post, Statement.of(model, whole, origin.interventions).given(origin.observations)
            )
    view.saved = replace(origin, inputs=inputs, first_inputs=None)
    return PartitionedPosterior(post, checked_statement(view, model), columns)
