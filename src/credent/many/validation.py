"""Cross-validation by refitting.

A fold's observations are marked as missing and its rows stay. So an effect that only those rows inform is
drawn from its population, and entries that are tied together are conditioned on the rest, by the fit itself.
"""

import copy
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from credent.comparing.loo import error_of_sum
from credent.comparing.pointwise import reduced_likelihoods
from credent.errors import CredentError, FitError, ShapeError
from credent.formula.table import columns_in, has_gaps
from credent.language.statement import Statement
from credent.many.dispatch import Worker, dispatch
from credent.many.folds import Folds, folds_of
from credent.many.groups import By, opened, seed_for, used_columns
from credent.many.subject import FormulaSubject, Observe, Subject, sorted_out
from credent.options import POINT_ESTIMATES, Options
from credent.results.diagnostics import ConvergenceWarning

# A predictive density that rests on fewer draws than this is probably too low.
_FEWEST_EFFECTIVE_DRAWS = 10


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """As in `loo()`, arrays have an entry for each observed point of each variable in `names`, in order."""

    names: tuple[str, ...]
    elpd_i: np.ndarray
    se: float
    # Each point's row in the table, and the position of its fold among `folds`.
    row: np.ndarray
    fold: np.ndarray
    folds: list[Hashable]
    unreliable: np.ndarray
    # By fold, the checks that its fit failed.
    failures: dict[Hashable, str]

    @property
    def elpd(self) -> float:
        """The expected log predictive density. `value` is the same."""
        return float(self.elpd_i.sum())

    @property
    def error(self) -> float:
        """The standard error of `elpd`, which is also `se`."""
        return self.se

    value = elpd

    @property
    def ok(self) -> bool:
        """Whether the result can be trusted. If not, `warning` says why."""
        return not self.warning

    @property
    def warning(self) -> str:
        """Empty if every fit passed its checks and every point is reliable."""
        for label, problem in self.failures.items():
            return (
                f"The fits of {len(self.failures):,} of {len(self.folds):,} folds FAILED their checks. "
                f"Do not rely on this result. Without fold {label!r}: {problem}"
            )
        if count := self.unreliable.sum():
            return (
                f"The densities of {count:,} of {len(self.elpd_i):,} points rest on very few draws, and are "
                "probably too low. Ask for more draws."
            )
        return ""

    def __repr__(self) -> str:
        return (
            f"elpd {self.elpd:.2f} ± {self.se:.2f} over {len(self.elpd_i):,} points of "
            f"{', '.join(self.names)}, in {len(self.folds):,} folds. {self.warning}"
        ).strip()


class _Scored(NamedTuple):
    """By variable, a (point, 2) array of log densities and the effective draws behind them."""

    points: dict[str, np.ndarray]
    problems: tuple[str, ...]


def _only(statement: Statement, names: Sequence[str], is_kept: np.ndarray) -> Statement:
    values = {name: statement.observations[name].values.copy() for name in names}
    for array in values.values():
        array[~is_kept] = np.nan
    return statement.given(values)


def _scored_names(statement: Statement) -> list[str]:
    """The observed random variables on which no other observation depends."""
    joint = statement.joint
    counted = [
        *statement.observations,
        *(name for name, item in joint.declarations.items() if item.is_factor),
    ]
    depended_on = joint.ancestors_of({parent for name in counted for parent in joint[name].parents})
    return sorted((statement.observations.keys() & joint.random.keys()) - depended_on)


@np.errstate(all="ignore")
def _averaged(terms: np.ndarray) -> np.ndarray:
    top = np.nan_to_num(terms.max(axis=1), neginf=0.0)
    weights = np.exp(terms - top[:, None])
    worth = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    return np.column_stack([top + np.log(weights.mean(axis=1)), worth])


class _FoldWorker(Worker):
    def __init__(self, subject: Subject, columns: Mapping[str, Any], options: Options) -> None:
        super().__init__(options)
        self._whole = subject.case(columns).statement
        self._names = _scored_names(self._whole)

    def results_for(self, items: Sequence[tuple[Hashable, np.ndarray]]) -> list[_Scored]:
        return [self._scored(label, rows) for label, rows in items]

    def _scored(self, label: Hashable, rows: np.ndarray) -> _Scored:
        seen = {name: self._whole.observations[name].values for name in self._names}
        is_held = np.zeros(len(seen[self._names[0]]), bool)
        is_held[rows] = True
        if not (names := [name for name, values in seen.items() if not np.isnan(values[rows]).all()]):
            return _Scored({}, ())
        try:
            post = self.fit(_only(self._whole, self._names, ~is_held), seed_for(self.options.seed, label))
            view, held = copy.copy(post), _only(self._whole, self._names, is_held)
            view.problem = lambda: held
            scores = reduced_likelihoods(view, names, lambda points: _averaged)
        except CredentError as error:
            error.args = (f"Without fold {label!r}: {error}",)
            raise
        return _Scored(scores, post.diagnostics.problems)


