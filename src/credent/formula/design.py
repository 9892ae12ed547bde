"""Turns a table into design columns, in the same way for the fitted rows and for any later ones."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from credent.errors import DataError
from credent.formula.syntax import Expression, Term, name_of
from credent.formula.table import as_labels, codes_of, levels_of
from credent.formula.transforms import Evaluator
from credent.inputs.columns import Column

# For each factor, its levels. One that holds numbers has None.
Levels = dict[str, list[str] | None]

_MOST_COLUMNS, _MOST_ENTRIES = 2000, 500_000_000


@dataclass(frozen=True)
class Block:
    """The columns of one term, by (row, column). A term that is a single number has no labels."""

    name: str
    labels: list[str] | None
    values: np.ndarray


def _learn_levels(factor: Expression, value: Column | np.ndarray) -> list[str] | None:
    if not isinstance(value, Column):
        return None
    levels = levels_of(value)
    if len(levels) < 2:
        raise DataError(
            f"'{factor.name}' is '{levels[0]}' in every row, so it can have no effect. Remove its term."
        )
    return levels


def _columns(
    factor: Expression, evaluate: Evaluator, known: Levels, is_full: bool
) -> tuple[list[str] | None, np.ndarray]:
    """A factor's columns. Labels give an indicator for each level, but for the first unless `is_full`."""
    levels = known[factor.name]
    value = evaluate(factor, as_they_are=levels is not None)
    if levels is None:
        if isinstance(value, Column):
            if value.values.dtype.kind == "O":
                raise DataError(f"'{factor.name}' held numbers in the fit, and holds labels now. Convert it.")
            value = value.values
        if value.ndim == 1:
            return None, value[:, None] * 1.0
        return [str(at + 1) for at in range(value.shape[1])], value
    assert isinstance(value, Column)
    remedy = f"Correct it, or let new levels be drawn from a population with (1 | {factor.name})."
    codes, start = codes_of(factor.name, value, levels, remedy), 0 if is_full else 1
    _require_room(factor.name, len(codes), len(levels))
    return levels[start:], (codes[:, None] == np.arange(start, len(levels))) * 1.0


def _require_room(name: str, rows: int, columns: int) -> None:
    if columns > _MOST_COLUMNS or rows * columns > _MOST_ENTRIES:
        raise DataError(
            f"'{name}' needs {columns:,} columns of {rows:,} rows, which is too many. For labels with many "
            f"levels, write a group effect: (1 | {name})."
        )


def blocks_of(terms: Sequence[Term], evaluate: Evaluator, known: Levels) -> list[Block]:
    """The columns of each term but the intercept. Factors that are not yet `known` are added to it.

    As in R, a factor loses its first level where the term without that factor is in the model already.
    """
    spanned, blocks = {frozenset(term) for term in terms}, []
    for term in filter(None, terms):
        for factor in term:
            if factor.name not in known:
                known[factor.name] = _learn_levels(factor, evaluate(factor))
        is_full = [frozenset(term) - {factor} not in spanned for factor in term]
        parts = [_columns(factor, evaluate, known, full) for factor, full in zip(term, is_full, strict=True)]
        _require_room(name_of(term), evaluate.rows, math.prod(part.shape[1] for _, part in parts))
        values = parts[0][1]
        for _, part in parts[1:]:
            width = values.shape[1] * part.shape[1]
            values = (values[:, :, None] * part[:, None, :]).reshape(evaluate.rows, width)
        named = [labels for labels, _ in parts if labels is not None]
        labels = [":".join(each) for each in itertools.product(*named)] if named else None
        if labels and all(is_full) and all(known[factor.name] for factor in term):
            # These columns add up to an intercept.
            if frozenset() in spanned:
                labels, values = labels[1:], values[:, 1:]
            spanned.add(frozenset())
        blocks.append(Block(name_of(term), labels, values))
    return blocks


def joined(blocks: Sequence[Block], rows: int) -> np.ndarray:
    return np.hstack([np.zeros((rows, 0)), *(block.values for block in blocks)])


def group_labels(group: Term, evaluate: Evaluator) -> Column:
    """Each row's group as text, with the groups in the order of the columns' own levels."""
    columns = [evaluate(factor, as_they_are=True) for factor in group]
    parts = [column for column in columns if isinstance(column, Column)]
    levels = [levels_of(part) for part in parts]
    if len(parts) == 1:
        return Column(as_labels(parts[0].values), np.array(levels[0], object))
    codes = [codes_of("", part, own, "") for part, own in zip(parts, levels, strict=True)]
    cells, cell_of_row = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    # Quoting keeps ("a:b", "c") apart from ("a", "b:c").
    shown = [[repr(level) if ":" in level else level for level in own] for own in levels]
    names = np.array(
        [":".join(own[at] for own, at in zip(shown, cell, strict=True)) for cell in cells], object
    )
    return Column(names[cell_of_row.ravel()], names)
