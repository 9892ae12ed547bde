"""Prediction: trace the model again on new inputs, keep the draws that still apply, and draw the rest."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError, unknown_name
from credent.graph.axes import Axis
from credent.graph.node import Node, ancestors, variables_in
from credent.language.inputs import Column, as_input, columns_of
from credent.language.observations import observe, values_for
from credent.language.simulate import Values, draw
from credent.language.statement import Statement, check_support, input_defaults, missing_input
from credent.language.trace import Declaration, Joint
from credent.results.draws import Draws, Variable, variables_of


def new_inputs(fitted: Statement, table: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs that were supplied anew. Any that share their rows, or an observation's, must come too."""
    names, joint = list(input_defaults(fitted.function)), fitted.joint
    for name in [*keywords, *(table if isinstance(table, Mapping) and not names else ())]:
        if name not in names:
            raise unknown_name(name, names, f"input of {fitted.function.__name__}")
    found, headings = ({}, []) if table is None else columns_of(table, names)
    supplied = {name: as_input(value, name) for name, value in {**found, **keywords}.items()}
    for name, value in supplied.items():
        old = fitted.inputs[name]
        if isinstance(old, Column) != isinstance(value, Column):
            form = "an array" if isinstance(old, Column) else "a single value"
            raise DataError(f"The input '{name}' was {form} in the fit, and must be here too.")
        supplied[name] = value.in_order_of(old, name) if isinstance(value, Column) else value
    columns = frozenset(name for name, value in supplied.items() if isinstance(value, Column))
    if columns or (table is not None and not supplied):
        observed = [axis for name in fitted.observations for axis in joint[name].node.axes]
        needed = frozenset().union(*map(joint.inputs_along, [Axis(columns), *observed]))
        for name in names:
            if name not in supplied and (name in needed or not supplied):
                raise missing_input(fitted.function, name, headings)
    return supplied


def _mixed_axes(node: Node) -> tuple[Axis, ...]:
    """The axes of its first argument along which a node makes one entry depend on others."""
    if node.op in ("sum", "max"):
        return tuple(node.args[0].axes[at] for at in node.attr)
    if node.op == "cumsum":
        return (node.axes[node.attr[0]],)
    if node.op == "matmul":
        (a, b), (flip_a, flip_b) = node.args, node.attr
        return a.axes[not flip_a], b.axes[flip_b]
    if node.op in ("cholesky", "solve_lower"):
        return node.axes[-2:]
    return node.attr if node.op == "take" else ()


def _ties(joint: Joint, item: Declaration, axis: Axis) -> Iterator[str]:
    """Reasons why new entries along this axis of a variable cannot be drawn apart from the fitted ones."""

    def is_same(other: Axis) -> bool:
        return other.levels is axis.levels if axis.levels else bool(axis.variables & other.variables)

    assert item.distribution is not None
    if any(map(is_same, item.node.axes[item.node.ndim - len(item.distribution.event()[0]) :])):
        yield "its distribution is a joint one over them"
    for other in joint.declarations.values():
        if other.is_factor and item.name in other.parents:
            yield f"the factor '{other.name}' bears on them"
        for node in (
            ancestors(other.distribution.nodes()) if other.distribution and item.name in other.parents else ()
        ):
            if any(map(is_same, _mixed_axes(node))) and any(v is item.node for v in variables_in([node])):
                yield f"'{other.name}' combines them, as a sum, a product with a matrix or a slice does"


def _require_untied(fitted: Joint, name: str, positions: list[int], what: str) -> None:
    item = fitted[name]
    for reason in (reason for at in positions for reason in _ties(fitted, item, item.node.axes[at])):
        raise ModelError(
            f"{item} cannot be drawn for {what}, because its entries are tied together: {reason}. Include them in "
            "the fit instead, with NaN for their observations, and read the imputations."
        )


def _is_indexed_by_an_input(joint: Joint, item: Declaration) -> bool:
    own = frozenset().union(*(axis.variables for axis in item.node.axes))
    picks = (node for node in joint.nodes if node.op == "take" and any(axis.inputs for axis in node.axes))
    return any(own & axis.variables and axis not in node.axes for node in picks for axis in node.attr)