def _rows_of_points(statement: Statement, name: str) -> np.ndarray:
    """For each point that is not missing, its position on the observations' first axis."""
    values, law = statement.observations[name].values, statement.joint[name].distribution
    assert law is not None
    return np.nonzero(~np.isnan(values).any(axis=tuple(range(-len(law.event()[0]), 0))))[0]


def _count_of_rows(statement: Statement, names: list[str]) -> int:
    if not names:
        raise FitError(
            'Cross-validation needs an observed variable on which no other depends: pass observe="y".'
        )
    count = statement.observations[names[0]].values.shape[:1]
    for name in names:
        item, shape = statement.joint[name], statement.observations[name].values.shape
        assert item.distribution is not None
        is_by_label = item.node.ndim == len(shape) > 0 and item.node.axes[0].levels
        if len(shape) <= len(item.distribution.event()[0]) or shape[:1] != count or is_by_label:
            raise ShapeError(
                f"{item} does not have a separate observation in each row, so rows cannot be left out. A "
                "sequence or a vector counts as one. Compare by loo() or log_evidence()."
            )
    return count[0]


def _modelled_rows(subject: Subject, columns: Mapping[str, Any], count: int) -> np.ndarray:
    """For each row of the table, whether the model has it. A formula may drop some."""
    if isinstance(subject, FormulaSubject) and subject.keywords.get("missing") == "drop":
        return ~has_gaps(columns_in(columns, list(columns)), columns)
    return np.ones(count, bool)


def _gathered(
    whole: Statement, folds: Folds, rows: np.ndarray, found: Mapping[int, _Scored]
) -> CrossValidation:
    places = {name: _rows_of_points(whole, name) for name in _scored_names(whole)}
    scores = {name: np.empty((len(place), 2)) for name, place in places.items()}
    for at, scored in found.items():
        for name, points in scored.points.items():
            scores[name][folds.fold[places[name]] == at] = points
    (elpd, worth), place = np.vstack(list(scores.values())).T, np.concatenate(list(places.values()))
    _, unit = np.unique(folds.unit[place], return_inverse=True)
    return CrossValidation(
        names=tuple(places),
        elpd_i=elpd,
        se=error_of_sum(np.bincount(unit, elpd)),
        row=rows[place],
        fold=folds.fold[place],
        folds=folds.labels,
        unreliable=~(worth >= _FEWEST_EFFECTIVE_DRAWS),
        failures={
            label: " ".join(found[at].problems) for at, label in enumerate(folds.labels) if found[at].problems
        },
    )


def cross_validate(
    model: Any, data: Any, observe: Observe = None, *, folds: Any = None, by: By | None = None, **options: Any
) -> CrossValidation:
    """The expected log predictive density of a model or a formula, from a fit without each fold.

    `folds` is a number, 10 by default, or each row's fold, or the column that holds it. `by` names a column
    of groups that are left out whole: one at a time, or dealt into `folds`. Other keywords are as in
    `fit_many`.
    """
    subject, checked = sorted_out(model, observe, options)
    if checked.method in POINT_ESTIMATES:
        raise FitError(
            f'Cross-validation averages over a posterior, and method="{checked.method}" gives a point.'
        )
    keys = folds if isinstance(folds, str) and by is None else by
    table = opened(subject, data, keys)
    columns = used_columns(subject, table, keys)
    whole = subject.case(columns).statement
    is_modelled = _modelled_rows(subject, columns, _count_of_rows(whole, _scored_names(whole)))
    dealt = folds_of(table, is_modelled, folds, by, checked.seed)
    items = [(label, np.flatnonzero(dealt.fold == at)) for at, label in enumerate(dealt.labels)]
    found: dict[int, _Scored] = {}
    dispatch(partial(_FoldWorker, subject, columns), items, replace(checked, keep=None), found.__setitem__)
    result = _gathered(whole, dealt, np.flatnonzero(is_modelled), found)
    if result.warning:
        warnings.warn(result.warning, ConvergenceWarning, stacklevel=2)
    return result