class _Predictor:
    def __init__(
        self, fitted: Statement, new: Statement, posterior: Draws, supplied: Mapping[str, Any]
    ) -> None:
        self.fitted, self.new, self.posterior, self.supplied = fitted, new, posterior, supplied
        factors = {name for name, item in fitted.joint.declarations.items() if item.is_factor}
        self.informed = fitted.joint.ancestors_of(factors | set(fitted.observations))
        self.redrawn: set[str] = set()

    def _rows_are_new(self, item: Declaration, axis: Axis) -> bool:
        inputs = self.fitted.joint.inputs_along(axis)
        if inputs and any(parent in self.redrawn for parent in item.parents):
            return True
        inputs &= self.supplied.keys()
        # A group-level table that is passed again, unchanged, still describes the fitted groups.
        unchanged = all(
            np.array_equal(self.supplied[name].values, self.fitted.inputs[name].values) for name in inputs
        )
        return bool(inputs) and not (unchanged and _is_indexed_by_an_input(self.fitted.joint, item))

    def kept_draws(self, name: str) -> np.ndarray | None:
        """The fitted draws that still apply to a variable, or None if it is drawn afresh."""
        if name in self.fitted.observations or name not in self.fitted.joint.random:
            return None
        old, shape = self.fitted.joint[name], self.new.joint[name].node.shape
        if name not in self.informed and not any(axis.levels for axis in old.node.axes):
            return None
        new_rows = [at for at, axis in enumerate(old.node.axes) if self._rows_are_new(old, axis)]
        if new_rows:
            _require_untied(self.fitted.joint, name, new_rows, "new rows")
            return None
        grown = [
            at
            for at, (before, after) in enumerate(zip(old.node.shape, shape, strict=False))
            if before != after
        ]
        if len(shape) != old.node.ndim or any(old.node.axes[at].levels is None for at in grown):
            raise ShapeError(
                f"{old} had shape {old.node.shape} in the fit, and has shape {shape} with these inputs. If it has "
                "one entry a row, declare it with over=cr.rows(...); if one a group, with over=labels."
            )
        _require_untied(self.fitted.joint, name, grown, "new labels")
        return self.posterior.variables[name].flat


def _downstream_of(fitted: Statement, interventions: Mapping[str, Any]) -> set[str]:
    """The random variables that an intervention reaches."""
    joint, reached = fitted.joint, set()
    marked = {joint[name].node for name in interventions if name in joint.declarations}
    for name, item in joint.random.items():
        assert item.distribution is not None
        if any(node in marked for node in ancestors(item.distribution.nodes())):
            reached.add(name)
            marked.add(item.node)
    return reached


def predict(
    fitted: Statement,
    posterior: Draws,
    table: Any,
    keywords: Mapping[str, Any],
    given: Mapping[str, Any],
    do: Mapping[str, Any],
    rng: np.random.Generator,
) -> dict[str, Variable]:
    supplied = new_inputs(fitted, table, keywords)
    new = fitted
    if supplied or do:
        new = Statement.of(
            fitted.function, {**fitted.inputs, **supplied}, {**fitted.interventions, **do}, fitted.joint
        )
        if not any(isinstance(value, Column) for value in supplied.values()):
            new = new.repeating(fitted)
    predictor = _Predictor(fitted, new, posterior, supplied)
    intervened = _downstream_of(fitted, do) if do else set()
    count = math.prod(posterior._leading)
    values: Values = {}
    for name in given:
        if new.joint[name].distribution is None:
            raise ModelError(
                f"'{name}' is not a random variable, so predict cannot be given it. Use do={{...}}."
            )
    for name, item in new.joint.random.items():
        node = new.variable(name)
        kept = None if name in intervened else predictor.kept_draws(name)
        if kept is not None and kept.shape[1:] == node.shape and name not in given:
            values[node] = kept
            continue
        values[node] = draw(item, node.shape, values, count, rng)
        if kept is not None:
            values[node][(slice(None), *map(slice, kept.shape[1:]))] = kept
        if name in given:
            values[node] = _hold_at_given(item, node, given[name], values[node], predictor.redrawn)
        if name not in given or len(values[node]) > 1:
            predictor.redrawn.add(name)
    return variables_of(new, values.__getitem__, is_posterior=False)


def _hold_at_given(
    item: Declaration, node: Node, given: Any, drawn: np.ndarray, redrawn: set[str]
) -> np.ndarray:
    if fresh := [parent for parent in item.parents if parent in redrawn]:
        raise ModelError(
            f"Being given '{item.name}' would be evidence about '{fresh[0]}', which is drawn for these inputs. Fit "
            "the new rows with the old ones to use that evidence, or pass it in do={...} to set the value instead."
        )
    values = values_for(item.name, node, given)
    if values.shape not in ((), node.shape):
        raise ShapeError(f"'{item.name}' has shape {node.shape} here, but it was given shape {values.shape}.")
    assert item.distribution is not None
    check_support(item, item.distribution, observe(item.name, node, np.broadcast_to(values, node.shape)))
    missing = np.isnan(values)
    held = np.where(missing, drawn, values) if missing.any() else np.broadcast_to(values, (1, *node.shape))
    return held.astype(drawn.dtype)
